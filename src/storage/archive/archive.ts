import { crc32 } from '@node-rs/crc32';
import { Semaphore } from '../../support/async/semaphore.ts';
import { unlessAborted } from '../../support/async/within.ts';
import { type Clock, Wakeup } from '../../support/clock.ts';
import { ArchiveError, DamageError, describeError, StorageError } from '../../support/errors.ts';
import type { Logger } from '../../support/logger.ts';
import { PageCache } from '../sealed/page-cache.ts';
import type { SegmentRead } from '../sealed/segment-store.ts';
import type { ObjectStore } from './object-store.ts';

export type ArchiveOperation = 'upload' | 'read' | 'delete' | 'probe';

/** A request fails once it has gone this long without moving `PROGRESS_BYTES`. */
const PATIENCE_MS = 15_000;
const PROGRESS_BYTES = 256 << 10;
/** What listing an object counts as. */
const BYTES_PER_LISTED_OBJECT = 1024;
/** How long the store may take to answer before statistics do without it. */
export const PROMPT_MS = 1000;
const PROBE_EVERY_MS = { whileWell: 30_000, whileFailing: 2000 };
/** Longer than any retry waits, so a fault that nothing has repeated for this long is over. */
const FAULT_LASTS_MS = 60_000;
/** An upload by an earlier run or owner may arrive after its object's deletion, though hardly this much later. */
const DELETE_AGAIN_AFTER_MS = 10 * 60_000;
export const MOST_TRANSFERS = 4;
const READ_AHEAD = { pageBytes: 2 << 20, budgetBytes: 32 << 20, pagesAhead: 3 };

export interface ArchiveFault {
  readonly operation: ArchiveOperation;
  readonly key: string;
  readonly cause: string;
  readonly time: number;
}

/** A request in flight, which is aborted unless it makes progress. */
class Request extends AbortController {
  readonly operation: ArchiveOperation;
  readonly startedAt: number;
  hasTimedOut = false;
  readonly #clock: Clock;
  #cancelTimer = (): void => {};
  #bytes = 0;

  constructor(operation: ArchiveOperation, clock: Clock) {
    super();
    this.operation = operation;
    this.startedAt = clock.now();
    this.#clock = clock;
    this.noteProgress(PROGRESS_BYTES);
  }

  noteProgress(bytes: number): void {
    if ((this.#bytes += bytes) < PROGRESS_BYTES || this.signal.aborted) return;
    this.#bytes = 0;
    this.#cancelTimer();
    this.#cancelTimer = this.#clock.after(PATIENCE_MS, () => {
      this.hasTimedOut = true;
      this.abort(new StorageError(`it has not answered within ${PATIENCE_MS / 1000} s`));
    });
  }

  end(): void {
    this.#cancelTimer();
    this.#bytes = -Infinity;
  }
}

/** A broker's way to its object store: deadlines, verification, read-ahead, and a record of what goes wrong. */
export class Archive {
  readonly errors: Record<ArchiveOperation, number> = { upload: 0, read: 0, delete: 0, probe: 0 };
  uploadedBytes = 0;
  readBytes = 0;
  /** Why each object that came back missing or damaged did, by its key, until the object is deleted or is well. */
  readonly damaged = new Map<string, { readonly cause: string; readonly from?: number }>();
  readonly #objects: ObjectStore;
  readonly #clock: Clock;
  readonly #logger: Logger;
  readonly #faults = new Map<ArchiveOperation, ArchiveFault>();
  readonly #pages = new PageCache(READ_AHEAD);
  readonly #transfers = new Semaphore(MOST_TRANSFERS);
  readonly #requests = new Set<Request>();
  readonly #toDeleteAgain = new Map<string, number>();
  readonly #probing: Wakeup;
  /** The reads that were queued behind a read that timed out fail with it, so that none waits many times as long. */
  #timeout: { readonly error: ArchiveError; readonly until: number } | undefined;
  #hasAnswer = false;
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

  /** Undefined until a first request has ended. */
  get isUp(): boolean | undefined {
    return this.#hasAnswer ? this.#faults.size === 0 : undefined;
  }

  /** Whether a read can be expected to succeed within `PROMPT_MS`. */
  get isPrompt(): boolean {
    const lateSince = this.#clock.now() - PROMPT_MS;
    const isLate = ({ operation, startedAt }: Request): boolean =>
      operation === 'read' && startedAt <= lateSince;
    return !this.#faults.has('read') && !this.#faults.has('probe') && ![...this.#requests].some(isLate);
  }

