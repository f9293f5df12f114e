import { type Context, Hono } from 'hono';
import { checkName } from '../../../broker/limits.ts';
import type { StreamQueue } from '../../../broker/queues/stream-queue.ts';
import { checkStreamName } from '../../../broker/topics/topics.ts';
import type { StreamPosition } from '../../../delivery/stream.ts';
import {
  checkProperties,
  type Properties,
  readProperties,
  writeProperties,
} from '../../../delivery/subscription-properties.ts';
import type { Env } from '../../../http/context.ts';
import { outsideEdit } from '../../../http/edits.ts';
import { preconditionFailed, RefusedError } from '../../../support/errors.ts';
import { checkMayCreate, prepareFirstUse } from '../topics/first-use.ts';
import { positionAtPublishTime } from '../topics/positions.ts';
import { jsonBodyOf, done, LABELS } from './bodies.ts';
import { type GivenMessageId, isExcluded, MESSAGE_ID, offsetOf } from './message-ids.ts';
import { flagOf, subscriptionIn } from './parameters.ts';
import { onPartitions } from './partitions.ts';
import { notAllowed, type Scope } from './scope.ts';

type Place = 'next' | { readonly time: number } | GivenMessageId;
type Placing = [subscription: string, place: Place, properties?: Properties];

/** A consumer can make, move and delete its subscription, so these routes take the right to read. */
export function subscriptionRoutes(scope: Scope): Hono<Env> {
  const nameOf = (c: Context<Env>): string => subscriptionIn(c.req.param())!;
  const list = onPartitions<void, { name: string; isUsed: boolean; properties?: Properties }[]>(
    scope,
    'subscriptions',
    ({ queue: { log, stream } }) =>
      stream.cursors.map((cursor) => ({
        name: cursor.name,
        isUsed: Boolean(stream.subscriptions.get(cursor)?.consumers.size),
        properties: readProperties(log, cursor.name),
      })),
  );
  // `subscribe`, `move`, `describe` and `unsubscribe` return whether they changed anything in the partition.
  const subscribe = onPartitions(
    scope,
    'subscribe',
    async ({ queue }, [name, place, properties]: Placing) => {
      if (queue.stream.find(name) !== undefined) return false;
      await queue.ensureCursor({
        name,
        isDurable: true,
        position: await locate(queue, name, place),
        properties,
      });
      return true;
    },
  );
  const move = onPartitions(scope, 'seek', async ({ queue }, [name, place]: Placing) => {
    if (queue.stream.find(name) === undefined) return false;
    await queue.seek(name, await locate(queue, name, place));
    return true;
  });
  const describe = onPartitions(
    scope,
    'subscription-properties',
    async ({ queue }, [name, properties]: [string, Properties]) => {
      if (!queue.stream.find(name)?.isDurable) return false;
      writeProperties(queue.log, name, properties);
      await queue.log.store.synced();
      return true;
    },
  );
  const unsubscribe = onPartitions(scope, 'unsubscribe', async ({ queue }, name: string) => {
    if (queue.stream.find(name) === undefined) return false;
    await queue.unsubscribe(name);
    return true;
  });
  const checkIsOneLog = (c: Context<Env>, { ledgerId }: GivenMessageId): void => {
    const isEarliestOrLatest = ledgerId < 0 || ledgerId > Number.MAX_SAFE_INTEGER;
    if (!isEarliestOrLatest && scope.manage(c, 'read').streamsOf(scope.name(c)).length > 1)
      throw notAllowed('a message id is a place in one partition: name that partition');
  };
  const seek = async (c: Context<Env>, place: Place): Promise<Response> =>
    scope.doneIfSubscribed(c, await move(c, scope.manage(c, 'read'), [nameOf(c), place]));
  /** As for a consumer, the topic is made on first use. */
  const ensureTopic = async (c: Context<Env>): Promise<void> => {
    const name = scope.name(c);
    if (scope.isYetToBeMade(c)) {
      checkStreamName(name);
      await scope.broker.cluster.edit(() => scope.makeOnFirstUse(c));
    }
    if (scope.manage(c, 'read').streamsOf(name).length > 0) return;
    const session = scope.session(c);
    await prepareFirstUse(session, name, c.var.audit.actor);
    if (session.vhost.topics.streamsOf(name).length > 0) return;
    checkMayCreate(session, name);
    const fields = { vhost: name.vhost, name: name.stream };
    await session.vhost.topics.ensure(name, async () =>
      scope.broker.events.record(c.var.audit.actor, { action: 'topic.create', fields }),
    );
  };
  const onNewTopicsNode = scope.onTopicNode((topics, name) => topics.placeOf(name));
  return new Hono<Env>()
    .use('/subscription/*', outsideEdit)
    .get('/subscriptions', async (c) => {
      const all = (await list(c, scope.observe(c))).flat();
      return c.json([...new Set(all.map(({ name }) => name))].filter(Boolean).sort());
    })
    .put('/subscription/:subscription', onNewTopicsNode, async (c) => {
      scope.checkMayAdd(c, 'read');
      const [name, id] = [nameOf(c), await jsonBodyOf(c, MESSAGE_ID.nullish())];
      const properties = checkProperties(id?.properties ?? {});
      checkName('subscription', name);
      if (!scope.name(c).isPersistent) throw notAllowed('a non-persistent topic keeps no subscriptions');
      await ensureTopic(c);
      if (id) checkIsOneLog(c, id);
      if ((await subscribe(c, scope.manage(c, 'read'), [name, id ?? 'next', properties])).includes(true))
        return done(c);
      throw new RefusedError('in-use', `Subscription already exists for topic ${scope.name(c).toString()}`);
    })
    .delete('/subscription/:subscription', async (c) => {
      const [name, topics] = [nameOf(c), scope.manage(c, 'read')];
      const all = flagOf(c, 'force') ? [] : (await list(c, topics)).flat();
      if (all.some((each) => each.name === name && each.isUsed))
        throw preconditionFailed('Subscription has active connected consumers');
      return scope.doneIfSubscribed(c, await unsubscribe(c, topics, name));
    })
    .get('/subscription/:subscription/properties', async (c) => {
      const found = (await list(c, scope.observe(c))).flat().find(({ name }) => name === nameOf(c));
      return found ? c.json(found.properties ?? {}) : scope.noSuchSubscription(c);
    })
    .put('/subscription/:subscription/properties', async (c) => {
      const topics = scope.manage(c, 'read');
      const properties = checkProperties((await jsonBodyOf(c, LABELS)) ?? {});
      return scope.doneIfSubscribed(c, await describe(c, topics, [nameOf(c), properties]));
    })
    .post('/subscription/:subscription/resetcursor/:time{\\d+}', (c) =>
      seek(c, { time: Number(c.req.param('time')) }),
    )
    .post('/subscription/:subscription/resetcursor', async (c) => {
      scope.manage(c, 'read');
      const id = await jsonBodyOf(c, MESSAGE_ID);
      checkIsOneLog(c, id);
      return seek(c, id);
    });
}

async function locate(
  { log, stream }: StreamQueue,
  subscription: string,
  place: Place,
): Promise<StreamPosition> {
  if (place === 'next') return place;
  if ('time' in place) return positionAtPublishTime(log, place.time);
  const cursor = stream.find(subscription);
  const dispatch = cursor && stream.subscriptions.get(cursor)?.rules.dispatch;
  // Where batches are split, an id with no index may name a batch's first message, and must not skip the others.
  const batchIndex = Math.max(
    place.batchIndex ?? -1,
    dispatch === 'shared' || dispatch === 'key-shared' ? 0 : -1,
  );
  return { offset: await offsetOf(log, { ...place, batchIndex }, isExcluded(place)) };
}
