import { crc32 } from '@node-rs/crc32';
import { borrowBuffer, giveBack } from '../../../support/bytes/buffer-pool.ts';
import { copyBytes, NO_BYTES, putU16, putU32, putU64, viewBytes } from '../../../support/bytes/bytes.ts';
import type { Outbox } from '../../shared/outbox.ts';
import { SUB_BATCH, SUB_BATCH_HEADER_SIZE } from './entries.ts';
import { Key } from './frames.ts';

const CHUNK_HEADER_SIZE = 48;
/** A frame's header, the subscription's id, and version 2's committed offset. */
export const LARGEST_DELIVERY_HEADER = 17 + CHUNK_HEADER_SIZE;
const MAGIC_AND_TYPE = 0x5000;
const EPOCH = 1;
const SMALLEST_BUFFER = 2 << 10;

/** A chunk that is being filled: entries at consecutive offsets. An empty chunk holds no memory. */
export class Chunk {
  entries = 0;
  /** The chunk has the offsets from `first` to `next`. */
  first = 0;
  next = 0;
  timestamp = 0;
  #bytes = NO_BYTES;
  /** The entries follow the room for the delivery's header. */
  #end = LARGEST_DELIVERY_HEADER;
  #previousEnd = 0;

  /** The size of the entries. */
  get size(): number {
    return this.#end - LARGEST_DELIVERY_HEADER;
  }

  begin(offset: number, timestamp: number): void {
    this.first = this.next = offset;
    this.timestamp = timestamp;
  }

  /** `bytes[start, end)` is `count` messages, each behind its size. */
  addEntries(bytes: Buffer, start: number, end: number, count: number): void {
    this.#end = copyBytes(bytes, start, end, this.#reserve(end - start), this.#end);
    this.entries += count;
    this.next += count;
  }

  addMessage(bytes: Buffer, start: number, end: number): void {
    this.#end = putU32(this.#reserve(4 + end - start), this.#end, end - start);
    this.addEntries(bytes, start, end, 1);
  }

  addBatch(
    bytes: Buffer,
    start: number,
    end: number,
    count: number,
    compression: number,
    plainSize: number,
  ): void {
    const out = this.#reserve(SUB_BATCH_HEADER_SIZE + end - start);
    out[this.#end] = SUB_BATCH | (compression << 4);
    const at = putU32(out, putU32(out, putU16(out, this.#end + 1, count), plainSize), end - start);
    this.#end = copyBytes(bytes, start, end, out, at);
    this.entries++;
    this.next += count;
  }

  /** Writes a delivery of the chunk, which is then empty. Only a delivery of version 2 has the committed offset. */
  deliver(outbox: Outbox, subscriptionId: number, version: number, committedOffset: number): void {
    const { size } = this;
    const [out, start, end] = [this.#bytes, version === 1 ? 8 : 0, this.#end];
    let at = putU16(out, putU16(out, putU32(out, start, end - start - 4), Key.deliver), version);
    out[at++] = subscriptionId;
    if (version > 1) at = putU64(out, at, committedOffset);
    at = putU32(out, putU16(out, putU16(out, at, MAGIC_AND_TYPE), this.entries), this.next - this.first);
    at = putU64(out, putU64(out, putU64(out, at, this.timestamp), EPOCH), this.first);
    at = putU32(out, putU32(out, at, crc32(viewBytes(out, LARGEST_DELIVERY_HEADER, end))), size);
    // There is no trailer, and no Bloom filter.
    putU64(out, at, 0);
    outbox.writeBorrowed(out, start, end);
    this.#previousEnd = end;
    this.#bytes = NO_BYTES;
    this.clear();
  }

  clear(): void {
    giveBack(this.#bytes);
    this.#bytes = NO_BYTES;
    this.#end = LARGEST_DELIVERY_HEADER;
    this.entries = 0;
  }

  #reserve(more: number): Buffer {
    const end = this.#end;
    const old = this.#bytes;
    if (end + more <= old.length) return old;
    this.#bytes = borrowBuffer(Math.max(2 * end + more, this.#previousEnd, SMALLEST_BUFFER));
    if (old !== NO_BYTES) copyBytes(old, 0, end, this.#bytes, 0);
    giveBack(old);
    return this.#bytes;
  }
}
