// What operators do, and what befalls the broker.
import assert from 'node:assert/strict';
import { isDeepStrictEqual } from 'node:util';
import { countsOf, DROP_REASONS, sum } from './audit.ts';
import { disconnect, KINDS } from './client-steps.ts';
import { randomSettings, SECOND } from './world.ts';

export const RESTARTS = ['stop', 'crash', 'backup'];
const queuePath = (name) => `keyway/queues/%2F/${name}`;
/** An operator who gives messages back has agreed to lose none but those whose own time is up. */
const GIVING_BACK = ['expired while held'];

/** A change drops no more than its dry run counted, and all that the dry run said was over a length limit. */
async function changePolicy(world, method, name, policy) {
  const { losses = [] } = (await world.rig.http(method, `keyway/policies/%2F/${name}/dry-run`, policy)) ?? {};
  const before = await countsOf(world);
  await world.rig.http(method, `policies/%2F/${name}`, policy);
  await world.settle();
  const after = await countsOf(world);
  const rise = (cause) => after[cause] - before[cause];
  const foretold = (chosen) => sum(chosen.map(({ messages = 0 }) => messages));
  const trimmed = losses.filter(({ cause, fate }) => cause.startsWith('max-length') && fate === 'dropped');
  const detail = JSON.stringify({ policy, losses, before, after });
  assert.ok(sum(DROP_REASONS.map(rise)) <= foretold(losses), detail);
  assert.ok(rise('maxlen') >= foretold(trimmed), detail);
  return policy?.definition;
}

export async function restart(world, how) {
  // What a stop takes back would be counted just as the counters are lost.
  if (how === 'stop') await disconnect(world);
  // An ack is durable within 50 ms, and time may bring further acks, such as those of expiry.
  for (let before; !isDeepStrictEqual(before, world.counts); world.counts = await countsOf(world)) {
    before = await countsOf(world);
    for (let times = 0; times < 3; times++) await world.pass(50);
  }
  await world.restart(how);
  world.evidence.note(how);
  return how;
}

export const compact = ({ rig, latest }) => rig.http('POST', `${queuePath(latest.name)}/compact`);

export const setPolicy = (world, { name }, definition) =>
  changePolicy(world, 'PUT', name, { pattern: `^${name}$`, 'apply-to': 'queues', definition });

export async function rebind({ rig }, { name }, request) {
  const { applied } = await rig.http('POST', `${queuePath(name)}/rebind`, { exchange: name, ...request });
  return { ...request, applied };
}

export const OPERATOR_STEPS = {
  wait: { weight: 5, run: (world, _, random) => world.pass((1 + random.below(5)) * SECOND) },
  compact: { weight: 1, mayLose: ['superseded'], run: compact },
  'set a policy': {
    weight: 4,
    on: 'queues',
    run: (world, queue, random) =>
      setPolicy(world, queue, { 'max-length': 1000, ...randomSettings(random, queue.type) }),
  },
  'delete a policy': {
    weight: 1,
    on: 'queues',
    run: (world, { name }) => changePolicy(world, 'DELETE', name),
  },
  rebind: {
    weight: 3,
    mayLose: [],
    run(world, service, random) {
      const patterns = random.oneIn(5)
        ? ['#']
        : KINDS.filter(() => random.oneIn(2)).map((kind) => `${kind}.#`);
      if (patterns.length === 0) patterns.push('order.#');
      return rebind(world, service, { patterns, force: random.oneIn(2), sweep: random.oneIn(2) });
    },
  },
  undo: {
    weight: 2,
    mayLose: GIVING_BACK,
    async run({ rig }, { name }) {
      const undoable = await rig.http('GET', `${queuePath(name)}/rebind/undo`);
      return undoable.length > 0 && rig.http('POST', `${queuePath(name)}/rebind/undo`, { exchange: name });
    },
  },
  replay: { weight: 2, mayLose: GIVING_BACK, run: ({ rig }) => rig.http('POST', 'keyway/held/%2F/replay') },
  'drop held messages': {
    weight: 1,
    mayLose: ['dropped while held'],
    async run({ rig, destroyed }, { name }) {
      const { dropped } = await rig.http('DELETE', `keyway/held/%2F?exchange=${name}`);
      return (destroyed['dropped while held'] += dropped);
    },
  },
  purge: {
    weight: 1,
    on: 'queues',
    mayLose: ['purged'],
    async run({ rig, channel, destroyed }, { name }) {
      const { messages, messages_unacknowledged: unacked } = await rig.http('GET', `queues/%2F/${name}`);
      const { messageCount } = await channel.purgeQueue(name);
      assert.equal(messageCount, messages - unacked, 'a purge takes what the API said that it would');
      return (destroyed.purged += messageCount);
    },
  },
  restart: { weight: 2, run: (world, _, random) => restart(world, random.pick(RESTARTS)) },
};
