import type { Log } from '../storage/log.ts';
import { inspectAt, offsetKeeping, offsetSince } from '../storage/log-search.ts';
import { type Clock, Wakeup } from '../support/clock.ts';

/** Rounds are at least this far apart, so a busy stream is trimmed in batches. */
const PAUSE_MS = 200;
const PAUSE_AFTER_ERROR_MS = 10_000;

export interface RetentionLimits {
  readonly maxAgeMs: number;
  /** Of whole stored messages. The fewest that reach this size are kept. */
  readonly maxBytes: number;
}

export interface RetentionHost {
  readonly clock: Clock;
  onReadError(error: unknown): void;
}

/** Decides when a stream's oldest messages go, whether or not anything else happens to it. */
export class Retention {
  readonly #log: Log;
  readonly #limits: RetentionLimits;
  readonly #host: RetentionHost;
  readonly #truncate: (offset: number) => void;
  readonly #wakeup: Wakeup;
  #dueAt = Infinity;
  #isRunning = false;
  #isStopped = false;

  constructor(log: Log, limits: RetentionLimits, host: RetentionHost, truncate: (offset: number) => void) {
    this.#log = log;
    this.#limits = limits;
    this.#host = host;
    this.#truncate = truncate;
    this.#wakeup = new Wakeup(host.clock, () => this.#startRound());
    this.#runAt(host.clock.now());
  }

  noteGrowth(): void {
    const { maxAgeMs, maxBytes } = this.#limits;
    this.#runAt(this.#host.clock.now() + Math.max(PAUSE_MS, this.#log.runs.bytes > maxBytes ? 0 : maxAgeMs));
  }

  stop(): void {
    this.#isStopped = true;
    this.#wakeup.stop();
  }

  #runAt(time: number): void {
    this.#dueAt = Math.min(this.#dueAt, time);
    if (!this.#isRunning) this.#wakeup.at(this.#dueAt);
  }

  #startRound(): void {
    const { clock } = this.#host;
    const now = clock.now();
    if (now < this.#dueAt) return this.#wakeup.at(this.#dueAt);
    this.#dueAt = Infinity;
    this.#isRunning = true;
    void this.#trim(now)
      .catch((error: unknown) => {
        if (!this.#isStopped) this.#host.onReadError(error);
        return now + PAUSE_AFTER_ERROR_MS;
      })
      .then((next) => {
        this.#isRunning = false;
        this.#runAt(Math.max(next, now + PAUSE_MS));
      });
  }

  /** Returns when the oldest message that is left will be too old. */
  async #trim(now: number): Promise<number> {
    const log = this.#log;
    const { maxAgeMs, maxBytes } = this.#limits;
    const byAge = maxAgeMs < Infinity ? await offsetSince(log, now - maxAgeMs + 1) : 0;
    const bySize = log.runs.bytes > maxBytes ? await offsetKeeping(log, maxBytes) : 0;
    const start = Math.min(Math.max(byAge, bySize), log.durableEnd);
    if (this.#isStopped) return Infinity;
    if (start > log.start) this.#truncate(start);
    if (maxAgeMs === Infinity) return Infinity;
    return (await inspectAt(log, log.start, (reader) => reader.arrivedAt + maxAgeMs)) ?? Infinity;
  }
}
