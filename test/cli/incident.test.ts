import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer as createHttpServer, get } from 'node:http';
import { createServer } from 'node:net';
import { test } from 'node:test';
import { following } from '../audit/scene.ts';
import { assertHas, clientOf as apiOf, openApi } from '../http/management.ts';
import { connect, openChannel, publish, range, until } from '../support/amqp.ts';
import { serve, temporaryDirectory } from '../support/serve.ts';
import { clientOf } from './fixture.ts';

async function open(t, settings, parts) {
  const scene = await openApi(t, settings, parts);
  const { node } = await scene.api.get('/keyway/node');
  const path = `/keyway/nodes/${encodeURIComponent(node)}/settings`;
  const change = (changes, status = 200) => scene.api.put(path, changes, status);
  return {
    ...scene,
    node,
    path,
    change,
    cli: clientOf(t, scene.server.httpUrl),
    recorded: await following(scene.api),
  };
}

test('a limit blocks publishers at once, destroys nothing, and lets them go when it is lifted', async (t) => {
  const { cli, api, server, node, change, recorded } = await open(t, { dataDir: temporaryDirectory() });
  const channel = await openChannel(await connect(t, server.amqpUrl));
  await publish(channel, 'amq.direct', 'nowhere', ['held'], { persistent: true });
  for (const [command, alarm, lifted] of [
    ['set_disk_free_limit 1000T', 'disk_free_alarm', { disk_free_limit: 1 << 20 }],
    ['set_vm_memory_high_watermark 0', 'mem_alarm', { memory_limit: { relative: 1 } }],
  ]) {
    await cli.ok(command);
    assertHas((await api.get('/nodes'))[0], { [alarm]: true });
    let isConfirmed = false;
    const publishing = publish(channel, 'amq.direct', 'nowhere', ['a']).then(() => (isConfirmed = true));
    await until(async () => (await api.get('/connections'))[0].state === 'blocked');
    await server.broker.alarms.check();
    assert.equal(isConfirmed, false);
    await change(lifted);
    await publishing;
  }
  assert.match(JSON.stringify(await api.get('/keyway/held/%2F/messages')), /"payload":"held"/);
  await recorded(
    `guest node.set node '${node}' ok: disk_free_limit=1000000000000000`,
    /node.set.*disk_free_limit=1048576/,
    /node.set.*memory_limit=.*relative/,
    /node.set.*memory_limit=.*relative/,
  );
  assert.match(await cli.fails(2, 'set_disk_free_limit lots'), /expected a size/);
  assert.match((await change({ memory_limit: { relative: 1.5 } }, 400)).reason, /memory_limit/);
});

test('only an administrator changes a node, and a change that would do nothing is refused', async (t) => {
  const logger = { debug() {}, info() {}, warn() {}, error() {} };
  const { api, addUser, path, change } = await open(t, {}, { logger });
  const monitor = addUser('monitor', ['monitoring']);
  const before = await monitor.get(path);
  await monitor.put(path, { listeners_suspended: true }, 401);
  await monitor.post('/keyway/close-connections', { reason: '' }, 401);
  await api.put('/keyway/nodes/other/settings', {}, 404);
  assert.match((await change({ disk_free_limit: 1 }, 400)).reason, /in memory/);
  assert.match((await change({ log_level: 'debug', memory_limit: 0 }, 400)).reason, /gave it a logger/);
  assert.match((await change({ loglevel: 'debug' }, 400)).reason, /loglevel/);
  assert.deepEqual(await api.get(path), before);
});

test('the log level changes while the broker runs', async (t) => {
  const broker = await serve(t, ['--data-dir', temporaryDirectory()]);
  const cli = clientOf(t, broker.ready.http);
  await cli.ok('set_log_level none');
  await apiOf({ url: broker.ready.http }, 'unseen:wrong').get('/whoami', 401);
  await cli.ok('set_log_level warning');
  await until(() => broker.stdout.includes('"log_level":"warn"'));
  assert.doesNotMatch(broker.stdout, /refused a login/);
});

