// Which consumer gets a message: single active consumer, and consumer priorities.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { bodies, consume, publish } from '../support/amqp.ts';
import { brokerUrl } from '../support/broker.ts';
import { openScene, QUEUE_TYPES } from './scene.ts';

const url = await brokerUrl();

const SINGLE_ACTIVE = { 'x-single-active-consumer': true };

/** A consumer on a channel of its own. */
async function join(scene, queue, { prefetch = 0, ...options } = {}) {
  const channel = await scene.newChannel(prefetch);
  return Object.assign(await consume(channel, queue, options), { channel });
}

for (const type of QUEUE_TYPES) {
  test(`${type}: the single active consumer gets everything, even when it is busy`, async (t) => {
    const scene = await openScene(t, url);
    const queue = await scene.queue(type, SINGLE_ACTIVE);
    const [active, waiting] = [await join(scene, queue, { prefetch: 1 }), await join(scene, queue)];
    await scene.send(queue, ['a', 'b', 'c']);
    for (let turn = 0; turn < 3; turn++) active.channel.ack((await active.take(1))[0]);
    assert.deepEqual([bodies(active.messages), waiting.messages], [['a', 'b', 'c'], []]);
  });

  test(`${type}: when the active channel closes, the next in line starts with what it left`, async (t) => {
    const scene = await openScene(t, url);
    const queue = await scene.queue(type, SINGLE_ACTIVE);
    const first = await join(scene, queue, { prefetch: 2 });
    const [second, third] = [await join(scene, queue), await join(scene, queue)];
    await scene.send(queue, ['a', 'b', 'c']);
    await first.take(2);
    await first.channel.close();
    const inherited = await second.take(3);
    assert.deepEqual(bodies(inherited), ['a', 'b', 'c']);
    assert.deepEqual(
      inherited.map(({ fields }) => fields.redelivered),
      [true, true, false],
    );
    assert.deepEqual(third.messages, []);
  });

  test(`${type}: a cancelled active consumer hands over at once, and keeps what it holds`, async (t) => {
    const scene = await openScene(t, url);
    const queue = await scene.queue(type, SINGLE_ACTIVE);
    const [first, second] = [await join(scene, queue, { prefetch: 1 }), await join(scene, queue)];
    await scene.send(queue, ['a', 'b']);
    const [held] = await first.take(1);
    await first.channel.cancel(first.tag);
    assert.deepEqual(bodies(await second.take(1)), ['b']);
    first.channel.nack(held);
    assert.deepEqual(bodies(await second.take(1)), ['a']);
  });

  test(`${type}: a lower consumer gets only what higher ones have no room for`, async (t) => {
    const scene = await openScene(t, url);
    const queue = await scene.queue(type);
    const low = await join(scene, queue, { priority: -5 });
    const plain = await join(scene, queue, { prefetch: 1 });
    const high = await join(scene, queue, { priority: 5, prefetch: 2 });
    await scene.send(queue, ['a', 'b', 'c', 'd', 'e']);
    const shares = [await high.take(2), await plain.take(1), await low.take(2)];
    assert.deepEqual(shares.map(bodies), [['a', 'b'], ['c'], ['d', 'e']]);
    high.channel.ackAll();
    await publish(high.channel, '', queue, ['f']);
    assert.deepEqual(bodies(await high.take(1)), ['f']);
  });

  test(`${type}: consumers of equal priority take turns`, async (t) => {
    const scene = await openScene(t, url);
    const queue = await scene.queue(type);
    const [one, other] = [
      await join(scene, queue, { priority: 1 }),
      await join(scene, queue, { priority: 1 }),
    ];
    await scene.send(queue, ['a', 'b', 'c', 'd']);
    assert.deepEqual([await one.take(2), await other.take(2)].map(bodies), [
      ['a', 'c'],
      ['b', 'd'],
    ]);
  });
}

test('quorum: a higher consumer becomes the active one once the present one has settled', async (t) => {
  const scene = await openScene(t, url);
  const queue = await scene.queue('quorum', SINGLE_ACTIVE);
  const low = await join(scene, queue);
  await scene.send(queue, ['a']);
  const [held] = await low.take(1);
  const high = await join(scene, queue, { priority: 5, noAck: true });
  await scene.send(queue, ['b']);
  assert.equal(await scene.depth(queue), 1);
  low.channel.ack(held);
  assert.deepEqual(bodies(await high.take(1)), ['b']);
  await high.channel.cancel(high.tag);
  await scene.send(queue, ['c']);
  assert.deepEqual(bodies(await low.take(1)), ['c']);
});

test('classic: priority does not displace the active consumer', async (t) => {
  const scene = await openScene(t, url);
  const queue = await scene.queue('classic', SINGLE_ACTIVE);
  const low = await join(scene, queue);
  await join(scene, queue, { priority: 5 });
  await scene.send(queue, ['a']);
  assert.deepEqual(bodies(await low.take(1)), ['a']);
});

for (const [type, what, act, code, text] of [
  ['quorum', 'a get', (channel, queue) => channel.get(queue), 405, 'basic.get operations are not supported'],
  [
    'classic',
    'an exclusive consumer',
    (channel, queue) => consume(channel, queue, { exclusive: true }),
    403,
    'in exclusive use',
  ],
] as const) {
  test(`${type}: a single-active-consumer queue refuses ${what}`, async (t) => {
    const scene = await openScene(t, url);
    const queue = await scene.queue(type, SINGLE_ACTIVE);
    await scene.assertRefused((channel) => act(channel, queue), code, text);
  });
}
