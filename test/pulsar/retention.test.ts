import assert from 'node:assert/strict';
import { test } from 'node:test';
import { range } from '../support/amqp.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { entryOf } from '../support/raw-pulsar.ts';
import { Site } from '../support/site.ts';

const MINUTE = 60_000;
const DAY = 24 * 60 * MINUTE;

/** A topic with four messages. With `acks`, it has a subscription that has acked those. */
async function open(t, acks) {
  const clock = new ManualClock();
  const site = await Site.open(t, { clock, inMemory: true });
  const client = await site.pulsar();
  const producer = await client.producer('t');
  for (const index of range(4)) await producer.send(entryOf(String(index)));
  if (acks !== undefined) {
    const consumer = await client.consumer('t');
    await consumer.ack((await consumer.take(4)).filter((_, index) => acks.includes(index)));
  }
  const keptAfter = async (ms) => {
    for (const _ of range(100)) {
      await clock.settle();
      clock.advance(ms / 100);
    }
    await clock.settle();
    return site.vhost.queues.get('t').messageCount;
  };
  return { site, client, keptAfter };
}

test('acked messages stay for an hour, and an unacked one for ever', async (t) => {
  const { keptAfter } = await open(t, [0, 1, 3]);
  assert.deepEqual(
    [await keptAfter(59 * MINUTE), await keptAfter(5 * MINUTE), await keptAfter(400 * DAY)],
    [4, 2, 2],
  );
});

test('the slowest subscription decides', async (t) => {
  const { client, keptAfter } = await open(t, range(4));
  const slow = await client.consumer('t', { subscription: 'slow' });
  assert.equal(await keptAfter(10 * DAY), 4);
  await slow.ack(await slow.take(4));
  assert.deepEqual([await keptAfter(59 * MINUTE), await keptAfter(5 * MINUTE)], [4, 0]);
});

test('a topic with no subscription keeps messages for three days, whatever readers it has', async (t) => {
  const { client, keptAfter } = await open(t);
  await client.consumer('t', { isDurable: false, permits: 0 });
  assert.deepEqual([await keptAfter(3 * DAY - MINUTE), await keptAfter(5 * MINUTE)], [4, 0]);
});

test("a stream's explicit limit wins in both directions", async (t) => {
  const { site, keptAfter } = await open(t, [0, 1]);
  await site.vhost.policies.set(
    { name: 'p', pattern: '', applyTo: 'streams', priority: 0, definition: { 'max-age': '7D' } },
    false,
  );
  assert.deepEqual([await keptAfter(6 * DAY), await keptAfter(2 * DAY)], [4, 0]);
});

test("a topic's retention goes before its namespace's, and neither takes a backlog", async (t) => {
  const { site, keptAfter } = await open(t, [0, 1]);
  const retain = (path, minutes) =>
    site.admin('POST', `${path}/retention`, {
      body: { retentionTimeInMinutes: minutes, retentionSizeInMB: -1 },
    });
  await retain('persistent/public/default/t', -1);
  await retain('namespaces/public/default', 5);
  assert.equal(await keptAfter(10 * DAY), 4);
  await site.admin('DELETE', 'persistent/public/default/t/retention');
  assert.equal(await keptAfter(7 * MINUTE), 2);
});
