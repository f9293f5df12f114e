import type { VNode } from 'preact';
import type { ExchangeJson } from '../../../http/answers.ts';
import { path, send } from '../../api/client.ts';
import { Action } from '../../parts/action.tsx';
import { TextArea, Select, InputField, tableIn, type Values, VhostChoice } from '../../parts/form.tsx';
import { Badge, Page } from '../../parts/layout.tsx';
import { PagedTable, Search } from '../../parts/lists.tsx';
import { ExchangeLink, InVhost, Name } from '../../parts/names.tsx';
import type { Column } from '../../parts/table.tsx';
import { go, useRoute } from '../../route.ts';
import { rateColumn } from '../queues.tsx';

const TYPES = [
  'topic',
  'direct',
  'fanout',
  'headers',
  'x-consistent-hash',
  'x-modulus-hash',
  'x-local-random',
  'x-delayed-message',
];

const COLUMNS: Column<ExchangeJson>[] = [
  {
    title: 'Name',
    sort: 'name',
    cell: ({ vhost, name, internal }) => (
      <>
        <ExchangeLink vhost={vhost} name={name} />
        <InVhost of={vhost} /> {internal && <Badge>internal</Badge>}
      </>
    ),
  },
  { title: 'Type', sort: 'type', isMinor: true, cell: ({ type }) => <span class="note">{type}</span> },
  rateColumn('In', 'publish_in'),
  rateColumn('Routed', 'publish_out'),
  { title: 'Policy', isMinor: true, cell: ({ policy }) => <Name of={policy ?? ''} /> },
];

export function ExchangesPage(): VNode {
  return (
    <Page title="Exchanges" actions={[<Search label="Search exchanges" />, <AddExchange />]}>
      <PagedTable
        target={path`exchanges/${useRoute().vhost}`}
        columns={COLUMNS}
        identify={({ vhost, name }) => [vhost, name]}
        empty="You have permissions in no virtual host, so you see no exchanges."
      />
    </Page>
  );
}

function AddExchange(): VNode {
  const add = async ({ vhost, name, type, arguments: all }: Values): Promise<string> => {
    await send('PUT', path`exchanges/${vhost}/${name}`, {
      type,
      durable: true,
      arguments: tableIn(all, 'Arguments'),
    });
    go({ section: 'exchanges', vhost, name });
    return `Declared the exchange '${name}'.`;
  };
  return (
    <Action label="Add exchange" title="Add a durable exchange" run={add}>
      <InputField label="Name" name="name" required />
      <VhostChoice />
      <Select label="Type" name="type" among={TYPES} />
      <TextArea label="Arguments" name="arguments" hint='JSON, such as {"x-contract": ["order.*"]}' />
    </Action>
  );
}
