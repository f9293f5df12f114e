// Random mixes of limits, TTLs, retries, dead letters, policies, rebinds, replays, undos and restarts. After each step,
// every confirmed message must be in exactly one counted state, and the API's counts must agree with the messages.
// SEED=1000 ROUNDS=100 node scripts/test.js account runs for longer.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Random } from '../support/random.ts';
import { audit } from './audit.ts';
import { STEPS } from './steps.ts';
import { World } from './world.ts';

const SEED = Number(process.env.SEED ?? 1);
const ROUNDS = Number(process.env.ROUNDS ?? 5);
const STEPS_PER_ROUND = 120;
const CHOICES = Object.entries(STEPS).flatMap(([name, { weight }]) => Array(weight).fill(name));

const reached = new Set();

for (let seed = SEED; seed < SEED + ROUNDS; seed++) {
  test(`every confirmed message is in one counted state, seed ${seed}`, async (t) => {
    const random = new Random(seed);
    const world = await World.open(t, random, { isSmall: seed % 2 === 0 });
    const history = [];
    try {
      while (history.length < STEPS_PER_ROUND) {
        const [name, service] = [random.pick(CHOICES), random.pick(world.services)];
        history.push(`${name} ${service.name}`);
        const detail = await STEPS[name].run(world, service, random);
        history.push(`${history.pop()} ${JSON.stringify(detail) ?? ''}`);
        for (const state of await audit(world, STEPS[name])) reached.add(state);
      }
    } catch (error) {
      for (const { name, settings } of world.services) t.diagnostic(`${name}: ${JSON.stringify(settings)}`);
      for (const line of history) t.diagnostic(line);
      throw error;
    }
  });
}

test('the rounds reached every state', () => {
  const states = ['ready', 'unacked', 'waiting', 'dead-lettered', 'unroutable', 'missed', 'swept'];
  const causes = ['expired', 'maxlen', 'rejected', 'purged', 'evicted', 'expired while held'];
  assert.deepEqual(
    [...states, ...causes].filter((state) => !reached.has(state)),
    [],
  );
});
