// Imports that are too large for one turn, on a broker whose slices are tiny.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Deferred } from '../../src/support/async/deferred.ts';
import { bodies, connect, drain, openChannel, publish, range } from '../support/amqp.ts';
import { SimulatedDisk } from '../support/simulated-disk.ts';
import { SMALL_SIZES, smallVolume } from '../support/small-storage.ts';
import { startServer } from './fixtures/server.ts';
import { clientOf, EVERYTHING, names } from './management.ts';

const COUNT = 100;
const PASSWORD = 'plum-Kettle-41';
const queue = (name, args = {}) => ({ vhost: '/', name, arguments: args });
const binding = (source, destination, kind = 'queue') => ({
  vhost: '/',
  source,
  destination,
  destination_type: kind,
});
const policy = (name, definition, rest) => ({ vhost: '/', name, pattern: '.', definition, ...rest });
const QUEUES = range(COUNT, (index) => queue(`q${index}`));
const DOCUMENT = {
  users: [{ name: 'ops', password: PASSWORD, tags: 'management' }],
  permissions: [{ vhost: '/', user: 'ops', ...EVERYTHING }],
  policies: [policy('own', { 'max-length': 9 }, { queue: 'q50' })],
  exchanges: ['front', 'events'].map((name) => ({ vhost: '/', name, type: 'fanout' })),
  queues: [...QUEUES, queue('log', { 'x-queue-type': 'stream' })],
  bindings: [binding('front', 'events', 'exchange'), ...QUEUES.map(({ name }) => binding('events', name))],
  keyway_topics: [{ vhost: '/', name: 'log', made_by_pulsar: true, settings: { deduplication: true } }],
};

async function start(t, disk = new SimulatedDisk(), importedAtOnce = 10) {
  const warnings = [];
  const logger = { debug() {}, info() {}, error() {}, warn: (_fields, message) => warnings.push(message) };
  const parts = {
    volume: smallVolume(disk),
    sizes: SMALL_SIZES,
    logger,
    capacity: { importedAtOnce, importSlice: 8, boundAtOnce: COUNT },
  };
  const { server, broker } = await startServer(t, { diskFreeLimit: 0 }, parts);
  const api = clientOf({ url: server.httpUrl }, 'guest:guest');
  return {
    server,
    broker,
    api,
    warnings,
    channel: async () => openChannel(await connect(t, server.amqpUrl)),
    post: (document) => api.send('POST', '/keyway/definitions', document),
    /** The definitions, with nothing that depends on a salt or on the order in which they were made. */
    exported: async () => {
      const { users, bindings, global_parameters: _name, ...rest } = await api.get('/definitions');
      return { ...rest, users: names(users), bindings: new Set(bindings) };
    },
  };
}

/** Holds the import before its first slice after `isDue`, and lets clients go on. */
function holdImport(t, { cluster }, isDue) {
  const [reached, released] = [new Deferred(), new Deferred()];
  t.mock.method(cluster, 'excusePause', async () => {
    if (!isDue()) return;
    reached.resolve();
    await released.promise;
  });
  return { reached: reached.promise, release: () => released.resolve() };
}

const hasQueue = (broker, name) => () => broker.vhosts.get('/').queues.get(name) !== undefined;

test('slices make and report just what one turn does', async (t) => {
  const [sliced, whole] = [await start(t), await start(t, undefined, 1000)];
  assert.deepEqual((await sliced.post(DOCUMENT)).body, (await whole.post(DOCUMENT)).body);
  assert.deepEqual(await sliced.exported(), await whole.exported());
  const channel = await sliced.channel();
  await publish(channel, 'front', '', ['one']);
  assert.deepEqual(bodies(await drain(channel, 'q99')), ['one']);
  await clientOf({ url: sliced.server.httpUrl }, `ops:${PASSWORD}`).get('/whoami');
});

test('a fault in the last entry writes nothing', async (t) => {
  const { broker, post, exported } = await start(t);
  const before = await exported();
  const writes = t.mock.method(broker.storage.topology, 'set');
  const { status, body } = await post({
    ...DOCUMENT,
    bindings: [...DOCUMENT.bindings, binding('events', 'missing')],
  });
  assert.deepEqual([status, body.errors.map(({ path }) => path)], [400, ['bindings[101].destination']]);
  assert.equal(writes.mock.callCount(), 0);
  assert.deepEqual(await exported(), before);
});

