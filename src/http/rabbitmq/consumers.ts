import type { Broker } from '../../broker/broker.ts';
import { ClusterQuery } from '../../broker/cluster/cluster-query.ts';
import { type ChannelInfo, type Connection, type ConsumerInfo, nameOf } from '../../broker/connections.ts';
import { tableToJson } from '../../message/field-table.ts';
import { vhostsNamed, watched } from '../vhost-scope.ts';
import type { ManagementApi } from './api.ts';
import { ClusterListing } from './lists/cluster-listing.ts';
import type { Row } from './lists/listing.ts';

export const QUEUE_CONSUMERS = new ClusterQuery(
  'queue-consumers',
  (broker, [vhost, queue]: [string, string]) =>
    [...rowsIn(broker, [vhost])].filter(({ name }) => name === queue).map((row) => row.view()),
);

export function addConsumerRoutes({ routes, broker }: ManagementApi): void {
  const all = new ClusterListing(broker, 'consumers', (vhosts: string[]) => rowsIn(broker, vhosts));
  routes.get('/consumers/:vhost?', (c) => all.list(c, watched.names(c)));
}

export function channelName(connection: Connection, { number }: ChannelInfo): string {
  return `${nameOf(connection)} (${number})`;
}

/** The consumers of this node's connections. Each row has its queue's name. */
function* rowsIn(broker: Broker, vhosts: readonly string[]): Generator<Row> {
  for (const vhost of vhostsNamed(broker, vhosts)) {
    for (const connection of vhost.connections) {
      for (const channel of connection.describe().channels) {
        // A Pulsar client's consumers may be in several virtual hosts.
        for (const each of channel.consumers.filter(({ queue }) => vhost.queues.get(queue.name) === queue))
          yield {
            group: vhost.name,
            name: each.queue.name,
            view: () => describeConsumer(broker.cluster.node, vhost.name, connection, channel, each),
          };
      }
    }
  }
}

export type ConsumerJson = ReturnType<typeof describeConsumer>;

export function describeConsumer(
  node: string,
  vhost: string,
  connection: Connection,
  channel: ChannelInfo,
  info: ConsumerInfo,
) {
  const { consumer, queue, timeoutMs } = info;
  const isActive = consumer.isActive !== false;
  const whenActive = consumer.takesTurns ? 'single_active' : 'up';
  return {
    consumer_tag: consumer.name,
    queue: { name: queue.name, vhost },
    ack_required: !consumer.autoAck,
    exclusive: consumer.exclusive,
    active: isActive,
    activity_status: isActive ? whenActive : 'waiting',
    prefetch_count: zeroIfUnlimited(consumer.prefetch),
    consumer_timeout: zeroIfUnlimited(timeoutMs),
    arguments: tableToJson(info.arguments),
    channel_details: {
      name: channelName(connection, channel),
      number: channel.number,
      node,
      user: connection.principal.name,
      connection_name: nameOf(connection),
      peer_host: connection.transport.peerHost,
      peer_port: connection.transport.peerPort,
    },
  };
}

function zeroIfUnlimited(limit: number): number {
  return limit === Infinity ? 0 : limit;
}
