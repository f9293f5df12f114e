import { pushTo } from '../../support/collections/push-to.ts';

const MOST_WAITING_PER_KEY = 1000;
const MOST_WAITING = 10_000;

/** Runs a few tasks at a time. Keys take turns, so that a key with many tasks delays another key by one task. */
export class FairQueue {
  readonly concurrency: number;
  /** By key, the functions that start the waiting tasks. The first key has the next turn. */
  readonly #waiting = new Map<string, (() => void)[]>();
  #size = 0;
  #running = 0;

  constructor(concurrency: number) {
    this.concurrency = concurrency;
  }

  /** Whether another task of this key may wait. A key with no task waiting always has room. */
  hasRoomFor(key: string): boolean {
    return (this.#waiting.get(key)?.length ?? 0) < (this.#size < MOST_WAITING ? MOST_WAITING_PER_KEY : 1);
  }

  async run<Result>(key: string, task: () => Promise<Result>): Promise<Result> {
    if (this.#running < this.concurrency) this.#running++;
    else {
      this.#size++;
      await new Promise<void>((start) => pushTo(this.#waiting, key, start));
    }
    try {
      return await task();
    } finally {
      this.#passTurn();
    }
  }

  #passTurn(): void {
    const next = this.#waiting.entries().next().value;
    if (next === undefined) {
      this.#running--;
      return;
    }
    const [key, starts] = next;
    this.#size--;
    starts.shift()!();
    this.#waiting.delete(key);
    if (starts.length > 0) this.#waiting.set(key, starts);
  }
}
