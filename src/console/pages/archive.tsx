import type { VNode } from 'preact';
import type { ArchiveJson } from '../../http/answers.ts';
import { SLOW_MS, useGet } from '../api/use-load.ts';
import { bytes, countOf, visible } from '../format.ts';
import { Badge, Card, Loaded } from '../parts/layout.tsx';
import { Name } from '../parts/names.tsx';
import { type Column, Quantity, Table } from '../parts/table.tsx';

const COLUMNS: Column<ArchiveJson>[] = [
  {
    title: 'Node',
    cell: ({ node, isUp, faults, damagedObjects: damaged }) => (
      <>
        <Name of={node} />{' '}
        {isUp === undefined ? (
          <Badge>not tried yet</Badge>
        ) : (
          <Badge tone={isUp ? 'good' : 'bad'}>{isUp ? 'reachable' : 'failing'}</Badge>
        )}{' '}
        {damaged > 0 && <Badge tone="bad">{countOf(damaged, 'damaged object')}</Badge>}
        {faults.map((fault) => (
          <p class="note">{visible(fault)}</p>
        ))}
      </>
    ),
  },
  { title: 'Archived', isNumber: true, cell: (row) => <Quantity of={row.archivedBytes} as={bytes} /> },
  { title: 'To upload', isNumber: true, cell: (row) => <Quantity of={row.waitingBytes} as={bytes} /> },
];

/** Shows nothing if no node has an archive. */
export function ArchiveCard(): VNode | null {
  const load = useGet<ArchiveJson[]>('keyway/archive', SLOW_MS);
  const url = load.data?.at(0)?.url;
  if (url === undefined) return null;
  return (
    <Card title="Archive" note={visible(url)}>
      <Loaded load={load}>
        {(rows) => <Table columns={COLUMNS} rows={rows} identify={({ node }) => node} empty="" />}
      </Loaded>
    </Card>
  );
}
