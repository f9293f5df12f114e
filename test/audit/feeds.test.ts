import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { clientOf as cliOf } from '../cli/fixture.ts';
import { assertHas, EVERYTHING, names, openApi } from '../http/management.ts';
import { bodies, connect, consume, drain, openChannel, publish, range, until } from '../support/amqp.ts';
import { batchOf, RawPulsar } from '../support/raw-pulsar.ts';
import { temporaryDirectory } from '../support/serve.ts';

const EVENTS = 'amq.rabbitmq.event';
const TRACE = 'amq.rabbitmq.trace';
const { server, api, addUser, channel: channelOf } = await openApi({ after });

/** Gives a function that takes what has come from an exchange, as pairs of a routing key and a message. */
async function listen(t, exchange, ...patterns) {
  const channel = await openChannel(await connect(t, server.amqpUrl));
  const { queue } = await channel.assertQueue('', { exclusive: true });
  for (const pattern of patterns) await channel.bindQueue(queue, exchange, pattern);
  await drain(channel, queue);
  return async () =>
    (await drain(channel, queue)).map(({ fields, properties, content }) => ({
      key: fields.routingKey,
      body: String(content),
      ...properties,
    }));
}

const keysOf = (messages) => messages.map(({ key }) => key);

test("the event exchange appears at its first use, and has RabbitMQ's keys and headers", async (t) => {
  await (await channelOf()).checkExchange(EVENTS);
  assert.ok(!names(await api.get('/exchanges')).includes(EVENTS));
  const heard = await listen(t, EVENTS, '#');
  assertHas(await api.get(`/exchanges/%2F/${EVENTS}`), { type: 'topic', durable: true, internal: true });

  const connection = await connect(t, server.amqpUrl, { clientProperties: { connection_name: 'shop' } });
  const channel = await openChannel(connection);
  await channel.assertExchange('x', 'fanout');
  await channel.assertQueue('q', { exclusive: true, durable: false });
  await channel.bindQueue('q', 'x', 'key');
  await consume(channel, 'q', { consumerTag: 'tag' });
  await connection.close();
  const events = await heard();
  assert.deepEqual(keysOf(events), [
    'user.authentication.success',
    'connection.created',
    'channel.created',
    'exchange.created',
    'queue.created',
    'binding.created',
    'consumer.created',
    'consumer.deleted',
    'channel.closed',
    'queue.deleted',
    'binding.deleted',
    'connection.closed',
  ]);
  const [login, connected, , , queue, binding, consumer] = events.map(({ headers }) => headers);
  const who = { vhost: '/', user_who_performed_action: 'guest' };
  assertHas(login, { name: 'guest', peer_host: '127.0.0.1', connection_type: 'network' });
  assertHas(connected, { ...who, user: 'guest', user_provided_name: 'shop', ssl: false });
  assertHas(queue, { ...who, name: 'q', durable: false, exclusive: true, type: 'rabbit_classic_queue' });
  assertHas(binding, {
    ...who,
    source_name: 'x',
    source_kind: 'exchange',
    destination_name: 'q',
    destination_kind: 'queue',
    routing_key: 'key',
  });
  assertHas(consumer, { ...who, consumer_tag: 'tag', queue: 'q', ack_required: true });
  assertHas(events[4], { body: '', deliveryMode: 2, timestamp: Math.floor(queue.timestamp_in_ms / 1000) });

  await api.put('/users/ada', { password: 'hush', tags: 'management' });
  await api.put('/users/ada', { password: '', tags: '' }, 204);
  await api.put('/vhosts/v');
  await api.put('/permissions/v/ada', EVERYTHING);
  await api.put('/parameters/federation-upstream/v/up', { value: { uri: 'amqp://a:hush@127.0.0.1:1' } });
  await api.delete('/users/nobody', 404);
  await api.delete('/vhosts/v');
  const changes = await heard();
  assert.deepEqual(keysOf(changes), [
    'user.created',
    'user.tags.set',
    'user.password.cleared',
    'user.tags.set',
    'vhost.created',
    'permission.created',
    'parameter.set',
    'vhost.deleted',
  ]);
  assertHas(changes[5].headers, { user: 'ada', vhost: 'v', ...EVERYTHING });
  assert.doesNotMatch(JSON.stringify(changes), /hush/);
});

