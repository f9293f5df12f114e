// AMQP field tables. Headers and arguments keep the bytes and type tags that they arrived with.
import { isUtf8 } from 'node:buffer';
import { ByteWriter } from '../support/bytes/byte-writer.ts';
import { equalBytes, getU32, lastingCopy, NO_BYTES } from '../support/bytes/bytes.ts';
import { MalformedError } from '../support/errors.ts';
import { integerScalar, type Scalar, textScalar } from './selector/scalar.ts';

export const MAX_TABLE_DEPTH = 64;

const PREFIXED = -1;
const UNKNOWN = -2;

/** For each tag, RabbitMQ's name for the type and the size of a value. */
const TYPES = {
  t: ['bool', 1],
  b: ['byte', 1],
  B: ['unsignedbyte', 1],
  s: ['short', 2],
  u: ['unsignedshort', 2],
  I: ['signedint', 4],
  i: ['unsignedint', 4],
  l: ['long', 8],
  L: ['long', 8],
  f: ['float', 4],
  d: ['double', 8],
  D: ['decimal', 5],
  T: ['timestamp', 8],
  V: ['void', 0],
  S: ['longstr', PREFIXED],
  x: ['binary', PREFIXED],
  A: ['array', PREFIXED],
  F: ['table', PREFIXED],
} as const;

type Tag = keyof typeof TYPES;

const SIZE_BY_TAG = new Int8Array(256).fill(UNKNOWN);
for (const [tag, [, size]] of Object.entries(TYPES)) SIZE_BY_TAG[tag.charCodeAt(0)] = size;
const ARRAY_TAG = 'A'.charCodeAt(0);
const TABLE_TAG = 'F'.charCodeAt(0);
/** The name's length, the tag, and the value's length. */
const ENTRY_OVERHEAD = 6;

export type Json = null | boolean | number | string | Json[] | { [name: string]: Json };

export type FieldTable = ReadonlyMap<string, Field>;

export const EMPTY_TABLE: FieldTable = new Map();

/** One typed value. Each `as…` method gives `undefined` for a value of another type. */
export class Field {
  readonly tag: Tag;
  /** The value, without its tag or length. */
  readonly bytes: Buffer;

  constructor(tag: Tag, bytes: Buffer) {
    this.tag = tag;
    this.bytes = bytes;
  }

  static boolean(value: boolean): Field {
    return new Field('t', Buffer.of(Number(value)));
  }

  static integer(value: number | bigint): Field {
    const bytes = Buffer.allocUnsafe(8);
    bytes.writeBigInt64BE(BigInt(value));
    return new Field('l', bytes);
  }

  static double(value: number): Field {
    const bytes = Buffer.allocUnsafe(8);
    bytes.writeDoubleBE(value);
    return new Field('d', bytes);
  }

  static timestamp(epochMs: number): Field {
    return new Field('T', Field.integer(Math.floor(epochMs / 1000)).bytes);
  }

  static text(value: string | Buffer): Field {
    return new Field('S', Buffer.from(value));
  }

  static array(items: readonly Field[]): Field {
    const writer = new ByteWriter();
    for (const item of items) item.writeTo(writer);
    return new Field('A', writer.view());
  }

  static table(table: FieldTable): Field {
    return new Field('F', encodeTable(table));
  }

  get typeName(): string {
    return TYPES[this.tag][0];
  }

  asBoolean(): boolean | undefined {
    return this.tag === 't' ? this.bytes[0] !== 0 : undefined;
  }

  /** An integer of any width. A value past 2^53 is rounded. */
  asInteger(): number | undefined {
    const value = this.#exactInteger();
    return value === undefined ? undefined : Number(value);
  }

  asEpochMs(): number | undefined {
    return this.tag === 'T' ? Number(this.bytes.readBigUInt64BE()) * 1000 : undefined;
  }

  asText(): string | undefined {
    return this.tag === 'S' ? this.bytes.toString() : undefined;
  }

  asArray(): Field[] | undefined {
    if (this.tag !== 'A') return undefined;
    const items: Field[] = [];
    for (let at = 0; at < this.bytes.length; at = endOfValue(this.bytes, at))
      items.push(fieldAt(this.bytes, at));
    return items;
  }

  asTable(): FieldTable | undefined {
    return this.tag === 'F' ? readEntries(this.bytes) : undefined;
  }

  /** What a selector sees. A time is in milliseconds, and an array or a table is null. */
  asScalar(): Scalar {
    const integer = this.#exactInteger();
    if (integer !== undefined) return integerScalar(BigInt(integer));
    if (this.tag === 'S' || this.tag === 'x') return textScalar(this.bytes);
    return 'fdD'.includes(this.tag) ? Number(this.toJSON()) : (this.asBoolean() ?? this.asEpochMs());
  }

