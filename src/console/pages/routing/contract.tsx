// An exchange's legal routing keys, and who has used others.
import type { VNode } from 'preact';
import type { ExchangeJson, TrafficJson } from '../../../http/answers.ts';
import { useRole } from '../../api/account.ts';
import { path } from '../../api/client.ts';
import { count, moment, sum } from '../../format.ts';
import { Action, type DryRunView } from '../../parts/action.tsx';
import { linesOf } from '../../parts/argument-fields.tsx';
import { countedDryRun } from '../../parts/effects.tsx';
import { Select, TextArea, type Values } from '../../parts/form.tsx';
import { Badge, Card, Empty } from '../../parts/layout.tsx';
import { Key, Keys, Name } from '../../parts/names.tsx';
import { type Column, Table } from '../../parts/table.tsx';
import { queryOf } from '../../route.ts';
import { ownPolicy, OwnPolicyNote } from '../own-policy.tsx';
import { settingPolicy } from '../policies.tsx';

type Breach = NonNullable<TrafficJson['contract']>['breaches'][number];

/** A row without a key stands for the keys that the broker has not counted apart. */
type Row = Pick<Breach, 'producer' | 'messages' | 'lastSeen'> & Partial<Breach['keys'][number]>;

type ContractProps = Pick<TrafficJson, 'contract'> & { readonly exchange: ExchangeJson };

const COLUMNS: Column<Row>[] = [
  { title: 'Broken by', cell: ({ producer }) => <Name of={producer} /> },
  {
    title: 'With the key',
    cell: ({ key }) => (key === undefined ? <span class="note">other keys</span> : <Key of={key} />),
  },
  { title: 'Nearest legal pattern', cell: ({ nearest }) => nearest !== undefined && <Key of={nearest} /> },
  { title: 'Messages', isNumber: true, cell: ({ messages }) => count(messages) },
  { title: "Producer's latest", isNumber: true, cell: ({ lastSeen }) => moment(lastSeen) },
];

function rowsOf({ producer, lastSeen, keys, messages }: Breach): Row[] {
  const others = { messages: messages - sum(keys, (each) => each.messages) };
  return [...keys, others].filter((row) => row.messages > 0).map((row) => ({ ...row, producer, lastSeen }));
}

export function ContractCard({ exchange, contract }: ContractProps): VNode {
  const isSettable = useRole('policymaker') && !('x-contract' in exchange.arguments);
  return (
    <Card
      title="Contract"
      note={contract && <Keys of={contract.patterns} />}
      actions={[
        contract && <Badge>{contract.mode}</Badge>,
        isSettable && <SetContract exchange={exchange} contract={contract} />,
      ]}
    >
      {contract ? (
        <Table
          columns={COLUMNS}
          rows={contract.breaches.flatMap(rowsOf)}
          identify={({ producer, key }) => [producer, key]}
          empty="No producer has broken it with a key that you may read."
        />
      ) : (
        <Empty>It has none, so every routing key is legal.</Empty>
      )}
    </Card>
  );
}

function SetContract({ exchange, contract }: ContractProps): VNode {
  const { vhost, name } = exchange;
  const policy = settingPolicy(({ patterns, mode }) =>
    ownPolicy(exchange, { contract: linesOf(patterns), 'contract-mode': mode }),
  );
  const preview = async (values: Values): Promise<DryRunView> => {
    await policy.preview(values);
    const query = queryOf({ patterns: linesOf(values.patterns).join('\n') });
    return countedDryRun(path`contract.set/${vhost}/${name}` + query, 'It allows every key of the last day.');
  };
  const declaredMode = exchange.arguments['x-contract-mode'];
  return (
    <Action
      label={contract ? 'Edit contract' : 'Add contract'}
      title={`Set the contract of '${name}'`}
      verb="Save"
      look="small"
      preview={preview}
      run={policy.run}
    >
      <TextArea
        label="Legal keys"
        name="patterns"
        rows={5}
        defaultValue={contract?.patterns.join('\n')}
        hint="One pattern per line. * stands for one word, and # for any number."
        required
      />
      <Select
        label="Mode"
        name="mode"
        among={typeof declaredMode === 'string' ? [declaredMode] : ['observe', 'enforce']}
        initial={contract?.mode}
        hint="Observe only counts breaches. Enforce refuses them, which closes the publisher's channel."
      />
      <OwnPolicyNote of={exchange} />
    </Action>
  );
}
