import type { LogStore } from '../../storage/log/log-store.ts';
import { type Log, OWN_LOG } from '../../storage/log/log.ts';
import { SHARED_JOURNAL } from '../../storage/storage.ts';
import { Deferred } from '../../support/async/deferred.ts';
import { type Clock, wallTime } from '../../support/clock.ts';
import { describeError, MovedError, preconditionFailed } from '../../support/errors.ts';
import { type Capacity, checkRoom } from '../limits.ts';
import {
  isCommit,
  type TransactionRecord,
  type TransactionRequest,
  type TransactionStatus,
} from './status.ts';

const LONGEST_TIMEOUT_MS = 24 * 3_600_000;
/** How many outcomes are kept, for clients that lost an answer and ask again. */
const MOST_OUTCOMES = 10_000;
const RETRY_MS = 1000;
/** Longer than a backup may take to cut. */
const LONGEST_PAUSE_MS = 35_000;
const NOTE_PREFIX = '\x01transaction ';
const LAST_ID_NOTE = '\x01last-transaction';

/** Resolves with false if the journal is on a node that is down, and so cannot carry out the decision yet. */
export type EndPart = (journal: string, id: number, isCommitted: boolean) => Promise<boolean>;

export interface Outcome extends TransactionStatus {
  readonly owner: string;
}

interface Unfinished {
  record: TransactionRecord;
  /** Resolves once `record` is durable. */
  saved: Promise<unknown>;
  /** The journals that are known to have carried out the decision. */
  readonly endedIn: Set<string>;
  /** The latest try at carrying out the decision. */
  finishing?: Promise<void>;
  cancelTimer?: () => void;
}

/** What the coordinator's log has of each transaction, with the transaction's id. */
export function* storedTransactions(log: Log): Generator<[id: number, stored: TransactionRecord | Outcome]> {
  for (const [name, value] of log.notes)
    if (name.startsWith(NOTE_PREFIX))
      yield [Number(name.slice(NOTE_PREFIX.length)), JSON.parse(value) as TransactionRecord | Outcome];
}

/**
 * Decides the outcome of every transaction. A journal is on the record before it takes a part, and the record stays until
 * each journal has carried out the decision. So whoever opens the coordinator's journal next can finish what was begun.
 */
export class Coordinator {
  readonly store: LogStore;
  readonly #log: Log;
  readonly #clock: Clock;
  readonly #capacity: Capacity;
  readonly #endPart: EndPart;
  readonly #unfinished = new Map<number, Unfinished>();
  readonly #countsByOwner = new Map<string, number>();
  /** The ids that have an outcome, the oldest first. */
  readonly #ended = new Set<number>();
  readonly #pauses = new Map<string, { readonly over: Deferred; readonly cancelTimer: () => void }>();
  #isClosed = false;

