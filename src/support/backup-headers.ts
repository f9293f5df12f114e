/** The headers that come with a backup's tar stream. Each gives a number of bytes. */
export const BACKUP_HEADERS = {
  sent: 'x-keyway-backup-bytes',
  reused: 'x-keyway-backup-reused-bytes',
  archived: 'x-keyway-backup-archived-bytes',
} as const;
