// Where Keyway differs from RabbitMQ 4 on purpose. This is the only file here that RabbitMQ may fail.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { PROTOCOL_HEADER } from '../../src/protocols/amqp091/codec/frames.ts';
import { bodies, consume, openChannel, publish, range } from '../support/amqp.ts';
import { field, headerBytes, RawConnection, tableBytes, withHeaders } from '../support/raw-amqp.ts';
import {
  BAD_HANDSHAKES,
  BAD_TABLES,
  declareWithArguments,
  nested,
  UNDECODABLE_METHODS,
  WRONG_HEADERS,
} from './bad-input.ts';
import { EVERY_FIELD } from './every-field.ts';
import { besideBystander, forEachQueueType, Q, rawChannel, setUp, url } from './fixture.ts';
import { assertRequeuedInPlace, REQUEUE_CAUSES } from './requeue.ts';

test('a transaction is routed by the bindings that there are at its commit', async (t) => {
  const { channel, newExchange, newQueue, contents } = await setUp(t);
  const [exchange, queue, raw] = [await newExchange('fanout'), await newQueue(), await rawChannel(t)];
  await raw.call('tx.select');
  raw.publish({ exchange }, 'early');
  await raw.sync();
  await channel.bindQueue(queue, exchange, '');
  await raw.call('tx.commit');
  assert.deepEqual(await contents(queue), ['early']);
});

test('a mandatory reply to a requester that has gone is returned', async (t) => {
  const channel = await rawChannel(t);
  channel.publish({ routingKey: 'amq.rabbitmq.reply-to.gone', mandatory: true }, 'late');
  assert.equal((await channel.take('basic.return')).replyCode, 312);
});

describe('the handshake', { concurrency: true }, () => {
  test('a frame_max of 4096 works', async (t) => {
    const queue = await (await setUp(t)).newQueue();
    const channel = await rawChannel(t, { frameMax: 4096 });
    const body = range(3000).join();
    channel.publish({ routingKey: queue }, body);
    const { content, bodyFrames } = await channel.receive(queue);
    assert.equal(String(content), body);
    assert.ok(bodyFrames.every(({ length }) => length <= 4088));
  });

  for (const [flaw, code, attempt] of BAD_HANDSHAKES) {
    test(`${flaw} is ${code}`, async (t) => {
      const connection = new RawConnection(t, url);
      await attempt(connection);
      await connection.closedWith(code);
    });
  }

  for (const [protocol, header] of Object.entries(WRONG_HEADERS)) {
    test(`${protocol} is answered with AMQP 0 0 9 1`, async (t) => {
      const connection = new RawConnection(t, url);
      connection.write(header);
      await connection.ended();
      assert.deepEqual(connection.offeredProtocol, PROTOCOL_HEADER);
    });
  }
});

describe('a malformed frame is 501, and harms no other connection', { concurrency: true }, () => {
  const tooDeep = tableBytes(nested(65));
  const refused = (send) => (t) =>
    besideBystander(t, async (channel, queue) => {
      send(channel, queue);
      await channel.connection.closedWith(501);
      await channel.connection.ended();
    });

  for (const [flaw, bytes] of [
    ...UNDECODABLE_METHODS,
    ['arguments 65 deep', declareWithArguments(tooDeep)],
  ] as const) {
    test(
      flaw,
      refused(({ connection }) => connection.write(bytes)),
    );
  }

  for (const [flaw, entries] of [...BAD_TABLES, ['65 levels', tooDeep] as const]) {
    test(
      `headers with ${flaw}`,
      refused((channel, routingKey) => channel.publish({ routingKey }, 'a', withHeaders(entries))),
    );
  }

  for (const [flaw, properties] of Object.entries({
    'a property that is flagged but missing': Buffer.of(0x80, 0),
    'headers that overrun their frame': Buffer.of(0x20, 0, 0, 0, 0, 9),
  })) {
    test(
      flaw,
      refused((channel, routingKey) => channel.publish({ routingKey }, 'a', properties)),
    );
  }
});

