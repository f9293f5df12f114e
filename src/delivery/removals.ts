import { OffsetSet } from '../support/collections/offset-set.ts';
import type { Backlog } from './backlog.ts';
import type { Requeues } from './requeues.ts';

/** A message that `retention` removes was still wanted, so it counts as missed. A message removed by an `ack` does not. */
export type RemovalCause = 'retention' | 'ack';

/**
 * Removes messages from a subscription in whatever state they are, on behalf of retention, compaction, a purge, a
 * sweep, or an ack from a consumer that does not hold them. A removed message blocks nothing, even if its consumer
 * never answers.
 */
export class Removals {
  readonly #backlog: Backlog;
  readonly #requeues: Requeues;
  readonly #releaseKey: (offset: number) => void;
  /** Offsets taken from the backlog for a caller that will either remove them or put them back. */
  readonly #withdrawn = new OffsetSet();
  /** Offsets that were removed while a consumer held them, and that the consumer has not settled. */
  readonly #unanswered = new OffsetSet();

  constructor(backlog: Backlog, requeues: Requeues, releaseKey: (offset: number) => void) {
    this.#backlog = backlog;
    this.#requeues = requeues;
    this.#releaseKey = releaseKey;
  }

  /** How many of the messages that consumers hold have been removed. */
  get unanswered(): number {
    return this.#unanswered.size;
  }

  get withdrawn(): number {
    return this.#withdrawn.size;
  }

  /**
   * `unacked` is how many messages consumers hold in all. Without reading, the indexes can drop only a prefix of the
   * log. So a ready message in any other range stays in the backlog, and is passed over when its turn comes.
   */
  remove(from: number, to: number, cause: RemovalCause, unacked: number): void {
    const backlog = this.#backlog;
    const { cursor } = backlog;
    const unansweredBefore = this.unanswered;
    const end = Math.min(to, backlog.horizon);
    let unfound = unacked - this.unanswered + this.#requeues.waiting + this.#withdrawn.size;
    for (let at = from; unfound > 0 && (at = cursor.unacked.next(at)) < end; at++)
      if (!backlog.has(at) && this.#release(at, cause)) unfound--;
    if (from === 0) backlog.dropBelow(to);
    const removed = cursor.ackRange(from, to);
    if (cause === 'retention') cursor.noteMissed(removed - (this.unanswered - unansweredBefore));
  }

  /** Removes messages that the log has stopped keeping, and so may be unable to read. */
  removeAll(offsets: OffsetSet): void {
    const { cursor } = this.#backlog;
    for (const offset of cursor.unacked.among(this.#backlog.dropAll(offsets))) this.#release(offset, 'ack');
    cursor.forgetAll(offsets);
  }

  noteWithdrawn(offset: number): void {
    this.#withdrawn.add(offset);
  }

  /** Withdraws those of the messages that are ready or waiting. */
  withdrawAll(offsets: OffsetSet): void {
    this.#withdrawn.addAll(this.#backlog.takeAll(this.#backlog.cursor.unacked.among(offsets)));
    if (this.#requeues.waiting === 0) return;
    for (const offset of offsets) if (this.#requeues.forget(offset)) this.#withdrawn.add(offset);
  }

  /** Returns whether the message was withdrawn, in which case the caller must find it a place. */
  endWithdrawal(offset: number): boolean {
    return this.#withdrawn.delete(offset);
  }

  /** Makes a withdrawn message ready again, unless it has been removed. */
  putBack(offset: number): void {
    if (!this.endWithdrawal(offset)) return;
    this.#backlog.restore(offset);
    this.#releaseKey(offset);
  }

  /** Call when a consumer settles a message. Returns true if the message had been removed, which leaves nothing to do. */
  noteAnswer(offset: number, isAck: boolean): boolean {
    if (!this.#unanswered.delete(offset)) return false;
    this.#backlog.cursor.decideMissed(offset, !isAck);
    return true;
  }

  /** Lets go of a message that is not ready. Returns false for a dead letter, whose key is free already. */
  #release(offset: number, cause: RemovalCause): boolean {
    if (!this.#withdrawn.delete(offset) && !this.#requeues.forget(offset)) {
      if (!this.#requeues.isHeld(offset)) return false;
      this.#unanswered.add(offset);
      if (cause === 'retention') this.#backlog.cursor.noteMissedUnlessAcked(offset);
    }
    this.#releaseKey(offset);
    return true;
  }
}
