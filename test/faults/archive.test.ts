// The archive, with small sizes, a simulated disk and a store in memory. test/archive has a real store.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import { Server } from '../../src/server/server.ts';
import { embeddedDefaults, parseSetting } from '../../src/server/settings.ts';
import { LogReader } from '../../src/storage/log/log-reader.ts';
import { PageCache } from '../../src/storage/sealed/page-cache.ts';
import { Deferred } from '../../src/support/async/deferred.ts';
import { pause } from '../../src/support/async/within.ts';
import { consume, openChannel, range, until } from '../support/amqp.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { batchOf } from '../support/raw-pulsar.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';
import { assertNoOrphans, bodiesOf, bodyAt, eventually, LOCAL_BYTES, Site } from './archived.ts';
import { DATA, newDisk, OwnClock, payloads } from './rig.ts';

const NEVER = new Promise(() => {});
const UPLOAD_ERRORS = 'keyway_archive_errors_total{operation="upload"}';

const settled = ({ rig, disk, store }) =>
  eventually(() => assertNoOrphans(rig.storage, disk.files(DATA), store));

/** Resolves with the error that ends a reader's channel, and with what it was sent until then. */
async function failedRead(connection, stream) {
  const channel = await openChannel(connection);
  const failure = once(channel, 'error');
  await channel.prefetch(1000);
  const consumer = await consume(channel, stream, { arguments: { 'x-stream-offset': 'first' } });
  const [{ message }] = await failure;
  return { message, bodies: consumer.messages.map(({ content }) => String(content)) };
}

async function subscribe({ rig }, stream, name) {
  const channel = await rig.channel();
  await channel.prefetch(1);
  await consume(channel, stream, { arguments: { 'x-subscription': name, 'x-stream-offset': 'first' } });
  await channel.close();
}

test('a reader can read the block that it has loaded, though other readers have overrun the cache since', async (t) => {
  const site = await new Site(t).start({ sizes: { ...SMALL_SIZES, cacheBytes: 16_384 } });
  await site.fill('log');
  const { log } = site.rig.server.broker.vhosts.get('/').queues.get('log');
  const readers = range(20, (index) => [new LogReader(log), 10 * index]);
  await settled(site);
  for (const [reader, offset] of readers) await reader.load(offset);
  for (const [reader, offset] of readers) {
    assert.ok(reader.seek(offset));
    assert.ok(reader.bytes.subarray(reader.start, reader.end).includes(bodyAt('log', offset)));
  }
});

test('readers, seeks and lag do not notice the boundary, before or after a crash', async (t) => {
  const site = await new Site(t).start();
  await site.declare('log');
  await subscribe(site, 'log', 'audit');
  for (const first of [0, 100, 200]) await site.publish('log', 100, first);
  await site.archived('log');
  await eventually(() => assert.match(String(site.placesOf('<log 0>')), /^\w{16}\/\d+\/\w{16}\.sealed$/));
  await site.publish('log', 3, 300);
  const all = bodiesOf('log', 303);
  const browsed = await site.rig.browse('log');
  assert.deepEqual(payloads(browsed), all);
  assert.ok((await site.metric('keyway_archive_read_bytes_total')) > 0);
  assert.ok((await site.metric('keyway_archive_uploaded_bytes_total')) > 200 * 250);
  assert.equal(await site.metric('keyway_archive_up'), 1);
  assert.deepEqual(await site.findings('no-retention'), []);

  await site.crash();
  await site.start();
  const earliest = site.clock.now();
  const [{ lag, lagSeconds }] = await site.rig.http('GET', 'keyway/lag/%2F/log');
  assert.equal(lag, 303);
  assert.ok(Math.round(1000 * lagSeconds) >= earliest - browsed[0].arrivedAt);
  assert.deepEqual(await site.read('log', 303), all);
  assert.deepEqual(await site.read('log', 5, 77), all.slice(77, 82));
  const time = browsed[150].arrivedAt;
  const seek = 'keyway/queues/%2F/log/subscriptions/audit/seek';
  const { offset } = await site.rig.http('POST', seek, { position: new Date(time).toISOString() });
  assert.equal(
    offset,
    browsed.findIndex(({ arrivedAt }) => arrivedAt >= time),
  );
  const entries = await (await (await site.rig.pulsar()).consumer('log')).take(303);
  assert.deepEqual(
    entries.flatMap(({ bodies }) => bodies),
    all,
  );
  await settled(site);
});

