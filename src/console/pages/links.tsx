// Shovels and federation links.
import type { VNode } from 'preact';
import type { FederationJson, LinkJson, ShovelJson } from '../../http/answers.ts';
import { useRole } from '../api/account.ts';
import { path, send, sendDelete } from '../api/client.ts';
import { useGet } from '../api/use-load.ts';
import { moment, rate, visible } from '../format.ts';
import { Action } from '../parts/action.tsx';
import { TextArea, InputField, tableIn, type Values, VhostChoice } from '../parts/form.tsx';
import { Badge, Card, Page } from '../parts/layout.tsx';
import { LoadedTable, Search } from '../parts/lists.tsx';
import { InVhost, Name } from '../parts/names.tsx';
import { Quantity, type Column } from '../parts/table.tsx';
import { useRoute } from '../route.ts';

function End({ uri, ...names }: Partial<Record<'address' | 'queue' | 'exchange' | 'uri', string>>): VNode {
  const kind = (['address', 'queue'] as const).find((each) => names[each] !== undefined) ?? 'exchange';
  return (
    <>
      <Name of={names[kind] ?? ''} />
      <p class="note">{visible([kind, uri].filter(Boolean).join(' at '))}</p>
    </>
  );
}

function State(link: LinkJson & { trouble?: string }): VNode {
  const { state, trouble, last_error: last, last_error_at: time } = link;
  return (
    <>
      <Badge tone={trouble ? 'bad' : state === 'running' ? 'good' : 'warn'}>{state}</Badge>
      {trouble && <p>{visible(trouble)}</p>}
      {!trouble && last && time && (
        <p class="note">
          Last failed at {moment(Date.parse(time))}: {visible(last)}
        </p>
      )}
    </>
  );
}

const FIGURES: Column<LinkJson>[] = [
  { title: 'Rate', isNumber: true, isMinor: true, cell: (link) => <Quantity of={link.rate} as={rate} /> },
  {
    title: 'Backlog',
    isNumber: true,
    isMinor: true,
    cell: ({ backlog }) => <Quantity of={backlog ?? undefined} />,
  },
];

const SHOVEL_COLUMNS: Column<ShovelJson>[] = [
  { title: 'Name', cell: ({ name, vhost }) => [<Name of={name} />, <InVhost of={vhost} />] },
  {
    title: 'From',
    isMinor: true,
    cell: (link) => (
      <End
        address={link.src_address}
        queue={link.src_queue}
        exchange={link.src_exchange}
        uri={link.src_uri}
      />
    ),
  },
  {
    title: 'To',
    isMinor: true,
    cell: (link) => (
      <End
        address={link.dest_address}
        queue={link.dest_queue}
        exchange={link.dest_exchange}
        uri={link.dest_uri}
      />
    ),
  },
  { title: 'State', cell: (link) => <State {...link} trouble={link.reason} /> },
  ...FIGURES,
  {
    cell: (link) => [
      <Restart target={path`shovels/vhost/${link.vhost}/${link.name}/restart`} />,
      <DeleteShovel {...link} />,
    ],
  },
];

const FEDERATION_COLUMNS: Column<FederationJson>[] = [
  { title: 'Upstream', cell: ({ upstream, vhost }) => [<Name of={upstream} />, <InVhost of={vhost} />] },
  {
    title: 'From',
    isMinor: true,
    cell: (link) => <End queue={link.upstream_queue} exchange={link.upstream_exchange} uri={link.uri} />,
  },
  { title: 'To', isMinor: true, cell: ({ queue, exchange }) => <End queue={queue} exchange={exchange} /> },
  { title: 'State', cell: (link) => <State {...link} trouble={link.error} /> },
  ...FIGURES,
  {
    cell: ({ vhost, id, node }) => (
      <Restart target={path`federation-links/vhost/${vhost}/${id}/${node}/restart`} />
    ),
  },
];

export function LinksPage(): VNode {
  const { vhost } = useRoute();
  return (
    <Page
      title="Links"
      note="What moves messages between this broker and others."
      actions={<Search label="Search links" />}
    >
      <Card title="Shovels" actions={useRole('policymaker') && <AddShovel />}>
        <List target={path`shovels/${vhost}`} columns={SHOVEL_COLUMNS} empty="There are no shovels." />
      </Card>
      <Card title="Federation">
        <List
          target={path`federation-links/${vhost}`}
          columns={FEDERATION_COLUMNS}
          empty="There are no links. One starts when a policy gives an upstream to an exchange or a queue."
        />
      </Card>
    </Page>
  );
}

function List<Row extends LinkJson>(props: { target: string; columns: Column<Row>[]; empty: string }): VNode {
  const load = useGet<Row[]>(props.target);
  return <LoadedTable {...props} load={load} identify={({ id }) => id} textOf={Object.values} />;
}

function Restart({ target }: { target: string }): VNode | false {
  const restart = (): Promise<string> => sendDelete(target, 'Restarted the link.');
  return (
    useRole('policymaker') && (
      <Action label="Restart" title="Restart this link?" look="small" run={restart}>
        <p>It connects again at once. Messages that are on their way may arrive twice.</p>
      </Action>
    )
  );
}

function DeleteShovel({ vhost, name }: ShovelJson): VNode | false {
  const remove = (): Promise<string> =>
    sendDelete(path`parameters/shovel/${vhost}/${name}`, `Deleted the shovel '${name}'.`);
  return (
    useRole('policymaker') && (
      <Action label="Delete" title="Delete this shovel?" look="small" destroys run={remove}>
        <p>
          This stops <Name of={name} /> and destroys its settings. What waits in a source queue stays there.
        </p>
      </Action>
    )
  );
}

function AddShovel(): VNode {
  const add = async ({ vhost, name, more, ...ends }: Values): Promise<string> => {
    await send('PUT', path`parameters/shovel/${vhost}/${name}`, {
      value: { ...ends, ...tableIn(more, 'Other settings') },
    });
    return `Saved the shovel '${name}'.`;
  };
  return (
    <Action label="Add shovel" title="Add a shovel between two queues" look="small" run={add}>
      <InputField label="Name" name="name" hint="It replaces any shovel of this name." required />
      <VhostChoice />
      <InputField label="Source URI" name="src-uri" placeholder="amqp://user:password@host/vhost" required />
      <InputField label="Source queue" name="src-queue" hint="The shovel takes its messages away." required />
      <InputField
        label="Destination URI"
        name="dest-uri"
        placeholder="amqp://user:password@host/vhost"
        required
      />
      <InputField label="Destination queue" name="dest-queue" required />
      <TextArea
        label="Other settings"
        name="more"
        rows={2}
        hint='JSON, such as {"src-delete-after": "queue-length"}'
      />
    </Action>
  );
}
