// Pulsar's statistics, under Pulsar's names. Backlogs count messages, not entries as in Pulsar. A figure that is not
// measured is left out. Typed clients show a missing figure as 0, so all that operators commonly read is measured.
import type { Outflow } from '../../../broker/topics/meter.ts';
import type { Producer } from '../../../broker/topics/producers.ts';
import type { Topic } from '../../../broker/topics/topic.ts';
import type { Consumer } from '../../../delivery/consumer.ts';
import { HashRing } from '../../../delivery/dispatchers/hash-ring.ts';
import { browseAmong } from '../../../delivery/reading/browse.ts';
import { readProperties } from '../../../delivery/subscription-properties.ts';
import type { HttpContext } from '../../../http/context.ts';
import type { Cursor } from '../../../storage/log/cursor.ts';
import type { Log } from '../../../storage/log/log.ts';
import { type Clock, wallTime } from '../../../support/clock.ts';
import { pushTo } from '../../../support/collections/push-to.ts';
import { PulsarMessage } from '../format/pulsar-message.ts';
import { ratesOf } from '../topics/rates.ts';
import { SUBSCRIPTION_TYPE_OF } from '../topics/subscription-types.ts';

type Figures = Readonly<Record<string, unknown>>;

interface SubscriptionStats extends Figures {
  readonly consumers: readonly Figures[];
}

export interface TopicStats extends Figures {
  readonly publishers: readonly Figures[];
  readonly subscriptions: Readonly<Record<string, SubscriptionStats>>;
}

/** `withOldest` asks for the publish time of the oldest message in each backlog, which takes a read for each. */
export async function statsOf(
  topic: Topic,
  { broker: { clock, cluster }, rates }: HttpContext,
  withOldest: boolean,
): Promise<TopicStats> {
  const oldest = withOldest ? await oldestPublishTimes(topic.queue.log, clock) : new Map<Cursor, number>();
  const { queue, producers, inflow, outflow } = topic;
  const { log, stream } = queue;
  const now = clock.now();
  const [counters, queueRates] = [queue.counters(), rates.of(queue)];
  // Only Pulsar's own clients are metered, so the meters have the totals only if AMQP clients have had no part.
  const isInflowMetered = inflow.messages === counters.publish;
  const isOutflowMetered = outflow.sent.messages === counters.deliver_get;
  const [rateIn, rateOut] = [inflow.perSecond(now), outflow.sent.perSecond(now)];
  const named = stream.cursors.filter(({ name }) => name !== '');
  const longestBacklog = log.namedCursors.reduce(
    (most, { unacked }) => Math.max(most, unacked.size(log.end)),
    0,
  );
  return {
    msgInCounter: log.end,
    msgOutCounter: counters.deliver_get,
    msgRateIn: isInflowMetered ? rateIn.messages : (queueRates.publish ?? 0),
    msgRateOut: isOutflowMetered ? rateOut.messages : (queueRates.deliver_get ?? 0),
    ...(isInflowMetered && {
      bytesInCounter: inflow.bytes,
      msgThroughputIn: rateIn.bytes,
      averageMsgSize: averageSize(rateIn),
    }),
    ...(isOutflowMetered && { bytesOutCounter: outflow.sent.bytes, msgThroughputOut: rateOut.bytes }),
    storageSize: log.index.bytes,
    backlogSize: estimateBytes(log, longestBacklog),
    lastPublishTimeStamp: timestampOf(clock, log.lastArrival || undefined),
    earliestMsgPublishTimeInBacklogs: oldest.size === 0 ? undefined : Math.min(...oldest.values()),
    ownerBroker: cluster.node,
    deduplicationStatus: topic.isDeduplicated ? 'Enabled' : 'Disabled',
    waitingPublishers: producers.waitingCount,
    publishers: producers.active.map((producer) => publisherStatsOf(topic, producer, now)),
    subscriptions: Object.fromEntries(
      named.map((cursor) => [
        cursor.name,
        {
          ...subscriptionStatsOf(topic, cursor, clock, isOutflowMetered),
          earliestMsgPublishTimeInBacklog: oldest.get(cursor),
        },
      ]),
    ),
  };
}

