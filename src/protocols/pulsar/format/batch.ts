// A batch's payload, uncompressed, has a record for each message: the size of its fields, its fields, and its own payload.
import { isUtf8 } from 'node:buffer';
import protobuf from 'protobufjs/light.js';
import { hashKey, NO_KEY } from '../../../message/message.ts';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { getU32, viewBytes } from '../../../support/bytes/bytes.ts';
import { describeError, MalformedError } from '../../../support/errors.ts';
import { Codec, type Decoded, KEY_VALUE } from '../codec/protobuf.ts';

const LARGEST_BATCH_METADATA = 4 << 20;

/** A message's own fields in a batch. A message that comes alone has them in its metadata, under other numbers. */
const OWN_FIELDS = new Codec('MessageInBatch', {
  properties: [1, KEY_VALUE, 'repeated'],
  key: [2, 'string'],
  payloadSize: [3, 'int32', 'required'],
  isCompactedOut: [4, 'bool'],
  eventTime: [5, 'int64'],
  isKeyBase64: [6, 'bool'],
  orderingKey: [7, 'bytes'],
  sequenceId: [8, 'int64'],
  isValueNull: [9, 'bool'],
  isKeyNull: [10, 'bool'],
});

type Fields = Decoded<typeof OWN_FIELDS.layout>;
export type OwnFields = Pick<Fields, 'properties'> & Partial<Omit<Fields, 'payloadSize'>>;

/** The record that takes the place of a message that compaction has removed, as in Pulsar. */
export const COMPACTED_OUT = new ByteWriter()
  .longBytes(OWN_FIELDS.encode({ payloadSize: 0, isCompactedOut: true }))
  .view();

const MANY_COMPACTED_OUT = Buffer.alloc(256 * COMPACTED_OUT.length, COMPACTED_OUT);

// The tags of the fields that the scan reads. A tag is the field's number, then three bits of wire type.
const KEY = (2 << 3) | 2;
const PAYLOAD_SIZE = 3 << 3;
const IS_KEY_BASE64 = 6 << 3;
const ORDERING_KEY = (7 << 3) | 2;

/** How the bytes of a key become the bytes that order its message. */
const KeyEncoding = { raw: 0, utf8: 1, base64: 2 } as const;

// The numbers that a layout keeps for each record.
const START = 0;
const KEY_START = 1;
const KEY_END = 2;
const KEY_ENCODING = 3;
const STRIDE = 4;

/**
 * Where the records of a batch and their keys lie, which is all that dispatch needs. The layout does not keep the
 * payload, so a cache can hold the layouts of a long backlog. Each method takes the payload that was scanned.
 */
export class BatchLayout {
  /** Ends with the start of one more record, which is where the last record ends. */
  readonly #places: Int32Array;
  #hashes: Int32Array | undefined;

  /** Throws `MalformedError` unless the payload has `count` records. */
  constructor(payload: Buffer, count: number) {
    this.#places = new Int32Array(count * STRIDE + 1);
    const reader = new protobuf.BufferReader(payload);
    for (let index = 0, metadataSize = 0; index < count; index++) {
      const start = this.#startOf(index);
      const fieldsEnd = start + 4 > payload.length ? Infinity : start + 4 + getU32(payload, start);
      if (fieldsEnd > payload.length) throw endsBefore(index);
      if ((metadataSize += fieldsEnd - start - 4) > LARGEST_BATCH_METADATA)
        throw new MalformedError(`a batch's messages have over ${LARGEST_BATCH_METADATA} bytes of metadata`);
      reader.pos = start + 4;
      reader.len = fieldsEnd;
      const size = this.#scanFields(reader, index * STRIDE);
      if (size < 0 || fieldsEnd + size > payload.length) throw endsBefore(index);
      this.#places[(index + 1) * STRIDE + START] = fieldsEnd + size;
    }
  }

