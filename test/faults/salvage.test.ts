// Damage of every kind, at seeded places. SEED and ROUNDS choose others.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { readIdentity, writeIdentity } from '../../src/cluster/joining/identity.ts';
import { FileVolume } from '../../src/storage/journal/file/file-volume.ts';
import { SILENT } from '../../src/support/logger.ts';
import { checkDirectory } from '../../src/tools/check/check.ts';
import { formatReport } from '../../src/tools/check/report.ts';
import { bodies, consume, publish, range, until } from '../support/amqp.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { MemoryObjects } from '../support/memory-objects.ts';
import { Random } from '../support/random.ts';
import { batchOf } from '../support/raw-pulsar.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';
import { DATA, newDisk, OwnClock, payloads, QUORUM, startRig, STREAM } from './rig.ts';

const SEED = Number(process.env.SEED ?? 1);
const ROUNDS = Number(process.env.ROUNDS ?? 25);
const COPY = '/copy';
const QUEUES = { classic: {}, quorum: QUORUM, stream: STREAM };
const SIZES = { ...SMALL_SIZES, blockBytes: 2048, checkpointEveryBytes: 16_384 };

/** Fills three queues, alone and by fan-out, with checkpoints, sealing and scattered acks. */
async function fill(t, stop) {
  const [disk, random, clock] = [newDisk(1), new Random(1), new ManualClock()];
  const rig = await startRig(t, { disk, sizes: SIZES, segmentBytes: 8192, clock });
  const channel = await rig.channel();
  const sent = { classic: [], quorum: [], stream: [] };
  await channel.assertQueue('bulk');
  for (const [name, options] of Object.entries(QUEUES)) {
    await channel.assertQueue(name, options);
    await channel.bindQueue(name, 'amq.fanout', '');
  }
  for (const step of range(150)) {
    const queue = random.pick([...Object.keys(QUEUES), undefined]);
    const batch = range(1 + random.below(3), (index) => `<${step}.${index}>`.padEnd(random.below(150), '.'));
    await publish(channel, queue ? '' : 'amq.fanout', queue ?? '', batch);
    for (const name of queue ? [queue] : Object.keys(QUEUES)) sent[name].push(...batch);
    const message = await channel.get('classic');
    if (message && random.oneIn(2)) channel.ack(message);
    await publish(channel, '', 'bulk', [step < 60 ? 'x'.repeat(2000) : '']);
    await channel.purgeQueue('bulk');
    clock.advance(300);
  }
  const kept = {};
  for (const name of Object.keys(QUEUES)) kept[name] = payloads(await rig.browse(name));
  if (stop === 'crash') disk.killProcess();
  await rig.kill();
  return { files: disk.files(DATA), sent, kept };
}

const filled = {};

async function diskAfter(t, stop) {
  const original = await (filled[stop] ??= fill(t, stop));
  const disk = newDisk(1);
  for (const [path, bytes] of original.files) disk.put(path, bytes);
  return { disk, ...original };
}

async function salvage(t, disk, options) {
  const before = disk.files(DATA);
  const checked = await checkDirectory(disk.mount(), DATA, options);
  disk.put(`${COPY}/lock`, Buffer.alloc(0));
  const report = await checkDirectory(disk.mount(), DATA, { salvageTo: COPY, sizes: SIZES, ...options });
  assert.deepEqual({ ...checked, salvagedTo: COPY }, report);
  assert.deepEqual(disk.files(DATA), before);
  disk.cutPower();
  const again = await checkDirectory(disk.mount(), COPY, options);
  assert.deepEqual([again.damage, again.kept], [[], report.kept]);
  const lines = String(disk.files(COPY).get(`${COPY}/unplaced.jsonl`) ?? '')
    .split('\n')
    .slice(0, -1);
  for (const [path, { length }] of disk.files(COPY)) assert.ok(length < 2 * SIZES.sealedBytes, path);
  assert.equal(lines.length, report.unplaced);
  const open = (settings) => startRig(t, { disk, root: COPY, ...settings });
  return { report, unplaced: payloads(lines.map((line) => JSON.parse(line))), open };
}

