import { LRUCache } from 'lru-cache';
import { MessageViews, writeRecord } from '../../message/formats.ts';
import type { Message } from '../../message/message.ts';
import type { StorageContext } from '../../storage/context.ts';
import { MESSAGE_HEADER_SIZE } from '../../storage/log/records.ts';
import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import { OffsetSet } from '../../support/collections/offset-set.ts';
import type { Backlog } from '../backlog.ts';

/** The most messages, and below that the most bytes, in one batch. */
export const MOST_READ_AHEAD = 32_768;
const MOST_READ_AHEAD_BYTES = 16 << 20;
/** For all of a broker's batches together. */
const BUDGET_BYTES = 32 << 20;
/** Reading counts as scattered when this many loads in a row served, on average, fewer messages than this each. */
const LOADS_SAMPLED = 16;
const MESSAGES_PER_LOAD = 16;

/** The copies that one `ReadAhead` has made, and has still to make. */
class Batch {
  wanted = new OffsetSet();
  readonly places = new Map<number, number>();
  copies = new ByteWriter();
  readonly views = new MessageViews();
  readonly mostBytes: number;

  constructor(mostBytes: number) {
    this.mostBytes = mostBytes;
    this.copies.reserve(mostBytes);
  }

  add(offset: number, message: Message): void {
    const { buffer, length: at } = this.copies;
    if (at + MESSAGE_HEADER_SIZE + message.storedSize > buffer.length) return;
    writeRecord(this.copies, message);
    this.places.set(offset, at);
  }

  take(offset: number): Message {
    const at = this.places.get(offset)!;
    this.places.delete(offset);
    return this.views.read(this.copies.buffer, at);
  }

  forget(): void {
    this.wanted = new OffsetSet();
    this.places.clear();
    this.copies = new ByteWriter();
  }
}

/** Each broker's batches. The oldest batch is evicted to make room, and its owner reads those messages again. */
const budgets = new WeakMap<StorageContext, LRUCache<Batch, Batch>>();

function budgetOf(context: StorageContext): LRUCache<Batch, Batch> {
  let budget = budgets.get(context);
  if (budget === undefined) {
    budget = new LRUCache<Batch, Batch>({
      maxSize: BUDGET_BYTES,
      sizeCalculation: (batch) => batch.mostBytes,
      dispose: (batch) => batch.forget(),
    });
    budgets.set(context, budget);
  }
  return budget;
}

/**
 * Reads a backlog in an order that jumps about the log, as fair turns and deadlines do. Once reading costs about a
 * block for each message, it asks which offsets come next, and copies those messages out of each block that it loads.
 */
export class ReadAhead {
  readonly #backlog: Backlog;
  readonly #upcoming: (count: number) => Iterable<number>;
  #batch: Batch | undefined;
  #loads = 0;
  #served = 0;

  /** `upcoming` gives about `count` of the offsets that will be read next, in any order. */
  constructor(backlog: Backlog, upcoming: (count: number) => Iterable<number>) {
    this.#backlog = backlog;
    this.#upcoming = upcoming;
  }

  /** As `MessageReader.read`. */
  read(offset: number): Message | undefined {
    const { reader } = this.#backlog;
    const batch = this.#batch;
    if (batch?.places.has(offset)) return batch.take(offset);
    const message = reader.read(offset);
    if (message === undefined) return this.#noteLoad(offset);
    this.#served++;
    if (!batch?.wanted.delete(offset)) return message;
    this.#copyNeighbours(batch);
    return reader.read(offset);
  }

  /** Call this at the end of a time slice. The copies are kept while any message waits. */
  release(): void {
    const batch = this.#batch;
    if (batch === undefined) return;
    batch.views.clear();
    if (this.#backlog.size === 0 || batch.places.size + batch.wanted.size === 0) this.#endBatch();
  }

  #noteLoad(offset: number): undefined {
    if (this.#batch?.wanted.has(offset) || ++this.#loads < LOADS_SAMPLED) return;
    const isScattered = this.#served < LOADS_SAMPLED * MESSAGES_PER_LOAD;
    this.#loads = this.#served = 0;
    if (isScattered) this.#beginBatch();
  }

  #beginBatch(): void {
    this.#endBatch();
    const { index, store } = this.#backlog.log;
    const budget = budgetOf(store.context);
    const batch = new Batch(Math.min(MOST_READ_AHEAD_BYTES, Math.ceil(BUDGET_BYTES / (budget.size + 1))));
    const count = Math.min(MOST_READ_AHEAD, Math.ceil((batch.mostBytes * index.count) / index.bytes));
    for (const offset of this.#upcoming(count)) batch.wanted.add(offset);
    budget.set(batch, batch);
    this.#batch = batch;
  }

  #endBatch(): void {
    if (this.#batch !== undefined) budgetOf(this.#backlog.log.store.context).delete(this.#batch);
    this.#batch = undefined;
  }

  #copyNeighbours(batch: Batch): void {
    const { reader } = this.#backlog;
    const [from, to] = reader.atHand;
    for (let next; (next = batch.wanted.next(from)) < to;) {
      batch.wanted.delete(next);
      const message = this.#backlog.log.keeps(next) ? reader.read(next) : undefined;
      if (message?.span === 1) batch.add(next, message);
    }
  }
}
