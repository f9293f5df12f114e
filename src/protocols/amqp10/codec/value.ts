import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { NO_BYTES } from '../../../support/bytes/bytes.ts';
import { checkValue, Code, endOfData, sizeAt, sizeWidthOf, type TypeName, typeOf, WIDE } from './types.ts';

export type Entry = readonly [key: Value, value: Value];

const UNSIGNED = new Set<TypeName>(['ubyte', 'ushort', 'uint', 'ulong']);
const SIGNED = new Set<TypeName>(['byte', 'short', 'int', 'long']);

/** One typed value, in the encoding that it came in. Each `as…` method gives `undefined` for a value of another type. */
export class Value {
  static readonly NULL = new Value(Code.null, NO_BYTES);

  readonly code: number;
  /** The data, without its constructor or size. */
  readonly bytes: Buffer;
  readonly descriptor: Value | undefined;

  constructor(code: number, bytes: Buffer, descriptor?: Value) {
    this.code = code;
    this.bytes = bytes;
    this.descriptor = descriptor;
  }

  /** Checks the value at `at`, and gives a view of its bytes. */
  static read(bytes: Buffer, at = 0, limit = bytes.length): Value {
    checkValue(bytes, at, limit);
    const values: Value[] = [];
    readItems(bytes, at, 1, values);
    return values[0];
  }

  static boolean(value: boolean): Value {
    return new Value(value ? Code.true : Code.false, NO_BYTES);
  }

  static ubyte(value: number): Value {
    return new Value(Code.ubyte, Buffer.of(value));
  }

  static ushort(value: number): Value {
    return new Value(Code.ushort, new ByteWriter().u16(value).view());
  }

  static uint(value: number): Value {
    return new Value(Code.uint, new ByteWriter().u32(value).view());
  }

  static ulong(value: number): Value {
    return value <= 0xff ? new Value(Code.smallUlong, Buffer.of(value)) : new Value(Code.ulong, wide(value));
  }

  static long(value: number): Value {
    return new Value(Code.long, wide(value));
  }

  static timestamp(epochMs: number | bigint): Value {
    return new Value(Code.timestamp, wide(epochMs));
  }

  static binary(value: Buffer): Value {
    return sized(Code.binary8, value);
  }

  static string(value: string | Buffer): Value {
    return sized(Code.string8, typeof value === 'string' ? Buffer.from(value) : value);
  }

  static symbol(value: string | Buffer): Value {
    return sized(Code.symbol8, typeof value === 'string' ? Buffer.from(value) : value);
  }

  static list(items: readonly (Value | undefined)[]): Value {
    return compound(Code.list8, items);
  }

  static map(entries: Iterable<Entry>): Value {
    return compound(Code.map8, [...entries].flat());
  }

  /** A map with text keys, which leaves out the entries that have no value. */
  static record(entries: Record<string, Value | undefined>, keyType: 'symbol' | 'string' = 'symbol'): Value {
    const present = Object.entries(entries).filter(([, value]) => value !== undefined);
    return Value.map(present.map(([key, value]) => [Value[keyType](key), value!]));
  }

  /** `code` is the widest encoding of a type that has a size, and every item is of that type. */
  static array(code: number, items: readonly Value[]): Value {
    const writer = new ByteWriter().u32(items.length).u8(code);
    for (const { code: own, bytes } of items) {
      if (own === Code.list8 || own === Code.map8)
        writer
          .u32(bytes.length + 3)
          .u32(bytes[0])
          .bytes(bytes, 1);
      else writer.longBytes(bytes);
    }
    return new Value(Code.array32, writer.view());
  }

  static symbols(names: readonly string[]): Value {
    return Value.array(
      Code.symbol32,
      names.map((name) => Value.symbol(name)),
    );
  }

  get type(): TypeName {
    return typeOf(this.code)!;
  }

  describedAs(descriptor: number | string): Value {
    const name = typeof descriptor === 'number' ? Value.ulong(descriptor) : Value.symbol(descriptor);
    return new Value(this.code, this.bytes, name);
  }

  asBoolean(): boolean | undefined {
    if (this.type !== 'boolean') return undefined;
    return this.code === Code.boolean ? this.bytes[0] !== 0 : this.code === Code.true;
  }

