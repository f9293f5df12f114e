// Finds what can be read in a sealed segment. Its blocks name their own logs and offsets, so no index is needed.
import type { RunInBlock } from '../../storage/index/index-entry.ts';
import { FILE_HEADER_SIZE } from '../../storage/journal/file/format.ts';
import type { Extent, JournalChunk } from '../../storage/journal/journal.ts';
import { Block } from '../../storage/log/block.ts';
import {
  messageFlags,
  messageSpan,
  messageTime,
  recordSize,
  RecordType,
  recordType,
  runFlags,
} from '../../storage/log/records.ts';
import { SealedOffsets } from '../../storage/sealed/sealed-format.ts';
import type { PartBlock } from '../../storage/sealed/sealed-segment.ts';
import { pushTo } from '../../support/collections/push-to.ts';
import { SegmentFile } from './segment-file.ts';

export interface FoundBlock extends PartBlock {
  readonly runs: readonly RunInBlock[];
  /** How many damaged stretches come before the block. */
  readonly gapsBefore: number;
}

export class SealedScan {
  readonly bytes: Buffer;
  readonly chunks: JournalChunk[] = [];
  /** The bytes of the file that are neither a sound header nor a sound chunk. */
  readonly gaps: Extent[] = [];

  constructor(name: string, bytes: Buffer) {
    const file = SegmentFile.ofSealed(name, bytes);
    let reached = file.headerFault === undefined ? FILE_HEADER_SIZE : 0;
    const reach = (to: number): unknown => to > reached && this.gaps.push({ from: reached, to });
    for (const chunk of file.chunks(0)) {
      if (!chunk.isSound) continue;
      reach(FILE_HEADER_SIZE + chunk.from);
      reached = FILE_HEADER_SIZE + chunk.to;
      this.chunks.push(chunk);
    }
    reach(bytes.length);
    this.bytes = bytes;
  }

  /** A sound copy of a segment, or else the chunks that are sound in any copy, which have gaps and no header. */
  static merge(name: string, copies: readonly SealedScan[]): SealedScan {
    if (copies.length === 1) return copies[0];
    const size = Math.max(0, ...copies.map(({ bytes }) => bytes.length));
    const sound = copies.find(({ bytes, gaps }) => bytes.length === size && gaps.length === 0);
    if (sound !== undefined) return sound;
    const merged = Buffer.alloc(size);
    for (const { bytes, chunks } of copies)
      for (const { from, to } of chunks)
        bytes.copy(merged, FILE_HEADER_SIZE + from, FILE_HEADER_SIZE + from, FILE_HEADER_SIZE + to);
    return new SealedScan(name, merged);
  }

  /** By log, in the order of their offsets. */
  blocks(): Map<number, FoundBlock[]> {
    const byLog = new Map<number, FoundBlock[]>();
    let gapsBefore = 0;
    for (const chunk of this.chunks) {
      if (isPartIndex(chunk)) continue;
      while (this.gaps[gapsBefore]?.to <= FILE_HEADER_SIZE + chunk.from) gapsBefore++;
      const block = new Block(chunk.from, chunk.bytes, chunk.bytes.length);
      const offsets = new SealedOffsets(chunk.bytes);
      for (const logId of offsets.logIds)
        pushTo(byLog, logId, describe(block, logId, offsets.runsOf(logId), gapsBefore));
    }
    return byLog;
  }

  recordsIn(logId: number, { position }: PartBlock): Buffer[] {
    const { bytes } = this.chunks.find(({ from }) => from === position)!;
    const positions = new Set(new Block(position, bytes, bytes.length).positionsOf(logId));
    return Array.from(positions, (at) => bytes.subarray(at, at + recordSize(bytes, at)));
  }
}

export const isPartIndex = ({ bytes }: JournalChunk): boolean =>
  recordType(bytes, 0) === RecordType.partIndex;

function describe(block: Block, logId: number, runs: readonly RunInBlock[], gapsBefore: number): FoundBlock {
  const positions = block.positionsOf(logId);
  let [bytes, flags, time] = [0, 0, 0];
  for (let index = 0, span; index < positions.length; index += span) {
    const at = positions[index];
    span = messageSpan(block.bytes, at);
    bytes += recordSize(block.bytes, at);
    flags |= runFlags(messageFlags(block.bytes, at), span);
    time = Math.max(time, messageTime(block.bytes, at));
  }
  const last = runs.at(-1)!;
  const offsets = { first: runs[0].first, end: last.first + last.count, count: positions.length };
  return { ...offsets, bytes, flags, time, position: block.number, size: block.length, runs, gapsBefore };
}
