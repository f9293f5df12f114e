import type Long from 'long';
import type { Session } from '../../../broker/session.ts';
import { Outflow } from '../../../broker/topics/meter.ts';
import type { ClientDetails, ConsumerClient, Topic } from '../../../broker/topics/topic.ts';
import type { Consumer, Delivery, Recipient } from '../../../delivery/consumer.ts';
import type { Message } from '../../../message/message.ts';
import { deriveOnce, SMALLEST_SHARED_BYTES } from '../../../support/bytes/shared-bytes.ts';
import { NONE, OffsetSet } from '../../../support/collections/offset-set.ts';
import { Credit } from '../../shared/credit.ts';
import type { MessageId } from '../codec/commands.ts';
import { ackSetOf, isUnacked } from '../format/ack-sets.ts';
import { entryFor } from '../format/convert.ts';
import { PULSAR_FORMAT } from '../format/format.ts';
import { PulsarMessage } from '../format/pulsar-message.ts';
import { apartLedgerOf, endOfEntry, isInOpenBatch, isInsideBatch } from '../topics/positions.ts';
import type { SubscriptionType } from '../topics/subscription-types.ts';
import { BatchParts } from './batch-parts.ts';
import { acksPartsOfBatches, hearsOfEndOfTopic, refundsHidden } from './client-abilities.ts';
import type { Client } from './client.ts';
import { SentEntries } from './sent-entries.ts';

/** How long a Failover consumer that is to be replaced has to settle what it holds. */
const HANDOVER_MS = 5000;

/** One Pulsar consumer, which turns deliveries into entries, and acks of entries into acks of messages. */
export class Subscriber implements Recipient, ConsumerClient {
  readonly batchFormat = PULSAR_FORMAT;
  readonly id: number;
  readonly topic: Topic;
  readonly type: SubscriptionType;
  readonly details: ClientDetails;
  /** Both are set by `attach`. */
  consumer!: Consumer;
  outflow!: Outflow;
  readonly credit: Credit;
  epoch: Long | undefined;
  /** The entry id that the client asked to start at. */
  requestedEntry: number | undefined;
  flowedAt: number | undefined;
  releaseGrant: () => void = () => {};

  readonly #client: Client;
  readonly #session: Session;
  readonly #onCancelled: (error: unknown) => void;
  readonly #sentEntries = new SentEntries();
  readonly #acksParts: boolean;
  /** Set for a client that acks parts of batches, on a subscription that splits batches. */
  #parts: BatchParts | undefined;
  /** The client's consumer keeps its name and its id when it connects again. */
  #clientKey = '';
  /** The first messages of batches that were sent under `apartLedgerOf`, and are not in `#sentEntries`. */
  #apart: OffsetSet | undefined;
  /** The deliveries from the batch at hand: the batch's offset, and each message's index and count of failures. */
  #batchStart = 0;
  #indexes: number[] = [];
  #failures: number[] = [];
  #hasRedelivery = false;
  /** The time of the latest delivery. */
  #now = 0;
  #hasReachedEnd = false;
  #cancelHandover: (() => void) | undefined;

  constructor(
    client: Client,
    id: number,
    topic: Topic,
    type: SubscriptionType,
    details: ClientDetails,
    onCancelled: (error: unknown) => void,
  ) {
    this.#client = client;
    this.#session = client.session(topic.name.vhost);
    this.credit = new Credit(client.outbox, 0);
    this.id = id;
    this.topic = topic;
    this.type = type;
    this.details = details;
    this.#onCancelled = onCancelled;
    this.#acksParts = acksPartsOfBatches(details.clientVersion);
  }

  get permits(): number {
    return this.credit.left;
  }

  get isShared(): boolean {
    return this.type === 'Shared' || this.type === 'Key_Shared';
  }

  /** The entry id below which the client may discard what it is sent. */
  get startEntry(): number | undefined {
    return this.requestedEntry ?? this.topic.soughtEntries.get(this.consumer.subscription.cursor);
  }

