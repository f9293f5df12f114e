import { isDeepStrictEqual } from 'node:util';
import { ZodError } from 'zod';
import type { Job } from '../../support/async/pacer.ts';
import { describeError, MalformedError, preconditionFailed, RefusedError } from '../../support/errors.ts';
import type { UserReference } from '../access/principal.ts';
import type { PolicyChange } from '../policies/policies.ts';
import type { QueueLoss } from '../policies/preview.ts';
import { PREDECLARED } from '../topology/built-in-exchanges.ts';
import type { HostSettings } from '../virtual-host.ts';
import { type DefinitionsDocument, type SectionEntry, type Section, SECTIONS } from './document.ts';
import { DefinitionsError, type DefinitionsFault, faultAt, faultsOfZod, type Path } from './faults.ts';
import type { StreamName } from './partition-subscriptions.ts';
import type { DefinedBroker, DefinedHost } from './target.ts';

const STEPS_PER_ENTRY = 100;

/** The sections whose entries belong to no virtual host. */
const UNHOSTED: readonly Section[] = ['users', 'vhosts', 'global_parameters'];

/** The fields that name an entry. Each section's shape has only some of them. */
type Names = Partial<Record<'vhost' | 'user' | 'exchange' | 'component' | 'name', string>>;

export interface ImportOptions {
  /** The existing virtual host that everything is imported into. */
  readonly vhost?: string | undefined;
  readonly isDryRun?: boolean;
  /** A queue or exchange that exists with other properties is kept as it is, with a warning instead of a fault. */
  readonly keepsExisting?: boolean;
  /** The user whom imported shovels and federation links belong to. */
  readonly user?: UserReference | undefined;
}

/** An existing entry that an import changes. */
export interface Replacement {
  readonly section: Section;
  readonly vhost?: string | undefined;
  readonly name: string;
  /** For a user or a virtual host: what changes. */
  readonly fields?: readonly string[] | undefined;
}

/** What the new partitions of a topic begin with, by the keys of the plan's `models`. */
export type ModelSubscriptions = ReadonlyMap<string, readonly string[]>;

/** A virtual host as the import will leave it. */
export interface PlannedHost {
  readonly name: string;
  /** Undefined if the import makes the virtual host. */
  readonly live: DefinedHost | undefined;
  settings: HostSettings;
  /** How many of each limited thing the virtual host will have. */
  readonly counts: Record<
    'policies' | 'operatorPolicies' | 'parameters' | 'exchanges' | 'queues' | 'bindings',
    number
  >;
  /** For use in steps, when the virtual host exists. */
  get(): DefinedHost;
}

