import type { Context } from 'hono';
import { z } from 'zod';
import { ClusterQuery } from '../../broker/cluster/cluster-query.ts';
import { flagShape, tableShape } from '../../broker/definitions/shapes.ts';
import { checkName } from '../../broker/limits.ts';
import { addInto, type Counters } from '../../broker/statistics.ts';
import type { Exchange } from '../../broker/topology/exchange.ts';
import type { VirtualHost } from '../../broker/virtual-host.ts';
import type { Rates } from '../../insight/rates.ts';
import { tableFromJson, tableToJson } from '../../message/field-table.ts';
import { readBody } from '../body.ts';
import { found } from '../errors.ts';
import { hasCondition } from '../safeguards.ts';
import { managed, vhostsNamed } from '../vhost-scope.ts';
import { deleted, type ManagementApi, pages, saved, show } from './api.ts';
import type { Row } from './lists/listing.ts';
import { withRates } from './lists/statistics.ts';

const Body = z.object({
  type: z.string().default('direct'),
  durable: flagShape.default(true),
  auto_delete: flagShape.default(false),
  internal: flagShape.default(false),
  arguments: tableShape.default({}),
});

/** One node's counts for each exchange that was published to there, or that has delayed messages there. */
type Traffic = Map<
  string,
  { readonly counters: Counters; readonly rates: Counters; readonly delayed?: number }
>;

const keyOf = (vhost: VirtualHost, exchange: Exchange): string => JSON.stringify([vhost.name, exchange.name]);

function trafficIn(vhosts: readonly VirtualHost[], rates: Rates): Traffic {
  const traffic: Traffic = new Map();
  for (const vhost of vhosts) {
    for (const exchange of vhost.exchanges
      .values()
      .filter((each) => each.traffic.publish_in > 0 || each.delayed))
      traffic.set(keyOf(vhost, exchange), {
        counters: exchange.counters(),
        rates: rates.of(exchange),
        delayed: exchange.delayed?.size,
      });
  }
  return traffic;
}

/** A path cannot hold the default exchange's empty name. */
export function exchangeNamed(c: Context, parameter = 'name'): string {
  return ownNameOf(c.req.param(parameter)!);
}

export function exchangeIn(c: Context, vhost: VirtualHost): Exchange {
  return found(vhost.exchanges.get(exchangeNamed(c)));
}

export function ownNameOf(exchange: string): string {
  return exchange === 'amq.default' ? '' : exchange;
}

export function addExchangeRoutes({ routes, broker, rates }: ManagementApi): void {
  const trafficQuery = new ClusterQuery('exchanges', (_, names: string[]) =>
    trafficIn(vhostsNamed(broker, names), rates),
  );
  trafficQuery.answerOn(broker);
  function* rowsIn(vhosts: readonly VirtualHost[], others: readonly Traffic[]): Generator<Row> {
    for (const vhost of vhosts) {
      for (const exchange of vhost.exchanges.values())
        yield {
          group: vhost.name,
          name: exchange.name,
          view: () => describeExchange(vhost, exchange, rates, others),
        };
    }
  }

  routes
    .get('/exchanges/:vhost?', async (c) =>
      pages(c, rowsIn(managed.vhosts(c), await trafficQuery.askOthers(broker, managed.names(c)))),
    )
    .get('/exchanges/:vhost/:name', async (c) => {
      const vhost = managed.vhost(c);
      const exchange = exchangeIn(c, vhost);
      const others = await trafficQuery.askOthers(broker, [vhost.name]);
      return show(c, describeExchange(vhost, exchange, rates, others));
    })
    .put('/exchanges/:vhost/:name', async (c) => {
      const { auto_delete: autoDelete, arguments: all, ...body } = await readBody(c, Body);
      checkName('exchange', c.req.param('name'));
      const definition = { ...body, name: exchangeNamed(c), autoDelete, arguments: tableFromJson(all) };
      return saved(c, managed.session(c).declareExchange(definition));
    })
    .delete('/exchanges/:vhost/:name', (c) => {
      const session = managed.session(c);
      const { name } = exchangeIn(c, session.vhost);
      session.deleteExchange(name, hasCondition(c, 'if-unused'));
      return deleted(c);
    });
}

export type ExchangeJson = ReturnType<typeof describeExchange>;

function describeExchange(vhost: VirtualHost, exchange: Exchange, rates: Rates, others: readonly Traffic[]) {
  const own = { counters: exchange.counters(), rates: { ...rates.of(exchange) } };
  let delayed = exchange.delayed?.size;
  for (const other of others) {
    const { delayed: elsewhere, ...traffic } = other.get(keyOf(vhost, exchange)) ?? {};
    addInto(own, traffic);
    delayed ??= elsewhere;
  }
  const { name, type, durable, autoDelete, internal, arguments: all } = exchange.definition;
  return {
    name,
    vhost: vhost.name,
    type,
    durable,
    auto_delete: autoDelete,
    internal,
    arguments: tableToJson(all),
    policy: exchange.effectivePolicy.policy?.name ?? null,
    messages_delayed: delayed,
    message_stats: withRates(['publish_in', 'publish_out'], own.counters, own.rates),
  };
}
