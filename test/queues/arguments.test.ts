import assert from 'node:assert/strict';
import { test } from 'node:test';
import { consume, uniqueName } from '../support/amqp.ts';
import { brokerUrl } from '../support/broker.ts';
import { openScene } from './scene.ts';

const url = await brokerUrl();

const [CLASSIC, QUORUM, STREAM] = [['classic'], ['quorum'], ['stream']];
const QUEUES = [...CLASSIC, ...QUORUM];
const ALL = [...QUEUES, ...STREAM];

// Name, the types that know it, a good value, another good value.
const QUEUE_ARGUMENTS = [
  ['x-message-ttl', QUEUES, 0, 315_360_000_000],
  ['x-expires', QUEUES, 600_000, 700_000],
  ['x-dead-letter-exchange', QUEUES, 'missing', ''],
  ['x-max-length', QUEUES, 0, 10],
  ['x-max-length-bytes', ALL, 1_000_000, 5_000_000_000],
  ['x-overflow', QUEUES, 'drop-head', 'reject-publish'],
  ['x-single-active-consumer', QUEUES, true, false],
  ['x-max-priority', CLASSIC, 10, 255],
  ['x-queue-mode', CLASSIC, 'lazy', 'default'],
  ['x-queue-leader-locator', ALL, 'client-local', 'balanced'],
  ['x-delivery-limit', QUORUM, 3, -1],
  ['x-dead-letter-strategy', QUORUM, 'at-most-once', 'at-least-once'],
  ['x-quorum-initial-group-size', QUORUM, 1, 5],
  ['x-max-in-memory-length', QUORUM, 0, 10],
  ['x-max-in-memory-bytes', QUORUM, 0, 10],
  ['x-consumer-timeout', QUORUM, 60_000, 70_000],
  ['x-delayed-retry-type', QUORUM, 'disabled', 'all'],
  ['x-delayed-retry-min', QUORUM, 10, 20],
  ['x-delayed-retry-max', QUORUM, 10, 20],
  ['x-max-age', STREAM, '7D', '12h'],
  ['x-stream-max-segment-size-bytes', STREAM, 1_000_000, 2_000_000],
  ['x-stream-filter-size-bytes', STREAM, 16, 255],
  ['x-initial-cluster-size', STREAM, 1, 3],
] as const;

// A type, a name, and values that it refuses.
const BAD_VALUES = [
  ['classic', 'x-queue-type', ['ring', 1]],
  ['classic', 'x-message-ttl', [-1, '5', 1.5, 315_360_000_001]],
  ['quorum', 'x-message-ttl', [-1, '5']],
  ['classic', 'x-expires', [0, -1, '5']],
  ['classic', 'x-max-length', [-1, '5', true]],
  ['stream', 'x-max-length-bytes', [-1, '5']],
  ['quorum', 'x-overflow', ['drop-tail', 1]],
  ['classic', 'x-dead-letter-exchange', [1]],
  ['classic', 'x-dead-letter-routing-key', ['has no exchange']],
  ['classic', 'x-single-active-consumer', ['true', 1]],
  ['classic', 'x-max-priority', [-1, 256, '5']],
  ['classic', 'x-queue-version', [3, '2']],
  ['quorum', 'x-queue-leader-locator', ['nearest']],
  ['quorum', 'x-dead-letter-strategy', ['exactly-once']],
  ['quorum', 'x-quorum-initial-group-size', [0]],
  ['quorum', 'x-consumer-timeout', [-1, '5']],
  ['stream', 'x-max-age', ['7', '0s', '7d', '1.5h', '1h30m', 7]],
  ['stream', 'x-initial-cluster-size', [0]],
] as const;

const declare = (queue, type, args) => (channel) =>
  channel.assertQueue(queue, { arguments: { 'x-queue-type': type, ...args } });

