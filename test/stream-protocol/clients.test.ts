// The stream protocol through the official JavaScript client, and beside the other protocols.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { startBroker } from '../../src/index.ts';
import { clientOf } from '../cli/fixture.ts';
import { bodies, connect, consume, openChannel, publish, range, uniqueName, until } from '../support/amqp.ts';
import { Client, data, described, queueAt, texts } from '../support/amqp10.ts';
import { entryOf, RawPulsar } from '../support/raw-pulsar.ts';
import { batchEntry, Code, Key, RawStream } from '../support/raw-stream.ts';
import { api, collect, officialClient, Offset, rawStream } from './scene.ts';

const broker = await startBroker({ streamPort: 0 });
after(() => broker.close());

const GZIP = 1;

async function newStream(t, options) {
  const [client, stream] = [await officialClient(t, broker.streamUrl), uniqueName('stream')];
  await client.createStream({ stream, ...options });
  return { client, stream };
}

async function readByAmqp(t, stream, count, more = {}) {
  const channel = await openChannel(await connect(t, broker.amqpUrl));
  await channel.prefetch(1000);
  const consumer = await consume(channel, stream, { arguments: { 'x-stream-offset': 'first', ...more } });
  return consumer.take(count);
}

test('messages are confirmed, and come back in order with their properties', async (t) => {
  const { client, stream } = await newStream(t, { arguments: { 'max-age': '7D', 'max-length-bytes': 1e9 } });
  const publisher = await client.declarePublisher({ stream });
  const confirmed = [];
  publisher.on('publish_confirm', (error, ids) => confirmed.push(...(error ? [] : ids)));
  const extras = { messageProperties: { messageId: 'm', subject: 's' }, applicationProperties: { n: 7 } };
  for (const index of range(500)) await publisher.send(Buffer.from(`${index}`), extras);
  await until(() => confirmed.length === 500);

  const messages = await (await collect(client, { stream })).take(500);
  assert.deepEqual(bodies(messages), range(500, String));
  assert.deepEqual(
    messages.map(({ offset }) => Number(offset)),
    range(500),
  );
  assert.equal(messages[499].messageProperties.subject, 's');
  assert.deepEqual(messages[499].applicationProperties, { n: 7 });
  const stats = await client.streamStatsRequest(stream);
  assert.deepEqual([stats.firstChunkId, stats.committedChunkId], [0n, 499n]);

  const { json: queue } = await api(broker, 'GET', `/api/queues/%2F/${stream}`);
  assert.deepEqual(queue.arguments, {
    'x-queue-type': 'stream',
    'x-max-age': '7D',
    'x-max-length-bytes': 1e9,
  });
  assert.deepEqual([queue.messages, queue.consumers], [500, 1]);
  const { json: publishers } = await api(broker, 'GET', `/api/stream/publishers/%2F/${stream}`);
  assert.deepEqual(
    publishers.map(({ published, confirmed: count }) => [published, count]),
    [[500, 500]],
  );
  const { json: consumers } = await api(broker, 'GET', '/api/stream/consumers/%2F');
  assert.deepEqual(
    consumers.map((each) => [each.queue.name, each.consumed, each.offset]),
    [[stream, 500, 499]],
  );
  assert.equal((await api(broker, 'GET', '/api/stream/connections')).json.length, 3);
  const { json: traffic } = await api(broker, 'GET', '/api/keyway/exchanges/%2F/amq.default/traffic');
  assert.equal(traffic.keys.find(({ key }) => key === stream).messages, 500);
  const metrics = await (await fetch(`${new URL(broker.httpUrl).origin}/metrics`)).text();
  assert.match(metrics, /messages_received_total\{protocol="stream"} 500\n/);
});

test('a stored offset is given back, takes no offset of the stream, and is shown by lag', async (t) => {
  const { client, stream } = await newStream(t);
  const publisher = await client.declarePublisher({ stream });
  for (const index of range(10)) await publisher.send(Buffer.from(`${index}`));
  const { consumer, take } = await collect(client, { stream, consumerRef: 'billing' });
  await take(10);
  await consumer.storeOffset(3n);
  assert.equal(await consumer.queryOffset(), 3n);
  await publisher.send(Buffer.from('10'));
  assert.equal((await take(1))[0].offset, 10n);

  const rowOf = async () =>
    (await api(broker, 'GET', `/api/keyway/lag/%2F/${stream}`)).json.find(
      (row) => row.subscription === 'billing',
    );
  const { offset, lag } = await rowOf();
  assert.deepEqual({ offset, lag }, { offset: 4, lag: 7 });
  assert.deepEqual((await api(broker, 'GET', `/api/stream/%2F/${stream}/tracking`)).json.offsets, {
    billing: 3,
  });
  const { json: readers } = await api(broker, 'GET', `/api/keyway/queues/%2F/${stream}/subscriptions`);
  assert.equal(readers.find((each) => each.isStoredOffset).lag, 7);
  await client.closeConsumer(consumer.extendedId);
  assert.equal(
    (await api(broker, 'DELETE', `/api/keyway/queues/%2F/${stream}/subscriptions/billing`)).status,
    204,
  );
  assert.equal(await rowOf(), undefined);
});

