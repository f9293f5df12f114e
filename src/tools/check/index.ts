import { fillOrUndo } from '../../server/backup-folder.ts';
import { lockForReading } from '../../server/data-directory.ts';
import { REAL_DISK } from '../../storage/journal/file/disk.ts';
import { checkDirectory, type CheckOptions } from './check.ts';
import type { CheckReport } from './report.ts';

export { openS3 } from '../../storage/archive/s3.ts';
export { formatReport } from './report.ts';

/** Refuses a directory that a broker is using, and keeps brokers out until the check is done. */
export async function checkOffline(directory: string, options: CheckOptions = {}): Promise<CheckReport> {
  const { salvageTo } = options;
  const unlock = lockForReading(directory);
  const check = (): Promise<CheckReport> => checkDirectory(REAL_DISK, directory, options);
  return (salvageTo === undefined ? check() : fillOrUndo(salvageTo, check)).finally(unlock);
}
