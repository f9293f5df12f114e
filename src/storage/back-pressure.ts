// Writers wait while too many bytes wait for a sync. In a cluster one journal can stall while the others go on, so there
// a writer waits only for the journals that it has written to, up to a limit for the node as a whole.
import type { JournalLag, StorageContext, Writer } from './context.ts';

/** A journal with less than this share of `unsyncedLimitBytes` holds no writer back, however congested the node is. */
const OWN_SHARE = 1 / 8;

/** Counts the bytes that this node has written or forwarded to one journal, until they are durable. */
export class UnsyncedBytes implements JournalLag {
  addedBytes = 0;
  syncedBytes = 0;
  #isHeld = false;
  readonly #context: StorageContext;

  constructor(context: StorageContext) {
    this.#context = context;
  }

  get lag(): number {
    return this.#isHeld ? Infinity : this.addedBytes - this.syncedBytes;
  }

  add(bytes: number): void {
    const context = this.#context;
    this.addedBytes += bytes;
    context.unsyncedBytes += bytes;
    context.writer?.noteWrite(this);
  }

  noteSynced(bytes: number): void {
    this.syncedBytes += bytes;
    this.#context.unsyncedBytes -= bytes;
  }

  /** Makes the journal's writers wait, whatever is unsynced. */
  hold(isHeld: boolean): void {
    const context = this.#context;
    if (isHeld === this.#isHeld) return;
    this.#isHeld = isHeld;
    context.heldJournals += isHeld ? 1 : -1;
    if (!isHeld) context.clock.defer(() => context.onWriteOutcome(0));
  }
}

/**
 * Says when one writer, such as a connection or a queue's dead-lettering, must wait. Where a message goes is known only
 * once it is written, so a writer adds one message to a journal that is behind, and then waits.
 */
export class Throttle implements Writer {
  readonly #context: StorageContext;
  /** Of the journals written to, the one that was furthest behind, and its `addedBytes` after the write. */
  #journal: JournalLag | undefined;
  #writtenTo = 0;

  constructor(context: StorageContext) {
    this.#context = context;
  }

  get mustWait(): boolean {
    const context = this.#context;
    return context.congested && (context.holdsEveryWriter || this.#isJournalBehind());
  }

  /** Until `leave`, which must come in the same turn and be given the result, every write counts as this writer's. */
  enter(): Writer | undefined {
    const context = this.#context;
    const outer = context.writer;
    if (context.clusterNodes > 0) context.writer = this;
    return outer;
  }

  leave(outer: Writer | undefined): void {
    this.#context.writer = outer;
  }

  noteWrite(journal: JournalLag): void {
    if (journal !== this.#journal && journal.lag < this.#awaitedLag()) return;
    this.#journal = journal;
    this.#writtenTo = journal.addedBytes;
  }

  #isJournalBehind(): boolean {
    return this.#awaitedLag() > OWN_SHARE * this.#context.sizes.unsyncedLimitBytes;
  }

  /** A writer whose own bytes are durable does not wait for the bytes of others. */
  #awaitedLag(): number {
    const journal = this.#journal;
    if (journal === undefined) return 0;
    return journal.syncedBytes < this.#writtenTo || journal.lag === Infinity ? journal.lag : 0;
  }
}
