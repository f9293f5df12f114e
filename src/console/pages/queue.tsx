// One queue or stream.
import type { VNode } from 'preact';
import type { BacklogJson, QueueJson, SubscriptionJson } from '../../http/answers.ts';
import { path } from '../api/client.ts';
import { rateOf } from '../api/rates.ts';
import type { VhostAndName } from '../api/types.ts';
import { currentOf, SLOW_MS, useGet } from '../api/use-load.ts';
import { bytes, count, countOf, duration, rate, sum, visible } from '../format.ts';
import { HistoryCharts } from '../parts/history.tsx';
import { Badge, Card, Figure, Loaded, Notice, Page, type Tab, Tabs } from '../parts/layout.tsx';
import { Key, Name } from '../parts/names.tsx';
import { type Column, SHARE_COLUMN, Table } from '../parts/table.tsx';
import { hrefOf } from '../route.ts';
import { Browse } from './browse.tsx';
import { Consumers } from './consumers.tsx';
import { PublishAction } from './publish.tsx';
import { DeleteQueue, Purge } from './queue-actions.tsx';
import { DispatchSwitch, QueueSettings } from './queue-settings.tsx';
import { toneOfLag } from './queues.tsx';
import { FixedBindings } from './routing/bindings.tsx';
import { QueueBindings } from './routing/rebind.tsx';
import { StreamActivity } from './stream.tsx';
import { PartOf, useSuperStreams } from './super-streams.tsx';

export function QueuePage({ vhost, name }: VhostAndName): VNode {
  const load = useGet<QueueJson>(path`queues/${vhost}/${name}`);
  const whole = useSuperStreams(vhost).data?.find(({ partitions }) => partitions.includes(name));
  const queue = currentOf(load);
  const isUp = queue?.state !== 'down';
  return (
    <Page
      title={name}
      note={queue && describe(queue)}
      actions={
        queue && [
          isUp && <PublishAction vhost={vhost} exchange="" queue={name} />,
          isUp && !queue.exclusive && queue.type !== 'stream' && <Purge {...queue} />,
          !queue.exclusive && whole === undefined && <DeleteQueue {...queue} />,
        ]
      }
    >
      {whole && <PartOf whole={whole} />}
      <Loaded load={load} missing={`There is no such queue in the virtual host '${visible(vhost)}'.`}>
        {(found) =>
          isUp ? (
            <Views {...found} />
          ) : (
            <Notice tone="bad">
              <strong>This queue is down.</strong> Its node, <Name of={found.node} />, is not running.
            </Notice>
          )
        }
      </Loaded>
    </Page>
  );
}

function Views(queue: QueueJson): VNode {
  const isStream = queue.type === 'stream';
  const settings: Tab = ['Settings', () => <QueueSettings {...queue} />];
  const tabs: Record<string, Tab> = queue.exclusive
    ? {
        activity: ['Activity', () => <HistoryCharts vhost={queue.vhost} queue={queue} />],
        bindings: ['Bindings', () => <FixedBindings {...queue} />],
        settings,
      }
    : {
        activity: ['Activity', () => (isStream ? <StreamActivity {...queue} /> : <Activity {...queue} />)],
        messages: ['Messages', () => <Browse {...queue} />],
        bindings: ['Bindings', () => <QueueBindings {...queue} />],
        settings,
      };
  return (
    <>
      {queue.state === 'minority' && (
        <Notice tone="bad">Most of its replicas are offline, so it can store nothing.</Notice>
      )}
      {queue.exclusive && <Exclusive {...queue} />}
      {isStream ? <StreamFigures {...queue} /> : <QueueFigures {...queue} />}
      <Tabs tabs={tabs} />
    </>
  );
}

function Exclusive({
  vhost,
  owner_pid_details: owner,
}: QueueJson & { owner_pid_details?: { name: string } }): VNode {
  const href = owner && hrefOf({ section: 'connections', vhost, options: { name: owner.name } });
  return (
    <Notice>
      This queue is exclusive: only <a href={href}>the connection that declared it</a> can read, purge, bind
      or delete it. It is deleted when that connection closes.
    </Notice>
  );
}

function describe({ type, vhost, durable, exclusive, auto_delete: autoDelete, policy }: QueueJson): string {
  const traits = [
    `${type === 'stream' ? 'Stream' : `${type[0].toUpperCase()}${type.slice(1)} queue`} in ${vhost}`,
    durable ? 'durable' : 'transient',
    exclusive && 'exclusive',
    autoDelete && 'auto-delete',
    policy && `policy ${policy}`,
  ];
  return visible(traits.filter(Boolean).join(' · '));
}

