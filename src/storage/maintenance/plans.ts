// What is worth rewriting. Each function only selects, from the liveness that has just been measured.
import type { Log } from '../log/log.ts';
import type { RewrittenStore } from '../rewrite/rewrite.ts';
import type { Selection } from '../rewrite/source.ts';
import type { Part, SealedSegment } from '../sealed/sealed-segment.ts';
import type { DirtySegment, Liveness } from './liveness.ts';

/** The share of the reserve that dead bytes may take while the reserve is in use. */
const TOLERATED_SHARE_OF_RESERVE = 1 / 16;
/** A block is scattered if no log has more than this share of it, and then turns cold this much sooner. */
const [SCATTERED_SHARE, SCATTERED_AGE_SHARE] = [1 / 8, 1 / 10];
/** Fewer scattered runs than this share of `mostRuns` are cheap to read where they are. */
const FEW_RUNS_SHARE = 1 / 64;
/** A segment is rewritten only if this share of it is dead. */
const SMALLEST_DEAD_SHARE = 1 / 16;
/** How many segments, or parts of one log, are merged into one. */
const MERGE_WIDTH = 16;
const MOST_SMALL_SEGMENTS = 4 * MERGE_WIDTH;
/** A merge leaves room in its segment for the framing and the indexes. */
const MERGED_SHARE_OF_SEGMENT = 7 / 8;
/** A part whose weight is at least this share of its bytes shares few of its messages. */
const UNSHARED_WEIGHT = 3 / 4;

/** Rewriting a segment takes as much room as is live in it, which the reserve must have. */
export function largestSegmentBytes({ context, space }: RewrittenStore): number {
  return Math.min(context.sizes.sealedBytes, space.reserveBytes / 2 || Infinity);
}

function toleratedWaste({ context, space }: RewrittenStore, liveBytes: number): number {
  if (!space.isLow) return Math.max(liveBytes, context.sizes.toleratedWasteBytes);
  const whenLow = Math.max(liveBytes / 8, context.sizes.smallestTrimBytes);
  return space.isInReserve ? Math.min(whenLow, TOLERATED_SHARE_OF_RESERVE * space.reserveBytes) : whenLow;
}

/** The runs in the blocks below `endBlock`. */
export function selectJournal(logs: Iterable<Log>, endBlock: number): Selection[] {
  const selections: Selection[] = [];
  for (const log of logs) {
    const to = log.index.runs.count === 0 ? 0 : log.index.runs.endBelowBlock(endBlock);
    if (to > 0) selections.push({ log, from: log.index.sealedEnd, to });
  }
  return selections;
}

/** The block below which the journal should be sealed to free the dead bytes behind its live messages. */
export function findWaste(
  store: RewrittenStore,
  { most, least }: Liveness,
  overheadBytes: number,
): number | undefined {
  const { table } = store.blocks;
  // Whether messages are shared cannot be told from the indexes. On a low disk, any doubt is worth a rewrite.
  const live = store.space.isLow ? least : most;
  let place = live.findIndex((bytes) => bytes > 0);
  if (place < 0) return undefined;
  const liveBytes = live.reduce((sum, bytes) => sum + bytes, 0);
  const tolerated = overheadBytes + toleratedWaste(store, liveBytes);
  let waste = table.sizeBetween(table.first + place, table.first + live.length) - liveBytes;
  if (waste <= tolerated) return undefined;
  for (; waste > tolerated / 2; place++) waste -= table.sizeOf(table.first + place) - live[place];
  return table.first + place;
}

/** The block below which the journal is cold and should be sealed, or else the time at which to look again. */
export function findCold(
  { blocks, context }: RewrittenStore,
  liveness: Liveness,
): { endBlock?: number; nextAt: number } {
  const { coldAfterMs, mostRuns, regroupBytes } = context.sizes;
  const { most, least, time, runs } = liveness;
  const { table } = blocks;
  if (runs > mostRuns) return { endBlock: table.first + most.length, nextAt: Infinity };
  const liveBytes = most.reduce((sum, bytes) => sum + bytes, 0);
  const hasManyRuns = runs > FEW_RUNS_SHARE * mostRuns;
  if (liveBytes < regroupBytes && !hasManyRuns) return { nextAt: Infinity };
  const now = context.clock.now();
  let [place, coldBytes, nextAt] = [0, 0, Infinity];
  for (; place < most.length && nextAt === Infinity; place++) {
    const isScattered = least[place] <= SCATTERED_SHARE * table.sizeOf(table.first + place);
    const coldAt = time[place] + coldAfterMs * (isScattered ? SCATTERED_AGE_SHARE : 1);
    if (coldAt > now) nextAt = coldAt;
    else coldBytes += most[place];
  }
  if (nextAt === Infinity) return { endBlock: table.first + place, nextAt };
  return coldBytes >= regroupBytes ? { endBlock: table.first + place - 1, nextAt } : { nextAt };
}

