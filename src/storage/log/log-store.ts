import { pause } from '../../support/async/within.ts';
import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import { Wakeup } from '../../support/clock.ts';
import { asDamage, DamageError } from '../../support/errors.ts';
import type { StorageContext } from '../context.ts';
import type { DiskSpace } from '../disk-space.ts';
import { type CommitBatch, GroupCommit } from '../journal/group-commit.ts';
import type { Journal } from '../journal/journal.ts';
import { type CheckpointLink, Checkpoints } from '../maintenance/checkpoints.ts';
import { erase } from '../maintenance/erase.ts';
import { Housekeeper } from '../maintenance/housekeeper.ts';
import { importLogs } from '../maintenance/import-logs.ts';
import { measureLiveness } from '../maintenance/liveness.ts';
import { StorePins } from '../maintenance/store-pins.ts';
import { Manifest } from '../sealed/manifest.ts';
import { SealedBlocks } from '../sealed/sealed-blocks.ts';
import type { TopologyOrder } from '../topology-order.ts';
import { Blocks } from './blocks.ts';
import type { Caches } from './caches.ts';
import type { Cursor } from './cursor.ts';
import type { Sink } from './destination.ts';
import { LogSet, Tally } from './log-set.ts';
import { type Durability, Log, type LogHost } from './log.ts';
import { ReadLimit } from './read-limit.ts';
import { MESSAGE_HEADER_SIZE, type Payload, RecordType, writeNamedRecord } from './records.ts';
import { replay } from './replay.ts';

const SCRATCH = new ByteWriter();
const RETRY_DELETIONS_MS = 1000;

interface StoreParts {
  readonly name: string;
  readonly journal: Journal;
  readonly context: StorageContext;
  readonly space: DiskSpace;
  readonly caches: Caches;
  /** Absent for a store that is only read. */
  readonly topology?: TopologyOrder;
  /** The block from which the replay leaves out acks. */
  readonly acksEnd?: number | undefined;
}

