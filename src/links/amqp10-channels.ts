import type { LinkListener } from '../protocols/amqp10/client/client-link.ts';
import type { Amqp10Client } from '../protocols/amqp10/client/client.ts';
import { manage } from '../protocols/amqp10/client/management.ts';
import { Descriptor } from '../protocols/amqp10/codec/descriptors.ts';
import { decode, encode, SettleMode } from '../protocols/amqp10/codec/performatives.ts';
import { Value } from '../protocols/amqp10/codec/value.ts';
import { parseAddress } from '../protocols/amqp10/format/addresses.ts';
import { Sections } from '../protocols/amqp10/format/sections.ts';
import type { LinkBookmark } from './bookmarks.ts';
import type {
  DestinationChannel,
  DestinationListener,
  SourceChannel,
  SourceListener,
} from './link-channels.ts';
import { LinkMessage } from './link-message.ts';
import type { LinkEnd } from './link-spec.ts';

const OFFSET_SPEC = 'rabbitmq:stream-offset-spec';
const STREAM_OFFSET = Buffer.from('x-stream-offset');
const view = new Sections();

interface SourceOptions {
  readonly name: string;
  readonly prefetch: number;
  /** How many messages to take. */
  readonly limit: number;
  readonly bookmark: LinkBookmark;
}

/** Resolves with the channel, and with whether the source is a stream. The link is never presettled. */
export async function sourceAt(
  client: Amqp10Client,
  end: LinkEnd,
  { name, prefetch, limit, bookmark: { offset, startedAt } }: SourceOptions,
): Promise<[SourceChannel, boolean]> {
  let listener: SourceListener | undefined;
  /** The delivery ids of the unsettled messages, by tag, in order. */
  const ids = new Map<number, number>();
  let [taken, granted, isConsuming] = [0, 0, false];
  const onMessage: LinkListener['onMessage'] = (id, _isSettled, bytes, start, stop) => {
    const message = new LinkMessage();
    message.sections = Buffer.from(bytes.subarray(start, stop));
    ids.set((message.tag = ++taken), id);
    if (isStream) message.offset = offsetOf(message.sections);
    listener!.onMessage(message);
  };
  const position = offset === undefined ? startedAt && Value.timestamp(startedAt) : Value.ulong(offset);
  const filter = position ? Value.record({ [OFFSET_SPEC]: position.describedAs(OFFSET_SPEC) }) : undefined;
  const source = encode('source', { address: end.address, filter });
  const request = {
    name,
    isReceiver: true,
    sendSettleMode: SettleMode.unsettled,
    source,
    target: encode('target'),
  };
  const link = await declaring(client, end, () =>
    client.attach(request, { onMessage, onReadEnd: () => listener?.onReadEnd() }),
  );
  const isStream: boolean = decode('source', link.answer!.source!).distributionMode === 'copy';

  /** Credit is renewed in steps of half the prefetch, or sooner if the source has used all of it. */
  const grant = (): void => {
    const wanted = Math.min(limit, taken - ids.size + prefetch);
    if (isConsuming && wanted > granted && (granted === taken || wanted - granted >= prefetch / 2))
      link.grantUpTo((granted = wanted));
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
  const onRoom = (): void => {
    while (sent < waiting.length && link.hasRoom()) link.send(waiting[sent++]);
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
    blockedBy: undefined,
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
    const status = await manage(client, 'PUT', end.address!, Value.map([])).catch(() => undefined);
    if (status !== 201) throw refusal;
    return attach();
  }
}

function offsetOf(sections: Buffer): number | undefined {
  view.point(sections, 0, sections.length);
  const offset = view.find(view.locate().annotationsAt, STREAM_OFFSET)?.asInteger();
  view.clear();
  return offset;
}
