import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { consume, openChannel, publish, uniqueName, until } from '../support/amqp.ts';
import { forEachQueueType, ofType, Q, rawChannel, setUp, X } from './fixture.ts';

test('removing what does not exist succeeds', async (t) => {
  const queue = await (await setUp(t)).newQueue();
  const channel = await rawChannel(t);
  const missing = uniqueName();
  assert.equal((await channel.call('queue.delete', { queue: missing })).messageCount, 0);
  await channel.call('exchange.delete', { exchange: missing });
  await channel.call('queue.unbind', { queue, exchange: 'amq.direct', routingKey: missing });
  await channel.call('queue.unbind', { queue: missing, exchange: missing });
  await channel.call('exchange.unbind', { source: 'amq.direct', destination: missing });
  assert.equal((await channel.call('basic.cancel', { consumerTag: missing })).consumerTag, missing);
});

forEachQueueType((type) => {
  test('a deleted queue reports its messages, and comes back with neither them nor its bindings', async (t) => {
    const { channel, newExchange, boundQueue, contents } = await setUp(t, type);
    const exchange = await newExchange('fanout');
    const queue = await boundQueue(exchange);
    await publish(channel, exchange, '', ['a', 'b']);
    assert.equal((await channel.deleteQueue(queue)).messageCount, 2);
    await channel.assertQueue(queue, ofType(type));
    await publish(channel, exchange, '', ['c']);
    assert.deepEqual(await contents(queue), []);
  });
});

describe('conditional deletes', () => {
  test('if-empty spares a queue with messages', async (t) => {
    const { channel, newQueue, contents, exists } = await setUp(t);
    const queue = await newQueue(['a']);
    await (
      await rawChannel(t)
    ).refuses('queue.delete', { queue, ifEmpty: true }, 406, `${Q(queue)} not empty`);
    assert.deepEqual(await contents(queue), ['a']);
    await channel.deleteQueue(queue, { ifEmpty: true });
    assert.equal(await exists('Queue', queue), false);
  });

  test('if-unused spares a queue with a consumer', async (t) => {
    const { channel, newQueue, exists } = await setUp(t);
    const queue = await newQueue();
    const { tag } = await consume(channel, queue);
    await (await rawChannel(t)).refuses('queue.delete', { queue, ifUnused: true }, 406, `${Q(queue)} in use`);
    await channel.cancel(tag);
    await channel.deleteQueue(queue, { ifUnused: true });
    assert.equal(await exists('Queue', queue), false);
  });

  test('if-unused spares an exchange with an outgoing binding', async (t) => {
    const { channel, newExchange, boundQueue, exists } = await setUp(t);
    const exchange = await newExchange('direct');
    const queue = await boundQueue(exchange);
    await channel.bindExchange(exchange, await newExchange('direct'), '');
    const detail = `${X(exchange)} in use`;
    await (await rawChannel(t)).refuses('exchange.delete', { exchange, ifUnused: true }, 406, detail);
    await channel.unbindQueue(queue, exchange, '');
    await channel.deleteExchange(exchange, { ifUnused: true });
    assert.equal(await exists('Exchange', exchange), false);
  });
});

describe('bindings', () => {
  test('a binding is its ends, its key, and its arguments in any order', async (t) => {
    const { channel, newExchange, boundQueue, contents } = await setUp(t);
    const exchange = await newExchange('direct');
    const queue = await boundQueue(exchange, 'key', { a: 1, b: 2 });
    await channel.bindQueue(queue, exchange, 'key', { b: 2, a: 1 });
    await channel.bindQueue(queue, exchange, 'key', { a: 1 });
    for (const [key, bindingArguments, remaining] of [
      ['other', { a: 1 }, ['routed']],
      ['key', {}, ['routed']],
      ['key', { b: 2, a: 1 }, ['routed']],
      ['key', { a: 1 }, []],
    ] as const) {
      await channel.unbindQueue(queue, exchange, key, bindingArguments);
      await publish(channel, exchange, 'key', ['routed']);
      assert.deepEqual(await contents(queue), remaining);
    }
  });

  test('bindings from and to an exchange die with it', async (t) => {
    const { channel, newExchange, boundQueue, contents } = await setUp(t);
    const [source, middle] = [await newExchange('fanout'), await newExchange('fanout')];
    const queue = await boundQueue(middle);
    await channel.bindExchange(middle, source, '');
    await channel.deleteExchange(middle);
    await channel.assertExchange(middle, 'fanout');
    await publish(channel, middle, '', ['from']);
    await channel.bindQueue(queue, middle, '');
    await publish(channel, source, '', ['to']);
    assert.deepEqual(await contents(queue), []);
  });
});

