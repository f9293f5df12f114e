import assert from 'node:assert/strict';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { ROUTE_ACTIONS } from '../../src/http/audit/route-actions.ts';
import { ROUTE_ACTIONS as PULSAR_ACTIONS } from '../../src/protocols/pulsar/admin/route-actions.ts';
import { DEFAULT_SIZES } from '../../src/storage/context.ts';
import { clientOf as cliOf } from '../cli/fixture.ts';
import { assertHas, clientOf, EVERYTHING, openApi, STREAM } from '../http/management.ts';
import { connect, consume, openChannel, publish, range, until } from '../support/amqp.ts';
import { httpRequest } from '../support/http.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { RawPulsar } from '../support/raw-pulsar.ts';
import { inspectRouter } from '../support/routes.ts';
import { keyway, serve, temporaryDirectory } from '../support/serve.ts';
import { entriesOf, following, lineOf } from './scene.ts';

const { server, api, addUser, channel: channelOf } = await openApi({ after });
const { routes } = await inspectRouter();

const admin = (method, path, body) =>
  httpRequest(method, `${new URL(server.httpUrl).origin}/admin/v2/${path}`, { body });
const FROM_FIRST = { arguments: { 'x-stream-offset': 'first' } };

test('every route that may change something has an action, or is listed as changing nothing', () => {
  const named = { ...ROUTE_ACTIONS, ...PULSAR_ACTIONS };
  const changing = routes.filter((route) => !/^(GET|ALL) /.test(route));
  assert.deepEqual([...new Set(changing.filter((route) => !(route in named)))], []);
  // The middleware that names a route is itself in the router, under the same method and path.
  const stale = Object.keys(named).filter((route) => routes.indexOf(route) === routes.lastIndexOf(route));
  assert.deepEqual(stale, []);
});

test('changes through the API are recorded with who, from where and the outcome', async () => {
  const expect = await following(api);
  await api.put('/users/ada', { password: 'first-secret', tags: 'management,policymaker' });
  await api.put('/permissions/%2F/ada', { ...EVERYTHING, vhost: 'forged', user: 'forged' });
  await api.put('/vhosts/v', { description: 'test' });
  await api.put('/vhost-limits/v/max-queues', { value: 5 }, 204);
  await api.put('/policies/v/cap', { pattern: '^a', definition: { 'max-length': 5 } });
  await api.put('/keyway/policies/v/cap/dry-run', { pattern: '^b', definition: { 'max-length': 5 } }, 200);
  await api.delete('/policies/v/none', 404);
  await api.delete('/vhosts/v');
  await api.post('/users/bulk-delete', { users: ['ada', 'nobody'] }, 204);
  await api.get('/definitions');
  const [first] = await expect(
    `guest user.set user 'ada' ok: new=true tags=["management","policymaker"] password_change="set"`,
    `guest permission.set permissions of user 'ada' ok: configure=".*" write=".*" read=".*"`,
    `guest vhost.set vhost 'v' ok: new=true description="test"`,
    `guest vhost.limit.set vhost 'v' ok: limit="max-queues" value=5`,
    `guest policy.set policy 'cap' in vhost 'v' ok: pattern="^a" definition={"max-length":5}`,
    `guest policy.clear policy 'none' in vhost 'v' failed: Not Found`,
    `guest vhost.delete vhost 'v' ok`,
    `guest user.delete user 'ada' ok`,
    'guest definitions.export definitions ok',
  );
  assertHas(first, { address: '127.0.0.1', door: 'http', login: 'password', category: 'administration' });
  assert.ok(Math.abs(Date.parse(first.time) - Date.now()) < 60_000);
});

