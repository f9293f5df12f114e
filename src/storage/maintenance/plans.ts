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

/** The deadest local segment, if the dead bytes in all are too many. An archived segment waits to die whole. */
export function findDeadest(
  store: RewrittenStore,
  dirty: readonly DirtySegment[],
  spareBytes: number,
): SealedSegment | undefined {
  const local = dirty.filter(({ segment }) => segment.archived === undefined);
  const waste = local.reduce((sum, { deadBytes }) => sum + deadBytes, 0);
  const allBytes = localSegmentsOf(store).reduce((sum, { size }) => sum + size, 0);
  if (waste <= toleratedWaste(store, allBytes - waste)) return undefined;
  const shareOf = ({ deadBytes, segment }: DirtySegment): number => deadBytes / segment.size;
  return local
    .filter((each) => shareOf(each) >= SMALLEST_DEAD_SHARE && each.segment.size - each.deadBytes < spareBytes)
    .sort((a, b) => shareOf(b) - shareOf(a))
    .at(0)?.segment;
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
  let [best, leastBytes, bytes] = [-1, largest / 2, 0];
  segments.forEach(({ size }, place) => {
    bytes += size - (place < MERGE_WIDTH ? 0 : segments[place - MERGE_WIDTH].size);
    if (place >= MERGE_WIDTH - 1 && bytes < leastBytes) [best, leastBytes] = [place + 1 - MERGE_WIDTH, bytes];
  });
  if (best < 0) return undefined;
  const chosen = segments.slice(best, best + MERGE_WIDTH);
  const selections = selectSegments(store, chosen);
  const ends = new Map(selections.map(({ log, to }) => [log.id, to]));
  const emptied = chosen.filter(({ parts }) =>
    parts.every(({ logId, end }) => end <= (ends.get(logId) ?? end)),
  );
  return emptied.length > 1 ? selections : undefined;
}

/**
 * Thousands of logs leave a small part each in every segment. Starting from a segment with many parts, each of its logs
 * has that part merged with the like parts after it. Each list of selections fills about one new segment.
 */
export function planPartMerge(store: RewrittenStore): Selection[][] {
  const largest = largestSegmentBytes(store);
  const seeds = localSegmentsOf(store).filter(({ parts }) => parts.length > 1);
  const widthOf = ({ parts }: SealedSegment): number => Math.round(Math.log2(parts.length));
  for (const seed of seeds.sort((a, b) => widthOf(b) - widthOf(a) || a.order - b.order)) {
    const mergeOf = (part: Part): { log: Log; parts: Part[] }[] => {
      const log = store.logs.get(part.logId);
      const isLike = ({ segment }: Part): boolean =>
        segment.archived === undefined && widthOf(segment) >= widthOf(seed) - 1;
      return log === undefined || log.isReadMerged
        ? []
        : [{ log, parts: partsFrom(log, part, MERGE_WIDTH, isLike) }];
    };
    const stride = Math.ceil(seed.parts.length / MERGE_WIDTH);
    const sample = seed.parts.filter((_, place) => place % stride === 0).flatMap(mergeOf);
    if (2 * sample.flatMap(({ parts }) => parts).length <= MERGE_WIDTH * sample.length) continue;
    const plans: Selection[][] = [];
    let bytes = Infinity;
    for (const { log, parts } of seed.parts.flatMap(mergeOf)) {
      const weight = parts.reduce((sum, part) => sum + part.weight, 0);
      if ((bytes += weight) > (7 / 8) * largest) [plans[plans.length], bytes] = [[], weight];
      plans.at(-1)!.push(select(log, parts));
    }
    return plans;
  }
  return [];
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
