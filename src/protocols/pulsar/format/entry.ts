// An entry is what one SEND carries: a magic number, a checksum of the rest, the metadata's size, the metadata,
// and a payload that is one message, a batch or a chunk. An entry is stored and delivered unchanged.
import { isUtf8 } from 'node:buffer';
import { crc32c } from '@node-rs/crc32';
import protobuf from 'protobufjs/light.js';
import type { FieldTable } from '../../../message/field-table.ts';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { getU16, getU32, putU32, viewBytes } from '../../../support/bytes/bytes.ts';
import { MalformedError } from '../../../support/errors.ts';
import { Codec, type Decoded, type Encodable, KEY_VALUE, type KeyValue } from '../codec/protobuf.ts';
import type { OwnFields } from './batch.ts';

const MAGIC = 0x0e01;
const CHECKED_FROM = 6;
// Decoded, a list of empty values takes fifty times its size, so metadata has tighter limits than payloads.
export const LARGEST_METADATA = 1 << 20;

/** A field of Keyway's own, which is never sent to Pulsar's clients. */
const ANNOTATIONS = [1000, 'bytes'] as const;

/** Where a migration copied an entry from, and the offset that the copy is meant to have. Clients skip this field. */
const ORIGIN = new Codec('EntryOrigin', {
  ledger: [1, 'int64', 'required'],
  entry: [2, 'int64', 'required'],
  offset: [3, 'int64', 'required'],
  /** Marks a topic's first copy, so that its loss is noticed. */
  isFirst: [4, 'bool'],
});

/** What the broker appends to a producer's metadata. Protobuf adds a later property, and lets a later key win. */
const ADDITIONS = new Codec('AddedMetadata', {
  properties: [4, KEY_VALUE, 'repeated'],
  key: [6, 'string'],
  uncompressedSize: [9, 'uint32'],
  isKeyBase64: [17, 'bool'],
  chunkCount: [27, 'int32'],
  annotations: ANNOTATIONS,
  origin: [1001, ORIGIN],
});

const METADATA = new Codec('EntryMetadata', {
  producerName: [1, 'string', 'required'],
  sequenceId: [2, 'int64', 'required'],
  publishTime: [3, 'int64', 'required'],
  properties: [4, KEY_VALUE, 'repeated'],
  key: [6, 'string'],
  compression: [8, 'int32'],
  uncompressedSize: [9, 'uint32'],
  batchSize: [11, 'int32'],
  eventTime: [12, 'int64'],
  encryptionKeys: [13, 'bytes', 'repeated'],
  schemaVersion: [16, 'bytes'],
  isKeyBase64: [17, 'bool'],
  orderingKey: [18, 'bytes'],
  deliverAt: [19, 'int64'],
  isValueNull: [25, 'bool'],
  chunkGroup: [26, 'string'],
  chunkCount: [27, 'int32'],
  chunkedSize: [28, 'int32'],
  chunkIndex: [29, 'int32'],
  isKeyNull: [30, 'bool'],
  annotations: ANNOTATIONS,
  /** Names a schema in a registry outside the broker. */
  schemaId: [32, 'bytes'],
  origin: [1001, ORIGIN],
});

/** Only a migration needs these, so `METADATA` spares every batch their decoding. */
const SEQUENCES = new Codec('EntrySequences', { first: [2, 'int64', 'required'], highest: [24, 'int64'] });

export type Metadata = Decoded<typeof METADATA.layout>;

export interface DecodedEntry {
  readonly metadata: Metadata;
  readonly payloadStart: number;
}

export function hasChecksum(bytes: Buffer, start: number, end: number): boolean {
  return end - start >= CHECKED_FROM && getU16(bytes, start) === MAGIC;
}

export function isChecksumRight(bytes: Buffer, start: number, end: number): boolean {
  return getU32(bytes, start + 2) === crc32c(viewBytes(bytes, start + CHECKED_FROM, end));
}

/** Puts the magic number and the checksum before an entry that has neither. */
export function addChecksum(unchecked: Buffer): Buffer {
  return new ByteWriter().u16(MAGIC).u32(crc32c(unchecked)).bytes(unchecked).view();
}

export function metadataSizeOf(bytes: Buffer, start: number, end: number): number {
  const size = getU32(bytes, start + CHECKED_FROM);
  if (start + CHECKED_FROM + 4 + size <= end) return size;
  throw new MalformedError("a message's metadata runs past the end of its frame");
}

export function readEntry(bytes: Buffer, start: number, end: number): DecodedEntry {
  const metadataStart = start + CHECKED_FROM + 4;
  const payloadStart = metadataStart + metadataSizeOf(bytes, start, end);
  return { metadata: METADATA.decode(bytes, metadataStart, payloadStart), payloadStart };
}

export function writeEntry(metadata: Encodable<typeof METADATA.layout>, payload: Buffer): Buffer {
  return joinEntry(METADATA.encode(metadata), payload);
}

/** `writer` must be empty, and `writePayload` appends to it. */
export function writeEntryTo(
  writer: ByteWriter,
  metadata: Encodable<typeof METADATA.layout>,
  writePayload: () => void,
): Buffer {
  return frameEntry(writer, METADATA.encode(metadata), writePayload);
}

