import type { FieldTable } from '../message/field-table.ts';
import type { Message } from '../message/message.ts';
import { Throttle } from '../storage/back-pressure.ts';
import type { Cursor } from '../storage/log/cursor.ts';
import type { Log } from '../storage/log/log.ts';
import { type Clock, Wakeup } from '../support/clock.ts';
import {
  asDamage,
  DamageError,
  isOutOfDescriptors,
  MalformedError,
  RefusedError,
  StorageError,
} from '../support/errors.ts';
import type { QueueAccount } from './account.ts';
import { Backlog } from './backlog.ts';
import { Consumer, type ConsumerOptions, Delivery, type Recipient } from './consumer.ts';
import { type Discard, Discards } from './discards.ts';
import type { Dispatcher, StaleKey } from './dispatchers/dispatcher.ts';
import { Fetches } from './fetches.ts';
import { creditOf } from './limits/length-limit.ts';
import { PAUSE_AFTER_ERROR_MS } from './limits/rounds.ts';
import { Pump } from './pump.ts';
import { RedeliveriesAfterMove } from './redeliveries.ts';
import { Removals } from './removals.ts';
import { Requeues } from './requeues.ts';
import { withReturnHeaders } from './return-headers.ts';
import { isSameDispatch, keepsOrder, type Rules } from './rules.ts';
import { TimeSlice } from './time-slice.ts';
import { Traffic } from './traffic.ts';

const LOOK_FOR_DESCRIPTOR_EVERY_MS = 500;

export interface SubscriptionHost {
  readonly clock: Clock;
  /** How errors name the subscription, such as `queue 'orders' in vhost '/'`. */
  readonly description: string;
  readonly discard: Discard;
  /** Counters that the subscription shares with other subscriptions. */
  readonly traffic?: Traffic;
  onConsumersChanged(subscription: Subscription): void;
  onReadError(error: unknown): void;
}

/** A cursor on a log, and the consumers that its messages are dispatched to. Anyone else takes messages through `removals`. */
export class Subscription {
  readonly log: Log;
  readonly cursor: Cursor;
  readonly consumers = new Set<Consumer>();
  readonly removals: Removals;
  /** Deliveries that consumers have not settled, including those whose messages have been removed since. */
  unacked = 0;

  readonly #host: SubscriptionHost;
  readonly #traffic: Traffic;
  readonly #backlog: Backlog;
  readonly #discards: Discards;
  readonly #requeues: Requeues;
  readonly #wakeup: Wakeup;
  readonly #fetches: Fetches;
  readonly #throttle: Throttle;
  readonly #delivery = new Delivery();
  #pump: Pump;
  /** The log's end at the last `run`, or when the rules last changed. */
  #seenEnd: number;
  #redeliveries: RedeliveriesAfterMove | undefined;
  /** The consumers that wait to hear that there is nothing more for them. */
  #draining: Set<Consumer> | undefined;
  #awaited: Promise<unknown> | undefined;
  #isClosed = false;
  /** Whether the latest read found no file descriptor. */
  #awaitsDescriptor = false;
  #closingError: unknown;

