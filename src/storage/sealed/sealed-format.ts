// The bytes of a sealed segment, as docs/internals/storage.md describes them. Its chunks are framed like a journal's.
import { ByteReader } from '../../support/bytes/byte-reader.ts';
import type { ByteWriter } from '../../support/bytes/byte-writer.ts';
import { DamageError } from '../../support/errors.ts';
import type { RunInBlock } from '../index/index-entry.ts';
import { CHUNK_HEADER_SIZE, FILE_HEADER_SIZE, parseChunk } from '../journal/file/format.ts';
import { endOfRecord, recordContents, RecordType, recordType } from '../log/records.ts';
import type { PartBlock } from './sealed-segment.ts';
import type { SegmentRead } from './segment-store.ts';

export type ChunkPlace = Pick<PartBlock, 'position' | 'size'>;

/** Taken from the name, so that the chunks of another segment cannot pass for this segment's. */
export const saltOf = (name: string): number => Number.parseInt(name.slice(0, 8), 16);

/** Where a chunk lies in the file, with its header. */
export function rangeOf({ position, size }: ChunkPlace): Pick<SegmentRead, 'from' | 'to'> {
  const from = FILE_HEADER_SIZE + position;
  return { from, to: from + CHUNK_HEADER_SIZE + size };
}

/** The verified contents of the chunk that begins at `source[at]`. */
export function contentsOf(name: string, place: ChunkPlace, source: Buffer, at = 0): Buffer {
  const bytes = parseChunk(source, at, place.position, saltOf(name))?.bytes;
  if (bytes?.length === place.size) return bytes;
  throw new DamageError(`sealed segment ${name} is damaged in the chunk at byte ${rangeOf(place).from}`);
}

export function writePartBlock(writer: ByteWriter, block: PartBlock): void {
  writer
    .varint(block.first)
    .varint(block.end - block.first)
    .varint(block.count)
    .varint(block.bytes);
  writer.varint(block.flags).varint(block.time).varint(block.position).varint(block.size);
}

export function readPartBlock(reader: ByteReader): PartBlock {
  const first = reader.varint();
  return {
    first,
    end: first + reader.varint(),
    count: reader.varint(),
    bytes: reader.varint(),
    flags: reader.varint(),
    time: reader.varint(),
    position: reader.varint(),
    size: reader.varint(),
  };
}

/** The blocks that a part's index lists, leaving out those that end at or before `from`. */
export function* readPartIndex(record: Buffer, from: number): Generator<PartBlock> {
  for (const reader = recordContents(record, 0); !reader.done;) {
    const block = readPartBlock(reader);
    if (block.end > from) yield block;
  }
}

/** The offsets of the messages in a sealed block, which a record for each log gives at the block's end. */
export class SealedOffsets {
  /** By log: a reader at its offsets or, once those have been read, its runs. */
  readonly #logs = new Map<number, ByteReader | readonly RunInBlock[]>();

  constructor(block: Buffer) {
    for (let at = 0; at < block.length; at = endOfRecord(block, at, block.length)) {
      if (recordType(block, at) !== RecordType.offsets) continue;
      const reader = recordContents(block, at);
      this.#logs.set(reader.varint(), reader);
    }
  }

  get logIds(): Iterable<number> {
    return this.#logs.keys();
  }

  runsOf(logId: number): readonly RunInBlock[] {
    const found = this.#logs.get(logId) ?? [];
    if (!(found instanceof ByteReader)) return found;
    const runs: RunInBlock[] = [];
    for (let end = 0, skip = 0; !found.done;) {
      const run = { first: end + found.varint(), count: found.varint(), skip };
      runs.push(run);
      end = run.first + run.count;
      skip += run.count;
    }
    this.#logs.set(logId, runs);
    return runs;
  }
}
