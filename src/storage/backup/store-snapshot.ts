import { BlockTable } from '../index/block-table.ts';
import { CHUNK_HEADER_SIZE } from '../journal/file/format.ts';
import { SEALED_SUFFIX } from '../journal/file/sealed-files.ts';
import type { JournalChunk, SnapshotFile } from '../journal/journal.ts';
import type { LogStore } from '../log/log-store.ts';
import type { Log } from '../log/log.ts';
import { encodeLogRecord, RecordType } from '../log/records.ts';
import { type CheckpointLink, Checkpoints } from '../maintenance/checkpoints.ts';
import { measureLiveness } from '../maintenance/liveness.ts';
import { JournalWindow } from '../rewrite/source-reader.ts';
import { readSegment } from '../sealed/segment-store.ts';
import { chunkOf, type ChunkSource, journalFiles } from './journal-files.ts';
import { openReadOnly } from './read-only-store.ts';

/** Stands in for a block that has no live message, since blocks are numbered without gaps. */
const EMPTY_BLOCK = chunkOf(encodeLogRecord(RecordType.block));

export interface StoreFiles {
  /** Read these first and in order, since the journal is not trimmed until they have been read. */
  readonly journal: readonly SnapshotFile[];
  readonly sealed: readonly SnapshotFile[];
  /** The size of the segments that are only in the archive, to which the files refer. */
  readonly archivedBytes: number;
}

/**
 * A running store as the folder of a data directory, whatever its journal is kept in. The snapshot has the acks up to
 * `cutAcks`, and the messages up to the later `cutMessages`. A message moves between journals by a durable copy and then
 * an ack. So if all stores cut their acks before any store cuts its messages, no move has its ack without its copy.
 */
export class StoreSnapshot {
  readonly #store: LogStore;
  readonly #checkpoint: CheckpointLink | undefined;
  readonly #unpinJournal: () => void;
  readonly #unpinSegments: () => void;
  /** Block numbers. */
  #acksEnd = 0;
  #messagesEnd = 0;

  constructor(store: LogStore) {
    const { manifest, pins } = store;
    const local = [...manifest.segments].flatMap(({ name, isLocal }) => (isLocal ? name : []));
    this.#store = store;
    this.#checkpoint = store.latestCheckpoint;
    this.#unpinJournal = pins.pinJournal();
    this.#unpinSegments = pins.pinSegments(new Set([...local, ...manifest.unwanted]));
  }

  async cutAcks(): Promise<void> {
    this.#store.cuts.add(this);
    await this.#store.synced();
    this.#acksEnd = this.#store.blocks.seal();
  }

  /** The append proves that no other node had taken the journal over, and stored messages that this node lacks. */
  async cutMessages(): Promise<void> {
    const { blocks, commit, cuts } = this.#store;
    blocks.openBlock(0);
    this.#messagesEnd = blocks.seal();
    cuts.delete(this);
    await commit.flush();
  }

  /** The live blocks keep their numbers but not their positions, so they get one new checkpoint. */
  async files(folder: string, isWanted: (log: Log) => boolean): Promise<StoreFiles> {
    const copy = await this.#recover();
    for (const log of copy.logs.values()) if (!isWanted(log)) copy.dropLog(log);
    const { most } = await measureLiveness(copy, false);
    const source = copy.blocks.table;
    const isLive = (block: number): boolean => most[block - source.first] > 0;
    let first = source.first;
    while (first < source.end && !isLive(first)) first++;

    const window = new JournalWindow(copy, copy.journal, isLive);
    const [table, chunks] = [new BlockTable(first, 0), [] as ChunkSource[]];
    for (let block = first; block < source.end; block++) {
      const chunk = isLive(block)
        ? { size: source.sizeOf(block), read: () => window.read(block) }
        : EMPTY_BLOCK;
      table.addChunk(block, chunk.size, table.startOf(block) + CHUNK_HEADER_SIZE + chunk.size);
      chunks.push(chunk);
    }
    const checkpoint = await new Checkpoints(copy, copy.journal).encodeFor(table);
    const readLast = (): Buffer => {
      window.close();
      this.#unpinJournal();
      return checkpoint;
    };
    const segments = [...copy.manifest.segments].filter(({ parts }) => parts.length > 0);
    return {
      journal: journalFiles(folder, [...chunks, { size: checkpoint.length, read: readLast }]),
      sealed: segments
        .filter(({ isLocal }) => isLocal)
        .map((segment) => ({
          name: `${folder}/${segment.name}${SEALED_SUFFIX}`,
          size: segment.size,
          read: () => readSegment(copy.journal.segments!, segment),
        })),
      archivedBytes: segments.reduce((sum, { isLocal, size }) => sum + (isLocal ? 0 : size), 0),
    };
  }

  release(): void {
    this.#store.cuts.delete(this);
    this.#unpinJournal();
    this.#unpinSegments();
  }

  #recover(): Promise<LogStore> {
    const { name, journal, context } = this.#store;
    const source = {
      checkpoint: this.#checkpoint,
      segments: journal.segments,
      read: journal.read.bind(journal),
      scan: () => this.#blocksToReplay(),
    };
    return openReadOnly(name, source, context, this.#acksEnd);
  }

  async *#blocksToReplay(): AsyncGenerator<JournalChunk> {
    const [store, end] = [this.#store, this.#messagesEnd];
    const window = new JournalWindow(store, store.journal, (block) => block < end);
    try {
      for (let block = this.#checkpoint?.endBlock ?? 0; block < end; block++)
        yield { ...store.blocks.table.extentOf(block), bytes: await window.read(block) };
    } finally {
      window.close();
    }
  }
}
