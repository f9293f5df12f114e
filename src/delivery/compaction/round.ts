// One round of compaction: learn the latest offset of as many new keys as the table holds, then sweep all before them.
import type { Message } from '../../message/message.ts';
import type { Log } from '../../storage/log/log.ts';
import { OffsetSet } from '../../support/collections/offset-set.ts';
import { browseAmong, type Offsets } from '../reading/browse.ts';
import { ChunkAssembly } from './chunk-assembly.ts';
import type { KeyTable } from './key-table.ts';
import type { Progress } from './progress.ts';

const REMOVED_AT_ONCE = 8192;
/** A chunked message that is finished after a longer silence is kept, but supersedes nothing. */
const LONGEST_BETWEEN_CHUNKS_MS = 10 * 60_000;

export class Removal {
  /** Messages that a later message of the same key replaces. */
  readonly superseded = new OffsetSet();
  /** Messages that go with nothing in their place: tombstones, expired messages and, from a view, messages with no key. */
  readonly expired = new OffsetSet();

  get size(): number {
    return this.superseded.size + this.expired.size;
  }
}

/** What a round works on, and what it removes besides superseded messages. */
export interface RoundPlan {
  readonly offsets: Offsets;
  /** Tombstones below this offset are removed. */
  readonly tombstonesBelow: number;
  readonly removesKeyless: boolean;
  /** A message whose own expiration has passed by this time is removed. */
  readonly expiredBy?: number | undefined;
}

export interface Round extends RoundPlan {
  readonly log: Log;
  readonly keyHeader: Buffer | undefined;
  readonly before: Progress;
  /** The round goes no further than this, and only durable messages lie below it. */
  readonly limit: number;
  /** Throws if the round must not go on. */
  check(): void;
  remove(removal: Removal): void;
}

export async function runRound(
  round: Round,
  table: KeyTable,
): Promise<Pick<Progress, 'end' | 'resumeAt' | 'firstTombstone'>> {
  const { end, resumeAt } = await learnKeys(round, table);
  const firstTombstone = await sweep(round, table, end);
  return { end, resumeAt, firstTombstone };
}

async function learnKeys(round: Round, table: KeyTable): Promise<Pick<Progress, 'end' | 'resumeAt'>> {
  const { log, offsets, keyHeader, before } = round;
  const chunks = new ChunkAssembly();
  let end = Math.max(round.limit, before.end);
  let [latestArrival, firstOfRefused] = [0, end];
  await browseAmong(log, offsets, before.resumeAt, end, (message, offset) => {
    round.check();
    const { chunk } = message;
    latestArrival = message.arrivedAt;
    const parts = chunk && chunks.add(chunk, offset, latestArrival);
    if (offset < before.end || (chunk !== undefined && parts === undefined)) return true;
    const key = message.compactionKey(keyHeader);
    if (!key?.length || table.set(key, offset)) return true;
    end = offset;
    firstOfRefused = parts?.[0] ?? offset;
    return false;
  });
  const firstUnfinished = chunks.firstUnfinishedSince(latestArrival - LONGEST_BETWEEN_CHUNKS_MS);
  return { end, resumeAt: Math.min(firstOfRefused, firstUnfinished) };
}

/**
 * Removes in the order of the log, so that after a crash no tombstone is gone while a value that it deletes is left.
 * Returns the offset of the first tombstone that stays.
 */
async function sweep(round: Round, table: KeyTable, end: number): Promise<number | undefined> {
  const chunks = new ChunkAssembly();
  let removal = new Removal();
  let firstTombstone: number | undefined;

  const fateOf = (message: Message, offset: number): OffsetSet | undefined => {
    const key = message.compactionKey(round.keyHeader);
    if (key === undefined) return undefined;
    if (key.length === 0) return round.removesKeyless ? removal.expired : undefined;
    if (table.get(key) > offset) return removal.superseded;
    if (!message.isTombstone) return hasExpired(message, round) ? removal.expired : undefined;
    if (offset < round.tombstonesBelow) return removal.expired;
    firstTombstone ??= offset;
    return undefined;
  };

  await browseAmong(round.log, round.offsets, 0, end, (message, offset) => {
    round.check();
    const { chunk } = message;
    const parts = chunk && chunks.add(chunk, offset, message.arrivedAt);
    const fate = chunk === undefined || parts !== undefined ? fateOf(message, offset) : undefined;
    if (fate === undefined) return true;
    if (parts === undefined) fate.add(offset);
    else for (const part of parts) fate.add(part);
    if (removal.size < REMOVED_AT_ONCE) return true;
    round.remove(removal);
    removal = new Removal();
    return true;
  });
  round.check();
  if (removal.size > 0) round.remove(removal);
  return firstTombstone;
}

function hasExpired(message: Message, { expiredBy }: RoundPlan): boolean {
  return expiredBy !== undefined && message.arrivedAt + message.expiration <= expiredBy;
}
