// Pulsar's policies. The routes of namespaces and topics, their audit entries and the policies document all follow this table.
import { z } from 'zod';
import { MOST_PARTITIONS } from '../../../broker/limits.ts';
import { COMPATIBILITIES } from '../../../broker/topics/schemas.ts';
import { QUOTA_POLICIES, type TopicSettings } from '../../../broker/topics/settings.ts';
import { MOST_UNACKED } from '../topics/defaults.ts';
import { CLUSTER } from './cluster.ts';

export type Level = 'namespace' | 'topic';
export type PolicyKey = Exclude<keyof TopicSettings, 'partitions' | 'epoch'>;

export interface Policy<Key extends PolicyKey = PolicyKey> {
  readonly key: Key;
  /** The last part of the path at each level that has the policy. `PUT` before a path takes the place of `POST`. */
  readonly namespace: string;
  readonly topic?: string;
  /** Where the policies document has the value. */
  readonly field: readonly [string] | readonly [string, string];
  /** Reads Pulsar's form of the value. */
  readonly body: z.ZodType<TopicSettings[Key]>;
  /** Gives Pulsar's form of the value, if that is not the stored form. */
  describe?(value: NonNullable<TopicSettings[Key]>): unknown;
  /** What applies where nothing is set, in Pulsar's form. */
  readonly byDefault?: unknown;
  /** What is shown in place of no value. */
  readonly unset?: unknown;
  /** A topic's value comes in a query parameter that is named like the path. */
  readonly isInQuery?: boolean;
  /** Policies that share a path are told apart by the parameter `backlogQuotaType`, and are read together. */
  readonly quotaType?: string;
  /** A node of the first feature level follows the policy too. */
  readonly isFirstLevel?: boolean;
}

const policy = <Key extends PolicyKey>(row: Policy<Key>): Policy => row;

const amount = z.int().min(0);
/** Clients send any negative number for no limit, and some send a number as text. */
const limit = z
  .union([z.number().refine(Number.isInteger), z.string().regex(/^-?\d+$/)], 'expected an integer')
  .transform((value) => Math.min(Math.max(Number(value), -1), Number.MAX_SAFE_INTEGER));

const quota = {
  namespace: 'backlogQuota',
  topic: 'backlogQuota',
  // `limit` is the older name of `limitSize`. Clients send both, and 0 for the name that they do not use.
  body: z
    .strictObject({
      limit: limit.nullish(),
      limitSize: limit.nullish(),
      limitTime: limit.nullish(),
      policy: z.enum(QUOTA_POLICIES),
    })
    .transform((body) => ({
      bytes: body.limitSize || (body.limit ?? body.limitSize ?? -1),
      seconds: body.limitTime ?? -1,
      policy: body.policy,
    })),
  describe: (value: NonNullable<TopicSettings['sizeQuota']>) => ({
    limit: value.bytes,
    limitSize: value.bytes,
    limitTime: value.seconds,
    policy: value.policy,
  }),
  byDefault: { limit: -1, limitSize: -1, limitTime: -1, policy: 'producer_request_hold' },
};

export const DISPATCH_RATE = {
  body: z
    .strictObject({
      dispatchThrottlingRateInMsg: limit.default(-1),
      dispatchThrottlingRateInByte: limit.default(-1),
      ratePeriodInSecond: amount.max(86_400).default(1),
      relativeToPublishRate: z.literal(false, 'Keyway does not support relativeToPublishRate').optional(),
    })
    .transform((body) => ({
      messages: body.dispatchThrottlingRateInMsg,
      bytes: body.dispatchThrottlingRateInByte,
      // Clients send 0 when they are given no period.
      periodSeconds: body.ratePeriodInSecond || 1,
    })),
  describe: describeDispatchRate,
  byDefault: describeDispatchRate({ messages: 0, bytes: 0, periodSeconds: 1 }),
};

function describeDispatchRate({
  messages,
  bytes,
  periodSeconds,
}: NonNullable<TopicSettings['dispatchRate']>): object {
  return {
    dispatchThrottlingRateInMsg: messages,
    dispatchThrottlingRateInByte: bytes,
    relativeToPublishRate: false,
    ratePeriodInSecond: periodSeconds,
  };
}

