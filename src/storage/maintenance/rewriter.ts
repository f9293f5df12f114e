import { DamageError, MalformedError, StorageError } from '../../support/errors.ts';
import { markForArchive, reviewArchiving } from '../archive/archive-plans.ts';
import type { Journal } from '../journal/journal.ts';
import { Rewrite, type RewrittenStore } from '../rewrite/rewrite.ts';
import type { Selection } from '../rewrite/source.ts';
import type { SealedSegment } from '../sealed/sealed-segment.ts';
import type { Checkpoints } from './checkpoints.ts';
import type { Liveness } from './liveness.ts';
import {
  findCold,
  findWaste,
  findWasteful,
  largestSegmentBytes,
  planPartMerge,
  planSegmentMerge,
  selectJournal,
  selectSegments,
} from './plans.ts';

/** How long a kind of job, or a segment, is left alone after damage was met there, so that other jobs go on. */
const REST_AFTER_DAMAGE_MS = 60_000;
const LOOK_FOR_ROOM_EVERY_MS = 1000;

type Kind = 'seal' | 'archive' | 'merge';

interface Job {
  /** What has to rest if the job meets damage. */
  readonly subject: Kind | SealedSegment;
  readonly selections: readonly Selection[];
}

/** Chooses and runs a store's rewrites, one at a time. */
export class Rewriter {
  /** When there may be work without any write or ack, as of the latest `runNext`. */
  nextAt = Infinity;
  readonly #stopping = new AbortController();
  readonly #store: RewrittenStore;
  readonly #journal: Journal;
  readonly #checkpoints: Checkpoints;
  readonly #restingUntil = new Map<Job['subject'], number>();
  #merges: Selection[][] = [];
  #lastSubject: Job['subject'] | undefined;

  constructor(store: RewrittenStore, journal: Journal, checkpoints: Checkpoints) {
    this.#store = store;
    this.#journal = journal;
    this.#checkpoints = checkpoints;
  }

  get isStopped(): boolean {
    return this.#stopping.signal.aborted;
  }

  /** A rewrite that is under way ends early, and a rewrite that waits for its turn or for the archive fails. */
  stop(): void {
    this.#stopping.abort(new StorageError('the store is closing'));
  }

  /** Whether sealing goes on, as far as is known. */
  get canSeal(): boolean {
    return !this.#restingUntil.has('seal') && !this.#store.space.isLow;
  }

  /** Runs the most urgent rewrite, if any is worthwhile. Resolves with whether anything was rewritten. */
  async runNext(liveness: Liveness): Promise<boolean> {
    const { clock } = this.#store.context;
    this.nextAt = Infinity;
    for (const [subject, until] of this.#restingUntil) {
      if (until <= clock.now()) this.#restingUntil.delete(subject);
      else this.#lookAgainAt(until);
    }
    for (const { subject, selections } of this.#jobs(liveness)) {
      if (this.#restingUntil.has(subject)) continue;
      this.#lastSubject = subject;
      try {
        if (await this.run(selections, liveness, subject)) return true;
      } catch (error) {
        if (error instanceof DamageError || error instanceof MalformedError)
          this.#restingUntil.set(subject, clock.now() + REST_AFTER_DAMAGE_MS);
        throw error;
      }
    }
    return false;
  }

  /** Rewrites as much of the selections as fits in a segment, and on the disk. Resolves with whether anything did. */
  async run(
    selections: readonly Selection[],
    { most }: Liveness,
    subject?: Job['subject'],
  ): Promise<boolean> {
    if (selections.length === 0) return false;
    const store = this.#store;
    const { first } = store.blocks.table;
    if (subject === 'archive') await settleOpenBlock(store);
    // A segment is freed only once all of it has been rewritten, and was chosen because it fits.
    const roomBytes = typeof subject === 'object' ? Infinity : this.#spareBytes / 2;
    const rewrite = new Rewrite(store, this.#journal, selections, {
      mostBytes: Math.min(largestSegmentBytes(store), roomBytes),
      spareBytes: () => (this.isStopped ? 0 : this.#spareBytes),
      isLive: (block) => most[block - first] > 0,
      stop: this.#stopping.signal,
    });
    const segment = await store.space.rewrites.run(() => rewrite.run(), this.#stopping.signal);
    if (segment !== undefined && subject === 'archive') markForArchive(store, segment);
    if (!rewrite.hasTaken) this.#waitForRoom();
    return rewrite.hasTaken;
  }

  /** The most urgent first. A job is planned only if the jobs before it came to nothing. */
  *#jobs(liveness: Liveness): Generator<Job> {
    const store = this.#store;
    const archiving = store.context.archive && reviewArchiving(store);
    const cold = findCold(store, liveness);
    this.#lookAgainAt(Math.min(cold.nextAt, archiving?.nextAt ?? Infinity));
    const endBlock = Math.max(
      cold.endBlock ?? 0,
      findWaste(store, liveness, 4 * this.#checkpoints.size) ?? 0,
    );
    const toArchive: Job[] = archiving?.selection
      ? [{ subject: 'archive', selections: [archiving.selection] }]
      : [];
    // Under steady traffic there is always more to seal, so sealing and archiving take turns.
    if (this.#lastSubject === 'seal') yield* toArchive.splice(0);
    if (endBlock > 0) yield { subject: 'seal', selections: selectJournal(store.logs.values(), endBlock) };
    yield* toArchive;
    // A merge leaves its old segments partly dead until it is over, so it goes before freeing them.
    if (!store.space.isLow) yield { subject: 'merge', selections: this.#nextMerge(liveness) };
    else if (liveness.parts > 0) this.#waitForRoom();
    const sound = liveness.dirty.filter(({ segment }) => !this.#restingUntil.has(segment));
    const wasteful = findWasteful(store, sound);
    const deadest = wasteful.find(({ mostLiveBytes }) => mostLiveBytes < this.#spareBytes)?.segment;
    if (deadest !== undefined) yield { subject: deadest, selections: selectSegments(store, [deadest]) };
    else if (wasteful.length > 0) this.#waitForRoom();
  }

  #nextMerge({ parts }: Liveness): Selection[] {
    const store = this.#store;
    if (this.#merges.length === 0 && parts > store.context.sizes.mostParts)
      this.#merges = planPartMerge(store);
    // The parts may have gone to the archive since the merge was planned.
    const isLocal = ({ log, from, to }: Selection): boolean =>
      !log.isDropped &&
      log.index.partsBetween(from, to).every(({ segment }) => segment.archived === undefined);
    return (this.#merges.shift() ?? planSegmentMerge(store) ?? []).filter(isLocal);
  }

  /** What a rewrite may write. A write that found no room would hold up the acks behind it. */
  get #spareBytes(): number {
    const { space, context } = this.#store;
    const forAcks = Math.min(context.sizes.smallestTrimBytes, space.reserveBytes / 8 || Infinity);
    return (space.roomBytes - forAcks - 4 * this.#checkpoints.size) / space.nodes;
  }

  /** For a job that was put off for lack of room, since no write or ack need follow when room returns. */
  #waitForRoom(): void {
    this.#lookAgainAt(this.#store.context.clock.now() + LOOK_FOR_ROOM_EVERY_MS);
  }

  #lookAgainAt(time: number): void {
    this.nextAt = Math.min(this.nextAt, time);
  }
}

/** Only settled blocks are measured and sealed, and an idle journal's last block would stay open for good. */
export async function settleOpenBlock({ blocks, commit }: RewrittenStore): Promise<void> {
  if (blocks.seal() !== blocks.settledEnd) await commit.flush();
}
