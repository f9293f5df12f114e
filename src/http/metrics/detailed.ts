// RabbitMQ's /metrics/detailed: the families of series that a scrape asks for, under the prefix `rabbitmq_detailed_`.
import { type ChannelInfo, type Connection, nameOf } from '../../broker/connections.ts';
import type { Exchange } from '../../broker/topology/exchange.ts';
import type { VirtualHost } from '../../broker/virtual-host.ts';
import { badRequest } from '../errors.ts';
import { vhostOf } from '../rabbitmq/connections.ts';
import { channelName } from '../rabbitmq/consumers.ts';
import { BROKER_SERIES } from './broker-series.ts';
import type { BrokerState } from './broker-state.ts';
import { QUEUE_SERIES, type QueueState } from './queue-series.ts';
import { counter, gauge, type Labels, type Series } from './series.ts';

// prettier-ignore
const CONNECTION_SERIES: readonly Series<Connection>[] = [
  counter('rabbitmq_connection_incoming_bytes_total', 'Bytes received on a connection', ({ transport }) => transport.bytesReceived),
  counter('rabbitmq_connection_outgoing_bytes_total', 'Bytes sent on a connection', ({ transport }) => transport.bytesSent),
  gauge('rabbitmq_connection_channels', 'Channels on a connection', (connection) => channelsOf(connection).length),
];

// prettier-ignore
const CHANNEL_SERIES: readonly Series<ChannelInfo>[] = [
  gauge('rabbitmq_channel_consumers', 'Consumers on a channel', ({ consumers }) => consumers.length),
  gauge('rabbitmq_channel_messages_unacked', 'Messages that a channel has not acked', ({ unacked }) => unacked),
  gauge('rabbitmq_channel_messages_unconfirmed', 'Messages that wait for their confirm', ({ unconfirmed }) => unconfirmed),
  gauge('rabbitmq_channel_messages_uncommitted', 'Messages published in an open transaction', ({ uncommitted }) => uncommitted),
  gauge('rabbitmq_channel_acks_uncommitted', 'Acks in an open transaction', ({ uncommittedAcks }) => uncommittedAcks),
  gauge('rabbitmq_consumer_prefetch', 'The limit on unacked messages for each consumer of a channel', ({ prefetch }) => prefetch),
  gauge('rabbitmq_channel_prefetch', 'The limit on unacked messages for a whole channel', ({ sharedPrefetch }) => sharedPrefetch),
];

// prettier-ignore
const EXCHANGE_SERIES: readonly Series<Exchange>[] = [
  counter('rabbitmq_exchange_messages_published_total', 'Messages that entered an exchange on this node', ({ traffic }) => traffic.publish_in),
  gauge('rabbitmq_cluster_exchange_bindings', 'Bindings from an exchange', ({ definition: { type }, outgoing }) => [[{ type }, [...outgoing].length]]),
  gauge('rabbitmq_cluster_exchange_name', 'Always 1, for each exchange', ({ definition: { type } }) => [[{ type }, 1]]),
];

const VHOST_SERIES: readonly Series<VirtualHost>[] = [
  gauge('rabbitmq_cluster_vhost_status', '1 while a virtual host is served', ({ isServing }) =>
    Number(isServing),
  ),
];