test('a compressed batch reaches stream, AMQP and Pulsar readers, with no gap in the offsets', async (t) => {
  const { client, stream } = await newStream(t);
  const publisher = await client.declarePublisher({ stream });
  const batch = (texts) =>
    texts.map((text) => ({ content: Buffer.from(text), applicationProperties: { text } }));
  await publisher.sendSubEntries(batch(['a', 'b', 'c']), GZIP);
  await publisher.sendSubEntries(batch(['d', 'e']));
  await publisher.sendSubEntries(batch(['f', 'g']), GZIP);
  const all = 'abcdefg'.split('');

  assert.deepEqual(bodies(await (await collect(client, { stream })).take(7)), all);
  assert.deepEqual(bodies(await (await collect(client, { stream, offset: Offset.offset(6n) })).take(1)), [
    'g',
  ]);
  assert.deepEqual(
    (await readByAmqp(t, stream, 7)).map(({ content, fields, properties: { headers } }) => [
      `${content}`,
      fields.routingKey,
      headers.text,
      headers['x-stream-offset'],
    ]),
    all.map((text, offset) => [text, stream, text, offset]),
  );
  const pulsar = await (await RawPulsar.open(t, broker.pulsarUrl)).consumer(stream);
  assert.deepEqual(
    (await pulsar.take(7)).flatMap((each) => each.bodies),
    all,
  );
});

test("a Pulsar client's permits and acks count a batch's messages one by one", async (t) => {
  const { client, stream } = await rawStream(t, broker.streamUrl);
  await client.publish(0, [[0, batchEntry(['a', 'b', 'c'])]]);
  const pulsar = await RawPulsar.open(t, broker.pulsarUrl);
  const first = await pulsar.consumer(stream, { permits: 1 });
  const entries = await first.take(1);
  await first.close();
  assert.deepEqual(first.waiting(), []);
  const second = await pulsar.consumer(stream, { permits: 0 });
  await second.ack(entries);
  assert.equal(await second.backlog(), 2);
});

test('messages of AMQP and Pulsar reach a stream reader with their properties', async (t) => {
  const { client, stream } = await newStream(t);
  const channel = await openChannel(await connect(t, broker.amqpUrl));
  await publish(channel, '', stream, ['amqp'], { messageId: 'id', headers: { colour: 'red' } });
  const producer = await (await RawPulsar.open(t, broker.pulsarUrl)).producer(stream);
  await producer.send(entryOf('pulsar', { properties: [{ key: 'colour', value: 'blue' }] }));
  const messages = await (await collect(client, { stream })).take(2);
  assert.deepEqual(bodies(messages), ['amqp', 'pulsar']);
  assert.deepEqual(
    messages.map((each) => each.applicationProperties.colour),
    ['red', 'blue'],
  );
  assert.equal(messages[0].messageProperties.messageId, 'id');
  assert.equal(messages[0].messageAnnotations['x-routing-key'], stream);
});

test('AMQP 1.0 and the stream protocol pass messages on unchanged, also out of a compressed batch', async (t) => {
  const { client, stream } = await newStream(t);
  const amqp = await Client.open(t, broker.amqpUrl);
  await (await amqp.sender(queueAt(stream))).publish({ subject: 'amqp', body: data('a') });
  const publisher = await client.declarePublisher({ stream });
  const batch = ['b', 'c'].map((text) => ({
    content: Buffer.from(text),
    messageProperties: { subject: text },
  }));
  await publisher.sendSubEntries(batch, GZIP);

  const filter = { offset: described('rabbitmq:stream-offset-spec', 'first') };
  const deliveries = await (await amqp.receiver({ address: queueAt(stream), filter })).take(3);
  assert.deepEqual(texts(deliveries), ['a', 'b', 'c']);
  assert.deepEqual(
    deliveries.map(({ message }) => message.subject),
    ['amqp', 'b', 'c'],
  );
  const messages = await (await collect(client, { stream })).take(3);
  assert.deepEqual(
    messages.map((each) => each.messageProperties.subject),
    ['amqp', 'b', 'c'],
  );
});

