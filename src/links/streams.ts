// Shovelling from a stream. A stream keeps acked messages, so the link must remember its own position.
import { createHash } from 'node:crypto';
import { Field, type FieldTable } from '../message/field-table.ts';
import type { AmqpClient } from '../protocols/amqp091/client/client.ts';
import { Property } from '../protocols/amqp091/format/properties.ts';
import { Deferred } from '../support/async/deferred.ts';
import type { LinkBookmark } from './bookmarks.ts';
import { withChannel, fetchDepth, PRECONDITION_FAILED, ignoreRefusal } from './declarations.ts';
import { LinkMessageReader, type LinkMessage } from './link-message.ts';

const OFFSET = 'x-stream-offset';
const OFFSET_NAME = Buffer.from(OFFSET);
const WITHOUT_OFFSET = new Map([[OFFSET, undefined]]);
/** How long to wait for a message that the stream is known to have. The message may be large. */
const PEEK_TIMEOUT_MS = 10_000;
/** How long to wait for a message that seems to be past the end, which RabbitMQ reports only to within a chunk. */
export const SHORT_PEEK_TIMEOUT_MS = 2000;

/** Moves `x-stream-offset` from the headers to `offset`, which leaves the headers as they were published. */
export function takeOffset(message: LinkMessage): void {
  message.offset = message.readProperties().header(OFFSET_NAME)?.asInteger();
  if (message.offset === undefined) return;
  message.edit({}, WITHOUT_OFFSET);
  if (message.readProperties().raw(Property.headers)!.length === 0)
    message.edit({ [Property.headers]: undefined });
  message.storedProperties = message.properties;
  message.storedBody = message.body;
}

export function digestOf({ storedProperties, storedBody }: LinkMessage): string {
  return createHash('sha256').update(storedProperties).update(storedBody).digest('base64url').slice(0, 22);
}

/**
 * Whether the stream ends before the bookmark, or has another message there. That happens when the stream was
 * declared again or restored from an older backup, or is on another broker of the same name.
 */
export async function hasDiverged(
  client: AmqpClient,
  queue: string,
  bookmark: LinkBookmark,
): Promise<boolean> {
  const { offset } = bookmark;
  if (offset === undefined) return false;
  const end = (await fetchDepth(client, queue)) === 0 ? 0 : await findEnd(client, queue);
  const seemsShort = end !== undefined && end < offset;
  const timeoutMs = seemsShort ? SHORT_PEEK_TIMEOUT_MS : PEEK_TIMEOUT_MS;
  const found = await peek(client, queue, Field.integer(offset - 1), timeoutMs);
  return found?.offset === undefined ? seemsShort : contradicts(found, bookmark);
}

/** For a stream's first message from just before the bookmark: whether the bookmark must be another stream's. */
export function contradicts(found: LinkMessage, { offset, digest }: LinkBookmark): boolean {
  // Retention or compaction has taken the message, so reading goes on from the next and passes over nothing.
  if (found.offset! >= offset!) return false;
  return found.offset! < offset! - 1 || (digest !== undefined && digest !== digestOf(found));
}

/** A consumer's arguments, changed to resume from a bookmark. */
export function resuming(all: FieldTable, { offset, startedAt }: LinkBookmark): FieldTable {
  if (offset !== undefined) return new Map(all).set(OFFSET, Field.integer(offset));
  // Otherwise 'next' would pass over what was published while the link was away.
  const startsAtNext = !all.has(OFFSET) || all.get(OFFSET)?.asText() === 'next';
  return startsAtNext && startedAt !== undefined ? new Map(all).set(OFFSET, Field.timestamp(startedAt)) : all;
}

/** AMQP has no way to ask a queue's type, but only a stream takes an offset. */
export async function isStream(client: AmqpClient, queue: string): Promise<boolean> {
  const answer = await findEnd(client, queue, 0).then(() => true, ignoreRefusal(PRECONDITION_FAILED));
  return answer === true;
}

/** The offset after the first message of the stream's last chunk, if that message comes in time. */
export async function findEnd(
  client: AmqpClient,
  queue: string,
  timeoutMs = PEEK_TIMEOUT_MS,
): Promise<number | undefined> {
  const offset = (await peek(client, queue, Field.text('last'), timeoutMs))?.offset;
  return offset === undefined ? undefined : offset + 1;
}

/** The first message from a position, if the stream begins to send it in time. */
async function peek(
  client: AmqpClient,
  queue: string,
  position: Field,
  timeoutMs: number,
): Promise<LinkMessage | undefined> {
  let first: LinkMessage | undefined;
  await withChannel(client, async (channel) => {
    const arrival = new Deferred();
    const reader = new LinkMessageReader((message) => {
      takeOffset(message);
      first ??= message;
      arrival.resolve();
    });
    channel.listener = { onFrame: (frame) => reader.take(frame), onReadEnd: () => {} };
    await channel.call('basic.qos', { prefetchCount: 1 });
    await channel.call('basic.consume', { queue, arguments: new Map([[OFFSET, position]]) });
    const timer = setTimeout(() => arrival.resolve(), timeoutMs);
    await arrival.promise.finally(() => clearTimeout(timer));
  });
  return first;
}
