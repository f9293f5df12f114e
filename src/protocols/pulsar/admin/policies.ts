// The policies that a namespace may be made with. Admin clients send all of Pulsar's policies, most of them unset.
import { z } from 'zod';
import { COMPATIBILITIES, type Compatibility } from '../../../broker/topics/schemas.ts';
import type { TopicSettings } from '../../../broker/topics/topics.ts';
import { RETENTION } from './bodies.ts';
import { CLUSTER } from './cluster.ts';
import { THRESHOLD } from './compaction.ts';

/** `UNDEFINED` leaves the default, and so does the empty text of Go's client. */
export const STRATEGY = z
  .enum([...COMPATIBILITIES, 'UNDEFINED', ''])
  .transform((name) => (name === 'UNDEFINED' || name === '' ? undefined : name));

/** The names in Pulsar's older policy, which applies where the newer policy is unset. */
const OLDER_STRATEGIES: Record<string, Compatibility | undefined> = {
  '': undefined,
  // Clients send this by default.
  Full: undefined,
  FullTransitive: 'FULL_TRANSITIVE',
  Backward: 'BACKWARD',
  BackwardTransitive: 'BACKWARD_TRANSITIVE',
  Forward: 'FORWARD',
  ForwardTransitive: 'FORWARD_TRANSITIVE',
  AlwaysCompatible: 'ALWAYS_COMPATIBLE',
  AutoUpdateDisabled: 'ALWAYS_INCOMPATIBLE',
};

/** These policies tune or describe Pulsar's own brokers, and change nothing that happens to a message. */
const WITHOUT_EFFECT = new Set([
  'bundles',
  'antiAffinityGroup',
  'latency_stats_sample_rate',
  'deduplicationSnapshotIntervalSeconds',
  'allowed_topic_property_keys_for_metrics',
  'properties',
]);

/** The values with which other policies ask for what Keyway does anyway. */
const INERT_VALUES = new Map<string, readonly unknown[]>([
  ['deleted', [false]],
  ['migrated', [false]],
  ['encryption_required', [false]],
  ['schema_validation_enforced', [false]],
  ['is_allow_auto_update_schema', [true]],
  ['subscription_auth_mode', ['None']],
  ['message_ttl_in_seconds', [0]],
  ['subscription_expiration_time_minutes', [0]],
  ['max_producers_per_topic', [0]],
  ['max_consumers_per_topic', [0]],
  ['max_consumers_per_subscription', [0]],
  ['max_subscriptions_per_topic', [0]],
  ['max_topics_per_namespace', [0]],
  // Go's client sends 0 when it is given nothing.
  ['offload_threshold', [-1, 0]],
  ['offload_threshold_in_seconds', [-1]],
]);

const clusters = z.array(z.literal(CLUSTER, `the only cluster is '${CLUSTER}'`)).nullish();

const KNOWN = {
  retention_policies: RETENTION.nullish(),
  deduplicationEnabled: z.boolean().nullish(),
  compaction_threshold: THRESHOLD.nullish(),
  schema_compatibility_strategy: STRATEGY.nullish(),
  schema_auto_update_compatibility_strategy: z.enum(Object.keys(OLDER_STRATEGIES)).nullish(),
  replication_clusters: clusters,
  allowed_clusters: clusters,
};

export const POLICIES = z
  .looseObject(KNOWN)
  .superRefine((policies, context) => {
    const refused = Object.keys(policies).filter(
      (name) => !Object.hasOwn(KNOWN, name) && !isInert(name, policies[name]),
    );
    if (refused.length > 0) context.addIssue(`Keyway does not support ${refused.join(', ')}`);
  })
  .transform((policies): TopicSettings => ({
    retention: policies.retention_policies ?? undefined,
    deduplication: policies.deduplicationEnabled ?? undefined,
    // Go's client sends 0 when it is given nothing.
    compactionThreshold: policies.compaction_threshold || undefined,
    compatibility:
      policies.schema_compatibility_strategy ??
      OLDER_STRATEGIES[policies.schema_auto_update_compatibility_strategy ?? ''],
  }));

function isInert(name: string, value: unknown): boolean {
  return WITHOUT_EFFECT.has(name) || isEmpty(value) || INERT_VALUES.get(name)?.includes(value) === true;
}

function isEmpty(value: unknown): boolean {
  return value === null || value === '' || (typeof value === 'object' && Object.values(value).every(isEmpty));
}