test("a Pulsar topic's batches are archived only once its backlog nears the local limit", async (t) => {
  const site = await new Site(t).start();
  const client = await site.rig.pulsar();
  const consumer = await client.consumer('topic', { permits: 0 });
  const producer = await client.producer('topic');
  const all = bodiesOf('topic', 300);
  for (const first of range(30, (index) => 10 * index))
    await producer.send(batchOf(all.slice(first, first + 10).map((body) => ['key', body])));
  await until(() => [...site.disk.files(DATA).keys()].some((path) => path.endsWith('.sealed')));
  await pause(site.clock, 3000);
  assert.deepEqual(site.keys, []);

  await site.rig.http('PUT', 'policies/%2F/small', {
    pattern: 'topic',
    definition: { 'local-max-bytes': LOCAL_BYTES },
  });
  await site.archived('topic');
  client.send('flow', { consumerId: consumer.id, permits: 1000 });
  assert.deepEqual(
    (await consumer.take(30)).flatMap(({ bodies }) => bodies),
    all,
  );
});

test('an idle stream obeys x-local-max-age, and a policy can lower the limit', async (t) => {
  const site = await new Site(t).start();
  await site.declare('brief', { 'x-local-max-age': '5s' });
  await site.declare('lasting', { 'x-local-max-age': '1D' });
  for (const name of ['brief', 'lasting']) await site.publish(name, 3);
  await until(async () => (await site.queue('brief')).local_bytes === 0);
  assert.equal((await site.queue('lasting')).archived_bytes, 0);
  await site.rig.http('PUT', 'policies/%2F/p', { pattern: '.*', definition: { 'local-max-age': '1s' } });
  await until(async () => (await site.queue('lasting')).local_bytes === 0);
  for (const name of ['brief', 'lasting']) assert.deepEqual(await site.read(name, 3), bodiesOf(name, 3));
});

test('retention by size is exact in the archive, and by size or age it deletes objects', async (t) => {
  const site = await new Site(t).start();
  await site.fill('log');
  const { message_bytes: bytes } = await site.queue('log');
  const limit = (definition) => site.rig.http('PUT', 'policies/%2F/p', { pattern: 'log', definition });
  await limit({ 'max-length-bytes': Math.floor(bytes / 2) });
  await until(() => site.placesOf('<log 0>').every((place) => !site.keys.includes(place)));
  assert.deepEqual(payloads(await site.rig.browse('log')), bodiesOf('log', 150, 150));
  await settled(site);
  await limit({ 'max-age': '1s' });
  await until(() => site.keys.length === 0);
  await settled(site);
});

test('nothing local is dropped until its upload is verified', async (t) => {
  const site = await new Site(t).start();
  const faults = [
    (bytes) => Buffer.concat([bytes.subarray(0, -1), Buffer.of(~bytes.at(-1))]),
    (bytes) => bytes.subarray(0, -1),
    (bytes) => Buffer.concat([bytes, Buffer.of(0)]),
  ];
  let uploads = 0;
  site.store.mangle = (bytes) => faults[uploads++ % faults.length](bytes);
  await site.declare('log');
  await site.publish('log', 300);
  await until(async () => (await site.metric(UPLOAD_ERRORS)) >= 12);
  const { local_bytes, archived_bytes, message_bytes } = await site.queue('log');
  assert.deepEqual([local_bytes, archived_bytes], [message_bytes, 0]);
  assert.ok((await site.metric('keyway_archive_waiting_bytes')) > 0);
  assert.match((await site.finding('archive')).detail, /Uploads fail.*came back with other bytes/);

  site.store.mangle = (bytes) => bytes;
  await site.archived('log');
  assert.deepEqual(await site.read('log', 300), bodiesOf('log', 300));
  await eventually(async () => assert.deepEqual(await site.findings('archive'), []));
});

