import type { Message } from '../../message/message.ts';
import type { Backlog } from '../backlog.ts';
import type { Requeues } from '../requeues.ts';

const OFFSETS_PER_TURN = 16_384;

/**
 * Finds the messages that were delivered before a dispatcher began, and are still with a consumer or wait for a retry.
 * The dispatcher must deliver nothing until the scan ends, or the scan would find the new deliveries too.
 */
export class InFlightScan {
  readonly #backlog: Backlog;
  readonly #requeues: Requeues;
  readonly #end: number;
  #next: number;

  constructor(backlog: Backlog, requeues: Requeues) {
    this.#backlog = backlog;
    this.#requeues = requeues;
    this.#end = backlog.horizon;
    const { unacked } = backlog.cursor;
    // After a restart or a takeover every unacked message is ready, and there may be millions below the horizon.
    this.#next = unacked.size(backlog.log.end) === backlog.size ? this.#end : unacked.first();
  }

  get isKnown(): boolean {
    return this.#next >= this.#end;
  }

  /** Passes more in-flight messages to `show`. Returns false if it yielded with work left. */
  advance(show: (offset: number, message: Message) => void): boolean {
    const { unacked } = this.#backlog.cursor;
    for (let count = 0; (this.#next = unacked.next(this.#next)) < this.#end; this.#next++) {
      if (count++ === OFFSETS_PER_TURN) return false;
      if (!this.#requeues.isHeld(this.#next) && !this.#requeues.awaitsRetry(this.#next)) continue;
      const message = this.#backlog.reader.read(this.#next);
      if (message === undefined) break;
      show(this.#next, message);
    }
    return true;
  }
}
