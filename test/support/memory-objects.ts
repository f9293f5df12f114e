// An object store in memory, to give a server as `objectStore`.
import { DamageError, StorageError } from '../../src/support/errors.ts';

export class MemoryObjects {
  url = 's3://memory/test';
  /** Each object's bytes, by its key. */
  objects = new Map();
  /** While this is set, every request fails. */
  isDown = false;
  refusesRemoval = false;
  /** Awaited at the start of each request, with `put`, `get`, `remove` or `list` and the key. It may throw or hang. */
  before = async (_operation, _key) => {};
  /** The same, once a `put` or `remove` has taken effect. */
  after = async (_operation, _key) => {};
  /** Gives the bytes that are stored for an upload. */
  mangle = (bytes) => bytes;

  async put(key, size, body, signal) {
    await this.#begin('put', key, signal);
    const pieces = [];
    for await (const piece of body) pieces.push(Buffer.from(piece));
    const bytes = Buffer.concat(pieces);
    if (bytes.length !== size) throw new StorageError('the body is not of the size that was announced');
    signal.throwIfAborted();
    this.objects.set(key, this.mangle(bytes));
    await this.after('put', key);
  }

  async get(key, from, to, signal) {
    await this.#begin('get', key, signal);
    const bytes = this.objects.get(key);
    if (bytes === undefined) throw new DamageError('the object is missing');
    return (async function* () {
      yield bytes.subarray(from, to);
    })();
  }

  async remove(key, signal) {
    await this.#begin('remove', key, signal);
    if (this.refusesRemoval) throw new StorageError('access is denied');
    this.objects.delete(key);
    await this.after('remove', key);
  }

  async *list(prefix, signal) {
    await this.#begin('list', prefix, signal);
    for (const [key, { length }] of Array.from(this.objects))
      if (key.startsWith(prefix)) yield { key, size: length };
  }

  /** The objects stay, for the next server. */
  close() {}

  async #begin(operation, key, signal) {
    await this.before(operation, key);
    signal.throwIfAborted();
    if (this.isDown) throw new StorageError('the connection was refused (ECONNREFUSED)');
  }
}
