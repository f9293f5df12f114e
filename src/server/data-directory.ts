import { closeSync, existsSync, ftruncateSync, openSync, readFileSync, writeSync } from 'node:fs';
import { hostname } from 'node:os';
import { dirname, join } from 'node:path';
import { tryLock } from 'fs-native-extensions';
import { REAL_DISK } from '../storage/file/disk.ts';
import { describeError, StorageError } from '../support/errors.ts';
import { INCOMPLETE_BACKUP } from './backup-folder.ts';

/**
 * Makes the directory if need be and locks it. The lock is the kernel's, so it ends with the process however that
 * ends. Returns a function that gives it up.
 */
export async function lockDataDirectory(directory: string): Promise<() => void> {
  if (existsSync(join(directory, INCOMPLETE_BACKUP)))
    throw new StorageError(`${directory} holds a backup that did not finish; restore from another`);
  const path = join(directory, 'lock');
  let descriptor: number;
  try {
    await makeDurably(directory);
    descriptor = openSync(path, 'a+', 0o600);
  } catch (error) {
    throw new StorageError(`cannot use ${directory} as the data directory: ${describeError(error)}`, {
      cause: error,
    });
  }
  if (!tryLock(descriptor)) {
    closeSync(descriptor);
    throw new StorageError(`the data directory ${directory} is locked: it is in use by ${readHolder(path)}`);
  }
  try {
    ftruncateSync(descriptor);
    writeSync(descriptor, `process ${process.pid} on ${hostname()}\n`);
  } catch {
    // The name is a courtesy to the next comer, and no reason not to start on a full disk.
  }
  return () => closeSync(descriptor);
}

/** A power cut could take a directory, with all that was confirmed into it, until its parent has been synced. */
async function makeDurably(directory: string): Promise<void> {
  if (existsSync(directory)) return;
  const parent = dirname(directory);
  if (parent !== directory) await makeDurably(parent);
  await REAL_DISK.makeDirectory(directory);
  await REAL_DISK.syncDirectory(parent);
}

function readHolder(path: string): string {
  return readFileSync(path, 'utf8').trim() || 'another broker';
}
