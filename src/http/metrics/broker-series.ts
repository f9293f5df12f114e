// The series of the broker as a whole. After a change, run `npm run docs`.
import { type Intake, SIZE_BOUNDS } from '../../broker/statistics.ts';
import type { Traffic } from '../../delivery/traffic.ts';
import { admission } from '../../protocols/shared/admission.ts';
import { SYNC_BOUNDS_MS } from '../../storage/context.ts';
import { VERSION } from '../../support/version.ts';
import { describeAttempts } from '../rabbitmq/access/auth.ts';
import { ARCHIVE_SERIES } from './archive-series.ts';
import type { BrokerState } from './broker-state.ts';
import { CERTIFICATE_SERIES } from './certificate-series.ts';
import { NATS_SERIES } from './nats-series.ts';
import { buckets, by, counter, gauge, histogram, type Sample, type Series } from './series.ts';

// prettier-ignore
export const BROKER_SERIES: readonly Series<BrokerState>[] = [
  // The series that RabbitMQ's overview dashboard reads. Nearly all its queries join on `rabbitmq_identity_info`.
  gauge('rabbitmq_identity_info', 'The names of the node and its cluster', ({ identity }) => [[identity, 1]]),
  gauge('rabbitmq_build_info', 'The versions of Keyway and of Node.js', () => [[{ rabbitmq_version: `Keyway ${VERSION}`, erlang_version: `Node.js ${process.versions.node}` }, 1]]),
  gauge('rabbitmq_erlang_uptime_seconds', 'Time since the broker started', ({ broker }) => (broker.clock.now() - broker.startedAt) / 1000),
  gauge('rabbitmq_queues', 'Queues and streams on this node', ({ vhosts }) => vhosts.reduce((sum, { queues }) => sum + queues.values().filter(({ isHere }) => isHere).length, 0)),
  gauge('rabbitmq_connections', 'Open connections', ({ broker }) => broker.connections.all.size),
  gauge('rabbitmq_channels', 'Open channels', ({ broker: { connections: { churn } } }) => churn.channel_created - churn.channel_closed),
  gauge('rabbitmq_global_publishers', 'Open channels that have published', ({ publishers }) => by('protocol', publishers)),
  gauge('rabbitmq_global_consumers', 'Consumers', ({ consumers }) => by('protocol', consumers)),
  gauge('rabbitmq_resident_memory_limit_bytes', 'Publishers are blocked above this much resident memory', ({ live }) => live.current.memoryLimit),
  gauge('rabbitmq_process_resident_memory_bytes', 'Resident memory', () => process.memoryUsage.rss()),
  gauge('rabbitmq_disk_space_available_bytes', "Free space on the data directory's disk", ({ diskFree }) => diskFree),
  gauge('rabbitmq_disk_space_available_limit_bytes', 'Publishers are blocked below this much free space', ({ live }) => live.current.diskFreeLimit),
  gauge('rabbitmq_alarms_memory_used_watermark', '1 while this node is low on memory', ({ broker }) => Number(broker.alarms.isMemoryLow)),
  gauge('rabbitmq_alarms_free_disk_space_watermark', '1 while this node is low on disk', ({ broker }) => Number(broker.alarms.ownResources.includes('disk'))),
  gauge('rabbitmq_alarms_file_descriptor_limit', '1 while the limit on open files leaves room for no more clients', ({ descriptors }) => descriptors && Number(admission.established >= admission.limit)),
  gauge('rabbitmq_unreachable_cluster_peers_count', "The cluster's nodes that are down", ({ broker }) => broker.cluster.nodes.filter(({ isRunning }) => !isRunning).length),
  gauge('rabbitmq_consumers', 'Consumers', ({ consumers }) => Object.values(consumers).reduce((sum, count) => sum + count, 0)),
  logins('rabbitmq_auth_attempts_total', 'Logins, of which HTTP has one in each request', 'auth_attempts'),
  logins('rabbitmq_auth_attempts_succeeded_total', 'Logins that were accepted', 'auth_attempts_succeeded'),
  logins('rabbitmq_auth_attempts_failed_total', 'Logins that were refused or held back', 'auth_attempts_failed'),
  gauge('rabbitmq_process_max_fds', 'The limit on open files and sockets', ({ descriptors }) => descriptors?.limit),
  gauge('rabbitmq_process_open_fds', 'Open files and sockets', ({ descriptors }) => descriptors?.open),
  gauge('keyway_connections_limit', 'The connections that the limit on open files leaves room for', ({ descriptors }) => descriptors && admission.limit),
  counter('keyway_connections_turned_away_total', 'Sockets closed for want of room, on arrival or before they had logged in', () => by('outcome', admission.counts)),
  published('received', 'Messages from publishers', 'publish'),
  published('received_confirm', 'Messages from publishers that want a confirm', 'publish_confirm'),
  published('confirmed', 'Messages confirmed to publishers', 'confirm'),
  published('routed', 'Messages routed to a queue', 'routed'),
  published('unroutable_dropped', 'Messages that reached no queue and were not returned', 'drop_unroutable'),
  published('unroutable_returned', 'Messages that reached no queue and were returned', 'return_unroutable'),
  consumed('delivered', 'Messages delivered', (traffic) => traffic.counters().deliver_get),
  consumed('delivered_consume_auto_ack', 'Messages delivered to consumers that do not ack', (traffic) => traffic.deliver_no_ack),
  consumed('delivered_consume_manual_ack', 'Messages delivered to consumers that ack', (traffic) => traffic.deliver),
  consumed('delivered_get_auto_ack', 'Messages fetched with basic.get that need no ack', (traffic) => traffic.get_no_ack),
  consumed('delivered_get_manual_ack', 'Messages fetched with basic.get that need an ack', (traffic) => traffic.get),
  consumed('get_empty', 'Times that basic.get found nothing', (traffic) => traffic.get_empty),
  consumed('redelivered', 'Messages delivered again', (traffic) => traffic.redeliver),
  consumed('acknowledged', 'Messages acked by consumers', (traffic) => traffic.ack),
  counter('rabbitmq_queues_declared_total', 'Declarations of queues', ({ totals }) => totals.churn.queue_declared),
  counter('rabbitmq_queues_created_total', 'Queues made', ({ totals }) => totals.churn.queue_created),
  counter('rabbitmq_queues_deleted_total', 'Queues deleted', ({ totals }) => totals.churn.queue_deleted),
  counter('rabbitmq_channels_opened_total', 'Channels opened', ({ broker }) => broker.connections.churn.channel_created),
  counter('rabbitmq_channels_closed_total', 'Channels closed', ({ broker }) => broker.connections.churn.channel_closed),
  counter('rabbitmq_connections_opened_total', 'Connections opened', ({ broker }) => broker.connections.churn.connection_created),
  counter('rabbitmq_connections_closed_total', 'Connections closed', ({ broker }) => broker.connections.churn.connection_closed),
  histogram('rabbitmq_message_size_bytes', 'The sizes of published bodies', (state) => intakes(state).flatMap(([protocol, { sizes, bytes }]) => buckets({ protocol }, SIZE_BOUNDS, sizes, bytes))),

  counter('keyway_messages_dropped_total', 'Messages that left a queue unacked and went nowhere', ({ totals }) => by('reason', totals.discards.dropped)),
  counter('keyway_messages_dead_lettered_total', 'Messages sent to a dead-letter exchange', ({ totals }) => by('reason', totals.discards.deadLettered)),
  counter('keyway_messages_refused_total', 'Messages that a full queue turned away', ({ totals }) => totals.discards.refused),
  counter('keyway_messages_compacted_total', 'Messages that compaction by key removed from a stream', ({ totals }) => totals.discards.compacted),
  counter('keyway_audit_entries_lost_total', 'Entries of the audit trail that could not be written', ({ audit }) => audit.local.lostSinceStart),
  counter('keyway_feed_messages_dropped_total', 'Events and traced messages that were not published, because publishers were blocked', ({ audit }) => by('feed', { events: audit.feed.dropped, firehose: audit.firehose.dropped })),
  gauge('keyway_alarm', '1 while publishers are blocked for want of this resource', ({ broker: { alarms, cluster } }) => by('resource', { disk: Number(alarms.ownResources.includes('disk')), memory: Number(alarms.isMemoryLow), cluster: Number(cluster.blockedReason !== undefined), ...(cluster.replication && { nats: Number(cluster.replication.blockedReason !== undefined) }) })),
  gauge('keyway_listeners_suspended', '1 while the node takes no new clients', ({ broker }) => Number(broker.areListenersSuspended)),
  gauge('keyway_nodes', "The cluster's nodes, with those that are down", ({ broker }) => broker.cluster.nodes.length),
  gauge('keyway_nodes_running', 'Those of them that this node knows to be running', ({ broker }) => broker.cluster.nodes.filter(({ isRunning }) => isRunning).length),
  gauge('keyway_journals_owned', 'Journals of messages that are open on this node', ({ broker }) => broker.storage.storeCount),
  gauge('keyway_unsynced_bytes', 'Written, and waiting for a sync', ({ broker }) => broker.storage.context.unsyncedBytes),
  histogram('keyway_sync_duration_seconds', 'How long an append to a journal takes, with its sync', ({ broker: { storage: { context: { syncs } } } }) => buckets({}, SYNC_BOUNDS_MS.map((ms) => ms / 1000), syncs.counts, syncs.totalMs / 1000)),
  ...NATS_SERIES,
  ...ARCHIVE_SERIES,
  ...CERTIFICATE_SERIES,
];

