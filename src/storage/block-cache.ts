import { LRUCache } from 'lru-cache';
import { borrowBuffer, giveBack } from '../support/buffer-pool.ts';
import { Block, RETIRED } from './block.ts';
import type { StorageSizes } from './context.ts';

/** Reads in flight. More would not be faster, and each holds a block that the cache does not count yet. */
const MAX_LOADS = 8;

/** Room in a slab, as a share of the block, for a journal's own framing while it is read. */
const FRAMING = 1 / 64;

export interface BlockSource {
  readonly number: number;
  readonly size: number;
  readonly read: (scratch: Buffer | undefined) => Promise<Buffer>;
}

/** The durable blocks in memory, of all of a broker's journals, within one budget. Their memory is reused. */
export class BlockCache {
  readonly #blocks: LRUCache<string, Block>;
  readonly #loads = new Map<string, Promise<Block>>();
  readonly #waitingForTurn = new Set<() => void>();
  #reading = 0;

  readonly #smallestSlab: number;

  constructor({ cacheBytes, blockBytes }: StorageSizes) {
    this.#smallestSlab = blockBytes / 4;
    this.#blocks = new LRUCache({
      maxSize: cacheBytes,
      sizeCalculation: (block) => (block.slab ?? block.bytes).length,
      dispose: (block) => {
        if (block.slab === undefined) return;
        block.number = RETIRED;
        giveBack(block.slab);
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
    return size < this.#smallestSlab ? undefined : borrowBuffer(size);
  }

  async #readInTurn(key: string, { number, size, read }: BlockSource): Promise<Block> {
    if (this.#reading < MAX_LOADS) this.#reading++;
    else await new Promise<void>((resolve) => this.#waitingForTurn.add(resolve));
    try {
      const slab = this.#slabFor(size * (1 + FRAMING));
      const bytes = await read(slab);
      const isInSlab = bytes.buffer === slab?.buffer;
      if (slab !== undefined && !isInSlab) giveBack(slab);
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