const flipped = (bytes, at) => Buffer.from(bytes).fill(bytes[at] ^ 0x10, at, at + 1);

/** Spoils a text wherever a journal has it. */
function spoil(disk, journal, text) {
  for (const [path, bytes] of disk.files(DATA))
    if (path.includes(journal) && bytes.includes(text))
      disk.put(path, flipped(bytes, bytes.lastIndexOf(text)));
}

const DAMAGE = {
  'a flipped bit': (bytes, random) => flipped(bytes, random.below(bytes.length)),
  'a zeroed sector': (bytes, random) => {
    const at = 512 * random.below(Math.ceil(bytes.length / 512));
    return Buffer.from(bytes).fill(0, at, Math.min(bytes.length, at + 512));
  },
  'a file cut short': (bytes, random) => bytes.subarray(0, random.below(bytes.length)),
  'a missing file': () => undefined,
};

for (const stop of ['clean stop', 'crash']) {
  test(`after a ${stop} and any damage, each message is saved or reported`, async (t) => {
    let exact = 0;
    for (let seed = SEED; seed < SEED + ROUNDS; seed++) {
      const { disk, files, sent, kept } = await diskAfter(t, stop);
      const random = new Random(seed);
      const done = range(1 + random.below(2), () => {
        const path = random.pick([...files.keys()].filter((each) => each.includes('/messages/')));
        const kind = random.pick(Object.keys(DAMAGE));
        disk.put(path, DAMAGE[kind](files.get(path), random));
        return `${kind} in ${path}`;
      });
      if (random.oneIn(3)) {
        spoilCheckpoints(disk, (all) => all.filter(() => random.oneIn(2)));
        done.push('damaged checkpoints');
      }
      const { report, open } = await salvage(t, disk);
      const rig = await open();
      // After a crash, what the watermark had yet to cover can pass for an unfinished write.
      const mayBeTorn = stop === 'crash' || done.some((each) => each.includes('watermark'));
      const areAcksKept = !report.notes.some((note) => note.includes('will come again'));
      for (const name of Object.keys(QUEUES)) {
        const context = `SEED=${seed}, ${done.join(' and ')}, ${name}: ${JSON.stringify(report)}`;
        const { offsets = [], mayLackFrom = Infinity } = report.lost.find((loss) => loss.name === name) ?? {};
        const found = await rig.browse(name);
        const end = mayBeTorn ? Math.min(mayLackFrom, (found.at(-1)?.offset ?? -1) + 1) : mayLackFrom;
        const isLost = (offset) => offsets.some(([first, last]) => first <= offset && offset <= last);
        const wanted = kept[name]
          .map((body) => [sent[name].indexOf(body), body])
          .filter(([offset]) => offset < end && !isLost(offset));
        const placed = found
          .map(({ offset, payload }) => [offset, payload])
          .filter(([offset]) => offset < end);
        const unacked = placed.filter(([, body]) => kept[name].includes(body));
        assert.deepEqual(areAcksKept && !mayBeTorn ? placed : unacked, wanted, context);
        assert.deepEqual(
          payloads(found),
          sent[name].filter((body) => payloads(found).includes(body)),
          context,
        );
        const offsetOf = (body) => sent[name].indexOf(body);
        for (const { offset, payload } of found) assert.ok(offset <= offsetOf(payload), context);
        if (offsets.length > 0 && mayLackFrom === Infinity) exact++;
      }
      await rig.stop();
    }
    assert.ok(exact > 0);
  });
}

async function fewMessages(t, stop, queue = {}) {
  const disk = newDisk(1);
  const rig = await startRig(t, { disk, segmentBytes: 1 << 20, clock: new OwnClock(100) });
  const channel = await rig.channel();
  await channel.assertQueue('orders', queue);
  await channel.assertQueue('others');
  await channel.bindQueue('orders', 'amq.direct', 'key');
  await channel.bindQueue('others', 'amq.direct', 'other');
  for (const index of range(6)) {
    await publish(channel, '', 'others', [`other ${index}`]);
    await publish(channel, '', 'orders', [`order ${index}`]);
  }
  if (stop === 'crash') {
    const journal = (path) => disk.files(DATA).get(`${DATA}/messages/${path}`);
    const lastMessageAt = journal('0000000000000000.segment').indexOf('order 5');
    await until(() => journal('journal.watermark')?.readUInt32BE(16) + 40 > lastMessageAt);
    disk.killProcess();
  }
  await rig.kill();
  return disk;
}

