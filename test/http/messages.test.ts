import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Pacer } from '../../src/support/async/pacer.ts';
import { bodies, consume, drain, publish, range, until } from '../support/amqp.ts';
import { SimulatedDisk } from '../support/simulated-disk.ts';
import { SMALL_SIZES, smallVolume } from '../support/small-storage.ts';
import { assertHas, openApi, QUORUM, STREAM } from './management.ts';

const payloads = (messages) => messages.map(({ payload }) => payload);

test('every property and a binary body survive publishing and getting', async (t) => {
  const { api, channel } = await openApi(t);
  await api.put('/queues/%2F/q', {});
  const properties = {
    content_type: 'a/b',
    content_encoding: 'c',
    headers: { n: 1, list: ['x', true], inner: { f: 0.5 } },
    delivery_mode: 2,
    priority: 3,
    correlation_id: 'd',
    reply_to: 'e',
    expiration: '60000',
    message_id: 'f',
    timestamp: 1_700_000_000,
    type: 'g',
    user_id: 'guest',
    app_id: 'h',
    cluster_id: 'i',
  };
  assert.deepEqual(
    await api.publish('amq.default', 'q', '/wA=', { properties, payload_encoding: 'base64' }),
    { routed: true },
  );
  assert.deepEqual(await api.take('q', 'ack_requeue_true'), [
    {
      exchange: '',
      routing_key: 'q',
      properties,
      payload: '/wA=',
      payload_encoding: 'base64',
      payload_bytes: 2,
      redelivered: false,
      message_count: 0,
    },
  ]);
  const [message] = await drain(await channel(), 'q');
  assert.deepEqual(message.content, Buffer.of(255, 0));
  assertHas(message.properties, {
    headers: properties.headers,
    timestamp: 1_700_000_000,
    priority: 3,
    appId: 'h',
  });
  assert.deepEqual(await api.publish('amq.direct', 'nowhere', ''), { routed: false });
});

test('publishing refuses what a connection would', async (t) => {
  const { api } = await openApi(t, { maxMessageSize: 1000 });
  await api.put('/queues/%2F/q', { arguments: { 'x-max-length': 1, 'x-overflow': 'reject-publish' } });
  assert.match(
    (await api.publish('amq.default', 'q', 'x'.repeat(1001), {}, 400)).reason,
    /size 1001 is larger/,
  );
  for (const more of [
    { properties: { user_id: 'another' } },
    { properties: { expiration: 'soon' } },
    { properties: { priority: 256 } },
    { properties: { type: 'é'.repeat(128) } },
    { properties: undefined },
    { routing_key: 'k'.repeat(256) },
    { payload: '***', payload_encoding: 'base64' },
  ])
    await api.publish('amq.default', 'q', 'x', more, 400);
  await api.publish('none', 'q', 'x', {}, 404);
  await api.publish('amq.rabbitmq.trace', 'q', 'x', {}, 401);
  await api.publish('amq.default', 'q', 'x'.repeat(1000));
  assert.match((await api.publish('amq.default', 'q', 'x', {}, 400)).reason, /queue limits/);
});

test('an alarm refuses publishing and fails the health checks', async (t) => {
  const { api } = await openApi(t, { memoryLimit: 1 });
  await api.put('/queues/%2F/q', {});
  assert.match((await api.publish('amq.default', 'q', 'x', {}, 503)).reason, /low on memory/);
  assert.equal((await api.get('/queues/%2F/q')).messages, 0);
  for (const path of ['/health/checks/alarms', '/health/checks/local-alarms', '/aliveness-test/%2F'])
    assert.equal((await api.get(path, 503)).status, 'failed');
  assertHas((await api.get('/nodes'))[0], { mem_alarm: true, disk_free_alarm: false });
});

test("peeking changes no message's place, flag or delivery count", async (t) => {
  const { api, channel: open } = await openApi(t);
  const channel = await open();
  await api.put('/queues/%2F/q', {
    durable: true,
    arguments: { ...QUORUM.arguments, 'x-delivery-limit': 1 },
  });
  await publish(channel, '', 'q', ['held', 'a', 'b', 'c']);
  await channel.get('q');
  for (const ackmode of ['ack_requeue_true', 'reject_requeue_true', 'reject_requeue_true']) {
    const seen = await api.take('q', ackmode, { count: '2' });
    assert.deepEqual(
      seen.map((each) => [each.payload, each.message_count, each.redelivered, each.properties.delivery_mode]),
      [
        ['a', 2, false, 2],
        ['b', 1, false, 2],
      ],
    );
  }
  const messages = await drain(channel, 'q');
  assert.deepEqual(bodies(messages), ['a', 'b', 'c']);
  assert.ok(
    messages.every(
      ({ fields, properties }) => !fields.redelivered && !properties.headers?.['x-delivery-count'],
    ),
  );
});

