import type { FieldTable } from '../message/field-table.ts';
import type { Format, Message } from '../message/message.ts';
import type { Attempts, Cursor } from '../storage/log/cursor.ts';
import type { Writable } from '../storage/log/destination.ts';
import type { Log } from '../storage/log/log.ts';
import type { QueueAccount } from './account.ts';
import type { HashRange } from './dispatchers/hash-ranges.ts';
import type { Rules } from './rules.ts';

/** Reused for every delivery, so a recipient must not keep it beyond the call. */
export class Delivery {
  offset = 0;
  message!: Message;
  redelivered = false;
  attempts: Attempts | undefined;
  time = 0;
}

/** A door's end of a consumer. */
export interface Recipient {
  /** Whether the door can take another message now. When the door has room again, it calls `Consumer.wake`. */
  hasRoom(): boolean;
  /** How many more messages fit under a limit that only the door knows, such as a link's credit. A relay sends no more ahead. */
  sharedRoom?(): number;
  deliver(consumer: ConsumerHandle, delivery: Delivery): void;
  /** The recipient forwards messages to another node. That node acks each message, even with `autoAck`, once it is sent. */
  readonly isRelay?: boolean;
  /** Set by a door that sends only its own format's batches whole. Its clients also join that format's chunks. */
  readonly batchFormat?: Format;
  /** For a door that sends a batch whole: `deliver` has been given every message of `batch` that this consumer gets. */
  endBatch?(batch: Message): void;
  /**
   * Offers a reader that never settles a whole batch, which begins at `offset`, in one call. If this returns false, the
   * batch's messages go through `deliver`.
   */
  takeBatch?(batch: Message, offset: number): boolean;
  /** With a single active consumer: reports whether this consumer is active. */
  activated?(isActive: boolean): void;
  /** Reports whether another consumer will become active once this consumer has settled its messages. */
  superseded?(isSuperseded: boolean): void;
  /** Answers `ConsumerHandle.drain`. */
  drained?(): void;
  /**
   * The broker ended the consumer: its queue was deleted or its cursor moved or, with `error`, the queue failed or
   * moved.
   */
  cancelled(consumer: ConsumerHandle, error?: unknown): void;
}

export interface ConsumerOptions {
  readonly name: string;
  /** How many messages the consumer may hold unacked. */
  readonly prefetch: number;
  /** The client did not choose `prefetch`, so a policy may raise it too. */
  readonly isDefaultPrefetch?: boolean;
  /** A message counts as acked once it is sent. */
  readonly autoAck: boolean;
  readonly priority: number;
  /** The consumer refuses to share its subscription. */
  readonly exclusive: boolean;
  /** The keys that the consumer wants from a key-shared subscription, instead of its share of the hash ring. */
  readonly hashRanges?: readonly HashRange[];
  /** The offsets that the client still holds from before the queue moved to this node. */
  readonly reclaims?: readonly number[];
}

/** A consumer as its door sees it, whichever node the queue is on. A cancelled consumer can still settle its messages. */
export interface ConsumerHandle extends Pick<ConsumerOptions, 'name' | 'prefetch' | 'autoAck' | 'exclusive'> {
  readonly unacked: number;
  readonly isCancelled: boolean;
  /** False while another consumer is the single active consumer. */
  readonly isActive: boolean | undefined;
  /** Whether the subscription has a single active consumer. */
  readonly takesTurns: boolean;
  /** The subscription's first unacked offset when the consumer attached. */
  readonly firstOffset: number;
  /** Whether attaching this consumer made a durable subscription. */
  readonly madeSubscription: boolean;
  /** How many messages wait for a consumer. */
  readonly ready: number;
  /** Set if the queue's log is on the disk of another node, and that node has been lost. It may have reused the offsets. */
  readonly isLost?: boolean;
  /** The journal in which the consumer's acks become durable. */
  readonly store: Pick<Writable, 'synced'>;
  wake(): void;
  ack(offset: number): void;
  /** Asks for a call of the recipient's `drained`, once the consumer has been sent all that there is for it. */
  drain(): void;
  /**
   * Gives a message back. A failure counts toward the delivery limit; a plain return does not. Where attempts are counted,
   * the message has `headers` from now on.
   */
  requeue(offset: number, isFailure: boolean, headers?: FieldTable): void;
  reject(offset: number, headers?: FieldTable): void;
  cancel(): void;
}

