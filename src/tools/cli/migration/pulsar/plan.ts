// Surveys the origin's namespaces and Keyway's. Changes nothing.
import { Semaphore } from '../../../../support/async/semaphore.ts';
import { counted } from '../../../../support/counted.ts';
import { UsageError } from '../../../../support/errors.ts';
import { withoutPartition } from '../../../../support/pulsar-names.ts';
import { pathOf, type PulsarAdmin } from './admin.ts';
import { type BrokerDefaults, readBrokerDefaults } from './broker-defaults.ts';
import { type Brokers, readStage, type Recorded } from './ledger.ts';
import { type Policies, readNamespacePolicies, readTopicPolicies } from './policies.ts';
import { HOLD } from './topic-copy.ts';
import { readTopicState, type TopicState } from './topic-state.ts';

/** Pulsar keeps its own state in these. */
const SYSTEM_NAMESPACE = /^pulsar\/|^public\/functions$/;
const TOPICS_AT_ONCE = 8;

export interface NamespacePlan extends Recorded {
  readonly name: string;
  /** The number of partitions of each partitioned topic. */
  readonly partitioned: ReadonlyMap<string, number>;
  /** The topics that hold messages: the partitions, and the topics that have none. */
  readonly topics: ReadonlyMap<string, TopicState>;
  /** The topics that have a schema or policies of their own, if any have. */
  readonly wholeTopics: readonly string[];
  readonly policies: Policies;
  readonly notes: readonly string[];
  /** The topics that Keyway has with other messages in them. */
  readonly conflicts: readonly string[];
}

export function mapTopics<Result>(
  topics: Iterable<string>,
  work: (topic: string) => Promise<Result>,
): Promise<Result[]> {
  const turns = new Semaphore(TOPICS_AT_ONCE);
  return Promise.all(Array.from(topics, (topic) => turns.run(() => work(topic))));
}

/** A namespace whose migration has finished gets no plan. */
export async function makePlan(
  brokers: Brokers,
  wanted: string | undefined,
): Promise<{ plans: NamespacePlan[]; finished: string[] }> {
  const names = await listNamespaces(brokers.origin, wanted);
  const defaults = await readBrokerDefaults(brokers.origin);
  const plans: NamespacePlan[] = [];
  const finished: string[] = [];
  for (const name of names) {
    const recorded = await readStage(brokers, name);
    if (recorded.stage === 'finished') finished.push(name);
    else plans.push(await planNamespace(brokers, name, recorded, defaults));
  }
  return { plans, finished };
}

export async function readTopicStates(
  origin: PulsarAdmin,
  namespace: string,
): Promise<Map<string, TopicState>> {
  const topics = await origin.get<string[]>(`/persistent/${namespace}`);
  return new Map(
    await mapTopics(topics.sort(), async (topic) => [topic, await readTopicState(origin, topic)] as const),
  );
}

async function listNamespaces(origin: PulsarAdmin, wanted: string | undefined): Promise<string[]> {
  const all: string[] = [];
  for (const tenant of await origin.get<string[]>('/tenants'))
    all.push(...(await origin.get<string[]>(`/namespaces/${tenant}`)));
  if (wanted === undefined) return all.filter((name) => !SYSTEM_NAMESPACE.test(name)).sort();
  const names = new Set(wanted.split(',').map((name) => name.trim()));
  const missing = [...names].find((name) => !all.includes(name));
  if (missing !== undefined) throw new UsageError(`${origin.base} has no namespace '${missing}'`);
  return [...names];
}

async function planNamespace(
  brokers: Brokers,
  name: string,
  { stage, digest }: Recorded,
  defaults: BrokerDefaults,
): Promise<NamespacePlan> {
  const { origin, keyway } = brokers;
  const partitioned = new Map<string, number>();
  for (const domain of ['persistent', 'non-persistent']) {
    await mapTopics(await origin.get<string[]>(`/${domain}/${name}/partitioned`), async (topic) => {
      partitioned.set(
        topic,
        (await origin.get<{ partitions: number }>(`${pathOf(topic)}/partitions`)).partitions,
      );
    });
  }
  const topics = await readTopicStates(origin, name);
  const isPartition = (topic: string): boolean => partitioned.has(withoutPartition(topic));
  const wholeTopics = [
    ...[...partitioned.keys()].filter((topic) => topic.startsWith('persistent:')),
    ...[...topics.keys()].filter((topic) => !isPartition(topic)),
  ];
  const found = [
    await readNamespacePolicies(brokers, name, defaults, new Set([...partitioned.keys(), ...topics.keys()])),
    ...(await mapTopics(wholeTopics, (topic) => readTopicPolicies(origin, topic))),
  ];
  const policies = {
    changes: found.flatMap(({ changes }) => changes),
    leftBehind: found.flatMap(({ leftBehind }) => leftBehind),
  };

  const here = (await keyway.callIfFound<string[]>('GET', `/persistent/${name}`)) ?? [];
  const others = here.filter((topic) => !topics.has(topic) && !isPartition(topic));
  const notes =
    others.length > 0 && found[0].changes.length > 0
      ? [`the policies of ${name} will also apply to ${counted(others.length, 'topic')} that only Keyway has`]
      : [];
  const shared = stage === 'copying' ? here.filter((topic) => topics.has(topic)) : [];
  const conflicts = await mapTopics(shared, async (topic) =>
    (await hasOwnMessages(keyway, topic)) ? [topic] : [],
  );
  return {
    name,
    stage,
    digest,
    partitioned,
    topics,
    wholeTopics,
    policies,
    notes,
    conflicts: conflicts.flat(),
  };
}

async function hasOwnMessages(keyway: PulsarAdmin, topic: string): Promise<boolean> {
  if ((await keyway.get<string[]>(`${pathOf(topic)}/subscriptions`)).includes(HOLD)) return false;
  return (await keyway.get<{ entryId: number }>(`${pathOf(topic)}/lastMessageId`)).entryId >= 0;
}
