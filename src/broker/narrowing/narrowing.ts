import { EMPTY_TABLE } from '../../message/field-table.ts';
import type { Message } from '../../message/message.ts';
import type { MatcherBinding, Matcher } from '../../routing/matcher.ts';
import { PatternIndex } from '../../routing/pattern-index.ts';
import { TopicMatcher, wordsOf } from '../../routing/topic.ts';
import type { HeldMessages } from '../held/held-messages.ts';
import type { Queue } from '../queues/queue.ts';
import { MissedTarget } from '../topology/inbox.ts';
import { type KeyFilter, keyFilter } from './key-filter.ts';
import { MissedMessages } from './missed-messages.ts';

const DAY_MS = 86_400_000;
/** How long the broker holds what a lost binding would have delivered. */
export const WATCH_MS = DAY_MS;
/** How long the loss of a binding can be undone. */
const UNDO_MS = 3 * DAY_MS;
const MOST_STEPS = 8;
/** The most bindings that a step remembers outside a rebind, since an application may bind and unbind all day. */
const MOST_UNBOUND = 32;

interface LostBinding {
  readonly key: string;
  /** An encoded field table, in base64. */
  readonly arguments: string;
  readonly time: number;
}

/** What one undo takes back: a rebind, or all the bindings lost by other means since the previous step. */
export interface NarrowingStep {
  readonly id: string;
  readonly isRebind: boolean;
  readonly lost: readonly LostBinding[];
  readonly added: readonly string[];
  /** The keys and shapes that the rebind's preview listed as dropped. The field's name is stored. */
  readonly waived: readonly string[];
  /** Absent from the steps of an earlier release, which held nothing for the keys in `waived`. */
  readonly holdsListed?: true;
  /** When the step began. */
  readonly time: number;
  /** Where the queue's log ended at that time, if the step was taken on the queue's own node. */
  readonly queueEnd: number | undefined;
}

const lostKeysOf = ({ lost }: NarrowingStep): string[] => lost.map(({ key }) => key);

/**
 * How one queue's bindings on one exchange were narrowed. Each lost binding is watched: it stays in the exchange's
 * matcher and leads to a `MissedTarget`, so holding missed messages costs routing no more than a binding does.
 */
export class Narrowing {
  readonly queue: Queue;
  readonly exchange: string;
  readonly missedTarget: MissedTarget;
  /** Set only on the node that has the held messages. */
  readonly missed: MissedMessages | undefined;
  /** When the first of the watches ends. */
  watchEndsAt = Infinity;
  /** The bindings that this narrowing has put in the matcher, by target and key. */
  readonly #installed = new Map<string, MatcherBinding>();
  #steps: readonly NarrowingStep[] = [];
  #matcher: Matcher | undefined;
  readonly #filters = new WeakMap<NarrowingStep, KeyFilter>();

  constructor(queue: Queue, exchange: string, held: HeldMessages) {
    const label = { reason: 'missed', exchange, queue: queue.name } as const;
    const forListedKeys = new MissedTarget(queue, { ...label, variant: 'listed' }, held);
    this.queue = queue;
    this.exchange = exchange;
    this.missedTarget = new MissedTarget(queue, label, held, forListedKeys);
    this.missed = held.isHere ? new MissedMessages(held, exchange, queue.name) : undefined;
  }

  get steps(): readonly NarrowingStep[] {
    return this.#steps;
  }

  set steps(steps: readonly NarrowingStep[]) {
    this.#steps = steps;
    this.missed?.setSteps(steps);
  }

