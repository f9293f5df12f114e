import { NO_BYTES } from '../../support/bytes/bytes.ts';
import { partitionPoint } from '../../support/collections/search.ts';
import { MalformedError, StorageError } from '../../support/errors.ts';
import type { RunInBlock } from '../index/index-entry.ts';
import { blockAtOrAfter } from '../index/log-index.ts';
import type { OffsetRun } from '../index/run-page.ts';
import type { Part, PartBlock, SealedSegment } from '../sealed/sealed-segment.ts';
import { type Block, RETIRED } from './block.ts';
import type { Log } from './log.ts';
import { MESSAGE_HEADER_SIZE, messageFlags, messageSpan, messageTime, recordSize } from './records.ts';

const NO_POSITIONS: readonly number[] = [];
const READ_AHEAD_RUNS = 6;
const LARGEST_READ_AHEAD_BYTES = 2 << 20;

/** Finds a log's messages by offset, reading ahead when they are asked for in order. */
export class LogReader {
  /** After a `seek`, the message's payload is `bytes[start, end)`, which is valid for the rest of the turn. */
  bytes: Buffer = NO_BYTES;
  #at = 0;

  readonly #log: Log;
  #block: Block | undefined;
  /** Set if `#block` is in a sealed segment. */
  #segment: SealedSegment | undefined;
  #partBlock: PartBlock | undefined;
  #positions: readonly number[] = NO_POSITIONS;
  // `#block` holds the offsets from `#from` to `#to`. An offset plus `#indexBias` is an index into `#positions`.
  #from = 0;
  #to = 0;
  #indexBias = 0;
  #batchFrom = 0;
  #batchTo = 0;
  #previousRunEnd = 0;
  #prefetchedTo = 0;
  #previousSealedEnd = -1;

  constructor(log: Log) {
    this.#log = log;
  }

  get start(): number {
    return this.#at + MESSAGE_HEADER_SIZE;
  }

  get end(): number {
    return this.#at + this.size;
  }

