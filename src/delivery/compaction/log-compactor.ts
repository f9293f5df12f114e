import { offsetSince } from '../../storage/log/log-search.ts';
import type { Log } from '../../storage/log/log.ts';
import { RefusedError } from '../../support/errors.ts';
import { type CompactedStream, type CompactionHost, Compactor, type ProgressListener } from './compactor.ts';
import { firstGraceEnd, gracedBelow } from './progress.ts';
import type { Removal, RoundPlan } from './round.ts';

export const COMPACTION_NOTE = '\x01compaction';
/** Newer messages supersede nothing by themselves, so that a reader who keeps up sees every update. */
const SETTLING_MS = 4000;

/** Removes superseded messages from the stream itself, for every reader. */
export class LogCompactor extends Compactor {
  #removed = 0;

  constructor(log: Log, host: CompactionHost, stream: CompactedStream) {
    super(COMPACTION_NOTE, log, host, stream);
  }

  get isAutomatic(): boolean {
    return this.settings.compacts;
  }

  /** Compacts up to the last message and frees the space. Resolves with how many messages went meanwhile. */
  async compact(onProgress?: ProgressListener): Promise<number> {
    const before = this.#removed;
    await this.log.store.synced();
    await this.run(this.log.durableEnd, true, onProgress);
    return this.#removed - before;
  }

  protected async compactIfDue(now: number): Promise<number> {
    const { log } = this;
    const hasExpired = (this.progress.firstTombstone ?? Infinity) < this.#tombstonesBelow();
    if (
      this.isWorthSweeping(log.retained.unacked, now) ||
      (hasExpired && now >= this.ranAt + this.patienceMs)
    ) {
      const settled = await offsetSince(log, now - SETTLING_MS);
      await this.run(Math.min(settled, log.durableEnd), false);
    }
    const { progress } = this;
    if (log.retained.unacked.next(progress.end) < log.durableEnd) return now;
    return firstGraceEnd(progress, this.settings.tombstoneAgeMs);
  }

  /** The messages that only the view keeps are swept too, or a value would outlive the tombstone that deletes it. */
  protected planRound(): RoundPlan {
    if (!this.settings.compacts) throw new RefusedError('precondition-failed', 'the stream is not compacted');
    const offsets = { next: (from: number) => this.log.nextKept(from) };
    const expiredBy = this.settings.removesExpired ? this.host.clock.now() : undefined;
    return { offsets, tombstonesBelow: this.#tombstonesBelow(), removesKeyless: false, expiredBy };
  }

  protected remove({ superseded, expired }: Removal): void {
    const { retained, view } = this.log;
    const before = retained.unacked.size(this.log.end);
    for (const offsets of [superseded, expired]) {
      for (const [from, to] of offsets.ranges()) {
        retained.ackRange(from, to);
        view?.ackRange(from, to);
      }
      this.stream.forget(offsets);
    }
    const removed = before - retained.unacked.size(this.log.end);
    this.#removed += removed;
    this.host.onCompacted?.(removed);
  }

  #tombstonesBelow(): number {
    const graced = gracedBelow(this.progress, this.host.clock.now(), this.settings.tombstoneAgeMs);
    return this.log.namedCursors.reduce((floor, { unacked }) => Math.min(floor, unacked.first()), graced);
  }
}
