// A log on storage in memory, with a manual clock.
import assert from 'node:assert/strict';
import { PLAIN_RULES } from '../../src/delivery/rules.ts';
import { Subscription } from '../../src/delivery/subscription.ts';
import { MessageFlag } from '../../src/message/message.ts';
import { AmqpMessage } from '../../src/protocols/amqp091/format/amqp-message.ts';
import { registerFormats } from '../../src/server/protocols.ts';
import { DEFAULT_SIZES, StorageContext } from '../../src/storage/context.ts';
import { MemoryVolume } from '../../src/storage/journal/memory-journal.ts';
import { Destination } from '../../src/storage/log/destination.ts';
import { Storage } from '../../src/storage/storage.ts';
import { ByteWriter } from '../../src/support/bytes/byte-writer.ts';
import { SILENT } from '../../src/support/logger.ts';
import { ManualClock } from '../support/manual-clock.ts';

await registerFormats();

/** So small that most reads miss the cache, and checkpoints and sealing happen all the time. */
export const TINY_SIZES = {
  ...DEFAULT_SIZES,
  blockBytes: 256,
  cacheBytes: 512,
  checkpointEveryBytes: 4096,
  smallestTrimBytes: 512,
  toleratedWasteBytes: 1024,
  regroupBytes: 1024,
  sealedBytes: 4096,
  coldAfterMs: 3000,
  mostRuns: 64,
  mostParts: 16,
};

const PRIORITY_FLAG = 0x0800;
const EXPIRATION_FLAG = 0x0100;

export function makeMessage({ key = '', body = '', priority, ttl }) {
  const [hasPriority, hasTtl] = [priority !== undefined, ttl !== undefined];
  const properties = new ByteWriter().u16((hasPriority ? PRIORITY_FLAG : 0) | (hasTtl ? EXPIRATION_FLAG : 0));
  if (hasPriority) properties.u8(priority);
  if (hasTtl) properties.shortText(String(ttl));
  const parts = {
    exchange: 'rig',
    routingKey: Buffer.from(key),
    properties: properties.view(),
    body: Buffer.from(body),
  };
  const message = new AmqpMessage().copy(parts);
  message.flags = (hasPriority ? MessageFlag.hasPriority : 0) | (hasTtl ? MessageFlag.hasExpiration : 0);
  return message;
}

export class Rig {
  clock = new ManualClock();
  #volume = new MemoryVolume();
  #sizes;
  #storage;
  #destination;

  constructor({ sizes = DEFAULT_SIZES } = {}) {
    this.#sizes = sizes;
  }

  /** Makes the log or, after `stop`, takes it up again. */
  async start() {
    const context = new StorageContext(this.clock, SILENT, assert.ifError, this.#sizes);
    const storage = (this.#storage = await Storage.open(this.#volume, context));
    this.log &&= await storage.resumeLog(this.log.id, 'all');
    await storage.begin();
    this.log ??= storage.createLog('all');
    this.#destination = new Destination([this.log]);
    return this;
  }

  stop() {
    return this.#storage.close();
  }

  publish(parts) {
    this.#destination.append(Object.assign(makeMessage(parts), { arrivedAt: this.clock.now() }));
  }

  host(discard = () => true) {
    const { clock } = this;
    return { clock, description: 'the log', discard, onConsumersChanged() {}, onReadError: assert.ifError };
  }

  subscribe(rules, discard, cursor = this.log.retained) {
    const subscription = new Subscription(this.log, cursor, { ...PLAIN_RULES, ...rules }, this.host(discard));
    this.log.onGrowth = () => subscription.noteGrowth();
    return subscription;
  }
}

/** Attaches a consumer. Its `offsets` are those that it has been sent. */
export function attach(subscription, options = {}, { hasRoom = () => true, onDelivery } = {}) {
  const offsets = [];
  const deliver = (consumer, delivery) => {
    offsets.push(delivery.offset);
    onDelivery?.(consumer, delivery);
  };
  const usual = { name: 'consumer', prefetch: Infinity, autoAck: false, priority: 0, exclusive: false };
  const consumer = subscription.attach({ ...usual, ...options }, { hasRoom, deliver, cancelled() {} });
  return Object.assign(consumer, { offsets });
}
