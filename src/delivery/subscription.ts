import { Message, MessageFlag } from '../message/message.ts';
import type { Cursor } from '../storage/cursor.ts';
import type { Log } from '../storage/log.ts';
import { type Clock, Wakeup } from '../support/clock.ts';
import { Deferred } from '../support/deferred.ts';
import { RefusedError } from '../support/errors.ts';
import { NONE } from '../support/offset-set.ts';
import { Backlog } from './backlog.ts';
import { Consumer, type ConsumerOptions, type Delivery, type Recipient } from './consumer.ts';
import { type Discard, Discards } from './discards.ts';
import type { Dispatcher } from './dispatchers/dispatcher.ts';
import { Head } from './dispatchers/head.ts';
import { KeySharedDispatcher } from './dispatchers/key-shared.ts';
import { SharedDispatcher } from './dispatchers/shared.ts';
import { SingleDispatcher } from './dispatchers/single.ts';
import { Expiry } from './expiry.ts';
import { LengthLimit } from './length-limit.ts';
import { Returns } from './returns.ts';
import type { Rules } from './rules.ts';
import { Turn } from './turn.ts';

/** How many a consumer without a prefetch limit is expected to take at once. */
const LARGEST_APPETITE = 2000;

/** What a subscription needs of whoever owns it. */
export interface SubscriptionHost {
  readonly clock: Clock;
  /** How errors name it, such as `queue 'orders' in vhost '/'`. */
  readonly description: string;
  readonly discard: Discard;
  /** A consumer has come or gone. */
  onConsumersChanged(subscription: Subscription): void;
  onReadError(error: unknown): void;
}

/** A request for one message, which is answered once all that was published before it can be seen. */
interface Fetch {
  readonly consumer: Consumer;
  readonly publishedBefore: number;
  readonly done: Deferred<boolean>;
}

/** A cursor on a log, and the consumers that its messages are dispatched to. */
export class Subscription {
  readonly log: Log;
  readonly cursor: Cursor;
  readonly rules: Rules;
  readonly consumers = new Set<Consumer>();
  /** Messages that consumers hold. */
  unacked = 0;

