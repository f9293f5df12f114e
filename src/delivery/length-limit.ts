import type { StoredMessage } from '../message/stored-message.ts';
import { NONE } from '../support/offset-set.ts';
import type { Backlog } from './backlog.ts';
import type { Discards } from './discards.ts';
import { BodyBytes } from './indexes/body-bytes.ts';
import type { Indexer } from './indexes/indexer.ts';
import type { Turn } from './turn.ts';

/** Holds a backlog to its maximum length and size, by dropping its head or by refusing newcomers. */
export class LengthLimit {
  readonly #backlog: Backlog;
  readonly #discards: Discards;
  readonly #bytes = new BodyBytes();
  readonly #bytesIndexer: Indexer | undefined;

  constructor(backlog: Backlog, discards: Discards) {
    this.#backlog = backlog;
    this.#discards = discards;
    if (backlog.rules.maxBytes < Infinity) this.#bytesIndexer = backlog.addIndex(this.#bytes);
  }

  close(): void {
    this.#backlog.removeIndex(this.#bytesIndexer);
  }

  /**
   * Whether there is room for one more. `extra` are messages that count though they are not ready, and `leaving`
   * says how many ready ones consumers are about to take.
   */
  hasRoomFor(message: StoredMessage, extra: number, leaving: () => number): boolean {
    const { log, rules, size } = this.#backlog;
    this.#bytesIndexer?.advance(log.end);
    const fits = (share: number): boolean =>
      size * share + extra < rules.maxLength &&
      this.#bytes.total * share + message.bodySize <= rules.maxBytes;
    return fits(1) || (size > 0 && fits(Math.max(0, size - leaving()) / size));
  }

  /** Run this after consumers have taken what they can. `nextToDrop` may give `NONE` while it does not know. */
  run(turn: Turn, extra: number, nextToDrop: () => number): void {
    const backlog = this.#backlog;
    const { log, rules } = backlog;
    turn.note(this.#bytesIndexer?.advance(log.end) ?? true);
    if (rules.refusesOverflow) return;
    while (backlog.size + extra > rules.maxLength || this.#bytes.total > rules.maxBytes) {
      const offset = nextToDrop();
      const message = offset !== NONE && turn.mayWrite() ? backlog.reader.read(offset) : undefined;
      if (message === undefined) return;
      turn.spend(message);
      backlog.take(offset, message);
      this.#discards.send(offset, message, 'maxlen', turn.now);
    }
  }
}
