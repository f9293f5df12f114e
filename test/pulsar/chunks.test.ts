import assert from 'node:assert/strict';
import { test } from 'node:test';
import { deflateSync } from 'node:zlib';
import { joinChunks } from '../../src/delivery/reading/join-chunks.ts';
import { MessageReader } from '../../src/delivery/reading/message-reader.ts';
import { MOST_UNFINISHED } from '../../src/message/message.ts';
import { bodies, connect, consume, openChannel, range, uniqueName, until } from '../support/amqp.ts';
import { sharedBroker } from '../support/broker.ts';
import { entryOf, frame, RawPulsar } from '../support/raw-pulsar.ts';
import { Site } from '../support/site.ts';

const { amqpUrl, httpUrl, pulsarUrl } = await sharedBroker();

const ZLIB = 2;

/** `send` takes bodies such as `a0`, which is chunk 0 of 3 in the group `a`. A body with no digit is no chunk. */
async function openTopic(t) {
  const topic = uniqueName();
  const client = await RawPulsar.openFor(t, pulsarUrl, topic);
  const producer = await client.producer(topic);
  const channel = await openChannel(await connect(t, amqpUrl));
  await channel.prefetch(1);
  const send = async (...all) => {
    for (const body of all) {
      const chunk = { chunkGroup: body[0], chunkCount: 3, chunkIndex: Number(body[1]) };
      await producer.send(entryOf(body, /\d/.test(body) ? chunk : {}));
    }
  };
  const read = (options) =>
    consume(channel, topic, { arguments: { 'x-stream-offset': 'first', ...options } });
  const takeAcking = async (reader, count) => {
    const taken = [];
    while (taken.length < count) {
      const [message] = await reader.take(1);
      channel.ack(message);
      taken.push(message);
    }
    return bodies(taken);
  };
  const backlog = async () => {
    const response = await fetch(`${httpUrl}/admin/v2/persistent/public/default/${topic}/stats`);
    return (await response.json()).subscriptions.sub.msgBacklog;
  };
  return { topic, client, producer, channel, send, read, takeAcking, backlog };
}

test('an AMQP reader gets whole messages, from chunks that interleave, repeat or were abandoned', async (t) => {
  const { send, read, takeAcking } = await openTopic(t);
  await send('c0', 'a0', 'b0', 'a1', 'plain', 'a1', 'b1', 'b2', 'a2');
  assert.deepEqual(await takeAcking(await read(), 3), ['plain', 'b0b1b2', 'a0a1a2']);
  assert.deepEqual(await takeAcking(await read({ 'x-stream-offset': 8 }), 1), ['a0a1a2']);
});

test('a joined message is decompressed, and chunks that make no message come as they are', async (t) => {
  const { producer, channel, send, read } = await openTopic(t);
  const packed = deflateSync('whole'.repeat(100));
  const chunk = { chunkGroup: 'z', chunkCount: 2, compression: ZLIB, uncompressedSize: 500, key: 'k' };
  for (const [chunkIndex, part] of [packed.subarray(0, 9), packed.subarray(9)].entries())
    await producer.send(entryOf(part, { ...chunk, chunkIndex }));
  await send('a2');
  await producer.send(
    entryOf('large', { chunkGroup: 'l', chunkCount: 9, chunkIndex: 0, chunkedSize: 1 << 30 }),
  );
  await channel.prefetch(10);
  assert.deepEqual(
    (await (await read()).take(3)).map(({ content, fields, properties }) => [
      String(content),
      fields.routingKey,
      properties.headers['x-pulsar-chunk'],
    ]),
    [
      ['whole'.repeat(100), 'k', undefined],
      ['a2', '', '2 of 3 in a'],
      ['large', '', '0 of 9 in l'],
    ],
  );
});

for (const [dispatch, type] of [
  ['shared', 'Shared'],
  ['key-shared', 'Key_Shared'],
]) {
  test(`on ${dispatch}, a joined message's chunks stay unacked with it, and go back to a Pulsar consumer`, async (t) => {
    const { topic, client, channel, send, read, takeAcking, backlog } = await openTopic(t);
    const reader = await read({ 'x-subscription': 'sub', 'x-dispatch': dispatch });
    await send('a0', 'a1', 'a2');
    const [first] = await reader.take(1);
    assert.equal(await backlog(), 3);
    channel.nack(first);
    assert.deepEqual(await takeAcking(reader, 1), ['a0a1a2']);
    await until(async () => (await backlog()) === 0);

    await send('b0', 'b1', 'b2');
    await reader.take(1);
    const consumer = await client.consumer(topic, { type });
    await channel.close();
    assert.deepEqual(
      (await consumer.take(3)).flatMap((entry) => entry.bodies),
      ['b0', 'b1', 'b2'],
    );
  });
}

