import { StorageError } from '../../support/errors.ts';
import type { SegmentStore } from '../sealed/segment-store.ts';

/** The stretch of a journal between two chunk boundaries. Positions only grow, from 0; their unit is private. */
export interface Extent {
  readonly from: number;
  readonly to: number;
}

export interface JournalChunk extends Extent {
  readonly bytes: Buffer;
}

/** A durable sequence of chunks. Every read is verified. */
export interface Journal {
  /** Where the last `trim` said that the latest checkpoint is. */
  readonly checkpoint: Extent | undefined;
  /** Where the journal's sealed segments are. While there is no such store, nothing is sealed. */
  readonly segments?: SegmentStore | undefined;
  /** The most bytes to leave beyond a checkpoint, for a journal that is slow to scan and must be taken over quickly. */
  readonly longestReplayBytes?: number;
  /** Trimmed bytes that still take room, because they share a file with later chunks. */
  readonly lingeringBytes?: number;
  /**
   * Adds all of the chunks or, in a crash, none. Resolves with the position after each chunk, once all are durable. One
   * append is in flight at a time, and the caller may reuse the buffers afterwards. After `JournalFullError` the same
   * call may be tried again.
   */
  append(chunks: readonly Buffer[]): Promise<number[]>;
  /** Records in the background that every chunk so far is durable, so that later damage cannot pass for a torn write. */
  advanceWatermark?(): void;
  /** Makes the next append begin a new file, so that the earlier files can be freed. */
  beginFile?(): void;
  /** Removes the files that are kept to be written over. A freed file that a backup is reading stays. */
  dropFreedFiles?(): Promise<{ isAnyInBackup: boolean }>;
  /** The chunks of an extent, joined. The result may lie in `scratch`, which saves allocating. */
  read(extent: Extent, scratch?: Buffer): Promise<Buffer>;
  /** Every chunk from a position on. A chunk's bytes are valid until the next chunk is asked for. */
  scan(from: number): AsyncIterable<JournalChunk> | Iterable<JournalChunk>;
  /** Durably records where the latest checkpoint is, and then frees the chunks before `start`. */
  trim(start: number, checkpoint: Extent): Promise<void>;
  close(): Promise<void>;
}

export interface Volume {
  list(): Promise<string[]>;
  /** Opens a journal. A missing journal is created, unless it `mustExist`. */
  open(name: string, mustExist: boolean): Promise<Journal>;
  /** Deletes a journal that is not open. */
  remove(name: string): Promise<void>;
  freeBytes(): Promise<number>;
  /** Sixteen hex digits that last as long as the volume does, and that a copy of its files does not have. */
  identity(): Promise<string>;
  /** Keeps files small enough to be emptied within this much free space. */
  fitReserve?(reserveBytes: number): void;
  /** A volume may spend space on speed, out of `surplusBytes`. It gives the space back as the surplus or the need goes. */
  reviewSpares?(surplusBytes: number, now: number): Promise<void>;
  /** What is durable at this instant, in every journal that has been opened. Throws if the volume keeps no files. */
  snapshot(): Promise<Snapshot>;
}

/** The files of a data directory as a crash at one instant would have left them. They stay readable until `release`. */
export interface Snapshot {
  readonly files: readonly SnapshotFile[];
  readonly release: () => Promise<void>;
}

export interface SnapshotFile {
  /** Within the data directory, with `/` between its parts. */
  readonly name: string;
  readonly size: number;
  readonly read: () => AsyncIterable<Buffer> | Iterable<Buffer>;
}

/** There was no room for a write. The journal is as it was before. */
export class JournalFullError extends StorageError {}

/** The journal's file could not be opened for now, which says nothing of the disk. */
export class NoDescriptorError extends JournalFullError {}
