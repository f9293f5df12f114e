import { DamageError, MalformedError } from '../../support/errors.ts';
import { markForArchive, reviewArchiving } from '../archive/archive-plans.ts';
import type { Journal } from '../journal/journal.ts';
import { Rewrite, type RewrittenStore } from '../rewrite/rewrite.ts';
import type { Selection } from '../rewrite/source.ts';
import type { Checkpoints } from './checkpoints.ts';
import type { Liveness } from './liveness.ts';
import {
  findCold,
  findDeadest,
  findWaste,
  largestSegmentBytes,
  planPartMerge,
  planSegmentMerge,
  selectJournal,
  selectSegments,
} from './plans.ts';

/** How long a kind of job rests after it has met damage, so that the other kinds go on. */
const REST_AFTER_DAMAGE_MS = 60_000;
const LOOK_FOR_ROOM_EVERY_MS = 1000;

/** Chooses and runs a store's rewrites, one at a time. */
export class Rewriter {
  /** When there may be work without any write or ack, as of the latest `runNext`. */
  nextAt = Infinity;
  isStopped = false;
  readonly #store: RewrittenStore;
  readonly #journal: Journal;
  readonly #checkpoints: Checkpoints;
  readonly #restingUntil = new Map<string, number>();
  #merges: Selection[][] = [];

  constructor(store: RewrittenStore, journal: Journal, checkpoints: Checkpoints) {
    this.#store = store;
    this.#journal = journal;
    this.#checkpoints = checkpoints;
  }

  /** What a rewrite may write. A write that found no room would hold up the acks behind it. */
  get spareBytes(): number {
    const { space, context } = this.#store;
    const forAcks = Math.min(context.sizes.smallestTrimBytes, space.reserveBytes / 8 || Infinity);
    return space.roomBytes - forAcks - 4 * this.#checkpoints.size;
  }

  /** Runs the most urgent rewrite, if any is worthwhile. Resolves with whether anything was rewritten. */
  async runNext(liveness: Liveness): Promise<boolean> {
    const store = this.#store;
    const { clock, archive, sizes } = store.context;
    const archiving = archive && reviewArchiving(store);
    const cold = findCold(store, liveness);
    this.nextAt = Math.min(cold.nextAt, archiving?.nextAt ?? Infinity);
    const jobs = {
      seal: async (): Promise<boolean> => {
        const endBlock = Math.max(
          cold.endBlock ?? 0,
          findWaste(store, liveness, 4 * this.#checkpoints.size) ?? 0,
        );
        return endBlock > 0 && this.run(selectJournal(store.logs.values(), endBlock), liveness);
      },
      archive: async (): Promise<boolean> => {
        const selection = archiving?.selection;
        if (selection === undefined) return false;
        if (selection.to > selection.log.index.sealedEnd) await settleOpenBlock(store);
        return this.run([selection], liveness, true);
      },
      // A merge leaves its old segments partly dead until it is over, so it goes before freeing them.
      merge: async (): Promise<boolean> => {
        if (store.space.isLow) this.#merges = [];
        else if (this.#merges.length === 0 && liveness.parts > sizes.mostParts)
          this.#merges = planPartMerge(store);
        const selections = this.#merges.shift() ?? (store.space.isLow ? undefined : planSegmentMerge(store));
        return (
          selections !== undefined &&
          this.run(
            selections.filter(({ log }) => !log.isDropped),
            liveness,
          )
        );
      },
      free: async (): Promise<boolean> => {
        const segment = findDeadest(store, liveness.dirty, this.spareBytes);
        return (
          segment !== undefined &&
          this.run(selectSegments(store, [segment]), liveness, false, this.spareBytes)
        );
      },
    };
    for (const [kind, job] of Object.entries(jobs)) {
      const restingUntil = this.#restingUntil.get(kind) ?? 0;
      if (restingUntil > clock.now()) this.nextAt = Math.min(this.nextAt, restingUntil);
      else if (await job().catch((error: unknown) => this.#rest(kind, error))) return true;
    }
    return false;
  }

  /** Whether sealing goes on, as far as is known. */
  get canSeal(): boolean {
    const { clock } = this.#store.context;
    return (this.#restingUntil.get('seal') ?? 0) <= clock.now() && !this.#store.space.isLow;
  }

  /** Rewrites as much of the selections as fits in a segment, and on the disk. Resolves with whether anything did. */
  async run(
    selections: readonly Selection[],
    { most }: Liveness,
    isForArchive = false,
    roomBytes = this.spareBytes / 2,
  ): Promise<boolean> {
    if (selections.length === 0) return false;
    const store = this.#store;
    const { clock, rewrites } = store.context;
    const { first } = store.blocks.table;
    const mostBytes = Math.min(largestSegmentBytes(store), roomBytes);
    let hasBegun = false;
    const rewrite = new Rewrite(store, this.#journal, selections, {
      mayGrow: (size, bytes) => {
        // Other writers may have used up the room since the rewrite began.
        const mayGrow =
          !this.isStopped && bytes <= this.spareBytes && (!hasBegun || size + bytes <= mostBytes);
        hasBegun = true;
        return mayGrow;
      },
      isLive: (block) => most[block - first] > 0,
    });
    const segment = await rewrites.run(() => rewrite.run());
    if (segment !== undefined && isForArchive) markForArchive(store, segment);
    if (!rewrite.hasTaken) this.nextAt = Math.min(this.nextAt, clock.now() + LOOK_FOR_ROOM_EVERY_MS);
    return rewrite.hasTaken;
  }

  #rest(kind: string, error: unknown): never {
    if (error instanceof DamageError || error instanceof MalformedError)
      this.#restingUntil.set(kind, this.#store.context.clock.now() + REST_AFTER_DAMAGE_MS);
    throw error;
  }
}

/** Only settled blocks are measured and sealed, and an idle journal's last block would stay open for good. */
export async function settleOpenBlock({ blocks, commit }: RewrittenStore): Promise<void> {
  if (blocks.seal() !== blocks.settledEnd) await commit.flush();
}
