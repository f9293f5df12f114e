import { constants } from 'node:fs';
import * as fs from 'node:fs/promises';
import { dirname } from 'node:path';
import { sizeOf } from '../../../support/bytes/bytes.ts';
import { DamageError } from '../../../support/errors.ts';
import { measureFileSystem } from '../../../support/file-system-size.ts';

const COPY_STEP_BYTES = 256 << 10;
/** Elsewhere `O_DSYNC` is missing or, as on macOS, leaves the bytes in the drive's cache. */
const CAN_SYNC_WRITES = process.platform === 'linux';

/** The file system calls that journals make. Tests substitute a disk that tears writes and fails. */
export interface Disk {
  list(directory: string): Promise<string[]>;
  makeDirectory(path: string): Promise<unknown>;
  /** Makes the directory's new, renamed and removed entries durable. */
  syncDirectory(path: string): Promise<void>;
  /** `rs+` is `r+` for a file whose every write will be synced. */
  open(path: string, flags: 'r' | 'r+' | 'rs+' | 'w'): Promise<DiskFile>;
  readFile(path: string): Promise<Buffer>;
  size(path: string): Promise<number>;
  /** Tells a file from its copies, for as long as the file is not changed. */
  fingerprint(path: string): Promise<string>;
  rename(from: string, to: string): Promise<void>;
  /** Removes a file, or a directory with its contents. */
  remove(path: string): Promise<void>;
  freeBytes(path: string): Promise<number>;
}

/** A subset of Node's `FileHandle`. */
export interface DiskFile {
  /** Whether `writev` also does the work of `datasync`, which saves a trip to the thread pool. */
  readonly syncsWrites?: boolean;
  read(buffer: Buffer, offset: number, length: number, position: number): Promise<{ bytesRead: number }>;
  writev(buffers: Buffer[], position: number): Promise<{ bytesWritten: number }>;
  datasync(): Promise<void>;
  truncate(size: number): Promise<void>;
  /** Waits for the calls in progress. */
  close(): Promise<void>;
}

export const REAL_DISK: Disk = {
  list: (directory) => fs.readdir(directory),
  makeDirectory: (path) => fs.mkdir(path, { recursive: true, mode: 0o700 }),
  async syncDirectory(path) {
    // Windows cannot sync a directory, and journals its entries unasked.
    if (process.platform === 'win32') return;
    const directory = await fs.open(path, 'r');
    await directory.sync().finally(() => directory.close());
  },
  async open(path, flags) {
    if (flags !== 'rs+') return asDiskFile(await fs.open(path, flags, 0o600), false);
    const handle = await fs.open(path, constants.O_RDWR | (CAN_SYNC_WRITES ? constants.O_DSYNC : 0));
    return asDiskFile(handle, CAN_SYNC_WRITES);
  },
  readFile: (path) => fs.readFile(path),
  size: async (path) => (await fs.stat(path)).size,
  async fingerprint(path) {
    const { ino, birthtimeNs } = await fs.stat(path, { bigint: true });
    return `${ino} ${birthtimeNs}`;
  },
  rename: (from, to) => fs.rename(from, to),
  remove: (path) => fs.rm(path, { recursive: true, force: true }),
  freeBytes: async (path) => (await measureFileSystem(path)).freeBytes,
};

function asDiskFile(handle: fs.FileHandle, syncsWrites: boolean): DiskFile {
  return {
    syncsWrites,
    read: (buffer, offset, length, position) => handle.read(buffer, offset, length, position),
    writev: (buffers, position) => handle.writev(buffers, position),
    datasync: () => handle.datasync(),
    truncate: (size) => handle.truncate(size),
    close: () => handle.close(),
  };
}

/** Gives fewer bytes if the file ends first. */
export async function readAt(
  file: DiskFile,
  position: number,
  size: number,
  buffer: Buffer = Buffer.allocUnsafe(size),
): Promise<Buffer> {
  let filled = 0;
  while (filled < size) {
    const { bytesRead } = await file.read(buffer, filled, size - filled, position + filled);
    if (bytesRead === 0) break;
    filled += bytesRead;
  }
  return buffer.subarray(0, filled);
}

/** Reads a file's first `size` bytes through a handle of its own, since the file's journal may close meanwhile. */
export async function* readFile(disk: Disk, path: string, size: number): AsyncGenerator<Buffer> {
  const file = await disk.open(path, 'r');
  try {
    for (let at = 0; at < size;) {
      const bytes = await readAt(file, at, Math.min(COPY_STEP_BYTES, size - at));
      if (bytes.length === 0) throw new DamageError(`${path} is damaged: it ends at byte ${at}`);
      at += bytes.length;
      yield bytes;
    }
  } finally {
    await file.close();
  }
}

/** Continues a short write, so that the cause of the short write comes out as an error. */
export async function writeAll(file: DiskFile, buffers: Buffer[], position: number): Promise<void> {
  const { bytesWritten } = await file.writev(buffers, position);
  if (bytesWritten === sizeOf(buffers)) return;
  await writeAll(file, [Buffer.concat(buffers).subarray(bytesWritten)], position + bytesWritten);
}

/** After a crash the file is either whole or as it was before. A file that is `reused` keeps what it had beyond `contents`. */
export async function replaceFile(
  disk: Disk,
  path: string,
  contents: Buffer,
  reused?: string,
): Promise<void> {
  const draft = reused ?? `${path}.draft`;
  const file = await disk.open(draft, reused === undefined ? 'w' : 'r+');
  try {
    await writeAll(file, [contents], 0);
    await file.datasync();
  } finally {
    await file.close();
  }
  await disk.rename(draft, path);
  await disk.syncDirectory(dirname(path));
}
