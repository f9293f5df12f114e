import { createHash, randomUUID } from 'node:crypto';
import { join } from 'node:path';
import type { Logger } from '../../../support/logger.ts';
import type { Journal, Snapshot, Volume } from '../journal.ts';
import { withMostDescriptors } from './bounded-disk.ts';
import { type Disk, replaceFile } from './disk.ts';
import { FileJournal, type FileJournalContext } from './file-journal.ts';
import { MAX_OPEN, OpenFiles } from './open-files.ts';
import { Pins } from './pins.ts';
import { SpareFiles } from './spare-files.ts';

export const IDENTITY = 'identity';
const SMALLEST_SEGMENT_BYTES = 4 << 20;
/** The limit holds however many journals write, or close, at once. */
const MOST_DESCRIPTORS = MAX_OPEN + 32;
const MOST_SEGMENT_GROWTH = 16;
/** Sealing frees nothing until it has emptied a whole file, so several files must fit in the reserve. */
const SEGMENTS_IN_RESERVE = 4;
/** A busy journal frees a little over a checkpoint's worth of segments at a time. */
const SEGMENTS_IN_SPARES = 24;

/** A data directory, with a subdirectory for each journal. */
export class FileVolume implements Volume {
  readonly #context: FileJournalContext;
  readonly #root: string;
  readonly #journals = new Map<string, FileJournal>();

  constructor(unbounded: Disk, root: string, logger: Logger, smallestSegmentBytes = SMALLEST_SEGMENT_BYTES) {
    const disk = withMostDescriptors(unbounded, MOST_DESCRIPTORS);
    this.#context = {
      disk,
      files: new OpenFiles(disk),
      pins: new Pins(disk, logger),
      spares: new SpareFiles(disk, SEGMENTS_IN_SPARES * smallestSegmentBytes),
      logger,
      smallestSegmentBytes,
      largestSegmentBytes: MOST_SEGMENT_GROWTH * smallestSegmentBytes,
    };
    this.#root = root;
  }

  list(): Promise<string[]> {
    return this.#context.disk.list(this.#root);
  }

  async open(name: string, mustExist: boolean): Promise<Journal> {
    const journal = await FileJournal.open(this.#context, join(this.#root, name), mustExist);
    this.#journals.set(name, journal);
    return journal;
  }

  remove(name: string): Promise<void> {
    this.#journals.delete(name);
    return this.#context.pins.remove(join(this.#root, name));
  }

  fitReserve(reserveBytes: number): void {
    const context = this.#context;
    const grown = MOST_SEGMENT_GROWTH * context.smallestSegmentBytes;
    context.largestSegmentBytes = Math.min(grown, reserveBytes / SEGMENTS_IN_RESERVE || Infinity);
  }

  async reviewSpares(surplusBytes: number, now: number): Promise<void> {
    const { spares } = this.#context;
    await spares.review(surplusBytes, now);
    if (!spares.hasRoom) for (const journal of this.#journals.values()) await journal.shrink();
  }

  async snapshot(): Promise<Snapshot> {
    const parts = Array.from(this.#journals.values(), (journal) => journal.snapshot());
    const release = this.#context.pins.pin(parts.flatMap(({ paths }) => paths));
    try {
      return { files: (await Promise.all(parts.map(({ files }) => files()))).flat(), release };
    } catch (error) {
      await release();
      throw error;
    }
  }

  /** A backup leaves the file out, and any other copy of the file has another fingerprint. */
  async identity(): Promise<string> {
    const { disk } = this.#context;
    const path = join(this.#root, IDENTITY);
    if (!(await this.list()).includes(IDENTITY))
      await replaceFile(disk, path, Buffer.from(`${randomUUID()}\n`));
    const hash = createHash('sha256').update(await disk.readFile(path));
    return hash
      .update(await disk.fingerprint(path))
      .digest('hex')
      .slice(0, 16);
  }

  freeBytes(): Promise<number> {
    return this.#context.disk.freeBytes(this.#root);
  }
}
