import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import { admission } from '../../src/protocols/shared/admission.ts';
import { connect, consume, openChannel, until } from '../support/amqp.ts';
import { assertHas, openApi } from './management.ts';

test('connections, channels and consumers are listed, and a connection is closed with a reason', async (t) => {
  const { api, server } = await openApi(t);
  const connection = await connect(t, server.amqpUrl, { clientProperties: { connection_name: 'billing' } });
  const channel = await openChannel(connection);
  await channel.assertQueue('q');
  await channel.prefetch(7);
  await consume(channel, 'q', { consumerTag: 'c', arguments: { 'x-priority': 2 } });

  const [listed] = await api.get('/vhosts/%2F/connections');
  assertHas(listed, {
    protocol: 'AMQP 0-9-1',
    user: 'guest',
    vhost: '/',
    state: 'running',
    channels: 1,
    user_provided_name: 'billing',
    ssl: false,
  });
  assert.match(listed.name, /^127\.0\.0\.1:\d+ -> 127\.0\.0\.1:\d+$/);
  const path = `/connections/${encodeURIComponent(listed.name)}`;
  assert.equal((await api.get(path)).name, listed.name);
  const [{ name }] = await api.get('/channels');
  assert.equal(name, `${listed.name} (1)`);
  assertHas(await api.get(`/channels/${encodeURIComponent(name)}`), {
    confirm: true,
    consumer_count: 1,
    prefetch_count: 7,
  });
  assertHas((await api.get('/consumers/%2F'))[0], {
    consumer_tag: 'c',
    queue: { name: 'q', vhost: '/' },
    active: true,
    activity_status: 'up',
    arguments: { 'x-priority': 2 },
  });

  const closed = once(connection, 'close');
  assert.equal((await api.send('DELETE', path, undefined, { 'x-reason': 'bye' })).status, 204);
  assert.match((await closed)[0].message, /320.*CONNECTION_FORCED - bye/);
  await until(async () => (await api.get('/connections')).length === 0);
  await api.delete(path, 404);
});

test('the node and its health', async (t) => {
  const { api, server } = await openApi(t);
  const [node] = await api.get('/nodes');
  assertHas(await api.get(`/nodes/${node.name}`), {
    running: true,
    mem_alarm: false,
    os_pid: String(process.pid),
  });
  await api.get('/nodes/another', 404);
  const listening = `port-listener/${new URL(server.amqpUrl).port}`;
  for (const check of [
    'alarms',
    'virtual-hosts',
    'node-is-quorum-critical',
    'protocol-listener/amqp',
    'certificate-expiration/1/days',
    listening,
  ])
    assert.equal((await api.get(`/health/checks/${check}`)).status, 'ok');
  for (const check of ['port-listener/1', 'protocol-listener/mqtt', 'protocol-listener/constructor'])
    assert.equal((await api.get(`/health/checks/${check}`, 503)).status, 'failed');
  assert.deepEqual(await api.get('/aliveness-test/%2F'), { status: 'ok' });
  assert.ok((await api.get('/feature-flags')).every(({ state }) => state === 'enabled'));
});

test('the check of the connection limit fails once one port is full', async (t) => {
  const { api, server, channel } = await openApi(t);
  const check = (status) => api.get('/health/checks/below-node-connection-limit', status);
  await channel();
  let mostSockets = 1000;
  t.mock.getter(Object.getPrototypeOf(admission), 'limit', () => mostSockets);
  assertHas(await check(), { status: 'ok', limit: 1000 });
  mostSockets = 1_000_000;
  assert.deepEqual(await check(), { status: 'ok', limit: 65_536, connections: 1 });
  assertHas((await api.get('/nodes'))[0], { proc_used: 1, proc_total: 65_536 });

  const { all } = server.broker.connections;
  const [{ protocol, transport }] = all;
  const standIns = Array.from({ length: 65_535 }, () => ({ protocol, transport }));
  for (const each of standIns) all.add(each);
  const answer = await check(503).finally(() => standIns.forEach((each) => all.delete(each)));
  assertHas(answer, { status: 'failed', connections: 65_536 });
});

test('a certificate that will expire fails its check', async (t) => {
  const tls = { tlsCert: 'test/access/test-only-cert.pem', tlsKey: 'test/access/test-only-key.pem' };
  const { api } = await openApi(t, tls);
  await api.get('/health/checks/certificate-expiration/0/days');
  await api.get('/health/checks/certificate-expiration/9999/years', 503);
  await api.get('/health/checks/protocol-listener/amqps');
});

test('the fields that strict clients cannot do without are present', async (t) => {
  const { api, channel: open } = await openApi(t);
  const channel = await open();
  await consume(channel, (await channel.assertQueue('q')).queue);
  const REQUIRED = {
    queues: 'name vhost type durable auto_delete exclusive arguments messages consumers',
    exchanges: 'name vhost type durable auto_delete arguments',
    bindings: 'vhost source destination destination_type routing_key arguments',
    overview:
      'cluster_name node rabbitmq_version product_name product_version erlang_version erlang_full_version statistics_db_event_queue message_stats listeners object_totals queue_totals churn_rates',
    nodes:
      'name uptime run_queue processors os_pid fd_total proc_total mem_limit mem_alarm disk_free_limit disk_free_alarm rates_mode enabled_plugins being_drained',
    connections: 'name node protocol user connected_at client_properties',
    consumers: 'consumer_tag active ack_required prefetch_count exclusive arguments queue consumer_timeout',
    users: 'name tags password_hash',
  };
  for (const [resource, fields] of Object.entries(REQUIRED)) {
    const [item] = [await api.get(`/${resource}`)].flat();
    for (const field of fields.split(' '))
      assert.notEqual(item[field] ?? null, null, `${field} of ${resource}`);
  }
});