test('getting without requeueing acks or rejects', async (t) => {
  const { api } = await openApi(t);
  await api.put('/queues/%2F/dead', {});
  await api.put('/queues/%2F/q', {
    arguments: { 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': 'dead' },
  });
  for (const body of ['first', 'second', 'third']) await api.publish('amq.default', 'q', body);
  assert.deepEqual(await api.take('q', 'ack_requeue_false', { count: 0 }), []);
  assertHas((await api.take('q', 'ack_requeue_false', { count: 1, truncate: 2, encoding: 'base64' }))[0], {
    payload: btoa('fi'),
    payload_bytes: 5,
    properties: [],
    message_count: 2,
  });
  assert.deepEqual(payloads(await api.take('q', 'reject_requeue_false')), ['second', 'third']);
  await until(async () => (await api.get('/queues/%2F/dead')).messages === 2);
  assert.equal((await api.get('/queues/%2F/q')).messages, 0);
  await api.take('q', 'nah', {}, 400);
  await api.take('none', 'ack_requeue_true', {}, 404);
});

test('a long get whose queue is deleted meanwhile answers with what it had taken', async (t) => {
  const { api, channel } = await openApi(t);
  const [amqp, sent] = [await channel(), range(150, String)];
  await amqp.assertQueue('q');
  await publish(amqp, '', 'q', sent);
  t.mock.method(Pacer.prototype, 'pause', () => amqp.deleteQueue('q'), { times: 1 });
  assert.deepEqual(payloads(await api.take('q', 'ack_requeue_false', { count: 150 })), sent.slice(0, 100));
});

test('a stream can be peeked at but not taken from', async (t) => {
  const { api } = await openApi(t);
  await api.put('/queues/%2F/s', STREAM);
  await api.publish('amq.default', 's', 'a');
  assert.deepEqual(payloads(await api.take('s', 'ack_requeue_true')), ['a']);
  await api.take('s', 'ack_requeue_false', {}, 400);
});

test('messages are read from any position, in pages', async (t) => {
  const { api, channel } = await openApi(t);
  await api.put('/queues/%2F/s', STREAM);
  await publish(await channel(), '', 's', ['a', 'b', 'c']);
  const read = async (query) => {
    const { messages, next } = await api.get(`/keyway/queues/%2F/s/messages?${query}`);
    return [payloads(messages).join(''), next];
  };
  assert.deepEqual(await read('from=first&count=2'), ['ab', 2]);
  assert.deepEqual(await read('from=2'), ['c', 3]);
  assert.deepEqual(await read('from=last'), ['c', 3]);
  assert.deepEqual(await read('from=next&wait=0.05'), ['', 3]);
  for (const query of ['from=-1', 'count=0', 'wait=1e9'])
    await api.get(`/keyway/queues/%2F/s/messages?${query}`, 400);
});

test('a watcher sees messages that consumers ack at once', async (t) => {
  const { api, channel: open } = await openApi(t);
  const channel = await open();
  await api.put('/queues/%2F/q', {});
  const consumer = await consume(channel, 'q', { noAck: true });
  const waiting = api.get('/keyway/queues/%2F/q/messages?from=0&wait=30');
  await publish(channel, '', 'q', ['a'], { persistent: false });
  const { messages, next } = await waiting;
  assert.deepEqual(payloads(messages), ['a']);
  await publish(channel, '', 'q', ['b', 'c']);
  await consumer.take(3);
  const later = await api.get(`/keyway/queues/%2F/q/messages?from=${next}`);
  assert.deepEqual(
    later.messages.map(({ payload, acked }) => [payload, acked]),
    [
      ['b', true],
      ['c', true],
    ],
  );
  assertHas(later, { next: 3, missed: 0 });
  assert.deepEqual((await api.get('/keyway/queues/%2F/q/messages')).messages, []);
});

test('storage spares acked messages while they are watched, and reclaims them afterwards', async (t) => {
  const parts = { volume: smallVolume(new SimulatedDisk()), sizes: SMALL_SIZES };
  const { api, server, channel: open } = await openApi(t, { diskFreeLimit: 0 }, parts);
  const channel = await open();
  const logOf = (name) => server.broker.vhosts.get('/').queues.get(name).log;
  for (const name of ['watched', 'unwatched']) await api.put(`/queues/%2F/${name}`, { durable: true });
  await api.get('/keyway/queues/%2F/watched/messages?wait=0.01');
  assert.ok(logOf('watched').watchedUntil > 0);
  logOf('watched').watchedUntil = Infinity;
  for (const [name, count] of Object.entries({ watched: 30, unwatched: 150 })) {
    await consume(channel, name, { noAck: true });
    for (const index of range(count)) await publish(channel, '', name, [String(index).repeat(500)]);
  }
  // The front of the journal can be trimmed only by copying the watched messages forward.
  await until(() => logOf('watched').store.blocks.table.first > 10);
  const read = () => api.get('/keyway/queues/%2F/watched/messages?from=0');
  assertHas(await read(), { next: 30, missed: 0 });
  logOf('watched').watchedUntil = 0;
  await until(() => logOf('watched').index.count < 30);
  assert.ok((await read()).missed > 0);
});

test('a wait ends when its queue is deleted', async (t) => {
  const { api } = await openApi(t);
  await api.put('/queues/%2F/q', {});
  const waiting = api.send('GET', '/keyway/queues/%2F/q/messages?from=next&wait=300');
  await api.delete('/queues/%2F/q');
  assert.equal((await waiting).status, 404);
});