  /** The bytes to hash when the value serves as a key: a string's own bytes, or the text of any other value. */
  asKey(): Buffer {
    return this.tag === 'S' || this.tag === 'x' ? this.bytes : Buffer.from(this.toString());
  }

  /** Text that is the same for values that RabbitMQ holds equal: an integer's width does not count. */
  get identity(): string {
    if (this.tag === 'f' || this.tag === 'd') return `d${this.toString()}`;
    const integer = this.#exactInteger();
    if (integer !== undefined) return `l${integer}`;
    return (this.tag === 'x' ? 'S' : this.tag) + this.bytes.toString('latin1');
  }

  /** The nearest plain value. Bytes that are not text are in base64, and a timestamp is in seconds. */
  toJSON(): Json {
    const { tag, bytes } = this;
    if (tag === 'V') return null;
    if (tag === 'A') return this.asArray()!.map((item) => item.toJSON());
    if (tag === 'F') return tableToJson(this.asTable()!);
    if (tag === 'S' || tag === 'x') return bytes.toString(isUtf8(bytes) ? 'utf8' : 'base64');
    if (tag === 'D') return bytes.readUInt32BE(1) / 10 ** bytes[0];
    if (tag === 'T') return this.asEpochMs()! / 1000;
    const number = Number(this.toString());
    if (tag === 'f' || tag === 'd') return Number.isFinite(number) ? number : this.toString();
    return this.asBoolean() ?? (Number.isSafeInteger(number) ? number : this.toString());
  }

  toString(): string {
    if (this.tag === 'f') return String(this.bytes.readFloatBE());
    if (this.tag === 'd') return String(this.bytes.readDoubleBE());
    return String(this.asText() ?? this.asBoolean() ?? this.#exactInteger() ?? this.bytes.toString('hex'));
  }

  writeTo(writer: ByteWriter): void {
    writer.u8(this.tag.charCodeAt(0));
    if (TYPES[this.tag][1] === PREFIXED) writer.u32(this.bytes.length);
    writer.bytes(this.bytes);
  }

  #exactInteger(): number | bigint | undefined {
    if ('lL'.includes(this.tag)) return this.bytes.readBigInt64BE();
    if ('bsI'.includes(this.tag)) return this.bytes.readIntBE(0, this.bytes.length);
    return 'Bui'.includes(this.tag) ? this.bytes.readUIntBE(0, this.bytes.length) : undefined;
  }
}

/** A table from plain values, for tables that the broker itself writes. */
export function tableOf(entries: Record<string, Field | string | number | boolean>): FieldTable {
  const toField = (value: Field | string | number | boolean): Field => {
    if (typeof value === 'string') return Field.text(value);
    if (typeof value === 'number') return Field.integer(value);
    return typeof value === 'boolean' ? Field.boolean(value) : value;
  };
  return new Map(Object.entries(entries).map(([name, value]) => [name, toField(value)]));
}

/** Whole numbers become 64-bit integers, and other numbers doubles. Throws `MalformedError` for what a table cannot hold. */
export function tableFromJson(entries: Readonly<Record<string, Json>>, depth = 1): FieldTable {
  return new Map(
    Object.entries(entries).map(([name, value]) => {
      if (Buffer.byteLength(name) > 255)
        throw new MalformedError("a field's name may have at most 255 bytes");
      return [name, fieldFromJson(value, depth)];
    }),
  );
}

function fieldFromJson(value: Json | bigint, depth: number): Field {
  if (typeof value === 'bigint') return Field.integer(value);
  if (value === null) return new Field('V', NO_BYTES);
  if (typeof value === 'string') return Field.text(value);
  if (typeof value === 'boolean') return Field.boolean(value);
  if (typeof value === 'number')
    return Number.isSafeInteger(value) ? Field.integer(value) : Field.double(value);
  if (depth >= MAX_TABLE_DEPTH) throw new MalformedError(`tables are nested over ${MAX_TABLE_DEPTH} deep`);
  if (Array.isArray(value)) return Field.array(value.map((item) => fieldFromJson(item, depth + 1)));
  return Field.table(tableFromJson(value, depth + 1));
}

export function tableToJson(table: FieldTable): Record<string, Json> {
  return Object.fromEntries(Array.from(table, ([name, field]) => [name, field.toJSON()]));
}

