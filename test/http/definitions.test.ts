import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { parseDocument } from '../../src/broker/definitions/document.ts';
import { importDefinitions } from '../../src/broker/definitions/import.ts';
import { TopicName } from '../../src/broker/topics/topic-name.ts';
import { runUnpaced } from '../../src/support/async/pacer.ts';
import { findingJsonFault } from '../../src/support/json-fault.ts';
import { bodies, connect, drain, openChannel, publish, range } from '../support/amqp.ts';
import { Random } from '../support/random.ts';
import { temporaryDirectory } from '../support/serve.ts';
import { SimulatedDisk } from '../support/simulated-disk.ts';
import { Site } from '../support/site.ts';
import { SMALL_SIZES, smallVolume } from '../support/small-storage.ts';
import { startServer } from './fixtures/server.ts';

const SAMPLE_FILE = 'test/http/fixtures/definitions.json';
const SAMPLE_TEXT = readFileSync(SAMPLE_FILE, 'utf8');
const SAMPLE = JSON.parse(SAMPLE_TEXT);
const SHOP = 'boutique-été';
const PASSWORDS = {
  ops: 'plum-Kettle-41',
  'orders-app': 'otter-Lamp-72',
  legacy: 'fern-Brick-09',
  metrics: 'moss-Piano-55',
  hélène: 'crème-Brûlée-8',
};

async function start(t, settings, parts) {
  const scene = await startServer(t, settings, parts);
  const post = (body, path = '', options = {}) =>
    scene.request(`/api/keyway/definitions${path}`, {
      method: 'POST',
      body: typeof body === 'string' ? body : JSON.stringify(body),
      ...options,
    });
  async function answer(status, body, path) {
    const response = await post(body, path);
    const result = await response.json();
    assert.equal(response.status, status, JSON.stringify(result));
    return result;
  }
  return {
    ...scene,
    post,
    accept: (body, path) => answer(200, body, path),
    refuse: async (body, path) => (await answer(400, body, path)).errors,
    exported: async (path = '') => (await scene.request(`/api/definitions${path}`)).json(),
  };
}

const placesOf = (errors) => errors.map(({ path }) => path);
const queue = (name, args = {}, rest = {}) => ({ vhost: '/', name, arguments: args, ...rest });
const binding = (source, destination, rest = {}) => ({
  vhost: '/',
  source,
  destination,
  destination_type: 'queue',
  ...rest,
});

function assertHasSample(exported) {
  const nameOf = ({ vhost, name, user, source, destination, routing_key }) =>
    [vhost, name, user, source, destination, routing_key].join();
  const sorted = (entries) => entries.toSorted((a, b) => nameOf(a).localeCompare(nameOf(b)));
  for (const [section, entries] of Object.entries(SAMPLE))
    if (Array.isArray(entries)) assert.deepEqual(sorted(exported[section]), sorted(entries), section);
}

test("RabbitMQ's export comes out again with nothing lost, after a restart too", async (t) => {
  const dataDir = temporaryDirectory();
  const first = await start(t, { dataDir });
  const { created, warnings } = await first.accept(SAMPLE_TEXT);
  assert.deepEqual(created, {
    users: 6,
    vhosts: 1,
    permissions: 7,
    topic_permissions: 2,
    parameters: 4,
    global_parameters: 2,
    policies: 4,
    queues: 13,
    exchanges: 7,
    bindings: 15,
    keyway_topics: 0,
  });
  assert.match(warnings.join('\n'), /'ha-mode'.*no effect/);
  assertHasSample(await first.exported());
  await first.server.close();

  const second = await start(t, { dataDir });
  assert.equal((await second.accept(SAMPLE_TEXT)).created.queues, 1, 'only the transient queue had gone');
  assertHasSample(await second.exported());
});

test('imported users log in, and imported bindings and policies work', async (t) => {
  const { server, broker, accept } = await start(t);
  await accept(SAMPLE_TEXT);
  const { port } = new URL(server.amqpUrl);
  const logIn = (username, password = PASSWORDS[username]) =>
    connect(t, {
      hostname: '127.0.0.1',
      port,
      username,
      password,
      vhost: ['legacy', 'metrics'].includes(username) ? '/' : encodeURIComponent(SHOP),
    });
  for (const user of Object.keys(PASSWORDS)) await logIn(user);
  await assert.rejects(logIn('cert-only', 'anything'), /ACCESS.REFUSED/);
  const channel = await openChannel(await logIn('orders-app'));
  await publish(channel, 'events', 'order.paid', ['one']);
  assert.deepEqual(bodies(await drain(channel, 'orders')), ['one']);
  assert.equal(
    broker.vhosts.get(SHOP).queues.get('audit-all').settings.get('x-max-length').asInteger(),
    20_000,
  );
});

