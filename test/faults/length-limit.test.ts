// A limit in bytes that refuses newcomers is exact, even while the backlog is on the disk and has not been read.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { publish, range } from '../support/amqp.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';
import { newDisk, startRig } from './rig.ts';

const [BODY, WAITING, ROOM] = ['x'.repeat(100), 500, 3];
const LIMIT = { 'max-length-bytes': (WAITING + ROOM) * BODY.length, overflow: 'reject-publish' };
const setPolicy = (rig, definition) =>
  rig.http('PUT', 'policies/%2F/cap', { pattern: '^orders$', definition });

async function withBacklog(t) {
  const disk = newDisk(1);
  const start = () => startRig(t, { disk, sizes: SMALL_SIZES });
  const rig = await start();
  const channel = await rig.channel();
  await channel.assertQueue('orders');
  await channel.assertQueue('other');
  await publish(
    channel,
    '',
    'orders',
    range(WAITING, () => BODY),
  );
  return { disk, rig, start };
}

/** Reads take so long that a publisher comes first. */
function slowDown(disk) {
  disk.beforeOperation = (name) => name === 'read' && new Promise((resolve) => setTimeout(resolve, 10));
}

async function assertTakesWhatFits(channel) {
  const offer = () =>
    new Promise((resolve) =>
      channel.sendToQueue('orders', Buffer.from(BODY), {}, (error) => resolve(!error)),
    );
  assert.deepEqual(
    await Promise.all(range(10, offer)),
    range(10, (index) => index < ROOM),
  );
}

test('just after a restart', async (t) => {
  const { disk, rig, start } = await withBacklog(t);
  await setPolicy(rig, LIMIT);
  await rig.stop();
  slowDown(disk);
  await assertTakesWhatFits(await (await start()).channel());
});

for (const before of [{ 'max-length': 10_000 }, { 'max-length-bytes': 10 ** 9, dispatch: 'fair' }]) {
  test(`just after a policy that replaces ${Object.keys(before).join(' and ')}`, async (t) => {
    const { disk, rig } = await withBacklog(t);
    const channel = await rig.channel();
    await setPolicy(rig, before);
    slowDown(disk);
    await setPolicy(rig, LIMIT);
    await assertTakesWhatFits(channel);
  });
}

test('a backlog that cannot be read holds up no publisher', async (t) => {
  const { disk, rig } = await withBacklog(t);
  disk.beforeOperation = (name) => name === 'read' && Promise.reject(new Error('EIO'));
  await setPolicy(rig, LIMIT);
  await publish(await rig.channel(), '', 'other', ['one']);
  assert.equal((await rig.http('GET', 'queues/%2F/other')).messages, 1);
});

test('a queue that is deleted while it is measured holds up no publisher', async (t) => {
  const { disk, rig } = await withBacklog(t);
  slowDown(disk);
  await setPolicy(rig, LIMIT);
  await rig.http('DELETE', 'queues/%2F/orders');
  await publish(await rig.channel(), '', 'other', ['one']);
  assert.equal((await rig.http('GET', 'queues/%2F/other')).messages, 1);
});
