// The routes that act on all that a topic holds, or on all its clients.
import { type Context, Hono } from 'hono';
import type { Broker } from '../../../broker/broker.ts';
import { checkUpgraded } from '../../../broker/cluster/feature-level.ts';
import type { Topic } from '../../../broker/topics/topic.ts';
import type { Topics } from '../../../broker/topics/topics.ts';
import type { Env } from '../../../http/context.ts';
import { outsideEdit } from '../../../http/edits.ts';
import { isArchivedBelow } from '../../../storage/archive/archive-plans.ts';
import { preconditionFailed } from '../../../support/errors.ts';
import { done, jsonBodyOf } from './bodies.ts';
import { lastMessageIdOf, MESSAGE_ID, type MessageIdAnswer, messageIdOf, offsetOf } from './message-ids.ts';
import { onNamespace, onPartitions } from './partitions.ts';
import { notAllowed, type Scope } from './scope.ts';

export function lifecycleRoutes(scope: Scope): Hono<Env> {
  const onTopicNode = scope.onTopicNode();
  const unload = onPartitions<void, void>(scope, 'unload', (topic) => topic.dismissClients());
  const terminate = (topic: Topic): Promise<MessageIdAnswer> => terminateWith(scope.broker, topic);
  const terminateAll = onPartitions<void, MessageIdAnswer>(scope, 'terminate', terminate);
  const truncate = onPartitions<void, void>(scope, 'truncate', async (topic) => {
    topic.queue.stream.clear();
    topic.announceEnd();
    await topic.queue.log.store.synced();
  });
  /** A node of the first feature level would not honour a termination. */
  const configurable = (c: Context<Env>, action: string): Topics => {
    const topics = scope.manage(c, 'configure');
    checkUpgraded(scope.broker.cluster, `asked to ${action} a topic`);
    return topics;
  };
  return new Hono<Env>()
    .put('/unload', outsideEdit, async (c) => {
      await unload(c, scope.manage(c, 'configure'));
      return done(c);
    })
    .post('/terminate', onTopicNode, async (c) =>
      c.json(await terminate(scope.partition(c, configurable(c, 'terminate'), 'Termination'))),
    )
    .post('/terminate/partitions', outsideEdit, async (c) => {
      const [name, topics] = [scope.name(c), configurable(c, 'terminate')];
      if (!name.isPersistent || topics.partitionsOf(name) === 0)
        throw notAllowed("Termination of partitions takes a persistent, partitioned topic: use 'terminate'");
      return c.json(Object.fromEntries((await terminateAll(c, topics)).entries()));
    })
    .delete('/truncate', outsideEdit, async (c) => {
      await truncate(c, configurable(c, 'truncate'));
      return done(c);
    })
    .put('/offload', onTopicNode, async (c) => {
      const [topics, id] = [configurable(c, 'offload'), await jsonBodyOf(c, MESSAGE_ID)];
      const { queue } = scope.partition(c, topics, 'Offload');
      if (queue.log.localLimits === undefined)
        throw preconditionFailed('there is nowhere to offload to: the broker was started without --archive');
      // `pulsar-admin` names the start of the ledger in which the topic passes a size, and a topic has only one ledger.
      const isWhole = id.ledgerId === queue.log.id && id.entryId === 0;
      await queue.offloadBelow(isWhole ? queue.log.end : await offsetOf(queue.log, id, false));
      return done(c);
    })
    .get('/offload', onTopicNode, (c) =>
      c.json(offloadStatusOf(scope.partition(c, scope.observe(c), 'Offload'))),
    );
}

export function namespaceLifecycleRoutes(scope: Scope): Hono<Env> {
  const unload = onNamespace<void, void>(scope, 'unload-namespace', (topic) => topic.dismissClients());
  return new Hono<Env>().put('/unload', outsideEdit, async (c) => {
    await unload(c, 'configure');
    return done(c);
  });
}

async function terminateWith({ transactions }: Broker, topic: Topic): Promise<MessageIdAnswer> {
  await Promise.all([
    topic.terminate(),
    transactions.endSendsTo(topic.queue.log, 'its topic was terminated'),
  ]);
  const { ledgerId, entryId, partitionIndex } = await lastMessageIdOf(topic);
  return { ledgerId, entryId, partitionIndex };
}

/** The archiver tries again for as long as the archive fails, so an offload never ends in an error. */
function offloadStatusOf(topic: Topic): object {
  const { log, offloadedBelow } = topic.queue;
  if (offloadedBelow === undefined || log.localLimits === undefined)
    return { status: 'NOT_RUN', lastError: '' };
  if (!isArchivedBelow(log, offloadedBelow)) return { status: 'RUNNING', lastError: '' };
  return { status: 'SUCCESS', lastError: '', firstUnoffloadedMessage: messageIdOf(topic, offloadedBelow) };
}
