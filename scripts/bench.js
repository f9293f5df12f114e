// Runs `keyway bench` on fresh Keyways and on the other brokers that are given, and prints how the figures compare with
// their targets. It uses what is in dist/, so build first. docs/performance.md says what each row needs.
import { parseArgs } from 'node:util';
import { runAmqp10Load } from './bench/amqp10.js';
import { CASES } from './bench/cases.js';
import { runClientLoad } from './bench/clients.js';
import { runMqttLoad } from './bench/mqtt.js';
import { runInterruptibly, runWorkload, startKeyway } from './bench/processes.js';
import { runPulsarLoad } from './bench/pulsar.js';
import { SETUPS } from './bench/setups.js';
import { runShovel } from './bench/shovel.js';
import { checkDiskIsSlow } from './bench/slow-disk.js';
import { runStreamLoad } from './bench/stream.js';
import { formatTable, median } from './bench/table.js';

const NAMES = CASES.map(({ name }) => name);
const USAGE = `usage: npm run bench -- [--only NAME,NAME] [--runs N] [--before MAIN_JS]
  [--lavinmq URL [--lavinmq-tls URL] [--lavinmq-pid PID]]
  [--rabbitmq URL [--rabbitmq-tls URL] [--rabbitmq-stream URL] [--rabbitmq-mqtt URL] [--rabbitmq-pid PID]]
  [--slow-rabbitmq URL --slow-rabbitmq-pid PID] [--second-rabbitmq AMQP_URL,HTTP_URL]
  [--pulsar URL [--pulsar-pid PID]] [--mosquitto URL [--mosquitto-pid PID]]
names: ${NAMES.join(', ')}`;
const FLAGS = USAGE.match(/(?<=--)[a-z][a-z-]+/g);

const WARM_UP = {
  name: 'flow',
  workload: 'flow',
  count: 500_000,
  lavinmq: 100_000,
  rabbitmq: { classic: 10_000, quorum: 10_000, stream: 10_000 },
};

function readOptions() {
  try {
    const { values } = parseArgs({
      options: Object.fromEntries(FLAGS.map((name) => [name, { type: 'string' }])),
    });
    const only = values.only?.split(',') ?? NAMES;
    const unknown = only.find((name) => !NAMES.includes(name));
    const runs = Number(values.runs ?? 3);
    if (unknown !== undefined) throw new Error(`there is no workload named '${unknown}'`);
    if (!Number.isInteger(runs) || runs < 1) throw new Error('--runs must be a whole number, from 1');
    return { before: values.before, peers: peersOf(values), only, runs };
  } catch (error) {
    console.error(`${error.message}\n${USAGE}`);
    process.exit(2);
  }
}

/** The brokers that someone else has started, by setup and then by name. */
function peersOf(flags) {
  const peer = (name, flag = name) => flags[flag] && { amqpUrl: flags[flag], pid: flags[`${name}-pid`] };
  const rabbitmq = peer('rabbitmq');
  if (flags['rabbitmq-stream'] && !rabbitmq) throw new Error('--rabbitmq-stream needs --rabbitmq');
  if (flags['slow-rabbitmq']) checkDiskIsSlow(flags['slow-rabbitmq-pid']);
  const [amqpUrl, httpUrl] = flags['second-rabbitmq']?.split(',') ?? [];
  if (amqpUrl && !(httpUrl && rabbitmq))
    throw new Error('--second-rabbitmq takes two URLs, and needs --rabbitmq');
  if (amqpUrl) rabbitmq.second = { amqpUrl, httpUrl };
  const pulsar = flags.pulsar && { pulsarUrl: flags.pulsar, pid: flags['pulsar-pid'] };
  return {
    usual: { lavinmq: peer('lavinmq'), rabbitmq, pulsar },
    tls: { lavinmq: peer('lavinmq', 'lavinmq-tls'), rabbitmq: peer('rabbitmq', 'rabbitmq-tls') },
    streamProtocol: {
      rabbitmq: flags['rabbitmq-stream'] && { ...rabbitmq, streamUrl: flags['rabbitmq-stream'] },
    },
    mqtt: {
      rabbitmq: flags['rabbitmq-mqtt'] && { mqttUrl: flags['rabbitmq-mqtt'], pid: flags['rabbitmq-pid'] },
      mosquitto: flags.mosquitto && { mqttUrl: flags.mosquitto, pid: flags['mosquitto-pid'] },
    },
    slowDisk: { rabbitmq: peer('slow-rabbitmq') },
  };
}

