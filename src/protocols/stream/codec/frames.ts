// A frame is its size (4 bytes, not counted), its command's key (2) and version (2), and the command's fields.
import { isUtf8 } from 'node:buffer';
import { ByteReader } from '../../../support/bytes/byte-reader.ts';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { putU32 } from '../../../support/bytes/bytes.ts';
import { MalformedError } from '../../../support/errors.ts';

export const LARGEST_FRAME = 1 << 20;
/** Of any list in a request, other than the messages of a publish. */
export const MOST_ITEMS = 10_000;
/** Set in the key of an answer. */
export const RESPONSE = 0x8000;

export const Key = {
  declarePublisher: 0x01,
  publish: 0x02,
  publishConfirm: 0x03,
  publishError: 0x04,
  queryPublisherSequence: 0x05,
  deletePublisher: 0x06,
  subscribe: 0x07,
  deliver: 0x08,
  credit: 0x09,
  storeOffset: 0x0a,
  queryOffset: 0x0b,
  unsubscribe: 0x0c,
  create: 0x0d,
  delete: 0x0e,
  metadata: 0x0f,
  metadataUpdate: 0x10,
  peerProperties: 0x11,
  saslHandshake: 0x12,
  saslAuthenticate: 0x13,
  tune: 0x14,
  open: 0x15,
  close: 0x16,
  heartbeat: 0x17,
  route: 0x18,
  partitions: 0x19,
  consumerUpdate: 0x1a,
  exchangeCommandVersions: 0x1b,
  streamStats: 0x1c,
  createSuperStream: 0x1d,
  deleteSuperStream: 0x1e,
  resolveOffsetSpec: 0x1f,
} as const;

export const Code = {
  ok: 0x01,
  streamDoesNotExist: 0x02,
  subscriptionIdAlreadyExists: 0x03,
  subscriptionIdDoesNotExist: 0x04,
  streamAlreadyExists: 0x05,
  streamNotAvailable: 0x06,
  saslMechanismNotSupported: 0x07,
  authenticationFailure: 0x08,
  saslError: 0x09,
  virtualHostAccessFailure: 0x0c,
  unknownFrame: 0x0d,
  frameTooLarge: 0x0e,
  internalError: 0x0f,
  accessRefused: 0x10,
  preconditionFailed: 0x11,
  publisherDoesNotExist: 0x12,
  noOffset: 0x13,
} as const;

export const OffsetType = { none: 0, first: 1, last: 2, next: 3, offset: 4, timestamp: 5 } as const;

export type OffsetSpecification =
  | 'first'
  | 'last'
  | 'next'
  | { readonly offset: number }
  | { readonly time: number };

/** The length of a string or of bytes that are null. */
const NULL_STRING = 0xffff;
const NULL_BYTES = 0xffffffff;

/** Reads a command's fields. What it gives are copies, which outlive the input. */
export class FrameReader extends ByteReader {
  bigint(): bigint {
    return this.buffer.readBigUInt64BE(this.skip(8));
  }

  /** A null is read as an empty string. */
  string(): string {
    const size = this.u16();
    const encoded = this.bytes(size === NULL_STRING ? 0 : size);
    if (!isUtf8(encoded)) throw new MalformedError('a string is not UTF-8');
    return encoded.toString();
  }

  /** Clients write the bytes as null, or leave them out, if there are none. */
  lastBytes(): Buffer {
    const size = this.done ? NULL_BYTES : this.u32();
    return Buffer.from(this.bytes(size === NULL_BYTES ? 0 : size));
  }

  list<Item>(readItem: () => Item): Item[] {
    const count = this.u32();
    if (count > MOST_ITEMS)
      throw new MalformedError(`a list of ${count} items is past the limit of ${MOST_ITEMS}`);
    return Array.from({ length: count }, readItem);
  }

  strings(): string[] {
    return this.list(() => this.string());
  }

  /** Properties end their frame, and clients may leave them out. */
  properties(): Map<string, string> {
    return new Map(this.done ? [] : this.list(() => [this.string(), this.string()] as const));
  }

  offsetSpecification(): OffsetSpecification | undefined {
    const type = this.u16();
    if (type === OffsetType.offset) return { offset: Number(this.bigint()) };
    if (type === OffsetType.timestamp) return { time: Number(BigInt.asIntN(64, this.bigint())) };
    if (type > OffsetType.timestamp) throw new MalformedError(`there is no kind of offset ${type}`);
    return ([undefined, 'first', 'last', 'next'] as const)[type];
  }
}

/** Writes any number of frames, each between `begin` and `end`. */
export class FrameWriter extends ByteWriter {
  #start = 0;

  begin(key: number): this {
    this.#start = this.length;
    return this.u32(0).u16(key).u16(1);
  }

  /** Begins the answer to a request. */
  answer(key: number, correlationId: number, code: number): this {
    return this.begin(key | RESPONSE)
      .u32(correlationId)
      .u16(code);
  }

  end(): this {
    putU32(this.buffer, this.#start, this.length - this.#start - 4);
    return this;
  }

  bigint(value: bigint | number): this {
    this.length = this.reserve(8).writeBigUInt64BE(BigInt.asUintN(64, BigInt(value)), this.length);
    return this;
  }

  string(text: string): this {
    const encoded = Buffer.from(text);
    return this.u16(encoded.length).bytes(encoded);
  }

  list<Item>(items: readonly Item[], writeItem: (item: Item) => void): this {
    this.u32(items.length);
    for (const item of items) writeItem(item);
    return this;
  }

  strings(texts: readonly string[]): this {
    return this.list(texts, (text) => this.string(text));
  }

  properties(properties: Readonly<Record<string, string>>): this {
    return this.list(Object.entries(properties), ([name, value]) => this.string(name).string(value));
  }
}
