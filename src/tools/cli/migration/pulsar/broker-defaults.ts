// What broker.conf gives every namespace. Keyway has no such settings, so each namespace gets them as policies.
import type { PolicyKey } from '../../../../protocols/pulsar/admin/policy-table.ts';
import { ApiError } from '../../client/api.ts';
import type { PulsarAdmin } from './admin.ts';

/** In the form of the admin routes. A policy whose settings have their stock values is missing. */
export type BrokerDefaults = Partial<Record<PolicyKey, unknown>>;

export async function readBrokerDefaults(origin: PulsarAdmin): Promise<BrokerDefaults> {
  const conf = await origin
    .get<Record<string, string>>('/brokers/configuration/runtime')
    .catch((error: unknown) => {
      // Another Keyway answers so.
      if (error instanceof ApiError && error.status === 501) return undefined;
      throw error;
    });
  if (conf === undefined) return {};
  const number = (setting: string): number => Number(conf[setting] ?? 0);
  const amount = (setting: string, stock = 0): number | undefined =>
    number(setting) === stock ? undefined : Math.max(0, number(setting));
  const flag = (setting: string, stock: boolean): boolean | undefined =>
    conf[setting] === String(!stock) ? !stock : undefined;
  /** `settings` has the setting behind each field. */
  const amounts = (settings: Record<string, string>): object | undefined =>
    Object.values(settings).some(number)
      ? Object.fromEntries(Object.entries(settings).map(([field, setting]) => [field, number(setting)]))
      : undefined;
  const dispatchRate = (scope: string): object | undefined =>
    amounts({
      dispatchThrottlingRateInMsg: `dispatchThrottlingRatePer${scope}InMsg`,
      dispatchThrottlingRateInByte: `dispatchThrottlingRatePer${scope}InByte`,
    });
  const quota = (field: string, limit: number): object | undefined =>
    limit > 0 ? { [field]: Math.round(limit), policy: conf.backlogQuotaDefaultRetentionPolicy } : undefined;
  const quotaGigabytes = number('backlogQuotaDefaultLimitGB');
  const isPartitioned = conf.allowAutoTopicCreationType?.toLowerCase() === 'partitioned';
  const retention = {
    retentionTimeInMinutes: 'defaultRetentionTimeInMinutes',
    retentionSizeInMB: 'defaultRetentionSizeInMB',
  };
  return {
    // With either limit at 0, Pulsar retains nothing, as with its stock settings.
    retention: Object.values(retention).every(number) ? amounts(retention) : undefined,
    messageTtlSeconds: amount('ttlDurationDefaultInSeconds'),
    sizeQuota: quota(
      'limitSize',
      quotaGigabytes > 0 ? quotaGigabytes * 2 ** 30 : number('backlogQuotaDefaultLimitBytes'),
    ),
    ageQuota: quota('limitTime', number('backlogQuotaDefaultLimitSecond')),
    deduplication: flag('brokerDeduplicationEnabled', false),
    compactionThreshold: amount('brokerServiceCompactionThresholdInBytes'),
    compatibility: conf.schemaCompatibilityStrategy === 'FULL' ? undefined : conf.schemaCompatibilityStrategy,
    requiresSchema: flag('isSchemaValidationEnforced', false),
    autoUpdatesSchema: flag('isAllowAutoUpdateSchemaEnabled', true),
    autoCreatesTopics:
      conf.allowAutoTopicCreation === 'false'
        ? { allowAutoTopicCreation: false }
        : isPartitioned
          ? {
              allowAutoTopicCreation: true,
              topicType: 'partitioned',
              defaultNumPartitions: number('defaultNumPartitions'),
            }
          : undefined,
    autoCreatesSubscriptions:
      conf.allowAutoSubscriptionCreation === 'false' ? { allowAutoSubscriptionCreation: false } : undefined,
    publishRate: amounts({
      publishThrottlingRateInMsg: 'maxPublishRatePerTopicInMessages',
      publishThrottlingRateInByte: 'maxPublishRatePerTopicInBytes',
    }),
    dispatchRate: dispatchRate('Topic'),
    subscriptionDispatchRate: dispatchRate('Subscription'),
    subscriptionExpiryMinutes: amount('subscriptionExpirationTimeMinutes'),
    maxUnackedPerConsumer: amount('maxUnackedMessagesPerConsumer', 50_000),
    maxUnackedPerSubscription: amount('maxUnackedMessagesPerSubscription', 200_000),
    maxProducers: amount('maxProducersPerTopic'),
    maxConsumers: amount('maxConsumersPerTopic'),
    maxConsumersPerSubscription: amount('maxConsumersPerSubscription'),
    maxSubscriptions: amount('maxSubscriptionsPerTopic'),
  };
}
