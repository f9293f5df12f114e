import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { drain, publish, uniqueName } from '../support/amqp.ts';
import { field, tableBytes, withHeaders } from '../support/raw-amqp.ts';
import { forEachQueueType, rawChannel, setUp, X } from './fixture.ts';

/** Rows of an exchange type, a binding key, routing keys that match it, and some that do not. */
const KEYS = [
  ['direct', 'a.b', ['a.b'], ['', 'a', 'A.B', 'a.b.c']],
  ['direct', '', [''], ['a']],
  ['direct', '#', ['#'], ['a']],
  ['fanout', 'a', ['', 'a', 'b'], []],
  ['topic', '', [''], ['a', '.']],
  ['topic', '#', ['', 'a', 'a.b', '.'], []],
  ['topic', '#.#', ['', 'a', 'a.b.c'], []],
  ['topic', '*', ['a', '*', '#'], ['', 'a.b', '.']],
  ['topic', 'a.*', ['a.b', 'a.'], ['a', 'a.b.c', 'b.b']],
  ['topic', '*.*', ['a.b', '.'], ['', 'a', '..']],
  ['topic', 'a.*.b', ['a.x.b', 'a..b'], ['a.b', 'a.x.y.b']],
  ['topic', 'a.#', ['a', 'a.', 'a.b.c'], ['', 'ab', 'b.a']],
  ['topic', '#.a', ['a', '.a', 'a.a', 'b.c.a'], ['a.b']],
  ['topic', 'a.#.b', ['a.b', 'a.b.b', 'a.x.y.b'], ['a', 'a.b.c']],
  ['topic', '#.a.#', ['a', 'x.a', 'a.x', 'a.a.a'], ['', 'x.y']],
  ['topic', '#.*', ['a', 'a.b'], ['']],
  ['topic', 'a*', ['a*'], ['a', 'ab']],
  ['topic', 'a.b', ['a.b'], ['a.*', 'a.#', 'a.b.', 'A.b']],
] as const;

for (const [type, bindingKey, matching, others] of KEYS) {
  test(`${type} binding '${bindingKey}' matches ${JSON.stringify(matching)}`, async (t) => {
    const { channel, newExchange, boundQueue, contents } = await setUp(t);
    const exchange = await newExchange(type);
    const queue = await boundQueue(exchange, bindingKey);
    for (const key of [...others, ...matching]) channel.publish(exchange, key, Buffer.from(key));
    await channel.waitForConfirms();
    assert.deepEqual(await contents(queue), matching);
  });
}

describe('a headers exchange', () => {
  const VOID = field('V', '');
  const both = { a: 1, b: 2 };
  const withX = { a: 1, 'x-b': 2 };

  for (const [rule, bindingArguments, matching, others] of [
    ['all is the default', both, [both, { ...both, c: 3 }], [{}, { a: 1 }, { a: 1, b: 3 }]],
    ['all needs each', { 'x-match': 'all', ...both }, [both], [{ b: 2 }]],
    ['any needs one', { 'x-match': 'any', ...both }, [{ a: 1 }, { a: 0, b: 2 }, both], [{}, { a: 2 }]],
    ['all ignores x-', { 'x-match': 'all', ...withX }, [{ a: 1 }], [{ 'x-b': 2 }]],
    ['any ignores x-', { 'x-match': 'any', ...withX }, [{ a: 1 }], [{ 'x-b': 2 }]],
    ['all-with-x compares x-', { 'x-match': 'all-with-x', ...withX }, [withX], [{ a: 1 }]],
    ['any-with-x compares x-', { 'x-match': 'any-with-x', ...withX }, [{ 'x-b': 2 }], [{ 'x-b': 3 }]],
    ['all of nothing matches everything', {}, [undefined, {}, both], []],
    ['any of nothing matches nothing', { 'x-match': 'any' }, [], [undefined, {}, both]],
    ['void tests for presence', { a: VOID }, [{ a: 1 }, { a: '' }, { a: VOID }], [undefined, { b: 1 }]],
    [
      'the width of an integer does not count, but its type does',
      { a: 1 },
      [{ a: field('b', '01') }, { a: field('u', '0001') }, { a: field('I', '00000001') }],
      [{ a: '1' }, { a: true }, { a: field('d', '3ff0000000000000') }],
    ],
  ] as const) {
    test(rule, async (t) => {
      const { newExchange, newQueue, contents } = await setUp(t);
      const [exchange, queue] = [await newExchange('headers'), await newQueue()];
      const channel = await rawChannel(t);
      await channel.call('queue.bind', {
        queue,
        exchange,
        routingKey: 'ignored',
        arguments: bindingArguments,
      });
      for (const [index, headers] of [...matching, ...others].entries()) {
        channel.publish({ exchange }, String(index), headers && withHeaders(tableBytes(headers)));
      }
      await channel.call('queue.declare', { queue, passive: true });
      assert.deepEqual(await contents(queue), Object.keys(matching));
    });
  }

  for (const [value, detail] of [
    ['some', /^Invalid x-match field value /],
    [1, /^Invalid x-match field type /],
  ] as const) {
    test(`refuses an x-match of ${value}`, async (t) => {
      const queue = await (await setUp(t)).newQueue();
      const binding = { queue, exchange: 'amq.headers', arguments: { 'x-match': value } };
      await (await rawChannel(t)).refuses('queue.bind', binding, 406, detail);
    });
  }
});

