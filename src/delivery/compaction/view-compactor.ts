import type { Cursor } from '../../storage/log/cursor.ts';
import type { Log } from '../../storage/log/log.ts';
import { describeError, RefusedError } from '../../support/errors.ts';
import { type CompactedStream, type CompactionHost, Compactor } from './compactor.ts';
import type { Removal, RoundPlan } from './round.ts';

export const VIEW_NOTE = '\x01view';

/** The latest compaction since this node opened the stream. */
export type ViewStatus =
  | { readonly state: 'none' | 'running' | 'done' }
  | { readonly state: 'failed'; readonly cause: string };

/** Compacts the log's view, as Pulsar compacts a topic. Readers who do not ask for the view see no change. */
export class ViewCompactor extends Compactor {
  status: ViewStatus = { state: 'none' };

  constructor(log: Log, host: CompactionHost, stream: CompactedStream) {
    super(VIEW_NOTE, log, host, stream);
  }

  get isAutomatic(): boolean {
    return this.settings.viewThresholdBytes < Infinity;
  }

  /** Begins to compact up to the last durable message, unless a compaction is running. `status` tells the outcome. */
  start(): void {
    this.checkCanRun();
    if (this.status.state !== 'running') this.#compact().catch(() => {});
  }

  /** From now on the view keeps every message until compaction has judged it. */
  ensureView(): Cursor {
    return this.log.view ?? this.log.placeView();
  }

  /** Deletes the view, and with it the messages that only the view kept. */
  dropView(): void {
    const { log } = this;
    if (log.view === undefined) return;
    this.cancel(new RefusedError('unavailable', 'the compacted view was deleted'));
    this.stream.cancelViewReaders();
    this.stream.forget(log.view.unacked.below(log.start));
    // The progress goes first, so that no crash leaves it for the next view to inherit.
    this.saveProgress(undefined);
    log.dropView();
  }

  protected async compactIfDue(now: number): Promise<number> {
    const { log } = this;
    if (bytesFrom(log, this.progress.end) <= this.settings.viewThresholdBytes) return Infinity;
    if (this.status.state !== 'running' && this.isWorthSweeping(this.ensureView().unacked, now))
      await this.#compact();
    return now;
  }

  protected planRound(): RoundPlan {
    return { offsets: this.ensureView().unacked, tombstonesBelow: Infinity, removesKeyless: true };
  }

  protected remove({ superseded, expired }: Removal): void {
    const view = this.ensureView();
    for (const offsets of [superseded, expired]) {
      for (const [from, to] of offsets.ranges()) view.ackRange(from, to);
      const unkept = offsets.clone();
      unkept.deleteRange(this.log.start, Infinity);
      this.stream.forget(unkept);
    }
    // An attached consumer may have read a value already, so it is still sent the tombstone that deletes the value.
    this.stream.hide(superseded);
  }

  async #compact(): Promise<void> {
    this.status = { state: 'running' };
    try {
      await this.run(this.log.durableEnd, false);
      this.status = { state: 'done' };
    } catch (error) {
      this.status = { state: 'failed', cause: describeError(error) };
      throw error;
    }
  }
}

/** The stored size of the messages from an offset on. The index entry that holds the offset counts in proportion. */
function bytesFrom(log: Log, offset: number): number {
  let total = 0;
  for (const { first, end, bytes } of log.index)
    if (end > offset) total += bytes * Math.min(1, (end - offset) / (end - first));
  return total;
}
