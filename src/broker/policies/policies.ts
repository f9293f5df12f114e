import type { FieldTable } from '../../message/field-table.ts';
import { type Clock, Wakeup } from '../../support/clock.ts';
import { byName } from '../../support/compare.ts';
import { Pacer } from '../../support/pacer.ts';
import { Pattern } from '../../support/pattern.ts';
import type { Catalog, Catalogs } from '../catalog.ts';
import { checkRoom } from '../limits.ts';
import {
  argumentsFrom,
  checkPolicy,
  mergeArguments,
  type Policy,
  type PolicyTarget,
  SCOPES,
} from './policy.ts';

/** The policies in force on a queue or an exchange, and the arguments that result. */
export interface Governance {
  readonly policy: Policy | undefined;
  readonly operatorPolicy: Policy | undefined;
  readonly settings: FieldTable;
}

export interface Governed {
  readonly name: string;
  readonly policyTarget: PolicyTarget;
  readonly definition: { readonly arguments: FieldTable };
  readonly governance: Governance;
  govern(governance: Governance): void;
}

/** Some queues or exchanges that two policies both match. Only one policy holds for each, and policies do not merge. */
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
  /** How many queues and exchanges it now holds for. */
  readonly appliesTo: number;
  /** The policies that it took the place of. */
  readonly displaces: readonly Overlap[];
  /** Those that keep it from holding where it matches. */
  readonly outrankedBy: readonly Overlap[];
  readonly warnings: readonly string[];
}

const MOST_EXAMPLES = 5;

/** Policies of one kind, of which the best match holds. */
export class PolicySet {
  readonly #catalog: Catalog<Policy>;
  readonly #patterns = new WeakMap<Policy, Pattern>();
  #ranked: Policy[] | undefined;
  #size: number | undefined;

  constructor(catalog: Catalog<Policy>, onForeignChange: () => void) {
    this.#catalog = catalog;
    catalog.onForeignChange = () => {
      this.#ranked = this.#size = undefined;
      onForeignChange();
    };
  }

  /** Highest priority first, and among equals by name. */
  get all(): readonly Policy[] {
    this.#ranked ??= [...this.#catalog.items.values()].sort(
      (a, b) => b.priority - a.priority || byName(a, b),
    );
    return this.#ranked;
  }

  get(name: string): Policy | undefined {
    return this.#catalog.get(name);
  }

  /** Stores a policy that has been checked. It holds for new queues at once, and for the rest after `Policies.apply`. */
  store({ name, pattern, applyTo, priority, definition }: Policy): boolean {
    this.#ranked = this.#size = undefined;
    return this.#catalog.set(name, { name, pattern, applyTo, priority, definition });
  }

  remove(name: string): boolean {
    this.#ranked = this.#size = undefined;
    return this.#catalog.delete(name);
  }

  matches(policy: Policy, target: PolicyTarget, name: string): boolean {
    if (!(SCOPES[policy.applyTo] as readonly PolicyTarget[]).includes(target)) return false;
    return this.#patternOf(policy).test(name);
  }

  /** The most steps that matching takes for each character of a name. */
  get size(): number {
    return (this.#size ??= this.all.reduce((size, policy) => size + this.#patternOf(policy).size, 0));
  }

  #patternOf(policy: Policy): Pattern {
    if (!this.#patterns.has(policy)) this.#patterns.set(policy, new Pattern(policy.pattern));
    return this.#patterns.get(policy)!;
  }
}

/** One virtual host's policies and operator policies, and their effect on its live queues and exchanges. */
export class Policies {
  readonly ordinary: PolicySet;
  /** These cap whatever arguments and ordinary policies say. */
  readonly operator: PolicySet;
  readonly #clock: Clock;
  readonly #governed: () => Iterable<Governed>;

  constructor(catalogs: Catalogs, vhost: string, clock: Clock, governed: () => Iterable<Governed>) {
    const applying = new Wakeup(clock, () => void this.apply());
    this.ordinary = new PolicySet(catalogs.open('policies', vhost), () => applying.soon());
    this.operator = new PolicySet(catalogs.open('operator-policies', vhost), () => applying.soon());
    this.#clock = clock;
    this.#governed = governed;
  }

  resolve(target: PolicyTarget, name: string, declared: FieldTable): Governance {
    const best = (set: PolicySet): Policy | undefined =>
      set.all.find((each) => set.matches(each, target, name));
    const policy = best(this.ordinary);
    const operatorPolicy = target === 'exchange' ? undefined : best(this.operator);
    const given = argumentsFrom(policy, target);
    // RabbitMQ makes this one exception to the rule that an argument holds against a policy.
    const overflow = target === 'quorum' ? given.get('x-overflow') : undefined;
    const own = mergeArguments(overflow ? new Map(declared).set('x-overflow', overflow) : declared, given);
    return {
      policy,
      operatorPolicy,
      settings: operatorPolicy ? mergeArguments(argumentsFrom(operatorPolicy, target), own) : own,
    };
  }

  /** Resolves when it holds for every live queue and exchange. */
  async set(policy: Policy, isOperator: boolean): Promise<PolicyReport> {
    const set = isOperator ? this.operator : this.ordinary;
    const warnings = checkPolicy(policy, isOperator);
    if (set.get(policy.name) === undefined) checkRoom('policies', set.all.length, 'the vhost');
    const isNew = set.store(policy);
    const [displaces, outrankedBy] = [new Map<string, Overlap>(), new Map<string, Overlap>()];
    let appliesTo = 0;
    await this.apply((item, before) => {
      const [former, winner] = [before, item.governance].map((each) =>
        isOperator ? each.operatorPolicy : each.policy,
      );
      if (winner?.name === policy.name) {
        appliesTo++;
        if (former !== undefined && former.name !== policy.name)
          note(displaces, former.name, former, policy, item);
      } else if (winner !== undefined && set.matches(policy, item.policyTarget, item.name)) {
        note(outrankedBy, winner.name, policy, winner, item);
      }
    });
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
    const existed = (isOperator ? this.operator : this.ordinary).remove(name);
    if (existed) await this.apply();
    return existed;
  }

  /** Brings every live queue and exchange into line with the stored policies. */
  async apply(onApplied?: (item: Governed, before: Governance) => void): Promise<void> {
    const pacer = new Pacer(this.#clock);
    for (const item of this.#governed()) {
      const before = item.governance;
      item.govern(this.resolve(item.policyTarget, item.name, item.definition.arguments));
      onApplied?.(item, before);
      if (pacer.step(200 + ((this.ordinary.size + this.operator.size) * item.name.length) / 10))
        await pacer.pause();
    }
  }
}

function note(
  overlaps: Map<string, Overlap>,
  other: string,
  loser: Policy,
  winner: Policy,
  { name }: Governed,
): void {
  const keys = Object.keys(loser.definition).filter((key) => !Object.hasOwn(winner.definition, key));
  const overlap = overlaps.get(other) ?? { policy: other, keys, count: 0, examples: [] };
  if (overlap.count++ < MOST_EXAMPLES) overlap.examples.push(name);
  overlaps.set(other, overlap);
}
