// Rebuilds a damaged block. A placeholder stands for each lost message, so that the other messages keep their offsets.
import type { OffsetRun } from '../../storage/index/run-page.ts';
import type { Log } from '../../storage/log/log.ts';
import { MESSAGE_HEADER_SIZE, putMessage, recordSize } from '../../storage/log/records.ts';
import { BlockBuilder } from './block-builder.ts';
import { BlockScan, type FoundMessage } from './block-scan.ts';
import type { ScannedExtent } from './journal-scan.ts';

const PLACEHOLDER = Buffer.alloc(MESSAGE_HEADER_SIZE);
putMessage(PLACEHOLDER, 0, PLACEHOLDER.length, 0, {
  storedSize: 0,
  flags: 0,
  span: 1,
  arrivedAt: 0,
  writeTo: () => {},
});

export const isPlaceholder = (bytes: Buffer, at: number): boolean =>
  recordSize(bytes, at) === MESSAGE_HEADER_SIZE;

export class RepairedBlock {
  /** Sound messages that a log may need, but whose offsets could not be determined. */
  readonly unplaced: FoundMessage[] = [];
  readonly #builder = new BlockBuilder();

  get bytes(): Buffer {
    return this.#builder.bytes;
  }

  add({ record, span }: FoundMessage, logIds: readonly number[]): void {
    if (logIds.length === 0) return;
    if (record === undefined) return this.addPlaceholders(span, logIds);
    this.#builder.addMessage(record, 0, logIds);
  }

  /** Adds a record for each offset, since a record must not reach from one run into another. */
  addPlaceholders(count: number, logIds: readonly number[]): void {
    for (; count > 0; count--) this.#builder.addMessage(PLACEHOLDER, 0, logIds);
  }
}

/** Repairs a block that a checkpoint describes. `runs` are each log's runs in that block. */
export function repairIndexedBlock(
  pieces: readonly ScannedExtent[],
  runs: ReadonlyMap<Log, OffsetRun[]>,
): RepairedBlock {
  const read = (usesOutlines: boolean): BlockScan => {
    const blockScan = new BlockScan(true);
    for (const piece of pieces) blockScan.add(piece, usesOutlines);
    return blockScan;
  };
  const outlined = read(true);
  const isProven =
    outlined.sequences.length === 1 &&
    [...runs].every(([log, own]) => own.every((run) => agreesWith(run, log, outlined.sequences[0])));
  const { sequences, withoutSet } = isProven ? outlined : read(false);
  const [head, ...later] = sequences;
  const tail = later.at(-1) ?? [];

  // The first sequence is counted from the block's start. The last is counted back from the block's end, for each log
  // whose last offset in the block is known.
  const block = new RepairedBlock();
  const placed = new Set<number>();
  for (const message of head) block.add(message, message.logIds);
  for (const [log, own] of runs) {
    const last = own.reduce((one, other) => (other.skip > one.skip ? other : one));
    const missing = last.skip + last.count - countIn(head, log);
    const inTail = countIn(tail, log);
    const takesTail = inTail <= missing && endsBlock(last, log);
    if (takesTail || missing <= 0) placed.add(log.id);
    if (missing > 0) block.addPlaceholders(takesTail ? missing - inTail : missing, [log.id]);
  }
  const isPlaced = (id: number): boolean => placed.has(id);
  for (const message of tail) block.add(message, message.logIds.filter(isPlaced));

  const needing = new Set(Array.from(runs.keys(), ({ id }) => id));
  for (const sequence of later) {
    const isWanted = (id: number): boolean => needing.has(id) && (sequence !== tail || !isPlaced(id));
    for (const message of sequence) if (message.logIds.some(isWanted)) block.unplaced.push(message);
  }
  block.unplaced.push(...withoutSet);
  return block;
}

function countIn(sequence: readonly FoundMessage[], { id }: Log): number {
  return sequence.reduce((count, { logIds, span }) => count + (logIds.includes(id) ? span : 0), 0);
}

/** Whether the log can have had no later message in the run's block. */
function endsBlock({ first, count }: OffsetRun, log: Log): boolean {
  return first + count === (log.index.runs.atOrAfter(first + count)?.first ?? log.end);
}

/** Whether the records that the run would be given add up to the run's count and size. */
function agreesWith(run: OffsetRun, { id }: Log, sequence: readonly FoundMessage[]): boolean {
  let [index, count, bytes] = [0, 0, 0];
  for (const { logIds, span, size } of sequence) {
    if (!logIds.includes(id)) continue;
    if (index >= run.skip && index < run.skip + run.count) {
      count += span;
      bytes += size;
    }
    index += span;
  }
  return count === run.count && bytes === run.bytes;
}
