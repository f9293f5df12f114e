// Cuts a checked import into slices, in an order that leaves the broker safe to use after each slice.
import type { Job } from '../../support/async/pacer.ts';
import { pushTo } from '../../support/collections/push-to.ts';
import { hasRole } from '../access/users.ts';
import { TopicName } from '../topics/topic-name.ts';
import { OPERATOR_POLICY, type Section, type SectionEntry, SECTIONS, VHOST_LIMITS } from './document.ts';
import { downstreamFirst } from './exchange-order.ts';
import type { Slice } from './intent.ts';
import type { ImportPlan } from './plan.ts';

const PHASES = [
  'vhosts',
  'users',
  // The present administrators change together and after any promotion, so that there is always an administrator.
  'administrators',
  // What may take rights away comes before what those rights would reach. A user's rights in a virtual host change
  // together, since a wider permission may rely on a narrower topic permission.
  'restrictions',
  // The most specific settings come first, so that no stream is trimmed by a retention that it will not inherit.
  'partitions',
  'topics',
  'namespaces',
  // A virtual host's policies change together, so that no queue is trimmed by a policy that another will outrank.
  'policies',
  'queues',
  // An exchange comes with all its bindings, after the exchanges that it feeds, so that no message reaches only some queues.
  'exchanges',
  'exchanges-in-cycles',
  // Policies that name an exchange wait for its bindings, since they may dead-letter a whole backlog at once.
  'forwarding-policies',
  // Users are let into a virtual host, and links start, once all that they use is there.
  'grants',
  'links',
] as const;

type Phase = (typeof PHASES)[number];
/** The entries of one phase that have the same group go into one slice. */
type Place = readonly [phase: Phase, group?: string];

/** An exchange may have more bindings than one turn can make. */
const DIVISIBLE: readonly Phase[] = ['exchanges', 'exchanges-in-cycles'];
/** An entry of these sections changes nothing unless the plan has a step for it. */
const DECLARATIONS: readonly Section[] = ['exchanges', 'queues', 'bindings'];
const FORWARDING_KEYS = ['dead-letter-exchange', 'alternate-exchange'];

/** A plain entry weighs 1. At feature level 1, a stream needs a journal of its own. */
const STREAM_WEIGHT = 10;
const BYTES_PER_WEIGHT = 1000;
const STEPS_PER_WEIGHT = 20;

interface Item {
  readonly section: Section;
  readonly entry: object;
  readonly weight: number;
}

/** `document` is the plan's document, perhaps with its passwords hashed. Adds to the plan's warnings. */
export function* sliceImport(plan: ImportPlan, document: ImportPlan['document']): Job<Slice[]> {
  const { importSlice, boundAtOnce } = plan.broker.capacity;
  const exchanges = downstreamFirst(yield* findFeeds(plan));
  const placers = placersFor(plan, new Set(exchanges));
  const phases = new Map(PHASES.map((phase) => [phase, new Map<unknown, Item[]>()]));
  for (const exchange of exchanges) phases.get('exchanges')!.set(exchange, []);
  for (const section of SECTIONS) {
    for (const entry of document[section]) {
      if (DECLARATIONS.includes(section) && plan.withoutSteps.has(entry)) continue;
      const [phase, group] = (placers[section] as (entry: object) => Place)(entry);
      const isStream = section === 'queues' && plan.streams.has(keyOf(plan, entry as SectionEntry<'queues'>));
      const weight =
        (isStream ? STREAM_WEIGHT : 1) + Math.floor(JSON.stringify(entry).length / BYTES_PER_WEIGHT);
      pushTo(phases.get(phase)!, group ?? entry, { section, entry, weight });
      yield STEPS_PER_WEIGHT * weight;
    }
  }
  const slices: Partial<Record<Section, object[]>>[] = [];
  let room = 0;
  for (const [phase, groups] of phases) {
    for (const items of groups.values()) {
      const total = items.reduce((sum, { weight }) => sum + weight, 0);
      const isDivided = DIVISIBLE.includes(phase) && countBindings(items) > boundAtOnce;
      if (isDivided) plan.warnings.push(warningOfDivision(plan, phase, items));
      for (const [index, { section, entry, weight }] of items.entries()) {
        if (index === 0 ? total > room : weight > room && isDivided) {
          slices.push({});
          room = importSlice;
        }
        (slices.at(-1)![section] ??= []).push(entry);
        room -= weight;
        yield 1;
      }
    }
  }
  return slices as Slice[];
}

