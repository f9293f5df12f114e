import { Semaphore } from '../support/async/semaphore.ts';

/** Below this many times the reserve, held messages give way and compaction works harder, to head off an alarm. */
export const LOW_DISK_FACTOR = 3;
/** How often a writer that waits for `hasRoomForCopies` looks again. */
export const LOOK_FOR_ROOM_EVERY_MS = 250;

/**
 * A disk's free space, and who may use it. An append that does not fit holds up the acks behind it, and only acks free
 * space. So writers stop in order: publishers at the reserve, and the broker's copies of messages at half of the
 * reserve. The rest is for acks, checkpoints and compaction.
 */
export class DiskSpace {
  reserveBytes = 0;
  /** The latest measurement, less what has been written since. */
  freeBytes = Infinity;
  /** The most that other nodes may have written since the latest measurement. */
  marginBytes = 0;
  /** How many nodes may be rewriting in this space at once. */
  nodes = 1;
  /** A rewrite takes `regroupBytes` of memory and some of the free space, so a node runs one at a time in each space. */
  readonly rewrites = new Semaphore(1);
  readonly #writes: { readonly unsyncedBytes: number };

  constructor(writes: { readonly unsyncedBytes: number }) {
    this.#writes = writes;
  }

  /** What will be free once the unsynced bytes are written. */
  get roomBytes(): number {
    return this.freeBytes - this.marginBytes - this.#writes.unsyncedBytes;
  }

  get isLow(): boolean {
    return this.freeBytes < LOW_DISK_FACTOR * this.reserveBytes;
  }

  get isInReserve(): boolean {
    return this.freeBytes < this.reserveBytes;
  }

  /** Whether a dead letter, a delayed message or a replayed message may be written. */
  get hasRoomForCopies(): boolean {
    return this.roomBytes > this.reserveBytes / 2;
  }
}
