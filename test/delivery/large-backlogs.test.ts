// What shows only when a backlog is longer than one turn's work, or has more keys than lanes.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Stream } from '../../src/delivery/stream.ts';
import { DEFAULT_SIZES } from '../../src/storage/context.ts';
import { range } from '../support/amqp.ts';
import { attach, Rig } from './rig.ts';

const SMALL_CACHE = { ...DEFAULT_SIZES, blockBytes: 4096, cacheBytes: 32_768 };

/** From here on, counts how often a block is loaded. */
const countLoads = (t, { log }) => t.mock.method(log.store.blocks, 'load').mock;

async function open(t, rules, { sizes, discard } = {}) {
  const rig = await new Rig({ sizes }).start();
  const subscription = rig.subscribe(rules, discard);
  t.after(() => {
    subscription.close();
    return rig.stop();
  });
  return { rig, subscription };
}

test('with more keys than lanes, fair dispatch keeps each key in order and takes turns', async (t) => {
  const { rig, subscription } = await open(t, { dispatch: 'fair' });
  const [spike, keys] = [20_000, 40_000];
  for (let i = 0; i < spike; i++) rig.publish({ key: 'key-1000000' });
  for (let i = 0; i < 2 * keys; i++) rig.publish({ key: `key-${i % keys}` });
  const { offsets } = attach(subscription, { autoAck: true });
  await rig.clock.settle();

  const places = new Map(offsets.map((offset, place) => [offset, place]));
  assert.deepEqual([offsets.length, places.size], [spike + 2 * keys, spike + 2 * keys]);
  assert.ok(range(keys).every((key) => places.get(spike + key) < places.get(spike + keys + key)));
  assert.deepEqual(
    offsets.filter((offset) => offset < spike),
    range(spike),
  );
  // Even the fullest shared lane is empty after a few dozen rounds, and from then on only the spike is left.
  assert.ok(offsets.slice(50 - spike).every((offset) => offset < spike));
});

test('a key that got a shared lane stays in order when lanes of their own come free', async (t) => {
  const { rig, subscription } = await open(t, { dispatch: 'fair' });
  const crowd = 33_000;
  for (let i = 0; i < crowd; i++) rig.publish({ key: `key-${i}` });
  for (let i = 0; i < 10; i++) rig.publish({ key: 'late' });
  const consumer = attach(subscription, { prefetch: crowd });
  await rig.clock.settle();
  for (let i = 0; i < 10; i++) rig.publish({ key: 'late' });
  for (const offset of consumer.offsets) consumer.ack(offset);
  await rig.clock.settle();
  assert.deepEqual(
    consumer.offsets.filter((offset) => offset >= crowd),
    range(20, (i) => crowd + i),
  );
});

test('fair turns over a backlog larger than the cache do not load a block for each message', async (t) => {
  const { rig, subscription } = await open(t, { dispatch: 'fair' }, { sizes: SMALL_CACHE });
  const [keys, each] = [100, 100];
  for (let i = 0; i < keys * each; i++) rig.publish({ key: `key-${Math.floor(i / each)}`, body: `${i}` });
  await rig.clock.settle();
  const loads = countLoads(t, rig);
  const bodies = [];
  const onDelivery = (_, { message }) => bodies.push(Number(message.body));
  attach(subscription, { autoAck: true }, { onDelivery });
  await rig.clock.settle();
  assert.deepEqual(
    bodies,
    range(keys * each, (i) => (i % keys) * each + Math.floor(i / keys)),
  );
  assert.ok(loads.callCount() < bodies.length / 10, `${loads.callCount()} loads`);
});

