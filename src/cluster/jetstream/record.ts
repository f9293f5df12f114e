// One message in a JetStream stream. Numbers are big-endian; docs/internals/cluster.md has the layout.
import { randomBytes } from 'node:crypto';
import { crc32 } from '@node-rs/crc32';
import { checkFeatureLevel } from '../../broker/cluster/feature-level.ts';
import type { Extent } from '../../storage/journal/journal.ts';
import { ByteReader } from '../../support/bytes/byte-reader.ts';
import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import { getU32, putU32 } from '../../support/bytes/bytes.ts';

const CHECKSUM_SIZE = 4;
const NONCE_SIZE = 8;
const [FENCE, OPENS, CLOSES] = [1, 2, 4];

/** The most bytes that a record takes beside its pieces. */
export const RECORD_OVERHEAD = 512;
/** A position in a journal is a record's sequence number times this, plus a count of its pieces. */
export const MOST_PIECES = 64;

/** A chunk, or as much of it as fits. */
export interface RecordPiece {
  readonly bytes: Buffer;
  readonly endsChunk: boolean;
}

export interface StreamRecord {
  /** The cluster's feature level, as the record's version, so that a node of a lower level refuses the record. */
  readonly level: number;
  /** The epoch of the writer's ownership. */
  readonly epoch: number;
  /** A fence has no pieces, and stops every earlier owner's appends. */
  readonly isFence: boolean;
  /** An append counts only once a record has closed it. */
  readonly opens: boolean;
  readonly closes: boolean;
  /** Where the latest checkpoint is. Every record repeats this, so that a new owner need look no further back. */
  readonly checkpoint: Extent | undefined;
  readonly pieces: readonly RecordPiece[];
}

/** Counts up from a random start, which is as unique as a random number for each record, and far cheaper. */
const nonce = randomBytes(NONCE_SIZE);

function nextNonce(): Buffer {
  for (let at = NONCE_SIZE - 1; at >= 0 && nonce[at]++ === 0xff; at--);
  return nonce;
}

/** A nonce makes each record unique, so a writer whose acknowledgement was lost can recognise its own record. */
export function encodeRecord(record: StreamRecord): Buffer {
  const { level, epoch, isFence, opens, closes, checkpoint, pieces } = record;
  const writer = new ByteWriter();
  writer.reserve(pieces.reduce((size, { bytes }) => size + bytes.length, RECORD_OVERHEAD));
  writer
    .u32(0)
    .u8(level)
    .u8((isFence ? FENCE : 0) | (opens ? OPENS : 0) | (closes ? CLOSES : 0));
  writer
    .bytes(nextNonce())
    .varint(epoch)
    .varint(checkpoint?.from ?? 0)
    .varint(checkpoint?.to ?? 0);
  for (const { bytes, endsChunk } of pieces) writer.varint(2 * bytes.length + Number(endsChunk)).bytes(bytes);
  const bytes = writer.view();
  putU32(bytes, 0, crc32(bytes.subarray(CHECKSUM_SIZE)));
  return bytes;
}

/** Returns `undefined` for a damaged record. */
export function decodeRecord(bytes: Buffer): StreamRecord | undefined {
  if (bytes.length <= CHECKSUM_SIZE || getU32(bytes, 0) !== crc32(bytes.subarray(CHECKSUM_SIZE)))
    return undefined;
  const reader = new ByteReader(bytes, CHECKSUM_SIZE);
  const [level, flags] = [reader.u8(), reader.u8()];
  checkFeatureLevel(level);
  reader.skip(NONCE_SIZE);
  const [epoch, from, to] = [reader.varint(), reader.varint(), reader.varint()];
  const pieces: RecordPiece[] = [];
  while (!reader.done) {
    const word = reader.varint();
    pieces.push({ bytes: reader.bytes(word >>> 1), endsChunk: (word & 1) === 1 });
  }
  const [isFence, opens, closes] = [FENCE, OPENS, CLOSES].map((flag) => (flags & flag) !== 0);
  return { level, epoch, isFence, opens, closes, checkpoint: to === 0 ? undefined : { from, to }, pieces };
}

/** Cuts chunks into the pieces of as few records as can hold them, and at least one record. */
export function cutIntoRecords(chunks: readonly Buffer[], recordBytes: number): RecordPiece[][] {
  const records: RecordPiece[][] = [[]];
  let room = recordBytes;
  for (let rest of chunks) {
    for (let endsChunk = false; !endsChunk;) {
      if (room === 0 || records.at(-1)!.length === MOST_PIECES) {
        records.push([]);
        room = recordBytes;
      }
      const bytes = rest.subarray(0, room);
      rest = rest.subarray(bytes.length);
      room -= bytes.length;
      endsChunk = rest.length === 0;
      records.at(-1)!.push({ bytes, endsChunk });
    }
  }
  return records;
}
