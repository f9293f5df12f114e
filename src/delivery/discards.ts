import type { Message } from '../message/message.ts';
import { LOOK_FOR_ROOM_EVERY_MS } from '../storage/disk-space.ts';
import type { Receipt } from '../storage/log/destination.ts';
import { MessageMover } from '../storage/log/message-mover.ts';
import { OffsetSet } from '../support/collections/offset-set.ts';
import type { Backlog } from './backlog.ts';
import { DeferredDiscards, type Discarded } from './deferred-discards.ts';
import { withReturnHeaders } from './return-headers.ts';
import type { DiscardReason } from './rules.ts';
import type { TimeSlice } from './time-slice.ts';

/**
 * Handles a message that leaves unacked, and adds any copy that is written to the receipt. Returns false if the message
 * must not be lost and has nowhere to go yet, or if the disk has no room for copies.
 */
export type Discard = (message: Message, reason: DiscardReason, receipt: Receipt) => boolean;

const RETRY_MS = 1000;
const RETRY_MS_PER_MESSAGE = 0.1;

interface Leaving extends Discarded {
  /** An earlier attempt found nowhere for the message to go. */
  readonly wasRefused: boolean;
}

/** Dead-letters or drops a subscription's messages. A message is acked only once its copy, if any, cannot be lost. */
export class Discards {
  readonly #backlog: Backlog;
  readonly #discard: Discard;
  /** Made at the first discard, which most subscriptions never have. */
  #mover: MessageMover | undefined;
  #unread: Leaving[] = [];
  #refused: Leaving[] = [];
  #retryAt = Infinity;
  /** Set only while some messages wait for disk space. */
  #deferred: DeferredDiscards | undefined;
  /** The offsets of all unread, refused and deferred messages, and of messages whose copy is not durable yet. */
  readonly #leaving = new OffsetSet();

  constructor(backlog: Backlog, discard: Discard) {
    this.#backlog = backlog;
    this.#discard = discard;
  }

  get size(): number {
    return this.#leaving.size;
  }

  get refused(): number {
    return this.#refused.length + (this.#deferred?.size ?? 0);
  }

  get nextTime(): number {
    return Math.min(this.#retryAt, this.#deferred?.lookForRoomAt ?? Infinity);
  }

  has(offset: number): boolean {
    return this.#leaving.has(offset);
  }

  hasAny(from: number, to: number): boolean {
    return this.#leaving.next(from) < to;
  }

  /** Discards a ready message that the caller has read. */
  take(offset: number, message: Message, reason: DiscardReason, now: number): void {
    this.#backlog.take(offset, message);
    this.#send(offset, message, reason, now);
  }

  /** Discards a message that is not in the backlog. A later `run` reads it. */
  add(offset: number, reason: DiscardReason): void {
    this.#leaving.add(offset);
    this.#unread.push({ offset, reason, wasRefused: false });
  }

  run(slice: TimeSlice): void {
    if (slice.now >= this.#retryAt) {
      this.#unread = [...this.#refused, ...this.#unread];
      this.#refused = [];
      this.#retryAt = Infinity;
    }
    if (this.#deferred !== undefined) this.#runDeferred(this.#deferred, slice);
    if (this.#unread.length === 0) return;
    let done = 0;
    for (const { offset, reason } of this.#unread) {
      if (!slice.mayWrite()) break;
      if (this.#backlog.cursor.unacked.has(offset)) {
        const message = this.#backlog.readWhole(offset);
        if (message === undefined) break;
        slice.spend(message);
        this.#send(offset, message, reason, slice.now);
      } else this.#leaving.delete(offset);
      done++;
    }
    this.#unread.splice(0, done);
  }

  /** Drops the messages that have nowhere to go, and returns their count. */
  purge(end: number): number {
    const isPurged = ({ offset, wasRefused }: Leaving): boolean => wasRefused === true && offset < end;
    const refused = [...this.#refused.filter(({ offset }) => offset < end), ...this.#unread.filter(isPurged)];
    this.#refused = this.#refused.filter(({ offset }) => offset >= end);
    this.#unread = this.#unread.filter((each) => !isPurged(each));
    // Deferred discards cannot be taken out one by one, so all stay if any must.
    const deferred = [...(this.#deferred ?? [])].every((offset) => offset < end) ? this.#deferred : undefined;
    if (deferred !== undefined) this.#deferred = undefined;
    for (const { offset } of refused) this.#ack(offset);
    for (const offset of deferred ?? []) this.#ack(offset);
    return refused.length + (deferred?.size ?? 0);
  }

  #hasRoom(): boolean {
    return this.#backlog.log.store.context.hasRoomForCopies;
  }

  #send(offset: number, message: Message, reason: DiscardReason, now: number): void {
    // The message must not overtake deferred messages. With no room it cannot be copied anyway, and may need no copy.
    if (this.#deferred !== undefined && this.#hasRoom()) this.#defer(offset, reason, now);
    else this.#offer(offset, message, reason, now);
  }

  #offer(offset: number, message: Message, reason: DiscardReason, now: number): void {
    const mover = this.#mover ?? this.#createMover();
    const marked = withReturnHeaders(message, this.#backlog.cursor.attemptsAt(offset));
    if (this.#discard(marked, reason, mover.receipt)) {
      if (!mover.finish(offset)) this.#leaving.add(offset);
    } else if (this.#hasRoom()) {
      this.#leaving.add(offset);
      this.#refused.push({ offset, reason, wasRefused: true });
      // A retry takes longer the more messages were refused, so each refusal puts the retry off a little.
      this.#retryAt = this.#refused.length === 1 ? now + RETRY_MS : this.#retryAt + RETRY_MS_PER_MESSAGE;
    } else this.#defer(offset, reason, now);
  }

  #defer(offset: number, reason: DiscardReason, now: number): void {
    this.#leaving.add(offset);
    (this.#deferred ??= new DeferredDiscards()).add(offset, reason, now);
  }

  #runDeferred(deferred: DeferredDiscards, slice: TimeSlice): void {
    deferred.lookForRoomAt = slice.now + LOOK_FOR_ROOM_EVERY_MS;
    for (let next; (next = deferred.oldest()) !== undefined; deferred.delete(next)) {
      if (!this.#hasRoom() || !slice.mayWrite()) return;
      if (this.#backlog.cursor.unacked.has(next.offset)) {
        const message = this.#backlog.readWhole(next.offset);
        if (message === undefined) return;
        slice.spend(message);
        this.#offer(next.offset, message, next.reason, slice.now);
      } else this.#leaving.delete(next.offset);
    }
    this.#deferred = undefined;
  }

  #createMover(): MessageMover {
    return (this.#mover = new MessageMover(this.#backlog.log, (offset) => this.#ack(offset)));
  }

  #ack(offset: number): void {
    this.#leaving.delete(offset);
    this.#backlog.cursor.ack(offset);
  }
}
