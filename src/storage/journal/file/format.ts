// The bytes of a file journal, as docs/internals/storage.md describes them.
import { crc32 } from '@node-rs/crc32';
import { ByteReader } from '../../../support/bytes/byte-reader.ts';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { getU32, putU32 } from '../../../support/bytes/bytes.ts';
import { DamageError, StorageError } from '../../../support/errors.ts';

/** Covers everything that is stored, from these headers up to the topology's values. Each version adds to the last. */
const FORMAT_VERSION = 2;

const MAGIC = Buffer.from('KEYWAY\r\n');
const HEADER_VALUES = 3;
export const FILE_HEADER_SIZE = MAGIC.length + 4 + HEADER_VALUES * 8 + 4;

type HeaderValues = readonly [number, number, number];

/** Every file begins with the magic, the format version, three numbers of its own, and a checksum. */
export function encodeFileHeader(values: HeaderValues): Buffer {
  const writer = new ByteWriter().bytes(MAGIC).u32(FORMAT_VERSION);
  for (const value of values) writer.u64(value);
  return writer.u32(crc32(writer.view())).view();
}

export function decodeFileHeader(bytes: Buffer, path: string): HeaderValues {
  if (bytes.length < MAGIC.length + 4 || !MAGIC.equals(bytes.subarray(0, MAGIC.length))) {
    throw new DamageError(`${path} is damaged, or is not a Keyway file`);
  }
  const reader = new ByteReader(bytes, MAGIC.length);
  const version = reader.u32();
  if (isOfAnotherVersion(bytes)) {
    throw new StorageError(
      `${path} has format version ${version}; this Keyway reads versions 1 to ${FORMAT_VERSION}`,
    );
  }
  if (!hasSoundHeader(bytes)) throw new DamageError(`${path} is damaged in its header`);
  return [reader.u64(), reader.u64(), reader.u64()];
}

export function isOfEarlierVersion(header: Buffer): boolean {
  return getU32(header, MAGIC.length) < FORMAT_VERSION;
}

/** Every version keeps this header's size and checksum, so that another version can be told from damage. */
export function isOfAnotherVersion(bytes: Buffer): boolean {
  const version = hasSoundHeader(bytes) ? getU32(bytes, MAGIC.length) : FORMAT_VERSION;
  return version < 1 || version > FORMAT_VERSION;
}

function hasSoundHeader(bytes: Buffer): boolean {
  const checksumAt = FILE_HEADER_SIZE - 4;
  return (
    bytes.length >= FILE_HEADER_SIZE && getU32(bytes, checksumAt) === crc32(bytes.subarray(0, checksumAt))
  );
}

// A chunk's header is a tag, its size with two flags, and a checksum. The tag mixes the chunk's position
// with its segment's random salt, so neither stale sectors nor a message body can pass for a chunk.

export const CHUNK_HEADER_SIZE = 12;
export const TAG_SIZE = 4;
export const OPENS_APPEND = 2;
export const CLOSES_APPEND = 1;

interface ParsedChunk {
  readonly bytes: Buffer;
  readonly flags: number;
}

export function encodeChunkHeader(bytes: Buffer, flags: number, position: number, salt: number): Buffer {
  const header = Buffer.allocUnsafe(CHUNK_HEADER_SIZE);
  const tag = position ^ salt;
  const sizeAndFlags = bytes.length * 4 + flags;
  putU32(header, 0, tag);
  putU32(header, 4, sizeAndFlags);
  putU32(header, 8, crc32(bytes, (tag ^ sizeAndFlags) >>> 0));
  return header;
}

/** The first index from `at` on that has the tag of its position, or -1. `source` begins at position `start`. */
export function findTag(source: Buffer, at: number, start: number, salt: number): number {
  for (const first = start | 0; at + TAG_SIZE <= source.length; at++) {
    const tag = (first + at) ^ salt;
    if (source[at + 3] === (tag & 0xff) && getU32(source, at) === tag >>> 0) return at;
  }
  return -1;
}

/** The end that the header at `source[at]` claims, if the header has the right tag and the chunk fits in `source`. */
export function claimedChunkEnd(
  source: Buffer,
  at: number,
  position: number,
  salt: number,
): number | undefined {
  const start = at + CHUNK_HEADER_SIZE;
  if (start > source.length || getU32(source, at) !== (position ^ salt) >>> 0) return undefined;
  const end = start + (getU32(source, at + 4) >>> 2);
  return end > source.length ? undefined : end;
}

/** The chunk at `source[at]`, if that chunk is whole, passes its checksum and belongs at `position`. */
export function parseChunk(
  source: Buffer,
  at: number,
  position: number,
  salt: number,
): ParsedChunk | undefined {
  const end = claimedChunkEnd(source, at, position, salt);
  if (end === undefined) return undefined;
  const tag = position ^ salt;
  const sizeAndFlags = getU32(source, at + 4);
  const bytes = source.subarray(at + CHUNK_HEADER_SIZE, end);
  if (getU32(source, at + 8) !== crc32(bytes, (tag ^ sizeAndFlags) >>> 0)) return undefined;
  return { bytes, flags: sizeAndFlags & 3 };
}
