import assert from 'node:assert/strict';
import { test } from 'node:test';
import { ForwardBatch } from '../../src/cluster/forwarding/batch.ts';
import { storeForwarded } from '../../src/cluster/forwarding/forwarded.ts';
import { AmqpMessage } from '../../src/protocols/amqp091/format/amqp-message.ts';
import { MESSAGE_HEADER_SIZE } from '../../src/storage/log/records.ts';
import { bodies, drain } from '../support/amqp.ts';
import { Site } from '../support/site.ts';

test('a batch that is sent again is stored once, and gets the answer that it got before', async (t) => {
  const site = await Site.open(t);
  const channel = await site.channel();
  await channel.assertQueue('small', { arguments: { 'x-max-length': 3, 'x-overflow': 'reject-publish' } });
  const { address, log } = site.vhost.queues.get('small');
  const send = (sequence, contents) => {
    const batch = new ForwardBatch(sequence, 0);
    for (const body of contents) batch.add(0, new AmqpMessage().copy({ body: Buffer.from(body) }));
    const forward = { ...address, sender: 'other', sequence, oldestAwaited: 1, sets: [[address.id]] };
    return storeForwarded(site.broker, log.store, forward, batch.writer.view());
  };
  for (let round = 0; round < 2; round++) {
    assert.deepEqual(await send(1, ['a', 'b']), []);
    assert.deepEqual(await send(2, ['c', 'd', 'e']), [[1, 3, [address.id]]]);
  }
  assert.deepEqual(bodies(await drain(channel, 'small')), ['a', 'b', 'c']);
});

test('a batch for a deleted queue is answered only once the delete is durable', async (t) => {
  const site = await Site.open(t);
  await (await site.channel()).assertQueue('doomed');
  const queue = site.vhost.queues.get('doomed');
  const { address, log } = queue;
  const batch = new ForwardBatch(1, 0);
  batch.add(0, new AmqpMessage().copy({ body: Buffer.from('a') }));
  const forward = { ...address, sender: 'other', sequence: 1, oldestAwaited: 1, sets: [[address.id]] };
  queue.delete({ ifUnused: false, ifEmpty: false }).catch(() => {});
  // Only microtasks pass, so the disk has had no turn.
  while (site.vhost.queues.get('doomed') !== undefined) await Promise.resolve();
  await storeForwarded(site.broker, log.store, forward, batch.writer.view());
  await site.crash();
  assert.equal(site.vhost.queues.get('doomed'), undefined);
});

test('a batch with a message of an unknown format is refused by name', async (t) => {
  const site = await Site.open(t);
  await (await site.channel()).assertQueue('later');
  const { address, log } = site.vhost.queues.get('later');
  const batch = new ForwardBatch(1, 0);
  batch.add(0, new AmqpMessage().copy({ body: Buffer.from('a') }));
  const bytes = batch.writer.view();
  bytes[MESSAGE_HEADER_SIZE] = 77;
  const forward = { ...address, sender: 'other', sequence: 1, oldestAwaited: 1, sets: [[address.id]] };
  await assert.rejects(storeForwarded(site.broker, log.store, forward, bytes), /unknown format 77/);
  assert.equal(log.end, 0);
});
