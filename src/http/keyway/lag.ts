import { z } from '@hono/zod-openapi';
import type { Context } from 'hono';
import type { Broker } from '../../broker/broker.ts';
import { ClusterQuery } from '../../broker/cluster/cluster-query.ts';
import type { SubscriptionLag } from '../../broker/queues/queue.ts';
import { Pacer } from '../../support/async/pacer.ts';
import { byName } from '../../support/collections/compare.ts';
import { sortPaced } from '../../support/collections/paced-sort.ts';
import type { Env, HttpContext } from '../context.ts';
import { found } from '../errors.ts';
import { ITEM_STEPS, streamJson } from '../stream-text.ts';
import { watched } from '../vhost-scope.ts';
import { component, defineRoute, json, type KeywayApi } from './api.ts';

export const LagRow = component('Lag', {
  queue: z.string(),
  subscription: z
    .string()
    .describe(
      "The name of a subscription or a stored offset, or a passing reader's consumer tag. Empty for a queue.",
    ),
  consumers: z.int(),
  offset: z.int().describe('The first offset that is not acked'),
  lag: z.int().describe('Messages that are not acked, whether delivered or not'),
  lagSeconds: z.number().describe('The age of the oldest unacked message'),
  isEstimate: z
    .literal(true)
    .optional()
    .describe('The age may be too low, because the oldest message cannot be read now'),
  missed: z.int().describe('Messages that retention took unread'),
});

export type LagJson = z.infer<typeof LagRow>;

export function addLagRoutes(api: KeywayApi, { broker }: HttpContext): void {
  const ask = new ClusterQuery('lag', lagsHere).answerOn(broker);
  const answer = async (c: Context<Env>): Promise<Response> => {
    const vhost = watched.vhost(c);
    const name = c.req.param('queue');
    if (name !== undefined) found(vhost.queues.get(name));
    const pacer = new Pacer(broker.clock);
    const queues = await sortPaced((await ask([vhost.name, name])).flat(), byName, pacer);
    const rows = queues.flatMap((queue) => queue.lags.map((lag) => ({ queue: queue.name, ...lag })));
    return streamJson(c, rows satisfies LagJson[], (row) => row, pacer);
  };
  for (const [subject, path] of Object.entries({ vhost: '/lag/{vhost}', queue: '/lag/{vhost}/{queue}' })) {
    const route = defineRoute({
      method: 'get',
      path,
      summary: `How far behind the subscriptions of a ${subject} are`,
      responses: { 200: json('A row for each subscription or passing reader', z.array(LagRow)) },
    });
    api.openapi(route, (c) => answer(c) as Promise<never>);
  }
}

/** The lags of the named queue or, without a name, of all the queues on this node. */
async function lagsHere(
  { vhosts, clock }: Broker,
  [vhost, name]: [string, string | undefined],
): Promise<{ name: string; lags: SubscriptionLag[] }[]> {
  const queues = vhosts.get(vhost)?.queues;
  const pacer = new Pacer(clock);
  const all = [];
  for (const queue of (name === undefined ? queues?.values() : [queues?.get(name)]) ?? []) {
    if (!queue?.isHere || queues!.get(queue.name) !== queue) continue;
    all.push({ name: queue.name, lags: await queue.lag() });
    if (pacer.step(ITEM_STEPS)) await pacer.pause();
  }
  return all;
}
