import assert from 'node:assert/strict';
import { deflateSync } from 'node:zlib';
import { COMPRESSIONS } from '../../src/protocols/pulsar/format/compression.ts';
import { metadataSizeOf } from '../../src/protocols/pulsar/format/entry.ts';
import { compressWith } from '../fuzz/pulsar-inputs.ts';
import { consume, range, until } from '../support/amqp.ts';
import { batchOf, batchPayload, entryOf, frame } from '../support/raw-pulsar.ts';
import { atEdge, refusalOf } from './capped-broker.ts';

const ERROR_NAMES = { 17: 'InvalidTopicName', 18: 'IncompatibleSchema', 22: 'NotAllowedError' };
const ZLIB = COMPRESSIONS.indexOf('ZLIB');
const [STRING, AVRO] = [1, 4];

const named = (code, message) => new Error(`${ERROR_NAMES[code] ?? code}: ${message}`);

export function checkAnswer({ error, message }) {
  if (error !== undefined) throw named(error, message);
}

export const ask = (client, name, body) =>
  client
    .request(name, body)
    .catch((error) => Promise.reject(error.code in ERROR_NAMES ? named(error.code, error.message) : error));

/** Calls `make` with the padding that makes its result exactly `size` long. */
export function paddedTo(size, make, sizeOf = ({ length }) => length) {
  const excess = sizeOf(make('x'.repeat(size - 100))) - size;
  const made = make('x'.repeat(size - 100 - excess));
  assert.equal(sizeOf(made), size);
  return made;
}

export async function attachMany(client, name, count, requestAt) {
  client.socket.write(
    Buffer.concat(range(count, (index) => frame(name, { ...requestAt(index), requestId: index }))),
  );
  await until(() => client.inbox.length === count, 100_000);
  client.inbox.splice(0).forEach(checkAnswer);
}

async function sending(broker) {
  const producer = await (await broker.pulsar()).producer('t');
  return async (entry) => checkAnswer(await producer.send(entry));
}

/** The headers of the topic's first messages, as an AMQP consumer gets them. */
async function headersOf(broker, count) {
  const channel = await broker.channel();
  await channel.prefetch(count);
  const reader = await consume(channel, 't', { arguments: { 'x-stream-offset': 'first' } });
  return (await reader.take(count)).map(({ properties }) => properties.headers);
}

async function sendFrame(client, bytes) {
  client.socket.write(bytes);
  checkAnswer(await client.take(() => true));
}

async function adding(broker) {
  const client = await broker.pulsar();
  return (type, data, topic = 't') =>
    ask(client, 'addSchema', { topic, schema: { type, data: Buffer.from(data) } });
}

const record = (name, fields) => ({ type: 'record', name, fields });

