import { z } from '@hono/zod-openapi';
import type { Broker } from '../../broker/broker.ts';
import type { Queue } from '../../broker/queues/queue.ts';
import { StreamQueue } from '../../broker/queues/stream-queue.ts';
import type { VirtualHost } from '../../broker/virtual-host.ts';
import { measureLag } from '../../delivery/lag.ts';
import { DISPATCH_MODES } from '../../delivery/rules.ts';
import type { Subscription } from '../../delivery/subscription.ts';
import { connectionOf, isStuck, keyAt, keyShares } from '../../insight/key-holders.ts';
import { Pacer } from '../../support/async/pacer.ts';
import type { HttpContext } from '../context.ts';
import { onQueueNode } from '../owners.ts';
import { ITEM_STEPS } from '../stream-text.ts';
import { managed } from '../vhost-scope.ts';
import { defineRoute, json, type KeywayApi } from './api.ts';
import { LagRow } from './lag.ts';

const Consumer = z.object({
  name: z.string(),
  unacked: z.int(),
  prefetch: z.int().describe('0 is no limit'),
  isActive: z.boolean().describe('False while the consumer waits to become the active consumer'),
  keyPercent: z.number().optional().describe('Under key-shared dispatch, its share of all possible keys'),
  stalestKey: z
    .object({
      key: z.string(),
      seconds: z.number().describe('For how long no message of the key has been settled'),
      isStuck: z.boolean().describe('The key has been unsettled for 5 minutes or more, and messages wait'),
      connection: z.string().optional().describe('The connection that holds a stuck key'),
    })
    .optional(),
});

const Row = LagRow.omit({ queue: true, consumers: true })
  .extend({
    isNamed: z.boolean().describe('Whether the subscription has a name, by which it can be moved or deleted'),
    isDurable: z.boolean(),
    isStoredOffset: z
      .literal(true)
      .optional()
      .describe(
        'An offset that a client of the stream protocol has stored. It can be deleted, but not moved.',
      ),
    dispatch: z.enum(DISPATCH_MODES).optional().describe('Unknown until a consumer has come'),
    consumers: z.array(Consumer),
  })
  .meta({ id: 'Subscription' });

const route = defineRoute({
  method: 'get',
  path: '/queues/{vhost}/{name}/subscriptions',
  middleware: [onQueueNode],
  summary:
    'Each subscription with its position and its consumers, their shares of the keys and any stuck key',
  responses: { 200: json('A classic or quorum queue has exactly one subscription', z.array(Row)) },
});

export type SubscriptionJson = z.infer<typeof Row>;
export type SubscriberJson = z.infer<typeof Consumer>;

export function addDispatchRoute(api: KeywayApi, { broker }: HttpContext): void {
  api.openapi(route, async (c) => {
    const session = managed.session(c);
    return c.json(await describe(broker, session.vhost, session.queue(c.req.param('name'), 'read')), 200);
  });
}

async function describe(broker: Broker, vhost: VirtualHost, queue: Queue): Promise<SubscriptionJson[]> {
  const { clock } = broker;
  const isStream = queue instanceof StreamQueue;
  const open = new Map(queue.subscriptions.map((each) => [each.cursor, each]));
  const pacer = new Pacer(clock);
  const rows: SubscriptionJson[] = [];
  for (const cursor of isStream ? queue.stream.cursors : [queue.log.retained]) {
    const subscription = open.get(cursor);
    const consumers =
      subscription === undefined ? [] : await consumersOf(broker, vhost, queue, subscription, pacer);
    rows.push({
      subscription: isStream ? cursor.name || (consumers.at(0)?.name ?? '') : '',
      isNamed: cursor.name !== '',
      isDurable: cursor.isDurable,
      dispatch: subscription?.rules.dispatch,
      ...(await measureLag(queue.log, cursor, clock)),
      consumers,
    });
    if (pacer.step(ITEM_STEPS)) await pacer.pause();
  }
  for (const cursor of isStream ? queue.storedOffsets.cursors : []) {
    const kind = { isNamed: false, isDurable: true, isStoredOffset: true } as const;
    rows.push({
      subscription: cursor.name,
      ...kind,
      ...(await measureLag(queue.log, cursor, clock)),
      consumers: [],
    });
    if (pacer.step(ITEM_STEPS)) await pacer.pause();
  }
  return rows;
}

async function consumersOf(
  broker: Broker,
  vhost: VirtualHost,
  queue: Queue,
  subscription: Subscription,
  pacer: Pacer,
): Promise<SubscriberJson[]> {
  const now = broker.clock.now();
  const shares = subscription.rules.dispatch === 'key-shared' ? keyShares(subscription) : undefined;
  if (shares !== undefined) await pacer.pause();
  const stalest = new Map(subscription.stalestKeys.map((each) => [each.holder, each]));
  const rows: SubscriberJson[] = [];
  // A cancelled consumer holds its keys until it has settled them.
  for (const consumer of new Set([...subscription.consumers, ...stalest.keys()])) {
    const stale = stalest.get(consumer);
    const stuck = stale !== undefined && isStuck(subscription, stale, now);
    rows.push({
      name: consumer.name,
      unacked: consumer.unacked,
      prefetch: consumer.prefetch === Infinity ? 0 : consumer.prefetch,
      isActive: consumer.isActive !== false && !consumer.isCancelled,
      keyPercent: shares && (shares.get(consumer) ?? 0),
      stalestKey: stale && {
        key: await keyAt(subscription, stale.offset),
        seconds: Math.max(0, now - stale.since) / 1000,
        isStuck: stuck,
        connection: stuck ? await connectionOf(broker, vhost, queue, consumer) : undefined,
      },
    });
    if (pacer.step(ITEM_STEPS * (stuck ? vhost.connections.size : 1))) await pacer.pause();
  }
  return rows;
}
