// AMQP 1.0's type system on the wire: a constructor byte, then a size if the type has no fixed width, then the data.
import { getU32 } from '../../../support/bytes/bytes.ts';
import { MalformedError } from '../../../support/errors.ts';

/** Lists, maps, arrays and descriptors within each other. */
export const MAX_DEPTH = 64;
/** In one value. An array of ten bytes can claim any number of items that take no bytes, and each costs an object to decode. */
export const MOST_EMPTY_ITEMS = 256;
/** A value and all the values within it. A value can take a single byte, and costs about a microsecond to convert. */
export const MOST_VALUES = 16_384;

export const Code = {
  described: 0x00,
  null: 0x40,
  true: 0x41,
  false: 0x42,
  uint0: 0x43,
  ulong0: 0x44,
  list0: 0x45,
  ubyte: 0x50,
  byte: 0x51,
  smallUint: 0x52,
  smallUlong: 0x53,
  smallInt: 0x54,
  smallLong: 0x55,
  boolean: 0x56,
  ushort: 0x60,
  short: 0x61,
  uint: 0x70,
  int: 0x71,
  float: 0x72,
  char: 0x73,
  decimal32: 0x74,
  ulong: 0x80,
  long: 0x81,
  double: 0x82,
  timestamp: 0x83,
  decimal64: 0x84,
  decimal128: 0x94,
  uuid: 0x98,
  binary8: 0xa0,
  string8: 0xa1,
  symbol8: 0xa3,
  binary32: 0xb0,
  string32: 0xb1,
  symbol32: 0xb3,
  list8: 0xc0,
  map8: 0xc1,
  list32: 0xd0,
  map32: 0xd1,
  array8: 0xe0,
  array32: 0xf0,
} as const;

/** What turns the code of a type with a one-byte size into that of the same type with a four-byte size. */
export const WIDE = 0x10;

const ENCODINGS = {
  null: [Code.null],
  boolean: [Code.true, Code.false, Code.boolean],
  ubyte: [Code.ubyte],
  ushort: [Code.ushort],
  uint: [Code.uint0, Code.smallUint, Code.uint],
  ulong: [Code.ulong0, Code.smallUlong, Code.ulong],
  byte: [Code.byte],
  short: [Code.short],
  int: [Code.smallInt, Code.int],
  long: [Code.smallLong, Code.long],
  float: [Code.float],
  double: [Code.double],
  decimal: [Code.decimal32, Code.decimal64, Code.decimal128],
  char: [Code.char],
  timestamp: [Code.timestamp],
  uuid: [Code.uuid],
  binary: [Code.binary8, Code.binary32],
  string: [Code.string8, Code.string32],
  symbol: [Code.symbol8, Code.symbol32],
  list: [Code.list0, Code.list8, Code.list32],
  map: [Code.map8, Code.map32],
  array: [Code.array8, Code.array32],
};

export type TypeName = keyof typeof ENCODINGS;

const TYPES = new Array<TypeName | undefined>(256).fill(undefined);
for (const [name, codes] of Object.entries(ENCODINGS))
  for (const code of codes) TYPES[code] = name as TypeName;

/** By the high half of a code: the width of a fixed type, and the width of the size that any other type has. */
const FIXED_WIDTHS = Uint8Array.of(0, 0, 0, 0, 0, 1, 2, 4, 8, 16, 0, 0, 0, 0, 0, 0);
const SIZE_WIDTHS = Uint8Array.of(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 4, 1, 4, 1, 4);

export function typeOf(code: number): TypeName | undefined {
  return TYPES[code];
}

/** The width of a value's size, and of its count of items if it has one. */
export function sizeWidthOf(code: number): number {
  return SIZE_WIDTHS[code >> 4];
}

/** Where the data begins of the value at `at`, which has no descriptor. */
export function dataOf(bytes: Buffer, at: number): number {
  return at + 1 + SIZE_WIDTHS[bytes[at] >> 4];
}

