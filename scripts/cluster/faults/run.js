// One seed's run, in a network namespace that ../../cluster-faults.js has made. The run records a history, and checks
// nothing.
import { randomInt } from 'node:crypto';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Cluster, NAMES, useServers } from '../cluster.js';
import { Assignment } from './assignment.js';
import { nextBeat } from './beat.js';
import { History, now } from './history.js';
import { KINDS, PLANTED_KINDS } from './kinds.js';
import { lanesOf } from './lanes.js';
import { buildNetwork } from './network.js';
import { SYSTEM_ACCOUNT } from './operator.js';
import { PROCEDURES } from './procedures.js';
import { schedule } from './schedule.js';
import { LOGIN, Traffic } from './traffic.js';

/** After this long the cluster is taken to be stuck, and the run ends. */
const PATIENCE_MS = 60_000;
/** How long the end of a run waits without a new delivery: briefly if no message is missing, and longer otherwise. */
const QUIET_MS = { settled: 2000, owing: 15_000 };
/** About how long a beat's messages take to be stored, confirmed and delivered. */
const BEAT_IN_FLIGHT_MS = 50;

const STEADY_LANES = lanesOf('amqp', 'pulsar');
const REPLICATED_LANES = STEADY_LANES.filter(({ isReplicated }) => isReplicated);

const { seed, faults, kinds, procedures, folder, main, upgradeFrom } = JSON.parse(process.argv[2]);
const history = new History(join(folder, 'history.jsonl'));
const cluster = await Cluster.prepare({
  folder,
  main: upgradeFrom ?? main,
  flags: [`--admin-user=${LOGIN.user}`, `--admin-password=${LOGIN.password}`],
  natsSettings: SYSTEM_ACCOUNT,
  places: await buildNetwork(NAMES.length),
});
let abort;
const mishap = new Promise((_, reject) => (abort = reject));
const traffic = new Traffic(history, cluster.machines, abort);
const assignment = new Assignment(cluster.machines);

const namesOf = (machines) => [...new Set(machines)].map(({ name }) => name);
const seconds = (ms) => `${(ms / 1000).toFixed(1)} s`;

function watch(machine) {
  for (const daemon of [machine.node, machine.nats]) daemon.on('crash', abort);
}

/** Resolves when each of the lanes, on each of the machines, has a confirm for a message that it sent from now on. */
async function writesResume(machines, lanes) {
  const since = now();
  for (let stalled; (stalled = history.stalled(machines, lanes, since)).length > 0; await sleep(50)) {
    if (now() > since + PATIENCE_MS) throw new Error(`no confirm in ${seconds(PATIENCE_MS)} for ${stalled}`);
  }
}

/** Carries out a fault or a step of a procedure. `place` says where in the run, and `title` what. */
async function inflict(
  place,
  title,
  { kind, strike, heal, victims, down = [], minority = [], limitMs, lastsMs },
) {
  await nextBeat();
  await sleep(randomInt(BEAT_IN_FLIGHT_MS));
  const label = `seed ${seed}, ${place}, ${new Date().toISOString()}: ${title}`;
  const began = history.record('fault', {
    kind,
    label,
    victims: namesOf(victims),
    minority: namesOf(minority),
    limitMs,
    isServerShared: assignment.isShared,
  });
  await strike();
  history.record('struck');
  const survivors = traffic.machines.filter((machine) => !down.includes(machine));
  await (lastsMs === undefined ? writesResume(survivors, REPLICATED_LANES) : sleep(lastsMs));
  const healing = history.record('heal');
  await heal();
  await writesResume(traffic.machines, STEADY_LANES);
  const ended = history.record('healed');
  console.error(`${label}, lasted ${seconds(healing - began)}, healed in ${seconds(ended - healing)}`);
}

async function follow(procedure) {
  const site = { cluster, traffic, assignment, main, watch };
  for await (const step of PROCEDURES[procedure](site)) {
    await assignment.read();
    await inflict(procedure, step.title, { ...step, kind: `${procedure}: ${step.kind}` });
  }
}

async function strikeAsPlanned({ kind, machines, fraction, servers }, number) {
  for (const [machine, order] of servers) useServers(machine, order);
  await assignment.read();
  const fault = { ...KINDS, ...PLANTED_KINDS }[kind](machines, assignment);
  const [shortest, longest] = fault.lastsMs ?? [];
  await inflict(`${number} of ${faults}`, `${kind} ${machines[0].name} with ${assignment.toString()}`, {
    ...fault,
    kind,
    lastsMs: fault.lastsMs && shortest + fraction * (longest - shortest),
    async heal() {
      await fault.heal();
      // The next fault must find a whole cluster, or two faults together could take a majority.
      await cluster.natsIsHealthy();
    },
  });
}

async function deliveriesEnd() {
  const since = now();
  const quietMs = () => (history.owedCount > 0 ? QUIET_MS.owing : QUIET_MS.settled);
  while (now() < Math.max(since, history.newsAt) + quietMs()) await sleep(100);
}

async function run() {
  for (const machine of cluster.machines) watch(machine);
  await cluster.start();
  await traffic.start();
  await writesResume(cluster.machines, STEADY_LANES);
  for (const procedure of procedures) await follow(procedure);
  const plan = schedule(seed, kinds, cluster.machines);
  for (let number = 1; number <= faults; number++) await strikeAsPlanned(plan.next().value, number);
  traffic.stopPublishing();
  // Whatever was on its way must have arrived before the logs are audited and the held messages replayed.
  await sleep(QUIET_MS.settled);
  await traffic.readTheRest();
  await deliveriesEnd();
}

for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'])
  process.on(signal, () => abort(new Error('interrupted')));
await Promise.race([run(), mishap]).then(
  () => history.record('end'),
  (error) => history.record('abort', { cause: error.message }),
);
await traffic.close();
await history.close();
process.exit();
