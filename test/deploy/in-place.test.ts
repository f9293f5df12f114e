// A running broker in RabbitMQ's place.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, readdirSync, statSync } from 'node:fs';
import { get } from 'node:http';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { startBroker } from '../../src/index.ts';
import { bodies, connect, consume, drain, openChannel, publish, until } from '../support/amqp.ts';
import { newAuthority, tlsSettings } from '../support/authority.ts';
import { serve, temporaryDirectory } from '../support/serve.ts';
import { directoryWith } from './files.ts';

const MAIN = fileURLToPath(new URL('../../src/cli/main.js', import.meta.url));
const run = promisify(execFile);

async function start(t, options) {
  const broker = await startBroker(options);
  t.after(() => broker.close());
  return broker;
}

/** With this header, a request counts as remote. */
async function remoteStatus(url, login) {
  const headers = { 'x-forwarded-for': '192.0.2.1', ...(login && { authorization: `Basic ${btoa(login)}` }) };
  const response = await fetch(url, { headers });
  await response.arrayBuffer();
  return response.status;
}

test("RabbitMQ's variables and files give the first user, virtual host and defaults", async (t) => {
  const home = directoryWith({
    'rabbitmq.conf':
      'heartbeat = 7\ncluster_name = east\ndefault_queue_type = quorum\nconsumer_timeout = 50\nchannel_max = 9',
  });
  const env = {
    RABBITMQ_CONFIG_FILE: join(home, 'rabbitmq'),
    RABBITMQ_DEFAULT_USER: 'ops',
    RABBITMQ_DEFAULT_PASS: 'plum',
    RABBITMQ_DEFAULT_VHOST: 'shop',
    KEYWAY_CONTROL_SOCKET: join(home, 'control.sock'),
  };
  const parameters = ['--data-dir', temporaryDirectory()];
  const first = await serve(t, parameters, { env });
  assert.match(first.stdout, /channel_max .*line 5\) has no effect/);
  await assert.rejects(connect(t, first.url), /ACCESS.REFUSED/);
  const connection = await connect(t, `${first.url.replace('//', '//ops:plum@')}/shop`);
  assert.equal(connection.connection.heartbeat, 7);
  assert.equal(connection.connection.serverProperties.cluster_name, 'east');
  const channel = await openChannel(connection);
  await channel.assertQueue('jobs');
  await channel.assertQueue('jobs', { arguments: { 'x-queue-type': 'quorum' } });
  await publish(channel, '', 'jobs', ['slow']);
  await consume(channel, 'jobs');
  await until(async () => (await channel.checkQueue('jobs')).messageCount === 1);

  await t.test("RabbitMQ's tools need no login on the control socket, even after a crash", async () => {
    await first.stop('SIGKILL');
    const second = await serve(t, parameters, { env });
    assert.equal(statSync(env.KEYWAY_CONTROL_SOCKET).mode & 0o777, 0o700);
    const bin = directoryWith({ keyway: `#!/bin/sh\nexec '${process.execPath}' '${MAIN}' "$@"` });
    chmodSync(join(bin, 'keyway'), 0o755);
    const options = { env: { ...env, PATH: `${bin}:${process.env.PATH}` } };
    const rabbitmqctl = async (line) =>
      (await run('deploy/image/bin/rabbitmqctl', line.split(' '), options)).stdout;
    assert.match(await rabbitmqctl('-n rabbit@localhost -q check_port_connectivity'), /^$|Connected/);
    assert.match(await rabbitmqctl('wait /var/lib/rabbitmq/pid --timeout 5'), /running/);
    assert.match(await rabbitmqctl('list_queues -s -p shop name type'), /^jobs\s+quorum\n$/);
    await assert.rejects(rabbitmqctl('check_port_listener 1'), { code: 1, stderr: /No active listener/ });
    await assert.rejects(rabbitmqctl('authenticate_user ops wrong'), { code: 1 });
    await assert.rejects(rabbitmqctl('-n rabbit@other status'), { code: 2, stderr: /not this container/ });
    await assert.rejects(startBroker({ controlSocket: env.KEYWAY_CONTROL_SOCKET }), /EADDRINUSE/);

    const headers = { authorization: `Basic ${btoa('ops:plum')}` };
    const remote = await fetch(`${second.ready.http}/api/keyway/node/stop`, { method: 'POST', headers });
    assert.match((await remote.json()).reason, /only through its control socket/);
    await assert.rejects(rabbitmqctl(`stop --url ${second.ready.http}`), { code: 2 });
    assert.match(await rabbitmqctl('stop /var/lib/rabbitmq/pid'), /has stopped/);
    assert.throws(() => process.kill(second.pid, 0), { code: 'ESRCH' });
    assert.equal(await second.ended, 0);
  });
});

test('guest is admitted from anywhere only if that is asked for, and never without credentials', async (t) => {
  const closed = await start(t, {});
  assert.equal(await remoteStatus(`${closed.httpUrl}/api/whoami`, 'guest:guest'), 401);
  const rabbitmqConf = directoryWith({ 'conf.d/10-guest.conf': 'loopback_users.guest = false' });
  const open = await start(t, { rabbitmqConf });
  assert.equal(await remoteStatus(`${open.httpUrl}/metrics`), 401);
  assert.equal(await remoteStatus(`${open.httpUrl}/metrics`, 'guest:guest'), 200);
  assert.equal(await remoteStatus(`${open.httpUrl}/metrics`), 401);
  const definitions = directoryWith({ 'users.json': { users: [{ name: 'app', password: 'pw' }] } });
  const defined = await start(t, { rabbitmqConf, definitions });
  assert.equal(await remoteStatus(`${defined.httpUrl}/api/whoami`, 'guest:guest'), 401);
});

