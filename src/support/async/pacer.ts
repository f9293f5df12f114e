import type { Clock } from '../clock.ts';

const STEPS_PER_TURN = 20_000;

/** Work that yields the number of steps that it has just taken, so that its caller chooses whether to pace it. */
export type Job<Result = void> = Generator<number, Result, undefined>;

export function runUnpaced<Result>(job: Job<Result>): Result {
  for (;;) {
    const next = job.next();
    if (next.done) return next.value;
  }
}

/** Cuts a long job of small steps into turns, so that heartbeats and other clients go on. */
export class Pacer {
  readonly #clock: Clock;
  #steps = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Counts work, and returns whether it is time to `pause`. */
  step(steps = 1): boolean {
    return (this.#steps += steps) >= STEPS_PER_TURN;
  }

  pause(): Promise<void> {
    this.#steps = 0;
    return new Promise((resolve) => this.#clock.defer(resolve));
  }

  async run<Result>(job: Job<Result>): Promise<Result> {
    for (;;) {
      const next = job.next();
      if (next.done) return next.value;
      if (this.step(next.value)) await this.pause();
    }
  }
}
