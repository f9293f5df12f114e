// A queue's bindings: replacing all its bindings on one exchange after a preview, and undoing that.
import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type {
  BindingJson,
  ExchangeJson,
  QueueJson,
  RebindJson,
  UndoableJson,
  UndoJson,
} from '../../../http/answers.ts';
import { get, path, send } from '../../api/client.ts';
import { SLOW_MS, useGet, useLoad } from '../../api/use-load.ts';
import { count, countOf, moment, percent, visible } from '../../format.ts';
import { Action, type DryRunView } from '../../parts/action.tsx';
import { linesOf } from '../../parts/argument-fields.tsx';
import { TextArea, Checkbox } from '../../parts/form.tsx';
import { Badge, Card, Empty, Loaded, Notice, type Tone } from '../../parts/layout.tsx';
import { Search, SearchedTable } from '../../parts/lists.tsx';
import { ExchangeLink, ShortList, Key, Keys, Name } from '../../parts/names.tsx';
import { type Column, Table } from '../../parts/table.tsx';
import { setOptions, useRoute } from '../../route.ts';
import { Bind, BindingKey, canRebind, identifyBinding, Unbind } from './bindings.tsx';
import { HeldSample, tellReplay } from './held.tsx';

type Fate = 'kept' | 'dropped' | 'gained';
type PreviewRow = RebindJson[Fate][number];

const TONES: Record<Fate, Tone | undefined> = { dropped: 'warn', gained: undefined, kept: 'good' };

const PREVIEW_COLUMNS: Column<PreviewRow & { fate: Fate }>[] = [
  {
    title: 'Fate',
    cell: ({ fate, isEstimate }) => <Badge tone={TONES[fate]}>{isEstimate ? `partly ${fate}` : fate}</Badge>,
  },
  { title: 'Key', cell: ({ key }) => <Key of={key} /> },
  { title: 'Producers', cell: ({ producers }) => <ShortList of={producers} most={3} /> },
  { title: 'Messages', isNumber: true, cell: ({ messages }) => count(messages) },
  { title: 'Share', isNumber: true, cell: (row) => percent(row.percent) },
];

const rebindPath = ({ vhost, name }: QueueJson): string => path`keyway/queues/${vhost}/${name}/rebind`;

export function QueueBindings(queue: QueueJson): VNode {
  const { vhost, name } = queue;
  const load = useGet<BindingJson[]>(path`queues/${vhost}/${name}/bindings`, SLOW_MS);
  const undoable = useGet<UndoableJson[]>(`${rebindPath(queue)}/undo`, SLOW_MS).data ?? [];
  const bindings = (load.data ?? []).filter(({ source }) => source !== '');
  const exchange = useRoute().options.exchange || bindings.at(0)?.source;
  const bound = bindings.filter(({ source }) => source === exchange).map((binding) => binding.routing_key);
  const columns: Column<BindingJson>[] = [
    { title: 'From', cell: ({ source }) => <ExchangeLink vhost={vhost} name={source} /> },
    { title: 'Key', cell: (binding) => <BindingKey {...binding} /> },
    {
      cell: (binding) => [
        binding.source !== exchange && (
          <button class="small" onClick={() => setOptions({ exchange: binding.source })}>
            Edit
          </button>
        ),
        <Unbind {...binding} />,
      ],
    },
  ];
  return (
    <Loaded load={load}>
      {() => (
        <>
          {undoable.map((step) => (
            <Undo key={step.exchange} queue={queue} step={step} />
          ))}
          {exchange !== undefined && (
            <Editor key={JSON.stringify([exchange, bound])} queue={queue} exchange={exchange} bound={bound} />
          )}
          <Card
            title="All bindings"
            actions={[<Search label="Search bindings" />, <Bind vhost={vhost} queue={name} />]}
          >
            <SearchedTable
              columns={columns}
              rows={bindings}
              identify={identifyBinding}
              textOf={(binding) => [binding.source, binding.routing_key]}
              empty="It gets only what is sent to it by name, through the default exchange."
            />
          </Card>
        </>
      )}
    </Loaded>
  );
}

interface EditorProps {
  readonly queue: QueueJson;
  readonly exchange: string;
  readonly bound: readonly string[];
}

