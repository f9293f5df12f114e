import type { SegmentRead } from './segment-store.ts';

/** A page that this many reads have passed over has lost its reader. */
const READS_UNTIL_STALE = 1024;

interface PageCacheSizes {
  readonly pageBytes: number;
  readonly budgetBytes: number;
  readonly pagesAhead: number;
}

interface Page {
  readonly bytes: Promise<Buffer>;
  /** The count of reads from which the page may give way to another page. */
  staleAt: number;
}

/** Gives exactly these bytes, or fails. */
type Fetch = (from: number, to: number) => Promise<Buffer>;

/**
 * Reads ahead in segments that lie across a network, where a round trip costs more than a megabyte does. A sequential
 * read fetches whole pages, and any other read only what it asks for. No page is evicted before its reader has passed
 * it: readers that the budget has no room for go without read-ahead, so that nothing is fetched in vain.
 */
export class PageCache {
  readonly #sizes: PageCacheSizes;
  /** The oldest first. */
  readonly #pages = new Map<string, Page>();
  #reads = 0;

  constructor(sizes: PageCacheSizes) {
    this.#sizes = sizes;
  }

  async read(key: string, read: SegmentRead, fetch: Fetch): Promise<Buffer> {
    const { from, to, segmentSize, isSequential, scratch } = read;
    const { pageBytes, pagesAhead } = this.#sizes;
    const [first, last] = [Math.floor(from / pageBytes), Math.floor((to - 1) / pageBytes)];
    this.#reads++;
    if (last - first > 1) return fetch(from, to);
    const pages: (Page | undefined)[] = [];
    const end = Math.min(last + 1 + (isSequential ? pagesAhead : 0), segmentSize / pageBytes);
    for (let number = first; number < end; number++) {
      const fetchPage = (): Promise<Buffer> =>
        fetch(number * pageBytes, Math.min(segmentSize, (number + 1) * pageBytes));
      const name = `${key}/${number}`;
      const page = this.#pages.get(name) ?? (isSequential ? this.#add(name, fetchPage) : undefined);
      if (page !== undefined) page.staleAt = this.#reads + READS_UNTIL_STALE;
      pages.push(page);
    }
    const passed = isSequential ? this.#pages.get(`${key}/${first - 1}`) : undefined;
    if (passed !== undefined) passed.staleAt = 0;
    const needed = pages.slice(0, 1 + last - first);
    if (needed.includes(undefined)) return fetch(from, to);
    const [head, tail] = await Promise.all(needed.map((page) => page!.bytes));
    // A view into a page would keep the whole page in memory.
    const bytes =
      scratch !== undefined && scratch.length >= to - from ? scratch : Buffer.allocUnsafeSlow(to - from);
    const copied = head.subarray(from - first * pageBytes, to - first * pageBytes).copy(bytes);
    if (last > first) tail.copy(bytes, copied, 0, to - last * pageBytes);
    return bytes.subarray(0, to - from);
  }

  forget(key: string): void {
    for (const name of this.#pages.keys()) if (name.startsWith(`${key}/`)) this.#pages.delete(name);
  }

  #add(name: string, fetch: () => Promise<Buffer>): Page | undefined {
    const pages = this.#pages;
    if (pages.size >= this.#sizes.budgetBytes / this.#sizes.pageBytes) {
      const [stale] = [...pages].find(([, { staleAt }]) => staleAt <= this.#reads) ?? [];
      if (stale === undefined) return undefined;
      pages.delete(stale);
    }
    const page = { bytes: fetch(), staleAt: Infinity };
    pages.set(name, page);
    page.bytes.catch(() => pages.get(name) === page && pages.delete(name));
    return page;
  }
}
