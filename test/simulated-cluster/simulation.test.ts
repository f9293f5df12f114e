// The tests run one after another, because a simulation takes over the timers of the whole process.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Lease } from '../../src/cluster/membership/lease.ts';
import { Revocations } from '../../src/cluster/membership/revocations.ts';
import { isolateServer } from './faults.ts';
import { simulate } from './simulation.ts';

const FIRST_SEED = Number(process.env.SEED ?? 1);
const SEEDS = Number(process.env.ROUNDS ?? 10);

/** Nodes a and b, which are most of the nodes, know only a server whose routes are cut. */
const SPLIT = {
  servers: [[0], [0], [1, 2]],
  nextRound: () => [
    { gapMs: 1000, lastsMs: 60_000, strike: (world) => ({ heal: isolateServer(world, world.servers[0]) }) },
  ],
};

/** Whether a split can lose a message depends on timing, which any change to the broker shifts. */
const SPLIT_SEEDS = [1, 2, 3];

for (let seed = FIRST_SEED; seed < FIRST_SEED + SEEDS; seed++) {
  test(`a cluster breaks no rule under seed ${seed}`, async () => {
    assert.deepEqual((await simulate(seed, 500)).violations, []);
  });
}

test('a seed fixes the whole history', async () => {
  const [first, second] = [await simulate(FIRST_SEED, 100), await simulate(FIRST_SEED, 100)];
  assert.deepEqual(first.events, second.events);
});

test('handovers that overtake each other eject no node', async () => {
  const nextRound = ({ scheduler }) =>
    Array.from({ length: 400 }, () => ({
      kind: scheduler.random.pick(['drain-node', 'drain-node', 'freeze-node']),
      gapMs: scheduler.between(0, 50),
      lastsMs: scheduler.between(0, 100),
    }));
  const { events } = await simulate(FIRST_SEED, 400, { servers: [[0], [1], [2], [0]], nextRound });
  assert.deepEqual(
    events.filter(({ type }) => type === 'drop'),
    [],
  );
});

test('nodes on a server that is cut off lose no message', async () => {
  for (const seed of SPLIT_SEEDS) assert.deepEqual((await simulate(seed, 2, SPLIT)).violations, []);
});

test('they do lose messages if a lease needs only echoes, and giving a node up needs only JetStream', async (t) => {
  t.mock.getter(Lease.prototype, 'isHeld', function () {
    return this.isEchoed;
  });
  t.mock.method(Revocations.prototype, 'isRevoked', () => true);
  const violations = [];
  for (const seed of SPLIT_SEEDS) violations.push(...(await simulate(seed, 2, SPLIT)).violations);
  assert.ok(
    violations.some(({ rule, detail }) => rule === 'lost' && /never reached (bound|replies)/.test(detail)),
  );
});
