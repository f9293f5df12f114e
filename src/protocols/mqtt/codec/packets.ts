// What every packet is made of: its type, its reason codes, and MQTT's integers and strings.
import { isUtf8 } from 'node:buffer';
import { ByteReader } from '../../../support/bytes/byte-reader.ts';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { MalformedError } from '../../../support/errors.ts';

/** The protocol level of a CONNECT. */
export const Version = { v31: 3, v311: 4, v5: 5 } as const;
export type Version = (typeof Version)[keyof typeof Version];

/** A packet's first byte, with the flags that its type must have. Only a PUBLISH has flags that vary. */
export const Packet = {
  connect: 0x10,
  connack: 0x20,
  publish: 0x30,
  puback: 0x40,
  pubrec: 0x50,
  pubrel: 0x62,
  pubcomp: 0x70,
  subscribe: 0x82,
  suback: 0x90,
  unsubscribe: 0xa2,
  unsuback: 0xb0,
  pingreq: 0xc0,
  pingresp: 0xd0,
  disconnect: 0xe0,
  auth: 0xf0,
} as const;

export const PublishFlag = { retain: 1, dup: 8 } as const;

export const Reason = {
  success: 0,
  disconnectWithWill: 0x04,
  noMatchingSubscribers: 0x10,
  noSubscriptionExisted: 0x11,
  reauthenticate: 0x19,
  /** This code and all higher codes are failures. */
  unspecifiedError: 0x80,
  malformedPacket: 0x81,
  protocolError: 0x82,
  implementationError: 0x83,
  unsupportedVersion: 0x84,
  invalidClientId: 0x85,
  badCredentials: 0x86,
  notAuthorized: 0x87,
  serverUnavailable: 0x88,
  serverBusy: 0x89,
  shuttingDown: 0x8b,
  badAuthenticationMethod: 0x8c,
  sessionTakenOver: 0x8e,
  invalidFilter: 0x8f,
  invalidTopic: 0x90,
  packetIdNotFound: 0x92,
  receiveMaximumExceeded: 0x93,
  invalidTopicAlias: 0x94,
  packetTooLarge: 0x95,
  quotaExceeded: 0x97,
  administrativeAction: 0x98,
} as const;

/** A failure for which MQTT has a reason code of its own. */
export class MqttError extends Error {
  readonly reason: number;

  constructor(reason: number, message: string) {
    super(message);
    this.reason = reason;
  }
}

export const protocolError = (message: string): MqttError => new MqttError(Reason.protocolError, message);

export const LARGEST_VARINT = 0xfff_ffff;

export const varintSize = (value: number): number =>
  value < 0x80 ? 1 : value < 0x4000 ? 2 : value < 0x20_0000 ? 3 : 4;

export function putVarint(bytes: Buffer, at: number, value: number): number {
  for (; value > 0x7f; value >>>= 7) bytes[at++] = value | 0x80;
  bytes[at] = value;
  return at + 1;
}

/** Returns -1 if the number does not end before `end`. Only the shortest form is valid, so `varintSize` gives its size. */
export function getVarint(bytes: Buffer, at: number, end: number): number {
  for (let value = 0, shift = 0; at < end; shift += 7) {
    const byte = bytes[at++];
    value |= (byte & 0x7f) << shift;
    if (byte === 0 && shift > 0) throw new MalformedError('a number is not in its shortest form');
    if (byte < 0x80) return value;
    if (shift === 21) throw new MalformedError('a number has more than four bytes');
  }
  return -1;
}

/** Reads the fields of one packet. */
export class PacketReader extends ByteReader {
  readonly end: number;

  constructor(buffer: Buffer, start = 0, end = buffer.length) {
    super(buffer, start, end);
    this.end = end;
  }

  override varint(): number {
    const value = getVarint(this.buffer, this.position, this.end);
    this.skip(value < 0 ? Infinity : varintSize(value));
    return value;
  }

  /** A view, not a copy. */
  binary(): Buffer {
    return this.bytes(this.u16());
  }

  /** A view of a string's bytes. */
  utf8(): Buffer {
    const bytes = this.binary();
    if (!isText(bytes)) throw new MalformedError('a string is not UTF-8, or contains U+0000');
    return bytes;
  }

  text(): string {
    return this.utf8().toString();
  }

  packetId(): number {
    const id = this.u16();
    if (id === 0) throw protocolError('a packet identifier is 0');
    return id;
  }

  finish(): void {
    if (!this.done) throw new MalformedError('a packet has bytes after its last field');
  }
}

export class PacketWriter extends ByteWriter {
  binary(value: Buffer | string): this {
    const bytes = typeof value === 'string' ? Buffer.from(value) : value;
    return this.u16(bytes.length).bytes(bytes);
  }

  /** The packet whose fields have been written. */
  packet(type: number): Buffer {
    return new ByteWriter().u8(type).varint(this.length).bytes(this.view()).view();
  }
}

/** Whether MQTT allows the bytes as a string. */
export const isText = (bytes: Buffer): boolean =>
  bytes.length <= 0xffff && isUtf8(bytes) && !bytes.includes(0);
