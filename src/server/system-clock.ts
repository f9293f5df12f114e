import { uptime } from 'node:os';
import type { Clock } from '../support/clock.ts';
import { type Logger, SILENT } from '../support/logger.ts';
import type { ClockFile, ClockReading } from './clock-file.ts';

/** How long deferred tasks may run before sockets get a turn. */
const TURN_MS = 10;
/** Timers do not count the time that a machine sleeps, so a long delay is waited out in parts. */
const LONGEST_TIMER_MS = 60_000;
/** Up to this far off, the machine's clock is simply followed. */
const TOLERANCE_MS = 100;
/** Beyond the tolerance, the broker's time runs faster or slower by this share until it agrees with the machine's. */
const SLEW = 0.01;
/** The machine's uptime may be in whole seconds. */
const SHORTEST_SLEEP_MS = 2000;

/**
 * The machine's time, without its jumps. A clock that is set forward would otherwise expire messages, queues and
 * consumers that have hardly waited, and a clock that is set back would stall them. While the broker's time is behind
 * the machine's, a reading is kept in `file`, from which the next start goes on.
 */
export class SystemClock implements Clock {
  skewMs = 0;
  readonly #logger: Logger;
  readonly #file: ClockFile | undefined;
  #saved: ClockReading | undefined;
  #time: number;
  #elapsed = performance.now();
  #uncounted = uncountedMs();
  #deferred: (() => void)[] = [];
  #scheduled = false;

  constructor(logger = SILENT, file?: ClockFile) {
    const wall = Date.now();
    this.#logger = logger;
    this.#file = file;
    this.#saved = file?.read();
    this.skewMs = lagAt(wall, this.#saved);
    this.#time = wall - this.skewMs;
  }

  now(): number {
    const elapsed = performance.now();
    const wall = Date.now();
    const passed = elapsed - this.#elapsed;
    this.#elapsed = elapsed;
    if (Math.abs(wall - this.#time - passed) > TOLERANCE_MS) this.#slewToward(wall, passed);
    else {
      this.#time = Math.max(this.#time, wall);
      this.skewMs = 0;
    }
    if (this.skewMs > 0 || this.#saved !== undefined) this.#save(wall);
    return Math.floor(this.#time);
  }

  /** The one exception to even time: a node that is joining a cluster takes the time of the others. */
  shiftBy(ms: number): void {
    this.#time = this.now() + ms;
    this.skewMs -= ms;
    this.#save(Date.now());
  }

  after(delayMs: number, task: () => void): () => void {
    if (delayMs > LONGEST_TIMER_MS) return this.#at(this.now() + delayMs, task);
    const timer = setTimeout(task, Math.max(0, delayMs));
    return () => clearTimeout(timer);
  }

  defer(task: () => void): void {
    this.#deferred.push(task);
    if (this.#scheduled) return;
    this.#scheduled = true;
    setImmediate(this.#runTurn);
  }

  #at(dueAt: number, task: () => void): () => void {
    let timer: NodeJS.Timeout;
    const wait = (): void => {
      const leftMs = dueAt - this.now();
      timer = leftMs > 0 ? setTimeout(wait, Math.min(leftMs, LONGEST_TIMER_MS)) : setTimeout(task);
    };
    wait();
    return () => clearTimeout(timer);
  }

  #slewToward(wall: number, passed: number): void {
    this.#time += passed;
    const hasJumped = (): boolean => Math.abs(wall - this.#time - this.skewMs) > SHORTEST_SLEEP_MS;
    if (hasJumped()) this.#time += this.#takeSleep();
    if (hasJumped()) {
      const seconds = Math.round((wall - this.#time - this.skewMs) / 1000);
      this.#logger.warn({ seconds }, "the machine's clock has jumped");
    }
    this.#time += Math.max(-SLEW * passed, Math.min(SLEW * passed, wall - this.#time));
    this.skewMs = wall - Math.floor(this.#time);
  }

  /** Writes only when the reading on disk no longer predicts the lag. */
  #save(wall: number): void {
    const isBehind = this.skewMs > 0;
    if (isBehind && Math.abs(this.skewMs - lagAt(wall, this.#saved)) <= TOLERANCE_MS) return;
    this.#saved = isBehind ? { time: this.#time, wall } : undefined;
    this.#file?.write(this.#saved);
  }

  /** How long the machine has slept since the last call. That time has really passed. */
  #takeSleep(): number {
    const slept = uncountedMs() - this.#uncounted;
    this.#uncounted += slept;
    return slept > SHORTEST_SLEEP_MS ? slept : 0;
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

/** How far the broker's time is behind at `wall`, if it has caught up at the usual rate since the reading. */
function lagAt(wall: number, reading: ClockReading | undefined): number {
  if (reading === undefined) return 0;
  // The machine's clock may have been set back since, and the reading's time has passed all the same.
  const time = reading.time + (1 + SLEW) * Math.max(0, wall - reading.wall);
  return Math.max(0, Math.round(wall - time));
}

/** The part of the machine's uptime that the process's own timer has not counted. */
function uncountedMs(): number {
  return 1000 * uptime() - performance.now();
}
