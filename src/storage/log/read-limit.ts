import { Semaphore } from '../../support/async/semaphore.ts';

/** More would not be faster, and each read holds a block that the cache does not count yet. */
const MOST_READS = 8;

/** Limits the reads in flight. Each store has its own limit, so that a stalled journal holds up no other's readers. */
export class ReadLimit {
  readonly #turns = new Semaphore(MOST_READS);
  #reading = 0;

  /** Whether a prefetch would hold up a read that a consumer is waiting for. */
  get isBusy(): boolean {
    return this.#reading >= MOST_READS;
  }

  run<Result>(read: () => Promise<Result>): Promise<Result> {
    this.#reading++;
    return this.#turns.run(read).finally(() => this.#reading--);
  }
}
