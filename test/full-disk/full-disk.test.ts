// A file system that really fills up: a small tmpfs in a mount namespace of the test's own. It needs Linux's unshare.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { appendFileSync, existsSync, rmSync, statfsSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { Clients, QUORUM, STREAM } from '../faults/rig.ts';
import { bodies, consume, drain, publish, range, until } from '../support/amqp.ts';
import { keyway, serve, temporaryDirectory } from '../support/serve.ts';

const MIB = 2 ** 20;
const PATIENCE_MS = 60_000;
const bodyOf = (index) => String(index).padEnd(MIB / 4, '.');

class SmallDisk {
  /** The mount lasts as long as a process that holds it, and is reached through that process's root. */
  static async mount(t) {
    const point = temporaryDirectory();
    const script = 'mount -t tmpfs -o size=64m tmpfs "$0" && echo mounted && exec cat';
    const holder = spawn('unshare', ['--map-root-user', '--mount', 'sh', '-c', script, point], {
      stdio: ['pipe', 'pipe', 'inherit'],
    });
    t.after(() => holder.stdin.end());
    const [said] = await Promise.race([once(holder.stdout, 'data'), once(holder, 'exit')]);
    assert.equal(String(said), 'mounted\n', 'cannot mount a tmpfs');
    const root = `/proc/${holder.pid}/root${point}`;
    return Object.assign(new SmallDisk(), { t, root, data: join(root, 'data') });
  }

  get freeBytes() {
    const { bavail, bsize } = statfsSync(this.root);
    return bavail * bsize;
  }

  async start(limit = '16MiB') {
    const run = await serve(this.t, ['--data-dir', this.data, '--disk-free-limit', limit]);
    const { amqp, pulsar, http } = run.ready;
    const clients = new Clients(this.t, { amqpUrl: amqp, pulsarUrl: pulsar, httpUrl: http });
    return Object.assign(clients, {
      run,
      hasAlarm: async () => (await clients.http('GET', 'nodes'))[0].disk_free_alarm,
    });
  }

  waitForBallast() {
    const path = join(this.data, 'ballast');
    return until(() => existsSync(path) && statSync(path).size === 8 * MIB, PATIENCE_MS);
  }

  /** As another program would, down to the last byte. A running broker may free a file meanwhile. */
  fill() {
    do {
      try {
        appendFileSync(join(this.root, 'other'), Buffer.alloc(this.freeBytes + 8192));
      } catch (error) {
        assert.equal(error.code, 'ENOSPC');
      }
    } while (this.freeBytes > 0);
  }
}

async function withBacklog(t, options) {
  const disk = await SmallDisk.mount(t);
  const broker = await disk.start();
  const channel = await broker.channel();
  await channel.assertQueue('small', QUORUM);
  await channel.assertQueue('large', options);
  for (const index of range(100)) {
    await publish(channel, '', 'large', [bodyOf(index)]);
    if (index % 25 === 0) await publish(channel, '', 'small', [`kept ${index}`]);
  }
  await disk.waitForBallast();
  return { disk, broker };
}

async function assertRecovers(disk, broker) {
  await until(async () => !(await broker.hasAlarm()), PATIENCE_MS);
  await publish(await broker.channel(), '', 'small', ['after']);
  await disk.waitForBallast();
  await broker.run.stop('SIGKILL');
  assert.equal(await keyway(disk.t, ['check', disk.data]).ended, 0);
  const channel = await (await disk.start()).channel();
  assert.deepEqual(bodies(await drain(channel, 'small')), [
    'kept 0',
    'kept 25',
    'kept 50',
    'kept 75',
    'after',
  ]);
}

for (const stop of [undefined, 'SIGTERM', 'SIGKILL']) {
  test(`consumers free a disk that another program has filled${stop ? `, after ${stop} and a start` : ''}`, async (t) => {
    const { disk, broker: first } = await withBacklog(t, QUORUM);
    let broker = first;
    disk.fill();
    if (stop !== undefined) {
      assert.equal(await broker.run.stop(stop), stop === 'SIGTERM' ? 0 : stop);
      disk.fill();
      broker = await disk.start();
    }
    await until(broker.hasAlarm);
    const channel = await broker.channel();
    await channel.prefetch(10);
    const consumer = await consume(channel, 'large');
    for (const index of range(100)) {
      const [message] = await consumer.take(1);
      assert.ok(String(message.content) === bodyOf(index));
      channel.ack(message);
    }
    await assertRecovers(disk, broker);
  });
}

test('a stream can be deleted from a disk that another program has filled', async (t) => {
  const { disk, broker } = await withBacklog(t, STREAM);
  for (let tries = 0; !broker.run.stdout.includes('the ballast is being used'); tries++) {
    assert.ok(tries < 5, 'the ballast is not used');
    disk.fill();
    await broker.http('PUT', 'global-parameters/padding', { value: String(tries).repeat(8192) });
  }
  await broker.http('DELETE', 'queues/%2F/large');
  await assertRecovers(disk, broker);
});

test('with no reserve at all, a write waits for room and is confirmed once there is some', async (t) => {
  const disk = await SmallDisk.mount(t);
  const broker = await disk.start('0');
  const channel = await broker.channel();
  await channel.assertQueue('orders');
  disk.fill();
  const confirmed = publish(channel, '', 'orders', [bodyOf(0)]);
  await until(() => broker.run.stdout.includes('waiting for room to write'));
  rmSync(join(disk.root, 'other'));
  await confirmed;
  await broker.run.stop('SIGKILL');
  assert.equal((await drain(await (await disk.start('0')).channel(), 'orders')).length, 1);
});
