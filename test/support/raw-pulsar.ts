// A Pulsar client on the project's own codec, for what the official clients cannot be made to send.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { decodeCommand, encodeCommand } from '../../src/protocols/pulsar/codec/commands.ts';
import { Codec, KEY_VALUE } from '../../src/protocols/pulsar/codec/protobuf.ts';
import { decompress } from '../../src/protocols/pulsar/format/compression.ts';
import { readEntry, writeEntry } from '../../src/protocols/pulsar/format/entry.ts';
import { Input } from '../../src/protocols/shared/input.ts';
import { ByteWriter } from '../../src/support/bytes/byte-writer.ts';
import { range, until } from './amqp.ts';

const TYPES = { Exclusive: 0, Shared: 1, Failover: 2, Key_Shared: 3 };
const PART = new Codec('TestPart', {
  properties: [1, KEY_VALUE, 'repeated'],
  key: [2, 'string'],
  payloadSize: [3, 'int32'],
});

export function frame(name, body, entry = Buffer.alloc(0)) {
  const command = encodeCommand(name, body);
  return new ByteWriter()
    .u32(4 + command.length + entry.length)
    .longBytes(command)
    .bytes(entry)
    .view();
}

export const entryOf = (payload, metadata = {}) =>
  writeEntry(
    { producerName: 'test', sequenceId: 0, publishTime: Date.now(), ...metadata },
    Buffer.from(payload),
  );

/** The payload of a batch, from each message's key, body and any properties. */
export function batchPayload(pairs) {
  const writer = new ByteWriter();
  for (const [key, body, properties] of pairs)
    writer.longBytes(PART.encode({ key, properties, payloadSize: body.length })).bytes(Buffer.from(body));
  return writer.view();
}

export const batchOf = (pairs, metadata = {}) =>
  entryOf(batchPayload(pairs), { batchSize: pairs.length, ...metadata });

export class RawPulsar {
  /** The commands that have come and that nobody has taken. */
  inbox = [];
  isClosed = false;
  #input = new Input();
  #lastId = 0;

  /** With `connect` false only the socket is opened. Otherwise `connect` holds further fields for the connect command. */
  static async open(t, url, connectWith = {}, tls) {
    const { hostname, port } = new URL(url);
    const client = new RawPulsar(
      (tls ? connectTls : connect)({ host: hostname, port: Number(port), noDelay: true, ...tls }),
    );
    t.after(() => client.socket.destroy());
    await once(client.socket, tls ? 'secureConnect' : 'connect');
    if (connectWith === false) return client;
    client.send('connect', { clientVersion: 'test', protocolVersion: 21, ...connectWith });
    client.greeting = await client.take(() => true);
    return client;
  }

  /** A connection to the node that a lookup of `topic` names. */
  static async openFor(t, url, topic, connectWith) {
    const client = await RawPulsar.open(t, url, connectWith);
    const answer = await client.request('lookup', { topic });
    return answer.keepsServiceUrl ? client : RawPulsar.open(t, answer.url, connectWith);
  }

