import { LRUCache } from 'lru-cache';
import type { Block } from './block.ts';

/** Reads in flight. More would not be faster, and each holds a block that the cache does not count yet. */
const MAX_LOADS = 8;

/** The durable blocks in memory, of all of a broker's journals, within one budget. */
export class BlockCache {
  readonly #blocks: LRUCache<string, Block>;
  readonly #loads = new Map<string, Promise<Block>>();
  readonly #waitingForTurn = new Set<() => void>();
  #reading = 0;

  constructor(capacityBytes: number) {
    this.#blocks = new LRUCache({ maxSize: capacityBytes, sizeCalculation: (block) => block.bytes.length });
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
  load(key: string, read: () => Promise<Block>): Promise<Block> {
    let load = this.#loads.get(key);
    if (load === undefined) this.#loads.set(key, (load = this.#readInTurn(key, read)));
    return load;
  }

  async #readInTurn(key: string, read: () => Promise<Block>): Promise<Block> {
    if (this.#reading < MAX_LOADS) this.#reading++;
    else await new Promise<void>((resolve) => this.#waitingForTurn.add(resolve));
    try {
      const block = await read();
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
