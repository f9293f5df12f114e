import { basename, join } from 'node:path';
import { crc32 } from '@node-rs/crc32';
import type { ObjectStore } from '../../storage/archive/object-store.ts';
import type { Disk } from '../../storage/journal/file/disk.ts';
import { SEALED_FILE, SEALED_SUFFIX } from '../../storage/journal/file/sealed-files.ts';
import { SealedSegment } from '../../storage/sealed/sealed-segment.ts';
import { counted } from '../../support/counted.ts';
import { DamageError, describeError } from '../../support/errors.ts';
import type { JournalScan } from './journal-scan.ts';
import { SealedScan } from './sealed-scan.ts';
import { readWhatIsReadable } from './segment-file.ts';

const OBJECT_KEY = /^([0-9a-f]{16})\/(\d+)\/([0-9a-f]{16})\.sealed$/;
/** The check gives up on an archive that has sent nothing for this long. */
const PATIENCE_MS = 60_000;

export interface CheckedArchive {
  readonly objects: ObjectStore;
  /** The name under which the directory has uploaded, if it has. */
  readonly owner: string | undefined;
  /** Whether a log is in the journal that is being checked. */
  readonly hasLog: (logId: number) => boolean;
}

/** A sealed segment's file or object. It has no bytes if it is missing. */
export interface SealedCopy {
  readonly place: string;
  readonly isLocal: boolean;
  readonly bytes: Buffer | undefined;
}

/** Reads one journal's sealed segments whole, from its folder and from the archive. */
export class SealedCopies {
  /** The names of the segments that have a file. */
  readonly localNames: ReadonlySet<string>;
  readonly #disk: Disk;
  readonly #scan: JournalScan;
  readonly #archive: CheckedArchive | undefined;

  constructor(disk: Disk, scan: JournalScan, archive: CheckedArchive | undefined) {
    const files = scan.fileNames.filter((file) => SEALED_FILE.test(file));
    this.localNames = new Set(files.map((file) => basename(file, SEALED_SUFFIX)).sort());
    this.#disk = disk;
    this.#scan = scan;
    this.#archive = archive;
  }

  get hasArchive(): boolean {
    return this.#archive !== undefined;
  }

  /** An object whose upload was never verified is left out: nothing relies on it. */
  async read(segment: SealedSegment): Promise<SealedCopy[]> {
    const copies: SealedCopy[] = [];
    if (segment.isLocal) {
      const place = join(this.#scan.directory, segment.name + SEALED_SUFFIX);
      const bytes = this.localNames.has(segment.name)
        ? await readWhatIsReadable(this.#disk, place)
        : undefined;
      copies.push({ place, isLocal: true, bytes });
    }
    if (segment.archived?.isVerified && this.#archive !== undefined) {
      const place = `${this.#archive.objects.url}/${segment.archiveKey}`;
      copies.push({ place, isLocal: false, bytes: await this.#download(segment) });
    }
    return copies;
  }

  /** Scans copies that are not known to be sound, reports their damage, and joins what they have left. */
  scan(segment: SealedSegment, copies: readonly SealedCopy[]): SealedScan {
    const scans = copies.flatMap(({ place, bytes }) => {
      if (bytes === undefined) {
        this.report(`${place} is missing`);
        return [];
      }
      const scan = new SealedScan(segment.name, bytes);
      for (const { from, to } of scan.gaps)
        this.report(`${place} is damaged from byte ${from} to byte ${to - 1}`);
      if (bytes.length < segment.size)
        this.report(`${place} lacks its last ${counted(segment.size - bytes.length, 'byte')}`);
      return scan;
    });
    return SealedScan.merge(segment.name, scans);
  }

  report(fault: string): void {
    if (!this.#scan.faults.includes(fault)) this.#scan.faults.push(fault);
  }

  /** The segments that the directory's own objects hold, with only their names and sizes. */
  async listArchived(): Promise<SealedSegment[]> {
    const { owner, hasLog } = this.#archive ?? {};
    const segments: SealedSegment[] = [];
    if (owner === undefined) return segments;
    for await (const { key, size } of this.#ask((objects, signal) => objects.list(`${owner}/`, signal))) {
      const [, , logId, name] = OBJECT_KEY.exec(key) ?? [];
      if (name === undefined || !hasLog!(Number(logId))) continue;
      const archived = { owner, logId: Number(logId), isVerified: true };
      segments.push(Object.assign(new SealedSegment(0, name), { size, archived }));
    }
    return segments;
  }

  async #download({ archiveKey, size }: SealedSegment): Promise<Buffer | undefined> {
    const bytes = Buffer.allocUnsafeSlow(size);
    let filled = 0;
    try {
      for await (const piece of this.#ask((objects, signal) => objects.get(archiveKey, 0, size, signal))) {
        bytes.set(piece.subarray(0, size - filled), filled);
        filled = Math.min(size, filled + piece.length);
      }
    } catch (error) {
      if (error instanceof DamageError) return undefined;
      throw error;
    }
    return bytes.subarray(0, filled);
  }

  /** An archive that fails says nothing of its objects, so any error but damage ends the check. */
  async *#ask<Item>(
    send: (objects: ObjectStore, signal: AbortSignal) => AsyncIterable<Item> | Promise<AsyncIterable<Item>>,
  ): AsyncGenerator<Item> {
    const { objects } = this.#archive!;
    const request = new AbortController();
    const silence = new Error(`it has sent nothing for ${PATIENCE_MS / 1000} s`);
    const timer = setTimeout(() => request.abort(silence), PATIENCE_MS);
    try {
      for await (const item of await send(objects, request.signal)) {
        timer.refresh();
        yield item;
      }
    } catch (error) {
      if (error instanceof DamageError) throw error;
      const cause = describeError(request.signal.aborted ? silence : error);
      throw new Error(`cannot read the archive ${objects.url}: ${cause}`, { cause: error });
    } finally {
      clearTimeout(timer);
    }
  }
}

/** Whether the copy has the very bytes that the segment was written with. */
export function isExact({ size, checksum }: SealedSegment, { bytes }: SealedCopy): boolean {
  return bytes?.length === size && crc32(bytes) === checksum;
}
