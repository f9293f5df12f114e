// Message ids in the JSON of the admin routes.
import Long from 'long';
import { z } from 'zod';
import type { Topic } from '../../../broker/topics/topic.ts';
import type { Log } from '../../../storage/log/log.ts';
import { lastIdOf, positionOfMessage } from '../topics/positions.ts';
import { LABELS } from './bodies.ts';

export const MESSAGE_ID = z.strictObject({
  ledgerId: z.number(),
  entryId: z.number(),
  batchIndex: z.int().min(-1).optional(),
  /** Java's `isExcluded` goes by this name in JSON. */
  excluded: z.boolean().optional(),
  isExcluded: z.boolean().optional(),
  // Some clients send all that their id holds. The path names the partition, and the log knows the batch's size.
  partitionIndex: z.int().optional(),
  batchSize: z.int().optional(),
  /** Those of a subscription that is made at this id. */
  properties: LABELS,
});

export type GivenMessageId = z.infer<typeof MESSAGE_ID>;

export interface MessageIdAnswer {
  readonly ledgerId: number;
  readonly entryId: number;
  readonly partitionIndex: number;
  readonly batchIndex?: number;
}

export const isExcluded = (id: GivenMessageId): boolean => id.excluded === true || id.isExcluded === true;

/** The offset of the message or entry that an id names or, with `isAfter`, the offset just after. */
export async function offsetOf(log: Log, id: GivenMessageId, isAfter: boolean): Promise<number> {
  const given = { ledger: Long.fromNumber(id.ledgerId), entry: Long.fromNumber(id.entryId) };
  const position = await positionOfMessage(log, given, id.batchIndex ?? -1, isAfter);
  return position === 'first' ? 0 : position === 'next' ? log.end : position.offset;
}

export function messageIdOf({ queue, partition = -1 }: Topic, entryId: number): MessageIdAnswer {
  return { ledgerId: queue.log.id, entryId, partitionIndex: partition };
}

export async function lastMessageIdOf({ queue: { log }, partition = -1 }: Topic): Promise<MessageIdAnswer> {
  const {
    ledger,
    entry,
    batchIndex = -1,
  } = await lastIdOf(log, log.retained.unacked, log.durableEnd, partition);
  return {
    ledgerId: ledger,
    entryId: entry,
    partitionIndex: partition,
    ...(batchIndex >= 0 && { batchIndex }),
  };
}
