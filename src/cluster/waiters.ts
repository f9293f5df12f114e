import { Deferred } from '../support/async/deferred.ts';
import type { Clock } from '../support/clock.ts';

/** A condition variable for one run of a node: its parts wait here for some state of the cluster, until the run ends. */
export class Waiters {
  readonly clock: Clock;
  readonly #waiting = new Map<() => unknown, Deferred>();
  readonly #pauses = new Map<Deferred, () => void>();
  readonly #ended = new AbortController();

  constructor(clock: Clock) {
    this.clock = clock;
  }

  /** Aborted, with the reason, by `end`. */
  get signal(): AbortSignal {
    return this.#ended.signal;
  }

  async until(isMet: () => unknown): Promise<void> {
    this.signal.throwIfAborted();
    if (isMet()) return;
    const met = new Deferred();
    this.#waiting.set(() => isMet(), met);
    return met.promise;
  }

  /** Call this after any change that a waiter's condition may depend on. */
  notify(): void {
    for (const [isMet, met] of this.#waiting) if (isMet() && this.#waiting.delete(isMet)) met.resolve();
  }

  async pause(ms: number): Promise<void> {
    this.signal.throwIfAborted();
    const over = new Deferred();
    const wake = (): void => {
      this.#pauses.delete(over);
      over.resolve();
    };
    this.#pauses.set(over, this.clock.after(ms, wake));
    return over.promise;
  }

  end(reason: unknown): void {
    this.#ended.abort(reason);
    for (const met of this.#waiting.values()) met.reject(reason);
    this.#waiting.clear();
    for (const [over, cancel] of this.#pauses) {
      cancel();
      over.reject(reason);
    }
  }
}
