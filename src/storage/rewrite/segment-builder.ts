import { crc32 } from '@node-rs/crc32';
import type { Pacer } from '../../support/async/pacer.ts';
import { borrowBuffer, giveBack } from '../../support/bytes/buffer-pool.ts';
import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import type { StorageSizes } from '../context.ts';
import {
  CHUNK_HEADER_SIZE,
  encodeChunkHeader,
  encodeFileHeader,
  FILE_HEADER_SIZE,
} from '../journal/file/format.ts';
import {
  beginRecord,
  endRecord,
  messageFlags,
  messageSpan,
  messageTime,
  putMessageSet,
  recordSize,
  RecordType,
  runFlags,
} from '../log/records.ts';
import { type ChunkPlace, saltOf } from '../sealed/sealed-format.ts';
import type { SealedSegment } from '../sealed/sealed-segment.ts';
import type { SegmentStore, SegmentWriter } from '../sealed/segment-store.ts';
import { type PartBuilder, Totals } from './part-builder.ts';

const BLOCKS_PER_WRITE = 16;
const STEPS_PER_PART = 20;
/** Each log costs a block some 30 bytes of offsets and index, so a block grows with its widest set. */
const BYTES_PER_LOG = 64;
const MOST_SETS = 0xffff;
const NO_CHUNK = -1;

/** Logs of one group that take a message together. Each block defines the set before the set's first message there. */
export class PartSet extends Totals {
  readonly parts: readonly PartBuilder[];
  numberInBlock = 0;

  constructor(parts: readonly PartBuilder[]) {
    super();
    this.parts = parts;
  }
}

/** Writes a sealed segment: blocks, and then the indexes of its parts. The file is made only once there is a block. */
export class SegmentBuilder {
  readonly segment: SealedSegment;
  readonly #salt: number;
  readonly #store: SegmentStore;
  readonly #blockBytes: number;
  readonly #onWritten: (bytes: number) => void;
  readonly #borrowed: Buffer;
  readonly #unwritten = new ByteWriter();
  #writer: SegmentWriter | undefined;
  /** Where the open chunk's header is in `#unwritten`. */
  #chunkAt = NO_CHUNK;
  #sets: PartSet[] = [];
  #widestSet = 0;

  constructor(
    segment: SealedSegment,
    store: SegmentStore,
    { blockBytes }: StorageSizes,
    onWritten: (bytes: number) => void,
  ) {
    this.segment = segment;
    this.#salt = saltOf(segment.name);
    this.#store = store;
    this.#blockBytes = blockBytes;
    this.#onWritten = onWritten;
    this.#unwritten.buffer = this.#borrowed = borrowBuffer((BLOCKS_PER_WRITE + 4) * blockBytes);
    this.#unwritten.bytes(encodeFileHeader([0, this.#salt, 0]));
  }

  get size(): number {
    return this.segment.size + this.#unwritten.length;
  }

  /** Whether it is time to `write`. */
  get isBackedUp(): boolean {
    return this.#chunkAt === NO_CHUNK && this.#unwritten.length >= BLOCKS_PER_WRITE * this.#blockBytes;
  }

  /** Adds message records for a set, until they end at `to` or the block is full. Returns where it stopped. */
  addMessages(set: PartSet, source: Buffer, from: number, to: number): number {
    const unwritten = this.#unwritten;
    if (this.#chunkAt === NO_CHUNK) this.#beginChunk();
    if (set.span === 0) {
      set.numberInBlock = this.#sets.push(set) - 1;
      this.#widestSet = Math.max(this.#widestSet, set.parts.length);
      const start = beginRecord(unwritten, RecordType.set);
      for (const { log } of set.parts) unwritten.varint(log.id);
      endRecord(unwritten, start);
    }
    const blockEnd =
      from + this.#chunkAt + this.#blockBytes + BYTES_PER_LOG * this.#widestSet - unwritten.length;
    let at = from;
    do {
      const size = recordSize(source, at);
      const span = messageSpan(source, at);
      putMessageSet(source, at, set.numberInBlock);
      set.add(span, size, runFlags(messageFlags(source, at), span), messageTime(source, at));
      at += size;
    } while (at < to && at < blockEnd);
    unwritten.bytes(source, from, at);
    if (at >= blockEnd || this.#sets.length === MOST_SETS) this.endBlock();
    return at;
  }

  endBlock(): void {
    if (this.#chunkAt === NO_CHUNK) return;
    const parts: PartBuilder[] = [];
    for (const set of this.#sets) {
      for (const part of set.parts) {
        if (part.inBlock.span === 0) parts.push(part);
        part.inBlock.add(set.span, set.bytes, set.flags, set.time);
        part.weight += set.bytes / set.parts.length;
      }
      set.clear();
    }
    this.#sets = [];
    this.#widestSet = 0;
    for (const part of parts) part.writeOffsets(this.#unwritten);
    const { position, size } = this.#endChunk();
    for (const part of parts) part.endBlock(position, size);
  }

  /** No block may be open. */
  async write(): Promise<void> {
    const { segment } = this;
    const bytes = this.#unwritten.view();
    await (this.#writer ??= await this.#store.create(segment.name)).write(bytes);
    segment.checksum = crc32(bytes, segment.checksum);
    segment.size += bytes.length;
    this.#unwritten.length = 0;
    this.#onWritten(bytes.length);
  }

  /** Resolves once the segment is durable. If no part has a message, nothing is written. */
  async finish(builders: readonly PartBuilder[], pacer: Pacer): Promise<void> {
    const { segment } = this;
    for (const builder of builders) {
      if (builder.isEmpty) continue;
      const part = builder.finish(segment, builder.needsIndex ? this.#addIndex(builder) : undefined);
      segment.parts.push(part);
      segment.count += part.count;
      segment.weight += part.weight;
      if (this.isBackedUp) await this.write();
      if (pacer.step(STEPS_PER_PART)) await pacer.pause();
    }
    segment.isOfOneLog = segment.parts.length === 1;
    if (segment.parts.length === 0) return;
    if (this.#unwritten.length > 0) await this.write();
    await this.#writer!.finish();
    this.#writer = undefined;
  }

  /** Gives up the segment, unless it is finished. */
  async close(): Promise<void> {
    await this.#writer?.abort();
    giveBack(this.#borrowed);
  }

  #addIndex(builder: PartBuilder): ChunkPlace {
    this.#beginChunk();
    builder.writeIndex(this.#unwritten);
    return this.#endChunk();
  }

  #beginChunk(): void {
    const unwritten = this.#unwritten;
    this.#chunkAt = unwritten.length;
    unwritten.reserve(CHUNK_HEADER_SIZE);
    unwritten.length += CHUNK_HEADER_SIZE;
  }

  #endChunk(): ChunkPlace {
    const { buffer, length } = this.#unwritten;
    const contents = buffer.subarray(this.#chunkAt + CHUNK_HEADER_SIZE, length);
    const position = this.segment.size + this.#chunkAt - FILE_HEADER_SIZE;
    buffer.set(encodeChunkHeader(contents, 0, position, this.#salt), this.#chunkAt);
    this.#chunkAt = NO_CHUNK;
    return { position, size: contents.length };
  }
}
