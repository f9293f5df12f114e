import type { Log } from '../../storage/log/log.ts';
import { Semaphore } from '../../support/async/semaphore.ts';
import { type Clock, Wakeup } from '../../support/clock.ts';
import type { OffsetSet } from '../../support/collections/offset-set.ts';
import type { OpenEndedSet } from '../../support/collections/open-ended-set.ts';
import { RefusedError } from '../../support/errors.ts';
import { marksWith, type Progress, readProgress } from './progress.ts';
import { type Removal, type RoundPlan, runRound } from './round.ts';
import { withKeyTable } from './table-lender.ts';

export const CHECK_EVERY_MS = 5000;
const PAUSE_AFTER_ERROR_MS = 30_000;
/** A sweep reads the whole stream, so a few new messages wait longer for compaction the larger the stream is. */
const LEAST_PATIENCE_MS = 10_000;
const BYTES_PER_MS_OF_PATIENCE = 4096;

export interface CompactionSettings {
  readonly keyHeader: Buffer | undefined;
  /** Whether superseded messages are removed from the stream itself. */
  readonly compacts: boolean;
  readonly tombstoneAgeMs: number;
  /** Whether a key's last message is removed too, once its own expiration has passed. */
  readonly removesExpired?: boolean;
  /** The view is compacted once more than this has arrived since the last time. */
  readonly viewThresholdBytes: number;
}

export const NO_COMPACTION: CompactionSettings = {
  keyHeader: undefined,
  compacts: false,
  tombstoneAgeMs: Infinity,
  viewThresholdBytes: Infinity,
};

export interface CompactionHost {
  readonly clock: Clock;
  onReadError(error: unknown): void;
  /** Messages that compaction has removed from the stream, as opposed to its view. */
  onCompacted?(count: number): void;
}

/** A stream as its compactors see it. */
export interface CompactedStream {
  /** Takes messages that the log has stopped keeping from every cursor. The messages do not count as missed. */
  forget(offsets: OffsetSet): void;
  /** Keeps messages that have left the view from its readers. */
  hide(offsets: OffsetSet): void;
  /** Cancels the consumers that read the view. Their clients subscribe again. */
  cancelViewReaders(): void;
}

export type ProgressListener = (done: number, total: number) => void;

/** Runs rounds of compaction, when asked and when enough has arrived. A subclass says what they remove, and from where. */
export abstract class Compactor {
  protected readonly log: Log;
  protected readonly host: CompactionHost;
  protected readonly stream: CompactedStream;
  protected settings = NO_COMPACTION;
  /** When the latest round ended. `patienceMs` counts from then. */
  protected ranAt: number;

  readonly #note: string;
  readonly #wakeup: Wakeup;
  readonly #runs = new Semaphore(1);
  /** Whether a check is under way, or is soon to come. */
  #willCheck = false;
  /** Shared by the runs that have been asked for so far, which all fail once it has a refusal. */
  #mandate: { refusal?: unknown } = {};

  constructor(note: string, log: Log, host: CompactionHost, stream: CompactedStream) {
    this.#note = note;
    this.log = log;
    this.host = host;
    this.stream = stream;
    this.ranAt = host.clock.now();
    this.#wakeup = new Wakeup(host.clock, () => void this.#check());
  }

  /** Whether compaction runs by itself. */
  abstract get isAutomatic(): boolean;
  /** Compacts if that is due. Resolves with when to look again, should nothing more arrive. */
  protected abstract compactIfDue(now: number): Promise<number>;
  /** What a round is to work on, as of its start. */
  protected abstract planRound(): RoundPlan;
  protected abstract remove(removal: Removal): void;