test('a filter value selects messages, whichever protocol gave the value and whichever reads', async (t) => {
  const { client, stream } = await newStream(t);
  const publisher = await client.declarePublisher({ stream }, ({ content }) => /^[ab]/.exec(content)?.[0]);
  let confirmed = 0;
  publisher.on('publish_confirm', (_, ids) => (confirmed += ids.length));
  for (const text of ['a1', 'a2', 'b1', 'none', 'a3']) await publisher.send(Buffer.from(text));
  await until(() => confirmed === 5);
  const channel = await openChannel(await connect(t, broker.amqpUrl));
  await publish(channel, '', stream, ['b2'], { headers: { 'x-stream-filter-value': 'b' } });

  const read = async (values, matchUnfiltered, count) => {
    const filter = { values, matchUnfiltered, postFilterFunc: () => true };
    return (await (await collect(client, { stream, filter })).take(count)).map(
      (each) => `${each.offset}:${each.content}`,
    );
  };
  assert.deepEqual(await read(['a'], false, 3), ['0:a1', '1:a2', '4:a3']);
  assert.deepEqual(await read(['b'], true, 3), ['2:b1', '3:none', '5:b2']);
  assert.deepEqual(bodies(await readByAmqp(t, stream, 2, { 'x-stream-filter': 'b' })), ['b1', 'b2']);
});

test('a single active consumer is followed by the next, from the offset that its client gives', async (t) => {
  const { client, stream } = await newStream(t);
  const publisher = await client.declarePublisher({ stream });
  const options = { stream, singleActive: true, consumerRef: 'group' };
  const first = await collect(client, options);
  const second = await collect(await officialClient(t, broker.streamUrl), {
    ...options,
    consumerUpdateListener: async () => Offset.offset(2n),
  });
  for (const text of 'abc') await publisher.send(Buffer.from(text));
  assert.deepEqual(bodies(await first.take(3)), 'abc'.split(''));
  const { json } = await api(broker, 'GET', '/api/consumers/%2F');
  const states = json.filter(({ queue }) => queue.name === stream).map((each) => each.activity_status);
  assert.deepEqual(states.sort(), ['single_active', 'waiting']);
  assert.deepEqual(second.messages, []);
  await client.closeConsumer(first.consumer.extendedId);
  assert.deepEqual(bodies(await second.take(1)), ['c']);
});

test('a super stream is an exchange to AMQP, and a partitioned topic to Pulsar', async (t) => {
  const [client, name] = [await officialClient(t, broker.streamUrl), uniqueName('orders')];
  await client.createSuperStream({ streamName: name }, ['emea', 'apac']);
  assert.deepEqual(await client.queryPartitions({ superStream: name }), [`${name}-emea`, `${name}-apac`]);
  const publisher = await client.declareSuperStreamPublisher(
    { superStream: name, routingStrategy: 'key' },
    () => 'apac',
  );
  await publisher.send(Buffer.from('stream'), {});
  const apac = await collect(client, { stream: `${name}-apac` });
  await apac.take(1);
  await publish(await openChannel(await connect(t, broker.amqpUrl)), name, 'apac', ['amqp']);

  const pulsar = await RawPulsar.open(t, broker.pulsarUrl);
  assert.equal((await pulsar.request('partitions', { topic: name })).partitions, 2);
  await (await pulsar.producer(`${name}-partition-1`)).send(entryOf('pulsar'));
  assert.deepEqual(bodies(await apac.take(2)), ['amqp', 'pulsar']);
  const topic = `/admin/v2/persistent/public/default/${name}`;
  assert.equal((await api(broker, 'GET', `${topic}/partitioned-stats`)).json.msgInCounter, 3);
  assert.equal((await api(broker, 'POST', `${topic}/partitions`, 3)).status, 409);

  await client.deleteSuperStream({ streamName: name });
  for (const path of [`exchanges/%2F/${name}`, `queues/%2F/${name}-emea`, `queues/%2F/${name}-partition-1`])
    assert.equal((await api(broker, 'GET', `/api/${path}`)).status, 404);
});

test('a partitioned topic is a super stream', async (t) => {
  const [client, name] = [await officialClient(t, broker.streamUrl), uniqueName('topic')];
  await api(broker, 'PUT', `/admin/v2/persistent/public/default/${name}/partitions`, 2);
  const messages = [];
  await client.declareSuperStreamConsumer(
    { superStream: name, offset: Offset.first() },
    (each) => void messages.push(each),
  );
  const pulsar = await RawPulsar.open(t, broker.pulsarUrl);
  for (const index of [0, 1])
    await (await pulsar.producer(`${name}-partition-${index}`)).send(entryOf(`${index}`));
  await until(() => messages.length === 2);
  assert.deepEqual(bodies(messages).sort(), ['0', '1']);
  assert.deepEqual(await client.routeQuery({ superStream: name, routingKey: '1' }), [`${name}-partition-1`]);
  assert.equal((await api(broker, 'DELETE', `/api/stream/super-streams/%2F/${name}`)).status, 204);
  assert.equal((await pulsar.request('partitions', { topic: name })).partitions, 0);
});