  constructor(socket) {
    this.socket = socket.on('data', (bytes) => this.#read(bytes)).on('error', () => {});
    socket.on('close', () => (this.isClosed = true));
  }

  send(name, body, entry) {
    this.socket.write(frame(name, body, entry));
  }

  async take(matches) {
    await until(() => this.inbox.some(matches) || this.isClosed);
    assert.ok(this.inbox.some(matches), 'the connection has closed');
    return this.inbox.splice(this.inbox.findIndex(matches), 1)[0];
  }

  /** Resolves with the answer, or rejects with an error that has the broker's `code`. */
  async request(name, body) {
    const requestId = ++this.#lastId;
    this.send(name, { ...body, requestId });
    const answer = await this.take((command) => command.requestId?.toNumber() === requestId);
    if (answer.error !== undefined) throw Object.assign(new Error(answer.message), { code: answer.error });
    return answer;
  }

  async producer(topic, options = {}) {
    const producerId = ++this.#lastId;
    const success = await this.request('producer', { topic, producerId, ...options });
    let next = 0;
    const send = (entry, sequenceId = next++, more = {}) => {
      this.send('send', { producerId, sequenceId, ...more }, entry);
      return this.take((command) => command.producerId?.toNumber() === producerId);
    };
    return { id: producerId, success, send };
  }

  /** Begins a transaction. */
  async transaction(timeoutMs = 60_000) {
    const { leastBits, mostBits } = await this.request('newTransaction', { timeoutMs });
    return this.resume({ leastBits, mostBits });
  }

  /** A transaction that any connection of the same user has begun. */
  resume(id) {
    return {
      id,
      send: (producer, entry, sequenceId) => producer.send(entry, sequenceId, id),
      ack: (consumer, entries, more) => consumer.ack(entries, { ...id, ...more }),
      commit: () => this.request('endTransaction', { ...id, aborts: false }),
      abort: () => this.request('endTransaction', { ...id, aborts: true }),
    };
  }

  async consumer(topic, { type = 'Exclusive', subscription = 'sub', permits = 1000, ...options } = {}) {
    const { consumerId = ++this.#lastId } = options;
    await this.request('subscribe', {
      topic,
      subscription,
      type: TYPES[type],
      consumerId,
      startsAtEarliest: true,
      ...options,
    });
    if (permits > 0) this.send('flow', { consumerId, permits });
    const isMine = (command) => command.command === 'message' && command.consumerId.toNumber() === consumerId;
    const take = async (count) => {
      const entries = [];
      while (entries.length < count) entries.push(await this.take(isMine));
      return entries;
    };
    return {
      id: consumerId,
      take,
      waiting: () => this.inbox.filter(isMine),
      ack: (entries, more = {}) =>
        this.request('ack', { consumerId, messageIds: entries.map((each) => each.messageId), ...more }),
      backlog: async () => (await this.request('consumerStats', { consumerId })).backlog.toNumber(),
      close: () => this.request('closeConsumer', { consumerId }),
    };
  }

  #read(bytes) {
    const input = this.#input;
    input.push(bytes);
    while (input.size >= 4 && input.size >= 4 + input.bytes.readUInt32BE(input.position)) {
      const whole = Buffer.from(input.take(4 + input.bytes.readUInt32BE(input.position)));
      const end = 8 + whole.readUInt32BE(4);
      const decoded = decodeCommand(whole, 8, end);
      assert.notEqual(typeof decoded, 'number');
      // The broker closes a connection that stays silent after a ping.
      if (decoded.name === 'ping') {
        this.send('pong', {});
        continue;
      }
      const contents = end < whole.length ? contentsOf(whole.subarray(end)) : {};
      this.inbox.push(Object.assign(contents, { ...decoded.body, command: decoded.name }));
    }
  }
}

function splitBatch(payload, count) {
  let at = 0;
  return range(count, () => {
    const bodyStart = at + 4 + payload.readUInt32BE(at);
    const { key, properties, payloadSize } = PART.decode(payload, at + 4, bodyStart);
    return { key, properties, body: payload.subarray(bodyStart, (at = bodyStart + payloadSize)) };
  });
}

/** The key, properties and body of each message of an entry, decompressed. */
export function partsOf(entry) {
  const { metadata, payloadStart } = readEntry(entry, 0, entry.length);
  const { key, properties, batchSize, compression = 0, uncompressedSize } = metadata;
  const body = decompress(compression, entry.subarray(payloadStart), uncompressedSize);
  return batchSize === undefined ? [{ key, properties, body }] : splitBatch(body, batchSize);
}

function contentsOf(entry) {
  const { metadata, payloadStart } = readEntry(entry, 0, entry.length);
  const payload = entry.subarray(payloadStart);
  const isOpen =
    metadata.batchSize !== undefined && !metadata.compression && metadata.encryptionKeys.length === 0;
  const bodies = () => (isOpen ? splitBatch(payload, metadata.batchSize).map(({ body }) => body) : [payload]);
  return {
    entry,
    metadata,
    get bodies() {
      return bodies().map(String);
    },
  };
}
