import assert from 'node:assert/strict';
import { test } from 'node:test';
import { ensureRetainedStream } from '../../src/protocols/mqtt/sessions/queues.ts';
import { entryOf } from '../support/raw-pulsar.ts';
import { Site } from '../support/site.ts';

const [NOT_FOUND, PRODUCER_BUSY, CONSUMER_BUSY, INCOMPATIBLE, UNASSIGNABLE, NOT_ALLOWED] = [
  11, 16, 5, 18, 19, 22,
];
const BROKEN = { type: 4, data: Buffer.from('{') };
const STRING = { type: 1, data: Buffer.alloc(0) };
const sticky = (...ranges) => ({ isSticky: true, ranges });

async function open(t) {
  const site = await Site.open(t, { inMemory: true });
  return { site, client: await site.pulsar() };
}

test('a refused producer or consumer leaves no topic and no namespace', async (t) => {
  const { site, client } = await open(t);
  for (const topic of ['t', 'non-persistent://public/default/t', 'a/b/t', 'non-persistent://a/b/t']) {
    // Clients ask these first.
    await client.request('partitions', { topic });
    await client.request('topics', { namespace: 'a/b' });
    await assert.rejects(client.request('getSchema', { topic }), { code: NOT_FOUND });
    for (const [role, options, code, message = /./] of [
      ['producer', { schema: BROKEN, initialSubscription: 'sub' }, INCOMPATIBLE],
      ['producer', { schema: { type: 99 } }, NOT_ALLOWED, /type 99/],
      ['producer', { accessMode: 9 }, NOT_ALLOWED, /access mode 9/],
      ['consumer', { schema: BROKEN }, INCOMPATIBLE],
      ['consumer', { mayCreate: false }, NOT_FOUND],
      ['consumer', { type: 'Key_Shared', keySharing: sticky() }, UNASSIGNABLE],
      ['consumer', { type: 'Exclusive', keySharing: sticky({ start: 2, end: 1 }) }, UNASSIGNABLE],
      ['consumer', { type: 'Shared', keySharing: sticky({ start: 1, end: 2 }) }, NOT_ALLOWED, /hash ranges/],
    ])
      await assert.rejects(client[role](topic, options), { code, message });
  }
  await assert.rejects(client.producer('a/b/amq.t'), /amq\./);
  assert.deepEqual([[...site.broker.vhosts.keys()], site.vhost.queues.size], [['/'], 0]);
});

test('a client that does not suit the schema stored for a missing topic does not make the topic', async (t) => {
  const { site, client } = await open(t);
  await site.admin('POST', 'schemas/public/default/t/schema', { body: { type: 'INT32' } });
  for (const role of ['producer', 'consumer'])
    await assert.rejects(client[role]('t', { schema: STRING }), { code: INCOMPATIBLE });
  assert.equal(site.vhost.queues.size, 0);
});

test('a client that finds the topic busy leaves no schema and no subscription', async (t) => {
  const { site, client } = await open(t);
  await client.producer('t', { name: 'till' });
  await client.consumer('t');
  const options = { schema: STRING, name: 'till', initialSubscription: 'other' };
  await assert.rejects(client.producer('t', options), { code: PRODUCER_BUSY });
  for (const type of ['Exclusive', 'Shared'])
    await assert.rejects(client.consumer('t', { type, schema: STRING }), { code: CONSUMER_BUSY });
  assert.deepEqual(site.vhost.topics.schemas.topics, []);
  assert.deepEqual((await site.admin('GET', 'persistent/public/default/t/subscriptions')).body, ['sub']);
});

test('a field that would otherwise be ignored is refused by name', async (t) => {
  const { site, client } = await open(t);
  const [producer, consumer] = [await client.producer('t'), await client.consumer('t', { type: 'Shared' })];
  await producer.send(entryOf('m'));
  await assert.rejects(consumer.ack(await consumer.take(1), { isCumulative: true }), /cumulative acks/);
  await assert.rejects(
    client.request('seek', { consumerId: consumer.id }),
    /neither a message id nor a time/,
  );
  client.send('send', { producerId: producer.id, sequenceId: 1, isMarker: true }, entryOf(''));
  assert.match((await client.take(({ command }) => command === 'sendError')).message, /marker/);
  assert.equal(await consumer.backlog(), 1);
  assert.match((await site.pulsar({ originalPrincipal: 'someone' })).greeting.message, /original_principal/);
});

test("the stream of MQTT's retained messages is no topic", async (t) => {
  const { site, client } = await open(t);
  const { name } = ensureRetainedStream(site.vhost);
  const path = `persistent/public/default/${name}`;
  await assert.rejects(client.producer(name), /write access to topic .* refused/);
  await assert.rejects(client.consumer(name, { isDurable: false }), { code: NOT_ALLOWED });
  for (const [method, call] of [
    ['POST', 'terminate'],
    ['DELETE', 'truncate'],
    ['POST', 'messageTTL?messageTTL=1'],
  ])
    assert.match((await site.admin(method, `${path}/${call}`)).body.reason, /no topic/);
  assert.deepEqual((await site.admin('GET', 'persistent/public/default')).body, []);
});
