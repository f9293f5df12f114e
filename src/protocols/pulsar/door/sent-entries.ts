import type Long from 'long';
import type { Chunk } from '../../../message/message.ts';
import { NONE, OffsetSet } from '../../../support/collections/offset-set.ts';
import { intersect, isUnacked } from '../format/ack-sets.ts';

const NO_ENTRIES: readonly number[] = [];

interface Members {
  /** `NONE` keeps the place of a message that has left the entry. */
  readonly offsets: readonly number[];
  /** Set if the messages have the indexes that they have in their stored batch, which is of this size. */
  readonly span: number | undefined;
}

interface HeldChunk extends Chunk {
  /** The entry of the same message's chunk that was sent just before this chunk. */
  readonly previous: number | undefined;
}

/**
 * The messages that one consumer has been sent and has not settled, and the entries that they went in. An entry's
 * id is the offset at which it begins, and an ack of the entry settles only what this consumer was sent.
 */
export class SentEntries {
  readonly #offsets = new OffsetSet();
  readonly #entryStarts = new OffsetSet();
  /** The last offset of each entry. */
  readonly #entryEnds = new OffsetSet();
  /** The ack set of each encrypted batch, which has only one offset for all its messages. */
  readonly #unackedWithin = new Map<number, readonly Long[]>();
  /** The offsets of each batch that was put together for this consumer. Such an entry ends just after its id. */
  readonly #members = new Map<number, Members>();
  readonly #chunks = new Map<number, HeldChunk>();
  /** By group, the entry of the latest chunk of each message whose last chunk has not been sent. */
  readonly #unfinished = new Map<string, number>();
  /** The messages that were sent alone, under another ledger, because their offset is the id of a batch. */
  #apart: OffsetSet | undefined;

  addApart(offset: number): void {
    (this.#apart ??= new OffsetSet()).add(offset);
  }

  /** Returns whether the consumer held the message. */
  takeApart(offset: number): boolean {
    return this.#apart?.delete(offset) === true;
  }

  addOffset(offset: number): void {
    this.#offsets.add(offset);
  }

  addEntry(from: number, to: number): void {
    this.#entryStarts.add(from);
    this.#entryEnds.add(to - 1);
  }

  /** For an entry whose offsets are not consecutive. */
  addMembers(entry: number, offsets: readonly number[], span?: number): void {
    this.#members.set(entry, { offsets, span });
  }

  addChunk(entry: number, chunk: Chunk): void {
    this.#chunks.set(entry, {
      ...chunk,
      previous: chunk.isFirst ? undefined : this.#unfinished.get(chunk.group),
    });
    if (chunk.isLast) this.#unfinished.delete(chunk.group);
    else this.#unfinished.set(chunk.group, entry);
  }

  /** A client may name a chunked message by its last chunk alone. Gives the entries of that message's other unsettled chunks. */
  chunksBefore(entry: number): readonly number[] {
    let chunk = this.#chunks.get(entry);
    if (!chunk?.isLast) return NO_ENTRIES;
    const entries: number[] = [];
    // A chunk that was sent again out of order has a later chunk as its `previous`, which must not make a loop.
    for (let at = entry; chunk?.previous !== undefined && chunk.previous < at; chunk = this.#chunks.get(at))
      if (this.#chunks.has((at = chunk.previous))) entries.push(at);
    return entries.reverse();
  }

  /** The offset after an entry, if the consumer holds the entry. */
  endOf(entry: number): number | undefined {
    return this.#entryStarts.has(entry) ? this.#entryEnds.next(entry) + 1 : undefined;
  }

  /** How many indexes an entry was sent with, or 0 if the consumer does not hold the entry. */
  sizeOf(entry: number): number {
    const members = this.#members.get(entry);
    return members?.span ?? members?.offsets.length ?? (this.endOf(entry) ?? entry) - entry;
  }

  /** Lets go of the entry's messages, except the messages that the ack set marks as unacked. */
  takeEntry(entry: number, end: number, ackSet: readonly Long[], visit: (offset: number) => void): void {
    const members = this.#members.size > 0 ? this.#members.get(entry) : undefined;
    const count = members?.offsets.length ?? end - entry;
    const isInPlace = members?.span !== undefined;
    if (count === 1 && !isInPlace && ackSet.length > 0) {
      const remaining = intersect(this.#unackedWithin.get(entry) ?? ackSet, ackSet);
      this.#unackedWithin.set(entry, remaining);
      if (remaining.some((word) => !word.isZero())) return;
      ackSet = remaining;
    }
    let isLeft = false;
    for (let index = 0; index < count; index++) {
      const offset = members?.offsets[index] ?? entry + index;
      if (offset === NONE) continue;
      if (isUnacked(ackSet, isInPlace ? offset - entry : index)) isLeft ||= this.#offsets.has(offset);
      else if (this.#offsets.delete(offset)) visit(offset);
    }
    if (isLeft) return this.#shorten(entry, end, 64 * ackSet.length);
    this.#entryStarts.delete(entry);
    this.#entryEnds.delete(end - 1);
    if (members !== undefined) this.#members.delete(entry);
    if (this.#unackedWithin.size > 0) this.#unackedWithin.delete(entry);
    if (this.#chunks.size > 0) this.#forgetChunk(entry);
  }

  /** Makes an entry stand for only the messages that are still held, so that the others can come again in new entries. */
  narrow(entry: number): void {
    const [end, size] = [this.endOf(entry), this.sizeOf(entry)];
    if (end === undefined || size === 1) return;
    const { offsets, span } = this.#members.get(entry) ?? {
      offsets: Array.from({ length: size }, (_, index) => entry + index),
      span: size,
    };
    const held = offsets.map((offset) => (offset !== NONE && this.#offsets.has(offset) ? offset : NONE));
    this.addMembers(entry, held, span);
    this.#entryEnds.delete(end - 1);
    this.#entryEnds.add(entry);
  }

  /** Lets go of every entry that begins below an offset. */
  takeBelow(below: number, visit: (offset: number) => void): void {
    for (let entry; (entry = this.#entryStarts.first()) < below && entry !== NONE;) {
      this.takeEntry(entry, this.#entryEnds.first() + 1, [], visit);
    }
  }

  takeAll(visit: (offset: number) => void): void {
    const apart = this.#apart ?? [];
    this.#apart = undefined;
    for (const offset of apart) visit(offset);
    this.takeBelow(NONE, visit);
  }

  /** The messages past an ack set's last word are settled, so the entry's next ack need not step through them. */
  #shorten(entry: number, end: number, count: number): void {
    const members = this.#members.get(entry);
    if (members !== undefined) {
      if (members.offsets.length > count)
        this.addMembers(entry, members.offsets.slice(0, count), members.span);
    } else if (end - entry > count) {
      this.#entryEnds.delete(end - 1);
      this.#entryEnds.add(entry + count - 1);
    }
  }

  #forgetChunk(entry: number): void {
    const group = this.#chunks.get(entry)?.group;
    this.#chunks.delete(entry);
    if (group !== undefined && this.#unfinished.get(group) === entry) this.#unfinished.delete(group);
  }
}
