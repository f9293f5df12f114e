import { LogStore } from '../../storage/log/log-store.ts';
import type { Log } from '../../storage/log/log.ts';
import type { SegmentWriter } from '../../storage/sealed/segment-store.ts';
import { MovedError, preconditionFailed, RefusedError } from '../../support/errors.ts';
import type { Journals } from '../cluster/journals.ts';
import { labelLog, labelOf } from '../held/held-log.ts';

/** What a restore has sent to one journal's owner. No queue names the logs until the restore is committed. */
export class StagedLogs {
  readonly #journals: Journals;
  readonly #journal: string;
  readonly #store: LogStore;
  readonly #segments = new Set<string>();
  readonly #unpin: () => void;
  readonly #exports: Buffer[] = [];
  #writing: { readonly name: string; readonly writer: Promise<SegmentWriter>; size: number } | undefined;
  #installed: Promise<Log[]> | undefined;

  constructor(journals: Journals, journal: string) {
    const store = journals.journal(journal);
    if (!(store instanceof LogStore)) throw new MovedError(`journal '${journal}'`);
    this.#journals = journals;
    this.#journal = journal;
    this.#store = store;
    this.#unpin = store.pins.pinSegments(this.#segments);
  }

  /** The pieces of a sealed segment come in order, and an empty piece finishes the segment. */
  async write(name: string, at: number, piece: Buffer): Promise<void> {
    const { context, journal, manifest, space } = this.#openStore();
    if (space.roomBytes - piece.length < space.reserveBytes)
      throw new RefusedError('unavailable', `journal '${this.#journal}' has no room for the backup`);
    const isNew = !this.#segments.has(name) && ![...manifest.segments].some((each) => each.name === name);
    if (at === 0 && isNew && this.#writing === undefined) {
      this.#segments.add(name);
      this.#writing = { name, writer: journal.segments!.create(name), size: 0 };
    }
    const writing = this.#writing;
    if (writing?.name !== name || writing.size !== at)
      throw preconditionFailed(`byte ${at} of sealed segment ${name} is not the next to be written`);
    writing.size += piece.length;
    // The disk is measured too seldom for the reserve to hold against writes that are not counted.
    context.onWriteOutcome(piece.length);
    const writer = await writing.writer;
    if (piece.length > 0) return writer.write(piece);
    await writer.finish();
    this.#writing = undefined;
  }

  add(exported: Buffer): void {
    this.#exports.push(exported);
  }

  /** Resolves with the ids of the logs, once they are durable and still here. May be called again. */
  async install(): Promise<number[]> {
    const logs = await (this.#installed ??= this.#openStore().importLogs(this.#exports));
    this.#openStore();
    return logs.map(({ id }) => id);
  }

  /** Call this once the topology names the logs. */
  keep(): void {
    this.#unpin();
  }

  /** Never rejects. If the journal has moved, its new owner has dropped the logs. */
  async discard(): Promise<void> {
    await (await this.#writing?.writer.catch(() => {}))?.abort();
    const logs = (await this.#installed?.catch(() => {})) ?? [];
    for (const log of this.#isOpen ? logs : []) {
      if (labelOf(log) !== undefined) labelLog(log, undefined);
      this.#store.dropLog(log);
    }
    this.#unpin();
  }

  get #isOpen(): boolean {
    return this.#journals.journal(this.#journal) === this.#store;
  }

  #openStore(): LogStore {
    if (!this.#isOpen) throw new MovedError(`journal '${this.#journal}'`);
    return this.#store;
  }
}