/** Any number of logs on one journal and its sealed segments. */
export class LogStore implements LogHost {
  readonly name: string;
  readonly context: StorageContext;
  readonly space: DiskSpace;
  readonly logs = new Map<number, Log>();
  readonly tally = new Tally((log) => this.#noteGrowth(log));
  readonly commit: GroupCommit;
  readonly journal: Journal;
  readonly topology: TopologyOrder | undefined;
  readonly manifest = new Manifest();
  readonly pins = new StorePins(() => this.#housekeeper.noteUnpinned());
  /** The snapshots that have cut their acks and not yet their messages, and so would get a turn's messages without its acks. */
  readonly cuts = new Set<object>();
  readonly sealed: SealedBlocks;
  /** Set by `open`, before anyone else sees the store. */
  blocks!: Blocks;
  /** The highest log id that the journal has ever named. */
  highestLogId = 0;
  awaitedByDeliveries: (keepOrder: boolean) => Promise<unknown> | undefined = () => undefined;

  readonly #reads = new ReadLimit();
  readonly #checkpoints: Checkpoints;
  readonly #housekeeper: Housekeeper;
  readonly #flushTally: Wakeup;
  #grown: Log[] = [];
  /** The ids of the logs that the next batch is about, apart from those that have grown. */
  #mentioned = new Set<number>();
  #awaited: Promise<unknown> | undefined;
  readonly #unsaved = new Map<Cursor, Log>();
  readonly #unsavedNotes = new Map<Log, Set<string>>();
  #foundAfterCrash = false;
  #closing: Promise<void> | undefined;

  private constructor({ name, journal, context, space, caches, topology }: StoreParts) {
    this.name = name;
    this.context = context;
    this.space = space;
    this.journal = journal;
    this.topology = topology;
    this.sealed = new SealedBlocks(context, journal, caches, this.#reads);
    this.commit = new GroupCommit(context, journal, () => this.#takeBatch());
    this.#checkpoints = new Checkpoints(this, journal);
    this.#housekeeper = new Housekeeper(this, journal, this.#checkpoints);
    this.#flushTally = new Wakeup(context.clock, () => this.tally.flush());
  }

  /** Restores the latest checkpoint and replays the rest. Call `resumeLog` next for each log that is wanted. */
  static async open(parts: StoreParts): Promise<LogStore> {
    const { name, journal, context, caches } = parts;
    const store = new LogStore(parts);
    try {
      const { table, isFinal } = await store.#checkpoints.restore();
      const replayed = await replay(store, journal, table, parts.acksEnd);
      store.blocks = new Blocks(name, context, journal, caches.blocks, store.#reads, table);
      store.#foundAfterCrash = !isFinal || replayed > 0;
    } catch (error) {
      await journal.close();
      throw asDamage(error, `journal '${name}'`);
    }
    return store;
  }

  get canRewrite(): boolean {
    return this.journal.segments !== undefined;
  }

  /** Whether the journal's last writer left it without a final checkpoint. */
  get foundAfterCrash(): boolean {
    return this.#foundAfterCrash;
  }

  /** The newest checkpoint that is durable. */
  get latestCheckpoint(): CheckpointLink | undefined {
    return this.#checkpoints.latest;
  }

  /** The log with this id. An unknown id gets a new, empty log. */
  log(id: number): Log {
    let log = this.logs.get(id);
    if (log === undefined) this.logs.set(id, (log = new Log(id, this)));
    this.highestLogId = Math.max(this.highestLogId, id);
    return log;
  }

  resumeLog(id: number, durability: Durability): Log {
    const log = this.log(id);
    log.resume(durability, this.#foundAfterCrash);
    return log;
  }

  /** Call this before anything is delivered. From then on a crash can no longer pass for a clean stop. */
  async begin(): Promise<void> {
    this.#reviewManifest();
    this.#housekeeper.archiver.noteSaved();
    this.reclaimSoon();
    if (this.#foundAfterCrash) return;
    this.blocks.openBlock(0);
    await this.commit.flush();
  }

  reclaimSoon(): void {
    this.#housekeeper.runAfterRest();
  }

  dropLog(log: Log): void {
    this.logs.delete(log.id);
    for (const { segment } of log.index.parts) segment.isDirty = true;
    this.reclaimSoon();
  }

  erase(log?: Log): Promise<void> {
    return erase(this, this.journal, this.#housekeeper, log);
  }

  /** Durably adds logs that `exportLogs` has encoded. Their sealed segments must be in this store's journal already. */
  importLogs(exports: readonly Buffer[]): Promise<Log[]> {
    return importLogs(this, this.journal, this.#housekeeper, exports);
  }

  /**
   * Drops every log, and resolves once their sealed segments and objects are deleted, so that the journal can go. Waits
   * for as long as the archive is down. Rejects if the store is closed first.
   */
  async discard(): Promise<void> {
    const housekeeper = this.#housekeeper;
    for (const log of this.logs.values()) this.dropLog(log);
    await housekeeper.runAlone(async () => {
      await measureLiveness(this, false);
      await housekeeper.findOrphans();
      if (this.manifest.hasUnsaved) await housekeeper.save();
      housekeeper.archiver.noteSaved();
    });
    for (;;) {
      try {
        return await housekeeper.archiver.deleted();
      } catch (error) {
        if (housekeeper.rewriter.isStopped) throw error;
        await pause(this.context.clock, RETRY_DELETIONS_MS);
      }
    }
  }

  sinkFor(logs: readonly Log[]): Sink {
    return new LogSet(this, logs);
  }

  synced(): Promise<void> {
    return this.commit.synced();
  }

  append(set: LogSet, payload: Payload): boolean {
    const { flags } = payload;
    const size = MESSAGE_HEADER_SIZE + payload.storedSize;
    const block = this.blocks.addMessage(set, size, payload);
    this.tally.add(set, block, size, payload.span, flags, payload.arrivedAt);
    this.#flushTally.soon();
    const isKept = set.keeps(flags);
    if (isKept || this.blocks.hasSealed) this.commit.soon();
    else this.commit.eventually();
    return isKept;
  }

  write(log: Log, type: RecordType, name: string, fill?: (writer: ByteWriter) => void): void {
    if (log.durability === 'none') return;
    this.blocks.addRecord(writeNamedRecord(new ByteWriter(), type, log.id, name, fill).view());
    this.mention(log.id);
    this.commit.eventually();
  }

  /** The next batch rests on what the topology says of this log, or on the log's deletion. */
  mention(logId: number): void {
    this.#mentioned.add(logId);
  }

  writeAfter(change: Promise<unknown>): void {
    this.#awaited = this.#awaited === undefined ? change : Promise.all([this.#awaited, change]);
  }

  saveLater(log: Log, cursor: Cursor): void {
    this.#unsaved.set(cursor, log);
    this.commit.eventually();
  }

  saveNoteLater(log: Log, name: string): void {
    this.#unsavedNotes.set(log, (this.#unsavedNotes.get(log) ?? new Set<string>()).add(name));
    this.commit.eventually();
  }

  /** Without a final checkpoint, the next start takes this stop for a crash. */
  close(withCheckpoint: boolean): Promise<void> {
    return (this.#closing ??= this.#close(withCheckpoint));
  }

  async #close(withCheckpoint: boolean): Promise<void> {
    this.commit.beginClosing();
    try {
      await this.#housekeeper.stop();
      await this.commit.synced();
      if (!withCheckpoint) return;
      await this.#checkpoints.write(true);
      // The next start removes whatever is left.
      await this.#housekeeper.removeUnwanted().catch(() => {});
    } finally {
      this.#flushTally.stop();
      await this.commit.close();
    }
  }

  /** Compares the restored manifest with the files that are there, and with who this broker is. */
  #reviewManifest(): void {
    const { archive, archiveOwner, logger } = this.context;
    for (const segment of this.manifest.segments) {
      const { name, isLocal, archived } = segment;
      if (isLocal && this.journal.segments?.lacks?.(name)) {
        if (!archived?.isVerified)
          throw new DamageError(`journal '${this.name}' is damaged: its sealed segment ${name} is missing`);
        this.manifest.dropLocalCopy(segment);
      } else if (isLocal && archive !== undefined && archived?.owner !== archiveOwner) {
        // This store is a copy. The original may delete its object at any time, so the segment is uploaded anew.
        segment.archived = undefined;
      }
    }
    if (archive !== undefined) return;
    const { length: objects } = [...this.manifest.segments].filter(({ isLocal }) => !isLocal);
    if (objects > 0)
      logger.error({ journal: this.name, objects }, 'messages are in an archive, and --archive is not set');
  }

  #noteGrowth(log: Log): void {
    if (!log.hasGrown) this.#grown.push(log);
    log.hasGrown = true;
    if (!log.isMuted) log.onGrowth();
  }

  #takeBatch(): CommitBatch {
    this.tally.flush();
    this.#saveCursors();
    this.#saveNotes();
    const [grown, mentioned] = [this.#grown, this.#mentioned];
    const ends = grown.map((log) => log.end);
    this.#grown = [];
    this.#mentioned = new Set();
    for (const log of grown) log.hasGrown = false;
    const change = this.topology?.awaitedBy(this.name, idsOf(grown, mentioned));
    if (change !== undefined) this.writeAfter(change);
    const [batch, after] = [this.blocks.takeBatch(), this.#awaited];
    this.#awaited = undefined;
    return {
      chunks: batch.chunks,
      after,
      onDurable: (positions) => {
        batch.onDurable(positions);
        grown.forEach((log, index) => {
          log.durableEnd = ends[index];
          if (!log.isMuted) log.onGrowth();
        });
        this.#housekeeper.noteWrite();
      },
    };
  }

  #saveNotes(): void {
    if (this.#unsavedNotes.size === 0) return;
    for (const [log, names] of this.#unsavedNotes) {
      for (const name of log.isDropped ? [] : names) {
        const value = log.note(name);
        this.write(
          log,
          RecordType.note,
          name,
          (to) => value === undefined || to.longBytes(Buffer.from(value)),
        );
      }
    }
    this.#unsavedNotes.clear();
  }

  #saveCursors(): void {
    if (this.#unsaved.size === 0) return;
    for (const [cursor, log] of this.#unsaved) {
      const start = SCRATCH.length;
      writeNamedRecord(SCRATCH, RecordType.changeCursor, log.id, cursor.name, cursor.takeChanges);
      // The changes of a cursor that was replaced must not be replayed onto its successor.
      if (log.durability === 'none' || log.cursor(cursor.name) !== cursor) SCRATCH.length = start;
      else this.mention(log.id);
      log.onCursorChange();
    }
    if (SCRATCH.length > 0) this.blocks.addRecord(SCRATCH.view());
    SCRATCH.clear();
    this.#unsaved.clear();
    this.reclaimSoon();
  }
}

function* idsOf(logs: readonly Log[], others: Iterable<number>): Generator<number> {
  for (const { id } of logs) yield id;
  yield* others;
}
