import * as fs from 'node:fs/promises';
import { join, relative, sep } from 'node:path';
import { type Disk, type DiskFile, readAt, REAL_DISK } from '../storage/journal/file/disk.ts';
import { DamageError } from '../support/errors.ts';

/** The files of a backup, in a folder or in an object store. A name has `/` between its parts. */
export interface BackupReader {
  /** The folder's path or the store's URL. */
  readonly place: string;
  readonly sizes: ReadonlyMap<string, number>;
  /** The range is not empty, and is within the file. */
  read(name: string, from: number, to: number): Promise<Buffer>;
}

export async function readBackupFolder(root: string): Promise<BackupReader> {
  const sizes = new Map<string, number>();
  for (const folder of await fs.readdir(root, { withFileTypes: true })) {
    if (folder.name === 'lost+found') continue;
    const inside = folder.isDirectory() ? await fs.readdir(join(root, folder.name)) : [''];
    for (const name of inside.map((file) => (file === '' ? folder.name : `${folder.name}/${file}`)))
      sizes.set(name, await REAL_DISK.size(join(root, name)));
  }
  const read = async (name: string, from: number, to: number): Promise<Buffer> => {
    const file = await REAL_DISK.open(join(root, name), 'r');
    return readAt(file, from, to - from).finally(() => file.close());
  };
  return { place: root, sizes, read };
}

/**
 * A disk with the backup's files under the path `backup.place`. Opening a journal repairs it and marks it, and this disk
 * ignores those changes, so the backup stays as it is.
 */
export function diskOf(backup: BackupReader): Disk {
  const ignore = async (): Promise<void> => {};
  const nameOf = (path: string): string => relative(backup.place, path).replaceAll(sep, '/');
  const size = async (path: string): Promise<number> => {
    const found = backup.sizes.get(nameOf(path));
    if (found === undefined) throw new DamageError(`${path} is missing`);
    return found;
  };
  const read = async (path: string, from: number, to: number): Promise<Buffer> => {
    const end = Math.min(to, await size(path));
    return from < end ? backup.read(nameOf(path), from, end) : Buffer.alloc(0);
  };
  const open = async (path: string): Promise<DiskFile> => ({
    read: async (buffer, offset, length, position) => ({
      bytesRead: (await read(path, position, position + length)).copy(buffer, offset),
    }),
    writev: async (buffers) => ({ bytesWritten: Buffer.concat(buffers).length }),
    datasync: ignore,
    truncate: ignore,
    close: ignore,
  });
  return {
    async list(directory) {
      const prefix = `${nameOf(directory)}/`;
      return [...backup.sizes.keys()].flatMap((name) =>
        name.startsWith(prefix) ? name.slice(prefix.length) : [],
      );
    },
    open,
    size,
    readFile: (path) => read(path, 0, Infinity),
    fingerprint: async () => '',
    freeBytes: async () => 0,
    makeDirectory: ignore,
    syncDirectory: ignore,
    rename: ignore,
    remove: ignore,
  };
}
