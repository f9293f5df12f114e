// The steps that move a namespace. Each can be repeated.
import { compareIds } from '../../../../protocols/pulsar/client/consumer.ts';
import { describeError } from '../../../../support/errors.ts';
import { vhostOfNamespace } from '../../../../support/pulsar-names.ts';
import { pathOf } from './admin.ts';
import { type Brokers, writeStage } from './ledger.ts';
import { firstRetained } from './origin-entries.ts';
import { mapTopics, type NamespacePlan } from './plan.ts';
import { readSchemas } from './schemas.ts';
import { copySequenceIds } from './sequence-ids.ts';
import { placeSubscription } from './subscriptions.ts';
import { HOLD, TopicCopy } from './topic-copy.ts';
import { digestOf, type TopicState } from './topic-state.ts';

export interface Progress {
  messages: number;
  /** A line for each topic that could not be moved. */
  readonly failures: string[];
  readonly topicDone: () => void;
}

/** Makes the namespace and its topics on Keyway, and copies their messages and schemas. A final copy also places subscriptions. */
export async function copyNamespace(
  brokers: Brokers,
  { name, partitioned, topics, wholeTopics }: NamespacePlan,
  isFinal: boolean,
  progress: Progress,
): Promise<void> {
  const { origin, keyway, api } = brokers;
  const forEach = (names: Iterable<string>, work: (topic: string) => Promise<unknown>): Promise<unknown> =>
    mapTopics(names, (topic) =>
      work(topic).catch((error: unknown) => progress.failures.push(`${topic}: ${describeError(error)}`)),
    );
  const tenant = `/tenants/${name.split('/')[0]}`;
  await keyway.ensure(tenant, {
    adminRoles: (await origin.get<{ adminRoles?: string[] }>(tenant)).adminRoles,
  });
  await keyway.ensure(`/namespaces/${name}`);
  await writeStage(brokers, name, 'copying');
  for (const [topic, count] of partitioned) {
    const path = `${pathOf(topic)}/partitions`;
    const { partitions = 0 } = (await keyway.callIfFound<{ partitions: number }>('GET', path)) ?? {};
    if (partitions > count)
      throw new Error(`${topic} has ${count} partitions there, and ${partitions} on Keyway`);
    if (partitions < count) await keyway.call(partitions === 0 ? 'PUT' : 'POST', path, count);
  }
  await forEach(topics.keys(), (topic) =>
    copyTopic(brokers, topic, topics.get(topic)!, isFinal, progress).finally(progress.topicDone),
  );
  // Schemas come after messages, so that every version which a copy names is among them.
  await forEach(wholeTopics, async (topic) => {
    const schemas = await readSchemas(origin, topic);
    const place = { vhost: vhostOfNamespace(name), name: topic.slice(`persistent://${name}/`.length) };
    if (schemas.length > 0) await api.post('/keyway/definitions', { keyway_topics: [{ ...place, schemas }] });
  });
}

/** Policies come last, since a time to live, a quota or a rate would act on the copying. */
export async function finishNamespace(
  brokers: Brokers,
  { name, stage, topics, policies }: NamespacePlan,
): Promise<void> {
  const { keyway } = brokers;
  if (stage === 'copying') await writeStage(brokers, name, 'placed', digestOf(topics));
  for (const { method, path, body } of policies.changes) await keyway.call(method, path, body);
  await mapTopics(topics.keys(), async (topic) => {
    const { isCompacted, isTerminated } = topics.get(topic)!;
    if (isCompacted) await keyway.ensure(`${pathOf(topic)}/compaction`);
    if (isTerminated) await keyway.call('POST', `${pathOf(topic)}/terminate`);
  });
  // Partitions that were added later have inherited the hold, and a topic that the origin has deleted still has it.
  await mapTopics(await keyway.get<string[]>(`/persistent/${name}`), (topic) =>
    keyway.callIfFound('DELETE', `${pathOf(topic)}/subscription/${HOLD}`),
  );
  await writeStage(brokers, name, 'finished');
}

async function copyTopic(
  brokers: Brokers,
  topic: string,
  { isCompacted, subscriptions }: TopicState,
  isFinal: boolean,
  progress: Progress,
): Promise<void> {
  const { origin, keyway } = brokers;
  await keyway.ensure(pathOf(topic));
  await origin.connected(topic, (from) =>
    keyway.connected(topic, async (to) => {
      let copy = await TopicCopy.open(to, topic);
      const retained = isCompacted ? await firstRetained(from, topic) : undefined;
      // Compaction leaves no trace of a deleted key, so once retention has passed a copy, the key would come back.
      if (isFinal && retained && copy.firstOrigin && compareIds(copy.firstOrigin, retained) < 0) {
        await copy.close();
        await keyway.call('DELETE', `${pathOf(topic)}/truncate`);
        copy = await TopicCopy.open(to, topic);
      }
      const copied = await copy.catchUp(from, retained);
      progress.messages += copied;
      if (!isFinal) return copy.close();
      // A reader does not hold retention back.
      if (retained && compareIds(await firstRetained(from, topic), retained) !== 0)
        throw new Error('Pulsar removed some of its messages while they were being copied');
      for (const subscription of subscriptions) {
        const path = `${pathOf(topic)}/subscription/${encodeURIComponent(encodeURIComponent(subscription.name))}`;
        await keyway.callIfFound('DELETE', path);
        await placeSubscription(copy, from, subscription);
        if (Object.keys(subscription.properties).length > 0)
          await keyway.call('PUT', `${path}/properties`, subscription.properties);
      }
      await copySequenceIds(brokers, copy);
      await copy.checkWhole();
      await copy.close();
    }),
  );
}
