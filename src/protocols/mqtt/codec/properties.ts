// The properties of version 5.
import { MalformedError } from '../../../support/errors.ts';
import { MOST_PROPERTY_BYTES } from '../limits.ts';
import { MqttError, PacketReader, PacketWriter, protocolError, Reason } from './packets.ts';

interface Values {
  /** 0 or 1. */
  flag: number;
  u16: number;
  u32: number;
  varint: number;
  text: string;
  /** When read, a view of the packet. */
  binary: Buffer;
  /** The property may be repeated, and its order is kept. */
  pairs: [name: string, value: string][];
}

/** Where a client may send a property. `ack` is any acknowledgement of a PUBLISH. */
export type Place =
  | 'connect'
  | 'will'
  | 'publish'
  | 'ack'
  | 'subscribe'
  | 'unsubscribe'
  | 'disconnect'
  | 'auth';

const PROPERTIES = {
  payloadFormat: [0x01, 'flag', ['publish', 'will']],
  messageExpiry: [0x02, 'u32', ['publish', 'will']],
  contentType: [0x03, 'text', ['publish', 'will']],
  responseTopic: [0x08, 'text', ['publish', 'will']],
  correlationData: [0x09, 'binary', ['publish', 'will']],
  subscriptionId: [0x0b, 'varint', ['subscribe']],
  sessionExpiry: [0x11, 'u32', ['connect', 'disconnect']],
  assignedClientId: [0x12, 'text', []],
  authenticationMethod: [0x15, 'text', ['connect', 'auth']],
  authenticationData: [0x16, 'binary', ['connect', 'auth']],
  requestProblemInformation: [0x17, 'flag', ['connect']],
  willDelay: [0x18, 'u32', ['will']],
  requestResponseInformation: [0x19, 'flag', ['connect']],
  serverReference: [0x1c, 'text', ['disconnect']],
  reasonString: [0x1f, 'text', ['ack', 'disconnect', 'auth']],
  receiveMaximum: [0x21, 'u16', ['connect']],
  topicAliasMaximum: [0x22, 'u16', ['connect']],
  topicAlias: [0x23, 'u16', ['publish']],
  user: [
    0x26,
    'pairs',
    ['connect', 'will', 'publish', 'ack', 'subscribe', 'unsubscribe', 'disconnect', 'auth'],
  ],
  maximumPacketSize: [0x27, 'u32', ['connect']],
} as const satisfies Record<string, readonly [id: number, type: keyof Values, places: readonly Place[]]>;

type Name = keyof typeof PROPERTIES;
export type Properties = { [Each in Name]?: Values[(typeof PROPERTIES)[Each][1]] | undefined };

export const NO_PROPERTIES: Readonly<Properties> = {};
export const idOf = (name: Name): number => PROPERTIES[name][0];

const NAMES = new Map<number, Name>((Object.keys(PROPERTIES) as Name[]).map((name) => [idOf(name), name]));
const NEVER_ZERO: readonly Name[] = ['subscriptionId', 'receiveMaximum', 'maximumPacketSize'];

/** Reads the properties' length, and then the properties. */
export function readProperties(packet: PacketReader, place: Place): Readonly<Properties> {
  const size = packet.varint();
  if (size === 0) return NO_PROPERTIES;
  const start = packet.skip(size);
  if (size <= MOST_PROPERTY_BYTES) return decodeProperties(packet.buffer, start, packet.position, place);
  throw new MqttError(
    Reason.packetTooLarge,
    `properties of ${size} bytes are larger than the limit of ${MOST_PROPERTY_BYTES}`,
  );
}

export function decodeProperties(bytes: Buffer, start: number, end: number, place: Place): Properties {
  const properties: Properties = {};
  for (const reader = new PacketReader(bytes, start, end); !reader.done;) {
    const id = reader.u8();
    const name = NAMES.get(id);
    if (name === undefined) throw new MalformedError(`there is no property 0x${id.toString(16)}`);
    const [, type, places] = PROPERTIES[name];
    if (!(places as readonly Place[]).includes(place))
      throw protocolError(`the property ${name} does not belong in ${place}`);
    if (type === 'pairs') {
      (properties.user ??= []).push([reader.text(), reader.text()]);
      continue;
    }
    if (name in properties) throw protocolError(`the property ${name} is repeated`);
    const value = type === 'flag' ? reader.u8() : reader[type]();
    if ((type === 'flag' && Number(value) > 1) || (value === 0 && NEVER_ZERO.includes(name)))
      throw protocolError(`the property ${name} cannot be ${Number(value)}`);
    (properties as Record<Name, unknown>)[name] = value;
  }
  return properties;
}

/** The properties without their length. */
export function encodeProperties(properties: Readonly<Properties>): Buffer {
  const writer = new PacketWriter();
  for (const name in properties) {
    const [id, type] = PROPERTIES[name as Name];
    const value = properties[name as Name];
    if (value === undefined) continue;
    if (Array.isArray(value)) for (const [key, text] of value) writer.u8(id).binary(key).binary(text);
    else if (typeof value !== 'number') writer.u8(id).binary(value);
    else if (type === 'u16' || type === 'u32' || type === 'varint') writer.u8(id)[type](value);
    else writer.u8(id).u8(value);
  }
  return writer.view();
}
