import type { Context } from 'hono';
import { z } from 'zod';
import { flagShape, tableShape } from '../../broker/definitions/shapes.ts';
import type { Exchange } from '../../broker/exchange.ts';
import { checkName } from '../../broker/limits.ts';
import type { VirtualHost } from '../../broker/virtual-host.ts';
import { tableFromJson, tableToJson } from '../../message/field-table.ts';
import { readBody } from '../body.ts';
import { found } from '../errors.ts';
import { type Api, deleted, saved, show } from './api.ts';
import type { Row } from './listing.ts';
import { withRates } from './statistics.ts';

const Body = z.object({
  type: z.string().default('direct'),
  durable: flagShape.default(true),
  auto_delete: flagShape.default(false),
  internal: flagShape.default(false),
  arguments: tableShape.default({}),
});

/** A path cannot hold the default exchange's empty name. */
export function exchangeNamed(c: Context, parameter = 'name'): string {
  return ownNameOf(c.req.param(parameter)!);
}

export function ownNameOf(exchange: string): string {
  return exchange === 'amq.default' ? '' : exchange;
}

export function addExchangeRoutes(api: Api): void {
  const { routes, broker, managed } = api;
  const describe = (vhost: VirtualHost, exchange: Exchange): object => {
    const { name, type, durable, autoDelete, internal, arguments: all } = exchange.definition;
    return {
      name,
      vhost: vhost.name,
      type,
      durable,
      auto_delete: autoDelete,
      internal,
      arguments: tableToJson(all),
      policy: exchange.governance.policy?.name ?? null,
      message_stats: withRates(['publish_in', 'publish_out'], exchange.counters(), broker.rates.of(exchange)),
    };
  };
  function* rowsIn(vhosts: readonly VirtualHost[]): Generator<Row> {
    for (const vhost of vhosts) {
      for (const exchange of vhost.exchanges.values())
        yield { group: vhost.name, name: exchange.name, view: () => describe(vhost, exchange) };
    }
  }

  routes
    .get('/exchanges/:vhost?', (c) => api.pages(c, rowsIn(managed.vhosts(c))))
    .get('/exchanges/:vhost/:name', (c) => {
      const vhost = managed.vhost(c);
      return show(c, describe(vhost, found(vhost.exchanges.get(exchangeNamed(c)))));
    })
    .put('/exchanges/:vhost/:name', async (c) => {
      const { auto_delete: autoDelete, arguments: all, ...body } = await readBody(c, Body);
      checkName('exchange', c.req.param('name'));
      const definition = { ...body, name: exchangeNamed(c), autoDelete, arguments: tableFromJson(all) };
      return saved(c, managed.session(c).declareExchange(definition));
    })
    .delete('/exchanges/:vhost/:name', (c) => {
      const session = managed.session(c);
      const { name } = found(session.vhost.exchanges.get(exchangeNamed(c)));
      session.deleteExchange(name, c.req.query('if-unused') === 'true');
      return deleted(c);
    });
}