test("the exchanges for RabbitMQ's own log and events are left out, with their bindings", async (t) => {
  const { accept, exported } = await start(t);
  const { warnings } = await accept({
    exchanges: [{ vhost: '/', name: 'amq.rabbitmq.log', type: 'topic', durable: true }],
    queues: [queue('audit')],
    bindings: [binding('amq.rabbitmq.log', 'audit'), binding('amq.topic', 'audit')],
  });
  assert.equal(warnings.length, 2);
  assert.match(warnings[0], /exchange 'amq.rabbitmq.log' is left out/);
  assert.match(warnings[1], /queue 'audit' to 'amq.rabbitmq.log' is left out/);
  const { exchanges, bindings } = await exported();
  assert.deepEqual([exchanges, bindings.map(({ source }) => source)], [[], ['amq.topic']]);
});

test('a second import writes nothing, even with a password in plain text', async (t) => {
  const { broker, accept, request } = await start(t);
  const document = {
    ...SAMPLE,
    users: [...SAMPLE.users, { name: 'plain', password: 'sécret', tags: 'monitoring, management' }],
  };
  await accept(document);
  const writes = ['set', 'delete'].map((method) => t.mock.method(broker.storage.topology, method));
  const { created } = await accept(document);
  assert.deepEqual(new Set(Object.values(created)), new Set([0]));
  assert.deepEqual(
    writes.map(({ mock }) => mock.callCount()),
    [0, 0],
  );
  assert.equal((await request('/metrics', { as: 'plain:sécret' })).status, 200);
});

test('a dry run reports what the import would, and changes nothing', async (t) => {
  const { accept, exported, post } = await start(t);
  const before = await exported();
  const report = await accept(SAMPLE_TEXT, '?dry-run=true');
  assert.equal((await post(SAMPLE_TEXT, '?dry-run=yes')).status, 400);
  assert.deepEqual(await exported(), before);
  const replaced = [{ section: 'users', name: 'guest', fields: ['password'] }];
  assert.deepEqual({ ...(await accept(SAMPLE_TEXT, '?dry-run=false')), replaced, losses: [] }, report);
});

test('each error names its place, and nothing is imported', async (t) => {
  const { refuse, exported } = await start(t);
  const before = await exported();
  const broken = structuredClone(SAMPLE);
  broken.permissions[0].read = '(';
  broken.permissions[1].user = 'nobody';
  broken.policies[2].definition['max-length'] = '10';
  broken.parameters[1].value['src-queeu'] = 'outbox';
  broken.parameters[2].value.pattern = '[';
  broken.exchanges[0].type = 'nah';
  broken.queues[3].arguments['x-expires'] = -1;
  broken.queues.push(queue('amq.mine'), queue('inbox'), queue('lost', {}, { vhost: 'nowhere' }));
  broken.bindings[0].routing_key = 'heavy';
  broken.bindings[11].arguments['x-match'] = 'most';
  broken.bindings.push(binding('missing', 'inbox'), binding('amq.topic', 'missing'), binding('', 'inbox'));
  assert.deepEqual(placesOf(await refuse(broken)), [
    'permissions[0].read',
    'permissions[1].user',
    'policies[2].definition',
    'parameters[1].value.src-queeu',
    'parameters[2].value.pattern',
    'exchanges[0].type',
    'queues[3].arguments.x-expires',
    'queues[13].name',
    'queues[14]',
    'queues[15].vhost',
    'bindings[0].routing_key',
    'bindings[11].arguments.x-match',
    'bindings[15].source',
    'bindings[16].destination',
    'bindings[17].source',
  ]);
  assert.deepEqual(await exported(), before);
});

test('text of the wrong shape is refused, and no secret is quoted back', async (t) => {
  const { refuse } = await start(t);
  const misshapen = {
    users: [{ name: 'u', password_hash: '!' }],
    queues: [queue('q', {}, { durable: 1 }), queue('é'.repeat(128))],
  };
  assert.deepEqual(placesOf(await refuse(misshapen)), [
    'users[0].password_hash',
    'queues[0].durable',
    'queues[1].name',
  ]);
  assert.match((await refuse('{\n"queues": [],\n}'))[0].message, /not JSON.*line 3/);
  assert.doesNotMatch((await refuse('{"users": [{"password": hunter2}]}'))[0].message, /hunter2/);
  for (const text of ['', '[]', 'null']) assert.deepEqual(placesOf(await refuse(text)), ['']);
});

