import { basename, dirname, join } from 'node:path';
import { sizeOf } from '../../../support/bytes/bytes.ts';
import { partitionPoint } from '../../../support/collections/search.ts';
import {
  DamageError,
  describeError,
  hasErrorCode,
  isOutOfDescriptors,
  StorageError,
} from '../../../support/errors.ts';
import type { Logger } from '../../../support/logger.ts';
import {
  type JournalChunk,
  type Extent,
  type Journal,
  JournalFullError,
  NoDescriptorError,
  type SnapshotFile,
} from '../journal.ts';
import { type Disk, readFile, replaceFile } from './disk.ts';
import { CHUNK_HEADER_SIZE } from './format.ts';
import {
  BOOKMARK,
  encodeBookmark,
  encodeWatermark,
  readBookmark,
  readWatermark,
  WATERMARK,
  writeWatermark,
} from './markers.ts';
import type { OpenFiles } from './open-files.ts';
import type { Pins } from './pins.ts';
import { SealedFiles } from './sealed-files.ts';
import { PADDING_BYTES, Segment } from './segment.ts';
import { type SpareFile, SpareFiles } from './spare-files.ts';

export interface FileJournalContext {
  readonly disk: Disk;
  readonly files: OpenFiles;
  readonly pins: Pins;
  readonly spares: SpareFiles;
  readonly logger: Logger;
  /** A segment holds a quarter of its journal, within these bounds. */
  readonly smallestSegmentBytes: number;
  largestSegmentBytes: number;
}

/** A journal as a directory of segment files, a bookmark and a watermark. A position counts bytes. */
export class FileJournal implements Journal {
  checkpoint: Extent | undefined;
  readonly segments: SealedFiles;
  readonly #context: FileJournalContext;
  readonly #directory: string;
  readonly #files: Segment[] = [];
  #start = 0;
  #wantsSegment = false;
  /** False during an append, and once the files have been closed. */
  #mayShrink = true;
  #shrinking: Promise<void> | undefined;
  /** The latest position that has been given to the watermark file, though the write may be pending. */
  #watermark = 0;
  #watermarking = Promise.resolve();

  private constructor(context: FileJournalContext, directory: string) {
    this.#context = context;
    this.#directory = directory;
    this.segments = new SealedFiles(context, directory);
  }

  static async open(
    context: FileJournalContext,
    directory: string,
    mustExist: boolean,
  ): Promise<FileJournal> {
    const journal = new FileJournal(context, directory);
    try {
      await journal.#load(mustExist);
    } catch (error) {
      await journal.#closeFiles();
      throw error;
    }
    return journal;
  }

