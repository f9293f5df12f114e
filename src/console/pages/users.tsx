// Users, and what each may do in each virtual host.
import type { VNode } from 'preact';
import type { PermissionJson, TopicPermissionJson, UserJson } from '../../http/answers.ts';
import { useAccount } from '../api/account.ts';
import { create, get, path, send, sendDelete } from '../api/client.ts';
import { SLOW_MS, useGet } from '../api/use-load.ts';
import { visible } from '../format.ts';
import { Action } from '../parts/action.tsx';
import { dryRun } from '../parts/effects.tsx';
import { InputField, type Values, VhostChoice } from '../parts/form.tsx';
import { Badge, Card, Loaded, Page } from '../parts/layout.tsx';
import { LoadedTable, Search, SearchedTable } from '../parts/lists.tsx';
import { Key, Name } from '../parts/names.tsx';
import type { Column } from '../parts/table.tsx';
import { queryOf, useRoute } from '../route.ts';

/** A grant with an exchange is a topic permission. */
type Grant = Omit<PermissionJson, 'configure'> & Partial<PermissionJson & TopicPermissionJson>;

const KINDS = {
  permissions: {
    title: 'Permissions',
    note: 'Regular expressions for the names of queues and exchanges.',
    rights: ['configure', 'write', 'read'],
  },
  'topic-permissions': {
    title: 'Topic permissions',
    note: 'Regular expressions for the routing keys on one exchange.',
    rights: ['write', 'read'],
  },
} as const;

type Kind = keyof typeof KINDS;

/** Not `amq.default`, since a topic permission can be set on that name too. */
const DEFAULT_EXCHANGE = '(the default exchange)';

const capital = (word: string): string => word[0].toUpperCase() + word.slice(1);

const USER_COLUMNS: Column<UserJson>[] = [
  { title: 'User', cell: ({ name }) => <Name of={name} /> },
  {
    title: 'Tags',
    cell: ({ tags }) =>
      tags.length === 0 ? (
        <span class="zero">clients only</span>
      ) : (
        tags.map((tag) => [<Badge>{visible(tag)}</Badge>, ' '])
      ),
  },
  { cell: (user) => [<EditUser user={user} />, <DeleteUser {...user} />] },
];

export function UsersPage(): VNode {
  const load = useGet<UserJson[]>('users?columns=name,tags', SLOW_MS);
  return (
    <Page title="Users" actions={load.data && <Search label="Search users" />}>
      <Loaded load={load}>
        {(users) => (
          <>
            <Card title="Accounts" actions={<EditUser />}>
              <SearchedTable
                columns={USER_COLUMNS}
                rows={users}
                identify={({ name }) => name}
                textOf={({ name, tags }) => [name, ...tags]}
                empty="There are no users."
              />
            </Card>
            <Grants kind="permissions" />
            <Grants kind="topic-permissions" />
          </>
        )}
      </Loaded>
    </Page>
  );
}

function EditUser({ user }: { user?: UserJson }): VNode {
  const save = async ({ name = user!.name, password, tags }: Values): Promise<string> => {
    const body = { tags: tags.split(/[\s,]+/).filter(Boolean), password: password || undefined };
    await (user ? send('PUT', path`users/${name}`, body) : create('a user', path`users/${name}`, body));
    return `Saved the user '${name}'.`;
  };
  return (
    <Action
      label={user ? 'Edit' : 'Add user'}
      title={user ? `Edit ${user.name}` : 'Add a user'}
      verb="Save"
      look="small"
      run={save}
    >
      {!user && <InputField label="Name" name="name" required />}
      <InputField
        label="Password"
        name="password"
        type="password"
        autocomplete="new-password"
        required={!user}
        hint={user && 'Leave it empty to keep it. A new one ends the logins and tokens of this user.'}
      />
      <InputField
        label="Tags"
        name="tags"
        defaultValue={user?.tags.join(', ')}
        hint="Any of management, policymaker, monitoring and administrator. Without one, no console."
      />
    </Action>
  );
}

