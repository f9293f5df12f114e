import { constants } from 'node:fs';
import * as fs from 'node:fs/promises';
import { basename, join } from 'node:path';
import { SEALED_FILE, SEALED_SUFFIX } from '../storage/journal/file/sealed-files.ts';
import { isExtraJournal, SHARED_JOURNAL } from '../storage/storage.ts';
import { hasErrorCode } from '../support/errors.ts';

/** What `link` fails with across file systems, and where links are not allowed or there are too many. */
const CANNOT_LINK = ['EXDEV', 'EPERM', 'EMLINK', 'ENOTSUP', 'ENOSYS'];

/** A backup whose sealed segments a new backup shares. They never change, and their names are never used again. */
export class EarlierBackup {
  /** By each file's name within the backup. */
  readonly sizes = new Map<string, number>();
  readonly #root: string;

  private constructor(root: string) {
    this.#root = root;
  }

  static async read(root: string): Promise<EarlierBackup> {
    const backup = new EarlierBackup(root);
    const journals = (await fs.readdir(root)).filter(
      (name) => name === SHARED_JOURNAL || isExtraJournal(name),
    );
    if (!journals.includes(SHARED_JOURNAL)) throw new Error(`${root} is not a Keyway backup`);
    for (const journal of journals) {
      for (const file of await fs.readdir(join(root, journal), { withFileTypes: true })) {
        const name = `${journal}/${file.name}`;
        if (file.isFile() && SEALED_FILE.test(file.name))
          backup.sizes.set(name, (await fs.stat(join(root, name))).size);
      }
    }
    return backup;
  }

  /** Reads every file, and resolves with the names of the damaged files, which are then not shared. */
  async dropDamaged(
    isSound: (segment: string, bytes: Buffer) => boolean,
    signal: AbortSignal,
  ): Promise<string[]> {
    const damaged: string[] = [];
    for (const name of this.sizes.keys()) {
      const bytes = await fs.readFile(join(this.#root, name), { signal }).catch((error: unknown) => {
        if (!hasErrorCode(error, 'EIO')) throw error;
      });
      if (bytes && isSound(basename(name, SEALED_SUFFIX), bytes)) continue;
      this.sizes.delete(name);
      damaged.push(name);
    }
    return damaged;
  }

  /** As the broker takes it. */
  list(): Buffer {
    return Buffer.from(Array.from(this.sizes, ([name, size]) => `${name} ${size}\n`).join(''));
  }

  /** Links a file to a path in another backup or, failing that, copies it durably. Resolves with the file's size. */
  async share(name: string, to: string): Promise<number> {
    const from = join(this.#root, name);
    await fs.link(from, to).catch(async (error: unknown) => {
      if (!hasErrorCode(error, ...CANNOT_LINK)) throw error;
      await fs.copyFile(from, to, constants.COPYFILE_EXCL | constants.COPYFILE_FICLONE);
      await fs.chmod(to, 0o600);
      const file = await fs.open(to, 'r+');
      await file.sync().finally(() => file.close());
    });
    const { size } = await fs.stat(to);
    if (size !== this.sizes.get(name)) throw new Error(`${from} has changed during the backup`);
    return size;
  }
}