forEachQueueType((type) => {
  test('headers keep their order, tags and bytes, up to 64 levels deep', async (t) => {
    const queue = await (await setUp(t, type)).newQueue();
    const channel = await rawChannel(t);
    const entries = tableBytes({ ...EVERY_FIELD, L: field('L', 'fffffffffffffff7'), ...nested(64) });
    channel.publish({ routingKey: queue }, '', withHeaders(entries));
    assert.deepEqual(headerBytes(await channel.receive(queue)), entries);
  });

  test('global prefetch is shared by the consumers of one channel', async (t) => {
    const { connection, channel, newQueue, untilReady } = await setUp(t, type);
    const [first, second] = [await newQueue(['a', 'b']), await newQueue(range(9, String))];
    await channel.prefetch(3, true);
    const [a] = await (await consume(channel, first)).take(2);
    const consumer = await consume(channel, second);
    await consumer.take(1);
    await untilReady(second, 8);
    // Room made on one queue is used by another, and so is a higher limit.
    channel.ack(a);
    await consumer.take(1);
    await untilReady(second, 7);
    await channel.prefetch(5, true);
    await consumer.take(2);
    await untilReady(second, 5);
    const elsewhere = await consume(await openChannel(connection), second);
    assert.deepEqual(bodies(await elsewhere.take(5)), ['4', '5', '6', '7', '8']);
  });

  test('global and per-consumer prefetch both apply, and neither to no-ack', async (t) => {
    const { channel, newQueue, untilReady } = await setUp(t, type);
    const queue = await newQueue(range(6, String));
    await channel.prefetch(2);
    await channel.prefetch(3, true);
    assert.deepEqual(bodies(await (await consume(channel, queue)).take(2)), ['0', '1']);
    assert.deepEqual(bodies(await (await consume(channel, queue)).take(1)), ['2']);
    await untilReady(queue, 3);
    assert.deepEqual(bodies(await (await consume(channel, queue, { noAck: true })).take(3)), ['3', '4', '5']);
  });
});

test('a topic pattern may have any number of #', async (t) => {
  const { channel, newExchange, boundQueue, contents } = await setUp(t);
  const exchange = await newExchange('topic');
  const queue = await boundQueue(exchange, `${'#.a.'.repeat(30)}#.b`);
  const matching = [`${'a.'.repeat(30)}b`, `${'x.a.'.repeat(60)}b`];
  // A matcher that backtracks would not finish the last of these.
  for (const key of [...matching, `${'a.'.repeat(29)}b`, `${'a.'.repeat(120)}c`]) {
    await publish(channel, exchange, key, [key]);
  }
  assert.deepEqual(await contents(queue), matching);
});

describe('a quorum queue', () => {
  test('honours if-empty and if-unused', async (t) => {
    const { channel, newQueue, exists } = await setUp(t, 'quorum');
    const queue = await newQueue(['a']);
    await (
      await rawChannel(t)
    ).refuses('queue.delete', { queue, ifEmpty: true }, 406, `${Q(queue)} not empty`);
    const consumer = await consume(channel, queue, { noAck: true });
    await consumer.take(1);
    await (await rawChannel(t)).refuses('queue.delete', { queue, ifUnused: true }, 406, `${Q(queue)} in use`);
    await channel.cancel(consumer.tag);
    await channel.deleteQueue(queue, { ifEmpty: true, ifUnused: true });
    assert.equal(await exists('Queue', queue), false);
  });

  for (const exclusive of [true, false]) {
    test(`honours an exclusive consumer that comes ${exclusive ? 'first' : 'second'}`, async (t) => {
      const { channel, newQueue } = await setUp(t, 'quorum');
      const queue = await newQueue();
      await consume(channel, queue, { exclusive });
      const second = { queue, exclusive: !exclusive };
      await (await rawChannel(t)).refuses('basic.consume', second, 403, `${Q(queue)} in exclusive use`);
    });
  }

  for (const cause of Object.keys(REQUEUE_CAUSES)) {
    test(`has its first order again after ${cause}`, (t) => assertRequeuedInPlace(t, 'quorum', cause));
  }
});
