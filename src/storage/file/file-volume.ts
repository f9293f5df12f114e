import { join } from 'node:path';
import type { Logger } from '../../support/logger.ts';
import type { Journal, Volume } from '../journal.ts';
import type { Disk } from './disk.ts';
import { FileJournal, type FileJournalContext } from './file-journal.ts';
import { OpenFiles } from './open-files.ts';

const SMALLEST_SEGMENT_BYTES = 4 << 20;

/** A data directory, with a subdirectory for each journal. */
export class FileVolume implements Volume {
  readonly #context: FileJournalContext;
  readonly #root: string;

  constructor(disk: Disk, root: string, logger: Logger, smallestSegmentBytes = SMALLEST_SEGMENT_BYTES) {
    this.#context = { disk, files: new OpenFiles(disk), logger, smallestSegmentBytes };
    this.#root = root;
  }

  list(): Promise<string[]> {
    return this.#context.disk.list(this.#root);
  }

  open(name: string, mustExist: boolean): Promise<Journal> {
    return FileJournal.open(this.#context, join(this.#root, name), mustExist);
  }

  remove(name: string): Promise<void> {
    return this.#context.disk.remove(join(this.#root, name));
  }

  freeBytes(): Promise<number> {
    return this.#context.disk.freeBytes(this.#root);
  }
}
