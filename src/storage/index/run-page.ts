import { ByteReader } from '../../support/bytes/byte-reader.ts';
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

/** The base for a run that is not packed as a difference from its predecessor. */
const ORIGIN: OffsetRun = { first: 0, count: 0, block: 0, skip: 0, bytes: 0, flags: 0, time: 0 };

const scratch = new ByteWriter();

/**
 * Neighbouring runs, packed. Interleaved traffic makes a run of every message, so each run is kept as its difference
 * from the previous run, which mostly takes five bytes.
 */
export class RunPage {
  /** The offset after the page's last run, and that run's time. */
  readonly end: number;
  readonly time: number;
  readonly lowestBlock: number;
  readonly highestBlock: number;
  /** The totals of the runs, and the union of their flags. */
  readonly count: number = 0;
  readonly bytes: number = 0;
  readonly flags: number = 0;
  /** A string, because a `Buffer` object would take more memory than these few bytes. */
  readonly #packed: string;

  /** `runs` must not be empty. */
  constructor(runs: readonly OffsetRun[]) {
    let before = ORIGIN;
    this.lowestBlock = this.highestBlock = runs[0].block;
    scratch.length = 0;
    for (const run of runs) {
      pack(scratch, run, before);
      this.lowestBlock = Math.min(this.lowestBlock, run.block);
      this.highestBlock = Math.max(this.highestBlock, run.block);
      this.count += run.count;
      this.bytes += run.bytes;
      this.flags |= run.flags;
      before = run;
    }
    this.end = before.first + before.count;
    this.time = before.time;
    this.#packed = scratch.buffer.toString('latin1', 0, scratch.length);
  }

  /** The runs in order, up to and including the first that `isLast` accepts. */
  unpack(isLast?: (run: OffsetRun) => boolean): OffsetRun[] {
    // The page fits in `scratch`, since it was packed there.
    const reader = new ByteReader(scratch.buffer, 0, scratch.buffer.write(this.#packed, 'latin1'));
    const runs: OffsetRun[] = [];
    for (let run = ORIGIN; !reader.done;) {
      runs.push((run = unpack(reader, run)));
      if (isLast?.(run)) break;
    }
    return runs;
  }
}

function pack(writer: ByteWriter, run: OffsetRun, before: OffsetRun): void {
  const { first, count, block, skip, bytes, flags, time } = run;
  const isOnward = first === before.first + before.count && block >= before.block && time >= before.time;
  const isUsual = isOnward && skip === 0 && flags === before.flags;
  const base = isOnward ? before : ORIGIN;
  writer.varint(4 * count + 2 * Number(isOnward) + Number(isUsual));
  if (!isOnward) writer.varint(first);
  if (!isUsual) writer.varint(skip).varint(flags);
  writer.varint(block - base.block).varint(bytes);
  writer.varint(time - base.time);
}

function unpack(reader: ByteReader, before: OffsetRun): OffsetRun {
  const head = reader.varint();
  const isOnward = (head & 2) !== 0;
  const isUsual = (head & 1) !== 0;
  const base = isOnward ? before : ORIGIN;
  const first = isOnward ? before.first + before.count : reader.varint();
  const skip = isUsual ? 0 : reader.varint();
  const flags = isUsual ? before.flags : reader.varint();
  const block = base.block + reader.varint();
  const bytes = reader.varint();
  return { first, count: Math.floor(head / 4), block, skip, bytes, flags, time: base.time + reader.varint() };
}
