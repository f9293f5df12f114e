import { copyBytes, NO_BYTES, putU16, putU32, putU64, viewOf } from './bytes.ts';

const LARGEST_KEPT = 1 << 19;

export class ByteWriter {
  buffer: Buffer = NO_BYTES;
  length = 0;
  #viewed: { readonly buffer: Buffer; readonly words: DataView } | undefined;

  /** Makes room for `size` more bytes, for a caller that fills `buffer` and moves `length` itself. */
  reserve(size: number): Buffer {
    if (this.length + size > this.buffer.length) {
      const grown = Buffer.allocUnsafe(Math.max(this.length + size, 2 * this.buffer.length, 64));
      if (this.length > 0) grown.set(this.buffer);
      this.buffer = grown;
    }
    return this.buffer;
  }

  /** A view of `buffer`, for a writer on the path of a message, where `wordsOf` is taken by two other buffers. */
  words(): DataView {
    const { buffer } = this;
    if (this.#viewed?.buffer !== buffer) this.#viewed = { buffer, words: viewOf(buffer) };
    return this.#viewed.words;
  }

  u8(value: number): this {
    this.reserve(1)[this.length++] = value;
    return this;
  }

  u16(value: number): this {
    this.length = putU16(this.reserve(2), this.length, value);
    return this;
  }

  u32(value: number): this {
    this.length = putU32(this.reserve(4), this.length, value);
    return this;
  }

  u64(value: number): this {
    this.length = putU64(this.reserve(8), this.length, value);
    return this;
  }

  /** A whole number up to 2^53, seven bits to a byte, lowest first. */
  varint(value: number): this {
    const buffer = this.reserve(8);
    for (; value > 0x7f; value = Math.floor(value / 0x80)) buffer[this.length++] = value | 0x80;
    buffer[this.length++] = value;
    return this;
  }

  bytes(source: Buffer, start = 0, end = source.length): this {
    this.length = copyBytes(source, start, end, this.reserve(end - start), this.length);
    return this;
  }

  /** UTF-8 behind a one-byte length. */
  shortText(text: string): this {
    const buffer = this.reserve(1 + text.length);
    let copied = 0;
    // Names are mostly ASCII, and too short to be worth a call to the encoder.
    for (; copied < text.length && text.charCodeAt(copied) < 0x80; copied++)
      buffer[this.length + 1 + copied] = text.charCodeAt(copied);
    if (copied === text.length && copied <= 0xff) {
      this.u8(copied).length += copied;
      return this;
    }
    const encoded = Buffer.from(text);
    if (encoded.length > 0xff) throw new RangeError(`a short string cannot hold ${encoded.length} bytes`);
    return this.u8(encoded.length).bytes(encoded);
  }

  /** Bytes behind a four-byte length. */
  longBytes(source: Buffer): this {
    return this.u32(source.length).bytes(source);
  }

  /** Empties the writer, and keeps the buffer unless the buffer is large. */
  clear(): void {
    this.length = 0;
    if (this.buffer.length <= LARGEST_KEPT) return;
    this.buffer = NO_BYTES;
    this.#viewed = undefined;
  }

  view(): Buffer {
    return this.buffer.subarray(0, this.length);
  }
}
