import type { ClientLink, LinkListener } from '../protocols/amqp10/client/client-link.ts';
import type { Amqp10Client } from '../protocols/amqp10/client/client.ts';
import { manage } from '../protocols/amqp10/client/management.ts';
import { Descriptor } from '../protocols/amqp10/codec/descriptors.ts';
import { decode, encode, type Fields, SettleMode } from '../protocols/amqp10/codec/performatives.ts';
import { Value } from '../protocols/amqp10/codec/value.ts';
import { parseAddress } from '../protocols/amqp10/format/addresses.ts';
import { Sections } from '../protocols/amqp10/format/sections.ts';
import { Deferred } from '../support/async/deferred.ts';
import type { LinkBookmark } from './bookmarks.ts';
import type {
  DestinationChannel,
  DestinationListener,
  SourceChannel,
  SourceListener,
} from './link-channels.ts';
import { LinkMessage } from './link-message.ts';
import type { LinkEnd } from './link-spec.ts';
import { contradicts, SHORT_PEEK_TIMEOUT_MS } from './streams.ts';

const OFFSET_SPEC = 'rabbitmq:stream-offset-spec';
const STREAM_OFFSET = Buffer.from('x-stream-offset');
/** A destination that has let no waiting message through for this long counts as blocked. */
const STALLED_MS = 1000;
const view = new Sections();

interface SourceOptions {
  readonly name: string;
  readonly prefetch: number;
  /** How many messages to take. */
  readonly limit: number;
  readonly bookmark: LinkBookmark;
}

/**
 * Resolves with the channel, and with whether the source is a stream. The link is never presettled. A stream is read from
 * the last message that was moved, which shows whether it is still the same stream.
 */
export async function sourceAt(
  client: Amqp10Client,
  end: LinkEnd,
  { name, prefetch, limit, bookmark }: SourceOptions,
): Promise<[SourceChannel, boolean]> {
  const { offset, startedAt } = bookmark;
  let listener: SourceListener | undefined;
  /** The delivery ids of the unsettled messages, by tag, in order. */
  const ids = new Map<number, number>();
  let [taken, granted, isConsuming] = [0, 0, false];
  /** The messages that were sent only for that check. */
  let repeated = 0;
  const onMessage: LinkListener['onMessage'] = (id, _isSettled, bytes, start, stop) => {
    const message = messageOf(bytes.subarray(start, stop), isStream);
    if (offset !== undefined && taken + repeated === 0 && message.offset !== undefined) {
      if (contradicts(message, bookmark)) readAfresh(bookmark);
      if (message.offset < offset) {
        link.writer.accept(id, id);
        return link.grantUpTo(granted + ++repeated);
      }
    }
    ids.set((message.tag = ++taken), id);
    listener!.onMessage(message);
  };
  const since = startedAt === undefined ? undefined : Value.timestamp(startedAt);
  const request = receiving(name, end, offset === undefined ? since : Value.ulong(offset - 1));
  const link = await declaring(client, end, () =>
    client.attach(request, { onMessage, onReadEnd: () => listener?.onReadEnd() }),
  );
  const isStream: boolean = await readsStream(client, link, end);
  if (isStream && offset !== undefined) await watchForShortStream(client, `${name} check`, end, bookmark);

  /** Credit is renewed in steps of half the prefetch, or sooner if the source has used all of it. */
  const grant = (): void => {
    const wanted = Math.min(limit, taken - ids.size + prefetch);
    if (isConsuming && wanted > granted && (granted === taken || wanted - granted >= prefetch / 2))
      link.grantUpTo((granted = wanted) + repeated);
  };
  const channel: SourceChannel = {
    listen: (given) => (listener = given),
    async setConsuming(isWanted) {
      isConsuming = isWanted;
      if (isWanted) grant();
      else link.grantUpTo((granted = 0));
    },
    setReading(isReading) {
      client.setReading(isReading);
      grant();
    },
    ack(tag, multiple) {
      if (!ids.has(tag)) return;
      const [first = tag] = multiple ? ids.keys() : [];
      // Every message between the two that is not among `ids` has been settled, and keeps its outcome.
      link.writer.accept(ids.get(first)!, ids.get(tag)!);
      for (let each = first; each <= tag; each++) ids.delete(each);
    },
    giveBack(tag) {
      link.writer.frame('disposition', {
        isReceiver: true,
        first: ids.get(tag),
        settled: true,
        state: encode('released'),
      });
      ids.delete(tag);
    },
  };
  return [channel, isStream];
}

