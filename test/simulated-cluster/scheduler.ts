// Simulated time. While a `Scheduler` runs, it stands behind the timers, clocks and random bytes of this process.
import crypto from 'node:crypto';
import { syncBuiltinESMExports } from 'node:module';
import os from 'node:os';
import TinyQueue from 'tinyqueue';
import { Random } from '../support/random.ts';

const EPOCH = 1_800_000_000_000;
/** Node.js runs all microtasks between two immediates, and a batch of immediates costs one pass of its event loop. */
const STEPS_IN_A_BATCH = 256;

const realSetImmediate = setImmediate;

/** A machine's clocks, which may drift, be set, or stand still while the machine is suspended. */
export class MachineClock {
  rate = 1;
  /** How far the wall clock is ahead of the elapsed time. */
  wallOffset = EPOCH;
  uptimeOffset = 0;
  #scheduler;
  #elapsed = 0;
  #readAt = 0;

  constructor(scheduler) {
    this.#scheduler = scheduler;
  }

  get elapsed() {
    const { now } = this.#scheduler;
    this.#elapsed += (now - this.#readAt) * this.rate;
    this.#readAt = now;
    return this.#elapsed;
  }

  /** How far the wall clock is ahead of true time. */
  get leadMs() {
    return this.elapsed + this.wallOffset - EPOCH - this.#scheduler.now;
  }

  setRate(rate) {
    this.#elapsed = this.elapsed;
    this.rate = rate;
  }

  /** Takes `ms` out of the elapsed time, as a suspension does. */
  skip(ms) {
    this.#elapsed = this.elapsed - ms;
    this.wallOffset += ms;
    this.uptimeOffset += ms;
  }
}

/** Whatever runs tasks: a node, a NATS server or the clients. No promise is shared between two processes. */
export class Process {
  isAlive = true;
  /** The events that have come due while the process is frozen. */
  held;
  #freezes = 0;

  /** A process without `clock` uses no promise, so the next task can follow its task at once. */
  constructor(scheduler, clock) {
    this.scheduler = scheduler;
    this.clock = clock;
  }

  get isRunning() {
    return this.isAlive && this.held === undefined;
  }

  after(ms, task) {
    return this.scheduler.add(this, ms, task);
  }

  pause(ms) {
    return new Promise((resolve) => this.after(ms, resolve));
  }

  freeze() {
    if (this.#freezes++ === 0) this.held = [];
  }

  thaw() {
    if (--this.#freezes > 0) return;
    const { held } = this;
    this.held = undefined;
    for (const event of held) this.scheduler.requeue(event);
  }
}

/** Also stands for Node's `Timeout`. */
class Event {
  constructor(process, task) {
    this.process = process;
    this.task = task;
    this.at = 0;
    this.order = 0;
  }

  unref() {
    return this;
  }
}

export class Scheduler {
  now = 0;
  /** The process whose task is running, or whose microtasks are. */
  current;
  #events = new TinyQueue([], (a, b) => a.at - b.at || a.order - b.order);
  #order = 0;
  #bytes;

  constructor(seed) {
    this.random = new Random(seed);
    this.#bytes = new Random(~seed);
  }

  /** A number from `least` up to `most`. */
  between(least, most) {
    return least + ((most - least) * this.random.below(2 ** 30)) / 2 ** 30;
  }

  add(process, ms, task) {
    return this.requeue(new Event(process, task), ms);
  }

  requeue(event, ms = 0) {
    event.at = this.now + ms;
    event.order = this.#order++;
    this.#events.push(event);
    return event;
  }

  /** Runs every process until `main`, which is a task of `process`, has settled. */
  async run(process, main) {
    const restore = this.#replaceGlobals();
    let outcome;
    process.after(0, () => {
      const running = main();
      const settle = () => (outcome = running);
      running.then(settle, settle);
    });
    const step = () => outcome ?? this.#step();
    try {
      while (outcome === undefined) {
        for (let count = 0; count < STEPS_IN_A_BATCH; count++) realSetImmediate(step);
        await new Promise((resolve) => realSetImmediate(resolve));
      }
      return outcome;
    } finally {
      restore();
    }
  }

  /** Runs tasks up to one that may have left microtasks. */
  #step() {
    for (;;) {
      const event = this.#events.pop();
      const { process, task } = event;
      if (task === undefined || !process.isAlive) continue;
      this.now = event.at;
      if (process.held !== undefined) {
        process.held.push(event);
        continue;
      }
      this.current = process;
      task();
      if (process.clock !== undefined) return;
    }
  }

  #replaceGlobals() {
    const lasting = (ms) => Math.max(1, ms || 0) / this.current.clock.rate;
    const cancel = (event) => event instanceof Event && (event.task = undefined);
    const randomBytes = (size) => Buffer.from(Array.from({ length: size }, () => this.#bytes.below(256)));
    const replacements = [
      [globalThis, 'setTimeout', (task, ms) => this.current.after(lasting(ms), task)],
      [globalThis, 'setImmediate', (task) => this.current.after(0, task)],
      [
        globalThis,
        'setInterval',
        (task, ms) => {
          const event = this.current.after(lasting(ms), () => {
            this.requeue(event, lasting(ms));
            task();
          });
          return event;
        },
      ],
      [globalThis, 'clearTimeout', cancel],
      [globalThis, 'clearInterval', cancel],
      [performance, 'now', () => this.current.clock.elapsed],
      [Date, 'now', () => Math.floor(this.current.clock.elapsed + this.current.clock.wallOffset)],
      [os, 'uptime', () => (this.current.clock.elapsed + this.current.clock.uptimeOffset) / 1000],
      [Math, 'random', () => this.between(0, 1)],
      [crypto, 'randomBytes', randomBytes],
    ];
    const originals = replacements.map(([owner, name]) => [owner, name, owner[name]]);
    const install = (list) => {
      for (const [owner, name, value] of list) owner[name] = value;
      syncBuiltinESMExports();
    };
    install(replacements);
    return () => install(originals);
  }
}