  /** An integer of any width. */
  asBigInt(): bigint | undefined {
    const { type, bytes } = this;
    if (UNSIGNED.has(type) && bytes.length === 8) return bytes.readBigUInt64BE();
    if (UNSIGNED.has(type)) return BigInt(bytes.length && bytes.readUIntBE(0, bytes.length));
    if (!SIGNED.has(type)) return undefined;
    return bytes.length === 8 ? bytes.readBigInt64BE() : BigInt(bytes.readIntBE(0, bytes.length));
  }

  /** A value past 2^53 is rounded. */
  asInteger(): number | undefined {
    const value = this.asBigInt();
    return value === undefined ? undefined : Number(value);
  }

  asFloat(): number | undefined {
    if (this.code === Code.float) return this.bytes.readFloatBE();
    return this.code === Code.double ? this.bytes.readDoubleBE() : undefined;
  }

  asEpochMs(): number | undefined {
    return this.code === Code.timestamp ? Number(this.bytes.readBigInt64BE()) : undefined;
  }

  get isText(): boolean {
    return this.type === 'string' || this.type === 'symbol';
  }

  /** A string or a symbol. */
  asText(): string | undefined {
    return this.isText ? this.bytes.toString() : undefined;
  }

  /** The items of a list or of an array. */
  asItems(): Value[] | undefined {
    return this.type === 'list' || this.type === 'array' ? this.#items() : undefined;
  }

  asEntries(): Entry[] | undefined {
    if (this.type !== 'map') return undefined;
    const items = this.#items();
    return Array.from({ length: items.length / 2 }, (_, index) => [items[2 * index], items[2 * index + 1]]);
  }

  /** The entries of a map whose keys are text. */
  asRecord(): Map<string, Value> | undefined {
    const entries = this.asEntries()?.filter(([key]) => key.isText);
    return entries && new Map(entries.map(([key, value]) => [key.bytes.toString(), value]));
  }

  /** A field that may have several symbols has an array of them, or a single one. */
  asSymbols(): string[] {
    return (this.asItems() ?? [this]).flatMap((item) => item.asText() ?? []);
  }

  writeTo(writer: ByteWriter): ByteWriter {
    const { code, bytes } = this;
    this.descriptor?.writeTo(writer.u8(Code.described));
    writer.u8(code);
    if (sizeWidthOf(code) === 1) writer.u8(bytes.length);
    else if (sizeWidthOf(code) === 4) writer.u32(bytes.length);
    return writer.bytes(bytes);
  }

  encode(): Buffer {
    return this.writeTo(new ByteWriter()).view();
  }

  #items(): Value[] {
    const { code, bytes } = this;
    const items: Value[] = [];
    if (code === Code.list0) return items;
    const width = sizeWidthOf(code);
    const count = sizeAt(bytes, 0, width);
    if (code < Code.array8) for (let at = width; items.length < count;) at = readItems(bytes, at, 1, items);
    else if (count > 0) readItems(bytes, width, count, items);
    return items;
  }
}

/** Reads a constructor and `count` values that share it, from checked bytes. Of several descriptors the first is kept. */
function readItems(bytes: Buffer, at: number, count: number, into: Value[]): number {
  const descriptors: Value[] = [];
  while (bytes[at] === Code.described) at = readItems(bytes, at + 1, 1, descriptors);
  const code = bytes[at++];
  for (; count > 0; count--) {
    const end = endOfData(code, bytes, at, bytes.length);
    into.push(new Value(code, bytes.subarray(at + sizeWidthOf(code), end), descriptors.at(0)));
    at = end;
  }
  return at;
}

function wide(value: number | bigint): Buffer {
  const bytes = Buffer.allocUnsafe(8);
  bytes.writeBigInt64BE(BigInt.asIntN(64, BigInt(value)));
  return bytes;
}

function sized(narrowCode: number, bytes: Buffer): Value {
  return new Value(bytes.length <= 0xff ? narrowCode : narrowCode | WIDE, bytes);
}

function compound(narrowCode: number, items: readonly (Value | undefined)[]): Value {
  const writer = new ByteWriter().u32(items.length);
  for (const item of items) (item ?? Value.NULL).writeTo(writer);
  // The last byte of a wide count is the narrow count.
  const isNarrow = writer.length - 3 <= 0xff;
  return new Value(isNarrow ? narrowCode : narrowCode | WIDE, writer.view().subarray(isNarrow ? 3 : 0));
}
