import { deflateSync } from 'node:zlib';
import zstd from '@foxglove/wasm-zstd';
import { compressSync as encodeLz4 } from 'lz4-napi';
import { compressSync as encodeSnappy } from 'snappy';
import { MalformedError } from '../../../support/errors.ts';
import { DECODERS, decompressWith } from '../../shared/batches/decompress.ts';

/** A codec's index is Pulsar's number for the codec. */
export const COMPRESSIONS = ['NONE', 'LZ4', 'ZLIB', 'ZSTD', 'SNAPPY'];

/** In the order of `COMPRESSIONS`, from `LZ4` on. */
const OWN_DECODERS = [DECODERS.lz4Block, DECODERS.zlib, DECODERS.zstd, DECODERS.snappyBlock];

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
  return decompressWith(OWN_DECODERS[kind - 1], COMPRESSIONS[kind], compressed, size);
}
