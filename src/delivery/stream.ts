import { Cursor } from '../storage/cursor.ts';
import type { Log } from '../storage/log.ts';
import { offsetSince } from '../storage/log-search.ts';
import { Remainder } from '../support/remainder.ts';
import { Retention, type RetentionHost, type RetentionLimits } from './retention.ts';
import type { Rules } from './rules.ts';
import { Subscription, type SubscriptionHost } from './subscription.ts';

/** Where a reader begins: at the oldest message, at the newest, after the newest, at an offset or at a time. */
export type StreamPosition =
  | 'first'
  | 'last'
  | 'next'
  | { readonly offset: number }
  | { readonly time: number };

/** A log that keeps messages by age or size, with any number of subscriptions, named or passing. */
export class Stream {
  readonly log: Log;
  /** Those that are open. A named cursor needs none until a consumer comes. */
  readonly subscriptions = new Map<Cursor, Subscription>();
  readonly #retention: Retention;

  constructor(log: Log, limits: RetentionLimits, host: RetentionHost) {
    this.log = log;
    this.#retention = new Retention(log, limits, host, (offset) => this.#truncate(offset));
    log.onGrowth = () => {
      this.#retention.noteGrowth();
      for (const subscription of this.subscriptions.values()) subscription.noteGrowth();
    };
  }

  get size(): number {
    return this.log.end - this.log.start;
  }

  async locate(position: StreamPosition): Promise<number> {
    const { log } = this;
    if (position === 'first') return log.start;
    if (position === 'last') return log.end - 1;
    if (position === 'next') return log.end;
    return 'offset' in position ? position.offset : offsetSince(log, position.time);
  }

  /** A cursor at an offset, or at the oldest message if that is later. Only one with a name outlives a restart. */
  placeCursor(name: string | undefined, offset: number): Cursor {
    const start = Math.max(offset, this.log.start);
    return name === undefined ? new Cursor('', new Remainder(start)) : this.log.placeCursor(name, start);
  }

  /** Closes any subscription that the cursor had. */
  open(cursor: Cursor, rules: Rules, host: SubscriptionHost): Subscription {
    this.closeSubscription(cursor);
    // Retention does not know of a passing cursor until now, and may have overtaken it.
    cursor.missed += cursor.ackRange(0, this.log.start);
    const subscription = new Subscription(this.log, cursor, rules, host);
    this.subscriptions.set(cursor, subscription);
    return subscription;
  }

  closeSubscription(cursor: Cursor): void {
    const subscription = this.subscriptions.get(cursor);
    this.subscriptions.delete(cursor);
    subscription?.close();
  }

  close(): void {
    this.#retention.stop();
    for (const cursor of this.subscriptions.keys()) this.closeSubscription(cursor);
  }

  #truncate(offset: number): void {
    this.log.truncate(offset);
    for (const subscription of this.subscriptions.values()) subscription.dropBelow(offset);
  }
}
