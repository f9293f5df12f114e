import assert from 'node:assert/strict';
import { setImmediate as nextTurn } from 'node:timers/promises';

const MOST_TURNS_TO_SETTLE = 100_000;

/** A `Clock` whose time moves only when it is told to. Deferred tasks run by themselves, as in the broker. */
export class ManualClock {
  skewMs = 0;
  #now = 1_700_000_000_000;
  #timers = new Set();
  #deferred = 0;

  now() {
    return this.#now;
  }

  after(delayMs, task) {
    const timer = { dueAt: this.#now + delayMs, task };
    this.#timers.add(timer);
    return () => this.#timers.delete(timer);
  }

  defer(task) {
    this.#deferred++;
    setImmediate(() => {
      this.#deferred--;
      task();
    });
  }

  /** Jumps ahead, runs the timers that are due then, and returns how many they were. */
  advance(ms) {
    this.#now += ms;
    const due = [...this.#timers].filter((timer) => timer.dueAt <= this.#now);
    for (const timer of due.sort((a, b) => a.dueAt - b.dueAt)) if (this.#timers.delete(timer)) timer.task();
    return due.length;
  }

  /** Waits until nothing is left to do at this time. Work that only ever asks for more fails it. */
  async settle() {
    for (let turns = 0; turns < MOST_TURNS_TO_SETTLE; turns++) {
      await nextTurn();
      if (this.advance(0) + this.#deferred === 0) return;
    }
    assert.fail('it never comes to rest');
  }

  /** Lets time pass, and settles at each timer on the way. */
  async pass(ms) {
    const end = this.#now + ms;
    for (await this.settle(); this.#now < end; await this.settle()) {
      this.#now = Math.min(end, ...Array.from(this.#timers, ({ dueAt }) => dueAt));
    }
  }
}
