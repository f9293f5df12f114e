// The filtering, sorting and paging that every list has.
import type { Context } from 'hono';
import { sortPaced } from '../../support/paced-sort.ts';
import type { Pacer } from '../../support/pacer.ts';
import { Pattern } from '../../support/pattern.ts';
import { HttpError } from '../errors.ts';
import { ITEM_STEPS, streamJson } from '../json-stream.ts';
import { columnsOf, valueAt } from './columns.ts';

const DEFAULT_PAGE_SIZE = 100;
const LARGEST_PAGE_SIZE = 500;

/** An item of a list, whose fields are worked out only if they are needed. */
export interface Row {
  /** By default, rows are in the order of their groups and then of their names. */
  readonly group?: string | undefined;
  readonly name: string;
  view(): object;
}

interface Page {
  readonly number: number;
  readonly size: number;
}

interface Filter {
  test(name: string): boolean;
  cost(name: string): number;
}

type Key = string | number;

/** For items that already have their fields. */
export function rowsOf(items: readonly { name?: string; vhost?: string; user?: string }[]): Row[] {
  return items.map((item) => ({ group: item.vhost, name: item.name ?? item.user ?? '', view: () => item }));
}

/** A request's parameters. */
export type Query = Partial<Record<string, string>>;

export interface Keyed {
  readonly key: Key;
  readonly row: Row;
}

interface Chosen {
  /** How many rows there are, and how many of them pass the filter. */
  readonly total: number;
  readonly filtered: number;
  /** It may stop after the page. */
  readonly sorted: readonly Keyed[];
}

export class Listing {
  readonly columns: (value: object) => unknown;
  readonly #query: Query;
  readonly #page: Page | undefined;
  readonly #filter: Filter | undefined;
  readonly #pacer: Pacer;

  constructor(query: Query, isPageable: boolean, pacer: Pacer) {
    this.columns = columnsOf(query.columns);
    this.#query = query;
    this.#page = isPageable ? pageOf(query) : undefined;
    this.#filter = this.#page && filterOf(query);
    this.#pacer = pacer;
  }

  /** How many rows come before the end of the page. */
  get end(): number {
    return this.#page === undefined ? Infinity : this.#page.number * this.#page.size;
  }

  async choose(all: Iterable<Row>): Promise<Chosen> {
    const [filter, pacer] = [this.#filter, this.#pacer];
    const path = this.#query.sort?.split('.') ?? [''];
    const keyed: Keyed[] = [];
    let total = 0;
    for (const row of all) {
      total++;
      if (filter?.test(row.name) !== false) keyed.push({ row, key: keyOf(row, path) });
      if (pacer.step((filter?.cost(row.name) ?? 0) + (isByName(path) ? 10 : ITEM_STEPS))) await pacer.pause();
    }
    return { total, filtered: keyed.length, sorted: await this.sort(keyed) };
  }

  async sort(keyed: Keyed[]): Promise<Keyed[]> {
    const sorted = await sortPaced(
      keyed,
      (a, b) =>
        compare(a.key, b.key) ||
        compare(a.row.group ?? '', b.row.group ?? '') ||
        compare(a.row.name, b.row.name),
      this.#pacer,
    );
    return this.#query.sort_reverse === 'true' ? sorted.reverse() : sorted;
  }

  answer(c: Context, { total, filtered, sorted }: Chosen): Response {
    const page = this.#page;
    const view = ({ row }: Keyed): unknown => this.columns(row.view());
    if (page === undefined) return streamJson(c, sorted, view, this.#pacer);

    const items = sorted.slice(this.end - page.size, this.end);
    if (items.length === 0 && page.number > 1)
      throw new HttpError(400, 'page_out_of_range', `there is no page ${page.number}`);
    return streamJson(c, items, view, this.#pacer, {
      filtered_count: filtered,
      item_count: items.length,
      page: page.number,
      page_count: Math.ceil(filtered / page.size),
      page_size: page.size,
      total_count: total,
    });
  }
}

function pageOf({ page, page_size = String(DEFAULT_PAGE_SIZE) }: Query): Page | undefined {
  if (page === undefined) return undefined;
  const [number, size] = [Number(page), Number(page_size)];
  if ([number, size].every((each) => Number.isSafeInteger(each) && each > 0) && size <= LARGEST_PAGE_SIZE)
    return { number, size };
  throw new HttpError(
    400,
    'invalid_pagination_parameters',
    `page counts from 1, and page_size is from 1 to ${LARGEST_PAGE_SIZE}`,
  );
}

function filterOf({ name: wanted = '', use_regex }: Query): Filter {
  if (use_regex !== 'true') {
    const part = wanted.toLowerCase();
    return { test: (name) => name.toLowerCase().includes(part), cost: () => 1 };
  }
  const pattern = new Pattern(`(?i)${wanted.replace(/^\(\?i\)/, '')}`);
  return { test: (name) => pattern.test(name), cost: (name) => name.length * pattern.size };
}

function isByName(path: readonly string[]): boolean {
  return path[0] === '' || path[0] === 'name';
}

/** What has no such field comes first. */
function keyOf(row: Row, path: readonly string[]): Key {
  if (isByName(path)) return path[0] === '' ? '' : row.name;
  const value = valueAt(row.view(), path) ?? -Infinity;
  return typeof value === 'string' || typeof value === 'number' ? value : JSON.stringify(value);
}

function compare(a: Key, b: Key): number {
  if (typeof a !== typeof b) return typeof a === 'number' ? -1 : 1;
  return a < b ? -1 : Number(a > b);
}
