import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { getU16, getU32, putU32 } from '../../../support/bytes/bytes.ts';
import { MalformedError } from '../../../support/errors.ts';
import type { Input } from '../../shared/input.ts';
import { afterDescriptor, descriptorAt } from './descriptors.ts';
import { ListReader } from './list-reader.ts';
import { decode, encode, type Fields, type ListName } from './performatives.ts';
import { Code } from './types.ts';
import { Value } from './value.ts';

export const SASL_HEADER: Buffer = Buffer.from('AMQP\x03\x01\x00\x00', 'latin1');
export const AMQP_HEADER: Buffer = Buffer.from('AMQP\x00\x01\x00\x00', 'latin1');

export const FrameType = { amqp: 0, sasl: 1 } as const;
export const FRAME_HEADER_SIZE = 8;
/** The two bytes after the size of a frame that has no extended header, before its type is added. */
export const PLAIN_FRAME = 0x0200;
export const LARGEST_FRAME = 131_072;
export const SMALLEST_FRAME_MAX = 512;
export const HEARTBEAT: Buffer = Buffer.of(0, 0, 0, FRAME_HEADER_SIZE, 2, FrameType.amqp, 0, 0);
/** The `kind` of a frame with no body. */
export const EMPTY_FRAME = -2;

/** The frames cannot be told apart. */
export class FramingError extends MalformedError {}

export function encodeFrame<Name extends ListName>(
  channel: number,
  name: Name,
  fields?: Fields<Name>,
): Buffer {
  const type = name.startsWith('sasl') ? FrameType.sasl : FrameType.amqp;
  const writer = encode(name, fields).writeTo(
    new ByteWriter()
      .u32(0)
      .u16(PLAIN_FRAME | type)
      .u16(channel),
  );
  putU32(writer.buffer, 0, writer.length);
  return writer.view();
}

/** Cuts input into frames, without copying them. */
export class FrameReader {
  maxFrameSize: number;

  // The frame that `next` found.
  type = 0;
  channel = 0;
  /** The descriptor of the frame's performative. */
  kind = EMPTY_FRAME;
  readonly fields = new ListReader();
  /** What follows the performative is `bytes[payloadStart, end)`. */
  payloadStart = 0;
  end = 0;

  readonly #input: Input;
  #start = 0;
  #bodyStart = 0;

  constructor(input: Input, maxFrameSize: number) {
    this.#input = input;
    this.maxFrameSize = maxFrameSize;
  }

  get bytes(): Buffer {
    return this.#input.bytes;
  }

  /** Moves to the next frame, or returns false if that frame has not fully arrived. */
  next(): boolean {
    const input = this.#input;
    const { bytes, position: start } = input;
    if (start + FRAME_HEADER_SIZE > input.end) return this.#letGo();
    const size = getU32(bytes, start);
    const headerSize = 4 * bytes[start + 4];
    if (size > this.maxFrameSize)
      throw new FramingError(`a frame of ${size} bytes is larger than the limit of ${this.maxFrameSize}`);
    if (headerSize < FRAME_HEADER_SIZE || headerSize > size)
      throw new FramingError("a frame's body does not begin within the frame");
    const end = start + size;
    if (end > input.end) return this.#letGo();
    this.type = bytes[start + 5];
    this.channel = getU16(bytes, start + 6);
    this.#start = start;
    input.position = this.end = end;
    const at = (this.#bodyStart = start + headerSize);
    if (at === end) {
      this.kind = EMPTY_FRAME;
      return true;
    }
    if (bytes[at] !== Code.described) throw new MalformedError('a frame does not begin with a performative');
    this.payloadStart = this.fields.point(bytes, afterDescriptor(bytes, at, end), end);
    this.kind = descriptorAt(bytes, at, end);
    return true;
  }

  /** The whole performative. Its values share no bytes with the input. */
  decode<Name extends ListName>(name: Name): Fields<Name> {
    return decode(name, Value.read(Buffer.from(this.bytes.subarray(this.#bodyStart, this.payloadStart))));
  }

  /** Makes `next` find the same frame again. */
  unread(): void {
    this.#input.position = this.#start;
  }

  /** An idle connection must not keep the buffer of its last frame alive. */
  #letGo(): false {
    this.fields.clear();
    return false;
  }
}
