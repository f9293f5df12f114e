import type { Message } from '../../message/message.ts';
import { Throttle } from '../../storage/back-pressure.ts';
import type { StorageContext } from '../../storage/context.ts';
import { LOOK_FOR_ROOM_EVERY_MS } from '../../storage/disk-space.ts';
import type { Log } from '../../storage/log/log.ts';
import { Deferred } from '../../support/async/deferred.ts';
import { Pacer } from '../../support/async/pacer.ts';
import { pause } from '../../support/async/within.ts';
import { RefusedError } from '../../support/errors.ts';
import { CONGESTION_PAUSE_MS } from '../time-slice.ts';
import { MessageReader } from './message-reader.ts';

const PATIENCE_FOR_ROOM_MS = 30_000;

/**
 * Visits a log's kept messages from an offset on, oldest first, until `visit` returns false or the log's end at the
 * time of the call is reached. Browsing changes nothing, and yields to other work. A message is valid only during its
 * visit. Acked messages that arrived at `ackedSince` or later are visited too, unless storage has reclaimed them.
 */
export function browse(
  log: Log,
  from: number,
  visit: (message: Message, offset: number) => boolean,
  ackedSince = Infinity,
): Promise<void> {
  return browseMerged([{ log, from, end: log.end }], visit, ackedSince);
}

/** Some of the offsets that a log keeps. */
export interface Offsets {
  /** The lowest of the offsets that is not below `from`. */
  next(from: number): number;
}

/** Like `browse`, for those of `offsets` that lie below `end`. */
export function browseAmong(
  log: Log,
  offsets: Offsets,
  from: number,
  end: number,
  visit: (message: Message, offset: number) => boolean,
): Promise<void> {
  return browseMerged([{ log, offsets, from, end }], visit);
}

/** Like `browseAmong`, for all that the log keeps, with the messages that only its compacted view keeps. */
export function browseKept(
  log: Log,
  from: number,
  end: number,
  visit: (message: Message, offset: number) => boolean,
): Promise<void> {
  return browseAmong(log, { next: (offset) => log.nextKept(offset) }, from, end, visit);
}

/** The offsets of a log that are yet to be shown. */
interface BrowseRange {
  readonly log: Log;
  /** By default, the offsets that the log retains. */
  readonly offsets?: Offsets;
  from: number;
  readonly end: number;
}

/** Like `browse`, for one or more logs of a journal in the order of arrival. It moves each range's `from` on. */
export async function browseMerged<Range extends BrowseRange>(
  ranges: readonly Range[],
  visit: (message: Message, offset: number, range: Range) => boolean,
  ackedSince = Infinity,
): Promise<void> {
  let loaded = new Deferred();
  const listener = {
    onLoaded: () => loaded.resolve(),
    onReadError: (error: unknown) => loaded.reject(error),
  };
  const heads = ranges.map((range) => ({ range, reader: new MessageReader(range.log, listener), offset: 0 }));
  const { context } = ranges[0].log.store;
  const [pacer, throttle] = [new Pacer(context.clock), new Throttle(context)];
  // `isCopier`: the visitor has written a copy at some time. `hasCopied`: it has done so since the last pause.
  let [isCopier, hasCopied] = [false, false];
  for (let head; (head = earliest(heads, ackedSince)) !== undefined;) {
    const { range, message, offset } = head;
    const { log } = range;
    if (message === undefined) {
      await loaded.promise;
      loaded = new Deferred();
      continue;
    }
    if (isCopier && !context.hasRoomForCopies) {
      await waitForRoom(context);
      continue;
    }
    const isShown =
      range.offsets !== undefined || message.arrivedAt >= ackedSince || log.retained.unacked.has(offset);
    const { unsyncedBytes } = context;
    const outer = throttle.enter();
    try {
      if (isShown && !visit(message, offset, range)) return;
    } finally {
      throttle.leave(outer);
    }
    hasCopied ||= context.unsyncedBytes > unsyncedBytes;
    isCopier ||= hasCopied;
    range.from = offset + 1;
    if (!pacer.step(8 + (message.bodySize >>> 8))) continue;
    // A visitor that writes copies must wait for the disk, as a publisher does.
    if (hasCopied && throttle.mustWait) await log.store.synced();
    while (hasCopied && throttle.mustWait) await pause(context.clock, CONGESTION_PAUSE_MS);
    await pacer.pause();
    hasCopied = false;
  }
}

interface Head<Range> {
  readonly range: Range;
  readonly reader: MessageReader;
  offset: number;
  message?: Message | undefined;
}

/** The head whose next message arrived first, or else a head without a message, which is being loaded. */
function earliest<Range extends BrowseRange>(
  heads: Head<Range>[],
  ackedSince: number,
): Head<Range> | undefined {
  let first: Head<Range> | undefined;
  for (const head of heads) {
    const { log, offsets, from, end } = head.range;
    head.offset = offsets?.next(from) ?? nextShown(log, from, ackedSince);
    if (head.offset >= end || log.isDropped) continue;
    head.message = head.reader.read(head.offset);
    if (head.message === undefined) return head;
    if (first === undefined || head.reader.isBefore(first.reader)) first = head;
  }
  return first;
}

/** Waiting can help, because compaction may free the originals of the copies made so far. */
async function waitForRoom(context: StorageContext): Promise<void> {
  const { clock } = context;
  for (const deadline = clock.now() + PATIENCE_FOR_ROOM_MS; !context.hasRoomForCopies;) {
    if (clock.now() >= deadline)
      throw new RefusedError(
        'unavailable',
        'the node is low on disk, so the remaining messages stay where they are',
      );
    await pause(clock, LOOK_FOR_ROOM_EVERY_MS);
  }
}

/** An acked message is known to be there only if its entry in the index has no holes. */
function nextShown({ retained, index }: Log, from: number, ackedSince: number): number {
  const kept = retained.unacked.next(from);
  const recent = kept === from ? undefined : index.since(ackedSince);
  let entry = recent && index.atOrAfter(Math.max(from, recent.first));
  while (entry !== undefined && entry.first < kept && entry.count < entry.end - entry.first)
    entry = index.atOrAfter(entry.end);
  return entry === undefined ? kept : Math.min(kept, Math.max(from, entry.first));
}
