// Load through the stream protocol, with the defaults of the official Java client: 100 messages in a frame, 10,000
// unconfirmed, and a credit of 10 chunks. No client is fast enough to find a broker's limit, so the frames are made here.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { connect } from 'node:net';
import { crc32 } from '@node-rs/crc32';
import { Input } from '../../dist/protocols/shared/input.js';
import {
  Code,
  FrameReader,
  FrameWriter,
  Key,
  OffsetType,
  RESPONSE,
} from '../../dist/protocols/stream/codec/frames.js';
import { CostMeter } from '../../dist/tools/bench/meter.js';
import { DEFAULT_BODY_SIZE } from '../../dist/tools/bench/settings.js';

const MESSAGES_IN_FRAME = 100;
const MOST_UNCONFIRMED = 10_000;
const CREDIT = 10;
/** One replay is too short to time, so the stream is read this often. */
const REPLAYS = 3;
/** An entry is its size, the header of a data section, and the body, which begins with the message's number. */
const BODY_AT = 12;
const ENTRY_SIZE = BODY_AT + DEFAULT_BODY_SIZE;

class Connection {
  #onFrame = () => {};
  #fail = () => {};

  constructor({ hostname, port }, signal) {
    const input = new Input();
    const buffer = Buffer.allocUnsafeSlow(1 << 20);
    const callback = (length) => {
      input.push(buffer, length);
      try {
        while (input.size >= 4 && input.size >= 4 + input.bytes.readUInt32BE(input.position)) {
          const frame = input.take(4 + input.bytes.readUInt32BE(input.position));
          this.#onFrame(frame.readUInt16BE(4), new FrameReader(frame, 8));
        }
      } catch (error) {
        this.#fail(error);
      }
      input.keep();
    };
    this.socket = connect({ host: hostname, port, noDelay: true, signal, onread: { buffer, callback } });
    this.socket.on('error', (error) => this.#fail(error));
    this.socket.on('close', () => this.#fail(new Error(`${hostname}:${port} closed the stream connection`)));
  }

  send(key, fill) {
    this.socket.write(fill(new FrameWriter().begin(key)).end().view());
  }

  /** Shows each frame to `isLast`, until that returns true. */
  until(isLast) {
    return new Promise((resolve, reject) => {
      this.#fail = reject;
      this.#onFrame = (key, fields) => isLast(key, fields) && resolve();
    });
  }

  request(key, fill) {
    this.send(key, (to) => fill(to.u32(1)));
    return this.until((answered, fields) => answered === (key | RESPONSE) && isOk(key, fields));
  }
}

function isOk(key, fields) {
  fields.u32();
  assert.equal(fields.u16(), Code.ok, `the command ${key} was refused`);
  return true;
}

export async function open(url, signal) {
  const connection = new Connection(url, signal);
  await once(connection.socket, 'connect');
  const login = Buffer.from(['', url.username, url.password].map(decodeURIComponent).join('\0'));
  await connection.request(Key.peerProperties, (to) => to.properties({ product: 'bench' }));
  await connection.request(Key.saslHandshake, (to) => to);
  connection.send(Key.saslAuthenticate, (to) => to.u32(1).string('PLAIN').longBytes(login));
  await connection.until((key, fields) => key === Key.tune || !isOk(Key.saslAuthenticate, fields));
  connection.send(Key.tune | RESPONSE, (to) => to.u32(1 << 20).u32(0));
  await connection.request(Key.open, (to) => to.string('/'));
  return connection;
}

/** Each frame of the window has its own memory, which is free again once the frame's messages are confirmed. */
function publish(connection, count) {
  const body = Buffer.alloc(DEFAULT_BODY_SIZE, 'x');
  const frame = new FrameWriter().begin(Key.publish).u8(0);
  frame.list(Array.from({ length: MESSAGES_IN_FRAME }), () =>
    frame
      .u64(0)
      .u32(ENTRY_SIZE - 4)
      .u32(0x005375b0)
      .longBytes(body),
  );
  const frameSize = frame.end().length;
  const window = Buffer.alloc((MOST_UNCONFIRMED / MESSAGES_IN_FRAME) * frameSize, frame.view());
  const words = new DataView(window.buffer, window.byteOffset);
  let [sent, confirmed] = [0, 0];
  const fillWindow = () => {
    connection.socket.cork();
    while (sent < count && sent + MESSAGES_IN_FRAME - confirmed <= MOST_UNCONFIRMED) {
      const start = ((sent % MOST_UNCONFIRMED) / MESSAGES_IN_FRAME) * frameSize;
      for (let at = start + 13; at < start + frameSize; at += 8 + ENTRY_SIZE) {
        words.setUint32(at + 4, sent);
        words.setUint32(at + 8 + BODY_AT, sent++);
      }
      connection.socket.write(window.subarray(start, start + frameSize));
    }
    process.nextTick(() => connection.socket.uncork());
  };
  fillWindow();
  return connection.until((key, fields) => {
    assert.equal(key, Key.publishConfirm);
    fields.u8();
    confirmed += fields.u32();
    fillWindow();
    return confirmed === count;
  });
}

/** Checks each chunk's checksum, and each message's number. */
async function replay(connection, stream, count) {
  let next = 0;
  connection.send(Key.subscribe, (to) => to.u32(1).u8(0).string(stream).u16(OffsetType.first).u16(CREDIT));
  await connection.until((key, fields) => {
    if (key !== Key.deliver) return !isOk(Key.subscribe, fields);
    connection.send(Key.credit, (to) => to.u8(0).u16(1));
    fields.skip(33);
    const [crc, size] = [fields.u32(), fields.u32(), fields.skip(8)];
    const entries = fields.bytes(size);
    assert.equal(crc32(entries), crc);
    const words = new DataView(entries.buffer, entries.byteOffset, size);
    for (let at = 0; at < size; at += ENTRY_SIZE)
      if (words.getUint32(at + BODY_AT) !== next++)
        assert.fail(`message ${next - 1} is missing or out of order`);
    return next === count;
  });
  await connection.request(Key.unsubscribe, (to) => to.u8(0));
}

export async function runStreamLoad({ streamLoad, streamUrl, count, pid }, signal) {
  const [url, stream, meter] = [new URL(streamUrl), `bench-${randomUUID()}`, new CostMeter({ pid })];
  const connection = await open(url, signal);
  try {
    await connection.request(Key.create, (to) => to.string(stream).properties({}));
    await connection.request(Key.declarePublisher, (to) => to.u8(0).string('').string(stream));
    const publishing = await meter.measure(count, () => publish(connection, count));
    if (streamLoad === 'publish') return await replay(connection, stream, count).then(() => publishing);
    return await meter.measure(REPLAYS * count, async () => {
      for (let round = 0; round < REPLAYS; round++) await replay(connection, stream, count);
    });
  } finally {
    connection.socket.destroy();
    const cleaner = await open(url);
    await cleaner.request(Key.delete, (to) => to.string(stream)).finally(() => cleaner.socket.destroy());
  }
}