test('suspended listeners take no new client, and keep the old ones and the API', async (t) => {
  const { cli, api, server, change, channel: openOne } = await open(t, { stompPort: 0 });
  const channel = await openOne();
  await cli.ok('suspend_listeners');
  await assert.rejects(connect(t, server.amqpUrl), /ECONNREFUSED/);
  await channel.assertQueue('still');
  const upgrade = get(`http://${new URL(server.httpUrl).host}/ws`, {
    headers: { connection: 'upgrade', upgrade: 'websocket' },
  });
  assert.equal((await once(upgrade, 'response'))[0].resume().statusCode, 503);
  await api.get('/health/checks/ready-to-serve-clients', 503);
  await api.get('/health/checks/protocol-listener/amqp', 503);
  assert.match((await api.get('/keyway/doctor/%2F'))[0].fix, /^keyway resume_listeners --node /);

  const squatter = createServer().listen(Number(new URL(server.pulsarUrl).port), '127.0.0.1');
  await once(squatter, 'listening');
  assert.match((await change({ listeners_suspended: false }, 503)).reason, /cannot listen/);
  await assert.rejects(connect(t, server.amqpUrl), /ECONNREFUSED/);
  await once(squatter.close(), 'close');

  await cli.ok('resume_listeners');
  await connect(t, server.amqpUrl);
  await api.get('/health/checks/ready-to-serve-clients');
  await change({ listeners_suspended: true });
  await server.close();
});

test('close_all_connections closes the clients of a vhost, up to a limit, and no link', async (t) => {
  const { cli, api, server } = await open(t);
  await api.put('/vhosts/other', {});
  const value = { 'src-uri': 'amqp://', 'src-queue': 'a', 'dest-uri': 'amqp://', 'dest-queue': 'b' };
  await api.put('/parameters/shovel/%2F/s', { value });
  await until(async () => (await api.get('/shovels'))[0].state === 'running');
  const told = [];
  for (const vhost of [...range(3, () => '%2F'), 'other'])
    (await connect(t, `${server.amqpUrl}/${vhost}`)).on('close', (error) =>
      told.push(`${vhost} ${error?.message}`),
    );
  const recorded = await following(api);
  assert.deepEqual(await cli.json('close_all_connections --limit 2 --per-connection-delay 20 upgrade'), {
    closed: 2,
  });
  await recorded(/^guest connection.close_many connections ok: limit=2,? closed=2/);
  assert.match(await cli.ok('close_all_connections upgrade'), /Closed 1 connection in vhost '\/'/);
  await until(() => told.length === 3);
  for (const line of told) assert.match(line, /^%2F .*CONNECTION_FORCED - upgrade/);
  assert.deepEqual(await cli.json('close_all_connections --global all'), { closed: 1 });
  assert.equal((await api.get('/shovels'))[0].last_error, null);
  await api.post('/keyway/close-connections', { reason: '', vhost: 'misspelt' }, 404);
});

test('a report has every vhost and no secret, and goes on past a part that fails', async (t) => {
  const { cli, api, server, addUser } = await open(t);
  await api.put('/vhosts/other', {});
  await api.put('/queues/other/orders', { durable: true });
  const uri = server.amqpUrl.replace('guest:guest', 'nobody:hunter2');
  await api.put('/parameters/shovel/other/s', {
    value: { 'src-uri': uri, 'src-queue': 'a', 'dest-uri': uri, 'dest-queue': 'b' },
  });
  const text = await cli.ok('report');
  assert.match(text, /== list_queues in vhost 'other'\nname\t.*\norders\tclassic/);
  assert.match(text, /== shovel_status in vhost 'other'\n.*\ns\t/);
  assert.doesNotMatch(text, /hunter2|hash/);

  addUser('monitor', ['monitoring']);
  const monitor = clientOf(t, `http://monitor:monitor@${new URL(server.httpUrl).host}`);
  const sections = JSON.parse((await monitor.exits(1, 'report -p / --json')).stdout);
  assert.match(sections.find(({ command }) => command === 'list_users').error, /administrator/);
  assert.deepEqual(sections.at(-1), { command: 'federation_status', vhost: '/', result: [] });
});

test('a report goes on past a request that gets no answer, and says when it cannot list the vhosts', async (t) => {
  const { server } = await open(t);
  const proxy = createHttpServer(({ url, headers: { authorization }, socket }, response) => {
    if (url.startsWith('/api/users') || url === '/api/vhosts?columns=name') socket.destroy();
    else
      get(server.httpUrl + url, { headers: { authorization } }, (answer) =>
        answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
      );
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  t.after(() => proxy.close());
  const cli = clientOf(t, `http://127.0.0.1:${proxy.address().port}`);
  const sections = JSON.parse((await cli.exits(1, 'report --json')).stdout);
  const failed = sections.filter(({ error }) => error).map(({ command }) => command);
  assert.deepEqual(failed, ['list_users', 'report']);
  assert.match(sections.at(-1).error, /the vhosts are left out/);
});
