// Shovels and federation links.
import type { VNode } from 'preact';
import type { FederationJson, LinkJson, ParameterJson, ShovelJson } from '../../http/answers.ts';
import { useRole } from '../api/account.ts';
import { path } from '../api/client.ts';
import type { JsonObject } from '../api/types.ts';
import { SLOW_MS, useGet } from '../api/use-load.ts';
import { moment, rate, visible } from '../format.ts';
import { Badge, Card, Page } from '../parts/layout.tsx';
import { LoadedTable, Search } from '../parts/lists.tsx';
import { InVhost, Name, Pairs } from '../parts/names.tsx';
import { AllClear, OutOfSight } from '../parts/sight.tsx';
import { Quantity, type Column } from '../parts/table.tsx';
import { useRoute } from '../route.ts';
import { AddShovel, AddUpstream, DeleteParameter, Restart } from './link-actions.tsx';

/** A URI with no host is this broker, where `implied` is the virtual host unless the URI names one. */
function placeOf(uri: string, implied: string): string {
  const local = /^amqps?:\/\/(?:\/(.*))?$/i.exec(uri);
  return local ? `this broker, in the virtual host ${decodeURIComponent(local[1] ?? '') || implied}` : uri;
}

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
  { title: 'Rate', isNumber: true, cell: (link) => <Quantity of={link.rate} as={rate} /> },
  {
    title: 'Backlog',
    isNumber: true,
    cell: ({ backlog }) => <Quantity of={backlog ?? undefined} />,
  },
];

const SHOVEL_COLUMNS: Column<ShovelJson>[] = [
  { title: 'Name', cell: ({ name, vhost }) => [<Name of={name} />, <InVhost of={vhost} />] },
  {
    title: 'From',
    cell: (link) => (
      <End
        address={link.src_address}
        queue={link.src_queue}
        exchange={link.src_exchange}
        uri={placeOf(link.src_uri, '/')}
      />
    ),
  },
  {
    title: 'To',
    cell: (link) => (
      <End
        address={link.dest_address}
        queue={link.dest_queue}
        exchange={link.dest_exchange}
        uri={placeOf(link.dest_uri, '/')}
      />
    ),
  },
  { title: 'State', cell: (link) => <State {...link} trouble={link.reason} /> },
  ...FIGURES,
  {
    cell: (link) => [
      <Restart name={link.name} target={path`shovels/vhost/${link.vhost}/${link.name}/restart`} />,
      <DeleteParameter component="shovel" vhost={link.vhost} name={link.name} />,
    ],
  },
];

const FEDERATION_COLUMNS: Column<FederationJson>[] = [
  { title: 'Upstream', cell: ({ upstream, vhost }) => [<Name of={upstream} />, <InVhost of={vhost} />] },
  {
    title: 'From',
    cell: (link) => (
      <End
        queue={link.upstream_queue}
        exchange={link.upstream_exchange}
        uri={placeOf(link.uri, link.vhost)}
      />
    ),
  },
  { title: 'To', cell: ({ queue, exchange }) => <End queue={queue} exchange={exchange} /> },
  { title: 'State', cell: (link) => <State {...link} trouble={link.error} /> },
  ...FIGURES,
  {
    cell: ({ vhost, id, node, upstream }) => (
      <Restart name={upstream} target={path`federation-links/vhost/${vhost}/${id}/${node}/restart`} />
    ),
  },
];

const UPSTREAM_COLUMNS: Column<ParameterJson>[] = [
  { title: 'Name', cell: ({ name, vhost }) => [<Name of={name} />, <InVhost of={vhost} />] },
  { title: 'Settings', cell: ({ value }) => <Pairs of={withoutSecrets(value as JsonObject)} /> },
  {
    cell: ({ vhost, name }) => <DeleteParameter component="federation-upstream" vhost={vhost} name={name} />,
  },
];

/** An administrator is given whole URIs, which should not be on the screen. A query can hold a password too. */
function withoutSecrets(upstream: JsonObject): JsonObject {
  const uris = [upstream.uri as string | string[]].flat();
  return { ...upstream, uri: uris.map((uri) => uri.replace(/\/\/[^/?#]*@/, '//').split('?')[0]).join(' ') };
}

function Upstreams({ vhost }: { vhost?: string }): VNode {
  return (
    <Card title="Upstreams" actions={<AddUpstream />}>
      <LoadedTable
        load={useGet<ParameterJson[]>(path`parameters/federation-upstream/${vhost}`, SLOW_MS)}
        columns={UPSTREAM_COLUMNS}
        identify={(row) => [row.vhost, row.name]}
        textOf={({ name }) => [name]}
        empty={<AllClear need="lists" text="There are no upstreams." />}
      />
    </Card>
  );
}

export function LinksPage(): VNode {
  const isPolicymaker = useRole('policymaker');
  const { vhost } = useRoute();
  return (
    <Page
      title="Links"
      note="What moves messages between this broker and others."
      actions={<Search label="Search links" />}
    >
      <OutOfSight need="lists" />
      <Card title="Shovels" actions={isPolicymaker && <AddShovel />}>
        <List target={path`shovels/${vhost}`} columns={SHOVEL_COLUMNS} empty="There are no shovels." />
      </Card>
      <Card title="Federation">
        <List
          target={path`federation-links/${vhost}`}
          columns={FEDERATION_COLUMNS}
          empty="There are no links. One starts when a policy gives an upstream to an exchange or a queue."
        />
      </Card>
      {isPolicymaker && <Upstreams vhost={vhost} />}
    </Page>
  );
}

function List<Row extends LinkJson>(props: { target: string; columns: Column<Row>[]; empty: string }): VNode {
  const load = useGet<Row[]>(props.target);
  return (
    <LoadedTable
      {...props}
      empty={<AllClear need="lists" text={props.empty} />}
      load={load}
      identify={({ id }) => id}
      textOf={Object.values}
    />
  );
}
