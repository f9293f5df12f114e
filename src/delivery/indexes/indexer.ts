import type { Message } from '../../message/message.ts';
import type { OffsetSet } from '../../support/collections/offset-set.ts';
import type { OpenEndedSet } from '../../support/collections/open-ended-set.ts';
import type { MessageReader } from '../reading/message-reader.ts';

/** Something known about a backlog's messages, kept as offsets beside the log. */
export interface Index {
  add(offset: number, message: Message): void;
  remove(offset: number, message: Message): void;
  clear(): void;
  /** Removes every offset below `offset`. An index without this method is rebuilt instead. */
  dropBelow?(offset: number): void;
  /** Removes offsets that were added, without their messages. An index without this method is rebuilt instead. */
  dropAll?(offsets: OffsetSet): void;
}

/** How many messages one `advance` reads, on top of those that arrived since the previous call. */
const MESSAGES_PER_TURN = 4096;

/**
 * Feeds an index by reading the log. New messages, requeued messages, a restart and a rebuild all take this path, so no
 * index is ever stored, and an index costs nothing to a queue that does not use it.
 */
export class Indexer {
  readonly index: Index;
  readonly reader: MessageReader;
  readonly #ready: OpenEndedSet;
  /** The ready messages that the index does not have yet. */
  #pending: OpenEndedSet;
  #previousEnd = Infinity;

  constructor(index: Index, ready: OpenEndedSet, reader: MessageReader) {
    this.index = index;
    this.reader = reader;
    this.#ready = ready;
    this.#pending = ready.clone();
  }

  /** The index has every ready message below this offset. */
  get frontier(): number {
    return this.#pending.first();
  }

  /** Reads toward `end`. Returns false if it yielded with work left. */
  advance(end: number): boolean {
    let allowance = MESSAGES_PER_TURN + Math.max(0, end - this.#previousEnd);
    this.#previousEnd = end;
    for (let offset = this.frontier, batchEnd = 0; offset < end; offset = this.frontier) {
      // A batch is indexed whole, so that each key's owner gets its part of the batch at once.
      if (allowance-- <= 0 && offset >= batchEnd) return false;
      const message = this.reader.read(offset);
      if (message === undefined) break;
      batchEnd = offset - message.index + message.span;
      this.#pending.delete(offset);
      this.index.add(offset, message);
    }
    return true;
  }

  /** Queues a ready offset that the index does not have, to be read and added. */
  offer(offset: number): void {
    this.#pending.add(offset);
  }

  withdraw(offset: number, message: Message): void {
    if (!this.#pending.delete(offset)) this.index.remove(offset, message);
  }

  dropBelow(offset: number): void {
    if (this.index.dropBelow === undefined) return this.rebuild();
    this.index.dropBelow(offset);
    this.#pending.deleteRange(0, offset);
  }

  /** The offsets must have been ready until now. */
  dropAll(offsets: OffsetSet): void {
    if (this.index.dropAll === undefined) return this.rebuild();
    const indexed = offsets.clone();
    indexed.deleteAll(this.#pending.among(offsets));
    if (indexed.size > 0) this.index.dropAll(indexed);
    this.#pending.deleteAll(offsets);
  }

  rebuild(): void {
    this.index.clear();
    this.#pending = this.#ready.clone();
  }
}
