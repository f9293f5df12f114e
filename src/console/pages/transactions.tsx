import type { VNode } from 'preact';
import type { TransactionJson } from '../../http/answers.ts';
import { useRole } from '../api/account.ts';
import { get, path, sendDelete } from '../api/client.ts';
import { useGet } from '../api/use-load.ts';
import { count, countOf, moment, sum } from '../format.ts';
import { Action, type DryRunView } from '../parts/action.tsx';
import { Badge, Loaded, Notice, Page } from '../parts/layout.tsx';
import { Search, SearchedTable } from '../parts/lists.tsx';
import { InVhost, Name, QueueLink } from '../parts/names.tsx';
import type { Column } from '../parts/table.tsx';
import { useRoute } from '../route.ts';

const TARGET = 'keyway/transactions';
const MOST_QUEUES = 5;

type Share = TransactionJson['sends'][number] & { readonly subscription?: string };

const totalOf = (shares: readonly Share[]): number => sum(shares, ({ messages }) => messages);

function Shares({ of }: { of: readonly Share[] }): VNode {
  return (
    <>
      {of.length === 0 && <span class="zero">none</span>}
      {of.slice(0, MOST_QUEUES).map(({ vhost, queue, subscription, messages }) => (
        <p>
          {count(messages)} in <QueueLink vhost={vhost} name={queue} />
          {subscription && [' for ', <Name of={subscription} />]}
          <InVhost of={vhost} />
        </p>
      ))}
      {of.length > MOST_QUEUES && <p class="note">and {count(totalOf(of.slice(MOST_QUEUES)))} elsewhere</p>}
    </>
  );
}

const COLUMNS: Column<TransactionJson>[] = [
  {
    title: 'Transaction',
    cell: ({ id, state }) => [
      <Name of={id} />,
      ' ',
      <Badge tone={state === 'open' ? undefined : 'warn'}>{state}</Badge>,
    ],
  },
  {
    title: 'User',
    cell: ({ user, protocol }) => [<Name of={user} />, ' ', <span class="note">{protocol}</span>],
  },
  { title: 'Sends', cell: ({ sends }) => <Shares of={sends} /> },
  { title: 'Acks', cell: ({ acks }) => <Shares of={acks} /> },
  { title: 'Opened', isNumber: true, cell: ({ openedAt }) => moment(Date.parse(openedAt)) },
  {
    title: 'Expires',
    isNumber: true,
    cell: ({ state, expiresAt }) => state === 'open' && moment(Date.parse(expiresAt)),
  },
  { cell: (transaction) => <Abort {...transaction} /> },
];

export function TransactionsPage(): VNode {
  const { vhost } = useRoute();
  const load = useGet<TransactionJson[]>(TARGET);
  // A transaction belongs to no virtual host, so one that has done nothing yet is shown in all.
  const isShown = ({ sends, acks }: TransactionJson): boolean =>
    sends.length + acks.length === 0 ||
    [...sends, ...acks].some((share) => share.vhost === (vhost ?? share.vhost));
  const whose = useRole('monitoring') ? '' : ' Only your own, since you lack the monitoring tag.';
  return (
    <Page
      title="Transactions"
      note={`Those that have not ended. Only Pulsar's are listed before their commit.${whose}`}
      actions={<Search label="Search transactions" />}
    >
      <section class="card flush">
        <Loaded load={load}>
          {(all) => (
            <SearchedTable
              columns={COLUMNS}
              rows={all.filter(isShown)}
              identify={({ id }) => id}
              textOf={({ id, user, sends, acks }) => [
                id,
                user,
                ...[...sends, ...acks].map(({ queue }) => queue),
              ]}
              empty="There are none."
            />
          )}
        </Loaded>
      </section>
    </Page>
  );
}

function Abort({ id, user, state }: TransactionJson): VNode | null {
  const preview = async (): Promise<DryRunView> => {
    const fresh = (await get<TransactionJson[]>(TARGET)).find((each) => each.id === id);
    if (fresh?.state !== 'open') throw new Error('It has ended meanwhile.');
    const [sends, acks] = [totalOf(fresh.sends), totalOf(fresh.acks)];
    const view = (
      <Notice tone="warn">
        It destroys the <strong>{countOf(sends, 'message')}</strong> that the transaction has sent. The{' '}
        <strong>{countOf(acks, 'message')}</strong> that it has acked will be delivered again.
      </Notice>
    );
    return { view, destroys: new Map(Object.entries({ sends, acks })) };
  };
  if (!useRole('administrator') || state !== 'open') return null;
  return (
    <Action
      label="Abort"
      title={`Abort the transaction ${id} of '${user}'?`}
      look="small"
      destroys
      preview={preview}
      run={() => sendDelete(path`keyway/transactions/${id}`, `Aborted the transaction ${id}.`)}
    />
  );
}
