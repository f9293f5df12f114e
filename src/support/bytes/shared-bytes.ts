// A large message is sent from where it lies, rather than copied for each consumer. That is safe only if the memory's
// owner has promised neither to change nor to reuse the memory while a socket has yet to send it.

/** Fewer bytes than this are copied, which is faster than counting references. */
export const SMALLEST_SHARED_BYTES = 128 << 10;

/** A reference count on one piece of memory. */
export class Sharing {
  #holders = 0;
  #onLastRelease: (() => void) | undefined;

  get isHeld(): boolean {
    return this.#holders > 0;
  }

  hold(): void {
    this.#holders++;
  }

  release(): void {
    if (--this.#holders > 0) return;
    const task = this.#onLastRelease;
    this.#onLastRelease = undefined;
    task?.();
  }

  /** Runs the task when the count next falls to 0. */
  afterRelease(task: () => void): void {
    this.#onLastRelease = task;
  }
}

const sharings = new WeakMap<ArrayBufferLike, Sharing>();

/** Called by the owner of the memory that the bytes lie in. The owner calls `stopSharing` before reusing the memory. */
export function allowSharing(bytes: Buffer): void {
  if (bytes.length >= SMALLEST_SHARED_BYTES && !sharings.has(bytes.buffer))
    sharings.set(bytes.buffer, new Sharing());
}

export function stopSharing(bytes: Buffer): void {
  sharings.delete(bytes.buffer);
}

/** Gives `undefined` for bytes that must be copied. */
export function sharingOf(bytes: Buffer): Sharing | undefined {
  return sharings.get(bytes.buffer);
}

const derived = new Map<string, WeakRef<object>>();
/** Keeps a derived value alive for as long as a socket has the value's bytes. */
const derivedByMemory = new WeakMap<ArrayBufferLike, object>();
const forgetDerived = new FinalizationRegistry<string>((key) => {
  if (derived.get(key)?.deref() === undefined) derived.delete(key);
});

export function findDerived(key: string): object | undefined {
  return derived.get(key)?.deref();
}

/** Caches a large message that is decompressed or converted on its way out, so that its consumers share the bytes. */
export function deriveOnce<Value extends object>(
  key: string,
  derive: () => Value,
  bytesOf: (value: Value) => Buffer,
): Value {
  const known = findDerived(key);
  if (known !== undefined) return known as Value;
  const value = derive();
  const bytes = bytesOf(value);
  if (bytes.length < SMALLEST_SHARED_BYTES) return value;
  allowSharing(bytes);
  derivedByMemory.set(bytes.buffer, value);
  derived.set(key, new WeakRef(value));
  forgetDerived.register(value, key);
  return value;
}