test('joined messages go round the consumers, and wait for no consumer that is busy', async (t) => {
  const { channel, send, read } = await openTopic(t);
  await channel.prefetch(2);
  const readers = [await read({ 'x-subscription': 'sub' }), await read({ 'x-subscription': 'sub' })];
  const next = async (reader) => (await reader.take(1))[0];
  await send('a0', 'a1', 'a2', 'b0', 'b1', 'b2', 'c0', 'x', 'y');
  const firsts = [await next(readers[0]), await next(readers[1])];
  assert.deepEqual(bodies(firsts), ['a0a1a2', 'b0b1b2']);
  await next(readers[1]);
  channel.ack(firsts[1]);
  await send('c1', 'c2');
  assert.deepEqual(bodies([await next(readers[1])]), ['c0c1c2']);
});

test('only the newest unfinished messages keep their chunks unacked', async (t) => {
  const { client, producer, send, read, takeAcking, backlog } = await openTopic(t);
  const reader = await read({ 'x-subscription': 'sub' });
  const begin = (index) => entryOf('c', { chunkGroup: `g${index}`, chunkCount: 2, chunkIndex: 0 });
  const sends = range(MOST_UNFINISHED + 5, (index) =>
    frame('send', { producerId: producer.id, sequenceId: index }, begin(index)),
  );
  client.socket.write(Buffer.concat(sends));
  await send('plain');
  await takeAcking(reader, 1);
  await until(async () => (await backlog()) === MOST_UNFINISHED);
});

test('a joined message is dead-lettered whole', async (t) => {
  const { channel, send, read, backlog } = await openTopic(t);
  const { queue } = await channel.assertQueue(uniqueName());
  const reader = await read({
    'x-subscription': 'sub',
    'x-dead-letter-exchange': '',
    'x-dead-letter-routing-key': queue,
  });
  await send('a0', 'a1', 'a2');
  channel.reject((await reader.take(1))[0], false);
  assert.equal(String((await (await consume(channel, queue)).take(1))[0].content), 'a0a1a2');
  await until(async () => (await backlog()) === 0);
});

test('with deduplication, no chunk of a message that is wholly stored is stored again', async (t) => {
  const site = await Site.open(t, { inMemory: true });
  site.vhost.topics.configure(undefined, { deduplication: true });
  const producer = await (await site.pulsar()).producer('t');
  const entries = [];
  for (const chunkIndex of [0, 1, 0, 1]) {
    const { messageId } = await producer.send(
      entryOf('c', { chunkGroup: 'p-0', chunkCount: 2, chunkIndex }),
      0,
    );
    entries.push(Number(messageId.entry));
  }
  assert.deepEqual(entries, [0, 1, -1, -1]);
});

for (const type of ['Shared', 'Key_Shared']) {
  test(`on ${type}, a nack or an ack that names only a last chunk is of that whole message`, async (t) => {
    const topic = uniqueName();
    const client = await RawPulsar.openFor(t, pulsarUrl, topic);
    const [producer, consumer] = [await client.producer(topic), await client.consumer(topic, { type })];
    // Two messages interleave. The third has the first's group, as after its producer has restarted.
    for (const body of ['a0', 'b0', 'a1', 'b1', 'a2', 'b2', 'A0', 'A1', 'A2']) {
      const chunk = { chunkGroup: body[0].toLowerCase(), chunkCount: 3, chunkIndex: Number(body[1]) };
      await producer.send(entryOf(body, chunk));
    }
    const held = new Map((await consumer.take(9)).map((entry) => [entry.bodies[0], entry]));
    client.send('redeliver', { consumerId: consumer.id, messageIds: [held.get('a2').messageId] });
    assert.deepEqual(
      (await consumer.take(3)).map((entry) => `${entry.bodies} ${entry.redeliveries}`),
      ['a0 1', 'a1 1', 'a2 1'],
    );
    for (const [last, left] of Object.entries({ A2: 6, b2: 3, a2: 0 })) {
      await consumer.ack([held.get(last)]);
      assert.equal(await consumer.backlog(), left);
    }
    assert.deepEqual(consumer.waiting(), []);
  });
}

test('readers share a joined message, and last chunks that lack their first do not each search the log', async (t) => {
  const site = await Site.open(t);
  const producer = await (await site.pulsar()).producer('t');
  const send = (body, chunkGroup, chunkIndex) =>
    producer.send(entryOf(body, { chunkGroup, chunkCount: 2, chunkIndex }));
  await Promise.all([
    send('x'.repeat(200_000), 'whole', 0),
    ...range(500, () => producer.send(entryOf('plain'))),
    ...range(20, (index) => send('orphan', `${index}`, 1)),
    send('y', 'whole', 1),
  ]);
  const { log } = site.vhost.queues.get('t');
  const join = (offset, group) => joinChunks(log, offset, { group, index: 1 });
  const reads = t.mock.method(MessageReader.prototype, 'read');
  for (const index of range(20)) assert.equal(await join(501 + index, `${index}`), undefined);
  assert.ok(reads.mock.callCount() < 2000);
  const [one, other] = await Promise.all([join(521, 'whole'), join(521, 'whole')]);
  assert.equal(one.body.length, 200_001);
  assert.ok(one === other && one === (await join(521, 'whole')));
});
