// A log store's journal is a sequence of blocks. A block is one or more whole chunks, and holds records.
// Every record begins with its size (4 bytes, these included) and its type (1).
import { ByteReader } from '../../support/bytes/byte-reader.ts';
import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import { getU16, getU32, NO_BYTES, putU16, putU32, wordsOf } from '../../support/bytes/bytes.ts';
import { MalformedError } from '../../support/errors.ts';

export const RECORD_HEADER_SIZE = 5;

export const RecordType = {
  /** Begins a block whose records are replayed at start. It has no contents. */
  block: 1,
  /** Begins a block that replay passes over. The record contains a checkpoint or, in format 1, is followed by copies. */
  sideBlock: 2,
  /** The ids of some logs, in order. A block's sets are numbered from 0 as they appear. */
  set: 3,
  /** A message that takes the next offsets of each log in a set. */
  message: 4,
  /** A log, a cursor, and the offset at which the cursor starts afresh. */
  placeCursor: 5,
  /** A log, a cursor, and the cursor's acks and attempts since its last such record. */
  changeCursor: 6,
  /** A log, and the cursor to delete. */
  dropCursor: 7,
  /** A log, and the name and value of one of its notes. */
  note: 8,
  /** In a sealed block: a log, and the offsets of its messages there. */
  offsets: 9,
  /** In a sealed segment: the blocks that a log has there. */
  partIndex: 10,
} as const;

export type RecordType = (typeof RecordType)[keyof typeof RecordType];

/** The only flag that storage acts on. The next six bits are for callers, and `Log.flags` reports which have been seen. */
export const TRANSIENT = 1;
/** Set on a run that contains a batch. */
const BATCHED = 128;

export const runFlags = (flags: number, span: number): number => (span > 1 ? flags | BATCHED : flags);
export const hasBatches = (flags: number): boolean => (flags & BATCHED) !== 0;

export interface Payload {
  readonly storedSize: number;
  readonly flags: number;
  /** How many offsets the payload takes: more than one for a batch. */
  readonly span: number;
  /** Milliseconds since the epoch. */
  readonly arrivedAt: number;
  writeTo(target: Buffer, at: number): void;
}

export function encodeLogRecord(type: RecordType, fill?: (writer: ByteWriter) => void): Buffer {
  const writer = new ByteWriter();
  beginRecord(writer, type);
  fill?.(writer);
  return endRecord(writer, 0).view();
}

export function encodeSet(logIds: readonly number[]): Buffer {
  return encodeLogRecord(RecordType.set, (writer) => logIds.forEach((id) => writer.varint(id)));
}

export function readSet(bytes: Buffer, at: number): number[] {
  const logIds: number[] = [];
  for (const reader = recordContents(bytes, at); !reader.done;) logIds.push(reader.varint());
  return logIds;
}

/** Appends a record's header, and returns its position for `endRecord`. */
export function beginRecord(writer: ByteWriter, type: RecordType): number {
  return writer.u32(0).u8(type).length - RECORD_HEADER_SIZE;
}

export function endRecord(writer: ByteWriter, start: number): ByteWriter {
  putU32(writer.buffer, start, writer.length - start);
  return writer;
}

/** Appends a record about one of a log's cursors or notes. `contents` writes what follows the name. */
export function writeNamedRecord(
  writer: ByteWriter,
  type: RecordType,
  logId: number,
  name: string,
  contents?: (writer: ByteWriter) => void,
): ByteWriter {
  const start = beginRecord(writer, type);
  writer.varint(logId).longBytes(name === '' ? NO_BYTES : Buffer.from(name));
  contents?.(writer);
  return endRecord(writer, start);
}

export const recordSize = (bytes: Buffer, at: number): number => getU32(bytes, at);

/** Checks the record's size, so that a damaged size cannot make a walk over records loop or overrun. */
export function endOfRecord(bytes: Buffer, at: number, end: number): number {
  const size = recordSize(bytes, at);
  const smallest = recordType(bytes, at) === RecordType.message ? MESSAGE_HEADER_SIZE : RECORD_HEADER_SIZE;
  if (size >= smallest && at + size <= end) return at + size;
  throw new MalformedError(`a record cannot have ${size} bytes`);
}

export const recordType = (bytes: Buffer, at: number): number => bytes[at + 4];

export function beginsBlock(chunk: Buffer): boolean {
  return recordType(chunk, 0) === RecordType.block || recordType(chunk, 0) === RecordType.sideBlock;
}

export function recordContents(bytes: Buffer, at: number): ByteReader {
  return new ByteReader(bytes, at + RECORD_HEADER_SIZE, at + recordSize(bytes, at));
}

// A message record goes on with its set (2 bytes), flags (1), span (2) and time of arrival (6), then the payload.

export const MESSAGE_HEADER_SIZE = 16;
export const MAX_SPAN = 0xffff;

export function putMessage(bytes: Buffer, at: number, size: number, set: number, payload: Payload): void {
  const words = wordsOf(bytes);
  const { arrivedAt } = payload;
  words.setInt32(at, size);
  words.setInt32(at + 4, (RecordType.message << 24) | (set << 8) | payload.flags);
  words.setInt32(at + 8, (payload.span << 16) | (arrivedAt / 2 ** 32));
  words.setInt32(at + 12, arrivedAt);
  payload.writeTo(bytes, at + MESSAGE_HEADER_SIZE);
}

export const putMessageSet = (bytes: Buffer, at: number, set: number): number => putU16(bytes, at + 5, set);
export const messageSet = (bytes: Buffer, at: number): number => getU16(bytes, at + 5);
export const messageFlags = (bytes: Buffer, at: number): number => bytes[at + 7];
export const messageSpan = (bytes: Buffer, at: number): number => getU16(bytes, at + 8);
export const messageTime = (bytes: Buffer, at: number): number =>
  getU16(bytes, at + 10) * 2 ** 32 + getU32(bytes, at + 12);