test('while the store is down, readers of history are told why, and all else goes on', async (t) => {
  const site = await new Site(t).start();
  await site.fill('log');
  await site.rig.stop();
  await site.start();
  site.store.isDown = true;
  const reason = /cannot read from the archive: the connection was refused/;

  const connection = await site.rig.connection();
  const { message, bodies } = await failedRead(connection, 'log');
  assert.match(message, reason);
  assert.deepEqual(bodies, []);
  await (await openChannel(connection)).checkQueue('log');

  const { status, text } = await site.request('GET', 'keyway/queues/%2F/log/messages');
  assert.equal(status, 503);
  assert.match(text, reason);

  const client = await site.rig.pulsar();
  const { id: consumerId } = await client.consumer('log');
  await client.take(({ command }) => command === 'closeConsumer');
  const again = () => client.request('subscribe', { topic: 'log', subscription: 'sub', type: 0, consumerId });
  await eventually(async () => {
    const { code, message: why } = await again().then(
      async () => {
        client.send('flow', { consumerId, permits: 1 });
        await client.take(({ command }) => command === 'closeConsumer');
        return again().catch((error) => error);
      },
      (error) => error,
    );
    assert.equal(code, 6);
    assert.match(why, reason);
  });

  await site.publish('log', 100, 300);
  assert.deepEqual(await site.read('log', 100, 300), bodiesOf('log', 100, 300));
  assert.equal((await site.rig.http('GET', 'keyway/lag/%2F/log'))[0].lag, 400);
  assert.equal(await site.metric('keyway_archive_up'), 0);
  assert.match((await site.finding('archive')).detail, /s3:\/\/memory\/test.*connection was refused/);

  site.store.isDown = false;
  assert.deepEqual(await site.read('log', 400), bodiesOf('log', 400));
  await until(async () => (await site.metric('keyway_archive_up')) === 1);
  await site.archived('log');
});

test('a store that lists but refuses reads is failing until a read would work again', async (t) => {
  const site = await new Site(t).start();
  await site.fill('log');
  await site.rig.stop();
  await site.start();
  let probes = 0;
  site.store.before = (operation) => {
    if (operation === 'list') probes++;
    if (operation === 'get') throw new Error('it denies access');
  };
  await failedRead(await site.rig.connection(), 'log');
  probes = 0;
  await until(() => probes > 1);
  assert.match((await site.finding('archive')).detail, /Reads fail.*denies access/);
  site.store.before = () => {};
  await until(async () => (await site.metric('keyway_archive_up')) === 1);
});

test('a store that hangs holds up no listing, statistic, publisher or stop', async (t) => {
  const site = await new Site(t).start();
  await site.fill('log');
  await subscribe(site, 'log', 'audit');
  await site.rig.stop();
  // This clock never reaches a request's deadline, so whatever waited for the store would wait for good.
  const clock = new ManualClock();
  clock.advance(site.clock.now() - clock.now());
  site.store.before = () => NEVER;
  await site.start({ clock });
  await site.publish('log', 100, 300);
  const firstLag = site.rig.http('GET', 'keyway/lag/%2F/log');
  let lags;
  void firstLag.then((answer) => (lags = answer));
  for (let steps = 0; lags === undefined; steps++) {
    assert.ok(steps < 14, 'lag waits for the archive');
    await site.rig.http('GET', 'overview');
    await clock.pass(1000);
  }
  assert.equal(lags[0].lag, 400);
  assert.ok(lags[0].lagSeconds > 0);
  assert.equal(lags[0].isEstimate, true);
  const paths = ['queues', '/metrics/per-object', 'keyway/doctor/%2F', 'keyway/lag/%2F'];
  for (const path of [...paths, 'keyway/queues/%2F/log/timeline', 'keyway/queues/%2F/log/subscriptions'])
    assert.equal((await site.request('GET', path)).status, 200, path);
  assert.equal(await site.metric('keyway_archive_up'), undefined);
  await site.rig.stop();
});