/** Each exchange that the import makes or binds, with the exchanges to which the import has it pass messages. */
function* findFeeds(plan: ImportPlan): Job<Map<string, Set<string>>> {
  const feeds = new Map<string, Set<string>>();
  const note = (vhost: string | undefined, name: string, target: unknown): void => {
    const key = keyOf(plan, { vhost, name });
    if (!feeds.has(key)) feeds.set(key, new Set());
    if (typeof target === 'string') feeds.get(key)!.add(keyOf(plan, { vhost, name: target }));
  };
  for (const entry of plan.document.exchanges) {
    if (!plan.withoutSteps.has(entry)) note(entry.vhost, entry.name, entry.arguments['alternate-exchange']);
    yield STEPS_PER_WEIGHT;
  }
  for (const entry of plan.document.bindings) {
    const { vhost, source, destination, destination_type: kind } = entry;
    if (!plan.withoutSteps.has(entry)) note(vhost, source, kind === 'exchange' ? destination : undefined);
    yield STEPS_PER_WEIGHT;
  }
  return feeds;
}

function countBindings(items: readonly Item[]): number {
  return items.reduce((count, { section }) => count + Number(section === 'bindings'), 0);
}

function warningOfDivision(plan: ImportPlan, phase: Phase, items: readonly Item[]): string {
  const binding = items.at(-1)!.entry as SectionEntry<'bindings'>;
  const others = phase === 'exchanges' ? '' : ' and the other exchanges that lead to a cycle';
  return (
    `vhost '${plan.hostOf(binding).name}': the new bindings of exchange '${binding.source}'${others} are over ` +
    `${plan.broker.capacity.boundAtOnce}, and are made in steps. A message that is published meanwhile reaches only some of the queues`
  );
}

/** The placers must be called in the order of `SECTIONS`, since each may use what earlier sections have noted. */
function placersFor(
  plan: ImportPlan,
  ordered: ReadonlySet<string>,
): { [Name in Section]: (entry: SectionEntry<Name>) => Place } {
  const forwardingHosts = new Set(
    plan.document.policies
      .filter(({ definition }) => FORWARDING_KEYS.some((key) => key in definition))
      .map((entry) => plan.hostOf(entry)),
  );
  const queuePlaces = new Map<string, Place>();
  const newQueues = new Set<string>();
  const placePolicy = (entry: { vhost?: string }, queue: string | undefined): Place => {
    const host = plan.hostOf(entry);
    if (forwardingHosts.has(host)) return ['forwarding-policies', host.name];
    const place = ['policies', host.name] as const;
    // A policy for one queue cannot be there without its queue.
    if (queue !== undefined) queuePlaces.set(keyOf(plan, { ...entry, name: queue }), place);
    return place;
  };
  const placeRights = ({ vhost, user }: { vhost?: string; user: string }): Place => [
    'restrictions',
    keyOf(plan, { vhost, name: user }),
  ];
  const placeQueue = (key: string): Place => queuePlaces.get(key) ?? ['queues', key];
  const placeExchange = (entry: { vhost?: string | undefined; name: string }): Place => {
    const key = keyOf(plan, entry);
    return ordered.has(key) ? ['exchanges', key] : ['exchanges-in-cycles', plan.hostOf(entry).name];
  };
  return {
    vhosts: () => ['vhosts'],
    global_parameters: () => ['vhosts'],
    users: ({ name }) =>
      hasRole(plan.broker.users.get(name), 'administrator') ? ['administrators', ''] : ['users'],
    topic_permissions: placeRights,
    permissions: (entry) =>
      plan.hostOf(entry).live?.permissions.all.has(entry.user) ? placeRights(entry) : ['grants'],
    policies: (entry) => placePolicy(entry, entry.queue),
    parameters: (entry) => {
      if (entry.component === OPERATOR_POLICY)
        return placePolicy(entry, (entry.value as { queue?: string }).queue);
      return [entry.component === VHOST_LIMITS ? 'restrictions' : 'links'];
    },
    queues: (entry) => {
      const key = keyOf(plan, entry);
      newQueues.add(key);
      return placeQueue(key);
    },
    exchanges: placeExchange,
    bindings: ({ vhost, source }) => placeExchange({ vhost, name: source }),
    keyway_topics: (entry) => {
      if (newQueues.has(keyOf(plan, entry))) return placeQueue(keyOf(plan, entry));
      if (entry.name === '') return ['namespaces'];
      return [
        new TopicName(plan.hostOf(entry).name, entry.name).partition === undefined ? 'topics' : 'partitions',
      ];
    },
  };
}

function keyOf(
  plan: ImportPlan,
  entry: { readonly vhost?: string | undefined; readonly name: string },
): string {
  return JSON.stringify([plan.hostOf(entry).name, entry.name]);
}
