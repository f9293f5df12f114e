// Random mixes of six protocols, batches, transactions, limits, TTLs, retries, dead letters, policies, rebinds, replays,
// compaction, the archive, I/O threads, restarts and backups. After each step, every confirmed message must be in exactly
// one counted state, and the API's counts must agree with the messages.
// SEED=1000 ROUNDS=100 node scripts/test.js account runs for longer.
import { test } from 'node:test';
import { BATCHES, Evidence } from '../faults/evidence.ts';
import { PAIRS, STREAM_READERS, TRANSACTIONAL } from '../support/doors/index.ts';
import { Random } from '../support/random.ts';
import { audit } from './audit.ts';
import { CLIENT_STEPS } from './client-steps.ts';
import { OPERATOR_STEPS, RESTARTS } from './operator-steps.ts';
import { emptying, everyPair, everyState } from './scripts.ts';
import { World } from './world.ts';

const SEED = Number(process.env.SEED ?? 1);
const ROUNDS = Number(process.env.ROUNDS ?? 2);
const STEPS_PER_ROUND = 130;
/** A step runs `on` one of a list of the world's, by default a service. `mayLose` has the causes that it may add to, by default any. */
const STEPS = { ...CLIENT_STEPS, ...OPERATOR_STEPS };
const CHOICES = Object.entries(STEPS).flatMap(([name, { weight }]) => Array(weight).fill(name));

const evidence = new Evidence();

function* randomSteps(world, random) {
  for (let count = 0; count < STEPS_PER_ROUND; count++) {
    const name = random.pick(CHOICES);
    const { on = 'services', run, mayLose } = STEPS[name];
    const place = random.pick(world[on]);
    // A step's own choices depend on what was delivered, and must not change which steps follow.
    const own = new Random(random.below(2 ** 30));
    yield [`${name} ${place.name}`, () => run(world, place, own), mayLose];
  }
}

async function play(t, seed, options, scripts) {
  const random = new Random(seed);
  const world = await World.open(t, random, evidence, options);
  const history = [];
  try {
    for (const [name, run, mayLose] of scripts.flatMap((script) => [...script(world, random)])) {
      history.push(name);
      const detail = await run();
      history.push(`${history.pop()} ${JSON.stringify(detail) ?? ''}`);
      for (const state of await audit(world, { mayLose })) evidence.note(state);
      evidence.note('step');
    }
  } catch (error) {
    for (const { name, settings } of world.services) t.diagnostic(`${name}: ${JSON.stringify(settings)}`);
    for (const line of history) t.diagnostic(line);
    throw error;
  }
}

// What random steps reach depends on how sockets interleave, so a script makes sure of everything.
test('every confirmed message is in one counted state, by a script', (t) =>
  play(t, SEED, { isSmall: true, threads: 2, isPlain: true }, [everyState, everyPair, emptying]));

for (let seed = SEED; seed < SEED + ROUNDS; seed++)
  test(`every confirmed message is in one counted state, seed ${seed}`, (t) =>
    play(t, seed, { isSmall: seed % 2 === 0, threads: seed % 3 === 0 ? 2 : 1 }, [randomSteps, emptying]));

test('the rounds reached every state, pair of protocols and feature', (t) => {
  const states = ['ready', 'unacked', 'waiting', 'dead-lettered', 'unroutable', 'missed', 'swept'];
  const causes = ['expired', 'maxlen', 'rejected', 'purged', 'evicted', 'expired while held', 'superseded'];
  evidence.assertHas(t, [
    ...states,
    ...causes,
    ...PAIRS,
    ...BATCHES,
    ...RESTARTS,
    ...STREAM_READERS.flatMap((door) => [`archive to ${door}`, `compacted stream to ${door}`]),
    ...TRANSACTIONAL.flatMap((door) => [`commit by ${door}`, `abort by ${door}`]),
    'transaction that outlived its connection',
    'socket on an I/O thread',
  ]);
});
