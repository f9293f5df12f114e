import { gunzipSync, inflateSync } from 'node:zlib';
import zstd from '@foxglove/wasm-zstd';
import { uncompressSync as decodeLz4 } from 'lz4-napi';
import { uncompressSync as decodeSnappy } from 'snappy';
import { ByteReader } from '../../../support/bytes/byte-reader.ts';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { describeError, MalformedError } from '../../../support/errors.ts';

/** The most that one batch may claim to decompress to. */
export const LARGEST_UNCOMPRESSED = 64 << 20;
/** No compression packs more messages into a byte, and each message takes memory to index. */
export const MOST_MESSAGES_PER_BYTE = 16;

await zstd.isLoaded;

const WRONG_SIZE = 'its size is not the one announced';

/** No decoder produces more than `size` bytes, whatever its input. */
export type Decoder = (compressed: Buffer, size: number) => Buffer;

export const DECODERS = {
  // Java's Pulsar client flushes its stream and never ends it.
  zlib: (stream, size) => inflateSync(stream, { maxOutputLength: Math.max(1, size), finishFlush: 2 }),
  gzip: (stream, size) => gunzipSync(stream, { maxOutputLength: Math.max(1, size) }),
  zstd: (frame, size) => zstd.decompress(frame, size),
  lz4Block,
  lz4Frame,
  snappyBlock,
  snappyFrames,
} satisfies Record<string, Decoder>;

/** Gives exactly `size` bytes, or throws `MalformedError`. `codec` is the protocol's name for the compression. */
export function decompressWith(decoder: Decoder, codec: string, compressed: Buffer, size: number): Buffer {
  try {
    if (size > LARGEST_UNCOMPRESSED) throw new Error(`it announces over ${LARGEST_UNCOMPRESSED} bytes`);
    const plain = decoder(compressed, size);
    if (plain.length !== size) throw new Error(WRONG_SIZE);
    return plain;
  } catch (error) {
    throw new MalformedError(`cannot decompress ${codec}: ${describeError(error)}`);
  }
}

function lz4Block(block: Buffer, size: number, dictionary?: Buffer): Buffer {
  const prefixed = Buffer.concat([Buffer.alloc(4), block]);
  prefixed.writeUInt32LE(size);
  return decodeLz4(prefixed, dictionary);
}

function snappyBlock(block: Buffer, size: number): Buffer {
  if (new ByteReader(block).varint() > size) throw new Error(WRONG_SIZE);
  return decodeSnappy(block) as Buffer;
}

const LZ4_MAGIC = 0x184d2204;
const Lz4Flag = { dictionaryId: 1, contentSize: 8, blockChecksums: 16, independentBlocks: 32 } as const;
const LZ4_WINDOW = 64 << 10;
/** LZ4 cannot expand a byte further. */
const LZ4_RATIO = 255;

// The libraries' readers of these two framings have no limit on their output, so the blocks are found here.

function lz4Frame(frame: Buffer, size: number): Buffer {
  const reader = new ByteReader(frame);
  const word = (): number => frame.readUInt32LE(reader.skip(4));
  if (word() !== LZ4_MAGIC) throw new Error('it is not a frame');
  const flags = reader.u8();
  reader.skip(2 + (flags & Lz4Flag.contentSize ? 8 : 0) + (flags & Lz4Flag.dictionaryId ? 4 : 0));
  const plain = new ByteWriter();
  for (let header; (header = word()) !== 0;) {
    const block = reader.bytes(header & 0x7fffffff);
    const window = flags & Lz4Flag.independentBlocks ? undefined : plain.view().subarray(-LZ4_WINDOW);
    const room = Math.min(size - plain.length, LZ4_RATIO * block.length);
    plain.bytes(header >>> 31 ? block : lz4Block(block, room, window));
    if (plain.length > size) throw new Error(WRONG_SIZE);
    if (flags & Lz4Flag.blockChecksums) reader.skip(4);
  }
  return plain.view();
}

const SnappyChunk = { compressed: 0, plain: 1, firstSkippable: 0x80 } as const;

function snappyFrames(frames: Buffer, size: number): Buffer {
  const plain = new ByteWriter();
  for (const reader = new ByteReader(frames); !reader.done;) {
    const type = reader.u8();
    const afterChecksum = reader.bytes(frames.readUIntLE(reader.skip(3), 3)).subarray(4);
    if (type === SnappyChunk.compressed) plain.bytes(snappyBlock(afterChecksum, size - plain.length));
    else if (type === SnappyChunk.plain) plain.bytes(afterChecksum);
    else if (type < SnappyChunk.firstSkippable) throw new Error(`it has a chunk of type ${type}`);
    if (plain.length > size) throw new Error(WRONG_SIZE);
  }
  return plain.view();
}
