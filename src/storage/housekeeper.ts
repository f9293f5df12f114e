import { Wakeup } from '../support/clock.ts';
import { describeError } from '../support/errors.ts';
import { Pacer } from '../support/pacer.ts';
import type { Checkpoints } from './checkpoints.ts';
import { copyForward } from './compaction.ts';
import type { LogStore } from './log-store.ts';
import { hasBatches } from './records.ts';

const SHORTEST_REST_MS = 1000;
const REST_AFTER_ERROR_MS = 10_000;
/** How far behind the end of a log a watcher may be and still see what has been acked. */
const WATCHED_BYTES = 32 << 20;
/** What visiting a log costs, counted in runs. */
const STEPS_PER_LOG = 10;

/** The live bytes of each settled block, from the table's first. Shared messages may count more than once. */
type Survey = Float64Array;

/** Decides when a store writes a checkpoint, trims and compacts, and does one of these at a time. */
export class Housekeeper {
  readonly #store: LogStore;
  readonly #checkpoints: Checkpoints;
  readonly #wakeup: Wakeup;
  #round: Promise<void> | undefined;
  #wantsAnotherRound = false;
  #stopped = false;
  #restUntil = 0;
  /** As of the last survey. A round costs time in proportion, so rounds are spaced in proportion. */
  #runs = 0;
  /** The journal's size when the latest checkpoint was written. */
  #checkpointedBytes: number | undefined;

  constructor(store: LogStore, checkpoints: Checkpoints) {
    this.#store = store;
    this.#checkpoints = checkpoints;
    this.#wakeup = new Wakeup(store.context.clock, () => this.#startRound());
  }

  noteWrite(): void {
    if (this.#round === undefined && this.#isCheckpointDue()) this.#wakeup.at(this.#restUntil);
  }

  /** Some messages may no longer be needed. */
  noteRelease(): void {
    const { clock } = this.#store.context;
    this.#wakeup.at(Math.max(this.#restUntil, clock.now() + SHORTEST_REST_MS + this.#runs / 200));
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    this.#wakeup.stop();
    await this.#round;
  }

  #startRound(): void {
    this.#wantsAnotherRound = this.#round !== undefined;
    this.#round ??= this.#runRound()
      .catch((error: unknown) => {
        const { logger, clock } = this.#store.context;
        logger.error({ journal: this.#store.name, cause: describeError(error) }, 'could not free disk space');
        this.#restUntil = clock.now() + REST_AFTER_ERROR_MS;
        this.#wantsAnotherRound = true;
      })
      .finally(() => {
        this.#round = undefined;
        if (this.#wantsAnotherRound) this.noteRelease();
      });
  }

  async #runRound(): Promise<void> {
    const store = this.#store;
    const { table } = store.blocks;
    let copied: boolean;
    do {
      const live = await this.#survey();
      const deadFront = live.findIndex((bytes) => bytes > 0);
      const trimmable = table.sizeBetween(
        table.first,
        table.first + (deadFront < 0 ? live.length : deadFront),
      );
      const isWorthTrimming = trimmable >= store.context.sizes.smallestTrimBytes + 4 * this.#checkpoints.size;
      const copyBelow = deadFront < 0 ? undefined : this.#planCompaction(live, deadFront);
      copied = copyBelow !== undefined;
      try {
        if (copyBelow !== undefined) await copyForward(store, copyBelow);
      } finally {
        // A block too damaged to copy must not put an end to checkpoints.
        if (copied || isWorthTrimming || this.#isCheckpointDue()) {
          await this.#checkpoints.write(false);
          this.#checkpointedBytes = table.bytes;
        }
      }
    } while (copied && !this.#stopped);
  }

  #isCheckpointDue(): boolean {
    const { table } = this.#store.blocks;
    this.#checkpointedBytes ??= table.sizeBetween(table.first, this.#checkpoints.endBlock);
    const interval = this.#checkpoints.everyBytes + 4 * this.#checkpoints.size + 64 * this.#runs;
    return table.bytes - this.#checkpointedBytes >= interval;
  }

  /** Measures the settled blocks, and sweeps the runs that have been acked whole out of the indexes. */
  async #survey(): Promise<Survey> {
    const { blocks, logs, context } = this.#store;
    const { table, settledEnd } = blocks;
    const live = new Float64Array(settledEnd - table.first);
    const pacer = new Pacer(context.clock);
    let runs = 0;
    for (const log of logs.values()) {
      const { unacked } = log.keeper;
      const isWatched = log.watchedUntil > context.clock.now() && !context.diskIsLow;
      let bytesToEnd = isWatched ? log.runs.bytes : Infinity;
      this.#wantsAnotherRound ||= isWatched;
      log.sparedFrom = Infinity;
      const steps = log.runs.retain(({ first, count, block, bytes, flags }) => {
        if ((bytesToEnd -= bytes) < WATCHED_BYTES) log.sparedFrom = Math.min(log.sparedFrom, first);
        if (block >= settledEnd) return true;
        const kept = first >= log.sparedFrom ? count : unacked.countRange(first, first + count);
        // A batch is copied whole for the sake of one message, so counting any of it as dead would have it copied forever.
        live[block - table.first] += kept > 0 && hasBatches(flags) ? bytes : (bytes * kept) / count;
        return kept > 0;
      });
      for (const shown of steps) {
        runs += shown;
        if (pacer.step(shown + STEPS_PER_LOG)) await pacer.pause();
      }
    }
    this.#runs = runs;
    return live.map((bytes, index) => Math.min(bytes, table.sizeOf(table.first + index)));
  }

  /** The block below which live messages should be copied forward, if enough dead bytes lie behind them. */
  #planCompaction(live: Survey, from: number): number | undefined {
    const { blocks, context } = this.#store;
    const { table } = blocks;
    const { sizes } = context;
    const liveBytes = live.reduce((sum, bytes) => sum + bytes, 0);
    let waste = table.sizeBetween(table.first + from, table.first + live.length) - liveBytes;
    const tolerated =
      4 * this.#checkpoints.size +
      (context.diskIsLow
        ? Math.max(liveBytes / 8, sizes.smallestTrimBytes)
        : Math.max(liveBytes, sizes.toleratedWasteBytes));
    if (waste <= tolerated) return undefined;
    // A copy that finds no room would hold up the acks behind it, and with them all hope of more room.
    const spare = context.roomBytes - sizes.smallestTrimBytes - 4 * this.#checkpoints.size;
    this.#wantsAnotherRound ||= spare <= 0;
    if (spare <= 0) return undefined;
    const step = Math.min(sizes.compactionStepBytes, spare / 2);
    let index = from;
    for (let copied = 0; copied < step && waste > tolerated / 2; index++) {
      copied += live[index];
      waste -= table.sizeOf(table.first + index) - live[index];
    }
    return table.first + index;
  }
}
