import { randomInt } from 'node:crypto';
import { join } from 'node:path';
import { DamageError, StorageError } from '../../../support/errors.ts';
import type { JournalChunk } from '../journal.ts';
import { type Disk, readAt, replaceFile, writeAll } from './disk.ts';
import {
  CHUNK_HEADER_SIZE,
  CLOSES_APPEND,
  decodeFileHeader,
  encodeChunkHeader,
  encodeFileHeader,
  FILE_HEADER_SIZE,
  findTag,
  isOfEarlierVersion,
  OPENS_APPEND,
  parseChunk,
  TAG_SIZE,
} from './format.ts';
import type { OpenFiles } from './open-files.ts';
import type { SpareFile } from './spare-files.ts';

const NAME = /^\d{16}\.segment$/;
export const segmentNameOf = (base: number): string => `${String(base).padStart(16, '0')}.segment`;
export const newSalt = (): number => randomInt(1, 2 ** 32);
const SCAN_STEP_BYTES = 1 << 20;

/** The sync of a write that grows a file must also write the file's size. So a small append that does is padded. */
export const PADDING_BYTES = 128 << 10;
const LARGEST_PADDED_APPEND_BYTES = PADDING_BYTES / 4;
let zeros: Buffer | undefined;

/**
 * One file of a journal: the chunks from position `base` to `end`. An append never spans two segments. The file of a
 * journal's last segment may go on beyond `end`, with padding or with the stale bytes of a file that is being reused.
 */
export class Segment {
  readonly path: string;
  readonly base: number;
  end: number;
  /** The position at which the file ends. */
  fileEnd: number;
  /** Whether an earlier release made the file. */
  isOfEarlierVersion = false;
  readonly #salt: number;
  readonly #files: OpenFiles;

  constructor(files: OpenFiles, path: string, base: number, salt: number, end: number) {
    this.#files = files;
    this.path = path;
    this.base = base;
    this.#salt = salt;
    this.end = this.fileEnd = end;
  }

  static isNamed(name: string): boolean {
    return NAME.test(name);
  }

  /** With a `spare` file, the new salt turns the file's old chunks into stale bytes. */
  static async create(
    disk: Disk,
    files: OpenFiles,
    directory: string,
    base: number,
    spare?: SpareFile,
  ): Promise<Segment> {
    const path = join(directory, segmentNameOf(base));
    const salt = newSalt();
    await replaceFile(disk, path, encodeFileHeader([base, salt, 0]), spare?.path);
    const segment = new Segment(files, path, base, salt, base);
    if (spare !== undefined) segment.fileEnd += spare.size - FILE_HEADER_SIZE;
    return segment;
  }

  static async open(disk: Disk, files: OpenFiles, path: string): Promise<Segment> {
    const header = await files.use(path, (file) => readAt(file, 0, FILE_HEADER_SIZE));
    const [base, salt] = decodeFileHeader(header, path);
    const segment = new Segment(files, path, base, salt, base + (await disk.size(path)) - FILE_HEADER_SIZE);
    segment.isOfEarlierVersion = isOfEarlierVersion(header);
    return segment;
  }

  /** How much of the file is durable. Those bytes never change. */
  get size(): number {
    return this.#fileOffset(this.end);
  }