function DeleteUser({ name }: UserJson): VNode {
  const isOwn = useAccount().name === name;
  const remove = (): Promise<string> => sendDelete(path`users/${name}`, `Deleted the user '${name}'.`);
  return (
    <Action
      label="Delete"
      title={`Delete the user '${name}'?`}
      look="small"
      destroys
      preview={() => dryRun(path`user.delete/${name}`)}
      run={remove}
    >
      <p>
        Its password and tokens stop working.{' '}
        {isOwn && <strong>It is you: you will be logged out for good.</strong>}
      </p>
    </Action>
  );
}

function Grants({ kind }: { kind: Kind }): VNode {
  const { vhost } = useRoute();
  const { title, note, rights } = KINDS[kind];
  const load = useGet<Grant[]>(vhost === undefined ? kind : path`vhosts/${vhost}/${kind}`, SLOW_MS);
  const columns: Column<Grant>[] = [
    { title: 'User', cell: ({ user }) => <Name of={user} /> },
    {
      title: 'In',
      cell: (grant) => [
        <Name of={grant.vhost} />,
        grant.exchange !== undefined && [' on ', <Name of={grant.exchange || DEFAULT_EXCHANGE} />],
      ],
    },
    ...rights.map((right) => ({
      title: capital(right),
      cell: (grant: Grant) => (grant[right] ? <Key of={grant[right]} /> : <span class="zero">nothing</span>),
    })),
    { cell: (grant) => [<EditGrant kind={kind} grant={grant} />, <Revoke kind={kind} grant={grant} />] },
  ];
  return (
    <Card title={title} note={note} actions={<EditGrant kind={kind} />}>
      <LoadedTable
        load={load}
        columns={columns}
        identify={(row) => [row.user, row.vhost, row.exchange]}
        textOf={(row) => [row.user, row.vhost, row.exchange]}
        empty="None are set."
      />
    </Card>
  );
}

function EditGrant({ kind, grant }: { kind: Kind; grant?: Grant }): VNode {
  const { title, rights } = KINDS[kind];
  const save = async (values: Values): Promise<string> => {
    const { user, vhost, ...body } = { ...grant, ...values } as Grant;
    if (!grant) {
      // Fetched again, since the list on the page may be of another virtual host.
      const taken = await get<Grant[]>(path`vhosts/${vhost}/${kind}`);
      if (taken.some((each) => each.user === user && each.exchange === body.exchange))
        throw new Error(`This user has ${title.toLowerCase()} there already. Edit them instead.`);
    }
    await send('PUT', path`${kind}/${vhost}/${user}`, body);
    return `Set the ${title.toLowerCase()} of '${user}' in '${vhost}'.`;
  };
  return (
    <Action
      label={grant ? 'Edit' : 'Grant'}
      title={grant ? `${title} of ${grant.user}` : title}
      verb="Save"
      look="small"
      run={save}
    >
      {!grant && [<InputField label="User" name="user" required />, <VhostChoice />]}
      {!grant && kind === 'topic-permissions' && <InputField label="Exchange" name="exchange" required />}
      {rights.map((right) => (
        <InputField label={capital(right)} name={right} class="key" defaultValue={grant?.[right] ?? '.*'} />
      ))}
      <p class="note">.* allows all, and an empty one nothing. Connected clients are held to it at once.</p>
    </Action>
  );
}

function Revoke({ kind, grant: { user, vhost, exchange } }: { kind: Kind; grant: Grant }): VNode {
  const remove = async (): Promise<string> => {
    // The exchange goes in the query, since a path cannot hold the default exchange's empty name.
    await send('DELETE', path`${kind}/${vhost}/${user}` + queryOf({ exchange }));
    return `Removed the ${KINDS[kind].title.toLowerCase()} of '${user}' in '${vhost}'.`;
  };
  return (
    <Action
      label="Remove"
      title={`Remove these permissions of '${user}'?`}
      look="small"
      destroys
      preview={exchange === undefined ? () => dryRun(path`permission.clear/${vhost}/${user}`) : undefined}
      run={remove}
    >
      <p>
        <Name of={user} />{' '}
        {exchange === undefined
          ? ['loses all access to ', <Name of={vhost} />, '.']
          : ['will be free to use every routing key on ', <Name of={exchange || DEFAULT_EXCHANGE} />, '.']}
      </p>
    </Action>
  );
}
