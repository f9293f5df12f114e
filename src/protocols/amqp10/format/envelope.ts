// The header and the message annotations, which the broker writes anew in front of each bare message that it sends.
import { EMPTY_TABLE } from '../../../message/field-table.ts';
import { type Message, MessageFlag } from '../../../message/message.ts';
import type { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import {
  copyBytes,
  copyWords,
  equalBytes,
  putU32,
  setU64,
  viewOf,
  wordsOf,
} from '../../../support/bytes/bytes.ts';
import { Descriptor } from '../codec/descriptors.ts';
import { Code, dataOf, endOf, firstItemOf, WIDE } from '../codec/types.ts';
import { Value } from '../codec/value.ts';
import type { Amqp10Message } from './amqp10-message.ts';
import { toAmqp10 } from './convert.ts';
import { annotationsFor } from './headers.ts';
import { LONGEST_TTL } from './sections.ts';

export const NO_OFFSET = -1;

/** All that an envelope has besides the address, the added annotations and the producer's own. */
const MOST_FIXED_BYTES = 128;
const STREAM_NAMES = ['x-exchange', 'x-routing-key', 'x-stream-offset'].map((name) => Buffer.from(name));
const ADDRESS_NAMES = STREAM_NAMES.slice(0, 2);
const [EXCHANGE, ROUTING_KEY, STREAM_OFFSET] = STREAM_NAMES.map((name) =>
  viewOf(Value.symbol(name).encode()),
);
const [EXCHANGE_SIZE, ROUTING_KEY_SIZE, STREAM_OFFSET_SIZE] = STREAM_NAMES.map(({ length }) => 2 + length);
const ACQUIRED_COUNT = Value.symbol('x-acquired-count');

/** A message of any format with its envelope, as a stream holds it. */
export function writeMessage(writer: ByteWriter, original: Message): void {
  const message = toAmqp10(original);
  const { bytes, bareStart, end } = message.sections.locate();
  writeEnvelope(writer, message, original.recentDeaths === 0, 0, 0, NO_OFFSET);
  writer.bytes(bytes, bareStart, end);
}

/** For a message that `toAmqp10` gave. Its bare message follows: `sections.bytes` from `bareStart` to `end`. */
export function writeEnvelope(
  writer: ByteWriter,
  message: Amqp10Message,
  isFirstAcquirer: boolean,
  deliveryCount: number,
  acquiredCount: number,
  streamOffset: number,
): void {
  const { addressBytes, addressStart, keyEnd } = message;
  const out = writer.reserve(MOST_FIXED_BYTES + keyEnd - addressStart);
  const words = writer.words();
  let at = putHeader(out, writer.length, message, isFirstAcquirer, deliveryCount);
  at = putU32(out, at, (Code.smallUlong << 16) | (Descriptor.messageAnnotations << 8) | Code.map32);
  const sizeAt = at;
  at = copyWords(EXCHANGE, 0, EXCHANGE_SIZE, words, at + 8);
  at = putText(out, words, at, addressBytes, addressStart + 1, message.exchangeEnd);
  at = copyWords(ROUTING_KEY, 0, ROUTING_KEY_SIZE, words, at);
  at = putText(out, words, at, addressBytes, message.keyStart, keyEnd);
  let count = 2;
  if (streamOffset !== NO_OFFSET) {
    at = copyWords(STREAM_OFFSET, 0, STREAM_OFFSET_SIZE, words, at);
    out[at] = Code.long;
    at = setU64(words, at + 1, streamOffset);
    count++;
  }
  writer.length = at;
  let written: readonly Buffer[] = streamOffset === NO_OFFSET ? ADDRESS_NAMES : STREAM_NAMES;
  if (acquiredCount > 0) {
    ACQUIRED_COUNT.writeTo(writer).u8(Code.long).u64(acquiredCount);
    written = [...written, ACQUIRED_COUNT.bytes];
    count++;
  }
  if (message.isAnnotated || message.sections.annotationsAt >= 0)
    count += writeOthers(writer, message, written);
  putU32(writer.buffer, putU32(writer.buffer, sizeAt, writer.length - sizeAt - 4), 2 * count);
}

function putHeader(
  out: Buffer,
  at: number,
  message: Amqp10Message,
  isFirstAcquirer: boolean,
  deliveryCount: number,
): number {
  const { priority, hasHeader, isDurable } = message.sections.locate();
  const { expiration, flags } = message;
  const sizeAt = putU32(out, at, (Code.smallUlong << 16) | (Descriptor.header << 8) | Code.list8);
  out[sizeAt + 1] = 5;
  out[sizeAt + 2] = (hasHeader ? isDurable : (flags & MessageFlag.transient) === 0) ? Code.true : Code.false;
  at = sizeAt + 3;
  out[at++] = priority < 0 ? Code.null : Code.ubyte;
  if (priority >= 0) out[at++] = priority;
  out[at++] = expiration === Infinity ? Code.null : Code.uint;
  if (expiration < Infinity) at = putU32(out, at, Math.min(expiration, LONGEST_TTL));
  out[at++] = isFirstAcquirer ? Code.true : Code.false;
  out[at++] = deliveryCount === 0 ? Code.uint0 : Code.uint;
  if (deliveryCount > 0) at = putU32(out, at, deliveryCount);
  out[sizeAt] = at - sizeAt - 1;
  return at;
}

function putText(
  out: Buffer,
  words: DataView,
  at: number,
  bytes: Buffer,
  start: number,
  end: number,
): number {
  const isWide = end - start > 0xff;
  out[at++] = isWide ? Code.string8 | WIDE : Code.string8;
  if (isWide) at = putU32(out, at, end - start);
  else out[at++] = end - start;
  return end - start < 4
    ? copyBytes(bytes, start, end, out, at)
    : copyWords(wordsOf(bytes), start, end, words, at);
}

/** Writes the broker's annotations and then the producer's, each name once, and returns how many it wrote. */
function writeOthers(writer: ByteWriter, message: Amqp10Message, written: readonly Buffer[]): number {
  let count = 0;
  const { headers = EMPTY_TABLE } = message.annotations;
  // There can be thousands of each kind of annotation, too many to compare each name with every other.
  const added = headers.size > 0 ? new Set<string>() : undefined;
  if (added !== undefined) {
    for (const [key, value] of annotationsFor(headers, message)) {
      if (isAmong(written, key.bytes, 0, key.bytes.length)) continue;
      value.writeTo(key.writeTo(writer));
      added.add(key.bytes.toString('latin1'));
      count++;
    }
  }
  const { bytes, annotationsAt, bareStart } = message.sections;
  if (annotationsAt < 0) return count;
  const end = endOf(bytes, annotationsAt, bareStart);
  for (let at = firstItemOf(bytes, annotationsAt); at < end;) {
    const valueAt = endOf(bytes, at, end);
    const next = endOf(bytes, valueAt, end);
    const nameAt = dataOf(bytes, at);
    if (!isAmong(written, bytes, nameAt, valueAt) && !added?.has(bytes.toString('latin1', nameAt, valueAt))) {
      writer.bytes(bytes, at, next);
      count++;
    }
    at = next;
  }
  return count;
}

function isAmong(names: readonly Buffer[], bytes: Buffer, start: number, end: number): boolean {
  for (let i = 0; i < names.length; i++) if (equalBytes(names[i], bytes, start, end)) return true;
  return false;
}
