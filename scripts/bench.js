// Runs `keyway bench` on a fresh Keyway and, if one is given, on RabbitMQ, and prints how the figures compare
// with their targets. It uses what is in dist/, so build first. The pulsar rows need Go.
import { parseArgs } from 'node:util';
import { CASES } from './bench/cases.js';
import { runInterruptibly, runWorkload, startKeyway } from './bench/processes.js';
import { buildPulsarLoad, runPulsarLoad } from './bench/pulsar.js';
import { formatTable, median } from './bench/table.js';

const NAMES = CASES.map(({ name }) => name);
const USAGE = `usage: npm run bench -- [--rabbitmq URL] [--only NAME,NAME] [--runs N]\nnames: ${NAMES.join(', ')}`;

function readOptions() {
  try {
    const text = { type: 'string' };
    const { values } = parseArgs({ options: { rabbitmq: text, only: text, runs: text } });
    const only = values.only?.split(',') ?? NAMES;
    const unknown = only.find((name) => !NAMES.includes(name));
    const runs = Number(values.runs ?? 3);
    if (unknown !== undefined) throw new Error(`there is no workload named '${unknown}'`);
    if (!Number.isInteger(runs) || runs < 1) throw new Error('--runs must be a whole number, from 1');
    return { rabbitmq: values.rabbitmq, only, runs };
  } catch (error) {
    console.error(`${error.message}\n${USAGE}`);
    process.exit(2);
  }
}

/** What to run for a case: on Keyway, and on each of RabbitMQ's queue types that it applies to. */
function jobsOf({ workload, rich, type, count, pulsar, rabbitmq: counts = {} }, keyway, rabbitmqUrl) {
  if (pulsar) return [['keyway', { pulsar, count }]];
  const onRabbitmq = Object.entries(rabbitmqUrl ? counts : {});
  return [
    ['keyway', { workload, rich, type, count, amqp: keyway.amqpUrl, pid: keyway.pid }],
    ...onRabbitmq.map(([type, count]) => [type, { workload, rich, type, count, amqp: rabbitmqUrl }]),
  ];
}

/** Takes the brokers in turn, case by case, so that a busy spell on the machine falls on both. */
async function runCases(cases, keyway, rabbitmqUrl, label, signal) {
  const finished = new Map(); // Cases that need the same job share its report.
  const reports = {};
  for (const each of cases) {
    console.error(`${label}: ${each.name}`);
    reports[each.name] = {};
    for (const [column, job] of jobsOf(each, keyway, rabbitmqUrl)) {
      const key = JSON.stringify(job);
      if (!finished.has(key))
        finished.set(key, await (job.pulsar ? runPulsarLoad(job, keyway, signal) : runWorkload(job, signal)));
      reports[each.name][column] = finished.get(key);
    }
  }
  return reports;
}

async function main({ rabbitmq, only, runs }, signal) {
  const baselines = CASES.filter(({ name }) => only.includes(name)).map(({ target }) => target.baseline);
  const cases = CASES.filter(({ name }) => only.includes(name) || baselines.includes(name));
  const warmUp = {
    name: 'flow',
    workload: 'flow',
    count: 500_000,
    rabbitmq: { classic: 10_000, quorum: 10_000, stream: 10_000 },
  };
  const pulsarWarmUps = cases
    .filter(({ pulsar }) => pulsar)
    .map((each) => ({ ...each, count: each.count / 5 }));
  if (pulsarWarmUps.length > 0) await buildPulsarLoad();
  const keyway = await startKeyway(signal);
  try {
    await runCases([warmUp, ...pulsarWarmUps], keyway, rabbitmq, 'warm-up', signal);
    const rounds = [];
    while (rounds.length < runs) {
      rounds.push(await runCases(cases, keyway, rabbitmq, `run ${rounds.length + 1} of ${runs}`, signal));
    }
    console.log(formatTable(cases, median(rounds), rabbitmq !== undefined));
  } finally {
    await keyway.stop();
  }
}

await runInterruptibly((signal) => main(readOptions(), signal));
