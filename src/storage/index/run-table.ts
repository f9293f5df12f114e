import { partitionPoint } from '../../support/collections/search.ts';
import { TRANSIENT } from '../log/records.ts';
import {
  copyOf,
  type OffsetRun,
  packRuns,
  RunCursor,
  RunPacker,
  type RunPage,
  unpackRuns,
} from './run-page.ts';

const RUNS_PER_PAGE = 32;
const PAGES_PER_STEP = 128;

type GrowingRun = { -readonly [Field in keyof OffsetRun]: OffsetRun[Field] };

/** The runs that a log has in the journal, in the order of their offsets: full pages, an open page, and the last run. */
export class RunTable {
  bytes = 0;
  /** How many offsets the runs hold. */
  count = 0;
  #pages: RunPage[] = [];
  #open: RunPacker | undefined;
  /** The open page as it was when it was last read, unless it has grown since. */
  #openPage: RunPage | undefined;
  /** Unpacked, since it may still grow. */
  #last: GrowingRun | undefined;

  /** The oldest block that any run is in, or Infinity. */
  get lowestBlock(): number {
    return this.#allPages().reduce((lowest, { lowestBlock }) => Math.min(lowest, lowestBlock), Infinity);
  }

  /** Adds the newest offsets, by lengthening the last run if possible. */
  append(first: number, count: number, block: number, bytes: number, flags: number, time: number): void {
    const last = this.#last;
    this.count += count;
    this.bytes += bytes;
    if (last === undefined) return void (this.#last = { first, count, block, skip: 0, bytes, flags, time });
    if (
      last.block !== block ||
      last.first + last.count !== first ||
      ((last.flags ^ flags) & TRANSIENT) !== 0
    ) {
      this.#pack(last);
      last.skip = last.block === block ? last.skip + last.count : 0;
      last.first = first;
      last.block = block;
      last.count = last.bytes = last.flags = 0;
    }
    last.count += count;
    last.bytes += bytes;
    last.flags |= flags;
    last.time = time;
  }

  /** Adds a run that a checkpoint lists. Format 1 moved runs to later blocks, so they may come in any order. */
  insert(run: OffsetRun): void {
    const last = this.#last;
    this.#tally(run, 1);
    if (last === undefined || last.first < run.first) {
      if (last !== undefined) this.#pack(last);
      return void (this.#last = copyOf(run));
    }
    this.#closePage();
    const index = Math.min(this.#pageOf(run.first), this.#pages.length - 1);
    const runs = index < 0 ? [] : unpackRuns(this.#pages[index]);
    runs.splice(
      partitionPoint(0, runs.length, (each) => runs[each].first < run.first),
      0,
      run,
    );
    this.#pages.splice(Math.max(0, index), 1, ...toPages(runs));
  }

  /** The run that holds an offset, or else the next run after the offset. */
  atOrAfter(offset: number): OffsetRun | undefined {
    const last = this.#last;
    if (last !== undefined && last.first <= offset)
      return last.first + last.count > offset ? copyOf(last) : undefined;
    return this.#find(this.#pageOf(offset), ({ first, count }) => first + count > offset);
  }

  /** The first run with a message that arrived at `time` or later. */
  since(time: number): OffsetRun | undefined {
    const pages = this.#pages;
    const index = partitionPoint(0, pages.length, (each) => pages[each].time < time);
    return this.#find(index, (run) => run.time >= time);
  }

  /** The offset after the last run that lies below a block, or 0. */
  endBelowBlock(end: number): number {
    if (this.#last !== undefined && this.#last.block < end) return this.#last.first + this.#last.count;
    const page = this.#allPages().findLast(({ lowestBlock }) => lowestBlock < end);
    const last = page && unpackRuns(page).findLast(({ block }) => block < end);
    return last === undefined ? 0 : last.first + last.count;
  }

  /** Goes through the present runs, or at least through those that lie in a range of blocks. */
  cursor(fromBlock = 0, toBlock = Infinity): RunCursor {
    return new RunCursor(
      this.#allPages().filter((page) => page.highestBlock >= fromBlock && page.lowestBlock < toBlock),
    );
  }

  *[Symbol.iterator](): Generator<OffsetRun> {
    for (const cursor = this.cursor(); cursor.next();) yield copyOf(cursor);
  }

  /**
   * Removes the runs that `keep` rejects. A run is valid only during that call. Works in steps, and yields the number of runs that
   * each step examined. Between steps runs may be appended, but not inserted or removed.
   */
  *retain(keep: (run: OffsetRun) => boolean): Generator<number> {
    const verdicts: boolean[] = [];
    let shown = 0;
    const sift = (page: RunPage): RunPage | RunPage[] => {
      verdicts.length = 0;
      for (const cursor = new RunCursor([page]); cursor.next(); shown++) {
        verdicts.push(keep(cursor));
        if (!verdicts[verdicts.length - 1]) this.#tally(cursor, -1);
      }
      if (!verdicts.includes(false)) return page;
      return verdicts.includes(true) ? toPages(unpackRuns(page).filter((_, index) => verdicts[index])) : [];
    };
    let index = 0;
    for (; this.#pages.length - index > PAGES_PER_STEP; shown = 0) {
      const kept = this.#pages.slice(index, index + PAGES_PER_STEP).flatMap(sift);
      this.#pages.splice(index, PAGES_PER_STEP, ...kept);
      index += kept.length;
      yield shown;
    }
    this.#pages.push(...this.#pages.splice(index).flatMap(sift));
    const open = this.#readOpen();
    const kept = open && sift(open);
    if (kept !== open) this.#refillOpen([kept!].flat().flatMap(unpackRuns));
    if (this.#last !== undefined && !keep(this.#last)) {
      this.#tally(this.#last, -1);
      this.#last = undefined;
    }
    if (this.count === 0) this.#open = undefined;
    yield shown + 1;
  }

  /** Removes the runs that begin below an offset, and returns those among them that have `flag`. */
  takeBelow(offset: number, flag: number): OffsetRun[] {
    const flagged: OffsetRun[] = [];
    const keep = (run: OffsetRun): boolean => {
      if (run.first >= offset) return true;
      this.#tally(run, -1);
      if (run.flags & flag) flagged.push(run);
      return false;
    };
    for (const page of this.#pages.splice(0, this.#pageOf(offset))) {
      if (page.flags & flag) unpackRuns(page).forEach(keep);
      else this.#tally(page, -1);
    }
    const open = this.#readOpen();
    if (this.#pages.length > 0) this.#pages.splice(0, 1, ...toPages(unpackRuns(this.#pages[0]).filter(keep)));
    else if (open !== undefined) this.#refillOpen(unpackRuns(open).filter(keep));
    if (this.#last !== undefined && !keep(this.#last)) this.#last = undefined;
    if (this.count === 0) this.#open = undefined;
    return flagged;
  }

  #pack(run: OffsetRun): void {
    const open = (this.#open ??= new RunPacker());
    open.add(run);
    this.#openPage = undefined;
    if (open.runs === RUNS_PER_PAGE) this.#closePage();
  }

  #closePage(): void {
    const page = this.#readOpen();
    if (page !== undefined) this.#pages.push(page);
    this.#refillOpen([]);
  }

  #readOpen(): RunPage | undefined {
    return (this.#openPage ??= this.#open?.runs ? this.#open.toPage() : undefined);
  }

  #refillOpen(runs: readonly OffsetRun[]): void {
    this.#open?.clear();
    this.#openPage = undefined;
    for (const run of runs) this.#pack(run);
  }

  #allPages(): RunPage[] {
    return this.#pages.concat(this.#readOpen() ?? [], this.#last === undefined ? [] : packRuns([this.#last]));
  }

  /** The full page where a run with this offset belongs, or else the number of full pages. */
  #pageOf(offset: number): number {
    const pages = this.#pages;
    return partitionPoint(0, pages.length, (each) => pages[each].end <= offset);
  }

  #find(index: number, isWanted: (run: OffsetRun) => boolean): OffsetRun | undefined {
    const page = this.#pages.at(index) ?? this.#readOpen();
    if (page !== undefined)
      for (const cursor = new RunCursor([page]); cursor.next();) if (isWanted(cursor)) return copyOf(cursor);
    return this.#last !== undefined && isWanted(this.#last) ? copyOf(this.#last) : undefined;
  }

  #tally({ bytes, count }: Pick<OffsetRun, 'bytes' | 'count'>, sign: 1 | -1): void {
    this.bytes += sign * bytes;
    this.count += sign * count;
  }
}

function toPages(runs: readonly OffsetRun[]): RunPage[] {
  if (runs.length < 2 * RUNS_PER_PAGE) return runs.length === 0 ? [] : [packRuns(runs)];
  return [packRuns(runs.slice(0, RUNS_PER_PAGE)), packRuns(runs.slice(RUNS_PER_PAGE))];
}
