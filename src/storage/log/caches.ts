import { LRUCache } from 'lru-cache';
import type { StorageSizes } from '../context.ts';
import type { Part, PartBlock } from '../sealed/sealed-segment.ts';
import { BlockCache } from './block-cache.ts';
import { ReadLimit } from './read-limit.ts';

/** About what a listed block takes in memory. */
const BYTES_PER_LISTED_BLOCK = 128;
/** The share of `cacheBytes` that archived blocks get besides, and likewise the parts' indexes. */
const EXTRA_SHARE = 1 / 4;

/** What all of a broker's stores keep in memory of what they have read. */
export class Caches {
  readonly blocks: BlockCache;
  /** Archived blocks have their own memory and their own limit on reads, so a cold reader holds up no other reader. */
  readonly archivedBlocks: BlockCache;
  readonly archiveReads = new ReadLimit();
  readonly #indexes: LRUCache<Part, Part>;

  constructor(sizes: StorageSizes) {
    const extraBytes = Math.ceil(EXTRA_SHARE * sizes.cacheBytes);
    this.blocks = new BlockCache(sizes);
    this.archivedBlocks = new BlockCache({ ...sizes, cacheBytes: extraBytes });
    this.#indexes = new LRUCache({
      maxSize: extraBytes,
      sizeCalculation: ({ blocks }) => Math.min(extraBytes, BYTES_PER_LISTED_BLOCK * (1 + blocks!.length)),
      dispose: (part) => (part.blocks = undefined),
      noDisposeOnSet: true,
    });
  }

  keepIndex(part: Part, blocks: readonly PartBlock[]): void {
    part.blocks = blocks;
    this.#indexes.set(part, part);
  }
}
