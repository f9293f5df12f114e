// Pulsar's statistics, with its names. Backlogs count messages, where Pulsar's count entries.
import type { Topic } from '../../broker/topics/topic.ts';
import type { DispatchMode } from '../../delivery/rules.ts';

const TYPES: Record<DispatchMode, string> = {
  exclusive: 'Exclusive',
  failover: 'Failover',
  shared: 'Shared',
  fair: 'Shared',
  'key-shared': 'Key_Shared',
};

/** Of one topic, or of several partitions together. */
export function statsOf(parts: readonly Topic[]): object {
  const names = new Set(parts.flatMap(({ queue }) => queue.stream.cursors.map(({ name }) => name)));
  names.delete('');
  return {
    msgInCounter: sum(parts, ({ queue }) => queue.log.end),
    msgOutCounter: sum(parts, ({ queue }) => queue.traffic.counters().deliver_get),
    storageSize: sum(parts, ({ queue }) => queue.log.runs.bytes),
    publishers: parts.flatMap(({ producers, clients }) =>
      producers.active.map((each) => ({
        producerName: each.name,
        accessMode: each.accessMode,
        ...clients.get(each),
      })),
    ),
    subscriptions: Object.fromEntries(Array.from(names, (name) => [name, subscriptionStatsOf(parts, name)])),
  };
}

export function partitionedStatsOf(parts: readonly Topic[]): object {
  return {
    ...statsOf(parts),
    metadata: { partitions: parts.length },
    partitions: Object.fromEntries(parts.map((topic) => [topic.name.toString(), statsOf([topic])])),
  };
}

function subscriptionStatsOf(parts: readonly Topic[], name: string): object {
  const found = parts.flatMap(({ queue: { stream, log }, clients }) => {
    const cursor = stream.find(name);
    return cursor ? { cursor, log, clients, open: stream.subscriptions.get(cursor) } : [];
  });
  const [{ cursor, open }] = found;
  const type = open && TYPES[open.rules.dispatch];
  const consumers = found.flatMap((part) =>
    Array.from(part.open?.consumers ?? [], (consumer) => ({
      consumerName: consumer.name,
      unackedMessages: consumer.unacked,
      ...part.clients.get(consumer),
    })),
  );
  const hasOneActive = type === 'Exclusive' || type === 'Failover';
  return {
    type,
    durable: cursor.isDurable,
    msgBacklog: sum(found, (part) => part.cursor.unacked.size(part.log.end)),
    msgDelayed: sum(found, (part) => part.open?.postponed ?? 0),
    unackedMessages: sum(consumers, (consumer) => consumer.unackedMessages),
    activeConsumerName: hasOneActive
      ? [...open!.consumers].find(({ isActive }) => isActive)?.name
      : undefined,
    consumers,
  };
}

function sum<Item>(items: readonly Item[], measure: (item: Item) => number): number {
  return items.reduce((total, item) => total + measure(item), 0);
}