  /**
   * Whether a batch's messages go as entries of their own, even if this consumer gets all that is left of the batch. A
   * client may never ack a batch with an ack set, which a reader can afford.
   */
  getsSingly(start: number, span: number): boolean {
    const { stream } = this.topic.queue;
    const { cursor } = this.consumer.subscription;
    if (isInsideBatch(this.startEntry, start, span)) return true;
    if (this.isShared || this.#acksParts || !cursor.isDurable || !stream.isCompacted) return false;
    return stream.visibleTo(cursor).countRange(start, start + span) < span;
  }

  attach(consumer: Consumer): void {
    this.consumer = consumer;
    this.outflow = new Outflow(this.topic.outflowOf(consumer.subscription.cursor));
    this.topic.consumerClients.set(consumer, this);
    this.#clientKey = `${this.id} ${consumer.name}`;
    if (this.#acksParts && this.isShared) this.#parts = BatchParts.of(consumer.subscription.cursor);
  }

  hasRoom(): boolean {
    return this.credit.hasRoom();
  }

  deliver({ autoAck }: Consumer, delivery: Delivery): void {
    const { offset, message, attempts, redelivered, time } = delivery;
    const session = this.#session;
    if (session.vhost.isTracing) session.events.traceDelivery(this.topic.queue, delivery);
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

  endBatch(message: Message): void {
    const batch = message as PulsarMessage;
    const [start, indexes, failures] = [this.#batchStart, this.#indexes, this.#failures];
    const hasRedelivery = this.#hasRedelivery;
    this.#indexes = [];
    this.#failures = [];
    this.#hasRedelivery = false;
    const mostFailures = Math.max(...new Set(failures));
    // A late ack of an earlier entry with the same id would pass for an ack of this entry's other messages.
    const isTogether =
      this.#parts === undefined
        ? !(this.type === 'Key_Shared' && (hasRedelivery || this.#wasHeldBeforeSeek(start + indexes[0]))) &&
          this.#sendTogether(batch, start, indexes, mostFailures)
        : this.#sendPart(this.#parts, batch, start, indexes, mostFailures);
    const isAcked = !this.consumer.autoAck;
    for (let at = 0; at < indexes.length; at++) {
      const offset = start + indexes[at];
      if (!isTogether && offset === start && isAcked && this.#parts !== undefined)
        this.#sendApart(batch, start, failures[at]);
      else {
        if (isAcked) this.#sentEntries.addOffset(offset);
        if (!isTogether) this.#sendSingle(batch, offset, indexes[at], failures[at]);
      }
    }
  }

  activated(isActive: boolean): void {
    if (this.type === 'Failover') this.#client.send('activeChange', { consumerId: this.id, isActive });
  }

  /** Without a deadline, a consumer that acks only every so many messages would hold up its successor for ever. */
  superseded(isSuperseded: boolean): void {
    if (isSuperseded) {
      this.#cancelHandover ??= this.#client.broker.clock.after(HANDOVER_MS, () => this.redeliver([]));
    } else {
      this.#cancelHandover?.();
      this.#cancelHandover = undefined;
    }
  }

  reachedEnd(): void {
    if (this.#hasReachedEnd || !hearsOfEndOfTopic(this.details.clientVersion)) return;
    this.#hasReachedEnd = true;
    this.#client.send('endOfTopic', { consumerId: this.id });
  }

  cancelled(_consumer: Consumer, error?: unknown): void {
    this.#onCancelled(error);
  }

  /** Returns a promise for each id that needs the log to be read, to learn which messages the id stands for. */
  ack(ids: readonly MessageId[], isCumulative: boolean): Promise<void>[] {
    const { unacked } = this.consumer;
    const lookups = ids.flatMap((id) => this.#ackOne(id, isCumulative) ?? []);
    this.outflow.acked.add(unacked - this.consumer.unacked, 0, this.#client.broker.clock.now());
    return lookups;
  }

  /** For a transaction: lets go of the held messages that an id names, and returns them for the caller to settle. */
  takeHeld(id: MessageId, isOneMessage: boolean): number[] {
    const sentEntries = this.#sentEntries;
    const entry = id.entry.toNumber();
    if (this.isApart(id)) return this.#apart?.delete(entry) ? [entry] : [];
    const size = sentEntries.sizeOf(entry);
    const offsets: number[] = [];
    const take = (offset: number): void => void offsets.push(offset);
    // The id may be from an earlier delivery, in which the entry had another form.
    if (size === 0 || (size === 1 ? id.ackSet.some((word) => !word.isZero()) : isOneMessage)) return offsets;
    for (const chunk of sentEntries.chunksBefore(entry)) sentEntries.takeEntry(chunk, chunk + 1, [], take);
    sentEntries.takeEntry(entry, sentEntries.endOf(entry)!, id.ackSet, take);
    return offsets;
  }

  /** Like `takeHeld`, for every entry before this entry. */
  takeBelow(entry: number, take: (offset: number) => void): void {
    this.#sentEntries.takeBelow(entry, take);
  }

  /** A shared subscription gives back the listed entries, or else all, and counts a redelivery. The other types give back all. */
  redeliver(ids: readonly MessageId[]): void {
    const { consumer } = this;
    const { unacked } = consumer;
    const sentEntries = this.#sentEntries;
    const requeue = (offset: number): void => consumer.requeue(offset, this.isShared);
    if (ids.length === 0 || !this.isShared) this.#takeAll(requeue);
    const named: number[] = [];
    for (const id of ids) {
      const entry = id.entry.toNumber();
      if (!this.isApart(id)) named.push(entry);
      else if (this.#apart?.delete(entry)) requeue(entry);
    }
    for (const entry of named.flatMap((each) => [...sentEntries.chunksBefore(each), each])) {
      const end = sentEntries.endOf(entry);
      if (end !== undefined) sentEntries.takeEntry(entry, end, [], requeue);
    }
    this.outflow.returned.add(unacked - consumer.unacked, 0, this.#client.broker.clock.now());
  }

  close(): void {
    this.releaseGrant();
    this.consumer.cancel();
    this.superseded(false);
    this.#takeAll((offset) => this.consumer.requeue(offset, false));
  }

  #takeAll(visit: (offset: number) => void): void {
    const apart = this.#apart ?? [];
    this.#apart = undefined;
    for (const offset of apart) visit(offset);
    this.#sentEntries.takeBelow(NONE, visit);
  }

  isApart({ ledger }: MessageId): boolean {
    return ledger.toNumber() === apartLedgerOf(this.topic.queue.log);
  }

  #ackOne(id: MessageId, isCumulative: boolean): Promise<void> | void {
    const { log } = this.topic.queue;
    const entry = id.entry.toNumber();
    const { subscription } = this.consumer;
    if (entry < 0) return;
    if (id.ledger.toNumber() !== log.id) {
      if (!this.isApart(id)) return;
      return this.#apart?.delete(entry) ? this.#ackHeld(entry) : subscription.skip(entry);
    }
    const end = this.#sentEntries.endOf(entry);
    if (isCumulative) {
      this.#sentEntries.takeBelow(end === undefined ? entry + 1 : entry, this.#ackHeld);
      subscription.skipBelow(entry);
    }
    for (const chunk of this.#sentEntries.chunksBefore(entry))
      this.#sentEntries.takeEntry(chunk, chunk + 1, [], this.#ackHeld);
    if (end !== undefined) return this.#sentEntries.takeEntry(entry, end, id.ackSet, this.#ackHeld);
    if (this.#parts !== undefined) return this.#ackUnheldPart(this.#parts, entry, id.ackSet);
    // On a shared subscription the id could name a whole batch, or the batch's first message sent alone.
    if (this.isShared && id.ackSet.length === 0) return subscription.skip(entry);
    // On Key_Shared the entry may have been put together for a consumer, and then only its first message is known.
    if (this.type === 'Key_Shared') return this.#ackFirstOf(entry, id.ackSet);
    return endOfEntry(log, entry).then((batchEnd = entry) => {
      const isSingle = id.ackSet.length === 0 && batchEnd > entry && this.getsSingly(entry, batchEnd - entry);
      const to = isSingle ? entry + 1 : batchEnd;
      const isPartlyAcked = to === entry + 1 && id.ackSet.some((word) => !word.isZero());
      for (let offset = entry; offset < to && !isPartlyAcked; offset++) {
        if (!isUnacked(id.ackSet, offset - entry)) subscription.skip(offset);
      }
    });
  }

  /** With no part on record, the id may name a whole batch only on Shared, where no other consumer has the rest. */
  async #ackUnheldPart(parts: BatchParts, entry: number, ackSet: readonly Long[]): Promise<void> {
    const { subscription } = this.consumer;
    const end = (await endOfEntry(subscription.log, entry)) ?? entry;
    if (end === entry + 1)
      return ackSet.every((word) => word.isZero()) ? subscription.skip(entry) : undefined;
    let offsets = parts.partOf(this.#clientKey, entry, end);
    if (offsets.length === 0 && this.type === 'Shared')
      offsets = Array.from({ length: end - entry }, (_, index) => entry + index);
    for (const offset of offsets) if (!isUnacked(ackSet, offset - entry)) subscription.skip(offset);
  }

  /** An encrypted batch has one offset for all its messages, so the ack of its first message settles nothing. */
  async #ackFirstOf(entry: number, ackSet: readonly Long[]): Promise<void> {
    const { subscription } = this.consumer;
    if (isUnacked(ackSet, 0)) return;
    if (ackSet.every((word) => word.isZero()) || (await isInOpenBatch(subscription.log, entry)))
      subscription.skip(entry);
  }

  readonly #ackHeld = (offset: number): void => this.consumer.ack(offset);

  #wasHeldBeforeSeek(offset: number): boolean {
    const held = this.consumer.subscription.cursor.heldBeforeSeek;
    return held !== undefined && offset >= held.from && offset < held.to;
  }

  /** Sends some messages of a batch as one entry, or returns false if each message must go as an entry of its own. */
  #sendTogether(batch: PulsarMessage, start: number, indexes: readonly number[], failures: number): boolean {
    const { length } = indexes;
    if (length === batch.span) this.#sendStored(batch, start, failures, length);
    else if (this.getsSingly(start, batch.span)) return false;
    else if (!this.isShared) this.#sendStored(batch, start, failures, length, ackSetOf(indexes, batch.span));
    else {
      // A client that is not set to ack by batch index never acks a batch that comes with an ack set.
      const entry = this.type === 'Key_Shared' && length > 1 ? batch.batchOf(indexes) : undefined;
      if (entry === undefined) return false;
      const offsets = indexes.map((index) => start + index);
      if (this.topic.name.isPersistent) this.#sentEntries.addMembers(offsets[0], offsets);
      this.outflow.sent.add(length, entry.length, this.#now);
      this.#client.send(
        'message',
        this.#commandFor(offsets[0], offsets[0] + 1, failures, length, undefined),
        entry,
      );
    }
    return true;
  }

  /** Like `#sendTogether`, under the batch's own id and with each message at its own index. */
  #sendPart(
    parts: BatchParts,
    batch: PulsarMessage,
    start: number,
    indexes: readonly number[],
    failures: number,
  ): boolean {
    const { span } = batch;
    const isWhole = indexes.length === span;
    const isKeyed = this.type === 'Key_Shared';
    if (isWhole && !isKeyed) return this.#sendTogether(batch, start, indexes, failures);
    if (!isWhole && (!batch.isSplittable || this.getsSingly(start, span))) return false;
    const offsets = indexes.map((index) => start + index);
    if (!this.consumer.autoAck) {
      const isIdFree =
        this.#sentEntries.endOf(start) === undefined && (!isKeyed || parts.knowsAllOf(start, start + span));
      if (!isIdFree || !parts.claim(this.#clientKey, start, start + span, offsets)) return false;
      if (!isWhole) this.#sentEntries.addMembers(start, offsets, span);
    }
    if (isWhole) return this.#sendTogether(batch, start, indexes, failures);
    const entry = batch.partOf(indexes) ?? batch.clientEntry();
    this.outflow.sent.add(indexes.length, entry.length, this.#now);
    this.#client.send(
      'message',
      this.#commandFor(start, start + 1, failures, indexes.length, ackSetOf(indexes, span)),
      entry,
    );
    return true;
  }

  #sendApart(batch: PulsarMessage, start: number, failures: number): void {
    const { queue, partition } = this.topic;
    const entry = batch.entryOf(0);
    (this.#apart ??= new OffsetSet()).add(start);
    this.credit.used++;
    this.outflow.sent.add(1, entry.length, this.#now);
    const messageId = { ledger: apartLedgerOf(queue.log), entry: start, partition };
    this.#client.send(
      'message',
      { consumerId: this.id, messageId, redeliveries: failures || undefined, epoch: this.epoch },
      entry,
    );
  }

  #sendStored(entry: PulsarMessage, start: number, failures: number, count: number, ackSet?: Long[]): void {
    const cost = ackSet !== undefined && refundsHidden(this.details.clientVersion) ? entry.span : count;
    const command = this.#commandFor(start, start + entry.span, failures, cost, ackSet);
    this.outflow.sent.add(Math.min(count, entry.span), entry.entryEnd - entry.entryStart, this.#now);
    this.#client.send('message', command, entry.bytes, entry.entryStart, entry.entryEnd);
  }

  /** `index` picks a message out of a batch. */
  #sendSingle(message: Message, offset: number, index: number | undefined, failures: number, cost = 1): void {
    const size = index === undefined ? message.storedSize : (message as PulsarMessage).sizeOf(index);
    const entry =
      size < SMALLEST_SHARED_BYTES
        ? entryFor(message, offset, index)
        : this.#sharedEntryFor(message, offset, index);
    this.outflow.sent.add(1, entry.length, this.#now);
    this.#client.send('message', this.#commandFor(offset, offset + 1, failures, cost, undefined), entry);
  }

  #sharedEntryFor(message: Message, offset: number, index: number | undefined): Buffer {
    const key = `entry ${this.topic.queue.log.serial}/${offset}`;
    return deriveOnce(
      key,
      () => entryFor(message, offset, index),
      (bytes) => bytes,
    );
  }

  /** Also records that the consumer holds the entry, and spends its permits. */
  #commandFor(from: number, to: number, failures: number, cost: number, ackSet: Long[] | undefined): object {
    const { name, queue } = this.topic;
    if (name.isPersistent) this.#sentEntries.addEntry(from, to);
    this.credit.used += cost;
    const messageId = { ledger: queue.log.id, entry: from, partition: this.topic.partition };
    return { consumerId: this.id, messageId, redeliveries: failures || undefined, ackSet, epoch: this.epoch };
  }
}
