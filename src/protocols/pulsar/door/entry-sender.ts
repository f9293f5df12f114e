import type Long from 'long';
import type { Outflow } from '../../../broker/topics/meter.ts';
import type { ClientDetails, Topic } from '../../../broker/topics/topic.ts';
import type { Consumer, Delivery } from '../../../delivery/consumer.ts';
import type { Message } from '../../../message/message.ts';
import { deriveOnce, SMALLEST_SHARED_BYTES } from '../../../support/bytes/shared-bytes.ts';
import type { Credit } from '../../shared/credit.ts';
import { ackSetOf } from '../format/ack-sets.ts';
import { entryFor } from '../format/convert.ts';
import { PulsarMessage } from '../format/pulsar-message.ts';
import { apartLedgerOf } from '../topics/positions.ts';
import type { SubscriptionType } from '../topics/subscription-types.ts';
import type { BatchParts } from './batch-parts.ts';
import { refundsHidden } from './client-abilities.ts';
import type { Client } from './client.ts';
import type { SentEntries } from './sent-entries.ts';

/** What a sender needs of its Pulsar consumer. */
interface Target {
  readonly id: number;
  readonly topic: Topic;
  readonly type: SubscriptionType;
  readonly isShared: boolean;
  readonly details: ClientDetails;
  readonly consumer: Consumer;
  readonly outflow: Outflow;
  readonly credit: Credit;
  readonly epoch: Long | undefined;
  readonly parts: BatchParts | undefined;
  readonly clientKey: string;
  getsSingly(start: number, span: number): boolean;
}

/** Turns one consumer's deliveries into entries, and records the entries for the consumer's acks. */
export class EntrySender {
  readonly #client: Client;
  readonly #target: Target;
  readonly #sentEntries: SentEntries;
  /** The deliveries from the batch at hand: the batch's offset, and each message's index and count of failures. */
  #batchStart = 0;
  #indexes: number[] = [];
  #failures: number[] = [];
  #hasRedelivery = false;
  /** The time of the latest delivery. */
  #now = 0;

  constructor(client: Client, target: Target, sentEntries: SentEntries) {
    this.#client = client;
    this.#target = target;
    this.#sentEntries = sentEntries;
  }

  deliver(delivery: Delivery): void {
    const { offset, message, attempts, redelivered, time } = delivery;
    const { autoAck } = this.#target.consumer;
    this.#now = time;
    const failures = attempts?.failures ?? 0;
    const isInBatch = message.span > 1 && message instanceof PulsarMessage;
    if (!autoAck && !isInBatch) this.#sentEntries.addOffset(offset);
    if (!(message instanceof PulsarMessage)) this.#sendSingle(message, offset, undefined, failures);
    else if (message.span === 1) {
      const { chunk } = message;
      if (chunk !== undefined && !autoAck) this.#sentEntries.addChunk(offset, chunk);
      if (message.isAnnotated) this.#sendSingle(message, offset, undefined, failures, message.count);
      else this.#sendStored(message, offset, failures, message.count);
    } else {
      this.#batchStart = offset - message.index;
      this.#hasRedelivery ||= redelivered;
      this.#indexes.push(message.index);
      this.#failures.push(failures);
    }
  }

