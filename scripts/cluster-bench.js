// Loads fresh clusters of three nodes and, optionally, a RabbitMQ of three, and compares the figures for each type of
// queue. It uses what is in dist/, so build first.
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { runBench } from '../dist/tools/bench/index.js';
import { delayPackets, hasDelays, rerunWithDelays, withLocalPorts } from './bench/delays.js';
import { run, runInterruptibly } from './bench/processes.js';
import { markdownTable, median } from './bench/table.js';
import { Cluster, NAMES } from './cluster/cluster.js';
import { natsProgram } from './cluster/nats-program.js';

const USAGE = `usage: npm run bench:cluster -- [--rabbitmq URL,URL,URL] [--start-rabbitmq COMMAND --stop-rabbitmq COMMAND]
                               [--delays] [--only WORDS,WORDS] [--runs N] [--scale FACTOR] [--main FILE]
  --start-rabbitmq, --stop-rabbitmq  shell commands for before the first row and after the last
  --delays  adds 1 ms to each packet between machines and 2 ms to each sync; RabbitMQ needs --start-rabbitmq for that
  --only    rows whose names have one of these, such as quorum or 'stream ingest'
  --runs    how often to measure each row on each node, for a median (default: 1)
  --scale   multiplies the numbers of messages
  --main    the keyway command (default: dist/cli/main.js)`;

/** The counts are sized to take a second or two. */
const BULK = { keyway: 500_000, rabbitmq: 50_000 };

const ROWS = [
  { type: 'quorum', workload: 'ingest', counts: BULK, target: 8 },
  { type: 'quorum', workload: 'flow', counts: BULK },
  { type: 'stream', workload: 'ingest', counts: BULK, target: 6 },
  { type: 'stream', workload: 'flow', counts: BULK },
  { type: 'quorum', workload: 'chatter', counts: { keyway: 30_000, rabbitmq: 10_000 }, target: 3 },
  { type: 'classic', workload: 'ingest', counts: BULK },
  { type: 'classic', workload: 'flow', counts: BULK },
  { type: 'quorum', workload: 'fanout', counts: { keyway: 100_000, rabbitmq: 500 }, phase: 'queues100' },
].map((row) => ({ name: `${row.type} ${row.workload}`, ...row }));

/** How many nodes along from the first queue's node the clients are. */
const STEPS = [...NAMES.keys()];

function readOptions() {
  try {
    const texts = ['rabbitmq', 'start-rabbitmq', 'stop-rabbitmq', 'only', 'runs', 'scale', 'main'];
    const options = Object.fromEntries(texts.map((name) => [name, { type: 'string' }]));
    const { values } = parseArgs({ options: { ...options, delays: { type: 'boolean' } } });
    const { 'start-rabbitmq': start, 'stop-rabbitmq': stop, delays, main } = values;
    const urls = values.rabbitmq?.split(',');
    const words = values.only?.split(',') ?? [''];
    const rows = ROWS.filter(({ name }) => words.some((word) => name.includes(word)));
    const [runs, scale] = [Number(values.runs ?? 1), Number(values.scale ?? 1)];
    if (urls && (urls.length !== 3 || !urls.every((url) => URL.canParse(url))))
      throw new Error('--rabbitmq must be the AMQP URLs of three nodes');
    if ((start ?? stop) !== undefined && !(start && stop && urls))
      throw new Error('--start-rabbitmq, --stop-rabbitmq and --rabbitmq go together');
    if (delays && urls && !start)
      throw new Error('--delays reach only a RabbitMQ that is started by --start-rabbitmq');
    if (rows.length === 0) throw new Error(`no row's name has ${words.join(' or ')}`);
    if (!Number.isInteger(runs) || runs < 1) throw new Error('--runs must be a whole number, from 1');
    if (!(scale > 0)) throw new Error('--scale must be a number above 0');
    return { rabbitmq: urls && { urls, start, stop }, delays, rows, runs, scale, main };
  } catch (error) {
    console.error(`${error.message}\n${USAGE}`);
    process.exit(2);
  }
}

/**
 * Starts a cluster for one use. A broker is its nodes' `urls`, its `processes`, and `homeOf`, which gives the index of
 * the node that leads a queue.
 */