test('what is done to stored messages is recorded, and looking at them is not', async () => {
  await api.put('/queues/%2F/mail', { durable: true });
  await api.put('/queues/%2F/history', { ...STREAM, arguments: { ...STREAM.arguments, 'x-compact': true } });
  const channel = await channelOf();
  await publish(channel, '', 'mail', range(3, String));
  await publish(channel, 'amq.direct', 'nowhere', ['held']);
  await channel.prefetch(1);
  const expect = await following(api);
  for (let round = 0; round < 2; round++)
    await channel.consume('history', () => {}, { arguments: { 'x-subscription': 'sub' } });
  await api.put('/queues/%2F/mail', { durable: true }, 204);
  await api.take('mail', 'ack_requeue_true');
  await api.publish('amq.default', 'mail', 'more');
  await api.take('mail', 'ack_requeue_false', { count: 1 });
  await api.delete('/queues/%2F/mail/contents');
  await api.take('mail', 'ack_requeue_false');
  await api.post('/keyway/queues/%2F/history/subscriptions/sub/seek', { position: 'first' });
  await api.post('/keyway/queues/%2F/history/compact');
  await api.post('/keyway/queues/%2F/mail/rebind', { exchange: 'amq.topic', patterns: ['a'], dryRun: true });
  await api.post('/keyway/queues/%2F/mail/rebind', {
    exchange: 'amq.topic',
    patterns: ['a'],
    force: true,
  });
  await api.post('/keyway/held/%2F/replay');
  await api
    .send('DELETE', '/keyway/held/%2F?exchange=amq.direct', undefined, { accept: 'application/x-ndjson' })
    .catch(() => {});
  await api.post('/keyway/erase');
  await api.delete('/queues/%2F/mail');
  await expect(
    `guest subscription.create subscription 'sub' of stream 'history' ok`,
    `guest queue.get queue 'mail' ok: ackmode="ack_requeue_false" messages=1`,
    `guest queue.purge queue 'mail' ok: messages=3`,
    `guest subscription.seek subscription 'sub' of stream 'history' ok: position="first"`,
    `guest stream.compact stream 'history' ok: removed=0`,
    `guest queue.rebind queue 'mail' ok: exchange="amq.topic" patterns=["a"] force=true applied=true`,
    'guest held.replay held messages ok: replayed=0',
    'guest held.drop held messages ok: exchange="amq.direct" dropped=1',
    'guest storage.erase all stored messages ok',
    `guest queue.delete queue 'mail' ok: messages=0`,
  );
});

test("an AMQP client's changes and refusals are recorded, and its repeated declarations are not", async (t) => {
  const client = addUser('app', [], { '/': { configure: '^app', write: '^app', read: '^app' } });
  const expect = await following(api);
  const channel = await channelOf('app');
  for (let round = 0; round < 2; round++) {
    await channel.assertExchange('app.x', 'topic');
    await channel.assertQueue('app.q');
    await channel.bindQueue('app.q', 'app.x', '#');
  }
  await publish(channel, 'app.x', 'key', ['one', 'two']);
  await channel.purgeQueue('app.q');
  await channel.unbindQueue('app.q', 'app.x', '#');
  await channel.deleteExchange('app.x');
  await channel.assertQueue('app.brief', { autoDelete: true });
  await channel.cancel((await consume(channel, 'app.brief')).tag);
  await assert.rejects(channel.purgeQueue('history'));
  await assert.rejects(publish(await channelOf('app'), 'amq.topic', 'key', ['one']));
  await assert.rejects(connect(t, `${server.amqpUrl.replaceAll('guest', 'app')}/elsewhere`));
  await client.get('/users', 401);
  const entries = await expect(
    /^app exchange.declare exchange 'app.x' ok: type="topic" durable=true/,
    /^app queue.declare queue 'app.q' ok: type="classic" durable=true/,
    /^app binding.add binding of queue 'app.q' to exchange 'app.x' ok: routing_key="#"/,
    `app queue.purge queue 'app.q' ok: messages=2`,
    /^app binding.remove /,
    `app exchange.delete exchange 'app.x' ok`,
    /^app queue.declare queue 'app.brief' ok/,
    ` queue.delete queue 'app.brief' ok: messages=0`,
    /^app queue.purge queue 'history' refused: read access/,
    /^app request basic.publish refused: write access to exchange 'amq.topic'/,
    'app request connection.open refused: vhost elsewhere not found',
    'app request GET /api/users refused: Not management user',
  );
  assertHas(entries[3], { address: '127.0.0.1', door: 'amqp', vhost: '/', category: 'changes' });
  assertHas(entries[7], { door: 'broker', category: 'temporary' });
});

