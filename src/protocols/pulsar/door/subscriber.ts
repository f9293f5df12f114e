import type Long from 'long';
import type { Session } from '../../../broker/session.ts';
import { Outflow } from '../../../broker/topics/meter.ts';
import type { ClientDetails, ConsumerClient, Topic } from '../../../broker/topics/topic.ts';
import type { Consumer, Delivery, Recipient } from '../../../delivery/consumer.ts';
import type { Message } from '../../../message/message.ts';
import { OffsetSet } from '../../../support/collections/offset-set.ts';
import { Credit } from '../../shared/credit.ts';
import type { MessageId } from '../codec/commands.ts';
import { ackedOffsets } from '../format/ack-sets.ts';
import { PULSAR_FORMAT } from '../format/format.ts';
import type { PulsarMessage } from '../format/pulsar-message.ts';
import { apartLedgerOf, endOfEntry, isInOpenBatch, isInsideBatch } from '../topics/positions.ts';
import type { SubscriptionType } from '../topics/subscription-types.ts';
import { BatchParts } from './batch-parts.ts';
import { acksPartsOfBatches, hearsOfEndOfTopic } from './client-abilities.ts';
import type { Client } from './client.ts';
import { EntrySender } from './entry-sender.ts';
import { SentEntries } from './sent-entries.ts';
import { StaleCopies } from './stale-copies.ts';

/** How long a Failover consumer that is to be replaced has to settle what it holds. */
const HANDOVER_MS = 5000;

/** What an id in an ack costs a `Pacer`. The plain id of an entry that the consumer holds is paid for by its delivery. */
export function stepsFor({ ackSet }: MessageId, readsLog: boolean): number {
  return 4 * ackSet.length + (readsLog ? 200 : 0);
}