async function withKeyway(main, use) {
  const cluster = await Cluster.prepare({ main });
  const { machines } = cluster;
  async function homeOf(queue) {
    const [{ host, ports }] = machines;
    const headers = { authorization: `Basic ${btoa('guest:guest')}` };
    const response = await fetch(`http://${host}:${ports.http}/api/queues/%2F/${queue}`, { headers });
    const { node, leader = node } = await response.json();
    const index = machines.findIndex(({ name }) => leader?.split('@').at(-1) === name);
    if (index < 0) throw new Error(`${queue} is led by ${leader}, which is not one of the nodes`);
    return index;
  }
  // A node uses the NATS server of its own machine, so all that passes between machines takes the servers' routes.
  const localPorts = machines.flatMap(({ ports }) => [ports.amqp, ports.http, ports.nats, ports.monitor]);
  return withLocalPorts(localPorts, async () => {
    try {
      await cluster.start();
      const pidsOf = (daemon) => machines.map((machine) => machine[daemon].pid);
      const processes = process.platform === 'linux' ? { nodes: pidsOf('node'), nats: pidsOf('nats') } : {};
      return await use({ urls: machines.map(({ amqpUrl }) => amqpUrl), homeOf, processes });
    } finally {
      await cluster.stop();
    }
  });
}

/** RabbitMQ leads a queue from the node that declared it. A stream's other replicas start a moment after that. */
async function withRabbitmq({ urls, start, stop }, use) {
  const shell = (flag, command) => command && run(flag, 'sh', ['-c', command]);
  try {
    await shell('--start-rabbitmq', start);
    const localPorts = urls.map((url) => new URL(url).port || 5672);
    return await withLocalPorts(localPorts, () => use({ urls, homeOf: () => sleep(500, 0) }));
  } finally {
    await shell('--stop-rabbitmq', stop);
  }
}

async function measure({ workload, type, phase }, steps, { urls, homeOf, processes }, count, signal) {
  let home;
  const placeClients = async (queue) => urls[((await (home ??= homeOf(queue))) + steps) % urls.length];
  const options = { amqp: urls[0], type, count, placeClients, processes, signal };
  const { figures } = await runBench(workload, options);
  const { rate, cpuUsOf = {} } = phase ? figures[phase] : figures;
  return { rate, cpuUsOf };
}

/** Takes the brokers in turn, so that a busy spell on the machine falls on both. Gives a result for each of `STEPS`. */
async function runRow(row, brokers, { runs, scale }, signal) {
  const results = [];
  for (const steps of STEPS) {
    const rounds = [];
    while (rounds.length < runs) {
      const round = {};
      for (const [name, withBroker] of Object.entries(brokers)) {
        signal.throwIfAborted();
        const count = Math.ceil(row.counts[name] * scale);
        round[name] = await withBroker((broker) => measure(row, steps, broker, count, signal));
        console.error(`${row.name}, clients ${steps} along: ${name} ${whole(round[name].rate)}`);
      }
      rounds.push(round);
    }
    results.push(median(rounds));
  }
  return results;
}

const whole = (value) => Math.round(value).toLocaleString('en-US');
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

const TITLES = [
  'Messages a second',
  "Keyway: on the queue's node, and the other two",
  'CPU, µs a message: nodes, NATS',
  'RabbitMQ',
  'Ratio of the means',
  'Lowest ratio',
  'Target',
  'Met',
];

function formatRow({ name, target }, results) {
  const ratesOf = (broker) => results.map((result) => result[broker].rate);
  const cpuOf = (group) => mean(results.map(({ keyway }) => keyway.cpuUsOf[group])).toPrecision(3);
  const cpu = Object.keys(results[0].keyway.cpuUsOf).map(cpuOf);
  const own = [name, ratesOf('keyway').map(whole).join(' / '), cpu.join(', ')];
  if (results[0].rabbitmq === undefined) return own;
  const lowest = Math.min(...results.map(({ keyway, rabbitmq }) => keyway.rate / rabbitmq.rate));
  const ratios = [mean(ratesOf('keyway')) / mean(ratesOf('rabbitmq')), lowest];
  return [
    ...own,
    ratesOf('rabbitmq').map(whole).join(' / '),
    ...ratios.map((ratio) => `${ratio.toFixed(1)}x`),
    ...(target && !hasDelays ? [`${target}x`, lowest >= target ? 'yes' : 'no'] : ['', '']),
  ];
}

async function compare(options, rabbitmq, signal) {
  const brokers = {
    keyway: (use) => withKeyway(options.main, use),
    ...(rabbitmq && { rabbitmq: (use) => use(rabbitmq) }),
  };
  const rows = [];
  for (const row of options.rows) rows.push(formatRow(row, await runRow(row, brokers, options, signal)));
  console.log(markdownTable(TITLES.slice(0, rows[0].length), rows));
}

const options = readOptions();
await runInterruptibly(async (signal) => {
  if (options.delays && !hasDelays) {
    // Inside the namespace nothing can be fetched.
    await natsProgram();
    process.exitCode = await rerunWithDelays();
    return;
  }
  if (hasDelays) console.log(await delayPackets());
  if (options.rabbitmq === undefined) await compare(options, undefined, signal);
  else await withRabbitmq(options.rabbitmq, (rabbitmq) => compare(options, rabbitmq, signal));
});
