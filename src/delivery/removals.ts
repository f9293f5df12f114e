import type { Message } from '../message/message.ts';
import { OffsetSet } from '../support/collections/offset-set.ts';
import type { Backlog } from './backlog.ts';
import type { Discards } from './discards.ts';
import type { Dispatcher } from './dispatchers/dispatcher.ts';
import type { Requeues } from './requeues.ts';
import type { Traffic } from './traffic.ts';

/** A message that `retention` removes was still wanted, so it counts as missed. */
type RemovalCause = 'retention' | 'ack' | 'commit';

/** What removals need of their subscription. */
interface RemovalHost {
  /** How many messages consumers hold in all. */
  readonly unacked: number;
  readonly isClosed: boolean;
  readonly dispatcher: Dispatcher;
  runSoon(): void;
}

/**
 * Takes messages from a subscription in whatever state they are, on behalf of retention, compaction, a purge, a sweep,
 * a transaction, or an ack from a consumer that does not hold them. A removed message blocks nothing, even if its
 * consumer never answers.
 */
export class Removals {
  readonly #host: RemovalHost;
  readonly #backlog: Backlog;
  readonly #requeues: Requeues;
  readonly #discards: Discards;
  readonly #traffic: Traffic;
  /** Offsets taken from the backlog for a caller that will either remove them or put them back. */
  readonly #withdrawn = new OffsetSet();
  /** Offsets that were removed while a consumer held them, and that the consumer has not settled. */
  readonly #unanswered = new OffsetSet();
  /** The unanswered offsets that a transaction's commit removed. */
  #committed: OffsetSet | undefined;

  constructor(host: RemovalHost, backlog: Backlog, requeues: Requeues, discards: Discards, traffic: Traffic) {
    this.#host = host;
    this.#backlog = backlog;
    this.#requeues = requeues;
    this.#discards = discards;
    this.#traffic = traffic;
    if (backlog.pendingAcks !== undefined) this.holdBack(backlog.pendingAcks);
  }

  /** How many of the messages that consumers hold have been removed. */
  get unanswered(): number {
    return this.#unanswered.size;
  }

  get withdrawn(): number {
    return this.#withdrawn.size;
  }

  /** Acks a message, or a range of messages. */
  skip(from: number, to = from + 1): void {
    this.#remove(from, to, 'ack');
  }

  skipBelow(offset: number): void {
    this.#remove(0, offset, 'ack');
  }

  /** Retention or a limit on the backlog is taking every message below `offset`. A message that a consumer goes on to ack is not missed. */
  loseBelow(offset: number): void {
    this.#remove(0, offset, 'retention');
  }

