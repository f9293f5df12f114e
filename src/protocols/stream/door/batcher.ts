import type { Publisher } from '../../../broker/publishing/publisher.ts';
import type { Receipt } from '../../../storage/log/destination.ts';
import { LARGEST_UNCOMPRESSED } from '../../shared/batches/decompress.ts';
import { type PublishedEntries, SUB_BATCH_HEADER_SIZE } from '../codec/entries.ts';
import { Compression, holdsMessages } from '../format/batch.ts';
import { StreamMessage } from '../format/stream-message.ts';

/** Of a batch that the broker makes. Retention and readers that begin within a batch deal with all of it. */
const LARGEST_BATCH = 64 << 10;
/** Each message takes memory to index. Zstandard packs some tens of identical messages into a byte. */
const MOST_MESSAGES_PER_BYTE = 64;

/**
 * Turns the entries of one publish into stored batches. Consecutive messages with one filter value are moved together
 * within the input, over their publishing ids, and so take one record and one copy into the journal.
 */
export class Batcher {
  readonly #publisher: Publisher;
  readonly #receipt: Receipt;
  readonly #entries: PublishedEntries;
  readonly #batch = new StreamMessage();
  // The messages that have been gathered, and their filter value.
  #count = 0;
  #start = 0;
  #end = 0;
  #filterStart = 0;
  #filterEnd = 0;

  constructor(publisher: Publisher, receipt: Receipt, entries: PublishedEntries) {
    this.#publisher = publisher;
    this.#receipt = receipt;
    this.#entries = entries;
  }

  /** `user` is empty if the messages may have any `user-id`. */
  begin(address: Buffer, user: Buffer, now: number): void {
    this.#batch.pointPublisher(user, 0, user.length);
    this.#batch.pointAddress(address, 0);
    this.#batch.arrivedAt = now;
  }

  /** Takes the current entry, and may overwrite the bytes before its end. */
  add(): void {
    const { bytes, start, end, isBatch, filterStart, filterEnd } = this.#entries;
    if (isBatch) return this.#addSubBatch();
    if (
      this.#count > 0 &&
      this.#end - this.#start + end - start <= LARGEST_BATCH &&
      this.#hasSameFilterValue()
    ) {
      bytes.copyWithin(this.#end, start, end);
      this.#end += end - start;
      this.#count++;
      return;
    }
    this.flush();
    this.#count = 1;
    this.#start = start;
    this.#end = end;
    this.#filterStart = filterStart;
    this.#filterEnd = filterEnd;
  }

  flush(): void {
    const count = this.#count;
    if (count === 0) return;
    this.#count = 0;
    this.#batch.pointFilterValue(this.#entries.bytes, this.#filterStart, this.#filterEnd);
    this.#append(this.#start, this.#end, count, Compression.none, this.#end - this.#start);
  }

  /** Lets go of the input. */
  clear(): void {
    this.#batch.clear();
  }

  #addSubBatch(): void {
    const { bytes, start, end, count, compression, plainSize, filterStart, filterEnd } = this.#entries;
    const payloadStart = start + SUB_BATCH_HEADER_SIZE;
    this.flush();
    this.#batch.pointFilterValue(bytes, filterStart, filterEnd);
    this.#append(
      payloadStart,
      end,
      count,
      compression,
      compression === Compression.none ? end - payloadStart : plainSize,
    );
  }

  #append(start: number, end: number, count: number, compression: number, plainSize: number): void {
    const batch = this.#batch;
    batch.pointPayload(this.#entries.bytes, start, end, compression, plainSize);
    batch.span = count;
    batch.index = 0;
    this.#publisher.appendBatch(batch, this.#receipt);
  }

  #hasSameFilterValue(): boolean {
    const { bytes, filterStart, filterEnd } = this.#entries;
    const size = filterEnd - filterStart;
    if (size !== this.#filterEnd - this.#filterStart) return false;
    for (let i = 0; i < size; i++) if (bytes[filterStart + i] !== bytes[this.#filterStart + i]) return false;
    return true;
  }
}

/** Why the current entry cannot be stored, if it cannot. A compressed payload is not looked into until it is read. */
export function faultOf(entries: PublishedEntries, maxMessageSize: number): string | undefined {
  const { bytes, start, end, isBatch } = entries;
  const size = end - start - (isBatch ? SUB_BATCH_HEADER_SIZE : 4);
  if (size > maxMessageSize) return `${size} bytes are more than the limit of ${maxMessageSize}`;
  if (!isBatch) return undefined;
  const { count, compression, plainSize } = entries;
  if (compression > Compression.zstd) return `there is no compression ${compression}`;
  // The batch may be one message, and other protocols' clients close their connection on a message past the limit.
  const largest = Math.min(maxMessageSize, LARGEST_UNCOMPRESSED);
  if (plainSize > largest) return `a batch may decompress to at most ${largest} bytes`;
  if (count > MOST_MESSAGES_PER_BYTE * size)
    return `${count} messages in ${size} bytes are more than the limit of ${MOST_MESSAGES_PER_BYTE} for each byte`;
  const isPossible =
    compression === Compression.none ? holdsMessages(bytes, end - size, end, count) : 4 * count <= plainSize;
  return isPossible && count > 0 ? undefined : `a batch of ${size} bytes does not hold ${count} messages`;
}
