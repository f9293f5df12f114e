// Super streams and Pulsar's partitioned topics, which are both a name for an ordered list of streams.
import type { VNode } from 'preact';
import type { QueueJson, SuperStreamJson } from '../../http/answers.ts';
import { path, send } from '../api/client.ts';
import type { VhostAndName } from '../api/types.ts';
import { type Load, SLOW_MS, useGet } from '../api/use-load.ts';
import { count, countOf, visible } from '../format.ts';
import { Action } from '../parts/action.tsx';
import { ArgumentFields, argumentsIn } from '../parts/argument-fields.tsx';
import { dryRun } from '../parts/effects.tsx';
import { InputField, type Values, VhostChoice } from '../parts/form.tsx';
import { Card, Loaded, Notice, Page } from '../parts/layout.tsx';
import { LoadedTable, Search } from '../parts/lists.tsx';
import { InVhost, Name, ShortList, SuperStreamLink } from '../parts/names.tsx';
import { AllClear, OutOfSight } from '../parts/sight.tsx';
import { type Column, Table } from '../parts/table.tsx';
import { go, queryOf, useRoute } from '../route.ts';
import { QUEUE_FIELDS } from './add-queue.tsx';
import { QUEUE_COLUMNS } from './queues.tsx';

const KINDS = { 'super-stream': 'super stream', 'partitioned-topic': 'partitioned topic' };

const COLUMNS: Column<SuperStreamJson>[] = [
  { title: 'Name', cell: (row) => [<SuperStreamLink {...row} />, <InVhost of={row.vhost} />] },
  { title: 'Kind', cell: ({ kind }) => <span class="note">{KINDS[kind]}</span> },
  { title: 'Partitions', isNumber: true, cell: ({ partitions }) => count(partitions.length) },
];

const PARTITION_FIELDS =
  'vhost,name,state,node,replicas,replicas_online,lag,lag_seconds,lag_seconds_estimated,consumers,message_bytes,message_stats.publish_details,message_stats.deliver_get_details';

export function useSuperStreams(vhost: string | undefined): Load<SuperStreamJson[]> {
  return useGet(path`keyway/super-streams/${vhost}`, SLOW_MS);
}

/** For the page of a partition, or of a super stream's exchange. */
export function PartOf({ whole }: { whole: SuperStreamJson }): VNode {
  return (
    <Notice>
      This is part of the {KINDS[whole.kind]} <SuperStreamLink {...whole} />, which has{' '}
      {countOf(whole.partitions.length, 'partition')} and is deleted as a whole.
    </Notice>
  );
}

export function SuperStreamsPage(): VNode {
  return (
    <Page
      title="Super streams"
      note="Streams in partitions, which Pulsar's clients call partitioned topics."
      actions={[<Search label="Search super streams" />, <Add />]}
    >
      <OutOfSight need="lists" />
      <section class="card flush">
        <LoadedTable
          load={useSuperStreams(useRoute().vhost)}
          columns={COLUMNS}
          identify={({ vhost, name }) => [vhost, name]}
          textOf={({ name }) => [name]}
          empty={<AllClear need="lists" text="There are no super streams." />}
        />
      </section>
    </Page>
  );
}

export function SuperStreamPage({ vhost, name }: VhostAndName): VNode {
  const load = useSuperStreams(vhost);
  const whole = load.data?.find((each) => each.name === name);
  return (
    <Page
      title={name}
      note={whole && visible(`A ${KINDS[whole.kind]} in ${vhost}`)}
      actions={whole && <Delete {...whole} />}
    >
      <Loaded load={load}>
        {() =>
          whole ? <Partitions {...whole} /> : <Notice tone="warn">There is no such super stream.</Notice>
        }
      </Loaded>
    </Page>
  );
}

function Partitions({ vhost, partitions }: SuperStreamJson): VNode {
  const load = useGet<QueueJson[]>(path`queues/${vhost}` + queryOf({ columns: PARTITION_FIELDS }), SLOW_MS);
  const { name, lag, age, published, delivered, consumers, size } = QUEUE_COLUMNS;
  const node: Column<QueueJson> = { title: 'Node', cell: (queue) => <Name of={queue.node} /> };
  return (
    <Card title="Partitions">
      <Loaded load={load}>
        {(queues) => {
          const byName = new Map(queues.map((queue) => [queue.name, queue]));
          const missing = partitions.filter((each) => !byName.has(each));
          return [
            missing.length > 0 && (
              <Notice tone="warn">
                These partitions have no stream: <ShortList of={missing} />.
              </Notice>
            ),
            <Table
              columns={[name, lag, age, published, delivered, consumers, size, node]}
              rows={partitions.flatMap((each) => byName.get(each) ?? [])}
              identify={(queue) => queue.name}
              empty=""
            />,
          ];
        }}
      </Loaded>
    </Card>
  );
}

function Add(): VNode {
  const add = async (values: Values): Promise<string> => {
    const { vhost, name, partitions } = values;
    const all = Object.entries(argumentsIn(values, QUEUE_FIELDS));
    await send('PUT', path`stream/super-streams/${vhost}/${name}`, {
      partitions: Number(partitions),
      arguments: Object.fromEntries(all.map(([key, value]) => [key.slice('x-'.length), value])),
    });
    go({ section: 'super-streams', vhost, name });
    return `Declared the super stream '${name}'.`;
  };
  return (
    <Action label="Add super stream" title="Add a super stream" run={add}>
      <InputField label="Name" name="name" required />
      <VhostChoice />
      <InputField label="Partitions" name="partitions" type="number" min={1} defaultValue="3" required />
      <ArgumentFields of={QUEUE_FIELDS} type="stream" />
    </Action>
  );
}

function Delete({ vhost, name, kind }: SuperStreamJson): VNode {
  const remove = async (): Promise<string> => {
    await send('DELETE', path`stream/super-streams/${vhost}/${name}`);
    go({ section: 'super-streams', vhost });
    return `Deleted the ${KINDS[kind]} '${name}'.`;
  };
  return (
    <Action
      label="Delete"
      title={`Delete the ${KINDS[kind]} '${name}' in '${vhost}'?`}
      destroys
      preview={() => dryRun(path`super-stream.delete/${vhost}/${name}`)}
      run={remove}
    />
  );
}
