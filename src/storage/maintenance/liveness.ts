// How much of a journal, and of each sealed segment, is still needed.
import { Pacer } from '../../support/async/pacer.ts';
import type { Log } from '../log/log.ts';
import { hasBatches } from '../log/records.ts';
import type { RewrittenStore } from '../rewrite/rewrite.ts';
import { blocksOf, type Part, type SealedSegment } from '../sealed/sealed-segment.ts';

/** How far behind the end of a log a watcher may be and still see what has been acked. */
const WATCHED_BYTES = 32 << 20;
/** What visiting a log, and a part, costs, counted in runs. */
const [STEPS_PER_LOG, STEPS_PER_PART] = [10, 2];
/** The other parts that have lost messages are measured by their average size, until a later round. */
const MOST_INDEX_LOADS = 64;

/** Each array has a value for each settled block, from the table's first. */
export interface JournalLiveness {
  /** The live bytes, if no message is shared. */
  readonly most: Float64Array;
  /** The live bytes of the log that has most there. */
  readonly least: Float64Array;
  /** When the newest message of a live run arrived. */
  readonly time: Float64Array;
  readonly runs: number;
}

/** A sealed segment that has messages which some log has let go of. */
export interface DirtySegment {
  readonly segment: SealedSegment;
  /** A rewrite frees no more than about this many bytes, and writes no more than `mostLiveBytes`. */
  readonly deadBytes: number;
  readonly mostLiveBytes: number;
}

export interface Liveness extends JournalLiveness {
  readonly dirty: readonly DirtySegment[];
  readonly parts: number;
  /** Whether a later round may find less live with no further ack, as when messages were spared for a watcher. */
  readonly isProvisional: boolean;
}

/** Measures from the indexes alone, and removes from them whatever is all dead. */
export async function measureLiveness(store: RewrittenStore, sparesWatched: boolean): Promise<Liveness> {
  const { clock } = store.context;
  const pacer = new Pacer(clock);
  let isWatched = false;
  for (const log of store.logs.values()) {
    const isSpared = sparesWatched && log.watchedUntil > clock.now();
    log.sparedFrom = isSpared ? startOfWatched(log) : Infinity;
    log.index.sealedTransients?.deleteRange(0, log.start);
    isWatched ||= isSpared;
  }
  const journal = await measureJournal(store, pacer);
  for (const log of store.logs.values()) if (pacer.step(markDirtySegments(log))) await pacer.pause();
  const segments = await measureSegments(store, pacer);
  return { ...journal, ...segments, isProvisional: isWatched || segments.isProvisional };
}

function startOfWatched({ index }: Log): number {
  let bytesToEnd = index.bytes;
  for (const { first, bytes } of index) if ((bytesToEnd -= bytes) < WATCHED_BYTES) return first;
  return Infinity;
}

async function measureJournal({ blocks, logs }: RewrittenStore, pacer: Pacer): Promise<JournalLiveness> {
  const { table, settledEnd } = blocks;
  const [most, least, time] = [0, 1, 2].map(() => new Float64Array(settledEnd - table.first));
  let runs = 0;
  for (const log of logs.values()) {
    if (log.index.runs.count === 0) continue;
    let [block, inBlock] = [-1, 0];
    const steps = log.index.runs.retain((run) => {
      if (run.block >= settledEnd) return true;
      const live = log.countLive(run.first, run.first + run.count);
      if (live === 0) return false;
      const place = run.block - table.first;
      // The dead messages of a batch may have little of its size.
      const bytes = hasBatches(run.flags) ? run.bytes : (run.bytes * live) / run.count;
      inBlock = (run.block === block ? inBlock : 0) + bytes;
      block = run.block;
      most[place] += bytes;
      if (inBlock > least[place]) least[place] = inBlock;
      if (run.time > time[place]) time[place] = run.time;
      runs++;
      return true;
    });
    for (const shown of steps) if (pacer.step(shown + STEPS_PER_LOG)) await pacer.pause();
  }
  return {
    most: most.map((bytes, place) => Math.min(bytes, table.sizeOf(table.first + place))),
    least,
    time,
    runs,
  };
}

/** Looks at a log's parts until it has found all the dead messages, which mostly are at the front. Returns the work done. */
function markDirtySegments(log: Log): number {
  const { parts } = log.index;
  if (parts.length === 0) return 1;
  // Leaving out a view and a watcher only makes the search longer.
  const retained = log.retained.unacked.size(log.end);
  let dead = log.index.count - retained;
  let place = 0;
  for (; dead > 0 && place < parts.length; place++) {
    const part = parts[place];
    const deadHere = part.count - log.countLive(part.first, part.end);
    if (deadHere <= 0) continue;
    part.segment.isDirty = true;
    dead -= deadHere;
  }
  return STEPS_PER_LOG + STEPS_PER_PART * place;
}

async function measureSegments(
  store: RewrittenStore,
  pacer: Pacer,
): Promise<Omit<Liveness, keyof JournalLiveness>> {
  const { manifest, logs, sealed } = store;
  const dirty: DirtySegment[] = [];
  let [parts, loads] = [0, 0];
  for (const segment of manifest.segments) {
    parts += segment.parts.length;
    if (!segment.isDirty) continue;
    let [count, weight, largestBytes, allBytes, hasEmptyPart] = [0, 0, 0, 0, false];
    for (const part of segment.parts) {
      const log = logs.get(part.logId);
      const live = Math.min(part.count, log?.countLive(part.first, part.end) ?? 0);
      if (log === undefined) part.first = part.end;
      else if (live === 0) log.index.shrinkPart(part, part);
      else if (live !== part.liveCount) {
        // Sizes may differ widely within a part. A damaged index is reported by whoever reads the messages.
        if (!blocksOf(part) && segment.isLocal && loads++ < MOST_INDEX_LOADS)
          await sealed.loadIndex(part).catch(() => {});
        measurePart(part, log);
      }
      hasEmptyPart ||= part.first === part.end;
      if (part.first === part.end) continue;
      const bytes = Math.min(part.bytes, (part.liveBytes * live) / part.liveCount);
      count += live;
      weight += (part.weight * bytes) / part.bytes;
      allBytes += bytes;
      largestBytes = Math.max(largestBytes, bytes);
    }
    if (hasEmptyPart) manifest.dropEmptyParts(segment);
    if (count > 0 && count < segment.count) {
      // Both measures fall short where logs share messages, so a rewrite may be in vain, but hidden waste is worse.
      const deadBytes = segment.size * Math.max(0, 1 - Math.max(weight, largestBytes) / segment.weight);
      dirty.push({
        segment,
        deadBytes,
        mostLiveBytes: segment.size * Math.min(1, allBytes / segment.weight),
      });
    }
    if (pacer.step(STEPS_PER_PART * (1 + segment.parts.length))) await pacer.pause();
  }
  return { dirty, parts, isProvisional: loads > MOST_INDEX_LOADS };
}

/** Takes the dead blocks at the front out of the part, and measures the rest. Needs the part's index in memory. */
function measurePart(part: Part, log: Log): void {
  const blocks = blocksOf(part);
  if (blocks === undefined) return;
  part.liveCount = part.liveBytes = 0;
  for (const block of blocks) {
    if (block.end <= part.first) continue;
    const live = Math.min(block.count, log.countLive(block.first, block.end));
    if (live === 0 && part.liveCount === 0) log.index.shrinkPart(part, block);
    part.liveCount += live;
    part.liveBytes += (block.bytes * live) / block.count;
  }
}
