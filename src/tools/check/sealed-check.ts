import type { LogStore } from '../../storage/log/log-store.ts';
import type { Log } from '../../storage/log/log.ts';
import { newPart, type Part, type SealedSegment } from '../../storage/sealed/sealed-segment.ts';
import type { Losses } from './losses.ts';
import type { SalvageWriter } from './salvage-writer.ts';
import { isExact, type SealedCopies } from './sealed-copies.ts';
import type { FoundBlock, SealedScan } from './sealed-scan.ts';

/** Verifies a store's sealed segments, and passes each on to a salvage. Only one segment is in memory at a time. */
export class SealedCheck {
  /** The size of the objects that could not be checked, because no archive was named. */
  uncheckedBytes = 0;
  readonly notes: string[] = [];
  readonly #store: LogStore;
  readonly #copies: SealedCopies;
  readonly #losses: Losses;
  readonly #writer: SalvageWriter | undefined;

  constructor(store: LogStore, copies: SealedCopies, losses: Losses, writer: SalvageWriter | undefined) {
    this.#store = store;
    this.#copies = copies;
    this.#losses = losses;
    this.#writer = writer;
  }

  /** For a segment whose parts, size and checksum are known. */
  async verify(segment: SealedSegment): Promise<void> {
    const copies = await this.#copies.read(segment);
    const exact = copies.find((copy) => isExact(segment, copy));
    const damaged = copies.filter((copy) => copy !== exact && !isExact(segment, copy));
    const isUnchecked = segment.archived?.isVerified === true && !this.#copies.hasArchive;
    if (isUnchecked) this.uncheckedBytes += segment.size;
    const scan = this.#copies.scan(segment, damaged);
    if (damaged.length === 1 && scan.gaps.length === 0 && scan.bytes.length >= segment.size)
      this.#copies.report(`${damaged[0].place} is not as it was written`);

    if (exact !== undefined) {
      if (damaged.length > 0) this.notes.push(`${exact.place} stands in for ${damaged[0].place}`);
      if (damaged.some(({ isLocal }) => !isLocal)) segment.archived = undefined;
      if (segment.isLocal) await this.#writer?.copy(segment, exact.bytes!);
    } else if (isUnchecked) {
      if (segment.isLocal) this.notes.push(`the archive should have a copy of ${damaged[0].place}`);
      segment.isLocal = false;
    } else await this.#takeSoundBlocks(segment, scan, (log, from, to) => this.#losses.lose(log, from, to));
  }

  /** For a segment that was found without a manifest. `onHole` gets the offsets that lie between its messages. */
  async rebuild(segment: SealedSegment, onHole: HoleHandler): Promise<void> {
    await this.#takeSoundBlocks(
      segment,
      this.#copies.scan(segment, await this.#copies.read(segment)),
      onHole,
    );
  }

  async #takeSoundBlocks(segment: SealedSegment, scan: SealedScan, onHole: HoleHandler): Promise<void> {
    const blocks = scan.blocks();
    const parts: Part[] = [];
    for (const part of segment.parts) {
      const log = this.#store.logs.get(part.logId)!;
      const { first, end } = part;
      const own = (blocks.get(log.id) ?? []).filter((block) => block.end > first && block.first < end);
      reportHoles(log, part, own, onHole);
      log.index.shrinkPart(part, part);
      if (this.#writer === undefined) continue;
      // A part with a single block needs no index.
      for (const block of own) {
        const piece = newPart(segment, log.id, block, block.bytes, false);
        piece.first = Math.max(first, block.first);
        log.index.addPart(piece);
        parts.push(piece);
      }
    }
    segment.parts = parts;
    segment.archived = undefined;
    this.#store.manifest.dropEmptyParts(segment);
    await this.#writer?.rewriteSegment(segment, scan.bytes);
  }
}

export type HoleHandler = (log: Log, from: number, to: number) => void;

function reportHoles(log: Log, part: Part, blocks: readonly FoundBlock[], onHole: HoleHandler): void {
  let reached = part.first;
  for (const { first, count } of blocks.flatMap(({ runs }) => runs)) {
    if (first > reached) onHole(log, reached, first);
    reached = Math.max(reached, first + count);
  }
  if (part.end > reached) onHole(log, reached, part.end);
}
