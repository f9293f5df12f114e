import type { Cluster } from '../../broker/cluster/cluster.ts';
import { lacksMajority } from '../../broker/cluster/replication.ts';
import type { Queue } from '../../broker/queues/queue.ts';
import type { VirtualHost } from '../../broker/virtual-host.ts';
import { measureQueueLag } from '../../insight/queue-lag.ts';
import { tableToJson } from '../../message/field-table.ts';
import { archiveUsageOf } from '../../storage/archive/archive-usage.ts';
import type { HttpContext } from '../context.ts';
import { DELIVERY_COUNTERS, depthFields, sumDepths, withRates } from './lists/statistics.ts';

export type Detail = 'declared' | 'counts' | 'all';

const QUEUE_COUNTERS = ['publish', ...DELIVERY_COUNTERS] as const;

/** A queue that is down has no figures, and a classic queue has no members. */
export type QueueJson = ReturnType<typeof declaredFields> &
  Partial<ReturnType<typeof memberFields> & ReturnType<typeof statisticsFields>>;

export function describeQueue(
  context: HttpContext,
  vhost: VirtualHost,
  queue: Queue,
  detail: Detail,
): QueueJson {
  const { cluster } = context.broker;
  const fields = declaredFields(cluster, vhost, queue);
  if (detail === 'all' && queue.type !== 'classic')
    Object.assign(fields, memberFields(cluster, queue.address.journal, fields.node));
  // No running node has the messages of a queue that is down, so they cannot be counted.
  if (detail === 'declared' || !queue.isHere) return fields;
  return Object.assign(fields, detail === 'counts' ? sumDepths([queue]) : statisticsFields(context, queue));
}

function declaredFields(
  cluster: Cluster,
  vhost: VirtualHost,
  { name, type, definition, address: { journal }, isHere }: Queue,
) {
  const replicas = cluster.replication?.journals.get(journal);
  return {
    name,
    vhost: vhost.name,
    type,
    durable: definition.durable,
    auto_delete: definition.autoDelete,
    exclusive: definition.exclusive,
    arguments: tableToJson(definition.arguments),
    node: (cluster.ownerOf(journal) ?? cluster.homeOf(journal))!,
    state: isHere ? (replicas && lacksMajority(replicas) ? 'minority' : 'running') : 'down',
  } as const;
}

function statisticsFields({ broker: { clock }, rates }: HttpContext, queue: Queue) {
  const { type, effectivePolicy } = queue;
  const depth = sumDepths([queue]);
  const capacity = capacityOf(queue);
  const { lag, lagSeconds } = measureQueueLag(queue, clock.now());
  const idleSince = rates.idleSince(queue);
  const usage = type === 'stream' ? archiveUsageOf(queue.log) : undefined;
  return Object.assign(depthFields(depth, rates.of(queue)), {
    message_bytes: storedBytesOf(queue, depth.messages),
    local_bytes: usage?.localBytes,
    archived_bytes: usage?.archivedBytes,
    lag,
    lag_seconds: lagSeconds,
    consumers: queue.consumerCount,
    consumer_utilisation: capacity,
    consumer_capacity: capacity,
    policy: effectivePolicy.policy?.name ?? null,
    operator_policy: effectivePolicy.operatorPolicy?.name ?? null,
    effective_policy_definition: effectiveDefinitionOf(effectivePolicy),
    max_age: type === 'stream' ? queue.settings.get('x-max-age')?.asText() : undefined,
    messages_compacted: type === 'stream' ? queue.counts.compacted : undefined,
    idle_since: idleSince && new Date(idleSince).toISOString().replace('Z', '+00:00'),
    message_stats: withRates(QUEUE_COUNTERS, queue.counters(), rates.of(queue)),
  });
}

/**
 * The members are the nodes that could take a queue over. A member is offline while it is down, while the NATS server of
 * its name has no sound replica, and while the replicas have no majority.
 */
function memberFields(cluster: Cluster, journal: string, leader: string) {
  const home = cluster.homeOf(journal);
  const nodes = cluster.nodes.filter(({ name }) => name === (home ?? name));
  const replicas = cluster.replication?.journals.get(journal);
  const lacksOwnReplica = (name: string): boolean =>
    replicas !== undefined &&
    (lacksMajority(replicas) || (replicas.members.includes(name) && !replicas.online.includes(name)));
  return {
    leader,
    members: nodes.map(({ name }) => name),
    online: nodes
      .filter(({ name, isRunning }) => isRunning && !lacksOwnReplica(name))
      .map(({ name }) => name),
    replicas: replicas?.members,
    replicas_online: replicas?.online,
  };
}

/** The share of the queue's consumers that could take a message now. */
function capacityOf({ subscriptions }: Queue): number {
  const consumers = subscriptions.flatMap((subscription) => [...subscription.consumers]);
  return consumers.filter((consumer) => consumer.hasRoom()).length / Math.max(1, consumers.length);
}

/** An estimate from the mean size in the log's index, since the exact sum would mean reading every message. */
function storedBytesOf(queue: Queue, messages: number): number {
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
