import type { StoredMessage } from '../message/stored-message.ts';
import type { Attempts } from '../storage/cursor.ts';
import type { HashRange } from './dispatchers/hash-ranges.ts';
import type { Subscription } from './subscription.ts';

/** Valid only during the call that it is passed to. */
export class Delivery {
  offset = 0;
  message!: StoredMessage;
  redelivered = false;
  attempts: Attempts | undefined;
  time = 0;
}

/** A door's end of a consumer. */
export interface Recipient {
  /** Whether the door can take another message now. When that turns true again it calls `Consumer.wake`. */
  hasRoom(): boolean;
  deliver(consumer: Consumer, delivery: Delivery): void;
  /** For a door that sends a batch in one piece: `deliver` has had all of this one that the consumer is to get. */
  endBatch?(batch: StoredMessage): void;
  /** Where one consumer is served at a time: whether this is the one. */
  activated?(isActive: boolean): void;
  /** Whether another consumer is waiting to be the one, which it will be once this has settled what it holds. */
  superseded?(isSuperseded: boolean): void;
  /** The broker ended the consumer: its queue was deleted, its cursor was moved or, with an error, cannot be read. */
  cancelled(consumer: Consumer, error?: unknown): void;
}

export interface ConsumerOptions {
  readonly name: string;
  /** How many messages it may hold unacked. */
  readonly prefetch: number;
  /** A message counts as acked once it is sent. */
  readonly autoAck: boolean;
  readonly priority: number;
  /** It will not share its subscription. */
  readonly exclusive: boolean;
  /** The keys that it wants from a key-shared subscription, in place of those that its name would give it. */
  readonly hashRanges?: readonly HashRange[];
}

/** One taker of a subscription's messages. It can settle those that it holds even after it is cancelled. */
export class Consumer implements ConsumerOptions {
  readonly name: string;
  readonly prefetch: number;
  readonly autoAck: boolean;
  readonly priority: number;
  readonly exclusive: boolean;
  readonly hashRanges: readonly HashRange[] | undefined;
  readonly recipient: Recipient;
  readonly subscription: Subscription;

  unacked = 0;
  isCancelled = false;
  /** It asked for one message, and is not attached. */
  isFetch = false;
  /** Left out of its dispatcher's rotation until it is woken. */
  isResting = false;
  /** False while it waits for its turn to be the one consumer that is served. */
  isActive: boolean | undefined = true;

  constructor(subscription: Subscription, options: ConsumerOptions, recipient: Recipient) {
    this.name = options.name;
    this.prefetch = options.prefetch;
    this.autoAck = options.autoAck;
    this.priority = options.priority;
    this.exclusive = options.exclusive;
    this.hashRanges = options.hashRanges;
    this.recipient = recipient;
    this.subscription = subscription;
  }

  hasRoom(): boolean {
    return this.unacked < this.prefetch && this.recipient.hasRoom();
  }

  setActive(isActive: boolean): void {
    if (isActive !== this.isActive) this.recipient.activated?.(isActive);
    this.isActive = isActive;
  }

  wake(): void {
    this.subscription.wake(this);
  }

  ack(offset: number): void {
    this.subscription.ack(this, offset);
  }

  /** Gives a message back. A failure counts toward the delivery limit; a plain return does not. */
  requeue(offset: number, isFailure: boolean): void {
    this.subscription.requeue(this, offset, isFailure);
  }

  reject(offset: number): void {
    this.subscription.reject(this, offset);
  }

  cancel(): void {
    this.subscription.detach(this);
  }
}
