// The machine's clock is set, forward or back, under a running broker.
import assert from 'node:assert/strict';
import { syncBuiltinESMExports } from 'node:module';
import os from 'node:os';
import { test } from 'node:test';
import { startBroker } from '../../src/index.ts';
import { SystemClock } from '../../src/server/system-clock.ts';
import { bodies, connect, consume, openChannel, publish, until } from '../support/amqp.ts';
import { entryOf } from '../support/raw-pulsar.ts';
import { temporaryDirectory } from '../support/serve.ts';
import { bearer } from '../support/site.ts';
import { payloads, QUORUM, startRig, STREAM } from './rig.ts';

const HOUR_MS = 3_600_000;
const YEAR_MS = 365 * 24 * HOUR_MS;

function jump(t, ms) {
  const now = Date.now;
  Date.now = () => now() + ms;
  t.after(() => (Date.now = realNow));
}
const realNow = Date.now;

/** Passes once the broker has run its timers for a second, which is longer than any of its rounds. */
async function letTimersRun(channel) {
  const { queue } = await channel.assertQueue('', { messageTtl: 1000 });
  await publish(channel, '', queue, ['tick']);
  await until(async () => (await channel.checkQueue(queue)).messageCount === 0);
}

for (const [direction, ms] of Object.entries({ forward: YEAR_MS, back: -YEAR_MS })) {
  test(`after a jump ${direction}, nothing expires early and nothing short waits long`, async (t) => {
    const rig = await startRig(t);
    const channel = await rig.channel();
    await channel.assertQueue('lasting', { messageTtl: HOUR_MS, expires: HOUR_MS });
    await channel.assertQueue('stream', { arguments: { ...STREAM.arguments, 'x-max-age': '1h' } });
    await channel.assertQueue('unacked', QUORUM);
    await channel.assertQueue('due');
    await channel.assertExchange('later', 'x-delayed-message', { arguments: { 'x-delayed-type': 'fanout' } });
    await channel.bindQueue('due', 'later', '');
    const worker = await consume(channel, 'unacked');
    const sendAll = async (body) => {
      for (const key of ['lasting', 'stream', 'unacked']) await publish(channel, '', key, [body]);
      await publish(channel, 'amq.direct', 'nowhere', [body]);
      await publish(channel, 'later', '', ['in an hour'], { headers: { 'x-delay': HOUR_MS } });
      await publish(channel, 'later', '', [body], { headers: { 'x-delay': 500 } });
    };
    await sendAll('before');
    jump(t, ms);
    await sendAll('after');
    await letTimersRun(channel);

    for (const queue of ['lasting', 'stream', 'due'])
      assert.deepEqual(payloads(await rig.browse(queue)), ['before', 'after'], queue);
    assert.deepEqual(payloads(await rig.held('exchange=amq.direct')), ['before', 'after']);
    assert.deepEqual([bodies(worker.messages), worker.cancelled], [['before', 'after'], false]);
    const warnings = rig.log.filter(({ message }) => message.includes('clock has jumped'));
    assert.deepEqual(
      warnings.map(({ seconds }) => seconds),
      [ms / 1000],
    );
  });

  test(`after a jump ${direction}, the dates that clients give go by the machine's clock`, async (t) => {
    const rig = await startRig(t);
    const tokenFor = async (expiresInSeconds) =>
      (await rig.http('POST', 'keyway/users/guest/token', { expiresInSeconds })).token;
    const old = await tokenFor(3600);
    const channel = await rig.channel();
    await channel.assertQueue('events', STREAM);
    await publish(channel, '', 'events', ['before']);
    await letTimersRun(channel);
    jump(t, ms);
    assert.equal((await rig.pulsar(bearer(old))).greeting.command, ms > 0 ? 'error' : 'connected');

    const client = await rig.pulsar(bearer(await tokenFor(3600)));
    const position = new Date(Date.now() - 500).toISOString();
    const [producer, consumer] = [
      await client.producer('events'),
      await client.consumer('events', { type: 'Shared' }),
    ];
    await producer.send(entryOf('in an hour', { deliverAt: Date.now() + HOUR_MS }));
    await producer.send(entryOf('soon', { deliverAt: Date.now() + 200 }));
    assert.deepEqual(
      (await consumer.take(2)).flatMap((entry) => entry.bodies),
      ['before', 'soon'],
    );
    assert.deepEqual(
      await rig.http('POST', 'keyway/queues/%2F/events/subscriptions/sub/seek', { position }),
      { offset: 1 },
    );
  });
}

test('a restart after a jump forward ages no message, and the time of the stop still counts', async (t) => {
  const dataDir = temporaryDirectory();
  const run = async (use) => {
    const broker = await startBroker({ dataDir });
    try {
      await use(await openChannel(await connect(t, broker.amqpUrl)));
    } finally {
      await broker.close();
    }
  };
  const expectBodies = (expected) => async (channel) =>
    assert.deepEqual(bodies(await (await consume(channel, 'orders')).take(expected.length)), expected);
  await run(async (channel) => {
    await channel.assertQueue('orders', { messageTtl: HOUR_MS });
    await publish(channel, '', 'orders', ['before']);
    jump(t, YEAR_MS);
    await publish(channel, '', 'orders', ['after']);
  });
  await run(expectBodies(['before', 'after']));
  await run(expectBodies(['before', 'after']));
  jump(t, 2 * HOUR_MS);
  await run((channel) => publish(channel, '', 'orders', ['fresh']));
  await run(expectBodies(['fresh']));
});

test('the time that a machine slept has really passed', async (t) => {
  const rig = await startRig(t);
  const channel = await rig.channel();
  await channel.assertQueue('orders', { messageTtl: HOUR_MS });
  await publish(channel, '', 'orders', ['stale']);
  const { uptime } = os;
  os.uptime = () => uptime() + (2 * HOUR_MS) / 1000;
  syncBuiltinESMExports();
  t.after(() => (Object.assign(os, { uptime }), syncBuiltinESMExports()));
  jump(t, 2 * HOUR_MS);
  assert.equal(await channel.get('orders'), false);
});

test("a delay of several minutes, such as a transaction's timeout, is waited out in full", (t) => {
  t.mock.timers.enable({ apis: ['setTimeout', 'Date'], now: Date.now() });
  t.mock.method(performance, 'now', () => Date.now());
  const clock = new SystemClock();
  const ran = [];
  const pass = (seconds) => Array.from({ length: seconds }, () => t.mock.timers.tick(1000));
  clock.after(300_000, () => ran.push('due'));
  const cancel = clock.after(200_000, () => ran.push('cancelled'));
  pass(150);
  cancel();
  pass(149);
  assert.deepEqual(ran, []);
  pass(2);
  assert.deepEqual(ran, ['due']);
});
