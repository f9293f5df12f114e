import type Long from 'long';
import { NONE, OffsetSet } from '../support/offset-set.ts';
import { intersect, isUnacked } from '../message/pulsar/ack-sets.ts';

/**
 * The messages that one consumer has been sent and has not settled, and the entries that they went in. An entry's
 * id is the offset at which it begins, so an ack of it settles only what this consumer was sent.
 */
export class Holdings {
  readonly #offsets = new OffsetSet();
  readonly #entryStarts = new OffsetSet();
  /** The last offset of each entry. */
  readonly #entryEnds = new OffsetSet();
  /** For an encrypted batch, which has one offset: the messages in it that are still unacked. */
  readonly #unackedWithin = new Map<number, readonly Long[]>();

  addOffset(offset: number): void {
    this.#offsets.add(offset);
  }

  addEntry(from: number, to: number): void {
    this.#entryStarts.add(from);
    this.#entryEnds.add(to - 1);
  }

  /** The offset after an entry that it holds. */
  endOf(entry: number): number | undefined {
    return this.#entryStarts.has(entry) ? this.#entryEnds.next(entry) + 1 : undefined;
  }

  /** Lets go of the entry's messages, but for those that the ack set has as unacked. */
  takeEntry(entry: number, end: number, ackSet: readonly Long[], visit: (offset: number) => void): void {
    if (end === entry + 1 && ackSet.length > 0) {
      const remaining = intersect(this.#unackedWithin.get(entry) ?? ackSet, ackSet);
      this.#unackedWithin.set(entry, remaining);
      if (remaining.some((word) => !word.isZero())) return;
      ackSet = remaining;
    }
    let isLeft = false;
    for (let offset = entry; offset < end; offset++) {
      if (isUnacked(ackSet, offset - entry)) isLeft ||= this.#offsets.has(offset);
      else if (this.#offsets.delete(offset)) visit(offset);
    }
    if (isLeft) return;
    this.#entryStarts.delete(entry);
    this.#entryEnds.delete(end - 1);
    if (this.#unackedWithin.size > 0) this.#unackedWithin.delete(entry);
  }

  /** Lets go of every entry that begins below an offset. */
  takeBelow(below: number, visit: (offset: number) => void): void {
    for (let entry; (entry = this.#entryStarts.first()) < below && entry !== NONE;) {
      this.takeEntry(entry, this.#entryEnds.first() + 1, [], visit);
    }
  }
}
