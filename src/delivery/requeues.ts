import type { FieldTable } from '../message/field-table.ts';
import type { Backlog } from './backlog.ts';
import type { Discards } from './discards.ts';
import type { Dispatcher } from './dispatchers/dispatcher.ts';
import { DelayQueue } from './indexes/delay-queue.ts';
import { mergeReturnHeaders, requestedDelay } from './return-headers.ts';
import type { RetryDelay } from './rules.ts';
import type { TimeSlice } from './time-slice.ts';

const RETRIES_PER_TURN = 16_384;

/** Decides what becomes of a message that a consumer gives back, and holds messages until their retry or delivery time. */
export class Requeues {
  readonly #backlog: Backlog;
  readonly #discards: Discards;
  readonly #waiting = new DelayQueue();

  /** Construct this before the backlog has any index. */
  constructor(backlog: Backlog, discards: Discards, now: number) {
    this.#backlog = backlog;
    this.#discards = discards;
    for (const [offset, { failures, retryAt }] of backlog.cursor.attempts) {
      if (backlog.pendingAcks?.has(offset)) continue;
      if (failures > backlog.rules.deliveryLimit) discards.add(offset, 'delivery_limit');
      else if (retryAt > now) this.#waiting.add(offset, retryAt);
      else continue;
      backlog.exclude(offset);
    }
  }

  get waiting(): number {
    return this.#waiting.size;
  }

  /** Whether an unacked message is with a consumer. Only the doors know which consumer has it. */
  isHeld(offset: number): boolean {
    const backlog = this.#backlog;
    if (backlog.has(offset) || backlog.isHidden(offset) || backlog.joiner?.isAside(offset)) return false;
    return !this.#waiting.has(offset) && !this.#discards.has(offset);
  }

  awaitsRetry(offset: number): boolean {
    return this.#waiting.has(offset) && this.#backlog.cursor.attemptsAt(offset) !== undefined;
  }

  take(offset: number, isFailure: boolean, now: number, dispatcher: Dispatcher, headers?: FieldTable): void {
    const { cursor, rules } = this.#backlog;
    const { returns, deliveryLimit, retryDelay } = rules;
    if (returns === 'forgotten') cursor.ack(offset);
    else if (returns === 'requeued' || (returns === 'counted-if-failed' && !isFailure)) {
      cursor.noteReturn(offset);
      this.#backlog.restore(offset);
    } else {
      const before = cursor.attemptsAt(offset);
      const failures = (before?.failures ?? 0) + Number(isFailure);
      const { clock } = this.#backlog.log.store.context;
      const delay = requestedDelay(headers, clock, now) || delayFor(retryDelay, isFailure, failures);
      cursor.noteReturn(offset, {
        returns: (before?.returns ?? 0) + 1,
        failures,
        retryAt: delay && now + delay,
        headers: mergeReturnHeaders(cursor, offset, headers),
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

  /** The headers stay with the message until its dead letter has been made. */
  noteRejection(offset: number, headers: FieldTable | undefined): void {
    const { cursor, rules } = this.#backlog;
    if (headers === undefined || rules.returns !== 'counted') return cursor.noteReturn(offset);
    const before = cursor.attemptsAt(offset);
    const { returns = 0, failures = 0 } = before ?? {};
    cursor.noteReturn(offset, {
      returns: returns + 1,
      failures,
      retryAt: 0,
      headers: mergeReturnHeaders(cursor, offset, headers),
    });
  }

  /** Holds a message that has been taken from the backlog until its delivery time. */
  postpone(offset: number, until: number, slice: TimeSlice): void {
    this.#waiting.add(offset, until);
    slice.wakeAt(until);
  }

  /** Makes the messages whose delay is over ready again. */
  run(slice: TimeSlice, dispatcher: Dispatcher): void {
    if (this.#waiting.size === 0) return;
    for (const offset of this.#waiting.takeDue(slice.now, RETRIES_PER_TURN)) {
      this.#backlog.restore(offset);
      dispatcher.release?.(offset);
    }
    slice.wakeAt(this.#waiting.nextTime());
  }

  /** Ends a message's wait without making the message ready. Returns whether the message was waiting. */
  forget(offset: number): boolean {
    return this.#waiting.delete(offset);
  }

  waitingOffsets(): number[] {
    return this.#waiting.offsets();
  }
}

function delayFor(retry: RetryDelay | undefined, isFailure: boolean, failures: number): number {
  if (retry === undefined || !(isFailure ? retry.afterFailure : retry.afterReturn)) return 0;
  return Math.min(retry.minMs * Math.max(1, failures), retry.maxMs);
}
