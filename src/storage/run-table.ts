import { partitionPoint } from '../support/search.ts';
import { TRANSIENT } from './records.ts';

/** Consecutive offsets of one log that lie in one block, among whatever else the block holds. */
export interface Run {
  readonly first: number;
  readonly count: number;
  readonly block: number;
  /** How many of the log's offsets come before these in the block. */
  readonly skip: number;
  readonly bytes: number;
  /** The flags of any of its messages. Either all of them are transient or none is. */
  readonly flags: number;
  /** When its last message arrived. */
  readonly time: number;
}

const [FIRST, COUNT, BLOCK, SKIP, BYTES, FLAGS, TIME, STRIDE] = [0, 1, 2, 3, 4, 5, 6, 7];
const PAGE_LENGTH = 128 * STRIDE;

/** A log's index: its runs in the order of their offsets, as plain numbers in small pages. */
export class RunTable {
  /** The size of all the runs together. */
  bytes = 0;
  /** How many offsets they hold. */
  count = 0;
  /** None is empty. */
  #pages: number[][] = [];

  /** Adds the newest offsets. They lengthen the last run if they can. */
  append(first: number, count: number, block: number, bytes: number, flags: number, time: number): void {
    const page = this.#pages.at(-1);
    let skip = 0;
    this.count += count;
    if (page !== undefined && page[page.length - STRIDE + BLOCK] === block) {
      const at = page.length - STRIDE;
      if (page[at + FIRST] + page[at + COUNT] === first && ((page[at + FLAGS] ^ flags) & TRANSIENT) === 0) {
        page[at + COUNT] += count;
        page[at + BYTES] += bytes;
        page[at + FLAGS] |= flags;
        page[at + TIME] = time;
        this.bytes += bytes;
        return;
      }
      skip = page[at + SKIP] + page[at + COUNT];
    }
    if (page === undefined || page.length >= PAGE_LENGTH)
      this.#pages.push([first, count, block, skip, bytes, flags, time]);
    else page.push(first, count, block, skip, bytes, flags, time);
    this.bytes += bytes;
  }

  /** Adds a run that overlaps no other. */
  insert({ first, count, block, skip, bytes, flags, time }: Run): void {
    if (this.#pages.length === 0) this.#pages.push([]);
    const [index, at] = this.#locate((page, each) => page[each + FIRST] < first);
    const page = this.#pages[index];
    page.splice(at, 0, first, count, block, skip, bytes, flags, time);
    if (page.length >= 2 * PAGE_LENGTH) this.#pages.splice(index + 1, 0, page.splice(PAGE_LENGTH));
    this.count += count;
    this.bytes += bytes;
  }

  remove(run: Run): void {
    const [index, at] = this.#locate((page, each) => page[each + FIRST] < run.first);
    const page = this.#pages[index];
    page.splice(at, STRIDE);
    if (page.length === 0) this.#pages.splice(index, 1);
    this.bytes -= run.bytes;
    this.count -= run.count;
  }

  /** The run that holds an offset, or else the next one after it. */
  atOrAfter(offset: number): Run | undefined {
    return this.#firstWhereNot((page, at) => page[at + FIRST] + page[at + COUNT] <= offset);
  }

  /** The first run with a message that arrived at `time` or later. */
  since(time: number): Run | undefined {
    return this.#firstWhereNot((page, at) => page[at + TIME] < time);
  }

  /** Shows every run to `keep`, and removes those that it does not want. Returns how many it showed. */
  retain(keep: (run: Run) => boolean): number {
    let shown = 0;
    for (const page of this.#pages) {
      let kept = 0;
      for (let at = 0; at < page.length; at += STRIDE, shown++) {
        if (!keep(runAt(page, at))) {
          this.bytes -= page[at + BYTES];
          this.count -= page[at + COUNT];
        } else if ((kept += STRIDE) <= at) page.copyWithin(kept - STRIDE, at, at + STRIDE);
      }
      page.length = kept;
    }
    this.#pages = this.#pages.filter((page) => page.length > 0);
    return shown;
  }

  *[Symbol.iterator](): Generator<Run> {
    for (const page of this.#pages) for (let at = 0; at < page.length; at += STRIDE) yield runAt(page, at);
  }

  #firstWhereNot(isBefore: (page: number[], at: number) => boolean): Run | undefined {
    if (this.#pages.length === 0) return undefined;
    const [index, at] = this.#locate(isBefore);
    const page = this.#pages[index];
    return at < page.length ? runAt(page, at) : undefined;
  }

  /** The page and the place in it of the first run that is not before, or else the end of the last page. */
  #locate(isBefore: (page: number[], at: number) => boolean): [index: number, at: number] {
    const pages = this.#pages;
    const index = partitionPoint(0, pages.length - 1, (each) =>
      isBefore(pages[each], pages[each].length - STRIDE),
    );
    const page = pages[index];
    return [index, STRIDE * partitionPoint(0, page.length / STRIDE, (each) => isBefore(page, each * STRIDE))];
  }
}

function runAt(page: number[], at: number): Run {
  return {
    first: page[at + FIRST],
    count: page[at + COUNT],
    block: page[at + BLOCK],
    skip: page[at + SKIP],
    bytes: page[at + BYTES],
    flags: page[at + FLAGS],
    time: page[at + TIME],
  };
}