/** Matches the names of a family's series, after `rabbitmq_`. */
export const FAMILIES = new Map<string, RegExp | undefined>([
  ['connection_churn_metrics', /^(connections|channels|queues)_\w+_total$/],
  ['node_coarse_metrics', /^(process_open_fds|process_resident_memory_bytes|disk_space_available_bytes)$/],
  ['node_metrics', /^(process_max_fds|\w+_limit_bytes|erlang_uptime_seconds)$/],
  ['auth_attempt_metrics', /^auth_attempts_/],
  ['queue_coarse_metrics', /^queue_(info|messages(_ready|_unacked)?)$/],
  ['queue_consumer_count', /^queue_(info|consumers)$/],
  ['queue_metrics', /^queue_(info|consumer\w+|messages_\w*bytes|head_message_timestamp)$/],
  ['queue_delivery_metrics', /^queue_(get|messages_(delivered|redelivered|acked))\w*_total$/],
  ['queue_exchange_metrics', /^queue_exchange_/],
  ['exchange_metrics', /^exchange_/],
  ['connection_coarse_metrics', /^connection_\w+_bytes_total$/],
  ['connection_metrics', /^connection_channels$/],
  ['channel_metrics', /^(channel_|consumer_prefetch$)/],
  ['stream_consumer_metrics', /^stream_consumer_/],
  ['vhost_status', /^cluster_vhost_status$/],
  ['exchange_names', /^cluster_exchange_name$/],
  ['exchange_bindings', /^cluster_exchange_bindings$/],
  // Keyway measures nothing of these families, but a scrape that names one must still get the rest.
  ['node_persister_metrics', undefined],
  ['auth_attempt_detailed_metrics', undefined],
  ['channel_exchange_metrics', undefined],
  ['channel_process_metrics', undefined],
  ['channel_queue_metrics', undefined],
  ['channel_queue_exchange_metrics', undefined],
  ['ra_metrics', undefined],
]);

/** The series that a scrape asks for, by their subject. */
export interface DetailedSeries {
  readonly broker: readonly Series<BrokerState>[];
  readonly queues: readonly Series<QueueState>[];
  readonly vhosts: readonly Series<VirtualHost>[];
  readonly exchanges: readonly Series<Exchange>[];
  readonly connections: readonly Series<Connection>[];
  readonly channels: readonly Series<ChannelInfo>[];
}

export function seriesOfFamilies(families: readonly string[]): DetailedSeries {
  const unknown = families.filter((family) => !FAMILIES.has(family));
  if (unknown.length > 0)
    throw badRequest(
      `unknown families ${unknown.join(', ')}; expected some of ${[...FAMILIES.keys()].join(', ')}`,
    );
  const patterns = [...new Set(families)].flatMap((family) => FAMILIES.get(family) ?? []);
  const choose = <Subject>(all: readonly Series<Subject>[]): Series<Subject>[] =>
    all
      .filter(
        ({ name }) =>
          name.startsWith('rabbitmq_') &&
          patterns.some((pattern) => pattern.test(name.slice('rabbitmq_'.length))),
      )
      .map((series) => ({
        ...series,
        name: series.name.replace(/^rabbitmq_(?!cluster_)/, 'rabbitmq_detailed_'),
      }));
  return {
    broker: [
      ...BROKER_SERIES.filter(({ name }) => /^rabbitmq_(identity|build)_info$/.test(name)),
      ...choose(BROKER_SERIES),
    ],
    queues: choose(QUEUE_SERIES),
    vhosts: choose(VHOST_SERIES),
    exchanges: choose(EXCHANGE_SERIES),
    connections: choose(CONNECTION_SERIES),
    channels: choose(CHANNEL_SERIES),
  };
}

export type Labelled<Subject> = readonly [subject: Subject, labels: Labels];

export function* exchangesIn(vhosts: readonly VirtualHost[]): Generator<Labelled<Exchange>> {
  for (const { name: vhost, exchanges } of vhosts)
    for (const exchange of exchanges.values()) yield [exchange, { vhost, exchange: exchange.name }];
}

/** A connection that uses several virtual hosts is given under the first. */
export function* connectionsIn(vhosts: readonly VirtualHost[]): Generator<Labelled<Connection>> {
  for (const { name: vhost, connections } of vhosts)
    for (const connection of connections)
      if (vhostOf(connection) === vhost) yield [connection, { vhost, connection: nameOf(connection) }];
}

export function* channelsIn(vhosts: readonly VirtualHost[]): Generator<Labelled<ChannelInfo>> {
  for (const [connection, { vhost }] of connectionsIn(vhosts))
    for (const channel of channelsOf(connection))
      yield [channel, { vhost, channel: channelName(connection, channel) }];
}

function channelsOf(connection: Connection): ChannelInfo[] {
  return connection.describe().channels.filter(({ number }) => number > 0);
}
