// Streams as RabbitMQ's AMQP clients know them.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { header, openScene } from '../queues/scene.ts';
import { bodies, connect, consume, openChannel, publish, range, until } from '../support/amqp.ts';
import { timedBroker } from '../support/time.ts';

const { url, time } = await timedBroker();

const FIRST = { 'x-stream-offset': 'first' };
const offsets = (messages) => header(messages, 'x-stream-offset');
const timestamp = (seconds) => ({ '!': 'timestamp', value: seconds });

/** A stream that holds `count` messages, each with its offset as its body. */
async function openStream(t, count = 0) {
  const scene = await openScene(t, url, time);
  const stream = await scene.queue('stream');
  await scene.send(stream, range(count, String));
  const read = async (args = {}, prefetch = 1000) => {
    const channel = await scene.newChannel(prefetch);
    return Object.assign(await consume(channel, stream, { arguments: args }), { channel });
  };
  return { scene, stream, read };
}

test('every reader gets everything, whatever others have acked or left unacked', async (t) => {
  const { scene, stream, read } = await openStream(t, 20);
  const [acking, leaving] = [await read(FIRST), await read(FIRST)];
  await Promise.all([acking.take(20), leaving.take(20)]);
  acking.channel.ackAll();
  await leaving.channel.close();
  const latecomer = await read(FIRST);
  await scene.send(stream, ['20']);
  await Promise.all([acking.take(1), latecomer.take(21)]);
  for (const { messages } of [acking, latecomer]) {
    assert.deepEqual([bodies(messages), offsets(messages)], [range(21, String), range(21)]);
    assert.ok(messages.every(({ fields }) => !fields.redelivered));
  }
});

for (const [name, position, start] of [
  ['no offset', undefined, 1000],
  ['next', 'next', 1000],
  ['first', 'first', 0],
  ['0', 0, 0],
  ['an offset inside a batch', 617, 617],
  ['the offset to be written next', 1000, 1000],
  ['a time long past', timestamp(1), 0],
  ['a time to come', timestamp(4_000_000_000), 1000],
  ['an age', '1h', 0],
] as const) {
  test(`${name} starts a reader at ${start} of 1000`, async (t) => {
    const { scene, stream, read } = await openStream(t, 1000);
    const reader = await read({ 'x-stream-offset': position }, 2000);
    await scene.send(stream, ['1000']);
    assert.deepEqual(offsets(await reader.take(1001 - start)), range(1001).slice(start));
  });
}

test('last starts at the latest write, and on an empty stream at the first to come', async (t) => {
  const { scene, stream, read } = await openStream(t);
  const early = await read({ 'x-stream-offset': 'last' });
  for (const body of ['a', 'b', 'c']) await scene.send(stream, [body]);
  assert.deepEqual(bodies(await early.take(3)), ['a', 'b', 'c']);
  assert.deepEqual(bodies(await (await read({ 'x-stream-offset': 'last' })).take(1)), ['c']);
});

test('a timestamp or an age skips what arrived earlier, whatever its timestamp property says', async (t) => {
  const { scene, stream, read } = await openStream(t);
  await scene.send(stream, ['old'], { timestamp: 4_000_000_000 });
  await scene.pass(1050);
  const second = Math.floor(time.now() / 1000);
  await scene.send(stream, ['new'], { timestamp: 1 });
  for (const position of ['1s', timestamp(second)]) {
    assert.deepEqual(bodies(await (await read({ 'x-stream-offset': position })).take(1)), ['new']);
  }
});

for (const [name, settle] of [
  ['ack', (channel, message) => channel.ack(message)],
  ['nack', (channel, message) => channel.nack(message)],
  ['reject', (channel, message) => channel.reject(message, false)],
] as const) {
  test(`a reader keeps to its prefetch, and ${name} only gives it credit`, async (t) => {
    const { stream, read } = await openStream(t, 10);
    const reader = await read(FIRST, 3);
    settle(reader.channel, (await reader.take(3))[0]);
    await reader.take(1);
    await reader.channel.checkQueue(stream);
    assert.deepEqual(offsets(reader.messages), [0, 1, 2, 3]);
  });
}

