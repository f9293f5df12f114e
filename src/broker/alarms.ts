import type { Throttle } from '../storage/back-pressure.ts';
import type { DiskSpace } from '../storage/disk-space.ts';
import type { Storage } from '../storage/storage.ts';
import { Wakeup } from '../support/clock.ts';
import { describeError } from '../support/errors.ts';
import type { Availability } from './cluster/availability.ts';
import type { NodeList } from './cluster/nodes.ts';

const CHECK_EVERY_MS = 500;
/** Free space is also measured after this much writing, so that a fast disk cannot fill between two checks. */
const CHECK_EVERY_BYTES = 8 << 20;

type Level = Pick<DiskSpace, 'isLow' | 'isInReserve'>;
const ROOMY: Level = { isLow: false, isInReserve: false };

export interface ResourceLimits {
  /** Publishers are blocked when fewer bytes are free. The remainder is kept for the broker's own writes. */
  readonly diskFreeBytes: number;
  isMemoryLow(): boolean;
}

/** Says when publishers must wait: for a moment while the disk catches up, or for as long as an alarm lasts. */
export class Alarms {
  /** What to tell a blocked publisher, during an alarm. */
  reason: string | undefined;
  /** Set when the alarm is about this node's own disk or memory. */
  ownReason: string | undefined;
  /** Called at every change of `reason`. */
  readonly reasonListeners = new Set<() => void>();
  readonly #cluster: Availability;
  readonly #storage: Storage;
  readonly #limits: ResourceLimits;
  readonly #onMeasured: () => void;
  readonly #wakeup: Wakeup;
  readonly #waiting = new Map<() => void, Throttle | undefined>();
  #isMemoryLow = false;
  #isDiskLow = false;
  #diskLimitBytes: number;
  #isBelowDiskLimit = false;
  /** As of the latest measurement. */
  #disk = ROOMY;
  #replicas = ROOMY;
  #isChecking = false;
  #isStopped = false;
  #writtenSinceCheck = 0;

  constructor(
    storage: Storage,
    cluster: Availability & Pick<NodeList, 'onChange'>,
    limits: ResourceLimits,
    onMeasured: () => void,
  ) {
    this.#cluster = cluster;
    cluster.onChange(() => this.review());
    this.#onMeasured = onMeasured;
    this.#storage = storage;
    this.#limits = limits;
    this.#diskLimitBytes = limits.diskFreeBytes;
    this.#wakeup = new Wakeup(storage.context.clock, () => void this.check());
    const { space } = storage.context;
    storage.setReserve(limits.diskFreeBytes);
    storage.context.onWriteOutcome = (bytes) => {
      space.freeBytes -= bytes;
      this.#writtenSinceCheck += bytes;
      const hasReachedReserve = space.isInReserve && !this.#disk.isInReserve;
      if (hasReachedReserve || this.#writtenSinceCheck >= CHECK_EVERY_BYTES) this.#wakeup.soon();
      this.#update();
    };
  }

  get isMemoryLow(): boolean {
    return this.#isMemoryLow;
  }

  /** Every resource that this node is low on. `ownReason` names only the first. */
  get ownResources(): ('disk' | 'memory')[] {
    const isLow = { disk: this.#isDiskLow, memory: this.#isMemoryLow };
    return (['disk', 'memory'] as const).filter((resource) => isLow[resource]);
  }

  /** A publisher with no throttle must wait for the sync of each message by itself. */
  holdsPublisher(throttle?: Throttle): boolean {
    return this.reason !== undefined || this.#isThrottled(throttle);
  }

  /**
   * Whether large messages that have begun to arrive must wait too, since together they could overrun the disk reserve.
   * A memory alarm does not hold them, because only finishing such a message frees its memory.
   */
  holdsBody(throttle?: Throttle): boolean {
    return this.#isMemoryLow && !this.#isDiskLow
      ? this.#isThrottled(throttle)
      : this.holdsPublisher(throttle);
  }

  /** Call this before taking input: a node that was frozen must notice its lost lease before any timer runs. */
  review(): void {
    if (this.reason !== (this.ownReason ?? this.#blockedReason())) this.#update();
  }

  /** Calls back once, when the publisher or its body may go on, or the reason has changed. */
  waitForChange(callback: () => void, throttle?: Throttle): void {
    this.#waiting.set(callback, throttle);
  }

  stopWaiting(callback: () => void): void {
    this.#waiting.delete(callback);
  }

  /**
   * Takes a new limit on free disk, and reads memory afresh. A limit above the first blocks publishers and does no more:
   * storage would answer a larger reserve by dropping held messages.
   */
  applyLimits(diskFreeBytes: number): void {
    this.#diskLimitBytes = diskFreeBytes;
    this.#storage.setReserve(Math.min(diskFreeBytes, this.#limits.diskFreeBytes));
    this.#isMemoryLow = this.#limits.isMemoryLow();
    this.#noteDisk();
    this.#update();
  }

  async check(): Promise<void> {
    if (this.#isChecking) return;
    const { context } = this.#storage;
    this.#isChecking = true;
    this.#writtenSinceCheck = 0;
    this.#isMemoryLow = this.#limits.isMemoryLow();
    try {
      const free = await this.#storage.freeBytes();
      // A write that ended meanwhile may not have been measured.
      context.space.freeBytes = free - this.#writtenSinceCheck;
      this.#noteDisk();
      this.#replicas = this.#noteLevel(context.replicaSpace, this.#replicas);
      if (!this.#isStopped) this.#onMeasured();
    } catch (error) {
      context.logger.warn({ cause: describeError(error) }, 'cannot measure free disk space');
    }
    this.#isChecking = false;
    this.#wakeup.within(CHECK_EVERY_MS);
    this.#update();
  }

  stop(): void {
    this.#isStopped = true;
    this.#wakeup.stop();
  }

  #noteDisk(): void {
    const { space } = this.#storage.context;
    this.#disk = this.#noteLevel(space, this.#disk);
    this.#isBelowDiskLimit = space.freeBytes < this.#diskLimitBytes;
  }

  #noteLevel({ isLow, isInReserve }: DiskSpace, before: Level): Level {
    if ((isLow && !before.isLow) || (isInReserve && !before.isInReserve)) this.#storage.reclaimSoon();
    return { isLow, isInReserve };
  }

  #isThrottled(throttle: Throttle | undefined): boolean {
    return throttle === undefined ? this.#storage.context.holdsEveryWriter : throttle.mustWait;
  }

  #blockedReason(): string | undefined {
    return this.#cluster.replication?.blockedReason ?? this.#cluster.blockedReason;
  }

  #update(): void {
    const { fullJournals, logger } = this.#storage.context;
    const before = this.reason;
    this.#isDiskLow = this.#isBelowDiskLimit || fullJournals > 0;
    if (this.#isDiskLow) this.ownReason = 'low on disk';
    else this.ownReason = this.#isMemoryLow ? 'low on memory' : undefined;
    this.reason = this.ownReason ?? this.#blockedReason();
    if (this.reason !== before) {
      if (this.reason === undefined) logger.info({}, 'publishers are no longer blocked');
      else logger.warn({ reason: this.reason }, 'publishers are blocked');
      for (const listener of this.reasonListeners) listener();
    } else if (this.#waiting.size === 0 || this.holdsBody()) return;
    // A publisher that has to wait again goes to the back, so that no publisher is always last.
    for (const [callback, throttle] of Array.from(this.#waiting)) {
      if (this.reason === before && this.holdsBody(throttle)) continue;
      this.#waiting.delete(callback);
      callback();
    }
  }
}
