// The headers that consumers add to a message as they give it back. The cursor keeps them with the message's attempts.
import { editTable, type FieldTable, readEntries } from '../message/field-table.ts';
import type { Message } from '../message/message.ts';
import type { Attempts } from '../storage/log/cursor.ts';
import { lastingCopy, NO_BYTES } from '../support/bytes/bytes.ts';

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

export function withReturnHeaders(message: Message, attempts: Attempts | undefined): Message {
  return attempts?.headers === undefined
    ? message
    : message.annotate({ headers: readEntries(attempts.headers) });
}
