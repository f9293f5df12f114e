import assert from 'node:assert/strict';
import { ackSetOf, isUnacked } from '../../../src/protocols/pulsar/format/ack-sets.ts';
import { compress, COMPRESSIONS } from '../../../src/protocols/pulsar/format/compression.ts';
import { range } from '../amqp.ts';
import { batchPayload, entryOf, partsOf, RawPulsar } from '../raw-pulsar.ts';
import { Door, extract } from './door.ts';

const DAY_MS = 86_400_000;

const propertiesOf = ({ headers = {} }) => Object.entries(headers).map(([key, value]) => ({ key, value }));

function batchEntry(messages, codec) {
  const plain = batchPayload(messages.map((each) => [each.key, each.body, propertiesOf(each)]));
  const { compression, payload } = compress(plain, COMPRESSIONS.indexOf(codec));
  return entryOf(payload, { batchSize: messages.length, compression, uncompressedSize: plain.length });
}

export class PulsarDoor extends Door {
  static routes = false;
  static verdicts = ['ack'];
  static batches = COMPRESSIONS;
  /** By topic. */
  #producers = new Map();

  static async open(t, { pulsarUrl }) {
    return Object.assign(new PulsarDoor(), { client: await RawPulsar.open(t, pulsarUrl) });
  }

  get isClosed() {
    return this.client.isClosed;
  }

  async send({ stream }, messages, { batch } = {}) {
    if (!this.#producers.has(stream)) this.#producers.set(stream, await this.client.producer(stream));
    const entries = batch
      ? [batchEntry(messages, batch)]
      : messages.map((each) => entryOf(each.body, { key: each.key, properties: propertiesOf(each) }));
    const send = (entry) => this.#producers.get(stream).send(entry, undefined, this.transaction);
    for (const { command } of await Promise.all(entries.map(send))) assert.equal(command, 'sendReceipt');
    return messages.map(() => true);
  }

  /** A batch goes whole, so more than `permits` may come. */
  async consume(topic, permits, { 'x-subscription': subscription } = {}) {
    const kind = subscription ? { subscription, type: 'Shared' } : { isDurable: false };
    this.consumer = await this.client.consumer(topic, { ...kind, permits });
  }

  arrivals() {
    return extract(this.client.inbox, ({ command }) => command === 'message').flatMap((entry) => {
      const parts = partsOf(entry.entry);
      const indexes = range(parts.length).filter(
        (at) => entry.ackSet.length === 0 || isUnacked(entry.ackSet, at),
      );
      return indexes.map((index) => {
        const { body, key, properties } = parts[index];
        const headers = Object.fromEntries(properties.map((each) => [each.key, each.value]));
        // The name of a property of another protocol begins with that protocol's name.
        const foreign = (name) => properties.find((each) => each.key.endsWith(`.${name}`))?.value;
        const others = range(parts.length).filter((each) => each !== index);
        const messageId = {
          ...entry.messageId,
          ackSet: others.length > 0 ? ackSetOf(others, parts.length) : [],
        };
        return {
          body,
          key,
          headers,
          contentType: foreign('content_type'),
          correlationId: foreign('correlation_id'),
          messageId: foreign('message_id'),
          answer: () => this.#ack(messageId),
        };
      });
    });
  }

  sync() {
    return this.client.request('lookup', { topic: 'any' });
  }

  /** The transaction outlives the connection, and another client can take it over by setting its own `transaction`. */
  async begin() {
    this.transaction = (await this.client.transaction(DAY_MS)).id;
  }

  async commit() {
    await this.client.resume(this.transaction).commit();
    return true;
  }

  abort() {
    return this.client.resume(this.transaction).abort();
  }

  async close() {
    await this.consumer?.close();
    this.client.socket.destroy();
  }

  #ack(messageId) {
    if (this.transaction) return this.consumer.ack([{ messageId }], this.transaction);
    return this.client.send('ack', { consumerId: this.consumer.id, messageIds: [messageId] });
  }
}
