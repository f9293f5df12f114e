// What the command that writes a backup shares with the broker that opens it.
import { REAL_DISK } from '../storage/file/disk.ts';

/** A file that a backup holds until its last byte is durable. */
export const INCOMPLETE_BACKUP = 'INCOMPLETE-BACKUP';

export const syncFolder = (path: string): Promise<void> => REAL_DISK.syncDirectory(path);
