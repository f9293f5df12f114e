import { Backoff } from '../../support/async/backoff.ts';
import { Deferred } from '../../support/async/deferred.ts';
import { Wakeup } from '../../support/clock.ts';
import { ArchiveError, StorageError } from '../../support/errors.ts';
import type { StorageContext } from '../context.ts';
import type { Journal } from '../journal/journal.ts';
import type { Manifest } from '../sealed/manifest.ts';
import type { SealedSegment } from '../sealed/sealed-segment.ts';
import { readSegment } from '../sealed/segment-store.ts';
import { ArchiveSurvey } from './archive-survey.ts';
import { type Archive, MOST_TRANSFERS } from './archive.ts';

const RETRY_MS = { first: 500, longest: 10_000 };

interface Job {
  readonly stop: AbortController;
  /** True for an upload until its last bytes are sent. If it is stopped until then, no object can come of it. */
  isUnsent: boolean;
  ended?: Promise<void>;
}

/**
 * Uploads and deletes one store's objects, apart from its housekeeping, which a slow archive must not hold up. It acts
 * only on what a checkpoint has saved. So a crash leaves no object that the manifest does not name, and nothing is
 * deleted on the word of a listing, which could find another broker's objects.
 */
export class Archiver {
  readonly #context: StorageContext;
  readonly #journal: Journal;
  readonly #manifest: Manifest;
  readonly #onVerified: () => void;
  readonly #uploads = new Set<SealedSegment>();
  readonly #deletions = new Set<SealedSegment>();
  readonly #running = new Map<SealedSegment, Job>();
  readonly #backoff = new Backoff(RETRY_MS.first, RETRY_MS.longest);
  readonly #retry: Wakeup;
  readonly #survey: ArchiveSurvey;
  #restUntil = 0;
  #isStopped = false;
  /** Settles when a deletion ends. */
  #progress = new Deferred();

  constructor(context: StorageContext, journal: Journal, manifest: Manifest, onVerified: () => void) {
    this.#context = context;
    this.#journal = journal;
    this.#manifest = manifest;
    this.#onVerified = onVerified;
    this.#retry = new Wakeup(context.clock, () => this.#startJobs());
    this.#survey = new ArchiveSurvey(context, manifest, onVerified);
  }

  /** Call this whenever the manifest is as it was last saved. */
  noteSaved(): void {
    for (const segment of this.#manifest.segments) {
      const { archived, parts } = segment;
      if (archived === undefined) continue;
      if (parts.length === 0) {
        this.#deletions.add(segment);
        const job = this.#running.get(segment);
        if (job?.isUnsent) job.stop.abort();
      } else if (!archived.isVerified) {
        this.#uploads.add(segment);
        archived.waitingSince ??= this.#context.clock.now();
      } else this.#survey.watch(segment);
    }
    this.#startJobs();
  }

  /** Resolves once the deletions that have been saved, of one log's objects or of all, have ended. Throws if any fails. */
  async deleted(logId?: number): Promise<void> {
    for (const segment of Array.from(this.#deletions)) {
      if (logId !== undefined && segment.archived!.logId !== logId) continue;
      while (this.#deletions.has(segment)) {
        if (this.#context.archive === undefined)
          throw new ArchiveError(
            'objects must be deleted from the archive, and the broker was started without --archive',
          );
        if (this.#isStopped) throw new StorageError('the store is closing');
        await this.#progress.promise;
      }
    }
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    this.#progress.resolve();
    this.#retry.stop();
    for (const { stop } of this.#running.values()) stop.abort(new StorageError('the store is closing'));
    await Promise.all([this.#survey.stop(), ...Array.from(this.#running.values(), ({ ended }) => ended!)]);
  }

  #startJobs(): void {
    const { archive, clock } = this.#context;
    if (archive === undefined || this.#isStopped) return;
    if (clock.now() < this.#restUntil) return this.#retry.at(this.#restUntil);
    // Deletions are quick, so they do not starve uploads.
    for (const jobs of [this.#deletions, this.#uploads]) {
      for (const segment of jobs) {
        if (this.#running.size >= MOST_TRANSFERS + Number(jobs === this.#deletions)) break;
        if (this.#running.has(segment)) continue;
        const job: Job = { stop: new AbortController(), isUnsent: jobs === this.#uploads };
        this.#running.set(segment, job);
        const work = job.isUnsent ? this.#upload(archive, segment, job) : this.#delete(archive, segment, job);
        job.ended = this.#follow(work, jobs, segment);
      }
    }
  }

  async #follow(work: Promise<void>, jobs: Set<SealedSegment>, segment: SealedSegment): Promise<void> {
    const failure = await work.then(
      () => undefined,
      (error: unknown) => (jobs === this.#uploads && segment.parts.length === 0 ? undefined : { error }),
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

  async #upload(archive: Archive, segment: SealedSegment, job: Job): Promise<void> {
    if (segment.parts.length === 0) return;
    const store = this.#journal.segments!;
    async function* body(): AsyncGenerator<Buffer> {
      let unsentBytes = segment.size;
      for await (const piece of readSegment(store, segment)) {
        job.isUnsent = (unsentBytes -= piece.length) > 0;
        yield piece;
      }
    }
    await archive.upload(segment.archiveKey, segment, body(), job.stop.signal);
    segment.archived!.isVerified = segment.archived!.isFound = this.#manifest.hasUnsaved = true;
    this.#onVerified();
  }

  /** Another owner's object stays: this store is a copy, and the original may still need the object. */
  async #delete(archive: Archive, segment: SealedSegment, { stop }: Job): Promise<void> {
    const { owner, isVerified } = segment.archived!;
    this.#uploads.delete(segment);
    if (owner === this.#context.archiveOwner)
      await archive.remove(segment.archiveKey, !isVerified, stop.signal);
    this.#manifest.segments.delete(segment);
  }
}