  /** The log has stopped keeping these messages, and so may be unable to read them. They do not count as missed. */
  forgetAll(offsets: OffsetSet): void {
    const { cursor } = this.#backlog;
    for (const offset of cursor.unacked.among(this.#backlog.dropAll(offsets))) this.#release(offset, 'ack');
    cursor.forgetAll(offsets);
    this.#host.runSoon();
  }

  /** Passes over those of the messages that are ready. They stay unacked until a consumer acks a message near them. */
  hide(offsets: OffsetSet): void {
    this.#backlog.hide(offsets);
    this.#host.runSoon();
  }

  /** Drops every message that no consumer holds, and returns their count. */
  purge(end = this.#backlog.log.end): number {
    const backlog = this.#backlog;
    const before = backlog.size;
    for (const [from, to] of backlog.ranges())
      if (from < end) backlog.cursor.ackRange(from, Math.min(to, end));
    backlog.dropBelow(end);
    const ready = before - backlog.size;
    const waiting = this.#requeues.waitingOffsets().filter((offset) => offset < end);
    for (const offset of waiting) this.skip(offset);
    return ready + waiting.length + this.#discards.purge(end);
  }

  /** Takes out a ready message, for a caller that will copy it elsewhere and `skip` it. Returns whether it was ready. */
  withdraw(offset: number, message: Message): boolean {
    if (this.#host.isClosed || !this.#backlog.has(offset)) return false;
    this.#backlog.take(offset, message);
    this.#withdrawn.add(offset);
    this.#host.runSoon();
    return true;
  }

  /** Undoes `withdraw`, unless the message has been removed. */
  putBack(offset: number): void {
    if (this.#host.isClosed || !this.#withdrawn.delete(offset)) return;
    this.#backlog.restore(offset);
    this.#host.dispatcher.release?.(offset);
    this.#host.runSoon();
  }

  /** Whether any of these messages is withdrawn or being discarded, so that a transaction may not ack it as well. */
  isAnyLeaving(from: number, to: number): boolean {
    return this.#withdrawn.next(from) < to || this.#discards.hasAny(from, to);
  }

  /** Whether a transaction, open or committed, has acked a message that a consumer holds. */
  isAckedInTransaction(offset: number): boolean {
    return this.#backlog.pendingAcks?.has(offset) === true || this.#committed?.has(offset) === true;
  }

  /** A transaction has acked these messages. They go to no consumer meanwhile, and any keys that they hold stay locked. */
  holdBack(offsets: OffsetSet): void {
    this.#withdrawn.addAll(this.#backlog.takeAll(this.#backlog.cursor.unacked.among(offsets)));
    if (this.#requeues.waiting === 0) return;
    for (const offset of offsets) if (this.#requeues.forget(offset)) this.#withdrawn.add(offset);
  }

  /** Call when a consumer gives a message back. Returns true if the message is held back for an open transaction. */
  keepForTransaction(offset: number): boolean {
    if (!this.#backlog.pendingAcks?.has(offset)) return false;
    this.#withdrawn.add(offset);
    return true;
  }

  /** An abort counts as a failure where consumers compete, as in Pulsar. A message that a consumer still holds stays there. */
  endHoldingBack(offsets: OffsetSet, isCommitted: boolean): void {
    const { log, rules } = this.#backlog;
    if (isCommitted) {
      const { withdrawn } = this;
      for (const [from, to] of offsets.ranges()) this.#remove(from, to, 'commit');
      this.#backlog.ackHiddenBefore(offsets.previous(log.end));
      this.#traffic.ack += withdrawn - this.withdrawn;
      return;
    }
    const isFailure = rules.singleActive === undefined && rules.dispatch !== 'exclusive';
    const now = log.store.context.clock.now();
    for (const offset of offsets)
      if (this.#withdrawn.delete(offset)) this.#requeues.take(offset, isFailure, now, this.#host.dispatcher);
    this.#host.runSoon();
  }

  /** Call when a consumer settles a message. Returns true if the message had been removed, which leaves nothing to do. */
  noteAnswer(offset: number, isAck: boolean): boolean {
    if (!this.#unanswered.delete(offset)) return false;
    this.#committed?.delete(offset);
    this.#backlog.cursor.decideMissed(offset, !isAck);
    return true;
  }

  /**
   * Without reading, the indexes can drop only a prefix of the log. So a ready message in any other range stays in the
   * backlog, and is passed over when its turn comes.
   */
  #remove(from: number, below: number, cause: RemovalCause): void {
    const backlog = this.#backlog;
    const { cursor } = backlog;
    const to = Math.min(below, backlog.log.end);
    if (this.#host.isClosed || from >= to) return;
    const unansweredBefore = this.unanswered;
    const end = Math.min(to, backlog.horizon);
    let unfound = this.#host.unacked - this.unanswered + this.#requeues.waiting + this.#withdrawn.size;
    for (let at = from; unfound > 0 && (at = cursor.unacked.next(at)) < end; at++)
      if (!backlog.has(at) && this.#release(at, cause)) unfound--;
    if (from === 0) backlog.dropBelow(to);
    const removed = cursor.ackRange(from, to);
    if (cause === 'retention') cursor.noteMissed(removed - (this.unanswered - unansweredBefore));
    this.#host.runSoon();
  }

  /** Lets go of a message that is not ready. Returns false for a dead letter, whose key is free already. */
  #release(offset: number, cause: RemovalCause): boolean {
    if (!this.#withdrawn.delete(offset) && !this.#requeues.forget(offset)) {
      if (!this.#requeues.isHeld(offset)) return false;
      this.#unanswered.add(offset);
      if (cause === 'retention') this.#backlog.cursor.noteMissedUnlessAcked(offset);
      if (cause === 'commit') (this.#committed ??= new OffsetSet()).add(offset);
    }
    this.#host.dispatcher.release?.(offset);
    return true;
  }
}
