// Storage shrunk until kilobytes reach checkpoints, new segments and compaction.
import { FileVolume } from '../../src/storage/journal/file/file-volume.ts';
import { SILENT } from '../../src/support/logger.ts';

export const SMALL_SIZES = {
  blockBytes: 1024,
  cacheBytes: 4096,
  checkpointEveryBytes: 8192,
  smallestTrimBytes: 1024,
  toleratedWasteBytes: 4096,
  regroupBytes: 4096,
  sealedBytes: 8192,
  coldAfterMs: 3000,
  mostRuns: 64,
  mostParts: 16,
  keyTableBytes: 512,
  unsyncedLimitBytes: 16_384,
};

export const smallVolume = (disk, logger = SILENT) => new FileVolume(disk.mount(), '/', logger, 2048);
