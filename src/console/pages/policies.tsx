import type { VNode } from 'preact';
import type {
  DeletionDryRunJson,
  PolicyDryRunJson,
  PolicyJson,
  PolicyReportJson,
} from '../../http/answers.ts';
import { useRole } from '../api/account.ts';
import { get, path, send, sendDelete } from '../api/client.ts';
import { SLOW_MS, useLoad } from '../api/use-load.ts';
import { count } from '../format.ts';
import { Action, type DryRunView } from '../parts/action.tsx';
import { TextArea, Checkbox, Select, InputField, tableIn, type Values, VhostChoice } from '../parts/form.tsx';
import { Badge, Page } from '../parts/layout.tsx';
import { LoadedTable, Search } from '../parts/lists.tsx';
import { previewOfLosses } from '../parts/losses.tsx';
import { InVhost, Key, Name, Pairs } from '../parts/names.tsx';
import { AllClear, OutOfSight } from '../parts/sight.tsx';
import type { Column } from '../parts/table.tsx';
import { useRoute } from '../route.ts';

const SCOPES = ['queues', 'exchanges', 'all', 'classic_queues', 'quorum_queues', 'streams'];

type Row = PolicyJson & { readonly isOperator?: boolean };

const kindOf = (isOperator = false): string => (isOperator ? 'operator-policies' : 'policies');

function remarksOn({ displaces, outrankedBy, warnings }: PolicyReportJson): string[] {
  return [
    ...displaces
      .filter(({ keys }) => keys.length > 0)
      .map((each) => `${count(each.count)} lose ${each.keys.join(', ')} from '${each.policy}'.`),
    ...outrankedBy.map((each) => `'${each.policy}' outranks it on ${count(each.count)}.`),
    ...warnings.map((warning) => `${warning}.`),
  ];
}

/** The dry run and the change, for an `Action` that sets the policy that its fields describe. */
export function settingPolicy(
  policyOf: (values: Values) => Row | Promise<Row>,
  mustBeNew = false,
): {
  preview: (values: Values) => Promise<DryRunView>;
  run: (values: Values) => Promise<string>;
} {
  const put = async <Answer,>({ vhost, name, isOperator, ...body }: Row, mode?: 'dry-run'): Promise<Answer> =>
    send('PUT', path`keyway/${kindOf(isOperator)}/${vhost}/${name}/${mode}`, body);
  return {
    async preview(values) {
      const report = await put<PolicyDryRunJson>(await policyOf(values), 'dry-run');
      if (mustBeNew && !report.isNew) throw new Error('There is a policy of this name already.');
      const reach = `It would hold for ${count(report.appliesTo)} of the queues and exchanges.`;
      return previewOfLosses(report.losses, [reach, ...remarksOn(report)].join(' '));
    },
    async run(values) {
      const policy = await policyOf(values);
      const report = await put<PolicyReportJson>(policy);
      const done = `Set the policy '${policy.name}', which holds for ${count(report.appliesTo)} of the queues and exchanges.`;
      return [done, ...remarksOn(report)].join(' ');
    },
  };
}

const COLUMNS: Column<Row>[] = [
  {
    title: 'Name',
    cell: ({ name, vhost, isOperator, queue }) => [
      <Name of={name} />,
      <InVhost of={vhost} />,
      ' ',
      isOperator && <Badge>operator</Badge>,
      queue !== undefined && <Badge>goes with its queue</Badge>,
    ],
  },
  {
    title: 'Pattern',
    cell: ({ pattern }) => (pattern === '' ? <span class="note">any name</span> : <Key of={pattern} />),
  },
  { title: 'Applies to', cell: (policy) => <span class="note">{policy['apply-to']}</span> },
  { title: 'Priority', isNumber: true, cell: ({ priority }) => priority },
  { title: 'Definition', cell: ({ definition }) => <Pairs of={definition} /> },
  { cell: (policy) => <Changes {...policy} /> },
];

