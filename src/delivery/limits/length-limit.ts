import type { Message } from '../../message/message.ts';
import { NONE } from '../../support/collections/offset-set.ts';
import type { Backlog } from '../backlog.ts';
import type { Consumer } from '../consumer.ts';
import type { Discards } from '../discards.ts';
import type { Index, Indexer } from '../indexes/indexer.ts';
import type { Rules } from '../rules.ts';
import type { TimeSlice } from '../time-slice.ts';

/** The default size of the largest message. With this much room for certain, writers need not wait for the exact size. */
const AMPLE_ROOM_BYTES = 16 << 20;
/** How many messages a consumer without a prefetch limit is expected to take at once. */
const LARGEST_CREDIT = 2000;

/** How many messages the consumers would take right now. */
export function creditOf(consumers: Iterable<Consumer>, { singleActive }: Rules): number {
  let credit = 0;
  for (const consumer of consumers) {
    const { prefetch, unacked, recipient } = consumer;
    if (consumer.hasRoom())
      credit += Math.min(prefetch - unacked, recipient.sharedRoom?.() ?? Infinity, LARGEST_CREDIT);
    if (singleActive !== undefined) break;
  }
  return credit;
}

/** The total size of the ready messages' bodies. */
class BodyBytes implements Index {
  total = 0;

  add(_offset: number, message: Message): void {
    this.total += message.bodySize;
  }

  remove(_offset: number, message: Message): void {
    this.total -= message.bodySize;
  }

  clear(): void {
    this.total = 0;
  }
}

/**
 * Holds a backlog to its maximum length and size, by dropping its head or by refusing new messages.
 *
 * After a restart, or under a new policy, the size is not known until the waiting messages have been read. A guess
 * would either break the limit or lose a message that had room, so writers wait while the answer is in doubt.
 */
export class LengthLimit {
  readonly #backlog: Backlog;
  readonly #discards: Discards;
  readonly #bytes = new BodyBytes();
  #bytesIndexer: Indexer | undefined;
  #isMeasured = true;
  #mayHoldWriters = true;

  constructor(backlog: Backlog, discards: Discards) {
    this.#backlog = backlog;
    this.#discards = discards;
  }

  /** Applies the backlog's current rules, and keeps the size measured so far. */
  renew(): void {
    const backlog = this.#backlog;
    if (backlog.rules.maxBytes === Infinity) this.close();
    else if (this.#bytesIndexer === undefined) {
      this.#bytesIndexer = backlog.addIndex(this.#bytes);
      this.#isMeasured = false;
    }
    this.#review();
  }

  close(): void {
    this.#backlog.removeIndex(this.#bytesIndexer);
    this.#bytesIndexer = undefined;
    this.#bytes.clear();
    this.#review();
  }

  /** After a read error the backlog may never be measured, so writers must stop waiting for the size. */
  noteReadError(): void {
    this.#mayHoldWriters = false;
    this.#review();
  }

  /**
   * Whether the message fits. `extra` counts messages that take room though they are not ready, and `leaving` says how
   * many ready messages consumers are about to take.
   */
  hasRoomFor(message: Message, extra: number, leaving: () => number): boolean {
    const { log, rules, size } = this.#backlog;
    this.#bytesIndexer?.advance(log.end);
    if (!this.#isMeasured) this.#review(message.bodySize);
    // A writer that could not wait for the size, such as a transaction's commit, is judged by an upper bound.
    const bytes = this.#isMeasured ? this.#bytes.total : log.index.bytes;
    const fits = (share: number): boolean =>
      size * share + extra < rules.maxLength && bytes * share + message.bodySize <= rules.maxBytes;
    return fits(1) || (size > 0 && fits(Math.max(0, size - leaving()) / size));
  }

  /** Whether one more message would fit even if consumers took none, and `extra` messages became ready again. */
  isSureToKeep(message: Message, extra: number): boolean {
    const { log, rules, size } = this.#backlog;
    this.#bytesIndexer?.advance(log.end);
    // The index has only the ready messages, so the size as stored stands in while there are others.
    const isKnown = extra === 0 && (this.#bytesIndexer?.frontier ?? log.end) >= log.end;
    const bytes = isKnown ? this.#bytes.total : log.index.bytes;
    return size + extra < rules.maxLength && bytes + message.bodySize <= rules.maxBytes;
  }

  /** Run this after consumers have taken what they can. `nextToDrop` gives `NONE` while the next message is unknown. */
  run(slice: TimeSlice, extra: number, nextToDrop: () => number): void {
    const backlog = this.#backlog;
    const { log, rules } = backlog;
    slice.note(this.#bytesIndexer?.advance(log.end) ?? true);
    if (!this.#isMeasured) this.#review();
    if (rules.refusesOverflow) return;
    while (backlog.size + extra > rules.maxLength || this.#bytes.total > rules.maxBytes) {
      const offset = nextToDrop();
      const message = offset !== NONE && slice.mayWrite() ? backlog.reader.read(offset) : undefined;
      if (message === undefined) return;
      slice.spend(message);
      this.#discards.take(offset, message, 'maxlen', slice.now);
    }
  }

  /** Holds writers while the limit lies between the bodies measured so far and all the bytes that the log stores. */
  #review(arrivingBytes = 0): void {
    const { log, rules } = this.#backlog;
    const { end } = log;
    this.#isMeasured ||= (this.#bytesIndexer?.frontier ?? end) >= end;
    const isInDoubt =
      !this.#isMeasured &&
      this.#bytes.total <= rules.maxBytes &&
      log.index.bytes + arrivingBytes + AMPLE_ROOM_BYTES > rules.maxBytes;
    log.store.context.holdWriters(this, isInDoubt && rules.refusesOverflow === true && this.#mayHoldWriters);
  }
}
