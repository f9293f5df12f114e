// Finds places in a log. Each search reads one block at most, and the index of the part that the block is in.
import { within } from '../../support/async/within.ts';
import { ArchiveError, DamageError } from '../../support/errors.ts';
import { PROMPT_MS } from '../archive/archive.ts';
import type { IndexEntry } from '../index/index-entry.ts';
import { LogReader } from './log-reader.ts';
import type { Log } from './log.ts';

/** Calls `inspect` with a reader at an offset. Gives `undefined` if the log no longer keeps the offset. */
export async function inspectAt<T>(
  log: Log,
  offset: number,
  inspect: (reader: LogReader) => T,
): Promise<T | undefined> {
  const reader = new LogReader(log);
  while (offset < log.end && log.keeps(offset)) {
    if (reader.seek(offset)) return inspect(reader);
    await reader.load(offset);
  }
  return undefined;
}

export function arrivalAt(log: Log, offset: number): Promise<number | undefined> {
  return inspectAt(log, offset, (reader) => reader.arrivedAt);
}

/** For statistics, which must not wait for a slow or failing archive. `read` needs the message at `offset`. */
export async function unlessArchiveIsSlow<T>(
  { index, store }: Log,
  offset: number,
  read: () => Promise<T>,
): Promise<T | undefined> {
  if (index.partAtOrAfter(offset)?.segment.isLocal !== false) return read();
  const { archive, clock } = store.context;
  if (!archive?.isPrompt) return undefined;
  return within(clock, PROMPT_MS, read()).catch((error: unknown) => {
    if (error instanceof ArchiveError) return undefined;
    throw error;
  });
}

/** Like `arrivalAt`. If the block is damaged, or the archive is slow or failing, it gives the index's time, which may be too late. */
export async function promptArrivalAt(
  log: Log,
  offset: number,
): Promise<{ time: number; isEstimate: boolean } | undefined> {
  const exact = await unlessArchiveIsSlow(log, offset, () => arrivalAt(log, offset)).catch(
    (error: unknown) => {
      if (error instanceof DamageError) return undefined;
      throw error;
    },
  );
  const time = exact ?? (log.keeps(offset) ? log.index.atOrAfter(offset)?.time : undefined);
  return time === undefined ? undefined : { time, isEstimate: exact === undefined };
}

/** The entry that `find` gives once that entry is no longer a whole part, but one of the part's blocks. */
export async function findPrecisely(
  log: Log,
  find: () => IndexEntry | undefined,
): Promise<IndexEntry | undefined> {
  for (;;) {
    log.store.tally.flush();
    const entry = find();
    const part = entry && log.index.partAtOrAfter(entry.first);
    if (part === undefined || part !== entry || !part.isIndexed) return entry;
    await log.store.sealed.loadIndex(part).catch((error: unknown) => {
      if (log.index.partAtOrAfter(part.first) === part) throw error;
    });
  }
}

/** The first offset whose message arrived at `time` or later, or the log's end. */
export async function offsetSince(log: Log, time: number): Promise<number> {
  for (let end = 0; ;) {
    const entry = await findPrecisely(log, () => ((end = log.end), log.index.since(time)));
    if (entry === undefined) return end;
    const from = log.nextKept(entry.first);
    if (from >= entry.end) return from;
    const found = await inspectAt(log, from, (reader) => {
      const to = Math.min(entry.end, reader.atHand[1]);
      let offset = from;
      while (offset < to && reader.seek(offset) && reader.arrivedAt < time) offset = log.nextKept(offset + 1);
      // A rewrite may have split the entry meanwhile.
      return offset < to || to === entry.end ? offset : undefined;
    });
    if (found !== undefined) return found;
  }
}

/** Like `offsetSince`, from the index alone. It may be too low by up to a part. */
export function roughOffsetSince(log: Log, time: number): number {
  const { end } = log;
  return log.index.since(time)?.first ?? end;
}

/** Like `offsetKeeping`, from the index alone. It may be too low by up to a part. */
export function roughOffsetKeeping({ end, index }: Log, bytes: number): number {
  let later = index.bytes;
  for (const each of index) if ((later -= each.bytes) < bytes) return each.first;
  return end;
}

/** The latest offset from which the messages take at least `bytes`, or the log's start if the log is smaller. */
export async function offsetKeeping(log: Log, bytes: number): Promise<number> {
  let [later, end] = [0, 0];
  const entry = await findPrecisely(log, () => {
    [later, end] = [log.index.bytes, log.end];
    for (const each of log.index) if ((later -= each.bytes) < bytes) return each;
    return undefined;
  });
  if (entry === undefined) return end;
  const from = log.nextKept(entry.first);
  const found = await inspectAt(log, from, (reader) => {
    const to = Math.min(entry.end, reader.atHand[1]);
    const records: [first: number, size: number][] = [];
    for (let offset = from; offset < to && reader.seek(offset);) {
      const first = reader.firstOfRecord(offset);
      records.push([first, reader.size]);
      offset = log.nextKept(first + reader.span);
    }
    return records.findLast(([, size]) => (later += size) >= bytes)?.[0] ?? from;
  });
  return Math.max(found ?? 0, log.nextKept(0));
}