const ordersBut = (...lost) =>
  range(6, (index) => `order ${index}`).filter((_, index) => !lost.includes(index));
const lossesIn = ({ lost }) => lost.map(({ name, offsets, mayLackFrom }) => [name, offsets, mayLackFrom]);

for (const stop of ['clean stop', 'crash']) {
  for (const index of [3, 5]) {
    test(`after a ${stop}, a flipped bit in message ${index} costs that message alone`, async (t) => {
      const disk = await fewMessages(t, stop);
      spoil(disk, 'messages', `order ${index}`);
      const { report, open } = await salvage(t, disk);
      assert.deepEqual(lossesIn(report), [['orders', [[index, index]], undefined]]);
      const rig = await open();
      assert.deepEqual(payloads(await rig.browse('orders')), ordersBut(index));
      assert.equal((await rig.browse('others')).length, 6);
    });
  }
}

test('after a crash, a flipped bit in the last message stops the start', async (t) => {
  const disk = await fewMessages(t, 'crash');
  spoil(disk, 'messages', 'order 5');
  await assert.rejects(startRig(t, { disk }), /is damaged in the chunk/);
});

test('a message whose queue is in doubt is saved to a file, and given to no queue', async (t) => {
  const disk = await fewMessages(t, 'crash');
  spoil(disk, 'messages', 'order 0');
  const { report, unplaced, open } = await salvage(t, disk);
  assert.deepEqual([lossesIn(report), unplaced], [[['orders', [[0, 5]], undefined]], ordersBut(0)]);
  assert.equal((await (await open()).browse('others')).length, 6);
});

test('a stream keeps its offsets, and its readers pass over the hole', async (t) => {
  const disk = await fewMessages(t, 'clean stop', STREAM);
  spoil(disk, 'messages', 'order 2');
  const channel = await (await (await salvage(t, disk)).open()).channel();
  await publish(channel, '', 'orders', ['order 6']);
  await channel.prefetch(10);
  for (const named of [{}, { 'x-subscription': 'billing' }]) {
    const reader = await consume(channel, 'orders', { arguments: { 'x-stream-offset': 'first', ...named } });
    const messages = await reader.take(6);
    assert.deepEqual(bodies(messages), [...ordersBut(2), 'order 6']);
    assert.deepEqual(
      messages.map(({ properties }) => properties.headers['x-stream-offset']),
      [0, 1, 3, 4, 5, 6],
    );
  }
});

test('a sector that the disk cannot read costs only what it held', async (t) => {
  const { disk, files } = await diskAfter(t, 'clean stop');
  const [path] = [...files].find(([each, bytes]) => each.endsWith('.sealed') && bytes.length > 4096);
  disk.beforeOperation = (name, file, _buffer, _offset, length, at) => {
    if (file === path && (name === 'readFile' || (name === 'read' && at < 4096)))
      throw Object.assign(new Error('EIO'), { code: 'EIO' });
  };
  const { report } = await salvage(t, disk);
  assert.match(report.damage.join('\n'), /^\S+sealed is damaged from byte 0 to byte \d+$/);
  const lost = report.lost.reduce((sum, { messages }) => sum + messages, 0);
  assert.ok(lost > 0 && lost < report.kept / 2, `${lost} lost`);
});

test("damage to the topology's last change is noticed after a clean stop", async (t) => {
  const disk = await fewMessages(t, 'clean stop');
  spoil(disk, 'topology', 'other');
  assert.match((await checkDirectory(disk.mount(), DATA)).damage.join(), /topology.* is damaged from byte/);
  await assert.rejects(startRig(t, { disk }), /topology.* is damaged/);
});

