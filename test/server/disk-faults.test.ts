import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { Server } from '../../src/server/server.ts';
import { embeddedDefaults } from '../../src/server/settings.ts';
import { Deferred } from '../../src/support/async/deferred.ts';
import { bodies, connect, consume, drain, openChannel, publish, range, until } from '../support/amqp.ts';
import { SimulatedDisk } from '../support/simulated-disk.ts';
import { SMALL_SIZES, smallVolume } from '../support/small-storage.ts';

const QUORUM = { arguments: { 'x-queue-type': 'quorum' } };
const STREAM = { arguments: { 'x-queue-type': 'stream' } };

async function start(t, disk, settings = {}) {
  const server = await Server.start(
    { ...embeddedDefaults(), diskFreeLimit: 0, ...settings },
    { volume: smallVolume(disk), sizes: SMALL_SIZES },
  );
  t.after(() => server.close().catch(() => {}));
  const connection = await connect(t, server.amqpUrl);
  return { server, connection, channel: await openChannel(connection) };
}

async function restartAfterPowerCut(t, disk, server) {
  disk.cutPower();
  await server.close().catch(() => {});
  return start(t, disk);
}

const otherChannel = async (t, server) => openChannel(await connect(t, server.amqpUrl));

/** Publishes one persistent message. Its `answer` becomes `confirmed` or `failed`. */
function send(channel, exchange, key, body) {
  const sent = { answer: undefined };
  channel.publish(exchange, key, Buffer.from(body), { persistent: true }, (error) => {
    sent.answer = error ? 'failed' : 'confirmed';
  });
  return sent;
}

test('a confirm waits for the sync of the journal', async (t) => {
  const disk = new SimulatedDisk();
  const { channel } = await start(t, disk);
  for (const [name, options] of Object.entries({ classic: {}, stream: STREAM })) {
    await channel.assertQueue(name, options);
    await channel.bindQueue(name, 'amq.fanout', '');
  }
  const [syncing, release] = [new Deferred(), new Deferred()];
  disk.beforeOperation = (name, path) => {
    if (name !== 'sync' || !path.includes('messages')) return undefined;
    syncing.resolve();
    return release.promise;
  };
  const sent = send(channel, 'amq.fanout', '', 'one');
  await syncing.promise;
  for (let trips = 0; trips < 20; trips++) await channel.checkExchange('amq.fanout');
  const early = sent.answer;
  release.resolve();
  assert.deepEqual([early, await until(() => sent.answer)], [undefined, 'confirmed']);
});

test('a failed sync confirms nothing and stops the broker, which restarts with what it had confirmed', async (t) => {
  const disk = new SimulatedDisk();
  let { server, channel } = await start(t, disk);
  await channel.assertQueue('orders');
  await publish(channel, '', 'orders', ['before']);
  disk.failsNextSync = true;
  const sent = send(channel, '', 'orders', 'unsynced');
  await assert.rejects(server.stopped, /syncing \/messages\/.* failed/);
  assert.equal(await until(() => sent.answer), 'failed');

  // The page cache still shows what the disk never got. Building on that would leave a hole.
  disk.killProcess();
  ({ server, channel } = await start(t, disk));
  await publish(channel, '', 'orders', ['after']);
  ({ channel } = await restartAfterPowerCut(t, disk, server));
  assert.deepEqual(bodies(await drain(channel, 'orders')), ['before', 'after']);
});

test('a full disk blocks publishers while consumers go on, and nothing is lost once there is room', async (t) => {
  const disk = new SimulatedDisk();
  const { server, connection, channel } = await start(t, disk);
  await channel.assertQueue('orders', QUORUM);
  await publish(channel, '', 'orders', ['old']);
  disk.capacity = disk.usedBytes + 10;
  const sent = [send(channel, '', 'orders', 'torn')];
  assert.deepEqual(await once(connection, 'blocked'), ['low on disk']);
  sent.push(send(channel, '', 'orders', 'held'));

  const reader = await otherChannel(t, server);
  await reader.prefetch(1);
  const consumer = await consume(reader, 'orders');
  const [old] = await consumer.take(1);
  assert.deepEqual(bodies([old]), ['old']);
  await reader.cancel(consumer.tag);
  reader.ack(old);
  await reader.close();
  assert.ok(sent.every(({ answer }) => answer === undefined));

  disk.capacity = Infinity;
  await once(connection, 'unblocked');
  await until(() => sent.every(({ answer }) => answer === 'confirmed'));
  const restarted = await restartAfterPowerCut(t, disk, server);
  assert.deepEqual(bodies(await drain(restarted.channel, 'orders')), ['torn', 'held']);
});

test('deleting a stream frees a disk that it has filled', async (t) => {
  const disk = new SimulatedDisk();
  disk.capacity = 40_000;
  const { server, channel } = await start(t, disk, { diskFreeLimit: 20_000 });
  await channel.assertQueue('orders');
  await channel.assertQueue('events', STREAM);
  await publish(channel, '', 'events', ['x'.repeat(20_000)]);
  await until(() => server.broker.alarms.reason);
  await (await otherChannel(t, server)).deleteQueue('events');
  await until(() => disk.usedBytes < 20_000);
  await publish(channel, '', 'orders', ['one']);
  await server.close();
});

