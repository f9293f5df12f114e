import { crc32 } from '@node-rs/crc32';
import { Semaphore } from '../../support/async/semaphore.ts';
import { type Clock, Wakeup } from '../../support/clock.ts';
import { DamageError, describeError, StorageError } from '../../support/errors.ts';
import type { Logger } from '../../support/logger.ts';
import { PageCache } from '../sealed/page-cache.ts';
import type { SegmentRead } from '../sealed/segment-store.ts';
import type { ObjectStore } from './object-store.ts';

export const ARCHIVE_OPERATIONS = ['upload', 'read', 'delete', 'probe'] as const;
export type ArchiveOperation = (typeof ARCHIVE_OPERATIONS)[number];

/** A request fails if it takes longer than this, and a second more for each `SLOWEST_BYTES_A_SECOND` that it moves. */
const PATIENCE_MS = 15_000;
const SLOWEST_BYTES_A_SECOND = 512 << 10;
const PROBE_EVERY_MS = { whileWell: 30_000, whileFailing: 5000 };
/** Longer than any retry waits, so a fault that nothing has repeated for this long is over. */
const FAULT_LASTS_MS = 60_000;
/** Longer than an upload can take, so a late upload by an earlier run or owner cannot outlive its deletion. */
const DELETE_AGAIN_AFTER_MS = 20 * 60_000;
export const MOST_TRANSFERS = 4;
const READ_AHEAD = { pageBytes: 2 << 20, budgetBytes: 32 << 20, pagesAhead: 3 };

export interface ArchiveFault {
  readonly operation: ArchiveOperation;
  readonly cause: string;
  readonly time: number;
}

/** A broker's way to its object store: deadlines, verification, read-ahead, and a record of what goes wrong. */
export class Archive {
  readonly errors: Record<ArchiveOperation, number> = { upload: 0, read: 0, delete: 0, probe: 0 };
  uploadedBytes = 0;
  readBytes = 0;
  /** Whether any request has ended yet. Until then nothing is known of the store's health. */
  hasAnswer = false;
  /** Why each object that came back missing or damaged did, by its key, until the object is deleted or reads well. */
  readonly damaged = new Map<string, { readonly cause: string; readonly from: number }>();
  readonly #objects: ObjectStore;
  readonly #clock: Clock;
  readonly #logger: Logger;
  readonly #faults = new Map<ArchiveOperation, ArchiveFault>();
  readonly #pages = new PageCache(READ_AHEAD);
  readonly #transfers = new Semaphore(MOST_TRANSFERS);
  readonly #requests = new Set<AbortController>();
  readonly #toDeleteAgain = new Map<string, number>();
  readonly #probing: Wakeup;
  #isClosed = false;

  constructor(objects: ObjectStore, clock: Clock, logger: Logger) {
    this.#objects = objects;
    this.#clock = clock;
    this.#logger = logger;
    this.#probing = new Wakeup(clock, () => void this.#probe());
    this.#probing.soon();
  }

  get url(): string {
    return this.#objects.url;
  }