test('messages whose queue is lost get another, and bindings to the lost one go', async (t) => {
  const disk = await fewMessages(t, 'clean stop');
  spoil(disk, 'topology', '\\"name\\":\\"orders');
  const { report, open } = await salvage(t, disk);
  assert.match(report.notes.join('\n'), /binding.*orders.* leaves it out/);
  const rig = await open();
  await rig.http('PUT', 'permissions/salvaged/guest', { configure: '.*', write: '.*', read: '.*' });
  const [{ name }] = await rig.http('GET', 'queues/salvaged');
  assert.deepEqual(payloads(await rig.browse(name, 'salvaged')), ordersBut());
  assert.equal((await rig.http('GET', 'exchanges/%2F/amq.direct/bindings/source')).length, 1);
});

async function withoutJournal(t, name) {
  const disk = await fewMessages(t, 'clean stop', STREAM);
  const [journal] = (await disk.mount().list(DATA)).filter((each) => each.startsWith(name));
  disk.put(`${DATA}/${journal}`, undefined);
  return disk;
}

test('a missing journal is reported by its queues', async (t) => {
  const { report, open } = await salvage(t, await withoutJournal(t, 'messages'));
  assert.deepEqual(lossesIn(report), [
    ['orders', [], 0],
    ['others', [], 0],
  ]);
  assert.deepEqual(await (await open()).browse('orders'), []);
});

test('with no topology, every message is still saved', async (t) => {
  const { open } = await salvage(t, await withoutJournal(t, 'topology'));
  const rig = await open({ adminUser: 'root', adminPassword: 'secret' });
  const queues = await rig.http('GET', 'queues/salvaged', undefined, 'root:secret');
  assert.deepEqual(queues.map(({ type, messages }) => `${type} ${messages}`).sort(), [
    'quorum 6',
    'quorum 6',
  ]);
});

test("a cluster node's directory is checked by the ids of its logs, and keeps its identity", async (t) => {
  const disk = await withoutJournal(t, 'topology');
  const identity = { clusterId: 'c', node: 'one', directoryId: 'd' };
  await writeIdentity(new FileVolume(disk.mount(), DATA, SILENT), identity);
  spoil(disk, 'messages', 'other 3');
  const { report } = await salvage(t, disk);
  assert.deepEqual([report.damage.length, lossesIn(report)], [1, [[undefined, [[3, 3]], undefined]]]);
  assert.deepEqual(await readIdentity(new FileVolume(disk.mount(), COPY, SILENT), 'one'), identity);
});

test("a cluster node's transient messages do not count", async (t) => {
  const disk = newDisk(1);
  const rig = await startRig(t, { disk });
  const channel = await rig.channel();
  await channel.assertQueue('orders');
  for (const persistent of [false, true]) await publish(channel, '', 'orders', ['order'], { persistent });
  await rig.stop();
  const identity = { clusterId: 'c', node: 'one', directoryId: 'd' };
  await writeIdentity(new FileVolume(disk.mount(), DATA, SILENT), identity);
  assert.equal((await checkDirectory(disk.mount(), DATA)).kept, 1);
});

test('lost held messages go by their exchange', async (t) => {
  const disk = newDisk(1);
  const rig = await startRig(t, { disk });
  const channel = await rig.channel();
  for (const body of ordersBut()) await publish(channel, 'amq.direct', 'nowhere', [body]);
  await rig.stop();
  spoil(disk, 'messages', 'order 0');
  const { report, open } = await salvage(t, disk);
  assert.deepEqual([report.lost[0].kind, lossesIn(report)], ['held', [['amq.direct', [[0, 0]], undefined]]]);
  assert.deepEqual(payloads(await (await open()).held('')), ordersBut(0));
});

test('bytes too many at the end of a segment are damage, and cost no message', async (t) => {
  const { disk, files, kept } = await diskAfter(t, 'clean stop');
  const [path] = [...files.keys()]
    .filter((each) => /messages\/.*segment/.test(each))
    .sort((a, b) => a.localeCompare(b));
  disk.put(path, Buffer.concat([files.get(path), Buffer.alloc(100)]));
  const { report, open } = await salvage(t, disk);
  assert.match(report.damage.join(), /has 100 bytes too many/);
  const rig = await open();
  for (const name of Object.keys(QUEUES)) assert.deepEqual(payloads(await rig.browse(name)), kept[name]);
});

