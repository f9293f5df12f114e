import { join } from 'node:path';
import type { Disk } from '../../storage/journal/file/disk.ts';
import { CLOSES_APPEND, FILE_HEADER_SIZE, OPENS_APPEND } from '../../storage/journal/file/format.ts';
import {
  BOOKMARK,
  type JournalBookmark,
  readBookmark,
  readWatermark,
  WATERMARK,
} from '../../storage/journal/file/markers.ts';
import { OpenFiles } from '../../storage/journal/file/open-files.ts';
import { Segment } from '../../storage/journal/file/segment.ts';
import type { Extent } from '../../storage/journal/journal.ts';
import { partitionPoint } from '../../support/collections/search.ts';
import { counted } from '../../support/counted.ts';
import { describeError, hasErrorCode } from '../../support/errors.ts';
import { SegmentFile } from './segment-file.ts';

/** A sound chunk, a chunk that fails its checksum or, with no bytes, an extent where no chunk can be made out. */
export interface ScannedExtent extends Extent {
  readonly bytes: Buffer | undefined;
  readonly isSound: boolean;
}

/** Sound chunks that follow each other in one segment. */
interface Stretch {
  readonly from: number;
  to: number;
  readonly segment: Segment;
}

/** Which parts of a file journal can be read, after a check of every byte. The scan knows nothing of what chunks hold. */
export class JournalScan {
  readonly directory: string;
  /** What is wrong, in sentences. An unfinished last write is not a fault. */
  readonly faults: string[] = [];
  fileNames: readonly string[] = [];
  bookmark: JournalBookmark | undefined;
  /** Where the last whole append ends, or where the journal is known to have reached. */
  end = 0;
  unfinishedBytes = 0;

  readonly #files: OpenFiles;
  readonly #segments: Segment[] = [];
  #found: (Stretch | ScannedExtent)[] = [];

  private constructor(disk: Disk, directory: string) {
    this.directory = directory;
    this.#files = new OpenFiles({ ...disk, open: (path) => disk.open(path, 'r') });
  }

  static async take(disk: Disk, directory: string, mustExist: boolean): Promise<JournalScan> {
    const scan = new JournalScan(disk, directory);
    const names = await disk.list(directory).catch((error: unknown): string[] => {
      if (hasErrorCode(error, 'ENOENT')) return [];
      throw error;
    });
    scan.fileNames = names;
    const watermark = names.includes(WATERMARK) ? await readWatermark(disk, join(directory, WATERMARK)) : 0;
    for (const name of names.filter((each) => Segment.isNamed(each)).sort())
      await scan.#addSegment(disk, join(directory, name), watermark);
    let start = 0;
    try {
      if (names.includes(BOOKMARK)) scan.bookmark = await readBookmark(disk, join(directory, BOOKMARK));
      start = scan.bookmark?.start ?? 0;
    } catch (error) {
      scan.faults.push(describeError(error));
      start = scan.#segments.at(0)?.base ?? 0;
    }
    scan.#conclude(start, Math.max(watermark, scan.bookmark?.checkpoint.to ?? 0));
    if (mustExist && scan.isMissing) scan.faults.push(`${directory} is missing, or has no segment file`);
    return scan;
  }

  get isMissing(): boolean {
    return this.#segments.length === 0;
  }

  gapsIn(extent: Extent): Extent[] {
    const gaps: Extent[] = [];
    for (const part of this.#partsOf(extent)) {
      if ('segment' in part) continue;
      gaps.push({ from: gaps.at(-1)?.to === part.from ? gaps.pop()!.from : part.from, to: part.to });
    }
    return gaps;
  }

  async *pieces(extent: Extent): AsyncGenerator<ScannedExtent> {
    for (const part of this.#partsOf(extent)) {
      if (!('segment' in part)) yield part;
      else
        for (const chunk of await part.segment.readChunks(part.from, part.to))
          yield { ...chunk, isSound: true };
    }
  }

  async close(): Promise<void> {
    for (const { path } of this.#segments) await this.#files.close(path);
  }

  async #addSegment(disk: Disk, path: string, watermark: number): Promise<void> {
    const file = await SegmentFile.read(disk, path);
    const segment = new Segment(this.#files, path, file.base, file.salt, file.end);
    if (file.headerFault !== undefined) this.faults.push(file.headerFault);
    const previous = this.#segments.at(-1);
    if (previous !== undefined && previous.end > file.base)
      this.faults.push(
        `${previous.path} has ${counted(previous.end - file.base, 'byte')} too many at its end`,
      );
    this.#segments.push(segment);
    this.end = file.base;
    let stretch: Stretch | undefined;
    for (const { from, to, bytes, isSound, flags } of file.chunks(watermark)) {
      if (!isSound) this.#found.push({ from, to, bytes: Buffer.from(bytes), isSound });
      else if (stretch?.to === from) stretch.to = to;
      else this.#found.push((stretch = { from, to, segment }));
      // An append begins only after the previous append has been synced.
      if (flags & OPENS_APPEND) this.end = from;
      if (flags & CLOSES_APPEND && stretch!.from <= this.end) this.end = to;
    }
  }

  #conclude(start: number, syncedTo: number): void {
    const end = (this.end = Math.max(this.end, syncedTo));
    this.unfinishedBytes = Math.max(0, (this.#segments.at(-1)?.end ?? 0) - end);
    this.#found = this.#found.filter(({ from }) => from < end);
    for (const gap of this.gapsIn({ from: start, to: end })) this.#describe(gap);
  }

  #describe({ from, to }: Extent): void {
    const missing = (before: number): unknown =>
      from < before &&
      this.faults.push(`${this.directory} has no file with positions ${from} to ${before - 1}`);
    for (const { path, base, end } of this.#segments) {
      if (end <= from || base >= to) continue;
      missing(base);
      const [first, last] = [Math.max(from, base), Math.min(to, end) - 1].map(
        (at) => at - base + FILE_HEADER_SIZE,
      );
      this.faults.push(`${path} is damaged from byte ${first} to byte ${last}`);
      from = end;
    }
    missing(to);
  }

  *#partsOf({ from, to }: Extent): Generator<Stretch | ScannedExtent> {
    const found = this.#found;
    const first = partitionPoint(0, found.length, (index) => found[index].to <= from);
    for (let index = first; index < found.length && found[index].from < to; index++) {
      const part = found[index];
      if (part.from > from) yield { from, to: part.from, bytes: undefined, isSound: false };
      yield { ...part, from: Math.max(from, part.from), to: Math.min(to, part.to) };
      from = part.to;
    }
    if (from < to) yield { from, to, bytes: undefined, isSound: false };
  }
}