describe('an exclusive queue', () => {
  for (const [name, values] of [
    ['queue.declare', { exclusive: true }],
    ['queue.declare', { passive: true }],
    ['queue.bind', { exchange: 'amq.direct' }],
    ['queue.purge', {}],
    ['queue.delete', {}],
    ['basic.get', {}],
    ['basic.consume', {}],
  ] as const) {
    test(`is locked against another connection's ${name} ${JSON.stringify(values)}`, async (t) => {
      const { queue } = await (
        await rawChannel(t)
      ).call('queue.declare', { queue: uniqueName(), exclusive: true });
      const detail = new RegExp(`^cannot obtain exclusive access to locked ${Q(queue)}\\. `);
      await (await rawChannel(t)).refuses(name, { queue, ...values }, 405, detail);
    });
  }

  for (const [ending, end] of Object.entries({
    closes: (connection) => connection.call('connection.close'),
    'loses its socket': (connection) => connection.destroy(),
  })) {
    test(`outlives its channel, takes anyone's messages, and goes when its connection ${ending}`, async (t) => {
      const { fill, exists } = await setUp(t);
      const owner = await rawChannel(t);
      const { queue } = await owner.call('queue.declare', { exclusive: true, durable: true });
      await owner.call('channel.close');
      await fill(queue, ['a']);
      assert.equal(String((await (await owner.connection.openChannel()).receive(queue)).content), 'a');
      await end(owner.connection);
      await until(async () => !(await exists('Queue', queue)));
    });
  }
});

describe('auto-delete', () => {
  for (const [ending, end] of Object.entries({
    'is cancelled': (channel, tag) => channel.cancel(tag),
    'loses its channel': (channel) => channel.close(),
  })) {
    test(`a queue goes when its last consumer ${ending}`, async (t) => {
      const { connection, channel, newQueue, exists } = await setUp(t);
      const queue = await newQueue([], { autoDelete: true });
      const last = await openChannel(connection);
      const { tag } = await consume(last, queue);
      await channel.cancel((await consume(channel, queue)).tag);
      assert.equal(await exists('Queue', queue), true);
      await end(last, tag);
      await until(async () => !(await exists('Queue', queue)));
    });
  }

  test('a queue that never had a consumer stays, as does an exchange that never had a binding', async (t) => {
    const { queueName, exchangeName, exists } = await setUp(t);
    const [queue, exchange] = [queueName(), exchangeName()];
    const channel = await rawChannel(t);
    await channel.call('queue.declare', { queue, durable: true, autoDelete: true });
    await channel.call('exchange.declare', { exchange, type: 'direct', autoDelete: true });
    channel.publish({ routingKey: queue });
    await channel.receive(queue);
    await channel.connection.call('connection.close');
    assert.deepEqual([await exists('Queue', queue), await exists('Exchange', exchange)], [true, true]);
  });

  test('an exchange goes with its last outgoing binding, and so may the one before it', async (t) => {
    const { channel, newExchange, boundQueue, exists } = await setUp(t);
    const source = await newExchange('fanout', { autoDelete: true });
    const exchange = await newExchange('fanout', { autoDelete: true });
    await channel.bindExchange(exchange, source, '');
    const [first, second] = [await boundQueue(exchange), await boundQueue(exchange)];
    await channel.unbindQueue(first, exchange, '');
    assert.equal(await exists('Exchange', exchange), true);
    await channel.deleteQueue(second);
    assert.deepEqual([await exists('Exchange', exchange), await exists('Exchange', source)], [false, false]);
  });
});