test("Pulsar's protocol and admin routes are recorded", async (t) => {
  addUser('reader', [], { '/': { configure: '', write: '', read: '.*' } });
  const expect = await following(api);
  const pulsar = await RawPulsar.open(t, server.pulsarUrl);
  const topic = 'persistent://public/default/clicks';
  const { id: consumerId } = await pulsar.consumer(topic);
  await pulsar.request('seek', { consumerId, publishTime: 0 });
  await pulsar.request('unsubscribe', { consumerId: (await pulsar.consumer(topic)).id });
  const reader = await RawPulsar.open(t, server.pulsarUrl, {
    authMethod: 'basic',
    authData: Buffer.from('reader:reader'),
  });
  await assert.rejects(reader.producer(topic));
  await admin('PUT', 'persistent/acme/shop/orders/partitions', 2);
  await admin('POST', 'namespaces/acme/shop/deduplication', true);
  await admin('DELETE', 'persistent/acme/shop/orders/partitions');
  await admin('DELETE', 'namespaces/acme/shop');
  await expect(
    "guest topic.create topic 'clicks' ok",
    "guest subscription.create subscription 'sub' of stream 'clicks' ok",
    "guest subscription.seek subscription 'sub' of stream 'clicks' ok: position=0",
    "guest subscription.delete subscription 'sub' of stream 'clicks' ok",
    /^reader request producer refused: write access to topic persistent:.*clicks/,
    "guest vhost.set vhost 'acme/shop' ok: new=true",
    `guest topic.create topic 'orders' in vhost 'acme/shop' ok: setting="partitions" value=2`,
    `guest namespace.set the namespace in vhost 'acme/shop' ok: setting="deduplication" value=true`,
    "guest topic.delete topic 'orders' in vhost 'acme/shop' ok",
    "guest vhost.delete vhost 'acme/shop' ok",
  );
});

test('logins are recorded, and no secret ever is', async (t) => {
  const visitor = addUser('visitor', ['management']);
  for (let round = 0; round < 3; round++) await visitor.get('/whoami');
  await channelOf('visitor');
  await assert.rejects(connect(t, server.amqpUrl.replace('guest:guest', 'visitor:hush-1')));
  await assert.rejects(connect(t, server.amqpUrl.replace('guest:guest', 'hush-2:visitor')));
  const logins = await entriesOf(api, 'action=login');
  assert.deepEqual(logins.slice(-4).map(lineOf), [
    'visitor login the http door ok',
    'visitor login the amqp door ok',
    'visitor login the amqp door refused: wrong password',
    ' login the amqp door refused: no such user',
  ]);

  const uri = 'amqp://user:hush-3@127.0.0.1:1?password=hush-4';
  const hash = Buffer.alloc(36, 'hush').toString('base64');
  const upstream = { component: 'federation-upstream', vhost: '/', name: 'up', value: { uri } };
  await api.put('/users/eve', { password: 'hush-5', tags: '' });
  await api.put('/users/eve', { password_hash: hash, tags: '' }, 204);
  await api.put('/users/eve', { password: 'hush-6', password_hash: hash, tags: '' }, 400);
  await api.put('/parameters/federation-upstream/%2F/up', upstream);
  await api.put('/parameters/shovel/%2F/bad', { value: { 'src-uri': 'hush-7', 'hush-8': 1 } }, 400);
  await api.put('/global-parameters/key', { value: 'hush-9' });
  await api.put('/queues/%2F/quoting', {
    arguments: {
      hook: 'https://h/?access_token=hush-12',
      quote: 'amqp://a:"hush@b',
      origin: uri,
      long: `amqp://a:${'hush'.repeat(400)}@b`,
    },
  });
  await api.post(
    '/definitions',
    { users: [{ name: 'ivy', password: 'hush-10' }], parameters: [{ ...upstream, name: 'up2' }] },
    204,
  );
  await api.post('/definitions', { users: [{ name: 'ivy', password_hash: 'hush-11' }] }, 400);
  const { token } = await api.post('/keyway/users/eve/token', {});
  const all = JSON.stringify(await entriesOf(api));
  for (const recorded of ["user 'eve'", "user 'ivy'", "parameter 'up2'", "queue 'quoting'", 'token.issue'])
    assert.ok(all.includes(recorded), recorded);
  for (const secret of ['hush', hash, token.split('.')[2]]) assert.ok(!all.includes(secret), secret);
});

