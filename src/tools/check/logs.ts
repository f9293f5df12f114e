import { StorageContext } from '../../storage/context.ts';
import type { OffsetRun } from '../../storage/index/run-page.ts';
import type { Extent, Journal } from '../../storage/journal/journal.ts';
import { Block } from '../../storage/log/block.ts';
import { Caches } from '../../storage/log/caches.ts';
import { LogStore } from '../../storage/log/log-store.ts';
import type { Durability, Log } from '../../storage/log/log.ts';
import { RECORD_HEADER_SIZE, recordSize, RecordType, recordType } from '../../storage/log/records.ts';
import { measureLiveness } from '../../storage/maintenance/liveness.ts';
import { selectJournal } from '../../storage/maintenance/plans.ts';
import { Rewrite } from '../../storage/rewrite/rewrite.ts';
import type { Clock } from '../../support/clock.ts';
import { pushTo } from '../../support/collections/push-to.ts';
import { describeError, MalformedError, StorageError } from '../../support/errors.ts';
import { SILENT } from '../../support/logger.ts';
import { BlockScan, type FoundMessage } from './block-scan.ts';
import type { ScannedExtent, JournalScan } from './journal-scan.ts';
import { isPlaceholder, repairIndexedBlock } from './repaired-block.ts';
import { RepairedJournal } from './repaired-journal.ts';

/** This clock's timers never fire, so a store does no housekeeping of its own. */
const STOPPED_CLOCK: Clock = {
  skewMs: 0,
  now: () => Date.now(),
  after: () => () => {},
  defer: (task) => void setImmediate(task),
};

export interface LogFindings {
  readonly id: number;
  readonly kept: number;
  /** The first and last offset of each range of messages that were not acked, and are gone. */
  readonly lost: readonly (readonly [first: number, last: number])[];
  /** Set if damage that no checkpoint describes may have held more messages: the offset at which they would begin. */
  readonly mayLackFrom: number | undefined;
}

/** The logs of one journal, by id, as far as they can be recovered. */
export class RecoveredLogs {
  readonly #scan: JournalScan;
  readonly #journal: RepairedJournal;
  readonly #store: LogStore;
  readonly #lost = new Map<Log, [first: number, last: number][]>();

  private constructor(scan: JournalScan, journal: RepairedJournal, store: LogStore) {
    this.#scan = scan;
    this.#journal = journal;
    this.#store = store;
  }

  /** `durabilityOf` keeps a message that would not have outlived a restart from being reported as lost. */
  static async open(scan: JournalScan, durabilityOf: (log: Log) => Durability): Promise<RecoveredLogs> {
    const damagedCheckpoints: Extent[] = [];
    let failure: unknown;
    for await (const checkpoint of startingPoints(scan)) {
      const journal = new RepairedJournal(scan, checkpoint, damagedCheckpoints);
      try {
        const store = await openStore(scan.directory, journal);
        for (const log of store.logs.values()) store.resumeLog(log.id, durabilityOf(log));
        const logs = new RecoveredLogs(scan, journal, store);
        await logs.#dropWhatIsLost();
        return logs;
      } catch (error) {
        if (!(error instanceof StorageError || error instanceof MalformedError)) throw error;
        if (scan.faults.length === 0) scan.faults.push(`${scan.directory}: ${describeError(error)}`);
        failure = error;
      }
    }
    throw failure;
  }

  /** Whether acks had to be passed over, so that their messages come again. */
  get hasLostAcks(): boolean {
    return this.#journal.doubtFrom < Infinity;
  }

  /** Whether any log may have lost messages that cannot be counted. */
  get hasBlindSpot(): boolean {
    return this.#scan.isMissing ? this.#scan.faults.length > 0 : this.#journal.blindSpots.length > 0;
  }

