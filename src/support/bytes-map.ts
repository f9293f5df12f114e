import { randomInt } from 'node:crypto';

/** Random, so that nobody can prepare keys that collide. */
const SEED = randomInt(2 ** 30);

interface Entry<Value> {
  /** One character for each byte. */
  readonly key: string;
  readonly value: Value;
  next: Entry<Value> | undefined;
}

/** A map with text keys that can also be searched by a key's UTF-8 bytes, without decoding them. */
export class BytesMap<Value> {
  size = 0;
  readonly #buckets = new Map<number, Entry<Value>>();
  /** Publishers tend to repeat a name, and comparing is cheaper than hashing and comparing. */
  #recent: Entry<Value> | undefined;

  get(key: string): Value | undefined {
    const bytes = Buffer.from(key);
    return this.find(bytes, 0, bytes.length);
  }

  find(bytes: Buffer, start: number, end: number): Value | undefined {
    let entry = this.#recent;
    if (entry !== undefined && isKey(entry.key, bytes, start, end)) return entry.value;
    entry = this.#buckets.get(hash(bytes, start, end));
    while (entry !== undefined && !isKey(entry.key, bytes, start, end)) entry = entry.next;
    this.#recent = entry;
    return entry?.value;
  }

  /** The key must be new. */
  add(key: string, value: Value): Value {
    const bytes = Buffer.from(key);
    const bucket = hash(bytes, 0, bytes.length);
    this.#buckets.set(bucket, { key: bytes.toString('latin1'), value, next: this.#buckets.get(bucket) });
    this.size++;
    return value;
  }

  delete(key: string): void {
    const bytes = Buffer.from(key);
    const bucket = hash(bytes, 0, bytes.length);
    const without = (entry: Entry<Value> | undefined): Entry<Value> | undefined => {
      if (entry === undefined) return undefined;
      if (!isKey(entry.key, bytes, 0, bytes.length)) return { ...entry, next: without(entry.next) };
      this.size--;
      return entry.next;
    };
    this.#recent = undefined;
    const rest = without(this.#buckets.get(bucket));
    if (rest === undefined) this.#buckets.delete(bucket);
    else this.#buckets.set(bucket, rest);
  }

  *values(): Generator<Value> {
    for (let entry of this.#buckets.values() as Iterable<Entry<Value> | undefined>) {
      for (; entry !== undefined; entry = entry.next) yield entry.value;
    }
  }
}

/** FNV-1a, cut to the integers that V8 keeps unboxed. */
function hash(bytes: Buffer, start: number, end: number): number {
  let value = SEED;
  for (let at = start; at < end; at++) value = Math.imul(value ^ bytes[at], 0x01000193);
  return value >> 2;
}

function isKey(key: string, bytes: Buffer, start: number, end: number): boolean {
  if (key.length !== end - start) return false;
  // Names that differ mostly do so at the end.
  for (let i = key.length - 1; i >= 0; i--) if (key.charCodeAt(i) !== bytes[start + i]) return false;
  return true;
}
