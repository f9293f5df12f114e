import { AnnotatedMessage } from '../../../message/annotated-message.ts';
import { EMPTY_TABLE, Field, type FieldTable } from '../../../message/field-table.ts';
import { type Chunk, LARGEST_JOINED_BYTES, MessageFlag, MessageProperty } from '../../../message/message.ts';
import type { Payload } from '../../../storage/log/records.ts';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { copyBytes, getU16, getU32, NO_BYTES, putU16 } from '../../../support/bytes/bytes.ts';
import { SMALLEST_SHARED_BYTES } from '../../../support/bytes/shared-bytes.ts';
import { describeError } from '../../../support/errors.ts';
import { unpackOnce } from '../../shared/batches/unpacked.ts';
import { type BatchLayout, COMPACTED_OUT, type OwnFields } from './batch.ts';
import { compress } from './compression.ts';
import {
  addToEntry,
  asWholeEntry,
  type DecodedEntry,
  isChunk,
  keyFields,
  messageKeyOf,
  type Metadata,
  propertiesOf,
  readEntry,
  replacePayload,
  spanOf,
  writeEntry,
  writeEntryTo,
} from './entry.ts';
import { PULSAR_FORMAT } from './format.ts';
import { unpack, type UnpackedEntry } from './unpack.ts';

// Stored, an entry follows its format (1 byte) and the number of messages that a client will find in it (2).
export const PREFIX_SIZE = 3;
/** A larger message out of a compressed batch is compressed again, or it might not fit a client's frames. */
const LARGEST_SENT_PLAIN = 512 << 10;

const SCRATCH = new ByteWriter();

const UNREADABLE = 'x-pulsar-unreadable';

// The format's own flags.
const IS_ANNOTATED = 8;
const IS_CHUNK = 32;

/** An entry on its way into a log. */
export class IncomingEntry implements Payload {
  readonly flags: number;
  readonly span: number;
  readonly arrivedAt: number;
  readonly #entry: Uint8Array;
  readonly #count: number;

  constructor(entry: Uint8Array, metadata: Metadata, arrivedAt: number) {
    this.flags = (metadata.deliverAt ? MessageFlag.hasDeliveryTime : 0) | (isChunk(metadata) ? IS_CHUNK : 0);
    this.#count = metadata.batchSize ?? 1;
    this.span = spanOf(metadata);
    this.arrivedAt = arrivedAt;
    this.#entry = entry;
  }

  get storedSize(): number {
    return PREFIX_SIZE + this.#entry.length;
  }

  writeTo(target: Buffer, at: number): void {
    target[at] = PULSAR_FORMAT.id;
    target.set(this.#entry, putU16(target, at + 1, this.#count));
  }
}

/** One message in a stored entry. */
export class PulsarMessage extends AnnotatedMessage {
  readonly format = PULSAR_FORMAT;
  /** The entry is `bytes[entryStart, entryEnd)`. */
  bytes: Buffer = NO_BYTES;
  entryStart = 0;
  entryEnd = 0;

  #log: number | undefined;
  #first: number | undefined;
  #entry: DecodedEntry | undefined;
  #storedPayload: Buffer | undefined;
  #unpacked: UnpackedEntry | undefined;
  #latestFields: { readonly index: number; readonly fields: OwnFields } | undefined;

