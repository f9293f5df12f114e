// What the broker's dry run says that an action would do.
import type { VNode } from 'preact';
import type { DryRunJson } from '../../http/answers.ts';
import { get, RequestError } from '../api/client.ts';
import { countOf } from '../format.ts';
import type { DryRunView } from './action.tsx';
import { Notice } from './layout.tsx';
import { Key, ShortList } from './names.tsx';

/** The broker names at most this many of an effect's subjects. */
const MOST_NAMED = 20;

type Effect = DryRunJson['effects'][number];

/**
 * What stops an action between the dry run and the confirmation: a greater `count`, a new name too, or nothing.
 * Clients come and go under new names, so only their number is compared.
 */
type Compared = 'count' | 'names' | 'nothing';

// prettier-ignore
const PHRASES: Record<Effect['kind'], [before: string, noun: string, after: string, compared: Compared]> = {
  messages: ['It destroys', 'message', '', 'count'],
  unacked: ['That includes', 'message', 'that consumers hold', 'nothing'],
  retrying: ['That includes', 'message', 'waiting for a retry', 'nothing'],
  'dead-lettering': ['That includes', 'message', 'waiting to be dead-lettered', 'nothing'],
  spared: ['It leaves', 'message', 'that consumers hold', 'nothing'],
  uncommitted: ['It destroys', 'message', 'that a transaction has yet to commit', 'count'],
  'delayed-messages': ['It destroys', 'delayed message', '', 'count'],
  'held-messages': ['It destroys', 'held message', '', 'count'],
  'stranded-messages': ['It leaves', 'held message', 'that no replay can deliver until their exchange or queue exists again', 'nothing'],
  'link-backlog': ['It leaves', 'message', "undelivered in a link's own queue at the source", 'count'],
  skipped: ['It skips', 'unacked message', '', 'count'],
  repeated: ['It delivers', 'acked message', 'again', 'nothing'],
  replayed: ['It delivers', 'message', 'to', 'names'],
  superseding: ['It may replace newer values with', 'held message', 'in', 'names'],
  expired: ['It discards or dead-letters', 'expired message', '', 'count'],
  'still-held': ['It leaves', 'message', 'held', 'nothing'],
  'illegal-keys': ['It makes', 'key', 'of the last day illegal:', 'names'],
  queues: ['It deletes', 'queue', ':', 'names'],
  'exclusive-queues': ['It deletes', 'exclusive queue', ':', 'count'],
  exchanges: ['It deletes', 'exchange', ':', 'names'],
  'auto-delete-exchanges': ['It deletes', 'auto-delete exchange', 'left without bindings:', 'names'],
  'bindings-from': ['It removes', 'binding', 'from', 'names'],
  'bindings-to': ['It removes', 'binding', 'to', 'names'],
  'alternate-for': ['It leaves', 'exchange', 'without an alternate exchange:', 'names'],
  'dead-letters-for': ['It leaves', 'queue', 'without a dead-letter exchange:', 'names'],
  'partitioned-streams': ['It breaks', 'super stream', ':', 'names'],
  subscriptions: ['It forgets the position of', 'subscription', ':', 'names'],
  consumers: ['It cancels', 'consumer', '', 'count'],
  connections: ['It closes', 'connection', ':', 'count'],
  policies: ['It deletes', 'policy', ':', 'names'],
  permissions: ['It removes', 'permission', 'for', 'names'],
  links: ['It stops', 'link', ':', 'names'],
};

function Sentence({ kind, count, names }: Effect): VNode {
  const [before, noun, after] = PHRASES[kind];
  return (
    <li>
      {before} <strong>{countOf(count, noun)}</strong>
      {after.replace(/^\w/, ' $&')}
      {names.length > 0 && [
        ' ',
        <ShortList
          of={names}
          most={names.length}
          draw={kind === 'illegal-keys' ? (key) => <Key of={key} /> : undefined}
        />,
      ]}
      {names.length === MOST_NAMED && count! > MOST_NAMED && ' and others'}.
    </li>
  );
}

function amountsOf({ kind, count = Infinity, names }: Effect): [string, number][] {
  const compared = PHRASES[kind][3];
  if (compared === 'nothing') return [];
  return [
    [kind, count],
    ...(compared === 'names' ? names : []).map((name): [string, number] => [`${kind} ${name}`, 1]),
  ];
}

/** Asks the broker for the dry run at `keyway/dry-runs/TARGET`. `harmless` is shown if there is no effect. */
export async function countedDryRun(
  target: string,
  harmless = 'Nothing else is affected.',
): Promise<DryRunView> {
  const { effects, bound } = await get<DryRunJson>(`keyway/dry-runs/${target}`);
  const view =
    effects.length === 0 ? (
      <Notice>{harmless}</Notice>
    ) : (
      <Notice tone="warn">
        <ul class="effects">{effects.map(Sentence)}</ul>
      </Notice>
    );
  return { view, bound, destroys: new Map(effects.flatMap(amountsOf)) };
}

const UNCOUNTED: DryRunView = {
  view: (
    <Notice tone="bad">
      What this destroys cannot be counted until every node has been upgraded. If you go ahead, it acts on all
      that is there by then.
    </Notice>
  ),
  destroys: new Map([['messages', Infinity]]),
};

/** As `countedDryRun`, for an action that must stay possible while a rolling upgrade rules out dry runs. It then has no bound. */
export async function dryRun(target: string, harmless?: string): Promise<DryRunView> {
  try {
    return await countedDryRun(target, harmless);
  } catch (error) {
    if (error instanceof RequestError && error.body.error === 'not_upgraded') return UNCOUNTED;
    throw error;
  }
}