test('a store that hangs fails its readers in the end, and retention goes on without it', async (t) => {
  const site = await new Site(t).start();
  await site.fill('log');
  await site.rig.stop();
  await site.start();
  site.store.before = () => NEVER;
  const definition = { 'max-length-bytes': 30_000 };
  const failure = failedRead(await site.rig.connection(), 'log');
  assert.match((await failure).message, /has not answered within 15 s/);
  await site.publish('log', 100, 300);
  await site.declare('other', { 'x-max-length-bytes': 1e6 });
  await site.rig.http('PUT', 'policies/%2F/p', { pattern: 'log', definition });
  await until(async () => (await site.queue('log')).messages < 200);
  assert.match((await site.finding('archive-behind')).detail, /falling behind/);
  site.store.before = () => {};
  await site.archived('log');
  await settled(site);
});

test('a damaged or missing object is an error that names it, and no message is skipped', async (t) => {
  const site = await new Site(t).start();
  await site.fill('log');
  const [key] = site.placesOf('<log 100>').filter((place) => site.keys.includes(place));
  const sound = site.store.objects.get(key);
  const flipped = Buffer.from(sound);
  flipped[sound.indexOf('<log 100>')] ^= 1;
  // The flipped bit is last, since a read ends that finding. The start's listing may find the others, and only a later listing ends them.
  const cases = [
    [undefined, /the object is missing/],
    [sound.subarray(0, 100), /shorter than it was written/],
    [flipped, /is damaged in the chunk/],
  ];
  for (const [bytes, cause] of cases) {
    await site.rig.stop();
    if (bytes === undefined) site.store.objects.delete(key);
    else site.store.objects.set(key, bytes);
    await site.start();
    const { message, bodies } = await failedRead(await site.rig.connection(), 'log');
    assert.match(message, cause);
    assert.deepEqual(bodies, bodiesOf('log', Math.min(100, bodies.length)));
    const { subject, detail } = await site.finding('archive-damage');
    assert.deepEqual([subject, detail.includes(key)], ['log', true]);
    assert.equal(await site.metric('keyway_archive_damaged_objects'), 1);
    assert.deepEqual(await site.read('log', 100, 200), bodiesOf('log', 100, 200));
  }
  site.store.objects.set(key, sound);
  assert.deepEqual(await site.read('log', 300), bodiesOf('log', 300));
  assert.deepEqual(await site.findings('archive-damage'), []);
});

test('with the store down, publishing goes on until the disk alarm, which ends once the store is back', async (t) => {
  const site = new Site(t);
  site.disk.capacity = 400_000;
  site.store.isDown = true;
  await site.start({ diskFreeLimit: 100_000 });
  await site.declare('log');
  const isBlocked = async () => (await site.metric('keyway_alarm{resource="disk"}')) === 1;
  let sent = 0;
  const publishing = (async () => {
    for (; sent < 3000; sent += 20) await site.publish('log', 20, sent);
  })();
  await until(async () => (await isBlocked()) && sent > 800, 30_000);
  site.store.isDown = false;
  await publishing;
  await site.archived('log');
  assert.deepEqual(await site.read('log', 3000), bodiesOf('log', 3000));
});

test('deleting a stream deletes its objects, also across a crash, an outage and an upload', async (t) => {
  const site = await new Site(t).start();
  await site.fill('kept');
  const folder = site.keys[0].replace(/[^/]+$/, '');
  const otherKeys = () => site.keys.filter((key) => !key.startsWith(folder));
  const isBackToKept = () => until(() => otherKeys().length === 0);
  await site.fill('log');
  await site.channel.deleteQueue('log');
  await isBackToKept();

  await site.fill('log');
  site.store.isDown = true;
  await site.channel.deleteQueue('log');
  await until(async () => /Deletions fail/.test((await site.findings('archive'))[0]?.detail));
  await site.crash();
  site.store.isDown = false;
  await site.start();
  await isBackToKept();

  const release = new Deferred();
  site.store.after = () => release.promise;
  await site.declare('log');
  await site.publish('log', 300);
  await until(() => otherKeys().length > 0);
  await site.channel.deleteQueue('log');
  await pause(site.clock, 3000);
  release.resolve();
  await isBackToKept();
  await settled(site);
  assert.deepEqual(await site.read('kept', 300), bodiesOf('kept', 300));
});