/** Text that is the same for tables with equal entries, in any order. */
export function tableIdentity(table: FieldTable): string {
  return JSON.stringify([...table.keys()].sort().map((name) => [name, table.get(name)?.identity]));
}

/** Checks and decodes a table's entries, which come without a length. The result shares no bytes with them. */
export function decodeTable(bytes: Buffer): FieldTable {
  checkTable(bytes, 0, bytes.length);
  return bytes.length === 0 ? EMPTY_TABLE : readEntries(lastingCopy(bytes));
}

export function encodeTable(table: FieldTable): Buffer {
  return editTable(NO_BYTES, table);
}

/** Throws unless `bytes[start, end)` are well-formed entries. The functions below rely on this check. */
export function checkTable(bytes: Buffer, start: number, end: number): void {
  checkValues(bytes, start, end, true, 1);
}

/** Looks one name up without decoding the rest. */
export function findField(bytes: Buffer, start: number, end: number, name: Buffer): Field | undefined {
  for (let at = start; at < end;) {
    const valueAt = at + 1 + bytes[at];
    if (equalBytes(name, bytes, at + 1, valueAt)) return fieldAt(bytes, valueAt);
    at = endOfValue(bytes, valueAt);
  }
  return undefined;
}

/** Sets or, for `undefined`, removes entries. The others keep their order and their bytes. */
export function editTable(bytes: Buffer, changes: ReadonlyMap<string, Field | undefined>): Buffer {
  const writer = new ByteWriter();
  let size = bytes.length;
  for (const [name, field] of changes) size += ENTRY_OVERHEAD + name.length + (field?.bytes.length ?? 0);
  writer.reserve(size);
  for (let at = 0; at < bytes.length;) {
    const valueAt = at + 1 + bytes[at];
    const next = endOfValue(bytes, valueAt);
    if (!changes.has(nameAt(bytes, at + 1, valueAt))) writer.bytes(bytes, at, next);
    at = next;
  }
  for (const [name, field] of changes) field?.writeTo(writer.shortText(name));
  return writer.view();
}

function checkValues(bytes: Buffer, start: number, end: number, named: boolean, depth: number): void {
  if (depth > MAX_TABLE_DEPTH) throw new MalformedError(`tables are nested over ${MAX_TABLE_DEPTH} deep`);
  for (let at = start; at < end;) {
    if (named) at += 1 + bytes[at];
    // A name may leave no room for its tag. Any prefixed type then fails below as running past the end.
    const tag = at < end ? bytes[at] : TABLE_TAG;
    const size = SIZE_BY_TAG[tag];
    if (size === UNKNOWN) throw new MalformedError(`unknown field type 0x${tag.toString(16)}`);
    const next = size === PREFIXED && at + 5 > end ? Infinity : endOfValue(bytes, at);
    if (next > end) throw new MalformedError('a field runs past the end of its table');
    if (tag === TABLE_TAG || tag === ARRAY_TAG)
      checkValues(bytes, at + 5, next, tag === TABLE_TAG, depth + 1);
    at = next;
  }
}

function endOfValue(bytes: Buffer, at: number): number {
  const size = SIZE_BY_TAG[bytes[at]];
  const end = size === PREFIXED ? at + 5 + getU32(bytes, at + 1) : at + 1 + size;
  // A stored table is not checked again as a whole, but a walk over a damaged one must still end.
  if (end > at && end <= bytes.length) return end;
  throw new MalformedError('a field runs past the end of its table');
}

/** Bytes that are not UTF-8 become `?`, since U+FFFD takes three bytes and could make a name too long to write again. */
function nameAt(bytes: Buffer, start: number, end: number): string {
  const name = bytes.toString('utf8', start, end);
  return name.includes('\ufffd') && !isUtf8(bytes.subarray(start, end))
    ? name.replaceAll('\ufffd', '?')
    : name;
}

function fieldAt(bytes: Buffer, at: number): Field {
  const start = at + (SIZE_BY_TAG[bytes[at]] === PREFIXED ? 5 : 1);
  return new Field(String.fromCharCode(bytes[at]) as Tag, bytes.subarray(start, endOfValue(bytes, at)));
}

/** The fields are views of the bytes. */
export function readEntries(bytes: Buffer): FieldTable {
  const table = new Map<string, Field>();
  for (let at = 0; at < bytes.length;) {
    const valueAt = at + 1 + bytes[at];
    const name = nameAt(bytes, at + 1, valueAt);
    if (!table.has(name)) table.set(name, fieldAt(bytes, valueAt));
    at = endOfValue(bytes, valueAt);
  }
  return table;
}
