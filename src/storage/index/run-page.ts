import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import type { RunInBlock } from './index-entry.ts';

/** Consecutive offsets of one log that lie in one of the journal's blocks, among whatever else the block holds. */
export interface OffsetRun extends RunInBlock {
  readonly block: number;
  readonly bytes: number;
  /** The union of the messages' flags. A run's messages are either all transient or all persistent. */
  readonly flags: number;
  /** When the run's last message arrived. */
  readonly time: number;
}

/**
 * Neighbouring runs, packed. Interleaved traffic makes a run of every message, so each run is kept as its difference
 * from the previous run, which mostly takes five bytes.
 */
export interface RunPage {
  /** A string, because a `Buffer` object would take more memory than these few bytes. */
  readonly packed: string;
  /** The offset after the page's last run, and that run's time. */
  readonly end: number;
  readonly time: number;
  readonly lowestBlock: number;
  readonly highestBlock: number;
  /** The totals of the runs, and the union of their flags. */
  readonly count: number;
  readonly bytes: number;
  readonly flags: number;
}

const [IS_USUAL, IS_ONWARD] = [1, 2];

/** Fills a page. A run that waited as an object until its page was full would outlive the young generation. */
export class RunPacker {
  runs = 0;
  readonly #writer = new ByteWriter();
  // The previous run.
  #end = 0;
  #block = 0;
  #time = 0;
  #flags = 0;
  // All the runs.
  #lowestBlock = 0;
  #highestBlock = 0;
  #count = 0;
  #bytes = 0;
  #allFlags = 0;

  add({ first, count, block, skip, bytes, flags, time }: OffsetRun): void {
    const writer = this.#writer;
    const isFirst = this.runs++ === 0;
    const isOnward = !isFirst && first === this.#end && block >= this.#block && time >= this.#time;
    const isUsual = isOnward && skip === 0 && flags === this.#flags;
    writer.varint(4 * count + (isOnward ? IS_ONWARD : 0) + (isUsual ? IS_USUAL : 0));
    if (!isOnward) writer.varint(first);
    if (!isUsual) writer.varint(skip).varint(flags);
    writer.varint(isOnward ? block - this.#block : block).varint(bytes);
    writer.varint(isOnward ? time - this.#time : time);
    this.#end = first + count;
    this.#block = block;
    this.#time = time;
    this.#flags = flags;
    if (isFirst || block < this.#lowestBlock) this.#lowestBlock = block;
    if (isFirst || block > this.#highestBlock) this.#highestBlock = block;
    this.#count += count;
    this.#bytes += bytes;
    this.#allFlags |= flags;
  }

  /** There must be a run. */
  toPage(): RunPage {
    return {
      packed: this.#writer.buffer.toString('latin1', 0, this.#writer.length),
      end: this.#end,
      time: this.#time,
      lowestBlock: this.#lowestBlock,
      highestBlock: this.#highestBlock,
      count: this.#count,
      bytes: this.#bytes,
      flags: this.#allFlags,
    };
  }

  clear(): void {
    this.runs = this.#writer.length = this.#count = this.#bytes = this.#allFlags = 0;
  }
}

const scratch = new RunPacker();

/** `runs` must not be empty. */
export function packRuns(runs: readonly OffsetRun[]): RunPage {
  scratch.clear();
  for (const run of runs) scratch.add(run);
  return scratch.toPage();
}

export function unpackRuns(page: RunPage): OffsetRun[] {
  const runs: OffsetRun[] = [];
  for (const cursor = new RunCursor([page]); cursor.next();) runs.push(copyOf(cursor));
  return runs;
}

export function copyOf({ first, count, block, skip, bytes, flags, time }: OffsetRun): OffsetRun {
  return { first, count, block, skip, bytes, flags, time };
}

/** Goes through the runs of some pages without making an object for each. It is the run that `next` last moved to. */
export class RunCursor implements OffsetRun {
  first = 0;
  count = 0;
  block = 0;
  skip = 0;
  bytes = 0;
  flags = 0;
  time = 0;
  readonly #pages: readonly RunPage[];
  #nextPage = 0;
  #packed = '';
  #at = 0;

  constructor(pages: readonly RunPage[]) {
    this.#pages = pages;
  }

  /** Returns false after the last run. */
  next(): boolean {
    if (this.#at === this.#packed.length) {
      if (this.#nextPage === this.#pages.length) return false;
      this.#packed = this.#pages[this.#nextPage++].packed;
      this.#at = 0;
    }
    const head = this.#varint();
    const isOnward = (head & IS_ONWARD) !== 0;
    this.first = isOnward ? this.first + this.count : this.#varint();
    this.count = Math.floor(head / 4);
    this.skip = head & IS_USUAL ? 0 : this.#varint();
    if (!(head & IS_USUAL)) this.flags = this.#varint();
    this.block = (isOnward ? this.block : 0) + this.#varint();
    this.bytes = this.#varint();
    this.time = (isOnward ? this.time : 0) + this.#varint();
    return true;
  }

  #varint(): number {
    let byte = this.#packed.charCodeAt(this.#at++);
    let value = byte & 0x7f;
    for (let weight = 0x80; byte > 0x7f; weight *= 0x80) {
      byte = this.#packed.charCodeAt(this.#at++);
      value += (byte & 0x7f) * weight;
    }
    return value;
  }
}
