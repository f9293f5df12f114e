// The series that are read from each queue. To add one, add a line here and a row to docs/monitoring.md.
import type { Queue, SubscriptionLag } from '../../broker/queues/queue.ts';
import type { ArchiveUsage } from '../../storage/archive/archive-usage.ts';
import { by, counter, gauge, type Sample, type Series } from './series.ts';

export interface QueueState {
  readonly queue: Queue;
  readonly lags: readonly SubscriptionLag[];
  /** Only a stream has this. */
  readonly usage: ArchiveUsage | undefined;
}

interface QueueSeries extends Series<QueueState> {
  /** How /metrics merges the samples of all queues. A series without `combine` is in /metrics/per-object only. */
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
