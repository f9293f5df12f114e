import type { VNode } from 'preact';
import type { DroppedJson, HeldPageJson, HeldRowJson, ReplayJson } from '../../../http/answers.ts';
import { useEachVhost } from '../../api/account.ts';
import { path, send } from '../../api/client.ts';
import type { ShownMessage } from '../../api/types.ts';
import { ONCE, useGet } from '../../api/use-load.ts';
import { bytes, count, countOf, duration, exchangeLabel, visible } from '../../format.ts';
import { Action, type ActionProps } from '../../parts/action.tsx';
import { countedDryRun, dryRun } from '../../parts/effects.tsx';
import { Badge, Card, Empty, Loaded, Notice, Page } from '../../parts/layout.tsx';
import { Search, SearchedTable } from '../../parts/lists.tsx';
import { Messages } from '../../parts/messages.tsx';
import { ExchangeLink, InVhost, Key, Name, QueueLink } from '../../parts/names.tsx';
import { AllClear, OmittedVhosts } from '../../parts/sight.tsx';
import type { Column } from '../../parts/table.tsx';
import { hrefOf, queryOf, useRoute } from '../../route.ts';

const MOST_SHOWN = 50;
const SHOWN_IN_DIALOG = 5;

type Filter = Partial<Record<'exchange' | 'key' | 'reason' | 'queue', string>>;

const filterOf = ({ exchange, routingKey: key, reason, queue }: HeldRowJson): Filter => ({
  exchange: exchangeLabel(exchange),
  key,
  reason,
  queue,
});

export function tellReplay(result: ReplayJson): string {
  const {
    replayed,
    kept,
    expired,
    deadLettered,
    notDue,
    full,
    skippedStreams = [],
    skippedExchanges,
  } = result;
  const sentences = [
    `Replayed ${countOf(replayed, 'message')}.`,
    expired > 0 && `${count(expired)} had expired, and were discarded.`,
    deadLettered && `${count(deadLettered)} had expired, and were dead-lettered.`,
    notDue && `${count(notDue)} stay held until their x-delay has passed.`,
    skippedExchanges &&
      `Unheard broadcasts are replayed only from their own row: ${skippedExchanges.join(', ')}.`,
    kept > 0 && `${count(kept)} still have nowhere to go, and stay held.`,
    full.length > 0 && `It stopped at full queues: ${full.join(', ')}.`,
    skippedStreams.length > 0 &&
      `A stream's poison is replayed only from its own row: ${skippedStreams.join(', ')}.`,
  ];
  return sentences.filter(Boolean).join(' ');
}

const COLUMNS: Column<HeldRowJson & { vhost: string }>[] = [
  {
    title: 'Reason',
    cell: ({ reason }) => (
      <Badge tone={reason === 'swept' || reason === 'missed' ? undefined : 'bad'}>{reason}</Badge>
    ),
  },
  { title: 'Key', cell: ({ routingKey }) => <Key of={routingKey} /> },
  {
    title: 'Exchange',
    cell: ({ vhost, exchange }) => [<ExchangeLink vhost={vhost} name={exchange} />, <InVhost of={vhost} />],
  },
  {
    title: 'Meant for',
    cell: ({ vhost, queue }) => queue !== undefined && <QueueLink vhost={vhost} name={queue} />,
  },
  { title: 'Messages', isNumber: true, cell: ({ messages }) => count(messages) },
  { title: 'Size', isNumber: true, cell: (row) => bytes(row.bytes) },
  {
    cell: (row) => (
      <a class="button small" href={hrefOf({ section: 'held', vhost: row.vhost, options: filterOf(row) })}>
        Inspect
      </a>
    ),
  },
];

/** Replay and drop act on all that the URL's filter chooses, and the table lists just that. */
export function HeldPage(): VNode {
  const { vhost, options } = useRoute();
  const { exchange, key, reason, queue } = options;
  const query = queryOf({ exchange, key, reason, queue });
  return (
    <Page
      title="Held messages"
      note="What reached no queue, was missed or swept after a change of bindings, or failed too often."
    >
      <Chosen key={query} vhost={vhost} filter={{ exchange, key, reason, queue }} />
    </Page>
  );
}

