import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Client, described, errorOf, texts } from '../support/amqp10.ts';
import { threeNodes } from './three-nodes.ts';

test('links to queues on another node drain, annotate and filter, and outlast a move', async (t) => {
  const [a, b, c] = await threeNodes(t);
  await b.declare('work', 'quorum');
  await b.declare('events', 'stream');
  const client = await Client.open(t, a.server.amqpUrl);
  const [work, events] = [await client.sender('/queues/work'), await client.sender('/queues/events')];
  const emit = (total) => events.publish({ durable: true, application_properties: { total }, body: total });
  const filter = {
    offset: described('rabbitmq:stream-offset-spec', 'first'),
    'sql-filter': described('amqp:sql-filter', 'total > 10'),
  };
  const reader = await client.receiver({ address: '/queues/events', filter }, { credit: 0 });
  const worker = await client.receiver('/queues/work', { credit: 0 });
  assert.deepEqual(await worker.rest(), []);
  await Promise.all([emit(5), emit(50), work.publish('order')]);
  assert.deepEqual(texts(await reader.rest()), ['50']);
  const [{ delivery }] = await worker.rest();
  delivery.modified({ delivery_failed: true, message_annotations: { 'x-error': 'timeout' } });
  worker.add_credit(1);
  await worker.take(1);
  // Its sync covers the outcome.
  await work.publish('later');

  await b.stop();
  await Promise.all([emit(6), emit(60)]);
  assert.deepEqual(texts(await reader.rest()), ['60']);
  const again = await worker.rest();
  assert.deepEqual(texts(again), ['order', 'later']);
  assert.equal(again[0].message.message_annotations['x-error'], 'timeout');
  await c.channel.deleteQueue('work');
  for (const link of [work, worker]) assert.match((await errorOf(link)).message, /resource-deleted/);
});
