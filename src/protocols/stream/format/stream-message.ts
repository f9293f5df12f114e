import { Field, type FieldTable } from '../../../message/field-table.ts';
import {
  type Annotations,
  FILTER_VALUE_HEADER,
  type Format,
  type Message,
} from '../../../message/message.ts';
import type { Payload } from '../../../storage/log/records.ts';
import {
  copyBytes,
  copyPart,
  equalBytes,
  getU16,
  getU32,
  NO_BYTES,
  putU16,
  putU32,
} from '../../../support/bytes/bytes.ts';
import { SMALLEST_SHARED_BYTES } from '../../../support/bytes/shared-bytes.ts';
import { MalformedError } from '../../../support/errors.ts';
import { Amqp10Message } from '../../amqp10/format/amqp10-message.ts';
import { PropertyField, type Sections } from '../../amqp10/format/sections.ts';
import { unpackOnce } from '../../shared/batches/unpacked.ts';
import { Compression, thin, unpack, type UnpackedBatch } from './batch.ts';
import { STREAM_FORMAT } from './format.ts';

const UNREADABLE = 'x-stream-unreadable';
const UNVERIFIED_USER = 'x-stream-unverified-user-id';
const NO_INDEX = -1;
/** Set in the stored compression. */
const HAS_PUBLISHER = 0x80;

/**
 * One message of a batch that came by the stream protocol. The batch is unpacked only when a message's sections are asked
 * for, which a reader that takes the batch whole never does. To publish a batch, call `pointAddress`, `pointFilterValue`,
 * `pointPublisher` and `pointPayload`, and set `span`.
 */
export class StreamMessage extends Amqp10Message {
  /** The payload is `bytes[payloadStart, payloadEnd)`. */
  bytes: Buffer = NO_BYTES;
  payloadStart = 0;
  payloadEnd = 0;
  compression: number = Compression.none;
  plainSize = 0;

  /** The whole batch's filter value is `#filterBytes[#filterStart, #filterEnd)`. An empty value is none. */
  #filterBytes: Buffer = NO_BYTES;
  #filterStart = 0;
  #filterEnd = 0;
  /** The user who published the batch. There is none for a user who may give any `user-id`. */
  #publisherBytes: Buffer = NO_BYTES;
  #publisherStart = 0;
  #publisherEnd = 0;
  #log: number | undefined;
  #first: number | undefined;
  #unpacked: UnpackedBatch | undefined;
  /** The message that `sections` points at. */
  #pointedIndex = NO_INDEX;
  /** The `user-id` that has been taken out of that message. */
  #unverifiedUser: Buffer | undefined;

  override get format(): Format {
    return STREAM_FORMAT;
  }

