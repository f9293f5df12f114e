import { basename, join } from 'node:path';
import { DamageError, describeError, StorageError } from '../../../support/errors.ts';
import type { SegmentRead, SegmentStore, SegmentWriter } from '../../sealed/segment-store.ts';
import type { SnapshotFile } from '../journal.ts';
import { type Disk, readAt, readFile, writeAll } from './disk.ts';
import type { OpenFiles } from './open-files.ts';
import type { Pins } from './pins.ts';

export const SEALED_SUFFIX = '.sealed';
export const SEALED_FILE = /^[0-9a-f]{16}\.sealed$/;

interface SealedFilesContext {
  readonly disk: Disk;
  readonly files: OpenFiles;
  readonly pins: Pins;
}

/** Sealed segments as files beside their journal's. A file that no checkpoint names means nothing, so it needs no draft. */
export class SealedFiles implements SegmentStore {
  readonly #context: SealedFilesContext;
  readonly #directory: string;
  /** The files that were found at the start, and those that have been finished since. */
  readonly #names = new Set<string>();

  constructor(context: SealedFilesContext, directory: string) {
    this.#context = context;
    this.#directory = directory;
  }

  /** Call this once, with the names of all the directory's files. */
  noteFound(files: readonly string[]): void {
    for (const file of files)
      if (file.endsWith(SEALED_SUFFIX)) this.#names.add(basename(file, SEALED_SUFFIX));
  }

  async create(name: string): Promise<SegmentWriter> {
    const { disk } = this.#context;
    const path = this.#pathOf(name);
    const fail = (cause: unknown): never => {
      throw new StorageError(`writing ${path} failed: ${describeError(cause)}`, { cause });
    };
    const file = await disk.open(path, 'w').catch(fail);
    let [size, closing]: [number, Promise<void>?] = [0];
    const close = (): Promise<void> => (closing ??= file.close());
    return {
      // One sync of a whole segment would hold up the journal's syncs.
      write: async (bytes) => {
        await writeAll(file, [bytes], size).catch(fail);
        await file.datasync().catch(fail);
        size += bytes.length;
      },
      finish: async () => {
        await close();
        await disk.syncDirectory(this.#directory).catch(fail);
        this.#names.add(name);
      },
      abort: async () => {
        await close().catch(() => {});
        await disk.remove(path).catch(() => {});
      },
    };
  }

  async read(name: string, { from, to, scratch }: SegmentRead): Promise<Buffer> {
    const path = this.#pathOf(name);
    if (this.lacks(name)) throw new DamageError(`${path} is missing`);
    const buffer =
      scratch !== undefined && scratch.length >= to - from ? scratch : Buffer.allocUnsafeSlow(to - from);
    return this.#context.files.use(path, (file) => readAt(file, from, to - from, buffer));
  }

  async remove(name: string): Promise<void> {
    const { files, pins } = this.#context;
    this.#names.delete(name);
    await files.close(this.#pathOf(name));
    await pins.remove(this.#pathOf(name));
  }

  async list(): Promise<string[]> {
    return [...this.#names];
  }

  lacks(name: string): boolean {
    return !this.#names.has(name);
  }

  /** The paths must be pinned before `files` is called. */
  snapshot(): { paths: string[]; files: () => Promise<SnapshotFile[]> } {
    const { disk } = this.#context;
    const paths = Array.from(this.#names, (name) => this.#pathOf(name));
    const files = async (): Promise<SnapshotFile[]> => {
      const found: SnapshotFile[] = [];
      for (const path of paths) {
        const size = await disk.size(path);
        found.push({
          name: `${basename(this.#directory)}/${basename(path)}`,
          size,
          read: () => readFile(disk, path, size),
        });
      }
      return found;
    };
    return { paths, files };
  }

  async close(): Promise<void> {
    for (const name of this.#names) await this.#context.files.close(this.#pathOf(name));
  }

  #pathOf(name: string): string {
    return join(this.#directory, name + SEALED_SUFFIX);
  }
}
