import { pushTo } from '../support/push-to.ts';
import type { Log } from './log.ts';
import { LogSet } from './log-set.ts';
import type { LogStore } from './log-store.ts';
import type { Payload } from './records.ts';

/** Logs that take a message together, in whichever journals they are. It is worth keeping between messages. */
export class Destination {
  readonly #sets: readonly LogSet[];

  constructor(logs: readonly Log[]) {
    const byStore = new Map<LogStore, Log[]>();
    for (const log of logs) {
      pushTo(byStore, log.store, log);
    }
    this.#sets = Array.from(byStore.values(), (members) => new LogSet(members));
  }

  append(payload: Payload, receipt?: Receipt): void {
    for (const set of this.#sets) {
      const { store } = set.logs[0];
      if (store.append(set, payload)) receipt?.add(store);
    }
  }
}

/** Remembers which journals some messages went to, so that one promise can stand for all of them. */
export class Receipt {
  readonly #stores = new Set<LogStore>();
  #latest: LogStore | undefined;

  add(store: LogStore): void {
    if (store !== this.#latest) this.#stores.add((this.#latest = store));
  }

  /**
   * Resolves when all that was added since the last call is durable; `undefined` if nothing has to be.
   * A log's own journal need not be waited for by one who writes to that log in the same turn.
   */
  take(exceptJournalOf?: Log): Promise<unknown> | undefined {
    if (this.#latest === undefined) return undefined;
    if (exceptJournalOf !== undefined) this.#stores.delete(exceptJournalOf.store);
    const syncs = Array.from(this.#stores, (store) => store.commit.synced());
    this.#stores.clear();
    this.#latest = undefined;
    return syncs.length > 1 ? Promise.all(syncs) : syncs[0];
  }
}