/** Messages that are neither ready nor with a consumer, and so are easy to overlook. */
function waitingIn({ messages_delayed: delayed = 0, messages_dlx: deadLetters = 0 }: QueueJson): string[] {
  return [
    delayed > 0 && `${count(delayed)} waiting for a retry`,
    deadLetters > 0 && `${count(deadLetters)} waiting to be dead-lettered`,
  ].filter((phrase) => phrase !== false);
}

function ageOf({ lag_seconds: seconds = 0, lag_seconds_estimated: isEstimate }: QueueJson): string {
  return (isEstimate ? '≥ ' : '') + duration(seconds);
}

function QueueFigures(queue: QueueJson): VNode {
  const { messages = 0, messages_unacknowledged: unacked = 0, lag_seconds: age = 0, consumers = 0 } = queue;
  const [arriving, leaving] = [rateOf(queue, 'publish'), rateOf(queue, 'deliver_get')];
  // A delivery may be requeued, so only acks and deliveries that need no ack lower the depth.
  const finishing = sum(['ack', 'deliver_no_ack', 'get_no_ack'] as const, (counter) =>
    rateOf(queue, counter),
  );
  const trend =
    finishing > arriving
      ? `empty in ${duration(messages / (finishing - arriving))} at this pace`
      : 'not draining';
  return (
    <dl class="figures">
      <Figure
        label="Depth"
        value={count(messages)}
        note={[`${count(unacked)} of them unacked`, ...waitingIn(queue)].join(', ')}
      />
      <Figure label="Oldest message" value={ageOf(queue)} tone={toneOfLag(age)} note={age >= 5 && trend} />
      <Figure label="In" value={rate(arriving)} />
      <Figure label="Out" value={rate(leaving)} note={`${rate(rateOf(queue, 'redeliver'))} redelivered`} />
      <Figure
        label="Consumers"
        value={count(consumers)}
        tone={consumers === 0 && messages > 0 ? 'warn' : undefined}
      />
    </dl>
  );
}

function StreamFigures(stream: QueueJson): VNode {
  const { lag = 0, lag_seconds: seconds = 0, messages = 0, message_bytes: size = 0 } = stream;
  const { local_bytes: local = 0, archived_bytes: archived = 0 } = stream;
  return (
    <dl class="figures">
      <Figure
        label="Lag of the slowest reader"
        value={ageOf(stream)}
        tone={toneOfLag(seconds)}
        note={`${countOf(lag, 'message')} behind`}
      />
      <Figure label="In" value={rate(rateOf(stream, 'publish'))} />
      <Figure label="Out" value={rate(rateOf(stream, 'deliver_get'))} note="to all readers" />
      <Figure label="Consumers" value={count(stream.consumers ?? 0)} />
      <Figure label="Kept" value={count(messages)} note={bytes(size)} />
      {archived > 0 && <Figure label="Archived" value={bytes(archived)} note={`${bytes(local)} local`} />}
    </dl>
  );
}

const BACKLOG_COLUMNS: Column<BacklogJson['keys'][number]>[] = [
  { title: 'Key', cell: ({ key }) => <Key of={key} /> },
  { title: 'Messages', isNumber: true, cell: ({ messages }) => count(messages) },
  SHARE_COLUMN,
];

function Activity(queue: QueueJson): VNode {
  const { vhost, name } = queue;
  const backlog = useGet<BacklogJson>(path`keyway/queues/${vhost}/${name}/backlog`, SLOW_MS);
  const subscriptions = useGet<SubscriptionJson[]>(path`keyway/queues/${vhost}/${name}/subscriptions`);
  const dispatch = subscriptions.data?.[0].dispatch;
  return (
    <>
      <HistoryCharts vhost={vhost} queue={queue} />
      <div class={dispatch === 'key-shared' ? 'stack' : 'columns'}>
        <Card title="Consumers" actions={dispatch && <Badge>{dispatch} dispatch</Badge>}>
          <Loaded load={subscriptions}>{([only]) => <Consumers {...only} />}</Loaded>
        </Card>
        <Card
          title="Backlog by key"
          note={backlog.data?.isEstimate && 'Estimated from a sample.'}
          actions={<DispatchSwitch queue={queue} dispatch={dispatch} />}
        >
          <Loaded load={backlog}>
            {({ keys }) => (
              <Table
                columns={BACKLOG_COLUMNS}
                rows={keys}
                most={10}
                identify={({ key }) => key}
                empty="Nothing waits."
              />
            )}
          </Loaded>
        </Card>
      </div>
    </>
  );
}
