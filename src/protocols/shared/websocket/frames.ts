// WebSocket's frames (RFC 6455). The usual libraries gather a whole message before they hand over any of it, which would
// let a client that has not logged in fill the memory. This reader keeps no payload, so a door's own limits apply.
import { NO_BYTES } from '../../../support/bytes/bytes.ts';
import { MalformedError } from '../../../support/errors.ts';

export const OPCODE = { continuation: 0, text: 1, binary: 2, close: 8, ping: 9, pong: 10 } as const;
const OPCODES = new Set<number>(Object.values(OPCODE));

const FINAL = 0x80;
const RESERVED = 0x70;
const MASKED = 0x80;
const MASK_BYTES = 4;
/** The values of the seven-bit length that announce a longer length. */
const [LENGTH_16, LENGTH_64] = [126, 127];

/** The header of a server's frame, which has no mask. */
export function frameHeader(opcode: number, isFinal: boolean, size: number): Buffer {
  const length = size < LENGTH_16 ? size : size <= 0xffff ? LENGTH_16 : LENGTH_64;
  const header = Buffer.allocUnsafe(2 + extraLengthBytes(length));
  header[0] = (isFinal ? FINAL : 0) | opcode;
  header[1] = length;
  if (length === LENGTH_16) header.writeUInt16BE(size, 2);
  if (length === LENGTH_64) header.writeBigUInt64BE(BigInt(size), 2);
  return header;
}

function extraLengthBytes(length: number): number {
  return length === LENGTH_16 ? 2 : length === LENGTH_64 ? 8 : 0;
}

export interface FrameListener {
  /** The payloads of the data frames in one read, joined. */
  onData(bytes: Buffer): void;
  onPing(payload: Buffer): void;
  onGoodbye(): void;
}

/** Turns a client's frames into a stream of bytes. Text is taken as bytes, and the ends of messages mean nothing. */
export class FrameReader {
  readonly #listener: FrameListener;
  /** An unfinished header or control frame. */
  #carried: Buffer = NO_BYTES;
  /** Of the data frame that is being read. */
  #payloadLeft = 0;
  /** Rotated so that the highest byte applies to the next byte of the payload. */
  #mask = 0;
  #isInMessage = false;
  #isClosed = false;

  constructor(listener: FrameListener) {
    this.#listener = listener;
  }

  /** Overwrites `read`. Throws a `MalformedError` after handing over the data that came before the fault. */
  push(read: Buffer): void {
    const bytes = this.#carried.length === 0 ? read : Buffer.concat([this.#carried, read]);
    let [position, dataEnd] = [0, 0];
    try {
      while (position < bytes.length && !this.#isClosed) {
        const size = Math.min(this.#payloadLeft, bytes.length - position);
        const next = size > 0 ? position + size : this.#readHeader(bytes, position);
        if (next === position) break;
        this.#unmask(bytes, position, dataEnd, size);
        this.#payloadLeft -= size;
        dataEnd += size;
        position = next;
      }
    } finally {
      if (dataEnd > 0) this.#listener.onData(bytes.subarray(0, dataEnd));
    }
    const hasRest = position < bytes.length && !this.#isClosed;
    this.#carried = hasRest ? Buffer.from(bytes.subarray(position)) : NO_BYTES;
  }

  /** Returns where the header ends, or `start` if more must come. A control frame is read whole. */
  #readHeader(bytes: Buffer, start: number): number {
    if (bytes.length < start + 2) return start;
    const [opcode, length] = [bytes[start] & 0x0f, bytes[start + 1] & ~MASKED];
    const isFinal = (bytes[start] & FINAL) !== 0;
    const isControl = opcode >= OPCODE.close;
    if ((bytes[start] & RESERVED) !== 0 || !OPCODES.has(opcode))
      throw new MalformedError('a frame has an unknown opcode or extension');
    if ((bytes[start + 1] & MASKED) === 0) throw new MalformedError('a frame has no mask');
    if (isControl && (!isFinal || length >= LENGTH_16))
      throw new MalformedError('a control frame is fragmented or too long');
    if (!isControl && (opcode === OPCODE.continuation) !== this.#isInMessage)
      throw new MalformedError('the fragments of a message are out of order');

    const end = start + 2 + extraLengthBytes(length) + MASK_BYTES;
    if (bytes.length < end + (isControl ? length : 0)) return start;
    this.#mask = bytes.readInt32BE(end - MASK_BYTES);
    if (isControl) {
      this.#unmask(bytes, end, end, length);
      if (opcode === OPCODE.ping) this.#listener.onPing(bytes.subarray(end, end + length));
      this.#isClosed = opcode === OPCODE.close;
      if (this.#isClosed) this.#listener.onGoodbye();
      return end + length;
    }
    this.#isInMessage = !isFinal;
    if (length === LENGTH_64) this.#payloadLeft = Number(bytes.readBigUInt64BE(start + 2));
    else this.#payloadLeft = length === LENGTH_16 ? bytes.readUInt16BE(start + 2) : length;
    if (!Number.isSafeInteger(this.#payloadLeft)) throw new MalformedError('a frame is too long');
    return end;
  }

  /** Also moves the bytes back to `to`, over the headers that came before them. */
  #unmask(bytes: Buffer, from: number, to: number, size: number): void {
    let mask = this.#mask;
    let done = 0;
    for (; done + 4 <= size; done += 4) bytes.writeInt32BE(bytes.readInt32BE(from + done) ^ mask, to + done);
    for (; done < size; done++) {
      mask = (mask << 8) | (mask >>> 24);
      bytes[to + done] = bytes[from + done] ^ mask;
    }
    this.#mask = mask;
  }
}