test('a reader that never acks holds up neither the writer nor other readers', async (t) => {
  const { scene, stream, read } = await openStream(t);
  const [stuck, lively] = [await read(FIRST, 1), await read(FIRST)];
  await scene.send(stream, range(500, String));
  assert.deepEqual(offsets(await lively.take(500)), range(500));
  assert.deepEqual(offsets(await stuck.take(1)), [0]);
  assert.equal(stuck.messages.length, 1);
});

test('a stream keeps the address, properties and headers, and ignores expiration', async (t) => {
  const { scene, stream, read } = await openStream(t);
  const exchange = await scene.exchange('topic');
  await scene.channel.bindQueue(stream, exchange, 'a.*');
  const properties = {
    contentType: 'text/plain',
    messageId: 'id',
    correlationId: 'c',
    replyTo: 'r',
    timestamp: 77,
  };
  const headers = { text: 'x', number: 7, flag: true };
  await publish(scene.channel, exchange, 'a.b', ['a'], { ...properties, headers, expiration: '0' });
  const [message] = await (await read(FIRST)).take(1);
  assert.deepEqual([message.fields.exchange, message.fields.routingKey], [exchange, 'a.b']);
  assert.deepEqual(message.properties, { ...message.properties, ...properties });
  assert.deepEqual(message.properties.headers, { ...headers, 'x-stream-offset': 0 });
});

for (const [args, expected] of [
  [{ 'x-stream-filter': 'red' }, [0, 4]],
  [{ 'x-stream-filter': ['red', 'green'] }, [0, 3, 4]],
  [{ 'x-stream-filter': 'red', 'x-stream-match-unfiltered': true }, [0, 2, 4, 5]],
  [{ 'x-stream-match-unfiltered': true }, [0, 1, 2, 3, 4, 5]],
] as const) {
  test(`${JSON.stringify(args)} reads offsets ${expected.join(', ')}`, async (t) => {
    const { scene, stream, read } = await openStream(t);
    for (const colour of ['red', 'blue', undefined, 'green', 'red', '']) {
      await scene.send(stream, ['a'], { headers: { 'x-stream-filter-value': colour } });
    }
    // What the filter skips must not use up the prefetch.
    const reader = await read({ ...FIRST, ...args }, expected.length);
    assert.deepEqual(offsets(await reader.take(expected.length)), expected);
  });
}

test('deleting a stream cancels its readers, and a new one starts at offset 0', async (t) => {
  const { scene, stream, read } = await openStream(t, 3);
  const reader = await read();
  await scene.channel.deleteQueue(stream);
  await until(() => reader.cancelled);
  await scene.queue('stream', {}, stream);
  await scene.send(stream, ['new']);
  const messages = await (await read(FIRST)).take(1);
  assert.deepEqual([bodies(messages), offsets(messages)], [['new'], [0]]);
});

test('a reader needs a prefetch, a valid offset and no priority', async (t) => {
  const { scene, stream } = await openStream(t);
  for (const [prefetch, args, text] of [
    [0, {}, 'consumer prefetch count is not set'],
    [1, { 'x-stream-offset': 'middle' }, "invalid arg 'x-stream-offset'"],
    [1, { 'x-stream-offset': '5' }, "invalid arg 'x-stream-offset'"],
    [1, { 'x-priority': 1 }, "invalid arg 'x-priority'"],
  ] as const) {
    const start = (channel) =>
      channel.prefetch(prefetch).then(() => consume(channel, stream, { arguments: args }));
    await scene.assertRefused(start, 406, text);
  }
});

for (const [operation, act] of [
  ['automatic acknowledgement', (channel, stream) => consume(channel, stream, { noAck: true })],
  ['basic.get', (channel, stream) => channel.get(stream)],
  ['queue.purge', (channel, stream) => channel.purgeQueue(stream)],
] as const) {
  test(`${operation} on a stream closes the connection`, async (t) => {
    const { stream } = await openStream(t);
    const connection = await connect(t, url);
    const closed = new Promise((resolve) => connection.on('close', resolve));
    const channel = await openChannel(connection);
    await channel.prefetch(1);
    await assert.rejects(act(channel, stream));
    const { code, message } = await closed;
    assert.equal(code, 540);
    assert.ok(message.includes(`${operation} not supported by stream`), message);
  });
}
