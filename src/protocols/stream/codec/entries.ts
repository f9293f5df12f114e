// An entry is one message behind its size in 31 bits, or a sub-entry batch: a byte with the top bit and the compression,
// the number of messages (2 bytes), their size uncompressed (4), and the payload behind its size (4).
import { getU16, getU32, NO_BYTES } from '../../../support/bytes/bytes.ts';
import { MalformedError } from '../../../support/errors.ts';

export const SUB_BATCH = 0x80;
export const SUB_BATCH_HEADER_SIZE = 11;
const NULL_STRING = 0xffff;

/** Walks the entries of a publish in place. Each follows its publishing id and, in version 2, its filter value. */
export class PublishedEntries {
  bytes: Buffer = NO_BYTES;
  idAt = 0;
  filterStart = 0;
  filterEnd = 0;
  /** The entry is `bytes[start, end)`. */
  start = 0;
  end = 0;
  isBatch = false;
  /** How many entries have yet to be read. */
  left = 0;
  #frameEnd = 0;
  #hasFilterValues = false;

  /** `bytes[start, end)` is the list of entries, with its count. */
  point(bytes: Buffer, start: number, end: number, hasFilterValues: boolean): void {
    const left = getU32(bytes, start);
    // The smallest entry is an id and a size.
    if (start + 4 + 12 * left > end) throw pastTheEnd();
    this.bytes = bytes;
    this.left = left;
    this.end = start + 4;
    this.#frameEnd = end;
    this.#hasFilterValues = hasFilterValues;
  }

  /** Returns false after the last entry. */
  next(): boolean {
    if (this.left === 0) return false;
    this.left--;
    const { bytes } = this;
    let at = (this.idAt = this.end) + 8;
    this.filterStart = at;
    if (this.#hasFilterValues) {
      const size = getU16(bytes, at);
      this.filterStart = at + 2;
      at += size === NULL_STRING ? 2 : 2 + size;
    }
    this.filterEnd = this.start = at;
    const isBatch = (this.isBatch = bytes[at] >= SUB_BATCH);
    const end = isBatch ? at + SUB_BATCH_HEADER_SIZE + getU32(bytes, at + 7) : at + 4 + getU32(bytes, at);
    if (end > this.#frameEnd) throw pastTheEnd();
    this.end = end;
    return true;
  }

  // These three are for a sub-entry batch.

  get compression(): number {
    return (this.bytes[this.start] >> 4) & 7;
  }

  get count(): number {
    return getU16(this.bytes, this.start + 1);
  }

  get plainSize(): number {
    return getU32(this.bytes, this.start + 3);
  }
}

function pastTheEnd(): MalformedError {
  return new MalformedError('a message runs past the end of its frame');
}
