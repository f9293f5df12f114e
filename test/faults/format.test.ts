// Every later version must open test/faults/format-1 whole. Until a release, and for a new format's folder after it,
// WRITE_SAMPLE=1 node scripts/test.js faults/format writes it anew.
import assert from 'node:assert/strict';
import { cpSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { test } from 'node:test';
import { checkOffline } from '../../src/tools/check/index.ts';
import { publish, range, until } from '../support/amqp.ts';
import { temporaryDirectory } from '../support/serve.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';
import { DATA, newDisk, OwnClock, startRig } from './rig.ts';
import { DELAY_MS, Sample, SAMPLE_DATE } from './sample.ts';

const KEPT = 'test/faults/format-1';
const PARTS = ['compacted', 'checkpointed', 'replayed'];

/** Three samples: one that compaction has moved, one that a checkpoint describes, and one that a crash left to replay. */
async function writeSample(t, directory) {
  const disk = newDisk(1);
  const start = (minutes, speed, sizes) =>
    startRig(t, {
      disk,
      sizes,
      segmentBytes: 4096,
      clock: new OwnClock(speed, SAMPLE_DATE + minutes * 60_000),
    });
  let rig = await start(0, 1);
  await new Sample(rig, 'compacted').write();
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
  await rig.stop();

  rig = await start(10, 1);
  await new Sample(rig, 'checkpointed').write();
  await rig.stop();
  rig = await start(15, 1);
  await new Sample(rig, 'replayed').write();
  disk.killProcess();
  await rig.kill();

  rmSync(directory, { recursive: true, force: true });
  for (const [path, bytes] of disk.files(DATA)) {
    const target = join(directory, relative(DATA, path));
    mkdirSync(dirname(target), { recursive: true });
    writeFileSync(target, bytes);
  }
}

async function verifySample(t, dataDir) {
  const startAt = (ms) => startRig(t, { dataDir, clock: new OwnClock(1, SAMPLE_DATE + 20 * 60_000 + ms) });
  let rig = await startAt(0);
  for (const name of PARTS) await new Sample(rig, name).verify();
  await new Sample(rig, 'compacted').verifyShovel();
  await rig.stop();
  rig = await startAt(DELAY_MS);
  for (const name of PARTS) await new Sample(rig, name).verifyDelayed();
  await rig.stop();
}

test('what this version writes, it opens whole', async (t) => {
  const directory = temporaryDirectory();
  await writeSample(t, directory);
  if (process.env.WRITE_SAMPLE) {
    rmSync(KEPT, { recursive: true, force: true });
    cpSync(directory, KEPT, { recursive: true });
  }
  await verifySample(t, directory);
});

test('a directory in format 1 opens whole', async (t) => {
  const directory = temporaryDirectory();
  cpSync(KEPT, directory, { recursive: true });
  await verifySample(t, directory);
});

test('a directory in format 1 is sound, and a salvage of it is whole', async (t) => {
  const directory = temporaryDirectory();
  assert.deepEqual((await checkOffline(KEPT, { salvageTo: directory })).damage, []);
  await verifySample(t, directory);
});
