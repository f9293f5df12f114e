import type { Stream } from '../../delivery/stream.ts';
import type { Cursor } from '../../storage/log/cursor.ts';
import { type Clock, Wakeup } from '../../support/clock.ts';

/** A subscription that is made or moved with no consumer is noticed within this time. */
const LOOK_EVERY_MS = 60_000;

/**
 * Finds a stream's durable subscriptions that have had no consumer for too long. The time is not stored, so a restart, a
 * move or a new limit only keeps a subscription longer.
 */
export class SubscriptionExpiry {
  readonly afterMs: number;
  readonly #stream: Stream;
  readonly #clock: Clock;
  readonly #expire: (cursor: Cursor) => void;
  readonly #usedAt = new WeakMap<Cursor, number>();
  readonly #wakeup: Wakeup;

  constructor(stream: Stream, afterMs: number, clock: Clock, expire: (cursor: Cursor) => void) {
    this.afterMs = afterMs;
    this.#stream = stream;
    this.#clock = clock;
    this.#expire = expire;
    this.#wakeup = new Wakeup(clock, () => this.#expireUnused());
    this.#wakeup.soon();
  }

  /** Call this when a consumer has come or left. */
  noteUse(cursor: Cursor): void {
    this.#usedAt.set(cursor, this.#clock.now());
  }

  stop(): void {
    this.#wakeup.stop();
  }

  #expireUnused(): void {
    const { log, subscriptions } = this.#stream;
    for (const cursor of log.namedCursors) {
      if (!this.#usedAt.has(cursor) || subscriptions.get(cursor)?.isIdle === false) this.noteUse(cursor);
      const expiresAt = this.#usedAt.get(cursor)! + this.afterMs;
      if (expiresAt <= this.#clock.now()) this.#expire(cursor);
      else this.#wakeup.at(expiresAt);
    }
    this.#wakeup.within(LOOK_EVERY_MS);
  }
}
