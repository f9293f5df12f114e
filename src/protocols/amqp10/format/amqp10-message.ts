import { AnnotatedMessage } from '../../../message/annotated-message.ts';
import { EMPTY_TABLE, Field, type FieldTable } from '../../../message/field-table.ts';
import {
  type Annotations,
  type Format,
  type KeyReader,
  type Message,
  MessageFlag,
  MessageProperty,
  NO_KEYS,
} from '../../../message/message.ts';
import { type Scalar, SELECTOR_FIELDS, type SelectorField } from '../../../message/selector/scalar.ts';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import type { BytesMap } from '../../../support/bytes/bytes-map.ts';
import {
  copyBytes,
  copyPart,
  getU16,
  getU32,
  NO_BYTES,
  putU32,
  viewBytes,
} from '../../../support/bytes/bytes.ts';
import { MalformedError, preconditionFailed } from '../../../support/errors.ts';
import { Descriptor } from '../codec/descriptors.ts';
import { Code } from '../codec/types.ts';
import type { Value } from '../codec/value.ts';
import { parseAddress } from './addresses.ts';
import { scalarOf, urnOf } from './fields.ts';
import { AMQP10_FORMAT } from './format.ts';
import { BASIC_TYPE, COPY_KEYS, headersOf, isIdInHeader } from './headers.ts';
import { PropertyField, Sections } from './sections.ts';

/** The neutral `type` of a message whose body is left in AMQP 1.0's encoding. */
export const ENCODED_BODY: Buffer = Buffer.from('amqp-1.0');
export const LONGEST_KEY = 0xffff;

/** The format's own flag: the annotation `x-cc` has further routing keys. */
const HAS_COPY_KEYS = 8;
const COPY_KEYS_BYTES = Buffer.from(COPY_KEYS);
const NO_ADDRESS = Buffer.alloc(3);

/** An exchange and a routing key, as `pointAddress` takes them. */
export function encodeAddress(exchange: string, key: Buffer): Buffer {
  return new ByteWriter().shortText(exchange).u16(key.length).bytes(key).view();
}

/**
 * An AMQP 1.0 message: the sections as its producer sent them, the address that they were sent to, and what the broker
 * has added. To publish one, call `pointAddress` and `sections.point`.
 */
export class Amqp10Message extends AnnotatedMessage {
  /** The exchange behind a length of one byte, and the routing key behind a length of two. */
  addressBytes: Buffer = NO_ADDRESS;
  addressStart = 0;
  protected storedAnnotations: Buffer = NO_BYTES;
  readonly #sections = new Sections();
  #keyStart = 3;
  #keyEnd = 3;

  get format(): Format {
    return AMQP10_FORMAT;
  }

  /** A getter, so that a view of a batch can find a message's bytes only when they are asked for. */
  get sections(): Sections {
    return this.#sections;
  }

  get isAnnotated(): boolean {
    return this.storedAnnotations !== NO_BYTES;
  }

  /** The exchange is `addressBytes[addressStart + 1, exchangeEnd)`. */
  get exchangeEnd(): number {
    return this.#keyStart - 2;
  }

  override get exchange(): string {
    return this.addressBytes.toString('utf8', this.addressStart + 1, this.exchangeEnd);
  }

  override get keyBytes(): Buffer {
    return this.addressBytes;
  }

  override get keyStart(): number {
    return this.#keyStart;
  }

  override get keyEnd(): number {
    return this.#keyEnd;
  }

  get body(): Buffer {
    return this.sections.body;
  }

  get bodySize(): number {
    return this.sections.locate().bodySize;
  }

  override get expiration(): number {
    if ((this.flags & MessageFlag.hasExpiration) === 0) return Infinity;
    return this.annotations.expiration ?? Math.max(this.sections.locate().ttl, 0);
  }

  override get priority(): number | undefined {
    const { priority } = this.sections.locate();
    return priority < 0 ? undefined : priority;
  }

  override get otherKeys(): readonly Buffer[] {
    return this.flags & HAS_COPY_KEYS ? this.#copyKeys()!.map(({ bytes }) => bytes) : NO_KEYS;
  }

  override get visibleOtherKeys(): readonly Buffer[] {
    return this.otherKeys;
  }

  /** Clients write a missing body as a value that is null. */
  override get isTombstone(): boolean {
    const { bytes, bodyKind, bodySize, bodyStart } = this.sections.locate();
    return (
      bodySize === 0 ||
      (bodyKind === Descriptor.value && bodySize === 4 && bytes[bodyStart + 3] === Code.null)
    );
  }

  property(name: MessageProperty): Buffer | undefined {
    const { sections } = this;
    switch (name) {
      case MessageProperty.userId:
        return sections.property(PropertyField['user-id'])?.bytes;
      case MessageProperty.appId:
        return textOf(sections.property(PropertyField['group-id']));
      case MessageProperty.contentType:
        return textOf(sections.property(PropertyField['content-type']));
      case MessageProperty.contentEncoding:
        return textOf(sections.property(PropertyField['content-encoding']));
      case MessageProperty.messageId:
        return idOf(sections.property(PropertyField['message-id']));
      case MessageProperty.correlationId:
        return idOf(sections.property(PropertyField['correlation-id']));
      case MessageProperty.replyTo: {
        const replyTo = textOf(sections.property(PropertyField['reply-to']));
        const address = replyTo && parseAddress(replyTo.toString());
        return address?.isQueue ? Buffer.from(address.key) : replyTo;
      }
      case MessageProperty.timestamp: {
        const time = sections.property(PropertyField['creation-time'])?.asEpochMs();
        return time === undefined ? undefined : Field.timestamp(Math.max(0, time)).bytes;
      }
      case MessageProperty.expiration:
        return this.expiration < Infinity ? Buffer.from(String(this.expiration)) : undefined;
      case MessageProperty.type:
        if (sections.locate().bodyKind !== Descriptor.data) return ENCODED_BODY;
        return textOf(sections.annotations?.asRecord()?.get(BASIC_TYPE));
    }
  }