export const PULSAR_TRIALS = {
  async "A transaction's timeout"(broker, most) {
    const client = await broker.pulsar();
    return atEdge(most, (timeoutMs) => ask(client, 'newTransaction', { timeoutMs }));
  },

  async 'A frame: a message, batch or chunk as sent'(broker, most, padding) {
    const client = await broker.pulsar();
    const { id } = await client.producer('t');
    const send = (body) => frame('send', { producerId: id, sequenceId: 0 }, entryOf(body));
    return atEdge(most + padding, (size) => sendFrame(client, paddedTo(4 + size, send)));
  },

  async 'A command, without its message'(broker, most) {
    const client = await broker.pulsar();
    // The costliest input to decode: each id takes six bytes.
    const ids = range(Math.floor(most / 6) - 10, () => ({ ledger: 0, entry: 0 }));
    client.send('redeliver', { consumerId: 1, messageIds: ids });
    const subscribe = (name) => frame('addSchema', { topic: 't', requestId: 1, schema: { type: 0, name } });
    return atEdge(most, (size) => sendFrame(client, paddedTo(8 + size, subscribe)));
  },

  async 'The metadata of a message or batch'(broker, most) {
    const send = await sending(broker);
    // The costliest input to decode: each key takes two bytes.
    await send(entryOf('', { encryptionKeys: range(most / 2 - 50, () => Buffer.alloc(0)) }));
    const sizeOf = (entry) => metadataSizeOf(entry, 0, entry.length);
    return atEdge(most, (size) => send(paddedTo(size, (key) => entryOf('', { key }), sizeOf)));
  },

  async 'The metadata of the messages inside a batch'(broker, most) {
    const send = await sending(broker);
    for (const size of [most, most + 1])
      await send(
        entryOf(
          paddedTo(4 + size, (key) => batchPayload([[key, '']])),
          { batchSize: 1 },
        ),
      );
    const [within, past] = await headersOf(broker, 2);
    assert.equal(within['x-pulsar-unreadable'], undefined);
    return Object.keys(past).join();
  },

  async 'Messages in a batch'(broker, most, perByte) {
    const send = await sending(broker);
    return [
      await atEdge(most, (count) => send(batchOf(range(count, () => ['', ''])))),
      await atEdge(1 + 10 * perByte, (batchSize) => send(entryOf(Buffer.alloc(10), { batchSize }))),
    ];
  },

  async 'A message or batch, decompressed'(broker, most) {
    const send = await sending(broker);
    const codecs = range(COMPRESSIONS.length).slice(1);
    for (const compression of codecs)
      await send(
        entryOf(compressWith(compression, Buffer.alloc(most + 1)), { compression, uncompressedSize: most }),
      );
    const liars = await headersOf(broker, codecs.length);
    for (const headers of liars) assert.match(headers['x-pulsar-unreadable'], /cannot decompress/);
    const packed = (size) =>
      entryOf(deflateSync(Buffer.alloc(size)), { compression: ZLIB, uncompressedSize: size });
    const told = await atEdge(most, (size) => send(packed(size)));
    assert.equal((await headersOf(broker, codecs.length + 1)).at(-1)['x-pulsar-unreadable'], undefined);
    return [told, Object.keys(liars[0]).join()];
  },

  async 'Properties that become AMQP headers'(broker, most, longestName) {
    const send = await sending(broker);
    for (const excess of [0, 1]) {
      // A header takes six bytes beside its name and value.
      await send(entryOf('', { properties: [{ key: 'k', value: 'v'.repeat(most - 7 + excess) }] }));
      await send(entryOf('', { properties: [{ key: 'k'.repeat(longestName + excess), value: '' }] }));
    }
    const headers = await headersOf(broker, 4);
    assert.deepEqual(
      headers.map((each) => each['x-pulsar-omitted-properties']),
      [undefined, undefined, 1, 1],
    );
    return Object.keys(headers[3]).join();
  },

  async 'Unacked messages of a Shared or Key_Shared consumer'(broker, most) {
    const send = await sending(broker);
    await send(batchOf(range(most - 1, () => ['', ''])));
    for (const body of ['last', 'past']) await send(entryOf(body));
    const client = await broker.pulsar();
    const consumer = await client.consumer('t', { type: 'Shared', permits: 2 * most });
    const [, last] = await consumer.take(2);
    const { unacked, isBlocked } = await client.request('consumerStats', { consumerId: consumer.id });
    assert.deepEqual([unacked.toNumber(), isBlocked], [most, true]);
    await consumer.ack([last]);
    assert.deepEqual((await consumer.take(1))[0].bodies, ['past']);
  },

  async 'Producers on a connection'(broker, most) {
    const client = await broker.pulsar();
    const request = (producerId) => ({ topic: 't', producerId });
    await attachMany(client, 'producer', most, request);
    return refusalOf(ask(client, 'producer', request(most)));
  },

  async 'Consumers on a connection'(broker, most) {
    const client = await broker.pulsar();
    const request = (consumerId) => ({ topic: 't', subscription: 's', type: 1, consumerId });
    await attachMany(client, 'subscribe', most, request);
    return refusalOf(ask(client, 'subscribe', request(most)));
  },

  async 'Watches of the list of topics on a connection'(broker, most) {
    const client = await broker.pulsar();
    const request = (watcherId) => ({ watcherId, namespace: 'public/default', pattern: '.*' });
    await attachMany(client, 'watchTopics', most, request);
    return refusalOf(ask(client, 'watchTopics', request(most)));
  },

  async 'The name of a producer, consumer or subscription'(broker, most) {
    const told = [];
    for (const [command, field] of [
      ['producer', 'name'],
      ['producer', 'initialSubscription'],
      ['subscribe', 'name'],
      ['subscribe', 'subscription'],
    ]) {
      const client = await broker.pulsar();
      const request = (id) => ({ topic: 't', subscription: 's', type: 1, producerId: id, consumerId: id });
      told.push(
        await atEdge(most, (length) =>
          ask(client, command, { ...request(length), [field]: 'n'.repeat(length) }),
        ),
      );
    }
    return told;
  },

  async 'The properties of a producer or consumer'(broker, most) {
    const client = await broker.pulsar();
    // A property counts one character more than its key and value.
    return atEdge(most, (size) =>
      ask(client, 'producer', {
        topic: 't',
        producerId: size,
        properties: [{ key: 'k', value: 'v'.repeat(size - 2) }],
      }),
    );
  },

  'Partitions of a topic': (broker, most) =>
    atEdge(most, (count) =>
      broker.http('PUT', `/admin/v2/non-persistent/public/default/t${count}/partitions`, count),
    ),

  async 'A schema'(broker, most) {
    await broker.bystander.assertQueue('t', { arguments: { 'x-queue-type': 'stream' } });
    const add = await adding(broker);
    return atEdge(most, (size) => add(STRING, 'x'.repeat(size - '{}'.length)));
  },

  async "Versions of a topic's schema"(broker, most) {
    const schemas = range(most - 1, (version) => ({ name: '', type: 'STRING', data: btoa(version) }));
    await broker.bystander.assertQueue('t', { arguments: { 'x-queue-type': 'stream' } });
    await broker.http('POST', '/api/definitions', { keyway_topics: [{ vhost: '/', name: 't', schemas }] });
    const add = await adding(broker);
    return atEdge(most, (version) => add(STRING, String(version)));
  },

  async 'Time to check a new schema, during which other clients wait'(broker, ms) {
    const add = await adding(broker);
    const wideUnion = (field) =>
      range(10_000, (index) => record(field + index, [{ name: field, type: 'int' }]));
    const doubling = range(40).reduce(
      (inner, level) =>
        record(`R${level}`, [
          { name: 'a', type: inner, default: {} },
          { name: 'b', type: inner.name, default: {} },
        ]),
      record('Leaf', []),
    );
    const changes = {
      // Only the last branch can read any branch of the earlier version.
      unions: [wideUnion('a'), [...wideUnion('b'), record('Empty', [])]],
      defaults: [record('Leaf', []), doubling],
    };
    const told = [];
    for (const [name, [earlier, later]] of Object.entries(changes)) {
      const schemas = [{ name: '', type: 'AVRO', data: btoa(JSON.stringify(earlier)) }];
      await broker.http('POST', '/api/definitions', { keyway_topics: [{ vhost: '/', name, schemas }] });
      told.push(await refusalOf(add(AVRO, JSON.stringify(later), name)));
    }
    for (const each of told) assert.ok(each.includes(`${ms} ms`), each);
    return told;
  },
};