  /**
   * Other protocols' consumers trust a `user-id`, and a batch is stored without being looked into. So the check that those
   * protocols make at a publish is made here, and the message is shown without a `user-id` that is not its publisher's.
   */
  override get sections(): Sections {
    const sections = super.sections;
    if (this.index === this.#pointedIndex) return sections;
    const claimed = this.sectionsAsSent().property(PropertyField['user-id'])?.bytes;
    this.#pointedIndex = this.index;
    this.#unverifiedUser = claimed === undefined || this.#mayClaim(claimed) ? undefined : claimed;
    if (this.#unverifiedUser === undefined) return sections;
    const rest = sections.withoutProperty(PropertyField['user-id']);
    sections.point(rest, 0, rest.length);
    return sections;
  }

  /**
   * For a reader of the stream protocol. The result is valid until `sections` is next asked for. In a batch that cannot be
   * read, the first message has the whole payload as its body, and the others are empty.
   */
  sectionsAsSent(): Sections {
    const sections = super.sections;
    const { index, bytes, payloadStart, payloadEnd } = this;
    this.#pointedIndex = NO_INDEX;
    if (this.#isSimple()) {
      sections.point(bytes, payloadStart + 4, payloadEnd);
      return sections;
    }
    const { decompressed, layout } = this.#unpack();
    const base = decompressed === undefined ? payloadStart : 0;
    if (layout === undefined) sections.point(bytes, payloadStart, index === 0 ? payloadEnd : payloadStart);
    else sections.point(decompressed ?? bytes, base + layout[index] + 4, base + layout[index + 1]);
    return sections;
  }

  /** Why the batch cannot be read, if it cannot. */
  get fault(): string | undefined {
    return this.#isSimple() ? undefined : this.#unpack().fault;
  }

  /** An estimate: the average of the batch's encoded messages. */
  override get bodySize(): number {
    return Math.max(0, Math.round(this.plainSize / this.span) - 4);
  }

  override get filterValue(): Field | undefined {
    if (this.#filterStart === this.#filterEnd) return undefined;
    return new Field('S', this.#filterBytes.subarray(this.#filterStart, this.#filterEnd));
  }

  override get unbatched(): Message {
    return this.annotate({});
  }

  override compactionKey(header: Buffer | undefined): Uint8Array | undefined {
    return this.fault === undefined ? super.compactionKey(header) : undefined;
  }

  override annotate(annotations: Annotations): Message {
    const headers = new Map([...this.#batchHeaders(), ...(annotations.headers ?? [])]);
    return super.annotate(headers.size === 0 ? annotations : { ...annotations, headers });
  }

  override thinned(isKept: (index: number) => boolean): Payload {
    const { decompressed, layout } = this.#unpack();
    if (layout === undefined) return this;
    const plain = decompressed ?? this.#payload();
    const { payload, compression, plainSize } = thin(plain, layout, isKept, decompressed !== undefined);
    if (plainSize === plain.length) return this;
    const batch = new StreamMessage();
    batch.pointAddress(this.addressBytes, this.addressStart);
    batch.pointFilterValue(this.#filterBytes, this.#filterStart, this.#filterEnd);
    batch.pointPublisher(this.#publisherBytes, this.#publisherStart, this.#publisherEnd);
    batch.pointPayload(payload, 0, payload.length, compression, plainSize);
    batch.span = this.span;
    batch.arrivedAt = this.arrivedAt;
    return batch;
  }

  pointFilterValue(bytes: Buffer, start: number, end: number): void {
    this.#filterBytes = bytes;
    this.#filterStart = start;
    this.#filterEnd = end;
  }

  pointPublisher(bytes: Buffer, start: number, end: number): void {
    this.#publisherBytes = bytes;
    this.#publisherStart = start;
    this.#publisherEnd = end;
  }

  pointPayload(bytes: Buffer, start: number, end: number, compression: number, plainSize: number): void {
    this.bytes = bytes;
    this.payloadStart = start;
    this.payloadEnd = end;
    this.compression = compression;
    this.plainSize = plainSize;
    this.#log = this.#first = this.#unpacked = this.#unverifiedUser = undefined;
    this.#pointedIndex = NO_INDEX;
  }

  override clear(): void {
    this.pointFilterValue(NO_BYTES, 0, 0);
    this.pointPublisher(NO_BYTES, 0, 0);
    this.pointPayload(NO_BYTES, 0, 0, Compression.none, 0);
    this.decompressedBytes = 0;
    super.clear();
  }

  // The stored form: the format (1 byte), the compression (1), the address, the filter value behind its size (2), any
  // publisher behind its size (2), the size of a compressed payload once it is decompressed (4), and the payload.

  override get storedSize(): number {
    const filterSize = 2 + this.#filterEnd - this.#filterStart;
    const publisherSize = this.#hasPublisher() ? 2 + this.#publisherEnd - this.#publisherStart : 0;
    const payloadSize = (this.compression === Compression.none ? 0 : 4) + this.payloadEnd - this.payloadStart;
    return 2 + this.keyEnd - this.addressStart + filterSize + publisherSize + payloadSize;
  }

  override writeTo(target: Buffer, at: number): void {
    target[at] = STREAM_FORMAT.id;
    target[at + 1] = this.compression | (this.#hasPublisher() ? HAS_PUBLISHER : 0);
    at = copyPart(this.addressBytes, this.addressStart, this.keyEnd, target, at + 2);
    at = putU16(target, at, this.#filterEnd - this.#filterStart);
    at = copyBytes(this.#filterBytes, this.#filterStart, this.#filterEnd, target, at);
    if (this.#hasPublisher()) {
      at = putU16(target, at, this.#publisherEnd - this.#publisherStart);
      at = copyBytes(this.#publisherBytes, this.#publisherStart, this.#publisherEnd, target, at);
    }
    if (this.compression !== Compression.none) at = putU32(target, at, this.plainSize);
    copyBytes(this.bytes, this.payloadStart, this.payloadEnd, target, at);
  }

  override pointStored(bytes: Buffer, start: number, end: number, log?: number, first?: number): void {
    if (first !== undefined && first === this.#first && bytes === this.bytes && end === this.payloadEnd)
      return;
    this.pointAddress(bytes, start + 2);
    const compression = bytes[start + 1] & ~HAS_PUBLISHER;
    const hasPublisher = compression !== bytes[start + 1];
    const filterStart = this.keyEnd + 2;
    const filterEnd = filterStart + getU16(bytes, filterStart - 2);
    const publisherStart = hasPublisher ? filterEnd + 2 : filterEnd;
    const publisherEnd = hasPublisher ? publisherStart + getU16(bytes, filterEnd) : filterEnd;
    const payloadStart = compression === Compression.none ? publisherEnd : publisherEnd + 4;
    if (!(payloadStart <= end) || compression > Compression.zstd)
      throw new MalformedError('a batch has a damaged header');
    const plainSize = compression === Compression.none ? end - payloadStart : getU32(bytes, publisherEnd);
    this.pointFilterValue(bytes, filterStart, filterEnd);
    this.pointPublisher(bytes, publisherStart, publisherEnd);
    this.pointPayload(bytes, payloadStart, end, compression, plainSize);
    this.#log = log;
    this.#first = first;
  }

  protected override get ownHeaders(): FieldTable {
    const added = this.#batchHeaders();
    return added.size === 0 ? super.ownHeaders : new Map([...super.ownHeaders, ...added]);
  }

  #batchHeaders(): FieldTable {
    const { filterValue, fault } = this;
    const headers = new Map<string, Field>();
    if (filterValue !== undefined) headers.set(FILTER_VALUE_HEADER, filterValue);
    if (fault !== undefined) headers.set(UNREADABLE, Field.text(fault));
    // Asking for the sections is what checks the `user-id`.
    this.sections.locate();
    if (this.#unverifiedUser !== undefined)
      headers.set(UNVERIFIED_USER, new Field('S', this.#unverifiedUser));
    return headers;
  }

  #hasPublisher(): boolean {
    return this.#publisherEnd > this.#publisherStart;
  }

  #mayClaim(user: Buffer): boolean {
    return (
      !this.#hasPublisher() ||
      equalBytes(user, this.#publisherBytes, this.#publisherStart, this.#publisherEnd)
    );
  }

  #isSimple(): boolean {
    return this.span === 1 && this.compression === Compression.none && this.plainSize >= 4;
  }

  #payload(): Buffer {
    return this.bytes.subarray(this.payloadStart, this.payloadEnd);
  }

  #unpack(): UnpackedBatch {
    return (this.#unpacked ??= this.#log === undefined ? this.#unpackAnew() : this.#unpackOnce());
  }

  #unpackOnce(): UnpackedBatch {
    // The size tells a batch from the same batch after it has been thinned.
    const key = `stream ${this.#log}/${this.#first}/${this.plainSize}`;
    const isLarge = this.compression !== Compression.none && this.plainSize >= SMALLEST_SHARED_BYTES;
    return unpackOnce(key, { isBatch: this.span > 1, isLarge }, () => this.#unpackAnew());
  }

  #unpackAnew(): UnpackedBatch {
    const { compression, plainSize } = this;
    if (compression !== Compression.none) this.decompressedBytes += plainSize;
    return unpack({ compression, plainSize, payload: this.#payload() }, this.span);
  }
}
