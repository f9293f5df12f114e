import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { hashPublicPassword } from '../../src/broker/access/passwords.ts';
import { connect, consume, openChannel, publish, range, until } from '../support/amqp.ts';
import { temporaryDirectory } from '../support/serve.ts';
import { startServer } from './fixtures/server.ts';

async function start(t, settings) {
  const scene = await startServer(t, settings);
  const connection = await connect(t, scene.server.amqpUrl);
  const text = async (path = '') => (await scene.request(`/metrics${path}`, { as: null })).text();
  /** The value of each sample, by its name and labels as they are written. */
  async function scrape(path) {
    const lines = (await text(path)).split('\n').filter((line) => line !== '' && !line.startsWith('#'));
    const samples = new Map(
      lines
        .map((line) => /^(\w+(?:\{.+})?) (\S+)$/s.exec(line).slice(1))
        .map(([key, value]) => [key, Number(value.replace('Inf', 'Infinity'))]),
    );
    assert.equal(samples.size, lines.length, 'no sample is there twice');
    return samples;
  }
  return { ...scene, connection, channel: await openChannel(connection), text, scrape };
}

function assertSamples(samples, expected) {
  assert.deepEqual(Object.fromEntries(Object.keys(expected).map((key) => [key, samples.get(key)])), expected);
}

test("the series of RabbitMQ's dashboard follow the traffic", async (t) => {
  const { channel, scrape } = await start(t, { dataDir: temporaryDirectory() });
  await channel.assertQueue('work');
  await publish(channel, '', 'work', ['a', 'b', 'c', 'd', 'x'.repeat(101)]);
  await publish(channel, '', 'nowhere', ['e'], { mandatory: true });
  await channel.prefetch(2);
  const consumer = await consume(channel, 'work');
  channel.ack((await consumer.take(2))[0]);
  await consumer.take(1);
  const samples = await scrape();
  assertSamples(samples, {
    rabbitmq_queues: 1,
    rabbitmq_connections: 1,
    rabbitmq_channels: 1,
    rabbitmq_queue_messages_ready: 2,
    rabbitmq_queue_messages_unacked: 2,
    keyway_lag_messages: 4,
    'rabbitmq_global_publishers{protocol="amqp091"}': 1,
    'rabbitmq_global_consumers{protocol="amqp091"}': 1,
    'rabbitmq_global_messages_received_total{protocol="amqp091"}': 6,
    'rabbitmq_global_messages_confirmed_total{protocol="amqp091"}': 6,
    'rabbitmq_global_messages_routed_total{protocol="amqp091"}': 5,
    'rabbitmq_global_messages_unroutable_returned_total{protocol="amqp091"}': 1,
    'rabbitmq_global_messages_delivered_total{queue_type="rabbit_classic_queue"}': 3,
    'rabbitmq_global_messages_acknowledged_total{queue_type="rabbit_classic_queue"}': 1,
    'rabbitmq_message_size_bytes_bucket{protocol="amqp091",le="100"}': 5,
    'rabbitmq_message_size_bytes_bucket{protocol="amqp091",le="+Inf"}': 6,
    'rabbitmq_message_size_bytes_sum{protocol="amqp091"}': 106,
    'keyway_alarm{resource="disk"}': 0,
  });
  assert.match(
    [...samples.keys()][0],
    /^rabbitmq_identity_info\{rabbitmq_node=.*rabbitmq_endpoint="aggregated"}$/,
  );
  for (const name of ['keyway_sync_duration_seconds_count', 'rabbitmq_disk_space_available_bytes'])
    assert.ok(samples.get(name) > 0, name);
});

test('drops and dead letters are counted by reason, and no counter falls with a queue or a vhost', async (t) => {
  const { broker, channel, scrape } = await start(t);
  await channel.assertQueue('short', { maxLength: 1 });
  await channel.assertQueue('strict', { deadLetterExchange: '', deadLetterRoutingKey: 'short' });
  await publish(channel, '', 'short', ['a', 'b']);
  await publish(channel, '', 'strict', ['c']);
  channel.reject(await channel.get('strict'), false);
  await until(async () => (await scrape()).get('keyway_messages_dropped_total{reason="maxlen"}') === 2);
  const before = await scrape('/per-object');
  assertSamples(before, {
    'keyway_messages_dead_lettered_total{reason="rejected"}': 1,
    'keyway_queue_messages_dropped_total{vhost="/",queue="short",reason="maxlen"}': 2,
  });
  const counters = [...before].filter(
    ([key]) => /_(total|bucket|sum|count)\b/.test(key) && !key.includes('vhost="'),
  );
  for (const remove of [
    () => channel.deleteQueue('short'),
    () => broker.removeVirtualHost(broker.vhosts.get('/')),
  ]) {
    await remove();
    const after = await scrape();
    assert.deepEqual(
      counters.filter(([key, value]) => !(after.get(key) >= value)),
      [],
    );
  }
});