test('only an administrator reads the trail, and nobody changes it or sees it in a list', async () => {
  const watcher = addUser('watcher', ['monitoring', 'policymaker']);
  await watcher.get('/keyway/audit', 401);
  await assert.rejects(
    (await channelOf('watcher')).consume('amq.keyway.audit', () => {}),
    /403/,
  );
  const attempts = [
    (channel) => channel.purgeQueue('amq.keyway.audit'),
    (channel) => channel.deleteQueue('amq.keyway.audit'),
    (channel) => channel.assertQueue('amq.keyway.audit', STREAM),
    (channel) => channel.bindQueue('amq.keyway.audit', 'amq.fanout', ''),
    (channel) => channel.consume('amq.keyway.audit', () => {}, { arguments: { 'x-subscription': 'mine' } }),
  ];
  for (const attempt of attempts) {
    const channel = await channelOf();
    await channel.prefetch(1);
    await assert.rejects(attempt(channel));
  }
  assert.deepEqual(await api.publish('amq.default', 'amq.keyway.audit', '{}'), { routed: false });
  await api.delete('/queues/%2F/amq.keyway.audit/contents', 404);
  await api.post('/keyway/queues/%2F/amq.keyway.audit/compact', undefined, 401);
  for (const list of ['/queues', '/vhosts', '/exchanges', '/definitions'])
    assert.doesNotMatch(JSON.stringify(await api.get(list)), /audit|rabbitmq\.event/);
});

test('an ordinary consumer reads the trail as a stream, for as long as it is an administrator', async () => {
  addUser('siem', ['administrator'], { '/': { configure: '', write: '', read: '' } });
  const channel = await channelOf('siem');
  await channel.prefetch(1000);
  const consumer = await consume(channel, 'amq.keyway.audit', FROM_FIRST);
  await api.put('/vhosts/followed');
  const entries = await entriesOf(api);
  const messages = await consumer.take(entries.length);
  assert.deepEqual(
    messages.map(({ content }) => JSON.parse(content)),
    entries,
  );
  assert.equal(messages.at(-1).fields.routingKey, 'vhost.set');
  const closed = new Promise((resolve) => channel.once('error', resolve));
  await api.put('/users/siem', { tags: '' }, 204);
  assert.match((await closed).message, /access to the audit trail refused/);
});

test('the command filters by time, user and action', async (t) => {
  const cli = cliOf(t, server.httpUrl);
  const [purge, ...others] = await cli.json('audit --by app --action queue.purge --outcome ok --since 1h');
  assertHas(purge, { user: 'app', subject: "queue 'app.q' in vhost '/'", address: '127.0.0.1' });
  assert.deepEqual(others, []);
  assert.ok(Object.values(purge).every((value) => typeof value === 'string'));
  const around = await entriesOf(api, `since=${purge.time}&until=${purge.time}&action=queue`);
  assert.ok(around.some(({ id }) => id === purge.id) && around.every(({ time }) => time === purge.time));
  for (const action of ['que', 'purge'])
    assert.match(await cli.fails(1, `audit --action ${action}`), /expected an action such as queue.purge/);
  assert.match(await cli.fails(2, 'audit --since yesterday'), /--since must be an age/);
  await api.get('/keyway/audit?usr=app', 400);
});

test('pages neither repeat nor skip entries that share a millisecond, or that were stored late', async (t) => {
  const clock = new ManualClock();
  const own = await openApi(t, {}, { clock });
  const channel = await own.channel();
  const names = range(12, (index) => `q${index}`);
  for (const name of names.slice(4)) await channel.assertQueue(name);
  clock.skewMs = -1000;
  for (const name of names.slice(0, 4)) await channel.assertQueue(name);
  const seen = [];
  for (let from = ''; ; from = `&until=${seen[0].time}&before=${seen[0].id}`) {
    const { entries } = await own.api.get(`/keyway/audit?action=queue&limit=3${from}`);
    if (entries.length === 0) break;
    assert.ok(seen.unshift(...entries) <= names.length);
  }
  assert.deepEqual(
    seen.map(({ subject }) => subject.split("'")[1]),
    names,
  );
  await own.api.get(`/keyway/audit?before=${seen[0].id}`, 400);
});

