import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { consume, publish, uniqueName } from '../support/amqp.ts';
import { field } from '../support/raw-amqp.ts';
import { forEachQueueType, ofType, Q, rawChannel, setUp, X } from './fixture.ts';

const PREDECLARED = {
  'amq.direct': 'direct',
  'amq.fanout': 'fanout',
  'amq.topic': 'topic',
  'amq.headers': 'headers',
  'amq.match': 'headers',
  'amq.rabbitmq.trace': 'topic',
};

const inequivalent = (name, subject, received, current) =>
  `inequivalent arg '${name}' for ${subject}: received ${received} but current is ${current}`;

describe('names', () => {
  test('the predeclared exchanges can be declared again with their own settings', async (t) => {
    const channel = await rawChannel(t);
    for (const [exchange, type] of Object.entries(PREDECLARED)) {
      const internal = exchange === 'amq.rabbitmq.trace';
      await channel.call('exchange.declare', { exchange, type, durable: true, internal });
    }
    const detail = inequivalent('durable', X('amq.direct'), "'false'", "'true'");
    await channel.refuses('exchange.declare', { exchange: 'amq.direct', type: 'direct' }, 406, detail);
  });

  test('a name may be any 255 bytes of UTF-8', async (t) => {
    const { channel, queueName, exchangeName, contents } = await setUp(t);
    const name = `${uniqueName('long')} /*#'\\${'€'.repeat(77)}`;
    assert.equal(Buffer.byteLength(name), 255);
    await channel.assertQueue(queueName(name));
    await channel.assertExchange(exchangeName(name), 'direct');
    await channel.bindQueue(name, name, name);
    await publish(channel, name, name, ['routed']);
    assert.deepEqual(await contents(name), ['routed']);
  });

  test('CR and LF are stripped from the name of a queue', async (t) => {
    const { channel, queueName } = await setUp(t);
    const name = queueName();
    assert.equal((await channel.assertQueue(`\n${name}\r\n`)).queue, name);
  });

  test('the broker names queues and consumers that have no name', async (t) => {
    const channel = await rawChannel(t);
    const first = await channel.call('queue.declare', { exclusive: true });
    const second = await channel.call('queue.declare', { exclusive: true });
    assert.match(first.queue, /^amq\.gen-[\w-]{22}$/);
    assert.notEqual(first.queue, second.queue);
    assert.match((await channel.call('basic.consume', first)).consumerTag, /^amq\.ctag-[\w-]{22}$/);
  });

  test('an empty name means the last declared queue, and an empty key with it means its name', async (t) => {
    const channel = await rawChannel(t);
    await channel.call('queue.declare', { exclusive: true });
    const { queue } = await channel.call('queue.declare', { exclusive: true });
    await channel.call('queue.bind', { exchange: 'amq.direct' });
    channel.publish({ exchange: 'amq.direct', routingKey: queue }, 'routed');
    assert.equal(String((await channel.receive('')).content), 'routed');
    await channel.call('queue.purge');
    await channel.call('basic.consume');
    await channel.call('queue.delete');
    await channel.refuses('queue.declare', { queue, passive: true }, 404, `no ${Q(queue)}`);
  });
});

describe('refusals', () => {
  const missing = uniqueName('missing');
  const own = uniqueName('exclusive');
  const reserved = (kind) => `${kind} name 'amq.x' contains reserved prefix 'amq.*'`;
  const onDefault = 'operation not permitted on the default exchange';
  const quorum = { ...ofType('quorum'), queue: missing };
  const badProperty = (name) => `invalid property '${name}' for ${Q(missing)}`;

  for (const [name, values, code, detail] of [
    ['queue.declare', { queue: 'amq.x', durable: true }, 403, reserved('queue')],
    ['exchange.declare', { exchange: 'amq.x', type: 'direct' }, 403, reserved('exchange')],
    ['exchange.declare', { exchange: '', type: 'direct', durable: true }, 403, onDefault],
    ['exchange.delete', { exchange: '' }, 403, onDefault],
    ['queue.bind', { queue: own, exchange: '' }, 403, onDefault],
    ['queue.unbind', { queue: own, exchange: '' }, 403, onDefault],
    ['exchange.bind', { source: '', destination: 'amq.direct' }, 403, onDefault],
    ['exchange.bind', { source: 'amq.direct', destination: '' }, 403, onDefault],
    ['exchange.delete', { exchange: 'amq.direct' }, 403, `deletion of system ${X('amq.direct')} not allowed`],
    ['queue.declare', { queue: missing, passive: true }, 404, `no ${Q(missing)}`],
    ...['queue.bind', 'queue.purge', 'basic.get', 'basic.consume'].flatMap(
      (method) =>
        [
          [method, { queue: missing, exchange: 'amq.direct' }, 404, `no ${Q(missing)}`],
          [method, { queue: '', exchange: 'amq.direct' }, 404, 'no previously declared queue'],
        ] as const,
    ),
    ['exchange.declare', { exchange: missing, passive: true }, 404, `no ${X(missing)}`],
    ['queue.bind', { queue: own, exchange: missing }, 404, `no ${X(missing)}`],
    ['exchange.bind', { source: missing, destination: 'amq.direct' }, 404, `no ${X(missing)}`],
    ['exchange.bind', { source: 'amq.direct', destination: missing }, 404, `no ${X(missing)}`],
    [
      'exchange.declare',
      { exchange: missing, type: 'no-such-type' },
      406,
      "unknown exchange type 'no-such-type'",
    ],
    ['queue.declare', { ...quorum, durable: false }, 406, badProperty('non-durable')],
    ['queue.declare', { ...quorum, exclusive: true }, 406, badProperty('exclusive-owner')],
    ['queue.declare', { ...quorum, autoDelete: true }, 406, badProperty('auto-delete')],
    [
      'queue.declare',
      ofType('quorum'),
      406,
      'Cannot declare a server-named queue for type rabbit_quorum_queue',
    ],
  ] as const) {
    test(`${name}: ${code} ${detail.replace(missing, 'missing')}`, async (t) => {
      const channel = await rawChannel(t);
      const needsQueue = values.queue === own;
      const { queue } = needsQueue ? await channel.call('queue.declare', { exclusive: true }) : values;
      await channel.refuses(name, { ...values, queue }, code, detail);
    });
  }
});