test('a watermark that cannot be read stops neither a salvage nor a start', async (t) => {
  const disk = await fewMessages(t, 'clean stop');
  disk.beforeOperation = (name, path) => {
    if (name === 'readFile' && path.endsWith('watermark'))
      throw Object.assign(new Error(path), { code: 'EIO' });
  };
  assert.deepEqual((await salvage(t, disk)).report.lost, []);
  assert.equal((await (await startRig(t, { disk })).browse('orders')).length, 6);
});

const EVENTS = range(120, (index) => `event ${index};`.padEnd(200, '.'));
const storeOf = (rig) => rig.server.broker.storage.store('messages');
const pathsOf = (disk, suffix) => [...disk.files(DATA).keys()].filter((path) => path.endsWith(suffix));
const eventsIn = async (rig) => (await rig.browse('events')).map(({ offset, payload }) => [offset, payload]);
const eventsBut = (offsets = []) =>
  [...EVENTS.entries()].filter(([at]) => !offsets.some(([first, last]) => first <= at && at <= last));

/** A stream whose first 100 messages are sealed. With `objectStore` they are uploaded, and the oldest are only there. */
async function sealedStream(t, objectStore) {
  const [disk, clock] = [newDisk(1), new ManualClock()];
  const rig = await startRig(t, { disk, sizes: SIZES, clock, objectStore });
  const channel = await rig.channel();
  const local = objectStore && { 'x-local-max-bytes': 12_000 };
  await channel.assertQueue('events', { arguments: { ...STREAM.arguments, ...local } });
  await publish(channel, '', 'events', EVENTS.slice(0, 100));
  await storeOf(rig).erase();
  const segments = () => [...storeOf(rig).manifest.segments];
  while (objectStore && !(segments().every((it) => it.archived?.isVerified) && !segments()[0].isLocal))
    await clock.pass(500);
  clock.advance(1);
  await publish(channel, '', 'events', EVENTS.slice(100));
  await rig.stop();
  return disk;
}

/** Spoils the checkpoints that `pick` chooses, from a list with the oldest first. */
function spoilCheckpoints(disk, pick = (all) => all) {
  const found = pathsOf(disk, '.segment')
    .filter((path) => !path.includes('/audit/'))
    .sort((a, b) => a.localeCompare(b))
    .flatMap((path) => {
      const bytes = disk.files(DATA).get(path);
      const places = [];
      for (let at = 40; at + 20 < bytes.length; at += 12 + (bytes.readUInt32BE(at + 4) >>> 2))
        if (bytes[at + 16] === 2) places.push([path, at + 20]);
      return places;
    });
  for (const [path, at] of pick(found)) disk.put(path, flipped(disk.files(DATA).get(path), at));
}

test('in a sealed segment, a damaged index costs nothing, and a damaged block costs only itself', async (t) => {
  const disk = await sealedStream(t);
  for (const path of pathsOf(disk, '.sealed')) {
    const bytes = disk.files(DATA).get(path);
    if (bytes.length > 3 * SIZES.blockBytes) disk.put(path, flipped(bytes, bytes.length - 1));
  }
  const indexesOnly = await checkDirectory(disk.mount(), DATA);
  assert.deepEqual([indexesOnly.damage.length > 1, indexesOnly.lost], [true, []]);
  spoil(disk, '.sealed', 'event 15;');
  const { report, open } = await salvage(t, disk);
  const [{ offsets, messages, mayLackFrom }] = report.lost;
  assert.ok(offsets[0][0] <= 15 && offsets[0][1] >= 15 && messages <= SIZES.blockBytes / 200 && !mayLackFrom);
  assert.deepEqual(await eventsIn(await open()), eventsBut(offsets));
});

