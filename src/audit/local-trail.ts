import { randomBytes } from 'node:crypto';
import { StorageContext, type StorageSizes } from '../storage/context.ts';
import type { LogStore } from '../storage/log/log-store.ts';
import { AUDIT_JOURNAL, type Storage } from '../storage/storage.ts';
import { Deferred } from '../support/async/deferred.ts';
import { Wakeup } from '../support/clock.ts';
import { describeError } from '../support/errors.ts';
import { type AuditEntry, byCategory, CATEGORIES, type Category, isChange, type NewEntry } from './entry.ts';
import type { TrailLog } from './trail-log.ts';

/** The entries that are not changes wait this long, so that a stream of logins costs the disk few syncs. */
const BATCH_MS = 250;
/** How many entries of one category may wait in memory. */
const MOST_WAITING = 2000;
const MOST_UNSYNCED_BYTES = 16 << 20;
/** A flood must not write faster than the space of evicted entries is freed. A journal tolerates as much waste as it keeps. */
const MOST_UNRECLAIMED_BYTES = 32 << 20;
/** The trail is small, so it is cached, replayed at a start and rewritten in small pieces. */
const SMALL_SIZES = {
  cacheBytes: 1 << 20,
  checkpointEveryBytes: 2 << 20,
  toleratedWasteBytes: 4 << 20,
  regroupBytes: 4 << 20,
  sealedBytes: 8 << 20,
} satisfies Partial<StorageSizes>;

/**
 * Opens the journal on this node's own disk. The journal has a context of its own, so its syncs hold up no confirm and
 * its want of room raises no alarm. A disk that fails stops the broker, as it would for any journal.
 */
export async function openAuditJournal(storage: Storage): Promise<LogStore> {
  const { clock, logger, sizes, onFailure, batches } = storage.context;
  const fail = (error: unknown): void => {
    if (!storage.isClosing) onFailure(error);
    else logger.warn({ cause: describeError(error) }, "cannot write the audit trail's last entries");
  };
  const smaller = Object.entries(SMALL_SIZES).filter(
    ([name, size]) => size < sizes[name as keyof StorageSizes],
  );
  const context = new StorageContext(clock, logger, fail, { ...sizes, ...Object.fromEntries(smaller) });
  context.batches = batches;
  const store = await storage.openApart(AUDIT_JOURNAL, context);
  // A full disk would hold up the start. A failure is reported by the commit itself.
  store.begin().catch(() => {});
  return store;
}

/** Writes this node's entries to its own disk, as far as the disk has room. */
export class LocalTrail {
  readonly trail: TrailLog;
  /** How many entries could not be written since the start. */
  lostSinceStart = 0;
  onWritten: () => void = () => {};
  readonly #store: LogStore;
  readonly #run = randomBytes(6).toString('hex');
  readonly #writing: Wakeup;
  #sequence = 0;
  #waiting: NewEntry[] = [];
  readonly #waitingCounts = byCategory(() => 0);
  #unwrittenLosses: Record<Category, number> | undefined;
  /** Resolves when the latest change's entry is durable, or has found no room. */
  #changeSynced: Deferred | undefined;
  readonly #syncsInFlight = new Set<Deferred>();
  #isClosed = false;

  constructor(store: LogStore, trail: TrailLog) {
    const { context } = store;
    this.trail = trail;
    this.#store = store;
    this.#writing = new Wakeup(context.clock, () => this.write());
    context.onWriteOutcome = () => {
      if (context.fullJournals > 0) for (const sync of this.#syncsInFlight) sync.resolve();
    };
  }

  add(entry: NewEntry): void {
    const { category } = entry;
    if (this.#isClosed) return;
    if (this.#waitingCounts[category] >= MOST_WAITING && this.#hasRoomFor(category)) this.write();
    if (this.#waitingCounts[category] >= MOST_WAITING) return this.#lose(category);
    this.#waiting.push(entry);
    this.#waitingCounts[category]++;
    if (!isChange(category)) return this.#writing.within(BATCH_MS);
    this.#changeSynced ??= new Deferred();
    this.#writing.soon();
  }

  /** Does not wait for room on the disk, since a purge or a deletion may be what makes the room. */
  synced(): Promise<void> | undefined {
    return (this.#changeSynced ?? [...this.#syncsInFlight].at(-1))?.promise;
  }

  /** Writes the waiting entries for which there is room. */
  write(): void {
    if (this.#isClosed) return;
    const hasRoom = byCategory((category) => this.#hasRoomFor(category));
    const entries = this.#waiting.filter(({ category }) => hasRoom[category]);
    this.#waiting = this.#waiting.filter(({ category }) => !hasRoom[category]);
    for (const category of CATEGORIES) if (hasRoom[category]) this.#waitingCounts[category] = 0;
    if (entries.length > 0) {
      const numbered = entries.map((entry): AuditEntry => ({ ...entry, id: this.#nextId() }));
      this.trail.append(numbered, this.#unwrittenLosses);
      this.#unwrittenLosses = undefined;
      this.onWritten();
    }
    if (this.#waiting.length > 0) this.#writing.within(BATCH_MS);
    this.#followSync(hasRoom.changes);
  }

  /** The entries that wait for room, and the losses that the trail has yet to count. */
  get unwritten(): { entries: AuditEntry[]; lost: Partial<Record<Category, number>> } {
    const entries = this.#waiting.map((entry) => ({ ...entry, id: '' }));
    return { entries, lost: { ...this.#unwrittenLosses } };
  }

  /** The storage closes the journal. */
  close(): void {
    this.write();
    this.#isClosed = true;
    this.#writing.stop();
    const { length: entries } = this.#waiting;
    if (entries > 0) this.#store.context.logger.warn({ entries }, 'audit entries are lost for want of disk');
  }

  #nextId(): string {
    return `${this.#run}-${++this.#sequence}`;
  }

  /** Changes may use the first half of the disk's reserve, as dead letters do. The other entries stop with the publishers. */
  #hasRoomFor(category: Category): boolean {
    const { context, space, blocks } = this.#store;
    if (context.fullJournals > 0) return false;
    if (isChange(category)) return space.hasRoomForCopies && context.unsyncedBytes < 2 * MOST_UNSYNCED_BYTES;
    if (blocks.table.bytes > 2 * this.trail.limitBytes + MOST_UNRECLAIMED_BYTES) return false;
    return !space.isInReserve && context.unsyncedBytes < MOST_UNSYNCED_BYTES;
  }

  #followSync(isWritten: boolean): void {
    const sync = this.#changeSynced;
    this.#changeSynced = undefined;
    if (sync === undefined || !isWritten) return sync?.resolve();
    this.#syncsInFlight.add(sync);
    void this.#store
      .synced()
      .then(sync.resolve, sync.reject)
      .finally(() => this.#syncsInFlight.delete(sync));
  }

  #lose(category: Category): void {
    if (this.#unwrittenLosses === undefined)
      this.#store.context.logger.warn({ category }, 'audit entries are being lost: the disk is full or slow');
    (this.#unwrittenLosses ??= byCategory(() => 0))[category]++;
    this.lostSinceStart++;
  }
}