/** Empties the lists of clients that a request excludes. The totals still count those clients. */
export function withoutClients(
  stats: TopicStats,
  excluded: { readonly publishers: boolean; readonly consumers: boolean },
): TopicStats {
  const subscriptions = Object.entries(stats.subscriptions).map(
    ([name, each]) => [name, excluded.consumers ? { ...each, consumers: [] } : each] as const,
  );
  return {
    ...stats,
    publishers: excluded.publishers ? [] : stats.publishers,
    subscriptions: Object.fromEntries(subscriptions),
  };
}

/** Combines the statistics of the partitions, which come with their names. */
export function partitionedStatsOf(partitions: readonly [string, TopicStats][], listsEach: boolean): object {
  const parts = partitions.map(([, stats]) => stats);
  const byName = new Map<string, SubscriptionStats[]>();
  for (const [name, each] of parts.flatMap(({ subscriptions }) => Object.entries(subscriptions)))
    pushTo(byName, name, each);
  const total = joined(parts);
  const [messages, bytes] = [total.msgRateIn, total.msgThroughputIn];
  const subscriptions = Array.from(byName, ([name, all]) => [
    name,
    { ...joined(all), consumers: all.flatMap(({ consumers }) => consumers) },
  ]);
  return {
    ...total,
    averageMsgSize:
      typeof bytes === 'number' ? averageSize({ messages: Number(messages), bytes }) : undefined,
    publishers: parts.flatMap(({ publishers }) => publishers),
    subscriptions: Object.fromEntries(subscriptions) as object,
    metadata: { partitions: parts.length },
    partitions: listsEach ? Object.fromEntries(partitions) : {},
  };
}

function publisherStatsOf({ producerClients }: Topic, producer: Producer, now: number): Figures {
  const { id, details, inflow } = producerClients.get(producer)!;
  const rate = inflow.perSecond(now);
  return {
    producerId: id,
    producerName: producer.name,
    accessMode: producer.accessMode,
    msgRateIn: rate.messages,
    msgThroughputIn: rate.bytes,
    averageMsgSize: averageSize(rate),
    ...details,
  };
}

function subscriptionStatsOf(
  topic: Topic,
  cursor: Cursor,
  clock: Clock,
  isMetered: boolean,
): SubscriptionStats {
  const { stream, log } = topic.queue;
  const open = stream.subscriptions.get(cursor);
  const type = open && SUBSCRIPTION_TYPE_OF[open.rules.dispatch];
  const consumers = [...(open?.consumers ?? [])];
  const hasOneActive = type === 'Exclusive' || type === 'Failover';
  const backlog = cursor.unacked.size(log.end);
  // Which messages wait for their time is not known until a consumer has opened the subscription.
  const delayed = backlog === 0 ? 0 : open?.account.delayed;
  const ranges = type === 'Key_Shared' ? hashRangesOf(consumers) : undefined;
  const flows = consumers.flatMap((consumer) => topic.consumerClients.get(consumer)?.flowedAt ?? []);
  return {
    type,
    // Java's client reads `durable`, and Go's reads `isDurable`.
    durable: cursor.isDurable,
    isDurable: cursor.isDurable,
    msgBacklog: backlog,
    backlogSize: estimateBytes(log, backlog),
    ...(delayed !== undefined && { msgDelayed: delayed, msgBacklogNoDelayed: backlog - delayed }),
    totalMsgExpired: cursor.missed,
    unackedMessages: consumers.reduce((count, { unacked }) => count + unacked, 0),
    blockedSubscriptionOnUnackedMsgs:
      (open?.account.unacked ?? 0) >= (open?.rules.dispatchLimits?.maxUnacked ?? Infinity),
    activeConsumerName: hasOneActive ? consumers.find(({ isActive }) => isActive)?.name : undefined,
    ...(isMetered && outflowStatsOf(topic.outflowOf(cursor), clock)),
    lastConsumedFlowTimestamp: timestampOf(clock, flows.sort((a, b) => b - a).at(0)),
    nonContiguousDeletedMessagesRanges: countAckedRanges(cursor),
    subscriptionProperties: readProperties(log, cursor.name),
    ...(ranges && {
      keySharedMode: consumers.some(({ hashRanges }) => hashRanges) ? 'STICKY' : 'AUTO_SPLIT',
      allowOutOfOrderDelivery: open?.rules.allowsOutOfOrder === true,
    }),
    consumers: consumers.map((consumer) => ({
      ...consumerStatsOf(topic, consumer, clock),
      keyHashRangeArrays: ranges?.get(consumer),
    })),
  };
}

