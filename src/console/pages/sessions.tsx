import type { VNode } from 'preact';
import type { MqttSessionJson, PageJson } from '../../http/answers.ts';
import { useRole } from '../api/account.ts';
import { get, path, sendDelete } from '../api/client.ts';
import { countOf, moment, patternFor } from '../format.ts';
import { Action, type DryRunView } from '../parts/action.tsx';
import { Badge, Notice, Page } from '../parts/layout.tsx';
import { PagedTable, Search } from '../parts/lists.tsx';
import { InVhost, Key, Name, ShortList } from '../parts/names.tsx';
import { type Column, Quantity } from '../parts/table.tsx';
import { hrefOf, queryOf, useRoute } from '../route.ts';

const COLUMNS: Column<MqttSessionJson>[] = [
  {
    title: 'Client id',
    sort: 'client_id',
    cell: (row) => [<Name of={row.client_id} />, <InVhost of={row.vhost} />],
  },
  { title: 'State', cell: (session) => <State {...session} /> },
  { title: 'User', cell: ({ user }) => <Name of={user} /> },
  {
    title: 'Subscriptions',
    cell: ({ subscriptions }) => (
      <ShortList of={subscriptions.map(({ filter }) => filter)} draw={(filter) => <Key of={filter} />} />
    ),
  },
  { title: 'Messages', sort: 'messages', isNumber: true, cell: ({ messages }) => <Quantity of={messages} /> },
  { cell: (session) => <Delete {...session} /> },
];

function State({
  vhost,
  connection,
  disconnected_at: leftAt,
  expires_at: expiresAt,
}: MqttSessionJson): VNode {
  if (leftAt === undefined)
    return <a href={hrefOf({ section: 'connections', vhost, options: { name: connection } })}>connected</a>;
  return (
    <>
      <Badge>away</Badge> since {moment(leftAt)}
      {expiresAt !== undefined && <p class="note">expires {moment(expiresAt)}</p>}
    </>
  );
}

export function SessionsPage(): VNode {
  const whose = useRole('monitoring') ? '' : ' Only your own, since you lack the monitoring tag.';
  return (
    <Page
      title="MQTT sessions"
      note={`A session can keep a client's subscriptions and messages while the client is away.${whose}`}
      actions={<Search label="Search sessions" />}
    >
      <PagedTable
        target={path`mqtt/sessions/${useRoute().vhost}`}
        columns={COLUMNS}
        identify={(row) => [row.vhost, row.client_id]}
        empty="There are none."
      />
    </Page>
  );
}

function Delete({ vhost, client_id: id }: MqttSessionJson): VNode {
  const preview = async (): Promise<DryRunView> => {
    const query = queryOf({ page: 1, name: patternFor(id), use_regex: true });
    const { items } = await get<PageJson<MqttSessionJson>>(path`mqtt/sessions/${vhost}` + query);
    const fresh = items.find((each) => each.client_id === id);
    if (fresh === undefined) throw new Error('It has ended meanwhile.');
    const { messages, subscriptions, connected } = fresh;
    const view = (
      <Notice tone="warn">
        It destroys <strong>{countOf(messages, 'message')}</strong> and{' '}
        <strong>{countOf(subscriptions.length, 'subscription')}</strong>
        {connected && ", and closes the client's connection"}.
      </Notice>
    );
    const amounts = {
      messages: messages ?? Infinity,
      subscriptions: subscriptions.length,
      connections: Number(connected),
    };
    return { view, destroys: new Map(Object.entries(amounts)) };
  };
  return (
    <Action
      label="Delete"
      title={`Delete the session of '${id}' in '${vhost}'?`}
      look="small"
      destroys
      preview={preview}
      run={() => sendDelete(path`mqtt/sessions/${vhost}/${id}`, `Deleted the session of '${id}'.`)}
    />
  );
}