describe('equivalence', () => {
  const ttl = (hex) => ({ arguments: { 'x-message-ttl': field('b', hex) } });
  const alternate = (name) => ({ arguments: { 'alternate-exchange': name } });

  for (const [kind, first, second, ...difference] of [
    ['queue', {}, { durable: false }, 'durable', "'false'", "'true'"],
    ['queue', {}, { autoDelete: true }, 'auto_delete', "'true'", "'false'"],
    ['queue', ttl('05'), {}, 'x-message-ttl', 'none', "the value '5' of type 'byte'"],
    ['queue', {}, ttl('05'), 'x-message-ttl', "the value '5' of type 'byte'", 'none'],
    ['queue', ttl('05'), ttl('06'), 'x-message-ttl', "'6'", "'5'"],
    ['queue', ofType('classic'), ofType('quorum'), 'x-queue-type', "'quorum'", "'classic'"],
    ['queue', ofType('quorum'), ofType('classic'), 'x-queue-type', "'classic'", "'quorum'"],
    ['exchange', {}, { type: 'topic' }, 'type', "'topic'", "'direct'"],
    ['exchange', {}, { durable: false }, 'durable', "'false'", "'true'"],
    ['exchange', {}, { autoDelete: true }, 'auto_delete', "'true'", "'false'"],
    ['exchange', {}, { internal: true }, 'internal', "'true'", "'false'"],
    ['exchange', alternate('a'), alternate('b'), 'alternate-exchange', "'b'", "'a'"],
    ['exchange', alternate('a'), {}, 'alternate-exchange', 'none', "the value 'a' of type 'longstr'"],
  ] as const) {
    const [setting, received, current] = difference;
    test(`${kind} ${setting}: ${received} is not ${current}`, async (t) => {
      const name = (await setUp(t))[`${kind}Name`]();
      const channel = await rawChannel(t);
      const base = { [kind]: name, type: 'direct', durable: true };
      await channel.call(`${kind}.declare`, { ...base, ...first });
      await channel.call(`${kind}.declare`, { ...base, ...first });
      await channel.call(`${kind}.declare`, { ...base, ...second, passive: true });
      const detail = inequivalent(setting, (kind === 'queue' ? Q : X)(name), received, current);
      await channel.refuses(`${kind}.declare`, { ...base, ...second }, 406, detail);
    });
  }

  test('unknown arguments are accepted and not compared', async (t) => {
    const { channel, queueName, exchangeName } = await setUp(t);
    const [queue, exchange] = [queueName(), exchangeName()];
    for (const unknown of [{ 'x-unknown': 1 }, { 'x-unknown': 'two', other: true }, {}]) {
      assert.equal((await channel.assertQueue(queue, { arguments: unknown })).queue, queue);
      await channel.assertExchange(exchange, 'direct', { arguments: unknown });
    }
  });

  test('no x-queue-type is the same as classic, whichever came first', async (t) => {
    const { channel, queueName } = await setUp(t);
    for (const declarations of [
      [{}, ofType('classic')],
      [ofType('classic'), {}],
    ] as const) {
      const queue = queueName();
      for (const options of declarations)
        assert.equal((await channel.assertQueue(queue, options)).queue, queue);
    }
  });

  test('a queue may be transient without being exclusive', async (t) => {
    const { newQueue, contents } = await setUp(t);
    assert.deepEqual(await contents(await newQueue(['a'], { durable: false })), ['a']);
  });
});

forEachQueueType((type) => {
  test('get-ok, declare-ok and purge-ok count ready messages, and purge spares the unacked', async (t) => {
    const { channel, newQueue, untilReady, contents } = await setUp(t, type);
    const queue = await newQueue(['a', 'b', 'c', 'd']);
    assert.equal((await channel.get(queue, { noAck: true })).fields.messageCount, 3);
    await channel.prefetch(1);
    const consumer = await consume(channel, queue);
    await consumer.take(1);
    assert.deepEqual(await channel.assertQueue(queue, ofType(type)), {
      queue,
      messageCount: 2,
      consumerCount: 1,
    });
    assert.equal((await channel.purgeQueue(queue)).messageCount, 2);
    await channel.cancel(consumer.tag);
    channel.nackAll();
    await untilReady(queue, 1);
    assert.deepEqual(await contents(queue), ['b']);
  });
});