test('events take the monitoring tag, cannot be forged, and their bindings travel in definitions', async (t) => {
  addUser('app', []);
  const app = await channelOf('app');
  await app.assertQueue('spy');
  await assert.rejects(app.bindQueue('spy', EVENTS, '#'), /403/);
  const heard = await listen(t, EVENTS, 'user.deleted', 'user.safe');
  await assert.rejects((await channelOf()).bindExchange(EVENTS, 'amq.topic', '#'), /403/);
  await assert.rejects(publish(await channelOf(), EVENTS, 'user.deleted', ['']));
  const channel = await channelOf();
  await channel.assertExchange('forger', 'topic');
  await channel.assertQueue('user.deleted', { maxLength: 0 });
  const definition = { 'alternate-exchange': EVENTS, 'dead-letter-exchange': EVENTS };
  await api.put('/policies/%2F/forge', { pattern: '^forger|^user', definition });
  for (const exchange of ['forger', '']) await publish(channel, exchange, 'user.deleted', ['forged']);
  await channel.assertQueue('user.safe', { arguments: { 'x-queue-type': 'quorum' } });
  await publish(channel, '', 'user.safe', ['forged']);
  channel.reject(await until(() => channel.get('user.safe')), false);
  await until(async () => (await api.get(`/keyway/held/%2F?exchange=${EVENTS}`)).length > 0);
  assert.ok((await api.post('/keyway/held/%2F/replay', undefined, 200)).kept > 0);
  assert.deepEqual(await heard(), []);

  await channel.bindQueue('spy', EVENTS, 'vhost.*');
  const other = await openApi(t);
  await other.api.post('/definitions', await api.get('/definitions'), 204);
  await other.api.put('/vhosts/seen');
  assert.deepEqual((await drain(await other.channel(), 'spy')).at(-1).properties.headers.name, 'seen');
});

test("the firehose copies publishes and deliveries in RabbitMQ's form while it is on", async (t) => {
  const cli = cliOf(t, server.httpUrl);
  const heard = await listen(t, TRACE, '#');
  const channel = await channelOf();
  await channel.assertQueue('orders');
  await channel.bindQueue('orders', 'amq.topic', '#');
  await publish(channel, 'amq.topic', 'early', ['unseen']);
  await channel.purgeQueue('orders');
  await cli.ok('trace_on');
  assert.equal((await api.get('/vhosts/%2F')).tracing, true);
  await publish(channel, 'amq.topic', 'order.paid', ['one'], {
    messageId: 'm',
    headers: { a: 1 },
    BCC: 'hidden',
  });
  await (await consume(channel, 'orders', { noAck: true })).take(1);
  await channel.prefetch(1);
  await (await consume(channel, 'amq.keyway.audit', { arguments: { 'x-stream-offset': 'first' } })).take(1);
  const [published, delivered, ...others] = await heard();
  const usual = {
    exchange_name: 'amq.topic',
    routing_keys: ['order.paid'],
    properties: { message_id: 'm', delivery_mode: 2, headers: { a: 1 } },
    node: server.broker.cluster.node,
    vhost: '/',
    user: 'guest',
    channel: 1,
    connection: published.headers.connection,
  };
  assert.match(usual.connection, /^127.0.0.1:\d+ -> /);
  assertHas(published, {
    key: 'publish.amq.topic',
    body: 'one',
    headers: { ...usual, routed_queues: ['orders'] },
  });
  assertHas(delivered, { key: 'deliver.orders', body: 'one', headers: { ...usual, redelivered: 0 } });
  assert.deepEqual(others, []);

  const pulsar = await RawPulsar.open(t, server.pulsarUrl);
  await (
    await pulsar.producer('clicks')
  ).send(
    batchOf([
      ['a', 'first'],
      ['b', 'second'],
    ]),
  );
  assert.deepEqual((await (await pulsar.consumer('clicks')).take(1))[0].bodies, ['first', 'second']);
  assert.deepEqual(
    (await heard()).map(({ key, body }) => `${key} ${body}`),
    ['publish. first', 'publish. second', 'deliver.clicks first', 'deliver.clicks second'],
  );

  await api.put('/vhosts/%2F', { tracing: false }, 204);
  await publish(channel, 'amq.topic', 'late', ['unseen']);
  assert.deepEqual(await heard(), []);
});

test('what goes with a deleted queue or exchange has events too', async (t) => {
  const channel = await channelOf();
  await channel.assertExchange('outer', 'fanout', { autoDelete: true });
  await channel.assertExchange('inner', 'fanout', { autoDelete: true });
  await channel.assertQueue('last');
  await channel.bindExchange('inner', 'outer', '');
  await channel.bindQueue('last', 'inner', '');
  const heard = await listen(t, EVENTS, '*.deleted');
  await channel.deleteQueue('last');
  const events = await heard();
  assert.deepEqual(
    events.map(({ key, headers }) => `${key} ${headers.name ?? headers.destination_name} ${headers.vhost}`),
    [
      'queue.deleted last /',
      'binding.deleted last /',
      'binding.deleted inner /',
      'exchange.deleted inner /',
      'exchange.deleted outer /',
    ],
  );
  assertHas(events[0].headers, { type: 'rabbit_classic_queue', user_who_performed_action: 'guest' });
});

