import { createHash } from 'node:crypto';
import type { Context } from 'hono';
import { z } from 'zod';
import { tableShape } from '../../broker/definitions/shapes.ts';
import type { Queue } from '../../broker/queues/queue.ts';
import { type Binding, Exchange } from '../../broker/topology/exchange.ts';
import type { BindingDefinition } from '../../broker/topology/stored-topology.ts';
import type { VirtualHost } from '../../broker/virtual-host.ts';
import { EMPTY_TABLE, tableFromJson, tableIdentity, tableToJson } from '../../message/field-table.ts';
import { readExactBody } from '../body.ts';
import { found } from '../errors.ts';
import { shortTextShape } from '../fields.ts';
import { managed } from '../vhost-scope.ts';
import { deleted, list, type ManagementApi, show } from './api.ts';
import { exchangeIn, exchangeNamed } from './exchanges.ts';
import type { Row } from './lists/listing.ts';

const BETWEEN = '/bindings/:vhost/e/:source/:kind{[qe]}/:destination';

const Body = z.object({ routing_key: shortTextShape.default(''), arguments: tableShape.default({}) });

type Select = (c: Context, vhost: VirtualHost) => Iterable<BindingDefinition>;

const LISTS: Record<string, Select> = {
  '/bindings/:vhost?': (_, vhost) => allIn(vhost),
  '/queues/:vhost/:name/bindings': (c, vhost) => leadingTo(found(vhost.queues.get(c.req.param('name')!))),
  '/exchanges/:vhost/:name/bindings/source': (c, vhost) => leadingFrom(vhost, exchangeIn(c, vhost)),
  '/exchanges/:vhost/:name/bindings/destination': (c, vhost) => leadingTo(exchangeIn(c, vhost)),
  [BETWEEN]: between,
};

export function addBindingRoutes({ routes }: ManagementApi): void {
  for (const [path, select] of Object.entries(LISTS))
    routes.get(path, (c) => list(c, rowsIn(c, managed.vhosts(c), select)));
  routes
    .post(BETWEEN, async (c) => {
      const body = await readExactBody(c, Body);
      const binding = { ...endsOf(c), key: body.routing_key, arguments: tableFromJson(body.arguments) };
      managed.session(c).bind(binding);
      const location = [c.req.param('destination'), propertiesKeyOf(binding)]
        .map(encodeURIComponent)
        .join('/');
      return c.body(null, 201, { Location: location });
    })
    .get(`${BETWEEN}/:key`, (c) => {
      const vhost = managed.vhost(c);
      return show(c, describeBinding(vhost, named(c, vhost)));
    })
    .delete(`${BETWEEN}/:key`, (c) => {
      const session = managed.session(c);
      session.unbind(named(c, session.vhost));
      return deleted(c);
    });
}

function endsOf(c: Context): Pick<BindingDefinition, 'source' | 'destinationType' | 'destination'> {
  const source = exchangeNamed(c, 'source');
  return c.req.param('kind') === 'q'
    ? { source, destinationType: 'queue', destination: c.req.param('destination')! }
    : { source, destinationType: 'exchange', destination: exchangeNamed(c, 'destination') };
}

function between(c: Context, vhost: VirtualHost): BindingDefinition[] {
  const { source, destinationType, destination } = endsOf(c);
  const target = (destinationType === 'queue' ? vhost.queues : vhost.exchanges).get(destination);
  return target === undefined ? [] : [...leadingTo(target)].filter((binding) => binding.source === source);
}

/** Finds a binding by its `properties_key`, which some clients encode again for the path and others do not. */
function named(c: Context, vhost: VirtualHost): BindingDefinition {
  const all = between(c, vhost);
  const wanted = c.req.param('key')!;
  return found(
    all.find((binding) => propertiesKeyOf(binding) === wanted) ??
      all.find((binding) => decodeURIComponent(propertiesKeyOf(binding)) === wanted) ??
      all.find((binding) => binding.key === wanted && binding.arguments.size === 0),
  );
}

function* allIn(vhost: VirtualHost): Generator<BindingDefinition> {
  for (const exchange of vhost.exchanges.values()) yield* leadingFrom(vhost, exchange);
}

function* leadingFrom(vhost: VirtualHost, exchange: Exchange): Generator<BindingDefinition> {
  if (exchange.name === '') for (const queue of vhost.queues.values()) yield implicitTo(queue);
  for (const binding of exchange.outgoing) yield definitionOf(binding);
}

function* leadingTo(target: Queue | Exchange): Generator<BindingDefinition> {
  if (!(target instanceof Exchange)) yield implicitTo(target);
  for (const binding of target.incoming) yield definitionOf(binding);
}

function implicitTo({ name }: Queue): BindingDefinition {
  return { source: '', destinationType: 'queue', destination: name, key: name, arguments: EMPTY_TABLE };
}

function definitionOf({ source, target, key, arguments: all }: Binding): BindingDefinition {
  const destinationType = target instanceof Exchange ? 'exchange' : 'queue';
  return { source: source.name, destinationType, destination: target.name, key, arguments: all };
}

function* rowsIn(c: Context, vhosts: readonly VirtualHost[], select: Select): Generator<Row> {
  for (const vhost of vhosts) {
    for (const binding of select(c, vhost)) {
      const name = [binding.source, binding.destination, binding.key].join('\0');
      yield { group: vhost.name, name, view: () => describeBinding(vhost, binding) };
    }
  }
}

export type BindingJson = ReturnType<typeof describeBinding>;

function describeBinding(vhost: VirtualHost, binding: BindingDefinition) {
  return {
    source: binding.source,
    vhost: vhost.name,
    destination: binding.destination,
    destination_type: binding.destinationType,
    routing_key: binding.key,
    arguments: tableToJson(binding.arguments),
    properties_key: propertiesKeyOf(binding),
  };
}

/** Identifies a binding between two given ends: its form-encoded key, and a hash of any arguments. */
function propertiesKeyOf({ key, arguments: all }: BindingDefinition): string {
  const encoded = new URLSearchParams({ key }).toString().slice('key='.length).replaceAll('*', '%2A');
  if (all.size === 0) return encoded || '~';
  return `${encoded}~${createHash('sha256').update(tableIdentity(all)).digest('base64url').slice(0, 12)}`;
}
