// RabbitMQ needs its plug-in rabbitmq_consistent_hash_exchange for these.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { bodies, publish, range, uniqueName } from '../support/amqp.ts';
import { brokerUrl } from '../support/broker.ts';
import { openScene } from './scene.ts';

const url = await brokerUrl();

/** An exchange with a queue for each weight. */
async function hashRing(scene, weights, args = {}) {
  const exchange = await scene.exchange('x-consistent-hash', args);
  const queues = [];
  for (const weight of weights) queues.push(await scene.boundQueue(exchange, String(weight)));
  return { exchange, queues };
}

/** Publishes a message for each number below `count`, and gives the numbers that each queue received. */
async function spread(scene, { exchange, queues }, count, address = (number) => [`key-${number}`]) {
  for (const number of range(count)) {
    const [key, options] = address(number);
    scene.channel.publish(exchange, key, Buffer.from(String(number)), options);
  }
  await scene.channel.waitForConfirms();
  const shares = [];
  for (const queue of queues) shares.push(await scene.remaining(queue));
  assert.deepEqual(
    shares
      .flat()
      .map(Number)
      .sort((a, b) => a - b),
    range(count),
    'each goes to exactly one queue',
  );
  return shares;
}

for (const [source, args, address] of [
  ['the routing key', {}, (number, noise) => [`key-${number}`, { messageId: noise }]],
  [
    'a header',
    { 'hash-header': 'tenant' },
    (number, noise) => [noise, { headers: { tenant: `t${number}` } }],
  ],
  ['message_id', { 'hash-property': 'message_id' }, (number, noise) => [noise, { messageId: `m${number}` }]],
  [
    'correlation_id',
    { 'hash-property': 'correlation_id' },
    (number, noise) => [noise, { correlationId: `c${number}` }],
  ],
  ['timestamp', { 'hash-property': 'timestamp' }, (number, noise) => [noise, { timestamp: number + 1 }]],
] as const) {
  test(`${source} alone can choose the queue`, async (t) => {
    const scene = await openScene(t, url);
    const ring = await hashRing(scene, [10, 10, 10], args);
    const shares = await spread(scene, ring, 90, (number) => address(number, 'same'));
    assert.ok(shares.every((share) => share.length > 0));
    assert.deepEqual(await spread(scene, ring, 90, (number) => address(number, `other-${number}`)), shares);
  });
}

test('messages that lack the hashed header all go to one queue', async (t) => {
  const scene = await openScene(t, url);
  const shares = await spread(scene, await hashRing(scene, [1, 1, 1], { 'hash-header': 'tenant' }), 30);
  assert.equal(shares.filter((share) => share.length > 0).length, 1);
});

for (const weights of [
  [1, 1],
  [1, 3],
] as const) {
  test(`weights ${weights.join(' and ')} share the keys in that proportion`, async (t) => {
    const scene = await openScene(t, url);
    const [first] = await spread(scene, await hashRing(scene, weights), 600);
    assert.ok(
      Math.abs(first.length / 600 - weights[0] / (weights[0] + weights[1])) < 0.1,
      `${first.length} of 600`,
    );
  });
}

test('a new queue takes keys from the others, which trade none, and gives them back when unbound', async (t) => {
  const scene = await openScene(t, url);
  const ring = await hashRing(scene, [1, 1, 1]);
  const before = await spread(scene, ring, 120);
  ring.queues.push(await scene.boundQueue(ring.exchange, '1'));
  const shares = await spread(scene, ring, 120);
  const taken = shares.pop();
  assert.ok(taken.length > 0);
  assert.deepEqual(
    shares,
    before.map((share) => share.filter((number) => !taken.includes(number))),
  );
  await scene.channel.unbindQueue(ring.queues.at(-1), ring.exchange, '1');
  assert.deepEqual(await spread(scene, ring, 120), [...before, []]);
});

test('with no bindings a mandatory message is returned', async (t) => {
  const scene = await openScene(t, url);
  const { exchange } = await hashRing(scene, []);
  const returned = [];
  scene.channel.on('return', (message) => returned.push(message));
  await publish(scene.channel, exchange, 'key', ['a'], { mandatory: true });
  assert.deepEqual(bodies(returned), ['a']);
});

test('weights and hash arguments are validated', async (t) => {
  const scene = await openScene(t, url);
  const { exchange, queues } = await hashRing(scene, [1]);
  for (const [key, text] of [
    ['heavy', 'be an integer'],
    ['', 'be an integer'],
    ['1.5', 'be an integer'],
    ['0', 'be greater than 0'],
    ['10001', 'not exceed 10000'],
  ] as const) {
    await scene.assertRefused(
      (channel) => channel.bindQueue(queues[0], exchange, key),
      406,
      `The binding key must ${text}`,
    );
  }
  for (const [args, text] of [
    [{ 'hash-property': 'app_id' }, 'Unsupported property: app_id'],
    [{ 'hash-property': 'message_id', 'hash-header': 'tenant' }, 'mutually exclusive'],
  ] as const) {
    await scene.assertRefused(
      (channel) => channel.assertExchange(uniqueName(), 'x-consistent-hash', { arguments: args }),
      406,
      text,
    );
  }
});
