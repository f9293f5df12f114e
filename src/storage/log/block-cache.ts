import { LRUCache } from 'lru-cache';
import { borrowBuffer, giveBack } from '../../support/bytes/buffer-pool.ts';
import { sharingOf, stopSharing } from '../../support/bytes/shared-bytes.ts';
import type { StorageSizes } from '../context.ts';
import { Block, RETIRED } from './block.ts';
import type { ReadLimit } from './read-limit.ts';

/** While nobody has read for this long, as when a backlog fills, new blocks get only this share of the cache. */
const UNREAD = { forMs: 1000, share: 1 / 4 };

/** Room in a slab, as a share of the block, for a journal's own framing while it is read. */
const FRAMING = 1 / 64;

/** Reads a block from its journal or sealed segment, into `scratch` if possible. */
type ReadBlock = (scratch: Buffer | undefined) => Promise<Buffer>;

/** The durable blocks in memory, of all of a broker's journals, within one budget. Their memory is reused. */
export class BlockCache {
  readonly #blocks: LRUCache<string, Block>;
  readonly #loads = new Map<string, Promise<Block>>();
  /** Evicted blocks that stay in memory until sockets have sent them, and so are still worth finding. */
  readonly #beingSent = new Map<string, Block>();
  readonly #smallestSlab: number;
  #hasBeenRead = false;
  #readAt = 0;

  constructor({ cacheBytes, blockBytes }: Pick<StorageSizes, 'cacheBytes' | 'blockBytes'>) {
    this.#smallestSlab = blockBytes / 32;
    this.#blocks = new LRUCache({
      maxSize: cacheBytes,
      sizeCalculation: (block) => (block.slab ?? block.bytes).length,
      dispose: (block, key, reason) => this.#retire(block, reason === 'evict' ? key : undefined),
    });
  }

  allocate(number: number, capacity: number): Block {
    const slab = this.#slabFor(capacity);
    return new Block(number, slab?.subarray(0, capacity) ?? Buffer.allocUnsafeSlow(capacity), 0, slab);
  }

  get(key: string): Block | undefined {
    const block = this.#blocks.get(key) ?? this.#beingSent.get(key);
    this.#hasBeenRead ||= block !== undefined;
    return block;
  }

  /** Takes a block that has just been written. */
  set(key: string, block: Block, now: number): void {
    const blocks = this.#blocks;
    if (this.#hasBeenRead) [this.#readAt, this.#hasBeenRead] = [now, false];
    if (now - this.#readAt > UNREAD.forMs)
      while (blocks.calculatedSize > UNREAD.share * blocks.maxSize) blocks.pop();
    blocks.set(key, block);
  }

  delete(key: string): void {
    this.#blocks.delete(key);
    this.#beingSent.delete(key);
  }

  /** Concurrent loads of the same block share one read. */
  load(key: string, number: number, size: number, read: ReadBlock, limit: ReadLimit): Promise<Block> {
    const load = this.#loads.get(key) ?? limit.run(() => this.#read(key, number, size, read));
    this.#loads.set(key, load);
    return load;
  }

  /** Takes the block's memory back once no socket holds it. Given a `key`, the block can be found until then. */
  #retire(block: Block, key: string | undefined): void {
    const sharing = sharingOf(block.bytes);
    if (sharing?.isHeld) {
      if (key !== undefined) this.#beingSent.set(key, block);
      return sharing.afterRelease(() => {
        if (key !== undefined && this.#beingSent.get(key) === block) this.#beingSent.delete(key);
        this.#retire(block, undefined);
      });
    }
    if (block.slab === undefined || block.awaitsReader) return;
    block.number = RETIRED;
    stopSharing(block.slab);
    giveBack(block.slab);
  }

  #slabFor(size: number): Buffer | undefined {
    return size < this.#smallestSlab ? undefined : borrowBuffer(size);
  }

  async #read(key: string, number: number, size: number, read: ReadBlock): Promise<Block> {
    try {
      const slab = this.#slabFor(size * (1 + FRAMING));
      const bytes = await read(slab);
      const isInSlab = bytes.buffer === slab?.buffer;
      if (slab !== undefined && !isInSlab) giveBack(slab);
      const block = new Block(number, bytes, bytes.length, isInSlab ? slab : undefined);
      block.awaitsReader = true;
      this.#blocks.set(key, block);
      return block;
    } finally {
      this.#loads.delete(key);
    }
  }
}
