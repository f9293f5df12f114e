import type { VNode } from 'preact';
import type { BindingJson, ExchangeJson, KeyTrafficJson, TrafficJson } from '../../../http/answers.ts';
import { path, send } from '../../api/client.ts';
import type { VhostAndName } from '../../api/types.ts';
import { currentOf, SLOW_MS, useGet } from '../../api/use-load.ts';
import { bytes, count, rate, visible } from '../../format.ts';
import { Action } from '../../parts/action.tsx';
import { ArgumentsCard } from '../../parts/arguments.tsx';
import { dryRun } from '../../parts/effects.tsx';
import { Switch } from '../../parts/form.tsx';
import { Badge, Card, Empty, Loaded, Page, Tabs } from '../../parts/layout.tsx';
import { ShortList, Key, ReachedLink } from '../../parts/names.tsx';
import { AllClear } from '../../parts/sight.tsx';
import { type Column, SHARE_COLUMN, Table } from '../../parts/table.tsx';
import { go, queryOf, setOptions, useRoute } from '../../route.ts';
import { PublishAction } from '../publish.tsx';
import { PartOf, useSuperStreams } from '../super-streams.tsx';
import { BindingsCard, IncomingBindings, isCatchAll } from './bindings.tsx';
import { ContractCard } from './contract.tsx';
import { Flow } from './flow.tsx';
import { TrialForm, useTrial } from './trial.tsx';

const WINDOWS = { minute: 'Minute', hour: 'Hour', day: 'Day' };

export function ExchangePage({ vhost, name }: VhostAndName): VNode {
  const target = path`exchanges/${vhost}/${name}`;
  const load = useGet<ExchangeJson>(target, SLOW_MS);
  const exchange = currentOf(load);
  const whole = useSuperStreams(vhost).data?.find(
    (each) => each.kind === 'super-stream' && each.name === name,
  );
  // The default exchange has a binding for every queue, and none of them can be changed.
  const isDefault = name === 'amq.default';
  const bindings = useGet<BindingJson[]>(
    `${target}/bindings/${isDefault ? 'destination' : 'source'}`,
    SLOW_MS,
  );
  return (
    <Page
      title={name}
      note={exchange && describe(exchange)}
      actions={
        exchange && [
          !exchange.internal && <PublishAction vhost={vhost} exchange={name} />,
          !name.startsWith('amq.') && whole === undefined && <Delete {...exchange} />,
        ]
      }
    >
      {whole && <PartOf whole={whole} />}
      <Loaded load={load} missing={`There is no such exchange in the virtual host '${visible(vhost)}'.`}>
        {(found) => (
          <Tabs
            tabs={{
              traffic: [
                'Traffic',
                () => <TrafficView exchange={{ ...found, name }} bindings={bindings.data ?? []} />,
              ],
              ...(!isDefault && {
                bindings: [
                  'Bindings',
                  () => (
                    <>
                      <BindingsCard exchange={found} load={bindings} />
                      <IncomingBindings {...found} />
                    </>
                  ),
                ],
                settings: ['Settings', () => <ArgumentsCard of={found.arguments} />],
              }),
            }}
          />
        )}
      </Loaded>
    </Page>
  );
}

function describe({ type, vhost, durable, internal, auto_delete: autoDelete, policy }: ExchangeJson): string {
  const traits = [
    `Exchange in ${vhost}`,
    type,
    durable ? 'durable' : 'transient',
    internal && 'internal',
    autoDelete && 'auto-delete',
    policy && `policy ${policy}`,
  ];
  return visible(traits.filter(Boolean).join(' · '));
}

function TrafficView({
  exchange,
  bindings,
}: {
  exchange: ExchangeJson;
  bindings: readonly BindingJson[];
}): VNode {
  const { vhost, name } = exchange;
  const { window = 'minute' } = useRoute().options;
  const load = useGet<TrafficJson>(path`keyway/exchanges/${vhost}/${name}/traffic` + queryOf({ window }));
  const trial = useTrial(exchange);
  const catchAlls = new Set(
    bindings.filter((each) => isCatchAll(exchange, each)).map((each) => each.destination),
  );
  const windows = (
    <Switch
      label="Window"
      among={WINDOWS}
      value={window}
      onChange={(chosen) => setOptions({ window: chosen })}
    />
  );
  return (
    <Loaded load={load}>
      {({ keys, contract }) => (
        <>
          <Card title="Flow" note={`Widths follow the mean rates of the last ${window}.`} actions={windows}>
            {keys.length === 0 ? (
              <Empty>
                <AllClear need="readsAll" text={`Nothing has been published here in the last ${window}.`} />
              </Empty>
            ) : (
              <Flow exchange={exchange} keys={keys} catchAlls={catchAlls} reached={trial.data?.queues} />
            )}
            <TrialForm vhost={vhost} load={trial} />
          </Card>
          {name !== 'amq.default' && <ContractCard exchange={exchange} contract={contract} />}
          {keys.length > 0 && (
            <Card title="Routing keys">
              <Table columns={keyColumns(vhost)} rows={keys} most={20} identify={({ key }) => key} empty="" />
            </Card>
          )}
        </>
      )}
    </Loaded>
  );
}

const keyColumns = (vhost: string): Column<KeyTrafficJson>[] => [
  { title: 'Key', cell: (row) => [<Key of={row.key} />, ' ', row.isEstimate && <Badge>estimate</Badge>] },
  { title: 'Rate', isNumber: true, cell: (row) => rate(row.rate) },
  SHARE_COLUMN,
  { title: 'Bytes', isNumber: true, cell: (row) => bytes(row.bytes) },
  { title: 'Producers', cell: (row) => <ShortList of={row.producers} most={3} /> },
  {
    title: 'Queues',
    cell: ({ queues, unroutable }) => (
      <>
        <ShortList of={queues} most={4} draw={(name) => <ReachedLink vhost={vhost} name={name} />} />{' '}
        {unroutable > 0 && <Badge tone="bad">{count(unroutable)} unroutable</Badge>}
      </>
    ),
  },
];

function Delete({ vhost, name }: ExchangeJson): VNode {
  const remove = async (): Promise<string> => {
    await send('DELETE', path`exchanges/${vhost}/${name}`);
    go({ section: 'exchanges', vhost });
    return `Deleted the exchange '${name}'.`;
  };
  return (
    <Action
      label="Delete"
      title={`Delete the exchange '${name}' in '${vhost}'?`}
      destroys
      preview={() => dryRun(path`exchange.delete/${vhost}/${name}`)}
      run={remove}
    >
      <p>A client that then publishes to it loses its channel. The queues stay.</p>
    </Action>
  );
}
