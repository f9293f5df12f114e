import { closeSync, existsSync, ftruncateSync, openSync, readFileSync, writeSync } from 'node:fs';
import { hostname } from 'node:os';
import { dirname, join } from 'node:path';
import { tryLock } from 'fs-native-extensions';
import { Ballast, type BallastOptions } from '../storage/journal/file/ballast.ts';
import { REAL_DISK } from '../storage/journal/file/disk.ts';
import { FileVolume } from '../storage/journal/file/file-volume.ts';
import { describeError, StorageError } from '../support/errors.ts';
import { INCOMPLETE_BACKUP } from './backup-folder.ts';
import { checkHasNoRabbitmqData } from './rabbitmq/data.ts';

const LOCK = 'lock';

/** Takes a data directory for a broker. Call `close` once its journals are closed. */
export async function openDataDirectory(
  directory: string,
  options: BallastOptions,
): Promise<{ volume: FileVolume; close: () => Promise<void> }> {
  checkHasNoRabbitmqData(directory);
  const unlock = await lockDataDirectory(directory);
  const ballast = await Ballast.open(REAL_DISK, directory, options);
  return {
    volume: new FileVolume(ballast.disk, directory, options.logger),
    close: () => ballast.close().finally(unlock),
  };
}

/**
 * Keeps brokers out of a directory, without changing the directory. Returns a function that unlocks it. A backup that
 * has never been served has no file to lock.
 */
export function lockForReading(directory: string): () => void {
  checkIsNoUnfinishedCopy(directory);
  const path = join(directory, LOCK);
  if (!existsSync(path)) return () => {};
  const descriptor = openSync(path, 'r');
  lockOrClose(descriptor, path, { shared: true });
  return () => closeSync(descriptor);
}

/**
 * Makes the directory if need be and locks it. The lock is the kernel's, so it ends with the process, even
 * after a crash. Returns a function that unlocks the directory.
 */
async function lockDataDirectory(directory: string): Promise<() => void> {
  checkIsNoUnfinishedCopy(directory);
  const path = join(directory, LOCK);
  let descriptor: number;
  try {
    await makeDurably(directory);
    descriptor = openSync(path, 'a+', 0o600);
  } catch (error) {
    throw new StorageError(`cannot use ${directory} as the data directory: ${describeError(error)}`, {
      cause: error,
    });
  }
  lockOrClose(descriptor, path, { shared: false });
  try {
    ftruncateSync(descriptor);
    writeSync(descriptor, `process ${process.pid} on ${hostname()}\n`);
  } catch {
    // The name only improves another broker's error message, so a full disk must not stop the start.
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

function checkIsNoUnfinishedCopy(directory: string): void {
  if (existsSync(join(directory, INCOMPLETE_BACKUP)))
    throw new StorageError(`${directory} holds a backup that did not finish; restore from another`);
}

function lockOrClose(descriptor: number, path: string, options: { shared: boolean }): void {
  if (tryLock(descriptor, options)) return;
  // Only a broker writes its name in the file, and only a broker's lock keeps readers out.
  const isBeingRead = !options.shared && tryLock(descriptor, { shared: true });
  closeSync(descriptor);
  const holder = isBeingRead
    ? "'keyway check', 'keyway restore' or 'keyway backup --from'"
    : readFileSync(path, 'utf8').trim() || 'another broker';
  throw new StorageError(`the data directory ${dirname(path)} is locked: it is in use by ${holder}`);
}
