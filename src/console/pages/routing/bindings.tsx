// Lists, adds and removes single bindings, from an exchange or to a queue.
import type { VNode } from 'preact';
import type { BindingJson, ExchangeJson } from '../../../http/answers.ts';
import { path, send, sendDelete } from '../../api/client.ts';
import type { VhostAndName } from '../../api/types.ts';
import { type Load, SLOW_MS, useGet } from '../../api/use-load.ts';
import { Action } from '../../parts/action.tsx';
import { dryRun } from '../../parts/effects.tsx';
import { TextArea, InputField, Select, tableIn, type Values } from '../../parts/form.tsx';
import { Badge, Card } from '../../parts/layout.tsx';
import { LoadedTable, Search } from '../../parts/lists.tsx';
import { ExchangeLink, Key, Name, Pairs, QueueLink } from '../../parts/names.tsx';
import type { Column } from '../../parts/table.tsx';
import { hrefOf } from '../../route.ts';

export function routingTypeOf({ type, arguments: all }: ExchangeJson): unknown {
  return type === 'x-delayed-message' ? all['x-delayed-type'] : type;
}

export function isCatchAll(exchange: ExchangeJson, binding: BindingJson): boolean {
  return (
    routingTypeOf(exchange) === 'topic' &&
    binding.destination_type === 'queue' &&
    /^#(\.#)*$/.test(binding.routing_key)
  );
}

export const canRebind = (exchange: ExchangeJson): boolean =>
  ['topic', 'direct'].includes(routingTypeOf(exchange) as string);

export const identifyBinding = (binding: BindingJson): unknown[] => [
  binding.source,
  binding.destination_type,
  binding.destination,
  binding.properties_key,
];

export function BindingKey({ routing_key: key, arguments: all }: BindingJson): VNode {
  return (
    <>
      {key === '' ? <span class="zero">no key</span> : <Key of={key} />}
      {Object.keys(all).length > 0 && <Pairs of={all} />}
    </>
  );
}

export function BindingsCard({
  exchange,
  load,
}: {
  exchange: ExchangeJson;
  load: Load<BindingJson[]>;
}): VNode {
  const { vhost, name } = exchange;
  const editor = (queue: string): string =>
    hrefOf({ section: 'queues', vhost, name: queue, options: { tab: 'bindings', exchange: name } });
  const columns: Column<BindingJson>[] = [
    {
      title: 'To',
      cell: (binding) =>
        binding.destination_type === 'queue'
          ? [
              <QueueLink vhost={vhost} name={binding.destination} />,
              ' ',
              isCatchAll(exchange, binding) && <Badge tone="warn">catch-all</Badge>,
            ]
          : [<ExchangeLink vhost={vhost} name={binding.destination} />, ' ', <Badge>exchange</Badge>],
    },
    { title: 'Key', cell: (binding) => <BindingKey {...binding} /> },
    {
      cell: (binding) => [
        binding.destination_type === 'queue' && canRebind(exchange) && (
          <a class="button small" href={editor(binding.destination)}>
            Edit
          </a>
        ),
        <Unbind {...binding} />,
      ],
    },
  ];
  return (
    <Card
      title="Bindings"
      actions={[<Search label="Search bindings" />, <Bind vhost={vhost} exchange={name} />]}
    >
      <LoadedTable
        load={load}
        columns={columns}
        identify={identifyBinding}
        textOf={(binding) => [binding.destination, binding.routing_key]}
        empty="Nothing is bound to it, so what is published here reaches no queue."
      />
    </Card>
  );
}

const SOURCE_COLUMNS: Column<BindingJson>[] = [
  { title: 'From', cell: ({ vhost, source }) => <ExchangeLink vhost={vhost} name={source} /> },
  { title: 'Key', cell: (binding) => <BindingKey {...binding} /> },
];

export function IncomingBindings({ vhost, name }: ExchangeJson): VNode {
  return (
    <Card title="Bindings from other exchanges">
      <LoadedTable
        load={useGet<BindingJson[]>(path`exchanges/${vhost}/${name}/bindings/destination`, SLOW_MS)}
        columns={[...SOURCE_COLUMNS, { cell: (binding) => <Unbind {...binding} /> }]}
        identify={identifyBinding}
        textOf={(binding) => [binding.source, binding.routing_key]}
        empty="No exchange is bound to send to it."
      />
    </Card>
  );
}

/** The bindings of an exclusive queue, which only its own connection can change. */
export function FixedBindings({ vhost, name }: VhostAndName): VNode {
  return (
    <Card title="All bindings">
      <LoadedTable
        load={useGet<BindingJson[]>(path`queues/${vhost}/${name}/bindings`, SLOW_MS)}
        columns={SOURCE_COLUMNS}
        identify={identifyBinding}
        textOf={() => []}
        empty=""
      />
    </Card>
  );
}

/** The dialog asks for the end that is not given. */
export function Bind({ vhost, ...given }: { vhost: string; exchange?: string; queue?: string }): VNode {
  const bind = async (values: Values): Promise<string> => {
    const { exchange = values.source, queue: destination = values.destination } = given;
    const kind = values.kind === 'exchange' ? 'e' : 'q';
    const body = { routing_key: values.key, arguments: tableIn(values.arguments, 'Arguments') };
    await send('POST', path`bindings/${vhost}/e/${exchange}/${kind}/${destination}`, body);
    return `Bound '${destination}' to '${exchange}'.`;
  };
  const title = `Add a binding ${given.queue === undefined ? `from '${given.exchange}'` : `to '${given.queue}'`}`;
  return (
    <Action label="Add binding" title={title} run={bind}>
      {given.exchange === undefined && <InputField label="Exchange" name="source" required />}
      {given.queue === undefined && [
        <Select label="To" name="kind" among={['queue', 'exchange']} />,
        <InputField label="Its name" name="destination" required />,
      ]}
      <InputField label="Key or pattern" name="key" />
      <TextArea label="Arguments" name="arguments" rows={2} hint="JSON, for a headers exchange" />
    </Action>
  );
}

export function Unbind(binding: BindingJson): VNode {
  const { vhost, source, destination, destination_type: type, properties_key: key } = binding;
  const unbind = (): Promise<string> =>
    sendDelete(
      path`bindings/${vhost}/e/${source}/${type[0]}/${destination}/${key}`,
      `Unbound '${destination}' from '${source}'.`,
    );
  return (
    <Action
      label="Unbind"
      title={`Unbind '${destination}' from '${source}'?`}
      look="small"
      destroys
      preview={() => dryRun(path`binding.remove/${vhost}/${source}/${type}/${destination}`)}
      run={unbind}
    >
      <div>
        <Name of={destination} /> will stop getting what <Name of={source} /> sends it by:{' '}
        <BindingKey {...binding} />
      </div>
    </Action>
  );
}
