// The settings of a namespace or a topic, as the topology and definitions hold them. Amounts follow Pulsar: unless a
// comment says otherwise, 0 is no limit, which lets a topic lift its namespace's limit.
import { z } from 'zod';
import { MOST_PARTITIONS } from '../limits.ts';
import { COMPATIBILITIES } from './schemas.ts';

export const QUOTA_POLICIES = [
  'producer_request_hold',
  'producer_exception',
  'consumer_backlog_eviction',
] as const;

const amount = z.int().min(0);
const limit = z.int().min(-1);
const partitions = z.int().min(1).max(MOST_PARTITIONS);

/** Pulsar stores both limits in each quota. A quota of size goes by `bytes`, where only -1 is no limit. */
const quota = z.strictObject({ bytes: limit, seconds: limit, policy: z.enum(QUOTA_POLICIES) });
const publishRate = z.strictObject({ messages: limit, bytes: limit });
const dispatchRate = publishRate.extend({ periodSeconds: z.int().min(1) });

export const TOPIC_SETTINGS = z
  .strictObject({
    deduplication: z.boolean(),
    /** How long, and how much, of what every subscription has acked is kept. Only -1 is no limit. */
    retention: z.strictObject({ minutes: limit, megabytes: limit }),
    /** The compacted view is brought up to date once this many bytes have arrived. */
    compactionThreshold: amount,
    compatibility: z.enum(COMPATIBILITIES),
    requiresSchema: z.boolean(),
    autoUpdatesSchema: z.boolean(),
    /** With `partitions`, a topic that is made on first use is partitioned. */
    autoCreatesTopics: z.strictObject({ isAllowed: z.boolean(), partitions: partitions.optional() }),
    autoCreatesSubscriptions: z.boolean(),
    messageTtlSeconds: amount,
    sizeQuota: quota,
    ageQuota: quota,
    publishRate,
    dispatchRate,
    subscriptionDispatchRate: dispatchRate,
    /** The subscriptions that have a rate in place of `subscriptionDispatchRate`. */
    ownDispatchRates: z.array(z.strictObject({ subscription: z.string(), rate: dispatchRate })),
    maxUnackedPerConsumer: amount,
    maxUnackedPerSubscription: amount,
    subscriptionExpiryMinutes: amount,
    /** How much of a topic stays local, if there is an archive. */
    offloadBytes: limit,
    offloadSeconds: limit,
    maxProducers: amount,
    maxConsumers: amount,
    maxConsumersPerSubscription: amount,
    maxSubscriptions: amount,
    partitions,
  })
  .partial();

export interface TopicSettings extends Readonly<z.infer<typeof TOPIC_SETTINGS>> {
  /** Rises whenever another producer gets exclusive access. */
  readonly epoch?: number;
}

export type BacklogQuota = z.infer<typeof quota>;
