import { getU16, getU32, NO_BYTES } from '../../support/bytes.ts';
import { MalformedError } from '../../support/errors.ts';
import { FRAME_END, FRAME_OVERHEAD, FRAME_PREFIX_SIZE } from './frames.ts';

/**
 * Cuts a byte stream into frames. A frame is read where it lies; only one that straddles two inputs is copied.
 * Inputs are never written to, so a payload stays valid for as long as its `bytes` are held.
 */
export class FrameReader {
  /** The largest payload that is accepted. */
  maxPayloadSize: number;

  // The frame that `next` found: its payload is `bytes[start, end)`.
  type = 0;
  channel = 0;
  bytes: Buffer = NO_BYTES;
  start = 0;
  end = 0;

  #position = 0;
  #inputs: Buffer[] = [];
  #inputsSize = 0;

  constructor(maxPayloadSize: number) {
    this.maxPayloadSize = maxPayloadSize;
  }

  /** Bytes that have arrived and are not yet part of a frame. */
  get unreadSize(): number {
    return this.bytes.length - this.#position + this.#inputsSize;
  }

  push(input: Buffer): void {
    this.#inputs.push(input);
    this.#inputsSize += input.length;
  }

  /** Takes bytes that are not framed, such as the protocol header, once there are enough. */
  takeRaw(size: number): Buffer | undefined {
    if (!this.#gather(size)) return undefined;
    return this.bytes.subarray(this.#position, (this.#position += size));
  }

  /** Moves to the next frame, or returns false until all of it has arrived. */
  next(): boolean {
    if (this.bytes.length - this.#position < FRAME_PREFIX_SIZE && !this.#gather(FRAME_PREFIX_SIZE))
      return false;
    const size = getU32(this.bytes, this.#position + 3);
    if (size > this.maxPayloadSize) {
      throw new MalformedError(`a frame of ${size} bytes is larger than the limit of ${this.maxPayloadSize}`);
    }
    const whole = size + FRAME_OVERHEAD;
    if (this.bytes.length - this.#position < whole && !this.#gather(whole)) return false;
    const bytes = this.bytes;
    const at = this.#position;
    this.type = bytes[at];
    this.channel = getU16(bytes, at + 1);
    this.start = at + FRAME_PREFIX_SIZE;
    this.end = this.start + size;
    this.#position = this.end + 1;
    if (bytes[this.end] !== FRAME_END) throw new MalformedError('a frame does not end with 0xCE');
    return true;
  }

  /** Makes the next `size` bytes contiguous, if they have arrived. */
  #gather(size: number): boolean {
    if (this.#position === this.bytes.length) {
      this.bytes = this.#inputs.shift() ?? NO_BYTES;
      this.#inputsSize -= this.bytes.length;
      this.#position = 0;
    }
    if (this.bytes.length - this.#position >= size) return true;
    if (this.unreadSize < size) return false;
    const joined = Buffer.allocUnsafe(size);
    let filled = this.bytes.copy(joined, 0, this.#position);
    let usedUp = 0;
    while (filled < size) {
      const input = this.#inputs[usedUp];
      const copied = input.copy(joined, filled);
      filled += copied;
      this.#inputsSize -= copied;
      if (copied === input.length) usedUp++;
      else this.#inputs[usedUp] = input.subarray(copied);
    }
    this.#inputs.splice(0, usedUp);
    this.bytes = joined;
    this.#position = 0;
    return true;
  }
}