  constructor(store: LogStore, capacity: Capacity, endPart: EndPart) {
    this.store = store;
    this.#log = store.logs.get(OWN_LOG) ?? store.resumeLog(OWN_LOG, 'all');
    this.#clock = store.context.clock;
    this.#capacity = capacity;
    this.#endPart = endPart;
    for (const [id, stored] of storedTransactions(this.#log)) {
      if ('journals' in stored) this.#track(stored);
      else this.#ended.add(id);
    }
  }

  get records(): TransactionRecord[] {
    return Array.from(this.#unfinished.values(), ({ record }) => record).sort((a, b) => a.id - b.id);
  }

  /** Resolves with the transaction's id. */
  async begin(request: TransactionRequest): Promise<number> {
    const { owner, user, timeoutMs } = request;
    if (!(timeoutMs > 0 && timeoutMs <= LONGEST_TIMEOUT_MS))
      throw preconditionFailed(`a transaction's timeout must be from 1 to ${LONGEST_TIMEOUT_MS} ms`);
    checkRoom('transactions', this.#unfinished.size, 'the broker', this.#capacity);
    checkRoom('transactions', this.#countsByOwner.get(owner) ?? 0, `user '${user}'`, {
      transactions: this.#capacity.transactionsOfUser,
    });
    // Ids follow the time, so that they are not given again after a backup has been restored.
    const id = Math.max(
      Number(this.#log.note(LAST_ID_NOTE) ?? 0) + 1,
      1000 * Math.floor(wallTime(this.#clock)),
    );
    this.#log.setNoteLater(LAST_ID_NOTE, String(id));
    const transaction = this.#track({ ...request, id, openedAt: this.#clock.now(), state: 'open' });
    this.#save(transaction, {});
    await transaction.saved;
    return id;
  }

  /** If the transaction is open, the journals may take parts of it. Resolves with `undefined` unless it is the owner's. */
  async enlist(
    id: number,
    owner: string,
    journals: readonly string[],
  ): Promise<TransactionStatus | undefined> {
    const transaction = this.#find(id, owner);
    if (transaction === undefined) return this.#outcomeOf(id, owner);
    const all = new Set([...transaction.record.journals, ...journals]);
    if (transaction.record.state === 'open' && all.size > transaction.record.journals.length)
      this.#save(transaction, { journals: [...all] });
    const { state, reason } = transaction.record;
    await transaction.saved;
    return { state, reason };
  }

  /**
   * For a journal that has been opened with parts of these transactions. An open transaction takes the journal onto its
   * record, which only damage can have left without the journal. A transaction that is not known has the status `undefined`.
   */
  async claim(journal: string, ids: readonly number[]): Promise<(Outcome | undefined)[]> {
    const outcomes = ids.map((id): Outcome | undefined => {
      const transaction = this.#unfinished.get(id);
      if (transaction === undefined) return this.#storedOutcome(id);
      const { owner, state, journals } = transaction.record;
      if (state === 'open' && !journals.includes(journal))
        this.#save(transaction, { journals: [...journals, journal] });
      return { owner, state };
    });
    // Only an append proves that no other node has taken the coordinator's journal over, and knows more transactions.
    this.#log.setNoteLater(LAST_ID_NOTE, String(Math.max(Number(this.#log.note(LAST_ID_NOTE) ?? 0), ...ids)));
    await this.store.synced();
    return outcomes;
  }

  /**
   * Resolves with the outcome, which an earlier decision may have fixed, once the journals that can be reached have
   * carried it out. With no `owner`, anyone's transaction is ended.
   */
  async end(
    id: number,
    owner: string | undefined,
    commits: boolean,
    reason?: string,
  ): Promise<TransactionStatus | undefined> {
    if (commits) for (const { over } of this.#pauses.values()) await over.promise;
    this.#checkIsOpen();
    const transaction = this.#find(id, owner);
    if (transaction === undefined) return this.#outcomeOf(id, owner);
    if (transaction.record.state === 'open') this.#decide(transaction, commits, reason);
    await (transaction.finishing ??= this.#finish(transaction));
    this.#checkIsOpen();
    await transaction.saved;
    const { record } = transaction;
    return { state: record.state, reason: record.reason };
  }

  /**
   * No commit begins until `resumeCommits`, or for `LONGEST_PAUSE_MS`. Resolves when the earlier commits are finished,
   * with any journals that could not be reached to finish them.
   */
  async pauseCommits(token: string): Promise<string[]> {
    if (!this.#pauses.has(token)) {
      const cancelTimer = this.#clock.after(LONGEST_PAUSE_MS, () => this.resumeCommits(token));
      this.#pauses.set(token, { over: new Deferred(), cancelTimer });
    }
    const committing = [...this.#unfinished.values()].filter(({ record }) => isCommit(record));
    await Promise.all(committing.map((transaction) => (transaction.finishing ??= this.#finish(transaction))));
    return committing.flatMap(({ record, endedIn }) =>
      record.journals.filter((journal) => !endedIn.has(journal)),
    );
  }

  /** Returns whether commits had been paused until now. */
  resumeCommits(token: string): boolean {
    const pause = this.#pauses.get(token);
    pause?.cancelTimer();
    pause?.over.resolve();
    return this.#pauses.delete(token);
  }

  close(): void {
    this.#isClosed = true;
    for (const { cancelTimer } of this.#unfinished.values()) cancelTimer?.();
    for (const token of this.#pauses.keys()) this.resumeCommits(token);
  }

  #track(record: TransactionRecord): Unfinished {
    const { id, owner, state, openedAt, timeoutMs } = record;
    const transaction: Unfinished = { record, saved: Promise.resolve(), endedIn: new Set() };
    this.#unfinished.set(id, transaction);
    this.#countsByOwner.set(owner, (this.#countsByOwner.get(owner) ?? 0) + 1);
    this.#finishAfter(transaction, state === 'open' ? openedAt + timeoutMs - this.#clock.now() : 0);
    return transaction;
  }

  /** A transaction that is still open by then has timed out. */
  #finishAfter(transaction: Unfinished, delayMs: number): void {
    transaction.cancelTimer = this.#clock.after(Math.max(0, delayMs), () => {
      const { state, timeoutMs } = transaction.record;
      if (state === 'open') this.#decide(transaction, false, `it timed out after ${timeoutMs} ms`);
      transaction.finishing ??= this.#finish(transaction);
    });
  }

  #decide(transaction: Unfinished, commits: boolean, reason: string | undefined): void {
    this.#save(transaction, { state: commits ? 'committing' : 'aborting', reason });
  }

  /** Never rejects. Whatever is left is tried again. */
  async #finish(transaction: Unfinished): Promise<void> {
    const { record, saved, endedIn, cancelTimer } = transaction;
    const { id, journals } = record;
    cancelTimer?.();
    let isDone = false;
    try {
      // In a single broker's shared journal, a part's end cannot be durable before the decision. In a cluster, even the
      // coordinator's own journal could move, and its next owner end the part without the decision.
      if (journals.length !== 1 || journals[0] !== SHARED_JOURNAL) await saved;
      await Promise.all(
        journals.map(async (journal) => {
          if (!endedIn.has(journal) && (await this.#endPart(journal, id, isCommit(record))))
            endedIn.add(journal);
        }),
      );
      isDone = endedIn.size === journals.length;
    } catch (error) {
      if (!this.#isClosed)
        this.store.context.logger.warn(
          { id, cause: describeError(error) },
          'cannot finish a transaction yet',
        );
    }
    if (this.#isClosed) return;
    if (isDone) return this.#keepOutcome(record);
    transaction.finishing = undefined;
    this.#finishAfter(transaction, RETRY_MS);
  }

  #keepOutcome(record: TransactionRecord): void {
    const { id, owner, reason } = record;
    const outcome: Outcome = { owner, state: isCommit(record) ? 'committed' : 'aborted', reason };
    this.#log.setNoteLater(NOTE_PREFIX + id, JSON.stringify(outcome));
    this.#unfinished.delete(id);
    const count = this.#countsByOwner.get(owner)! - 1;
    if (count === 0) this.#countsByOwner.delete(owner);
    else this.#countsByOwner.set(owner, count);
    if (this.#ended.add(id).size <= MOST_OUTCOMES) return;
    const [oldest] = this.#ended;
    this.#ended.delete(oldest);
    this.#log.setNoteLater(NOTE_PREFIX + oldest, undefined);
  }

  #save(transaction: Unfinished, change: Partial<TransactionRecord>): void {
    const record = (transaction.record = { ...transaction.record, ...change });
    this.#log.setNoteLater(NOTE_PREFIX + record.id, JSON.stringify(record));
    transaction.saved = this.store.synced();
  }

  #find(id: number, owner: string | undefined): Unfinished | undefined {
    const transaction = this.#unfinished.get(id);
    return owner === undefined || transaction?.record.owner === owner ? transaction : undefined;
  }

  #outcomeOf(id: number, owner: string | undefined): TransactionStatus | undefined {
    const outcome = this.#storedOutcome(id);
    if (outcome === undefined) return undefined;
    const { owner: itsOwner, ...status } = outcome;
    return owner === undefined || owner === itsOwner ? status : undefined;
  }

  #storedOutcome(id: number): Outcome | undefined {
    return this.#ended.has(id) ? (JSON.parse(this.#log.note(NOTE_PREFIX + id)!) as Outcome) : undefined;
  }

  #checkIsOpen(): void {
    if (this.#isClosed) throw new MovedError("the transactions' coordinator");
  }
}
