// A backup is named by a folder's path, or by the URL of a prefix in an object store.
import type { ObjectBackup } from '../../../server/object-backup.ts';
import { UsageError } from '../../../support/errors.ts';
import { SILENT } from '../../../support/logger.ts';

export interface PlaceOptions {
  readonly archiveEndpoint?: string;
}

export const ENDPOINT_OPTION = {
  '--archive-endpoint <url>':
    "for s3://, the URL of an object store that is not AWS's (default: KEYWAY_ARCHIVE_ENDPOINT)",
};

/** Throws for options that a folder has no use for. */
export function isInObjectStore(place: string, { archiveEndpoint }: PlaceOptions): boolean {
  if (/^[a-z\d]+:\/\//i.test(place)) return true;
  if (archiveEndpoint !== undefined)
    throw new UsageError('--archive-endpoint needs a backup at s3://BUCKET/PREFIX');
  return false;
}

export async function withObjectBackup<Result>(
  url: string,
  { archiveEndpoint }: PlaceOptions,
  use: (backup: ObjectBackup) => Promise<Result>,
): Promise<Result> {
  const [{ readOwnSettings }, { ObjectBackup, openS3 }, { SystemClock }] = await Promise.all([
    import('../configuration.ts'),
    import('../../../server/object-backup.ts'),
    import('../../../server/system-clock.ts'),
  ]);
  const settings = readOwnSettings({ archive: url, archiveEndpoint }, process.env);
  const objects = await openS3(settings.archive!, settings.archiveEndpoint);
  return use(new ObjectBackup(objects, new SystemClock(SILENT))).finally(() => objects.close());
}
