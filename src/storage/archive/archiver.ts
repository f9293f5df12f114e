import { setMaxListeners } from 'node:events';
import { Backoff } from '../../support/async/backoff.ts';
import { Deferred } from '../../support/async/deferred.ts';
import { Wakeup } from '../../support/clock.ts';
import { StorageError } from '../../support/errors.ts';
import type { StorageContext } from '../context.ts';
import type { Journal } from '../journal/journal.ts';
import type { Manifest } from '../sealed/manifest.ts';
import type { SealedSegment } from '../sealed/sealed-segment.ts';
import { type Archive, MOST_TRANSFERS } from './archive.ts';

const RETRY_MS = { first: 500, longest: 15_000 };
const UPLOAD_STEP_BYTES = 1 << 20;

/**
 * Uploads and deletes one store's objects, apart from its housekeeping, which a slow archive must not hold up. It acts
 * only on what a checkpoint has saved. So a crash leaves no object that the manifest does not name, and no object has
 * to be found by listing, which could find another broker's.
 */
export class Archiver {
  readonly #context: StorageContext;
  readonly #journal: Journal;
  readonly #manifest: Manifest;
  readonly #onVerified: () => void;
  readonly #uploads = new Set<SealedSegment>();
  readonly #deletions = new Set<SealedSegment>();
  readonly #running = new Map<SealedSegment, Promise<void>>();
  readonly #stopping = new AbortController();
  readonly #backoff = new Backoff(RETRY_MS.first, RETRY_MS.longest);
  readonly #retry: Wakeup;
  #restUntil = 0;
  /** Settles when a deletion ends. */
  #progress = new Deferred();

  constructor(context: StorageContext, journal: Journal, manifest: Manifest, onVerified: () => void) {
    this.#context = context;
    this.#journal = journal;
    this.#manifest = manifest;
    this.#onVerified = onVerified;
    this.#retry = new Wakeup(context.clock, () => this.#startJobs());
    setMaxListeners(0, this.#stopping.signal);
  }

  /** Call this whenever the manifest is as it was last saved. */
  noteSaved(): void {
    for (const segment of this.#manifest.segments) {
      const { archived, parts } = segment;
      if (archived === undefined) continue;
      if (parts.length === 0) this.#deletions.add(segment);
      else if (!archived.isVerified) this.#uploads.add(segment);
    }
    this.#startJobs();
  }

  /** Resolves once no saved deletion is left. Throws if a deletion fails. */
  async deleted(): Promise<void> {
    for (const segment of Array.from(this.#deletions)) {
      while (this.#deletions.has(segment)) {
        if (this.#context.archive === undefined)
          throw new StorageError(
            'objects must be deleted from the archive, and the broker was started without --archive',
          );
        this.#stopping.signal.throwIfAborted();
        await this.#progress.promise;
      }
    }
  }

  async stop(): Promise<void> {
    this.#stopping.abort(new StorageError('the store is closing'));
    this.#progress.resolve();
    this.#retry.stop();
    await Promise.all(this.#running.values());
  }

  #startJobs(): void {
    const { archive, clock } = this.#context;
    if (archive === undefined || this.#stopping.signal.aborted) return;
    if (clock.now() < this.#restUntil) return this.#retry.at(this.#restUntil);
    // Deletions are quick, so they do not starve uploads.
    for (const jobs of [this.#deletions, this.#uploads]) {
      for (const segment of jobs) {
        if (this.#running.size >= MOST_TRANSFERS + Number(jobs === this.#deletions)) break;
        if (this.#running.has(segment)) continue;
        const job =
          jobs === this.#deletions ? this.#delete(archive, segment) : this.#upload(archive, segment);
        this.#running.set(segment, this.#follow(job, jobs, segment));
      }
    }
  }

  async #follow(job: Promise<void>, jobs: Set<SealedSegment>, segment: SealedSegment): Promise<void> {
    const failure = await job.then(
      () => undefined,
      (error: unknown) => ({ error }),
    );
    const { clock } = this.#context;
    this.#running.delete(segment);
    jobs.delete(segment);
    if (failure === undefined) this.#backoff.reset();
    else {
      // The job goes to the back, in case the fault is its own.
      jobs.add(segment);
      if (clock.now() >= this.#restUntil) this.#restUntil = clock.now() + this.#backoff.next();
    }
    if (jobs === this.#deletions) {
      if (failure === undefined) this.#progress.resolve();
      else this.#progress.reject(failure.error);
      this.#progress = new Deferred();
    }
    this.#startJobs();
  }

  async #upload(archive: Archive, segment: SealedSegment): Promise<void> {
    if (segment.parts.length === 0) return;
    const { name, size, checksum } = segment;
    const store = this.#journal.segments!;
    async function* body(): AsyncGenerator<Buffer> {
      for (let from = 0; from < size; from += UPLOAD_STEP_BYTES) {
        const to = Math.min(size, from + UPLOAD_STEP_BYTES);
        yield await store.read(name, { from, to, segmentSize: size, isSequential: true });
      }
    }
    await archive.upload(segment.archiveKey, size, checksum, body, this.#stopping.signal);
    segment.archived!.isVerified = this.#manifest.hasUnsaved = true;
    this.#onVerified();
  }

  /** Another owner's object stays: this store is a copy, and the original may still need the object. */
  async #delete(archive: Archive, segment: SealedSegment): Promise<void> {
    const { owner, isVerified } = segment.archived!;
    this.#uploads.delete(segment);
    if (owner === this.#context.archiveOwner)
      await archive.remove(segment.archiveKey, !isVerified, this.#stopping.signal);
    this.#manifest.segments.delete(segment);
  }
}
