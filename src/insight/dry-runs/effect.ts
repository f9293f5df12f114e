// The result of a dry run: what an action would destroy, stop or deliver.

/** An effect counts all its subjects, and names this many. */
const MOST_NAMED = 20;

export const EFFECT_KINDS = [
  'messages',
  'unacked',
  'retrying',
  'dead-lettering',
  'spared',
  'uncommitted',
  'delayed-messages',
  'held-messages',
  'stranded-messages',
  'link-backlog',
  'skipped',
  'repeated',
  'replayed',
  'superseding',
  'expired',
  'still-held',
  'illegal-keys',
  'queues',
  'exclusive-queues',
  'exchanges',
  'auto-delete-exchanges',
  'bindings-from',
  'bindings-to',
  'alternate-for',
  'dead-letters-for',
  'partitioned-streams',
  'subscriptions',
  'consumers',
  'connections',
  'policies',
  'permissions',
  'links',
] as const;

export type EffectKind = (typeof EFFECT_KINDS)[number];

export interface Effect {
  readonly kind: EffectKind;
  /** Absent if a node that has some of them is down. */
  readonly count?: number | undefined;
  readonly names: string[];
}

export interface DryRun {
  readonly effects: Effect[];
  /** Given to the action, this keeps the action to what was counted. */
  readonly bound?: number | undefined;
}

/** No effect if the count is 0. */
export function counting(
  kind: EffectKind,
  count: number | undefined,
  names: Iterable<string> = [],
): Effect[] {
  return count === 0 ? [] : [{ kind, count, names: [...new Set(names)].sort().slice(0, MOST_NAMED) }];
}

/** Counts the subjects, of which several may have the same name. */
export function naming(kind: EffectKind, subjects: Iterable<{ readonly name: string }>): Effect[] {
  const names = Array.from(subjects, ({ name }) => name);
  return counting(kind, names.length, names);
}

export function sumOf<Item>(items: readonly Item[], amountOf: (item: Item) => number): number {
  return items.reduce((total, item) => total + amountOf(item), 0);
}
