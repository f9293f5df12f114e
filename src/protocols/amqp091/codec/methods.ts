// Encodes and decodes any method by the table. For speed, publish, deliver and ack are also read and written directly.
import { decodeTable, EMPTY_TABLE, encodeTable, type FieldTable } from '../../../message/field-table.ts';
import { ByteReader } from '../../../support/bytes/byte-reader.ts';
import type { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { NO_BYTES, putU32 } from '../../../support/bytes/bytes.ts';
import { MalformedError } from '../../../support/errors.ts';
import { FRAME_END, METHOD_FRAME } from './frames.ts';
import { type ArgumentType, METHOD_TABLE } from './method-table.ts';

interface Values {
  bit: boolean;
  u8: number;
  u16: number;
  u32: number;
  u64: number;
  text: string;
  bytes: Buffer;
  table: FieldTable;
}

type Value = Values[ArgumentType];
type Layout<Name extends MethodName> = (typeof METHOD_TABLE)[Name][2];

export type MethodName = keyof typeof METHOD_TABLE;

export type Arguments<Name extends MethodName> = {
  -readonly [Key in keyof Layout<Name>]: Values[Layout<Name>[Key] & ArgumentType];
};

export type Method<Name extends MethodName = MethodName> = {
  [Each in Name]: { name: Each } & Arguments<Each>;
}[Name];

/** The class id and the method id as the single number that a method frame begins with. */
export function methodId(name: MethodName): number {
  return (METHOD_TABLE[name][0] << 16) | METHOD_TABLE[name][1];
}

const NAMES_BY_ID = new Map(
  (Object.keys(METHOD_TABLE) as MethodName[]).map((name) => [methodId(name), name]),
);

export const methodNameOf = (id: number): MethodName | undefined => NAMES_BY_ID.get(id);

const LAYOUTS = Object.fromEntries(
  Object.entries(METHOD_TABLE).map(([name, [, , layout]]) => [name, Object.entries(layout)]),
) as Record<MethodName, [string, ArgumentType][]>;

/** Decodes the payload of a method frame. */
export function decodeMethod(bytes: Buffer, start: number, end: number): Method {
  const reader = new ByteReader(bytes, start, end);
  const id = reader.u32();
  const name = NAMES_BY_ID.get(id);
  if (name === undefined) throw new MalformedError(`unknown method ${id & 0xffff} of class ${id >>> 16}`);
  const method: Record<string, Value> = { name };
  let bits = 0;
  let bitsUsed = 0;
  for (const [key, type] of LAYOUTS[name]) {
    if (type === 'bit') {
      if (bitsUsed === 0) bits = reader.u8();
      method[key] = (bits & (1 << bitsUsed++)) !== 0;
    } else if (type === 'text') method[key] = reader.shortText();
    else if (type === 'bytes') method[key] = reader.longBytes();
    else if (type === 'table') method[key] = decodeTable(reader.longBytes());
    else method[key] = reader[type]();
  }
  if (!reader.done) throw new MalformedError(`${name} has bytes after its last argument`);
  return method as Method;
}

/** Writes a whole method frame. An argument left out is zero, false or empty. */
export function writeMethod<Name extends MethodName>(
  writer: ByteWriter,
  channel: number,
  name: Name,
  values: Partial<Arguments<Name>> = {},
): ByteWriter {
  const payloadStart = writer.u8(METHOD_FRAME).u16(channel).u32(0).length;
  writer.u32(methodId(name));
  let bitsUsed = 0;
  for (const [key, type] of LAYOUTS[name]) {
    const value = (values as Record<string, Value | undefined>)[key];
    if (type === 'bit') {
      if (bitsUsed === 0) writer.u8(0);
      writer.buffer[writer.length - 1] |= Number(value === true) << bitsUsed++;
    } else if (type === 'text') writer.shortText((value ?? '') as string);
    else if (type === 'bytes') writer.longBytes((value ?? NO_BYTES) as Buffer);
    else if (type === 'table') writer.longBytes(encodeTable((value ?? EMPTY_TABLE) as FieldTable));
    else writer[type]((value ?? 0) as number);
  }
  putU32(writer.buffer, payloadStart - 4, writer.length - payloadStart);
  return writer.u8(FRAME_END);
}