const autoTopicCreation = z
  .strictObject({
    allowAutoTopicCreation: z.boolean(),
    topicType: z.enum(['partitioned', 'non-partitioned', '']).nullish(),
    defaultNumPartitions: amount.max(MOST_PARTITIONS).nullish(),
  })
  .refine(
    (body) =>
      !body.allowAutoTopicCreation ||
      (body.topicType && (body.topicType === 'partitioned') === Boolean(body.defaultNumPartitions)),
    "give the topicType 'non-partitioned', or 'partitioned' with defaultNumPartitions",
  )
  .transform(({ allowAutoTopicCreation: isAllowed, defaultNumPartitions: partitions }) =>
    isAllowed && partitions ? { isAllowed, partitions } : { isAllowed },
  );

const count = (
  key: PolicyKey & `max${string}`,
  namespace: string,
  topic: string,
  field: string,
  byDefault = 0,
): Policy => policy({ key, namespace, topic, field: [field], body: amount, byDefault });

export const POLICY_TABLE: readonly Policy[] = [
  policy({
    key: 'retention',
    namespace: 'retention',
    topic: 'retention',
    field: ['retention_policies'],
    body: z
      .strictObject({ retentionTimeInMinutes: z.int().min(-1), retentionSizeInMB: z.int().min(-1) })
      .refine(
        (body) => (body.retentionTimeInMinutes === 0) === (body.retentionSizeInMB === 0),
        'a single 0 would keep nothing: give -1 for no limit, or 0 for both the time and the size',
      )
      .transform((body) => ({ minutes: body.retentionTimeInMinutes, megabytes: body.retentionSizeInMB })),
    describe: ({ minutes, megabytes }) => ({ retentionTimeInMinutes: minutes, retentionSizeInMB: megabytes }),
    isFirstLevel: true,
  }),
  policy({
    key: 'messageTtlSeconds',
    namespace: 'messageTTL',
    topic: 'messageTTL',
    isInQuery: true,
    field: ['message_ttl_in_seconds'],
    body: amount,
    byDefault: 0,
  }),
  policy({
    key: 'sizeQuota',
    ...quota,
    quotaType: 'destination_storage',
    field: ['backlog_quota_map', 'destination_storage'],
  }),
  policy({
    key: 'ageQuota',
    ...quota,
    quotaType: 'message_age',
    field: ['backlog_quota_map', 'message_age'],
  }),
  policy({
    key: 'deduplication',
    namespace: 'deduplication',
    topic: 'deduplicationEnabled',
    field: ['deduplicationEnabled'],
    body: z.boolean(),
    byDefault: false,
    isFirstLevel: true,
  }),
  policy({
    key: 'compactionThreshold',
    namespace: 'PUT compactionThreshold',
    topic: 'compactionThreshold',
    field: ['compaction_threshold'],
    body: amount,
    byDefault: 0,
    isFirstLevel: true,
  }),
  policy({
    key: 'compatibility',
    namespace: 'PUT schemaCompatibilityStrategy',
    topic: 'PUT schemaCompatibilityStrategy',
    field: ['schema_compatibility_strategy'],
    // `UNDEFINED` leaves the default, and so does the empty text of Go's client.
    body: z
      .enum([...COMPATIBILITIES, 'UNDEFINED', ''])
      .transform((name) => (name === 'UNDEFINED' || name === '' ? undefined : name)),
    byDefault: 'FULL',
    unset: 'UNDEFINED',
    isFirstLevel: true,
  }),
  policy({
    key: 'requiresSchema',
    namespace: 'schemaValidationEnforced',
    topic: 'schemaValidationEnforced',
    field: ['schema_validation_enforced'],
    body: z.boolean(),
    byDefault: false,
    unset: false,
  }),
  policy({
    key: 'autoUpdatesSchema',
    namespace: 'isAllowAutoUpdateSchema',
    field: ['is_allow_auto_update_schema'],
    body: z.boolean(),
    unset: true,
  }),
  policy({
    key: 'autoCreatesTopics',
    namespace: 'autoTopicCreation',
    field: ['autoTopicCreationOverride'],
    body: autoTopicCreation,
    describe: ({ isAllowed, partitions }) => ({
      allowAutoTopicCreation: isAllowed,
      ...(isAllowed && {
        topicType: partitions ? 'partitioned' : 'non-partitioned',
        defaultNumPartitions: partitions,
      }),
    }),
  }),
  policy({
    key: 'autoCreatesSubscriptions',
    namespace: 'autoSubscriptionCreation',
    topic: 'autoSubscriptionCreation',
    field: ['autoSubscriptionCreationOverride'],
    body: z
      .strictObject({ allowAutoSubscriptionCreation: z.boolean() })
      .transform((body) => body.allowAutoSubscriptionCreation),
    describe: (allowAutoSubscriptionCreation) => ({ allowAutoSubscriptionCreation }),
    byDefault: { allowAutoSubscriptionCreation: true },
  }),
  policy({
    key: 'publishRate',
    namespace: 'publishRate',
    topic: 'publishRate',
    field: ['publishMaxMessageRate', CLUSTER],
    body: z
      .strictObject({
        publishThrottlingRateInMsg: limit.default(-1),
        publishThrottlingRateInByte: limit.default(-1),
      })
      .transform((body) => ({
        messages: body.publishThrottlingRateInMsg,
        bytes: body.publishThrottlingRateInByte,
      })),
    describe: ({ messages, bytes }) => ({
      publishThrottlingRateInMsg: messages,
      publishThrottlingRateInByte: bytes,
    }),
  }),
  policy({
    key: 'dispatchRate',
    namespace: 'dispatchRate',
    topic: 'dispatchRate',
    field: ['topicDispatchRate', CLUSTER],
    ...DISPATCH_RATE,
  }),
  policy({
    key: 'subscriptionDispatchRate',
    namespace: 'subscriptionDispatchRate',
    topic: 'subscriptionDispatchRate',
    field: ['subscriptionDispatchRate', CLUSTER],
    ...DISPATCH_RATE,
  }),
  policy({
    key: 'subscriptionExpiryMinutes',
    namespace: 'subscriptionExpirationTime',
    topic: 'subscriptionExpirationTime',
    isInQuery: true,
    field: ['subscription_expiration_time_minutes'],
    body: amount,
    byDefault: 0,
  }),
  policy({
    key: 'offloadBytes',
    namespace: 'PUT offloadThreshold',
    field: ['offload_threshold'],
    body: limit,
    unset: -1,
  }),
  policy({
    key: 'offloadSeconds',
    namespace: 'PUT offloadThresholdInSeconds',
    field: ['offload_threshold_in_seconds'],
    body: limit,
    unset: -1,
  }),
  count(
    'maxUnackedPerConsumer',
    'maxUnackedMessagesPerConsumer',
    'maxUnackedMessagesOnConsumer',
    'max_unacked_messages_per_consumer',
    MOST_UNACKED,
  ),
  count(
    'maxUnackedPerSubscription',
    'maxUnackedMessagesPerSubscription',
    'maxUnackedMessagesOnSubscription',
    'max_unacked_messages_per_subscription',
  ),
  count('maxProducers', 'maxProducersPerTopic', 'maxProducers', 'max_producers_per_topic'),
  count('maxConsumers', 'maxConsumersPerTopic', 'maxConsumers', 'max_consumers_per_topic'),
  count(
    'maxConsumersPerSubscription',
    'maxConsumersPerSubscription',
    'maxConsumersPerSubscription',
    'max_consumers_per_subscription',
  ),
  count(
    'maxSubscriptions',
    'maxSubscriptionsPerTopic',
    'maxSubscriptionsPerTopic',
    'max_subscriptions_per_topic',
  ),
];

/** A policy's value in Pulsar's form, or `undefined` if the settings lack it. */
export function valueOf(row: Policy, settings: TopicSettings): unknown {
  const value = settings[row.key];
  return value !== undefined && row.describe ? row.describe(value) : value;
}

export interface PolicyRoute {
  /** The method that sets a value. */
  readonly method: string;
  readonly path: string;
  readonly policies: readonly Policy[];
}

export function routesAt(level: Level): PolicyRoute[] {
  return [...new Set(POLICY_TABLE.flatMap((row) => row[level] ?? []))].map((route) => {
    const [path, method = 'POST'] = route.split(' ').reverse();
    return { method, path, policies: POLICY_TABLE.filter((row) => row[level] === route) };
  });
}
