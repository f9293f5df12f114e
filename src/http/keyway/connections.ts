import { z } from '@hono/zod-openapi';
import { ClusterQuery } from '../../broker/cluster/cluster-query.ts';
import { checkUpgraded } from '../../broker/cluster/feature-level.ts';
import { type Connection, nameOf } from '../../broker/connections.ts';
import { Pacer } from '../../support/async/pacer.ts';
import { pause } from '../../support/async/within.ts';
import { requireRole } from '../authentication.ts';
import type { HttpContext } from '../context.ts';
import { outsideEdit } from '../edits.ts';
import { found } from '../errors.ts';
import { checkRunning } from '../owners.ts';
import { matchingConnections } from '../rabbitmq/connections.ts';
import { defineRoute, json, type KeywayApi } from './api.ts';
import { answerJob, jobResponses } from './jobs.ts';

const LONGEST_DELAY_MS = 60_000;
const STEPS_PER_CLOSE = 200;
/** Each batch searches the connections of every node. */
const MOST_BATCHES = 1000;

const Request = z.strictObject({
  reason: z.string().max(1000).describe('What the clients are told'),
  vhost: z.string().optional().describe('Close only the connections that use this virtual host'),
  node: z.string().optional().describe('Close only the connections to this node'),
  limit: z.int().min(1).optional().describe('Close at most this many'),
  delayMs: z
    .int()
    .min(0)
    .max(LONGEST_DELAY_MS)
    .default(0)
    .describe('How long to wait between two connections'),
});
const Closed = z.object({ closed: z.int() });

export type ClosedJson = z.infer<typeof Closed>;
type Scope = Pick<z.infer<typeof Request>, 'vhost' | 'node'>;

const route = defineRoute({
  method: 'post',
  path: '/close-connections',
  summary: "Close the clients' connections that are open now",
  middleware: [requireRole('administrator'), outsideEdit],
  request: { body: { ...json('Which connections to close', Request), required: true } },
  responses: jobResponses('They are closed', Closed),
});

export function addCloseConnectionsRoute(api: KeywayApi, { broker }: HttpContext): void {
  const { cluster, clock } = broker;
  // The local end of a shovel or of federation is not a client.
  const clientsIn = ({ vhost, node = cluster.node }: Scope): Connection[] =>
    node === cluster.node
      ? matchingConnections(broker, { vhost }).filter(({ principal }) => principal.method !== 'link')
      : [];
  const askNames = new ClusterQuery('client-names', (_, scope: Scope) =>
    clientsIn(scope).map(nameOf),
  ).answerOn(broker);
  const closeNamed = new ClusterQuery(
    'close-clients',
    async (_, [scope, names, reason]: [Scope, Set<string>, string]) => {
      const named = clientsIn(scope).filter((connection) => names.has(nameOf(connection)));
      const pacer = new Pacer(clock);
      for (const connection of named) {
        connection.close(reason);
        if (pacer.step(STEPS_PER_CLOSE)) await pacer.pause();
      }
      return named.length;
    },
  ).answerOn(broker);

  api.openapi(route, (c) => {
    const { reason, limit, delayMs, ...scope } = c.req.valid('json');
    if (scope.vhost !== undefined) found(broker.vhosts.get(scope.vhost));
    if (scope.node !== undefined) checkRunning(cluster, scope.node);
    checkUpgraded(cluster, 'asked to close many connections');
    return answerJob<ClosedJson>(c, broker, async ({ progress }) => {
      // The names are taken first, so that a client which comes back is not closed again.
      const names = (await askNames(scope)).flat().slice(0, limit);
      const batchSize = delayMs > 0 ? Math.ceil(names.length / MOST_BATCHES) : names.length;
      let closed = 0;
      for (let done = 0; done < names.length; done += batchSize) {
        progress(done, names.length);
        if (done > 0) await pause(clock, batchSize * delayMs);
        for (const count of await closeNamed([scope, new Set(names.slice(done, done + batchSize)), reason]))
          closed += count;
      }
      return { closed };
    });
  });
}