forEachQueueType((type) => {
  test('many bindings, keys and paths, even in a cycle, bring one copy with its first address', async (t) => {
    const { channel, newExchange, boundQueue } = await setUp(t, type);
    const [first, second] = [await newExchange('topic'), await newExchange('fanout')];
    const [queue, further] = [await boundQueue(first, 'a.*'), await boundQueue(second)];
    await channel.bindQueue(queue, first, '#');
    await channel.bindQueue(queue, second, '');
    await channel.bindExchange(second, first, '#');
    await channel.bindExchange(first, second, '');
    await channel.bindExchange(first, first, '#');
    await publish(channel, first, 'a.b', ['once'], { CC: ['a.c', 'a.b'], BCC: ['a.d'] });
    for (const name of [queue, further]) {
      const addresses = (await drain(channel, name)).map(({ fields }) => [
        fields.exchange,
        fields.routingKey,
      ]);
      assert.deepEqual(addresses, [[first, 'a.b']]);
    }
  });

  for (const exchangeType of ['default', 'direct', 'topic']) {
    test(`CC and BCC add keys on a ${exchangeType} exchange, and BCC is not delivered`, async (t) => {
      const { channel, newExchange, newQueue, contents } = await setUp(t, type);
      const exchange = exchangeType === 'default' ? '' : await newExchange(exchangeType);
      const queues = [await newQueue(), await newQueue(), await newQueue()];
      if (exchange) for (const queue of queues) await channel.bindQueue(queue, exchange, queue);
      const [to, cc, bcc] = queues;
      await publish(channel, exchange, to, ['copy'], {
        CC: [cc, 'nowhere'],
        BCC: [bcc],
        headers: { kept: 1 },
      });
      for (const queue of queues) {
        const { fields, properties } = await channel.get(queue, { noAck: true });
        assert.deepEqual([fields.routingKey, properties.headers], [to, { CC: [cc, 'nowhere'], kept: 1 }]);
        assert.deepEqual(await contents(queue), []);
      }
    });
  }
});

