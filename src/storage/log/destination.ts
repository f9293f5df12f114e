import { pushTo } from '../../support/collections/push-to.ts';
import type { Payload } from './records.ts';

/** Takes messages for some logs of one journal. */
export interface Sink {
  append(payload: Payload, receipt: Receipt | undefined): void;
}

/** A journal as its writers see it, whether this node has the journal open or forwards to the node that has. */
export interface Writable {
  sinkFor(handles: readonly LogHandle[]): Sink;
  /** Resolves once all that was written before this call is durable. */
  synced(): Promise<unknown>;
  /** Holds back the next append until `change` is durable. Only a journal that is open on this node has this. */
  writeAfter?(change: Promise<unknown>): void;
}

/** A log as its writers see it. */
export interface LogHandle {
  readonly store: Writable;
}

/** Logs that take a message together, in whichever journals they are. Keep a destination for reuse between messages. */
export class Destination {
  readonly #sinks: readonly Sink[];

  constructor(handles: readonly LogHandle[]) {
    const byStore = new Map<Writable, LogHandle[]>();
    for (const handle of handles) pushTo(byStore, handle.store, handle);
    this.#sinks = Array.from(byStore, ([store, members]) => store.sinkFor(members));
  }

  append(payload: Payload, receipt?: Receipt): void {
    for (const sink of this.#sinks) sink.append(payload, receipt);
  }
}

type Syncable = Pick<Writable, 'synced'>;

/** Remembers which journals some messages went to, so that one promise can stand for all of the messages. */
export class Receipt {
  /** Whether the receipt's holder handles refused messages. A queue on another node reports a refusal only later. */
  readonly hearsRefusals: boolean;
  /** The holder's own number for the current message. */
  mark = 0;
  /** The sender retries the current message, so a full queue on another node must refuse it and not dead-letter it. */
  mustArrive = false;
  /** Set once a forwarded batch with a `mustArrive` message is closed, after which a new message could overtake it. */
  isUnderWay = false;
  /** Most receipts cover one journal, so the set of the other journals is made only when it is needed. */
  #latest: Syncable | undefined;
  #earlier: Set<Syncable> | undefined;
  #change: Promise<unknown> | undefined;
  readonly #refused = new Set<number>();

  constructor(hearsRefusals = false) {
    this.hearsRefusals = hearsRefusals;
  }

  add(store: Syncable): void {
    if (store === this.#latest) return;
    if (this.#latest !== undefined) (this.#earlier ??= new Set()).add(this.#latest);
    this.#latest = store;
  }

  /** The messages are not safe before this change to the topology is durable, which follows any earlier such change. */
  restOn(change: Promise<unknown>): void {
    this.#change = change;
  }

  /**
   * Resolves when every message added since the last call is durable or refused. Gives `undefined` if there is nothing
   * to wait for. A caller that writes to the log `exceptJournalOf` in the same turn need not wait for that log's
   * journal.
   */
  take(exceptJournalOf?: LogHandle): Promise<unknown> | undefined {
    if (this.#change !== undefined) this.#takeChange(this.#change, exceptJournalOf?.store);
    const [latest, earlier] = [this.#latest, this.#earlier];
    this.#latest = this.#earlier = undefined;
    if (earlier === undefined) return latest === exceptJournalOf?.store ? undefined : latest?.synced();
    earlier.add(latest!);
    if (exceptJournalOf !== undefined) earlier.delete(exceptJournalOf.store);
    return Promise.all(Array.from(earlier, (store) => store.synced()));
  }

  refuse(mark = this.mark): void {
    this.#refused.add(mark);
  }

  /** Returns true only once for each refused message. */
  wasRefused(mark = this.mark): boolean {
    return this.#refused.delete(mark);
  }

  get hasRefusals(): boolean {
    return this.#refused.size > 0;
  }

  /** The caller's journal waits in the caller's place, so that the turn stays atomic there. */
  #takeChange(change: Promise<unknown>, callersJournal: Writable | undefined): void {
    this.#change = undefined;
    if (callersJournal?.writeAfter === undefined) this.add({ synced: () => change });
    else callersJournal.writeAfter(change);
  }
}
