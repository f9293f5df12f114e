// An MQTT message, in a socket's input or as it is stored. docs/internals/storage.md has the stored form.
import { isUtf8 } from 'node:buffer';
import { TOPIC_EXCHANGE } from '../../../broker/topology/built-in-exchanges.ts';
import { AnnotatedMessage } from '../../../message/annotated-message.ts';
import { EMPTY_TABLE, Field, type FieldTable } from '../../../message/field-table.ts';
import { MessageFlag, MessageProperty } from '../../../message/message.ts';
import type { BytesMap } from '../../../support/bytes/bytes-map.ts';
import {
  copyPart,
  getU16,
  getU32,
  NO_BYTES,
  putU16,
  putU32,
  viewBytes,
} from '../../../support/bytes/bytes.ts';
import { TEN_YEARS_MS } from '../../../support/clock.ts';
import { MalformedError } from '../../../support/errors.ts';
import { protocolError } from '../codec/packets.ts';
import { decodeProperties, encodeProperties, NO_PROPERTIES, type Properties } from '../codec/properties.ts';
import { MQTT_FORMAT } from './format.ts';
import { swapSeparators } from './topics.ts';

export const RESPONSE_TOPIC_HEADER = 'x-reply-to-topic';
/** For correlation data that is not short text, which is all that AMQP 0-9-1's property can hold. */
export const CORRELATION_HEADER = 'x-correlation-id';

const Option = { qos: 3, retain: 4, isRetainedCopy: 8, hasExtras: 16 } as const;
/** The format's id, the options, and the sizes of the key and the properties. */
const HEADER_SIZE = 6;
/** The expiry, and the sizes of the tag and the annotations. */
const EXTRAS_SIZE = 10;
const EXCHANGE_NAME = Buffer.from(TOPIC_EXCHANGE);

export class MqttMessage extends AnnotatedMessage {
  readonly format = MQTT_FORMAT;
  qos = 0;
  retain = false;
  /** A retained message, copied for a new subscription. */
  isRetainedCopy = false;
  /** The filter that a retained copy is for. Otherwise the publisher's client id, if a subscription's `noLocal` needs it. */
  tag = NO_BYTES;
  /** 0 if the message does not expire. */
  expirySeconds = 0;
  /** The properties that go to subscribers unchanged are `propertyBytes[propertyStart, propertyEnd)`. */
  propertyBytes = NO_BYTES;
  propertyStart = 0;
  propertyEnd = 0;
  bodyBytes = NO_BYTES;
  bodyStart = 0;
  bodyEnd = 0;
  protected storedAnnotations = NO_BYTES;
  #keyBytes = NO_BYTES;
  #keyStart = 0;
  #keyEnd = 0;

  static fromStored(stored: Buffer): MqttMessage {
    const message = new MqttMessage();
    message.pointStored(stored, 0, stored.length);
    message.admit();
    return message;
  }

  override get exchange(): string {
    return this.annotations.exchange ?? TOPIC_EXCHANGE;
  }

  override get keyBytes(): Buffer {
    return this.#newKey() ?? this.#keyBytes;
  }

  override get keyStart(): number {
    return this.hasOwnKey ? this.#keyStart : 0;
  }

  override get keyEnd(): number {
    return this.#newKey()?.length ?? this.#keyEnd;
  }

  /** False once the broker has given the message another key, as it may to a dead letter. */
  get hasOwnKey(): boolean {
    return this.#newKey() === undefined;
  }

  get body(): Buffer {
    return this.bodyBytes.subarray(this.bodyStart, this.bodyEnd);
  }

  get bodySize(): number {
    return this.bodyEnd - this.bodyStart;
  }

  /** An annotation that removes the expiration leaves only the flag cleared. */
  override get expiration(): number {
    if ((this.flags & MessageFlag.hasExpiration) === 0) return Infinity;
    return this.annotations.expiration ?? Math.min(1000 * this.expirySeconds, TEN_YEARS_MS);
  }

  get properties(): Readonly<Properties> {
    const { propertyBytes, propertyStart, propertyEnd } = this;
    if (propertyStart === propertyEnd) return NO_PROPERTIES;
    try {
      return decodeProperties(propertyBytes, propertyStart, propertyEnd, 'publish');
    } catch (cause) {
      throw new MalformedError('the properties of an MQTT message are not valid', { cause });
    }
  }

  get storedSize(): number {
    const extras = this.#hasExtras() ? EXTRAS_SIZE + this.tag.length + this.storedAnnotations.length : 0;
    const keySize = this.#keyEnd - this.#keyStart;
    return HEADER_SIZE + keySize + this.propertyEnd - this.propertyStart + extras + this.bodySize;
  }

  protected get ownKey(): Buffer {
    return this.#keyBytes.subarray(this.#keyStart, this.#keyEnd);
  }

  /** Of user properties with the same name, the first counts. */
  protected get ownHeaders(): FieldTable {
    if (this.propertyStart === this.propertyEnd) return EMPTY_TABLE;
    const { responseTopic, correlationData, user = [] } = this.properties;
    const headers = new Map<string, Field>();
    if (responseTopic !== undefined)
      headers.set(RESPONSE_TOPIC_HEADER, Field.text(swapSeparators(responseTopic)));
    if (correlationData !== undefined && !isShortText(correlationData))
      headers.set(CORRELATION_HEADER, new Field('x', correlationData));
    for (const [name, value] of user) if (!headers.has(name)) headers.set(name, Field.text(value));
    return headers;
  }

  pointKey(bytes: Buffer, start: number, end: number): void {
    this.#keyBytes = bytes;
    this.#keyStart = start;
    this.#keyEnd = end;
  }

  pointBody(bytes: Buffer, start: number, end: number): void {
    this.bodyBytes = bytes;
    this.bodyStart = start;
    this.bodyEnd = end;
  }