test('a missing sealed segment costs exactly its messages, and a file that nothing names is harmless', async (t) => {
  const disk = await sealedStream(t);
  const [path, bytes] = [...disk.files(DATA)].find(([, each]) => each.includes('event 50;'));
  disk.put(`${DATA}/messages/0123456789abcdef.sealed`, bytes.subarray(0, 100));
  const sound = await checkDirectory(disk.mount(), DATA);
  assert.deepEqual([sound.damage, /1 sealed file that nothing needs/.test(sound.notes)], [[], true]);
  disk.put(path, undefined);
  const { report, open } = await salvage(t, disk);
  const held = range(100).filter((index) => bytes.includes(`event ${index};`));
  assert.deepEqual(report.damage, [`${path} is missing`]);
  assert.deepEqual(lossesIn(report), [['events', [[held[0], held.at(-1)]], undefined]]);
  assert.deepEqual(await eventsIn(await open()), eventsBut([[held[0], held.at(-1)]]));
});

test('with no checkpoint left, sealed messages keep their offsets, and come once though a rewrite left copies', async (t) => {
  const disk = await sealedStream(t);
  const before = disk.files(DATA);
  // Other sizes give other blocks, so that the copies overlap within blocks.
  const sizes = { ...SIZES, blockBytes: 1500, sealedBytes: 5000 };
  const [firstPath] = [...before].find(([, bytes]) => bytes.includes('event 0;'));
  disk.put(`${COPY}/lock`, Buffer.alloc(0));
  for (const path of pathsOf(disk, '.sealed')) disk.put(path, flipped(before.get(path), 0));
  await checkDirectory(disk.mount(), DATA, { salvageTo: COPY, sizes });
  for (const [path, bytes] of before) disk.put(path, bytes);
  for (const [path, bytes] of disk.files(COPY))
    if (path.endsWith('.sealed') && !bytes.includes('event 119;')) disk.put(path.replace(COPY, DATA), bytes);
  disk.put(COPY, undefined);
  disk.put(firstPath, undefined);
  spoilCheckpoints(disk);
  const { report, open } = await salvage(t, disk);
  assert.deepEqual([report.kept, report.lost[0].offsets], [EVENTS.length, []]);
  assert.deepEqual(await eventsIn(await open()), eventsBut());
});

test('a damaged earlier checkpoint costs no message, offset or ack', async (t) => {
  const disk = await sealedStream(t);
  const rig = await startRig(t, { disk });
  const channel = await rig.channel();
  await channel.assertQueue('orders');
  await publish(channel, '', 'orders', ordersBut());
  channel.ack(await channel.get('orders'));
  await channel.checkQueue('orders');
  await rig.stop();
  spoilCheckpoints(disk, (all) => all.slice(0, -1));
  await assert.rejects(startRig(t, { disk }), /is damaged/);
  const { report, open } = await salvage(t, disk);
  assert.deepEqual([report.lost, report.notes], [[], []]);
  const salvaged = await open();
  assert.deepEqual(await eventsIn(salvaged), eventsBut());
  assert.deepEqual(payloads(await salvaged.browse('orders')), ordersBut(0));
});

test('a salvage keeps what only a view keeps, also for a subscription, and a restart still drops sealed transient messages', async (t) => {
  const disk = newDisk(1);
  const rig = await startRig(t, { disk });
  const channel = await rig.channel();
  await channel.assertQueue('orders');
  await channel.assertQueue('events', STREAM);
  await publish(channel, '', 'orders', ['transient'], { persistent: false });
  await publish(channel, '', 'orders', ['lasting']);
  await publish(channel, '', 'events', EVENTS.slice(0, 4));
  const streamIn = (each) => [...storeOf(each).logs.values()].find(({ end }) => end === 4);
  streamIn(rig).placeView().ack(0);
  streamIn(rig).truncate(3);
  streamIn(rig).placeCursor('compacted', 1);
  await storeOf(rig).erase();
  await rig.stop();
  for (const path of pathsOf(disk, '.sealed')) disk.put(path, flipped(disk.files(DATA).get(path), 0));
  const { report, open } = await salvage(t, disk);
  const salvaged = await open();
  assert.deepEqual([report.kept, payloads(await salvaged.browse('orders'))], [4, ['lasting']]);
  assert.deepEqual([...streamIn(salvaged).view.unacked.ranges(4)], [[1, 4]]);
  assert.equal(streamIn(salvaged).cursor('compacted').unacked.first(), 1);
  assert.ok([...disk.files(COPY).values()].some((bytes) => bytes.includes('event 1;')));
});

