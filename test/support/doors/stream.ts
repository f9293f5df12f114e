import assert from 'node:assert/strict';
import rhea from 'rhea';
import { RESPONSE } from '../../../src/protocols/stream/codec/frames.ts';
import { ByteWriter } from '../../../src/support/bytes/byte-writer.ts';
import { Code, COMPRESSORS, Key, publishFrame, RawStream, subEntry } from '../raw-stream.ts';
import { fromAmqp10, toAmqp10 } from './amqp10.ts';
import { Door } from './door.ts';

const entryOf = (message) => new ByteWriter().longBytes(rhea.message.encode(toAmqp10(message))).view();

export class StreamDoor extends Door {
  static routes = false;
  static verdicts = ['ack'];
  /** In the order of the protocol's numbers. */
  static batches = ['plain', 'gzip', 'snappy', 'lz4', 'zstd'];
  /** Each publisher's id, by its stream. */
  #publishers = new Map();
  #lastId = 0;

  static async open(t, { streamUrl }) {
    return Object.assign(new StreamDoor(), { client: await RawStream.open(t, streamUrl) });
  }

  get isClosed() {
    return this.client.isClosed;
  }

  /** With a `producer` and a `sequence`, which is that of the first message, the broker drops what it has already. */
  async send({ stream, producer }, messages, { batch, sequence = this.#lastId + 1 } = {}) {
    const { client } = this;
    if (!this.#publishers.has(stream)) {
      assert.equal(await client.declare(this.#publishers.size, stream, producer), Code.ok);
      this.#publishers.set(stream, this.#publishers.size);
    }
    this.#lastId = sequence + messages.length - 1;
    const [entries, compression] = [messages.map(entryOf), StreamDoor.batches.indexOf(batch)];
    const items = batch
      ? [[this.#lastId, subEntry(entries, compression, COMPRESSORS[compression - 1])]]
      : entries.map((entry, index) => [sequence + index, entry]);
    client.socket.write(publishFrame(this.#publishers.get(stream), items));
    for (let left = items.length; left > 0;) {
      const fields = await client.take(Key.publishConfirm);
      fields.u8();
      left -= fields.u32();
    }
    return messages.map(() => true);
  }

  /** `x-subscription` names a stored offset, which an ack moves. A credit is for a chunk, so more than `count` may come. */
  async consume(stream, count, { 'x-subscription': name } = {}) {
    Object.assign(this, { stream, name });
    const [code, stored] = name ? await this.client.query(Key.queryOffset, name, stream) : [];
    const from = code === Code.ok ? Number(stored) + 1 : 'first';
    assert.equal(await this.client.subscribe(0, stream, from, { credit: count }), Code.ok);
  }

  async arrivals() {
    const { client, stream, name } = this;
    const messages = [];
    while (client.has(Key.deliver)) messages.push(...(await client.takeChunk()).messages);
    return messages.map(({ bytes, offset }) => ({
      ...fromAmqp10(rhea.message.decode(bytes)),
      answer: () => name && client.storeOffset(name, stream, offset),
    }));
  }

  sync() {
    return this.client.request(Key.saslHandshake);
  }

  async close() {
    this.client.send(Key.close, (to) => to.u32(0).u16(Code.ok).string('done'));
    await this.client.take(Key.close | RESPONSE);
  }
}
