import type { VNode } from 'preact';
import type { SubscriberJson, SubscriptionJson } from '../../http/answers.ts';
import { count, duration, percent } from '../format.ts';
import { Badge, PercentBar } from '../parts/layout.tsx';
import { Key, Name } from '../parts/names.tsx';
import { type Column, Table } from '../parts/table.tsx';
import { CloseConnection } from './connections.tsx';

/** A key that has been unacked for less than this is not shown as slow. */
const NOTABLE_SECONDS = 5;

const COLUMNS: Column<SubscriberJson>[] = [
  {
    title: 'Consumer',
    cell: ({ name, isActive }) => [<Name of={name} />, ' ', !isActive && <Badge>inactive</Badge>],
  },
  {
    title: 'Unacked',
    isNumber: true,
    cell: ({ unacked, prefetch }) => [
      count(unacked),
      prefetch > 0 && <span class="note"> of {count(prefetch)}</span>,
    ],
  },
];

const KEY_COLUMNS: Column<SubscriberJson>[] = [
  {
    title: 'Key share',
    isNumber: true,
    cell: ({ keyPercent = 0, stalestKey }) => [
      percent(keyPercent),
      <PercentBar percent={keyPercent} tone={stalestKey?.isStuck ? 'bad' : undefined} />,
    ],
  },
  {
    title: 'Slow key',
    cell: ({ stalestKey: held }) =>
      held === undefined || held.seconds < NOTABLE_SECONDS ? (
        <span class="zero">none</span>
      ) : (
        <>
          <Key of={held.key} /> for {duration(held.seconds)} {held.isStuck && <Badge tone="bad">stuck</Badge>}
        </>
      ),
  },
  {
    cell: ({ stalestKey: held }) =>
      held?.connection !== undefined && <CloseConnection name={held.connection} label="Disconnect" />,
  },
];

export function Consumers({ consumers, dispatch }: SubscriptionJson): VNode {
  const isStuck = ({ stalestKey }: SubscriberJson): number => Number(stalestKey?.isStuck ?? false);
  // Consumers on different channels may share a name, so the index tells their rows apart.
  const rows = consumers
    .map((consumer, index) => ({ ...consumer, index }))
    .sort((a, b) => isStuck(b) - isStuck(a));
  return (
    <Table<SubscriberJson & { index: number }>
      columns={dispatch === 'key-shared' ? [COLUMNS[0], COLUMNS[1], ...KEY_COLUMNS] : COLUMNS}
      rows={rows}
      most={10}
      identify={({ name, index, stalestKey }) => [name, index, stalestKey?.connection]}
      empty="Nobody is consuming."
    />
  );
}
