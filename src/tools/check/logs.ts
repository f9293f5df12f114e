import { COMPACTION_NOTE } from '../../delivery/compaction/log-compactor.ts';
import { VIEW_NOTE } from '../../delivery/compaction/view-compactor.ts';
import { BATCH_FORMATS } from '../../message/formats.ts';
import { StorageContext, type StorageSizes } from '../../storage/context.ts';
import type { OffsetRun } from '../../storage/index/run-page.ts';
import type { Extent, Journal } from '../../storage/journal/journal.ts';
import { Block } from '../../storage/log/block.ts';
import { Caches } from '../../storage/log/caches.ts';
import { LogStore } from '../../storage/log/log-store.ts';
import type { Durability, Log } from '../../storage/log/log.ts';
import { hasBatches } from '../../storage/log/records.ts';
import type { Clock } from '../../support/clock.ts';
import { pushTo } from '../../support/collections/push-to.ts';
import { partitionPoint } from '../../support/collections/search.ts';
import { counted } from '../../support/counted.ts';
import { describeError, MalformedError, StorageError } from '../../support/errors.ts';
import { SILENT } from '../../support/logger.ts';
import { BlockScan, type FoundMessage, isCheckpoint, isSideBlock } from './block-scan.ts';
import type { ScannedExtent, JournalScan } from './journal-scan.ts';
import { Losses, type OffsetRange } from './losses.ts';
import { RebuiltManifest } from './rebuilt-manifest.ts';
import { isPlaceholder, repairIndexedBlock } from './repaired-block.ts';
import { RepairedJournal } from './repaired-journal.ts';
import { SalvageWriter } from './salvage-writer.ts';
import { type HoleHandler, SealedCheck } from './sealed-check.ts';
import type { SealedCopies } from './sealed-copies.ts';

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
  readonly lost: readonly OffsetRange[];
  /** Set if damage that no checkpoint describes may have held more messages: the offset at which they would begin. */
  readonly mayLackFrom: number | undefined;
  /** Whether the log has something that only a stream has. */
  readonly isStream: boolean;
}

export interface JournalFindings {
  readonly logs: readonly LogFindings[];
  readonly uncheckedBytes: number;
  readonly notes: readonly string[];
}

interface RecoveryParts {
  readonly scan: JournalScan;
  readonly copies: SealedCopies;
  readonly sizes: StorageSizes | undefined;
  readonly reserveBytes: number;
  /** Keeps a message that would not have outlived a restart from being reported as lost. */
  readonly durabilityOf: (log: Log) => Durability;
}

/** The logs of one journal, by id, as far as they can be recovered. */
export class RecoveredLogs {
  readonly #scan: JournalScan;
  readonly #journal: RepairedJournal;
  readonly #store: LogStore;
  readonly #copies: SealedCopies;
  readonly #losses = new Losses();
  #rebuilt: RebuiltManifest | undefined;

  private constructor({ scan, copies }: RecoveryParts, journal: RepairedJournal, store: LogStore) {
    this.#scan = scan;
    this.#copies = copies;
    this.#journal = journal;
    this.#store = store;
  }