/** Likewise for the items of a list or a map. */
export function firstItemOf(bytes: Buffer, at: number): number {
  return at + 1 + 2 * SIZE_WIDTHS[bytes[at] >> 4];
}

/** Reads a size or a count of that width. */
export function sizeAt(bytes: Buffer, at: number, width: number): number {
  return width === 1 ? bytes[at] : getU32(bytes, at);
}

/** Where a value ends whose size or data is at `at`. */
export function endOfData(code: number, bytes: Buffer, at: number, limit: number): number {
  if (TYPES[code] === undefined) throw new MalformedError(`unknown type 0x${code.toString(16)}`);
  const width = SIZE_WIDTHS[code >> 4];
  const end = at + (width === 0 ? FIXED_WIDTHS[code >> 4] : width + sizeAt(bytes, at, width));
  if (end <= limit) return end;
  throw overrun();
}

/** Where the value at `at` ends. Nothing inside a list, a map or an array is looked at. */
export function endOf(bytes: Buffer, at: number, limit: number): number {
  for (let left = 1; left > 0; left--) {
    if (at >= limit) throw overrun();
    const code = bytes[at++];
    if (code === Code.described) left += 2;
    else at = endOfData(code, bytes, at, limit);
  }
  return at;
}

// What is left of each limit in the value that is being checked.
let emptyItemsLeft = 0;
let valuesLeft = 0;

/** Like `endOf`, but throws unless the value is well formed throughout. `Value` relies on this check. */
export function checkValue(bytes: Buffer, at: number, limit: number): number {
  emptyItemsLeft = MOST_EMPTY_ITEMS;
  valuesLeft = MOST_VALUES;
  return checkItems(bytes, at, limit, 1, 1);
}

/** How much of `MOST_VALUES` an encoded value takes. Throws as `checkValue` does. */
export function countValues(encoded: Buffer): number {
  checkValue(encoded, 0, encoded.length);
  return MOST_VALUES - valuesLeft;
}

/** Checks a constructor, and the data of `count` values that share it. */
function checkItems(bytes: Buffer, at: number, limit: number, count: number, depth: number): number {
  while (at < limit && bytes[at] === Code.described) {
    checkDepth(depth);
    at = checkItems(bytes, at + 1, limit, 1, ++depth);
  }
  if (at >= limit) throw overrun();
  const code = bytes[at++];
  if (count > 1 && code < Code.ubyte && (emptyItemsLeft -= count) < 0)
    throw new MalformedError(`arrays have over ${MOST_EMPTY_ITEMS} items that take no bytes`);
  if ((valuesLeft -= count) < 0)
    throw new MalformedError(`a section or a frame has over ${MOST_VALUES} values`);
  if (count === 0 && TYPES[code] === undefined) endOfData(code, bytes, at, limit);
  for (; count > 0; count--) {
    const end = endOfData(code, bytes, at, limit);
    if (code >= Code.list8) checkCompound(code, bytes, at, end, depth);
    at = end;
  }
  return at;
}

function checkCompound(code: number, bytes: Buffer, at: number, end: number, depth: number): void {
  checkDepth(depth);
  const width = SIZE_WIDTHS[code >> 4];
  if (at + 2 * width > end) throw overrun();
  let count = sizeAt(bytes, at + width, width);
  at += 2 * width;
  if (TYPES[code] === 'map' && count % 2 === 1) throw new MalformedError('a map has a key without a value');
  if (code < Code.array8) for (; count > 0; count--) at = checkItems(bytes, at, end, 1, depth + 1);
  // Some encoders give an empty array no constructor.
  else if (count > 0 || at < end) at = checkItems(bytes, at, end, count, depth + 1);
  if (at !== end) throw new MalformedError(`the items of ${TYPES[code]} do not fill it`);
}

function checkDepth(depth: number): void {
  if (depth > MAX_DEPTH) throw new MalformedError(`values are nested over ${MAX_DEPTH} deep`);
}

export function overrun(): MalformedError {
  return new MalformedError('a value runs past the end of its container');
}