test("each of a stream's subscriptions has its lag, age and missed messages", async (t) => {
  const { broker, channel, scrape } = await start(t);
  await channel.assertQueue('events', { arguments: { 'x-queue-type': 'stream' } });
  const stream = broker.vhosts.get('/').queues.get('events');
  await publish(channel, '', 'events', range(5, String));
  for (const [name, offset] of [
    ['slow', 0],
    ['quick', 4],
  ])
    await stream.ensureCursor({ name, isDurable: true, position: { offset } });
  stream.log.truncate(2);
  const of = (subscription) => `{vhost="/",queue="events",subscription="${subscription}"}`;
  assertSamples(await scrape('/per-object'), {
    [`keyway_lag_messages${of('slow')}`]: 3,
    [`keyway_lag_messages${of('quick')}`]: 1,
    [`keyway_missed_messages${of('slow')}`]: 2,
  });
  assertSamples(await scrape(), { keyway_lag_messages: 4, keyway_missed_messages: 2 });
  await until(async () => (await scrape()).get('keyway_oldest_message_age_seconds') > 0);
});

test('label values stay text, and readers with one tag make one sample', async (t) => {
  const { channel, connection, scrape } = await start(t);
  for (const name of ['007', '1e3', 'hàng "đợi"\\}'])
    await channel.assertQueue(name, { arguments: { 'x-queue-type': 'stream' } });
  for (const reader of [channel, await openChannel(connection)]) {
    await reader.prefetch(1);
    await consume(reader, '007', { consumerTag: 'two\nlines' });
  }
  assertSamples(await scrape('/per-object'), {
    'rabbitmq_queue_consumers{vhost="/",queue="007"}': 2,
    'rabbitmq_queue_consumers{vhost="/",queue="1e3"}': 0,
    [String.raw`rabbitmq_queue_consumers{vhost="/",queue="hàng \"đợi\"\\}"}`]: 0,
    'keyway_lag_messages{vhost="/",queue="007",subscription="two\\nlines"}': 0,
  });
});

test('an alarm shows', async (t) => {
  const { scrape } = await start(t, { memoryLimit: 1 });
  assertSamples(await scrape(), {
    'keyway_alarm{resource="memory"}': 1,
    'keyway_alarm{resource="cluster"}': 0,
    'keyway_alarm{resource="disk"}': 0,
  });
});

test('a scrape needs the monitoring tag, or loopback', async (t) => {
  const { broker, request } = await start(t);
  for (const name of ['monitoring', 'management'])
    broker.users.set({ name, password: hashPublicPassword('pw'), tags: [name], limits: {} });
  const headers = { 'x-forwarded-for': '192.0.2.1' };
  for (const path of ['/metrics', '/metrics/per-object']) {
    const statuses = [
      { as: null },
      { as: 'monitoring:pw', headers },
      { as: 'management:pw' },
      { as: null, headers },
    ].map(async (options) => (await request(path, options)).status);
    assert.deepEqual(await Promise.all(statuses), [200, 200, 401, 401]);
  }
});

test('a detailed scrape has the families, vhosts and queues that it names', async (t) => {
  const { channel, scrape, request } = await start(t);
  for (const queue of ['work', 'idle']) await channel.assertQueue(queue);
  await publish(channel, '', 'work', ['a', 'b', 'c'], { timestamp: 1234 });
  channel.ack(await channel.get('work'));
  await channel.checkQueue('work');
  const families =
    'queue_coarse_metrics queue_metrics queue_delivery_metrics queue_exchange_metrics ra_metrics';
  const query = families.replaceAll(/(\w+) ?/g, 'family=$1&');
  assertSamples(await scrape(`/detailed?${query}vhost=%2F&queue=work`), {
    'rabbitmq_detailed_queue_messages_ready{vhost="/",queue="work"}': 2,
    'rabbitmq_detailed_queue_exchange_messages_published_total{vhost="/",queue="work"}': 3,
    'rabbitmq_detailed_queue_get_ack_total{vhost="/",queue="work"}': 1,
    'rabbitmq_detailed_queue_messages_acked_total{vhost="/",queue="work"}': 1,
    'rabbitmq_detailed_queue_head_message_timestamp{vhost="/",queue="work"}': 1234,
    'rabbitmq_detailed_queue_messages_ready{vhost="/",queue="idle"}': undefined,
    rabbitmq_detailed_connections_opened_total: undefined,
  });
  assertSamples(
    await scrape('/detailed?family=connection_churn_metrics&family=exchange_metrics&family=vhost_status'),
    {
      rabbitmq_detailed_connections_opened_total: 1,
      'rabbitmq_detailed_exchange_messages_published_total{vhost="/",exchange=""}': 3,
      'rabbitmq_cluster_vhost_status{vhost="/"}': 1,
    },
  );
  assert.equal((await scrape(`/detailed?${query}vhost=other`)).size, 2);
  assert.equal((await request('/metrics/detailed?family=queue_metric')).status, 400);
  assertSamples(await scrape(), {
    rabbitmq_alarms_memory_used_watermark: 0,
    'rabbitmq_auth_attempts_total{protocol="amqp091"}': 1,
  });
});

test('the alerts name only series that exist', async (t) => {
  const { text } = await start(t);
  const names = Array.from((await text('/per-object')).matchAll(/^# TYPE (\w+)/gm), ([, name]) => name);
  const rules = readFileSync('monitoring/alerts.yml', 'utf8');
  assert.deepEqual(
    rules.match(/\b(keyway|rabbitmq)_\w+/g).filter((name) => !names.includes(name.replace(/_bucket$/, ''))),
    [],
  );
});