  override selectorField(name: SelectorField): Scalar {
    return scalarOf(this.sections.property(SELECTOR_FIELDS.indexOf(name)));
  }

  override selectorProperty(name: Buffer): Scalar {
    return scalarOf(this.sections.find(this.sections.locate().applicationPropertiesAt, name));
  }

  override findExchange<Found>(exchanges: BytesMap<Found>): Found | undefined {
    return exchanges.find(this.addressBytes, this.addressStart + 1, this.exchangeEnd);
  }

  override admit(): void {
    const { fault, flags, annotationsAt } = this.sections.locate();
    if (fault !== undefined) throw fault;
    const reserved = annotationsAt < 0 ? undefined : this.sections.reservedAnnotation();
    if (reserved !== undefined)
      throw new MalformedError(`the annotation '${reserved}' does not begin with 'x-'`);
    this.flags =
      flags |
      (this.#keyStart === this.#keyEnd ? MessageFlag.isUntagged : 0) |
      (annotationsAt >= 0 && this.#copyKeys() !== undefined ? HAS_COPY_KEYS : 0);
  }

  orderingKey(header: Buffer | undefined): Uint8Array | undefined {
    if (header === undefined) return viewBytes(this.addressBytes, this.#keyStart, this.#keyEnd);
    return this.header(header)?.asKey();
  }

  override showKey(header: Buffer | undefined, reader: KeyReader): void {
    if (header === undefined) reader.readKey(this.addressBytes, this.#keyStart, this.#keyEnd);
    else super.showKey(header, reader);
  }

  /** A new address replaces the stored one, so that reading the key never needs the annotations. */
  override annotate(annotations: Annotations): Message {
    const { exchange = this.exchange, routingKey, ...others } = annotations;
    const copy = super.annotate(others) as Amqp10Message;
    copy.pointAddress(encodeAddress(exchange, routingKey ?? this.routingKey), 0);
    return copy.inherit(this, routingKey ? copy.flags & ~HAS_COPY_KEYS : copy.flags, annotations);
  }

  pointAddress(bytes: Buffer, start: number): void {
    this.addressBytes = bytes;
    this.addressStart = start;
    this.#keyStart = start + bytes[start] + 3;
    this.#keyEnd = this.#keyStart + getU16(bytes, this.#keyStart - 2);
  }

  clear(): void {
    this.pointAddress(NO_ADDRESS, 0);
    this.storedAnnotations = NO_BYTES;
    this.#sections.clear();
  }

  // The stored form: the format (1 byte), whether there are annotations (1), the address, any annotations behind their
  // size (4), and the sections.

  get storedSize(): number {
    const { sections } = this;
    const annotationsSize = this.isAnnotated ? 4 + this.storedAnnotations.length : 0;
    return 2 + this.#keyEnd - this.addressStart + annotationsSize + sections.end - sections.start;
  }

  writeTo(target: Buffer, at: number): void {
    const { sections, storedAnnotations: stored, isAnnotated } = this;
    target[at] = AMQP10_FORMAT.id;
    target[at + 1] = isAnnotated ? 1 : 0;
    at = copyPart(this.addressBytes, this.addressStart, this.#keyEnd, target, at + 2);
    if (isAnnotated) at = copyBytes(stored, 0, stored.length, target, putU32(target, at, stored.length));
    // `copyPart` keeps views of two buffers, and the sections are in a third.
    copyBytes(sections.bytes, sections.start, sections.end, target, at);
  }

  pointStored(bytes: Buffer, start: number, end: number): void {
    this.pointAddress(bytes, start + 2);
    const at = this.#keyEnd;
    const sectionsAt = bytes[start + 1] === 0 ? at : at + 4 + getU32(bytes, at);
    if (!(sectionsAt <= end)) throw new MalformedError('a message runs past the end of its record');
    this.storedAnnotations = sectionsAt === at ? NO_BYTES : bytes.subarray(at + 4, sectionsAt);
    this.sections.point(bytes, sectionsAt, end);
  }

  protected get ownKey(): Buffer {
    return this.routingKey;
  }

  protected get ownHeaders(): FieldTable {
    const { annotationsAt, bareStart, bodyStart } = this.sections.locate();
    return annotationsAt < 0 && bareStart === bodyStart ? EMPTY_TABLE : headersOf(this.sections);
  }

  protected withStoredAnnotations(stored: Buffer): Amqp10Message {
    const { bytes, start, end } = this.sections;
    const copy = new Amqp10Message();
    copy.sections.point(bytes, start, end);
    copy.storedAnnotations = stored.length === 0 ? NO_BYTES : stored;
    copy.flags = this.flags;
    return copy;
  }

  #copyKeys(): Value[] | undefined {
    const keys = this.sections.find(this.sections.locate().annotationsAt, COPY_KEYS_BYTES);
    const items = keys?.asItems();
    if (keys === undefined || items?.every(({ type }) => type === 'string')) return items;
    throw preconditionFailed(`the annotation '${COPY_KEYS}' must be a list of strings`);
  }
}

function textOf(value: Value | undefined): Buffer | undefined {
  return value?.isText ? value.bytes : undefined;
}

function idOf(id: Value | undefined): Buffer | undefined {
  if (id === undefined || isIdInHeader(id)) return undefined;
  const text = id.type === 'uuid' ? urnOf(id.bytes) : id.asBigInt()?.toString();
  return text === undefined ? textOf(id) : Buffer.from(text);
}
