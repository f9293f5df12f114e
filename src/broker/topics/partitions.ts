// A partitioned stream is a name for an ordered list of streams. Pulsar's clients call it a partitioned topic, and declare
// it by a count. RabbitMQ's clients call it a super stream, and declare it as an exchange with a binding for each stream.
import { byName } from '../../support/collections/compare.ts';
import { pushTo } from '../../support/collections/push-to.ts';
import { Queue } from '../queues/queue.ts';
import type { Binding, Exchange } from '../topology/exchange.ts';
import type { TopicName } from './topic-name.ts';

export const SUPER_STREAM = 'x-super-stream';
export const PARTITION_ORDER = 'x-stream-partition-order';

export interface Partition {
  readonly stream: string;
  /** The routing keys that choose this partition, for a producer that does not hash. */
  readonly keys: readonly string[];
}

export function countedPartitions(name: TopicName, count: number): Partition[] {
  return Array.from({ length: count }, (_, index) => ({
    stream: name.partitionAt(index).stream,
    keys: [String(index)],
  }));
}

export function isSuperStream(exchange: Exchange | undefined): boolean {
  return exchange?.definition.arguments.get(SUPER_STREAM)?.asBoolean() === true;
}

/** As in RabbitMQ, the streams that are bound to any exchange will do, with or without an order. */
export function boundPartitions(exchange: Exchange): Partition[] {
  const orderOf = (binding: Binding): number | undefined =>
    binding.arguments.get(PARTITION_ORDER)?.asInteger();
  const bindings = [...exchange.outgoing]
    .filter(({ target }) => target instanceof Queue && target.type === 'stream')
    .sort((a, b) => (orderOf(a) ?? 0) - (orderOf(b) ?? 0) || byName(a.target, b.target));
  const keysByStream = new Map<string, string[]>();
  for (const { target, key } of bindings) pushTo(keysByStream, target.name, key);
  return Array.from(keysByStream, ([stream, keys]) => ({ stream, keys }));
}
