import assert from 'node:assert/strict';
import { test } from 'node:test';
import { publish } from '../support/amqp.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { batchOf, entryOf } from '../support/raw-pulsar.ts';
import { Site } from '../support/site.ts';

const T = 'persistent/public/default/t';

function assertHas(actual, expected) {
  assert.deepEqual(Object.fromEntries(Object.keys(expected).map((name) => [name, actual[name]])), expected);
}

async function open(t) {
  const clock = new ManualClock();
  const site = await Site.open(t, { inMemory: true, clock });
  const get = async (path) => (await site.admin('GET', path)).body;
  return { clock, site, get, client: await site.pulsar() };
}

test('rates, bytes, permits and times are measured at every level, and summed over partitions', async (t) => {
  const { clock, site, get, client } = await open(t);
  await site.admin('PUT', `${T}/partitions`, { body: 2 });
  const batch = batchOf('abcde'.split('').map((body) => ['', body]));
  const [bytes, time] = [batch.length, clock.now()];
  let consumer;
  for (const topic of ['t-partition-0', 't-partition-1']) {
    consumer = await client.consumer(topic, { permits: 12 });
    await (await client.producer(topic)).send(batch);
  }
  await consumer.ack(await consumer.take(1));
  clock.advance(5000);

  const all = await get(`${T}/partitioned-stats`);
  const [acked, unacked] = [await get(`${T}-partition-1/stats`), await get(`${T}-partition-0/stats`)];
  const inflow = { msgRateIn: 1, msgThroughputIn: bytes / 5, averageMsgSize: bytes / 5 };
  const outflow = { msgRateOut: 1, msgThroughputOut: bytes / 5, msgOutCounter: 5, bytesOutCounter: bytes };
  const acks = { messageAckRate: 1, lastAckedTimestamp: time, lastConsumedTimestamp: time };
  assertHas(acked, {
    ...inflow,
    ...outflow,
    bytesInCounter: bytes,
    backlogSize: 0,
    lastPublishTimeStamp: time,
  });
  assertHas(acked.publishers[0], inflow);
  assertHas(acked.subscriptions.sub, { ...outflow, ...acks, isDurable: true });
  assertHas(acked.subscriptions.sub.consumers[0], { ...outflow, ...acks, availablePermits: 7 });
  assertHas(unacked.subscriptions.sub, { backlogSize: unacked.storageSize, lastAckedTimestamp: undefined });
  assertHas(all, { msgRateIn: 2, averageMsgSize: bytes / 5, lastPublishTimeStamp: time });
  assertHas(all.subscriptions.sub, { msgRateOut: 2, msgBacklogNoDelayed: 5, lastConsumedTimestamp: time });
  assertHas(await client.request('consumerStats', { consumerId: consumer.id }), {
    msgRateOut: 1,
    messageAckRate: 1,
  });

  clock.advance(5000);
  assertHas(await get(`${T}/partitioned-stats`), { msgRateIn: 0, msgRateOut: 0, bytesInCounter: 2 * bytes });
});

test('a request can leave out the publishers, the consumers and the partitions, and the totals stay', async (t) => {
  const { site, get, client } = await open(t);
  await site.admin('PUT', `${T}/partitions`, { body: 1 });
  const consumer = await client.consumer('t-partition-0');
  await (await client.producer('t-partition-0')).send(entryOf('m'));
  await consumer.take(1);
  const countsOf = ({ publishers, subscriptions: { sub } }) => [
    publishers.length,
    sub.consumers.length,
    sub.unackedMessages,
  ];
  for (const [query, expected] of Object.entries({
    'excludePublishers=false&excludeConsumers=false': [1, 1, 1],
    'excludePublishers=true': [0, 1, 1],
    'excludeConsumers=true': [1, 0, 1],
  })) {
    const all = await get(`${T}/partitioned-stats?${query}`);
    const levels = [all, ...Object.values(all.partitions), await get(`${T}-partition-0/stats?${query}`)];
    assert.deepEqual(levels.map(countsOf), [expected, expected, expected], query);
  }
  assertHas(await get(`${T}/partitioned-stats?perPartition=false`), { partitions: {}, msgInCounter: 1 });
  assert.equal((await site.admin('GET', `${T}/partitioned-stats?excludeConsumers=some`)).status, 412);
});

test('a figure that is not measured is left out', async (t) => {
  const { clock, site, get, client } = await open(t);
  await site.admin('PUT', T);
  await site.admin('PUT', `${T}/subscription/sub`);
  await (await client.producer('t')).send(entryOf('later', { deliverAt: clock.now() + 60_000 }));
  await publish(await site.channel(), '', 't', ['by AMQP']);
  await clock.pass(5000);
  const stats = await get(`${T}/stats`);
  assertHas(stats, { msgRateIn: 0.4, bytesInCounter: undefined, msgThroughputIn: undefined });
  assertHas(stats.subscriptions.sub, {
    msgBacklog: 2,
    msgDelayed: undefined,
    msgBacklogNoDelayed: undefined,
  });
  await (await client.consumer('t', { type: 'Shared' })).take(1);
  assertHas((await get(`${T}/stats`)).subscriptions.sub, { msgDelayed: 1, msgBacklogNoDelayed: 1 });
});
