import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Ballast } from '../../src/storage/journal/file/ballast.ts';
import { FileVolume } from '../../src/storage/journal/file/file-volume.ts';
import { SILENT } from '../../src/support/logger.ts';
import { publish, range, until } from '../support/amqp.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';
import { DATA, newDisk, OwnClock, startRig } from './rig.ts';

const KIB = 1024;

test('acks stay durable while another program takes every byte that comes free', async (t) => {
  const [disk, clock, reserveBytes] = [newDisk(1), new OwnClock(20), 2048 * KIB];
  const ballast = await Ballast.open(disk.mount(), DATA, { reserveBytes, clock, logger: SILENT });
  t.after(() => ballast.close());
  const rig = await startRig(t, {
    volume: new FileVolume(ballast.disk, DATA, SILENT),
    clock,
    diskFreeLimit: reserveBytes,
  });
  const channel = await rig.channel();
  await channel.assertQueue('orders');
  await publish(channel, '', 'orders', ['one', 'two']);
  await until(() => disk.usedBytes > reserveBytes / 2);
  for (const round of range(5)) {
    disk.capacity = disk.usedBytes;
    await channel.assertQueue(`declared ${round}`);
  }
  disk.capacity = disk.usedBytes;
  assert.equal((await channel.purgeQueue('orders')).messageCount, 2);
  disk.cutPower();
  await rig.kill();
  assert.deepEqual(await (await startRig(t, { disk })).browse('orders'), []);
});

test('compaction copies no more than there is room for', async (t) => {
  const [disk, clock] = [newDisk(1), new OwnClock(20)];
  const sizes = { ...SMALL_SIZES, sealedBytes: 1024 * KIB };
  const rig = await startRig(t, { disk, clock, sizes });
  const channel = await rig.channel();
  for (const name of ['kept', 'purged']) await channel.assertQueue(name);
  for (const _ of range(50)) {
    await publish(channel, '', 'kept', ['k'.repeat(800)]);
    await publish(channel, '', 'purged', ['p'.repeat(2400)]);
  }
  const full = disk.usedBytes;
  disk.capacity = full + 20 * KIB;
  await new Promise((resolve) => clock.after(2000, resolve));
  await channel.purgeQueue('purged');
  await until(() => disk.usedBytes < full * 0.6);
  assert.equal((await rig.browse('kept')).length, 50);
});
