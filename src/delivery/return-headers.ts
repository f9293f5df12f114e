// The headers that consumers add to a message as they give it back. The cursor keeps them with the message's attempts.
import { editTable, type FieldTable, readEntries } from '../message/field-table.ts';
import type { Message } from '../message/message.ts';
import type { Attempts } from '../storage/log/cursor.ts';
import { lastingCopy, NO_BYTES } from '../support/bytes/bytes.ts';
import { type Clock, fromWallTime, TEN_YEARS_MS } from '../support/clock.ts';

export const MOST_RETURN_HEADER_BYTES = 16 << 10;

/** The earlier headers give way if both together are too large. */
export function mergeReturnHeaders(
  before: Attempts | undefined,
  added: FieldTable | undefined,
): Buffer | undefined {
  if (added === undefined) return before?.headers;
  const merged = editTable(before?.headers ?? NO_BYTES, added);
  return lastingCopy(merged.length <= MOST_RETURN_HEADER_BYTES ? merged : editTable(NO_BYTES, added));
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