  /** The stored size, with the record's header. */
  get size(): number {
    return recordSize(this.bytes, this.#at);
  }

  get flags(): number {
    return messageFlags(this.bytes, this.#at);
  }

  get span(): number {
    return messageSpan(this.bytes, this.#at);
  }

  get arrivedAt(): number {
    return messageTime(this.bytes, this.#at);
  }

  /** Moves to an offset that the log keeps. Returns false if the offset's block needs a `load` first. */
  seek(offset: number): boolean {
    const isAtHand = offset >= this.#from && offset < this.#to && this.#block?.number !== RETIRED;
    if (!isAtHand && !this.#enterRunOf(offset)) return false;
    this.#at = this.#positions[offset + this.#indexBias];
    return true;
  }

  /** After a `seek`, the offsets around it that lie in the same block, and so can be read without a `load`. */
  get atHand(): [from: number, to: number] {
    const block = this.#partBlock;
    return block === undefined ? [this.#from, this.#to] : [block.first, block.end];
  }

  /** Compares the messages that two readers have sought: by arrival, and within a millisecond by place in the store. */
  isBefore(other: LogReader): boolean {
    const byArrival = this.arrivedAt - other.arrivedAt;
    const bySegment =
      (this.#segment?.order ?? this.#block!.number) - (other.#segment?.order ?? other.#block!.number);
    return (byArrival || bySegment || this.#block!.number - other.#block!.number || this.#at - other.#at) < 0;
  }

  /** The offset of the first message in the record that `seek(offset)` found. */
  firstOfRecord(offset: number): number {
    const { span } = this;
    if (span === 1) return offset;
    if (offset < this.#batchFrom || offset >= this.#batchTo) {
      const positions = this.#positions;
      const index = partitionPoint(0, offset + this.#indexBias, (each) => positions[each] < this.#at);
      this.#batchFrom = index - this.#indexBias;
      this.#batchTo = this.#batchFrom + span;
    }
    return this.#batchFrom;
  }

  /** Reads the block that `seek` missed, and holds it until `release`. After a rewrite, `seek` may miss again. */
  async load(offset: number): Promise<void> {
    const { index, store } = this.#log;
    if (offset < index.sealedEnd) return this.#loadSealed(this.#partOf(offset), offset);
    const number = this.#runOf(offset).block;
    try {
      this.#hold(await store.blocks.load(number));
    } catch (error) {
      if (offset >= index.sealedEnd && index.runs.atOrAfter(offset)?.block === number) throw error;
    }
  }

  /** Lets go of the block, so that an idle reader keeps nothing from being evicted. */
  release(): void {
    this.#block = this.#segment = this.#partBlock = undefined;
    this.bytes = NO_BYTES;
    this.#positions = NO_POSITIONS;
    this.#from = this.#to = 0;
  }

  async #loadSealed(part: Part, offset: number): Promise<void> {
    const { index, store } = this.#log;
    try {
      const partBlock = (await store.sealed.loadIndex(part)).find(({ end }) => end > offset)!;
      this.#hold(await store.sealed.load(part.segment, partBlock), part.segment, partBlock);
    } catch (error) {
      if (index.partAtOrAfter(offset) === part) throw error;
    }
  }

  #hold(block: Block, segment?: SealedSegment, partBlock?: PartBlock): void {
    this.release();
    this.#block = block;
    this.#segment = segment;
    this.#partBlock = partBlock;
  }

  #enterRunOf(offset: number): boolean {
    const log = this.#log;
    if (offset < log.index.sealedEnd) return this.#enterSealedRunOf(offset);
    const run = this.#runOf(offset);
    const isHeld = this.#block?.number === run.block && this.#segment === undefined;
    const block = isHeld ? this.#block : log.store.blocks.find(run.block);
    if (block === undefined) return false;
    this.#segment = this.#partBlock = undefined;
    this.#enter(block, block.positionsOf(log.id), run);
    if (run.first === this.#previousRunEnd) this.#readAhead(run);
    this.#previousRunEnd = this.#to;
    return true;
  }

  #enterSealedRunOf(offset: number): boolean {
    const { id, index, store } = this.#log;
    let partBlock = this.#partBlock;
    if (
      partBlock === undefined ||
      offset < partBlock.first ||
      offset >= partBlock.end ||
      this.#block!.number === RETIRED
    ) {
      const part = this.#partOf(offset);
      partBlock = blockAtOrAfter(part, offset);
      const found = partBlock && store.sealed.find(part.segment, partBlock);
      if (partBlock === undefined || found === undefined) return false;
      this.#hold(found, part.segment, partBlock);
    }
    const block = this.#block!;
    const positions = block.positionsOf(id);
    const run = runHolding(block.runsOf(id), offset);
    if (run === undefined) throw this.#notKept(offset);
    this.#enter(block, positions, run);
    const previousEnd = this.#previousSealedEnd;
    this.#previousSealedEnd = partBlock.end;
    const isNext =
      previousEnd >= 0 && previousEnd < partBlock.end && index.atOrAfter(previousEnd)?.end === partBlock.end;
    if (isNext) store.sealed.prefetch(index, partBlock.end);
    return true;
  }

  #enter(block: Block, positions: readonly number[], { first, count, skip }: RunInBlock): void {
    if (skip + count > positions.length) throw new MalformedError('a block lacks indexed messages');
    block.awaitsReader = false;
    this.#block = block;
    this.#positions = positions;
    this.bytes = block.bytes;
    this.#from = first;
    this.#to = first + count;
    this.#indexBias = skip - first;
  }

  #runOf(offset: number): OffsetRun {
    const log = this.#log;
    const run = offset < log.end ? log.index.runs.atOrAfter(offset) : undefined;
    if (run === undefined || run.first > offset) throw this.#notKept(offset);
    return run;
  }

  #partOf(offset: number): Part {
    const part = this.#log.index.partAtOrAfter(offset);
    if (part === undefined || part.first > offset) throw this.#notKept(offset);
    return part;
  }

  #notKept(offset: number): StorageError {
    return new StorageError(`log ${this.#log.id} does not keep offset ${offset}`);
  }

  #readAhead({ first, count }: OffsetRun): void {
    const { index, store } = this.#log;
    const limit = first + count * (1 + READ_AHEAD_RUNS);
    if (this.#prefetchedTo < first + count || this.#prefetchedTo > 2 * limit - first)
      this.#prefetchedTo = first + count;
    while (this.#prefetchedTo < limit) {
      const run = index.runs.atOrAfter(this.#prefetchedTo);
      if (run === undefined || run.bytes > LARGEST_READ_AHEAD_BYTES || !store.blocks.prefetch(run.block))
        return;
      this.#prefetchedTo = run.first + run.count;
    }
  }
}

function runHolding(runs: readonly RunInBlock[], offset: number): RunInBlock | undefined {
  const run = runs.at(
    partitionPoint(0, runs.length, (each) => runs[each].first + runs[each].count <= offset),
  );
  return run !== undefined && run.first <= offset ? run : undefined;
}