test('however many are overdue at a start, they leave in the order of their deadlines', async (t) => {
  const rig = await new Rig({ sizes: SMALL_CACHE }).start();
  const count = 40_000;
  for (let i = 0; i < count; i++) rig.publish({ ttl: (i * 7919) % count });
  await rig.clock.pass(count);
  const loads = countLoads(t, rig);
  const left = [];
  const discard = (message) => left.push(message.expiration) > 0;
  const subscription = rig.subscribe({ timeToLive: (message) => message.expiration }, discard);
  await rig.clock.settle();
  subscription.close();
  await rig.stop();
  assert.deepEqual(left, range(count));
  assert.ok(loads.callCount() < count / 10, `${loads.callCount()} loads`);
});

test('fair queues that together outgrow the budget for copies still deliver each in its turn', async (t) => {
  const { rig } = await open(t, {}, { sizes: SMALL_CACHE });
  const [keys, each] = [40, 100];
  for (let i = 0; i < keys * each; i++) rig.publish({ key: `key-${Math.floor(i / each)}`, body: `${i}` });
  await rig.clock.settle();
  const fair = range(5, (i) =>
    rig.subscribe({ dispatch: 'fair' }, undefined, rig.log.placeCursor(`fair-${i}`, 0)),
  );
  const received = fair.map((one) => {
    const bodies = [];
    attach(one, { autoAck: true }, { onDelivery: (_, { message }) => bodies.push(Number(message.body)) });
    return bodies;
  });
  await rig.clock.settle();
  for (const one of fair) one.close();
  const inTurn = range(keys * each, (i) => (i % keys) * each + Math.floor(i / keys));
  for (const bodies of received) assert.deepEqual(bodies, inTurn);
});

test('a stuck consumer with a long backlog delays no other, and the broker comes to rest', async (t) => {
  const { rig, subscription } = await open(t, { dispatch: 'key-shared' });
  const stuck = attach(subscription, { name: 'consumerName-1', prefetch: 1 });
  const working = attach(subscription, { name: 'consumerName-0' });
  for (let i = 0; i < 50_000; i++) rig.publish({ key: 'key-0' });
  rig.publish({ key: 'key-3' });
  await rig.clock.settle();
  assert.deepEqual([stuck.offsets, working.offsets], [[0], [50_000]]);
});

test('a long fair backlog is delivered from before all of it is indexed, with each key in order', async (t) => {
  const rig = await new Rig().start();
  const count = 200_000;
  for (let i = 0; i < count; i++) rig.publish({ key: i === count - 1 ? 'quiet' : `key-${i % 2}` });
  await rig.clock.settle();
  const subscription = rig.subscribe({ dispatch: 'fair' });
  t.after(() => (subscription.close(), rig.stop()));
  const consumer = attach(subscription, { prefetch: 4 });
  await rig.clock.settle();
  assert.deepEqual(consumer.offsets.toSorted(), [0, 1, 2, 3]);
  for (const offset of range(4)) consumer.requeue(offset, false);
  await rig.clock.settle();
  assert.deepEqual(
    consumer.offsets.slice(4).filter((offset) => offset > 2),
    [count - 1],
  );
});

test('a topic whose backlog nobody acks does no work, and its messages still go on time after an ack', async (t) => {
  const rig = await new Rig().start();
  const { log, clock } = rig;
  const acked = { afterAckMs: 6000, ackedBytes: Infinity, unsubscribedMs: 60_000 };
  const stream = new Stream(log, { maxAgeMs: Infinity, maxBytes: Infinity, acked }, rig.host());
  t.after(() => (stream.close(), rig.stop()));
  const cursor = stream.placeCursor('waiting', 0, true);
  for (let i = 0; i < 3; i++) rig.publish({});
  await clock.pass(10_000);
  assert.equal(clock.advance(10_000), 0);
  cursor.ack(0);
  await clock.pass(6000);
  assert.equal(log.start, 0);
  await clock.pass(1000);
  assert.equal(log.start, 1);
  stream.drop(cursor);
  await clock.pass(32_000);
  assert.equal(log.start, 1);
  await clock.pass(2000);
  assert.equal(log.start, 3);
});
