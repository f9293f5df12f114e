// The routes of RabbitMQ's plugin for managing streams: the stream protocol's clients, stored offsets and super streams.
import type { Context } from 'hono';
import { z } from 'zod';
import { streamArgumentsOf } from '../../broker/arguments/stream-arguments.ts';
import type { Broker } from '../../broker/broker.ts';
import { type Connection, nameOf } from '../../broker/connections.ts';
import { MOST_PARTITIONS } from '../../broker/limits.ts';
import { StreamQueue } from '../../broker/queues/stream-queue.ts';
import { addSuperStream, deleteSuperStream } from '../../broker/super-streams.ts';
import { readBody } from '../body.ts';
import type { Env } from '../context.ts';
import { outsideEdit } from '../edits.ts';
import { badRequest, found } from '../errors.ts';
import { onQueueNode } from '../owners.ts';
import { managed } from '../vhost-scope.ts';
import { deleted, type ManagementApi, saved, show } from './api.ts';
import {
  type ConnectionFilter,
  describeConnection,
  matchingConnections,
  vhostOf,
  visibleConnections,
} from './connections.ts';
import { ClusterListing } from './lists/cluster-listing.ts';
import type { Row } from './lists/listing.ts';

const SuperStreamBody = z.object({
  partitions: z.coerce.number().int().min(1).max(MOST_PARTITIONS).optional(),
  'binding-keys': z.string().optional(),
  arguments: z.record(z.string(), z.union([z.string(), z.number(), z.boolean()])).default({}),
});

type UseKind = 'publishers' | 'consumers';
type UseFilter = ConnectionFilter & { readonly kind: UseKind; readonly stream?: string | undefined };

export function addStreamRoutes(api: ManagementApi): void {
  const { routes, broker, connectionNamed } = api;
  const connections = new ClusterListing(broker, 'stream-connections', (filter: ConnectionFilter) =>
    streamConnections(broker, filter).map((connection) => ({
      group: vhostOf(connection),
      name: nameOf(connection),
      view: () => describeConnection(api, connection),
    })),
  );
  const uses = new ClusterListing(broker, 'stream-uses', (filter: UseFilter) => usesIn(broker, filter));
  const listUses = (c: Context<Env>, kind: string): Promise<Response> => {
    const { name, stream } = c.req.param() as Partial<Record<string, string>>;
    return uses.pages(c, { ...visibleConnections(c), name, stream, kind: kind as UseKind });
  };
  const SUPER_STREAM = '/stream/super-streams/:vhost/:name';

  routes
    .get(SUPER_STREAM, (c) => {
      const [vhost, name] = [managed.vhost(c), c.req.param('name')];
      const partitions = found(vhost.topics.partitionsNamed(name));
      const listed = partitions.map(({ stream, keys }) => ({ name: stream, binding_keys: keys }));
      return show(c, { name, vhost: vhost.name, partitions: listed });
    })
    .put(SUPER_STREAM, outsideEdit, async (c) => {
      const body = await readBody(c, SuperStreamBody);
      const name = c.req.param('name');
      await addSuperStream(managed.session(c), {
        name,
        partitions: keysOf(body).map((key) => ({ stream: `${name}-${key}`, key })),
        arguments: streamArgumentsOf(
          Object.entries(body.arguments).map(([key, value]) => [key, String(value)]),
        ),
      });
      return saved(c, false);
    })
    .delete(SUPER_STREAM, outsideEdit, async (c) => {
      await deleteSuperStream(managed.session(c), c.req.param('name'));
      return deleted(c);
    })
    .get('/stream/connections/:vhost?', (c) => connections.pages(c, visibleConnections(c)))
    .get('/stream/connections/:vhost/:name', async (c) =>
      show(c, await connectionNamed(c, c.req.param('name'))),
    )
    .get('/stream/connections/:vhost/:name/publishers', (c) => listUses(c, 'publishers'))
    .get('/stream/connections/:vhost/:name/consumers', (c) => listUses(c, 'consumers'))
    .get('/stream/publishers/:vhost?', (c) => listUses(c, 'publishers'))
    .get('/stream/publishers/:vhost/:stream', (c) => listUses(c, 'publishers'))
    .get('/stream/consumers/:vhost?', (c) => listUses(c, 'consumers'))
    .get('/stream/:vhost/:name/tracking', onQueueNode, (c) => {
      const queue = found(managed.vhost(c).queues.get(c.req.param('name')));
      if (!(queue instanceof StreamQueue)) throw badRequest(`${queue.description} is not a stream`);
      const writers = [...queue.log.notes].filter(([name]) => !name.startsWith('\x01'));
      return c.json({ offsets: asNumbers(queue.storedOffsets.all), writers: asNumbers(writers) });
    });
}

function keysOf({ partitions, 'binding-keys': keys }: z.infer<typeof SuperStreamBody>): string[] {
  if ((partitions === undefined) === (keys === undefined))
    throw badRequest('give either partitions or binding-keys, and not both');
  if (keys !== undefined) return keys.split(',').flatMap((key) => key.trim() || []);
  return Array.from({ length: partitions! }, (_, index) => String(index));
}

function streamConnections(broker: Broker, filter: ConnectionFilter): Connection[] {
  return matchingConnections(broker, filter).filter(({ protocol }) => protocol.name === 'stream');
}

function* usesIn(broker: Broker, filter: UseFilter): Generator<Row> {
  for (const connection of streamConnections(broker, filter)) {
    const { transport, principal } = connection;
    const [vhost, name] = [vhostOf(connection), nameOf(connection)];
    const peer = { peer_host: transport.peerHost, peer_port: transport.peerPort };
    const details = { name, node: broker.cluster.node, user: principal.name, ...peer };
    for (const [index, { stream, fields }] of (
      connection.describe().streamUses?.[filter.kind] ?? []
    ).entries()) {
      if (stream !== (filter.stream ?? stream)) continue;
      const view = (): object => ({ ...fields, queue: { name: stream, vhost }, connection_details: details });
      yield { group: vhost, name: `${stream} ${name} ${index}`, view };
    }
  }
}

function asNumbers(entries: Iterable<readonly [string, string | bigint]>): Record<string, number> {
  return Object.fromEntries(Array.from(entries, ([name, value]) => [name, Number(value)]));
}