  static async open(parts: RecoveryParts): Promise<RecoveredLogs> {
    const { scan, sizes, durabilityOf } = parts;
    const damagedCheckpoints: Extent[] = [];
    let failure: unknown;
    for await (const [checkpoint, mustRecount] of attempts(scan)) {
      const journal = new RepairedJournal(scan, checkpoint, damagedCheckpoints);
      try {
        if (mustRecount) await journal.beginRecount();
        const store = await openStore(scan.directory, journal, sizes);
        store.space.reserveBytes = parts.reserveBytes;
        journal.recount?.correct(store);
        const logs = new RecoveredLogs(parts, journal, store);
        if (logs.#mayLackManifest)
          logs.#rebuilt = await RebuiltManifest.of(store, parts.copies, logs.#doubtfulBlock);
        for (const log of store.logs.values()) store.resumeLog(log.id, durabilityOf(log));
        await logs.#dropDamagedMessages();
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

  get hasLostManifest(): boolean {
    return this.#rebuilt !== undefined;
  }

  /** Checks the sealed segments, and fills and closes `output`, which begins where the original journal ends. */
  async finish(output: Journal | undefined): Promise<JournalFindings> {
    const writer = output && new SalvageWriter(this.#store, this.#journal, output);
    const sealed = new SealedCheck(this.#store, this.#copies, this.#losses, writer);
    try {
      const notes = this.#noteLeftovers();
      if (this.hasLostAcks || this.hasLostManifest) this.#restartCompactions();
      await this.#checkSealed(sealed);
      const logs = Array.from(this.#store.logs.values(), (log) => this.#findingsOf(log));
      await writer?.finish();
      return { logs, uncheckedBytes: sealed.uncheckedBytes, notes: [...notes, ...sealed.notes] };
    } catch (error) {
      await writer?.abort();
      throw error;
    }
  }

  /** Sound messages that may still be wanted, and whose queue or offset cannot be told. */
  async *unplaced(): AsyncGenerator<FoundMessage> {
    const [scan, journal] = [this.#scan, this.#journal];
    for (const block of journal.repaired.values())
      yield* block.unplaced.filter(({ record }) => record !== undefined);
    if (this.#isFromBookmark) return;
    if (this.#losses.isEmpty && !this.hasBlindSpot) return;
    // Only a checkpoint says what format 1's copies are, and their originals may have been trimmed.
    for await (const piece of scan.pieces({ from: journal.replayedFrom, to: scan.end })) {
      if (!isSideBlock(piece) || isCheckpoint(piece)) continue;
      const blockScan = new BlockScan(true);
      blockScan.add(piece, false);
      yield* blockScan.sequences.flat();
    }
  }

  get #isFromBookmark(): boolean {
    const { bookmark } = this.#scan;
    return bookmark !== undefined && this.#journal.checkpoint === bookmark.checkpoint;
  }

  get #mayLackManifest(): boolean {
    const { faults, isMissing } = this.#scan;
    return faults.length > 0 && !this.#isFromBookmark && (isMissing || this.#journal.mayHavePassedCheckpoint);
  }

  /** The first block whose messages may have been given too low offsets. */
  get #doubtfulBlock(): number {
    const { table } = this.#store.blocks;
    const [blindSpot = Infinity] = this.#journal.blindSpots;
    return partitionPoint(table.first, table.end, (block) => table.startOf(block) < blindSpot);
  }

  #findingsOf(log: Log): LogFindings {
    const doubtfulBlock = this.#doubtfulBlock;
    const blindFrom = this.hasBlindSpot
      ? ([...log.index.runs].find(({ block }) => block >= doubtfulBlock)?.first ?? log.end)
      : Infinity;
    const mayLackFrom = Math.min(blindFrom, this.#losses.doubtedFrom(log));
    const isArchived = log.index.parts.some(({ segment }) => segment.archived !== undefined);
    return {
      id: log.id,
      kept: log.countLive(0, log.end),
      lost: this.#losses.rangesOf(log),
      mayLackFrom: mayLackFrom < Infinity ? mayLackFrom : undefined,
      isStream: isArchived || hasBatches(log.flags) || log.namedCursors.length > 0 || log.view !== undefined,
    };
  }

  /** Superseded messages may have come back, and would outlive their tombstones if compaction took them for done. */
  #restartCompactions(): void {
    for (const log of this.#store.logs.values())
      for (const name of [COMPACTION_NOTE, VIEW_NOTE]) if (log.note(name)) log.keepNote(name, '');
  }

  #noteLeftovers(): string[] {
    const left = new Set(this.hasLostManifest ? [] : this.#copies.localNames);
    for (const { name, isLocal } of this.#store.manifest.segments) if (isLocal) left.delete(name);
    if (left.size === 0) return [];
    const files = counted(left.size, 'sealed file');
    return [`${this.#scan.directory} has ${files} that nothing needs, which the next start removes`];
  }

  async #checkSealed(sealed: SealedCheck): Promise<void> {
    const { logs, manifest } = this.#store;
    const isInDoubt = this.hasLostAcks || this.hasBlindSpot;
    const onHole: HoleHandler = (log, from, to) =>
      isInDoubt ? this.#losses.doubt(log, from, to) : this.#losses.lose(log, from, to);
    for (const log of this.hasLostManifest ? logs.values() : []) {
      let reached = 0;
      for (const { first, end } of log.index) {
        onHole(log, reached, first);
        reached = end;
      }
      onHole(log, reached, log.end);
    }
    for (const segment of Array.from(manifest.segments)) {
      if (this.#rebuilt?.toRewrite.has(segment)) await sealed.rebuild(segment, onHole);
      else if (segment.parts.length > 0) await sealed.verify(segment);
    }
    // A subscription that was placed after the damage begins at 0. A reader of the view may rightly be below `log.start`.
    for (const log of logs.values())
      for (const cursor of log.namedCursors) cursor.ackRange(0, log.nextKept(0));
  }

  async #dropDamagedMessages(): Promise<void> {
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
    for (let offset = first; offset < first + count; offset++)
      if (isPlaceholder(block.bytes, positions[skip + offset - first]))
        this.#losses.lose(log, offset, offset + 1);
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

async function* attempts(scan: JournalScan): AsyncGenerator<[Extent | undefined, mustRecount: boolean]> {
  for await (const checkpoint of startingPoints(scan)) {
    yield [checkpoint, false];
    if (checkpoint !== undefined) yield [checkpoint, true];
  }
}

function openStore(name: string, journal: Journal, sizes: StorageSizes | undefined): Promise<LogStore> {
  const context = new StorageContext(STOPPED_CLOCK, SILENT, () => {}, sizes);
  // A dead body that a rewrite left in a batch would be unknown to the index, and so to `keyway erase`.
  context.batches = BATCH_FORMATS;
  const caches = new Caches(context.sizes);
  return LogStore.open({ name, journal, context, space: context.space, caches });
}