test("floods push out only their own category's entries, and that is counted", async (t) => {
  const own = await openApi(t, { auditLimit: 64 << 10 });
  const channel = await own.channel();
  await channel.assertQueue('payments');
  await channel.purgeQueue('payments');
  await own.api.put('/vhosts/kept');
  await channel.prefetch(1);
  const slow = await consume(channel, 'amq.keyway.audit', FROM_FIRST);
  const stranger = own.addUser('stranger', []);
  const origin = { address: '127.0.0.1', isLoopback: true, door: 'amqp' };
  for (let round = 0; round < 100; round++) {
    await channel.deleteQueue((await channel.assertQueue('', { exclusive: true })).queue);
    await own.server.broker.logins.logIn({ user: 'guest', password: 'guest' }, origin);
    await own.server.broker.logins.logIn({ token: 'none' }, origin).catch(() => {});
    await stranger.get('/users', 401);
  }
  const { entries, categories } = await until(async () => {
    const report = await own.api.get('/keyway/audit?limit=10000');
    const listed = (name) => report.entries.filter(({ category }) => category === name).length;
    // Eviction runs in the background, and may come between the reading of the entries and of the counts.
    const isSettled = (each) => each.bytes <= each.limitBytes && each.entries === listed(each.name);
    return report.categories.every(isSettled) && report;
  });
  assert.deepEqual(Object.fromEntries(categories.map((each) => [each.name, each.entries + each.evicted])), {
    administration: 2,
    changes: 2,
    temporary: 200,
    logins: 103,
    'refused-logins': 100,
    refusals: 100,
  });
  for (const line of [
    "guest queue.purge queue 'payments' ok: messages=0",
    "guest vhost.set vhost 'kept' ok: new=true",
  ])
    assert.ok(entries.map(lineOf).includes(line), line);

  await channel.prefetch(0);
  const read = [];
  while (read.at(-1) !== entries.at(-1).id) {
    const [message] = await slow.take(1);
    read.push(JSON.parse(message.content).id);
    channel.ack(message);
  }
  assert.deepEqual(
    read,
    entries.map(({ id }) => id),
  );
});

test('temporary topology of every kind stays out of the lasting categories', async (t) => {
  const own = await openApi(t);
  const channel = await own.channel();
  await channel.assertQueue('lasting');
  await channel.assertExchange('brief', 'fanout', { autoDelete: true });
  await channel.bindExchange('brief', 'amq.topic', '#');
  await channel.bindQueue('lasting', 'brief', '');
  await channel.unbindQueue('lasting', 'brief', '');
  await channel.assertQueue('reply', { autoDelete: true });
  await publish(channel, '', 'reply', ['late']);
  await channel.deleteQueue('reply');
  await channel.assertQueue('idle', { durable: false });
  await own.api.delete('/queues/%2F/idle');
  const actionsIn = async (category) =>
    (await entriesOf(own.api, `category=${category}`)).map(({ action, door }) => `${action} ${door}`);
  assert.deepEqual(await actionsIn('changes'), ['queue.declare amqp', 'queue.delete http']);
  assert.deepEqual(await actionsIn('administration'), ['user.set broker']);
  assert.ok((await actionsIn('temporary')).includes('exchange.delete amqp'));
});

test("a flood does not hide an administrator's action from the command", async (t) => {
  const own = await openApi(t);
  await own.api.put('/vhosts/kept');
  const actor = { user: 'app', address: '127.0.0.1', door: 'amqp' };
  for (let count = 0; count < 5000; count++)
    own.server.broker.events.record(actor, { action: 'login', fields: { door: String(count) } });
  const cli = cliOf(t, own.server.httpUrl);
  assert.deepEqual(
    (await cli.json('audit')).map(({ subject }) => subject),
    ["user 'guest'", "vhost 'kept'", ...range(100, (index) => `the ${4900 + index} door`)],
  );
  assert.deepEqual(
    (await cli.json('audit --limit 1')).map(({ subject }) => subject),
    ['the 4999 door'],
  );
});

