// Without the latest checkpoint, what is sealed has to be learnt from the files and objects themselves.
import { crc32 } from '@node-rs/crc32';
import type { OffsetRun } from '../../storage/index/run-page.ts';
import type { LogStore } from '../../storage/log/log-store.ts';
import type { Log } from '../../storage/log/log.ts';
import { messageSpan, messageTime, recordSize } from '../../storage/log/records.ts';
import { newPart, type Part, type PartBlock, SealedSegment } from '../../storage/sealed/sealed-segment.ts';
import { pushTo } from '../../support/collections/push-to.ts';
import type { SealedCopies } from './sealed-copies.ts';
import { type FoundBlock, isPartIndex, type SealedScan } from './sealed-scan.ts';

/** Where a message record's flags begin. The set before them differs from copy to copy. */
const FLAGS_AT = 7;

/** A log's newest sealed message, by which its original in the journal is known. */
interface SealedTail {
  readonly end: number;
  readonly time: number;
  readonly checksum: number | undefined;
}

export class RebuiltManifest {
  /** The segments that cannot stay as they are. Their parts are only ranges of offsets, and cannot be read yet. */
  readonly toRewrite = new Set<SealedSegment>();
  readonly #store: LogStore;
  readonly #candidates = new Map<number, Part[]>();
  readonly #tails = new Map<number, SealedTail>();

  private constructor(store: LogStore) {
    this.#store = store;
  }

  /** Replaces the store's manifest. From block `doubtfulBlock` on, the replay may have given too low offsets. */
  static async of(store: LogStore, copies: SealedCopies, doubtfulBlock: number): Promise<RebuiltManifest> {
    const rebuilt = new RebuiltManifest(store);
    for (const segment of await findSegments(store, copies)) {
      const found = (await copies.read(segment)).filter(({ bytes }) => bytes !== undefined);
      rebuilt.#addCandidates(segment, copies.scan(segment, found));
    }
    store.manifest.segments.clear();
    for (const { index } of store.logs.values())
      for (const part of index.parts.toReversed()) index.shrinkPart(part, part);
    for (const [id, candidates] of rebuilt.#candidates) {
      rebuilt.#choose(store.log(id), candidates);
      await rebuilt.#placeRuns(store.log(id), doubtfulBlock);
    }
    return rebuilt;
  }

  #addCandidates(segment: SealedSegment, scan: SealedScan): void {
    const byLog = scan.blocks();
    const whole = wholePartOf(segment, scan, byLog);
    if (whole === undefined) this.toRewrite.add(segment);
    else {
      const { count, weight } = whole;
      const written = { size: scan.bytes.length, checksum: crc32(scan.bytes), isOfOneLog: true };
      Object.assign(segment, written, { count, weight });
    }
    for (const [logId, blocks] of byLog) {
      // Another segment may have what a damaged stretch of this segment had.
      const stretches = new Map<number, FoundBlock[]>();
      for (const block of blocks) pushTo(stretches, block.gapsBefore, block);
      for (const stretch of stretches.values())
        pushTo(this.#candidates, logId, whole ?? newPart(segment, logId, sumOf(stretch), 0, false));
      const last = blocks.at(-1)!;
      if (last.end > (this.#tails.get(logId)?.end ?? 0))
        this.#tails.set(logId, tailOf(last, scan.recordsIn(logId, last)));
    }
  }

  /** A rewrite leaves a message in two segments for a while. Each has all that was live in its range, so either will do. */
  #choose({ index }: Log, candidates: Part[]): void {
    let reached = 0;
    for (const part of candidates.sort((a, b) => a.first - b.first || b.end - a.end)) {
      if (part.end <= reached) continue;
      if (part.first < reached) this.toRewrite.add(part.segment);
      part.first = Math.max(part.first, reached);
      reached = part.end;
      index.addPart(part);
      part.segment.parts.push(part);
      this.#store.manifest.segments.add(part.segment);
      this.#store.log(part.logId).flags |= part.flags;
    }
  }

  /** Drops the runs whose messages are sealed, and moves the runs of doubtful offsets to follow the sealed messages. */
  async #placeRuns(log: Log, doubtfulBlock: number): Promise<void> {
    const { index } = log;
    const doubtful = [...index.runs].filter(({ block }) => block >= doubtfulBlock);
    const certainEnd = doubtful.at(0)?.first ?? log.end;
    index.dropRunsBelow(Math.min(index.sealedEnd, certainEnd));
    if (index.sealedEnd <= certainEnd) return;
    const unsealed = await this.#withoutSealed(log, doubtful);
    const shift = Math.max(0, index.sealedEnd - (unsealed.at(0)?.first ?? log.end));
    index.runs.takeBelow(Infinity, 0);
    for (const run of unsealed) index.runs.insert({ ...run, first: run.first + shift });
    log.moveEnd(shift);
  }