test("a salvage leaves no dead body in a batch, and keeps the broker's time", async (t) => {
  const disk = newDisk(1);
  const rig = await startRig(t, { disk });
  await (await rig.channel()).assertQueue('events', STREAM);
  const producer = await (await rig.pulsar()).producer('persistent://public/default/events');
  await producer.send(
    batchOf([
      ['a', '<dead>'],
      ['b', '<live>'],
    ]),
  );
  [...storeOf(rig).logs.values()].find(({ end }) => end === 2).truncate(1);
  await rig.stop();
  const clock = Buffer.from('{"time":1,"wall":2}');
  disk.put(`${DATA}/clock`, clock);
  const { open } = await salvage(t, disk);
  const has = (root) => [...disk.files(root).values()].some((bytes) => bytes.includes('<dead>'));
  assert.deepEqual([has(DATA), has(COPY), disk.files(COPY).get(`${COPY}/clock`)], [true, false, clock]);
  assert.deepEqual(await eventsIn(await open()), [[1, '<live>']]);
});

test('objects are checked only if the archive is named, and a salvage keeps referring to them', async (t) => {
  const objects = new MemoryObjects();
  const disk = await sealedStream(t, objects);
  const { report, open } = await salvage(t, disk);
  assert.equal(report.uncheckedBytes, Buffer.concat([...objects.objects.values()]).length);
  assert.match(
    formatReport(report).join('\n'),
    /^not checked: .* in the archive.*\nThe files in .* are sound/,
  );
  assert.deepEqual(await eventsIn(await open({ objectStore: objects })), eventsBut());
  const whole = await checkDirectory(disk.mount(), DATA, { objects });
  assert.deepEqual([whole.damage, whole.uncheckedBytes], [[], 0]);
  objects.isDown = true;
  await assert.rejects(checkDirectory(disk.mount(), DATA, { objects }), /cannot read the archive .* refused/);
});

test('an object stands in for a damaged file, and a damaged object with no file costs its block', async (t) => {
  const objects = new MemoryObjects();
  const disk = await sealedStream(t, objects);
  spoil(disk, '.sealed', 'event 99;');
  const unchecked = await checkDirectory(disk.mount(), DATA);
  assert.deepEqual([unchecked.damage.length, unchecked.lost], [1, []]);
  const [key, bytes] = [...objects.objects].find(([, each]) => each.includes('event 0;'));
  objects.objects.set(key, flipped(bytes, bytes.indexOf('event 0;')));
  objects.before = (operation) => assert.match(operation, /get|list/);
  const { report, open } = await salvage(t, disk, { objects });
  objects.before = () => {};
  const [{ offsets, messages }] = report.lost;
  assert.deepEqual([report.damage.length, offsets[0][0], messages <= SIZES.blockBytes / 200], [2, 0, true]);
  assert.deepEqual(await eventsIn(await open({ objectStore: objects })), eventsBut(offsets));
});

test("with no checkpoint left, a directory's own objects are found, and stay in the archive", async (t) => {
  const objects = new MemoryObjects();
  const disk = await sealedStream(t, objects);
  for (const [key] of Array.from(objects.objects))
    objects.objects.set(key.replace(/^\w+/, 'f'.repeat(16)), Buffer.from("another broker's"));
  spoilCheckpoints(disk);
  // Here the object has to stand in for the file, with no checksum to say which copy is right.
  spoil(disk, '.sealed', 'event 99;');
  const blind = await checkDirectory(disk.mount(), DATA);
  assert.deepEqual([blind.lost[0].mayLackFrom, /Add --archive/.test(blind.notes)], [0, true]);
  const { report, open } = await salvage(t, disk, { objects });
  assert.doesNotMatch(report.damage.join(), /s3:/);
  assert.ok(![...disk.files(COPY).values()].some((bytes) => bytes.includes('event 0;')));
  assert.deepEqual(await eventsIn(await open({ objectStore: objects })), eventsBut());
});
