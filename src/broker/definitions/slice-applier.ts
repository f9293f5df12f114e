import { runUnpaced } from '../../support/async/pacer.ts';
import { nameOfUser } from '../access/principal.ts';
import type { Actor } from '../events/events.ts';
import { applyPlan } from './apply.ts';
import { countEntries, emptyDocument, type Section, SECTIONS } from './document.ts';
import { MOST_LISTED } from './faults.ts';
import type { Slice } from './intent.ts';
import { makePlan } from './make-plan.ts';
import { type ImportOptions, type ImportPlan, noneCreated } from './plan.ts';
import { recordPlan } from './record-plan.ts';
import type { DefinedBroker } from './target.ts';

const NAMING_FIELDS = [
  'vhost',
  'user',
  'exchange',
  'component',
  'name',
  'source',
  'destination',
  'routing_key',
];

/** Applies slices, each planned against the broker as it is then, and adds up what they did. */
export class SliceApplier {
  readonly created = noneCreated();
  sliceCount = 0;
  readonly #broker: DefinedBroker;
  readonly #actor: Actor;
  readonly #omissions: string[] = [];
  readonly #policyUpdates: Promise<void>[] = [];

  constructor(broker: DefinedBroker, actor: Actor) {
    this.#broker = broker;
    this.#actor = actor;
  }

  get omissions(): string[] {
    const unlisted = this.#omissions.length - MOST_LISTED;
    const rest = unlisted > 0 ? [`${unlisted} more entries are left out, and the log names them`] : [];
    return [...this.#omissions.slice(0, MOST_LISTED), ...rest];
  }

  /** Refuses the whole slice if any entry has become impossible. */
  applyWhole(slice: Slice, options: ImportOptions): Promise<void> {
    return this.#apply(slice, () => this.#plan(slice, options).checked());
  }

  /** Leaves out each entry that has become impossible, since earlier slices cannot be taken back. */
  readonly applyPossible = (slice: Slice, options: ImportOptions, onApplied: () => void): Promise<void> => {
    const planPossible = (): ImportPlan => {
      const plan = this.#plan(slice, options);
      if (plan.refused.size === 0) return plan.checked();
      slice = this.#withoutRefused(plan);
      return planPossible();
    };
    return this.#apply(slice, planPossible, onApplied);
  };

  /** Resolves once the slices are durable, and their policies are in force on the queues that were there before. */
  async settled(): Promise<void> {
    await Promise.all([...this.#policyUpdates, this.#broker.synced()]);
  }

  #plan(slice: Slice, options: ImportOptions): ImportPlan {
    return runUnpaced(makePlan(this.#broker, { ...emptyDocument(), ...slice }, options));
  }

  async #apply(slice: Slice, planNow: () => ImportPlan, onApplied?: () => void): Promise<void> {
    const plan = await applyPlan(this.#broker, countEntries(slice), planNow, onApplied);
    const { created, policyChanges, hosts } = plan;
    // Only the slices of a large import have `onApplied`.
    recordPlan(plan, this.#actor, onApplied === undefined);
    this.sliceCount++;
    for (const section of SECTIONS) this.created[section] += created[section];
    for (const vhost of policyChanges.keys()) {
      const policies = hosts.get(vhost)?.live?.policies;
      if (policies !== undefined) this.#policyUpdates.push(policies.apply());
    }
  }

  #withoutRefused({ document, refused, user }: ImportPlan): Slice {
    const isPossible = (section: Section, entry: object): boolean => {
      const reason = refused.get(entry);
      if (reason === undefined) return true;
      const omission = `${section} ${JSON.stringify(entry, NAMING_FIELDS)} is left out, since the broker changed during the import: ${reason}`;
      this.#broker.logger.warn({ user: nameOfUser(user) }, omission);
      this.#omissions.push(omission);
      return false;
    };
    return Object.fromEntries(
      SECTIONS.map((section) => [section, document[section].filter((entry) => isPossible(section, entry))]),
    );
  }
}