  /** Resolves once the object has been read back whole, with the checksum that the segment was written with. */
  upload(
    key: string,
    { size, checksum }: { readonly size: number; readonly checksum: number },
    body: AsyncIterable<Buffer>,
    stop: AbortSignal,
  ): Promise<void> {
    const putAndVerify = async (request: Request): Promise<void> => {
      await this.#objects.put(key, size, watched(body, request), request.signal);
      request.noteProgress(PROGRESS_BYTES);
      let [bytes, sum] = [0, 0];
      // A byte more is asked for, since an object that is too long is wrong too.
      for await (const piece of watched(await this.#objects.get(key, 0, size + 1, request.signal), request))
        [bytes, sum] = [bytes + piece.length, crc32(piece, sum)];
      if (bytes !== size || sum !== checksum)
        throw new StorageError('the object came back with other bytes than were uploaded');
      this.uploadedBytes += size;
    };
    return this.#transfers.run(() => this.#send('upload', key, putAndVerify, stop), stop);
  }

  /** `verify` throws `DamageError` for bad bytes. */
  async read<Result>(key: string, read: SegmentRead, verify: (bytes: Buffer) => Result): Promise<Result> {
    try {
      const result = verify(await this.#pages.read(key, read, (...range) => this.#fetch(key, ...range)));
      if (this.damaged.get(key)?.from === read.from) this.damaged.delete(key);
      return result;
    } catch (error) {
      if (!(error instanceof DamageError)) throw error;
      const [url, cause] = [this.url, error.message];
      if (!this.damaged.has(key)) this.#logger.error({ url, key, cause }, 'an archived object is damaged');
      this.#pages.forget(key);
      // The listing is repeated until the object is back, whereas a reader may never return.
      if (!this.#isListedAsMissing(key)) this.damaged.set(key, { cause, from: read.from });
      this.errors.read++;
      throw this.#errorOf('read', key, cause);
    }
  }

  /** The size of each object in a folder, by its key. */
  list(folder: string, stop: AbortSignal): Promise<Map<string, number>> {
    const list = async (request: Request): Promise<Map<string, number>> => {
      const sizes = new Map<string, number>();
      for await (const { key, size } of this.#objects.list(folder, request.signal)) {
        request.noteProgress(BYTES_PER_LISTED_OBJECT);
        sizes.set(key, size);
      }
      return sizes;
    };
    return this.#transfers.run(() => this.#send('probe', folder, list, stop), stop);
  }

  /** A listing lacks these objects, which have no local copy, or gives them another size. */
  noteMissing(keys: readonly string[]): void {
    const news = keys.filter((key) => !this.damaged.has(key));
    if (news.length === 0) return;
    const cause =
      'the object is missing or of another size, as when --archive has changed or another broker has deleted it';
    for (const key of news) this.damaged.set(key, { cause });
    this.#logger.error(
      { url: this.url, key: news[0], objects: news.length, cause },
      'archived objects are missing',
    );
  }

  /** A listing cannot undo the damage that a read has met. */
  noteFound(key: string): void {
    if (this.#isListedAsMissing(key)) this.damaged.delete(key);
  }

  /** `mayArriveLate` says that an upload of the object may have begun, and is not known to have ended. */
  async remove(key: string, mayArriveLate: boolean, stop?: AbortSignal): Promise<void> {
    await this.#send('delete', key, ({ signal }) => this.#objects.remove(key, signal), stop);
    this.#pages.forget(key);
    this.damaged.delete(key);
    if (mayArriveLate) this.#toDeleteAgain.set(key, this.#clock.now() + DELETE_AGAIN_AFTER_MS);
    else this.#toDeleteAgain.delete(key);
  }

  close(): void {
    this.#isClosed = true;
    this.#probing.stop();
    for (const request of this.#requests) request.abort(new ArchiveError('the broker is stopping'));
    this.#objects.close();
  }

  #isListedAsMissing(key: string): boolean {
    return this.damaged.has(key) && this.damaged.get(key)!.from === undefined;
  }

  async #fetch(key: string, from: number, to: number, scratch: Buffer | undefined): Promise<Buffer> {
    if (this.#timeout !== undefined && this.#clock.now() < this.#timeout.until) throw this.#timeout.error;
    return this.#send('read', key, async (request) => {
      const pieces = await this.#objects.get(key, from, to, request.signal);
      const bytes = scratch?.subarray(0, to - from) ?? Buffer.allocUnsafeSlow(to - from);
      let filled = 0;
      for await (const piece of watched(pieces, request)) {
        if (filled + piece.length > bytes.length)
          throw new StorageError('it ignores the range that was asked for');
        bytes.set(piece, filled);
        filled += piece.length;
      }
      this.readBytes += filled;
      if (filled < bytes.length) throw new DamageError('the object is shorter than it was written');
      return bytes;
    });
  }

  /** An idle broker must still learn that its archive is down, or is back. */
  async #probe(): Promise<void> {
    const list = async ({ signal }: Request): Promise<unknown> =>
      this.#objects.list('probe/', signal)[Symbol.asyncIterator]().next();
    try {
      await this.#send('probe', '', list);
      const now = this.#clock.now();
      for (const { operation, time } of this.faults)
        if (now - time > FAULT_LASTS_MS) this.#faults.delete(operation);
      for (const [key, time] of this.#toDeleteAgain) if (time <= now) await this.remove(key, false);
      // Uploads and deletions are retried, and so clear their own faults. A reader may never come back.
      const failedRead = this.#faults.get('read');
      if (failedRead !== undefined) await this.#fetch(failedRead.key, 0, 1, undefined);
    } catch (error) {
      // The object has been deleted since, and the store did answer. Any other failure has been noted.
      if (error instanceof DamageError) this.#faults.delete('read');
    }
    this.#probing.within(this.#faults.size > 0 ? PROBE_EVERY_MS.whileFailing : PROBE_EVERY_MS.whileWell);
  }

  async #send<Result>(
    operation: ArchiveOperation,
    key: string,
    send: (request: Request) => Promise<Result>,
    stop?: AbortSignal,
  ): Promise<Result> {
    stop?.throwIfAborted();
    if (this.#isClosed) throw new ArchiveError('the broker is stopping');
    const request = new Request(operation, this.#clock);
    const onStop = (): void => request.abort(stop!.reason);
    stop?.addEventListener('abort', onStop);
    this.#requests.add(request);
    try {
      // A library may not heed the signal at every step, such as while it looks for credentials.
      const result = await unlessAborted(request.signal, send(request));
      this.#hasAnswer = true;
      if (this.#faults.delete(operation)) this.#logger.info({ operation }, 'the archive works again');
      return result;
    } catch (error) {
      // Damage that a read meets is a fault of one object, and not of the store.
      const isOfStore = !(operation === 'read' && error instanceof DamageError);
      throw isOfStore && !this.#isClosed && !stop?.aborted ? this.#noteFault(request, key, error) : error;
    } finally {
      request.end();
      stop?.removeEventListener('abort', onStop);
      this.#requests.delete(request);
    }
  }

  #noteFault({ operation, hasTimedOut }: Request, key: string, failure: unknown): ArchiveError {
    const [url, cause, time] = [this.url, describeError(failure), this.#clock.now()];
    if (this.#faults.get(operation)?.cause !== cause)
      this.#logger.error({ operation, url, key, cause }, 'the archive failed');
    this.#faults.set(operation, { operation, key, cause, time });
    this.errors[operation]++;
    this.#hasAnswer = true;
    this.#probing.within(PROBE_EVERY_MS.whileFailing);
    const error = this.#errorOf(operation, key, cause);
    if (operation === 'read' && hasTimedOut) this.#timeout = { error, until: time + PROMPT_MS };
    return error;
  }

  /** The key comes last, since AMQP cuts a long reason short. */
  #errorOf(operation: ArchiveOperation, key: string, cause: string): ArchiveError {
    const doing = { upload: 'upload to', read: 'read from', delete: 'delete from', probe: 'reach' };
    return new ArchiveError(`cannot ${doing[operation]} the archive: ${cause} (${this.url}/${key})`);
  }
}

async function* watched<Piece extends Uint8Array>(
  pieces: AsyncIterable<Piece>,
  request: Request,
): AsyncGenerator<Piece> {
  for await (const piece of pieces) {
    // The caller has gone on, and may have reused its buffer.
    request.signal.throwIfAborted();
    request.noteProgress(piece.length);
    yield piece;
  }
}