/** What a door may do to messages that its consumer does not hold. See `Removals`. */
interface ConsumerRemovals {
  skip(from: number, to?: number): void;
  skipBelow(offset: number): void;
  isAckedInTransaction(offset: number): boolean;
}

/** A subscription as its consumers see it. */
interface ConsumerHost {
  readonly log: Log;
  readonly cursor: Cursor;
  readonly rules: Rules;
  readonly consumers: ReadonlySet<Consumer>;
  readonly ready: number;
  readonly unacked: number;
  readonly account: QueueAccount;
  readonly removals: ConsumerRemovals;
  deliver(consumer: Consumer, offset: number, message: Message, redelivered: boolean, now: number): void;
  deliverBatch(consumer: Consumer, offset: number, batch: Message): boolean;
  run(): void;
  wake(consumer: Consumer): void;
  ack(consumer: Consumer, offset: number): void;
  drain(consumer: Consumer): void;
  requeue(consumer: Consumer, offset: number, isFailure: boolean, headers?: FieldTable): void;
  reject(consumer: Consumer, offset: number, headers?: FieldTable): void;
  detach(consumer: Consumer): void;
}

/** A consumer on its queue's own node. */
export class Consumer implements ConsumerOptions, ConsumerHandle {
  readonly name: string;
  /** The prefetch in force, which `applyRules` sets. */
  prefetch = 0;
  readonly autoAck: boolean;
  readonly priority: number;
  readonly exclusive: boolean;
  readonly hashRanges: readonly HashRange[] | undefined;
  readonly recipient: Recipient;
  readonly subscription: ConsumerHost;
  readonly firstOffset: number;

  unacked = 0;
  isCancelled = false;
  madeSubscription = false;
  /** The consumer asked for a single message, and is not attached. */
  isFetch = false;
  /** Left out of the round robin until woken, because the consumer had no room or no message. */
  isBlocked = false;
  isActive: boolean | undefined = true;
  /** These three are the consumer's place in a `ConsumerQueue`, which alone changes them. */
  waitsIn: object | undefined;
  ahead: Consumer | undefined;
  behind: Consumer | undefined;
  readonly #ownPrefetch: number;
  readonly #isDefaultPrefetch: boolean;

  constructor(subscription: ConsumerHost, options: ConsumerOptions, recipient: Recipient) {
    this.name = options.name;
    this.#ownPrefetch = options.prefetch;
    this.#isDefaultPrefetch = options.isDefaultPrefetch === true;
    this.autoAck = options.autoAck;
    this.priority = options.priority;
    this.exclusive = options.exclusive;
    this.hashRanges = options.hashRanges;
    this.recipient = recipient;
    this.subscription = subscription;
    this.firstOffset = subscription.cursor.unacked.first();
    this.applyRules();
  }

  get takesTurns(): boolean {
    return this.subscription.rules.singleActive !== undefined;
  }

  get ready(): number {
    return this.subscription.ready;
  }

  get store(): Writable {
    return this.subscription.log.store;
  }

  applyRules(): void {
    const most = this.subscription.rules.dispatchLimits?.maxPrefetch ?? this.#ownPrefetch;
    this.prefetch = this.#isDefaultPrefetch ? most : Math.min(most, this.#ownPrefetch);
  }

  hasRoom(): boolean {
    return this.unacked < this.prefetch && this.recipient.hasRoom();
  }

  /** Whether the consumer's client joins the chunks of such a message itself. */
  joinsChunksOf({ format }: Message): boolean {
    return this.recipient.batchFormat === format;
  }

  wake(): void {
    this.subscription.wake(this);
  }

  ack(offset: number): void {
    this.subscription.ack(this, offset);
  }

  drain(): void {
    this.subscription.drain(this);
  }

  requeue(offset: number, isFailure: boolean, headers?: FieldTable): void {
    this.subscription.requeue(this, offset, isFailure, headers);
  }

  reject(offset: number, headers?: FieldTable): void {
    this.subscription.reject(this, offset, headers);
  }

  cancel(): void {
    this.subscription.detach(this);
  }
}
