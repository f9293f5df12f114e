// What the commands that write a backup or a salvage share with the broker that opens it.
import { existsSync, realpathSync } from 'node:fs';
import * as fs from 'node:fs/promises';
import { basename, dirname, join, sep } from 'node:path';
import { REAL_DISK } from '../storage/journal/file/disk.ts';

/** A file that a backup holds until its last byte is durable. */
export const INCOMPLETE_BACKUP = 'INCOMPLETE-BACKUP';

export const PRIVATE_FOLDER = { recursive: true, mode: 0o700 } as const;

export const syncFolder = (path: string): Promise<void> => REAL_DISK.syncDirectory(path);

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
  await fs.writeFile(mark, 'This copy did not finish. Do not restore from it.\n', { flag: 'wx' });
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