export async function destinationAt(
  client: Amqp10Client,
  end: LinkEnd,
  name: string,
  listener: DestinationListener,
): Promise<DestinationChannel> {
  /** The messages that wait for credit are `waiting[sent...]`. */
  let waiting: Buffer[] = [];
  let sent = 0;
  let firstId = 0;
  let stalledSince = Infinity;
  const onRoom = (): void => {
    const before = sent;
    while (sent < waiting.length && link.hasRoom()) link.send(waiting[sent++]);
    if (sent === waiting.length) stalledSince = Infinity;
    else if (sent > before || stalledSince === Infinity) stalledSince = performance.now();
    if (sent > 0 && 2 * sent >= waiting.length) [waiting, sent] = [waiting.slice(sent), 0];
  };
  const onOutcome = (first: number, last: number, kind: number): void => {
    const answer =
      kind === Descriptor.accepted ? 'taken' : kind === Descriptor.released ? 'unroutable' : 'refused';
    listener.onAnswer(first - firstId + 1, last - firstId + 1, answer);
  };
  const target = encode('target', { address: end.address });
  const request = {
    name,
    isReceiver: false,
    sendSettleMode: SettleMode.unsettled,
    source: encode('source'),
    target,
  };
  const link = await declaring(client, end, () =>
    client.attach(request, { onRoom, onOutcome, onReadEnd: () => listener.onReadEnd() }),
  );
  firstId = link.writer.nextDeliveryId;
  return {
    get blockedBy() {
      return performance.now() - stalledSince > STALLED_MS ? 'it has no room for more' : undefined;
    },
    tracksResends: false,
    send({ sections }) {
      waiting.push(sections!);
      onRoom();
    },
    describeRoute: () => `'${end.address}'`,
  };
}

/** An address in RabbitMQ's form that names a missing queue gets a durable queue, as in RabbitMQ's own shovels. */
async function declaring<Link>(
  client: Amqp10Client,
  end: LinkEnd,
  attach: () => Promise<Link>,
): Promise<Link> {
  try {
    return await attach();
  } catch (refusal) {
    if (end.isPredeclared || !parseAddress(end.address!)?.isQueue) throw refusal;
    const reply = await manage(client, 'PUT', end.address!, Value.map([])).catch(() => undefined);
    if (reply?.status !== 201) throw refusal;
    return attach();
  }
}

/** `position` is where to begin in a stream. */
function receiving(name: string, { address }: LinkEnd, position: Value | undefined): Fields<'attach'> {
  const filter = position && Value.record({ [OFFSET_SPEC]: position.describedAs(OFFSET_SPEC) });
  return {
    name,
    isReceiver: true,
    sendSettleMode: SettleMode.unsettled,
    source: encode('source', { address, filter }),
    target: encode('target'),
  };
}

/** A broker need not name the distribution mode, so one with RabbitMQ's addresses is then asked for the queue's type. */
async function readsStream(client: Amqp10Client, link: ClientLink, { address }: LinkEnd): Promise<boolean> {
  const mode = decode('source', link.answer!.source!).distributionMode;
  if (mode === 'copy' || mode === 'move' || !parseAddress(address!)?.isQueue) return mode === 'copy';
  const reply = await manage(client, 'GET', address!).catch(() => undefined);
  return reply?.body?.asRecord()?.get('type')?.asText() === 'stream';
}

/**
 * A stream that ends before the bookmark may send nothing from there. Its last message gives it away or, if the stream is
 * empty, its next message.
 */
async function watchForShortStream(
  client: Amqp10Client,
  name: string,
  end: LinkEnd,
  bookmark: LinkBookmark,
): Promise<void> {
  const offset = bookmark.offset!;
  const onMessage: LinkListener['onMessage'] = (_id, _isSettled, bytes, start, stop) => {
    if ((messageOf(bytes.subarray(start, stop), true).offset ?? offset) < offset) readAfresh(bookmark);
    void link.detach();
  };
  const link: ClientLink = await client.attach(receiving(name, end, Value.string('next')), { onMessage });
  link.grantUpTo(1);
  const last = await peek(client, receiving(`${name} last`, end, Value.string('last')));
  if (last === undefined || last >= offset - 1) return;
  // RabbitMQ's `last` is the first message of the last chunk.
  const found = await peek(client, receiving(`${name} bookmark`, end, Value.ulong(offset - 1)));
  if (found === undefined) readAfresh(bookmark);
}

/** The offset of the first message that a stream sends, if that message comes in time. */
async function peek(client: Amqp10Client, request: Fields<'attach'>): Promise<number | undefined> {
  let offset: number | undefined;
  const arrival = new Deferred();
  const onMessage: LinkListener['onMessage'] = (_id, _isSettled, bytes, start, stop) => {
    offset = messageOf(bytes.subarray(start, stop), true).offset;
    arrival.resolve();
  };
  const link = await client.attach(request, { onMessage });
  link.grantUpTo(1);
  const timer = setTimeout(() => arrival.resolve(), SHORT_PEEK_TIMEOUT_MS).unref();
  await arrival.promise.finally(() => clearTimeout(timer));
  // The answer shows that any silence was the stream's, and not the connection's.
  await link.detach();
  return offset;
}

/** Ends the connection. The next one reads from the time at which the shovel began. */
function readAfresh(bookmark: LinkBookmark): never {
  delete bookmark.offset;
  delete bookmark.digest;
  throw new Error('the stream is not the one that was read, so it is read afresh');
}

function messageOf(bytes: Buffer, isFromStream: boolean): LinkMessage {
  const message = new LinkMessage();
  const sections = (message.sections = Buffer.from(bytes));
  if (!isFromStream) return message;
  view.point(sections, 0, sections.length);
  message.offset = view.find(view.locate().annotationsAt, STREAM_OFFSET)?.asInteger();
  message.storedBody = sections.subarray(view.bareStart);
  view.clear();
  return message;
}
