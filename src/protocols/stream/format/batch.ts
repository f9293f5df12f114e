// A batch's payload, uncompressed, has each message behind its size in four bytes. So does a chunk of simple entries, and
// therefore a stored batch goes into a chunk as one copy.
import { gzipSync } from 'node:zlib';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { getU32 } from '../../../support/bytes/bytes.ts';
import { describeError, MalformedError } from '../../../support/errors.ts';
import { DECODERS, decompressWith } from '../../shared/batches/decompress.ts';
import type { Unpacked } from '../../shared/batches/unpacked.ts';

export const Compression = { none: 0, gzip: 1, snappy: 2, lz4: 3, zstd: 4 } as const;

const NAMES = Object.keys(Compression);
/** In the order of `Compression`, from `gzip` on. */
const OWN_DECODERS = [DECODERS.gzip, DECODERS.snappyFrames, DECODERS.lz4Frame, DECODERS.zstd];

/** The layout has the position of each message's size, and then the payload's end. */
export type UnpackedBatch = Unpacked<Int32Array>;

export interface PackedBatch {
  readonly compression: number;
  readonly plainSize: number;
  readonly payload: Buffer;
}

export function unpack({ compression, plainSize, payload }: PackedBatch, count: number): UnpackedBatch {
  try {
    const decompressed =
      compression === Compression.none
        ? undefined
        : decompressWith(OWN_DECODERS[compression - 1], NAMES[compression], payload, plainSize);
    const plain = decompressed ?? payload;
    const layout = new Int32Array(count + 1);
    if (!holdsMessages(plain, 0, plain.length, count, layout))
      throw new MalformedError(`a batch does not hold the ${count} messages that it announces`);
    return { decompressed, layout };
  } catch (error) {
    return { fault: describeError(error) };
  }
}

/** Whether `bytes[start, end)` is exactly `count` messages. */
export function holdsMessages(
  bytes: Buffer,
  start: number,
  end: number,
  count: number,
  layout?: Int32Array,
): boolean {
  let at = start;
  for (let index = 1; index <= count; index++) {
    if (at + 4 > end) return false;
    at += 4 + getU32(bytes, at);
    if (layout !== undefined) layout[index] = at;
  }
  return at === end;
}

/** Keeps every index in its place, with nothing left of the messages that are not kept. */
export function thin(
  plain: Buffer,
  layout: Int32Array,
  isKept: (index: number) => boolean,
  wasCompressed: boolean,
): PackedBatch {
  const thinned = new ByteWriter();
  for (let index = 0; index < layout.length - 1; index++) {
    if (isKept(index)) thinned.bytes(plain, layout[index], layout[index + 1]);
    else thinned.u32(0);
  }
  // A thinned batch is never sent whole, so no client depends on its compression.
  return wasCompressed
    ? { compression: Compression.gzip, plainSize: thinned.length, payload: gzipSync(thinned.view()) }
    : { compression: Compression.none, plainSize: thinned.length, payload: thinned.view() };
}
