import { vhostShape } from '../../broker/definitions/shapes.ts';
import type { VirtualHost } from '../../broker/virtual-host.ts';
import { Pacer } from '../../support/pacer.ts';
import { readBody } from '../body.ts';
import { administrator, type Api, deleted, saved, show } from './api.ts';
import { NODE } from './identity.ts';
import type { Row } from './listing.ts';
import { depthFields, MESSAGE_COUNTERS, withRates } from './statistics.ts';
import { type Survey, survey } from './survey.ts';

export function addVhostRoutes(api: Api): void {
  const { routes, broker, watched, managed } = api;
  routes
    .get('/vhosts', async (c) => {
      const pacer = new Pacer(broker.clock);
      const rows: Row[] = [];
      for (const vhost of watched.vhosts(c)) {
        const figures = await survey(broker, [vhost], pacer);
        rows.push({ name: vhost.name, view: () => describeVhost(vhost, figures) });
      }
      return api.pages(c, rows);
    })
    .get('/vhosts/:vhost', administrator, async (c) => {
      const vhost = managed.vhost(c);
      return show(c, describeVhost(vhost, await survey(broker, [vhost])));
    })
    .put('/vhosts/:vhost', administrator, async (c) => {
      const { description, tags, default_queue_type: type } = await readBody(c, vhostShape);
      const existing = broker.vhosts.get(c.req.param('vhost'));
      const vhost = existing ?? broker.addVirtualHost(c.req.param('vhost'), c.var.user.name);
      const { settings } = vhost;
      vhost.configure({
        description: description ?? settings.description,
        tags: tags ?? settings.tags,
        defaultQueueType: type ?? settings.defaultQueueType,
      });
      return saved(c, existing === undefined);
    })
    .delete('/vhosts/:vhost', administrator, (c) => {
      broker.removeVirtualHost(managed.vhost(c));
      return deleted(c);
    });
}

function describeVhost({ name, settings }: VirtualHost, { depth, counters, rates }: Survey): object {
  const { description = '', tags = [], defaultQueueType = 'classic' } = settings;
  const metadata = { description, tags, default_queue_type: defaultQueueType };
  return {
    name,
    ...metadata,
    metadata,
    tracing: false,
    cluster_state: { [NODE]: 'running' },
    ...depthFields(depth),
    message_stats: withRates(MESSAGE_COUNTERS, counters, rates),
  };
}
