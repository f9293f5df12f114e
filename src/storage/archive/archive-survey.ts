import { Wakeup } from '../../support/clock.ts';
import { pushTo } from '../../support/collections/push-to.ts';
import type { StorageContext } from '../context.ts';
import type { Manifest } from '../sealed/manifest.ts';
import type { SealedSegment } from '../sealed/sealed-segment.ts';
import type { Archive } from './archive.ts';

const AGAIN_AFTER_MS = { failure: 5000, missingObjects: 30_000, success: 60 * 60_000 };

/**
 * Looks for the objects that earlier runs, or other nodes, have uploaded. They may have had another `--archive`, or the
 * bucket may have been emptied. A local copy stays until its object is found, and is uploaded again if there is none.
 * Every object is looked for again each hour, since a lifecycle rule, a clone of this broker, or the original of a
 * restored backup may delete it.
 */
export class ArchiveSurvey {
  readonly #context: StorageContext;
  readonly #manifest: Manifest;
  readonly #onChange: () => void;
  readonly #unfound = new Set<SealedSegment>();
  readonly #wakeup: Wakeup;
  readonly #repeat: Wakeup;
  readonly #stopping = new AbortController();
  #running: Promise<void> | undefined;

  constructor(context: StorageContext, manifest: Manifest, onChange: () => void) {
    this.#context = context;
    this.#manifest = manifest;
    this.#onChange = onChange;
    this.#wakeup = new Wakeup(context.clock, () => {
      this.#running ??= this.#run(context.archive!).finally(() => (this.#running = undefined));
    });
    this.#repeat = new Wakeup(context.clock, () => {
      for (const segment of manifest.segments)
        if (segment.archived?.isVerified && segment.parts.length > 0) this.#lookFor(segment);
    });
  }

  /** Takes a segment whose upload has been verified. */
  watch(segment: SealedSegment): void {
    if (this.#context.archive === undefined) return;
    if (segment.archived!.isFound) this.#repeat.within(AGAIN_AFTER_MS.success);
    else this.#lookFor(segment);
  }

  async stop(): Promise<void> {
    this.#wakeup.stop();
    this.#repeat.stop();
    this.#stopping.abort();
    await this.#running;
  }

  #lookFor(segment: SealedSegment): void {
    this.#repeat.within(AGAIN_AFTER_MS.success);
    if (this.#unfound.has(segment)) return;
    this.#unfound.add(segment);
    this.#wakeup.soon();
  }

  async #run(archive: Archive): Promise<void> {
    const byFolder = new Map<string, SealedSegment[]>();
    for (const segment of this.#unfound) pushTo(byFolder, segment.archiveFolder, segment);
    try {
      for (const [folder, segments] of byFolder)
        this.#compare(archive, segments, await archive.list(folder, this.#stopping.signal));
    } catch {
      // The archive has reported the failure.
      return this.#wakeup.within(AGAIN_AFTER_MS.failure);
    }
    if (this.#unfound.size > 0) this.#wakeup.within(AGAIN_AFTER_MS.missingObjects);
  }

  #compare(archive: Archive, segments: readonly SealedSegment[], sizes: ReadonlyMap<string, number>): void {
    const missing: string[] = [];
    for (const segment of segments) {
      const { archived, archiveKey: key, isLocal, parts, size } = segment;
      if (parts.length === 0 || sizes.get(key) === size) {
        archived!.isFound = true;
        archive.noteFound(key);
      } else if (isLocal) {
        archived!.isVerified = archived!.isFound = false;
        this.#manifest.hasUnsaved = true;
      } else {
        missing.push(key);
        continue;
      }
      this.#unfound.delete(segment);
    }
    archive.noteMissing(missing);
    if (missing.length < segments.length) this.#onChange();
  }
}
