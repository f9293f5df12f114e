import type { Cursor } from '../storage/cursor.ts';
import type { Backlog } from './backlog.ts';
import type { Discards } from './discards.ts';
import type { Dispatcher } from './dispatchers/dispatcher.ts';
import { Timetable } from './indexes/timetable.ts';
import type { RetryDelay } from './rules.ts';
import type { Turn } from './turn.ts';

const RETRIES_PER_TURN = 16_384;

/** Decides what becomes of a message that a consumer gives back, and keeps those that wait for a later time. */
export class Returns {
  readonly #backlog: Backlog;
  readonly #cursor: Cursor;
  readonly #discards: Discards;
  readonly #waiting = new Timetable();

  /** Make this before the backlog has any index. */
  constructor(backlog: Backlog, cursor: Cursor, discards: Discards, now: number) {
    this.#backlog = backlog;
    this.#cursor = cursor;
    this.#discards = discards;
    for (const [offset, { failures, retryAt }] of cursor.attempts) {
      if (failures > backlog.rules.deliveryLimit) discards.add(offset, 'delivery_limit');
      else if (retryAt > now) this.#waiting.add(offset, retryAt);
      else continue;
      backlog.exclude(offset);
    }
  }

  get waiting(): number {
    return this.#waiting.size;
  }

  /** Whether a message that is not acked is with a consumer. Only the doors know with which. */
  isHeld(offset: number): boolean {
    return !this.#backlog.has(offset) && !this.#waiting.has(offset) && !this.#discards.has(offset);
  }

  /** How many messages below `end` consumers hold, given that they hold `most` in all. */
  countHeld(end: number, most: number): number {
    const { unacked } = this.#cursor;
    const last = Math.min(end, this.#backlog.horizon);
    let count = 0;
    for (let at = unacked.first(); at < last && count < most; at = unacked.next(at + 1))
      if (this.isHeld(at)) count++;
    return count;
  }

  awaitsRetry(offset: number): boolean {
    return this.#waiting.has(offset) && this.#cursor.attemptsAt(offset) !== undefined;
  }

  take(offset: number, isFailure: boolean, now: number, dispatcher: Dispatcher): void {
    const cursor = this.#cursor;
    const { returns, deliveryLimit, retryDelay } = this.#backlog.rules;
    if (returns === 'forgotten') cursor.ack(offset);
    // If retention took it while it was held, it is only now that it is lost.
    else if (!cursor.unacked.has(offset)) cursor.noteMissed(Number(offset < this.#backlog.log.start));
    else if (returns === 'requeued' || (returns === 'counted-if-failed' && !isFailure)) {
      cursor.noteReturn(offset);
      this.#backlog.restore(offset);
    } else {
      const before = cursor.attemptsAt(offset);
      const failures = (before?.failures ?? 0) + Number(isFailure);
      const delay = delayFor(retryDelay, isFailure, failures);
      cursor.noteReturn(offset, {
        returns: (before?.returns ?? 0) + 1,
        failures,
        retryAt: delay && now + delay,
      });
      if (failures > deliveryLimit) this.#discards.add(offset, 'delivery_limit');
      else if (delay === 0) this.#backlog.restore(offset);
      else {
        this.#waiting.add(offset, now + delay);
        return dispatcher.suspend?.(offset);
      }
    }
    dispatcher.release?.(offset);
  }

  /** For a message that is neither ready nor with a consumer. */
  postpone(offset: number, until: number, turn: Turn): void {
    this.#waiting.add(offset, until);
    turn.wakeAt(until);
  }

  /** Makes ready again those whose delay is over. */
  run(turn: Turn, dispatcher: Dispatcher): void {
    if (this.#waiting.size === 0) return;
    for (const offset of this.#waiting.takeDue(turn.now, RETRIES_PER_TURN)) {
      if (this.#cursor.unacked.has(offset)) this.#backlog.restore(offset);
      dispatcher.release?.(offset);
    }
    turn.wakeAt(this.#waiting.nextTime());
  }

  /** Forgets those that wait, and returns how many they were. */
  purge(dispatcher: Dispatcher): number {
    const offsets = this.#waiting.takeDue(Infinity, Infinity);
    for (const offset of offsets) {
      this.#cursor.ack(offset);
      dispatcher.release?.(offset);
    }
    return offsets.length;
  }
}

function delayFor(retry: RetryDelay | undefined, isFailure: boolean, failures: number): number {
  if (retry === undefined || !(isFailure ? retry.afterFailure : retry.afterReturn)) return 0;
  return Math.min(retry.minMs * Math.max(1, failures), retry.maxMs);
}