  get findings(): LogFindings[] {
    const { table } = this.#store.blocks;
    const [blindSpot] = this.#journal.blindSpots;
    return Array.from(this.#store.logs.values(), (log) => {
      const firstAfter = (): OffsetRun | undefined =>
        [...log.index.runs].find(({ block }) => table.startOf(block) >= blindSpot);
      return {
        id: log.id,
        kept: log.retained.unacked.size(log.end),
        lost: this.#lost.get(log) ?? [],
        mayLackFrom: this.hasBlindSpot ? (firstAfter()?.first ?? log.end) : undefined,
      };
    });
  }

  /** Sound messages that may still be wanted, and whose queue or offset cannot be told. */
  async *unplaced(): AsyncGenerator<FoundMessage> {
    const [scan, journal] = [this.#scan, this.#journal];
    for (const block of journal.repaired.values())
      yield* block.unplaced.filter(({ record }) => record !== undefined);
    if (journal.checkpoint === scan.bookmark?.checkpoint && scan.bookmark !== undefined) return;
    if (this.#lost.size === 0 && !this.hasBlindSpot) return;
    // Only a checkpoint says what compaction's copies are, and their originals may have been trimmed.
    for await (const piece of scan.pieces({ from: journal.replayedFrom, to: scan.end })) {
      if (!isSideBlock(piece) || isCheckpoint(piece)) continue;
      const blockScan = new BlockScan(true);
      blockScan.add(piece, false);
      yield* blockScan.sequences.flat();
    }
  }

  /** Compacts every kept message into `output`, which begins where the original journal ends, and closes `output`. */
  async copyTo(output: Journal): Promise<void> {
    const store = this.#store;
    this.#journal.output = output;
    store.commit.beginClosing();
    try {
      await measureLiveness(store, false);
      const selections = selectJournal(store.logs.values(), store.blocks.table.end);
      await new Rewrite(store, this.#journal, selections, {
        mostBytes: Infinity,
        spareBytes: () => Infinity,
        isLive: () => false,
      }).run();
    } catch (error) {
      await Promise.allSettled([store.close(false)]);
      throw error;
    }
    await store.close(true);
  }

  async #dropWhatIsLost(): Promise<void> {
    const { table } = this.#store.blocks;
    const { repaired } = this.#journal;
    for (const [number, runs] of this.#runsInDamagedBlocks()) {
      const extent = table.extentOf(number);
      if (!repaired.has(extent.from)) {
        const pieces: ScannedExtent[] = [];
        for await (const piece of this.#scan.pieces(extent)) pieces.push(piece);
        repaired.set(extent.from, repairIndexedBlock(pieces, runs));
      }
      const { bytes } = repaired.get(extent.from)!;
      const block = new Block(number, bytes, bytes.length);
      for (const [log, own] of runs) for (const run of own) this.#dropPlaceholders(log, run, block);
    }
    for (const lost of this.#lost.values()) joinRanges(lost);
    for (const log of this.#store.logs.values())
      for (const cursor of log.namedCursors) cursor.ackRange(0, log.start);
  }

  #runsInDamagedBlocks(): Map<number, Map<Log, OffsetRun[]>> {
    const { table } = this.#store.blocks;
    const byBlock = new Map<number, Map<Log, OffsetRun[]>>();
    for (let block = table.first; block < table.end; block++)
      if (this.#scan.gapsIn(table.extentOf(block)).length > 0) byBlock.set(block, new Map());
    for (const log of this.#store.logs.values()) {
      for (const run of log.index.runs) if (byBlock.has(run.block)) pushTo(byBlock.get(run.block)!, log, run);
    }
    return new Map([...byBlock].filter(([, runs]) => runs.size > 0));
  }

  #dropPlaceholders(log: Log, { first, count, skip }: OffsetRun, block: Block): void {
    const positions = block.positionsOf(log.id);
    for (let offset = first; offset < first + count; offset++) {
      if (!isPlaceholder(block.bytes, positions[skip + offset - first]) || !log.retained.unacked.has(offset))
        continue;
      log.retained.ack(offset);
      for (const cursor of log.namedCursors) cursor.noteMissed(cursor.ackRange(offset, offset + 1));
      const latest = this.#lost.get(log)?.at(-1);
      if (latest?.[1] === offset - 1) latest[1] = offset;
      else pushTo(this.#lost, log, [offset, offset]);
    }
  }
}

/** Where recovery may start, best first: the bookmarked checkpoint, the others from the newest back, and the beginning. */
async function* startingPoints(scan: JournalScan): AsyncGenerator<Extent | undefined> {
  if (scan.bookmark !== undefined || scan.faults.length === 0) yield scan.bookmark?.checkpoint;
  const others: Extent[] = [];
  for await (const piece of scan.pieces({ from: 0, to: scan.end }))
    if (isCheckpoint(piece)) others.unshift({ from: piece.from, to: piece.to });
  yield* [...others, undefined];
}

function openStore(name: string, journal: Journal): Promise<LogStore> {
  const context = new StorageContext(STOPPED_CLOCK, SILENT, () => {});
  const caches = new Caches(context.sizes);
  return LogStore.open({ name, journal, context, space: context.space, caches });
}

function isSideBlock({ isSound, bytes }: ScannedExtent): boolean {
  return isSound && recordType(bytes!, 0) === RecordType.sideBlock;
}

function isCheckpoint(piece: ScannedExtent): boolean {
  return isSideBlock(piece) && recordSize(piece.bytes!, 0) > RECORD_HEADER_SIZE;
}

/** Sorts and merges the ranges, since compaction leaves a log's blocks out of offset order. */
function joinRanges(ranges: [first: number, last: number][]): void {
  for (const range of ranges.splice(0).sort(([a], [b]) => a - b)) {
    if (ranges.at(-1)?.[1] === range[0] - 1) ranges.at(-1)![1] = range[1];
    else ranges.push(range);
  }
}
