import type { Context } from 'hono';
import { z } from 'zod';
import { speaksFor } from '../../broker/cluster/journals.ts';
import { flagShape, tableShape } from '../../broker/definitions/shapes.ts';
import { checkName } from '../../broker/limits.ts';
import { measureQueueLag } from '../../insight/queue-lag.ts';
import { tableFromJson } from '../../message/field-table.ts';
import { readBody } from '../body.ts';
import { outsideEdit } from '../edits.ts';
import { found } from '../errors.ts';
import { onQueueNode } from '../owners.ts';
import { hasCondition } from '../safeguards.ts';
import { managed, vhostsNamed } from '../vhost-scope.ts';
import { type ManagementApi, deleted, saved, show } from './api.ts';
import { connectionDetailsOf } from './connections.ts';
import { QUEUE_CONSUMERS } from './consumers.ts';
import { ClusterListing } from './lists/cluster-listing.ts';
import type { Row } from './lists/listing.ts';
import { describeQueue, type Detail } from './queue-fields.ts';

const Body = z.object({
  durable: flagShape.default(false),
  auto_delete: flagShape.default(false),
  arguments: tableShape.default({}),
});

export function addQueueRoutes(api: ManagementApi): void {
  const { routes, broker } = api;
  function* rowsIn([vhosts, detail]: [string[], Detail]): Generator<Row> {
    for (const vhost of vhostsNamed(broker, vhosts)) {
      for (const queue of vhost.queues.values()) {
        if (!speaksFor(broker.cluster, queue.address.journal)) continue;
        yield {
          group: vhost.name,
          name: queue.name,
          view: () => describeQueue(api, vhost, queue, detail),
        };
      }
    }
  }
  const all = new ClusterListing(broker, 'queues', rowsIn);
  const askConsumers = QUEUE_CONSUMERS.answerOn(broker);

  routes
    // Every list is detailed. A virtual host of that name keeps its own list.
    .get('/queues/detailed', (c, next) =>
      broker.vhosts.has('detailed') ? next() : all.pages(c, [managed.names(c), detailOf(c)]),
    )
    .get('/queues/:vhost?', (c) => all.pages(c, [managed.names(c), detailOf(c)]))
    .get('/queues/:vhost/:name', onQueueNode, async (c) => {
      const vhost = managed.vhost(c);
      const queue = found(vhost.queues.get(c.req.param('name')));
      if (queue.type !== 'stream') await measureQueueLag(queue, broker.clock.now()).refine?.();
      const owner = queue.owner?.connection;
      return show(c, {
        ...describeQueue(api, vhost, queue, detailOf(c)),
        owner_pid_details: owner && connectionDetailsOf(owner),
        consumer_details:
          queue.consumerCount > 0 ? (await askConsumers([vhost.name, queue.name])).flat() : [],
      });
    })
    .put('/queues/:vhost/:name', outsideEdit, async (c) => {
      const { durable, auto_delete: autoDelete, arguments: all } = await readBody(c, Body);
      const session = managed.session(c);
      const name = c.req.param('name');
      checkName('queue', name);
      const isNew = session.vhost.queues.get(name) === undefined;
      const queue = await session.declareQueue({
        name,
        durable,
        exclusive: false,
        autoDelete,
        arguments: tableFromJson(all),
      });
      // As over AMQP, redeclaring a queue restarts its `x-expires`.
      if (!isNew && queue.effectivePolicy.settings.has('x-expires'))
        await queue.follow((current) => current.refresh());
      return saved(c, isNew);
    })
    .delete('/queues/:vhost/:name', outsideEdit, async (c) => {
      const session = managed.session(c);
      const { name } = found(session.vhost.queues.get(c.req.param('name')));
      await session.deleteQueue(name, hasCondition(c, 'if-unused'), hasCondition(c, 'if-empty'));
      return deleted(c);
    })
    .delete('/queues/:vhost/:name/contents', onQueueNode, async (c) => {
      const session = managed.session(c);
      const { name } = found(session.vhost.queues.get(c.req.param('name')));
      c.var.audit.noteResult({ messages: await session.queue(name, 'read').purge() });
      return deleted(c);
    });
}

function detailOf(c: Context): Detail {
  if (c.req.query('disable_stats') !== 'true') return 'all';
  return c.req.query('enable_queue_totals') === 'true' ? 'counts' : 'declared';
}