function Editor(props: EditorProps): VNode {
  const load = useGet<ExchangeJson>(path`exchanges/${props.queue.vhost}/${props.exchange}`, SLOW_MS);
  return (
    <Card
      title={`Bindings on ${props.exchange}`}
      note="Nothing changes until you apply. Then all change in one step."
    >
      <Loaded load={load}>
        {(exchange) =>
          canRebind(exchange) ? (
            <Draft {...props} />
          ) : (
            <Empty>Only topic and direct exchanges have a preview.</Empty>
          )
        }
      </Loaded>
    </Card>
  );
}

/** A key that cannot stand alone on a line, such as the empty key, is written as a JSON string. */
const toLine = (key: string): string => (/^$|^["\s]|\s$|\p{Cc}/u.test(key) ? JSON.stringify(key) : key);

function fromLine(line: string): string {
  try {
    return line.startsWith('"') ? (JSON.parse(line) as string) : line;
  } catch {
    return line;
  }
}

function Draft({ queue, exchange, bound }: EditorProps): VNode {
  const [text, setText] = useState(bound.map(toLine).join('\n'));
  const [sweep, setSweep] = useState(false);
  const [force, setForce] = useState(false);
  const patterns = [...new Set(linesOf(text).map(fromLine))];
  const request = { exchange, patterns, sweep };
  const tryOut = (isForced: boolean): Promise<RebindJson> =>
    send('POST', rebindPath(queue), { ...request, force: isForced, dryRun: true });
  const ask = async (): Promise<RebindJson | null> => (patterns.length === 0 ? null : tryOut(false));
  const load = useLoad(JSON.stringify(request), ask, SLOW_MS);
  const report = load.error === undefined ? load.data : undefined;
  const isChanged = sweep || patterns.length !== bound.length || patterns.some((key) => !bound.includes(key));
  const isRefused = Boolean(report?.refusals.length);
  const apply = async (): Promise<string> => {
    const done = await send<RebindJson>('POST', rebindPath(queue), { ...request, force: force && isRefused });
    if (!done.applied) throw new Error(`Refused, and nothing has changed: ${done.refusals.join('; ')}.`);
    const swept =
      done.swept === undefined ? '' : ` Swept ${countOf(done.swept, 'message')} into held messages.`;
    return `${done.isUndoable ? 'Changed' : 'Kept'} the bindings of '${queue.name}' on '${exchange}'.${swept}`;
  };
  return (
    <div class="editor">
      <div class="stack">
        <TextArea
          label="Patterns"
          hint="One per line. * stands for one word, and # for any number."
          rows={6}
          value={text}
          onInput={({ currentTarget }) => setText(currentTarget.value)}
        />
        {queue.type !== 'stream' && (
          <Checkbox
            label="Sweep what no longer matches out of the backlog"
            checked={sweep}
            onChange={({ currentTarget }) => setSweep(currentTarget.checked)}
          />
        )}
        {isRefused && (
          <Checkbox
            label="Go ahead anyway, and hold all that it misses"
            checked={force}
            onChange={({ currentTarget }) => setForce(currentTarget.checked)}
          />
        )}
        <Action
          label="Apply"
          title={`Rebind '${queue.name}' on '${exchange}'?`}
          look="primary"
          disabled={!(isChanged && load.isCurrent && report) || (isRefused && !force)}
          preview={async () => confirmationOf(await tryOut(force && isRefused))}
          run={apply}
        />
      </div>
      <div class="stack" aria-busy={!load.isCurrent}>
        <Loaded load={load}>
          {(seen) => (seen ? <RebindPreview {...seen} /> : <Empty>Type at least one pattern.</Empty>)}
        </Loaded>
      </div>
    </div>
  );
}

function confirmationOf(report: RebindJson): DryRunView {
  const { before, after, dropped, toSweep, isUndoable } = report;
  const view = (
    <>
      <p>
        {isUndoable
          ? [
              'It will be bound with ',
              <Keys of={after} />,
              before.length > 0 && [' in place of ', <Keys of={before} />],
            ]
          : 'Its bindings stay as they are'}
        .
      </p>
      <Summary {...report} />
      <p class="note">
        {isUndoable
          ? 'This can be undone for 3 days.'
          : 'A sweep alone has no undo. To get the messages back, bind their keys again and replay them from Held messages.'}
      </p>
    </>
  );
  const lost = [...before.map((key) => `binding ${key}`), ...dropped.map(({ key }) => `key ${key}`)];
  return { view, destroys: new Map(lost.map((name) => [name, 1])).set('swept', toSweep?.messages ?? 0) };
}

function Summary({ keptPercent, droppedPercent, window, toSweep, refusals }: RebindJson): VNode {
  return (
    <>
      <p role="status">
        {keptPercent + droppedPercent === 0 ? (
          'It has had no traffic from this exchange to go by.'
        ) : (
          <>
            Of its traffic in the last {window}, <strong>{percent(keptPercent)} is kept</strong> and{' '}
            <strong>{percent(droppedPercent)} is dropped</strong>.
          </>
        )}
        {toSweep &&
          ` The sweep moves ${countOf(toSweep.messages, 'message')} from its backlog into held messages.`}
      </p>
      {refusals.length > 0 && (
        <Notice tone="warn">This would be refused: {visible(refusals.join('; '))}.</Notice>
      )}
    </>
  );
}

function RebindPreview(report: RebindJson): VNode {
  const rows = (['kept', 'gained', 'dropped'] as const).flatMap((fate) =>
    report[fate].map((row) => ({ ...row, fate })),
  );
  return (
    <>
      <Summary {...report} />
      <div class="split" aria-hidden="true">
        <span class="good" style={{ flexGrow: report.keptPercent }} />
        <span class="warn" style={{ flexGrow: report.droppedPercent }} />
      </div>
      <Table
        columns={PREVIEW_COLUMNS}
        rows={rows.sort((a, b) => b.messages - a.messages)}
        most={15}
        identify={({ key }) => key}
        empty="No key that the exchange has seen matches, before or after."
      />
    </>
  );
}

function Undo({ queue, step }: { queue: QueueJson; step: UndoableJson }): VNode {
  const { exchange, time, held } = step;
  const preview = async (): Promise<DryRunView> => {
    const fresh = (await get<UndoableJson[]>(`${rebindPath(queue)}/undo`)).find(
      (each) => each.exchange === exchange,
    );
    if (fresh === undefined) throw new Error('There is nothing left to undo.');
    // An undo is meant to deliver all that the queue has missed, so only another step stops it.
    return {
      view: <UndoEffects {...fresh} />,
      destroys: new Map([[JSON.stringify([fresh.restores, fresh.removes]), 1]]),
    };
  };
  const undo = async (): Promise<string> => {
    const done = await send<UndoJson>('POST', `${rebindPath(queue)}/undo`, { exchange });
    const lost =
      done.evicted > 0
        ? ` ${countOf(done.evicted, 'message')} had been evicted or dropped, and are lost.`
        : '';
    const unwatched =
      done.watchedUntil === undefined
        ? ''
        : ` What it missed after ${moment(done.watchedUntil)} was not held.`;
    const unheld = done.unheldKeys
      ? ` Before the upgrade, these keys were not held: ${done.unheldKeys.join(', ')}.`
      : '';
    const forbidden = done.forbidden
      ? ` Still held, as you lack the right to deliver them: ${countOf(done.forbidden, 'message')}.`
      : '';
    return `Restored the bindings. ${tellReplay(done)}${lost}${unwatched}${unheld}${forbidden}`;
  };
  return (
    <Notice>
      <div class="spread">
        <p>
          Its bindings on <Name of={exchange} /> changed at {moment(time)}. Held for it since:{' '}
          {countOf(held, 'message')}.
        </p>
        <Action
          label="Undo"
          title={`Undo the change of '${queue.name}' on '${exchange}'?`}
          look="small"
          preview={preview}
          run={undo}
        />
      </div>
    </Notice>
  );
}

function UndoEffects({ restores, removes, held, messages }: UndoableJson): VNode {
  return (
    <>
      {restores.length > 0 && (
        <p>
          This restores <Keys of={restores} />.
        </p>
      )}
      {removes.length > 0 && (
        <p>
          It removes <Keys of={removes} />.
        </p>
      )}
      <p>
        All that the queue has missed by then, now <strong>{countOf(held, 'message')}</strong>, is appended to
        it, behind newer messages.
      </p>
      <HeldSample of={messages} />
    </>
  );
}