/** What an import would do, worked out without changing the broker. Only a plan made in this turn may be applied. */
export class ImportPlan {
  readonly broker: DefinedBroker;
  readonly document: DefinitionsDocument;
  /** The importing user. Undefined for a file that is imported at startup. */
  readonly user: UserReference | undefined;
  readonly isDryRun: boolean;
  readonly keepsExisting: boolean;
  readonly faults: DefinitionsFault[] = [];
  /** The entries that have faults, each with a reason. */
  readonly refused = new Map<object, string>();
  /** The entries that added no step of their own, such as the queues that exist already. */
  readonly withoutSteps = new Set<object>();
  readonly newUsers = new Set<object>();
  /** The virtual hosts whose settings the steps have changed. */
  readonly reconfigured: PlannedHost[] = [];
  readonly warnings: string[] = [];
  readonly created = noneCreated();
  readonly replaced: Replacement[] = [];
  /** No step may fail, since earlier steps cannot be taken back. */
  readonly steps: ((subscriptions: ModelSubscriptions) => void)[] = [];
  /** The durable streams to make. */
  readonly streams = new Set<string>();
  /** The partitions whose subscriptions new partitions copy. */
  readonly models = new Map<string, StreamName>();
  /** What topics would lose to a shorter retention. */
  readonly retentionLosses: QueueLoss[] = [];
  readonly hosts = new Map<string, PlannedHost>();
  /** The changes to policies, by virtual host. Existing queues and exchanges get them after the steps have run. */
  readonly policyChanges = new Map<string, PolicyChange[]>();
  readonly #onlyVhost: string | undefined;
  /** The entry that `each` is planning. */
  #entry: Names = {};
  readonly #firstEntries = new Map<string, { index: number; entry: unknown }>();
  /** The document's queues in a virtual host, by name. */
  readonly queuesOf = perKey((host: PlannedHost) => {
    const own = this.document.queues.filter(({ vhost }) => (this.#onlyVhost ?? vhost) === host.name);
    return new Map(own.map((entry) => [entry.name, entry]));
  });

  constructor(
    broker: DefinedBroker,
    document: DefinitionsDocument,
    { vhost, user, isDryRun, keepsExisting }: ImportOptions,
  ) {
    this.user = user;
    this.isDryRun = isDryRun === true;
    this.keepsExisting = keepsExisting === true;
    this.broker = broker;
    this.document = document;
    this.#onlyVhost = vhost;
  }

  /** Throws `DefinitionsError` if the plan has faults. */
  checked(): this {
    if (this.faults.length > 0) throw new DefinitionsError(this.faults);
    return this;
  }

  /** Plans each entry but the repeats. A refusal becomes a fault of the entry, or of the part that `locate` gives. */
  *each<Name extends Section>(
    section: Name,
    plan: (entry: SectionEntry<Name>) => void,
    locate: (refusal: RefusedError, entry: SectionEntry<Name>) => Path = () => [],
  ): Job {
    for (const [index, entry] of this.document[section].entries()) {
      const stepCount = this.steps.length;
      this.#entry = entry as Names;
      try {
        // Bindings have no names, and their repeats are found by their decoded arguments.
        if (section === 'bindings' || this.#isFirst(section, index)) plan(entry);
        if (this.steps.length === stepCount) this.withoutSteps.add(entry);
      } catch (thrown) {
        const { part, cause } = thrown instanceof FaultyPart ? thrown : { part: [], cause: thrown };
        const path = [section, index, ...part];
        if (cause instanceof ZodError) this.faults.push(...faultsOfZod(cause, path));
        else if (cause instanceof RefusedError || cause instanceof MalformedError) {
          const within = part.length === 0 && cause instanceof RefusedError ? locate(cause, entry) : [];
          this.faults.push(faultAt([...path, ...within], cause.message));
        } else throw cause;
        this.refused.set(entry, this.faults.at(-1)!.message);
      }
      yield STEPS_PER_ENTRY;
    }
  }

  /** Whether no earlier entry has the same names. An entry that differs from its namesake is refused. */
  #isFirst(section: Section, index: number): boolean {
    const entry = this.document[section][index] as Names;
    const vhost = UNHOSTED.includes(section) ? undefined : this.hostOf(entry).name;
    const key = JSON.stringify([section, vhost, entry.user, entry.exchange, entry.component, entry.name]);
    const first = this.#firstEntries.get(key);
    if (first === undefined) this.#firstEntries.set(key, { index, entry });
    else if (!isDeepStrictEqual(first.entry, entry))
      throw preconditionFailed(`it has the same name as ${section}[${first.index}], but differs from it`);
    return first === undefined;
  }

  /** Plans a step unless the broker already has the wanted value. Returns whether a step was planned. */
  put<Value>(section: Section, current: Value | undefined, wanted: Value, step: () => void): boolean {
    if (isDeepStrictEqual(current, wanted)) return false;
    if (current === undefined) this.created[section]++;
    else this.noteReplaced(section);
    this.steps.push(step);
    return true;
  }

  /** Notes that the entry that is being planned changes something that exists. */
  noteReplaced(section: Section, fields?: readonly string[]): void {
    const { user, exchange, component, name } = this.#entry;
    this.replaced.push({
      section,
      vhost: UNHOSTED.includes(section) ? undefined : this.hostOf(this.#entry).name,
      name: [component, name, user, exchange].filter((part) => part !== undefined).join(' '),
      fields,
    });
  }

  addHost(name: string): PlannedHost {
    const { vhosts, defaultQueueType } = this.broker;
    const live = vhosts.get(name);
    const counts = {
      policies: live?.policies.ordinary.all.length ?? 0,
      operatorPolicies: live?.policies.operator.all.length ?? 0,
      parameters: live?.parameters.items.size ?? 0,
      exchanges: live?.exchanges.size ?? PREDECLARED.length + 1,
      queues: live?.declaredQueueCount ?? 0,
      bindings: live?.bindings.size ?? 0,
    };
    const host = {
      name,
      live,
      counts,
      settings: live?.settings ?? { limits: {}, ...(defaultQueueType && { defaultQueueType }) },
      get: () => vhosts.get(name)!,
    };
    this.hosts.set(name, host);
    return host;
  }

  hostOf(entry: { readonly vhost?: string }): PlannedHost {
    const name = this.#onlyVhost ?? entry.vhost;
    if (name === undefined) refuseAt(['vhost'], 'no vhost is named: name one here, or import into one vhost');
    const host = this.hosts.get(name);
    if (host === undefined && !this.broker.vhosts.has(name))
      refuseAt(['vhost'], `there is no vhost '${name}', in the broker or in the definitions`);
    return host ?? this.addHost(name);
  }
}

export function noneCreated(): Record<Section, number> {
  return Object.fromEntries(SECTIONS.map((name) => [name, 0])) as Record<Section, number>;
}

class FaultyPart extends Error {
  readonly part: Path;

  constructor(part: Path, cause: unknown) {
    super(describeError(cause), { cause });
    this.part = part;
  }
}

/** Attributes whatever `check` throws to one part of the entry. */
export function at<Result>(part: Path, check: () => Result): Result {
  try {
    return check();
  } catch (error) {
    throw error instanceof FaultyPart
      ? new FaultyPart([...part, ...error.part], error.cause)
      : new FaultyPart(part, error);
  }
}

export function refuseAt(part: Path, message: string): never {
  throw new FaultyPart(part, preconditionFailed(message));
}

/** The keys of `wanted` whose values differ from those in `current`. */
export function changedFields(current: object, wanted: object): string[] {
  const before = new Map(Object.entries(current));
  return Object.entries(wanted).flatMap(([key, value]) =>
    isDeepStrictEqual(before.get(key), value) ? [] : key,
  );
}

/** Memoizes `create`. */
export function perKey<Key, Value>(create: (key: Key) => Value): (key: Key) => Value {
  const values = new Map<Key, Value>();
  return (key) => values.get(key) ?? values.set(key, create(key)).get(key)!;
}
