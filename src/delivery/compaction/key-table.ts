import { NO_BYTES } from '../../support/bytes/bytes.ts';

/** What `get` gives for a key that the table lacks. It sorts before every offset. */
export const ABSENT = -1;

/** A slot is two words: a key's hash, and where the key begins in the arena. An empty slot has 0 for the second. */
const SLOT_BYTES = 8;
const FEWEST_SLOTS = 4;
const MOST_LOAD = 0.75;
/** In the arena, a key follows its offset (6 bytes) and its length (3 bytes). */
const OFFSET_AT = -9;
const LENGTH_AT = -3;

/**
 * The latest offset of each key, in bounded memory and with no object for a key. Keys are compared in full, since a
 * collision of hashes would lose a message. The table grows as it is filled, so a small stream takes little.
 */
export class KeyTable {
  size = 0;
  readonly #mostSlots: number;
  readonly #mostArenaBytes: number;
  /** Unknown to publishers, so that they cannot choose keys that collide. */
  readonly #seed = (Math.random() * 2 ** 32) | 0;
  #slots = new Int32Array(2 * FEWEST_SLOTS);
  #arena = NO_BYTES;
  #used = 0;

  constructor(bytes: number) {
    this.#mostSlots = Math.max(FEWEST_SLOTS, 2 ** Math.floor(Math.log2(bytes / 3 / SLOT_BYTES)));
    this.#mostArenaBytes = bytes - this.#mostSlots * SLOT_BYTES;
  }

  get(key: Uint8Array): number {
    const start = this.#slots[this.#slotOf(key, this.#hash(key)) + 1];
    return start === 0 ? ABSENT : this.#arena.readUIntLE(start + OFFSET_AT, 6);
  }

  /** Returns false if the key is new and the table is full. An empty table takes a key of any length. */
  set(key: Uint8Array, offset: number): boolean {
    const hash = this.#hash(key);
    let start = this.#slots[this.#slotOf(key, hash) + 1];
    if (start === 0) {
      start = this.#used - OFFSET_AT;
      if (!this.#reserve(start + key.length)) return false;
      const slot = this.#slotOf(key, hash);
      this.#slots[slot] = hash;
      this.#slots[slot + 1] = start;
      this.#arena.writeUIntLE(key.length, start + LENGTH_AT, 3);
      this.#arena.set(key, start);
      this.#used = start + key.length;
      this.size++;
    }
    this.#arena.writeUIntLE(offset, start + OFFSET_AT, 6);
    return true;
  }

  clear(): void {
    if (this.size > 0) this.#slots.fill(0);
    this.size = this.#used = 0;
  }

  #hash(key: Uint8Array): number {
    let hash = this.#seed;
    for (let at = 0; at < key.length; at++) {
      hash = Math.imul(hash ^ key[at], 0x5bd1e995);
      hash ^= hash >>> 15;
    }
    return hash;
  }

  /** The slot that has the key, or else the empty slot that the key would take. */
  #slotOf(key: Uint8Array, hash: number): number {
    const slots = this.#slots;
    const mask = slots.length - 1;
    for (let slot = (hash << 1) & mask; ; slot = (slot + 2) & mask) {
      const start = slots[slot + 1];
      if (start === 0 || (slots[slot] === hash && this.#hasAt(start, key))) return slot;
    }
  }

  #hasAt(start: number, key: Uint8Array): boolean {
    const arena = this.#arena;
    if (arena.readUIntLE(start + LENGTH_AT, 3) !== key.length) return false;
    for (let at = 0; at < key.length; at++) if (arena[start + at] !== key[at]) return false;
    return true;
  }

  /** Makes room for one more key, which ends at `arenaEnd`. */
  #reserve(arenaEnd: number): boolean {
    if (this.size >= MOST_LOAD * this.#mostSlots || (this.size > 0 && arenaEnd > this.#mostArenaBytes))
      return false;
    if (this.size >= (MOST_LOAD * this.#slots.length) / 2) this.#doubleSlots();
    if (arenaEnd > this.#arena.length) {
      const larger = Buffer.allocUnsafeSlow(Math.max(arenaEnd, Math.min(8 * arenaEnd, this.#mostArenaBytes)));
      this.#arena.copy(larger, 0, 0, this.#used);
      this.#arena = larger;
    }
    return true;
  }

  #doubleSlots(): void {
    const old = this.#slots;
    const slots = (this.#slots = new Int32Array(2 * old.length));
    const mask = slots.length - 1;
    for (let from = 0; from < old.length; from += 2) {
      if (old[from + 1] === 0) continue;
      let slot = (old[from] << 1) & mask;
      while (slots[slot + 1] !== 0) slot = (slot + 2) & mask;
      slots[slot] = old[from];
      slots[slot + 1] = old[from + 1];
    }
  }
}
