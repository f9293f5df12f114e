import TinyQueue from 'tinyqueue';
import { Pacer } from '../../support/async/pacer.ts';
import type { DiskSpace } from '../disk-space.ts';
import type { Journal } from '../journal/journal.ts';
import type { LogHost } from '../log/log.ts';
import { hasBatches } from '../log/records.ts';
import type { Manifest } from '../sealed/manifest.ts';
import { SealedOffsets } from '../sealed/sealed-format.ts';
import { type PartBlock, SealedSegment } from '../sealed/sealed-segment.ts';
import { RegroupBuffer } from './regroup-buffer.ts';
import { SegmentBuilder } from './segment-builder.ts';
import { Sifter } from './sift.ts';
import { JournalWindow, SegmentWindow } from './source-reader.ts';
import { type Selection, Source } from './source.ts';

const FEWEST_BUFFERED_BLOCKS = 16;
/** Only with more logs than this are larger blocks worth all of `regroupBytes`. */
const MANY_LOGS = 2048;
/** What a `Pacer` counts for a stretch of messages, and the bytes that it counts as one step. */
const [STEPS_PER_STRETCH, BYTES_PER_STEP] = [2, 256];

export interface RewrittenStore extends Pick<LogHost, 'blocks' | 'commit' | 'context' | 'logs' | 'sealed'> {
  readonly manifest: Manifest;
  readonly space: DiskSpace;
}

export interface RewriteLimits {
  /** The rewrite ends early at this size, though never before its first block. */
  readonly mostBytes: number;
  /** What may be written now. Other writers may use up the room during the rewrite, which then ends early. */
  spareBytes(): number;
  /** Whether a block of the journal has live messages, and so is worth reading with the block before it. */
  isLive(block: number): boolean;
  /** Fails a rewrite that is waiting for the archive. */
  readonly stop?: AbortSignal;
}

/** A block to read, and the logs whose next messages are there. A block of the journal has no segment. */
interface Visit {
  readonly key: number | string;
  readonly order: number;
  readonly segment: SealedSegment | undefined;
  readonly block: PartBlock | undefined;
  readonly sources: Source[];
}

/**
 * Copies the live messages of some parts and runs into one new sealed segment, grouped by log, and points the indexes
 * at the copies. Sealing, freeing dead bytes, merging, preparing for the archive and erasing differ only in what they
 * select. Until a checkpoint has recorded the new places, a restart goes on using the old.
 */
export class Rewrite {
  readonly #store: RewrittenStore;
  readonly #journal: Journal;
  readonly #limits: RewriteLimits;
  readonly #sources: readonly Source[];
  readonly #pacer: Pacer;
  readonly #journalBlocks: JournalWindow;
  readonly #sealedBlocks: SegmentWindow;
  readonly #indexes: SegmentWindow;
  readonly #visits = new Map<number | string, Visit>();
  /** Oldest first, so that logs which share a block mostly come to it together, and its bodies stay shared. */
  readonly #queue = new TinyQueue<Visit>([], compareVisits);
  /** The last visit of each log's source. */
  readonly #entered = new Map<number, { source: Source; visit: Visit | undefined }>();
  /** Whether any part or run has been taken. */
  hasTaken = false;

  /** At most one selection for each log. */
  constructor(
    store: RewrittenStore,
    journal: Journal,
    selections: readonly Selection[],
    limits: RewriteLimits,
  ) {
    this.#store = store;
    this.#journal = journal;
    this.#limits = limits;
    this.#sources = selections.map((selection) => new Source(selection)).sort((a, b) => a.log.id - b.log.id);
    this.#pacer = new Pacer(store.context.clock);
    this.#journalBlocks = new JournalWindow(store, journal, (block) => limits.isLive(block));
    this.#sealedBlocks = new SegmentWindow(store, selections.length > 1, limits.stop);
    this.#indexes = new SegmentWindow(store, selections.length > 1, limits.stop);
  }

