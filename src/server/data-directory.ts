import { closeSync, existsSync, ftruncateSync, mkdirSync, openSync, readFileSync, writeSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { tryLock } from 'fs-native-extensions';
import { describeError, StorageError } from '../support/errors.ts';
import { INCOMPLETE_BACKUP } from './backup-folder.ts';

/**
 * Makes the directory if need be and locks it. The lock is the kernel's, so it ends with the process however that
 * ends. Returns a function that gives it up.
 */
export function lockDataDirectory(directory: string): () => void {
  if (existsSync(join(directory, INCOMPLETE_BACKUP)))
    throw new StorageError(`${directory} holds a backup that did not finish; restore from another`);
  const path = join(directory, 'lock');
  let descriptor: number;
  try {
    mkdirSync(directory, { recursive: true, mode: 0o700 });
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

function readHolder(path: string): string {
  return readFileSync(path, 'utf8').trim() || 'another broker';
}
