import { type Context, Hono } from 'hono';
import { z } from 'zod';
import { checkPartitionCount, checkStreamName, type Topics } from '../../../broker/topics/topics.ts';
import type { Env, HttpContext } from '../../../http/context.ts';
import { outsideEdit } from '../../../http/edits.ts';
import { RefusedError } from '../../../support/errors.ts';
import { prepareFirstUse } from '../topics/first-use.ts';
import { lastIdOf } from '../topics/positions.ts';
import { done, jsonBodyOf, LABELS } from './bodies.ts';
import { entryResponse } from './entries.ts';
import { flagOf } from './parameters.ts';
import { onPartitions } from './partitions.ts';
import type { Scope } from './scope.ts';
import { partitionedStatsOf, statsOf, type TopicStats } from './stats.ts';

/** The count comes alone or, from newer admin clients, in an object. */
const PARTITIONS = z
  .preprocess(
    (body) => (typeof body === 'number' ? { partitions: body } : body),
    z.strictObject({ partitions: z.int(), properties: LABELS, deleted: z.literal(false).optional() }),
  )
  .transform((body) => body.partitions);

/** The body of a new topic is its properties. A body that is no object, such as `0` or `""`, holds none. */
const NEW_TOPIC = z.preprocess((body) => (typeof body === 'object' ? body : undefined), LABELS);

export function topicRoutes(scope: Scope, context: HttpContext): Hono<Env> {
  const { cluster } = scope.broker;
  const onTopicNode = scope.onTopicNode();
  const onModelNode = scope.onTopicNode((topics, name) => topics.modelFor(name));
  const areUsed = onPartitions<void, boolean>(scope, 'topic-use', ({ isUsed }) => isUsed);
  const unload = onPartitions<void, void>(scope, 'unload', (topic) => topic.dismissClients());
  const measure = onPartitions<void, [string, TopicStats]>(scope, 'topic-stats', (topic) => [
    topic.name.toString(),
    statsOf(topic, context),
  ]);
  const topicsForNew = (c: Context<Env>, partitions?: number): Topics => {
    const name = scope.name(c);
    if (scope.isYetToBeMade(c)) {
      // A refused topic must leave no namespace behind.
      if (partitions !== undefined) checkPartitionCount(name, partitions);
      checkStreamName(partitions === undefined ? name : name.partitionAt(partitions - 1));
    }
    scope.makeOnFirstUse(c);
    const topics = scope.manage(c, 'configure');
    if (topics.streamsOf(name).length > 0)
      throw new RefusedError('in-use', `${name.toString()} already exists`);
    return topics;
  };
  return new Hono<Env>()
    .put('/', onModelNode, async (c) => {
      await jsonBodyOf(c, NEW_TOPIC);
      await cluster.edit(() => topicsForNew(c).create(scope.name(c)));
      return done(c);
    })
    .on('DELETE', ['/', '/partitions'], outsideEdit, async (c) => {
      const isForced = flagOf(c, 'force');
      if (!isForced && (await areUsed(c, scope.manage(c, 'configure'))).includes(true))
        throw new RefusedError('precondition-failed', 'the topic has producers or consumers');
      await cluster.edit(() => {
        const topics = scope.manage(c, 'configure');
        scope.streams(c, topics);
        topics.delete(scope.name(c));
      });
      return done(c);
    })
    .get('/partitions', async (c) => {
      const name = scope.name(c);
      if (scope.isYetToBeMade(c)) return c.json({ partitions: 0 });
      const topics = scope.discover(c);
      // A client that is given an `http://` service URL asks this before it produces or consumes.
      if (flagOf(c, 'checkAllowAutoCreation'))
        await prepareFirstUse(scope.session(c), name, c.var.audit.actor);
      return c.json({ partitions: topics.partitionsOf(name) });
    })
    .put('/partitions', async (c) => {
      const partitions = await jsonBodyOf(c, PARTITIONS);
      await topicsForNew(c, partitions).setPartitions(scope.name(c), partitions);
      return done(c);
    })
    .post('/partitions', onModelNode, async (c) => {
      const partitions = await jsonBodyOf(c, PARTITIONS);
      await cluster.edit(() => {
        const [name, topics] = [scope.name(c), scope.manage(c, 'configure')];
        if (topics.partitionsOf(name) === 0)
          throw new RefusedError('not-found', `there is no partitioned topic ${name.toString()}`);
        return topics.setPartitions(name, partitions);
      });
      return done(c);
    })
    .put('/unload', outsideEdit, async (c) => {
      await unload(c, scope.manage(c, 'configure'));
      return done(c);
    })
    .get('/stats', onTopicNode, (c) => c.json(statsOf(scope.topic(c, scope.observe(c)), context)))
    .get('/partitioned-stats', async (c) => c.json(partitionedStatsOf(await measure(c, scope.observe(c)))))
    .get('/lastMessageId', onTopicNode, async (c) => {
      const { queue, partition = -1 } = scope.topic(c, scope.observe(c));
      const { log } = queue;
      const {
        ledger,
        entry,
        batchIndex = -1,
      } = await lastIdOf(log, log.retained.unacked, log.durableEnd, partition);
      return c.json({
        ledgerId: ledger,
        entryId: entry,
        partitionIndex: partition,
        ...(batchIndex >= 0 && { batchIndex }),
      });
    })
    .get('/ledger/:ledger/entry/:entry', onTopicNode, (c) => {
      const { log } = scope.topic(c, scope.manage(c, 'read')).queue;
      return entryResponse(log, Number(c.req.param('ledger')), Number(c.req.param('entry')));
    });
}
