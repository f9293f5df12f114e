import { partitionPoint } from '../../support/collections/search.ts';
import { TRANSIENT } from '../log/records.ts';
import { type OffsetRun, RunPage } from './run-page.ts';

const RUNS_PER_PAGE = 32;
const PAGES_PER_STEP = 128;

/** The runs that a log has in the journal, in the order of their offsets. All but the newest few are packed in pages. */
export class RunTable {
  bytes = 0;
  /** How many offsets the runs hold. */
  count = 0;
  readonly #pages: RunPage[] = [];
  #newest: OffsetRun[] = [];

  /** The oldest block that any run is in, or Infinity. */
  get lowestBlock(): number {
    const ofNewest = Math.min(...this.#newest.map(({ block }) => block));
    return this.#pages.reduce((lowest, { lowestBlock }) => Math.min(lowest, lowestBlock), ofNewest);
  }

  /** Adds the newest offsets, by lengthening the last run if possible. */
  append(first: number, count: number, block: number, bytes: number, flags: number, time: number): void {
    const newest = this.#newest;
    const last = newest.at(-1);
    let skip = 0;
    this.count += count;
    this.bytes += bytes;
    if (last?.block === block) {
      skip = last.skip + last.count;
      if (last.first + last.count === first && ((last.flags ^ flags) & TRANSIENT) === 0) {
        newest.pop();
        ({ first, skip } = last);
        count += last.count;
        bytes += last.bytes;
        flags |= last.flags;
      }
    }
    newest.push({ first, count, block, skip, bytes, flags, time });
    this.#packNewest();
  }

  /** Adds a run that a checkpoint lists. Format 1 moved runs to later blocks, so they may come in any order. */
  insert(run: OffsetRun): void {
    const pages = this.#pages;
    const index = this.#pageOf(run.first);
    const runs = index === pages.length ? this.#newest : pages[index].unpack();
    const at = partitionPoint(0, runs.length, (each) => runs[each].first < run.first);
    runs.splice(at, 0, run);
    if (runs === this.#newest) this.#packNewest();
    else pages.splice(index, 1, ...toPages(runs));
    this.#tally(run, 1);
  }

  /** Removes the runs that end at or before an offset, and returns those among them that have `flag`. */
  takeBelow(offset: number, flag: number): OffsetRun[] {
    const pages = this.#pages;
    const flagged: OffsetRun[] = [];
    const keep = (run: OffsetRun): boolean => {
      if (run.first >= offset) return true;
      this.#tally(run, -1);
      if (run.flags & flag) flagged.push(run);
      return false;
    };
    for (const page of pages.splice(0, this.#pageOf(offset))) {
      if (page.flags & flag) page.unpack().forEach(keep);
      else this.#tally(page, -1);
    }
    if (pages.length > 0) pages.splice(0, 1, ...toPages(pages[0].unpack().filter(keep)));
    else this.#newest = this.#newest.filter(keep);
    return flagged;
  }

  /** The offset after the last run that lies below a block, or 0. */
  endBelowBlock(end: number): number {
    const isBelow = ({ block }: OffsetRun): boolean => block < end;
    const last =
      this.#newest.findLast(isBelow) ??
      this.#pages
        .findLast(({ lowestBlock }) => lowestBlock < end)
        ?.unpack()
        .findLast(isBelow);
    return last === undefined ? 0 : last.first + last.count;
  }

  /** The run that holds an offset, or else the next run after the offset. */
  atOrAfter(offset: number): OffsetRun | undefined {
    return this.#find(this.#pageOf(offset), ({ first, count }) => first + count > offset);
  }

  /** The first run with a message that arrived at `time` or later. */
  since(time: number): OffsetRun | undefined {
    const pages = this.#pages;
    const index = partitionPoint(0, pages.length, (each) => pages[each].time < time);
    return this.#find(index, (run) => run.time >= time);
  }

  /**
   * Removes the runs that `keep` rejects. Works in steps, and yields the number of runs that each step examined.
   * Between steps runs may be appended, but not inserted or removed.
   */
  *retain(keep: (run: OffsetRun) => boolean): Generator<number> {
    let shown = 0;
    const sift = (runs: readonly OffsetRun[]): OffsetRun[] => {
      shown += runs.length;
      const kept: OffsetRun[] = [];
      for (const run of runs) {
        if (keep(run)) kept.push(run);
        else this.#tally(run, -1);
      }
      return kept;
    };
    for (let index = 0; index < this.#pages.length; shown = 0) {
      const step = this.#pages.slice(index, index + PAGES_PER_STEP);
      const kept = step.flatMap((page) => {
        const all = page.unpack();
        const runs = sift(all);
        return runs.length === all.length ? page : toPages(runs);
      });
      this.#pages.splice(index, step.length, ...kept);
      index += kept.length;
      yield shown;
    }
    this.#newest = sift(this.#newest);
    yield shown;
  }

  /** The runs that lie in a range of blocks. Runs appended during the iteration may be left out. */
  *inBlocks(from: number, to: number): Generator<OffsetRun> {
    const isWithin = ({ block }: OffsetRun): boolean => block >= from && block < to;
    for (const page of this.#pages)
      if (page.highestBlock >= from && page.lowestBlock < to) yield* page.unpack().filter(isWithin);
    yield* this.#newest.filter(isWithin);
  }

  /** A few runs in order, from the run that holds an offset or else follows it. Empty if there is no such run. */
  pageFrom(offset: number): OffsetRun[] {
    const runs = this.#pages.at(this.#pageOf(offset))?.unpack() ?? this.#newest;
    return runs.filter(({ first, count }) => first + count > offset);
  }

  [Symbol.iterator](): Generator<OffsetRun> {
    return this.inBlocks(-Infinity, Infinity);
  }

  /** The page where a run with this offset belongs, or else the number of pages. */
  #pageOf(offset: number): number {
    const pages = this.#pages;
    return partitionPoint(0, pages.length, (each) => pages[each].end <= offset);
  }

  #find(index: number, isWanted: (run: OffsetRun) => boolean): OffsetRun | undefined {
    if (index === this.#pages.length) return this.#newest.find(isWanted);
    return this.#pages[index].unpack(isWanted).at(-1);
  }

  /** The very last run stays unpacked, since it may still grow. */
  #packNewest(): void {
    if (this.#newest.length > RUNS_PER_PAGE)
      this.#pages.push(new RunPage(this.#newest.splice(0, RUNS_PER_PAGE)));
  }

  #tally({ bytes, count }: OffsetRun | RunPage, sign: 1 | -1): void {
    this.bytes += sign * bytes;
    this.count += sign * count;
  }
}

function toPages(runs: readonly OffsetRun[]): RunPage[] {
  if (runs.length < 2 * RUNS_PER_PAGE) return runs.length === 0 ? [] : [new RunPage(runs)];
  return [new RunPage(runs.slice(0, RUNS_PER_PAGE)), new RunPage(runs.slice(RUNS_PER_PAGE))];
}
