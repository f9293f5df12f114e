// An ack set has a bit for each message of a batch, lowest first in words of 64. A set bit is a message still unacked.
import Long from 'long';
import { OffsetSet } from '../../../support/collections/offset-set.ts';

export function isUnacked(ackSet: readonly Long[], index: number): boolean {
  const word = ackSet.at(index >>> 6);
  return word !== undefined && ((index & 32 ? word.high : word.low) & (1 << index)) !== 0;
}

export function ackSetOf(unacked: readonly number[], batchSize: number): Long[] {
  const halves = new Int32Array(2 * Math.ceil(batchSize / 64));
  for (const index of unacked) halves[index >>> 5] |= 1 << index;
  return Array.from(
    { length: halves.length / 2 },
    (_, word) => new Long(halves[2 * word], halves[2 * word + 1]),
  );
}

/** The messages that are unacked in both sets. */
export function intersect(one: readonly Long[], other: readonly Long[]): Long[] {
  return one.slice(0, other.length).map((word, index) => word.and(other[index]));
}

/** 0 if no message is unacked. */
export function firstUnacked(ackSet: readonly Long[]): number {
  const word = ackSet.findIndex((each) => !each.isZero());
  return word < 0 ? 0 : 64 * word + ackSet[word].countTrailingZeros();
}

/** The offsets of the batch `[start, end)` that the ack set does not mark as unacked. */
export function ackedOffsets(ackSet: readonly Long[], start: number, end: number): OffsetSet {
  const acked = new OffsetSet();
  const marked = Math.min(end - start, 64 * ackSet.length);
  for (let index = 0; index < marked; index++) if (!isUnacked(ackSet, index)) acked.add(start + index);
  acked.addRange(start + marked, end);
  return acked;
}