describe('exchange to exchange', () => {
  test('each exchange on the way applies its own bindings, until it is unbound', async (t) => {
    const { channel, newExchange, boundQueue, contents } = await setUp(t);
    const [source, destination] = [
      await newExchange('topic'),
      await newExchange('topic', { internal: true }),
    ];
    const queue = await boundQueue(destination, '*.b');
    await channel.bindExchange(destination, source, 'a.*');
    for (const key of ['a.a', 'a.b', 'b.b']) await publish(channel, source, key, [key]);
    await channel.unbindExchange(destination, source, 'a.*');
    await publish(channel, source, 'a.b', ['too late']);
    assert.deepEqual(await contents(queue), ['a.b']);
  });

  test('a publish to an internal exchange is refused', async (t) => {
    const exchange = await (await setUp(t)).newExchange('fanout', { internal: true });
    const channel = await rawChannel(t);
    channel.publish({ exchange });
    await channel.closedWith(403, `cannot publish to internal ${X(exchange)}`, 'basic.publish');
  });

  test('a publish to an exchange that has been deleted is refused', async (t) => {
    const exchange = await (await setUp(t)).newExchange('fanout');
    const channel = await rawChannel(t);
    channel.publish({ exchange });
    await channel.call('exchange.delete', { exchange });
    channel.publish({ exchange });
    await channel.closedWith(404, `no ${X(exchange)}`, 'basic.publish');
  });
});

describe('unroutable messages', () => {
  /** Publishes with `mandatory`, and says whether the message came back. */
  async function isReturned(channel, exchange, key) {
    let returned = false;
    channel.once('return', () => (returned = true));
    await publish(channel, exchange, key, [key], { mandatory: true });
    return returned;
  }

  test('an alternate exchange gets what matched no binding, and may have its own', async (t) => {
    const { channel, newExchange, boundQueue, contents } = await setUp(t);
    const third = await newExchange('fanout');
    const second = await newExchange('direct', { alternateExchange: third });
    const first = await newExchange('direct', { alternateExchange: second });
    const queues = [await boundQueue(first, 'a'), await boundQueue(second, 'b'), await boundQueue(third)];
    for (const key of ['a', 'b', 'c']) assert.equal(await isReturned(channel, first, key), false);
    assert.deepEqual([await contents(queues[0]), await contents(queues[1])], [['a'], ['b']]);
    const addresses = (await drain(channel, queues[2])).map(({ fields }) => [
      fields.exchange,
      fields.routingKey,
    ]);
    assert.deepEqual(addresses, [[first, 'c']]);
  });

  test('a binding to an exchange is a match, even if it leads to no queue', async (t) => {
    const { channel, newExchange, boundQueue, contents } = await setUp(t);
    const alternateExchange = await newExchange('fanout');
    const queue = await boundQueue(alternateExchange);
    const exchange = await newExchange('fanout', { alternateExchange });
    await channel.bindExchange(await newExchange('fanout'), exchange, '');
    assert.equal(await isReturned(channel, exchange, 'a'), true);
    assert.deepEqual(await contents(queue), []);
  });

  test('an alternate exchange may be missing or circular', async (t) => {
    const { channel, newExchange, exchangeName } = await setUp(t);
    const alternateExchange = exchangeName();
    const exchange = await newExchange('direct', { alternateExchange });
    assert.equal(await isReturned(channel, exchange, 'a'), true);
    await channel.assertExchange(alternateExchange, 'direct', { alternateExchange: exchange });
    assert.equal(await isReturned(channel, exchange, 'a'), true);
  });

  for (const exchange of ['', 'amq.direct']) {
    test(`only a mandatory message to '${exchange}' comes back, whole and before its ack`, async (t) => {
      const channel = await rawChannel(t, { frameMax: 8192 });
      const [routingKey, body, properties] = [
        uniqueName(),
        'b'.repeat(20_000),
        withHeaders(tableBytes({ a: 1 })),
      ];
      await channel.call('confirm.select');
      channel.publish({ exchange, routingKey }, 'dropped');
      assert.equal((await channel.take('basic.return', 'basic.ack')).deliveryTag, 1);
      channel.publish({ exchange, routingKey, mandatory: true }, body, properties);
      const returned = await channel.take('basic.return', 'basic.ack');
      assert.deepEqual([returned.replyCode, returned.replyText], [312, 'NO_ROUTE']);
      assert.deepEqual([returned.exchange, returned.routingKey], [exchange, routingKey]);
      assert.deepEqual([String(returned.content), returned.properties], [body, properties]);
      assert.equal((await channel.take('basic.ack')).deliveryTag, 2);
    });
  }
});
