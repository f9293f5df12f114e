import { redeliveryOf, textOf } from '../../broker/arguments/settings.ts';
import type { Cluster } from '../../broker/cluster/cluster.ts';
import { lacksMajority } from '../../broker/cluster/replication.ts';
import { redeliveryRules } from '../../broker/consuming/subscription-rules.ts';
import type { Queue } from '../../broker/queues/queue.ts';
import type { VirtualHost } from '../../broker/virtual-host.ts';
import type { Consumer } from '../../delivery/consumer.ts';
import { measureQueueLag } from '../../insight/queue-lag.ts';
import { tableToJson } from '../../message/field-table.ts';
import { archiveUsageOf } from '../../storage/archive/archive-usage.ts';
import type { HttpContext } from '../context.ts';
import { DELIVERY_COUNTERS, depthFields, sumDepths, withRates } from './lists/statistics.ts';

export type Detail = 'declared' | 'counts' | 'all';

const QUEUE_COUNTERS = ['publish', ...DELIVERY_COUNTERS] as const;

/** A queue that is down has no figures, and a classic queue has no members. */
export type QueueJson = ReturnType<typeof declaredFields> &
  Partial<
    ReturnType<typeof memberFields> & ReturnType<typeof statisticsFields> & ReturnType<typeof streamFields>
  >;

export function describeQueue(
  context: HttpContext,
  vhost: VirtualHost,
  queue: Queue,
  detail: Detail,
): QueueJson {
  const { cluster } = context.broker;
  const fields = declaredFields(cluster, vhost, queue);
  if (queue.type !== 'classic') Object.assign(fields, memberFields(cluster, queue));
  // No running node has the messages of a queue that is down, so they cannot be counted.
  if (detail === 'declared' || !queue.isHere) return fields;
  return Object.assign(fields, detail === 'counts' ? sumDepths([queue]) : statisticsFields(context, queue));
}

export function stateOf(
  { replication }: Cluster,
  { isHere, address }: Queue,
): 'running' | 'minority' | 'down' {
  const replicas = replication?.journals.get(address.journal);
  return isHere ? (replicas && lacksMajority(replicas) ? 'minority' : 'running') : 'down';
}

function nodeOf(cluster: Cluster, { address: { journal } }: Queue): string {
  return (cluster.ownerOf(journal) ?? cluster.homeOf(journal))!;
}

function declaredFields(cluster: Cluster, vhost: VirtualHost, queue: Queue) {
  const { name, type, definition, effectivePolicy, settings } = queue;
  const redelivery = type === 'quorum' ? redeliveryRules(redeliveryOf(settings)) : undefined;
  return {
    name,
    vhost: vhost.name,
    type,
    durable: definition.durable,
    auto_delete: definition.autoDelete,
    exclusive: definition.exclusive,
    internal: definition.isInternal === true,
    arguments: tableToJson(definition.arguments),
    node: nodeOf(cluster, queue),
    state: stateOf(cluster, queue),
    policy: effectivePolicy.policy?.name ?? null,
    operator_policy: effectivePolicy.operatorPolicy?.name ?? null,
    effective_policy_definition: effectiveDefinitionOf(effectivePolicy),
    delivery_limit: redelivery?.deliveryLimit === Infinity ? 'unlimited' : redelivery?.deliveryLimit,
    delayed_retry:
      redelivery && (redelivery.retryDelay ? textOf(settings, 'x-delayed-retry-type') : 'disabled'),
  } as const;
}