  close(): void {
    this.#steps = [];
    this.install(this.#matcher, 0);
    this.missed?.close();
  }

  /** An earlier step's listed key stops being expected if this step loses a binding that matches the key. */
  add(step: NarrowingStep): void {
    const lost = new PatternIndex(lostKeysOf(step));
    const isStillListed = (key: string): boolean => lost.matching({ key, isShape: true }).length === 0;
    const earlier: NarrowingStep[] = this.steps.map((each) => ({
      ...each,
      waived: each.waived.filter(isStillListed),
    }));
    // The bindings that are lost between two rebinds make one step.
    const open = !step.isRebind && earlier.at(-1)?.isRebind === false ? earlier.pop() : undefined;
    const merged = open && {
      id: open.id,
      time: open.time,
      lost: keepWidest([...open.lost, ...step.lost], step.time),
    };
    if (earlier.length === MOST_STEPS) earlier.splice(0, 2, joined(earlier[0], earlier[1]));
    this.steps = [...earlier, { ...step, ...merged }];
  }

  /** Notes that an application has made a lost binding again. Returns whether the steps changed. */
  noteBound(key: string): boolean {
    const last = this.steps.at(-1);
    if (last === undefined || last.isRebind || !last.lost.some((lost) => lost.key === key)) return false;
    const lost = last.lost.filter((each) => each.key !== key);
    // A step with no lost binding stays while an undo still has messages to deliver.
    const isKept = lost.length > 0 || this.#mayHaveMissed;
    this.steps = isKept ? this.steps.with(-1, { ...last, lost }) : this.steps.slice(0, -1);
    return true;
  }

  /** The steps that are not too old to undo. */
  currentSteps(now: number): NarrowingStep[] {
    return this.steps.filter((step) =>
      step.isRebind || step.lost.length > 0
        ? [step, ...step.lost].some(({ time }) => now - time < UNDO_MS)
        : this.#mayHaveMissed,
    );
  }

  get #mayHaveMissed(): boolean {
    return this.missed?.isEmpty !== true;
  }

  /** Whether a binding that the step lost would have matched the message. */
  lostMatches(step: NarrowingStep, message: Message): boolean {
    if (!this.#filters.has(step)) {
      const isTopic = this.#matcher === undefined || this.#matcher instanceof TopicMatcher;
      this.#filters.set(step, keyFilter(lostKeysOf(step), isTopic));
    }
    return this.#filters.get(step)!(message);
  }

  /**
   * Puts the watched bindings in the matcher, and removes the rest. There is no matcher while the exchange is missing.
   */
  install(matcher: Matcher | undefined, now: number): void {
    if (matcher !== this.#matcher) this.#installed.clear();
    this.#matcher = matcher;
    this.watchEndsAt = Infinity;
    if (matcher === undefined) return;
    const watched = this.steps.flatMap(({ lost }) => lost.filter(({ time }) => now - time < WATCH_MS));
    const wanted = new Map<string, MatcherBinding>();
    const want = (target: MatcherBinding['target'], key: string): unknown =>
      wanted.set(`${target.serial} ${key}`, { target, key, arguments: EMPTY_TABLE });
    for (const { key, time } of watched) {
      want(this.missedTarget, key);
      this.watchEndsAt = Math.min(this.watchEndsAt, time + WATCH_MS);
    }
    for (const { waived } of watched.length > 0 ? this.steps : [])
      for (const key of waived) want(this.missedTarget.forListedKeys!, key);
    for (const [id, binding] of this.#installed)
      if (!wanted.has(id) && this.#installed.delete(id)) matcher.remove(binding);
    for (const [id, binding] of wanted) {
      if (this.#installed.has(id)) continue;
      this.#installed.set(id, binding);
      matcher.add(binding);
    }
  }
}

/** Merges two steps, so that undoing every step still leads to the original bindings. */
function joined(first: NarrowingStep, second: NarrowingStep): NarrowingStep {
  const lostOnlyBy = (step: NarrowingStep, other: NarrowingStep): LostBinding[] => {
    const added = new Set(other.added);
    return step.lost.filter(({ key }) => !added.has(key));
  };
  const addedOnlyBy = (step: NarrowingStep, other: NarrowingStep): string[] => {
    const lost = new Set(lostKeysOf(other));
    return step.added.filter((key) => !lost.has(key));
  };
  return {
    ...first,
    isRebind: true,
    lost: [...lostOnlyBy(first, second), ...lostOnlyBy(second, first)],
    added: [...addedOnlyBy(first, second), ...addedOnlyBy(second, first)],
    waived: [...new Set([...first.waived, ...second.waived])],
  };
}

/**
 * The latest loss of each key that can still be undone. Over the limit, it prefers bindings that are still watched,
 * and then bindings with few fixed words, since a wide binding misses the most.
 */
function keepWidest(lost: readonly LostBinding[], now: number): LostBinding[] {
  const newest = new Map(lost.map((each) => [each.key, each]));
  const distinct = [...newest.values()].filter(({ time }) => now - time < UNDO_MS);
  if (distinct.length <= MOST_UNBOUND) return distinct;
  const rank = ({ key, time }: LostBinding): number =>
    now - time < WATCH_MS ? wordsOf(key).filter((word) => word !== '*' && word !== '#').length : Infinity;
  const ranks = distinct.map(rank);
  return distinct.toSpliced(ranks.indexOf(Math.max(...ranks)), 1);
}