  pointStored(bytes: Buffer, start: number, end: number, log?: number, first?: number): void {
    if (first === undefined || first !== this.#first || bytes !== this.bytes || end !== this.entryEnd)
      this.#entry = this.#storedPayload = this.#unpacked = this.#latestFields = undefined;
    this.#log = log;
    this.#first = first;
    this.bytes = bytes;
    this.entryStart = start + PREFIX_SIZE;
    this.entryEnd = end;
  }

  clear(): void {
    this.pointStored(NO_BYTES, 0, 0);
    this.decompressedBytes = 0;
  }

  get storedSize(): number {
    return PREFIX_SIZE + this.entryEnd - this.entryStart;
  }

  writeTo(target: Buffer, at: number): void {
    copyBytes(this.bytes, this.entryStart - PREFIX_SIZE, this.entryEnd, target, at);
  }

  get metadata(): Metadata {
    return this.#decoded().metadata;
  }

  /** How many messages a client finds in the entry, which is what the entry costs in permits. */
  get count(): number {
    return getU16(this.bytes, this.entryStart - 2);
  }

  get isAnnotated(): boolean {
    return (this.flags & IS_ANNOTATED) !== 0;
  }

  get body(): Buffer {
    return this.#bodyOf(this.index);
  }

  /** Only an annotated message can be in a queue, whose limits need the exact size. */
  get bodySize(): number {
    return this.isAnnotated ? this.body.length : Math.ceil((this.entryEnd - this.entryStart) / this.span);
  }

  override get deliverAt(): number {
    return this.flags & MessageFlag.hasDeliveryTime ? (this.metadata.deliverAt?.toNumber() ?? 0) : 0;
  }

  override get chunk(): Chunk | undefined {
    if ((this.flags & IS_CHUNK) === 0) return undefined;
    const {
      chunkGroup = '',
      chunkIndex = 0,
      chunkCount = 0,
      chunkedSize = 0,
      uncompressedSize = 0,
      encryptionKeys,
    } = this.metadata;
    const isLast = chunkIndex === chunkCount - 1;
    // Each chunk is encrypted by itself. An annotated chunk has been dead-lettered, apart from the others.
    const isJoinable =
      encryptionKeys.length === 0 &&
      !this.isAnnotated &&
      this.span === 1 &&
      Math.max(chunkedSize, uncompressedSize) <= LARGEST_JOINED_BYTES;
    return { group: chunkGroup, index: chunkIndex, isFirst: chunkIndex === 0, isLast, isJoinable };
  }

  override joined(bodies: Buffer): PulsarMessage {
    const entry = asWholeEntry(this.bytes.subarray(this.entryStart, this.entryEnd), bodies);
    const message = messageOf(entry, 1, this.flags & ~IS_CHUNK);
    message.arrivedAt = this.arrivedAt;
    return message;
  }

  /** A message that comes alone is judged by its metadata, so it may be compressed or encrypted. */
  override get isTombstone(): boolean {
    if (this.#isBatch()) return this.body.length === 0;
    const { isValueNull, compression, encryptionKeys, uncompressedSize } = this.metadata;
    if (isChunk(this.metadata)) return false;
    const isPlain = !compression && encryptionKeys.length === 0;
    return isValueNull === true || (isPlain ? this.#stored().length : uncompressedSize) === 0;
  }

  /** This is the message's key, whatever its ordering key. An empty key is neither a key here nor the lack of a key. */
  override compactionKey(header: Buffer | undefined): Uint8Array | undefined {
    if (this.#isBatch() && this.#layout() === undefined) return undefined;
    const { key, properties } = this.#fields();
    if (properties.at(0)?.key === UNREADABLE) return undefined;
    const found = header === undefined ? this.keyBytes : super.compactionKey(header);
    return header === undefined && key === '' && found!.length === 0 ? undefined : found;
  }

  /** A batch that cannot be split stays whole. */
  override thinned(isKept: (index: number) => boolean): Payload {
    const kept = Array.from({ length: this.span }, (_, index) => index).filter((index) => isKept(index));
    const plain = this.#layout()?.thin(this.#payload(), this.span, kept, new ByteWriter()).view();
    if (plain === undefined || plain.equals(this.#payload())) return this;
    const { metadata } = this;
    const { payload } = compress(plain, metadata.compression ?? 0);
    const entry = replacePayload(this.bytes.subarray(this.entryStart, this.entryEnd), payload, plain.length);
    return new IncomingEntry(entry, metadata, this.arrivedAt);
  }

  property(name: MessageProperty): Buffer | undefined {
    if (name !== MessageProperty.timestamp) return undefined;
    const { eventTime } = this.#fields();
    const time = eventTime?.greaterThan(0) ? eventTime : this.metadata.publishTime;
    return Field.timestamp(Math.max(0, time.toNumber())).bytes;
  }

  orderingKey(header: Buffer | undefined): Uint8Array | string | undefined {
    const { routingKey, headers } = this.annotations;
    const name = header?.toString();
    const key =
      name === undefined
        ? this.#orderingKeyWith(routingKey)
        : (headers?.get(name)?.asKey() ?? this.#fields().properties.find((each) => each.key === name)?.value);
    // The chunks of a message with no key must still stay together, and their joined message takes their place.
    return key?.length ? key : this.metadata.chunkGroup;
  }

  override keyHash(header: Buffer | undefined): number {
    const layout = header === undefined ? this.#layout() : undefined;
    return layout?.keyHashOf(this.#payload(), this.index) ?? super.keyHash(header);
  }

  /** The whole entry as a client gets it: the producer's bytes, with any annotations as properties and as the key. */
  clientEntry(): Buffer {
    const entry = this.bytes.subarray(this.entryStart, this.entryEnd);
    if (!this.isAnnotated) return Buffer.from(entry);
    const { headers = EMPTY_TABLE, routingKey } = this.annotations;
    const additions = { properties: propertiesOf(headers), ...(routingKey && keyFields(routingKey)) };
    return addToEntry(entry, this.storedAnnotations, additions);
  }

  /** The bytes that a message takes in this batch, uncompressed. In a batch that cannot be split, each has all of them. */
  sizeOf(index: number): number {
    return this.#unpack().layout?.recordSizeOf(index) ?? this.storedSize;
  }

  /** An entry that holds just one of this batch's messages. */
  entryOf(index: number): Buffer {
    const { fault } = this.#unpack();
    const { producerName, publishTime, schemaVersion, schemaId, sequenceId } = this.metadata;
    const fields = this.#fieldsOf(index);
    const payload = this.#bodyOf(index);
    const { properties, key, isKeyBase64, isKeyNull, isValueNull, orderingKey, eventTime } = fields;
    const notes = fault === undefined ? [] : [{ key: UNREADABLE, value: fault }];
    const isLarge = payload.length > this.#largestSentPlain();
    const packed = isLarge ? compress(payload) : undefined;
    const ofMessage = { key, isKeyBase64, isKeyNull, isValueNull, orderingKey, eventTime };
    const alone = {
      ...ofMessage,
      producerName,
      publishTime,
      schemaVersion,
      schemaId,
      properties: [...notes, ...properties],
      sequenceId: fields.sequenceId ?? sequenceId.add(index),
      compression: packed?.compression,
      uncompressedSize: payload.length,
    };
    return writeEntry(alone, packed?.payload ?? payload);
  }

  /**
   * A batch of only these messages of this batch, which is valid until the next call. There is none if this batch cannot
   * be split, or if the messages might not fit a client's frames once they are decompressed.
   */
  batchOf(indexes: readonly number[]): Buffer | undefined {
    const layout = this.#layout();
    const size = this.#sizeOfAll(indexes);
    if (layout === undefined || size > this.#largestSentPlain()) return undefined;
    const sequenceId = this.#fieldsOf(indexes[0]).sequenceId ?? this.metadata.sequenceId.add(indexes[0]);
    return this.#writeBatch(sequenceId, indexes.length, size, () =>
      layout.copyRecords(this.#payload(), indexes, SCRATCH),
    );
  }

  /** Like `batchOf`, but the messages keep their indexes, which are in order. An ack set must hide the other indexes. */
  partOf(indexes: readonly number[]): Buffer | undefined {
    const { span } = this;
    const layout = this.#layout();
    const size = this.#sizeOfAll(indexes) + (span - indexes.length) * COMPACTED_OUT.length;
    if (layout === undefined || size > this.#largestSentPlain()) return undefined;
    return this.#writeBatch(this.metadata.sequenceId, span, size, () =>
      layout.thin(this.#payload(), span, indexes, SCRATCH),
    );
  }

  #sizeOfAll(indexes: readonly number[]): number {
    return indexes.reduce((sum, index) => sum + this.sizeOf(index), 0);
  }

  #writeBatch(
    sequenceId: Metadata['sequenceId'],
    batchSize: number,
    uncompressedSize: number,
    writePayload: () => void,
  ): Buffer {
    const { producerName, publishTime, schemaVersion, schemaId } = this.metadata;
    const metadata = {
      producerName,
      publishTime,
      schemaVersion,
      schemaId,
      sequenceId,
      batchSize,
      uncompressedSize,
    };
    SCRATCH.clear();
    return writeEntryTo(SCRATCH, metadata, writePayload);
  }

  /** Whether the batch's messages can be told apart. */
  get isSplittable(): boolean {
    return this.#layout() !== undefined;
  }

  protected get ownKey(): Buffer {
    return messageKeyOf(this.#fields()) ?? NO_BYTES;
  }

  /** The Pulsar properties, after headers for the metadata that other protocols have no field for. */
  protected get ownHeaders(): FieldTable {
    const { fault } = this.#unpack();
    const { orderingKey, properties } = this.#fields();
    const { metadata } = this;
    const headers = new Map<string, Field>();
    if (fault !== undefined) headers.set(UNREADABLE, Field.text(fault));
    if (orderingKey !== undefined) headers.set('x-pulsar-ordering-key', Field.text(orderingKey));
    if (isChunk(metadata)) {
      const place = `${metadata.chunkIndex ?? 0} of ${metadata.chunkCount} in ${metadata.chunkGroup}`;
      headers.set('x-pulsar-chunk', Field.text(place));
    }
    for (const { key, value } of properties) headers.set(key, Field.text(value));
    return headers;
  }

  protected get storedAnnotations(): Buffer {
    return this.isAnnotated ? (this.metadata.annotations ?? NO_BYTES) : NO_BYTES;
  }

  /** The delivery time has served its purpose by now, so its flag is not kept. */
  protected withStoredAnnotations(annotations: Buffer): PulsarMessage {
    const isSplit = this.#isBatch() && this.metadata.encryptionKeys.length === 0;
    const entry = isSplit ? this.entryOf(this.index) : this.bytes.subarray(this.entryStart, this.entryEnd);
    const annotated = addToEntry(entry, this.isAnnotated ? this.storedAnnotations : undefined, {
      annotations,
    });
    return messageOf(
      annotated,
      isSplit ? 1 : this.count,
      (this.flags & ~MessageFlag.hasDeliveryTime) | IS_ANNOTATED,
    );
  }

  #largestSentPlain(): number {
    return Math.max(LARGEST_SENT_PLAIN, this.entryEnd - this.entryStart);
  }

  #isBatch(): boolean {
    return this.span > 1 || this.metadata.batchSize !== undefined;
  }

  #decoded(): DecodedEntry {
    return (this.#entry ??= readEntry(this.bytes, this.entryStart, this.entryEnd));
  }

  #stored(): Buffer {
    return (this.#storedPayload ??= this.bytes.subarray(this.#decoded().payloadStart, this.entryEnd));
  }

  /** Uncompressed, unless the entry cannot be read. */
  #payload(): Buffer {
    return this.#unpack().decompressed ?? this.#stored();
  }

  #layout(): BatchLayout | undefined {
    return this.#isBatch() ? this.#unpack().layout : undefined;
  }

  #fields(): OwnFields {
    return this.#fieldsOf(this.index);
  }

  /** `routingKey` is that of the annotations, which replaces the producer's key but not its ordering key. */
  #orderingKeyWith(routingKey: Buffer | undefined): Uint8Array | undefined {
    const layout = this.#layout();
    if (layout !== undefined) return layout.keyOf(this.#payload(), this.index);
    const { metadata } = this;
    return metadata.orderingKey?.length ? metadata.orderingKey : (routingKey ?? messageKeyOf(metadata));
  }

  /** In a batch each message has its own key and properties, whatever the batch's metadata says. */
  #fieldsOf(index: number): OwnFields {
    const layout = this.#layout();
    if (layout === undefined) return this.metadata;
    if (this.#latestFields?.index !== index)
      this.#latestFields = { index, fields: readFields(layout, this.#payload(), index) };
    return this.#latestFields.fields;
  }

  #bodyOf(index: number): Buffer {
    return this.#layout()?.bodyOf(this.#payload(), index) ?? (index === 0 ? this.#payload() : NO_BYTES);
  }

  #unpack(): UnpackedEntry {
    if (this.#unpacked !== undefined) return this.#unpacked;
    const { compression, uncompressedSize = 0 } = this.metadata;
    const isLarge = Boolean(compression) && uncompressedSize >= SMALLEST_SHARED_BYTES;
    if (this.#log === undefined || (this.span === 1 && !isLarge))
      return (this.#unpacked = this.#unpackAnew());
    // The checksum tells a batch from the same batch after it has been thinned.
    const key = `parts ${this.#log}/${this.#first}/${getU32(this.bytes, this.entryStart + 2)}`;
    return (this.#unpacked = this.#unpackOnce(key, isLarge));
  }

  #unpackOnce(key: string, isLarge: boolean): UnpackedEntry {
    return unpackOnce(key, { isBatch: this.span > 1, isLarge }, () => this.#unpackAnew());
  }

  #unpackAnew(): UnpackedEntry {
    const { metadata } = this;
    if (metadata.compression) this.decompressedBytes += metadata.uncompressedSize ?? 0;
    return unpack(metadata, this.#stored(), this.span);
  }
}

/** A message that is in no log, and owns its bytes. */
function messageOf(entry: Buffer, count: number, flags: number): PulsarMessage {
  const stored = new ByteWriter().u8(PULSAR_FORMAT.id).u16(count).bytes(entry).view();
  const message = new PulsarMessage();
  message.pointStored(stored, 0, stored.length);
  message.flags = flags;
  return message;
}

/** A message whose fields are damaged is delivered all the same, with the reason as its only property. */
function readFields(layout: BatchLayout, payload: Buffer, index: number): OwnFields {
  try {
    return layout.fieldsOf(payload, index);
  } catch (error) {
    return { properties: [{ key: UNREADABLE, value: describeError(error) }] };
  }
}
