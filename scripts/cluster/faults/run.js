// One seed's run, in a network namespace that ../../cluster-faults.js has made. The run records a history, and checks
// nothing.
import { randomInt } from 'node:crypto';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Seaweed } from '../../seaweed.js';
import { Cluster, NAMES, useServers } from '../cluster.js';
import { Assignment } from './assignment.js';
import { nextBeat, setBeat } from './beat.js';
import { History, now } from './history.js';
import { ALL_KINDS, PLANTED_KINDS } from './kinds.js';
import { LOGIN } from './login.js';
import { buildNetwork, OWN_HOST } from './network.js';
import { SYSTEM_ACCOUNT } from './operator.js';
import { PROCEDURES } from './procedures.js';
import { schedule } from './schedule.js';
import { Traffic } from './traffic.js';

const { seed, faults, minutes, kinds, procedures, folder, main, upgradeFrom, hasArchive, beatMs } =
  JSON.parse(process.argv[2]);
setBeat(beatMs);

/** After this long the cluster is taken to be stuck, and the run ends. */
const PATIENCE_MS = 150 * beatMs;
/** How long the end of a run waits without a new delivery: briefly if no message is missing, and longer otherwise. */
const QUIET_MS = { settled: 5 * beatMs, owing: 40 * beatMs };
/** About how long a beat's messages take to be stored, confirmed and delivered. */
const BEAT_IN_FLIGHT_MS = 50;

const history = new History(join(folder, 'history.jsonl'));
const places = await buildNetwork(NAMES.length);
const archive = hasArchive ? await Seaweed.prepare(undefined, OWN_HOST) : undefined;
if (archive) Object.assign(process.env, archive.environmentFor('faults'));
/** The options that an earlier release would refuse. Every second node has an I/O thread. */
const release = { main, opensEveryDoor: true, threadsOf: ({ name }) => 1 + (parseInt(name, 36) % 2) };
const cluster = await Cluster.prepare({
  folder,
  ...(upgradeFrom ? { main: upgradeFrom } : release),
  flags: [`--admin-user=${LOGIN.user}`, `--admin-password=${LOGIN.password}`],
  natsSettings: SYSTEM_ACCOUNT,
  places,
});
let abort;
const mishap = new Promise((_, reject) => (abort = reject));
const traffic = new Traffic(history, cluster.machines, abort);
const assignment = new Assignment(cluster.machines);
const site = { cluster, traffic, assignment, archive, history, main, release, watch };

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
  { kind, strike, heal, victims, excuse, down = [], minority = [], limitMs, lastsMs },
) {
  await nextBeat();
  await sleep(randomInt(BEAT_IN_FLIGHT_MS));
  const label = `seed ${seed}, ${place}, ${new Date().toISOString()}: ${title}`;
  const began = history.record('fault', {
    kind,
    label,
    victims: namesOf(victims),
    excuse,
    minority: namesOf(minority),
    limitMs,
    isServerShared: assignment.isShared,
  });
  await strike();
  history.record('struck');
  const survivors = traffic.machines.filter((machine) => !down.includes(machine));
  const replicated = traffic.lanes.filter(({ isReplicated }) => isReplicated);
  await (lastsMs === undefined ? writesResume(survivors, replicated) : sleep(lastsMs));
  const healing = history.record('heal');
  await heal();
  await writesResume(traffic.machines, traffic.lanes);
  const ended = history.record('healed');
  console.error(`${label}, lasted ${seconds(healing - began)}, healed in ${seconds(ended - healing)}`);
}

async function follow(procedure) {
  for await (const step of PROCEDURES[procedure](site)) {
    await assignment.read();
    await inflict(procedure, step.title, { ...step, kind: `${procedure}: ${step.kind}` });
  }
}

async function strikeAsPlanned({ kind, machines, fraction, servers }, number) {
  for (const [machine, order] of servers) useServers(machine, order);
  await assignment.read();
  const fault = ALL_KINDS[kind](machines, assignment, site);
  const [shortest, longest] = fault.lastsMs ?? [];
  await inflict(`fault ${number}`, `${kind} ${machines[0].name} with ${assignment.toString()}`, {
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
  // A planted fault loses messages for good.
  const mayArrive = !kinds.some((kind) => kind in PLANTED_KINDS);
  const quietMs = () => (mayArrive && history.owedCount > 0 ? QUIET_MS.owing : QUIET_MS.settled);
  while (now() < Math.max(since, history.newsAt) + quietMs()) await sleep(100);
}

async function run() {
  for (const machine of cluster.machines) watch(machine);
  archive?.daemon.on('crash', abort);
  await Promise.all([cluster.start(), archive?.resume()]);
  await traffic.start(...(upgradeFrom ? [1] : [1, 2]));
  await writesResume(cluster.machines, traffic.lanes);
  for (const procedure of procedures) await follow(procedure);
  const plan = schedule(seed, kinds, cluster.machines);
  const deadline = now() + (minutes ?? Infinity) * 60_000;
  for (let number = 1; number <= (faults ?? Infinity) && now() < deadline; number++)
    await strikeAsPlanned(plan.next().value, number);
  traffic.stopPublishing();
  // Whatever was on its way must have arrived before the logs are audited and the held messages replayed.
  await sleep(QUIET_MS.settled);
  await traffic.readTheRest({ hasArchive });
  await deliveriesEnd();
}

for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'])
  process.on(signal, () => abort(new Error('interrupted')));
await Promise.race([run(), mishap]).then(
  () => history.record('end'),
  (error) => history.record('abort', { cause: error.message }),
);
await traffic.close();
await archive?.stop();
await history.close();
process.exit();
