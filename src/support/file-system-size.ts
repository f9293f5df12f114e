import type { StatsFs } from 'node:fs';
import { statfs } from 'node:fs/promises';

/** The size of the file system that has this path, and how much more an ordinary user may write to it. */
export async function measureFileSystem(path: string): Promise<{ totalBytes: number; freeBytes: number }> {
  // Blocks are counted in `frsize`, which older versions of Node lack. On virtiofs, `bsize` is 256 times as much.
  const { blocks, bavail, bsize, frsize = bsize }: StatsFs & { frsize?: number } = await statfs(path);
  return { totalBytes: blocks * frsize, freeBytes: bavail * frsize };
}
