import type { ByteReader } from '../bytes/byte-reader.ts';
import type { ByteWriter } from '../bytes/byte-writer.ts';
import { partitionPoint } from './search.ts';

/** Stands for "no offset", and sorts after every real offset. */
export const NONE = Infinity;

const WORDS = 32;
const PAGE_SIZE = WORDS * 32;

class Page {
  readonly base: number;
  readonly words: number[];
  size: number;

  constructor(base: number, words = new Array<number>(WORDS).fill(0), size = 0) {
    this.base = base;
    this.words = words;
    this.size = size;
  }

  clone(): Page {
    return new Page(this.base, this.words.slice(), this.size);
  }
}

/** An ordered set of offsets, as a sparse bitmap: a few bits each, in whatever order they come and go. */
export class OffsetSet {
  size = 0;
  /** Sorted by base. No page is empty. */
  #pages: Page[] = [];
  #recent: Page | undefined;
  /** No member is lower than this. */
  #lowest = 0;

  static readFrom(reader: ByteReader): OffsetSet {
    const set = new OffsetSet();
    for (let pages = reader.varint(); pages > 0; pages--) {
      const page = new Page(reader.varint());
      page.size = reader.varint();
      for (let i = 0; i < WORDS; i++) page.words[i] = page.size === PAGE_SIZE ? -1 : reader.u32() | 0;
      set.#pages.push(page);
      set.size += page.size;
    }
    return set;
  }

