// The frame of every page: the navigation, and a banner while the broker is unreachable.
import type { FunctionComponent, VNode } from 'preact';
import { useEffect, useErrorBoundary, useRef } from 'preact/hooks';
import type { AccessJson, UserJson } from '../http/answers.ts';
import { type UserAccount, AccountContext, NO_ACCOUNT, useAccount } from './api/account.ts';
import { get, reasonOf, silentSince, token } from './api/client.ts';
import type { VhostAndName } from './api/types.ts';
import { useLoad } from './api/use-load.ts';
import { clock, visible } from './format.ts';
import { AuditPage } from './pages/audit.tsx';
import { ConnectionsPage } from './pages/connections.tsx';
import { DefinitionsPage } from './pages/definitions.tsx';
import { LinksPage } from './pages/links.tsx';
import { OverviewPage } from './pages/overview.tsx';
import { PoliciesPage } from './pages/policies.tsx';
import { QueuePage } from './pages/queue.tsx';
import { QueuesPage } from './pages/queues.tsx';
import { ExchangePage } from './pages/routing/exchange.tsx';
import { ExchangesPage } from './pages/routing/exchanges.tsx';
import { HeldPage } from './pages/routing/held.tsx';
import { SessionsPage } from './pages/sessions.tsx';
import { SuperStreamPage, SuperStreamsPage } from './pages/super-streams.tsx';
import { TransactionsPage } from './pages/transactions.tsx';
import { UsersPage } from './pages/users.tsx';
import { VhostsPage } from './pages/vhosts.tsx';
import { Outcomes } from './parts/action.tsx';
import { Empty, Loaded, Notice, Page } from './parts/layout.tsx';
import { go, hrefOf, useRoute } from './route.ts';
import { useStore } from './store.ts';
import { theme } from './theme.ts';

const ACCOUNT_EVERY_MS = 60_000;

const SECTIONS = new Map<
  string,
  [title: string, list: FunctionComponent, item?: FunctionComponent<VhostAndName>]
>([
  ['overview', ['Overview', OverviewPage]],
  ['queues', ['Queues and streams', QueuesPage, QueuePage]],
  ['super-streams', ['Super streams', SuperStreamsPage, SuperStreamPage]],
  ['exchanges', ['Exchanges', ExchangesPage, ExchangePage]],
  ['held', ['Held messages', HeldPage]],
  ['connections', ['Connections', ConnectionsPage]],
  ['sessions', ['MQTT sessions', SessionsPage]],
  ['transactions', ['Transactions', TransactionsPage]],
  ['links', ['Links', LinksPage]],
  ['policies', ['Policies', PoliciesPage]],
  ['vhosts', ['Virtual hosts', VhostsPage]],
  ['users', ['Users', UsersPage]],
  ['audit', ['Audit trail', AuditPage]],
  ['definitions', ['Definitions', DefinitionsPage]],
]);

async function loadAccount(signal: AbortSignal): Promise<UserAccount> {
  const [user, access] = await Promise.all([
    get<Pick<UserJson, 'name' | 'tags'>>('whoami', signal),
    get<AccessJson[]>('keyway/access', signal),
  ]);
  return { ...user, access, vhosts: access.map(({ vhost }) => vhost) };
}

export function Shell(): VNode {
  const load = useLoad('account', loadAccount, ACCOUNT_EVERY_MS);
  const { section, vhost, name } = useRoute();
  const silence = useStore(silentSince);
  const view = hrefOf({ section, vhost, name });
  const main = useRef<HTMLElement>(null);
  // A new view takes the focus and scrolls to the top, as a new document would for a screen reader.
  useEffect(() => {
    main.current!.focus({ preventScroll: true });
    document.querySelector('.sidebar [aria-current]')?.scrollIntoView({ inline: 'center' });
    scrollTo(0, 0);
  }, [view]);
  useEffect(() => {
    addEventListener('keydown', focusSearch);
    return () => removeEventListener('keydown', focusSearch);
  }, []);
  return (
    <AccountContext.Provider value={load.data ?? NO_ACCOUNT}>
      <div class={silence ? 'shell silent' : 'shell'}>
        <Sidebar />
        <main ref={main} tabIndex={-1}>
          {silence > 0 && (
            <div class="banner" role="alert">
              Disconnected. The broker has not answered since {clock(silence)}, so these figures are old.
              Trying again…
            </div>
          )}
          <Outcomes>
            <Loaded load={load}>{() => <View key={view} />}</Loaded>
          </Outcomes>
        </main>
      </div>
    </AccountContext.Provider>
  );
}

function View(): VNode {
  const { section, vhost, name } = useRoute();
  const [error] = useErrorBoundary(reportError) as [unknown, unknown];
  const [, List, Item] = SECTIONS.get(section) ?? [];
  if (error !== undefined) return <Notice tone="bad">This page cannot be shown: {reasonOf(error)}</Notice>;
  if (Item !== undefined && vhost !== undefined && name !== undefined)
    return <Item vhost={vhost} name={name} />;
  if (List !== undefined) return <List />;
  return (
    <Page title="No such page">
      <Empty>The console has no page at this address.</Empty>
    </Page>
  );
}

function Sidebar(): VNode {
  const { section: shown, vhost } = useRoute();
  const { name, vhosts } = useAccount();
  return (
    <header class="sidebar">
      <a class="brand" href={hrefOf({ section: 'overview' })}>
        <img src="icon.svg" alt="" />
        Keyway
      </a>
      <label class="scope">
        <span>Virtual host</span>
        <select
          value={vhost ?? ''}
          onChange={({ currentTarget }) => go({ section: shown, vhost: currentTarget.value || undefined })}
        >
          <option value="">All virtual hosts</option>
          {vhosts.map((each) => (
            <option value={each}>{visible(each)}</option>
          ))}
        </select>
      </label>
      <nav aria-label="Sections">
        {Array.from(SECTIONS, ([section, [title]]) => (
          <a href={hrefOf({ section, vhost })} aria-current={section === shown ? 'page' : undefined}>
            {title}
          </a>
        ))}
      </nav>
      <div class="account">
        <select
          aria-label="Theme"
          value={useStore(theme)}
          onChange={(event) => theme.set(event.currentTarget.value)}
        >
          <option value="">System theme</option>
          <option value="light">Light</option>
          <option value="dark">Dark</option>
        </select>
        <bdi>{visible(name)}</bdi>
        <button class="small" onClick={() => token.set('')}>
          Log out
        </button>
      </div>
    </header>
  );
}

function focusSearch(event: KeyboardEvent): void {
  const search = document.querySelector<HTMLElement>('input[type=search]');
  if (event.key !== '/' || search === null || (event.target as Element).matches('input, textarea, select'))
    return;
  event.preventDefault();
  search.focus();
}