  /** Writes and syncs. After a failure the file may hold part of the append, until `cut`. */
  async append(chunks: readonly Buffer[], mayPad: boolean): Promise<number[]> {
    const buffers: Buffer[] = [];
    let position = this.end;
    const ends = chunks.map((chunk, index) => {
      const flags = (index === 0 ? OPENS_APPEND : 0) | (index === chunks.length - 1 ? CLOSES_APPEND : 0);
      buffers.push(encodeChunkHeader(chunk, flags, position, this.#salt), chunk);
      return (position += CHUNK_HEADER_SIZE + chunk.length);
    });
    const isPadded = mayPad && position > this.fileEnd && position - this.end <= LARGEST_PADDED_APPEND_BYTES;
    // A journal that is hardly used gets little padding.
    const padding = isPadded ? Math.min(PADDING_BYTES, this.end - this.base) : 0;
    if (padding > 0) buffers.push((zeros ??= Buffer.alloc(PADDING_BYTES)).subarray(0, padding));
    await this.#files.use(this.path, async (file) => {
      await writeAll(file, buffers, this.#fileOffset(this.end));
      if (file.syncsWrites) return;
      await file.datasync().catch((error: unknown) => {
        // Whatever the error code, a failed sync must not be retried: the kernel has dropped the pages.
        throw new StorageError(`syncing ${this.path} failed: ${String(error)}`, { cause: error });
      });
    });
    this.end = position;
    this.fileEnd = Math.max(this.fileEnd, position + padding);
    return ends;
  }

  /** Durably ends the file at a position. */
  async cut(position: number): Promise<void> {
    await this.#files.use(this.path, async (file) => {
      await file.truncate(this.#fileOffset(position));
      await file.datasync();
    });
    this.end = this.fileEnd = position;
  }

  async readChunks(from: number, to: number, into?: Buffer): Promise<JournalChunk[]> {
    const source = await this.#readRaw(from, to, into);
    const chunks: JournalChunk[] = [];
    for (let position = from; position < to;) {
      const bytes = parseChunk(source, position - from, position, this.#salt)?.bytes;
      if (bytes === undefined) throw this.#damage(position);
      chunks.push({ from: position, to: (position += CHUNK_HEADER_SIZE + bytes.length), bytes });
    }
    return chunks;
  }

  /**
   * The position after the last whole append at or after `from`, and whether a part of another append follows it. If
   * a later append begins among the bad bytes, they had been synced, and are damage.
   */
  async findLastAppend(from: number): Promise<{ end: number; isTorn: boolean }> {
    let whole = from;
    let sound = from;
    for await (const { to, flags } of this.#soundChunks(from)) {
      sound = to;
      if (flags & CLOSES_APPEND) whole = to;
    }
    const rest = await this.#readRaw(sound, this.end);
    let isTorn = sound > whole;
    for (let at = 0; (at = findTag(rest, at, sound, this.#salt)) >= 0; at++) {
      const flags = parseChunk(rest, at, sound + at, this.#salt)?.flags ?? 0;
      if (flags & OPENS_APPEND) throw this.#damage(sound);
      isTorn ||= at === 0 || flags !== 0;
    }
    return { end: whole, isTorn };
  }

  /** Every chunk from a position on. A chunk is valid until the next is asked for. */
  async *scan(from: number): AsyncGenerator<JournalChunk> {
    let position = from;
    for await (const chunk of this.#soundChunks(from)) {
      position = chunk.to;
      yield chunk;
    }
    if (position < this.end) throw this.#damage(position);
  }

  /** The chunks before the first bad chunk. They are read through one buffer, which grows only for a large chunk. */
  async *#soundChunks(from: number): AsyncGenerator<JournalChunk & { flags: number }> {
    let buffer = Buffer.allocUnsafeSlow(Math.min(SCAN_STEP_BYTES, this.end - from));
    for (let position = from, to = from; to < this.end;) {
      const start = position;
      to = Math.min(this.end, start + buffer.length);
      const source = await this.#readRaw(start, to, buffer);
      for (let chunk; (chunk = parseChunk(source, position - start, position, this.#salt));)
        yield { ...chunk, from: position, to: (position += CHUNK_HEADER_SIZE + chunk.bytes.length) };
      if (position > start) continue;
      if (findTag(source.subarray(0, TAG_SIZE), 0, start, this.#salt) < 0) return;
      buffer = Buffer.allocUnsafeSlow(Math.min(2 * buffer.length, this.end - start));
    }
  }

  #readRaw(from: number, to: number, into?: Buffer): Promise<Buffer> {
    return this.#files.use(this.path, (file) => readAt(file, this.#fileOffset(from), to - from, into));
  }

  #fileOffset(position: number): number {
    return FILE_HEADER_SIZE + position - this.base;
  }

  #damage(position: number): StorageError {
    return new DamageError(`${this.path} is damaged in the chunk at byte ${this.#fileOffset(position)}`);
  }
}
