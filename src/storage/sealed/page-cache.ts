import { borrowBuffer, giveBack } from '../../support/bytes/buffer-pool.ts';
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
  readonly memory: Buffer;
  /** The fetch, and the reads that wait for it. Until they end, the page's memory cannot be reused. */
  users: number;
  /** The count of reads from which the page may give way to another page. */
  staleAt: number;
}

/** Gives exactly these bytes, or fails. The result may lie in `scratch`, which is large enough. */
type Fetch = (from: number, to: number, scratch: Buffer | undefined) => Promise<Buffer>;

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
    const { from, to, segmentSize, isSequential } = read;
    const { pageBytes, pagesAhead } = this.#sizes;
    const scratch = (read.scratch?.length ?? 0) >= to - from ? read.scratch : undefined;
    const [first, last] = [Math.floor(from / pageBytes), Math.floor((to - 1) / pageBytes)];
    this.#reads++;
    if (last - first > 1) return fetch(from, to, scratch);
    const pages: (Page | undefined)[] = [];
    const end = Math.min(last + 1 + (isSequential ? pagesAhead : 0), segmentSize / pageBytes);
    for (let number = first; number < end; number++) {
      const fetchPage = (memory: Buffer): Promise<Buffer> =>
        fetch(number * pageBytes, Math.min(segmentSize, (number + 1) * pageBytes), memory);
      const name = `${key}/${number}`;
      const page = this.#pages.get(name) ?? (isSequential ? this.#add(name, fetchPage) : undefined);
      if (page !== undefined) page.staleAt = this.#reads + READS_UNTIL_STALE;
      pages.push(page);
    }
    const passed = isSequential ? this.#pages.get(`${key}/${first - 1}`) : undefined;
    if (passed !== undefined) passed.staleAt = 0;
    const needed = pages.slice(0, 1 + last - first);
    if (!needed.every((page) => page !== undefined)) return fetch(from, to, scratch);
    const bytes = (scratch ?? Buffer.allocUnsafeSlow(to - from)).subarray(0, to - from);
    return copyFrom(needed, from - first * pageBytes, bytes);
  }

  forget(key: string): void {
    for (const name of this.#pages.keys()) if (name.startsWith(`${key}/`)) this.#pages.delete(name);
  }

  #add(name: string, fetch: (memory: Buffer) => Promise<Buffer>): Page | undefined {
    const pages = this.#pages;
    const { pageBytes, budgetBytes } = this.#sizes;
    for (const [each, { staleAt, users, memory }] of pages)
      if (staleAt <= this.#reads && users === 0 && pages.delete(each)) giveBack(memory);
    if (pages.size >= budgetBytes / pageBytes) return undefined;
    const memory = borrowBuffer(pageBytes);
    const page = { bytes: fetch(memory), memory, users: 1, staleAt: Infinity };
    pages.set(name, page);
    page.bytes.then(
      () => page.users--,
      () => pages.get(name) === page && pages.delete(name),
    );
    return page;
  }
}

/** Fills `target` from neighbouring pages, beginning at `at` in the first. */
async function copyFrom(pages: readonly Page[], at: number, target: Buffer): Promise<Buffer> {
  for (const page of pages) page.users++;
  try {
    const [head, tail] = await Promise.all(pages.map(({ bytes }) => bytes));
    const copied = head.copy(target, 0, at);
    if (pages.length > 1) tail.copy(target, copied);
    return target;
  } finally {
    for (const page of pages) page.users--;
  }
}
