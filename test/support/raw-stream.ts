// A client of the stream protocol on the project's own codec, for what the official clients cannot send or do not show.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { gzipSync } from 'node:zlib';
import zstd from '@foxglove/wasm-zstd';
import { crc32 } from '@node-rs/crc32';
import { compressFrameSync } from 'lz4-napi';
import { compressSync as snappy } from 'snappy';
import { Sections } from '../../src/protocols/amqp10/format/sections.ts';
import { Input } from '../../src/protocols/shared/input.ts';
import {
  Code,
  FrameReader,
  FrameWriter,
  Key,
  OffsetType,
  RESPONSE,
} from '../../src/protocols/stream/codec/frames.ts';
import { unpack } from '../../src/protocols/stream/format/batch.ts';
import { ByteWriter } from '../../src/support/bytes/byte-writer.ts';
import { until } from './amqp.ts';

export { Code, Key };

await zstd.isLoaded;

/** The checksum is left out, since the broker does not read it. */
function snappyFrames(plain) {
  const block = snappy(plain);
  const header = Buffer.alloc(8);
  header.writeUIntLE(4 + block.length, 1, 3);
  return Buffer.concat([Buffer.from('\xff\x06\0\0sNaPpY', 'latin1'), header, block]);
}

/** In the order of the protocol's numbers, from 1. */
export const COMPRESSORS = [gzipSync, snappyFrames, compressFrameSync, (plain) => zstd.compress(plain)];

/** An AMQP 1.0 message with one data section. */
export const dataMessage = (body) => new ByteWriter().u32(0x005375b0).longBytes(Buffer.from(body)).view();

export const simpleEntry = (body) => new ByteWriter().longBytes(dataMessage(body)).view();

export const batchEntry = (bodies, ...compression) => subEntry(bodies.map(simpleEntry), ...compression);

/** A batch of entries that are encoded already. */
export function subEntry(entries, compression = 0, compress = (plain) => plain) {
  const plain = Buffer.concat(entries);
  return new ByteWriter()
    .u8(0x80 | (compression << 4))
    .u16(entries.length)
    .u32(plain.length)
    .longBytes(compress(plain))
    .view();
}

export function frame(key, fill = () => {}, version = 1) {
  const writer = new FrameWriter().begin(key);
  writer.buffer.writeUInt16BE(version, 6);
  fill(writer);
  return writer.end().view();
}

/** Each item is a publishing id, an entry and, for version 2, a filter value. */
export function publishFrame(publisherId, items) {
  const hasFilters = items.some((item) => item[2] !== undefined);
  const fill = (to) =>
    to.u8(publisherId).list(items, ([id, entry, filter]) => {
      to.bigint(id);
      if (filter !== undefined) to.string(filter);
      else if (hasFilters) to.u16(0xffff);
      to.bytes(entry);
    });
  return frame(Key.publish, fill, hasFilters ? 2 : 1);
}

export function writeOffset(to, from) {
  if (typeof from === 'string') return to.u16(OffsetType[from]);
  return from instanceof Date
    ? to.u16(OffsetType.timestamp).bigint(+from)
    : to.u16(OffsetType.offset).bigint(from);
}

export class RawStream {
  /** The frames that have come and that nobody has taken. */
  inbox = [];
  isClosed = false;
  #input = new Input();
  #lastId = 0;

  /** Opens only the socket. */
  static async dial(t, url, tls) {
    const { hostname, port } = new URL(url);
    const client = new RawStream(
      (tls ? connectTls : connect)({ host: hostname, port: Number(port), noDelay: true, ...tls }),
    );
    t.after(() => client.socket.destroy());
    await once(client.socket, tls ? 'secureConnect' : 'connect');
    return client;
  }

  static async open(t, url, { tls, vhost = '/', ...login } = {}) {
    const client = await RawStream.dial(t, url, tls);
    assert.equal(await client.logIn(login), Code.ok);
    assert.equal(await client.enter(vhost), Code.ok);
    return client;
  }

  constructor(socket) {
    this.socket = socket;
    socket.on('error', () => {}).on('close', () => (this.isClosed = true));
    socket.on('data', (bytes) => {
      const input = this.#input;
      input.push(bytes);
      while (input.size >= 4 && input.size >= 4 + input.bytes.readUInt32BE(input.position)) {
        const whole = Buffer.from(input.take(4 + input.bytes.readUInt32BE(input.position)));
        this.inbox.push({ key: whole.readUInt16BE(4), fields: new FrameReader(whole, 8) });
      }
      input.keep();
    });
  }

  async logIn({
    mechanism = 'PLAIN',
    user = 'guest',
    password = 'guest',
    response = `\0${user}\0${password}`,
  } = {}) {
    const bytes = Buffer.from(response);
    return (await this.request(Key.saslAuthenticate, (to) => to.string(mechanism).longBytes(bytes))).code;
  }

  async enter(vhost, frameMax = 0) {
    this.send(Key.tune, (to) => to.u32(frameMax).u32(0));
    const { code, fields } = await this.request(Key.open, (to) => to.string(vhost));
    this.advertised = Object.fromEntries(fields.properties());
    return code;
  }

