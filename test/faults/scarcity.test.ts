// Disk space and file descriptors that run short.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { bodies, consume, drain, publish, range, until } from '../support/amqp.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';
import { newDisk, OwnClock, startRig } from './rig.ts';

test("a fan-out's backlog does not keep the dead bytes around it, and is then left alone", async (t) => {
  const disk = newDisk(1);
  const sizes = { ...SMALL_SIZES, blockBytes: 4096, cacheBytes: 65_536 };
  const channel = await (await startRig(t, { disk, sizes, clock: new OwnClock(50), audit: false })).channel();
  const idle = range(30, (index) => `idle-${index}`);
  for (const queue of idle) {
    await channel.assertQueue(queue);
    await channel.bindQueue(queue, 'amq.fanout', '');
  }
  await channel.assertQueue('busy');
  await channel.consume('busy', () => {}, { noAck: true });
  const kept = range(100, (index) => String(index).padEnd(150));
  for (const body of kept)
    await Promise.all([
      publish(channel, 'amq.fanout', '', [body]),
      publish(channel, '', 'busy', ['x'.repeat(3500)]),
    ]);
  // The dead bodies are 350,000 bytes. What stays is mostly indexes, whose size depends on when the rewrites fall.
  await until(() => disk.usedBytes < 175_000);

  let writes = 0;
  disk.beforeOperation = (name) => void (writes += Number(name === 'write'));
  await until(async () => ((writes = 0), await sleep(100), writes === 0));
  assert.deepEqual(bodies(await drain(channel, idle[7])), kept);
});

test('a write waits while the process has no descriptor to open its file with', async (t) => {
  const disk = newDisk(1);
  const rig = await startRig(t, { disk });
  const channel = await rig.channel();
  await channel.assertQueue('s0');
  // The next append needs a new file.
  await publish(channel, '', 's0', ['x'.repeat(4096)]);
  let refusals = 0;
  disk.beforeOperation = (name, path) => {
    if (name === 'open' && path.includes('.segment') && refusals++ < 2)
      throw Object.assign(new Error('too many open files'), { code: 'EMFILE' });
  };
  await publish(channel, '', 's0', ['patient']);
  assert.ok(refusals > 2);
  assert.equal((await rig.browse('s0')).length, 2);
});

test('a consumer stays while the process has no descriptor to read its messages with', async (t) => {
  const disk = newDisk(1);
  const rig = await startRig(t, { disk, sizes: SMALL_SIZES, clock: new OwnClock(50), audit: false });
  const channel = await rig.channel();
  const sent = range(12, (index) => String(index).padEnd(1000));
  await channel.assertQueue('orders');
  await publish(channel, '', 'orders', sent);
  let refusals = 0;
  disk.beforeOperation = (name) => {
    if (name !== 'read') return;
    refusals++;
    throw Object.assign(new Error('too many open files'), { code: 'EMFILE' });
  };
  const consumer = await consume(channel, 'orders');
  await until(() => refusals > 10);
  assert.equal(rig.log.filter(({ message }) => message === 'cannot read messages').length, 1);
  disk.beforeOperation = undefined;
  assert.deepEqual(bodies(await consumer.take(sent.length)), sent);
});
