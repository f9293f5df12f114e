import assert from 'node:assert/strict';
import { test } from 'node:test';
import { bodies, consume, publish, uniqueName } from '../support/amqp.ts';
import { brokerUrl } from '../support/broker.ts';
import { deadLettersTo, deaths, header, openScene, QUEUE_TYPES } from './scene.ts';

const url = await brokerUrl();

for (const type of QUEUE_TYPES) {
  test(`${type}: a rejected message keeps its key and properties, and says how it died`, async (t) => {
    const scene = await openScene(t, url);
    const [source, deadExchange] = [await scene.exchange('fanout'), await scene.exchange('direct')];
    const dead = await scene.boundQueue(deadExchange, 'key');
    const queue = await scene.queue(type, { 'x-dead-letter-exchange': deadExchange });
    await scene.channel.bindQueue(queue, source, '');
    const properties = { messageId: 'id', contentType: 'text/plain', priority: 3, timestamp: 77 };
    await publish(scene.channel, source, 'key', ['a'], { ...properties, headers: { own: [1] } });
    scene.channel.reject(await scene.next(queue), false);

    const message = await scene.next(dead);
    assert.deepEqual(bodies([message]), ['a']);
    assert.deepEqual([message.fields.exchange, message.fields.routingKey], [deadExchange, 'key']);
    assert.deepEqual(message.properties, { ...message.properties, ...properties, deliveryMode: 2 });
    const seconds = message.properties.headers['x-death'][0].time.value;
    assert.ok(Math.abs(seconds - Date.now() / 1000) < 60);
    const time = { '!': 'timestamp', value: seconds };
    assert.deepEqual(message.properties.headers, {
      own: [1],
      'x-death': [{ count: 1, reason: 'rejected', queue, time, exchange: source, 'routing-keys': ['key'] }],
      'x-first-death-reason': 'rejected',
      'x-first-death-queue': queue,
      'x-first-death-exchange': source,
      'x-last-death-reason': 'rejected',
      'x-last-death-queue': queue,
      'x-last-death-exchange': source,
    });
  });

  test(`${type}: a nack of several dead-letters them in order`, async (t) => {
    const scene = await openScene(t, url);
    const [queue, dead] = await scene.queueWithDeadLetters(type);
    await scene.send(queue, ['a', 'b', 'c', 'd']);
    const consumer = await consume(scene.channel, queue);
    scene.channel.nack((await consumer.take(4))[2], true, false);
    assert.deepEqual(bodies(await scene.take(dead, 3)), ['a', 'b', 'c']);
    assert.equal(await scene.depth(dead), 0);
  });

  for (const [routingKey, reached] of [
    [undefined, ['cc', 'bcc']],
    ['fixed', ['fixed']],
  ] as const) {
    test(`${type}: with dead-letter key ${routingKey}, CC and BCC lead to ${reached.join(' and ')}`, async (t) => {
      const scene = await openScene(t, url);
      const exchange = await scene.exchange('direct');
      const targets = {};
      for (const key of ['cc', 'bcc', 'fixed']) targets[key] = await scene.boundQueue(exchange, key);
      const args = { 'x-dead-letter-exchange': exchange, 'x-dead-letter-routing-key': routingKey };
      const queue = await scene.queue(type, args);
      await scene.send(queue, ['a'], { CC: ['cc'], BCC: ['bcc'] });
      scene.channel.reject(await scene.next(queue), false);
      for (const key of reached) {
        const { headers } = (await scene.next(targets[key])).properties;
        assert.deepEqual(headers['x-death'][0]['routing-keys'], [queue, 'cc']);
        assert.deepEqual([headers.CC, headers.BCC], [['cc'], undefined]);
      }
      for (const target of Object.values(targets)) assert.equal(await scene.depth(target), 0);
    });
  }

  test(`${type}: a retry loop counts each queue and reason, newest first`, async (t) => {
    const scene = await openScene(t, url);
    const work = uniqueName();
    const wait = await scene.queue(type, { ...deadLettersTo(work), 'x-message-ttl': 10 });
    await scene.queue(type, deadLettersTo(wait), work);
    await scene.send(work, ['a']);
    let message = await scene.next(work);
    for (const count of [1, 2, 3]) {
      scene.channel.reject(message, false);
      message = await scene.next(work);
      assert.deepEqual(deaths(message), [
        [wait, 'expired', count],
        [work, 'rejected', count],
      ]);
    }
    const { headers } = message.properties;
    assert.deepEqual([headers['x-first-death-queue'], headers['x-first-death-reason']], [work, 'rejected']);
    assert.deepEqual([headers['x-last-death-queue'], headers['x-last-death-reason']], [wait, 'expired']);
  });

  test(`${type}: a message may be rejected into the queue that it came from`, async (t) => {
    const scene = await openScene(t, url);
    const queue = await scene.queue(type, { 'x-dead-letter-exchange': '' });
    await scene.send(queue, ['a']);
    for (let turn = 0; turn < 3; turn++) scene.channel.reject(await scene.next(queue), false);
    assert.deepEqual(deaths(await scene.next(queue)), [[queue, 'rejected', 3]]);
  });

  test(`${type}: a cycle with no rejection is cut, for the queue that closes it alone`, async (t) => {
    const scene = await openScene(t, url);
    const exchange = await scene.exchange('fanout');
    const witness = await scene.boundQueue(exchange);
    const second = await scene.queue(type, { 'x-message-ttl': 5, 'x-dead-letter-exchange': exchange });
    const first = await scene.queue(type, { 'x-message-ttl': 5, ...deadLettersTo(second) });
    await scene.channel.bindQueue(first, exchange, '');
    // A second lap of one message would reach the witness ahead of the message after it.
    for (const body of ['a', 'b', 'c']) {
      await scene.send(first, [body]);
      const message = await scene.next(witness);
      assert.deepEqual(bodies([message]), [body]);
      assert.deepEqual(deaths(message), [
        [second, 'expired', 1],
        [first, 'expired', 1],
      ]);
    }
  });

  test(`${type}: a full queue that dead-letters into itself does not spin`, async (t) => {
    const scene = await openScene(t, url);
    const queue = await scene.queue(type, { 'x-max-length': 1, 'x-dead-letter-exchange': '' });
    await scene.send(queue, ['a', 'b', 'c']);
    assert.deepEqual(await scene.remaining(queue), ['c']);
  });

  test(`${type}: ack, purge and delete make no dead letters`, async (t) => {
    const scene = await openScene(t, url);
    const [queue, dead] = await scene.queueWithDeadLetters(type);
    await scene.send(queue, ['acked', 'purged']);
    scene.channel.ack(await scene.next(queue));
    await scene.channel.purgeQueue(queue);
    await scene.send(queue, ['deleted']);
    await scene.channel.deleteQueue(queue);
    assert.equal(await scene.depth(dead), 0);
  });

  test(`${type}: a missing dead-letter exchange is no error`, async (t) => {
    const scene = await openScene(t, url);
    const queue = await scene.queue(type, { 'x-dead-letter-exchange': uniqueName() });
    await scene.send(queue, ['a', 'b']);
    scene.channel.reject(await scene.next(queue), false);
    assert.deepEqual(await scene.remaining(queue), ['b']);
  });
}

test('dead letters follow an alternate exchange, and can be kept in a stream', async (t) => {
  const scene = await openScene(t, url);
  const [alternate, stream] = [await scene.exchange('fanout'), await scene.queue('stream')];
  await scene.channel.bindQueue(stream, alternate, '');
  const exchange = await scene.exchange('direct', { 'alternate-exchange': alternate });
  const queue = await scene.queue('classic', { 'x-dead-letter-exchange': exchange, 'x-max-length': 0 });
  const reader = await consume(await scene.newChannel(1), stream);
  await scene.send(queue, ['a']);
  assert.deepEqual(header(await reader.take(1), 'x-first-death-reason'), ['maxlen']);
});

test('the at-least-once strategy delivers dead letters', async (t) => {
  const scene = await openScene(t, url);
  const args = { 'x-dead-letter-strategy': 'at-least-once', 'x-overflow': 'reject-publish' };
  const [queue, dead] = await scene.queueWithDeadLetters('quorum', args);
  await scene.send(queue, ['a']);
  scene.channel.reject(await scene.next(queue), false);
  assert.deepEqual(deaths(await scene.next(dead)), [[queue, 'rejected', 1]]);
});
