import { Semaphore } from '../../support/async/semaphore.ts';
import { Wakeup } from '../../support/clock.ts';
import { describeError, EjectedError, StorageError } from '../../support/errors.ts';
import { Archiver } from '../archive/archiver.ts';
import type { StorageSizes } from '../context.ts';
import type { Journal } from '../journal/journal.ts';
import type { RewrittenStore } from '../rewrite/rewrite.ts';
import type { Checkpoints } from './checkpoints.ts';
import { type Liveness, measureLiveness } from './liveness.ts';
import { Rewriter, settleOpenBlock } from './rewriter.ts';
import type { StorePins } from './store-pins.ts';

const SHORTEST_REST_MS = 1000;
const REST_AFTER_ERROR_MS = 10_000;
/** Writers wait while sealing is so far behind that the journal has this many times `mostRuns`. */
const RUNS_THAT_HOLD_WRITERS = 4;

export interface MaintainedStore extends RewrittenStore {
  readonly name: string;
  readonly canRewrite: boolean;
  readonly pins: StorePins;
}

/** Decides when a store rewrites, writes a checkpoint and frees space. Only its jobs change the index's older entries. */
export class Housekeeper {
  readonly rewriter: Rewriter;
  readonly archiver: Archiver;
  /** How many erasures are under way. Meanwhile no acked message is spared for a watcher. */
  erasures = 0;
  readonly #store: MaintainedStore;
  readonly #sizes: StorageSizes;
  readonly #journal: Journal;
  readonly #checkpoints: Checkpoints;
  readonly #wakeup: Wakeup;
  readonly #jobs = new Semaphore(1);
  #round: Promise<void> | undefined;
  #wantsAnotherRound = false;
  #restUntil = 0;
  /** The number of runs in the last round. A round's cost grows with the index, so the rest between rounds does too. */
  #runs = 0;
  #parts = 0;
  /** The journal's size when the latest checkpoint was written. */
  #checkpointedBytes: number | undefined;
  #hasSwept = false;

  constructor(store: MaintainedStore, journal: Journal, checkpoints: Checkpoints) {
    this.#journal = journal;
    this.#store = store;
    this.#sizes = store.context.sizes;
    this.#checkpoints = checkpoints;
    this.rewriter = new Rewriter(store, journal, checkpoints);
    this.archiver = new Archiver(store.context, journal, store.manifest, () => this.runAfterRest());
    this.#wakeup = new Wakeup(store.context.clock, () => this.#startRound());
  }