test('a broker that starts on a full disk lets consumers drain it', async (t) => {
  const disk = new SimulatedDisk();
  const first = await start(t, disk);
  await first.channel.assertQueue('orders');
  await publish(first.channel, '', 'orders', ['one']);
  disk.capacity = disk.usedBytes;
  const { channel } = await restartAfterPowerCut(t, disk, first.server);
  assert.deepEqual(bodies(await drain(channel, 'orders')), ['one']);
});

test('the disk alarm blocks publishers until consumers have freed some room', async (t) => {
  const disk = new SimulatedDisk();
  disk.capacity = 100_000;
  const { server, connection, channel } = await start(t, disk, { diskFreeLimit: 60_000 });
  await channel.assertQueue('orders');
  await publish(channel, '', 'orders', ['x'.repeat(50_000)]);
  await until(() => server.broker.alarms.reason);
  const sent = send(channel, '', 'orders', 'held');
  assert.deepEqual(await once(connection, 'blocked'), ['low on disk']);
  const unblocked = once(connection, 'unblocked');
  assert.equal((await drain(await otherChannel(t, server), 'orders')).length, 1);
  await unblocked;
  assert.equal(await until(() => sent.answer), 'confirmed');
});

test('the memory alarm blocks publishers while consumers go on', async (t) => {
  const memoryLimit = 2 ** 40;
  const { server, connection, channel } = await start(t, new SimulatedDisk(), { memoryLimit });
  await channel.assertQueue('orders');
  await publish(channel, '', 'orders', ['old']);
  const rss = t.mock.method(process.memoryUsage, 'rss', () => memoryLimit + 1);
  await until(() => server.broker.alarms.reason);
  const sent = send(channel, '', 'orders', 'held');
  assert.deepEqual(await once(connection, 'blocked'), ['low on memory']);
  assert.deepEqual(bodies(await drain(await otherChannel(t, server), 'orders')), ['old']);
  rss.mock.restore();
  await once(connection, 'unblocked');
  assert.equal(await until(() => sent.answer), 'confirmed');
});

test('an ack is durable a second later, with nothing else to prompt a write', async (t) => {
  const disk = new SimulatedDisk();
  const { server, channel } = await start(t, disk);
  await channel.assertQueue('orders');
  await publish(channel, '', 'orders', ['held', 'acked', 'waiting']);
  await channel.get('orders');
  channel.ack(await channel.get('orders'));
  await channel.checkQueue('orders');
  await sleep(1000);
  const restarted = await restartAfterPowerCut(t, disk, server);
  assert.deepEqual(bodies(await drain(restarted.channel, 'orders')), ['held', 'waiting']);
});

test('a few old messages do not pin the disk while much passes through another queue', async (t) => {
  const disk = new SimulatedDisk();
  const { server, channel } = await start(t, disk);
  await channel.assertQueue('idle');
  await channel.assertQueue('busy');
  const consumer = await consume(channel, 'busy', { noAck: true });
  const old = range(40, (index) => `old ${index}`);
  const traffic = range(25, () => 'x'.repeat(1000));
  let peak = 0;
  for (const body of old) {
    await publish(channel, '', 'idle', [body]);
    await publish(channel, '', 'busy', traffic);
    await consumer.take(traffic.length);
    peak = Math.max(peak, disk.usedBytes);
  }
  assert.ok(peak < 250_000, `a megabyte passed, and the disk held up to ${peak} bytes`);
  await until(() => disk.usedBytes < 60_000);
  const restarted = await restartAfterPowerCut(t, disk, server);
  assert.deepEqual(bodies(await drain(restarted.channel, 'idle')), old);
});

for (const [target, options] of Object.entries({ queue: QUORUM, stream: STREAM })) {
  test(`dead-lettering to a ${target} loses nothing in a power cut`, async (t) => {
    const all = range(40, (index) => String(index).padEnd(100));
    let cutsMidway = 0;
    for (let seed = 1; seed <= 10; seed++) {
      const disk = new SimulatedDisk(seed);
      const { server, channel } = await start(t, disk);
      await channel.assertQueue('dead', options);
      await channel.assertQueue('work', { deadLetterExchange: '', deadLetterRoutingKey: 'dead' });
      await publish(channel, '', 'work', all);
      let countdown = 2 * seed;
      disk.beforeOperation = () => countdown-- === 0 && disk.cutPower();
      const rejectAll = async () => {
        for (let message; (message = await channel.get('work'));) channel.reject(message, false);
      };
      await rejectAll().catch(() => {});
      disk.beforeOperation = undefined;

      const { channel: reader, server: restarted } = await restartAfterPowerCut(t, disk, server);
      const left = bodies(await drain(reader, 'work'));
      await publish(reader, '', 'dead', ['end']);
      await reader.prefetch(100);
      const from = target === 'stream' ? { arguments: { 'x-stream-offset': 'first' } } : {};
      const { messages } = await consume(reader, 'dead', from);
      await until(() => bodies(messages).includes('end'));
      const found = [...bodies(messages).slice(0, -1), ...left];
      // A stream has a journal of its own, so its copy can be durable before the ack is.
      assert.deepEqual(target === 'stream' ? [...new Set(found)] : found, all, `seed ${seed}`);
      if (left.length > 0 && messages.length > 1) cutsMidway++;
      await restarted.close();
    }
    assert.ok(cutsMidway > 0);
  });
}
