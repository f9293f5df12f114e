// Message ids and places in a log. An id's ledger is its log, and its entry is the offset at which the entry begins.
import type Long from 'long';
import { browse } from '../../delivery/browse.ts';
import type { StreamPosition } from '../../delivery/stream.ts';
import { PulsarMessage } from '../../message/pulsar/pulsar-message.ts';
import type { Log } from '../../storage/log.ts';
import { offsetSince } from '../../storage/log-search.ts';
import { firstUnacked } from '../../message/pulsar/ack-sets.ts';

/** How far past the first arrival at a time to look for the first message published at it. */
const LONGEST_SEARCH = 100_000;

/** An id as a client names it. */
interface GivenId {
  readonly ledger: Long;
  readonly entry: Long;
  readonly ackSet: readonly Long[];
}

interface LastId {
  readonly ledger: number;
  readonly entry: number;
  readonly partition: number | undefined;
  readonly batchIndex?: number;
}

export function positionOf(log: Log, { ledger, entry, ackSet }: GivenId): StreamPosition {
  if (ledger.lessThan(log.id)) return 'first';
  if (ledger.greaterThan(log.id)) return 'next';
  return { offset: Math.min(entry.toNumber() + firstUnacked(ackSet), log.end) };
}

/** Clients seek by the time on the producer's clock, and a message arrives a little after that. */
export async function positionAtPublishTime(log: Log, time: number): Promise<StreamPosition> {
  const arrival = await offsetSince(log, time);
  let offset = arrival;
  await browse(log, arrival, (message, at) => {
    const isEarlier = message instanceof PulsarMessage && message.metadata.publishTime.lessThan(time);
    if (isEarlier) offset = at + 1;
    return isEarlier && at < arrival + LONGEST_SEARCH;
  });
  return { offset };
}

export async function lastIdOf(log: Log, end: number, partition: number | undefined): Promise<LastId> {
  let id: LastId = { ledger: -1, entry: -1, partition };
  if (end <= log.start) return id;
  await browse(log, end - 1, (message, offset) => {
    const isBatch = message instanceof PulsarMessage && message.metadata.batchSize !== undefined;
    id = {
      ledger: log.id,
      entry: offset - message.index,
      partition,
      batchIndex: isBatch ? message.count - 1 : -1,
    };
    return false;
  });
  return id;
}