function statisticsFields({ broker: { clock, cluster }, rates }: HttpContext, queue: Queue) {
  const depth = sumDepths([queue]);
  const consumers = consumersOf(queue);
  const capacity = capacityOf(consumers);
  const { lag, lagSeconds, isEstimate, headTimestamp } = measureQueueLag(queue, clock.now());
  const idleSince = rates.idleSince(queue);
  return Object.assign(
    depthFields(depth, rates.of(queue)),
    queue.type === 'stream' ? streamFields(cluster, queue) : {},
    {
      message_bytes: storedBytesOf(queue, depth.messages),
      message_bytes_ready: storedBytesOf(queue, depth.messages_ready),
      message_bytes_unacknowledged: storedBytesOf(queue, depth.messages_unacknowledged),
      message_bytes_dlx: storedBytesOf(queue, depth.messages_dlx),
      // Only a quorum queue knows how many of its messages are persistent: all of them.
      messages_persistent: queue.type === 'quorum' ? depth.messages : undefined,
      message_bytes_persistent: queue.type === 'quorum' ? storedBytesOf(queue, depth.messages) : undefined,
      head_message_timestamp: queue.type === 'stream' ? undefined : headTimestamp,
      lag,
      lag_seconds: lagSeconds,
      lag_seconds_estimated: isEstimate,
      consumers: queue.consumerCount,
      consumer_utilisation: capacity,
      consumer_capacity: capacity,
      exclusive_consumer_tag: consumers.find(({ exclusive }) => exclusive)?.name ?? null,
      single_active_consumer_tag:
        consumers.find(({ takesTurns, isActive }) => takesTurns && isActive)?.name ?? null,
      idle_since: idleSince && new Date(idleSince).toISOString().replace('Z', '+00:00'),
      message_stats: withRates(QUEUE_COUNTERS, queue.counters(), rates.of(queue)),
    },
  );
}

function streamFields({ node }: Cluster, { log, settings, counts, consumerCount }: Queue) {
  const usage = archiveUsageOf(log);
  const firstTime = log.start < log.end ? log.index.atOrAfter(log.start)?.time : undefined;
  return {
    local_bytes: usage?.localBytes,
    archived_bytes: usage?.archivedBytes,
    max_age: textOf(settings, 'x-max-age'),
    messages_compacted: counts.compacted,
    first_timestamp: firstTime && Math.floor(firstTime),
    readers: { [node]: consumerCount },
  };
}

/**
 * The members are the nodes that could take a queue over. A member is offline while it is down, while the NATS server of
 * its name has no sound replica, and while the replicas have no majority.
 */
export function memberFields(cluster: Cluster, queue: Queue) {
  const { journal } = queue.address;
  const home = cluster.homeOf(journal);
  const nodes = cluster.nodes.filter(({ name }) => name === (home ?? name));
  const replicas = cluster.replication?.journals.get(journal);
  const lacksOwnReplica = (name: string): boolean =>
    replicas !== undefined &&
    (lacksMajority(replicas) || (replicas.members.includes(name) && !replicas.online.includes(name)));
  return {
    leader: nodeOf(cluster, queue),
    members: nodes.map(({ name }) => name),
    online: nodes
      .filter(({ name, isRunning }) => isRunning && !lacksOwnReplica(name))
      .map(({ name }) => name),
    replicas: replicas?.members,
    replicas_online: replicas?.online,
  };
}

/** Asking an idle queue for its subscriptions would make it open one. */
export function consumersOf(queue: Queue): Consumer[] {
  return queue.consumerCount === 0 ? [] : queue.subscriptions.flatMap(({ consumers }) => [...consumers]);
}

/** The share of the consumers that could take a message now. */
export function capacityOf(consumers: readonly Consumer[]): number {
  return consumers.filter((consumer) => consumer.hasRoom()).length / Math.max(1, consumers.length);
}

/** An estimate from the mean size in the log's index, since the exact sum would mean reading every message. */
export function storedBytesOf(queue: Queue, messages: number): number {
  return messages === 0 ? 0 : Math.round((messages * queue.log.index.bytes) / queue.log.index.count);
}

/** The lower of two limits holds, and a negative limit is none. */
function effectiveDefinitionOf({
  policy,
  operatorPolicy,
}: Queue['effectivePolicy']): Record<string, unknown> {
  const merged = { ...policy?.definition };
  for (const [key, cap] of Object.entries(operatorPolicy?.definition ?? {})) {
    const own = merged[key];
    const isOwnLower =
      typeof own === 'number' && typeof cap === 'number' && own >= 0 && (own < cap || cap < 0);
    if (!isOwnLower) merged[key] = cap;
  }
  return merged;
}
