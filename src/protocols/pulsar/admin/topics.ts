import { type Context, Hono } from 'hono';
import { routePath } from 'hono/route';
import { z } from 'zod';
import { raiseSequence } from '../../../broker/publishing/deduplication.ts';
import { noSuchTopic } from '../../../broker/topics/topic-name.ts';
import { checkPartitionCount, checkStreamName, type Topics } from '../../../broker/topics/topics.ts';
import type { Env, HttpContext } from '../../../http/context.ts';
import { outsideEdit } from '../../../http/edits.ts';
import { RefusedError } from '../../../support/errors.ts';
import { LONGEST_NAME } from '../codec/names.ts';
import { prepareFirstUse } from '../topics/first-use.ts';
import { done, jsonBodyOf, LABELS } from './bodies.ts';
import { flagOf } from './parameters.ts';
import { onPartitions } from './partitions.ts';
import { type Scope, StatusError } from './scope.ts';
import { partitionedStatsOf, statsOf, type TopicStats, withoutClients } from './stats.ts';

/** The count comes alone or, from newer admin clients, in an object. */
const PARTITIONS = z
  .preprocess(
    (body) => (typeof body === 'number' ? { partitions: body } : body),
    z.strictObject({ partitions: z.int(), properties: LABELS, deleted: z.literal(false).optional() }),
  )
  .transform((body) => body.partitions);

/** The body of a new topic is its properties. A body that is no object, such as `0` or `""`, holds none. */
const NEW_TOPIC = z.preprocess((body) => (typeof body === 'object' ? body : undefined), LABELS);

/** Keyway's own, for a migration. An id is in decimal text, since a JSON number loses the digits of a 64-bit integer. */
const SEQUENCE_IDS = z
  .array(
    z.strictObject({
      producerName: z
        .string()
        .max(LONGEST_NAME)
        .refine((name) => !name.startsWith('\x01'), 'begins with U+0001'),
      sequenceId: z
        .string()
        .regex(/^-?\d{1,19}$/)
        .transform(BigInt)
        .pipe(z.int64()),
    }),
  )
  .max(10_000);

export function topicRoutes(scope: Scope, context: HttpContext): Hono<Env> {
  const { cluster } = scope.broker;
  const onTopicNode = scope.onTopicNode();
  const onModelNode = scope.onTopicNode((topics, name) => topics.modelFor(name));
  const areUsed = onPartitions<void, boolean>(scope, 'topic-use', ({ isUsed }) => isUsed);
  const measure = onPartitions(
    scope,
    'topic-stats',
    async (topic, withOldest: boolean): Promise<[string, TopicStats]> => [
      topic.name.toString(),
      await statsOf(topic, context, withOldest),
    ],
  );
  const wantsOldest = (c: Context<Env>): boolean => flagOf(c, 'getEarliestTimeInBacklog');
  const asRequested = (c: Context<Env>, stats: TopicStats): TopicStats =>
    withoutClients(stats, {
      publishers: flagOf(c, 'excludePublishers'),
      consumers: flagOf(c, 'excludeConsumers'),
    });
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
      throw new RefusedError('in-use', `This topic already exists: ${name.toString()}`);
    return topics;
  };
  return new Hono<Env>()
    .put('/', onModelNode, async (c) => {
      scope.checkMayAdd(c, 'configure');
      await jsonBodyOf(c, NEW_TOPIC);
      await cluster.edit(() => topicsForNew(c).create(scope.name(c)));
      return done(c);
    })
    .on('DELETE', ['/', '/partitions'], outsideEdit, async (c) => {
      const isForced = flagOf(c, 'force');
      if (!isForced && (await areUsed(c, scope.manage(c, 'configure'))).includes(true))
        throw new RefusedError('precondition-failed', 'Topic has connected producers or consumers');
      await cluster.edit(() => {
        const topics = scope.manage(c, 'configure');
        scope.streams(c, topics);
        if (routePath(c).endsWith('/partitions') && topics.partitionsOf(scope.name(c)) === 0)
          throw new RefusedError(
            'in-use',
            `${scope.name(c).toString()} is a non-partitioned topic: delete it as such`,
          );
        topics.delete(scope.name(c));
      });
      return done(c);
    })
    .get('/partitions', async (c) => {
      const name = scope.name(c);
      // A client that is about to use the topic, and so perhaps to make it, sets this flag.
      const isForUse = flagOf(c, 'checkAllowAutoCreation');
      const topics = scope.isYetToBeMade(c) ? undefined : scope.discover(c);
      if (topics !== undefined && isForUse) await prepareFirstUse(scope.session(c), name, c.var.audit.actor);
      const partitions = topics?.partitionsOf(name) ?? 0;
      if (!isForUse && partitions === 0 && topics?.streamOf(name) === undefined) throw noSuchTopic(name);
      return c.json({ partitions });
    })
    .put('/partitions', async (c) => {
      scope.checkMayAdd(c, 'configure');
      const partitions = await jsonBodyOf(c, PARTITIONS);
      await topicsForNew(c, partitions).setPartitions(scope.name(c), partitions);
      return done(c);
    })
    .post('/partitions', onModelNode, async (c) => {
      scope.manage(c, 'configure');
      const partitions = await jsonBodyOf(c, PARTITIONS);
      await cluster.edit(() => {
        const [name, topics] = [scope.name(c), scope.manage(c, 'configure')];
        const before = topics.partitionsOf(name);
        if (before === 0) {
          topics.checkExists(name);
          throw new RefusedError('in-use', `Topic ${name.toString()} is not the partitioned topic.`);
        }
        if (partitions < before)
          throw new StatusError(
            422,
            `Desired partitions ${partitions} can't be less than the current partitions ${before}.`,
          );
        return topics.setPartitions(name, partitions);
      });
      return done(c);
    })
    .post('/lastSequenceIds', onTopicNode, async (c) => {
      const [topics, rows] = [scope.manage(c, 'write'), await jsonBodyOf(c, SEQUENCE_IDS)];
      const { log } = scope.partition(c, topics, 'Setting sequence ids').queue;
      for (const { producerName, sequenceId } of rows) raiseSequence(log, producerName, sequenceId);
      await log.store.synced();
      return done(c);
    })
    .get('/stats', onTopicNode, async (c) =>
      c.json(asRequested(c, await statsOf(scope.topic(c, scope.observe(c)), context, wantsOldest(c)))),
    )
    .get('/partitioned-stats', async (c) => {
      const measured = await measure(c, scope.observe(c), wantsOldest(c));
      const partitions = measured.map(([name, stats]): [string, TopicStats] => [name, asRequested(c, stats)]);
      return c.json(partitionedStatsOf(partitions, flagOf(c, 'perPartition', true)));
    });
}
