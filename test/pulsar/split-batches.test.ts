import assert from 'node:assert/strict';
import { test } from 'node:test';
import { deflateSync, inflateSync } from 'node:zlib';
import Long from 'long';
import { readEntry } from '../../src/protocols/pulsar/format/entry.ts';
import { range, uniqueName, until } from '../support/amqp.ts';
import { sharedBroker } from '../support/broker.ts';
// A message that is split out of a batch keeps its id where the client allows. Otherwise its own offset is its id.
import { Random } from '../support/random.ts';
import { batchOf, batchPayload, entryOf, RawPulsar } from '../support/raw-pulsar.ts';
import { Site } from '../support/site.ts';

const { pulsarUrl } = await sharedBroker();

const ZLIB = 2;
const JAVA = { clientVersion: 'Pulsar-Java-v4.2.4' };
// By their names, the first owns key-0 and the second key-3.
const [LOW, HIGH] = ['consumerName-1', 'consumerName-0'];
const MIXED = ['a', 'b', 'c', 'd'].map((body, index) => [index % 2 ? 'key-3' : 'key-0', body]);
const seen = (entries) => entries.map(({ messageId, bodies }) => `${messageId.entry}:${bodies.join('')}`);

async function open(t, entry = batchOf(MIXED), connectWith) {
  const topic = uniqueName();
  const client = await RawPulsar.openFor(t, pulsarUrl, topic, connectWith);
  const producer = await client.producer(topic);
  const { ledger } = (await producer.send(entry)).messageId;
  const keyShared = (name, permits, more) =>
    client.consumer(topic, { type: 'Key_Shared', name, permits, ...more });
  return {
    client,
    topic,
    producer,
    keyShared,
    idOf: (offset, ackSet) => ({ ledger, entry: offset, ackSet }),
  };
}

test('a reader that starts at such an id is sent no lower one, and its last id agrees', async (t) => {
  const { client, topic, producer, idOf } = await open(t);
  const reader = await client.consumer(topic, { isDurable: false, startId: idOf(2) });
  const lastId = async () => {
    const { entry, batchIndex } = (await client.request('lastId', { consumerId: reader.id })).lastId;
    return [Number(entry), batchIndex];
  };
  assert.deepEqual(seen(await reader.take(2)), ['2:c', '3:d']);
  assert.deepEqual(await lastId(), [3, -1]);
  await producer.send(batchOf(MIXED));
  assert.deepEqual(seen(await reader.take(1)), ['4:abcd']);
  assert.deepEqual(await lastId(), [4, 3]);
});

test('a seek to such an id does the same, and one by batch index keeps the batch', async (t) => {
  const { client, topic, idOf } = await open(t);
  let consumer = await client.consumer(topic, { permits: 0 });
  const seek = async (messageId) => {
    await client.request('seek', { consumerId: consumer.id, messageId });
    consumer = await client.consumer(topic);
  };
  await seek(idOf(2));
  assert.deepEqual(seen(await consumer.take(2)), ['2:c', '3:d']);
  await seek(idOf(0, [Long.fromInt(0b1100)]));
  const entries = await consumer.take(1);
  assert.deepEqual([seen(entries), entries[0].ackSet.map(Number)], [['0:abcd'], [0b1100]]);
});

test('a seek into an encrypted batch does not pass the entries after it', async (t) => {
  const sealed = entryOf('sealed', { batchSize: 4, encryptionKeys: [Buffer.from('k')] });
  const { client, topic, producer, idOf } = await open(t, sealed);
  for (const body of ['x', 'y']) await producer.send(entryOf(body));
  const { id } = await client.consumer(topic, { permits: 0 });
  await client.request('seek', { consumerId: id, messageId: idOf(0, [Long.fromInt(0b1100)]) });
  assert.deepEqual(seen(await (await client.consumer(topic)).take(3)), ['0:sealed', '1:x', '2:y']);
});

test('an ack of such an id, from a consumer that does not hold it, settles that message alone', async (t) => {
  const { client, topic, idOf } = await open(t);
  const consumer = await client.consumer(topic, { permits: 0 });
  await consumer.ack([{ messageId: idOf(1) }]);
  assert.equal(await consumer.backlog(), 3);
});

test("a late ack of a batch's first message does not settle the batch when one owner gets it all", async (t) => {
  const { client, keyShared } = await open(t);
  const [low, high] = [await keyShared(LOW, 0), await keyShared(HIGH, 0)];
  client.send('flow', { consumerId: low.id, permits: 2 });
  const [first] = await low.take(1);
  await high.close();
  await low.close();
  const again = await keyShared(LOW);
  await again.take(1);
  await again.ack([first]);
  assert.equal(await again.backlog(), 3);
});

