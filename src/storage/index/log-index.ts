import { OffsetSet } from '../../support/collections/offset-set.ts';
import { partitionPoint } from '../../support/collections/search.ts';
import { TRANSIENT } from '../log/records.ts';
import { blocksOf, type Part, type PartBlock } from '../sealed/sealed-segment.ts';
import type { IndexEntry } from './index-entry.ts';
import type { OffsetRun } from './run-page.ts';
import { RunTable } from './run-table.ts';

/**
 * Where a log's messages are: the older messages in parts of sealed segments, and the newer in runs of the journal. An
 * entry is a run, a block of a part or, while the part's index is not in memory, the whole part.
 */
export class LogIndex {
  readonly runs = new RunTable();
  /** In the order of their offsets. Change them only through the methods here. */
  readonly parts: Part[] = [];
  /** The sealed messages that a restart drops. In the journal, each run's flags say that. */
  sealedTransients: OffsetSet | undefined = undefined;
  /** Any message below this offset is in a part. */
  sealedEnd = 0;
  #sealedBytes = 0;
  #sealedCount = 0;

  /** The stored size, which includes acked messages until they are reclaimed. */
  get bytes(): number {
    return this.#sealedBytes + this.runs.bytes;
  }

  get count(): number {
    return this.#sealedCount + this.runs.count;
  }

  /** The place in `parts` of the part that holds an offset, or else of the next part after the offset. */
  placeOf(offset: number): number {
    const { parts } = this;
    return partitionPoint(0, parts.length, (each) => parts[each].end <= offset);
  }

  partAtOrAfter(offset: number): Part | undefined {
    return this.parts.at(this.placeOf(offset));
  }

  /** The parts that have any offset in a range. */
  partsBetween(from: number, to: number): Part[] {
    return this.parts.slice(this.placeOf(from), this.placeOf(to - 1) + 1).filter(({ first }) => first < to);
  }

  /** The entry that holds an offset, or else the next entry after the offset. */
  atOrAfter(offset: number): IndexEntry | undefined {
    const part = this.partAtOrAfter(offset);
    if (part === undefined) return entryOf(this.runs.atOrAfter(offset));
    return blockAtOrAfter(part, offset) ?? part;
  }

  /** The first entry with a message that arrived at `time` or later. */
  since(time: number): IndexEntry | undefined {
    const { parts } = this;
    const part = parts.at(partitionPoint(0, parts.length, (each) => parts[each].time < time));
    if (part === undefined) return entryOf(this.runs.since(time));
    return entriesOf(part).find((block) => block.time >= time);
  }

  *[Symbol.iterator](): Generator<IndexEntry> {
    for (const part of this.parts) yield* entriesOf(part);
    for (const run of this.runs) yield entryOf(run)!;
  }

  addPart(part: Part): void {
    this.parts.splice(this.placeOf(part.first), 0, part);
    this.#sealedBytes += part.bytes;
    this.#sealedCount += part.count;
    this.sealedEnd = Math.max(this.sealedEnd, part.end);
  }

  /** Takes a part's first blocks out of the part, or the whole part out of the index. */
  shrinkPart(part: Part, { end, count, bytes }: Pick<IndexEntry, 'end' | 'count' | 'bytes'>): void {
    part.segment.isDirty = true;
    if (end >= part.end) this.parts.splice(this.placeOf(part.first), 1);
    this.#sealedBytes -= bytes;
    this.#sealedCount -= count;
    part.weight -= Math.floor((part.weight * bytes) / part.bytes);
    part.first = end;
    part.count -= count;
    part.bytes -= bytes;
  }

  /** Forgets the runs below an offset, now that a part has their messages. */
  dropRunsBelow(offset: number): void {
    for (const { first, count } of this.runs.takeBelow(offset, TRANSIENT))
      (this.sealedTransients ??= new OffsetSet()).addRange(first, first + count);
  }

  /** The ranges of offsets whose messages a restart drops from a classic queue. */
  *transientRanges(): Generator<[from: number, to: number]> {
    yield* this.sealedTransients?.ranges() ?? [];
    for (const { first, count, flags } of this.runs) if (flags & TRANSIENT) yield [first, first + count];
  }
}

/** The block that holds an offset, or else the next block. There is none until the part's index has been read. */
export function blockAtOrAfter(part: Part, offset: number): PartBlock | undefined {
  if (!part.isIndexed) return part;
  const { blocks } = part;
  const from = Math.max(offset, part.first);
  return blocks?.[partitionPoint(0, blocks.length, (each) => blocks[each].end <= from)];
}

function entriesOf(part: Part): readonly IndexEntry[] {
  return blocksOf(part)?.filter(({ end }) => end > part.first) ?? [part];
}

function entryOf(run: OffsetRun | undefined): IndexEntry | undefined {
  if (run === undefined) return undefined;
  const { first, count, bytes, flags, time } = run;
  return { first, end: first + count, count, bytes, flags, time };
}
