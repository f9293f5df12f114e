import type { RebindJson, UndoableJson, UndoJson } from '../../../http/answers.ts';
import { counted } from '../../../support/counted.ts';
import { UsageError } from '../../../support/errors.ts';
import { route } from '../client/api.ts';
import type { ClientCommand, Context } from '../client/command.ts';
import { runJob } from '../client/job.ts';
import type { Output } from '../client/output.ts';
import {
  checkFinished,
  keyText,
  noteOf,
  percentText,
  quoted,
  printHeld,
  undeliveredText,
} from './routing-text.ts';

interface RebindOptions {
  dryRun?: boolean;
  force?: boolean;
  sweep?: boolean;
  undo?: boolean;
}

export const REBIND_COMMAND: ClientCommand = {
  usage: 'rebind <queue> <exchange> [patterns...]',
  summary: "replace a queue's bindings on an exchange in one step",
  options: {
    '--dry-run': 'only show the keys that would be kept and dropped or, with --undo, what would come back',
    '--force': 'go ahead though untagged messages still arrive, or a pattern matches no traffic',
    '--sweep': 'also move what no longer matches from the backlog into held messages',
    '--undo': 'restore the bindings that it last lost, and deliver what it missed meanwhile',
  },
  help: "In a shell, put a pattern that has * or # in quotes, as in: keyway rebind billing events 'order.*'",
  async run(context: Context<RebindOptions>, [queue, exchange, ...patterns]) {
    const { dryRun, force, sweep, undo } = context.options;
    if (undo && (patterns.length > 0 || force || sweep))
      throw new UsageError('--undo takes no patterns, and neither --force nor --sweep');
    if (!undo && patterns.length === 0)
      throw new UsageError(
        'give at least one pattern, or --undo. A shell takes # for a comment unless it is in quotes',
      );
    if (!undo) return replace(context, queue, exchange, patterns);
    return dryRun ? previewUndo(context, queue, exchange) : restore(context, queue, exchange);
  },
};

async function replace(
  context: Context<RebindOptions>,
  queue: string,
  exchange: string,
  patterns: string[],
): Promise<void> {
  const { out, vhost, options } = context;
  const { dryRun, force, sweep } = options;
  const path = route`/keyway/queues/${vhost}/${queue}/rebind`;
  const report = await runJob<RebindJson>(context, sweep ? 'Sweeping' : 'Rebinding', 'POST', path, {
    body: { exchange, patterns, dryRun, force, sweep },
    onPreview: out.style.isJson ? undefined : (preview) => showPreview(out, preview),
  });
  const { applied, refusals, after, swept, producersBehind, unmatched } = report;
  if (out.style.isJson) out.json(report);
  if (dryRun) {
    for (const refusal of refusals) out.warn(`warning: it would be refused: ${refusal}`);
    return out.say('This was a dry run, so nothing has changed.');
  }
  if (!applied) {
    const canForce = !force && producersBehind.length + unmatched.length > 0;
    const advice = canForce
      ? ' Mend that first, or use --force. What the queue misses is held for a day'
      : '';
    throw new Error(`refused, and nothing has changed: ${refusals.join('; ')}.${advice}`);
  }
  out.say(
    report.isUndoable
      ? `Queue '${queue}' is now bound to '${exchange}' with ${quoted(after)}. --undo takes that back.`
      : `Queue '${queue}' is still bound to '${exchange}' with ${quoted(after)}, so there is nothing to undo.`,
  );
  if (swept !== undefined) out.say(`Swept ${counted(swept, 'message')} from its backlog into held messages.`);
}

async function showPreview(out: Output, preview: RebindJson): Promise<void> {
  const { window, keptPercent, droppedPercent, dropped, toSweep } = preview;
  const rows = (['kept', 'dropped', 'gained'] as const).flatMap((fate) =>
    preview[fate].map((row) => ({
      ...row,
      fate,
      key: keyText(row.key),
      share: percentText(row.percent),
      note: noteOf(row),
    })),
  );
  if (rows.length > 0) await out.table(['fate', 'key', 'messages', 'share', 'producers', 'note'], rows);
  const isEstimate = dropped.some((row) => row.isEstimate);
  const [atLeast, atMost] = isEstimate ? ['at least ', 'at most '] : ['', ''];
  out.say(
    keptPercent + droppedPercent === 0
      ? 'The queue has had no traffic from this exchange to measure by.'
      : `Of its traffic in the last ${window}, ${atLeast}${percentText(keptPercent)} is kept and ${atMost}${percentText(droppedPercent)} is dropped.`,
  );
  if (isEstimate) out.say('A row marked as an estimate stands for many keys, of which only some may match.');
  if (toSweep !== undefined)
    out.say(
      `No longer matching in its backlog: ${counted(toSweep.messages, 'message')}, ${counted(toSweep.bytes, 'byte')} as stored.`,
    );
}

async function previewUndo({ api, out, vhost }: Context, queue: string, exchange: string): Promise<void> {
  const all = await api.get<UndoableJson[]>(route`/keyway/queues/${vhost}/${queue}/rebind/undo`);
  const undoable = all.find((each) => each.exchange === exchange);
  if (undoable === undefined)
    throw new Error(`queue '${queue}' has lost no binding on '${exchange}' in the last 3 days`);
  if (out.style.isJson) return out.json(undoable);
  const { restores, removes, held, messages } = undoable;
  if (messages.length > 0) await printHeld(out, messages);
  const shown = messages.length < held ? ` The table has ${messages.length} of the oldest.` : '';
  out.say(`Held for queue '${queue}': ${counted(held, 'message')}.${shown}`);
  out.say(
    `An undo would ${[...changesText({ restore: restores, remove: removes }), 'append what is held'].join(' and ')}.`,
  );
  out.say('This was a dry run, so nothing has changed. Leave out --dry-run to go ahead.');
}

function changesText(keysByVerb: Record<string, readonly string[]>): string[] {
  return Object.entries(keysByVerb).flatMap(([verb, keys]) =>
    keys.length > 0 ? `${verb} ${quoted(keys)}` : [],
  );
}

async function restore(context: Context, queue: string, exchange: string): Promise<void> {
  const { out, vhost } = context;
  const path = route`/keyway/queues/${vhost}/${queue}/rebind/undo`;
  const report = await runJob<UndoJson>(context, 'Giving back', 'POST', path, { body: { exchange } });
  const { restored, removed, replayed, evicted, forbidden, unheldKeys, watchedUntil } = report;
  const changes = changesText({ restored, removed });
  out.report(report, `Bindings of queue '${queue}' on '${exchange}': ${changes.join(' and ')}.`);
  const lateness = replayed > 0 ? ' They arrive late, behind newer ones.' : '';
  out.say(
    `Appended ${counted(replayed, 'message')} that it had missed.${lateness}${undeliveredText(report)}`,
  );
  if (evicted > 0)
    out.warn(`warning: ${counted(evicted, 'message')} had been evicted or dropped, and cannot be given back`);
  else if ((watchedUntil ?? unheldKeys) === undefined) out.say('None was evicted.');
  if (unheldKeys !== undefined)
    out.warn(
      `warning: an earlier release made this rebind, so messages with the keys ${quoted(unheldKeys)} were never held until the upgrade`,
    );
  if (watchedUntil !== undefined)
    out.warn(
      `warning: what the queue missed after ${new Date(watchedUntil).toJSON()} was neither held for it nor counted`,
    );
  checkFinished(report);
  if (forbidden !== undefined)
    throw new Error(
      `still held: ${counted(forbidden, 'message')} that you may not read, or that other queues would get too. Have a user who may read and write to their exchange run this command again`,
    );
}
