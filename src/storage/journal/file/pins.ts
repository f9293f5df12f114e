import { describeError } from '../../../support/errors.ts';
import type { Logger } from '../../../support/logger.ts';
import type { Disk } from './disk.ts';

/** Defers removing the files that snapshots still need, so that trims and compaction never wait for a snapshot. */
export class Pins {
  readonly #disk: Disk;
  readonly #logger: Logger;
  readonly #holders = new Set<ReadonlySet<string>>();
  readonly #deferred = new Set<string>();

  constructor(disk: Disk, logger: Logger) {
    this.#disk = disk;
    this.#logger = logger;
  }

  /** Returns a function that unpins the paths, and that never rejects. */
  pin(paths: Iterable<string>): () => Promise<void> {
    const pinned = new Set(paths);
    this.#holders.add(pinned);
    return async () => {
      this.#holders.delete(pinned);
      for (const path of pinned) {
        if (!this.#deferred.delete(path)) continue;
        await this.remove(path).catch((error: unknown) =>
          this.#logger.warn({ file: path, cause: describeError(error) }, 'could not remove a file'),
        );
      }
    };
  }

  get isDeferring(): boolean {
    return this.#deferred.size > 0;
  }

  isPinned(path: string): boolean {
    return [...this.#holders].some((pinned) => pinned.has(path));
  }

  /** A file that a crash leaves behind is removed at the next start, or by the first trim after the start. */
  async remove(path: string): Promise<void> {
    if (this.isPinned(path)) this.#deferred.add(path);
    else await this.#disk.remove(path);
  }
}