/** One Pulsar consumer, which is sent entries, and whose acks of entries become acks of messages. */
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
  /** Set for a client that acks parts of batches, on a subscription that splits batches. */
  parts: BatchParts | undefined;
  /** Set on a durable subscription that takes cumulative acks. */
  staleCopies: StaleCopies | undefined;
  /** Names the client's consumer, which keeps its id and its name when it connects again. */
  clientKey = '';
  releaseGrant: () => void = () => {};

  readonly #client: Client;
  readonly #session: Session;
  readonly #onCancelled: (error: unknown) => void;
  readonly #sentEntries = new SentEntries();
  readonly #acksParts: boolean;
  readonly #sender: EntrySender;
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
    this.#sender = new EntrySender(client, this, this.#sentEntries);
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
    this.clientKey = `${this.id} ${consumer.name}`;
    const { cursor } = consumer.subscription;
    if (this.#acksParts && this.isShared) this.parts = BatchParts.of(cursor);
    if (cursor.isDurable && !this.isShared) this.staleCopies = StaleCopies.of(cursor);
    this.staleCopies?.noteAttached(this.clientKey);
  }

  hasRoom(): boolean {
    return this.credit.hasRoom();
  }

  deliver(_consumer: Consumer, delivery: Delivery): void {
    const session = this.#session;
    if (session.vhost.isTracing) session.events.traceDelivery(this.topic.queue, delivery);
    this.#sender.deliver(delivery);
  }

  endBatch(batch: Message): void {
    this.#sender.endBatch(batch as PulsarMessage);
  }

  activated(isActive: boolean): void {
    if (this.type === 'Failover') this.#client.send('activeChange', { consumerId: this.id, isActive });
  }

  /** Without a deadline, a consumer that acks only every so many messages would hold up its successor for ever. */
  superseded(isSuperseded: boolean): void {
    if (isSuperseded) {
      this.#cancelHandover ??= this.#client.broker.clock.after(HANDOVER_MS, () => {
        this.#noteTakenBack();
        this.redeliver([]);
      });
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

  /** The next command must wait for any promise that this returns. */
  ack(ids: readonly MessageId[], isCumulative: boolean): Promise<void> | undefined {
    const rest = ids.values();
    const finish = async (first: Promise<unknown>): Promise<void> => {
      for (let wait: typeof first | undefined = first; wait; wait = this.#ackUntilWait(rest, isCumulative))
        await wait;
    };
    const wait = this.#ackUntilWait(rest, isCumulative);
    return wait && finish(wait);
  }

  /** For a transaction: lets go of the held messages that an id names, and returns them for the caller to settle. */
  takeHeld(id: MessageId, isOneMessage: boolean): number[] {
    const sentEntries = this.#sentEntries;
    const entry = id.entry.toNumber();
    if (this.isApart(id)) return this.#sentEntries.takeApart(entry) ? [entry] : [];
    const size = sentEntries.sizeOf(entry);
    const offsets: number[] = [];
    const take = (offset: number): void => void offsets.push(offset);
    // The id may be from an earlier delivery, in which the entry had another form.
    if (size === 0 || (size === 1 ? id.ackSet.some((word) => !word.isZero()) : isOneMessage)) return offsets;
    for (const chunk of sentEntries.chunksBefore(entry)) sentEntries.takeEntry(chunk, chunk + 1, [], take);
    sentEntries.takeEntry(entry, sentEntries.endOf(entry)!, id.ackSet, take);
    // After an abort, a shared subscription sends these messages again apart from the rest of their entry.
    if (this.isShared) sentEntries.narrow(entry);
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
    if (ids.length === 0 || !this.isShared) this.#sentEntries.takeAll(requeue);
    for (const id of ids) {
      const entry = id.entry.toNumber();
      if (this.isApart(id)) {
        if (sentEntries.takeApart(entry)) requeue(entry);
        continue;
      }
      for (const each of [...sentEntries.chunksBefore(entry), entry]) {
        const end = sentEntries.endOf(each);
        if (end !== undefined) sentEntries.takeEntry(each, end, [], requeue);
      }
    }
    this.outflow.returned.add(unacked - consumer.unacked, 0, this.#client.broker.clock.now());
  }

  close(): void {
    this.releaseGrant();
    this.consumer.cancel();
    this.superseded(false);
    this.#noteTakenBack();
    this.#sentEntries.takeAll((offset) => this.consumer.requeue(offset, false));
  }

  /** Whether the id is that of a message that was sent alone, and whose offset is the id of a batch. */
  isApart({ ledger }: MessageId): boolean {
    return ledger.toNumber() === apartLedgerOf(this.topic.queue.log);
  }

  /** Stops at an id that needs the log to be read, or when other clients should have a turn. */
  #ackUntilWait(ids: Iterable<MessageId>, isCumulative: boolean): Promise<unknown> | undefined {
    const { pacer, broker } = this.#client;
    const { unacked } = this.consumer;
    let wait: Promise<unknown> | undefined;
    for (const id of ids) {
      wait = this.#ackOne(id, isCumulative) ?? undefined;
      if (pacer.step(stepsFor(id, wait !== undefined))) wait = Promise.all([wait, pacer.pause()]);
      if (wait !== undefined) break;
    }
    this.outflow.acked.add(unacked - this.consumer.unacked, 0, broker.clock.now());
    return wait;
  }

  #ackOne(id: MessageId, isCumulative: boolean): Promise<void> | void {
    const { log } = this.topic.queue;
    const entry = id.entry.toNumber();
    const { subscription } = this.consumer;
    // As in Pulsar, a cumulative ack past the end does not ack what no consumer has had.
    if (entry < 0 || entry >= log.end) return;
    if (id.ledger.toNumber() !== log.id) {
      if (!this.isApart(id)) return;
      return this.#sentEntries.takeApart(entry) ? this.#ackHeld(entry) : subscription.removals.skip(entry);
    }
    const end = this.#sentEntries.endOf(entry);
    if (isCumulative) {
      this.#sentEntries.takeBelow(end === undefined ? entry + 1 : entry, this.#ackHeld);
      subscription.removals.skipBelow(entry);
    }
    for (const chunk of this.#sentEntries.chunksBefore(entry))
      this.#sentEntries.takeEntry(chunk, chunk + 1, [], this.#ackHeld);
    if (end !== undefined) return this.#sentEntries.takeEntry(entry, end, id.ackSet, this.#ackHeld);
    // On a shared subscription the id could name a whole batch, or the batch's first message sent alone.
    if (this.parts === undefined && this.isShared && id.ackSet.length === 0)
      return subscription.removals.skip(entry);
    return this.#ackUnheld(entry, id.ackSet);
  }

  /** Reads the log, to learn which messages the id stands for. */
  async #ackUnheld(entry: number, ackSet: readonly Long[]): Promise<void> {
    const { cursor, removals } = this.consumer.subscription;
    for (const [from, to] of cursor.unacked.among(await this.#offsetsNamedBy(entry, ackSet)).ranges())
      removals.skip(from, to);
  }

  async #offsetsNamedBy(entry: number, ackSet: readonly Long[]): Promise<OffsetSet> {
    const { log } = this.topic.queue;
    const isPart = ackSet.some((word) => !word.isZero());
    // On Key_Shared the entry may have been put together for a consumer, and then only its first message is known.
    if (this.type === 'Key_Shared' && this.parts === undefined) {
      const isKnown = !isPart || (await isInOpenBatch(log, entry));
      return isKnown ? ackedOffsets(ackSet, entry, entry + 1) : new OffsetSet();
    }
    const end = await endOfEntry(log, entry);
    // An encrypted batch has one offset for all its messages, so the ack of a part settles nothing.
    if (end === undefined || (end === entry + 1 && isPart)) return new OffsetSet();
    const isSingle = this.parts === undefined && ackSet.length === 0 && this.getsSingly(entry, end - entry);
    const offsets = ackedOffsets(ackSet, entry, isSingle ? entry + 1 : end);
    // On Shared, the batch's id only ever stands for all that is unacked of the batch.
    if (this.type === 'Key_Shared' && end > entry + 1) this.parts!.keepPartOf(this.clientKey, offsets);
    return offsets;
  }

  #noteTakenBack(): void {
    if (this.consumer.unacked > 0) this.staleCopies?.add(this.clientKey);
  }

  readonly #ackHeld = (offset: number): void => this.consumer.ack(offset);
}
