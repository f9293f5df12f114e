import { MalformedError } from '../../support/errors.ts';
import type { RunInBlock } from '../index/index-entry.ts';
import type { OffsetRun, RunCursor } from '../index/run-page.ts';
import type { Log } from '../log/log.ts';
import { readPartIndex } from '../sealed/sealed-format.ts';
import type { Part, PartBlock } from '../sealed/sealed-segment.ts';
import { PartBuilder } from './part-builder.ts';
import type { SegmentWindow } from './source-reader.ts';

/** The parts and runs of a log that begin in a range of offsets. Any runs must be the log's first, in settled blocks. */
export interface Selection {
  readonly log: Log;
  readonly from: number;
  readonly to: number;
}

/** How much of a part a rewrite has taken, from the part's start. */
interface TakenPart {
  readonly part: Part;
  end: number;
  count: number;
  bytes: number;
}

/** What `countLive` gives for offsets that lie partly in a run and partly outside. */
export const UNCLEAR = -1;

/** A rewrite's place in one log. The next messages are in `block`, which is sealed, or else in `run`. */
export class Source {
  readonly log: Log;
  readonly builder: PartBuilder;
  block: PartBlock | undefined = undefined;
  run: OffsetRun | undefined = undefined;
  readonly takenParts: TakenPart[] = [];
  /** The runs below this offset have been taken. */
  takenTo = 0;

  readonly #to: number;
  /** The parts to come, last first. */
  readonly #parts: Part[];
  #blocks: Iterator<PartBlock> | undefined;
  #cursor: RunCursor | undefined;
  // The log's runs in the block at hand, the run that is next among them, and how many offsets have gone by there.
  #runs: readonly RunInBlock[] = [];
  #inRuns = 0;
  #passed = 0;

  constructor({ log, from, to }: Selection) {
    this.log = log;
    this.builder = new PartBuilder(log);
    this.#to = to;
    this.#parts = log.index.partsBetween(from, to).reverse();
  }

  /** The part that `block` is in. */
  get part(): Part {
    return this.takenParts.at(-1)!.part;
  }

  /** Moves to the next block or run that has a live message. Call this first, and after each sealed block. */
  async advance(indexes: SegmentWindow): Promise<void> {
    for (;;) {
      this.block = this.#blocks?.next().value as PartBlock | undefined;
      if (this.block === undefined) {
        const part = this.#parts.pop();
        if (part === undefined) return this.#nextRun();
        this.takenParts.push({ part, end: part.first, count: 0, bytes: 0 });
        const isRead = part.isIndexed && this.log.countLive(part.first, part.end) > 0;
        this.#blocks = isRead
          ? readPartIndex(Buffer.from(await indexes.read(part.segment, part)), part.first)
          : [part].values();
      } else if (this.log.countLive(this.block.first, this.block.end) > 0) return;
      else this.#takeBlock();
    }
  }

  enterSealedBlock(runs: readonly RunInBlock[]): void {
    // In a salvage a part may begin within a block, since another segment has the block's first messages too.
    const { first } = this.block!;
    this.#runs = runs[0]?.first < first ? runsFrom(runs, first) : runs;
    this.#inRuns = this.#passed = 0;
    this.#takeBlock();
  }

  /** Takes the runs that follow each other in the block of `run`, and moves `run` past them. */
  enterJournalBlock(): void {
    const { block } = this.run!;
    const runs = [this.#takeRun()];
    while (this.run?.block === block && this.run.skip >= runs[runs.length - 1].skip)
      runs.push(this.#takeRun());
    this.#runs = runs;
    this.#inRuns = this.#passed = 0;
  }

  /** The offset of the block's next message for this log. Valid if `countLive` found a live offset there. */
  get offset(): number {
    const run = this.#runs[this.#inRuns];
    return run.first + this.#passed - run.skip;
  }

  /** How many of the log's next `span` offsets in the block are live. */
  countLive(span: number): number {
    if (this.#inRuns === this.#runs.length) return 0;
    const run = this.#runs[this.#inRuns];
    const passed = this.#passed;
    if (passed + span <= run.skip) return 0;
    if (passed < run.skip || passed + span > run.skip + run.count) return UNCLEAR;
    const first = run.first + passed - run.skip;
    return this.log.countLive(first, first + span);
  }

  pass(span: number): void {
    const runs = this.#runs;
    this.#passed += span;
    while (this.#inRuns < runs.length && runs[this.#inRuns].skip + runs[this.#inRuns].count <= this.#passed)
      this.#inRuns++;
  }

  leaveBlock(): void {
    if (this.#inRuns < this.#runs.length) throw new MalformedError('a block lacks indexed messages');
  }

  #takeBlock(): void {
    const taken = this.takenParts.at(-1)!;
    taken.end = this.block!.end;
    taken.count += this.block!.count;
    taken.bytes += this.block!.bytes;
  }

  #takeRun(): RunInBlock {
    const { first, count, skip } = this.run!;
    this.takenTo = first + count;
    this.#nextRun();
    return { first, count, skip };
  }

  #nextRun(): void {
    const cursor = (this.#cursor ??= this.log.index.runs.cursor());
    this.run = cursor.next() && cursor.first < this.#to ? cursor : undefined;
  }
}

function runsFrom(runs: readonly RunInBlock[], from: number): RunInBlock[] {
  return runs.flatMap(({ first, count, skip }) => {
    const cut = Math.max(0, from - first);
    return cut < count ? { first: first + cut, count: count - cut, skip: skip + cut } : [];
  });
}
