// Whether, and how, a topic is made when a client first uses it.
import type { Actor } from '../../../broker/events/events.ts';
import type { Session } from '../../../broker/session.ts';
import type { TopicName } from '../../../broker/topics/topic-name.ts';
import type { Topics } from '../../../broker/topics/topics.ts';
import { RefusedError } from '../../../support/errors.ts';

/** Making a topic takes the `configure` right, unless the namespace's policy allows or forbids it outright. */
export function checkMayCreate(session: Session, name: TopicName): void {
  const { topics } = session.vhost;
  const policy = topics.settingsOf(undefined).autoCreatesTopics;
  const isPartition = (name.partition ?? Infinity) < topics.partitionsOf(name.whole);
  if (policy?.isAllowed === false && !isPartition)
    throw new RefusedError(
      'not-found',
      `Topic ${name.toString()} not found, and its namespace makes no topic on first use`,
    );
  session.checkTopic(name, policy?.isAllowed ? undefined : 'configure');
}

/**
 * For a client that asks for a topic's partitions before it uses the topic. Refuses a missing topic, or makes it
 * partitioned, if the namespace's policy says so.
 */
export async function prepareFirstUse(session: Session, name: TopicName, actor: Actor): Promise<void> {
  const { vhost } = session;
  const { topics } = vhost;
  const policy = topics.settingsOf(undefined).autoCreatesTopics;
  if (policy === undefined || !isMissing(topics, name)) return;
  checkMayCreate(session, name);
  const { partitions } = policy;
  if (partitions === undefined || name.partition !== undefined) return;
  await session.edit(async () => {
    if (!isMissing(topics, name)) return;
    await topics.setPartitions(name, partitions);
    const fields = { vhost: vhost.name, name: name.stream, setting: 'partitions', value: partitions };
    vhost.events.record(actor, { action: 'topic.create', fields });
  });
  await vhost.synced();
}

function isMissing(topics: Topics, name: TopicName): boolean {
  return topics.partitionsOf(name) === 0 && topics.streamOf(name) === undefined;
}