  readonly #host: SubscriptionHost;
  readonly #backlog: Backlog;
  readonly #discards: Discards;
  readonly #returns: Returns;
  readonly #head: Head | undefined;
  readonly #dispatcher: Dispatcher;
  readonly #expiry: Expiry | undefined;
  readonly #limit: LengthLimit | undefined;
  readonly #wakeup: Wakeup;
  readonly #fetches: Fetch[] = [];
  readonly #delivery: Delivery = {
    offset: 0,
    message: new Message(),
    redelivered: false,
    attempts: undefined,
    time: 0,
  };
  #isClosed = false;

  constructor(log: Log, cursor: Cursor, rules: Rules, host: SubscriptionHost) {
    this.log = log;
    this.cursor = cursor;
    this.rules = rules;
    this.#host = host;
    this.#wakeup = new Wakeup(host.clock, () => this.run());
    const backlog = new Backlog(log, cursor, rules, {
      onLoaded: () => this.#wakeup.soon(),
      onReadError: (error) => this.#failReaders(error),
    });
    this.#backlog = backlog;
    this.#discards = new Discards(log, cursor, host.discard);
    this.#returns = new Returns(backlog, cursor, this.#discards, host.clock.now());
    if (rules.dispatch === 'key-shared') this.#dispatcher = new KeySharedDispatcher(backlog);
    else {
      const head = (this.#head = new Head(backlog));
      this.#dispatcher = rules.succession
        ? new SingleDispatcher(head, rules.succession)
        : new SharedDispatcher(head);
    }
    if (rules.timeToLive !== undefined) this.#expiry = new Expiry(backlog, this.#discards, rules.timeToLive);
    if (Math.min(rules.maxLength, rules.maxBytes) < Infinity)
      this.#limit = new LengthLimit(backlog, this.#discards);
    this.#wakeup.soon();
  }

  get ready(): number {
    return this.#backlog.size;
  }

  /** Whether it could be closed and made anew from its cursor with nothing lost. */
  get isIdle(): boolean {
    return this.consumers.size + this.unacked === 0 && this.#discards.isIdle;
  }

  /** The log has grown. An idle queue with no features has nothing to do about that. */
  noteGrowth(): void {
    const hasWork = this.consumers.size + this.#fetches.length > 0 || this.#backlog.isIndexed;
    if (hasWork || this.#limit !== undefined || this.#expiry?.isInUse) this.#wakeup.soon();
  }

  /** Whether a queue that refuses overflow can take the message. */
  hasRoomFor(message: Message): boolean {
    const heldBack = this.#returns.waiting + this.#discards.refused;
    return this.#limit?.hasRoomFor(message, heldBack, () => this.#appetite()) ?? true;
  }

  attach(options: ConsumerOptions, recipient: Recipient): Consumer {
    const [other] = this.consumers;
    if (
      other !== undefined &&
      (other.exclusive || options.exclusive || this.rules.dispatch === 'exclusive')
    ) {
      throw new RefusedError('access-refused', `${this.#host.description} in exclusive use`);
    }
    // What expired while nobody was waiting must not pass for having just arrived.
    if (this.#expiry?.isInUse) this.run();
    const consumer = new Consumer(this, options, recipient);
    this.consumers.add(consumer);
    this.#dispatcher.join(consumer);
    this.#wakeup.soon();
    this.#host.onConsumersChanged(this);
    return consumer;
  }

  detach(consumer: Consumer): void {
    consumer.isCancelled = true;
    if (!this.consumers.delete(consumer)) return;
    this.#dispatcher.leave(consumer);
    this.#wakeup.soon();
    this.#host.onConsumersChanged(this);
  }

  /** Delivers the next message to a consumer that is not attached. Resolves with whether there was one. */
  fetch(consumer: Consumer): Promise<boolean> {
    const done = new Deferred<boolean>();
    this.#fetches.push({ consumer, publishedBefore: this.log.end, done });
    this.run();
    return done.promise;
  }

  wake(consumer: Consumer): void {
    this.#dispatcher.wake(consumer);
    this.#wakeup.soon();
  }

  ack(consumer: Consumer, offset: number): void {
    if (!this.#takeBack(consumer)) return;
    this.cursor.ack(offset);
    this.#dispatcher.release?.(offset);
  }

  requeue(consumer: Consumer, offset: number, isFailure: boolean): void {
    if (this.#takeBack(consumer))
      this.#returns.take(offset, isFailure, this.#host.clock.now(), this.#dispatcher);
  }

  reject(consumer: Consumer, offset: number): void {
    if (this.rules.returns === 'forgotten' || !this.cursor.unacked.has(offset))
      return this.ack(consumer, offset);
    if (!this.#takeBack(consumer)) return;
    this.cursor.noteReturn(offset);
    this.#discards.add(offset, 'rejected');
    this.#dispatcher.release?.(offset);
  }

  /** Forgets all that no consumer holds, and returns how many that was. */
  purge(): number {
    const backlog = this.#backlog;
    const ready = backlog.size;
    for (const [from, to] of backlog.ranges()) this.cursor.ackRange(from, to);
    backlog.dropBelow(backlog.log.end);
    return ready + this.#returns.purge(this.#dispatcher) + this.#discards.purge();
  }

  /** Retention has taken every message below `offset`. */
  dropBelow(offset: number): void {
    this.cursor.missed += this.cursor.ackRange(0, offset);
    this.#backlog.dropBelow(offset);
    this.#wakeup.soon();
  }

  /** Cancels its consumers. Whatever they go on to settle is ignored. */
  close(): void {
    this.#isClosed = true;
    this.#wakeup.stop();
    this.#endConsumers();
    for (const { done } of this.#fetches.splice(0)) done.resolve(false);
  }

  /** Does what can be done now, up to a turn's worth, and arranges to be run again for the rest. */
  run(): void {
    if (this.#isClosed) return;
    const backlog = this.#backlog;
    const turn = new Turn(this.#host.clock.now(), this.log.store.context);
    backlog.refresh();
    this.#returns.run(turn, this.#dispatcher);
    this.#discards.run(backlog.reader, turn);
    turn.note(this.#dispatcher.prepare());
    turn.beginStep();
    this.#dispatch(turn);
    // Expiry and limits take only what consumers have had their chance at.
    turn.beginStep();
    this.#expiry?.run(turn);
    this.#limit?.run(turn, this.#returns.waiting, () => this.#nextToDrop());
    this.#answerFetches(turn);
    backlog.releaseBlocks();
    if (turn.isUnfinished) this.#wakeup.soon();
    this.#wakeup.at(Math.min(turn.nextAt, this.#discards.nextTime));
  }

  #dispatch(turn: Turn): void {
    const dispatcher = this.#dispatcher;
    for (let consumer; (consumer = dispatcher.nextConsumer()) !== undefined && turn.mayGoOn();) {
      if (this.#offer(consumer, dispatcher.offsetFor(consumer), turn) === undefined) return;
    }
  }

  /** Returns whether the consumer got the message, or `undefined` if that has to wait. */
  #offer(consumer: Consumer, offset: number, turn: Turn): boolean | undefined {
    const { cursor } = this;
    const backlog = this.#backlog;
    const message = backlog.reader.read(offset);
    if (message === undefined) return undefined;
    turn.spend(message);
    const redelivered = cursor.isRedelivery(offset);
    if (this.#expiry?.hasExpired(offset, message, redelivered, turn.now)) {
      if (!turn.mayWrite()) return undefined;
      backlog.take(offset, message);
      this.#discards.send(offset, message, 'expired', turn.now);
      return false;
    }
    if (this.rules.filter?.(message) === false) {
      backlog.take(offset, message);
      cursor.ack(offset);
      return false;
    }
    if (!this.#dispatcher.claim(consumer, offset, message)) return false;
    backlog.take(offset, message);
    consumer.unacked++;
    this.unacked++;
    const delivery = this.#delivery;
    delivery.offset = offset;
    delivery.message = message;
    delivery.redelivered = redelivered || (message.flags & MessageFlag.wasDelivered) !== 0;
    delivery.attempts = cursor.attemptsAt(offset);
    delivery.time = turn.now;
    consumer.recipient.deliver(consumer, delivery);
    if (consumer.autoAck) this.ack(consumer, offset);
    return true;
  }

  #answerFetches(turn: Turn): void {
    const head = this.#head;
    while (this.#fetches.length > 0 && head !== undefined) {
      const { consumer, publishedBefore, done } = this.#fetches[0];
      if (this.#backlog.end < publishedBefore || !head.isKnown || !turn.mayGoOn()) return;
      const offset = consumer.recipient.hasRoom() ? head.peek() : NONE;
      const isServed = offset !== NONE && this.#offer(consumer, offset, turn);
      if (isServed === undefined) return;
      if (!isServed && offset !== NONE) continue;
      this.#fetches.shift();
      done.resolve(isServed);
    }
  }

  /** As in RabbitMQ it is the next to be delivered, but taking turns must not make the quiet keys pay for a spike. */
  #nextToDrop(): number {
    return this.#head === undefined || this.rules.dispatch === 'fair'
      ? this.#backlog.oldest()
      : this.#head.peek();
  }

  /** How many messages the consumers would take right now. */
  #appetite(): number {
    let appetite = 0;
    for (const consumer of this.consumers) {
      if (consumer.hasRoom()) appetite += Math.min(consumer.prefetch - consumer.unacked, LARGEST_APPETITE);
      if (this.rules.succession !== undefined) break;
    }
    return appetite;
  }

  /** Returns whether there is still a subscription to settle the message with. */
  #takeBack(consumer: Consumer): boolean {
    consumer.unacked--;
    this.unacked--;
    this.wake(consumer);
    return !this.#isClosed;
  }

  #failReaders(error: unknown): void {
    if (this.#isClosed) return;
    this.#host.onReadError(error);
    for (const { done } of this.#fetches.splice(0)) done.reject(error);
    this.#endConsumers(error);
  }

  #endConsumers(error?: unknown): void {
    for (const consumer of this.consumers) {
      this.detach(consumer);
      consumer.recipient.cancelled(consumer, error);
    }
  }
}
