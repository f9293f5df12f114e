// The broker's own writes on a disk that publishers have filled up to the alarm.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { bodies, consume, publish, range, until } from '../support/amqp.ts';
import { bodyFrame, headerFrame, methodFrame, RawConnection } from '../support/raw-amqp.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';
import { newDisk, OwnClock, QUORUM, startRig, STREAM } from './rig.ts';

const KIB = 1024;
const RESERVE = 64 * KIB;
const COUNT = 100;
const BODIES = range(COUNT, (index) => String(index).padEnd(900));
const PATIENCE_MS = 60_000;
const TO_DEAD = { 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': 'dead' };

async function start(t) {
  const [disk, clock] = [newDisk(1), new OwnClock(20)];
  const sizes = { ...SMALL_SIZES, checkpointEveryBytes: 64 * KIB, sealedBytes: 32 * KIB };
  const rig = await startRig(t, { disk, clock, sizes, segmentBytes: 8 * KIB, diskFreeLimit: RESERVE });
  const channel = await rig.channel();
  await channel.assertQueue('dead', QUORUM);
  const hasAlarm = async () => (await rig.http('GET', 'nodes'))[0].disk_free_alarm;
  // In small steps, so that on a busy machine the broker gets as many turns as on a quiet machine.
  const pass = async (ms) => {
    for (let left = ms; left > 0; left -= 100) await new Promise((resolve) => clock.after(100, resolve));
  };
  return Object.assign(rig, {
    disk,
    main: channel,
    hasAlarm,
    pass,
    count: async (queue) => (await rig.http('GET', `queues/%2F/${queue}`)).messages,
    async leaveFree(bytes) {
      // A low disk has the broker regroup mixed queues, which frees a little.
      do {
        disk.capacity = disk.usedBytes + bytes;
        await pass(sizes.coldAfterMs + 2000);
      } while (disk.capacity !== disk.usedBytes + bytes);
      await until(hasAlarm);
    },
    assertNeverFull: () => assert.ok(!rig.log.some(({ message }) => message === 'waiting for room to write')),
  });
}

async function fill(rig, order) {
  await rig.main.assertQueue('other', QUORUM);
  await rig.main.assertQueue('source', { arguments: { ...QUORUM.arguments, ...TO_DEAD } });
  for (const batch of order === 'mixed' ? BODIES.map((body) => [body]) : [BODIES])
    await Promise.all(['other', 'source'].map((queue) => publish(rig.main, '', queue, batch)));
}

async function take(rig, queue, count) {
  const { messages } = await consume(await rig.channel(), queue, { noAck: true });
  await until(() => messages.length === count, PATIENCE_MS);
  return bodies(messages);
}

const expire = (rig, queue) =>
  rig.http('PUT', `policies/%2F/${queue}`, { pattern: `^${queue}$`, definition: { 'message-ttl': 1 } });

const DISCARDS = {
  rejected: (rig) => rig.main.consume('source', (message) => rig.main.reject(message, false)),
  expired: (rig) => expire(rig, 'source'),
};

for (const [reason, order] of [
  ['rejected', 'mixed'],
  ['expired', 'one after the other'],
]) {
  test(`${reason} messages of queues filled ${order} are dead-lettered within the reserve`, async (t) => {
    const rig = await start(t);
    await fill(rig, order);
    await rig.leaveFree(RESERVE - KIB);
    await DISCARDS[reason](rig);
    await until(async () => (await rig.count('dead')) > COUNT / 10, PATIENCE_MS);
    assert.deepEqual(await take(rig, 'dead', COUNT), BODIES);
    assert.deepEqual(await take(rig, 'other', COUNT), BODIES);
    await until(async () => !(await rig.hasAlarm()), PATIENCE_MS);
    rig.assertNeverFull();
  });
}

test('with no room for copies, dead letters wait and are counted, and plain expiry frees room for them', async (t) => {
  const rig = await start(t);
  await fill(rig, 'mixed');
  await rig.leaveFree(RESERVE / 3);
  await expire(rig, 'source');
  await until(async () => (await rig.http('GET', 'queues/%2F/source')).messages_dlx === COUNT);
  assert.equal(await rig.count('dead'), 0);
  await expire(rig, 'other');
  await until(async () => (await rig.count('dead')) === COUNT, PATIENCE_MS);
  rig.assertNeverFull();
});

test('a purge takes the dead letters that wait for room', async (t) => {
  const rig = await start(t);
  await fill(rig, 'mixed');
  await rig.leaveFree(RESERVE / 3);
  await expire(rig, 'source');
  await until(async () => (await rig.http('GET', 'queues/%2F/source')).messages_dlx === COUNT);
  assert.equal((await rig.main.purgeQueue('source')).messageCount, COUNT);
  await until(async () => !(await rig.hasAlarm()), PATIENCE_MS);
  assert.deepEqual([await rig.count('source'), await rig.count('dead')], [0, 0]);
});

test('half-dead segments that had no room to be rewritten are freed once there is a little', async (t) => {
  const rig = await start(t);
  await fill(rig, 'mixed');
  await rig.leaveFree(RESERVE / 2);
  // Another program takes nearly all that is free, or is freed.
  const { disk } = rig;
  Object.defineProperty(disk, 'capacity', { get: () => disk.usedBytes + 4 * KIB, configurable: true });
  await rig.pass(2000);
  await rig.main.purgeQueue('source');
  await rig.pass(5000);
  Object.defineProperty(disk, 'capacity', { value: disk.usedBytes + RESERVE / 2 });
  await until(async () => !(await rig.hasAlarm()), PATIENCE_MS);
});

test('delayed messages come due within the reserve', async (t) => {
  const rig = await start(t);
  await rig.main.assertExchange('later', 'x-delayed-message', { arguments: { 'x-delayed-type': 'fanout' } });
  await rig.main.bindQueue('dead', 'later', '');
  await publish(rig.main, 'later', '', BODIES, { headers: { 'x-delay': 30_000 } });
  await rig.leaveFree(RESERVE - KIB);
  await until(async () => (await rig.count('dead')) > 0, PATIENCE_MS);
  await rig.pass(5000);
  assert.deepEqual(await take(rig, 'dead', COUNT), BODIES);
  rig.assertNeverFull();
});

test('a replay that finds no room stops, says so, and leaves the rest held', async (t) => {
  const rig = await start(t);
  await rig.main.assertQueue('source', QUORUM);
  await publish(rig.main, '', 'source', BODIES.slice(0, 5));
  await rig.main.consume('source', (message) => rig.main.reject(message, true));
  await until(async () => (await rig.held('reason=poison')).length === 5, PATIENCE_MS);
  await rig.main.close();
  await rig.pass(3000);
  await rig.leaveFree(RESERVE / 8);
  await assert.rejects(rig.http('POST', 'keyway/held/%2F/replay', { reason: 'poison' }), /low on disk/);
  assert.equal((await rig.held('reason=poison')).length + (await rig.count('source')), 5);
  rig.assertNeverFull();
});

test('draining a small queue behind a large one ends the alarm', async (t) => {
  const rig = await start(t);
  await rig.main.assertQueue('other', QUORUM);
  await publish(rig.main, '', 'other', range(4, () => BODIES).flat());
  await publish(rig.main, '', 'dead', BODIES.slice(0, 30));
  await rig.leaveFree(RESERVE - KIB);
  await take(rig, 'dead', 30);
  await until(async () => !(await rig.hasAlarm()), PATIENCE_MS);
});

test('streams that are each too small to trim give their room back once retention has emptied them', async (t) => {
  const rig = await start(t);
  for (const index of range(20)) {
    await rig.main.assertQueue(`s${index}`, STREAM);
    await publish(rig.main, '', `s${index}`, BODIES.slice(0, 4));
  }
  await rig.leaveFree(RESERVE / 2);
  await rig.http('PUT', 'policies/%2F/age', { pattern: '^s', definition: { 'max-age': '1s' } });
  await until(async () => !(await rig.hasAlarm()), PATIENCE_MS);
});

test('a transaction that is too large for the disk is refused whole', async (t) => {
  const rig = await start(t);
  rig.disk.capacity = rig.disk.usedBytes + 2 * RESERVE;
  await rig.pass(2000);
  const channel = await (await rig.connection()).createChannel();
  channel.on('error', () => {});
  await channel.rpc(0x5a000a, {}, 0x5a000b);
  for (const body of BODIES) channel.sendToQueue('dead', Buffer.from(body));
  await assert.rejects(channel.rpc(0x5a0014, {}, 0x5a0015), /too low on disk/);
  assert.equal(await rig.count('dead'), 0);
  rig.assertNeverFull();
});

test('large messages that began to arrive before the alarm do not overrun the reserve together', async (t) => {
  const rig = await start(t);
  rig.disk.capacity = rig.disk.usedBytes + 2 * RESERVE;
  await rig.pass(2000);
  const half = Buffer.alloc(4 * KIB);
  const publishers = await Promise.all(
    range(24, async () => {
      const connection = new RawConnection(t, rig.amqpUrl);
      await connection.open();
      await connection.openChannel(1);
      const method = methodFrame(1, 'basic.publish', { routingKey: 'dead' });
      connection.write(method, headerFrame(1, 2 * half.length), bodyFrame(1, half));
      return connection;
    }),
  );
  await rig.pass(2000);
  for (const connection of publishers) connection.write(bodyFrame(1, half));
  await until(rig.hasAlarm);
  await take(rig, 'dead', publishers.length);
  rig.assertNeverFull();
});
