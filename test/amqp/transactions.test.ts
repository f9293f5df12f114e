import assert from 'node:assert/strict';
import { test } from 'node:test';
import { consume, openTransactional, uniqueName, until } from '../support/amqp.ts';
import { forEachQueueType, rawChannel, setUp } from './fixture.ts';

/** A queue, and a transactional channel that has taken the messages that it held. */
async function transaction(t, type, taken = []) {
  const fixture = await setUp(t, type);
  const queue = await fixture.newQueue(taken);
  const tx = await rawChannel(t);
  await tx.call('tx.select');
  for (const _ of taken) await tx.call('basic.get', { queue });
  return { ...fixture, queue, tx };
}

forEachQueueType((type) => {
  test('publishes take effect at commit, in order, and are not confirmed', async (t) => {
    const { queue, tx, contents } = await transaction(t, type);
    for (const batch of [['a', 'b'], [], ['c']]) {
      for (const body of batch) tx.publish({ routingKey: queue }, body);
      await tx.call('tx.select');
      assert.deepEqual(await contents(queue), []);
      await tx.call('tx.commit');
      assert.deepEqual(await contents(queue), batch);
    }
    assert.deepEqual(tx.inbox, []);
  });

  test('rollback drops publishes, and the next transaction starts clean', async (t) => {
    const { queue, tx, contents } = await transaction(t, type);
    tx.publish({ routingKey: queue }, 'dropped');
    await tx.call('tx.rollback');
    tx.publish({ routingKey: queue }, 'kept');
    await tx.call('tx.commit');
    assert.deepEqual(await contents(queue), ['kept']);
  });

  test('closing the channel undoes the publishes and acks since the last commit', async (t) => {
    const { queue, tx, contents, untilReady } = await transaction(t, type, ['a', 'b']);
    tx.send('basic.ack', { deliveryTag: 1 });
    await tx.call('tx.commit');
    tx.send('basic.ack', { deliveryTag: 2 });
    tx.publish({ routingKey: queue }, 'dropped');
    await tx.call('channel.close');
    await untilReady(queue, 1);
    assert.deepEqual(await contents(queue), ['b']);
  });

  test('rollback makes acked messages unacked, and does not requeue them', async (t) => {
    const { queue, tx, contents, untilReady } = await transaction(t, type, ['a', 'b']);
    tx.send('basic.ack', { deliveryTag: 2, multiple: true });
    await tx.call('tx.rollback');
    assert.deepEqual(await contents(queue), []);
    tx.send('basic.ack', { deliveryTag: 1 });
    await tx.call('tx.commit');
    await tx.call('channel.close');
    await untilReady(queue, 1);
    assert.deepEqual(await contents(queue), ['b']);
  });

  test('nack and reject take effect at commit', async (t) => {
    const { queue, tx, contents, untilReady } = await transaction(t, type, ['a', 'b']);
    tx.send('basic.reject', { deliveryTag: 1 });
    tx.send('basic.nack', { deliveryTag: 2, requeue: true });
    await tx.sync();
    assert.deepEqual(await contents(queue), []);
    await tx.call('tx.commit');
    await untilReady(queue, 1);
    assert.deepEqual(await contents(queue), ['b']);
  });

  test('an ack frees prefetch only at commit', async (t) => {
    const { channel, queue, tx, fill } = await transaction(t, type);
    await fill(queue, ['a', 'b']);
    await tx.call('basic.qos', { prefetchCount: 1 });
    await tx.call('basic.consume', { queue });
    tx.send('basic.ack', await tx.take('basic.deliver'));
    await tx.sync();
    assert.equal((await channel.checkQueue(queue)).messageCount, 1);
    await tx.call('tx.commit');
    assert.equal(String((await tx.take('basic.deliver')).content), 'b');
  });
});

test('an unroutable mandatory message is returned at commit', async (t) => {
  const { tx } = await transaction(t);
  tx.publish({ routingKey: uniqueName(), mandatory: true }, 'a');
  await tx.sync();
  assert.deepEqual(tx.inbox, []);
  tx.send('tx.commit');
  assert.equal((await tx.take('basic.return', 'tx.commit-ok')).replyCode, 312);
  await tx.take('tx.commit-ok');
});

test('a commit is rolled back if it acks a message that has passed its consumer timeout', async (t) => {
  const { connection, newQueue, contents, untilReady } = await setUp(t, 'quorum');
  const [source, sink] = [await newQueue(['a']), await newQueue()];
  const channel = await openTransactional(connection);
  const consumer = await consume(channel, source, { arguments: { 'x-consumer-timeout': 50 } });
  await until(() => consumer.cancelled);
  await assert.rejects(channel.passOn(consumer.messages[0], sink), /rolled back: .* consumer timeout/);
  await untilReady(source, 1);
  assert.deepEqual([await contents(source), await contents(sink)], [['a'], []]);
});

test('a second ack of one tag is refused before commit', async (t) => {
  const { tx } = await transaction(t, 'classic', ['a']);
  tx.send('basic.ack', { deliveryTag: 1 });
  await tx.refuses('basic.ack', { deliveryTag: 1 }, 406, 'unknown delivery tag 1');
});

for (const [mode, name, detail] of [
  [undefined, 'tx.commit', 'channel is not transactional'],
  [undefined, 'tx.rollback', 'channel is not transactional'],
  ['tx.select', 'confirm.select', 'cannot switch from tx to confirm mode'],
  ['confirm.select', 'tx.select', 'cannot switch from confirm to tx mode'],
] as const) {
  test(`${name}: ${detail}`, async (t) => {
    const channel = await rawChannel(t);
    if (mode) await channel.call(mode);
    await channel.refuses(name, {}, 406, detail);
  });
}
