import { crc32 } from '@node-rs/crc32';
import { DamageError } from '../../support/errors.ts';
import type { SealedSegment } from './sealed-segment.ts';

const COPY_STEP_BYTES = 1 << 20;

/** A range of a sealed segment's bytes. */
export interface SegmentRead {
  readonly from: number;
  readonly to: number;
  readonly segmentSize: number;
  /** The following bytes will be wanted next. */
  readonly isSequential: boolean;
  /** The result may lie in `scratch`, which saves allocating. */
  readonly scratch?: Buffer | undefined;
}

/** Keeps one journal's sealed segments, which are written once and never changed. A name is never used twice. */
export interface SegmentStore {
  create(name: string): Promise<SegmentWriter>;
  /** The caller verifies the bytes. */
  read(name: string, read: SegmentRead): Promise<Buffer>;
  /** The segment may be unfinished or missing. */
  remove(name: string): Promise<void>;
  /** Includes unfinished segments. */
  list(): Promise<string[]>;
  /** For a store that knows without asking anyone. */
  lacks?(name: string): boolean;
}

export interface SegmentWriter {
  /** Appends the bytes. The caller may reuse the buffer afterwards. */
  write(bytes: Buffer): Promise<void>;
  /** Resolves once the whole segment is durable. */
  finish(): Promise<void>;
  /** Gives up an unfinished segment. Never rejects. */
  abort(): Promise<void>;
}

/** All of a segment's bytes. The last piece comes only if the whole has the checksum that it was written with. */
export async function* readSegment(
  store: SegmentStore,
  { name, size, checksum }: Pick<SealedSegment, 'name' | 'size' | 'checksum'>,
): AsyncGenerator<Buffer> {
  for (let from = 0, sum = 0; from < size; from += COPY_STEP_BYTES) {
    const to = Math.min(size, from + COPY_STEP_BYTES);
    const piece = await store.read(name, { from, to, segmentSize: size, isSequential: true });
    sum = crc32(piece, sum);
    if (to === size && sum !== checksum) throw new DamageError(`the local segment ${name} is damaged`);
    yield piece;
  }
}