for (const type of ALL) {
  const known = QUEUE_ARGUMENTS.filter(([, types]) => types.includes(type));

  test(`${type}: takes its arguments, and a redeclaration must repeat each`, async (t) => {
    const scene = await openScene(t, url);
    const args = Object.fromEntries(known.map(([name, , value]) => [name, value]));
    const queue = await scene.queue(type, args);
    await declare(queue, type, { ...args, 'x-unheard-of': 1 })(scene.channel);
    for (const [name, , , otherValue] of known) {
      for (const value of [otherValue, undefined]) {
        const redeclare = declare(queue, type, { ...args, [name]: value });
        await scene.assertRefused(redeclare, 406, `inequivalent arg '${name}' for queue '${queue}'`);
      }
    }
  });

  test(`${type}: refuses the arguments of other types`, async (t) => {
    const scene = await openScene(t, url);
    const queue = uniqueName();
    for (const [name, , value] of QUEUE_ARGUMENTS.filter((row) => !known.includes(row))) {
      const text = `invalid arg '${name}' for queue '${queue}' in vhost '/' of queue type rabbit_${type}_queue`;
      await scene.assertRefused(declare(queue, type, { [name]: value }), 406, text);
    }
  });
}

for (const [type, name, values] of BAD_VALUES) {
  test(`${type}: a bad ${name} is refused, and creates nothing`, async (t) => {
    const scene = await openScene(t, url);
    const queue = uniqueName();
    for (const value of values) {
      await scene.assertRefused(declare(queue, type, { [name]: value }), 406, `arg '${name}'`);
    }
    await scene.assertRefused((channel) => channel.checkQueue(queue), 404, 'no queue');
  });
}

for (const type of [...QUORUM, ...STREAM]) {
  test(`${type}: must be durable, shared, lasting and named`, async (t) => {
    const scene = await openScene(t, url);
    for (const [name, options, text] of [
      [uniqueName(), { durable: false }, "invalid property 'non-durable'"],
      [uniqueName(), { exclusive: true }, "invalid property 'exclusive-owner'"],
      [uniqueName(), { autoDelete: true }, "invalid property 'auto-delete'"],
      ['', {}, 'Cannot declare a server-named queue'],
    ] as const) {
      const typed = { ...options, arguments: { 'x-queue-type': type } };
      await scene.assertRefused((channel) => channel.assertQueue(name, typed), 406, text);
    }
  });
}

test('no type means classic, and a queue keeps its type', async (t) => {
  const scene = await openScene(t, url);
  const queue = await scene.queue('classic');
  await scene.channel.assertQueue(queue);
  await scene.assertRefused(declare(queue, 'quorum', {}), 406, "inequivalent arg 'x-queue-type'");
});

test('integer arguments are compared by value, whatever their width', async (t) => {
  const scene = await openScene(t, url);
  const queue = await scene.queue('classic', { 'x-max-length': 5 });
  for (const width of ['short', 'int', 'long']) {
    const redeclare = declare(queue, 'classic', { 'x-max-length': { '!': width, value: 5 } });
    assert.equal((await redeclare(scene.channel)).queue, queue);
  }
});

test('a transient lazy queue, as older applications declare, works', async (t) => {
  const scene = await openScene(t, url);
  const args = { 'x-queue-mode': 'lazy', 'x-queue-version': 2, 'x-ha-policy': 'all' };
  const { queue } = await scene.channel.assertQueue(uniqueName(), { durable: false, arguments: args });
  await scene.send(queue, ['a']);
  assert.deepEqual(await scene.channel.deleteQueue(queue), { messageCount: 1 });
});

for (const [type, refused] of [
  [
    'classic',
    [
      ['x-priority', 'high'],
      ['x-consumer-timeout', 1000],
      ['x-stream-offset', 'first'],
    ],
  ],
  [
    'quorum',
    [
      ['x-priority', 1.5],
      ['x-consumer-timeout', -1],
      ['x-stream-filter', 'a'],
    ],
  ],
] as const) {
  test(`${type}: consumer arguments are validated`, async (t) => {
    const scene = await openScene(t, url);
    const queue = await scene.queue(type);
    for (const [name, value] of refused) {
      const start = (channel) => consume(channel, queue, { arguments: { [name]: value } });
      await scene.assertRefused(start, 406, `invalid arg '${name}' for queue '${queue}'`);
    }
  });
}
