import { readdir, readFile } from 'node:fs/promises';

export interface Descriptors {
  readonly open: number;
  readonly limit: number;
}

/** The process's open files and sockets. Gives `undefined` where the system does not say. */
export async function readDescriptors(): Promise<Descriptors | undefined> {
  try {
    const [open, limits] = await Promise.all([
      readdir('/proc/self/fd'),
      readFile('/proc/self/limits', 'utf8'),
    ]);
    const [, limit] = /^Max open files\s+(\d+)/m.exec(limits) ?? [];
    return limit === undefined ? undefined : { open: open.length, limit: Number(limit) };
  } catch {
    return undefined;
  }
}