export function PoliciesPage(): VNode {
  const { vhost } = useRoute();
  const ask = async (signal: AbortSignal): Promise<Row[]> => {
    const ofKind = async (isOperator: boolean): Promise<Row[]> =>
      (await get<PolicyJson[]>(path`${kindOf(isOperator)}/${vhost}`, signal)).map((each) => ({
        ...each,
        isOperator,
      }));
    return (await Promise.all([ofKind(false), ofKind(true)])).flat();
  };
  return (
    <Page
      title="Policies"
      note="Of those that match a queue or an exchange, only the one of highest priority holds."
      actions={[<Search label="Search policies" />, useRole('policymaker') && <Edit />]}
    >
      <OutOfSight need="lists" />
      <section class="card flush">
        <LoadedTable
          load={useLoad('policies', ask, SLOW_MS)}
          columns={COLUMNS}
          identify={(row) => [row.vhost, row.name, row.isOperator]}
          textOf={(row) => [row.name, row.pattern, JSON.stringify(row.definition)]}
          empty={
            <AllClear
              need="lists"
              text="There are no policies. A policy changes live queues and exchanges, with no change to any client."
            />
          }
        />
      </section>
    </Page>
  );
}

function Changes(policy: Row): VNode | null {
  const { vhost, name, isOperator, definition } = policy;
  const remove = (): Promise<string> =>
    sendDelete(path`${kindOf(isOperator)}/${vhost}/${name}`, `Deleted the policy '${name}'.`);
  const preview = async (): Promise<DryRunView> => {
    const target = path`keyway/${kindOf(isOperator)}/${vhost}/${name}/dry-run`;
    return previewOfLosses((await send<DeletionDryRunJson>('DELETE', target)).losses);
  };
  if (!useRole(isOperator ? 'administrator' : 'policymaker')) return null;
  return (
    <>
      <Edit policy={policy} />
      <Action
        label="Delete"
        title={`Delete the policy '${name}' in '${vhost}'?`}
        look="small"
        destroys
        preview={preview}
        run={remove}
      >
        <p>
          What <Name of={name} /> governs loses these settings at once, and falls to the next policy that
          matches.
        </p>
        <Pairs of={definition} />
      </Action>
    </>
  );
}

function Edit({ policy }: { policy?: Row }): VNode {
  const isAdministrator = useRole('administrator');
  const saving = settingPolicy(
    (values) => ({
      ...(policy ?? { vhost: values.vhost, name: values.name, isOperator: Boolean(values.operator) }),
      pattern: values.pattern,
      'apply-to': values.scope as Row['apply-to'],
      priority: Number(values.priority),
      definition: tableIn(values.definition, 'Definition') as Row['definition'],
      // An edited pattern is meant to match other queues too, so the policy is no longer tied to its queue.
      queue: values.pattern === policy?.pattern ? policy.queue : undefined,
    }),
    policy === undefined,
  );
  return (
    <Action
      label={policy ? 'Edit' : 'Add policy'}
      title={policy ? `Edit ${policy.name}` : 'Add a policy'}
      verb="Save"
      look={policy && 'small'}
      {...saving}
    >
      {!policy && [<InputField label="Name" name="name" required />, <VhostChoice />]}
      <InputField
        label="Pattern"
        name="pattern"
        class="key"
        defaultValue={policy && (policy.pattern || '.*')}
        hint="A regular expression that matches anywhere in a name. For every name, write .*"
        required
      />
      <Select label="Applies to" name="scope" among={SCOPES} initial={policy?.['apply-to']} />
      <InputField
        label="Priority"
        name="priority"
        type="number"
        defaultValue={String(policy?.priority ?? 0)}
        required
      />
      <TextArea
        label="Definition"
        name="definition"
        rows={5}
        defaultValue={policy && JSON.stringify(policy.definition, undefined, 2)}
        hint='JSON, such as {"dispatch": "fair"}.'
        required
      />
      {!policy && isAdministrator && (
        <Checkbox label="An operator policy, which caps the others" name="operator" />
      )}
    </Action>
  );
}
