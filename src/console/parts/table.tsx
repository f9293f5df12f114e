import type { ComponentChildren, VNode } from 'preact';
import { useState } from 'preact/hooks';
import { bytes, count, percent } from '../format.ts';
import { Empty, PercentBar, type Tone } from './layout.tsx';

/** On a phone, a table with more columns shows each row as a block, so that no column is hidden. */
const MOST_PHONE_COLUMNS = 3;

export interface Column<Row> {
  /** A column of buttons has no title. */
  readonly title?: string;
  readonly cell: (row: Row) => ComponentChildren;
  readonly isNumber?: boolean;
  /** The API's field by which this column is sorted. */
  readonly sort?: string;
}

export interface SortOrder {
  readonly sort: string;
  readonly isReversed: boolean;
  readonly onChange: (sort: string, isReversed: boolean) => void;
}

export interface TableProps<Row> {
  readonly columns: readonly Column<Row>[];
  readonly rows: readonly Row[];
  /** A row's unique key, so that an open dialog stays with its row when the list changes. */
  readonly identify: (row: Row) => unknown;
  readonly empty: ComponentChildren;
  /** How many rows are drawn until more are asked for. */
  readonly most?: number;
  readonly order?: SortOrder;
}

export function Table<Row>({ columns, rows, identify, empty, most = 50, order }: TableProps<Row>): VNode {
  const [shown, setShown] = useState(most);
  if (rows.length === 0) return <Empty>{empty}</Empty>;
  return (
    <div class={columns.length > MOST_PHONE_COLUMNS ? 'table stacked' : 'table'}>
      <table>
        <thead>
          <tr>
            {columns.map((column) => (
              <Heading column={column} order={order} />
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, shown).map((row) => (
            <tr key={JSON.stringify(identify(row))}>
              {columns.map((column) => (
                <td class={classOf(column)} data-title={column.title}>
                  {column.cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > shown && (
        <footer class="pager">
          {count(shown)} of {count(rows.length)}
          <button type="button" class="small" onClick={() => setShown(shown + 100)}>
            Show more
          </button>
        </footer>
      )}
    </div>
  );
}

function Heading<Row>({ column, order }: { column: Column<Row>; order?: SortOrder }): VNode {
  const { title = <span class="unseen">Actions</span>, sort, isNumber = false } = column;
  if (order === undefined || sort === undefined) return <th class={classOf(column)}>{title}</th>;
  const isSorted = sort === order.sort;
  const direction = order.isReversed ? 'descending' : 'ascending';
  return (
    <th class={classOf(column)} aria-sort={isSorted ? direction : undefined}>
      <button onClick={() => order.onChange(sort, isSorted ? !order.isReversed : isNumber)}>{title}</button>
    </th>
  );
}

function classOf<Row>({ title, isNumber }: Column<Row>): string {
  return [isNumber && 'number', title === undefined && 'buttons'].filter(Boolean).join(' ');
}

/** Dims a zero, so that the other numbers stand out. */
export function Quantity({ of, as = count }: { of?: number; as?: (value: number) => string }): VNode {
  if (of === undefined) return <span class="zero">unknown</span>;
  return <span class={of === 0 ? 'zero' : undefined}>{as(of)}</span>;
}

export const SHARE_COLUMN: Column<{ percent: number }> = {
  title: 'Share',
  isNumber: true,
  cell: (row) => [percent(row.percent), <PercentBar percent={row.percent} />],
};

type UsageProps = { used?: number; limit?: number; tone?: Tone };

/** Bytes in use, with a bar for their share of the limit. */
export function Usage({ used, limit = 1, tone }: UsageProps): VNode | null {
  if (used === undefined) return null;
  return (
    <span title={`Of ${bytes(limit)}`}>
      {bytes(used)}
      <PercentBar percent={(100 * used) / limit} tone={tone} />
    </span>
  );
}
