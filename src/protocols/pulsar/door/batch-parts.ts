import type { Cursor } from '../../../storage/log/cursor.ts';
import { MAX_SPAN } from '../../../storage/log/records.ts';
import { OffsetSet } from '../../../support/collections/offset-set.ts';

/** Past this, a subscription forgets its clients, and doubts every batch that they may have had. */
const MOST_CLIENTS = 10_000;

const BY_CURSOR = new WeakMap<Cursor, BatchParts>();

/**
 * Decides when, on Key_Shared, part of a batch may go under the batch's own id, so that its messages have the ids of their
 * receipts. An ack of that id says only "all that you sent me", and may come late, even after a reconnection. So a client
 * gets under one id only messages that were in every earlier part which it got under that id.
 */
export class BatchParts {
  readonly #cursor: Cursor;
  /** By client, the latest part of each batch. */
  readonly #parts = new Map<string, OffsetSet>();
  /** Parts below this offset may have been sent that `#parts` lacks, as before a restart. */
  #unknownBelow: number;
  #sentBelow = 0;

  private constructor(cursor: Cursor) {
    this.#cursor = cursor;
    // A client may also repeat its ack of a part that is settled.
    this.#unknownBelow = Math.max(cursor.redeliveriesEnd, cursor.unacked.horizon);
  }

  static of(cursor: Cursor): BatchParts {
    let parts = BY_CURSOR.get(cursor);
    if (parts === undefined) BY_CURSOR.set(cursor, (parts = new BatchParts(cursor)));
    return parts;
  }

  /** Whether every part of this batch that any client may still ack is on record. */
  knowsAllOf(start: number, end: number): boolean {
    const held = this.#cursor.heldBeforeSeek;
    return start >= this.#unknownBelow && (held === undefined || end <= held.from || start >= held.to);
  }

  /** Records the offsets as the client's part of the batch `[start, end)`, or returns false if they may not have its id. */
  claim(client: string, start: number, end: number, offsets: readonly number[]): boolean {
    const sent = this.#parts.get(client) ?? this.#add(client);
    if (sent.next(start) < end && !offsets.every((offset) => sent.has(offset))) return false;
    sent.deleteRange(start, end);
    sent.deleteRange(0, this.#settledBelow());
    for (const offset of offsets) sent.add(offset);
    this.#sentBelow = Math.max(this.#sentBelow, end);
    return true;
  }

  /** Leaves only those of a batch's offsets that any ack of the batch's id by this client covers. */
  keepPartOf(client: string, offsets: OffsetSet): void {
    offsets.keepOnly(this.#parts.get(client) ?? new OffsetSet(), Infinity);
  }

  #settledBelow(): number {
    return Math.max(0, this.#cursor.unacked.first() - MAX_SPAN);
  }

  #add(client: string): OffsetSet {
    const parts = this.#parts;
    const settledBelow = this.#settledBelow();
    for (const [each, sent] of parts) if (sent.previous(Infinity) < settledBelow) parts.delete(each);
    if (parts.size >= MOST_CLIENTS) {
      parts.clear();
      this.#unknownBelow = Math.max(this.#unknownBelow, this.#sentBelow);
    }
    const sent = new OffsetSet();
    parts.set(client, sent);
    return sent;
  }
}
