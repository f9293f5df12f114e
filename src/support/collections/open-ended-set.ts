import type { ByteReader } from '../bytes/byte-reader.ts';
import type { ByteWriter } from '../bytes/byte-writer.ts';
import { OffsetSet } from './offset-set.ts';

/**
 * A set of offsets that has every offset from a horizon on, present and future, and a sparse set below the horizon.
 * Deleting offsets in order only moves the horizon.
 */
export class OpenEndedSet {
  #horizon: number;
  readonly #sparse: OffsetSet;

  constructor(horizon: number, sparse = new OffsetSet()) {
    this.#horizon = horizon;
    this.#sparse = sparse;
  }

  static readFrom(reader: ByteReader): OpenEndedSet {
    return new OpenEndedSet(reader.varint(), OffsetSet.readFrom(reader));
  }

  writeTo(writer: ByteWriter): void {
    this.#sparse.writeTo(writer.varint(this.#horizon));
  }

  clone(): OpenEndedSet {
    return new OpenEndedSet(this.#horizon, this.#sparse.clone());
  }

  /** Every offset from the horizon on is a member. */
  get horizon(): number {
    return this.#horizon;
  }

  has(offset: number): boolean {
    return offset >= this.#horizon || this.#sparse.has(offset);
  }

  add(offset: number): void {
    if (offset < this.#horizon) this.#sparse.add(offset);
  }

  delete(offset: number): boolean {
    if (offset < this.#horizon) return this.#sparse.delete(offset);
    if (offset > this.#horizon) this.#sparse.addRange(this.#horizon, offset);
    this.#horizon = offset + 1;
    return true;
  }

  /** Returns how many members it removed. */
  deleteRange(from: number, to: number): number {
    const sparse = this.#sparse.deleteRange(from, to);
    const beyond = this.#countBeyondHorizon(from, to);
    if (beyond > 0) {
      this.#sparse.addRange(this.#horizon, from);
      this.#horizon = to;
    }
    return sparse + beyond;
  }

  addAll(offsets: OffsetSet): void {
    this.#sparse.addAll(offsets);
    this.#sparse.deleteRange(this.#horizon, Infinity);
  }

  deleteAll(offsets: OffsetSet): void {
    const last = offsets.previous(Infinity);
    if (last >= this.#horizon) this.delete(last);
    this.#sparse.deleteAll(offsets);
  }

  /** Removes the members that the other set lacks. */
  keepOnly(other: OpenEndedSet): void {
    this.#sparse.keepOnly(other.#sparse, other.#horizon);
    if (other.#horizon <= this.#horizon) return;
    this.#sparse.addAll(other.#sparse, this.#horizon);
    this.#horizon = other.#horizon;
  }

  /** Those of the offsets that are members. */
  among(offsets: OffsetSet): OffsetSet {
    const members = offsets.clone();
    members.keepOnly(this.#sparse, this.#horizon);
    return members;
  }

  /** The members below `end`. */
  below(end: number): OffsetSet {
    const members = this.#sparse.clone();
    members.deleteRange(end, Infinity);
    members.addRange(this.#horizon, end);
    return members;
  }

  countRange(from: number, to: number): number {
    const sparse = from < this.#horizon ? this.#sparse.countRange(from, to) : 0;
    return sparse + this.#countBeyondHorizon(from, to);
  }

  /** How many members a log that ends at `end` has. */
  size(end: number): number {
    return this.#sparse.size + Math.max(0, end - this.#horizon);
  }

  first(): number {
    return this.#sparse.size === 0 ? this.#horizon : this.#sparse.first();
  }

  /** The lowest member that is not below `from`. */
  next(from: number): number {
    return from >= this.#horizon ? from : Math.min(this.#horizon, this.#sparse.next(from));
  }

  /** The highest member below `before`, or -1. */
  previous(before: number): number {
    return before > this.#horizon ? before - 1 : this.#sparse.previous(before);
  }

  /** The members below `end`, as ranges in order. */
  *ranges(end: number): Generator<[from: number, to: number]> {
    for (let from = this.first(); from < end;) {
      let to = from + 1;
      while (to < this.#horizon && this.#sparse.has(to)) to++;
      if (to >= this.#horizon) to = end;
      yield [from, Math.min(to, end)];
      from = this.next(to);
    }
  }

  #countBeyondHorizon(from: number, to: number): number {
    return Math.max(0, to - Math.max(from, this.#horizon));
  }
}
