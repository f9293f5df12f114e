import type { Pacer } from '../../support/async/pacer.ts';
import type { ByteReader } from '../../support/bytes/byte-reader.ts';
import type { ByteWriter } from '../../support/bytes/byte-writer.ts';
import { OffsetSet } from '../../support/collections/offset-set.ts';
import type { Log } from '../log/log.ts';
import { readPartBlock, writePartBlock } from './sealed-format.ts';
import { NAME_BYTES, newPart, type Part, SealedSegment } from './sealed-segment.ts';

const [IS_OF_ONE_LOG, IS_LOCAL, IS_ARCHIVED, IS_VERIFIED] = [1, 2, 4, 8];
/** What encoding a segment or a part costs a `Pacer`. */
const STEPS_EACH = 4;

/**
 * Which sealed segments a store has. Each checkpoint saves the manifest, and nothing is deleted before a saved manifest
 * has let go of it. A segment that no part needs stays listed until its object is gone from the archive.
 */
export class Manifest {
  readonly segments = new Set<SealedSegment>();
  /** Whether there is a change that a deletion or an upload is waiting to see saved. */
  hasUnsaved = false;
  /** The names of the local copies to remove after the next save. */
  readonly unwanted: string[] = [];

  dropLocalCopy(segment: SealedSegment): void {
    if (segment.isLocal) this.unwanted.push(segment.name);
    segment.isLocal = false;
    this.hasUnsaved = true;
  }

  /** Takes out of a segment the parts that have shrunk to nothing, and lets go of the segment with its last part. */
  dropEmptyParts(segment: SealedSegment): void {
    segment.parts = segment.parts.filter(({ first, end }) => first < end);
    if (segment.parts.length > 0) return;
    this.dropLocalCopy(segment);
    if (segment.archived === undefined) this.segments.delete(segment);
  }

  async writeTo(writer: ByteWriter, logs: ReadonlyMap<number, Log>, pacer: Pacer): Promise<void> {
    const segments = [...this.segments];
    // A store with no sealed segment writes its checkpoints in format 1, which a cluster's older nodes can read.
    if (segments.length === 0) return;
    const isStored = (logId: number): boolean => (logs.get(logId)?.durability ?? 'none') !== 'none';
    writer.varint(segments.length);
    for (const segment of segments) {
      writeSegment(writer, segment);
      const kept = segment.isDirty ? undefined : segment.encodedParts;
      const start = writer.length;
      if (kept === undefined)
        writeParts(
          writer,
          segment.parts.filter(({ logId }) => isStored(logId)),
        );
      else writer.length = start + writer.reserve(kept.length).write(kept, start, 'latin1');
      segment.encodedParts = segment.isDirty
        ? undefined
        : (kept ?? writer.buffer.toString('latin1', start, writer.length));
      if (pacer.step(STEPS_EACH * (1 + (kept === undefined ? segment.parts.length : 0)))) await pacer.pause();
    }
    for (const { id, index } of logs.values())
      if (index.sealedTransients?.size && isStored(id)) index.sealedTransients.writeTo(writer.varint(id));
  }

  readFrom(reader: ByteReader, logs: ReadonlyMap<number, Log>): void {
    for (let segments = reader.done ? 0 : reader.varint(); segments > 0; segments--) {
      const segment = readSegment(reader);
      this.segments.add(segment);
      for (let parts = reader.varint(); parts > 0; parts--) {
        const [logId, word] = [reader.varint(), reader.varint()];
        const part = newPart(segment, logId, readPartBlock(reader), Math.floor(word / 2), word % 2 === 1);
        const log = logs.get(logId);
        if (log === undefined) continue;
        segment.parts.push(part);
        log.index.addPart(part);
        log.flags |= part.flags;
      }
      segment.isDirty = segment.parts.reduce((sum, { count }) => sum + count, 0) < segment.count;
      if (segment.parts.length === 0) this.dropEmptyParts(segment);
    }
    while (!reader.done) {
      const [log, offsets] = [logs.get(reader.varint()), OffsetSet.readFrom(reader)];
      if (log !== undefined) log.index.sealedTransients = offsets;
    }
  }
}

function writeSegment(writer: ByteWriter, segment: SealedSegment): void {
  const { name, order, size, checksum, count, weight, isOfOneLog, isLocal, archived } = segment;
  const inArchive = archived === undefined ? 0 : IS_ARCHIVED | (archived.isVerified ? IS_VERIFIED : 0);
  writer
    .bytes(Buffer.from(name, 'hex'))
    .varint(order)
    .varint(size)
    .u32(checksum)
    .varint(count)
    .varint(weight);
  writer.u8((isOfOneLog ? IS_OF_ONE_LOG : 0) | (isLocal ? IS_LOCAL : 0) | inArchive);
  if (archived !== undefined) writer.bytes(Buffer.from(archived.owner, 'hex')).varint(archived.logId);
}

function writeParts(writer: ByteWriter, parts: readonly Part[]): void {
  writer.varint(parts.length);
  for (const part of parts)
    writePartBlock(writer.varint(part.logId).varint(2 * part.weight + Number(part.isIndexed)), part);
}

function readSegment(reader: ByteReader): SealedSegment {
  const readName = (): string => reader.bytes(NAME_BYTES).toString('hex');
  const name = readName();
  const segment = new SealedSegment(reader.varint(), name);
  segment.size = reader.varint();
  segment.checksum = reader.u32();
  segment.count = reader.varint();
  segment.weight = reader.varint();
  const state = reader.u8();
  segment.isOfOneLog = (state & IS_OF_ONE_LOG) !== 0;
  segment.isLocal = (state & IS_LOCAL) !== 0;
  if (state & IS_ARCHIVED)
    segment.archived = { owner: readName(), logId: reader.varint(), isVerified: (state & IS_VERIFIED) !== 0 };
  return segment;
}
