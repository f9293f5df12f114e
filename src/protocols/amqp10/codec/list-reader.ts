import { getU32, NO_BYTES } from '../../../support/bytes/bytes.ts';
import { MalformedError } from '../../../support/errors.ts';
import { Code, endOf, endOfData, overrun, sizeAt, sizeWidthOf, typeOf } from './types.ts';
import { Value } from './value.ts';

/** No described list has more fields than `attach`. Any further fields are ignored. */
const MOST_FIELDS = 14;

/** Reads a list's fields in place, for the paths of a message. A null field and a missing field are both absent. */
export class ListReader {
  bytes: Buffer = NO_BYTES;
  #count = 0;
  /** Where each field begins, and where the last one ends. */
  readonly #starts = new Array<number>(MOST_FIELDS + 1).fill(0);

  /** Returns where the list at `at` ends. */
  point(bytes: Buffer, at: number, limit: number): number {
    this.bytes = bytes;
    this.#count = 0;
    if (at >= limit) throw overrun();
    const code = bytes[at++];
    if (code === Code.list0) return at;
    if (code !== Code.list8 && code !== Code.list32) throw wrongType(code, 'list');
    const end = endOfData(code, bytes, at, limit);
    const width = sizeWidthOf(code);
    if (at + 2 * width > end) throw overrun();
    const count = Math.min(sizeAt(bytes, at + width, width), MOST_FIELDS);
    const starts = this.#starts;
    starts[0] = at += 2 * width;
    for (let field = 1; field <= count; field++) starts[field] = at = endOf(bytes, at, end);
    this.#count = count;
    return end;
  }

  /** Leaves every field absent. */
  clear(): void {
    this.bytes = NO_BYTES;
    this.#count = 0;
  }

  has(field: number): boolean {
    return field < this.#count && this.bytes[this.#starts[field]] !== Code.null;
  }

  startOf(field: number): number {
    return this.#starts[field];
  }

  endOf(field: number): number {
    return this.#starts[field + 1];
  }

  /** A `ubyte` or a `uint`. */
  uint(field: number, fallback: number): number {
    if (!this.has(field)) return fallback;
    const { bytes } = this;
    const at = this.#starts[field];
    const code = bytes[at];
    if (code === Code.uint) return getU32(bytes, at + 1);
    if (code === Code.smallUint || code === Code.ubyte) return bytes[at + 1];
    if (code === Code.uint0) return 0;
    throw wrongType(code, 'uint');
  }

  /** An absent field is false. */
  boolean(field: number): boolean {
    if (!this.has(field)) return false;
    const at = this.#starts[field];
    const code = this.bytes[at];
    if (code === Code.true || code === Code.false) return code === Code.true;
    if (code === Code.boolean) return this.bytes[at + 1] !== 0;
    throw wrongType(code, 'boolean');
  }

  value(field: number): Value | undefined {
    return this.has(field) ? Value.read(this.bytes, this.#starts[field], this.#starts[field + 1]) : undefined;
  }
}

export function wrongType(code: number, expected: string): MalformedError {
  return new MalformedError(`expected the type ${expected}, got ${typeOf(code) ?? 'a described value'}`);
}