  async append(chunks: readonly Buffer[]): Promise<number[]> {
    this.#mayShrink = false;
    try {
      if (this.#shrinking !== undefined) await this.#shrinking;
      if (this.#isTimeForSegment(sizeOf(chunks))) await this.#addSegment(this.#last().end);
      const ends = await this.#last().append(chunks, this.#context.spares.hasRoom);
      // Only a watermark inside the newest segment would reveal that the segment has gone missing.
      if (this.#last().base > 0 && this.#watermark <= this.#last().base) await this.#advanceWatermark(false);
      return ends;
    } catch (error) {
      const problem = `cannot write to ${this.#directory}: ${describeError(error)}`;
      // With no descriptor to spare nothing was written, and the file could not be opened to cut it either.
      if (isOutOfDescriptors(error)) throw new NoDescriptorError(problem);
      // Bytes that failed to sync can linger in the page cache, where a restart would take them for durable.
      await this.#last()
        .cut(this.#last().end)
        .catch(() => Promise.reject(this.#failure(error)));
      throw hasErrorCode(error, 'ENOSPC', 'EDQUOT') ? new JournalFullError(problem) : this.#failure(error);
    } finally {
      this.#mayShrink = true;
    }
  }

  /** Gives back the room that the last file has beyond its chunks, unless an append is using the file. Never rejects. */
  async shrink(): Promise<void> {
    if (!this.#mayShrink || this.#last().fileEnd === this.#last().end) return;
    await (this.#shrinking ??= this.#cutUnusedBytes()
      .catch(() => {})
      .finally(() => (this.#shrinking = undefined)));
  }

  get lingeringBytes(): number {
    return this.#start - this.#files[0].base;
  }

  beginFile(): void {
    this.#wantsSegment = true;
  }

  async dropFreedFiles(): Promise<{ isAnyInBackup: boolean }> {
    const { disk, pins, spares } = this.#context;
    await spares.removeAll(this.#directory);
    await disk.syncDirectory(this.#directory);
    return { isAnyInBackup: pins.isDeferring };
  }

  advanceWatermark(): void {
    if (this.#watermark < this.#last().end) void this.#advanceWatermark(false);
  }

  async read({ from, to }: Extent, scratch?: Buffer): Promise<Buffer> {
    if (!(from < to && to <= this.#last().end)) throw this.#missing(to);
    const buffer =
      scratch !== undefined && scratch.length >= to - from ? scratch : Buffer.allocUnsafeSlow(to - from);
    // The first chunk stays where it is read, and the others move down over their headers.
    let size = CHUNK_HEADER_SIZE;
    for (let position = from; position < to;) {
      const segment = this.#segmentAt(position);
      const end = Math.min(to, segment.end);
      for (const chunk of await segment.readChunks(position, end, buffer.subarray(position - from)))
        size += chunk.from === from ? chunk.bytes.length : chunk.bytes.copy(buffer, size);
      position = end;
    }
    return buffer.subarray(CHUNK_HEADER_SIZE, size);
  }

  async *scan(from: number): AsyncGenerator<JournalChunk> {
    for (const segment of this.#files) {
      if (segment.end > from) yield* segment.scan(Math.max(from, segment.base));
    }
  }

  async trim(start: number, checkpoint: Extent): Promise<void> {
    const { disk, files, pins, spares } = this.#context;
    await replaceFile(disk, join(this.#directory, BOOKMARK), encodeBookmark({ start, checkpoint }));
    this.checkpoint = checkpoint;
    this.#start = start;
    while (this.#files.length > 1 && this.#files[0].end <= start) {
      const [{ path, size }] = this.#files.splice(0, 1);
      await files.close(path);
      if (pins.isPinned(path) || !(await spares.keep({ path, size }))) await pins.remove(path);
    }
  }

  /** The journal's files as they durably stand, and the paths that must be pinned before `files` is called. */
  snapshot(): { paths: string[]; files: () => Promise<SnapshotFile[]> } {
    const nameOf = (file: string): string => `${basename(this.#directory)}/${basename(file)}`;
    const files = this.#files.map(({ path, size }): SnapshotFile => ({
      name: nameOf(path),
      size,
      read: () => readFile(this.#context.disk, path, size),
    }));
    const add = (file: string, bytes: Buffer): unknown =>
      files.push({ name: nameOf(file), size: bytes.length, read: () => [bytes] });
    const { checkpoint } = this;
    if (checkpoint !== undefined) add(BOOKMARK, encodeBookmark({ start: this.#start, checkpoint }));
    add(WATERMARK, encodeWatermark(this.#last().end));
    const sealed = this.segments.snapshot();
    const paths = [this.#directory, ...this.#files.map(({ path }) => path), ...sealed.paths];
    return { paths, files: async () => [...(await sealed.files()), ...files] };
  }

  async close(): Promise<void> {
    await this.#advanceWatermark(true);
    // The next start does both of these if they fail.
    await Promise.allSettled([this.shrink(), this.#context.spares.removeAll(this.#directory)]);
    this.#mayShrink = false;
    await this.#closeFiles();
  }

  async #closeFiles(): Promise<void> {
    for (const { path } of this.#files) await this.#context.files.close(path);
    await this.segments.close();
  }

  #last(): Segment {
    return this.#files[this.#files.length - 1];
  }

  async #load(mustExist: boolean): Promise<void> {
    const { disk, files } = this.#context;
    await disk.makeDirectory(this.#directory);
    const names = await disk.list(this.#directory);
    this.segments.noteFound(names);
    for (const name of names.filter((each) => SpareFiles.isNamed(each)))
      await disk.remove(join(this.#directory, name));
    if (names.includes(BOOKMARK)) {
      const bookmark = await readBookmark(disk, join(this.#directory, BOOKMARK));
      this.#start = bookmark.start;
      this.checkpoint = bookmark.checkpoint;
    }
    if (names.includes(WATERMARK))
      this.#watermark = await readWatermark(disk, join(this.#directory, WATERMARK));
    const syncedTo = Math.max(this.#watermark, this.checkpoint?.to ?? 0);
    for (const name of names.filter((each) => Segment.isNamed(each)).sort()) {
      const path = join(this.#directory, name);
      const segment = await Segment.open(disk, files, path).catch(async (error: unknown) => {
        await files.close(path);
        throw error;
      });
      this.#files.push(segment);
    }
    if (this.#files.length === 0) {
      if (mustExist || syncedTo > 0) throw this.#missing(this.#start);
      await this.#addSegment(0);
    }
    this.#checkNothingIsMissing(syncedTo);
    await this.#cutTornTail(syncedTo);
    // A killed process may have left these directories unsynced, and their entries are about to be relied on.
    await disk.syncDirectory(this.#directory);
    await disk.syncDirectory(dirname(this.#directory));
    if (this.#watermark < this.#last().end) await this.#advanceWatermark(false);
  }

  #checkNothingIsMissing(syncedTo: number): void {
    let reached = this.#start;
    for (const segment of this.#files) {
      if (segment.base > reached) throw this.#missing(reached);
      reached = Math.max(reached, segment.end);
    }
    if (reached < syncedTo) throw this.#missing(reached);
  }

  async #cutTornTail(syncedTo: number): Promise<void> {
    const last = this.#last();
    const { end, isTorn } = await last.findLastAppend(Math.max(last.base, syncedTo));
    const fields = { file: last.path, bytes: last.end - end };
    if (isTorn) this.#context.logger.warn(fields, 'cut off an unfinished write');
    else if (end < last.end) this.#context.logger.info(fields, 'cut off bytes that hold no chunk');
    await last.cut(end);
  }

  async #cutUnusedBytes(): Promise<void> {
    const last = this.#files.at(-1);
    if (last !== undefined && last.fileEnd > last.end) await last.cut(last.end);
  }

  /** Ignores a failure, since a watermark that lags is still true. */
  #advanceWatermark(mustSync: boolean): Promise<void> {
    const position = (this.#watermark = this.#last().end);
    const path = join(this.#directory, WATERMARK);
    return (this.#watermarking = this.#watermarking
      .then(() => writeWatermark(this.#context.disk, path, position, mustSync))
      .catch(() => {}));
  }

  #isTimeForSegment(appendBytes: number): boolean {
    const { smallestSegmentBytes, largestSegmentBytes, spares } = this.#context;
    const { base, end, fileEnd, isOfEarlierVersion } = this.#last();
    // A new file's header keeps an earlier release from misreading what follows.
    if (isOfEarlierVersion || (this.#wantsSegment && end > base)) return true;
    // A file that is being reused is written over to its end.
    if (spares.hasRoom && fileEnd - end > appendBytes + PADDING_BYTES) return false;
    const quarter = (end - this.#start) / 4;
    const size = Math.max(smallestSegmentBytes, Math.min(quarter, largestSegmentBytes));
    const isReused = fileEnd - end > PADDING_BYTES && end > base;
    return (isReused ? fileEnd : end) - base >= size;
  }

  /** Every segment but the last ends where its file does. */
  async #addSegment(base: number): Promise<void> {
    const { disk, files, spares } = this.#context;
    // A failure may leave the new file behind, so no more may be appended to the old file.
    this.#wantsSegment = true;
    await this.#cutUnusedBytes();
    const create = (spare?: SpareFile): Promise<Segment> =>
      Segment.create(disk, files, this.#directory, base, spare);
    // An empty file has the new file's name, and is replaced.
    const replaced = this.#files.at(-1)?.base === base ? this.#last() : undefined;
    if (replaced !== undefined) await files.close(replaced.path);
    const segment = await spares.use(this.#directory, create);
    if (replaced !== undefined) this.#files.pop();
    this.#files.push(segment);
    this.#wantsSegment = false;
  }

  #segmentAt(position: number): Segment {
    const segments = this.#files;
    const index = partitionPoint(0, segments.length, (each) => segments[each].end <= position);
    const segment = segments.at(index);
    if (segment === undefined || segment.base > position) throw this.#missing(position);
    return segment;
  }

  #missing(position: number): StorageError {
    return new DamageError(`${this.#directory} is damaged: no segment file holds position ${position}`);
  }

  #failure(cause: unknown): StorageError {
    if (cause instanceof StorageError) return cause;
    return new StorageError(`writing to ${this.#directory} failed: ${describeError(cause)}`, { cause });
  }
}