test('add_super_stream and delete_super_stream take the options of rabbitmq-streams', async (t) => {
  const cli = clientOf(t, broker.httpUrl);
  await cli.ok('add_super_stream invoices --max-age PT1H30M --max-length-bytes 20gb');
  const { arguments: all } = (await api(broker, 'GET', '/api/queues/%2F/invoices-2')).json;
  assert.deepEqual([all['x-max-age'], all['x-max-length-bytes']], ['5400s', 2e10]);
  await cli.ok('delete_super_stream invoices');
  assert.equal((await api(broker, 'GET', '/api/queues/%2F/invoices-2')).status, 404);
});

test("an ordinary exchange's streams serve as partitions, and are not deleted as a super stream", async (t) => {
  const { client, stream } = await newStream(t);
  const channel = await openChannel(await connect(t, broker.amqpUrl));
  const { exchange } = await channel.assertExchange(uniqueName('plain'), 'direct');
  await channel.bindQueue(stream, exchange, 'key');
  assert.deepEqual(await client.routeQuery({ superStream: exchange, routingKey: 'key' }), [stream]);
  assert.equal((await api(broker, 'DELETE', `/api/stream/super-streams/%2F/${exchange}`)).status, 404);
  await channel.checkQueue(stream);
});

test('a super stream is made whole or not at all', async (t) => {
  const name = uniqueName('whole');
  const path = `/api/stream/super-streams/%2F/${name}`;
  const client = await RawStream.open(t, broker.streamUrl);
  await client.create(`${name}-1`);
  for (const body of [
    { partitions: 2 },
    { partitions: 1, arguments: { 'max-age': 'soon' } },
    { 'binding-keys': 'a, a' },
    {},
  ]) {
    const { status } = await api(broker, 'PUT', path, body);
    assert.ok(status >= 400 && status < 500, `${status}`);
    assert.equal((await client.ask(Key.partitions, name)).code, Code.streamDoesNotExist);
    assert.equal((await client.lookUp(`${name}-0`)).code, Code.streamDoesNotExist);
  }
  assert.equal((await api(broker, 'PUT', path, { 'binding-keys': 'b, a' })).status, 204);
  assert.deepEqual((await api(broker, 'GET', path)).json.partitions, [
    { name: `${name}-b`, binding_keys: ['b'] },
    { name: `${name}-a`, binding_keys: ['a'] },
  ]);
});

test("a right to a super stream's name gives a Pulsar client none of its streams", async (t) => {
  const name = uniqueName('mine');
  await api(broker, 'PUT', `/api/stream/super-streams/%2F/${name}`, { partitions: 1 });
  await api(broker, 'PUT', '/api/users/narrow', { password: 'secret', tags: 'management' });
  const pattern = `^${name}(-partition-0)?$`;
  await api(broker, 'PUT', '/api/permissions/%2F/narrow', {
    configure: pattern,
    write: pattern,
    read: pattern,
  });
  const pulsar = await RawPulsar.open(t, broker.pulsarUrl, {
    authMethod: 'basic',
    authData: Buffer.from('narrow:secret'),
  });
  await assert.rejects(pulsar.producer(`${name}-partition-0`), /write access to queue .*-0' .* refused/);
});

test('a topic keeps its schemas when it is bound to a super stream', async () => {
  const [topic, whole] = [uniqueName('typed'), uniqueName('super')];
  const schemaOf = (name) => `/admin/v2/schemas/public/default/${name}/schema`;
  await api(broker, 'PUT', `/admin/v2/persistent/public/default/${topic}`);
  await api(broker, 'POST', schemaOf(topic), { type: 'STRING' });
  await api(broker, 'PUT', `/api/stream/super-streams/%2F/${whole}`, { partitions: 1 });
  await api(broker, 'POST', schemaOf(whole), { type: 'INT32' });
  const binding = { routing_key: '1', arguments: { 'x-stream-partition-order': 1 } };
  await api(broker, 'POST', `/api/bindings/%2F/e/${whole}/q/${topic}`, binding);
  const types = [];
  for (const name of [topic, `${whole}-partition-1`, `${whole}-partition-0`])
    types.push((await api(broker, 'GET', schemaOf(name))).json.type);
  assert.deepEqual(types, ['STRING', 'STRING', 'INT32']);
});

test('a partitioned topic is deleted as a super stream, and a queue of its name stays', async () => {
  const name = uniqueName('topic');
  const path = `/api/stream/super-streams/%2F/${name}`;
  await api(broker, 'PUT', `/admin/v2/persistent/public/default/${name}/partitions`, 2);
  await api(broker, 'PUT', `/api/queues/%2F/${name}`, { durable: true });
  assert.equal((await api(broker, 'DELETE', path)).status, 204);
  assert.equal((await api(broker, 'GET', path)).status, 404);
  assert.equal((await api(broker, 'GET', `/api/queues/%2F/${name}`)).status, 200);
});