function Chosen({ vhost, filter }: { vhost?: string; filter: Filter }): VNode {
  const query = queryOf(filter);
  const load = useEachVhost<HeldRowJson>((each) => path`keyway/held/${each}` + query);
  const rows = load.data?.rows ?? [];
  const only = rows.every((row) => row.vhost === rows[0].vhost) ? rows.at(0)?.vhost : undefined;
  const choice = only !== undefined && { vhost: only, filter };
  const isSearching = useRoute().options.q !== undefined;
  return (
    <>
      {query !== '' && (
        <Notice>
          Showing only those <Scope {...filter} />. <a href={hrefOf({ section: 'held', vhost })}>Show all</a>
        </Notice>
      )}
      <Card
        title="By key"
        actions={[
          <Search label="Search held messages" />,
          choice && !isSearching && [<Replay {...choice} />, <Drop {...choice} />],
        ]}
      >
        <Loaded load={load}>
          {(gathered) => (
            <>
              <SearchedTable
                columns={COLUMNS}
                rows={rows}
                identify={(row) => [row.vhost, filterOf(row)]}
                textOf={(row) => Object.values(filterOf(row))}
                empty={<AllClear need="readsAll" text="Nothing is held." />}
              />
              <OmittedVhosts {...gathered} />
            </>
          )}
        </Loaded>
      </Card>
      {query !== '' && choice && <Oldest {...choice} />}
    </>
  );
}

interface HeldSelection {
  readonly vhost: string;
  readonly filter: Filter;
}

function Scope({ reason, exchange, key, queue }: Filter): VNode {
  return (
    <>
      held {reason === undefined ? 'for any reason' : `as ${visible(reason)}`}
      {exchange !== undefined && [' from ', <Name of={exchange} />]}
      {key !== undefined && [' with keys that match ', <Key of={key} />]}
      {queue !== undefined && [' for ', <Name of={queue} />]}
    </>
  );
}

/** Shows the oldest messages before a replay, since an old message can do harm. */
export function HeldSample({ of }: { of: readonly ShownMessage[] }): VNode | null {
  if (of.length === 0) return null;
  const oldest = Math.min(...of.map(({ arrivedAt }) => arrivedAt));
  return (
    <>
      <p>The oldest of these has been held for {duration(Math.max(0, Date.now() - oldest) / 1000)}:</p>
      <Messages of={of} />
    </>
  );
}

function SampleOf({ vhost, filter }: HeldSelection): VNode {
  const target = path`keyway/held/${vhost}/messages` + queryOf({ ...filter, count: SHOWN_IN_DIALOG });
  const load = useGet<HeldPageJson>(target, ONCE);
  return <Loaded load={load}>{({ messages }) => <HeldSample of={messages} />}</Loaded>;
}

function Oldest({ vhost, filter }: HeldSelection): VNode {
  const target = path`keyway/held/${vhost}/messages` + queryOf({ ...filter, count: MOST_SHOWN });
  const load = useGet<HeldPageJson>(target, ONCE);
  return (
    <Card title="Messages" note={load.data?.hasMore && `The oldest ${load.data.messages.length}`}>
      <Loaded load={load}>
        {({ messages }) => (messages.length > 0 ? <Messages of={messages} /> : <Empty>They are gone.</Empty>)}
      </Loaded>
    </Card>
  );
}

/** The dry run's bound is an arrival time, so that messages that are held later are left alone. */
function actingOn<Answer>(
  { vhost, filter }: HeldSelection,
  action: 'replay' | 'drop',
  tell: (answer: Answer) => string,
): Pick<ActionProps, 'preview' | 'run'> {
  const [method, target] =
    action === 'drop' ? ['DELETE', path`keyway/held/${vhost}`] : ['POST', path`keyway/held/${vhost}/replay`];
  const ask = action === 'drop' ? dryRun : countedDryRun;
  return {
    preview: (_, until) =>
      ask(path`${`held.${action}`}/${vhost}` + queryOf({ ...filter, until }), 'They are gone.'),
    run: async (_, shown) => tell(await send(method, target + queryOf({ ...filter, until: shown!.bound }))),
  };
}

function Replay(selection: HeldSelection): VNode {
  const { vhost, filter } = selection;
  return (
    <Action
      label="Replay"
      title={`Replay held messages in '${vhost}'?`}
      {...actingOn(selection, 'replay', tellReplay)}
    >
      <p>
        This routes again what is now <Scope {...filter} />, oldest first. A full queue stops the replay.
      </p>
      <SampleOf vhost={vhost} filter={filter} />
      {filter.reason === 'poison' && (
        <p class="note">If their queue is a stream, every reader gets them again.</p>
      )}
    </Action>
  );
}

function Drop(selection: HeldSelection): VNode {
  const tell = ({ dropped }: DroppedJson): string => `Dropped ${countOf(dropped, 'held message')}.`;
  return (
    <Action
      label="Drop"
      title={`Drop held messages in '${selection.vhost}'?`}
      destroys
      {...actingOn(selection, 'drop', tell)}
    >
      <p>
        This destroys what is now <Scope {...selection.filter} />. No replay or undo can bring it back.
      </p>
    </Action>
  );
}
