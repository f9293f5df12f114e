import type { Log } from '../log/log.ts';

/** Where a log's stored bytes are. Bytes that are both local and archived count as both. */
export interface ArchiveUsage {
  localBytes: number;
  archivedBytes: number;
  /** Chosen for upload, and not yet verified. */
  waitingBytes: number;
  /** Since when the longest of those bytes have waited, in this run. */
  waitingSince: number;
  /** Archived by the broker that this broker is a copy of. */
  borrowedBytes: number;
}

export function archiveUsageOf({ index, store }: Log): ArchiveUsage {
  const { archive, archiveOwner } = store.context;
  const usage = {
    localBytes: index.bytes,
    archivedBytes: 0,
    waitingBytes: 0,
    waitingSince: Infinity,
    borrowedBytes: 0,
  };
  for (const { segment, bytes } of index.parts) {
    const { archived, isLocal } = segment;
    if (archived === undefined) continue;
    if (!isLocal) usage.localBytes -= bytes;
    if (archived.isVerified) usage.archivedBytes += bytes;
    else {
      usage.waitingBytes += bytes;
      usage.waitingSince = Math.min(usage.waitingSince, archived.waitingSince ?? Infinity);
    }
    if (archive !== undefined && archived.owner !== archiveOwner) usage.borrowedBytes += bytes;
  }
  return usage;
}