  /** The latest failure of each operation that has not succeeded since. */
  get faults(): ArchiveFault[] {
    return [...this.#faults.values()];
  }

  /** Resolves once the object has been read back whole, with the checksum that the segment was written with. */
  upload(
    key: string,
    size: number,
    checksum: number,
    body: () => AsyncIterable<Buffer>,
    stop: AbortSignal,
  ): Promise<void> {
    const putAndVerify = async (signal: AbortSignal): Promise<void> => {
      await this.#objects.put(key, size, body(), signal);
      let [bytes, sum] = [0, 0];
      for await (const piece of await this.#objects.get(key, 0, size, signal))
        [bytes, sum] = [bytes + piece.length, crc32(piece, sum)];
      if (bytes !== size || sum !== checksum)
        throw new StorageError('it came back with other bytes than the segment was written with');
      this.uploadedBytes += size;
    };
    return this.#transfers.run(() => this.#request('upload', key, 2 * size, putAndVerify, stop));
  }

  /** `verify` throws `DamageError` for bad bytes. */
  async read<Result>(key: string, read: SegmentRead, verify: (bytes: Buffer) => Result): Promise<Result> {
    const fetch = (from: number, to: number): Promise<Buffer> =>
      this.#request('read', key, to - from, async (signal) => {
        const bytes = Buffer.allocUnsafeSlow(to - from);
        let filled = 0;
        for await (const piece of await this.#objects.get(key, from, to, signal)) {
          if (filled + piece.length > bytes.length)
            throw new StorageError('it ignores the range that was asked for');
          bytes.set(piece, filled);
          filled += piece.length;
        }
        this.readBytes += filled;
        return bytes.subarray(0, filled);
      });
    try {
      const result = verify(await this.#pages.read(key, read, fetch));
      if (this.damaged.get(key)?.from === read.from) this.damaged.delete(key);
      return result;
    } catch (error) {
      const damage = error instanceof ArchiveError ? error.cause : error;
      if (!(damage instanceof DamageError)) throw error;
      this.#pages.forget(key);
      const failure = damage === error ? this.#noteFailure('read', key, error) : error;
      this.damaged.set(key, { cause: damage.message, from: read.from });
      throw failure;
    }
  }

  /** `mayArriveLate` says that an upload of the object began, and is not known to have ended. */
  async remove(key: string, mayArriveLate: boolean, stop?: AbortSignal): Promise<void> {
    await this.#request('delete', key, 0, (signal) => this.#objects.remove(key, signal), stop);
    this.#pages.forget(key);
    this.damaged.delete(key);
    if (mayArriveLate) this.#toDeleteAgain.set(key, this.#clock.now() + DELETE_AGAIN_AFTER_MS);
    else this.#toDeleteAgain.delete(key);
  }

  close(): void {
    this.#isClosed = true;
    this.#probing.stop();
    for (const request of this.#requests) request.abort(new StorageError('the broker is stopping'));
    this.#objects.close();
  }

  /** An idle broker must still learn that its archive is down, or is back. */
  async #probe(): Promise<void> {
    const list = async (signal: AbortSignal): Promise<unknown> =>
      this.#objects.list('probe/', signal)[Symbol.asyncIterator]().next();
    try {
      await this.#request('probe', '', 0, list);
      const now = this.#clock.now();
      for (const { operation, time } of this.faults)
        if (operation === 'read' || now - time > FAULT_LASTS_MS) this.#faults.delete(operation);
      for (const [key, time] of this.#toDeleteAgain) if (time <= now) await this.remove(key, false);
    } catch {
      // The failure has been noted.
    }
    this.#probing.within(this.#faults.size > 0 ? PROBE_EVERY_MS.whileFailing : PROBE_EVERY_MS.whileWell);
  }

  async #request<Result>(
    operation: ArchiveOperation,
    key: string,
    bytes: number,
    send: (signal: AbortSignal) => Promise<Result>,
    stop?: AbortSignal,
  ): Promise<Result> {
    stop?.throwIfAborted();
    if (this.#isClosed) throw new StorageError('the broker is stopping');
    const request = new AbortController();
    const { signal } = request;
    const patienceMs = PATIENCE_MS + Math.floor((1000 * bytes) / SLOWEST_BYTES_A_SECOND);
    const cancelTimer = this.#clock.after(patienceMs, () =>
      request.abort(
        new StorageError(`it has not answered in full within ${Math.round(patienceMs / 1000)} s`),
      ),
    );
    const onStop = (): void => request.abort(stop!.reason);
    stop?.addEventListener('abort', onStop);
    this.#requests.add(request);
    try {
      // A library may not heed the signal at every step, such as while it looks for credentials.
      const aborted = new Promise<never>((_, reject) =>
        signal.addEventListener('abort', () => reject(signal.reason)),
      );
      const result = await Promise.race([aborted, send(signal)]);
      this.hasAnswer = true;
      if (this.#faults.delete(operation)) this.#logger.info({ operation }, 'the archive works again');
      return result;
    } catch (error) {
      throw this.#isClosed || stop?.aborted ? error : this.#noteFailure(operation, key, error);
    } finally {
      cancelTimer();
      stop?.removeEventListener('abort', onStop);
      this.#requests.delete(request);
    }
  }

  #noteFailure(operation: ArchiveOperation, key: string, error: unknown): ArchiveError {
    const [url, cause] = [this.url, describeError(error)];
    const doing = {
      upload: `upload ${key} to`,
      read: `read ${key} from`,
      delete: `delete ${key} from`,
      probe: 'reach',
    };
    if (this.#faults.get(operation)?.cause !== cause)
      this.#logger.error({ operation, url, key, cause }, 'the archive failed');
    this.#faults.set(operation, { operation, cause, time: this.#clock.now() });
    this.errors[operation]++;
    this.hasAnswer = true;
    this.#probing.within(PROBE_EVERY_MS.whileFailing);
    return new ArchiveError(`cannot ${doing[operation]} the archive ${url}: ${cause}`, { cause: error });
  }
}

class ArchiveError extends StorageError {}
