import { crc32 } from '@node-rs/crc32';
import type { ObjectStore } from '../storage/archive/object-store.ts';
import { within } from '../support/async/within.ts';
import type { Clock } from '../support/clock.ts';
import { StorageError } from '../support/errors.ts';
import { type BackupWriter, INCOMPLETE_BACKUP, INCOMPLETE_TEXT } from './backup-folder.ts';
import type { BackupReader } from './backup-reader.ts';

export { openS3 } from '../storage/archive/s3.ts';

/** A request fails once the store has been silent for this long. */
const PATIENCE_MS = 60_000;

/** A backup in an object store: an object for each file of the folder, under one prefix. */
export class ObjectBackup implements BackupWriter {
  readonly #objects: ObjectStore;
  readonly #clock: Clock;
  readonly #written: string[] = [];

  constructor(objects: ObjectStore, clock: Clock) {
    this.#objects = objects;
    this.#clock = clock;
  }

  /** As for a folder, a failure is undone, and a crash leaves a mark for which a restore refuses the backup. */
  async fillOrUndo<Result>(fill: () => Promise<Result>): Promise<Result> {
    const objects = this.#objects;
    const first = await this.#request((signal) => objects.list('', signal)[Symbol.asyncIterator]().next());
    if (!first.done) throw new Error(`${objects.url} is not empty. Name a new prefix`);
    const remove = (key: string): Promise<void> => this.#request((signal) => objects.remove(key, signal));
    try {
      await this.write(INCOMPLETE_BACKUP, INCOMPLETE_TEXT.length, [Buffer.from(INCOMPLETE_TEXT)]);
      const result = await fill();
      await remove(INCOMPLETE_BACKUP);
      return result;
    } catch (error) {
      try {
        for (const key of this.#written.toReversed()) await remove(key);
      } catch {
        throw new Error(
          `${(error as Error).message.replace(', and nothing was kept', '')}. Remove what is left under ${objects.url}`,
          { cause: error },
        );
      }
      throw error;
    }
  }

  /** Resolves once the object has been read back whole. */
  async write(name: string, size: number, body: AsyncIterable<Buffer> | Iterable<Buffer>): Promise<void> {
    let [sent, received] = [0, 0];
    this.#written.push(name);
    await this.#request(async (signal, noteProgress) => {
      async function* summed(): AsyncGenerator<Buffer> {
        for await (const piece of body) {
          sent = crc32(piece, sent);
          noteProgress();
          yield piece;
        }
      }
      await this.#objects.put(name, size, summed(), signal);
      for await (const piece of await this.#objects.get(name, 0, size + 1, signal)) {
        received = crc32(piece, received);
        noteProgress();
      }
    });
    if (received !== sent) throw new StorageError(`${name} came back with other bytes than were uploaded`);
  }

  async open(): Promise<BackupReader> {
    const objects = this.#objects;
    const sizes = new Map<string, number>();
    await this.#request(async (signal, noteProgress) => {
      for await (const { key, size } of objects.list('', signal)) {
        sizes.set(key, size);
        noteProgress();
      }
    });
    if (sizes.has(INCOMPLETE_BACKUP))
      throw new StorageError(`${objects.url} holds a backup that did not finish; restore from another`);
    const read = (name: string, from: number, to: number): Promise<Buffer> =>
      this.#request(async (signal, noteProgress) => {
        const pieces: Uint8Array[] = [];
        for await (const piece of await objects.get(name, from, to, signal)) {
          pieces.push(piece);
          noteProgress();
        }
        return Buffer.concat(pieces);
      });
    return { place: objects.url, sizes, read };
  }

  async #request<Result>(
    send: (signal: AbortSignal, noteProgress: () => void) => Promise<Result>,
  ): Promise<Result> {
    const stop = new AbortController();
    let hasMoved = false;
    const sending = send(stop.signal, () => (hasMoved = true)).then((result) => ({ result }));
    for (;;) {
      hasMoved = false;
      const answer = await within(this.#clock, PATIENCE_MS, sending);
      if (answer !== undefined) return answer.result;
      if (!hasMoved) break;
    }
    stop.abort();
    throw new StorageError(`${this.#objects.url} has not answered within ${PATIENCE_MS / 1000} s`);
  }
}
