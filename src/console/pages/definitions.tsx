import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { ImportJson } from '../../http/answers.ts';
import { useRole } from '../api/account.ts';
import { path, request, send } from '../api/client.ts';
import { ONCE, useLoad } from '../api/use-load.ts';
import { count, countOf, moment, visible } from '../format.ts';
import { Action, type DryRunView } from '../parts/action.tsx';
import { download } from '../parts/download.ts';
import { InputField, useSubmit } from '../parts/form.tsx';
import { Card, Loaded, Notice, Page } from '../parts/layout.tsx';
import { previewOfLosses } from '../parts/losses.tsx';
import { InVhost, Name } from '../parts/names.tsx';
import { type Column, Table } from '../parts/table.tsx';
import { useRoute } from '../route.ts';

const MOST_WARNINGS = 20;

export function DefinitionsPage(): VNode {
  const { vhost } = useRoute();
  const scope = vhost === undefined ? 'the whole broker' : `the virtual host '${visible(vhost)}'`;
  return (
    <Page
      title="Definitions"
      note={`The queues, exchanges, bindings and policies of ${scope}, in RabbitMQ's format.`}
    >
      {useRole('administrator') ? (
        <div class="columns">
          <Export vhost={vhost} />
          <Import vhost={vhost} />
        </div>
      ) : (
        <Notice tone="warn">You are not allowed to see this. It takes the administrator tag.</Notice>
      )}
    </Page>
  );
}

function Export({ vhost }: { vhost?: string }): VNode {
  const { onSubmit, isBusy, failure } = useSubmit(async () =>
    download('definitions.json', await request(path`definitions/${vhost}`)),
  );
  return (
    <Card title="Export">
      <form class="stack" onSubmit={onSubmit}>
        <p>
          The file holds no messages. It does hold {vhost === undefined && 'password hashes and '}the
          credentials of links, so keep it safe.
        </p>
        {failure && <Notice tone="bad">{failure}</Notice>}
        <button disabled={isBusy}>Download</button>
      </form>
    </Card>
  );
}

interface ChosenFile {
  readonly name: string;
  readonly savedAt: number;
  readonly bytes: ArrayBuffer;
  readonly serial: number;
}

function Import({ vhost }: { vhost?: string }): VNode {
  const [chosen, setChosen] = useState<ChosenFile>();
  const choose = async (input: HTMLInputElement): Promise<void> => {
    const file = input.files![0];
    const bytes = await file.arrayBuffer();
    setChosen({ name: file.name, savedAt: file.lastModified, bytes, serial: (chosen?.serial ?? 0) + 1 });
    // A browser reports no change when the same file is chosen again, even if the file has been edited.
    input.value = '';
  };
  return (
    <Card title="Import">
      <InputField
        label="A file of definitions"
        hint="It is checked first, and nothing changes until you import it. If you edit it, choose it again."
        type="file"
        onChange={({ currentTarget }) => void choose(currentTarget)}
      />
      {chosen && [
        <p>
          <Name of={chosen.name} />, as saved at {moment(chosen.savedAt)}
        </p>,
        <Checked key={chosen.serial} vhost={vhost} file={chosen} />,
      ]}
    </Card>
  );
}

type Report = Required<ImportJson>;
type Replacement = Report['replaced'][number];

const kindOf = (section: string): string => section.replaceAll('_', ' ');

function listOf({ created }: ImportJson): string {
  const made = Object.entries(created).filter(([, amount]) => amount > 0);
  return made.map(([section, amount]) => `${kindOf(section)}: ${count(amount)}`).join(', ') || 'nothing';
}

const REPLACED_COLUMNS: Column<Replacement>[] = [
  { title: 'Among', cell: ({ section }) => kindOf(section) },
  {
    title: 'Name',
    cell: ({ name, vhost }) => [<Name of={name} />, vhost !== undefined && <InVhost of={vhost} />],
  },
  { title: 'Replaced', cell: ({ fields }) => fields?.join(', ') ?? 'all of it' },
];

function Changes(report: Report): VNode {
  const { replaced } = report;
  return (
    <>
      <p>
        New in it: {listOf(report)}.{' '}
        {replaced.length === 0 ? (
          'It replaces nothing.'
        ) : (
          <strong>It replaces {countOf(replaced.length, 'entry')}:</strong>
        )}
      </p>
      {replaced.length > 0 && (
        <Table columns={REPLACED_COLUMNS} rows={replaced} identify={(row) => row} most={10} empty="" />
      )}
    </>
  );
}

function Checked({ vhost, file: { name, bytes } }: { vhost?: string; file: ChosenFile }): VNode {
  const target = path`keyway/definitions/${vhost}`;
  const check = (): Promise<Report> => send('POST', `${target}?dry-run=true`, bytes);
  const load = useLoad(target, check, ONCE);
  const preview = async (): Promise<DryRunView> => {
    const report = await check();
    const { view, destroys } = previewOfLosses(report.losses);
    const replaced = report.replaced.map((each) => [JSON.stringify(each), 1] as const);
    return { view: [<Changes {...report} />, view], destroys: new Map([...destroys, ...replaced]) };
  };
  const run = async (): Promise<string> => {
    const { warnings } = await send<ImportJson>('POST', target, bytes);
    // A large import names the entries that a client's change has kept out meanwhile.
    const known = new Set(load.data?.warnings);
    const unforeseen = warnings.filter((warning) => !known.has(warning));
    if (unforeseen.length === 0) return `Imported '${name}'.`;
    return `Imported '${name}', with ${countOf(unforeseen.length, 'new warning')}: ${unforeseen.slice(0, 3).join('; ')}.`;
  };
  const title = `Import '${name}' into ${vhost === undefined ? 'the whole broker' : `'${vhost}'`}?`;
  return (
    <Loaded load={load}>
      {(report) => (
        <div class="stack">
          <p>The file is valid.</p>
          <Changes {...report} />
          {report.warnings.slice(0, MOST_WARNINGS).map((warning) => (
            <Notice tone="warn">{visible(warning)}</Notice>
          ))}
          {report.warnings.length > MOST_WARNINGS && (
            <p>And {countOf(report.warnings.length - MOST_WARNINGS, 'further warning')}.</p>
          )}
          <Action label="Import" title={title} destroys preview={preview} run={run}>
            <p>All of the file is applied, or none.</p>
          </Action>
        </div>
      )}
    </Loaded>
  );
}