/** What to run for a case, by column: on each Keyway, on each peer, and on those of RabbitMQ's queue types that it names. */
function jobsOf(each, brokers) {
  const { workload, rich, size, type, count, client, pulsar, shovel } = each;
  const { lavinmq, rabbitmq } = brokers;
  const present = (...columns) => columns.filter((column) => brokers[column]);
  if (pulsar) {
    return present('keyway', 'before', 'pulsar').map((column) => [column, { pulsar, count, column }]);
  }
  if (each.mqtt) {
    const counts = {
      keyway: count,
      before: count,
      classic: each.rabbitmq?.classic,
      mosquitto: each.mosquitto,
    };
    return Object.entries(counts).flatMap(([column, count]) => {
      const { mqttUrl, pid } = (column === 'classic' ? rabbitmq : brokers[column]) ?? {};
      return mqttUrl && count ? [[column, { mqtt: each.mqtt, mqttUrl, pid, count }]] : [];
    });
  }
  if (each.streamLoad) {
    const through = ({ streamUrl, pid }, count) => ({ streamLoad: each.streamLoad, streamUrl, pid, count });
    return [
      ...present('keyway', 'before')
        .filter((column) => brokers[column].streamUrl)
        .map((column) => [column, through(brokers[column], count)]),
      ...(rabbitmq && each.rabbitmq ? [['stream', through(rabbitmq, each.rabbitmq.stream)]] : []),
    ];
  }
  const on = ({ amqpUrl, pid, second }, type, count) => ({
    ...(shovel && { shovel, second }),
    workload,
    rich,
    size,
    client,
    amqp10: each.amqp10,
    type,
    count,
    amqp: amqpUrl,
    pid,
  });
  const rabbitmqCounts = (shovel ? rabbitmq?.second : rabbitmq) ? each.rabbitmq : undefined;
  return [
    ...present('keyway', 'before').map((column) => [column, on(brokers[column], type, count)]),
    ...(lavinmq && each.lavinmq ? [['lavinmq', on(lavinmq, 'classic', each.lavinmq)]] : []),
    ...Object.entries(rabbitmqCounts ?? {}).map(([type, count]) => [type, on(rabbitmq, type, count)]),
  ];
}

function runJob(job, broker, signal) {
  if (job.shovel) return runShovel(job, signal);
  if (job.streamLoad) return runStreamLoad(job, signal);
  if (job.mqtt) return runMqttLoad(job, signal);
  if (job.amqp10) return runAmqp10Load(job, signal);
  if (job.pulsar) return runPulsarLoad(job, broker, signal);
  return job.client ? runClientLoad(job, signal) : runWorkload(job, signal);
}

/** Takes the brokers in turn, case by case, so that a busy spell on the machine falls on all of them. */
async function runCases(cases, brokersBySetup, label, signal) {
  const finished = new Map(); // Cases that need the same job share its report.
  const reports = {};
  for (const each of cases) {
    console.error(`${label}: ${each.name}`);
    reports[each.name] = {};
    const brokers = brokersBySetup[each.setup];
    for (const [column, job] of jobsOf(each, brokers)) {
      const key = JSON.stringify(job);
      if (!finished.has(key)) finished.set(key, await runJob(job, brokers[column], signal));
      reports[each.name][column] = finished.get(key);
    }
  }
  return reports;
}

async function main({ before, peers, only, runs }, signal) {
  const chosen = CASES.filter(({ name }) => only.includes(name));
  const baselines = chosen.flatMap(({ targets }) => targets.map(({ baseline }) => baseline));
  const cases = CASES.filter(({ name }) => only.includes(name) || baselines.includes(name));
  const setups = [...new Set(cases.map(({ setup }) => setup))];
  const warmUps = [
    ...setups
      .filter((setup) => !['streamProtocol', 'mqtt'].includes(setup))
      .map((setup) => ({ ...WARM_UP, setup })),
    ...cases
      .filter(
        ({ pulsar, streamLoad, amqp10, mqtt, workload }) =>
          pulsar || streamLoad || amqp10 || mqtt || workload === 'chatter',
      )
      .map((each) => ({ ...each, count: each.count / 5, lavinmq: undefined, rabbitmq: undefined })),
  ];
  const brokers = Object.fromEntries(setups.map((setup) => [setup, { ...peers[setup] }]));
  try {
    for (const setup of setups) {
      const environment = await SETUPS[setup]();
      brokers[setup].keyway = await startKeyway(signal, environment);
      if (before) brokers[setup].before = await startKeyway(signal, environment, before);
    }
    await runCases(warmUps, brokers, 'warm-up', signal);
    const rounds = [];
    while (rounds.length < runs) {
      rounds.push(await runCases(cases, brokers, `run ${rounds.length + 1} of ${runs}`, signal));
    }
    console.log(formatTable(cases, median(rounds)));
  } finally {
    await Promise.all(
      Object.values(brokers).flatMap(({ keyway, before }) => [keyway?.stop(), before?.stop()]),
    );
  }
}

await runInterruptibly((signal) => main(readOptions(), signal));
