import type { VNode } from 'preact';
import type { NodeJson, OverviewJson, PageJson, QueueJson } from '../../http/answers.ts';
import { useRole } from '../api/account.ts';
import { RequestError, get, path } from '../api/client.ts';
import { SLOW_MS, useGet, useLoad } from '../api/use-load.ts';
import { bytes, countOf, duration, visible } from '../format.ts';
import { HistoryCharts } from '../parts/history.tsx';
import { Badge, Card, Loaded, Notice, Page } from '../parts/layout.tsx';
import { Name } from '../parts/names.tsx';
import { AllClear, OutOfSight } from '../parts/sight.tsx';
import { type Column, Table, Usage } from '../parts/table.tsx';
import { hrefOf, useRoute } from '../route.ts';
import { ArchiveCard } from './archive.tsx';
import { Findings } from './findings.tsx';
import { NatsServers } from './nats-servers.tsx';
import { QUEUE_COLUMNS } from './queues.tsx';

const MOST_BEHIND = 6;

export function OverviewPage(): VNode {
  const { vhost } = useRoute();
  const { data } = useGet<OverviewJson>(
    'overview?columns=cluster_name,product_version,replicated_by,object_totals',
    SLOW_MS,
  );
  const isMonitor = useRole('monitoring');
  const totals = (['queue', 'exchange', 'connection', 'consumer'] as const).map((noun) =>
    countOf(data?.object_totals[`${noun}s`] ?? 0, noun),
  );
  const about = data && [visible(data.cluster_name), `version ${data.product_version}`];
  return (
    <Page title="Overview" note={about?.concat(vhost === undefined ? totals : []).join(' · ') ?? '…'}>
      <Alarms />
      <HistoryCharts vhost={vhost} />
      <div class="columns wide-first">
        <Findings />
        <div class="stack">
          <Behind vhost={vhost} />
          {isMonitor && <Nodes />}
          {isMonitor && data?.replicated_by === 'nats' && <NatsServers />}
          {isMonitor && <ArchiveCard />}
        </div>
      </div>
    </Page>
  );
}

/** Reads alarms from the health check, which unlike the list of nodes needs only the management tag. */
function Alarms(): VNode | null {
  const check = (signal: AbortSignal): Promise<RequestError | undefined> =>
    get('health/checks/alarms', signal).then(
      () => undefined,
      (error: unknown) =>
        error instanceof RequestError && error.status === 503 ? error : Promise.reject(error),
    );
  const { data: alarm } = useLoad('alarms', check, 5000);
  const largest = hrefOf({ section: 'queues', options: { sort: 'message_bytes', reverse: 'true' } });
  if (!alarm) return null;
  // A node that is cut off blocks publishers too, and destroying messages would not help it.
  const { condition, needs_room: needsRoom } = alarm.body;
  return (
    <Notice tone="bad">
      <strong>Publishers are blocked.</strong> {condition ? `The node is ${condition}.` : alarm.message}{' '}
      {needsRoom ? (
        <>
          Consumers go on, and the alarm ends by itself once there is room. Drain or purge{' '}
          <a href={largest}>the largest queues</a>, drop{' '}
          <a href={hrefOf({ section: 'held' })}>held messages</a>, or add memory or disk.
        </>
      ) : (
        'Check that the other nodes and the NATS servers are running, and that this one can reach them.'
      )}
    </Notice>
  );
}

function Behind({ vhost }: { vhost?: string }): VNode {
  const query = `?page=1&page_size=${MOST_BEHIND}&sort=lag_seconds&sort_reverse=true`;
  const load = useGet<PageJson<QueueJson>>(path`queues/${vhost}` + query, SLOW_MS);
  const all = hrefOf({ section: 'queues', vhost, options: { sort: 'lag_seconds', reverse: 'true' } });
  const { name, lag, age } = QUEUE_COLUMNS;
  return (
    <Card title="Furthest behind" actions={<a href={all}>All queues</a>}>
      <Loaded load={load}>
        {({ items }) => (
          <Table
            columns={[name, lag, age]}
            rows={items.filter((queue) => (queue.lag_seconds ?? 0) >= 1)}
            identify={(queue) => [queue.vhost, queue.name]}
            empty={<AllClear need="lists" text="Every running queue and every reader has caught up." />}
          />
        )}
      </Loaded>
      <OutOfSight need="lists" />
    </Card>
  );
}

const NODE_COLUMNS: Column<NodeJson>[] = [
  {
    title: 'Node',
    cell: (node) => (
      <>
        <Name of={node.name} /> <NodeState {...node} />
        {node.uptime !== undefined && <p class="note">up {duration(node.uptime / 1000)}</p>}
      </>
    ),
  },
  {
    title: 'Memory',
    isNumber: true,
    cell: (node) => (
      <Usage used={node.mem_used} limit={node.mem_limit} tone={node.mem_alarm ? 'bad' : undefined} />
    ),
  },
  {
    title: 'Free disk',
    isNumber: true,
    cell: ({ disk_free: free, uptime }) =>
      free === undefined ? uptime !== undefined && 'no disk' : bytes(free),
  },
];

function NodeState(node: NodeJson): VNode {
  if (!node.running) return <Badge tone="bad">down</Badge>;
  if (node.mem_alarm) return <Badge tone="bad">low on memory</Badge>;
  if (node.disk_free_alarm) return <Badge tone="bad">low on disk</Badge>;
  return node.being_drained ? <Badge tone="warn">draining</Badge> : <Badge tone="good">running</Badge>;
}

function Nodes(): VNode {
  return (
    <Card title="Nodes">
      <Loaded load={useGet<NodeJson[]>('nodes', 5000)}>
        {(nodes) => (
          <Table columns={NODE_COLUMNS} rows={nodes} identify={({ name }) => name} empty="No node answers." />
        )}
      </Loaded>
    </Card>
  );
}
