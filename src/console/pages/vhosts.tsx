import type { VNode } from 'preact';
import type { VhostJson } from '../../http/answers.ts';
import { useRole } from '../api/account.ts';
import { create, path, send } from '../api/client.ts';
import { SLOW_MS, useGet } from '../api/use-load.ts';
import { visible } from '../format.ts';
import { Action } from '../parts/action.tsx';
import { dryRun } from '../parts/effects.tsx';
import { InputField, Select, type Values } from '../parts/form.tsx';
import { Badge, Page } from '../parts/layout.tsx';
import { LoadedTable, Search } from '../parts/lists.tsx';
import { Name } from '../parts/names.tsx';
import { type Column, Quantity } from '../parts/table.tsx';
import { go, hrefOf } from '../route.ts';
import { rateColumn } from './queues.tsx';

const COLUMNS: Column<VhostJson>[] = [
  {
    title: 'Name',
    cell: ({ name, description }) => [
      <a href={hrefOf({ section: 'overview', vhost: name })}>
        <Name of={name} />
      </a>,
      description && <p class="note">{visible(description)}</p>,
    ],
  },
  { title: 'Default queue type', cell: (vhost) => <span class="note">{vhost.default_queue_type}</span> },
  { title: 'Messages', isNumber: true, cell: ({ messages }) => <Quantity of={messages} /> },
  rateColumn('In', 'publish'),
  {
    cell: (vhost) =>
      vhost.protected_from_deletion ? <Badge>protected</Badge> : <Delete name={vhost.name} />,
  },
];

export function VhostsPage(): VNode {
  return (
    <Page
      title="Virtual hosts"
      note="Each has its own queues, exchanges, policies and permissions."
      actions={[<Search label="Search virtual hosts" />, useRole('administrator') && <Add />]}
    >
      <section class="card flush">
        <LoadedTable
          load={useGet<VhostJson[]>('vhosts', SLOW_MS)}
          columns={COLUMNS}
          identify={({ name }) => name}
          textOf={({ name, description }) => [name, description]}
          empty="You have permissions in no virtual host."
        />
      </section>
    </Page>
  );
}

function Add(): VNode {
  const add = async ({ name, ...settings }: Values): Promise<string> => {
    await create('a virtual host', path`vhosts/${name}`, settings);
    return `Added the virtual host '${name}'.`;
  };
  return (
    <Action label="Add virtual host" title="Add a virtual host" run={add}>
      <InputField label="Name" name="name" required />
      <InputField label="Description" name="description" />
      <Select label="Default queue type" name="default_queue_type" among={['classic', 'quorum', 'stream']} />
      <p class="note">
        If you are a stored user, you get all permissions in it. Grant others theirs under Users.
      </p>
    </Action>
  );
}

function Delete({ name }: { name: string }): VNode | false {
  const remove = async (): Promise<string> => {
    await send('DELETE', path`vhosts/${name}`);
    go({ section: 'vhosts' });
    return `Deleted the virtual host '${name}'.`;
  };
  return (
    useRole('administrator') && (
      <Action
        label="Delete"
        title={`Delete the virtual host '${name}'?`}
        look="small"
        destroys
        preview={() => dryRun(path`vhost.delete/${name}`, 'It is empty.')}
        run={remove}
      />
    )
  );
}
