import { deflateSync, inflateSync } from 'node:zlib';
import zstd from '@foxglove/wasm-zstd';
import { uncompressSync as decodeLz4 } from 'lz4-napi';
import { uncompressSync as decodeSnappy } from 'snappy';
import { ByteReader } from '../../support/byte-reader.ts';
import { MalformedError } from '../../support/errors.ts';

/** The most that one entry may claim to decompress to. */
export const LARGEST_UNCOMPRESSED = 64 << 20;

/** By Pulsar's number for each. */
export const COMPRESSIONS = ['NONE', 'LZ4', 'ZLIB', 'ZSTD', 'SNAPPY'];

await zstd.isLoaded;

/** In the same order. None produces more than `size` bytes, whatever it is given. */
const DECODERS: readonly ((compressed: Buffer, size: number) => Buffer)[] = [
  (plain) => plain,
  (block, size) => {
    const prefixed = Buffer.concat([Buffer.alloc(4), block]);
    prefixed.writeUInt32LE(size);
    return decodeLz4(prefixed);
  },
  // Java's client flushes its stream and never ends it.
  (stream, size) => inflateSync(stream, { maxOutputLength: Math.max(1, size), finishFlush: 2 }),
  (frame, size) => zstd.decompress(frame, size),
  (block, size) => {
    if (new ByteReader(block).varint() !== size)
      throw new MalformedError('its size is not the one announced');
    return decodeSnappy(block) as Buffer;
  },
];

export function compress(plain: Buffer): { compression: number; payload: Buffer } {
  return { compression: COMPRESSIONS.indexOf('ZLIB'), payload: deflateSync(plain) };
}

export function decompress(kind: number, compressed: Buffer, size: number): Buffer {
  if (kind < 0 || kind >= DECODERS.length) throw new MalformedError(`unknown compression ${kind}`);
  return DECODERS[kind](compressed, size);
}
