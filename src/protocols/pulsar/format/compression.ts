import { deflateSync, inflateSync } from 'node:zlib';
import zstd from '@foxglove/wasm-zstd';
import { uncompressSync as decodeLz4, compressSync as encodeLz4 } from 'lz4-napi';
import { uncompressSync as decodeSnappy, compressSync as encodeSnappy } from 'snappy';
import { ByteReader } from '../../../support/bytes/byte-reader.ts';
import { describeError, MalformedError } from '../../../support/errors.ts';

/** The most that one entry may claim to decompress to. */
export const LARGEST_UNCOMPRESSED = 64 << 20;

/** A codec's index is Pulsar's number for the codec. */
export const COMPRESSIONS = ['NONE', 'LZ4', 'ZLIB', 'ZSTD', 'SNAPPY'];

await zstd.isLoaded;

const WRONG_SIZE = 'its size is not the one announced';

/** In the order of `COMPRESSIONS`, from `LZ4` on. No decoder produces more than `size` bytes, whatever its input. */
const DECODERS: readonly ((compressed: Buffer, size: number) => Buffer)[] = [
  (block, size) => {
    const prefixed = Buffer.concat([Buffer.alloc(4), block]);
    prefixed.writeUInt32LE(size);
    return decodeLz4(prefixed);
  },
  // Java's client flushes its stream and never ends it.
  (stream, size) => inflateSync(stream, { maxOutputLength: Math.max(1, size), finishFlush: 2 }),
  (frame, size) => zstd.decompress(frame, size),
  (block, size) => {
    if (new ByteReader(block).varint() !== size) throw new Error(WRONG_SIZE);
    return decodeSnappy(block) as Buffer;
  },
];

/** In the order of `COMPRESSIONS`. */
const ENCODERS: readonly ((plain: Buffer) => Buffer)[] = [
  (plain) => plain,
  // The library puts the size before the block.
  (plain) => encodeLz4(plain).subarray(4),
  (plain) => deflateSync(plain),
  (plain) => zstd.compress(plain),
  (plain) => encodeSnappy(plain),
];

export function compress(
  plain: Buffer,
  compression = COMPRESSIONS.indexOf('ZLIB'),
): { compression: number; payload: Buffer } {
  return { compression, payload: ENCODERS[compression](plain) };
}

/** Gives exactly `size` bytes, or throws `MalformedError`. */
export function decompress(kind: number, compressed: Buffer, size: number): Buffer {
  if (kind < 0 || kind >= COMPRESSIONS.length) throw new MalformedError(`unknown compression ${kind}`);
  if (COMPRESSIONS[kind] === 'NONE') return compressed;
  try {
    if (size > LARGEST_UNCOMPRESSED) throw new Error(`it announces over ${LARGEST_UNCOMPRESSED} bytes`);
    const plain = DECODERS[kind - 1](compressed, size);
    if (plain.length !== size) throw new Error(WRONG_SIZE);
    return plain;
  } catch (error) {
    throw new MalformedError(`cannot decompress ${COMPRESSIONS[kind]}: ${describeError(error)}`);
  }
}
