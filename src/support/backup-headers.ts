/** The headers that come with a backup's tar stream. All but the last give a number of bytes. */
export const BACKUP_HEADERS = {
  sent: 'x-keyway-backup-bytes',
  reused: 'x-keyway-backup-reused-bytes',
  archived: 'x-keyway-backup-archived-bytes',
  missingNodes: 'x-keyway-backup-missing-nodes',
} as const;
