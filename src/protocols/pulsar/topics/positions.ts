// Message ids and places in a log. An id's ledger is its log, and its entry is the offset at which the entry begins.
import type Long from 'long';
import { browseAmong, browseKept } from '../../../delivery/reading/browse.ts';
import { inspectAt, offsetSince } from '../../../storage/log/log-search.ts';
import type { Log } from '../../../storage/log/log.ts';
import { bisect } from '../../../support/async/bisect.ts';
import type { OpenEndedSet } from '../../../support/collections/open-ended-set.ts';
import { firstUnacked } from '../format/ack-sets.ts';
import { PULSAR_FORMAT } from '../format/format.ts';
import { PulsarMessage } from '../format/pulsar-message.ts';

/** How many messages are read in order when looking for a publish time, since producers' clocks differ. */
const LONGEST_SCAN = 100_000;

/** An id as a client names it. */
interface GivenId {
  readonly ledger: Long;
  readonly entry: Long;
}

/** Where in a stream an id can point. */
type IdPosition = 'first' | 'next' | { readonly offset: number };

interface LastId {
  readonly ledger: number;
  readonly entry: number;
  readonly partition: number | undefined;
  readonly batchIndex?: number;
}

/** The ledger of a message that is sent apart from its batch, when its offset is the id of that batch or of a part. */
export const apartLedgerOf = (log: Log): number => log.id + 2 ** 48;

export function positionOf(log: Log, { ledger, entry }: GivenId): IdPosition {
  if (ledger.lessThan(log.id)) return 'first';
  if (ledger.greaterThan(log.id) && !ledger.equals(apartLedgerOf(log))) return 'next';
  return { offset: Math.min(entry.toNumber(), log.end) };
}

/** A seek names a place inside a batch by an ack set. An encrypted batch has no places inside, and comes whole. */
export async function positionInBatch(log: Log, id: GivenId, ackSet: readonly Long[]): Promise<IdPosition> {
  const position = positionOf(log, id);
  const index = firstUnacked(ackSet);
  if (index === 0 || typeof position === 'string') return position;
  const entry = id.entry.toNumber();
  const end = await endOfEntry(log, entry);
  return end === undefined || entry + index < end ? { offset: Math.min(entry + index, log.end) } : position;
}

/**
 * The place of the message with that index in an entry, or of the whole entry for an index of -1. With `isExcluded`,
 * the place just after. An encrypted batch has no places inside, and comes whole unless the whole batch is excluded.
 */
export async function positionOfMessage(
  log: Log,
  id: GivenId,
  index: number,
  isExcluded: boolean,
): Promise<IdPosition> {
  const position = positionOf(log, id);
  if (typeof position === 'string') return position;
  const isApart = id.ledger.equals(apartLedgerOf(log));
  let offset = id.entry.toNumber();
  await browseKept(log, Math.max(0, offset), log.end, (message, at) => {
    // Compaction may have removed the first messages of the entry.
    const isWholeEntry = !isApart && message instanceof PulsarMessage && at - message.index === offset;
    if (at !== offset && !isWholeEntry) return false;
    const [count, span] = isWholeEntry ? [message.count, message.span] : [1, 1];
    const passed = index < 0 ? (isExcluded ? count : 0) : index + Number(isExcluded);
    if (passed >= count) offset += span;
    else if (span > 1) offset += passed;
    return false;
  });
  return { offset: Math.min(offset, log.end) };
}

/** The offset after an entry, if the log still has the entry. An id inside a batch, or in another protocol's batch, names one message. */
export function endOfEntry(log: Log, entry: number): Promise<number | undefined> {
  return inspectAt(log, entry, (reader) => {
    const isWhole = reader.bytes[reader.start] === PULSAR_FORMAT.id && reader.firstOfRecord(entry) === entry;
    return entry + (isWhole ? reader.span : 1);
  });
}

/** Whether the log has this offset in a batch whose messages each have an offset. */
export async function isInOpenBatch(log: Log, offset: number): Promise<boolean> {
  return (await inspectAt(log, offset, ({ span }) => span > 1)) === true;
}

/**
 * Whether an id names a message that was split out of the batch at `start`. A client that starts from such an id
 * discards lower ids, the batch's included, so the rest of that batch must be sent message by message.
 */
export function isInsideBatch(entry: number | undefined, start: number, span: number): boolean {
  return entry !== undefined && start < entry && entry < start + span;
}

/**
 * Clients seek by the time on the producer's clock. A message arrives a little after its publish time, or, if it was
 * migrated, any time after, so the rest of a long run of earlier messages is bisected.
 */
export async function positionAtPublishTime(log: Log, time: number): Promise<{ offset: number }> {
  const passEarlier = async (from: number, most: number): Promise<number> => {
    let offset = from;
    // A batch has one publish time, so its other messages need no visit.
    const unpassed = { next: (at: number) => log.nextKept(Math.max(at, offset)) };
    await browseAmong(log, unpassed, from, log.end, (message, at) => {
      const isEarlier =
        message instanceof PulsarMessage &&
        !message.isAnnotated &&
        message.metadata.publishTime.lessThan(time);
      if (isEarlier) offset = at - message.index + message.span;
      return isEarlier && offset < from + most;
    });
    return offset;
  };
  const arrival = await offsetSince(log, time);
  const scanned = await passEarlier(arrival, LONGEST_SCAN);
  if (scanned < arrival + LONGEST_SCAN) return { offset: scanned };
  return {
    offset: await bisect(scanned, log.end, async (offset) => (await passEarlier(offset, 1)) === offset),
  };
}

/**
 * The id of the last entry up to which a cursor has acked everything. Clients compare this with the last id, and a
 * batch's id is its first offset, so inside or after the last batch the offset before the first unacked is wrong.
 */
export function lastAckedEntry(firstUnackedOffset: number, end: number, lastId: LastId): number {
  if (lastId.entry < 0) return firstUnackedOffset - 1;
  return firstUnackedOffset >= end ? lastId.entry : Math.min(firstUnackedOffset, lastId.entry) - 1;
}

/** The id under which the last of the `visible` messages below `end` will be sent. */
export async function lastIdOf(
  log: Log,
  visible: OpenEndedSet,
  end: number,
  partition: number | undefined,
  isSentSingly?: (start: number, span: number) => boolean,
): Promise<LastId> {
  let id: LastId | undefined;
  // The message may be removed while it is being read.
  for (let last; id === undefined && !log.isDropped && (last = visible.previous(end)) >= 0;) {
    await browseAmong(log, visible, last, end, (message, offset) => {
      const { index, span } = message;
      const start = offset - index;
      const isBatch =
        message instanceof PulsarMessage &&
        message.metadata.batchSize !== undefined &&
        !isSentSingly?.(start, span);
      const batchIndex = isBatch ? (span > 1 ? index : message.count - 1) : -1;
      id = { ledger: log.id, entry: isBatch ? start : offset, partition, batchIndex };
      return false;
    });
  }
  return id ?? { ledger: -1, entry: -1, partition };
}