test('no guest appears where RabbitMQ would have none', async (t) => {
  const confWith = (key, definitions) =>
    directoryWith({
      'rabbitmq.conf': `loopback_users = none\n${key} = ${directoryWith({ 'a.json': definitions })}`,
    });
  const bare = await start(t, { rabbitmqConf: confWith('load_definitions', { queues: [] }) });
  assert.equal(await remoteStatus(`${bare.httpUrl}/api/whoami`, 'guest:guest'), 401);

  const dataDir = temporaryDirectory();
  const users = [{ name: 'app', password: 'pw' }];
  const first = await start(t, {
    dataDir,
    definitions: directoryWith({ 'a.json': { users } }),
    remoteGuest: true,
  });
  await first.close();
  const later = await start(t, { dataDir, rabbitmqConf: confWith('management.load_definitions', { users }) });
  assert.equal(await remoteStatus(`${later.httpUrl}/api/whoami`, 'guest:guest'), 401);
});

test('as in RabbitMQ, default_user is not added to the users of load_definitions', async (t) => {
  for (const [users, status] of [
    [[], 200],
    [[{ name: 'app', password: '' }], 401],
  ]) {
    const definitions = directoryWith({ 'users.json': { users } });
    const conf = `default_user = ops\ndefault_pass = stale\nload_definitions = ${definitions}`;
    const { httpUrl } = await start(t, { rabbitmqConf: directoryWith({ 'rabbitmq.conf': conf }) });
    assert.equal(await remoteStatus(`${httpUrl}/api/whoami`, 'ops:stale'), status);
  }
});

test('the port for metrics takes no login, serves nothing else, and can stay plain beside TLS', async (t) => {
  const { tlsCert, tlsKey } = tlsSettings(t, newAuthority());
  const { metricsUrl } = await start(t, { metricsPort: 0, tlsCert, tlsKey, tlsOnly: false });
  assert.match(metricsUrl, /^http:/);
  assert.equal(await remoteStatus(`${metricsUrl}/metrics/per-object`), 200);
  for (const path of ['/', '/api/overview', '/metrics/%2e%2e/api/overview', '/admin/v2/tenants'])
    assert.equal(await remoteStatus(metricsUrl + path), 404, path);
});

test("a plug-in's port for WebSockets serves that protocol, and none of the API", async (t) => {
  const rabbitmqConf = directoryWith({
    enabled_plugins: '[rabbitmq_web_stomp].',
    'rabbitmq.conf': 'stomp.listeners.tcp.1 = 0\nweb_stomp.port = 0',
  });
  const url = (await start(t, { rabbitmqConf })).webStompUrl.replace('ws:', 'http:');
  const headers = {
    connection: 'upgrade',
    upgrade: 'websocket',
    'sec-websocket-version': '13',
    'sec-websocket-key': btoa('sixteen letters.'),
    'sec-websocket-protocol': 'mqtt, v12.stomp',
  };
  const [response, socket] = await once(get(`${url}/ws`, { headers }), 'upgrade');
  socket.destroy();
  assert.equal(response.headers['sec-websocket-protocol'], 'v12.stomp');
  assert.equal(await remoteStatus(`${url}/api/overview`), 404);
  await assert.rejects(startBroker({ webStompPort: 0 }), /--web-stomp-port needs --stomp-port/);
});

test('a queue whose arguments have changed in the file is kept, with its messages', async (t) => {
  const filesWith = (length, more = []) => ({
    '10-queues.json': {
      queues: [{ vhost: '/', name: 'jobs', arguments: { 'x-max-length': length } }, ...more],
    },
  });
  const [dataDir, definitions] = [temporaryDirectory(), directoryWith(filesWith(5))];
  const first = await start(t, { dataDir, definitions });
  await publish(await openChannel(await connect(t, first.amqpUrl)), '', 'jobs', ['a', 'b'], {
    persistent: true,
  });
  await first.close();
  directoryWith(filesWith(1, [{ vhost: '/', name: 'new' }]), definitions);
  const second = await serve(t, ['--data-dir', dataDir, '--definitions', definitions]);
  assert.match(second.stdout, /x-max-length' for queue 'jobs'.*received '1' but current is '5'/);
  const channel = await openChannel(await connect(t, second.url));
  await channel.checkQueue('new');
  assert.deepEqual(bodies(await drain(channel, 'jobs')), ['a', 'b']);
});

test('a file that has not changed can be skipped, so that later changes stay', async (t) => {
  const definitions = directoryWith({ 'a.json': { queues: [{ vhost: '/', name: 'jobs' }] } });
  const options = { dataDir: temporaryDirectory(), definitions, definitionsSkipUnchanged: true };
  const startsWithQueue = async () => {
    const broker = await start(t, options);
    const headers = { authorization: `Basic ${btoa('guest:guest')}` };
    const { ok } = await fetch(`${broker.httpUrl}/api/queues/%2F/jobs`, { method: 'DELETE', headers });
    await broker.close();
    return ok;
  };
  assert.deepEqual([await startsWithQueue(), await startsWithQueue()], [true, false]);
  directoryWith({ 'a.json': { queues: [{ vhost: '/', name: 'jobs' }], users: [] } }, definitions);
  assert.equal(await startsWithQueue(), true);
});

test("a directory with RabbitMQ's data is refused and left as it is", async () => {
  const volume = directoryWith({ 'mnesia/rabbit@a/msg_stores/vhosts/1/0.rdq': 'message' });
  const before = readdirSync(volume, { recursive: true });
  for (const inner of ['', 'mnesia', 'mnesia/rabbit@a'])
    await assert.rejects(startBroker({ dataDir: join(volume, inner) }), /RabbitMQ's data.*keyway migrate/);
  assert.deepEqual(readdirSync(volume, { recursive: true }), before);
});
