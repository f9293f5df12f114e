// Which of a log's messages go to the archive, and which of them stay local too.
import type { LocalLimits, Log } from '../log/log.ts';
import { largestSegmentBytes } from '../maintenance/plans.ts';
import type { RewrittenStore } from '../rewrite/rewrite.ts';
import type { Selection } from '../rewrite/source.ts';
import type { SealedSegment } from '../sealed/sealed-segment.ts';

/** An object has at least this share of the largest segment's size, unless a limit calls for a smaller object. */
const SMALLEST_OBJECT_SHARE = 1 / 4;
const SMALLEST_SHARE_ON_LOW_DISK = 1 / 32;
/** However low the limit on size is, it does not call for an object of fewer blocks than this. */
const FEWEST_BLOCKS = 4;

export interface ArchivePlan {
  /** Messages to rewrite into a segment of their own, for the archive. */
  selection: Selection | undefined;
  /** When the selection's first messages arrived. The oldest go first, so that a busy log starves no other log. */
  selectionTime: number;
  /** When a limit on age next calls for something. */
  nextAt: number;
}

/** Every object holds one log's messages, so that it can be deleted with them. */
export function markForArchive({ context, manifest }: RewrittenStore, segment: SealedSegment): void {
  segment.archived = { owner: context.archiveOwner, logId: segment.parts[0].logId, isVerified: false };
  manifest.hasUnsaved = true;
}

/** Marks the segments that can be uploaded as they are, and lets go of the local copies that exceed their log's limits. */
export function reviewArchiving(store: RewrittenStore): ArchivePlan {
  const plan: ArchivePlan = { selection: undefined, selectionTime: Infinity, nextAt: Infinity };
  for (const log of store.logs.values()) {
    if (log.localLimits === undefined || log.index.count === 0) continue;
    reviewUploads(store, log, log.localLimits, plan);
    reviewLocalCopies(store, log, log.localLimits, plan);
  }
  return plan;
}

/** Whether the archive has every message that the log keeps below an offset. */
export function isArchivedBelow(log: Log, offset: number): boolean {
  const { parts, sealedEnd } = log.index;
  const isArchived = parts.every(
    ({ first, segment }) => first >= offset || segment.archived?.isVerified === true,
  );
  return isArchived && log.nextKept(sealedEnd) >= offset;
}

function reviewUploads(
  store: RewrittenStore,
  log: Log,
  { maxBytes, maxAgeMs, isShortLived, offloadedBelow = 0 }: LocalLimits,
  plan: ArchivePlan,
): void {
  const { parts, runs } = log.index;
  const { clock, sizes } = store.context;
  // Half of the limit is left for what arrives during an upload.
  const mostUnarchivedBytes = Math.max(maxBytes / 2, FEWEST_BLOCKS * sizes.blockBytes);
  if (
    isShortLived &&
    log.nextKept(0) >= offloadedBelow &&
    log.index.bytes <= mostUnarchivedBytes &&
    !store.space.isLow
  ) {
    const dueAt = (parts.at(0) ?? runs.atOrAfter(0)!).time + maxAgeMs;
    if (dueAt > clock.now()) return void (plan.nextAt = Math.min(plan.nextAt, dueAt));
  }
  const share = store.space.isLow ? SMALLEST_SHARE_ON_LOW_DISK : SMALLEST_OBJECT_SHARE;
  const enoughBytes = Math.min(share * largestSegmentBytes(store), mostUnarchivedBytes);
  const first = parts.findIndex(({ segment, bytes }) => {
    if (segment.archived === undefined && segment.isOfOneLog && bytes >= enoughBytes)
      markForArchive(store, segment);
    return segment.archived === undefined;
  });
  let [end, bytes] = [first < 0 ? parts.length : first, 0];
  for (; end < parts.length && parts[end].segment.archived === undefined; end++) bytes += parts[end].bytes;
  const oldest = first < 0 ? runs.atOrAfter(0) : parts[first];
  if (oldest === undefined) return;
  const isLast = end === parts.length;
  const dueAt = oldest.time + maxAgeMs;
  const isOverLimit =
    dueAt <= clock.now() ||
    oldest.first < offloadedBelow ||
    (isLast && bytes + runs.bytes > mostUnarchivedBytes);
  if (isLast && !isOverLimit && bytes < enoughBytes) return void (plan.nextAt = Math.min(plan.nextAt, dueAt));
  if (oldest.time >= plan.selectionTime) return;
  plan.selectionTime = oldest.time;
  plan.selection = { log, from: oldest.first, to: isLast && isOverLimit ? log.end : parts[end - 1].end };
}

/** On a low disk, no local copy is worth an alarm. */
function reviewLocalCopies(
  store: RewrittenStore,
  { index }: Log,
  { maxBytes, maxAgeMs, offloadedBelow = 0 }: LocalLimits,
  plan: ArchivePlan,
): void {
  const local = index.parts.filter(({ segment }) => segment.isLocal);
  const now = store.context.clock.now();
  let localBytes = local.reduce((sum, { bytes }) => sum + bytes, index.runs.bytes);
  for (const { segment, first, bytes, time } of local) {
    if (!segment.archived?.isFound) continue;
    if (localBytes <= maxBytes && time + maxAgeMs > now && first >= offloadedBelow && !store.space.isLow)
      return void (plan.nextAt = Math.min(plan.nextAt, time + maxAgeMs));
    store.manifest.dropLocalCopy(segment);
    localBytes -= bytes;
  }
}
