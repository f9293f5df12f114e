import { unlessAborted } from '../../support/async/within.ts';
import { ArchiveError, MovedError, StorageError } from '../../support/errors.ts';
import type { StorageContext } from '../context.ts';
import { blockAtOrAfter, type LogIndex } from '../index/log-index.ts';
import type { Journal } from '../journal/journal.ts';
import type { BlockCache } from '../log/block-cache.ts';
import type { Block } from '../log/block.ts';
import type { Caches } from '../log/caches.ts';
import type { ReadLimit } from '../log/read-limit.ts';
import { contentsOf, rangeOf, readPartIndex } from './sealed-format.ts';
import { blocksOf, type Part, type PartBlock, type SealedSegment } from './sealed-segment.ts';
import type { SegmentRead } from './segment-store.ts';

/** Reading ahead stops at whichever of these it reaches first. */
const READ_AHEAD = { blocks: 16, bytes: 768 << 10 };
const LARGEST_READ_AHEAD_BYTES = 2 << 20;

/** Reads the blocks and indexes of one store's sealed segments, from the local copy or else from the archive. */
export class SealedBlocks {
  readonly #context: StorageContext;
  readonly #journal: Journal;
  readonly #caches: Caches;
  readonly #reads: ReadLimit;
  readonly #indexLoads = new Map<Part, Promise<readonly PartBlock[]>>();

  constructor(context: StorageContext, journal: Journal, caches: Caches, reads: ReadLimit) {
    this.#reads = reads;
    this.#context = context;
    this.#journal = journal;
    this.#caches = caches;
  }

  find(segment: SealedSegment, { position }: PartBlock): Block | undefined {
    return this.#cacheOf(segment).get(`${segment.name}/${position}`);
  }

  /** The block may have been retired again by the time that the caller goes on. */
  async load(segment: SealedSegment, block: PartBlock, isSequential = false): Promise<Block> {
    const { position, size } = block;
    const read = (scratch?: Buffer): Promise<Buffer> => this.readChunk(segment, block, isSequential, scratch);
    return (
      this.find(segment, block) ??
      this.#cacheOf(segment).load(`${segment.name}/${position}`, position, size, read, this.#limitOf(segment))
    );
  }

  /** Brings a part's index into memory, where it stays for a while. */
  async loadIndex(part: Part): Promise<readonly PartBlock[]> {
    const known = blocksOf(part) ?? this.#indexLoads.get(part);
    if (known !== undefined) return known;
    const load = this.#limitOf(part.segment)
      .run(() => this.readChunk(part.segment, part, false))
      .then((record) => {
        const blocks = [...readPartIndex(record, part.first)];
        this.#caches.keepIndex(part, blocks);
        return blocks;
      })
      .finally(() => this.#indexLoads.delete(part));
    this.#indexLoads.set(part, load);
    return load;
  }

  /** Starts to load the blocks from an offset on. A failure comes up again, and is reported, when a block is really read. */
  prefetch(index: LogIndex, offset: number): void {
    for (let [count, bytes] = [0, 0]; count < READ_AHEAD.blocks && bytes < READ_AHEAD.bytes; count++) {
      const part = index.partAtOrAfter(offset);
      if (part === undefined || this.#limitOf(part.segment).isBusy) return;
      const block = blockAtOrAfter(part, offset);
      if (block === undefined) this.loadIndex(part).catch(() => {});
      else if (block.size > LARGEST_READ_AHEAD_BYTES) return;
      else if (this.find(part.segment, block) === undefined)
        this.load(part.segment, block, true).catch(() => {});
      bytes += (block ?? part).bytes;
      offset = (block ?? part).end;
    }
  }

  /** A chunk's verified contents. They are not cached. */
  async readChunk(
    segment: SealedSegment,
    place: PartBlock,
    isSequential: boolean,
    scratch?: Buffer,
  ): Promise<Buffer> {
    const { from, to } = rangeOf(place);
    const read = { from, to, segmentSize: segment.size, isSequential, scratch };
    return this.readWith(segment, read, (bytes) => contentsOf(segment.name, place, bytes));
  }

  /**
   * `verify` throws `DamageError` for bad bytes. If the local copy fails, a verified copy in the archive stands in.
   * `stop` ends a wait for the archive, whose request may still write to `read.scratch` afterwards.
   */
  async readWith<Result>(
    segment: SealedSegment,
    read: SegmentRead,
    verify: (bytes: Buffer) => Result,
    stop?: AbortSignal,
  ): Promise<Result> {
    const { archive } = this.#context;
    if (segment.isLocal) {
      try {
        return verify(await this.#journal.segments!.read(segment.name, read));
      } catch (error) {
        if (!segment.archived?.isVerified || archive === undefined || error instanceof MovedError)
          throw error;
      }
    }
    if (segment.parts.length === 0) throw new StorageError(`sealed segment ${segment.name} has been removed`);
    if (archive === undefined)
      throw new ArchiveError(
        'these messages are only in the archive, and the broker was started without --archive',
      );
    const result = archive.read(segment.archiveKey, read, verify);
    return stop === undefined ? result : unlessAborted(stop, result);
  }

  #limitOf({ isLocal }: SealedSegment): ReadLimit {
    return isLocal ? this.#reads : this.#caches.archiveReads;
  }

  #cacheOf({ isLocal }: SealedSegment): BlockCache {
    return isLocal ? this.#caches.blocks : this.#caches.archivedBlocks;
  }
}