/** The entry with `additions` after its producer's metadata, in place of the `annotations` that were added before. */
export function addToEntry(
  entry: Buffer,
  annotations: Buffer | undefined,
  additions: Encodable<typeof ADDITIONS.layout>,
): Buffer {
  const payloadStart = CHECKED_FROM + 4 + metadataSizeOf(entry, 0, entry.length);
  const own = entry.subarray(CHECKED_FROM + 4, payloadStart - ADDITIONS.encode({ annotations }).length);
  return joinEntry(Buffer.concat([own, ADDITIONS.encode(additions)]), entry.subarray(payloadStart));
}

/** The fields that a batch's metadata may copy from its first message, and the field with the payload's size. */
const OF_PAYLOAD = new Set(
  ['properties', 'key', 'isKeyBase64', 'orderingKey', 'uncompressedSize'].map(
    (name) => METADATA.type.fields[name].id,
  ),
);

/** The two halves of a transaction's id, which mean nothing to another broker, and an earlier migration's origin. */
const OF_BROKER = new Set([22, 23, METADATA.type.fields.origin.id]);

/** A batch's entry with another payload. */
export function replacePayload(entry: Buffer, payload: Buffer, uncompressedSize: number): Buffer {
  return joinEntry(editMetadata(entry, OF_PAYLOAD, { uncompressedSize }), payload);
}

/** Another broker's entry as a migration stores it. */
export function withOrigin(entry: Buffer, origin: Encodable<typeof ORIGIN.layout>): Buffer {
  const payloadStart = CHECKED_FROM + 4 + metadataSizeOf(entry, 0, entry.length);
  return joinEntry(editMetadata(entry, OF_BROKER, { origin }), entry.subarray(payloadStart));
}

/** The rest of the metadata stays, with any fields that Keyway does not know. */
function editMetadata(
  entry: Buffer,
  removed: ReadonlySet<number>,
  additions: Encodable<typeof ADDITIONS.layout>,
): Buffer {
  const start = CHECKED_FROM + 4;
  const own = entry.subarray(start, start + metadataSizeOf(entry, 0, entry.length));
  const metadata = new ByteWriter();
  for (const reader = new protobuf.BufferReader(own); reader.pos < reader.len;) {
    const from = reader.pos;
    const tag = reader.uint32();
    reader.skipType(tag & 7);
    if (!removed.has(tag >>> 3)) metadata.bytes(own, from, reader.pos);
  }
  return metadata.bytes(ADDITIONS.encode(additions)).view();
}

/** A chunk's entry with the payload of its whole message, which makes it a message of one chunk. */
export function asWholeEntry(chunk: Buffer, payload: Buffer): Buffer {
  const own = chunk.subarray(CHECKED_FROM + 4, CHECKED_FROM + 4 + metadataSizeOf(chunk, 0, chunk.length));
  return joinEntry(Buffer.concat([own, ADDITIONS.encode({ chunkCount: 1 })]), payload);
}

/** The sequence id of the last message of an entry that has a checksum. */
export function highestSequenceOf(entry: Buffer): bigint {
  const start = CHECKED_FROM + 4;
  const { first, highest = first } = SEQUENCES.decode(
    entry,
    start,
    start + metadataSizeOf(entry, 0, entry.length),
  );
  return (highest.greaterThan(first) ? highest : first).toBigInt();
}

function joinEntry(encoded: Buffer, payload: Buffer): Buffer {
  const writer = new ByteWriter();
  writer.reserve(CHECKED_FROM + 4 + encoded.length + payload.length);
  return frameEntry(writer, encoded, () => writer.bytes(payload));
}

function frameEntry(writer: ByteWriter, encoded: Buffer, writePayload: () => void): Buffer {
  writer.u16(MAGIC).u32(0).longBytes(encoded);
  writePayload();
  const entry = writer.view();
  putU32(entry, 2, crc32c(viewBytes(entry, CHECKED_FROM, entry.length)));
  return entry;
}

export function messageKeyOf({ key, isKeyBase64 }: OwnFields): Buffer | undefined {
  return key === undefined ? undefined : Buffer.from(key, isKeyBase64 ? 'base64' : 'utf8');
}

export function keyFields(key: Buffer): { key: string; isKeyBase64: boolean } {
  const isKeyBase64 = !isUtf8(key);
  return { key: key.toString(isKeyBase64 ? 'base64' : 'utf8'), isKeyBase64 };
}

/** Headers as text, with tables and arrays in JSON. */
export function propertiesOf(headers: FieldTable): KeyValue[] {
  return Array.from(headers, ([key, field]) => {
    const value = field.toJSON();
    return { key, value: typeof value === 'object' ? JSON.stringify(value) : String(value) };
  });
}

export function isChunk({ chunkCount = 1 }: Metadata): boolean {
  return chunkCount > 1;
}

/** How many offsets an entry takes. An encrypted batch cannot be looked into, so it takes one and is always delivered whole. */
export function spanOf({ encryptionKeys, batchSize = 1 }: Metadata): number {
  return encryptionKeys.length > 0 ? 1 : batchSize;
}