test('a fault in the JSON is named by its line, wherever JSON.parse finds one', async (t) => {
  const { refuse } = await start(t);
  for (const [text, place] of [
    ['{"users": [\r\n{"password": hunter2}]}', /line 2, column 14$/],
    ['{"users": [\n\n{"name": "a"}', /line 3, column 14, where it ends too soon/],
    ['{"users": [{},\n]}', /line 2, column 1$/],
  ])
    assert.match((await refuse(text))[0].message, place);
  assert.throws(() => parseDocument(Buffer.from('{\n"é": 1}', 'latin1')), /line 2, column 2 are in another/);
  const random = new Random(1);
  const whole = '{"a": [1, -2.5e3, true, null, {}, []], "b\\n\\u00e9": {"c": ""}}';
  for (let round = 0; round < 2000; round++) {
    const at = random.below(whole.length);
    const text =
      whole.slice(0, at) +
      random.pick(['', ...'"\\{}[],:0 \n'.split('')]) +
      whole.slice(at + random.below(3));
    const check = runUnpaced(findingJsonFault(text)) === undefined ? assert.doesNotThrow : assert.throws;
    check(() => JSON.parse(text), text);
  }
});

test('the loose forms that RabbitMQ takes are taken', async (t) => {
  const { broker, server, accept } = await start(t);
  const salt = Buffer.from('salt');
  const hash = Buffer.concat([salt, createHash('sha512').update(salt).update('pw').digest()]).toString(
    'base64',
  );
  const { warnings } = await accept({
    users: [{ name: 'wrapped', password_hash: `${hash.slice(0, 76)}\n${hash.slice(76)}\n` }],
    permissions: [{ user: 'wrapped', vhost: '/', configure: '^[[:alpha:]]++$', write: '', read: '' }],
    vhosts: [
      { name: 'bare', metadata: null },
      {
        name: 'safe',
        metadata: { description: null, tags: null, default_queue_type: 'rabbit_quorum_queue' },
      },
    ],
    exchanges: ['', 'amq.direct', 'amq.topic', 'amq.mine'].map((name) => ({
      vhost: '/',
      name,
      type: 'direct',
    })),
    queues: [queue('typed', {}, { type: 'rabbit_quorum_queue' }), queue('plain', {}, { vhost: 'safe' })],
    bindings: [binding('', 'typed', { routing_key: 'typed' })],
  });
  assert.match(warnings.join('\n'), /^.*'amq.topic'.*current is 'topic'.*\n.*'amq.mine' is left out.*$/);
  assert.equal(broker.vhosts.get('/').queues.get('typed').type, 'quorum');
  assert.equal(broker.vhosts.get('safe').queues.get('plain').type, 'quorum');
  const channel = await openChannel(await connect(t, server.amqpUrl.replace('guest:guest', 'wrapped:pw')));
  await channel.assertQueue('letters');
  await assert.rejects(channel.assertQueue('d1gits'), /ACCESS.REFUSED/);
});

test('the live broker is checked too', async (t) => {
  const { server, accept, refuse } = await start(t);
  const channel = await openChannel(await connect(t, server.amqpUrl));
  await channel.assertQueue('live', { messageTtl: 60_000 });
  await channel.assertQueue('private', { exclusive: true });
  await channel.assertExchange('events', 'topic');
  const limits = (most) => [
    { vhost: '/', component: 'vhost-limits', name: 'limits', value: { 'max-queues': most } },
  ];
  const errors = await refuse({
    parameters: limits(3),
    exchanges: [{ vhost: '/', name: 'events', type: 'direct' }],
    queues: [queue('live'), queue('private'), queue('third'), queue('fourth')],
  });
  assert.deepEqual(placesOf(errors), [
    'exchanges[0].type',
    'queues[0].arguments.x-message-ttl',
    'queues[1].name',
    'queues[3]',
  ]);

  await channel.sendToQueue('live', Buffer.from('old'));
  await accept({
    policies: [{ vhost: '/', name: 'short', pattern: '^live$', definition: { 'max-length': 1 } }],
    bindings: [binding('events', 'live', { routing_key: '#' })],
  });
  await publish(channel, 'events', 'any', ['new']);
  assert.deepEqual(bodies(await drain(channel, 'live')), ['new']);
});

