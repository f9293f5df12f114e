// A Pulsar message that is dead-lettered, held or replayed stays a Pulsar message.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Clients } from '../faults/rig.ts';
import { bodies, consume, drain, uniqueName, until } from '../support/amqp.ts';
import { sharedBroker } from '../support/broker.ts';
import { batchOf, entryOf, RawPulsar } from '../support/raw-pulsar.ts';

const urls = await sharedBroker();
const SCHEMA_VERSION = Buffer.alloc(8, 7);
const STREAM = { arguments: { 'x-queue-type': 'stream' } };

/** Sends one entry or several, and has an AMQP consumer reject its messages into a topic exchange that has no binding yet. */
async function rejectAll(t, entries, count, settings = {}) {
  const [topic, exchange] = [uniqueName(), uniqueName()];
  const clients = new Clients(t, urls);
  const channel = await clients.channel();
  await channel.assertExchange(exchange, 'topic');
  const producer = await (await RawPulsar.openFor(t, urls.pulsarUrl, topic)).producer(topic);
  for (const entry of [entries].flat()) await producer.send(entry);
  await channel.prefetch(10);
  const consumer = await consume(channel, topic, {
    arguments: {
      'x-subscription': 'work',
      'x-stream-offset': 'first',
      'x-dead-letter-exchange': exchange,
      ...settings,
    },
  });
  for (const message of await consumer.take(count)) channel.reject(message, false);
  await until(async () => (await clients.held(`exchange=${exchange}`)).length === count);

  const replayTo = async (pattern, options) => {
    const queue = uniqueName();
    await channel.assertQueue(queue, options);
    await channel.bindQueue(queue, exchange, pattern);
    const { replayed } = await clients.http('POST', `keyway/held/%2F/replay?exchange=${exchange}`);
    assert.equal(replayed, count);
    return queue;
  };
  const read = async (stream) =>
    (await (await RawPulsar.openFor(t, urls.pulsarUrl, stream)).consumer(stream)).take(count);
  return { topic, exchange, channel, replayTo, read };
}

test("it keeps its producer's metadata, and gains its deaths as properties", async (t) => {
  const own = {
    key: 'order.paid',
    orderingKey: Buffer.from('o-1'),
    schemaVersion: SCHEMA_VERSION,
    sequenceId: 41,
  };
  const properties = [{ key: 'colour', value: 'red' }];
  const { topic, replayTo, read } = await rejectAll(t, entryOf('body', { ...own, properties }), 1);
  const [{ metadata, bodies: payloads }] = await read(await replayTo('order.*', STREAM));

  const { key, orderingKey, schemaVersion, sequenceId, producerName, annotations } = metadata;
  assert.deepEqual({ key, orderingKey, schemaVersion, sequenceId: Number(sequenceId) }, own);
  assert.deepEqual([payloads, producerName, annotations], [['body'], 'test', undefined]);
  const byName = Object.fromEntries(metadata.properties.map((each) => [each.key, each.value]));
  assert.deepEqual([byName.colour, byName['x-first-death-queue']], ['red', topic]);
  assert.equal(JSON.parse(byName['x-death'])[0].reason, 'rejected');
});

test('each message of a batch goes on alone, under the dead-letter routing key', async (t) => {
  const batch = batchOf(
    [
      ['a', 'first'],
      ['b', 'second'],
    ],
    { schemaVersion: SCHEMA_VERSION },
  );
  const { replayTo, read } = await rejectAll(t, batch, 2, { 'x-dead-letter-routing-key': 'failed' });
  const entries = await read(await replayTo('failed', STREAM));
  assert.deepEqual(
    entries.map(({ metadata, bodies: [body] }) => [body, metadata.key, metadata.schemaVersion]),
    ['first', 'second'].map((body) => [body, 'failed', SCHEMA_VERSION]),
  );
});

test('a key of over 255 bytes is routed by, and an AMQP consumer gets it in a header', async (t) => {
  const key = `order.${'x'.repeat(400)}.paid`;
  const { channel, exchange, replayTo } = await rejectAll(t, entryOf('body', { key }), 1);
  const [{ fields, properties }] = await drain(channel, await replayTo('order.*.paid'));
  assert.deepEqual(
    [fields.exchange, fields.routingKey, properties.headers['x-pulsar-key']],
    [exchange, '', key],
  );
});

test('it can die again in a queue, which limits it by the size of its body', async (t) => {
  const { topic, channel, replayTo } = await rejectAll(t, entryOf('12345', { key: 'k' }), 1);
  const last = uniqueName();
  await channel.assertQueue(last);
  const first = await replayTo('k', {
    arguments: { 'x-max-length-bytes': 5, 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': last },
  });
  channel.reject(await until(() => channel.get(first)), false);
  const message = await until(() => channel.get(last));
  assert.deepEqual(bodies([message]), ['12345']);
  assert.deepEqual(
    message.properties.headers['x-death'].map(({ queue, 'routing-keys': keys }) => [queue, keys]),
    [first, topic].map((queue) => [queue, ['k']]),
  );
});

test('dead-lettered chunks that were too large to join can be taken from a queue by one get each', async (t) => {
  const chunks = ['a', 'b', 'c'].map((body, chunkIndex) =>
    entryOf(body, { key: 'k', chunkGroup: 'p-0', chunkCount: 3, chunkIndex, chunkedSize: 1 << 30 }),
  );
  const { channel, replayTo } = await rejectAll(t, chunks, 3);
  const queue = await replayTo('k');
  const unacked = [await channel.get(queue), await channel.get(queue), await channel.get(queue)];
  assert.deepEqual(bodies(unacked), ['a', 'b', 'c']);
});