/** The local segments to rewrite, deadest first, if the dead bytes in all are too many. An archived segment waits to die whole. */
export function findWasteful(store: RewrittenStore, dirty: readonly DirtySegment[]): DirtySegment[] {
  const local = dirty.filter(({ segment }) => segment.archived === undefined);
  const waste = local.reduce((sum, { deadBytes }) => sum + deadBytes, 0);
  const allBytes = localSegmentsOf(store).reduce((sum, { size }) => sum + size, 0);
  if (waste <= toleratedWaste(store, allBytes - waste)) return [];
  const shareOf = ({ deadBytes, segment }: DirtySegment): number => deadBytes / segment.size;
  return local.filter((each) => shareOf(each) >= SMALLEST_DEAD_SHARE).sort((a, b) => shareOf(b) - shareOf(a));
}

/** For each log, its first sequence of neighbouring parts that are all in these segments. */
export function selectSegments({ logs }: RewrittenStore, segments: readonly SealedSegment[]): Selection[] {
  const chosen = new Set(segments);
  const firstParts = new Map<number, Part>();
  for (const part of segments.flatMap(({ parts }) => parts))
    if (part.first < (firstParts.get(part.logId)?.first ?? Infinity)) firstParts.set(part.logId, part);
  return Array.from(firstParts.values()).flatMap((part) => {
    const log = logs.get(part.logId);
    return log === undefined
      ? []
      : select(
          log,
          partsFrom(log, part, Infinity, ({ segment }) => chosen.has(segment)),
        );
  });
}

/** A trickle of lasting messages among passing traffic leaves many small files. The smallest neighbours are merged. */
export function planSegmentMerge(store: RewrittenStore): Selection[] | undefined {
  const segments = localSegmentsOf(store);
  const largest = largestSegmentBytes(store);
  if (segments.filter(({ size }) => size < largest / MERGE_WIDTH).length <= MOST_SMALL_SEGMENTS)
    return undefined;
  segments.sort((a, b) => a.order - b.order);
  const windows = segments.slice(MERGE_WIDTH - 1).map((_, first) => {
    const chosen = segments.slice(first, first + MERGE_WIDTH);
    return { chosen, bytes: chosen.reduce((sum, { size }) => sum + size, 0) };
  });
  const smallest = windows.filter(({ bytes }) => bytes < largest / 2).sort((a, b) => a.bytes - b.bytes);
  for (const { chosen } of smallest.slice(0, MERGE_WIDTH)) {
    const selections = selectSegments(store, chosen);
    const ends = new Map(selections.map(({ log, to }) => [log.id, to]));
    const emptied = chosen.filter(({ parts }) =>
      parts.every(({ logId, end }) => end <= (ends.get(logId) ?? end)),
    );
    if (emptied.length > 1) return selections;
  }
  return undefined;
}

/**
 * Thousands of logs leave a small part each in every segment. Starting from a segment with many parts, each of its logs
 * has that part merged with the like parts after it. Each list of selections fills about one new segment.
 */
export function planPartMerge(store: RewrittenStore): Selection[][] {
  const seeds = localSegmentsOf(store).filter(({ parts }) => parts.length > 1);
  for (const seed of seeds.sort((a, b) => widthOf(b) - widthOf(a) || a.order - b.order)) {
    const stride = Math.ceil(seed.parts.length / MERGE_WIDTH);
    const sample = seed.parts.filter((_, place) => place % stride === 0);
    const merged = sample.flatMap((part) => mergeFrom(store, part)?.parts ?? []);
    if (2 * merged.length <= MERGE_WIDTH * sample.length) continue;
    const plans: Selection[][] = [];
    let roomBytes = 0;
    for (const { log, parts } of seed.parts.flatMap((part) => mergeFrom(store, part) ?? [])) {
      const bytes = parts.reduce((sum, part) => sum + part.bytes, 0);
      if (bytes > roomBytes) {
        plans.push([]);
        roomBytes = MERGED_SHARE_OF_SEGMENT * largestSegmentBytes(store);
      }
      roomBytes -= bytes;
      plans.at(-1)!.push(select(log, parts));
    }
    return plans;
  }
  return [];
}

/** A part that shares many of its messages is left alone, since its log's new segment would need its own copies. */
function mergeFrom({ logs }: RewrittenStore, first: Part): { log: Log; parts: Part[] } | undefined {
  const log = logs.get(first.logId);
  const isLike = ({ segment, bytes, weight }: Part): boolean =>
    segment.archived === undefined &&
    widthOf(segment) >= widthOf(first.segment) - 1 &&
    weight >= UNSHARED_WEIGHT * bytes;
  if (log === undefined || log.isReadMerged || !isLike(first)) return undefined;
  return { log, parts: partsFrom(log, first, MERGE_WIDTH, isLike) };
}

/** Segments that have been merged equally often have about the same number of parts. */
function widthOf({ parts }: SealedSegment): number {
  return Math.round(Math.log2(parts.length));
}

/** A part, and the parts after it for as long as `isLike` accepts them. */
function partsFrom({ index }: Log, part: Part, most: number, isLike: (part: Part) => boolean): Part[] {
  const first = index.placeOf(part.first);
  let end = first + 1;
  while (end < index.parts.length && end - first < most && isLike(index.parts[end])) end++;
  return index.parts.slice(first, end);
}

function select(log: Log, parts: readonly Part[]): Selection {
  return { log, from: parts[0].first, to: parts.at(-1)!.end };
}

function localSegmentsOf({ manifest }: RewrittenStore): SealedSegment[] {
  return [...manifest.segments].filter(({ archived }) => archived === undefined);
}
