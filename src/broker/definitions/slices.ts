// Cuts a checked import into slices, in an order that leaves the broker safe to use after each slice.
import type { Job } from '../../support/async/pacer.ts';
import { pushTo } from '../../support/collections/push-to.ts';
import { hasRole } from '../access/users.ts';
import { TopicName } from '../topics/topic-name.ts';
import { OPERATOR_POLICY, type Section, type SectionEntry, SECTIONS, VHOST_LIMITS } from './document.ts';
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
  // An exchange comes with its bindings, and an exchange that is bound to other exchanges comes after those.
  'exchanges',
  'upstream-exchanges',
  'bindings',
  // Policies that name an exchange wait for its bindings, since they may dead-letter a whole backlog at once.
  'forwarding-policies',
  // Users are let into a virtual host, and links start, once all that they use is there.
  'grants',
  'links',
] as const;

type Phase = (typeof PHASES)[number];
/** The entries of one phase that have the same group go into one slice. */
type Place = readonly [phase: Phase, group?: string];

/** An exchange may have more bindings than a slice can hold. */
const DIVISIBLE: readonly Phase[] = ['exchanges', 'upstream-exchanges'];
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

/** `document` is the plan's document with its passwords hashed. */
export function* sliceImport(plan: ImportPlan, document: ImportPlan['document']): Job<Slice[]> {
  const placers = placersFor(plan);
  const phases = new Map(PHASES.map((phase) => [phase, new Map<unknown, Item[]>()]));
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
      for (const [index, { section, entry, weight }] of items.entries()) {
        if (index === 0 ? total > room : weight > room && DIVISIBLE.includes(phase)) {
          slices.push({});
          room = plan.broker.capacity.importSlice;
        }
        (slices.at(-1)![section] ??= []).push(entry);
        room -= weight;
        yield 1;
      }
    }
  }
  return slices as Slice[];
}

/** The placers must be called in the order of `SECTIONS`, since each may use what earlier sections have noted. */
function placersFor(plan: ImportPlan): { [Name in Section]: (entry: SectionEntry<Name>) => Place } {
  const toExchanges = plan.document.bindings.filter((each) => each.destination_type === 'exchange');
  const upstreams = new Set(toExchanges.map(({ vhost, source }) => keyOf(plan, { vhost, name: source })));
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
  const placeExchange = (key: string): Place => [
    upstreams.has(key) ? 'upstream-exchanges' : 'exchanges',
    key,
  ];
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
    exchanges: (entry) => placeExchange(keyOf(plan, entry)),
    bindings: ({ vhost, source, destination, destination_type: kind }) =>
      kind === 'exchange' && upstreams.has(keyOf(plan, { vhost, name: destination }))
        ? ['bindings']
        : placeExchange(keyOf(plan, { vhost, name: source })),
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