test('a power cut at any write leaves all or nothing, and no plain password', async (t) => {
  const model = await start(t);
  const nothing = await model.exported();
  await model.post(DOCUMENT);
  const all = await model.exported();
  const outcomes = new Set();
  for (let cutAt = 1; !outcomes.has('answered'); cutAt += 5) {
    const disk = new SimulatedDisk(cutAt);
    const first = await start(t, disk);
    let operations = 0;
    disk.beforeOperation = () => {
      if (++operations === cutAt) disk.cutPower();
    };
    const { status } = await first.post(DOCUMENT).catch(() => ({}));
    disk.beforeOperation = undefined;
    disk.cutPower();
    await first.server.close().catch(() => {});
    for (const bytes of disk.files('/').values()) assert.ok(!bytes.includes(PASSWORD));
    const second = await start(t, disk);
    const found = await second.exported();
    const isKept = status === 200 || found.queues.length > 0;
    assert.deepEqual(found, isKept ? all : nothing, `cut at operation ${cutAt}`);
    assert.doesNotMatch(JSON.stringify([...second.broker.storage.topology.values()]), /"catalog":"import/);
    outcomes.add(status === 200 ? 'answered' : isKept ? 'finished' : 'discarded');
    await second.server.close();
  }
  assert.deepEqual(outcomes, new Set(['discarded', 'finished', 'answered']));
});

test('a restart does not bring back a queue that was deleted after its slice', async (t) => {
  const disk = new SimulatedDisk();
  const first = await start(t, disk);
  const hold = holdImport(t, first.broker, hasQueue(first.broker, 'q9'));
  const importing = first.post({ queues: QUEUES }).catch(() => {});
  await hold.reached;
  await (await first.channel()).deleteQueue('q0');
  disk.cutPower();
  hold.release();
  await importing;
  await first.server.close().catch(() => {});
  const { api } = await start(t, disk);
  assert.deepEqual(names(await api.get('/queues')), names(QUEUES.slice(1)).sort());
});

test('an entry that a client has made impossible is named, and the rest is imported', async (t) => {
  const { broker, api, post, warnings, ...scene } = await start(t);
  const hold = holdImport(t, broker, hasQueue(broker, 'q9'));
  const importing = post(DOCUMENT);
  await hold.reached;
  const channel = await scene.channel();
  await channel.assertQueue('q98');
  await channel.assertQueue('q99', { messageTtl: 5 });
  await channel.deleteQueue('q0');
  hold.release();
  const { created, warnings: reported } = (await importing).body;
  assert.deepEqual([created.queues, created.bindings], [COUNT - 1, COUNT]);
  assert.equal(reported.length, 2);
  assert.match(reported[0], /^queues .*"q99".* is left out.*x-message-ttl/);
  assert.match(reported[1], /^bindings .*"q0".* is left out.*no queue 'q0'/);
  assert.deepEqual(warnings, reported);
  assert.deepEqual((await api.get('/queues/%2F/q99')).arguments['x-message-ttl'], 5);
});

test('a second large import waits and is checked against the first, and a small import does not wait', async (t) => {
  const { broker, post } = await start(t);
  let isHeld = true;
  const hold = holdImport(t, broker, () => isHeld);
  const first = post({ queues: QUEUES });
  await hold.reached;
  isHeld = false;
  const second = post({ queues: QUEUES.map(({ name }) => queue(name, { 'x-max-length': 1 })) });
  assert.equal((await post({ queues: [queue('small')] })).body.created.queues, 1);
  hold.release();
  assert.deepEqual([(await first).body.created.queues, (await second).status], [COUNT, 400]);
});

test('no slice leaves a queue to an outranked policy, or the broker without an administrator', async (t) => {
  const { server, post, ...scene } = await start(t);
  const channel = await scene.channel();
  await channel.assertQueue('kept');
  await publish(channel, '', 'kept', ['one', 'two']);
  const { body } = await post({
    users: [
      { name: 'guest', tags: '' },
      ...range(9, (index) => ({ name: `user${index}` })),
      { name: 'ops', password: PASSWORD, tags: 'administrator' },
    ],
    policies: [
      ...range(20, (index) => policy(`short${index}`, { 'max-length': 1 })),
      policy('long', { 'max-length': 9 }, { priority: 1 }),
    ],
  });
  assert.deepEqual(body.warnings, []);
  assert.deepEqual(bodies(await drain(channel, 'kept')), ['one', 'two']);
  assert.deepEqual((await clientOf({ url: server.httpUrl }, `ops:${PASSWORD}`).get('/users/guest')).tags, []);
});

test('a policy dead-letters a backlog only once its exchange is bound', async (t) => {
  const { post, ...scene } = await start(t);
  const channel = await scene.channel();
  await channel.assertQueue('backlog');
  await publish(channel, '', 'backlog', ['one', 'two']);
  const { body } = await post({
    policies: [
      policy('trim', { 'max-length': 1, 'dead-letter-exchange': 'dead' }, { pattern: '^backlog$' }),
      policy('own', { 'max-length': 9 }, { queue: 'q99' }),
    ],
    exchanges: [{ vhost: '/', name: 'dead', type: 'fanout' }],
    queues: QUEUES,
    bindings: [binding('dead', 'q99')],
  });
  assert.deepEqual(body.warnings, []);
  assert.deepEqual(bodies(await drain(channel, 'backlog')), ['two']);
  assert.deepEqual(bodies(await drain(channel, 'q99')), ['one']);
});

test('a permission is widened in the slice that narrows its topic permission', async (t) => {
  const { broker, post } = await start(t);
  const users = range(20, (index) => ({ name: `user${index}` }));
  const forAll = (rights) => users.map(({ name }) => ({ vhost: '/', user: name, ...rights }));
  await post({ users, permissions: forAll({ ...EVERYTHING, write: '^$' }) });
  const { permissions } = broker.vhosts.get('/');
  const unrestricted = new Set();
  t.mock.method(broker.cluster, 'excusePause', async () => {
    for (const [name, { write }] of permissions.all)
      if (write !== '^$' && !permissions.allOnTopics.some(({ user }) => user === name))
        unrestricted.add(name);
  });
  const { body } = await post({
    permissions: forAll(EVERYTHING),
    topic_permissions: forAll({ exchange: 'amq.topic', write: '^own', read: '^own' }),
  });
  assert.deepEqual([body.created.topic_permissions, [...unrestricted]], [20, ['guest']]);
});

test('a slice that a salvage left without its header is not applied by the next import', async (t) => {
  const { broker, api, post } = await start(t);
  broker.catalogs.open('import-slices').set('999', { vhosts: [{ name: 'stale' }] });
  await post({ queues: QUEUES });
  assert.deepEqual(names(await api.get('/vhosts')), ['/']);
});

test('between slices, an exchange that is there routes to all its queues', async (t) => {
  const { broker, post } = await start(t);
  const fanouts = ['front', 'middle', 'events', 'ring-a', 'ring-b'];
  const { exchanges } = broker.vhosts.get('/');
  const reachOf = (name) => {
    const reached = new Set([exchanges.get(name)]);
    for (const each of reached) {
      for (const { target } of each?.outgoing ?? []) reached.add(target);
      if (each?.alternate) reached.add(exchanges.get(each.alternate));
    }
    return [...reached].filter((each) => each?.kind === 'queue').length;
  };
  const seen = new Set();
  const look = () => {
    for (const name of ['fallback', ...fanouts]) if (exchanges.get(name)) seen.add(reachOf(name));
  };
  t.mock.method(broker.cluster, 'excusePause', async () => look());
  const edges = ['front middle', 'middle events', 'ring-a ring-b', 'ring-b ring-a', 'ring-b front'];
  const { body } = await post({
    queues: QUEUES,
    exchanges: [
      { vhost: '/', name: 'fallback', type: 'direct', arguments: { 'alternate-exchange': 'front' } },
      ...fanouts.map((name) => ({ vhost: '/', name, type: 'fanout' })),
    ],
    bindings: [
      ...edges.map((edge) => binding(...edge.split(' '), 'exchange')),
      ...QUEUES.map(({ name }) => binding('events', name)),
    ],
  });
  look();
  assert.deepEqual([body.warnings, body.created.exchanges, [...seen]], [[], 6, [COUNT]]);
});

test('an import and its dry run name an exchange with too many bindings for one turn', async (t) => {
  const { api, post } = await start(t);
  const document = {
    queues: [queue('q')],
    bindings: range(COUNT + 1, (index) => ({ ...binding('amq.direct', 'q'), routing_key: `${index}` })),
  };
  const dryRun = await api.send('POST', '/keyway/definitions?dry-run=true', document);
  for (const { body } of [dryRun, await post(document)]) {
    assert.equal(body.created.bindings, COUNT + 1);
    assert.match(body.warnings.join(), /exchange 'amq.direct' are over 100, and are made in steps/);
  }
});
