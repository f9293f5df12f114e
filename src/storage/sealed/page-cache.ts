import { LRUCache } from 'lru-cache';
import type { SegmentRead } from './segment-store.ts';

interface PageCacheSizes {
  readonly pageBytes: number;
  readonly budgetBytes: number;
  readonly pagesAhead: number;
}

type Fetch = (from: number, to: number) => Promise<Buffer>;

/**
 * Reads ahead in segments that lie across a network, where a round trip costs more than a megabyte does. A sequential
 * read fetches whole pages, and any other read only what it asks for.
 */
export class PageCache {
  readonly #sizes: PageCacheSizes;
  readonly #pages: LRUCache<string, Promise<Buffer>>;
  #fetching = 0;

  constructor(sizes: PageCacheSizes) {
    this.#sizes = sizes;
    this.#pages = new LRUCache({ max: Math.ceil(sizes.budgetBytes / sizes.pageBytes) });
  }

  async read(key: string, read: SegmentRead, fetch: Fetch): Promise<Buffer> {
    const { from, to, segmentSize, isSequential, scratch } = read;
    const { pageBytes, pagesAhead } = this.#sizes;
    const [first, last] = [Math.floor(from / pageBytes), Math.floor((to - 1) / pageBytes)];
    const isCached = this.#pages.has(`${key}/${first}`) && this.#pages.has(`${key}/${last}`);
    if (last - first > 1 || !(isCached || (isSequential && this.#hasRoom()))) return fetch(from, to);
    const pageAt = (page: number): Promise<Buffer> =>
      this.#page(`${key}/${page}`, () =>
        fetch(page * pageBytes, Math.min(segmentSize, (page + 1) * pageBytes)),
      );
    const needed = Promise.all(first === last ? [pageAt(first)] : [pageAt(first), pageAt(last)]);
    const end = isSequential ? Math.min(last + 1 + pagesAhead, segmentSize / pageBytes) : 0;
    for (let page = last + 1; page < end && this.#hasRoom(); page++) void pageAt(page);
    const [head, tail] = await needed;
    // A view into a page would keep the whole page in memory.
    const bytes =
      scratch !== undefined && scratch.length >= to - from ? scratch : Buffer.allocUnsafeSlow(to - from);
    const copied = head.copy(
      bytes,
      0,
      from - first * pageBytes,
      Math.min(head.length, to - first * pageBytes),
    );
    return bytes.subarray(0, copied + (tail?.copy(bytes, copied, 0, to - last * pageBytes) ?? 0));
  }

  forget(key: string): void {
    for (const each of Array.from(this.#pages.keys()))
      if (each.startsWith(`${key}/`)) this.#pages.delete(each);
  }

  /** With too many readers, pages would be evicted before they are read. */
  #hasRoom(): boolean {
    return this.#fetching < this.#pages.max / 2;
  }

  #page(key: string, fetch: () => Promise<Buffer>): Promise<Buffer> {
    let page = this.#pages.get(key);
    if (page !== undefined) return page;
    this.#pages.set(key, (page = fetch()));
    this.#fetching++;
    void page.catch(() => this.#pages.delete(key)).finally(() => this.#fetching--);
    return page;
  }
}
