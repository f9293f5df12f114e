import { type FieldTable, tableIdentity } from '../../message/field-table.ts';
import { Pacer } from '../../support/async/pacer.ts';
import { type Clock, Wakeup } from '../../support/clock.ts';
import { checkRoom } from '../limits.ts';
import type { Catalog, Catalogs } from '../topology/catalog.ts';
import { argumentsFrom, checkPolicy, mergeArguments, type Policy, type PolicyTarget } from './policy.ts';
import { matches, Ranking } from './ranking.ts';

/** The policies in force on a queue or an exchange, and the arguments that result. */
export interface EffectivePolicy {
  readonly policy: Policy | undefined;
  readonly operatorPolicy: Policy | undefined;
  readonly settings: FieldTable;
}

/** A queue or an exchange, as policies see it. */
export interface PolicySubject {
  readonly name: string;
  readonly policyTarget: PolicyTarget;
  readonly definition: { readonly arguments: FieldTable };
  readonly effectivePolicy: EffectivePolicy;
  applyPolicy(effectivePolicy: EffectivePolicy): void;
}

/** The queues and exchanges that two policies both match. Only one policy applies to each: policies do not merge. */
export interface Overlap {
  /** The other policy. */
  readonly policy: string;
  /** The keys that the losing policy sets and the winning one does not. */
  readonly keys: readonly string[];
  count: number;
  readonly examples: string[];
}

export interface PolicyReport {
  readonly isNew: boolean;
  /** How many queues and exchanges the policy applies to. */
  readonly appliesTo: number;
  /** The policies that this policy displaces. */
  readonly displaces: readonly Overlap[];
  /** The policies that apply instead of this policy, where both match. */
  readonly outrankedBy: readonly Overlap[];
  readonly warnings: readonly string[];
}

/** Sets the named policy or, without `policy`, deletes it. */
export interface PolicyChange {
  readonly name: string;
  readonly isOperator: boolean;
  readonly policy?: Policy;
}

const MOST_EXAMPLES = 5;

/** The stored policies of one kind: ordinary or operator. */
export class PolicySet {
  readonly #catalog: Catalog<Policy>;
  #ranking: Ranking | undefined;

  constructor(catalog: Catalog<Policy>, onForeignChange: () => void) {
    this.#catalog = catalog;
    catalog.onForeignChange = () => {
      this.#ranking = undefined;
      onForeignChange();
    };
  }

  get ranking(): Ranking {
    return (this.#ranking ??= new Ranking(this.#catalog.items.values()));
  }

  get all(): readonly Policy[] {
    return this.ranking.all;
  }

  get(name: string): Policy | undefined {
    return this.#catalog.get(name);
  }

  /** Stores a checked policy. It applies to new queues at once, and to existing queues after `Policies.apply`. */
  store(policy: Policy): void {
    this.#ranking = undefined;
    this.#catalog.set(policy.name, policy);
  }

  remove(name: string): boolean {
    this.#ranking = undefined;
    return this.#catalog.delete(name);
  }
}

/** One virtual host's policies and operator policies, and their effect on its live queues and exchanges. */
export class Policies {
  readonly ordinary: PolicySet;
  /** Operator policies cap whatever arguments and ordinary policies say. */
  readonly operator: PolicySet;
  readonly #clock: Clock;
  readonly #subjects: () => Iterable<PolicySubject>;

  constructor(catalogs: Catalogs, vhost: string, clock: Clock, subjects: () => Iterable<PolicySubject>) {
    const applying = new Wakeup(clock, () => void this.apply());
    this.ordinary = new PolicySet(catalogs.open('policies', vhost), () => applying.soon());
    this.operator = new PolicySet(catalogs.open('operator-policies', vhost), () => applying.soon());
    this.#clock = clock;
    this.#subjects = subjects;
  }

  setOf(isOperator: boolean): PolicySet {
    return isOperator ? this.operator : this.ordinary;
  }