  noteWrite(): void {
    if (this.#round === undefined && this.#isCheckpointDue()) this.#wakeup.at(this.#restUntil);
    else this.runAfterRest();
  }

  /** Call when some messages may no longer be needed. */
  runAfterRest(): void {
    this.#wakeup.at(Math.max(this.#restUntil, this.#store.context.clock.now() + this.#restMs()));
  }

  /** The segments that a pin has kept are orphans now. */
  noteUnpinned(): void {
    this.#hasSwept = false;
    this.runAfterRest();
  }

  /** Runs a job while no other job runs. */
  runAlone<Result>(job: () => Promise<Result>): Promise<Result> {
    return this.#jobs.run(async () => {
      if (this.rewriter.isStopped) throw new StorageError(`journal '${this.#store.name}' is closing`);
      return job();
    });
  }

  /** Writes a checkpoint, and then frees what the checkpoint no longer names. Call this within a job. */
  async save(): Promise<void> {
    const { manifest, blocks } = this.#store;
    manifest.hasUnsaved = false;
    await this.#checkpoints.write(false).catch((error: unknown) => {
      manifest.hasUnsaved = true;
      throw error;
    });
    this.#checkpointedBytes = blocks.table.bytes;
    this.archiver.noteSaved();
    await this.removeUnwanted();
  }

  /** A segment that cannot be removed now is found again as an orphan. */
  async removeUnwanted(): Promise<void> {
    const failures: unknown[] = [];
    const { manifest, pins } = this.#store;
    for (const name of manifest.unwanted.splice(0))
      if (!pins.hasSegment(name))
        await this.#journal.segments?.remove(name).catch((error: unknown) => failures.push(error));
    if (failures.length === 0) return;
    this.#hasSwept = false;
    throw failures[0];
  }

  /**
   * Finds the sealed segments that a crash left behind. The checkpoint that must come before their removal also proves
   * that no other node has taken the journal over and written them. Call this within a job.
   */
  async findOrphans(): Promise<void> {
    const { segments } = this.#journal;
    if (segments === undefined) return;
    const { manifest, pins } = this.#store;
    const wanted = new Set([...manifest.segments].flatMap(({ name, isLocal }) => (isLocal ? name : [])));
    for (const name of await segments.list())
      if (!wanted.has(name) && !pins.hasSegment(name)) manifest.unwanted.push(name);
    manifest.hasUnsaved ||= manifest.unwanted.length > 0;
    this.#hasSwept = true;
  }

  async stop(): Promise<void> {
    this.rewriter.stop();
    this.#wakeup.stop();
    await Promise.all([this.#round, this.archiver.stop(), this.#jobs.run(async () => {})]);
    this.#store.blocks.unsynced.hold(false);
  }

  #restMs(): number {
    return SHORTEST_REST_MS + (this.#runs + this.#parts) / 200;
  }

  #startRound(): void {
    const { logger, clock } = this.#store.context;
    this.#wantsAnotherRound = this.#round !== undefined;
    this.#round ??= this.#runRound()
      .catch((error: unknown) => {
        // A node that has been ejected logs that itself, and the journal's next owner does the work.
        if (this.rewriter.isStopped || error instanceof EjectedError) return;
        logger.error({ journal: this.#store.name, cause: describeError(error) }, 'could not free disk space');
        this.#restUntil = clock.now() + REST_AFTER_ERROR_MS;
        this.#wantsAnotherRound = true;
      })
      .finally(() => {
        this.#round = undefined;
        this.#store.blocks.unsynced.hold(false);
        if (this.#wantsAnotherRound) this.runAfterRest();
        else this.#wakeup.at(Math.max(this.rewriter.nextAt, clock.now() + this.#restMs()));
      });
  }

  async #runRound(): Promise<void> {
    while (await this.runAlone(() => this.#step()));
  }

  /** Resolves with whether anything was rewritten. */
  async #step(): Promise<boolean> {
    const store = this.#store;
    const { rewriter } = this;
    const { canRewrite } = store;
    if (store.space.isInReserve) await settleOpenBlock(store);
    const liveness = await measureLiveness(store, !store.space.isLow && this.erasures === 0);
    [this.#runs, this.#parts] = [liveness.runs, liveness.parts];
    this.#wantsAnotherRound ||= liveness.isProvisional;
    const isFarBehind = liveness.runs > RUNS_THAT_HOLD_WRITERS * this.#sizes.mostRuns;
    store.blocks.unsynced.hold(isFarBehind && canRewrite && rewriter.canSeal);
    const isWorthTrimming = this.#isWorthTrimming(liveness);
    try {
      // Dead segments are freed first, since a rewrite may need their room.
      if (store.manifest.unwanted.length > 0 && store.space.isLow) return true;
      if (!this.#hasSwept) await this.findOrphans();
      return canRewrite && (await rewriter.runNext(liveness));
    } finally {
      // A block too damaged to rewrite must not put an end to checkpoints.
      if (store.manifest.hasUnsaved || isWorthTrimming || this.#isCheckpointDue()) await this.save();
    }
  }

  /** Thousands of small journals can fill a disk, so in the reserve even a small journal with no messages is freed. */
  #isWorthTrimming({ most }: Liveness): boolean {
    const { space, blocks, pins } = this.#store;
    if (pins.isJournalPinned) return false;
    const firstLive = most.findIndex((bytes) => bytes > 0);
    const { first } = blocks.table;
    const gain =
      blocks.table.sizeBetween(first, first + (firstLive < 0 ? most.length : firstLive)) -
      4 * this.#checkpoints.size;
    if (!(firstLive < 0 && space.isInReserve)) return gain >= this.#sizes.smallestTrimBytes;
    // In the reserve, a checkpoint of a journal with no messages also frees the file that trimmed bytes linger in.
    return gain + (this.#journal.lingeringBytes ?? 0) >= this.#sizes.blockBytes / 8;
  }

  #isCheckpointDue(): boolean {
    const { table } = this.#store.blocks;
    this.#checkpointedBytes ??= table.sizeBetween(table.first, this.#checkpoints.endBlock);
    const everyBytes = Math.min(
      this.#sizes.checkpointEveryBytes,
      this.#journal.longestReplayBytes ?? Infinity,
    );
    return table.bytes - this.#checkpointedBytes >= everyBytes + 4 * this.#checkpoints.size + 64 * this.#runs;
  }
}
