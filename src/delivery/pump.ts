import type { Chunk, Message } from '../message/message.ts';
import { fromWallTime } from '../support/clock.ts';
import { NONE } from '../support/collections/offset-set.ts';
import type { Backlog } from './backlog.ts';
import type { Consumer } from './consumer.ts';
import type { Discards } from './discards.ts';
import type { Dispatcher } from './dispatchers/dispatcher.ts';
import { InFlightScan } from './dispatchers/in-flight-scan.ts';
import { KeySharedDispatcher } from './dispatchers/key-shared.ts';
import { QueueHead } from './dispatchers/queue-head.ts';
import { SharedDispatcher } from './dispatchers/shared.ts';
import { SingleDispatcher } from './dispatchers/single.ts';
import { DispatchLimit } from './limits/dispatch-limit.ts';
import { Expiry } from './limits/expiry.ts';
import { LengthLimit } from './limits/length-limit.ts';
import type { MessageReader } from './reading/message-reader.ts';
import { ReadAhead } from './reading/read-ahead.ts';
import type { Requeues } from './requeues.ts';
import type { TimeSlice } from './time-slice.ts';

/** The outcome of offering a message: sent to the consumer, diverted elsewhere, or unable to go yet. */
type Offer = 'sent' | 'diverted' | 'waiting';

/** The delivery loop. It moves messages from a backlog to the consumers that a dispatcher picks, or discards them. */
export class Pump {
  readonly dispatcher: Dispatcher;
  expiry: Expiry | undefined;
  limit: LengthLimit | undefined;
  #dispatchLimit: DispatchLimit | undefined;
  readonly #backlog: Backlog;
  readonly #discards: Discards;
  readonly #requeues: Requeues;
  readonly #head: QueueHead | undefined;
  readonly #readAhead: ReadAhead | undefined;
  readonly #reader: ReadAhead | MessageReader;

