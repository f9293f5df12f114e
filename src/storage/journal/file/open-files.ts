import type { Disk, DiskFile } from './disk.ts';

/** Idle files are closed past this number, so that descriptors grow with neither the backlog nor the number of journals. */
export const MAX_OPEN = 128;

interface Entry {
  readonly file: Promise<DiskFile>;
  users: number;
}

/** The segment files of a volume that are open, least recently used first. */
export class OpenFiles {
  readonly #disk: Disk;
  readonly #entries = new Map<string, Entry>();

  constructor(disk: Disk) {
    this.#disk = disk;
  }

  async use<T>(path: string, work: (file: DiskFile) => Promise<T>): Promise<T> {
    const entry = this.#entries.get(path) ?? { file: this.#disk.open(path, 'rs+'), users: 0 };
    this.#entries.delete(path);
    this.#entries.set(path, entry);
    entry.users++;
    try {
      const file = await entry.file.catch((error: unknown) => {
        if (this.#entries.get(path) === entry) this.#entries.delete(path);
        throw error;
      });
      return await work(file);
    } finally {
      entry.users--;
      if (this.#entries.size > MAX_OPEN) await this.#closeOneIdle();
    }
  }

  async close(path: string): Promise<void> {
    const entry = this.#entries.get(path);
    this.#entries.delete(path);
    // Every write has been synced, so a failure to close loses nothing.
    await entry?.file.then((file) => file.close()).catch(() => {});
  }

  async #closeOneIdle(): Promise<void> {
    for (const [path, { users }] of this.#entries) if (users === 0) return this.close(path);
  }
}
