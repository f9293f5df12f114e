// The series that are read from each queue. After a change, run `npm run docs`.
import type { Queue, SubscriptionLag } from '../../broker/queues/queue.ts';
import { measureQueueLag } from '../../insight/queue-lag.ts';
import type { ArchiveUsage } from '../../storage/archive/archive-usage.ts';
import { capacityOf, consumersOf, storedBytesOf } from '../rabbitmq/queue-fields.ts';
import { by, counter, gauge, type Sample, type Series } from './series.ts';

export interface QueueState {
  readonly queue: Queue;
  readonly lags: readonly SubscriptionLag[];
  /** Only a stream has this. */
  readonly usage: ArchiveUsage | undefined;
}

interface QueueSeries extends Series<QueueState> {
  /** How /metrics merges the samples of all queues. A series without `combine` is not in /metrics. */
  readonly combine?: Combine;
}

type Combine = (one: number, other: number) => number;

const add: Combine = (one, other) => one + other;
const summed = (series: Series<QueueState>): QueueSeries => ({ ...series, combine: add });
const highest = (series: Series<QueueState>): QueueSeries => ({ ...series, combine: Math.max });

// prettier-ignore
export const QUEUE_SERIES: readonly QueueSeries[] = [
  summed(gauge('rabbitmq_queue_messages_ready', 'Messages that wait for a consumer, or that a stream keeps', ({ queue }) => queue.account.ready)),
  summed(gauge('rabbitmq_queue_messages_unacked', 'Messages that consumers hold', ({ queue }) => queue.account.unacked)),
  summed(gauge('keyway_queue_messages_delayed', 'Messages that wait for a retry or for their delivery time', ({ queue }) => queue.account.delayed)),
  summed(gauge('keyway_queue_messages_dlx', 'Dead letters that are not yet safe in another queue', ({ queue }) => queue.account.deadLettering)),
  summed(gauge('rabbitmq_queue_messages', 'All the messages that a queue keeps', ({ queue }) => queue.account.total)),
  summed(gauge('rabbitmq_queue_consumers', 'Consumers on a queue', ({ queue }) => queue.consumerCount)),
  summed(gauge('rabbitmq_queue_messages_bytes', 'An estimate of the stored size of all the messages', ({ queue }) => storedBytesOf(queue, queue.account.total))),
  summed(gauge('rabbitmq_queue_messages_ready_bytes', 'An estimate of the stored size of the ready messages', ({ queue }) => storedBytesOf(queue, queue.account.ready))),
  summed(gauge('rabbitmq_queue_messages_unacked_bytes', 'An estimate of the stored size of the messages that consumers hold', ({ queue }) => storedBytesOf(queue, queue.account.unacked))),
  gauge('rabbitmq_queue_info', "Always 1, with the queue's type", ({ queue }) => [[{ queue_type: `rabbit_${queue.type}_queue`, membership: 'leader' }, 1]]),
  gauge('rabbitmq_queue_consumer_capacity', 'The share of consumers that could take a message now', ({ queue }) => capacityOf(consumersOf(queue))),
  gauge('rabbitmq_queue_consumer_utilisation', 'The same as the capacity', ({ queue }) => capacityOf(consumersOf(queue))),
  gauge('rabbitmq_queue_head_message_timestamp', "The oldest message's own timestamp, if it has one", ({ queue }) => (queue.type === 'stream' ? undefined : (measureQueueLag(queue, 0).headTimestamp ?? undefined))),
  gauge('rabbitmq_stream_consumer_max_offset_lag', "How many messages a stream's slowest reader has not acked", ({ queue, lags }) => (queue.type === 'stream' && lags.length > 0 ? lags.reduce((most, { lag }) => Math.max(most, lag), 0) : undefined)),
  counter('rabbitmq_queue_exchange_messages_published_total', 'Messages that reached a queue, from any exchange', ({ queue }) => queue.counters().publish),
  counter('rabbitmq_queue_messages_delivered_ack_total', 'Messages delivered to consumers that ack', ({ queue }) => queue.traffic.deliver),
  counter('rabbitmq_queue_messages_delivered_total', 'Messages delivered to consumers that do not ack', ({ queue }) => queue.traffic.deliver_no_ack),
  counter('rabbitmq_queue_get_ack_total', 'Messages fetched with basic.get that need an ack', ({ queue }) => queue.traffic.get),
  counter('rabbitmq_queue_get_total', 'Messages fetched with basic.get that need no ack', ({ queue }) => queue.traffic.get_no_ack),
  counter('rabbitmq_queue_get_empty_total', 'Times that basic.get found nothing', ({ queue }) => queue.traffic.get_empty),
  counter('rabbitmq_queue_messages_redelivered_total', 'Messages delivered again', ({ queue }) => queue.traffic.redeliver),
  counter('rabbitmq_queue_messages_acked_total', 'Messages acked by consumers', ({ queue }) => queue.traffic.ack),
  summed(gauge('keyway_lag_messages', 'Messages that a subscription has not acked', ({ lags }) => bySubscription(lags, 'lag'))),
  highest(gauge('keyway_oldest_message_age_seconds', 'The age of the oldest message that a subscription has not acked', ({ lags }) => bySubscription(lags, 'lagSeconds'))),
  summed(gauge('keyway_missed_messages', 'Messages that retention took from a subscription unread', ({ lags }) => bySubscription(lags, 'missed'))),
  summed(gauge('keyway_stream_local_bytes', "A stream's messages on local disk or in NATS", ({ usage }) => usage?.localBytes)),
  summed(gauge('keyway_archive_stored_bytes', "A stream's messages that are verified in the archive", ({ usage }) => usage?.archivedBytes)),
  summed(gauge('keyway_archive_waiting_bytes', "A stream's messages that wait for their upload", ({ usage }) => usage?.waitingBytes)),
  counter('keyway_queue_messages_dropped_total', 'Messages that left a queue unacked and went nowhere', ({ queue }) => by('reason', queue.counts.dropped)),
  counter('keyway_queue_messages_dead_lettered_total', 'Messages that a queue sent to its dead-letter exchange', ({ queue }) => by('reason', queue.counts.deadLettered)),
  counter('keyway_queue_messages_refused_total', 'Messages that a full queue turned away', ({ queue }) => queue.counts.refused),
  counter('keyway_queue_messages_compacted_total', 'Messages that compaction by key removed from a stream', ({ queue }) => queue.counts.compacted),
];

/** Unnamed readers on different channels can share a consumer tag. The reader that is furthest behind is reported. */
function bySubscription(lags: readonly SubscriptionLag[], figure: 'lag' | 'lagSeconds' | 'missed'): Sample[] {
  const worst = new Map<string, number>();
  for (const lag of lags)
    worst.set(lag.subscription, Math.max(worst.get(lag.subscription) ?? 0, lag[figure]));
  return Array.from(worst, ([subscription, value]) => [{ subscription }, value]);
}
