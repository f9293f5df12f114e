import type { Broker } from '../../../broker/broker.ts';
import { checkProtectable } from '../../../broker/cluster/feature-level.ts';
import { flagShape, vhostShape } from '../../../broker/definitions/shapes.ts';
import type { VirtualHost } from '../../../broker/virtual-host.ts';
import { readBody } from '../../body.ts';
import { outsideEdit } from '../../edits.ts';
import { checkRunning } from '../../owners.ts';
import { managed, watched } from '../../vhost-scope.ts';
import { administrator, deleted, type ManagementApi, pages, saved, show } from '../api.ts';
import type { Row } from '../lists/listing.ts';
import { depthFields, MESSAGE_COUNTERS, OCTET_COUNTERS, withRates } from '../lists/statistics.ts';
import type { VhostFigures } from '../lists/survey.ts';

const Body = vhostShape.extend({ tracing: flagShape.nullish() });

export function addVhostRoutes({ routes, broker, survey }: ManagementApi): void {
  const rowsFor = async (vhosts: readonly VirtualHost[]): Promise<Row[]> => {
    const surveys = await survey(vhosts.map(({ name }) => [name]));
    return vhosts.map((vhost, index) => ({
      name: vhost.name,
      view: () => describeVhost(broker, vhost, surveys[index]),
    }));
  };
  routes
    .get('/vhosts', async (c) => pages(c, await rowsFor(watched.vhosts(c))))
    .get('/vhosts/:vhost', administrator, async (c) => show(c, (await rowsFor([managed.vhost(c)]))[0].view()))
    .put('/vhosts/:vhost', administrator, async (c) => {
      const body = await readBody(c, Body);
      const {
        description,
        tags,
        default_queue_type: type,
        tracing,
        protected_from_deletion: isProtected,
      } = body;
      checkProtectable(broker.cluster, isProtected);
      const existing = broker.vhosts.get(c.req.param('vhost'));
      const vhost = existing ?? broker.addVirtualHost(c.req.param('vhost'), c.var.principal.user);
      const { settings } = vhost;
      vhost.configure({
        description: description ?? settings.description,
        tags: tags ?? settings.tags,
        defaultQueueType: type ?? settings.defaultQueueType,
        isProtected: isProtected ?? settings.isProtected,
        tracing: tracing ?? settings.tracing,
      });
      return saved(c, existing === undefined);
    })
    .delete('/vhosts/:vhost', administrator, async (c) => {
      const { queues, bindings } = managed.vhost(c);
      await broker.cluster.excusePause(queues.size + bindings.size);
      broker.deleteVirtualHost(managed.vhost(c));
      return deleted(c);
    })
    .on(['POST', 'DELETE'], '/vhosts/:vhost/deletion/protection', administrator, (c) => {
      const isProtected = c.req.method === 'POST';
      checkProtectable(broker.cluster, isProtected);
      managed.vhost(c).configure({ isProtected });
      return saved(c, false);
    })
    // A virtual host cannot stop by itself, so on a running node there is nothing to start.
    .post('/vhosts/:vhost/start/:node', administrator, outsideEdit, (c) => {
      managed.vhost(c);
      checkRunning(broker.cluster, c.req.param('node'));
      return saved(c, false);
    });
}

export type VhostJson = ReturnType<typeof describeVhost>;

function describeVhost(
  { cluster: { nodes }, defaultQueueType: brokersType = 'classic' }: Broker,
  { name, settings }: VirtualHost,
  { depth, counters, rates }: VhostFigures,
) {
  const { description = '', tags = [], defaultQueueType = brokersType } = settings;
  const metadata = { description, tags, default_queue_type: defaultQueueType };
  return {
    name,
    ...metadata,
    metadata,
    protected_from_deletion: settings.isProtected === true,
    tracing: settings.tracing === true,
    cluster_state: Object.fromEntries(
      nodes.map((node) => [node.name, node.isRunning ? 'running' : 'nodedown']),
    ),
    ...depthFields(depth, rates),
    ...withRates(OCTET_COUNTERS, counters, rates),
    message_stats: withRates(MESSAGE_COUNTERS, counters, rates),
  };
}