test("a restored backup, a copied directory and a second broker never delete another's objects", async (t) => {
  const site = await new Site(t).start();
  await site.fill('log');
  await settled(site);
  const [restored, copied] = [newDisk(2), newDisk(3)];
  const { files, release } = await site.rig.storage.snapshot();
  for (const file of files) {
    const pieces = [];
    for await (const piece of file.read()) pieces.push(Buffer.from(piece));
    restored.put(`${DATA}/${file.name}`, Buffer.concat(pieces));
  }
  await release();
  await site.rig.stop();
  const { store, clock, keys } = site;
  for (const [path, bytes] of site.disk.files(DATA)) copied.put(path, bytes);

  for (const disk of [restored, copied, undefined]) {
    const other = await new Site(t, { disk, store, clock }).start();
    const first = disk === undefined ? 0 : 300;
    await other.declare('log');
    await other.publish('log', 100, first);
    await other.archived('log');
    assert.deepEqual(await other.read('log', first + 100), bodiesOf('log', first + 100));
    assert.equal((await other.findings('archive-borrowed')).length, disk === undefined ? 0 : 1);
    assert.ok(other.keys.length > keys.length);
    await other.channel.deleteQueue('log');
    await other.rig.http('POST', 'keyway/erase');
    assert.deepEqual(other.keys, keys);
    await other.rig.stop();
  }
  await site.start();
  assert.deepEqual(await site.findings('archive-borrowed'), []);
  assert.deepEqual(await site.read('log', 300), bodiesOf('log', 300));
});

test('a broker that has lost its --archive says so, and deletes the objects once it has it back', async (t) => {
  const site = await new Site(t).start();
  await site.fill('log');
  await site.rig.stop();
  await site.start({ objectStore: undefined });
  assert.ok(site.rig.log.some(({ message }) => message.includes('--archive is not set')));
  await site.declare('new');
  const [log, fresh] = await site.findings('no-archive');
  assert.match(log.detail, /only in the archive/);
  assert.match(fresh.detail, /local limits have no effect/);
  assert.match((await failedRead(await site.rig.connection(), 'log')).message, /without --archive/);
  assert.equal(await site.metric('keyway_archive_up'), undefined);
  await site.publish('log', 1, 300);
  assert.deepEqual(await site.read('log', 1, 300), [bodyAt('log', 300)]);
  await site.channel.deleteQueue('log');
  assert.match((await site.request('POST', 'keyway/erase')).text, /without --archive/);
  await site.rig.stop();
  await site.start();
  await until(() => site.keys.length === 0);
});

test('a changed --archive is noticed, and no local copy is dropped until the new archive has its object', async (t) => {
  const site = await new Site(t).start();
  await site.fill('away');
  await site.declare('both', { 'x-local-max-bytes': 1 << 20 });
  await site.publish('both', 300);
  await until(async () => (await site.queue('both')).archived_bytes > 3 * LOCAL_BYTES);
  await site.rig.stop();

  const earlier = site.store.objects;
  Object.assign(site.store, { objects: new Map(), isDown: true });
  await site.start();
  await site.rig.http('PUT', 'policies/%2F/less', { pattern: 'both', definition: { 'local-max-bytes': 0 } });
  await until(() => site.rig.storage.context.archive.errors.probe > 3);
  site.store.isDown = false;
  assert.equal((await site.finding('archive-damage')).subject, 'away');
  assert.ok(site.rig.log.some(({ message }) => message === 'archived objects are missing'));
  await site.archived('both');
  assert.deepEqual(await site.read('both', 300), bodiesOf('both', 300));

  for (const [key, bytes] of earlier) site.store.objects.set(key, bytes);
  await until(async () => (await site.findings('archive-damage')).length === 0);
  assert.deepEqual(await site.read('away', 300), bodiesOf('away', 300));
});

