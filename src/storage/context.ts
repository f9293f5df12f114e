import type { Clock } from '../support/clock.ts';
import type { Logger } from '../support/logger.ts';
import type { Archive } from './archive/archive.ts';
import { DiskSpace } from './disk-space.ts';

/** Tests shrink these sizes, to reach in kilobytes what otherwise takes gigabytes. */
export const DEFAULT_SIZES = {
  /** The unit of indexing and caching. */
  blockBytes: 128 << 10,
  cacheBytes: 32 << 20,
  /** How much is written between two checkpoints, which bounds the replay at start. */
  checkpointEveryBytes: 64 << 20,
  /** Freeing less than this is not worth a checkpoint. */
  smallestTrimBytes: 4 << 20,
  /** This many dead bytes are tolerated, however few the live bytes among them. */
  toleratedWasteBytes: 32 << 20,
  /** The most that is grouped by log at a time, in memory. Less than this is not worth sealing for its age. */
  regroupBytes: 32 << 20,
  /** The size of a sealed segment, unless the disk's reserve is too small to rewrite such a segment in. */
  sealedBytes: 256 << 20,
  /** A message is sealed after this long in the journal, or after a tenth of it if other logs' messages surround it. */
  coldAfterMs: 30_000,
  /** With more runs than this in a journal, messages are sealed whatever their age. */
  mostRuns: 1 << 18,
  /** With more parts than this in a store, small parts are merged. */
  mostParts: 1 << 17,
  /** The memory in which compaction by key learns the latest offset of each key. */
  keyTableBytes: 48 << 20,
  /** Writers are held back while more than this waits for a sync. See `back-pressure.ts`. */
  unsyncedLimitBytes: 16 << 20,
};
export type StorageSizes = Readonly<typeof DEFAULT_SIZES>;

export const SYNC_BOUNDS_MS = [1, 2, 5, 10, 25, 50, 100, 250, 1000, 5000];

/** No more than this share of the free space waits for a sync, so that publishers cannot run far into the reserve. */
const MOST_UNSYNCED_SHARE = 1 / 16;
/** Each node may have sent `unsyncedLimitBytes` to a stalled journal here. The other journals get this many times as much. */
const SPARE_UNSYNCED_LIMITS = 3;

/** Storage cannot look into a batch, so the messages' formats do that. */
export interface BatchFormats {
  /** Must have resolved before `thin` is called. */
  load(): Promise<void>;
  /** A copy of the record at `bytes[at]`, with the same span, that lacks the bodies of the messages that are not kept. */
  thin(bytes: Buffer, at: number, isKept: (index: number) => boolean): Buffer;
}

/** A journal's count of its unsynced bytes, as its writers see it. */
export interface JournalLag {
  readonly addedBytes: number;
  readonly syncedBytes: number;
  /** How far behind the journal is, in bytes. Infinite while it holds its writers back. */
  readonly lag: number;
}

export interface Writer {
  noteWrite(journal: JournalLag): void;
}

/** What the journals of one broker share. */
export class StorageContext {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly sizes: StorageSizes;
  readonly onFailure: (error: unknown) => void;

  batches: BatchFormats | undefined;
  archive: Archive | undefined;
  /** The broker or cluster, as it is named in the keys of the objects that it archives. Set before any journal opens. */
  archiveOwner = '';

  /** Of all journals together. */
  unsyncedBytes = 0;
  /** How many journals hold their writers back for another reason. */
  heldJournals = 0;
  /** How many nodes are running, or 0 on a standalone broker. */
  clusterNodes = 0;
  /** In a cluster, the writer that is at work. */
  writer: Writer | undefined = undefined;
  /** A histogram of append times, with a bucket for each of `SYNC_BOUNDS_MS` and a last bucket for longer appends. */
  readonly syncs = { counts: new Array<number>(SYNC_BOUNDS_MS.length + 1).fill(0), totalMs: 0 };
  fullJournals = 0;
  readonly space: DiskSpace = new DiskSpace(this);
  /** The space of a cluster's replicated journals. On a standalone broker it is infinite. */
  readonly replicaSpace: DiskSpace = new DiskSpace(this);
  /** Called after each append and each failure to find room, when the counts above have changed. */
  onWriteOutcome: (writtenBytes: number) => void = () => {};
  readonly #holders = new Set<object>();

  constructor(clock: Clock, logger: Logger, onFailure: (error: unknown) => void, sizes = DEFAULT_SIZES) {
    this.clock = clock;
    this.logger = logger;
    this.onFailure = onFailure;
    this.sizes = sizes;
  }

  noteSync(ms: number): void {
    const bucket = SYNC_BOUNDS_MS.findIndex((bound) => ms <= bound);
    this.syncs.counts[bucket < 0 ? SYNC_BOUNDS_MS.length : bucket]++;
    this.syncs.totalMs += ms;
  }

  /** The room for a message that is yet to be routed, and so may go to either space. */
  get roomBytes(): number {
    return Math.min(this.space.roomBytes, this.replicaSpace.roomBytes);
  }

  get hasRoomForCopies(): boolean {
    return this.space.hasRoomForCopies && this.replicaSpace.hasRoomForCopies;
  }

  /** Whether any writer may have to wait. A `Throttle` says whether its own writer must. */
  get congested(): boolean {
    return this.#exceeds(this.sizes.unsyncedLimitBytes) || this.heldJournals > 0;
  }

  get holdsEveryWriter(): boolean {
    if (this.clusterNodes === 0) return this.congested;
    return this.#exceeds((this.clusterNodes + SPARE_UNSYNCED_LIMITS) * this.sizes.unsyncedLimitBytes);
  }

  /** Makes every writer wait, as they do for the disk, while any holder `holds` them. */
  holdWriters(holder: object, holds: boolean): void {
    if (holds) this.#holders.add(holder);
    else if (this.#holders.delete(holder)) this.clock.defer(() => this.onWriteOutcome(0));
  }

  #exceeds(limitBytes: number): boolean {
    const freeBytes = Math.min(this.space.freeBytes, this.replicaSpace.freeBytes);
    const share = Math.max(this.sizes.blockBytes, MOST_UNSYNCED_SHARE * freeBytes);
    return this.unsyncedBytes > Math.min(limitBytes, share) || this.#holders.size > 0;
  }
}
