// Reads the packets that a client sends, apart from PUBLISH and its acknowledgements, which the door reads in place.
import { MalformedError } from '../../../support/errors.ts';
import { MqttError, type PacketReader, protocolError, Reason, Version } from './packets.ts';
import { NO_PROPERTIES, type Place, type Properties, readProperties } from './properties.ts';

const ConnectFlag = {
  reserved: 1,
  cleanStart: 2,
  will: 4,
  willRetain: 0x20,
  password: 0x40,
  user: 0x80,
} as const;
const WILL_QOS_BITS = 0x18;

export interface WillRequest {
  readonly qos: number;
  readonly retain: boolean;
  readonly properties: Readonly<Properties>;
  readonly topic: Buffer;
  readonly payload: Buffer;
}

/** Its buffers are views of the packet. */
export interface ConnectRequest {
  readonly cleanStart: boolean;
  readonly keepAliveSeconds: number;
  readonly properties: Readonly<Properties>;
  readonly clientId: string;
  readonly will: WillRequest | undefined;
  readonly user: string | undefined;
  readonly password: string | undefined;
}

export const RetainHandling = { always: 0, ifNew: 1, never: 2 } as const;

export interface FilterRequest {
  readonly filter: string;
  readonly qos: number;
  readonly noLocal: boolean;
  readonly retainAsPublished: boolean;
  readonly retainHandling: number;
  /** The subscription identifier, or 0. */
  readonly id: number;
}

/** Reads the first two fields of a CONNECT. */
export function readVersion(packet: PacketReader): Version {
  const [name, level] = [packet.text(), packet.u8()];
  if (name !== 'MQTT' && name !== 'MQIsdp') throw new MalformedError('the protocol is not named MQTT');
  if (name === 'MQTT' ? level === Version.v311 || level === Version.v5 : level === Version.v31)
    return level as Version;
  throw new MqttError(Reason.unsupportedVersion, `there is no protocol level ${level} of ${name}`);
}

export function readConnect(packet: PacketReader, version: Version): ConnectRequest {
  const flags = packet.u8();
  const hasWill = (flags & ConnectFlag.will) !== 0;
  const willQos = (flags & WILL_QOS_BITS) >> 3;
  const hasStrayWillFlags = !hasWill && (flags & (WILL_QOS_BITS | ConnectFlag.willRetain)) !== 0;
  if (flags & ConnectFlag.reserved || willQos === 3 || hasStrayWillFlags)
    throw new MalformedError(`a CONNECT cannot have the flags 0x${flags.toString(16)}`);
  const request = {
    cleanStart: (flags & ConnectFlag.cleanStart) !== 0,
    keepAliveSeconds: packet.u16(),
    properties: propertiesIn(packet, version, 'connect'),
    clientId: packet.text(),
    will: hasWill
      ? {
          qos: willQos,
          retain: (flags & ConnectFlag.willRetain) !== 0,
          properties: propertiesIn(packet, version, 'will'),
          topic: packet.binary(),
          payload: packet.binary(),
        }
      : undefined,
    user: flags & ConnectFlag.user ? packet.text() : undefined,
    password: flags & ConnectFlag.password ? packet.binary().toString() : undefined,
  };
  packet.finish();
  return request;
}

/** Reads what follows the packet identifier of a SUBSCRIBE. */
export function readSubscribe(packet: PacketReader, version: Version): FilterRequest[] {
  const { subscriptionId: id = 0 } = propertiesIn(packet, version, 'subscribe');
  return readList(packet, () => {
    const [filter, options] = [packet.text(), packet.u8()];
    const [qos, retainHandling] = [options & 3, options >> 4];
    if (qos === 3 || retainHandling > RetainHandling.never || (version !== Version.v5 && options !== qos))
      throw new MalformedError(`a subscription cannot have the options 0x${options.toString(16)}`);
    return {
      filter,
      qos,
      noLocal: (options & 4) !== 0,
      retainAsPublished: (options & 8) !== 0,
      retainHandling,
      id,
    };
  });
}

/** Reads what follows the packet identifier of an UNSUBSCRIBE. */
export function readUnsubscribe(packet: PacketReader, version: Version): string[] {
  propertiesIn(packet, version, 'unsubscribe');
  return readList(packet, () => packet.text());
}

/** Reads the end of an acknowledgement, a DISCONNECT or an AUTH, where version 5 may have a reason and properties. */
export function readOutcome(
  packet: PacketReader,
  version: Version,
  place: Place,
): { readonly reason: number; readonly properties: Readonly<Properties> } {
  const reason = packet.done || version !== Version.v5 ? Reason.success : packet.u8();
  const properties = packet.done ? NO_PROPERTIES : propertiesIn(packet, version, place);
  packet.finish();
  return { reason, properties };
}

function propertiesIn(packet: PacketReader, version: Version, place: Place): Readonly<Properties> {
  return version === Version.v5 ? readProperties(packet, place) : NO_PROPERTIES;
}

function readList<Item>(packet: PacketReader, readItem: () => Item): Item[] {
  if (packet.done) throw protocolError('a packet has no topic filter');
  const items: Item[] = [];
  while (!packet.done) items.push(readItem());
  return items;
}
