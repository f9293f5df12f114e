import { BytesMap } from '../../../support/bytes/bytes-map.ts';
import { copyPart, putU16, putU32 } from '../../../support/bytes/bytes.ts';
import type { Outbox } from '../../shared/outbox.ts';
import { Packet, PublishFlag, putVarint, varintSize, Version } from '../codec/packets.ts';
import { idOf } from '../codec/properties.ts';
import type { MqttMessage } from '../format/mqtt-message.ts';
import { putTopic } from '../format/topics.ts';
import type { Terms } from './handshake.ts';

const [EXPIRY, SUBSCRIPTION_ID, ALIAS] = [idOf('messageExpiry'), idOf('subscriptionId'), idOf('topicAlias')];
/** A larger payload is left to the outbox, which may send it without a copy. */
const LARGEST_INLINE_PAYLOAD = 4 << 10;

/** How a message goes to one client, by the subscriptions that match it. One object is reused for every delivery. */
export class Envelope {
  qos = 0;
  retain = false;
  isDuplicate = false;
  packetId = 0;
  readonly subscriptionIds: number[] = [];
}

export type PacketSink = Pick<Outbox, 'position' | 'reserve' | 'writeRange'>;

/** Writes PUBLISH packets in one client's terms. The first topics that the client is sent get its aliases. */
export class PublishWriter {
  readonly #terms: Terms;
  readonly #aliases: BytesMap<number> | undefined;

  constructor(terms: Terms) {
    this.#terms = terms;
    this.#aliases = terms.topicAliasMaximum > 0 ? new BytesMap() : undefined;
  }

  /** Writes nothing and returns false if the packet would be larger than the client takes. */
  write(sink: PacketSink, message: MqttMessage, envelope: Envelope, now: number): boolean {
    const { keyBytes, keyStart, keyEnd, bodyStart, bodyEnd, expiration } = message;
    const { qos } = envelope;
    const aliases = this.#aliases;
    const hasProperties = this.#terms.version === Version.v5;
    const knownAlias = aliases?.find(keyBytes, keyStart, keyEnd);
    const hasFreeAlias = aliases !== undefined && aliases.size < this.#terms.topicAliasMaximum;
    const alias = knownAlias ?? (hasFreeAlias ? aliases.size + 1 : 0);
    const topicSize = knownAlias === undefined ? keyEnd - keyStart : 0;
    const propertySize = hasProperties ? propertySizeOf(message, envelope, alias, expiration) : 0;
    const bodySize = bodyEnd - bodyStart;
    const size =
      2 +
      topicSize +
      (qos > 0 ? 2 : 0) +
      (hasProperties ? varintSize(propertySize) + propertySize : 0) +
      bodySize;
    const wholeSize = 1 + varintSize(size) + size;
    if (wholeSize > this.#terms.maximumPacketSize) return false;
    if (alias > 0 && knownAlias === undefined)
      aliases!.add(keyBytes.toString('utf8', keyStart, keyEnd), alias);

    const isInline = bodySize <= LARGEST_INLINE_PAYLOAD;
    const out = sink.reserve(isInline ? wholeSize : wholeSize - bodySize);
    let at = sink.position;
    out[at] =
      Packet.publish |
      (qos << 1) |
      (envelope.isDuplicate ? PublishFlag.dup : 0) |
      (envelope.retain ? PublishFlag.retain : 0);
    at = putU16(out, putVarint(out, at + 1, size), topicSize);
    at = putTopic(keyBytes, keyStart, keyStart + topicSize, out, at);
    if (qos > 0) at = putU16(out, at, envelope.packetId);
    if (hasProperties) at = putVarint(out, at, propertySize);
    if (propertySize > 0)
      at = putProperties(out, at, message, envelope, alias, message.arrivedAt + expiration - now);
    sink.position = isInline ? copyPart(message.bodyBytes, bodyStart, bodyEnd, out, at) : at;
    if (!isInline) sink.writeRange(message.bodyBytes, bodyStart, bodyEnd);
    return true;
  }
}

function propertySizeOf(
  message: MqttMessage,
  { subscriptionIds }: Envelope,
  alias: number,
  expiration: number,
): number {
  let size =
    message.propertyEnd - message.propertyStart + (alias > 0 ? 3 : 0) + (expiration < Infinity ? 5 : 0);
  for (let index = 0; index < subscriptionIds.length; index++) size += 1 + varintSize(subscriptionIds[index]);
  return size;
}

function putProperties(
  out: Buffer,
  at: number,
  message: MqttMessage,
  { subscriptionIds }: Envelope,
  alias: number,
  lifeLeftMs: number,
): number {
  if (lifeLeftMs < Infinity) {
    out[at] = EXPIRY;
    at = putU32(out, at + 1, Math.max(1, Math.ceil(lifeLeftMs / 1000)));
  }
  if (alias > 0) {
    out[at] = ALIAS;
    at = putU16(out, at + 1, alias);
  }
  for (const id of subscriptionIds) {
    out[at] = SUBSCRIPTION_ID;
    at = putVarint(out, at + 1, id);
  }
  return copyPart(message.propertyBytes, message.propertyStart, message.propertyEnd, out, at);
}
