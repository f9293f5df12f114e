import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { ExchangeJson } from '../../../http/answers.ts';
import { create, path } from '../../api/client.ts';
import { Action } from '../../parts/action.tsx';
import { type ArgumentField, ArgumentFields, argumentsIn } from '../../parts/argument-fields.tsx';
import { Checkbox, Select, InputField, type Values, VhostChoice } from '../../parts/form.tsx';
import { Badge, Page } from '../../parts/layout.tsx';
import { PagedTable, Search } from '../../parts/lists.tsx';
import { ExchangeLink, InVhost, Name } from '../../parts/names.tsx';
import { OutOfSight } from '../../parts/sight.tsx';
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
];
const DELAYED = 'x-delayed-message';

const FIELDS: readonly ArgumentField[] = [
  { name: 'x-delayed-type', label: 'Type after the delay', kind: TYPES, types: [DELAYED] },
  { name: 'hash-header', label: 'Header to hash', kind: 'text', types: ['x-consistent-hash'] },
  { name: 'alternate-exchange', label: 'Alternate exchange', kind: 'text' },
  { name: 'x-hold-unroutable', label: 'Hold what reaches no queue', kind: 'flag' },
  { name: 'x-contract', label: 'Legal keys, a pattern per line', kind: 'lines' },
  { name: 'x-contract-mode', label: 'On other keys', kind: ['observe', 'enforce'] },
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
  { title: 'Type', sort: 'type', cell: ({ type }) => <span class="note">{type}</span> },
  rateColumn('In', 'publish_in'),
  rateColumn('Routed', 'publish_out'),
  { title: 'Policy', cell: ({ policy }) => policy && <Name of={policy} /> },
];

export function ExchangesPage(): VNode {
  return (
    <Page title="Exchanges" actions={[<Search label="Search exchanges" />, <AddExchange />]}>
      <OutOfSight need="lists" />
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
  const add = async (values: Values): Promise<string> => {
    const { vhost, name, type, internal } = values;
    const body = { type, durable: true, internal: Boolean(internal), arguments: argumentsIn(values, FIELDS) };
    await create('an exchange', path`exchanges/${vhost}/${name}`, body);
    go({ section: 'exchanges', vhost, name });
    return `Declared the exchange '${name}'.`;
  };
  return (
    <Action label="Add exchange" title="Add a durable exchange" run={add}>
      <Fields />
    </Action>
  );
}

function Fields(): VNode {
  const [type, setType] = useState(TYPES[0]);
  return (
    <>
      <InputField label="Name" name="name" required />
      <VhostChoice />
      <Select label="Type" name="type" among={[...TYPES, DELAYED]} onChange={setType} />
      <Checkbox label="Internal: only other exchanges can send to it" name="internal" />
      <ArgumentFields of={FIELDS} type={type} />
    </>
  );
}