  resolve(target: PolicyTarget, name: string, declared: FieldTable): EffectivePolicy {
    return resolve(this.#rankingsAfter([]), target, name, declared);
  }

  /** Resolves once the policy applies to every queue and exchange. A dry run only makes the report. */
  async set(policy: Policy, isOperator: boolean, isDryRun = false): Promise<PolicyReport> {
    const set = this.setOf(isOperator);
    const warnings = checkPolicy(policy, isOperator);
    const isNew = set.get(policy.name) === undefined;
    if (isNew) checkRoom('policies', set.all.length, 'the vhost');
    if (!isDryRun) set.store(policy);
    const [displaces, outrankedBy] = [new Map<string, Overlap>(), new Map<string, Overlap>()];
    let appliesTo = 0;
    const tally: Visitor = (item, after) => {
      const [former, winner] = [item.effectivePolicy, after].map((each) =>
        isOperator ? each.operatorPolicy : each.policy,
      );
      if (winner?.name === policy.name) {
        appliesTo++;
        if (former !== undefined && former.name !== policy.name)
          noteOverlap(displaces, former.name, former, policy, item.name);
      } else if (winner !== undefined && matches(policy, item.policyTarget, item.name)) {
        noteOverlap(outrankedBy, winner.name, policy, winner, item.name);
      }
    };
    await (isDryRun ? this.#survey([{ name: policy.name, isOperator, policy }], tally) : this.apply(tally));
    return {
      isNew,
      appliesTo,
      displaces: [...displaces.values()],
      outrankedBy: [...outrankedBy.values()],
      warnings,
    };
  }

  /** Resolves with whether there was such a policy. */
  async clear(name: string, isOperator: boolean): Promise<boolean> {
    const existed = this.setOf(isOperator).remove(name);
    if (existed) await this.apply();
    return existed;
  }

  /** The policies that are for this queue alone. They go with the queue, so that they cannot trim the next of its name. */
  onlyFor(queue: string): Policy[] {
    return [this.ordinary, this.operator].flatMap(({ all }) =>
      all.filter((policy) => policy.queue === queue),
    );
  }

  /** Leaves any policy that has been set anew meanwhile. */
  removeAll(policies: readonly Policy[]): void {
    for (const policy of policies)
      for (const set of [this.ordinary, this.operator])
        if (set.get(policy.name) === policy) set.remove(policy.name);
  }

  /** Brings every live queue and exchange into line with the stored policies. */
  apply(beforeEach?: Visitor): Promise<void> {
    return this.#survey([], (item, effectivePolicy) => {
      beforeEach?.(item, effectivePolicy);
      item.applyPolicy(effectivePolicy);
    });
  }

  /** The queues and exchanges whose settings the changes would alter, each with its new effective policy. */
  async forecast(changes: readonly PolicyChange[]): Promise<Map<PolicySubject, EffectivePolicy>> {
    const altered = new Map<PolicySubject, EffectivePolicy>();
    await this.#survey(changes, (item, effectivePolicy) => {
      if (tableIdentity(effectivePolicy.settings) !== tableIdentity(item.effectivePolicy.settings))
        altered.set(item, effectivePolicy);
    });
    return altered;
  }

  async #survey(changes: readonly PolicyChange[], visit: Visitor): Promise<void> {
    const pacer = new Pacer(this.#clock);
    let rankings = this.#rankingsAfter(changes);
    for (const item of this.#subjects()) {
      visit(item, resolve(rankings, item.policyTarget, item.name, item.definition.arguments));
      if (!pacer.step(200 + ((rankings.ordinary.size + rankings.operator.size) * item.name.length) / 10))
        continue;
      await pacer.pause();
      // Another change may have been stored meanwhile, and must not be undone.
      rankings = this.#rankingsAfter(changes);
    }
  }

  #rankingsAfter(changes: readonly PolicyChange[]): Rankings {
    const rank = (isOperator: boolean): Ranking => {
      const { ranking } = this.setOf(isOperator);
      const own = changes.filter((change) => change.isOperator === isOperator);
      if (own.length === 0) return ranking;
      const replaced = new Set(own.map(({ name }) => name));
      const kept = ranking.all.filter(({ name }) => !replaced.has(name));
      return new Ranking([...kept, ...own.flatMap(({ policy }) => policy ?? [])]);
    };
    return { ordinary: rank(false), operator: rank(true) };
  }
}

type Visitor = (item: PolicySubject, effectivePolicy: EffectivePolicy) => void;
type Overlaps = Map<string, Overlap>;
type Rankings = Readonly<Record<'ordinary' | 'operator', Ranking>>;

function resolve(
  rankings: Rankings,
  target: PolicyTarget,
  name: string,
  declared: FieldTable,
): EffectivePolicy {
  const policy = rankings.ordinary.bestFor(target, name);
  const operatorPolicy = target === 'exchange' ? undefined : rankings.operator.bestFor(target, name);
  const given = argumentsFrom(policy, target);
  // As in RabbitMQ, a quorum queue's overflow is the one setting where a policy beats an argument.
  const overflow = target === 'quorum' ? given.get('x-overflow') : undefined;
  const own = mergeArguments(overflow ? new Map(declared).set('x-overflow', overflow) : declared, given);
  return {
    policy,
    operatorPolicy,
    settings: operatorPolicy ? mergeArguments(argumentsFrom(operatorPolicy, target), own) : own,
  };
}

/** Counts `name` in the overlap with the policy `other`, which is either the loser or the winner. */
function noteOverlap(overlaps: Overlaps, other: string, loser: Policy, winner: Policy, name: string): void {
  const keys = Object.keys(loser.definition).filter((key) => !Object.hasOwn(winner.definition, key));
  const overlap = overlaps.get(other) ?? { policy: other, keys, count: 0, examples: [] };
  if (overlap.count++ < MOST_EXAMPLES) overlap.examples.push(name);
  overlaps.set(other, overlap);
}
