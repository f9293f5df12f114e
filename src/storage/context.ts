import { Semaphore } from '../support/async/semaphore.ts';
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
  /** Writers are held back while more than this waits for a sync. */
  unsyncedLimitBytes: 16 << 20,
};
export type StorageSizes = Readonly<typeof DEFAULT_SIZES>;

export const SYNC_BOUNDS_MS = [1, 2, 5, 10, 25, 50, 100, 250, 1000, 5000];

/** No more than this share of the free space waits for a sync, so that publishers cannot run far into the reserve. */
const MOST_UNSYNCED_SHARE = 1 / 16;

/** Storage cannot look into a batch, so the messages' formats do that. */
export interface BatchFormats {
  /** Must have resolved before `thin` is called. */
  load(): Promise<void>;
  /** A copy of the record at `bytes[at]`, with the same span, that lacks the bodies of the messages that are not kept. */
  thin(bytes: Buffer, at: number, isKept: (index: number) => boolean): Buffer;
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

  unsyncedBytes = 0;
  /** A histogram of append times, with a bucket for each of `SYNC_BOUNDS_MS` and a last bucket for longer appends. */
  readonly syncs = { counts: new Array<number>(SYNC_BOUNDS_MS.length + 1).fill(0), totalMs: 0 };
  fullJournals = 0;
  readonly space: DiskSpace = new DiskSpace(this);
  /** The space of a cluster's replicated journals. On a standalone broker it is infinite. */
  readonly replicaSpace: DiskSpace = new DiskSpace(this);
  /** Called after each append and each failure to find room, when the counts above have changed. */
  onWriteOutcome: (writtenBytes: number) => void = () => {};
  /** A rewrite takes `regroupBytes` of memory and some of the free disk, so a broker runs one at a time. */
  readonly rewrites = new Semaphore(1);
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

  get congested(): boolean {
    const { blockBytes, unsyncedLimitBytes } = this.sizes;
    const freeBytes = Math.min(this.space.freeBytes, this.replicaSpace.freeBytes);
    const share = Math.max(blockBytes, MOST_UNSYNCED_SHARE * freeBytes);
    return this.unsyncedBytes > Math.min(unsyncedLimitBytes, share) || this.#holders.size > 0;
  }

  /** Makes writers wait, as they do for the disk, while any holder `holds` them. */
  holdWriters(holder: object, holds: boolean): void {
    if (holds) this.#holders.add(holder);
    else if (this.#holders.delete(holder)) this.clock.defer(() => this.onWriteOutcome(0));
  }
}
