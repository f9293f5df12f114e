import { getU32, viewOf } from '../../support/bytes/bytes.ts';

export const SEQUENCE_SIZE = 4;

/** A message's body: its sequence number, a filler that all bodies share, and the sequence number again. */
export class NumberedBody {
  readonly size: number;
  /** A body with no sequence number yet. */
  readonly blank: Buffer;
  /** The filler as doubles, the widest value that compares in one step. Letters never make a NaN. */
  readonly #words: Float64Array;
  #viewed: Buffer;
  #view: DataView;

  constructor(size: number) {
    this.size = size;
    this.blank = Buffer.alloc(size);
    for (let at = 0; at < size; at++) this.blank[at] = 0x61 + Math.floor(Math.random() * 26);
    this.#viewed = this.blank;
    this.#view = viewOf(this.blank);
    this.#words = Float64Array.from({ length: (size - 2 * SEQUENCE_SIZE) >> 3 }, (_, index) =>
      this.#view.getFloat64(SEQUENCE_SIZE + 8 * index, true),
    );
  }

  /** Checks every byte of the body at `start`, and returns its sequence number, or -1 if it is damaged. */
  read(bytes: Buffer, start: number): number {
    if (bytes !== this.#viewed) {
      this.#viewed = bytes;
      this.#view = viewOf(bytes);
    }
    const view = this.#view;
    const words = this.#words;
    const fillerEnd = start + this.size - SEQUENCE_SIZE;
    let at = start + SEQUENCE_SIZE;
    for (let index = 0; index < words.length; index++, at += 8) {
      if (view.getFloat64(at, true) !== words[index]) return -1;
    }
    for (; at < fillerEnd; at++) if (bytes[at] !== this.blank[at - start]) return -1;
    const sequence = getU32(bytes, start);
    return sequence === getU32(bytes, fillerEnd) ? sequence : -1;
  }
}
