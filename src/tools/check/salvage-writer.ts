import type { Journal } from '../../storage/journal/journal.ts';
import type { LogStore } from '../../storage/log/log-store.ts';
import { measureLiveness } from '../../storage/maintenance/liveness.ts';
import { largestSegmentBytes, selectJournal, selectSegments } from '../../storage/maintenance/plans.ts';
import { Rewrite } from '../../storage/rewrite/rewrite.ts';
import type { Selection } from '../../storage/rewrite/source.ts';
import type { SealedSegment } from '../../storage/sealed/sealed-segment.ts';
import type { RepairedJournal } from './repaired-journal.ts';

/** Moves a recovered store into a new journal: sound segments as they are, and all else by the broker's own rewrite. */
export class SalvageWriter {
  readonly #store: LogStore;
  readonly #journal: RepairedJournal;
  readonly #output: Journal;

  /** `output` begins where the original journal ends. */
  constructor(store: LogStore, journal: RepairedJournal, output: Journal) {
    this.#store = store;
    this.#journal = journal;
    this.#output = journal.output = output;
    store.commit.beginClosing();
  }

  async copy({ name }: SealedSegment, bytes: Buffer): Promise<void> {
    const writer = await this.#output.segments!.create(name);
    try {
      await writer.write(bytes);
      await writer.finish();
    } catch (error) {
      await writer.abort();
      throw error;
    }
  }

  /** `bytes` is what is left of the segment, and has every block that its parts name. */
  async rewriteSegment(segment: SealedSegment, bytes: Buffer): Promise<void> {
    segment.isLocal = true;
    segment.size = bytes.length;
    this.#journal.damagedSegment = bytes;
    await this.#rewrite(() => selectSegments(this.#store, [segment]));
    this.#journal.damagedSegment = undefined;
  }

  /** Seals the journal's messages, and writes the checkpoint. */
  async finish(): Promise<void> {
    const store = this.#store;
    await measureLiveness(store, false);
    await this.#rewrite(() => selectJournal(store.logs.values(), store.blocks.table.end));
    await store.close(true);
  }

  async abort(): Promise<void> {
    await Promise.allSettled([this.#store.close(false)]);
  }

  async #rewrite(select: () => Selection[]): Promise<void> {
    const limits = {
      mostBytes: largestSegmentBytes(this.#store),
      spareBytes: () => Infinity,
      isLive: () => false,
    };
    for (let selections; (selections = select()).length > 0;)
      await new Rewrite(this.#store, this.#journal, selections, limits).run();
  }
}