test('damage hides no other entry, and the trail says what its salvage lacks', async (t) => {
  const [dataDir, salvage] = [temporaryDirectory(), join(temporaryDirectory(), 'salvage')];
  const first = await openApi(t, { dataDir }, { sizes: { ...DEFAULT_SIZES, blockBytes: 1024 } });
  for (const index of range(20)) await first.api.put(`/vhosts/v${index}`);
  await first.server.close();
  const name = readdirSync(join(dataDir, 'audit')).find((each) => each.endsWith('.segment'));
  const bytes = readFileSync(join(dataDir, 'audit', name));
  bytes[bytes.indexOf("'v10'")] ^= 1;
  writeFileSync(join(dataDir, 'audit', name), bytes);
  const read = async (directory) => {
    const { api: own, server: running } = await openApi(t, { dataDir: directory });
    const report = await own.get('/keyway/audit?category=administration');
    await running.close();
    const subjects = report.entries.map(({ subject }) => subject);
    assert.deepEqual(
      ["vhost 'v0'", "vhost 'v10'", "vhost 'v19'"].map((each) => subjects.includes(each)),
      [true, false, true],
    );
    return report;
  };
  assert.match((await read(dataDir)).missing.join(), /some entries cannot be read: .* is damaged/);
  await keyway(t, ['check', dataDir, '--salvage', salvage]).ended;
  const { entries, categories } = await read(salvage);
  assertHas(categories[0], { entries: entries.length, lost: 21 - entries.length });
});

test('a limit that would keep nothing is refused', async (t) => {
  const run = keyway(t, ['serve', '--data-dir', temporaryDirectory(), '--audit-limit', '128']);
  assert.equal(await run.ended, 2);
  assert.match(run.stderr, /audit-limit.*at least 65536/);
});

test('on a full disk a purge is still answered, and entries wait or are counted as lost', async (t) => {
  const own = await openApi(t);
  const { broker } = own.server;
  await own.api.put('/queues/%2F/full', { durable: true });
  const free = t.mock.method(broker.storage, 'freeBytes', async () => 0);
  await broker.alarms.check();
  await own.api.delete('/queues/%2F/full/contents');
  const actor = { user: 'app', address: '127.0.0.1', door: 'amqp' };
  for (let count = 0; count < 2010; count++)
    broker.events.record(actor, { action: 'request', fields: { request: 'any' } }, 'refused');
  const report = () => own.api.get('/keyway/audit?action=queue.purge');
  assert.equal((await report()).entries[0].id, '');
  free.mock.restore();
  await broker.alarms.check();
  const { entries, categories } = await report();
  assert.notEqual(entries[0].id, '');
  assert.deepEqual(
    categories.flatMap(({ name, lost }) => (lost > 0 ? [name, lost] : [])),
    ['refusals', 10],
  );
});

test('the definitions at start are recorded, and an answered change is still there after kill -9', async (t) => {
  const [directory, file] = [temporaryDirectory(), join(temporaryDirectory(), 'definitions.json')];
  writeFileSync(file, JSON.stringify({ queues: [{ vhost: '/', name: 'jobs', durable: true }] }));
  const run = await serve(t, ['--data-dir', directory, '--definitions', file]);
  await (await openChannel(await connect(t, run.url))).purgeQueue('jobs');
  await run.stop('SIGKILL');
  const check = keyway(t, ['check', directory, '--json']);
  assert.equal(await check.ended, 0, check.stdout + check.stderr);
  assertHas(JSON.parse(check.stdout), { kept: 0, damage: [] });
  const again = await openApi(t, { dataDir: directory, audit: false });
  await again.api.put('/vhosts/unrecorded');
  const { entries, missing } = await clientOf({ url: again.server.httpUrl }, 'guest:guest').get(
    '/keyway/audit',
  );
  assert.deepEqual(
    entries.map(({ action, door }) => `${action} ${door}`),
    [
      'user.set broker',
      'queue.declare file',
      'definitions.import file',
      'login amqp',
      'queue.purge amqp',
      'audit.off broker',
    ],
  );
  assert.match(missing[0], /has auditing turned off/);
  await again.server.close();
});
