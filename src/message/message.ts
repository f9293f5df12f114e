// A message as the core sees it, whichever protocol it came by. Its bytes stay as they arrived.
import murmurhash from 'murmurhash';
import { type Payload, TRANSIENT } from '../storage/log/records.ts';
import type { BytesMap } from '../support/bytes/bytes-map.ts';
import { getU64, NO_BYTES, viewBytes } from '../support/bytes/bytes.ts';
import type { Field, FieldTable } from './field-table.ts';
import { type Scalar, type Selectable, type SelectorField, textScalar } from './selector/scalar.ts';

/**
 * Stored beside a message, so that a queue learns which indexes it needs without reading any message. Bits 8 and 32
 * belong to the message's format.
 */
export const MessageFlag = {
  transient: TRANSIENT,
  hasExpiration: 2,
  hasPriority: 4,
  hasDeliveryTime: 16,
  /** The producer gave an empty routing key, and no annotation has supplied a key since. */
  isUntagged: 64,
} as const;

/** The properties that protocols have in common. Each is UTF-8 text, except that `timestamp` is seconds in 8 bytes. */
export const MessageProperty = {
  contentType: 0,
  contentEncoding: 1,
  correlationId: 5,
  replyTo: 6,
  expiration: 7,
  messageId: 8,
  timestamp: 9,
  type: 10,
  userId: 11,
  appId: 12,
} as const;

export type MessageProperty = (typeof MessageProperty)[keyof typeof MessageProperty];

const SELECTED_PROPERTIES: Partial<Record<SelectorField, MessageProperty>> = {
  message_id: MessageProperty.messageId,
  user_id: MessageProperty.userId,
  reply_to: MessageProperty.replyTo,
  correlation_id: MessageProperty.correlationId,
  content_type: MessageProperty.contentType,
  content_encoding: MessageProperty.contentEncoding,
  creation_time: MessageProperty.timestamp,
  group_id: MessageProperty.appId,
};

/** The hash of a message that has no key. */
export const NO_KEY = -1;
/** A chunked message that is larger, compressed or not, stays in chunks. */
export const LARGEST_JOINED_BYTES = 64 << 20;
/** The most chunked messages that may await their last chunk. Past this, the oldest counts as abandoned. */
export const MOST_UNFINISHED = 10_000;
export const NO_KEYS: readonly Buffer[] = [];
export const FILTER_VALUE_HEADER = 'x-stream-filter-value';
const FILTER_VALUE = Buffer.from(FILTER_VALUE_HEADER);

/** What the broker adds to a message, or puts in place of what its producer gave. */
export interface Annotations {
  readonly exchange?: string;
  /** Replaces the routing key, and any further keys that the producer hid from consumers. */
  readonly routingKey?: Buffer;
  readonly headers?: FieldTable;
  /** Milliseconds from the message's arrival. Infinity removes the expiration. */
  readonly expiration?: number;
  readonly recentDeaths?: number;
}

/** How one protocol's messages are stored. */
export interface Format {
  /** The first byte of a stored message. docs/internals/storage.md lists the ids. */
  readonly id: number;
  /** Prefixes the names under which other protocols carry what they have no field for. */
  readonly name: string;
  /** The feature level from which the nodes of a cluster send each other this format. Below it they convert to AMQP. */
  readonly featureLevel: number;
}

/** One part of a message that its producer cut up. */
export interface Chunk {
  readonly group: string;
  readonly index: number;
  readonly isFirst: boolean;
  readonly isLast: boolean;
  /** Whether the broker can put the message together, for a consumer of another protocol. */
  readonly isJoinable: boolean;
}

/** Reads a key in place, which saves making a buffer for each message. */
export interface KeyReader {
  readKey(bytes: Buffer, start: number, end: number): void;
}

/**
 * A view of a message's bytes, in a socket's input or in a block. Each field is read on demand. The view's owner points
 * it at the next message and reuses the bytes, so nothing that a view gives may be kept beyond the call that passed it.
 */
export abstract class Message implements Payload, Selectable {
  flags = 0;
  arrivedAt = 0;
  /** How many messages the batch has that this message came in, and this message's place in the batch. */
  span = 1;
  index = 0;
  /** What reading has decompressed since the view was last cleared. */
  decompressedBytes = 0;

  abstract readonly format: Format;
  abstract readonly exchange: string;
  /** The routing key is `keyBytes[keyStart, keyEnd)`. It may have any length. */
  abstract readonly keyBytes: Buffer;
  abstract readonly keyStart: number;
  abstract readonly keyEnd: number;
  abstract readonly headers: FieldTable;
  abstract readonly body: Buffer;
  /** What limits count. A format may estimate it, to avoid unpacking a batch. */
  abstract readonly bodySize: number;
  /** The message's own time to live in milliseconds, or Infinity. */
  abstract readonly expiration: number;
  /** How many `x-death` entries were made or raised since a client last published the message. */
  abstract readonly recentDeaths: number;
  abstract readonly storedSize: number;