  /** Resolves with the new segment, if any message was copied. After a failure nothing has changed. */
  async run(): Promise<SealedSegment | undefined> {
    const { context } = this.#store;
    if (this.#sources.some(({ log }) => hasBatches(log.flags))) await context.batches?.load();
    try {
      for (const source of this.#sources) {
        this.#entered.set(source.log.id, { source, visit: undefined });
        await source.advance(this.#indexes);
        this.#enqueue(source);
        if (this.#pacer.step(20)) await this.#pacer.pause();
      }
      const segment = this.#queue.length > 0 ? await this.#write() : undefined;
      await this.#switchTo(segment);
      return segment;
    } finally {
      for (const window of [this.#journalBlocks, this.#sealedBlocks, this.#indexes]) window.close();
    }
  }

  async #write(): Promise<SealedSegment | undefined> {
    const { context, space, blocks } = this.#store;
    const { blockBytes } = context.sizes;
    const segment = new SealedSegment(this.#queue.peek()!.order);
    const builder = new SegmentBuilder(segment, this.#journal.segments!, context.sizes, (bytes) =>
      context.onWriteOutcome(bytes),
    );
    const buffer = new RegroupBuffer(this.#bufferBytes());
    const sifter = new Sifter(buffer, context.batches);
    const flush = (): Promise<void> =>
      buffer.emptyInto(builder, { largeBytes: blockBytes / 8, mayCopy: !space.isLow }, this.#pacer);
    try {
      for (let visit, hasBegun = false; (visit = this.#queue.peek()) !== undefined; hasBegun = true) {
        const size = visit.block?.size ?? blocks.table.sizeOf(visit.order);
        if (!buffer.hasRoomFor(size)) await flush();
        const unwritten = builder.size - segment.size + buffer.size + size;
        if (unwritten > this.#limits.spareBytes()) break;
        if (hasBegun && segment.size + unwritten > this.#limits.mostBytes) break;
        this.#visits.delete(this.#queue.pop()!.key);
        await this.#visit(visit, sifter);
      }
      await flush();
      await builder.finish(
        this.#sources.map(({ builder: part }) => part),
        this.#pacer,
      );
    } finally {
      buffer.close();
      await builder.close();
    }
    return segment.parts.length > 0 ? segment : undefined;
  }

  /** Enough to give each log half a block. The size is a power of two, since the pool keeps a spare of every size. */
  #bufferBytes(): number {
    const { blockBytes, regroupBytes } = this.#store.context.sizes;
    const logs = this.#sources.length;
    const storedBytes = this.#sources.reduce((sum, { log }) => sum + log.index.bytes, 0);
    const blocks = Math.max(FEWEST_BUFFERED_BLOCKS, Math.min(logs / 2, (2 * storedBytes) / blockBytes));
    return Math.min(
      blockBytes * 2 ** Math.ceil(Math.log2(blocks)),
      logs > MANY_LOGS ? regroupBytes : regroupBytes / 2,
    );
  }

  async #visit(visit: Visit, sifter: Sifter): Promise<void> {
    const { segment, block, sources } = visit;
    const bytes = await (segment
      ? this.#sealedBlocks.read(segment, block!)
      : this.#journalBlocks.read(visit.order));
    const offsets = segment && new SealedOffsets(bytes);
    for (const source of sources) {
      this.#entered.get(source.log.id)!.visit = visit;
      if (offsets === undefined) source.enterJournalBlock();
      else source.enterSealedBlock(offsets.runsOf(source.log.id));
    }
    const stretches = sifter.sift(bytes, (logId) => {
      const entered = this.#entered.get(logId);
      return entered?.visit === visit ? entered.source : undefined;
    });
    for (const source of sources) {
      source.leaveBlock();
      if (segment !== undefined) await source.advance(this.#indexes);
      this.#enqueue(source);
    }
    if (this.#pacer.step(STEPS_PER_STRETCH * stretches + bytes.length / BYTES_PER_STEP))
      await this.#pacer.pause();
  }

  #enqueue(source: Source): void {
    const { block, run } = source;
    if (block === undefined && run === undefined) return;
    const segment = block && source.part.segment;
    const key = segment ? `${segment.name}/${block.position}` : run!.block;
    let visit = this.#visits.get(key);
    if (visit === undefined) {
      this.#visits.set(
        key,
        (visit = { key, order: segment?.order ?? run!.block, segment, block, sources: [] }),
      );
      this.#queue.push(visit);
    }
    visit.sources.push(source);
  }

  /** Each log switches in one turn. */
  async #switchTo(segment: SealedSegment | undefined): Promise<void> {
    const { manifest } = this.#store;
    const newParts = new Map(segment?.parts.map((part) => [part.logId, part]));
    const emptied = new Set<SealedSegment>();
    if (segment !== undefined) manifest.segments.add(segment);
    for (const { log, takenParts, takenTo } of this.#sources) {
      for (const taken of takenParts) {
        if (taken.end === taken.part.first) continue;
        log.index.shrinkPart(taken.part, taken);
        emptied.add(taken.part.segment);
      }
      if (takenTo > 0) log.index.dropRunsBelow(takenTo);
      if (newParts.has(log.id)) log.index.addPart(newParts.get(log.id)!);
      if (log.isDropped && segment !== undefined) segment.isDirty = true;
      this.hasTaken ||= takenTo > 0 || emptied.size > 0;
      if (this.#pacer.step(20 + takenParts.length)) await this.#pacer.pause();
    }
    for (const each of emptied) manifest.dropEmptyParts(each);
    manifest.hasUnsaved ||= this.hasTaken;
  }
}

function compareVisits(a: Visit, b: Visit): number {
  if (a.order !== b.order || a.segment === undefined || b.segment === undefined) return a.order - b.order;
  return a.segment === b.segment
    ? a.block!.position - b.block!.position
    : a.segment.name < b.segment.name
      ? -1
      : 1;
}
