import type { Message } from '../message/message.ts';
import type { Throttle } from '../storage/back-pressure.ts';
import type { StorageContext } from '../storage/context.ts';

/** The bytes that one step may move before yielding. Each message counts as its body plus `MESSAGE_COST`. */
const ALLOWANCE_BYTES = 4 << 20;
const MESSAGE_COST = 512;
/** Making a dead letter takes as long as dozens of deliveries, so copies have a separate allowance. */
const COPIES = 32;
export const CONGESTION_PAUSE_MS = 5;

/** One run of a subscription: the time, how much work the run may still do, and when the next run is due. */
export class TimeSlice {
  readonly now: number;
  /** The slice ended with work left that could have been done at once. */
  isUnfinished = false;
  nextAt = Infinity;
  readonly #storage: StorageContext;
  readonly #throttle: Throttle;
  #allowance = ALLOWANCE_BYTES;
  #copiesLeft: number;
  #unsyncedBytes: number;

  /** The slice may copy one more message for each that has `arrived` since the last, so publishers cannot outrun expiry. */
  constructor(now: number, storage: StorageContext, throttle: Throttle, arrived: number) {
    this.#throttle = throttle;
    this.#copiesLeft = COPIES + arrived;
    this.#unsyncedBytes = storage.unsyncedBytes;
    this.now = now;
    this.#storage = storage;
  }

  /** Each step has its own allowance, so that a busy step does not starve the next. */
  beginStep(): void {
    this.#allowance = ALLOWANCE_BYTES;
  }

  spend(message: Message): void {
    this.#allowance -= MESSAGE_COST + message.bodySize;
  }

  spendOnBatch({ storedSize }: Message): void {
    this.#allowance -= MESSAGE_COST + storedSize;
  }

  mayGoOn(): boolean {
    if (this.#allowance <= 0) this.isUnfinished = true;
    return this.#allowance > 0;
  }

  /** Like `mayGoOn`, for work that may write copies, and so must wait for the disk as a publisher does. */
  mayWrite(): boolean {
    const { unsyncedBytes } = this.#storage;
    const hasCopied = unsyncedBytes > this.#unsyncedBytes;
    this.#unsyncedBytes = unsyncedBytes;
    if (hasCopied && --this.#copiesLeft <= 0) this.#allowance = 0;
    if (!this.#throttle.mustWait) return this.mayGoOn();
    this.wakeAt(this.now + CONGESTION_PAUSE_MS);
    return false;
  }

  /** Records the result of a step that limits its own work. */
  note(isFinished: boolean): void {
    if (!isFinished) this.isUnfinished = true;
  }

  wakeAt(time: number): void {
    if (time < this.nextAt) this.nextAt = time;
  }
}
