import type { Cursor } from '../../../storage/log/cursor.ts';

/** Past this, a subscription forgets the client that has been away longest. */
const MOST_CLIENTS = 1000;

const BY_CURSOR = new WeakMap<Cursor, StaleCopies>();

/**
 * The clients that may still have messages which a subscription has taken back unasked, at a lost connection or a
 * failover. A cumulative ack does not say where its work began, so such a client's next cumulative ack in a transaction
 * could commit work that another transaction repeats.
 */
export class StaleCopies {
  readonly #cursor: Cursor;
  readonly #clients = new Set<string>();
  /** Any client may have been sent the messages below this offset, as before a restart. */
  readonly #unknownBelow: number;

  private constructor(cursor: Cursor) {
    this.#cursor = cursor;
    this.#unknownBelow = cursor.redeliveriesEnd;
  }

  static of(cursor: Cursor): StaleCopies {
    let copies = BY_CURSOR.get(cursor);
    if (copies === undefined) BY_CURSOR.set(cursor, (copies = new StaleCopies(cursor)));
    return copies;
  }

  noteAttached(client: string): void {
    if (this.#cursor.unacked.first() < this.#unknownBelow) this.add(client);
  }

  add(client: string): void {
    const clients = this.#clients;
    clients.delete(client);
    if (clients.add(client).size > MOST_CLIENTS) clients.delete(clients.values().next().value!);
  }

  /** Returns whether the client had stale copies. The caller refuses an ack, after which the client drops the copies. */
  delete(client: string): boolean {
    return this.#clients.delete(client);
  }
}
