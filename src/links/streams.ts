// What differs when the source is a stream: it forgets nothing that is acked, so the link must know where it is.
import { Field, type FieldTable } from '../message/field-table.ts';
import { Property } from '../message/properties.ts';
import { Deferred } from '../support/deferred.ts';
import type { AmqpClient } from '../wire/amqp/client.ts';
import type { Bookmark } from './bookmarks.ts';
import { aside, PRECONDITION_FAILED, unless } from './declarations.ts';
import { Assembler, type Parcel } from './parcel.ts';

const OFFSET = 'x-stream-offset';
const OFFSET_NAME = Buffer.from(OFFSET);
const WITHOUT_OFFSET = new Map([[OFFSET, undefined]]);

/** Moves the offset out of the headers, where the source put it, so that they are again as they were published. */
export function takeOffset(parcel: Parcel): void {
  parcel.offset = parcel.readProperties().header(OFFSET_NAME)?.asInteger();
  if (parcel.offset === undefined) return;
  parcel.edit({}, WITHOUT_OFFSET);
  if (parcel.readProperties().raw(Property.headers)!.length === 0)
    parcel.edit({ [Property.headers]: undefined });
}

/** A consumer's arguments, made to go on from a bookmark. */
export function resuming(all: FieldTable, { offset, startedAt }: Bookmark): FieldTable {
  if (offset !== undefined) return new Map(all).set(OFFSET, Field.integer(offset));
  // Otherwise 'next' would pass over what was published while the link was away.
  const startsAtNext = !all.has(OFFSET) || all.get(OFFSET)?.asText() === 'next';
  return startsAtNext && startedAt !== undefined ? new Map(all).set(OFFSET, Field.timestamp(startedAt)) : all;
}

/** AMQP has no way to ask a queue's type, but only a stream takes an offset. */
export async function isStream(client: AmqpClient, queue: string): Promise<boolean> {
  const answer = await findEnd(client, queue, 0).then(() => true, unless(PRECONDITION_FAILED));
  return answer === true;
}

/** The offset after the first message of the stream's last chunk, if that comes in time. */
export function findEnd(client: AmqpClient, queue: string, patienceMs: number): Promise<number | undefined> {
  return aside(client, async (channel) => {
    const end = new Deferred<number | undefined>();
    const assembler = new Assembler((parcel) => {
      takeOffset(parcel);
      end.resolve(parcel.offset === undefined ? undefined : parcel.offset + 1);
    });
    channel.listener = { onFrame: (frame) => assembler.take(frame), onReadEnd: () => {} };
    await channel.call('basic.qos', { prefetchCount: 1 });
    await channel.call('basic.consume', { queue, arguments: new Map([[OFFSET, Field.text('last')]]) });
    const timer = setTimeout(() => end.resolve(undefined), patienceMs);
    return end.promise.finally(() => clearTimeout(timer));
  });
}