  endBatch(batch: PulsarMessage): void {
    const [start, indexes, failures] = [this.#batchStart, this.#indexes, this.#failures];
    const isTogether = this.#sendAsOne(batch, start, indexes, Math.max(...new Set(failures)));
    this.#indexes = [];
    this.#failures = [];
    this.#hasRedelivery = false;
    const isAcked = !this.#target.consumer.autoAck;
    for (let at = 0; at < indexes.length; at++) {
      const offset = start + indexes[at];
      if (!isTogether && isAcked && this.#isIdOfBatch(offset, start))
        this.#sendApart(batch, offset, indexes[at], failures[at]);
      else {
        if (isAcked) this.#sentEntries.addOffset(offset);
        if (!isTogether) this.#sendSingle(batch, offset, indexes[at], failures[at]);
      }
    }
  }

  /** Whether the client could also mean other messages by this offset. `start` is that of the offset's batch. */
  #isIdOfBatch(offset: number, start: number): boolean {
    const { parts, isShared } = this.#target;
    if (parts !== undefined) return offset === start;
    return isShared && this.#sentEntries.endOf(offset) !== undefined;
  }

  /** Sends some messages of a batch as one entry, or returns false if each message must go as an entry of its own. */
  #sendAsOne(batch: PulsarMessage, start: number, indexes: readonly number[], failures: number): boolean {
    if (this.#target.parts !== undefined)
      return this.#sendPart(this.#target.parts, batch, start, indexes, failures);
    // A late ack of an earlier entry with the same id would pass for an ack of this entry's other messages.
    const mustBeSingle =
      this.#target.type === 'Key_Shared' &&
      (this.#hasRedelivery || this.#wasHeldBeforeSeek(start + indexes[0]));
    return !mustBeSingle && this.#sendTogether(batch, start, indexes, failures);
  }

  #wasHeldBeforeSeek(offset: number): boolean {
    const held = this.#target.consumer.subscription.cursor.heldBeforeSeek;
    return held !== undefined && offset >= held.from && offset < held.to;
  }

  /** A part that is regrouped has its first message's offset as its id. */
  #sendTogether(batch: PulsarMessage, start: number, indexes: readonly number[], failures: number): boolean {
    const { length } = indexes;
    if (length === batch.span) this.#sendStored(batch, start, failures, length);
    else if (this.#target.getsSingly(start, batch.span)) return false;
    else if (!this.#target.isShared)
      this.#sendStored(batch, start, failures, length, ackSetOf(indexes, batch.span));
    else {
      // This client might never ack a batch that came with an ack set.
      const entry = this.#target.type === 'Key_Shared' && length > 1 ? batch.batchOf(indexes) : undefined;
      if (entry === undefined) return false;
      const offsets = indexes.map((index) => start + index);
      if (this.#target.topic.name.isPersistent) this.#sentEntries.addMembers(offsets[0], offsets);
      this.#target.outflow.sent.add(length, entry.length, this.#now);
      this.#client.send(
        'message',
        this.#commandFor(offsets[0], offsets[0] + 1, failures, length, undefined),
        entry,
      );
    }
    return true;
  }

  /** The part has the batch's own id, and each message its own index. */
  #sendPart(
    parts: BatchParts,
    batch: PulsarMessage,
    start: number,
    indexes: readonly number[],
    failures: number,
  ): boolean {
    const { span } = batch;
    const isWhole = indexes.length === span;
    const isKeyed = this.#target.type === 'Key_Shared';
    if (isWhole && !isKeyed) return this.#sendTogether(batch, start, indexes, failures);
    if (!isWhole && (!batch.isSplittable || this.#target.getsSingly(start, span))) return false;
    const offsets = indexes.map((index) => start + index);
    if (!this.#target.consumer.autoAck) {
      if (!this.#claimId(parts, start, start + span, offsets)) return false;
      if (!isWhole) this.#sentEntries.addMembers(start, offsets, span);
    }
    if (isWhole) return this.#sendTogether(batch, start, indexes, failures);
    const entry = batch.partOf(indexes) ?? batch.clientEntry();
    this.#target.outflow.sent.add(indexes.length, entry.length, this.#now);
    this.#client.send(
      'message',
      this.#commandFor(start, start + 1, failures, indexes.length, ackSetOf(indexes, span)),
      entry,
    );
    return true;
  }

  /** On Shared, an ack of a batch's id settles the whole batch, so only all that is unacked of the batch may have that id. */
  #claimId(parts: BatchParts, start: number, end: number, offsets: readonly number[]): boolean {
    const { type, consumer, clientKey } = this.#target;
    if (this.#sentEntries.endOf(start) !== undefined) return false;
    if (type === 'Shared')
      return consumer.subscription.cursor.unacked.countRange(start, end) === offsets.length;
    return parts.knowsAllOf(start, end) && parts.claim(clientKey, start, end, offsets);
  }

  #sendApart(batch: PulsarMessage, offset: number, index: number, failures: number): void {
    const { queue, partition } = this.#target.topic;
    const entry = batch.entryOf(index);
    this.#sentEntries.addApart(offset);
    this.#target.credit.used++;
    this.#target.outflow.sent.add(1, entry.length, this.#now);
    const messageId = { ledger: apartLedgerOf(queue.log), entry: offset, partition };
    this.#client.send(
      'message',
      {
        consumerId: this.#target.id,
        messageId,
        redeliveries: failures || undefined,
        epoch: this.#target.epoch,
      },
      entry,
    );
  }

  #sendStored(entry: PulsarMessage, start: number, failures: number, count: number, ackSet?: Long[]): void {
    const cost =
      ackSet !== undefined && refundsHidden(this.#target.details.clientVersion) ? entry.span : count;
    const command = this.#commandFor(start, start + entry.span, failures, cost, ackSet);
    this.#target.outflow.sent.add(Math.min(count, entry.span), entry.entryEnd - entry.entryStart, this.#now);
    this.#client.send('message', command, entry.bytes, entry.entryStart, entry.entryEnd);
  }

  /** `index` picks a message out of a batch. */
  #sendSingle(message: Message, offset: number, index: number | undefined, failures: number, cost = 1): void {
    const size = index === undefined ? message.storedSize : (message as PulsarMessage).sizeOf(index);
    const entry =
      size < SMALLEST_SHARED_BYTES
        ? entryFor(message, offset, index)
        : this.#sharedEntryFor(message, offset, index);
    this.#target.outflow.sent.add(1, entry.length, this.#now);
    this.#client.send('message', this.#commandFor(offset, offset + 1, failures, cost, undefined), entry);
  }

  #sharedEntryFor(message: Message, offset: number, index: number | undefined): Buffer {
    const key = `entry ${this.#target.topic.queue.log.serial}/${offset}`;
    return deriveOnce(
      key,
      () => entryFor(message, offset, index),
      (bytes) => bytes,
    );
  }

  /** Also records that the consumer holds the entry, and spends its permits. */
  #commandFor(from: number, to: number, failures: number, cost: number, ackSet: Long[] | undefined): object {
    const { name, queue } = this.#target.topic;
    if (name.isPersistent) this.#sentEntries.addEntry(from, to);
    this.#target.credit.used += cost;
    const messageId = { ledger: queue.log.id, entry: from, partition: this.#target.topic.partition };
    return {
      consumerId: this.#target.id,
      messageId,
      redeliveries: failures || undefined,
      ackSet,
      epoch: this.#target.epoch,
    };
  }
}
