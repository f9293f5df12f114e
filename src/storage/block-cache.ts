import { LRUCache } from 'lru-cache';
import { Block, RETIRED } from './block.ts';
import type { StorageSizes } from './context.ts';

/** Reads in flight. More would not be faster, and each holds a block that the cache does not count yet. */
const MAX_LOADS = 8;

/** Room in a slab, beyond a block's usual size, for a wide set or for a journal's own framing. */
const SLAB_MARGIN = 1 / 32;
const MOST_SPARE_SLABS = 128;

export interface BlockSource {
  readonly number: number;
  readonly size: number;
  readonly read: (scratch: Buffer | undefined) => Promise<Buffer>;
}

/**
 * The durable blocks in memory, of all of a broker's journals, within one budget. Their memory is reused: at a
 * million messages a second, leaving it to the garbage collector costs as much as handling the messages.
 */
export class BlockCache {
  readonly #blocks: LRUCache<string, Block>;
  readonly #loads = new Map<string, Promise<Block>>();
  readonly #waitingForTurn = new Set<() => void>();
  #reading = 0;

  readonly #slabSize: number;
  readonly #spareSlabs: Buffer[] = [];

  constructor({ cacheBytes, blockBytes }: StorageSizes) {
    this.#slabSize = Math.ceil(blockBytes * (1 + SLAB_MARGIN));
    this.#blocks = new LRUCache({
      maxSize: cacheBytes,
      sizeCalculation: (block) => (block.slab ?? block.bytes).length,
      dispose: (block) => {
        if (block.slab === undefined) return;
        block.number = RETIRED;
        this.#spare(block.slab);
      },
    });
  }

  /** An empty block to write in. */
  allocate(number: number, capacity: number): Block {
    const slab = this.#slabFor(capacity);
    return new Block(number, slab?.subarray(0, capacity) ?? Buffer.allocUnsafeSlow(capacity), 0, slab);
  }

  /** Whether a read that nobody is waiting for would hold up one that somebody is. */
  get isBusy(): boolean {
    return this.#loads.size >= MAX_LOADS;
  }

  get(key: string): Block | undefined {
    return this.#blocks.get(key);
  }

  set(key: string, block: Block): void {
    this.#blocks.set(key, block);
  }

  delete(key: string): void {
    this.#blocks.delete(key);
  }

  /** Those who want the same block share one read. */
  load(key: string, source: BlockSource): Promise<Block> {
    let load = this.#loads.get(key);
    if (load === undefined) this.#loads.set(key, (load = this.#readInTurn(key, source)));
    return load;
  }

  #slabFor(size: number): Buffer | undefined {
    if (size > this.#slabSize || size < this.#slabSize / 4) return undefined;
    return this.#spareSlabs.pop() ?? Buffer.allocUnsafeSlow(this.#slabSize);
  }

  #spare(slab: Buffer): void {
    if (this.#spareSlabs.length < MOST_SPARE_SLABS) this.#spareSlabs.push(slab);
  }

  async #readInTurn(key: string, { number, size, read }: BlockSource): Promise<Block> {
    if (this.#reading < MAX_LOADS) this.#reading++;
    else await new Promise<void>((resolve) => this.#waitingForTurn.add(resolve));
    try {
      const slab = this.#slabFor(size);
      const bytes = await read(slab);
      const isInSlab = bytes.buffer === slab?.buffer;
      if (slab !== undefined && !isInSlab) this.#spare(slab);
      const block = new Block(number, bytes, bytes.length, isInSlab ? slab : undefined);
      this.#blocks.set(key, block);
      return block;
    } finally {
      this.#loads.delete(key);
      const [next] = this.#waitingForTurn;
      if (this.#waitingForTurn.delete(next)) next();
      else this.#reading--;
    }
  }
}