test('direct reply-to takes none of the queues that an import may add', async (t) => {
  const { broker, server, accept, refuse } = await start(t);
  broker.vhosts.get('/').configure({ limits: { 'max-queues': 1 } });
  const channel = await openChannel(await connect(t, server.amqpUrl));
  await channel.consume('amq.rabbitmq.reply-to', () => {}, { noAck: true });
  assert.deepEqual(placesOf(await refuse({ queues: [queue('first'), queue('second')] })), ['queues[1]']);
  await accept({ queues: [queue('first')] });
  await channel.checkQueue('first');
});

test('a queue that is declared while streams are being made fails the import, which leaves no journal', async (t) => {
  const volume = smallVolume(new SimulatedDisk());
  const { broker, server } = await start(t, { diskFreeLimit: 0 }, { volume });
  const vhost = broker.vhosts.get('/');
  const document = {
    queues: [queue('one', { 'x-queue-type': 'stream' }), queue('two', { 'x-queue-type': 'stream' })],
  };
  const importing = importDefinitions(broker, parseDocument(Buffer.from(JSON.stringify(document))));
  vhost.addQueueNow({
    definition: { name: 'two', durable: true, exclusive: false, autoDelete: false, arguments: new Map() },
    type: 'classic',
  });
  await assert.rejects(importing, /queues\[1]\.arguments\.x-queue-type/);
  assert.equal(vhost.queues.get('one'), undefined);
  await server.close();
  assert.deepEqual(new Set(await volume.list()), new Set(['topology', 'messages', 'audit']));
});

test('a power cut at any moment leaves all of an import or none', async (t) => {
  const durable = { ...SAMPLE, queues: SAMPLE.queues.filter((each) => each.durable) };
  const document = parseDocument(Buffer.from(JSON.stringify(durable)));
  const outcomes = [];
  for (let turns = 0, isDone = false; !isDone; turns++) {
    const disk = new SimulatedDisk(turns + 1);
    const open = () => start(t, { diskFreeLimit: 0 }, { volume: smallVolume(disk), sizes: SMALL_SIZES });
    const first = await open();
    await first.broker.synced();
    const importing = importDefinitions(first.broker, document).then(
      () => true,
      () => false,
    );
    const later = async () => {
      for (const _ of range(turns)) await new Promise(setImmediate);
    };
    isDone = await Promise.race([importing, later()]);
    disk.cutPower();
    await first.server.close().catch(() => {});
    const second = await open();
    const { created } = await importDefinitions(second.broker, document, { isDryRun: true });
    outcomes.push(Object.values(created).reduce((sum, count) => sum + count));
    await second.server.close();
  }
  assert.deepEqual(new Set(outcomes), new Set([60, 0]), 'how many were left to make');
  assert.equal(outcomes.at(-1), 0);
});

test("one virtual host's export goes into another, and keeps its queues' types", async (t) => {
  const { accept, refuse, exported, post } = await start(t);
  await accept({ ...SAMPLE, vhosts: [...SAMPLE.vhosts, { name: 'copy' }] });
  const metadata = { description: 'The shop', tags: ['eu'], default_queue_type: 'quorum' };
  await accept({ vhosts: [{ name: SHOP, metadata }], queues: [queue('untyped', {}, { vhost: SHOP })] });
  assert.deepEqual((await exported()).vhosts[1], { name: SHOP, metadata });
  const shop = await exported(`/${encodeURIComponent(SHOP)}`);
  const typeOf = (name) => shop.queues.find((each) => each.name === name).arguments['x-queue-type'];
  assert.deepEqual([typeOf('outbox'), typeOf('untyped'), shop.users], ['classic', 'quorum', undefined]);
  await accept(shop, '/copy');
  assert.deepEqual(await exported('/copy'), shop);
  assert.match((await refuse(shop))[0].message, /no vhost is named/);
  assert.match((await refuse(SAMPLE, '/copy'))[0].message, /of 2 vhosts/);
  assert.equal((await post(shop, '/missing')).status, 404);
});

