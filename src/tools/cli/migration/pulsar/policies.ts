// Reads the origin's policies as the requests that set them on Keyway, whose admin routes are the same.
import type { Item } from '../../client/api.ts';
import { pathOf, type PulsarAdmin } from './admin.ts';

export interface PolicyChange {
  readonly description: string;
  readonly method: string;
  readonly path: string;
  readonly body: unknown;
}

export interface Policies {
  readonly changes: readonly PolicyChange[];
  readonly leftBehind: readonly string[];
}

/** broker.conf's settings, as text. */
export type BrokerDefaults = Readonly<Record<string, string | undefined>>;

interface Policy {
  /** The policy's field in a namespace's whole document. */
  readonly field: string;
  /** The route under a topic, if a topic can have the policy. */
  readonly onTopic?: string;
  /** The value that Pulsar gives for a policy that is not set, if it gives any. */
  readonly unset?: unknown;
  /** The policy that broker.conf gives every namespace, unless that is the stock value. */
  readonly inherited?: (conf: Conf) => unknown;
}

/** Reads a setting as JSON's number or boolean, or else as text. */
type Conf = (setting: string) => unknown;

const changed = (setting: string, stock: unknown) => (conf: Conf): unknown =>
  conf(setting) === stock ? undefined : conf(setting);

/** `settings` has the setting behind each field. None above 0 is no policy. */
const limits = (settings: Record<string, string>, rest: Item = {}) => (conf: Conf): unknown => {
  const fields = Object.entries(settings).map(([field, setting]) => [field, Number(conf(setting) ?? 0)] as const);
  return fields.some(([, value]) => value !== 0) ? { ...Object.fromEntries(fields), ...rest } : undefined;
};

const dispatchRate = (scope: string): Policy['inherited'] =>
  limits(
    { dispatchThrottlingRateInMsg: `dispatchThrottlingRatePer${scope}InMsg`, dispatchThrottlingRateInByte: `dispatchThrottlingRatePer${scope}InByte` },
    { ratePeriodInSecond: 1 },
  );

/** By the route under a namespace. */
const POLICIES: Record<string, Policy> = {
  retention: {
    field: 'retention_policies',
    onTopic: 'retention',
    inherited: limits({ retentionTimeInMinutes: 'defaultRetentionTimeInMinutes', retentionSizeInMB: 'defaultRetentionSizeInMB' }),
  },
  messageTTL: { field: 'message_ttl_in_seconds', onTopic: 'messageTTL', inherited: changed('ttlDurationDefaultInSeconds', 0) },
  backlogQuotaMap: { field: 'backlog_quota_map', onTopic: 'backlogQuotaMap', inherited: defaultQuotas },
  deduplication: { field: 'deduplicationEnabled', onTopic: 'deduplicationEnabled', inherited: changed('brokerDeduplicationEnabled', false) },
  compactionThreshold: { field: 'compaction_threshold', onTopic: 'compactionThreshold', inherited: changed('brokerServiceCompactionThresholdInBytes', 0) },
  schemaCompatibilityStrategy: { field: 'schema_compatibility_strategy', onTopic: 'schemaCompatibilityStrategy', unset: 'UNDEFINED', inherited: changed('schemaCompatibilityStrategy', 'FULL') },
  schemaValidationEnforced: { field: 'schema_validation_enforced', onTopic: 'schemaValidationEnforced', unset: false, inherited: changed('isSchemaValidationEnforced', false) },
  isAllowAutoUpdateSchema: { field: 'is_allow_auto_update_schema', unset: true, inherited: changed('isAllowAutoUpdateSchemaEnabled', true) },
  publishRate: {
    field: 'publishMaxMessageRate',
    onTopic: 'publishRate',
    inherited: limits({ publishThrottlingRateInMsg: 'maxPublishRatePerTopicInMessages', publishThrottlingRateInByte: 'maxPublishRatePerTopicInBytes' }),
  },
  dispatchRate: { field: 'topicDispatchRate', onTopic: 'dispatchRate', inherited: dispatchRate('Topic') },
  subscriptionDispatchRate: { field: 'subscriptionDispatchRate', onTopic: 'subscriptionDispatchRate', inherited: dispatchRate('Subscription') },
  maxUnackedMessagesPerConsumer: { field: 'max_unacked_messages_per_consumer', onTopic: 'maxUnackedMessagesOnConsumer', inherited: changed('maxUnackedMessagesPerConsumer', 50_000) },
  maxUnackedMessagesPerSubscription: { field: 'max_unacked_messages_per_subscription', onTopic: 'maxUnackedMessagesOnSubscription', inherited: changed('maxUnackedMessagesPerSubscription', 200_000) },
  subscriptionExpirationTime: { field: 'subscription_expiration_time_minutes', onTopic: 'subscriptionExpirationTime', inherited: changed('subscriptionExpirationTimeMinutes', 0) },
  autoTopicCreation: { field: 'autoTopicCreationOverride', inherited: defaultAutoCreation },
  autoSubscriptionCreation: {
    field: 'autoSubscriptionCreationOverride',
    onTopic: 'autoSubscriptionCreation',
    inherited: (conf) => (conf('allowAutoSubscriptionCreation') === false ? { allowAutoSubscriptionCreation: false } : undefined),
  },
  permissions: { field: 'auth_policies', onTopic: 'permissions' },
};

/** The routes of a topic's policies that Keyway does not have. */
const MISSING_ON_TOPIC = (
  'maxProducers maxConsumers maxConsumersPerSubscription maxSubscriptionsPerTopic maxMessageSize delayedDelivery ' +
  'inactiveTopicPolicies subscriptionTypesEnabled replication entryFilters subscribeRate'
).split(' ');

/** A namespace's fields that are about Pulsar's own machinery, or that repeat another field. */
const IRRELEVANT = new Set(['bundles', 'persistence', 'properties', 'latency_stats_sample_rate', 'clusterDispatchRate', 'allowed_clusters']);

export async function readBrokerDefaults(origin: PulsarAdmin): Promise<BrokerDefaults> {
  // A Keyway has no such settings, and answers 501.
  const version = await origin.get<string>('/brokers/version');
  return version.includes('Keyway') ? {} : origin.get('/brokers/configuration/runtime');
}
