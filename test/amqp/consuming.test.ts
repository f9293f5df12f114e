import assert from 'node:assert/strict';
import { test } from 'node:test';
import { bodies, consume, drain, openChannel, range, until } from '../support/amqp.ts';
import { forEachQueueType, Q, rawChannel, setUp } from './fixture.ts';
import { assertRequeuedInPlace, REQUEUE_CAUSES } from './requeue.ts';

forEachQueueType((type) => {
  test('messages arrive in order, after consume-ok', async (t) => {
    const queue = await (await setUp(t, type)).newQueue(range(200, String));
    const channel = await rawChannel(t);
    channel.send('basic.consume', { queue, consumerTag: 'mine' });
    assert.equal((await channel.take('basic.consume-ok', 'basic.deliver')).name, 'basic.consume-ok');
    for (const index of range(200)) {
      const { consumerTag, deliveryTag, redelivered, exchange, routingKey, content } =
        await channel.take('basic.deliver');
      assert.deepEqual(
        [consumerTag, deliveryTag, redelivered, exchange, routingKey, String(content)],
        ['mine', index + 1, false, '', queue, String(index)],
      );
    }
  });

  test('delivery tags count from 1 on each channel, across get and consume', async (t) => {
    const { connection, channel, newQueue } = await setUp(t, type);
    const queue = await newQueue(['a', 'b', 'c', 'd']);
    const messages = [
      await channel.get(queue),
      await (await openChannel(connection)).get(queue),
      await channel.get(queue, { noAck: true }),
      ...(await (await consume(channel, queue)).take(1)),
    ];
    assert.deepEqual(
      messages.map(({ fields }) => fields.deliveryTag),
      [1, 1, 2, 3],
    );
    assert.equal(await channel.get(queue), false);
  });

  for (const [name, values, left] of [
    ['basic.ack', { deliveryTag: 2 }, ['a', 'c']],
    ['basic.ack', { deliveryTag: 2, multiple: true }, ['c']],
    ['basic.ack', { deliveryTag: 0, multiple: true }, []],
    ['basic.reject', { deliveryTag: 2 }, ['a', 'c']],
    ['basic.nack', { deliveryTag: 2 }, ['a', 'c']],
    ['basic.nack', { deliveryTag: 2, multiple: true }, ['c']],
    ['basic.nack', { deliveryTag: 0, multiple: true }, []],
  ] as const) {
    test(`${name} ${JSON.stringify(values)} leaves [${left.join()}], even after a cancel`, async (t) => {
      const { newQueue, untilReady, contents } = await setUp(t, type);
      const queue = await newQueue(['a', 'b', 'c']);
      const channel = await rawChannel(t);
      const consumer = await channel.call('basic.consume', { queue });
      for (const _ of range(3)) await channel.take('basic.deliver');
      await channel.call('basic.cancel', consumer);
      channel.send(name, values);
      await channel.call('channel.close');
      await untilReady(queue, left.length);
      assert.deepEqual((await contents(queue)).sort(), left);
    });
  }

  test('consumers take turns, and a cancelled one gets no more', async (t) => {
    const { channel, newQueue, fill } = await setUp(t, type);
    const queue = await newQueue();
    const [first, second] = [await consume(channel, queue), await consume(channel, queue)];
    await fill(queue, range(6, String));
    const shares = [bodies(await first.take(3)).join(''), bodies(await second.take(3)).join('')];
    assert.deepEqual(new Set(shares), new Set(['024', '135']));
    await channel.cancel(first.tag);
    await fill(queue, ['a', 'b']);
    assert.deepEqual(bodies(await second.take(2)), ['a', 'b']);
  });

  test('deleting a queue cancels its consumers, whose acks are then harmless', async (t) => {
    const { channel, newQueue } = await setUp(t, type);
    const queue = await newQueue(['a']);
    const consumer = await rawChannel(t, { capabilities: { consumer_cancel_notify: true } });
    await consumer.call('basic.consume', { queue, consumerTag: 'mine' });
    const { deliveryTag } = await consumer.take('basic.deliver');
    await channel.deleteQueue(queue);
    assert.deepEqual(await consumer.take('basic.cancel'), {
      name: 'basic.cancel',
      consumerTag: 'mine',
      noWait: true,
    });
    consumer.send('basic.ack', { deliveryTag });
    await consumer.call('basic.consume', { queue: await newQueue(), consumerTag: 'mine' });
  });

  test('a client without consumer_cancel_notify is not sent basic.cancel', async (t) => {
    const { channel, newQueue } = await setUp(t, type);
    const queue = await newQueue();
    const unaware = await rawChannel(t);
    await unaware.call('basic.consume', { queue });
    const aware = await consume(channel, queue);
    await channel.deleteQueue(queue);
    await until(() => aware.cancelled);
    await unaware.sync();
    assert.deepEqual(unaware.inbox, []);
  });

  test('prefetch is per consumer, fixed when it starts, and freed by each settlement', async (t) => {
    const { channel, newQueue, untilReady } = await setUp(t, type);
    const queue = await newQueue(range(12, String));
    await channel.prefetch(2);
    const first = await consume(channel, queue);
    const [acked, rejected] = await first.take(2);
    await channel.prefetch(3);
    const second = await consume(channel, queue);
    await second.take(3);
    channel.ack(acked);
    channel.reject(rejected, false);
    await first.take(2);
    await untilReady(queue, 5);
    assert.deepEqual([bodies(first.messages).join(''), bodies(second.messages).join('')], ['0156', '234']);
  });

  test('prefetch limits neither get nor a no-ack consumer, whose messages never return', async (t) => {
    const { connection, newQueue, contents } = await setUp(t, type);
    const queue = await newQueue(range(6, String));
    const channel = await openChannel(connection);
    await channel.prefetch(1);
    assert.deepEqual(bodies([await channel.get(queue), await channel.get(queue)]), ['0', '1']);
    assert.deepEqual(bodies(await (await consume(channel, queue, { noAck: true })).take(4)), [
      '2',
      '3',
      '4',
      '5',
    ]);
    channel.ackAll();
    await channel.close();
    assert.deepEqual(await contents(queue), []);
  });

  test('a requeued message goes to a waiting consumer, marked redelivered', async (t) => {
    const { channel, newQueue } = await setUp(t, type);
    const consumer = await consume(channel, await newQueue(['a']));
    channel.nack((await consumer.take(1))[0]);
    const [{ fields, content }] = await consumer.take(1);
    assert.deepEqual([String(content), fields.deliveryTag, fields.redelivered], ['a', 2, true]);
  });

  for (const [cause, requeue] of Object.entries(REQUEUE_CAUSES)) {
    test(`${cause} requeues, and marks what it requeues`, async (t) => {
      const { channel, newQueue, untilReady } = await setUp(t, type);
      const queue = await newQueue(['a', 'b']);
      const taker = await rawChannel(t);
      await taker.call('basic.get', { queue });
      await requeue(taker);
      await untilReady(queue, 2);
      const marks = (await drain(channel, queue)).map(({ content, fields }) => [
        String(content),
        fields.redelivered,
      ]);
      assert.deepEqual(Object.fromEntries(marks), { a: true, b: false });
    });
  }
});