function intakes({ totals, protocols }: BrokerState): [protocol: string, Intake][] {
  const doors = [...protocols, { name: 'http', metricsLabel: 'http' }];
  return doors.map(({ name, metricsLabel }) => [metricsLabel, totals.intakeOf(name)]);
}

function logins(
  name: string,
  help: string,
  key: `auth_attempts${'' | '_succeeded' | '_failed'}`,
): Series<BrokerState> {
  return counter(name, help, (state) =>
    describeAttempts(state).map((each): Sample => [{ protocol: each.protocol }, each[key]]),
  );
}

function published(
  name: string,
  help: string,
  key: Exclude<keyof Intake, 'sizes' | 'add'>,
): Series<BrokerState> {
  return counter(`rabbitmq_global_messages_${name}_total`, help, (state) =>
    intakes(state).map(([protocol, intake]): Sample => [{ protocol }, intake[key]]),
  );
}

/** A queue does not count by protocol, so the consumers' series have no `protocol` label. */
function consumed(name: string, help: string, read: (traffic: Traffic) => number): Series<BrokerState> {
  return counter(`rabbitmq_global_messages_${name}_total`, help, ({ totals }) =>
    Object.entries(totals.traffic).map(([type, traffic]): Sample => [
      { queue_type: `rabbit_${type}_queue` },
      read(traffic),
    ]),
  );
}
