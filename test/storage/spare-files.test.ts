// A journal writes over its trimmed files, and pads small appends, only while the disk has room to spare.
import assert from 'node:assert/strict';
import { constants, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { basename, join } from 'node:path';
import { test } from 'node:test';
import { REAL_DISK } from '../../src/storage/journal/file/disk.ts';
import { FileVolume } from '../../src/storage/journal/file/file-volume.ts';
import { SILENT } from '../../src/support/logger.ts';
import { temporaryDirectory } from '../support/serve.ts';
import { SimulatedDisk } from '../support/simulated-disk.ts';
import { smallVolume } from '../support/small-storage.ts';

const ROOMY = 2 ** 40;
const LARGE = 200_000;

/** A journal whose first segment, of `LARGE` bytes of `a`, has been trimmed. */
async function trimmed(beforeTrim = async () => {}) {
  const disk = new SimulatedDisk();
  const volume = new FileVolume(disk.mount(), '/', SILENT, LARGE / 2);
  const journal = await volume.open('j', false);
  await volume.reviewSpares(ROOMY, 0);
  const [start] = await journal.append([Buffer.alloc(LARGE, 'a')]);
  const [end] = await journal.append([Buffer.alloc(LARGE, 'b')]);
  const before = await beforeTrim(volume);
  await journal.trim(start, { from: start, to: end });
  const spares = () => [...disk.files('/j').keys()].filter((path) => path.endsWith('.spare'));
  return { disk, volume, journal, end, spares, before };
}

async function chunksFrom(journal, position) {
  const chunks = [];
  for await (const { bytes } of journal.scan(position)) chunks.push(String(bytes));
  return chunks;
}

test('a trimmed file becomes the next segment, and after a crash its old chunks are not read', async () => {
  const { disk, journal, end, spares } = await trimmed();
  const used = disk.usedBytes;
  await journal.append([Buffer.from('new')]);
  assert.deepEqual([spares(), disk.usedBytes], [[], used]);
  disk.cutPower();
  const warnings = [];
  const logger = { ...SILENT, warn: (_, text) => warnings.push(text) };
  assert.deepEqual(await chunksFrom(await smallVolume(disk, logger).open('j', true), end), ['new']);
  assert.deepEqual(warnings, []);
});

test('a clean stop leaves no trimmed bytes, in a spare file or at the end of a segment', async () => {
  for (const isReused of [false, true]) {
    const { disk, journal } = await trimmed();
    if (isReused) await journal.append([Buffer.from('new')]);
    await journal.close();
    assert.ok(![...disk.files('/j').values()].some((bytes) => bytes.includes('aaaaaaaa')));
  }
});

test('a spare file goes after a few seconds, when the disk has no surplus, and at the next start', async () => {
  for (const end of [
    ({ volume }) => volume.reviewSpares(ROOMY, 6000),
    ({ volume }) => volume.reviewSpares(0, 1),
    ({ disk }) => (disk.killProcess(), smallVolume(disk).open('j', true)),
  ]) {
    const scene = await trimmed();
    await scene.volume.reviewSpares(ROOMY, 1);
    assert.equal(scene.spares().length, 1);
    await end(scene);
    assert.deepEqual(scene.spares(), []);
  }
});

test('a file that a backup is reading is not written over', async () => {
  const { journal, before: snapshot } = await trimmed((volume) => volume.snapshot());
  await journal.append([Buffer.from('new')]);
  const parts = [];
  for await (const bytes of snapshot.files[0].read()) parts.push(bytes);
  assert.ok(Buffer.concat(parts).includes(Buffer.alloc(LARGE, 'a')));
});

test('small appends are padded only while the disk has a surplus', async () => {
  const sizeAfterAppends = async (surplus) => {
    const disk = new SimulatedDisk();
    const volume = smallVolume(disk);
    const journal = await volume.open('j', false);
    await volume.reviewSpares(surplus, 0);
    for (const text of ['one', 'two']) await journal.append([Buffer.from(text)]);
    return disk.files('/j').get('/j/0000000000000000.segment').length;
  };
  assert.deepEqual([await sizeAfterAppends(0), await sizeAfterAppends(ROOMY)], [70, 85]);
});

test('on Linux, the kernel syncs each write to a segment', async (t) => {
  const directory = temporaryDirectory();
  const journal = await new FileVolume(REAL_DISK, directory, SILENT).open('j', false);
  t.after(() => journal.close());
  await journal.append([Buffer.from('one')]);
  const path = join(directory, 'j/0000000000000000.segment');
  const file = await REAL_DISK.open(path, 'rs+');
  await file.close();
  assert.equal(file.syncsWrites, process.platform === 'linux');
  if (!file.syncsWrites) return;
  const [descriptor] = readdirSync('/proc/self/fd', { withFileTypes: true })
    .filter(({ name }) => {
      try {
        return basename(readlinkSync(`/proc/self/fd/${name}`)) === basename(path);
      } catch {
        return false;
      }
    })
    .map(({ name }) => name);
  const [, flags] = /^flags:\s*(\d+)/m.exec(readFileSync(`/proc/self/fdinfo/${descriptor}`, 'utf8'));
  assert.notEqual(Number.parseInt(flags, 8) & constants.O_DSYNC, 0);
});

test("a quiet journal's reused file is cut to its chunks once the disk has no surplus", async () => {
  const { disk, volume, journal, end } = await trimmed();
  await journal.append([Buffer.from('one')]);
  const used = disk.usedBytes;
  await Promise.all([
    volume.reviewSpares(0, 1),
    journal.append([Buffer.from('two')]),
    volume.reviewSpares(0, 2),
  ]);
  await volume.reviewSpares(0, 3);
  assert.ok(disk.usedBytes < used - 0.9 * LARGE);
  assert.deepEqual(await chunksFrom(journal, end), ['one', 'two']);
});

test('a spare file that cannot be made into a segment is removed', async () => {
  const { disk, journal, spares } = await trimmed();
  disk.beforeOperation = (name) => {
    if (name === 'open') throw Object.assign(new Error('too many open files'), { code: 'EMFILE' });
  };
  await assert.rejects(journal.append([Buffer.from('new')]), /too many open files/);
  assert.deepEqual(spares(), []);
});
