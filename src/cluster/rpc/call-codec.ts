import { deserialize, serialize } from 'node:v8';
import { NO_BYTES } from '../../support/bytes/bytes.ts';

/** A plain object of numbers, booleans and `undefined`, which a shallow copy captures whole. */
type Flat = Readonly<Record<string, number | boolean | undefined>>;

interface Encoded {
  readonly value: Flat;
  readonly bytes: Buffer;
}

/**
 * Encodes the values of one call. V8's serializer takes longer to set up than a message takes to deliver, and a
 * consumer's updates mostly repeat, so the latest flat value in each direction is kept with its bytes.
 */
export class CallCodec {
  #sent: Encoded | undefined;
  #received: Encoded | undefined;

  encode(value: unknown): Buffer {
    if (value === undefined) return NO_BYTES;
    if (!isFlat(value)) return serialize(value);
    if (this.#sent === undefined || !areEqual(value, this.#sent.value))
      this.#sent = { value: { ...value }, bytes: serialize(value) };
    return this.#sent.bytes;
  }

  decode(bytes: Buffer): unknown {
    if (bytes.length === 0) return undefined;
    if (this.#received?.bytes.equals(bytes)) return { ...this.#received.value };
    const value: unknown = deserialize(bytes);
    // A view would keep the whole packet in memory.
    if (isFlat(value)) this.#received = { value: { ...value }, bytes: Buffer.from(bytes) };
    return value;
  }
}

function isFlat(value: unknown): value is Flat {
  if (typeof value !== 'object' || value?.constructor !== Object) return false;
  for (const key in value) {
    const type = typeof (value as Flat)[key];
    if (type !== 'number' && type !== 'boolean' && type !== 'undefined') return false;
  }
  return true;
}

function areEqual(a: Flat, b: Flat): boolean {
  for (const key in a) if (!(key in b && Object.is(a[key], b[key]))) return false;
  for (const key in b) if (!(key in a)) return false;
  return true;
}