  /** With room for the hashes. */
  get byteLength(): number {
    return (this.#places.byteLength * (STRIDE + 1)) / STRIDE;
  }

  /** The message's ordering key or else its key, which is empty if the message has neither. */
  keyOf(payload: Buffer, index: number): Uint8Array {
    const places = this.#places;
    const start = places[index * STRIDE + KEY_START];
    const end = places[index * STRIDE + KEY_END];
    const encoding = places[index * STRIDE + KEY_ENCODING];
    if (encoding === KeyEncoding.base64) return Buffer.from(payload.toString('utf8', start, end), 'base64');
    const key = viewBytes(payload, start, end);
    // Invalid text must give the same bytes as in a message that comes alone, whose key is decoded.
    return encoding === KeyEncoding.raw || isText(key)
      ? key
      : Buffer.from(payload.toString('utf8', start, end));
  }

  /** Dispatch asks for a message's hash more than once, and for those of all the messages. */
  keyHashOf(payload: Buffer, index: number): number {
    return (this.#hashes ??= this.#hashKeys(payload))[index];
  }

  /** Throws `MalformedError` for a damaged property, which the scan does not look into. */
  fieldsOf(payload: Buffer, index: number): OwnFields {
    return OWN_FIELDS.decode(payload, this.#startOf(index) + 4, this.#fieldsEndOf(payload, index));
  }

  bodyOf(payload: Buffer, index: number): Buffer {
    return payload.subarray(this.#fieldsEndOf(payload, index), this.#startOf(index + 1));
  }

  recordSizeOf(index: number): number {
    return this.#startOf(index + 1) - this.#startOf(index);
  }

  /** Writes the payload of a batch that has only these messages. */
  copyRecords(payload: Buffer, indexes: readonly number[], to: ByteWriter): void {
    for (const index of indexes) to.bytes(payload, this.#startOf(index), this.#startOf(index + 1));
  }

  /** Writes the payload with every index in its place, but with nothing left of the messages that are not `kept`, which is in order. */
  thin(payload: Buffer, count: number, kept: readonly number[], to: ByteWriter): ByteWriter {
    let next = 0;
    for (const index of kept) {
      writeCompactedOut(index - next, to);
      to.bytes(payload, this.#startOf(index), this.#startOf(index + 1));
      next = index + 1;
    }
    writeCompactedOut(count - next, to);
    return to;
  }

  #hashKeys(payload: Buffer): Int32Array {
    const hashes = new Int32Array(Math.floor(this.#places.length / STRIDE));
    for (let index = 0; index < hashes.length; index++) {
      const key = this.keyOf(payload, index);
      hashes[index] = key.length === 0 ? NO_KEY : hashKey(key);
    }
    return hashes;
  }

  #startOf(index: number): number {
    return this.#places[index * STRIDE + START];
  }

  #fieldsEndOf(payload: Buffer, index: number): number {
    const start = this.#startOf(index);
    return start + 4 + getU32(payload, start);
  }

  /** Notes a record's key at `at` in the layout. Returns the size of the message's payload, or -1 if none is given. */
  #scanFields(reader: protobuf.Reader, at: number): number {
    const places = this.#places;
    let payloadSize = -1;
    let isBase64 = false;
    let hasOrderingKey = false;
    try {
      while (reader.pos < reader.len) {
        const tag = reader.uint32();
        if (tag === PAYLOAD_SIZE) payloadSize = reader.int32();
        else if (tag === IS_KEY_BASE64) isBase64 = reader.bool();
        else if (tag === KEY || tag === ORDERING_KEY) {
          const size = reader.uint32();
          reader.skip(size);
          if (tag === KEY ? hasOrderingKey : size === 0) continue;
          hasOrderingKey = tag === ORDERING_KEY;
          places[at + KEY_START] = reader.pos - size;
          places[at + KEY_END] = reader.pos;
        } else reader.skipType(tag & 7);
      }
    } catch (error) {
      throw new MalformedError(`cannot read a message in a batch: ${describeError(error)}`);
    }
    if (!hasOrderingKey) places[at + KEY_ENCODING] = isBase64 ? KeyEncoding.base64 : KeyEncoding.utf8;
    return payloadSize;
  }
}

function writeCompactedOut(count: number, to: ByteWriter): void {
  for (let left = count * COMPACTED_OUT.length; left > 0; left -= MANY_COMPACTED_OUT.length)
    to.bytes(MANY_COMPACTED_OUT, 0, Math.min(left, MANY_COMPACTED_OUT.length));
}

/** Keys are mostly ASCII, and too short to be worth a call to the validator. */
function isText(key: Uint8Array): boolean {
  for (let at = 0; at < key.length; at++) if (key[at] >= 0x80) return isUtf8(key);
  return true;
}

function endsBefore(index: number): MalformedError {
  return new MalformedError(`a batch ends before its message ${index}`);
}
