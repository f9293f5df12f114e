import { Deferred } from '../../support/async/deferred.ts';
import { pause } from '../../support/async/within.ts';
import { sizeOf } from '../../support/bytes/bytes.ts';
import { Wakeup } from '../../support/clock.ts';
import { MovedError, StorageError } from '../../support/errors.ts';
import type { StorageContext } from '../context.ts';
import { type Journal, JournalFullError, NoDescriptorError } from './journal.ts';

/** The longest that a write which nobody waits for, such as an ack, stays only in memory. */
const LONGEST_DELAY_MS = 50;
const RETRY_WHEN_FULL_MS = 500;
const WATERMARK_WITHIN_MS = 1000;

export interface CommitBatch {
  readonly chunks: readonly Buffer[];
  /** The chunks are appended only after this has resolved. */
  readonly after?: Promise<unknown> | undefined;
  /** Called with the position after each chunk, before any waiter is resolved. */
  onDurable(ends: number[]): void;
}

/**
 * Keeps one append in flight, and gives the next append all that arrived meanwhile. Batches are taken between turns of
 * the event loop and appends are atomic, so what one turn writes to one journal survives a crash whole or not at all.
 */
export class GroupCommit {
  readonly #context: StorageContext;
  readonly #journal: Journal;
  readonly #takeBatch: () => CommitBatch;
  /** Starts an append once every socket that has input now has been read, so that they share it. */
  readonly #starting: Wakeup;
  readonly #wakeup: Wakeup;
  readonly #watermarking: Wakeup;
  #waiting: Deferred | undefined;
  #inFlight: Deferred | undefined;
  #isUrgent = false;
  #closing = false;
  #isClosed = false;
  #abandoned = false;
  #failure: Deferred | undefined;

  constructor(context: StorageContext, journal: Journal, takeBatch: () => CommitBatch) {
    this.#context = context;
    this.#journal = journal;
    this.#takeBatch = takeBatch;
    this.#starting = new Wakeup(context.clock, () => this.#start());
    this.#wakeup = new Wakeup(context.clock, () => {
      this.#isUrgent = true;
      this.#start();
    });
    this.#watermarking = new Wakeup(context.clock, () => journal.advanceWatermark?.());
  }

  get isIdle(): boolean {
    return (this.#failure ?? this.#waiting ?? this.#inFlight) === undefined;
  }

  /** Asks for an append within `LONGEST_DELAY_MS`. */
  eventually(): void {
    if (this.#waiting !== undefined) return;
    this.#waiting = new Deferred();
    this.#wakeup.within(LONGEST_DELAY_MS);
  }

  /** Asks for an append as soon as the current turn, and any append in flight, has ended. */
  soon(): void {
    this.#waiting ??= new Deferred();
    if (this.#isUrgent) return;
    this.#isUrgent = true;
    this.#starting.soon();
  }

  /** Resolves once all that was written before this call is durable. */
  synced(): Promise<void> {
    if (this.#waiting !== undefined) this.soon();
    return (this.#failure ?? this.#waiting ?? this.#inFlight)?.promise ?? Promise.resolve();
  }

  /** Takes a batch at once, and resolves when the batch is durable. */
  flush(): Promise<void> {
    this.soon();
    return this.synced();
  }

  /** From now on a full disk is a failure, as there is no time left to wait for room. */
  beginClosing(): void {
    this.#closing = true;
  }

  /** For a journal that will never be read again: a batch that finds no room is dropped as if it had been written. */
  abandon(): void {
    this.#abandoned = true;
  }

  async close(): Promise<void> {
    this.beginClosing();
    await this.synced().finally(() => {
      this.#wakeup.stop();
      this.#watermarking.stop();
      this.#isClosed = true;
      return this.#journal.close();
    });
  }

  #start(): void {
    if (this.#inFlight !== undefined || !this.#isUrgent) return;
    const waiters = this.#waiting;
    if (waiters === undefined || this.#failure !== undefined) this.#isUrgent = false;
    else if (this.#isClosed) waiters.reject(new MovedError('its journal'));
    else this.#commit(waiters).catch((error: unknown) => this.#fail(error));
  }

  async #commit(waiters: Deferred): Promise<void> {
    const batch = this.#takeBatch();
    this.#inFlight = waiters;
    this.#waiting = undefined;
    this.#isUrgent = false;
    if (batch.after !== undefined) await batch.after;
    batch.onDurable(batch.chunks.length === 0 ? [] : await this.#appendWhenThereIsRoom(batch.chunks));
    this.#inFlight = undefined;
    waiters.resolve();
    this.#watermarking.within(WATERMARK_WITHIN_MS);
    this.#context.onWriteOutcome(sizeOf(batch.chunks));
    this.#start();
  }

  async #appendWhenThereIsRoom(chunks: readonly Buffer[]): Promise<number[]> {
    const context = this.#context;
    let [isWaiting, isFull] = [false, false];
    try {
      for (;;) {
        try {
          const began = performance.now();
          const ends = await this.#journal.append(chunks);
          context.noteSync(performance.now() - began);
          return ends;
        } catch (error) {
          if (!(error instanceof JournalFullError)) throw error;
          if (this.#abandoned) return chunks.map(() => 0);
          if (this.#closing) throw error;
          if (!isWaiting) context.logger.error({ cause: error.message }, 'waiting for room to write');
          isWaiting = true;
          if (!isFull && !(error instanceof NoDescriptorError)) {
            isFull = true;
            context.fullJournals++;
            context.onWriteOutcome(0);
          }
          await pause(context.clock, RETRY_WHEN_FULL_MS);
        }
      }
    } finally {
      if (isFull) context.fullJournals--;
    }
  }

  #fail(cause: unknown): void {
    const error = cause instanceof StorageError ? cause : new StorageError(String(cause), { cause });
    this.#failure = new Deferred();
    for (const waiters of [this.#failure, this.#inFlight, this.#waiting]) waiters?.reject(error);
    this.#wakeup.stop();
    this.#context.onFailure(error);
  }
}
