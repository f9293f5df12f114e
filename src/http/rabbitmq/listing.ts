// The filtering, sorting and paging that every list has.
import type { Context } from 'hono';
import type { Clock } from '../../support/clock.ts';
import { sortPaced } from '../../support/paced-sort.ts';
import { Pacer } from '../../support/pacer.ts';
import { Pattern } from '../../support/pattern.ts';
import { HttpError } from '../errors.ts';
import { ITEM_STEPS, streamJson } from '../json-stream.ts';
import { columnsOf, valueAt } from './columns.ts';

const DEFAULT_PAGE_SIZE = 100;
const LARGEST_PAGE_SIZE = 500;

/** An item of a list, whose fields are worked out only if they are needed. */
export interface Row {
  /** By default, rows are in the order of their groups and then of their names. */
  readonly group?: string;
  readonly name: string;
  view(): object;
}

interface Page {
  readonly number: number;
  readonly size: number;
}

type Key = string | number;

/** For items that already have their fields. */
export function rowsOf(items: readonly { name?: string; vhost?: string; user?: string }[]): Row[] {
  return items.map((item) => ({ group: item.vhost, name: item.name ?? item.user ?? '', view: () => item }));
}

export async function list(
  c: Context,
  clock: Clock,
  all: Iterable<Row>,
  isPageable: boolean,
): Promise<Response> {
  const pacer = new Pacer(clock);
  const page = isPageable ? pageOf(c) : undefined;
  const filter = page && filterOf(c);
  const path = c.req.query('sort')?.split('.') ?? [''];
  const keyed: { row: Row; key: Key }[] = [];
  let total = 0;
  for (const row of all) {
    total++;
    if (filter?.test(row.name) !== false) keyed.push({ row, key: keyOf(row, path) });
    if (pacer.step((filter?.cost(row.name) ?? 0) + (isByName(path) ? 10 : ITEM_STEPS))) await pacer.pause();
  }
  const sorted = await sortPaced(
    keyed,
    (a, b) =>
      compare(a.key, b.key) ||
      compare(a.row.group ?? '', b.row.group ?? '') ||
      compare(a.row.name, b.row.name),
    pacer,
  );
  if (c.req.query('sort_reverse') === 'true') sorted.reverse();
  const columns = columnsOf(c);
  const view = ({ row }: { row: Row }): unknown => columns(row.view());
  if (page === undefined) return streamJson(c, sorted, view, pacer);

  const items = sorted.slice((page.number - 1) * page.size, page.number * page.size);
  if (items.length === 0 && page.number > 1)
    throw new HttpError(400, 'page_out_of_range', `there is no page ${page.number}`);
  return streamJson(c, items, view, pacer, {
    filtered_count: sorted.length,
    item_count: items.length,
    page: page.number,
    page_count: Math.ceil(sorted.length / page.size),
    page_size: page.size,
    total_count: total,
  });
}

function pageOf(c: Context): Page | undefined {
  const { page, page_size = DEFAULT_PAGE_SIZE } = c.req.query() as Partial<Record<string, string>>;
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

function filterOf(c: Context): { test(name: string): boolean; cost(name: string): number } {
  const wanted = c.req.query('name') ?? '';
  if (c.req.query('use_regex') !== 'true') {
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
