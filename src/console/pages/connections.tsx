import type { VNode } from 'preact';
import type { ConnectionJson, ConsumerJson } from '../../http/answers.ts';
import { useRole } from '../api/account.ts';
import { path, sendDelete } from '../api/client.ts';
import { currentOf, SLOW_MS, useGet } from '../api/use-load.ts';
import { bytes, count, duration, moment, visible } from '../format.ts';
import { Action } from '../parts/action.tsx';
import { dryRun } from '../parts/effects.tsx';
import { Badge, Card, Loaded, Page } from '../parts/layout.tsx';
import { LoadedTable, Search } from '../parts/lists.tsx';
import { InVhost, Name, Pairs, QueueLink } from '../parts/names.tsx';
import { type Column, Table } from '../parts/table.tsx';
import { hrefOf, queryOf, useRoute } from '../route.ts';

const FIELDS =
  'name,vhost,user_provided_name,protocol,user,state,ssl,channels,connected_at,recv_oct,send_oct';

const titleOf = ({ name, user_provided_name: own }: ConnectionJson): string =>
  (typeof own === 'string' && own) || name;

const COLUMNS: Column<ConnectionJson>[] = [
  {
    title: 'Client',
    cell: (connection) => (
      <>
        <a
          href={hrefOf({
            section: 'connections',
            vhost: connection.vhost || undefined,
            options: { name: connection.name },
          })}
        >
          <Name of={titleOf(connection)} />
        </a>
        <InVhost of={connection.vhost} />{' '}
        {connection.state !== 'running' && <Badge tone="warn">{connection.state}</Badge>}
      </>
    ),
  },
  { title: 'From', cell: ({ name }) => <span class="note">{name.split(' -> ')[0]}</span> },
  {
    title: 'Protocol',
    cell: ({ protocol, ssl }) => [<Badge>{protocol}</Badge>, ' ', ssl && <Badge tone="good">TLS</Badge>],
  },
  { title: 'User', cell: ({ user }) => <Name of={user} /> },
  { title: 'Received', isNumber: true, cell: (connection) => bytes(connection.recv_oct) },
  { title: 'Sent', isNumber: true, cell: (connection) => bytes(connection.send_oct) },
  {
    title: 'Open for',
    isNumber: true,
    cell: ({ connected_at: since }) => duration(Math.max(0, Math.round((Date.now() - since) / 1000))),
  },
  { cell: ({ name }) => <CloseConnection name={name} label="Close" /> },
];

export function ConnectionsPage(): VNode {
  const { vhost, options } = useRoute();
  return options.name === undefined ? (
    <List vhost={vhost} />
  ) : (
    <ConnectionPage key={options.name} name={options.name} />
  );
}

/** The API searches only addresses, while people look for a client's name, so the whole list is fetched. */
function List({ vhost }: { vhost?: string }): VNode {
  const target = vhost === undefined ? 'connections' : path`vhosts/${vhost}/connections`;
  const load = useGet<ConnectionJson[]>(
    target + queryOf({ columns: FIELDS, sort: 'user_provided_name' }),
    5000,
  );
  return (
    <Page
      title="Connections"
      note={
        useRole('monitoring')
          ? 'The clients of every protocol.'
          : 'Only your own, since you lack the monitoring tag.'
      }
      actions={<Search label="Search connections" />}
    >
      <section class="card flush">
        <LoadedTable
          load={load}
          columns={COLUMNS}
          identify={({ name }) => name}
          textOf={(row) => [titleOf(row), row.name, row.user, row.protocol, row.state]}
          empty="There are none."
        />
      </section>
    </Page>
  );
}

const CONSUMER_COLUMNS: Column<ConsumerJson>[] = [
  { title: 'Consumer', cell: ({ consumer_tag: tag }) => <Name of={tag} /> },
  { title: 'Queue', cell: ({ queue }) => <QueueLink {...queue} /> },
  {
    title: 'Prefetch',
    isNumber: true,
    cell: ({ prefetch_count: limit }) => (limit === 0 ? 'no limit' : count(limit)),
  },
];

function ConnectionPage({ name }: { name: string }): VNode {
  const load = useGet<ConnectionJson>(path`connections/${name}`);
  const consumers = useGet<ConsumerJson[]>(
    'consumers?columns=consumer_tag,queue,prefetch_count,channel_details',
    SLOW_MS,
  );
  const data = currentOf(load);
  return (
    <Page
      title={data ? titleOf(data) : name}
      note={visible(name)}
      actions={data && <CloseConnection name={name} label="Close" />}
    >
      <Loaded load={load} missing="This connection has closed.">
        {({ protocol, user, vhost, node, state, channels, ...rest }) => (
          <div class="columns">
            <Card title="Connection">
              <Pairs
                of={{ protocol, user, vhost, node, state, channels, since: moment(rest.connected_at) }}
              />
            </Card>
            <Card title="Consumers">
              <Loaded load={consumers}>
                {(all) => (
                  <Table
                    columns={CONSUMER_COLUMNS}
                    rows={all.filter(({ channel_details: channel }) => channel.connection_name === name)}
                    identify={(each) => [each.channel_details.name, each.queue, each.consumer_tag]}
                    empty="It consumes nothing."
                  />
                )}
              </Loaded>
            </Card>
            <Card title="What the client says of itself">
              <Pairs of={{ container_id: rest.container_id, ...rest.client_properties }} />
            </Card>
          </div>
        )}
      </Loaded>
    </Page>
  );
}

export function CloseConnection({ name, label }: { name: string; label: string }): VNode {
  return (
    <Action
      label={label}
      title={`Close the connection ${name}?`}
      verb="Close it"
      look="small"
      destroys
      preview={() => dryRun(path`connection.close/${name}`)}
      run={() => sendDelete(path`connections/${name}`, `Closed the connection ${name}.`)}
    >
      <p>The messages that it holds are delivered again. Most clients connect again by themselves.</p>
    </Action>
  );
}