  /** Keeps those of a PUBLISH's or a will's properties that belong to the message. */
  setProperties(all: Readonly<Properties>): void {
    this.expirySeconds = this.propertyStart = this.propertyEnd = 0;
    if (all === NO_PROPERTIES) return;
    const { messageExpiry, payloadFormat, contentType, responseTopic, correlationData, user } = all;
    if (responseTopic !== undefined && !/^[^+#]+$/.test(responseTopic))
      throw protocolError('a response topic is empty, or contains a wildcard');
    // An expiry of 0 is taken as the shortest that leaves time for a delivery.
    if (messageExpiry !== undefined) this.expirySeconds = Math.max(1, messageExpiry);
    this.propertyBytes = encodeProperties({
      payloadFormat,
      contentType,
      responseTopic,
      correlationData,
      user,
    });
    this.propertyEnd = this.propertyBytes.length;
  }

  property(name: MessageProperty): Buffer | undefined {
    if (name === MessageProperty.contentType) {
      const { contentType } = this.properties;
      return contentType === undefined ? undefined : Buffer.from(contentType);
    }
    const data = name === MessageProperty.correlationId ? this.properties.correlationData : undefined;
    return data !== undefined && isShortText(data) ? data : undefined;
  }

  orderingKey(header: Buffer | undefined): Uint8Array | undefined {
    if (header !== undefined) return this.header(header)?.asKey();
    return viewBytes(this.keyBytes, this.keyStart, this.keyEnd);
  }

  override findExchange<Value>(exchanges: BytesMap<Value>): Value | undefined {
    if (this.storedAnnotations !== NO_BYTES) return super.findExchange(exchanges);
    return exchanges.find(EXCHANGE_NAME, 0, EXCHANGE_NAME.length);
  }

  override admit(): void {
    this.flags =
      (this.qos === 0 ? MessageFlag.transient : 0) | (this.expirySeconds > 0 ? MessageFlag.hasExpiration : 0);
  }

  /** A message that shares no bytes with this one. */
  copy(): MqttMessage {
    return this.withStoredAnnotations(this.storedAnnotations);
  }

  toStored(): Buffer {
    const stored = Buffer.allocUnsafe(this.storedSize);
    this.writeTo(stored, 0);
    return stored;
  }

  writeTo(target: Buffer, at: number): void {
    const { tag, storedAnnotations } = this;
    const hasExtras = this.#hasExtras();
    target[at] = MQTT_FORMAT.id;
    target[at + 1] =
      this.qos |
      (this.retain ? Option.retain : 0) |
      (this.isRetainedCopy ? Option.isRetainedCopy : 0) |
      (hasExtras ? Option.hasExtras : 0);
    at = putU16(target, at + 2, this.#keyEnd - this.#keyStart);
    at = putU16(target, at, this.propertyEnd - this.propertyStart);
    at = copyPart(this.#keyBytes, this.#keyStart, this.#keyEnd, target, at);
    at = copyPart(this.propertyBytes, this.propertyStart, this.propertyEnd, target, at);
    if (hasExtras) {
      at = putU16(target, putU32(target, at, this.expirySeconds), tag.length);
      at = putU32(target, at, storedAnnotations.length);
      at += tag.copy(target, at);
      at += storedAnnotations.copy(target, at);
    }
    copyPart(this.bodyBytes, this.bodyStart, this.bodyEnd, target, at);
  }

  pointStored(bytes: Buffer, start: number, end: number): void {
    const options = bytes[start + 1];
    const keyEnd = start + HEADER_SIZE + getU16(bytes, start + 2);
    let at = keyEnd + getU16(bytes, start + 4);
    this.qos = options & Option.qos;
    this.retain = (options & Option.retain) !== 0;
    this.isRetainedCopy = (options & Option.isRetainedCopy) !== 0;
    this.pointKey(bytes, start + HEADER_SIZE, keyEnd);
    this.propertyBytes = bytes;
    this.propertyStart = keyEnd;
    this.propertyEnd = at;
    this.expirySeconds = 0;
    this.tag = this.storedAnnotations = NO_BYTES;
    if (options & Option.hasExtras) at = this.#pointExtras(bytes, at);
    if (at > end) throw new MalformedError('an MQTT message runs past the end of its record');
    this.pointBody(bytes, at, end);
  }

  clear(): void {
    this.#keyBytes = this.propertyBytes = this.bodyBytes = this.tag = this.storedAnnotations = NO_BYTES;
  }

  protected withStoredAnnotations(annotations: Buffer): MqttMessage {
    const copy = MqttMessage.fromStored(this.toStored());
    copy.storedAnnotations = annotations;
    copy.flags = this.flags;
    copy.arrivedAt = this.arrivedAt;
    return copy;
  }

  #newKey(): Buffer | undefined {
    return this.storedAnnotations === NO_BYTES ? undefined : this.annotations.routingKey;
  }

  #hasExtras(): boolean {
    return this.expirySeconds > 0 || this.tag !== NO_BYTES || this.storedAnnotations !== NO_BYTES;
  }

  /** Returns where the extras end. */
  #pointExtras(bytes: Buffer, at: number): number {
    const tagStart = at + EXTRAS_SIZE;
    const tagEnd = tagStart + getU16(bytes, at + 4);
    const end = tagEnd + getU32(bytes, at + 6);
    this.expirySeconds = getU32(bytes, at);
    if (tagEnd > tagStart) this.tag = bytes.subarray(tagStart, tagEnd);
    if (end > tagEnd) this.storedAnnotations = bytes.subarray(tagEnd, end);
    return end;
  }
}

const isShortText = (bytes: Buffer): boolean => bytes.length <= 255 && isUtf8(bytes);