test('objects that vanish under a running broker are reported, or uploaded again from local copies', async (t) => {
  const clock = new OwnClock(20);
  const after = clock.after.bind(clock);
  clock.after = (delayMs, task) => after(delayMs > 50 * 60_000 ? 5000 : delayMs, task);
  const site = await new Site(t, { clock }).start();
  await site.fill('away');
  await site.declare('both', { 'x-local-max-bytes': 1 << 20 });
  await site.publish('both', 300);
  await until(async () => (await site.queue('both')).archived_bytes > 3 * LOCAL_BYTES);
  await settled(site);
  const { manifest } = site.rig.storage.store('messages');
  const { archiveKey } = [...manifest.segments].findLast(
    ({ isLocal, archived }) => isLocal && archived?.isFound,
  );
  site.store.objects.clear();
  await until(() => site.rig.log.some(({ message }) => message === 'archived objects are missing'));
  assert.equal((await site.finding('archive-damage')).subject, 'away');
  await until(() => site.store.objects.has(archiveKey));
});

test('bad settings and arguments are refused', async (t) => {
  for (const url of [
    'bucket',
    's3://',
    's3://UPPER/a',
    's3://abc//b',
    's3://abc/..',
    's3://key:secret@abc/b',
  ])
    assert.throws(() => parseSetting('archive', url, '--archive'), /--archive must be s3:\/\/BUCKET[^@]*$/);
  assert.deepEqual(parseSetting('archive', 's3://abc/b/c.d/', ''), { archive: 's3://abc/b/c.d' });
  for (const url of ['127.0.0.1:9000', 'http://key:secret@127.0.0.1'])
    assert.throws(() => parseSetting('archiveEndpoint', url, '--archive-endpoint'), /must be an http[^@]*$/);
  const archiveEndpoint = 'http://127.0.0.1:1';
  const start = (settings) => Server.start({ ...embeddedDefaults(), archiveEndpoint, ...settings });
  await assert.rejects(start({}), /--archive-endpoint needs --archive/);
  await assert.rejects(start({ archive: 's3://abc' }), /--archive needs a data directory/);

  const { rig } = await new Site(t).start();
  const stream = { 'x-queue-type': 'stream' };
  for (const all of [
    { 'x-local-max-bytes': 1 },
    { ...stream, 'x-local-max-bytes': -1 },
    { ...stream, 'x-local-max-age': 'soon' },
  ])
    await assert.rejects((await rig.channel()).assertQueue('q', { arguments: all }), /invalid arg 'x-local/);
});

test('more cold readers than read-ahead has room for fetch no byte many times over', async () => {
  const segment = Buffer.from(range(20_000, (index) => index % 251));
  for (const [readers, mostFetches] of [
    [2, 2 * 20],
    [20, 20 * 210],
  ]) {
    const cache = new PageCache({ pageBytes: 1000, budgetBytes: 8000, pagesAhead: 2 });
    let [fetches, fetched] = [0, 0];
    const fetch = async (from, to, scratch = Buffer.alloc(to - from)) => {
      [fetches, fetched] = [fetches + 1, fetched + to - from];
      return scratch.subarray(0, segment.copy(scratch, 0, from, to));
    };
    const readAll = async (key) => {
      for (let from = 0; from < segment.length; from += 96) {
        const read = { from, to: Math.min(segment.length, from + 96), segmentSize: segment.length };
        const bytes = await cache.read(key, { ...read, isSequential: true }, fetch);
        assert.deepEqual(bytes, segment.subarray(from, read.to));
      }
    };
    await Promise.all(range(readers, (reader) => readAll(`segment ${reader}`)));
    assert.ok(fetches <= mostFetches && fetched <= 1.5 * readers * segment.length, `${fetches}, ${fetched}`);
  }
});
