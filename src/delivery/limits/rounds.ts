import { type Clock, Wakeup } from '../../support/clock.ts';

/** Rounds are at least this far apart, so a busy stream is trimmed in batches. */
export const PAUSE_MS = 200;
export const PAUSE_AFTER_ERROR_MS = 10_000;

export interface RoundsHost {
  readonly clock: Clock;
  onReadError(error: unknown): void;
}

/** Runs a check that may read a log, one round at a time. Each round resolves with the time at which the next is due. */
export class Rounds {
  isStopped = false;
  readonly #host: RoundsHost;
  readonly #round: (now: number) => Promise<number>;
  readonly #wakeup: Wakeup;
  #dueAt = Infinity;
  #isRunning = false;

  constructor(host: RoundsHost, round: (now: number) => Promise<number>) {
    this.#host = host;
    this.#round = round;
    this.#wakeup = new Wakeup(host.clock, () => this.#start());
  }

  runWithin(delayMs: number): void {
    this.#runAt(this.#host.clock.now() + delayMs);
  }

  stop(): void {
    this.isStopped = true;
    this.#wakeup.stop();
  }

  #runAt(time: number): void {
    this.#dueAt = Math.min(this.#dueAt, time);
    if (!this.#isRunning) this.#wakeup.at(this.#dueAt);
  }

  #start(): void {
    const now = this.#host.clock.now();
    if (now < this.#dueAt) return this.#wakeup.at(this.#dueAt);
    this.#dueAt = Infinity;
    this.#isRunning = true;
    void this.#round(now)
      .catch((error: unknown) => {
        if (!this.isStopped) this.#host.onReadError(error);
        return now + PAUSE_AFTER_ERROR_MS;
      })
      .then((next) => {
        this.#isRunning = false;
        this.#runAt(Math.max(next, now + PAUSE_MS));
      });
  }
}
