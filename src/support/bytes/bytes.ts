export const NO_BYTES: Buffer = Buffer.alloc(0);

/** Below this length a loop beats the fixed cost of a native copy. */
const SHORT_COPY = 20;
/** Up to this length a loop over words does. */
const LONGEST_WORD_COPY = 96;

// Reading `source.buffer` takes longer than copying a message, so the latest answer is cached.
let latestSource = NO_BYTES;
let latestMemory = NO_BYTES.buffer;
let latestOffset = 0;

/** Like `subarray`, for the per-message paths. */
export function viewBytes(source: Buffer, start: number, end: number): Uint8Array {
  if (source !== latestSource) {
    latestSource = source;
    latestMemory = source.buffer;
    latestOffset = source.byteOffset;
  }
  return new Uint8Array(latestMemory, latestOffset + start, end - start);
}

/** Copies `source[start, end)` to `target[at]`, and returns the position after the copy. */
export function copyBytes(source: Buffer, start: number, end: number, target: Buffer, at: number): number {
  const size = end - start;
  if (size > SHORT_COPY) target.set(size === source.length ? source : viewBytes(source, start, end), at);
  else for (let i = 0; i < size; i++) target[at + i] = source[start + i];
  return at + size;
}

// A `DataView` reads or writes a word in the time that a buffer takes for a byte. A message moves between two buffers,
// as did the message before it, so the views of the latest two buffers are kept.
let newerBytes = NO_BYTES;
let newerView: DataView = new DataView(NO_BYTES.buffer);
let olderBytes = newerBytes;
let olderView = newerView;

/** For the per-message paths. Elsewhere, making the view would cost more than it saves. */
export function wordsOf(bytes: Buffer): DataView {
  if (bytes === newerBytes) return newerView;
  if (bytes === olderBytes) return olderView;
  olderBytes = newerBytes;
  olderView = newerView;
  newerBytes = bytes;
  return (newerView = viewOf(bytes));
}

export function viewOf(bytes: Buffer): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** `copyBytes`, for the per-message paths. */
export function copyPart(source: Buffer, start: number, end: number, target: Buffer, at: number): number {
  const size = end - start;
  if (size < 4 || size > LONGEST_WORD_COPY) return copyBytes(source, start, end, target, at);
  return copyWords(wordsOf(source), start, end, wordsOf(target), at);
}

/** Copies four bytes or more. The last word may overlap the word before it. */
export function copyWords(
  source: DataView,
  start: number,
  end: number,
  target: DataView,
  at: number,
): number {
  const last = end - 4;
  const shift = at - start;
  for (; start < last; start += 4) target.setInt32(start + shift, source.getInt32(start, true), true);
  target.setInt32(last + shift, source.getInt32(last, true), true);
  return end + shift;
}

/** A copy to keep. A copy made by `Buffer.from` would keep 8 KiB of Node's pool alive. */
export function lastingCopy(source: Buffer): Buffer {
  return Buffer.alloc(source.length, source);
}

export function sizeOf(buffers: readonly Buffer[]): number {
  return buffers.reduce((sum, buffer) => sum + buffer.length, 0);
}

export function equalBytes(expected: Uint8Array, bytes: Uint8Array, start: number, end: number): boolean {
  if (expected.length !== end - start) return false;
  for (let i = 0; i < expected.length; i++) if (expected[i] !== bytes[start + i]) return false;
  return true;
}

// Big-endian integers for the per-message paths, where Buffer's own argument checks show in a profile.
// The caller has checked the bounds.

export function getU16(bytes: Uint8Array, at: number): number {
  return (bytes[at] << 8) | bytes[at + 1];
}

export function getU32(bytes: Uint8Array, at: number): number {
  return ((bytes[at] << 24) | (bytes[at + 1] << 16) | (bytes[at + 2] << 8) | bytes[at + 3]) >>> 0;
}

/** Exact up to 2^53. */
export function getU64(bytes: Uint8Array, at: number): number {
  return getU32(bytes, at) * 2 ** 32 + getU32(bytes, at + 4);
}

export function putU16(bytes: Uint8Array, at: number, value: number): number {
  bytes[at] = value >>> 8;
  bytes[at + 1] = value;
  return at + 2;
}

export function putU32(bytes: Uint8Array, at: number, value: number): number {
  bytes[at] = value >>> 24;
  bytes[at + 1] = value >>> 16;
  bytes[at + 2] = value >>> 8;
  bytes[at + 3] = value;
  return at + 4;
}

export function putU64(bytes: Uint8Array, at: number, value: number): number {
  return putU32(bytes, putU32(bytes, at, value / 2 ** 32), value);
}

/** The same bytes, without a copy. */
export function asBuffer({ buffer, byteOffset, length }: Uint8Array): Buffer {
  return Buffer.from(buffer, byteOffset, length);
}

export function readU64(words: DataView, at: number): number {
  const high = words.getUint32(at);
  const low = words.getUint32(at + 4);
  // Without the multiplication the usual result stays an integer to V8.
  return high === 0 ? low : high * 2 ** 32 + low;
}

export function setU64(words: DataView, at: number, value: number): number {
  words.setInt32(at, value > 0xffffffff ? value / 2 ** 32 : 0);
  words.setInt32(at + 4, value);
  return at + 8;
}
