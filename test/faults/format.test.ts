// Every later version must open each folder test/faults/format-N whole. Until the newest format is released,
// WRITE_SAMPLE=1 node scripts/test.js faults/format writes its folder anew.
import assert from 'node:assert/strict';
import { cpSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { StorageContext } from '../../src/storage/context.ts';
import { FileVolume } from '../../src/storage/journal/file/file-volume.ts';
import { LogReader } from '../../src/storage/log/log-reader.ts';
import { Storage } from '../../src/storage/storage.ts';
import { SILENT } from '../../src/support/logger.ts';
import { checkDirectory } from '../../src/tools/check/check.ts';
import { checkOffline } from '../../src/tools/check/index.ts';
import { publish, range, until } from '../support/amqp.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { MemoryObjects } from '../support/memory-objects.ts';
import { Random } from '../support/random.ts';
import { temporaryDirectory } from '../support/serve.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';
import { DATA, newDisk, OwnClock, payloads, startRig } from './rig.ts';
import { DELAY_MS, Sample, SAMPLE_DATE } from './sample.ts';

const NEWEST = 2;
const folderOf = (format) => `test/faults/format-${format}`;
/** Written by 0.1.0, whose compaction has copied the oldest messages of queues a, b and c behind their newer messages. */
const REORDERED = 'test/faults/format-1-reordered';
const SEED = Number(process.env.SEED ?? 1);
const ROUNDS = Number(process.env.ROUNDS ?? 8);
const OBJECTS = 'archive.objects';
const ARCHIVING_MINUTE = 7;
const PARTS = ['compacted', 'checkpointed', 'replayed'];

/** Three samples: one that has been sealed, one that a checkpoint describes, and one that a crash left to replay. */
async function writeSample(t, directory) {
  const [disk, objectStore] = [newDisk(1), new MemoryObjects()];
  const start = (minutes, speed, sizes) =>
    startRig(t, {
      disk,
      objectStore: minutes === ARCHIVING_MINUTE ? objectStore : undefined,
      sizes,
      segmentBytes: 4096,
      clock: new OwnClock(speed, SAMPLE_DATE + minutes * 60_000),
    });
  let rig = await start(0, 1);
  await new Sample(rig, 'compacted').write();
  await new Sample(rig, 'compacted').writeTransactions();
  await new Sample(rig, 'compacted').writeShovel();
  await rig.stop();

  rig = await start(5, 5, SMALL_SIZES);
  const channel = await rig.channel();
  await channel.assertQueue('waste');
  for (const index of range(12)) {
    await publish(channel, '', 'waste', ['x'.repeat(1000)]);
    await rig.http('PUT', 'global-parameters/waste', { value: String(index).padEnd(4000) });
  }
  await rig.http('DELETE', 'global-parameters/waste');
  await channel.deleteQueue('waste');
  const has = (file) => disk.files(DATA).has(`${DATA}/${file}`);
  await until(() => !has('messages/0000000000000000.segment') && has('topology/journal.bookmark'));
  const store = rig.server.broker.storage.store('messages');
  await store.erase();
  await new Sample(rig, 'compacted').writeHistory(() => store.erase());
  const parts = [...store.manifest.segments].flatMap((segment) => segment.parts);
  const kinds = new Set(parts.map(({ segment, isIndexed }) => `${segment.isOfOneLog} ${isIndexed}`));
  assert.deepEqual([kinds.size, parts.some(({ weight, bytes }) => weight < bytes)], [4, true]);
  await rig.stop();

  rig = await start(ARCHIVING_MINUTE, 5, {
    ...SMALL_SIZES,
    sealedBytes: 1 << 20,
    coldAfterMs: 1e9,
    mostRuns: 1e9,
  });
  await new Sample(rig, 'compacted').writeCompactedAndArchived();
  await rig.stop();

  rig = await start(10, 1);
  await new Sample(rig, 'checkpointed').write();
  await new Sample(rig, 'checkpointed').writeTransactions();
  await rig.stop();
  rig = await start(15, 1);
  await new Sample(rig, 'replayed').write();
  await new Sample(rig, 'replayed').writeTransactions();
  disk.killProcess();
  await rig.kill();

  rmSync(directory, { recursive: true, force: true });
  for (const [path, bytes] of disk.files(DATA)) {
    const target = join(directory, relative(DATA, path));
    mkdirSync(dirname(target), { recursive: true });
    writeFileSync(target, bytes);
  }
  const objects = Array.from(objectStore.objects, ([key, bytes]) => [key, bytes.toString('base64')]);
  writeFileSync(join(directory, OBJECTS), JSON.stringify(objects));
}

/** `source` is the sample's own folder, which has its archive. */
async function verifySample(t, format, place, source = folderOf(format)) {
  const objectStore = format > 1 ? new MemoryObjects() : undefined;
  for (const [key, text] of objectStore ? JSON.parse(readFileSync(join(source, OBJECTS), 'utf8')) : [])
    objectStore.objects.set(key, Buffer.from(text, 'base64'));
  const startAt = (ms) =>
    startRig(t, { ...place, objectStore, clock: new OwnClock(1, SAMPLE_DATE + 20 * 60_000 + ms) });
  let rig = await startAt(0);
  for (const name of PARTS) await new Sample(rig, name).verify();
  await new Sample(rig, 'compacted').verifyShovel();
  if (format > 1) await new Sample(rig, 'compacted').verifyHistory();
  if (format > 1) for (const name of PARTS) await new Sample(rig, name).verifyTransactions();
  await rig.stop();
  rig = await startAt(DELAY_MS);
  for (const name of PARTS) await new Sample(rig, name).verifyDelayed();
  await rig.stop();
}

test('what this version writes, it opens whole', async (t) => {
  const directory = temporaryDirectory();
  await writeSample(t, directory);
  if (process.env.WRITE_SAMPLE) {
    rmSync(folderOf(NEWEST), { recursive: true, force: true });
    cpSync(directory, folderOf(NEWEST), { recursive: true });
  }
  await verifySample(t, NEWEST, { dataDir: directory }, directory);
});

for (let format = 1; format <= NEWEST; format++) {
  test(`a directory in format ${format} opens whole`, async (t) => {
    const dataDir = temporaryDirectory();
    cpSync(folderOf(format), dataDir, { recursive: true });
    await verifySample(t, format, { dataDir });
  });

  test(`a directory in format ${format} is sound, and a salvage of it is whole`, async (t) => {
    const dataDir = temporaryDirectory();
    assert.deepEqual((await checkOffline(folderOf(format), { salvageTo: dataDir })).damage, []);
    await verifySample(t, format, { dataDir });
  });
}

function diskInFormat1(seed, folder = folderOf(1)) {
  const disk = newDisk(seed);
  for (const name of readdirSync(folder, { recursive: true })) {
    const path = join(folder, name);
    if (statSync(path).isFile()) disk.put(join(DATA, name), readFileSync(path));
  }
  return disk;
}

/** Opens storage with every log that is there, runs `work`, and stops. */
async function withStorage(disk, work) {
  const context = new StorageContext(new ManualClock(), SILENT, () => {}, SMALL_SIZES);
  const storage = await Storage.open(new FileVolume(disk.mount(), DATA, SILENT, 2048), context);
  try {
    for (const id of Array.from(storage.store('messages').logs.keys())) await storage.resumeLog(id, 'all');
    for (const { log } of storage.topology.values())
      if (log) await storage.resumeLog(log.id, 'all', log.journal);
    await storage.begin();
    return await work(storage);
  } finally {
    await storage.close();
  }
}

/** Each log's cursors, and the messages that it keeps. */
async function contentsOf({ stores }) {
  const contents = {};
  for (const log of [...stores].flatMap(({ logs }) => [...logs.values()])) {
    const cursors = [log.retained, ...log.namedCursors].map(({ name, unacked }) => [
      name,
      ...unacked.ranges(log.end),
    ]);
    const [reader, messages] = [new LogReader(log), []];
    for (const offset of range(log.end).filter((each) => log.keeps(each))) {
      while (!reader.seek(offset)) await reader.load(offset);
      messages.push([offset, reader.arrivedAt, reader.bytes.toString('hex', reader.start, reader.end)]);
    }
    contents[log.id] = { end: log.end, cursors, messages };
  }
  return contents;
}

/** Gives the count of the disk's operations, which goes on until the power is cut at operation number `cutAt`. */
function planPowerCut(disk, cutAt) {
  const count = { operations: 0 };
  disk.beforeOperation = () => {
    if (count.operations++ === cutAt) disk.cutPower();
  };
  return count;
}

/** Seals every message, unless the power is cut first. Gives the number of the disk's operations. */
async function seal(disk, cutAt) {
  const count = planPowerCut(disk, cutAt);
  await withStorage(disk, (storage) => storage.erase()).catch((error) =>
    assert.ok(count.operations > cutAt, error),
  );
  disk.beforeOperation = undefined;
  return count.operations;
}

/** Gives the last round's disk, with every message sealed. */
async function sealAcrossPowerCuts(folder) {
  const expected = await withStorage(diskInFormat1(1, folder), contentsOf);
  const operations = await seal(diskInFormat1(1, folder), Infinity);
  let disk;
  for (let seed = SEED; seed < SEED + ROUNDS; seed++) {
    const random = new Random(seed);
    disk = diskInFormat1(seed, folder);
    const originals = disk.files(DATA);
    // The shared journal comes first, and has the copies that format 1's compaction made.
    for (const share of [1 / 2, 1]) await seal(disk, random.below(Math.ceil(share * operations)));
    for (const [path, bytes] of disk.files(DATA))
      if (path.endsWith('.segment') && bytes.readUInt32BE(8) === 1)
        assert.ok(
          bytes.equals(originals.get(path).subarray(0, bytes.length)),
          `SEED=${seed}: ${path} has grown`,
        );
    assert.deepEqual((await checkDirectory(disk.mount(), DATA)).damage, [], `SEED=${seed}`);
    assert.deepEqual(await withStorage(disk, contentsOf), expected, `SEED=${seed}`);
  }
  await seal(disk, Infinity);
  const runsOf = ({ logs }) => [...logs.values()].flatMap(({ index }) => [...index.runs]);
  assert.deepEqual(await withStorage(disk, ({ stores }) => [...stores].flatMap(runsOf)), []);
  return disk;
}

test('format 1 is sealed whole, wherever the power is cut', async (t) => {
  await verifySample(t, 1, { disk: await sealAcrossPowerCuts(folderOf(1)) });
});

test('messages that format 1 left out of order are sealed, and salvaged, in order', async (t) => {
  const salvaged = diskInFormat1(1, REORDERED);
  salvaged.put('/copy/lock', Buffer.alloc(0));
  await checkDirectory(salvaged.mount(), DATA, {
    salvageTo: '/copy',
    sizes: { ...SMALL_SIZES, sealedBytes: 2048 },
  });
  for (const place of [{ disk: await sealAcrossPowerCuts(REORDERED) }, { disk: salvaged, root: '/copy' }]) {
    const rig = await startRig(t, place);
    const odd = range(30, (index) => `<${2 * index + 1}>`.padEnd(80, '.'));
    assert.deepEqual(payloads(await rig.browse('b')), odd);
  }
});

/** Deletes a stream, as a broker does, and gives its journal's name. */
function deleteStream(storage) {
  const key = JSON.stringify(['queue', 'sample/compacted', 'events']);
  const { journal, id } = storage.topology.get(key).log;
  storage.topology.delete(key);
  storage.dropLog(storage.store(journal).logs.get(id));
  return journal;
}

const foldersOf = (disk) => disk.mount().list(DATA);

test("a format-1 stream's folder goes with the stream, or else at the start after a power cut", async () => {
  const untouched = diskInFormat1(1);
  const expected = await withStorage(untouched, contentsOf);
  const journal = await withStorage(untouched, async (storage) => {
    const name = deleteStream(storage);
    await until(async () => !(await foldersOf(untouched)).includes(name));
    return name;
  });
  const id = journal.slice('log-'.length);
  const outcomes = new Set();
  for (let cutAt = 0; cutAt < 24; cutAt += 3) {
    const disk = diskInFormat1(SEED + cutAt);
    await withStorage(disk, (storage) => {
      planPowerCut(disk, cutAt);
      deleteStream(storage);
    }).catch(() => {});
    disk.beforeOperation = undefined;
    const { [id]: stream } = await withStorage(disk, contentsOf);
    if (stream !== undefined) assert.deepEqual(stream, expected[id]);
    assert.equal((await foldersOf(disk)).includes(journal), stream !== undefined, `cut at ${cutAt}`);
    outcomes.add(stream === undefined);
  }
  assert.equal(outcomes.size, 2);
});

test('even an empty file in format 1 is not appended to', async () => {
  const disk = diskInFormat1(1);
  const path = `${DATA}/log-58/0000000000000000.segment`;
  const versionAndSize = () => [
    disk.files(DATA).get(path).readUInt32BE(8),
    disk.files(DATA).get(path).length > 40,
  ];
  assert.deepEqual(versionAndSize(), [1, false]);
  await withStorage(disk, () => {});
  assert.deepEqual(versionAndSize(), [2, true]);
});

test("a format-1 stream's missing journal is reported by the stream's name", async () => {
  const disk = diskInFormat1(1);
  disk.put(`${DATA}/log-16`, undefined);
  const { lost } = await checkDirectory(disk.mount(), DATA);
  assert.deepEqual(
    lost.map(({ kind, name, mayLackFrom }) => [kind, name, mayLackFrom]),
    [['stream', 'events', 0]],
  );
});

test('a format-1 stream that is deleted during a stop does not fail the stop, and is gone after the next start', async () => {
  const disk = diskInFormat1(1);
  let journal;
  await withStorage(disk, (storage) => {
    disk.beforeOperation = async (name, path) => {
      if (name !== 'open' || !path.includes('/log-') || !path.includes('journal.bookmark')) return;
      disk.beforeOperation = undefined;
      journal = deleteStream(storage);
      // Long enough for a removal to overtake the checkpoint.
      for (let turn = 0; turn < 200; turn++) await nextTurn();
    };
  });
  await withStorage(disk, () => {});
  assert.deepEqual([typeof journal, (await foldersOf(disk)).includes(journal)], ['string', false]);
});
