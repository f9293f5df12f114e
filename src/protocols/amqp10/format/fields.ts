// Between AMQP 1.0's values and the neutral view's fields, as RabbitMQ converts them.
import { isUtf8 } from 'node:buffer';
import { Field, type FieldTable } from '../../../message/field-table.ts';
import { integerScalar, type Scalar, textScalar } from '../../../message/selector/scalar.ts';
import { NO_BYTES } from '../../../support/bytes/bytes.ts';
import { Code, type TypeName } from '../codec/types.ts';
import { type Entry, Value } from '../codec/value.ts';

const LONGEST_NAME = 255;

/** The types that both sides have: a field's tag, and the type's encoding of the field's width. */
const SAME_TYPES: readonly (readonly [TypeName, Field['tag'], number, number])[] = [
  ['byte', 'b', Code.byte, 1],
  ['ubyte', 'B', Code.ubyte, 1],
  ['short', 's', Code.short, 2],
  ['ushort', 'u', Code.ushort, 2],
  ['int', 'I', Code.int, 4],
  ['uint', 'i', Code.uint, 4],
  ['long', 'l', Code.long, 8],
  ['ulong', 'l', Code.long, 8],
  ['long', 'L', Code.long, 8],
  ['float', 'f', Code.float, 4],
  ['double', 'd', Code.double, 8],
];
const BY_TYPE = new Map(SAME_TYPES.toReversed().map((row) => [row[0], row]));
const CODE_BY_TAG = new Map(SAME_TYPES.map(([, tag, code]) => [tag, code]));

/** A decimal has no field. */
export function fieldOf(value: Value): Field | undefined {
  const { type, bytes } = value;
  switch (type) {
    case 'null':
      return new Field('V', NO_BYTES);
    case 'boolean':
      return Field.boolean(value.asBoolean()!);
    case 'string':
    case 'symbol':
    case 'binary':
      return new Field('S', bytes);
    case 'uuid':
      return Field.text(urnOf(bytes));
    case 'char':
      return Field.text(String.fromCodePoint(Math.min(bytes.readUInt32BE(), 0x10ffff)));
    case 'timestamp':
      return Field.timestamp(Math.max(0, value.asEpochMs()!));
    case 'list':
    case 'array':
      return Field.array(value.asItems()!.flatMap((item) => fieldOf(item) ?? []));
    case 'map':
      return Field.table(tableFrom(value));
    case 'decimal':
      return undefined;
    default: {
      const [, tag, , width] = BY_TYPE.get(type)!;
      if (bytes.length === width) return new Field(tag, bytes);
      return new Field(tag, Field.integer(value.asInteger()!).bytes.subarray(8 - width));
    }
  }
}

/** What a selector sees. A time is in milliseconds, and a UUID is its 16 bytes. */
export function scalarOf(value: Value | undefined): Scalar {
  if (value === undefined) return undefined;
  const integer = value.asBigInt();
  if (integer !== undefined) return integerScalar(integer);
  if (value.isText || value.type === 'binary' || value.type === 'uuid') return textScalar(value.bytes);
  return value.type === 'char'
    ? fieldOf(value)!.asText()
    : (value.asBoolean() ?? value.asFloat() ?? value.asEpochMs());
}

/** The entries of a map that a table can hold. */
export function tableFrom(map: Value | undefined): Map<string, Field> {
  const table = new Map<string, Field>();
  for (const [name, value] of map?.asRecord() ?? []) {
    const field = fieldOf(value);
    if (field !== undefined && Buffer.byteLength(name) <= LONGEST_NAME) table.set(name, field);
  }
  return table;
}

export function valueOf(field: Field): Value {
  const { tag, bytes } = field;
  switch (tag) {
    case 'V':
      return Value.NULL;
    case 't':
      return Value.boolean(field.asBoolean()!);
    case 'S':
      return textOrBinary(bytes);
    case 'x':
      return Value.binary(bytes);
    case 'T':
      return Value.timestamp(bytes.readBigUInt64BE() * 1000n);
    case 'D':
      return valueOf(Field.double(Number(field.toJSON())));
    case 'A':
      return Value.list(field.asArray()!.map(valueOf));
    case 'F':
      return mapFrom(field.asTable()!, 'symbol');
    default:
      return new Value(CODE_BY_TAG.get(tag)!, bytes);
  }
}

export function mapFrom(table: FieldTable, keyType: 'symbol' | 'string'): Value {
  return Value.map(Array.from(table, ([name, field]): Entry => [Value[keyType](name), valueOf(field)]));
}

export function textOrBinary(bytes: Buffer): Value {
  return isUtf8(bytes) && !bytes.includes(0) ? Value.string(bytes) : Value.binary(bytes);
}

export function urnOf(uuid: Buffer): string {
  return `urn:uuid:${uuid.toString('hex').replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-')}`;
}