  send(key, fill) {
    this.socket.write(frame(key, fill));
  }

  has(key) {
    return this.inbox.some((each) => each.key === key);
  }

  async take(key) {
    await until(() => this.has(key) || this.isClosed, 30_000);
    assert.ok(this.has(key), `the connection closed before a frame 0x${key.toString(16)} came`);
    const index = this.inbox.findIndex((each) => each.key === key);
    return this.inbox.splice(index, 1)[0].fields;
  }

  async request(key, fill = () => {}) {
    const id = ++this.#lastId;
    this.send(key, (to) => fill(to.u32(id)));
    const fields = await this.take(key | RESPONSE);
    assert.equal(fields.u32(), id);
    return { code: key === Key.metadata ? undefined : fields.u16(), fields };
  }

  /** For a request whose fields are all strings. */
  async ask(key, ...texts) {
    return this.request(key, (to) => texts.forEach((text) => to.string(text)));
  }

  async create(stream, properties = {}) {
    return (await this.request(Key.create, (to) => to.string(stream).properties(properties))).code;
  }

  async declare(id, stream, reference = '') {
    return (await this.request(Key.declarePublisher, (to) => to.u8(id).string(reference).string(stream)))
      .code;
  }

  /** Resolves with the ids that were confirmed. */
  async publish(id, items) {
    this.socket.write(publishFrame(id, items));
    const fields = await this.take(Key.publishConfirm);
    assert.equal(fields.u8(), id);
    return Array.from({ length: fields.u32() }, () => Number(fields.bigint()));
  }

  /** Resolves with pairs of an id and a code. */
  async takeErrors() {
    const fields = await this.take(Key.publishError);
    fields.u8();
    return fields.list(() => [Number(fields.bigint()), fields.u16()]);
  }

  async subscribe(id, stream, from = 'first', { credit = 1000, ...properties } = {}) {
    const fill = (to) => writeOffset(to.u8(id).string(stream), from).u16(credit).properties(properties);
    return (await this.request(Key.subscribe, fill)).code;
  }

  storeOffset(reference, stream, offset) {
    this.send(Key.storeOffset, (to) => to.string(reference).string(stream).bigint(offset));
  }

  /** Resolves with the code and the number. */
  async query(key, reference, stream) {
    const { code, fields } = await this.ask(key, reference, stream);
    return [code, fields.bigint()];
  }

  /** Resolves with the code, and with the leader's URL if there is a leader. */
  async lookUp(stream) {
    const { fields } = await this.request(Key.metadata, (to) => to.strings([stream]));
    const brokers = new Map(
      fields.list(() => [fields.u16(), `rabbitmq-stream://${fields.string()}:${fields.u32()}`]),
    );
    const [[, code, leader]] = fields.list(() => [fields.string(), fields.u16(), fields.u16(), fields.u32()]);
    return { code, url: brokers.get(leader) };
  }

  /** Checks the chunk's header against its entries. */
  async takeChunk() {
    const fields = await this.take(Key.deliver);
    const [id, magic, entries, records] = [fields.u8(), fields.u16(), fields.u16(), fields.u32()];
    const [timestamp, , first, crc, size] = [
      fields.u64(),
      fields.u64(),
      fields.u64(),
      fields.u32(),
      fields.u32(),
      fields.u64(),
    ];
    const data = fields.bytes(size);
    assert.deepEqual([magic, crc, fields.done], [0x5000, crc32(data), true]);
    const [reader, encoded, compressions] = [new FrameReader(data), [], []];
    for (let left = entries; left > 0; left--) {
      if (data[reader.position] < 0x80) encoded.push(reader.longBytes());
      else {
        const [compression, count, plainSize, payload] = [
          (reader.u8() >> 4) & 7,
          reader.u16(),
          reader.u32(),
          reader.longBytes(),
        ];
        const { decompressed, fault } = unpack({ compression, plainSize, payload }, count);
        const plain = fault === undefined ? new FrameReader(decompressed ?? payload) : undefined;
        compressions.push(compression);
        for (let index = 0; index < count; index++) encoded.push(plain?.longBytes() ?? Buffer.alloc(0));
      }
    }
    assert.deepEqual([encoded.length, reader.done], [records, true]);
    const messages = encoded.map((bytes, index) => {
      const sections = new Sections();
      sections.point(bytes, 0, bytes.length);
      return { offset: first + index, body: sections.body.toString(), bytes };
    });
    return { id, timestamp, compressions, messages };
  }

  /** Resolves with at least so many messages, each as its offset and body. */
  async read(count) {
    const all = [];
    while (all.length < count) all.push(...(await this.takeChunk()).messages);
    return all.map(({ offset, body }) => `${offset}:${body}`);
  }

  /** Resolves once the broker has handled all that was sent, and has had turns to deliver in. */
  async settle() {
    for (let round = 0; round < 3; round++) await this.request(Key.saslHandshake);
  }
}
