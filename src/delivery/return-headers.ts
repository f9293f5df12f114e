// The headers that consumers add to a message as they give it back. The cursor keeps them with the message's attempts.
import { editTable, type FieldTable, readEntries, tableOf } from '../message/field-table.ts';
import type { Message } from '../message/message.ts';
import type { Attempts, Cursor } from '../storage/log/cursor.ts';
import { lastingCopy, NO_BYTES } from '../support/bytes/bytes.ts';
import { type Clock, fromWallTime, TEN_YEARS_MS } from '../support/clock.ts';

export const MOST_RETURN_HEADER_BYTES = 16 << 10;
/** Of all a subscription's messages together. The headers are in memory, and in every checkpoint. */
export const MOST_RETURN_HEADER_BYTES_IN_ALL = 32 << 20;

const OMISSION = tableOf({ 'x-omitted-annotations': true });

/** If the cursor has no room for the added headers, the message gets a mark of their omission instead. */
export function mergeReturnHeaders(
  cursor: Cursor,
  offset: number,
  added: FieldTable | undefined,
): Buffer | undefined {
  const before = cursor.attemptsAt(offset)?.headers;
  if (added === undefined) return before;
  const merged = merge(before, added);
  const total = cursor.headerBytes - (before?.length ?? 0) + merged.length;
  return lastingCopy(total <= MOST_RETURN_HEADER_BYTES_IN_ALL ? merged : merge(before, OMISSION));
}

/** The earlier headers give way if both together are too large. */
function merge(before: Buffer | undefined, added: FieldTable): Buffer {
  const merged = editTable(before ?? NO_BYTES, added);
  return merged.length <= MOST_RETURN_HEADER_BYTES ? merged : editTable(NO_BYTES, added);
}

/** How long from `now` the consumer wants the message to wait, or 0 if the consumer names no later time. */
export function requestedDelay(added: FieldTable | undefined, clock: Clock, now: number): number {
  const time = added?.get('x-opt-delivery-time')?.asInteger();
  return time === undefined ? 0 : Math.min(Math.max(0, fromWallTime(clock, time) - now), TEN_YEARS_MS);
}

export function withReturnHeaders(message: Message, attempts: Attempts | undefined): Message {
  return attempts?.headers === undefined
    ? message
    : message.annotate({ headers: readEntries(attempts.headers) });
}
