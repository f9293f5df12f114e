import type { VNode } from 'preact';
import type { QueueJson } from '../../http/answers.ts';
import { path } from '../api/client.ts';
import { type HasRates, rateOf } from '../api/rates.ts';
import { bytes, duration, rate } from '../format.ts';
import { Badge, Page, type Tone } from '../parts/layout.tsx';
import { PagedTable, Search } from '../parts/lists.tsx';
import { InVhost, Name, QueueLink } from '../parts/names.tsx';
import { AllClear, OutOfSight } from '../parts/sight.tsx';
import { Quantity, type Column } from '../parts/table.tsx';
import { useRoute } from '../route.ts';
import { AddQueue } from './add-queue.tsx';

/** The doctor's threshold for a `lagging` finding. */
const LAGGING_SECONDS = 300;

export const toneOfLag = (seconds = 0): Tone | undefined => (seconds >= LAGGING_SECONDS ? 'warn' : undefined);

export function rateColumn<Counter extends string>(
  title: string,
  counter: Counter,
): Column<HasRates<Counter>> {
  const cell = (row: HasRates<Counter>): VNode => (
    <Quantity of={row.message_stats && rateOf(row, counter)} as={rate} />
  );
  return { title, cell, isNumber: true, sort: `message_stats.${counter}_details.rate` };
}

export const QUEUE_COLUMNS = {
  name: {
    title: 'Name',
    sort: 'name',
    cell: ({ vhost, name, state, exclusive, replicas = [], replicas_online: online = replicas }) => (
      <>
        <QueueLink vhost={vhost} name={name} />
        <InVhost of={vhost} /> {state !== 'running' && <Badge tone="bad">{state}</Badge>}{' '}
        {online.length < replicas.length && (
          <Badge tone="warn">
            {online.length} of {replicas.length} replicas
          </Badge>
        )}
        {exclusive && <Badge>exclusive</Badge>}
      </>
    ),
  },
  type: { title: 'Type', sort: 'type', cell: ({ type }) => <span class="note">{type}</span> },
  lag: { title: 'Behind', sort: 'lag', isNumber: true, cell: ({ lag }) => <Quantity of={lag} /> },
  age: {
    title: 'Oldest',
    sort: 'lag_seconds',
    isNumber: true,
    cell: ({ lag_seconds: seconds, lag_seconds_estimated: isEstimate }) => (
      <span class={toneOfLag(seconds)}>
        {isEstimate && '≥ '}
        <Quantity of={seconds} as={duration} />
      </span>
    ),
  },
  published: rateColumn('In', 'publish'),
  delivered: rateColumn('Out', 'deliver_get'),
  consumers: {
    title: 'Consumers',
    sort: 'consumers',
    isNumber: true,
    cell: ({ consumers }) => <Quantity of={consumers} />,
  },
  size: {
    title: 'Stored',
    sort: 'message_bytes',
    isNumber: true,
    cell: ({ message_bytes: size }) => <Quantity of={size} as={bytes} />,
  },
  policy: { title: 'Policy', cell: ({ policy }) => policy && <Name of={policy} /> },
} satisfies Record<string, Column<QueueJson>>;

export function QueuesPage(): VNode {
  return (
    <Page
      title="Queues and streams"
      note="Behind counts what a queue's consumers, or a stream's slowest reader, have yet to ack."
      actions={[<Search label="Search queues" />, <AddQueue />]}
    >
      <OutOfSight need="lists" />
      <PagedTable<QueueJson>
        target={path`queues/${useRoute().vhost}`}
        columns={Object.values(QUEUE_COLUMNS)}
        identify={({ vhost, name }) => [vhost, name]}
        empty={
          <AllClear
            need="lists"
            text="There are no queues yet. Clients declare their own, or you can add one here."
          />
        }
      />
    </Page>
  );
}