test("a Pulsar topic's partitions, settings and schemas survive", async (t) => {
  const [from, to] = [await start(t), await start(t)];
  const [orders, plain] = [TopicName.parse('orders'), TopicName.parse('plain')];
  const { topics } = from.broker.vhosts.get('/');
  await topics.setPartitions(orders, 2);
  await topics.ensure(plain);
  await topics.ensure(TopicName.parse('non-persistent://public/default/passing'));
  topics.configure(undefined, { deduplication: true });
  topics.configure(orders, { retention: { minutes: 5, megabytes: -1 }, compatibility: 'ALWAYS_COMPATIBLE' });
  for (const [version, type] of ['STRING', 'INT32'].entries())
    topics.schemas.restore(orders, {
      name: 'orders',
      type,
      data: '',
      properties: { a: 'b' },
      version,
      time: 7,
    });

  const exported = await from.exported();
  assert.equal((await to.accept(exported)).created.queues, 3);
  assert.deepEqual(await to.exported(), exported);
  const copy = to.broker.vhosts.get('/').topics;
  assert.deepEqual(copy.schemas.historyOf(orders), topics.schemas.historyOf(orders));
  assert.deepEqual(
    copy
      .partitionsHere(orders)
      .map((part) => [part.isDeduplicated, copy.ackedLimitsOf(part.queue).afterAckMs]),
    range(2, () => [true, 300_000]),
  );
  assert.equal(copy.ackedLimitsOf(copy.find(plain).queue).afterAckMs, 3_600_000);

  const change = async (changes) =>
    placesOf(await to.refuse({ keyway_topics: [{ vhost: '/', name: 'orders', ...changes }] }));
  assert.deepEqual(await change({ settings: { partitions: 1 } }), ['keyway_topics[0].settings.partitions']);
  assert.deepEqual(await change({ schemas: [{ name: '', type: 'DATE', data: '' }] }), [
    'keyway_topics[0].schemas[0]',
  ]);
});

test("RabbitMQ's route takes a form, and text as Windows saves it", async (t) => {
  const windows = `\uFEFF\r\n${SAMPLE_TEXT.replaceAll('\n', '\r\n\r\n')}`;
  const form = (name) => {
    const data = new FormData();
    data.set(name, new Blob([windows]), 'definitions.json');
    return data;
  };
  for (const body of [windows, form('file')]) {
    const { request, exported } = await start(t);
    assert.equal((await request('/api/definitions', { method: 'POST', body: form('other') })).status, 400);
    assert.equal((await request('/api/definitions', { method: 'POST', body })).status, 204);
    assertHasSample(await exported());
  }
});

test('only an administrator exports or imports', async (t) => {
  const { accept, request, post } = await start(t);
  await accept(SAMPLE_TEXT);
  for (const user of ['hélène', 'metrics']) {
    const as = `${user}:${PASSWORDS[user]}`;
    for (const path of ['', '/%2F']) {
      assert.equal((await request(`/api/definitions${path}`, { as })).status, 401);
      assert.equal(
        (await request(`/api/definitions${path}`, { as, method: 'POST', body: '{}' })).status,
        401,
      );
      assert.equal((await post({}, path, { as })).status, 401);
    }
  }
});

test('the setting imports a file at start, and a faulty one stops the start', async (t) => {
  const { broker } = await Site.open(t, { inMemory: true, definitions: SAMPLE_FILE });
  assert.deepEqual(
    broker.users.all.map(({ name }) => name).sort(),
    JSON.parse(SAMPLE_TEXT)
      .users.map(({ name }) => name)
      .sort(),
  );
  const definitions = join(temporaryDirectory(), 'definitions.json');
  await assert.rejects(start(t, { definitions }), /cannot import .*ENOENT/);
  writeFileSync(definitions, JSON.stringify({ queues: [queue('q', { 'x-expires': 0 })] }));
  await assert.rejects(start(t, { definitions }), /cannot import .*queues\[0]\.arguments\.x-expires/);
});

test('a first start makes guest only if its definitions have no administrator', async (t) => {
  const definitions = join(temporaryDirectory(), 'definitions.json');
  for (const [tags, expected] of [
    ['administrator', ['ops']],
    ['monitoring', ['guest', 'ops']],
  ]) {
    const users = [{ name: 'ops', password_hash: '', tags }];
    writeFileSync(definitions, JSON.stringify({ users, queues: [queue('q')] }));
    const { broker } = await Site.open(t, { inMemory: true, definitions });
    assert.deepEqual(
      broker.users.all.map(({ name }) => name),
      expected,
    );
    assert.ok(broker.vhosts.get('/').queues.get('q'));
  }
});

test('an import warns when it brings guest to a broker that had none', async (t) => {
  const { broker } = await Site.open(t, { inMemory: true, adminUser: 'admin', adminPassword: 'secret' });
  const document = parseDocument(Buffer.from('{"users":[{"name":"guest","password":"guest"}]}'));
  const importGuest = async () => (await importDefinitions(broker, document)).warnings;
  assert.match((await importGuest()).join(), /user 'guest' is new to this broker/);
  assert.deepEqual(await importGuest(), []);
});
