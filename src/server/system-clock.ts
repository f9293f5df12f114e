import type { Clock } from '../support/clock.ts';

/** How long deferred tasks may run before sockets get a turn. */
const TURN_MS = 10;
/** Timers count elapsed time, so a long one is cut short to notice a wall clock that was set meanwhile. */
const LONGEST_TIMER_MS = 60_000;

export class SystemClock implements Clock {
  #deferred: (() => void)[] = [];
  #scheduled = false;

  now(): number {
    return Date.now();
  }

  after(delayMs: number, task: () => void): () => void {
    const timer = setTimeout(task, Math.max(0, Math.min(delayMs, LONGEST_TIMER_MS)));
    return () => clearTimeout(timer);
  }

  defer(task: () => void): void {
    this.#deferred.push(task);
    if (this.#scheduled) return;
    this.#scheduled = true;
    setImmediate(this.#runTurn);
  }

  // One callback for all tasks, so that what they write to a socket leaves in one write.
  readonly #runTurn = (): void => {
    const tasks = this.#deferred;
    const count = tasks.length;
    const deadline = performance.now() + TURN_MS;
    let done = 0;
    do tasks[done++]();
    while (done < count && performance.now() < deadline);
    this.#deferred = tasks.slice(done);
    this.#scheduled = this.#deferred.length > 0;
    if (this.#scheduled) setImmediate(this.#runTurn);
  };
}
