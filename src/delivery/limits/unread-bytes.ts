import { LogReader } from '../../storage/log/log-reader.ts';
import type { Log } from '../../storage/log/log.ts';
import { blocksOf } from '../../storage/sealed/sealed-segment.ts';

/**
 * Returns a function that gives the stored size of a stream's messages from an offset on, cheaply enough to be called for
 * each message that is appended. If the offset's block is not in memory, its whole entry in the index counts.
 */
export function unreadBytesOf(log: Log): (offset: number) => number {
  // The bytes below an offset stay the same until storage reclaims more of the log.
  let known = { offset: 0, reclaimed: 0, bytesBelow: 0 };
  const forget = (): unknown => (known.offset = -1);
  return (offset) => {
    const reclaimed = log.end - log.index.count;
    if (offset !== known.offset || reclaimed !== known.reclaimed) {
      known = { offset, reclaimed, bytesBelow: measureBelow(log, offset) };
      // A whole sealed part is too coarse a measure to keep.
      const part = log.index.partAtOrAfter(offset);
      if (part !== undefined && blocksOf(part) === undefined)
        log.store.sealed.loadIndex(part).then(forget, () => {});
    }
    return log.index.bytes - known.bytesBelow;
  };
}

function measureBelow(log: Log, offset: number): number {
  const reader = new LogReader(log);
  let bytes = 0;
  for (const entry of log.index) {
    if (entry.end <= offset) {
      bytes += entry.bytes;
      continue;
    }
    if (entry.count < entry.end - entry.first) break;
    for (
      let at = entry.first;
      at < offset && reader.seek(at) && at + reader.span <= offset;
      at += reader.span
    )
      bytes += reader.size;
    break;
  }
  return bytes;
}
