// What a cluster says and does when its NATS servers are lost or come back unsafe. The tests share one cluster, in order.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { startBroker } from '../../src/index.ts';
import { assertHas } from '../http/management.ts';
import { bodies, connect, drain, openChannel, publish, until } from '../support/amqp.ts';
import { startCluster } from '../support/cluster.ts';
import { temporaryDirectory } from '../support/serve.ts';
import { wayInto } from './api-scene.ts';

const PATIENCE_MS = 60_000;

const cluster = await startCluster({ after });
const [a, b, c] = cluster.machines.map((machine) => wayInto(machine, { after }));
await a.own('%2F', 'orders');

const passes = async (check) => (await a.request(`/api/health/checks/${check}`)).ok;
const metrics = async () => (await a.request('/metrics')).text();
const isWhole = () => until(() => passes('node-is-quorum-critical').catch(() => false), PATIENCE_MS);

/** Restarts a machine's NATS server with a changed configuration. Returns a function that puts it back. */
async function reconfigure({ folder, nats }, change) {
  const file = join(folder, 'nats.conf');
  const original = readFileSync(file, 'utf8');
  const restartWith = async (text) => {
    await nats.stop();
    writeFileSync(file, text);
    await nats.start();
  };
  const configuration = JSON.parse(original);
  change(configuration);
  await restartWith(JSON.stringify(configuration));
  return () => restartWith(original);
}

/** Publishes one message into an alarm, and resolves with the reason given and the promise of its confirm. */
async function publishBlocked(t, body) {
  const connection = await connect(t, a.amqpUrl);
  const channel = await openChannel(connection);
  const blocked = once(connection, 'blocked');
  const confirmed = publish(channel, '', 'orders', [body]);
  confirmed.catch(() => {});
  return { reason: (await blocked)[0], confirmed, channel };
}

test('a sound cluster has no finding, and shows its replicas', async () => {
  await isWhole();
  const all = ['a', 'b', 'c'];
  assertHas(await b.api.get('/queues/%2F/orders'), { online: all, replicas: all, replicas_online: all });
  assertHas(await b.cli.json('cluster_status'), {
    running_nats_servers: all,
    journals_lacking_replica: 0,
    alarms: [],
  });
  assert.deepEqual(await a.findings('%2F'), []);
  assert.match(await metrics(), /^keyway_nats_server_verified\{server="c"\} 1$/m);
});

for (const { what, change, reason } of [
  {
    what: 'without sync_interval: always',
    change: (all) => (all.jetstream.sync_interval = '2m'),
    reason: /'c', which acknowledges writes before/,
  },
  {
    what: 'where it cannot be checked',
    change: (all) => delete all.http,
    reason: /'c', which cannot be checked/,
  },
]) {
  test(`nothing is confirmed while a server is back ${what}`, async (t) => {
    const restore = await reconfigure(c, change);
    await until(async () => !(await passes('ready-to-serve-clients')), PATIENCE_MS);
    const publishing = await publishBlocked(t, what);
    assert.match(publishing.reason, reason);
    let isDeclared = false;
    const declaring = (await b.channel(t)).assertExchange(what, 'topic').then(() => (isDeclared = true));
    assert.ok((await b.findings('%2F')).includes('nats-server c'));
    assert.match(await metrics(), /^keyway_nats_server_verified\{server="c"\} 0$/m);
    await a.cli.exits(1, 'doctor');
    assert.ok(!isDeclared);
    await restore();
    await Promise.all([publishing.confirmed, declaring]);
    assert.deepEqual(bodies(await drain(publishing.channel, 'orders')), [what]);
    await isWhole();
  });
}

test('a node that reaches only one monitoring port learns of the rest from the other nodes', async () => {
  const settings = { nats: cluster.natsUrls, natsMonitor: [a.monitorUrl], dataDir: temporaryDirectory() };
  await (await startBroker({ ...settings, node: 'd' })).close();
  await a.cli.ok('forget_cluster_node d');
});

test('with one server down, publishing goes on and every other server is critical', async (t) => {
  await c.nats.kill();
  await until(async () => !(await passes('node-is-quorum-critical')));
  await publish(await a.channel(t), '', 'orders', ['one down']);
  // A server's health and a journal's replicas are learned apart.
  await until(async () => (await a.findings('%2F')).includes('nats-server c'), PATIENCE_MS);
  for (const check of ['alarms', 'virtual-hosts', 'ready-to-serve-clients'])
    assert.ok(await passes(check), check);
  assertHas(await a.api.get('/queues/%2F/orders'), {
    state: 'running',
    online: ['a', 'b'],
    replicas_online: ['a', 'b'],
  });
  assert.deepEqual(
    (await a.api.get('/keyway/doctor/%2F')).map(({ kind }) => kind),
    ['nats-server', 'replicas'],
  );
  assert.match(await metrics(), /^keyway_nats_server_up\{server="c"\} 0$/m);
});

test('with two servers down, publishers are told and no check passes for sound', async (t) => {
  await b.nats.kill();
  await until(async () => !(await passes('virtual-hosts')));
  assert.match((await publishBlocked(t, 'two down')).reason, /most replicas are offline/);
  for (const check of ['alarms', 'is-in-service', 'ready-to-serve-clients', 'node-is-quorum-critical'])
    assert.ok(!(await passes(check)), check);
  assertHas(await a.api.get('/queues/%2F/orders'), { state: 'minority', online: [], replicas_online: ['a'] });
  assert.match(await metrics(), /^keyway_alarm\{resource="nats"\} 1$/m);
  await until(async () => (await a.findings('%2F')).includes('nats-server b'), PATIENCE_MS);
  const { stdout } = await a.cli.exits(1, 'doctor');
  assert.match(stdout, /nats-server: server 'b'[^]*Most replicas are offline for (\d+) of \1 journals/);

  await Promise.all([b.nats.start(), c.nats.start()]);
  await isWhole();
  assert.ok(await passes('alarms'));
});