test('a message that fitted a frame only in its compressed batch leaves it compressed', async (t) => {
  const large = 'x'.repeat(1 << 20);
  const plain = batchPayload([MIXED[0], ['key-3', large]]);
  const { client, topic, idOf } = await open(
    t,
    entryOf(deflateSync(plain), { batchSize: 2, compression: ZLIB, uncompressedSize: plain.length }),
  );
  const [{ entry }] = await (await client.consumer(topic, { type: 'Shared', startId: idOf(1) })).take(1);
  const { metadata, payloadStart } = readEntry(entry, 0, entry.length);
  assert.deepEqual([metadata.compression, metadata.uncompressedSize], [ZLIB, large.length]);
  assert.ok(String(inflateSync(entry.subarray(payloadStart))) === large);
});

/** LOW is sent a, c and e as one batch, and HIGH is sent b, d and f. */
async function openRegrouped(t) {
  const scene = await open(t, batchOf([...MIXED, ['key-0', 'e'], ['key-3', 'f']], { sequenceId: 70 }));
  const [low, high] = [await scene.keyShared(LOW, 0), await scene.keyShared(HIGH, 0)];
  for (const { id } of [low, high]) scene.client.send('flow', { consumerId: id, permits: 100 });
  const entries = [...(await low.take(1)), ...(await high.take(1))];
  const ackBits = (consumer, entry, unacked) =>
    consumer.ack([{ messageId: scene.idOf(entry, [Long.fromInt(unacked)]) }]);
  return { ...scene, low, high, entries, ackBits };
}

test("each owner gets its share of a mixed batch as a batch, under its first message's offset", async (t) => {
  const { entries } = await openRegrouped(t);
  assert.deepEqual(seen(entries), ['0:ace', '1:bdf']);
  assert.deepEqual(
    entries.map(({ metadata }) => [metadata.batchSize, Number(metadata.sequenceId), metadata.producerName]),
    [
      [3, 70, 'test'],
      [3, 71, 'test'],
    ],
  );
});

test('an ack by index settles that message of the share, and the rest come back singly', async (t) => {
  const { client, high, ackBits, idOf } = await openRegrouped(t);
  await ackBits(high, 1, 0b101);
  assert.equal(await high.backlog(), 5);
  client.send('redeliver', { consumerId: high.id, messageIds: [idOf(1)] });
  assert.deepEqual(seen(await high.take(2)), ['1:b', '5:f']);
});

test("a late ack by index of a share never settles another owner's messages", async (t) => {
  const { low, high, keyShared, ackBits, idOf } = await openRegrouped(t);
  await low.close();
  await high.close();
  const again = await keyShared(LOW, 0);
  await ackBits(again, 0, 0b001);
  assert.equal(await again.backlog(), 6);
  await ackBits(again, 0, 0b100);
  await again.ack([{ messageId: idOf(1) }]);
  assert.equal(await again.backlog(), 4);
});

test('an ack from before a seek settles no message that the client has not acked', async (t) => {
  const { client, low, keyShared, idOf } = await openRegrouped(t);
  await client.request('seek', { consumerId: low.id, messageId: idOf(0) });
  const alone = await keyShared(LOW);
  assert.deepEqual(seen(await alone.take(2)), ['0:a', '1:b']);
  await alone.ack([{ messageId: idOf(0) }]);
  assert.equal(await alone.backlog(), 5);
});

/** To a client that acks parts of batches, LOW is sent a and c, and HIGH is sent b and d. */
async function openInParts(t) {
  const scene = await open(t, batchOf(MIXED), JAVA);
  const [low, high] = [await scene.keyShared(LOW, 0), await scene.keyShared(HIGH, 0)];
  for (const { id } of [low, high]) scene.client.send('flow', { consumerId: id, permits: 100 });
  const [[ofLow], [ofHigh]] = [await low.take(1), await high.take(1)];
  /** As a client does after its connection has dropped. */
  const reattach = async (consumer, name) => {
    await consumer.close();
    return scene.keyShared(name, 0, { consumerId: consumer.id });
  };
  return { ...scene, low, high, ofLow, ofHigh, reattach };
}

const withAckSets = (entries) =>
  entries.map((each) => `${seen([each])} ${each.ackSet.map((word) => word.toString(2))}`);