  abstract property(name: MessageProperty): Buffer | undefined;
  /** The bytes that order the message among others: the value of `header`, or by default the format's own key. */
  abstract orderingKey(header: Buffer | undefined): Uint8Array | string | undefined;
  /** A message in the same format that has the annotations, and is in no batch. */
  abstract annotate(annotations: Annotations): Message;
  /** Writes the stored form, whose first byte is the format's id. */
  abstract writeTo(target: Buffer, at: number): void;
  /** `log` and `first`, the offset at which the record begins, identify a record that is read more than once. */
  abstract pointStored(bytes: Buffer, start: number, end: number, log?: number, first?: number): void;
  /** Lets go of the bytes that the view points at. */
  abstract clear(): void;

  get routingKey(): Buffer {
    return this.keyBytes.subarray(this.keyStart, this.keyEnd);
  }

  /** The keys that the message is routed by besides its routing key. */
  get otherKeys(): readonly Buffer[] {
    return NO_KEYS;
  }

  /** Those of `otherKeys` that consumers may see. */
  get visibleOtherKeys(): readonly Buffer[] {
    return NO_KEYS;
  }

  get priority(): number | undefined {
    return undefined;
  }

  /** The time before which the producer does not want the message delivered, or 0. */
  get deliverAt(): number {
    return 0;
  }

  get chunk(): Chunk | undefined {
    return undefined;
  }

  /** A message of a batch, by itself and with nothing lost, if its format can give that cheaply. */
  get unbatched(): Message | undefined {
    return undefined;
  }

  /** What a stream's readers can select the message by. */
  get filterValue(): Field | undefined {
    return this.header(FILTER_VALUE);
  }

  /** Whether the message deletes its key from a compacted stream. */
  get isTombstone(): boolean {
    return this.bodySize === 0;
  }

  /** The value of `header`, or by default the routing key. It is empty if there is none, and absent if it cannot be told. */
  compactionKey(header: Buffer | undefined): Uint8Array | undefined {
    if (header !== undefined) return this.header(header)?.asKey() ?? NO_BYTES;
    // Through the default exchange the routing key is the stream's name, which tells no message from another.
    return this.exchange === '' ? undefined : viewBytes(this.keyBytes, this.keyStart, this.keyEnd);
  }

  /** The stored batch with the same span, but without the messages that are not kept. It may be this batch itself. */
  thinned(_isKept: (index: number) => boolean): Payload {
    return this;
  }

  /** For a last chunk: the whole message, given the bodies of all its chunks. The result owns its bytes. */
  joined(_bodies: Buffer): Message {
    return this;
  }

  header(name: Buffer): Field | undefined {
    return this.headers.get(name.toString());
  }

  selectorField(name: SelectorField): Scalar {
    const property = SELECTED_PROPERTIES[name];
    const value = property === undefined ? undefined : this.property(property);
    if (value === undefined) return undefined;
    return property === MessageProperty.timestamp ? getU64(value, 0) * 1000 : textScalar(value);
  }

  selectorProperty(name: Buffer): Scalar {
    return this.header(name)?.asScalar();
  }

  findExchange<Value>(exchanges: BytesMap<Value>): Value | undefined {
    return exchanges.get(this.exchange);
  }

  /** Refuses a published message whose properties the broker cannot act on, and sets `flags`. */
  admit(): void {}

  /** The 31-bit hash of the ordering key, or `NO_KEY`. */
  keyHash(header: Buffer | undefined): number {
    const key = this.orderingKey(header);
    return key === undefined || key.length === 0 ? NO_KEY : hashKey(key);
  }

  /** Shows the ordering key, which is empty if there is none. */
  showKey(header: Buffer | undefined, reader: KeyReader): void {
    const key = Buffer.from(this.orderingKey(header) ?? '');
    reader.readKey(key, 0, key.length);
  }

  /** Gives a copy of `original` its time of arrival, and `flags` as changed by the annotations that the copy has gained. */
  protected inherit(original: Message, flags: number, { routingKey, expiration }: Annotations): this {
    if (routingKey?.length) flags &= ~MessageFlag.isUntagged;
    if (expiration === Infinity) flags &= ~MessageFlag.hasExpiration;
    else if (expiration !== undefined) flags |= MessageFlag.hasExpiration;
    this.flags = flags;
    this.arrivedAt = original.arrivedAt;
    return this;
  }
}

/** MurmurHash3 without its top bit, as Pulsar hashes keys. */
export function hashKey(key: Uint8Array | string): number {
  return murmurhash.v3(key, 0) & 0x7fffffff;
}