  /** A message is sealed or dead if it is older than the newest sealed message, or precedes that message's original. */
  async #withoutSealed(log: Log, runs: readonly OffsetRun[]): Promise<OffsetRun[]> {
    const tail = this.#tails.get(log.id)!;
    let rest = { place: 0, skipped: 0, skippedBytes: 0 };
    search: for (const [place, run] of runs.entries()) {
      if (run.time < tail.time) {
        rest = { place: place + 1, skipped: 0, skippedBytes: 0 };
        continue;
      }
      const block = await this.#store.blocks.load(run.block);
      const positions = block.positionsOf(log.id);
      for (let [skipped, skippedBytes] = [0, 0]; skipped < run.count;) {
        const at = positions[run.skip + skipped];
        const record = block.bytes.subarray(at, at + recordSize(block.bytes, at));
        const isOriginal = checksumOf(record) === tail.checksum;
        skipped += messageSpan(record, 0);
        skippedBytes += record.length;
        if (isOriginal || messageTime(record, 0) < tail.time) rest = { place, skipped, skippedBytes };
        if (isOriginal || messageTime(record, 0) > tail.time) break search;
      }
    }
    return runs
      .slice(rest.place)
      .map((run, place) => (place === 0 ? withoutFirst(run, rest.skipped, rest.skippedBytes) : run))
      .filter(({ count }) => count > 0);
  }
}

function withoutFirst(run: OffsetRun, count: number, bytes: number): OffsetRun {
  const rest = { first: run.first + count, count: run.count - count, skip: run.skip + count };
  return { ...run, ...rest, bytes: run.bytes - bytes };
}

/** The files, the directory's own objects, and the objects of other owners that an earlier manifest names. */
async function findSegments({ manifest }: LogStore, copies: SealedCopies): Promise<Iterable<SealedSegment>> {
  const segments = new Map<string, SealedSegment>();
  const named = copies.hasArchive
    ? [...manifest.segments].filter(({ archived }) => archived?.isVerified)
    : [];
  for (const name of copies.localNames) segments.set(name, new SealedSegment(0, name));
  for (const { name, size, archived } of [...named, ...(await copies.listArchived())]) {
    const isLocal = copies.localNames.has(name);
    segments.set(name, Object.assign(new SealedSegment(0, name), { size, archived, isLocal }));
  }
  return segments.values();
}

/** The only part of a whole segment with no holes. Most of an archive is such segments, and must stay in the archive. */
function wholePartOf(
  segment: SealedSegment,
  { chunks, gaps }: SealedScan,
  byLog: ReadonlyMap<number, FoundBlock[]>,
): Part | undefined {
  if (byLog.size !== 1 || gaps.length > 0) return undefined;
  const [[logId, blocks]] = byLog;
  const [sum, last] = [sumOf(blocks), chunks.at(-1)!];
  if (sum.count < sum.end - sum.first || isPartIndex(last) !== blocks.length > 1) return undefined;
  const place = { position: last.from, size: last.bytes.length };
  return newPart(segment, logId, { ...sum, ...place }, sum.bytes, isPartIndex(last));
}

function sumOf(blocks: readonly PartBlock[]): PartBlock {
  return blocks.reduce((sum, { end, count, bytes, flags, time }) => ({
    ...sum,
    end,
    count: sum.count + count,
    bytes: sum.bytes + bytes,
    flags: sum.flags | flags,
    time: Math.max(sum.time, time),
  }));
}

function tailOf({ end, time }: PartBlock, records: readonly Buffer[]): SealedTail {
  const checksum = checksumOf(records.at(-1)!);
  // Messages that are all alike cannot be told from their copies, and had better come twice than not at all.
  const isUnique = records.filter((record) => checksumOf(record) === checksum).length === 1;
  return { end, time, checksum: isUnique ? checksum : undefined };
}

const checksumOf = (record: Buffer): number => crc32(record.subarray(FLAGS_AT));