  /** False if the log has never been compacted this way. */
  get mayHaveRun(): boolean {
    return this.isAutomatic || Boolean(this.log.note(this.#note));
  }

  setSettings(settings: CompactionSettings): void {
    const { keyHeader, compacts } = this.settings;
    if (String(keyHeader) !== String(settings.keyHeader) || compacts !== settings.compacts)
      this.cancel(new RefusedError('unavailable', "the stream's settings changed during its compaction"));
    this.settings = settings;
    this.noteGrowth();
  }

  noteGrowth(): void {
    if (this.#willCheck || !this.isAutomatic) return;
    this.#willCheck = true;
    this.#wakeup.within(CHECK_EVERY_MS);
  }

  stop(refusal: unknown): void {
    this.#mandate.refusal = refusal;
    this.settings = NO_COMPACTION;
    this.#wakeup.stop();
  }

  protected cancel(refusal: unknown): void {
    if (this.#mandate.refusal !== undefined) return;
    this.#mandate.refusal = refusal;
    this.#mandate = {};
  }

  protected get progress(): Progress {
    return readProgress(this.log, this.#note, this.settings.keyHeader?.toString() ?? '');
  }

  protected saveProgress(progress: Progress | undefined): void {
    this.log.setNote(this.#note, progress === undefined ? '' : JSON.stringify(progress));
  }

  /** How long a few new messages, or expired tombstones, wait for the next sweep. */
  protected get patienceMs(): number {
    return LEAST_PATIENCE_MS + this.log.index.bytes / BYTES_PER_MS_OF_PATIENCE;
  }

  /** Kafka's rule: the new messages are as many as the compacted messages, or they have waited long. */
  protected isWorthSweeping(offsets: OpenEndedSet, now: number): boolean {
    const { end } = this.progress;
    const fresh = offsets.countRange(end, this.log.durableEnd);
    return fresh > 0 && (fresh >= offsets.countRange(0, end) || now >= this.ranAt + this.patienceMs);
  }

  protected checkCanRun(): void {
    if (this.#mandate.refusal !== undefined) throw this.#mandate.refusal;
    if (!this.log.store.canRewrite)
      throw new RefusedError(
        'unavailable',
        'nothing is compacted until every node of the cluster is upgraded',
      );
  }

  /** Compacts up to `limit`, and with `erases` frees the removed messages' space at once. */
  protected async run(limit: number, erases: boolean, onProgress?: ProgressListener): Promise<void> {
    const { log } = this;
    const { store } = log;
    const mandate = this.#mandate;
    const check = (): void => {
      if (mandate.refusal !== undefined) throw mandate.refusal;
    };
    this.checkCanRun();
    await this.#runs
      .run(async () => {
        check();
        const start = Math.min(this.progress.end, limit);
        while (this.#hasWorkBelow(limit)) {
          onProgress?.(Math.max(0, this.progress.end - start), limit - start);
          await this.#runRound(limit, check);
          if (this.progress.end >= limit) break;
        }
        await store.synced();
        check();
        if (!erases && !isArchiveWasteful(log)) return;
        onProgress?.(0, 0);
        await store.erase(log);
      })
      .catch((error: unknown) => {
        throw mandate.refusal ?? error;
      });
    // The run may have left tombstones, whose grace has to be timed.
    this.noteGrowth();
  }

  #hasWorkBelow(limit: number): boolean {
    const { end, firstTombstone = Infinity } = this.progress;
    return end < limit || firstTombstone < this.planRound().tombstonesBelow;
  }

  async #runRound(limit: number, check: () => void): Promise<void> {
    const { log } = this;
    const { keyHeader } = this.settings;
    const before = this.progress;
    const remove = (removal: Removal): void => this.remove(removal);
    const after = await withKeyTable(log.store.context, async (table) => {
      check();
      return runRound({ ...this.planRound(), log, keyHeader, before, limit, check, remove }, table);
    });
    // A batch has its notes before its acks, and a crash may cut the batch short. If the progress outlived the removals,
    // the superseded values would stay for good, and come back once their tombstones were gone.
    await log.store.synced();
    check();
    this.ranAt = this.host.clock.now();
    const marks = marksWith(before, after, this.ranAt, this.settings.tombstoneAgeMs);
    this.saveProgress({ ...before, ...after, marks });
  }

  async #check(): Promise<void> {
    const { clock } = this.host;
    const mandate = this.#mandate;
    const { durableEnd } = this.log;
    let nextAt = Infinity;
    this.#willCheck = true;
    try {
      if (this.isAutomatic) nextAt = this.log.store.canRewrite ? await this.compactIfDue(clock.now()) : 0;
    } catch (error) {
      if (mandate.refusal === undefined) this.host.onReadError(error);
      // Growth must not cut the pause short.
      return this.#wakeup.within(mandate.refusal === undefined ? PAUSE_AFTER_ERROR_MS : CHECK_EVERY_MS);
    }
    this.#willCheck = false;
    if (this.log.durableEnd > durableEnd) this.noteGrowth();
    this.#wakeup.at(Math.max(nextAt, clock.now() + CHECK_EVERY_MS));
  }
}

/** Storage frees local space by itself, but leaves an archived segment alone until all of it is dead. */
function isArchiveWasteful(log: Log): boolean {
  let [liveBytes, deadBytes] = [0, 0];
  for (const { segment, first, end, count, bytes } of log.index.parts) {
    if (segment.archived === undefined) continue;
    const live = bytes * Math.min(1, log.countLive(first, end) / count);
    liveBytes += live;
    deadBytes += bytes - live;
  }
  return deadBytes > Math.max(liveBytes, log.store.context.sizes.toleratedWasteBytes);
}