test("limits, operator policies and alarms have RabbitMQ's events", async (t) => {
  const heard = await listen(t, EVENTS, 'user.limits.*', '#.policy.*', 'alarm.*');
  await api.put('/user-limits/guest/max-channels', { value: 500 }, 204);
  await api.delete('/user-limits/guest/max-channels');
  await api.put('/operator-policies/%2F/cap', { pattern: '^none', definition: { 'max-length': 1 } });
  await api.delete('/operator-policies/%2F/cap');
  const { storage, alarms } = server.broker;
  const events = [];
  const hear = (key) =>
    until(async () => {
      await alarms.check();
      events.push(...(await heard()));
      return events.at(-1).key === key;
    });
  const free = t.mock.method(storage, 'freeBytes', async () => storage.context.space.reserveBytes * 0.9);
  await hear('alarm.set');
  free.mock.restore();
  await hear('alarm.cleared');
  assert.deepEqual(keysOf(events), [
    'user.limits.set',
    'user.limits.cleared',
    'policy.set',
    'operator.policy.cleared',
    'alarm.set',
    'alarm.cleared',
  ]);
  assertHas(events[0].headers, { name: 'limits', username: 'guest', 'max-channels': 500 });
  assertHas(events[4].headers, { source: 'disk', node: server.broker.cluster.node });
});

test('events reach no one else through the firehose or an alternate exchange', async (t) => {
  const [events, traced] = [await listen(t, EVENTS, 'vhost.created'), await listen(t, TRACE, '#')];
  const diverted = await listen(t, 'amq.fanout', '');
  await api.put('/policies/%2F/divert', {
    pattern: '^amq.rabbitmq',
    definition: { 'alternate-exchange': 'amq.fanout' },
  });
  await api.put('/vhosts/%2F', { tracing: true }, 204);
  await api.put('/vhosts/private');
  await api.delete('/vhosts/private');
  assert.deepEqual(keysOf(await events()), ['vhost.created']);
  await api.put('/vhosts/%2F', { tracing: false }, 204);
  assert.deepEqual([await traced(), await diverted()], [[], []]);
});

test('a traced message that is dead-lettered is not traced again', async (t) => {
  const own = await openApi(t);
  const channel = await own.channel();
  await channel.assertQueue('copies', { maxLength: 0, deadLetterExchange: '', deadLetterRoutingKey: 'dead' });
  await channel.assertQueue('dead');
  await channel.bindQueue('copies', TRACE, '#');
  await own.api.put('/vhosts/%2F', { tracing: true }, 204);
  await publish(channel, 'amq.direct', 'any', ['once'], { headers: { 'x-first-death-exchange': TRACE } });
  assert.ok(await until(() => channel.get('dead', { noAck: true })));
  assert.equal((await own.api.get(`/exchanges/%2F/${TRACE}`)).message_stats.publish_in, 1);
});

test('a queue that is bound to both feeds can be consumed and deleted while they report on it', async (t) => {
  const own = await openApi(t, { dataDir: temporaryDirectory() });
  await own.api.put('/vhosts/%2F', { tracing: true }, 204);
  for (const type of ['classic', 'quorum', 'stream']) {
    const channel = await own.channel();
    await channel.assertQueue(type, { arguments: { 'x-queue-type': type } });
    for (const exchange of [EVENTS, TRACE, 'amq.topic']) await channel.bindQueue(type, exchange, '#');
    await channel.prefetch(1000);
    const consumer = await consume(
      channel,
      type,
      type === 'stream' ? { arguments: { 'x-stream-offset': 'first' } } : {},
    );
    const sent = range(100, (index) => String(index).padEnd(5000));
    await publish(channel, 'amq.topic', 'key', sent);
    const bodiesOf = (key) => bodies(consumer.messages.filter(({ fields }) => fields.routingKey === key));
    await until(() => bodiesOf(`deliver.${type}`).length >= sent.length);
    for (const key of ['key', 'publish.amq.topic', `deliver.${type}`]) assert.deepEqual(bodiesOf(key), sent);
    await channel.deleteQueue(type);
  }
  await own.server.close();
});