  constructor(backlog: Backlog, discards: Discards, requeues: Requeues) {
    const { dispatch, singleActive } = backlog.rules;
    this.#backlog = backlog;
    this.#discards = discards;
    this.#requeues = requeues;
    if (dispatch === 'key-shared')
      this.dispatcher = new KeySharedDispatcher(backlog, new InFlightScan(backlog, requeues));
    else {
      const head = (this.#head = new QueueHead(backlog));
      this.dispatcher = singleActive ? new SingleDispatcher(head, singleActive) : new SharedDispatcher(head);
      if (dispatch === 'fair') this.#readAhead = new ReadAhead(backlog, (count) => head.upcoming(count));
    }
    this.#reader = this.#readAhead ?? backlog.reader;
    this.renewLimits();
  }

  /** Applies the backlog's current rules for expiry, length and the pace of deliveries. */
  renewLimits(): void {
    const backlog = this.#backlog;
    const { timeToLive, maxLength, maxBytes, dispatchLimits } = backlog.rules;
    this.#dispatchLimit?.close();
    this.#dispatchLimit =
      dispatchLimits && new DispatchLimit(dispatchLimits, backlog.log.store.context.clock);
    this.expiry?.close();
    this.expiry = timeToLive && new Expiry(backlog, this.#discards, timeToLive);
    const isLimited = Math.min(maxLength, maxBytes) < Infinity;
    if (!isLimited) this.limit?.close();
    this.limit = isLimited ? (this.limit ?? new LengthLimit(backlog, this.#discards)) : undefined;
    this.limit?.renew();
  }

  close(): void {
    this.limit?.close();
    this.#dispatchLimit?.close();
  }

  /** Whether a new message must be indexed, expired or checked against a limit even with no consumer. */
  get worksWithoutConsumers(): boolean {
    return this.#backlog.isIndexed || this.limit !== undefined || this.expiry?.isInUse === true;
  }

  run(slice: TimeSlice): void {
    const { dispatcher } = this;
    slice.note(dispatcher.prepare());
    slice.beginStep();
    for (let consumer; (consumer = dispatcher.nextConsumer()) !== undefined && slice.mayGoOn();) {
      if (this.#dispatchLimit?.admits(consumer, slice.now) === false) break;
      if (this.#serve(consumer, dispatcher.offsetFor(consumer), slice) === 'waiting') break;
    }
    this.#readAhead?.release();
    this.#backlog.joiner?.run(slice);
    // Expiry and limits discard only messages that consumers had a chance to take.
    slice.beginStep();
    this.expiry?.run(slice);
    this.limit?.run(slice, this.#requeues.waiting, () => this.#nextToDrop());
    slice.note(dispatcher.needsAnotherRound?.() !== true);
  }

  /** Delivers a message to an unattached consumer. Returns whether there was a message, or `undefined` if not yet known. */
  fetch(consumer: Consumer, slice: TimeSlice): boolean | undefined {
    const head = this.#head;
    if (head === undefined || !consumer.recipient.hasRoom()) return false;
    while (head.isKnown && slice.mayGoOn()) {
      const offset = head.peek();
      if (offset === NONE) return false;
      const offer = this.#serve(consumer, offset, slice);
      if (offer !== 'diverted') return offer === 'sent' || undefined;
    }
    return undefined;
  }

  /** Offers one message. A recipient that takes batches also gets its later messages of the same batch. */
  #serve(consumer: Consumer, offset: number, slice: TimeSlice): Offer {
    const reader = this.#reader;
    const message = reader.read(offset);
    if (message === undefined) return 'waiting';
    if (message.span > 1 && this.#servesWhole(consumer, offset, message)) {
      slice.spendOnBatch(message);
      return 'sent';
    }
    const offer = this.#offer(consumer, offset, message, slice);
    if (offer !== 'sent' || message.span === 1 || consumer.recipient.endBatch === undefined) return offer;
    if ((consumer.recipient.batchFormat ?? message.format) !== message.format) return offer;
    const batchEnd = offset - message.index + message.span;
    for (let next; (next = this.dispatcher.offsetFor(consumer)) > offset && next < batchEnd; offset = next) {
      this.#offer(consumer, next, reader.read(next)!, slice);
    }
    consumer.recipient.endBatch(message);
    return offer;
  }

  /** A batch costs no work for each message if no rule or index has to look at its messages. */
  #servesWhole(consumer: Consumer, offset: number, batch: Message): boolean {
    if (batch.index !== 0 || !consumer.autoAck || consumer.recipient.takeBatch === undefined) return false;
    const { rules, isIndexed } = this.#backlog;
    if (isIndexed || rules.filter || rules.honoursDeliveryTimes || rules.dispatchLimits) return false;
    if (this.expiry !== undefined) return false;
    return consumer.subscription.deliverBatch(consumer, offset, batch);
  }

  #offer(consumer: Consumer, offset: number, message: Message, slice: TimeSlice): Offer {
    const backlog = this.#backlog;
    const { cursor } = backlog;
    const { filter, honoursDeliveryTimes } = backlog.rules;
    const redelivered = cursor.isRedelivery(offset);
    slice.spend(message);
    if (!cursor.unacked.has(offset) || filter?.(message) === false) {
      backlog.take(offset, message);
      cursor.ack(offset);
      return 'diverted';
    }
    if (this.expiry?.hasExpired(offset, message, redelivered, slice.now)) {
      if (!slice.mayWrite()) return 'waiting';
      this.#discards.take(offset, message, 'expired', slice.now);
      return 'diverted';
    }
    if (honoursDeliveryTimes && message.deliverAt > 0 && this.#dueAt(message) > slice.now) {
      backlog.take(offset, message);
      this.#requeues.postpone(offset, this.#dueAt(message), slice);
      return 'diverted';
    }
    const { chunk } = message;
    if (chunk?.isJoinable) return this.#offerChunk(consumer, offset, message, chunk, slice);
    if (!this.dispatcher.claim(consumer, offset, message)) return 'diverted';
    this.#dispatchLimit?.spend(message);
    consumer.subscription.deliver(consumer, offset, message, redelivered, slice.now);
    return 'sent';
  }

  /** Even a chunk that is set aside is claimed, since another consumer may have begun to join its message. */
  #offerChunk(consumer: Consumer, offset: number, message: Message, chunk: Chunk, slice: TimeSlice): Offer {
    const backlog = this.#backlog;
    const takesChunks = consumer.joinsChunksOf(message);
    if (takesChunks && backlog.joiner?.giveBack(offset, chunk)) return 'diverted';
    const sent = takesChunks || !chunk.isLast ? message : backlog.ensureJoiner().join(offset, message, chunk);
    if (sent === undefined) return 'waiting';
    if (!this.dispatcher.claim(consumer, offset, message)) return 'diverted';
    if (!takesChunks && !chunk.isLast) {
      backlog.ensureJoiner().setAside(offset, message, chunk, slice.now);
      this.dispatcher.release?.(offset);
      return 'diverted';
    }
    this.#dispatchLimit?.spend(sent);
    consumer.subscription.deliver(consumer, offset, sent, backlog.cursor.isRedelivery(offset), slice.now);
    return 'sent';
  }

  #dueAt({ deliverAt }: Message): number {
    return fromWallTime(this.#backlog.log.store.context.clock, deliverAt);
  }

  /**
   * A full queue drops the next message to be delivered, as in RabbitMQ. Under fair dispatch it drops the oldest, so
   * that quiet keys do not pay for a spike.
   */
  #nextToDrop(): number {
    // A live message must not be dropped for room that expired messages are about to free.
    if (this.expiry?.isCaughtUp === false) return NONE;
    const backlog = this.#backlog;
    return this.#head === undefined || backlog.rules.dispatch === 'fair'
      ? backlog.oldest()
      : this.#head.peek();
  }
}
