// What the commands that write a backup or a salvage share with the broker that opens it.
import { existsSync, realpathSync } from 'node:fs';
import * as fs from 'node:fs/promises';
import { basename, dirname, isAbsolute, join, relative, resolve, sep } from 'node:path';
import { REAL_DISK } from '../storage/journal/file/disk.ts';

/** A file that a backup holds until its last byte is durable. */
export const INCOMPLETE_BACKUP = 'INCOMPLETE-BACKUP';
export const INCOMPLETE_TEXT = 'This copy did not finish. Do not restore from it.\n';

const PRIVATE_FOLDER = { recursive: true, mode: 0o700 } as const;

export const syncFolder = (path: string): Promise<void> => REAL_DISK.syncDirectory(path);

/** Where the files of a new backup go. A name has `/` between its parts. */
export interface BackupWriter {
  write(name: string, size: number, body: AsyncIterable<Buffer>): Promise<void>;
}

/** The files are durable once they are written, and their folders once `sync` has resolved. */
export class FolderWriter implements BackupWriter {
  readonly #root: string;
  readonly #folders: Set<string>;

  constructor(root: string) {
    this.#root = root;
    this.#folders = new Set([root]);
  }

  async write(name: string, _size: number, body: AsyncIterable<Buffer>): Promise<void> {
    const file = await fs.open(await this.prepare(name), 'wx', 0o600);
    try {
      for await (const piece of body) await file.appendFile(piece);
      await file.sync();
    } finally {
      await file.close();
    }
  }

  /** Makes the folders that a file needs, and resolves with the file's path. */
  async prepare(name: string): Promise<string> {
    const root = this.#root;
    const path = resolve(root, name);
    const inside = relative(root, path);
    if (inside === '' || isAbsolute(inside) || inside.split(sep)[0] === '..')
      throw new Error(`'${name}' is not a file or folder inside the backup`);
    if (!this.#folders.has(dirname(path))) await fs.mkdir(dirname(path), PRIVATE_FOLDER);
    for (let each = dirname(path); each.length > root.length; each = dirname(each)) this.#folders.add(each);
    return path;
  }

  async sync(): Promise<void> {
    for (const folder of this.#folders) await syncFolder(folder);
  }
}

/** Both paths are absolute, and neither need exist. */
export function isWithin(path: string, folder: string): boolean {
  return (realPathOf(path) + sep).startsWith(realPathOf(folder) + sep);
}

function realPathOf(path: string): string {
  return existsSync(path) ? realpathSync(path) : join(realPathOf(dirname(path)), basename(path));
}

/**
 * Fills an empty folder. A failure is undone, and a crash leaves a mark for which the broker refuses the folder. Renaming
 * a draft into place would not do, since the folder may be a mount point.
 */
export async function fillOrUndo<Result>(root: string, fill: () => Promise<Result>): Promise<Result> {
  const made = await makeFolders(root);
  if ((await fs.readdir(root)).some((name) => name !== 'lost+found'))
    throw new Error(`${root} is not empty. Name a new or empty folder`);
  const mark = join(root, INCOMPLETE_BACKUP);
  await fs.writeFile(mark, INCOMPLETE_TEXT, { flag: 'wx' });
  try {
    for (const folder of [root, ...made.map(dirname)]) await syncFolder(folder);
    const result = await fill();
    await fs.rm(mark);
    await syncFolder(root);
    return result;
  } catch (error) {
    const written = (await fs.readdir(root)).filter(
      (name) => name !== INCOMPLETE_BACKUP && name !== 'lost+found',
    );
    for (const name of [...written, INCOMPLETE_BACKUP])
      await fs.rm(join(root, name), { recursive: true, force: true });
    // A folder stays if another program has put something in it meanwhile.
    for (const folder of made) await fs.rmdir(folder).catch(() => {});
    throw error;
  }
}

/** Gives the folders that were missing, the deepest first. */
async function makeFolders(root: string): Promise<string[]> {
  const first = await fs.mkdir(root, PRIVATE_FOLDER);
  if (first === undefined) return [];
  const made: string[] = [];
  for (let folder = root; folder !== dirname(first); folder = dirname(folder)) made.push(folder);
  return made;
}