function consumerStatsOf({ consumerClients }: Topic, consumer: Consumer, clock: Clock): Figures {
  const client = consumerClients.get(consumer);
  return {
    consumerName: consumer.name,
    unackedMessages: consumer.unacked,
    ...(client && {
      availablePermits: client.permits,
      blockedConsumerOnUnackedMsgs: consumer.unacked >= consumer.prefetch,
      lastConsumedFlowTimestamp: timestampOf(clock, client.flowedAt),
      ...outflowStatsOf(client.outflow, clock),
      ...client.details,
    }),
  };
}

/** Sticky ranges are of the hash modulo 65,536, and those of the ring are of the whole hash. */
function hashRangesOf(consumers: readonly Consumer[]): Map<Consumer, number[][]> {
  if (!consumers.some(({ hashRanges }) => hashRanges)) return new HashRing(consumers).ranges();
  return new Map(consumers.map((each) => [each, each.hashRanges!.map(({ start, end }) => [start, end])]));
}

/** The runs of acked messages that follow an unacked message. */
function countAckedRanges({ unacked }: Cursor): number {
  let count = 0;
  for (const [, to] of unacked.below(unacked.horizon).ranges()) if (!unacked.has(to)) count++;
  return count;
}

/** For each durable cursor that has a backlog. */
async function oldestPublishTimes(log: Log, clock: Clock): Promise<Map<Cursor, number>> {
  const times = new Map<Cursor, number>();
  for (const cursor of log.namedCursors) {
    await browseAmong(log, cursor.unacked, 0, log.end, (message) => {
      const time =
        message instanceof PulsarMessage
          ? message.metadata.publishTime.toNumber()
          : timestampOf(clock, message.arrivedAt)!;
      times.set(cursor, time);
      return false;
    });
  }
  return times;
}

function outflowStatsOf(outflow: Outflow, clock: Clock): Figures {
  return {
    ...ratesOf(outflow, clock.now()),
    msgOutCounter: outflow.sent.messages,
    bytesOutCounter: outflow.sent.bytes,
    lastConsumedTimestamp: timestampOf(clock, outflow.sent.lastAt),
    lastAckedTimestamp: timestampOf(clock, outflow.acked.lastAt),
  };
}

/** Times are the latest or the earliest of any partition, and other numbers are sums, left out unless every partition has them. */
function joined(parts: readonly Figures[]): Figures {
  const figures: Record<string, unknown> = {};
  for (const name of new Set(parts.flatMap((part) => Object.keys(part)))) {
    const values = parts.map((part) => part[name] ?? undefined).filter((value) => value !== undefined);
    const numbers = values.filter((value) => typeof value === 'number');
    if (numbers.length === 0) figures[name] = values.at(0);
    else if (name.startsWith('earliest')) figures[name] = Math.min(...numbers);
    else if (/timestamp$/i.test(name)) figures[name] = Math.max(...numbers);
    else if (numbers.length === parts.length) figures[name] = numbers.reduce((sum, each) => sum + each);
  }
  return figures;
}

/** Estimates by the mean size of the messages that the log has. */
function estimateBytes({ index }: Log, messages: number): number {
  return index.count === 0 ? 0 : Math.ceil((messages * index.bytes) / index.count);
}

function averageSize({ messages, bytes }: { messages: number; bytes: number }): number | undefined {
  return messages === 0 ? undefined : bytes / messages;
}

function timestampOf(clock: Clock, time: number | undefined): number | undefined {
  return time === undefined ? undefined : Math.round(time + wallTime(clock) - clock.now());
}