  writeTo(writer: ByteWriter): void {
    writer.varint(this.#pages.length);
    for (const page of this.#pages) {
      writer.varint(page.base).varint(page.size);
      if (page.size < PAGE_SIZE) for (const word of page.words) writer.u32(word);
    }
  }

  clone(): OffsetSet {
    const copy = new OffsetSet();
    copy.size = this.size;
    copy.#pages = this.#pages.map((page) => page.clone());
    return copy;
  }

  has(offset: number): boolean {
    const page = this.size === 0 ? undefined : this.#find(offset);
    return page !== undefined && (page.words[wordOf(offset)] & (1 << offset)) !== 0;
  }

  add(offset: number): void {
    const page = this.#find(offset) ?? this.#insert(offset);
    const word = wordOf(offset);
    if ((page.words[word] & (1 << offset)) !== 0) return;
    page.words[word] |= 1 << offset;
    page.size++;
    this.size++;
    if (offset < this.#lowest) this.#lowest = offset;
  }

  delete(offset: number): boolean {
    const page = this.size === 0 ? undefined : this.#find(offset);
    const word = wordOf(offset);
    if (page === undefined || (page.words[word] & (1 << offset)) === 0) return false;
    page.words[word] &= ~(1 << offset);
    this.size--;
    if (--page.size === 0) {
      this.#pages.splice(this.#indexOf(offset), 1);
      this.#recent = undefined;
    }
    return true;
  }

  /** Ranges are half-open, here and everywhere. */
  addRange(from: number, to: number): void {
    if (from < this.#lowest) this.#lowest = from;
    for (let at = from; at < to; at = baseOf(at) + PAGE_SIZE) {
      const page = this.#find(at) ?? this.#insert(at);
      eachWord(page, at, to, (word, mask) => {
        const added = countBits(mask & ~page.words[word]);
        page.words[word] |= mask;
        page.size += added;
        this.size += added;
      });
    }
  }

  /** Returns how many members it removed. */
  deleteRange(from: number, to: number): number {
    const before = this.size;
    const pages = this.#pages;
    const first = this.#indexOf(from);
    let kept = first;
    let index = first;
    for (; index < pages.length && pages[index].base < to; index++) {
      const page = pages[index];
      eachWord(page, from, to, (word, mask) => {
        const removed = countBits(mask & page.words[word]);
        page.words[word] &= ~mask;
        page.size -= removed;
        this.size -= removed;
      });
      if (page.size > 0) pages[kept++] = page;
    }
    pages.splice(kept, index - kept);
    this.#recent = undefined;
    return before - this.size;
  }

  /** Adds the other set's members from `from` on. */
  addAll(other: OffsetSet, from = 0): void {
    for (const added of other.#pages.slice(other.#indexOf(from))) {
      const { base, words, size } = added;
      if (base >= from && base > (this.#pages.at(-1)?.base ?? -1)) {
        this.#pages.push(added.clone());
        this.size += size;
        continue;
      }
      const page = this.#find(base) ?? this.#insert(base);
      eachWord(page, from, Infinity, (word, mask) => (page.words[word] |= words[word] & mask));
      this.#recount(page);
    }
    this.#lowest = 0;
    this.#dropEmptyPages();
  }

  /** Takes time by the size of the other set, however large this set is. */
  deleteAll(other: OffsetSet): void {
    let hasEmptyPage = false;
    for (const { base, words } of other.#pages) {
      const page = this.#find(base);
      if (page === undefined) continue;
      for (let word = 0; word < WORDS; word++) page.words[word] &= ~words[word];
      this.#recount(page);
      hasEmptyPage ||= page.size === 0;
    }
    if (hasEmptyPage) this.#dropEmptyPages();
  }

  /** Removes the members below `below` that the other set lacks. */
  keepOnly(other: OffsetSet, below: number): void {
    for (const page of this.#pages) {
      if (page.base >= below) break;
      const kept = other.#find(page.base)?.words;
      if (kept !== undefined && page.words.every((bits, word) => (bits & ~kept[word]) === 0)) continue;
      eachWord(page, 0, below, (word, mask) => (page.words[word] &= (kept?.[word] ?? 0) | ~mask));
      this.#recount(page);
    }
    this.#dropEmptyPages();
  }

  countRange(from: number, to: number): number {
    const pages = this.#pages;
    let count = 0;
    for (let index = this.#indexOf(from); index < pages.length && pages[index].base < to; index++) {
      const page = pages[index];
      if (from <= page.base && page.base + PAGE_SIZE <= to) count += page.size;
      else eachWord(page, from, to, (word, mask) => (count += countBits(mask & page.words[word])));
    }
    return count;
  }

  first(): number {
    if (this.size === 0) return NONE;
    return (this.#lowest = firstInPage(this.#pages[0], this.#lowest));
  }

  /** The lowest member that is not below `from`, or `NONE`. */
  next(from: number): number {
    if (this.#recent?.base === baseOf(from) && this.has(from)) return from;
    for (let index = this.#indexOf(from); index < this.#pages.length; index++) {
      const found = firstInPage(this.#pages[index], from);
      if (found !== NONE) return found;
    }
    return NONE;
  }

  /** The highest member below `before`, or -1. */
  previous(before: number): number {
    for (let index = Math.min(this.#indexOf(before), this.#pages.length - 1); index >= 0; index--) {
      const page = this.#pages[index];
      let found = -1;
      eachWord(page, 0, before, (word, mask) => {
        const bits = page.words[word] & mask;
        if (bits !== 0) found = page.base + word * 32 + 31 - Math.clz32(bits);
      });
      if (found >= 0) return found;
    }
    return -1;
  }

  *[Symbol.iterator](): Generator<number> {
    for (let offset = this.first(); offset !== NONE; offset = this.next(offset + 1)) yield offset;
  }

  /** The members as ranges, in order. A range that crosses from one page into the next comes as two. */
  *ranges(): Generator<[from: number, to: number]> {
    for (let from = this.first(); from !== NONE;) {
      const page = this.#find(from)!;
      let to = page.size === PAGE_SIZE ? page.base + PAGE_SIZE : from + 1;
      while (to < page.base + PAGE_SIZE && this.has(to)) to++;
      yield [from, to];
      from = this.next(to);
    }
  }

  #indexOf(offset: number): number {
    const pages = this.#pages;
    return partitionPoint(0, pages.length, (index) => pages[index].base + PAGE_SIZE <= offset);
  }

  #find(offset: number): Page | undefined {
    const base = baseOf(offset);
    if (this.#recent?.base === base) return this.#recent;
    const page = this.#pages.at(this.#indexOf(offset));
    return page?.base === base ? (this.#recent = page) : undefined;
  }

  #recount(page: Page): void {
    this.size -= page.size;
    page.size = page.words.reduce((count, word) => count + countBits(word), 0);
    this.size += page.size;
  }

  #dropEmptyPages(): void {
    this.#pages = this.#pages.filter(({ size }) => size > 0);
    this.#recent = undefined;
  }

  #insert(offset: number): Page {
    const page = new Page(baseOf(offset));
    this.#pages.splice(this.#indexOf(offset), 0, page);
    return (this.#recent = page);
  }
}

// Bit operators keep the low 32 bits of an offset, which is all that these functions need.

function baseOf(offset: number): number {
  return offset - (offset & (PAGE_SIZE - 1));
}

function wordOf(offset: number): number {
  return (offset >>> 5) & (WORDS - 1);
}

function firstInPage(page: Page, from: number): number {
  const start = Math.max(0, from - page.base);
  for (let word = start >>> 5, mask = -1 << start; word < WORDS; word++, mask = -1) {
    const bits = page.words[word] & mask;
    if (bits !== 0) return page.base + word * 32 + 31 - Math.clz32(bits & -bits);
  }
  return NONE;
}

/** Visits the page's words that overlap a range, each with a mask of the bits inside it. */
function eachWord(page: Page, from: number, to: number, visit: (word: number, mask: number) => void): void {
  const end = Math.min(PAGE_SIZE, to - page.base);
  for (let bit = Math.max(0, from - page.base); bit < end; bit = (bit | 31) + 1) {
    const last = Math.min(end - 1, bit | 31);
    visit(bit >>> 5, (-1 << bit) & (-1 >>> (31 - (last & 31))));
  }
}

function countBits(word: number): number {
  const pairs = word - ((word >>> 1) & 0x55555555);
  const nibbles = (pairs & 0x33333333) + ((pairs >>> 2) & 0x33333333);
  return Math.imul((nibbles + (nibbles >>> 4)) & 0x0f0f0f0f, 0x01010101) >>> 24;
}