for (const cause of Object.keys(REQUEUE_CAUSES)) {
  test(`after ${cause} a classic queue has its first order again`, (t) =>
    assertRequeuedInPlace(t, 'classic', cause));
}

for (const name of ['basic.ack', 'basic.nack', 'basic.reject']) {
  for (const [state, deliveryTag] of Object.entries({
    'already settled': 1,
    'sent with no-ack': 2,
    unknown: 9,
  })) {
    test(`${name} of a tag that is ${state} closes the channel`, async (t) => {
      const queue = await (await setUp(t)).newQueue(['a', 'b']);
      const channel = await rawChannel(t);
      channel.send('basic.ack', await channel.call('basic.get', { queue }));
      await channel.receive(queue);
      await channel.refuses(name, { deliveryTag }, 406, `unknown delivery tag ${deliveryTag}`);
    });
  }
}

test('an ack of many up to a tag not yet sent closes the channel', async (t) => {
  const queue = await (await setUp(t)).newQueue(['a']);
  const channel = await rawChannel(t);
  await channel.call('basic.get', { queue });
  await channel.refuses('basic.ack', { deliveryTag: 9, multiple: true }, 406, 'unknown delivery tag 9');
});

test('a consumer tag may be used once on each channel', async (t) => {
  const consumer = { queue: await (await setUp(t)).newQueue(), consumerTag: 'a' };
  const channel = await rawChannel(t);
  await channel.call('basic.consume', consumer);
  await (await channel.connection.openChannel()).call('basic.consume', consumer);
  channel.send('basic.consume', consumer);
  await channel.connection.closedWith(530, "attempt to reuse consumer tag 'a'", 'basic.consume');
});

for (const exclusive of [true, false]) {
  test(`an exclusive consumer shares with no other that comes ${exclusive ? 'later' : 'earlier'}`, async (t) => {
    const { channel, newQueue } = await setUp(t);
    const queue = await newQueue();
    const { tag } = await consume(channel, queue, { exclusive });
    const second = { queue, exclusive: !exclusive };
    await (await rawChannel(t)).refuses('basic.consume', second, 403, `${Q(queue)} in exclusive use`);
    await channel.cancel(tag);
    await (await rawChannel(t)).call('basic.consume', second);
  });
}