  constructor(log: Log, cursor: Cursor, rules: Rules, host: SubscriptionHost) {
    this.log = log;
    this.cursor = cursor;
    this.#host = host;
    this.#throttle = new Throttle(log.store.context);
    this.#seenEnd = log.end;
    this.#traffic = host.traffic ?? new Traffic();
    this.#wakeup = new Wakeup(host.clock, () => this.run());
    this.#backlog = new Backlog(log, cursor, rules, {
      onLoaded: () => {
        this.#awaitsDescriptor = false;
        this.#wakeup.soon();
      },
      onReadError: (error) => this.#failReaders(error),
    });
    this.#fetches = new Fetches(this.#backlog, this.#traffic);
    this.#discards = new Discards(this.#backlog, host.discard);
    this.#requeues = new Requeues(this.#backlog, this.#discards, host.clock.now());
    this.removals = new Removals(this, this.#backlog, this.#requeues, this.#discards, this.#traffic);
    this.#pump = new Pump(this.#backlog, this.#discards, this.#requeues);
    this.#wakeup.soon();
  }

  get rules(): Rules {
    return this.#backlog.rules;
  }

  get dispatcher(): Dispatcher {
    return this.#pump.dispatcher;
  }

  get isClosed(): boolean {
    return this.#isClosed;
  }

  get ready(): number {
    return this.#backlog.size;
  }

  get account(): QueueAccount {
    const { ready } = this;
    const unacked = this.unacked - this.removals.unanswered + this.removals.withdrawn;
    const total = this.cursor.unacked.size(this.log.end);
    return { total, ready, unacked, delayed: this.#requeues.waiting, deadLettering: this.#discards.size };
  }

  /** Under key-shared dispatch: for each holder, the key that has gone longest with no message settled. Stalest first. */
  get stalestKeys(): StaleKey[] {
    return this.#pump.dispatcher.stalestKeys?.() ?? [];
  }

  /** Under key-shared dispatch: the consumer that gets the keys with this hash. */
  ownerOf(hash: number): Consumer | undefined {
    return this.#pump.dispatcher.ownerOf?.(hash);
  }

  /** Whether the subscription could be closed and rebuilt from its cursor with nothing lost. */
  get isIdle(): boolean {
    return this.consumers.size + this.unacked + this.#discards.size === 0;
  }

  isReady(offset: number): boolean {
    return this.#backlog.has(offset);
  }

  /** The new rules hold for the messages that are already there, and for the consumers that are attached. */
  setRules(rules: Rules): void {
    const keepsDispatcher = isSameDispatch(this.rules, rules);
    this.#backlog.rules = rules;
    this.#seenEnd = this.log.end;
    this.#wakeup.soon();
    if (keepsDispatcher) this.#pump.renewLimits();
    else this.#restartDispatch();
    for (const consumer of this.consumers) {
      consumer.applyRules();
      this.#pump.dispatcher.wake(consumer);
    }
  }

  /** Call when the log has grown. A queue with no indexes or limits has work only if a consumer can be sent something. */
  noteGrowth(): void {
    const canDeliver = this.consumers.size > 0 && this.#backlog.hasDeliverable;
    if (canDeliver || this.#fetches.size > 0 || this.#pump.worksWithoutConsumers) this.#wakeup.soon();
  }

  /** Whether growth calls for nothing. That changes only with a `run`, which unmutes the log, or with the log's flags. */
  get isDormant(): boolean {
    return this.consumers.size + this.#fetches.size === 0 && !this.#pump.worksWithoutConsumers;
  }

  /** Whether a queue that refuses overflow can take the message. */
  hasRoomFor(message: Message): boolean {
    const heldBack = this.#requeues.waiting + this.#discards.refused;
    return (
      this.#pump.limit?.hasRoomFor(message, heldBack, () => creditOf(this.consumers, this.rules)) ?? true
    );
  }

  /** Whether the message can be added without being refused and without pushing another message out. */
  fitsWithoutLoss(message: Message): boolean {
    if (this.rules.refusesOverflow) return this.hasRoomFor(message);
    return this.#pump.limit?.isSureToKeep(message, this.#requeues.waiting + this.unacked) ?? true;
  }

  attach(options: ConsumerOptions, recipient: Recipient): Consumer {
    const [other] = this.consumers;
    if (other && (other.exclusive || options.exclusive || this.rules.dispatch === 'exclusive'))
      throw new RefusedError('in-use', `${this.#host.description} in exclusive use`);
    // Expire old messages first, or the new consumer would get them as if they had just arrived.
    if (this.#pump.expiry?.isInUse) this.run();
    const consumer = new Consumer(this, options, recipient);
    this.#pump.dispatcher.join(consumer);
    this.consumers.add(consumer);
    if (options.reclaims?.length) this.#reclaim(consumer, options.reclaims);
    this.#wakeup.soon();
    this.#host.onConsumersChanged(this);
    return consumer;
  }

  detach(consumer: Consumer): void {
    consumer.isCancelled = true;
    if (!this.consumers.delete(consumer)) return;
    this.#draining?.delete(consumer);
    this.#pump.dispatcher.leave(consumer);
    this.#wakeup.soon();
    this.#host.onConsumersChanged(this);
  }

  /** Delivers the next message to a consumer that is not attached. Resolves with whether there was a message. */
  fetch(consumer: Consumer): Promise<boolean> {
    const wasServed = this.#fetches.add(consumer);
    if (this.#isClosed) this.#fetches.end(this.#closingError);
    else this.run();
    return wasServed;
  }

  wake(consumer: Consumer): void {
    this.#pump.dispatcher.wake(consumer);
    this.#wakeup.soon();
  }

  drain(consumer: Consumer): void {
    if (this.consumers.has(consumer)) (this.#draining ??= new Set()).add(consumer);
    this.wake(consumer);
  }

  /** Takes a ready message from the backlog, and sends it to the consumer. */
  deliver(consumer: Consumer, offset: number, message: Message, redelivered: boolean, now: number): void {
    this.#backlog.take(offset, message);
    const delivery = this.#delivery;
    delivery.offset = offset;
    delivery.redelivered = redelivered;
    const attempts = (delivery.attempts = this.cursor.attemptsAt(offset));
    // A door that sends batches whole needs the message within its batch.
    delivery.message =
      attempts === undefined || consumer.recipient.endBatch ? message : withReturnHeaders(message, attempts);
    delivery.time = now;
    const traffic = this.#traffic;
    if (consumer.isFetch) traffic[consumer.autoAck ? 'get_no_ack' : 'get']++;
    else if (consumer.autoAck) traffic.deliver_no_ack++;
    else traffic.deliver++;
    if (redelivered) traffic.redeliver++;
    consumer.unacked++;
    this.unacked++;
    consumer.recipient.deliver(consumer, delivery);
    if (consumer.autoAck && !consumer.recipient.isRelay) this.#forget(consumer, offset);
  }

  /** Sends and acks a whole batch, in a backlog with no index. Returns false if the batch must go a message at a time. */
  deliverBatch(consumer: Consumer, offset: number, batch: Message): boolean {
    const end = offset + batch.span;
    if (!this.#backlog.hasAll(offset, end) || !consumer.recipient.takeBatch!(batch, offset)) return false;
    this.#backlog.excludeRange(offset, end);
    this.cursor.ackRange(offset, end);
    this.#traffic.deliver_no_ack += batch.span;
    return true;
  }

  ack(consumer: Consumer, offset: number): void {
    if (!consumer.autoAck) this.#traffic.ack++;
    this.#forget(consumer, offset);
  }

  requeue(consumer: Consumer, offset: number, isFailure: boolean, headers?: FieldTable): void {
    if (!this.#takeBack(consumer, offset, this.rules.returns === 'forgotten')) return;
    if (this.removals.keepForTransaction(offset)) return;
    this.#requeues.take(offset, isFailure, this.#host.clock.now(), this.#pump.dispatcher, headers);
  }

  reject(consumer: Consumer, offset: number, headers?: FieldTable): void {
    if (this.rules.returns === 'forgotten') return this.#forget(consumer, offset);
    if (!this.#takeBack(consumer, offset, false) || this.removals.keepForTransaction(offset)) return;
    this.#requeues.noteRejection(offset, headers);
    this.#discards.add(offset, 'rejected');
    this.#pump.dispatcher.release?.(offset);
  }

  /** Cancels the consumers. Whatever they go on to settle is ignored. */
  close(error?: unknown): void {
    if (this.unacked > 0) this.cursor.suspectAllBelow(this.#backlog.horizon);
    this.#isClosed = true;
    this.#closingError = error;
    this.#wakeup.stop();
    this.#pump.close();
    this.#endConsumers(error);
  }

  runSoon(): void {
    this.#wakeup.soon();
  }

  /** Does up to one time slice of work, and schedules the rest. */
  run(): void {
    this.log.isMuted = false;
    if (this.#isClosed || this.#isHeldUp()) return;
    const backlog = this.#backlog;
    const { end, store } = this.log;
    const slice = new TimeSlice(this.#host.clock.now(), store.context, this.#throttle, end - this.#seenEnd);
    this.#seenEnd = end;
    const outer = this.#throttle.enter();
    try {
      backlog.refresh(slice.now);
      this.#requeues.run(slice, this.#pump.dispatcher);
      this.#discards.run(slice);
      if (this.#redeliveries === undefined) this.#pump.run(slice);
      else if (this.#redeliveries.run(slice)) this.#restartDispatch();
      this.#fetches.run(slice, this.#pump);
    } catch (error) {
      if (!(error instanceof MalformedError || error instanceof StorageError)) throw error;
      return this.#failReaders(asDamage(error, this.#host.description));
    } finally {
      this.#throttle.leave(outer);
      backlog.releaseBlocks();
    }
    if (slice.isUnfinished) this.#wakeup.soon();
    else if (this.#draining !== undefined && !backlog.isLoading) this.#reportDrained(this.#draining);
    this.#wakeup.at(Math.min(slice.nextAt, this.#discards.nextTime));
  }

  /** A consumer with no room may have been passed over for that alone, and so hears only once it has been woken. */
  #reportDrained(draining: Set<Consumer>): void {
    for (const consumer of draining) {
      if (this.#backlog.hasDeliverable && !consumer.hasRoom()) continue;
      draining.delete(consumer);
      consumer.recipient.drained?.();
    }
    if (draining.size === 0) this.#draining = undefined;
  }

  /** The new dispatcher takes account of the messages that consumers already hold. */
  #restartDispatch(): void {
    this.#redeliveries = undefined;
    this.#pump.close();
    this.#backlog.removeIndexes();
    this.#pump = new Pump(this.#backlog, this.#discards, this.#requeues);
    for (const consumer of this.consumers) this.#pump.dispatcher.join(consumer);
    this.#wakeup.soon();
  }

  #reclaim(consumer: Consumer, offsets: readonly number[]): void {
    const { dispatch, singleActive } = this.rules;
    if (dispatch === 'key-shared')
      (this.#redeliveries ??= new RedeliveriesAfterMove(this.#backlog)).add(consumer, offsets);
    else if (singleActive !== undefined) {
      // The consumer was active before the queue moved, so it goes ahead of the other consumers.
      for (const other of Array.from(this.consumers))
        if (other !== consumer && this.consumers.delete(other)) this.consumers.add(other);
      this.#restartDispatch();
    }
  }

  #isHeldUp(): boolean {
    const awaited = this.log.store.awaitedByDeliveries(keepsOrder(this.rules));
    // A closure here would cost an allocation in every run, even with nothing awaited.
    if (awaited !== this.#awaited) void awaited?.then(this.#wakeup.soon.bind(this.#wakeup));
    return (this.#awaited = awaited) !== undefined;
  }

  #forget(consumer: Consumer, offset: number): void {
    // Most acks find nothing waiting. They matter then only to a dispatcher that tracks turns, or times keys.
    if (keepsOrder(this.rules) || this.#backlog.hasDeliverable || this.#backlog.joiner !== undefined)
      this.#wakeup.soon();
    if (!this.#settle(consumer, offset, true)) return;
    this.cursor.ack(offset);
    this.#backlog.ackHiddenBefore(offset);
    this.#pump.dispatcher.release?.(offset);
  }

  #takeBack(consumer: Consumer, offset: number, isAck: boolean): boolean {
    this.#wakeup.soon();
    return this.#settle(consumer, offset, isAck);
  }

  /** Returns whether there is still a message to settle, and a subscription to settle it with. */
  #settle(consumer: Consumer, offset: number, isAck: boolean): boolean {
    consumer.unacked--;
    this.unacked--;
    this.#pump.dispatcher.wake(consumer);
    return !this.#isClosed && !this.removals.noteAnswer(offset, isAck);
  }

  #failReaders(error: unknown): void {
    if (this.#isClosed) return;
    if (isOutOfDescriptors(error)) return this.#awaitDescriptor(error);
    this.#host.onReadError(error);
    this.#pump.limit?.noteReadError();
    this.#endConsumers(error);
    // Expiry, limits and dead letters have no consumer whose return would wake them.
    if (!(error instanceof DamageError)) this.#wakeup.within(PAUSE_AFTER_ERROR_MS);
  }

  /** The consumers stay, since many clients would not subscribe again. */
  #awaitDescriptor(error: unknown): void {
    if (!this.#awaitsDescriptor) this.#host.onReadError(error);
    this.#awaitsDescriptor = true;
    this.#fetches.end(error);
    this.#wakeup.within(LOOK_FOR_DESCRIPTOR_EVERY_MS);
  }

  #endConsumers(error: unknown): void {
    this.#fetches.end(error);
    for (const consumer of this.consumers) {
      this.detach(consumer);
      consumer.recipient.cancelled(consumer, error);
    }
  }
}