test("each owner's part keeps the batch's id and indexes, and an ack of that id settles only that part", async (t) => {
  const { client, low, high, ofLow, ofHigh, idOf } = await openInParts(t);
  assert.deepEqual(withAckSets([ofLow, ofHigh]), ['0:ac 101', '0:bd 1010']);
  await low.ack([ofLow]);
  await high.ack([{ messageId: idOf(0, [Long.fromInt(0b1000)]) }]);
  assert.equal(await high.backlog(), 1);
  client.send('redeliver', { consumerId: high.id, messageIds: [idOf(0)] });
  assert.deepEqual(withAckSets(await high.take(1)), ['0:d 1000']);
});

test("a client that has had one part gets another part's messages under other ids than the batch's", async (t) => {
  const { low, high, ofHigh } = await openInParts(t);
  await low.close();
  const [a, c] = await high.take(2);
  assert.deepEqual(seen([a, c]), ['0:a', '2:c']);
  await high.ack([ofHigh]);
  await high.ack([ofHigh]);
  assert.equal(await high.backlog(), 2);
  await high.ack([a, c]);
  assert.equal(await high.backlog(), 0);
});

test('an ack that follows a reconnection settles the earlier part, and nothing that came since', async (t) => {
  const { client, low, high, ofHigh, reattach } = await openInParts(t);
  const again = await reattach(high, HIGH);
  await low.close();
  client.send('flow', { consumerId: again.id, permits: 100 });
  await until(() => again.waiting().some(({ bodies }) => bodies.includes('c')));
  await again.ack([ofHigh]);
  assert.equal(await again.backlog(), 2);
});

test('an ack that is repeated after a restart does not settle the rest of its batch', async (t) => {
  const site = await Site.open(t);
  const attach = (client, name, more) => client.consumer('t', { type: 'Key_Shared', name, ...more });
  const client = await site.pulsar(JAVA);
  await attach(client, HIGH, { permits: 0 });
  const low = await attach(client, LOW);
  await (await client.producer('t')).send(batchOf(MIXED));
  const part = await low.take(1);
  await low.ack(part);
  await site.restart();
  const again = await attach(await site.pulsar(JAVA), LOW, { consumerId: low.id });
  await again.take(1);
  await again.ack(part);
  assert.equal(await again.backlog(), 2);
});

test('every part keeps its id in a backlog that takes several turns to share out', async (t) => {
  const batch = batchOf(range(1000, (index) => MIXED[index % 2]));
  const { client, producer, keyShared } = await open(t, batch, JAVA);
  for (const _ of range(9)) await producer.send(batch);
  const consumers = [await keyShared(LOW, 0), await keyShared(HIGH, 0)];
  for (const { id } of consumers) client.send('flow', { consumerId: id, permits: 10_000 });
  for (const consumer of consumers)
    assert.deepEqual(
      (await consumer.take(10)).map(({ messageId }) => Number(messageId.entry)),
      range(10, (index) => 1000 * index),
    );
});

test('however late acks come, they settle only messages of the entries that they ack', async (t) => {
  const site = await Site.open(t, { inMemory: true });
  const client = await site.pulsar(JAVA);
  const producer = await client.producer('t');
  const random = new Random(1);
  const attach = (consumerId) =>
    client.consumer('t', { type: 'Key_Shared', name: `c${consumerId}`, consumerId, permits: 6 });
  const slots = range(3, (index) => ({ id: 1000 + index, consumer: undefined, received: [] }));
  const acked = new Set();
  let sent = 0;
  for (const _ of range(400)) {
    const slot = random.pick(slots);
    const consumer = (slot.consumer ??= await attach(slot.id));
    slot.received.push(...(await consumer.take(consumer.waiting().length)));
    const entry = random.pick(slot.received.slice(-6));
    const action = random.pick(['send', 'flow', 'ack', 'ack', 'nack', 'leave']);
    if (action === 'send')
      await producer.send(batchOf(range(5, () => [`key-${random.pick(range(9))}`, `${sent++}`])));
    else if (action === 'flow') client.send('flow', { consumerId: slot.id, permits: 6 });
    else if (action === 'leave') {
      await consumer.close();
      slot.consumer = undefined;
    } else if (entry === undefined) continue;
    else if (action === 'nack')
      client.send('redeliver', { consumerId: slot.id, messageIds: [entry.messageId] });
    else {
      for (const body of entry.bodies.filter(Boolean)) acked.add(Number(body));
      await consumer.ack([entry]);
      const { unacked } = site.vhost.queues.get('t').stream.find('sub');
      assert.deepEqual(
        range(sent).filter((offset) => !unacked.has(offset) && !acked.has(offset)),
        [],
      );
    }
  }
  assert.ok(site.vhost.queues.get('t').stream.find('sub').unacked.size(sent) < sent - 50);
});
