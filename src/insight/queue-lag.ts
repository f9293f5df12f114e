// Measures a queue's lag, cheaply enough to be done for every queue.
import type { Queue } from '../broker/queues/queue.ts';
import { StreamQueue } from '../broker/queues/stream-queue.ts';
import { MessageReader, type ReadListener } from '../delivery/reading/message-reader.ts';
import { MessageProperty } from '../message/message.ts';
import { LogReader } from '../storage/log/log-reader.ts';
import { inspectAt, unlessArchiveIsSlow } from '../storage/log/log-search.ts';
import type { Log } from '../storage/log/log.ts';
import { getU64 } from '../support/bytes/bytes.ts';

/** How many messages a queue's consumers, or a stream's slowest reader, have yet to ack, and the oldest's age. */
export interface QueueLag {
  readonly lag: number;
  readonly lagSeconds: number;
  /** The age is the index's, which may be too low, because the oldest message has not been read. */
  readonly isEstimate?: true | undefined;
  /** The oldest message's own `timestamp`, in seconds. Null if there is none, and absent until the message has been read. */
  readonly headTimestamp?: number | null | undefined;
  /** Present if an estimate may yet be improved. It reads the oldest message from disk. */
  readonly refine?: () => Promise<unknown>;
}

const CAUGHT_UP: QueueLag = { lag: 0, lagSeconds: 0, headTimestamp: null };
const UNHEEDED: ReadListener = { onLoaded: () => {}, onReadError: () => {} };

/** The oldest unacked message of each log, when it was last looked at. */
const oldestOf = new WeakMap<
  Log,
  { readonly offset: number; readonly arrivedAt: number } & Pick<QueueLag, 'headTimestamp' | 'isEstimate'>
>();

export function measureQueueLag(queue: Queue, now: number): QueueLag {
  // Only the node that has the log reports a lag.
  if (!queue.isHere) return CAUGHT_UP;
  const { log } = queue;
  const { end } = log;
  // A caller that has yielded may hold a queue that was deleted meanwhile, and whose messages have been freed.
  if (log.start >= end || log.isDropped) return CAUGHT_UP;
  let [lag, offset] = [0, end];
  const cursors =
    queue instanceof StreamQueue
      ? queue.stream.cursors.concat(queue.storedOffsets.slowest ?? [])
      : [log.retained];
  for (const { unacked } of cursors) {
    lag = Math.max(lag, unacked.size(end));
    offset = Math.min(offset, unacked.first());
  }
  if (lag === 0) return CAUGHT_UP;
  const since = (time = now): number => Math.max(0, now - time) / 1000;
  const remember = ({ arrivedAt }: LogReader): unknown =>
    oldestOf.set(log, {
      offset,
      arrivedAt,
      headTimestamp: queue.type === 'stream' ? undefined : timestampAt(log, offset),
    });
  if (oldestOf.get(log)?.offset !== offset) {
    const reader = new LogReader(log);
    if (log.retained.unacked.has(offset) && reader.seek(offset)) remember(reader);
    else {
      const arrivedAt = log.index.atOrAfter(offset)?.time ?? now;
      // An unreadable message is reported when it is consumed. Here its estimated age is kept.
      const giveUp = (): unknown => oldestOf.set(log, { offset, arrivedAt, isEstimate: true });
      const refine = (): Promise<unknown> =>
        unlessArchiveIsSlow(log, offset, () => inspectAt(log, offset, remember)).catch(giveUp);
      return { lag, lagSeconds: since(arrivedAt), isEstimate: true, refine };
    }
  }
  const { arrivedAt, headTimestamp, isEstimate } = oldestOf.get(log)!;
  return { lag, lagSeconds: since(arrivedAt), headTimestamp, isEstimate };
}

/** The message must be in memory. */
function timestampAt(log: Log, offset: number): number | null | undefined {
  try {
    const message = new MessageReader(log, UNHEEDED).read(offset);
    const bytes = message?.property(MessageProperty.timestamp);
    return message && (bytes === undefined ? null : getU64(bytes, 0));
  } catch {
    // An unreadable message is reported when it is consumed.
    return undefined;
  }
}
