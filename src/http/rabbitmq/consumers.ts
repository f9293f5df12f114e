import { type ChannelInfo, type Connection, type ConsumerInfo, nameOf } from '../../broker/connections.ts';
import type { Queue } from '../../broker/queues/queue.ts';
import type { VirtualHost } from '../../broker/virtual-host.ts';
import { tableToJson } from '../../message/field-table.ts';
import type { Api } from './api.ts';
import { NODE } from './identity.ts';
import type { Row } from './listing.ts';

export function addConsumerRoutes(api: Api): void {
  api.routes.get('/consumers/:vhost?', (c) => api.list(c, rowsIn(api.watched.vhosts(c))));
}

export function consumersOf(vhost: VirtualHost, queue: Queue): object[] {
  if (queue.consumerCount === 0) return [];
  return [...rowsIn([vhost])].filter(({ name }) => name === queue.name).map((row) => row.view());
}

export function channelName(connection: Connection, { number }: ChannelInfo): string {
  return `${nameOf(connection)} (${number})`;
}

/** Each is named for its queue. */
function* rowsIn(vhosts: readonly VirtualHost[]): Generator<Row> {
  for (const vhost of vhosts) {
    for (const session of vhost.sessions) {
      const connection = session.connection!;
      for (const channel of connection.describe().channels) {
        // A Pulsar client's consumers may be in several virtual hosts.
        for (const each of channel.consumers.filter(({ queue }) => vhost.queues.get(queue.name) === queue))
          yield {
            group: vhost.name,
            name: each.queue.name,
            view: () => describeConsumer(vhost.name, connection, channel, each),
          };
      }
    }
  }
}

export function describeConsumer(
  vhost: string,
  connection: Connection,
  channel: ChannelInfo,
  info: ConsumerInfo,
): object {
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
      node: NODE,
      user: connection.user,
      connection_name: nameOf(connection),
      peer_host: connection.transport.peerHost,
      peer_port: connection.transport.peerPort,
    },
  };
}

function zeroIfUnlimited(limit: number): number {
  return limit === Infinity ? 0 : limit;
}
