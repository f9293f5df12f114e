// A namespace's policies as one document. Admin clients send all of Pulsar's policies, most of them unset.
import { z } from 'zod';
import type { Permission } from '../../../broker/access/permissions.ts';
import type { Compatibility } from '../../../broker/topics/schemas.ts';
import type { TopicSettings } from '../../../broker/topics/settings.ts';
import { TopicName } from '../../../broker/topics/topic-name.ts';
import { preconditionFailed } from '../../../support/errors.ts';
import { checked } from './bodies.ts';
import { CLUSTER } from './cluster.ts';
import { ACTIONS, type Grants, NO_PERMISSION, permissionAfter } from './grants.ts';
import { POLICY_TABLE, valueOf } from './policy-table.ts';

/** The names in Pulsar's older policy, which applies where the newer policy is unset. */
export const OLDER_STRATEGIES: Record<string, Compatibility | undefined> = {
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
  ['subscription_auth_mode', ['None']],
  ['max_topics_per_namespace', [0]],
]);

const clusters = z.array(z.literal(CLUSTER, `the only cluster is '${CLUSTER}'`)).nullish();

const roles = z.record(z.string(), ACTIONS);

/** The fields that the table of policies lacks. */
const OTHERS = {
  schema_auto_update_compatibility_strategy: z.enum(Object.keys(OLDER_STRATEGIES)).nullish(),
  replication_clusters: clusters,
  allowed_clusters: clusters,
  auth_policies: z
    .strictObject({
      namespace_auth: roles.nullish(),
      destination_auth: z.record(z.string(), roles).nullish(),
      subscription_auth_roles: z
        .custom(isEmpty, 'Keyway does not support grants on subscriptions')
        .optional(),
    })
    .nullish(),
  /** The older name of `topicDispatchRate`. */
  clusterDispatchRate: z.unknown().optional(),
};

export const POLICIES = z.looseObject(OTHERS).nullish();

interface Grant {
  readonly stream: string | undefined;
  readonly role: string;
  readonly actions: Grants[string];
}

export function describePolicies(settings: TopicSettings): object {
  const document: Record<string, unknown> = { replication_clusters: [CLUSTER] };
  for (const row of POLICY_TABLE) {
    const [[name, part], value] = [row.field, valueOf(row, settings) ?? row.unset];
    document[name] = part === undefined ? value : { ...(document[name] as object), [part]: value };
  }
  return { ...document, clusterDispatchRate: document.topicDispatchRate };
}

/** Throws for a document that a new virtual host could not follow whole. */
export function readPolicies(
  body: z.infer<typeof POLICIES>,
  vhost: string,
): { settings: TopicSettings; grants: Grant[] } {
  const document = { ...body };
  if (isEmpty(document.topicDispatchRate)) document.topicDispatchRate = document.clusterDispatchRate;
  // Go's client sends 0 when it is given nothing.
  document.compaction_threshold ||= undefined;
  document.offload_threshold ||= undefined;
  const refused = Object.entries(document).flatMap(([name, value]) => unknownFieldsIn(name, value));
  if (refused.length > 0) throw preconditionFailed(`Keyway does not support ${refused.join(', ')}`);
  const settings: Record<string, unknown> = {};
  for (const { key, field, body: shape, unset } of POLICY_TABLE) {
    const value = field.reduce<unknown>(
      (parent, name) => (parent as Record<string, unknown> | null)?.[name],
      document,
    );
    if (!isEmpty(value) && value !== unset) settings[key] = checked(shape, value, field.join('.'));
  }
  const older = OLDER_STRATEGIES[document.schema_auto_update_compatibility_strategy ?? ''];
  if (older !== undefined) settings.compatibility ??= older;
  return { settings, grants: readGrants(document.auth_policies, vhost) };
}

function readGrants(auth: z.infer<typeof OTHERS.auth_policies>, vhost: string): Grant[] {
  const onTopics = Object.entries(auth?.destination_auth ?? {}).map(([topic, each]) => {
    const name = TopicName.parse(topic);
    if (name.vhost !== vhost) throw preconditionFailed(`destination_auth: ${topic} is in another namespace`);
    return [name.stream, each] as const;
  });
  const grants = [[undefined, auth?.namespace_auth ?? {}] as const, ...onTopics].flatMap(([stream, each]) =>
    Object.entries(each).map(([role, actions]) => ({ stream, role, actions })),
  );
  const trial = new Map<string, Permission>();
  for (const { stream, role, actions } of grants)
    trial.set(role, permissionAfter(trial.get(role) ?? NO_PERMISSION, stream, role, actions));
  return grants;
}

/** Whether Keyway has the policy in a field of the document, or does what the value asks anyway. */
export function isFollowed(name: string, value: unknown): boolean {
  return !unknownFieldsIn(name, value).includes(name);
}

/** A rate is given for each cluster, and a quota for each type. */
function unknownFieldsIn(name: string, value: unknown): string[] {
  if (Object.hasOwn(OTHERS, name) || isInert(name, value)) return [];
  const parts = POLICY_TABLE.filter(({ field }) => field[0] === name).map(({ field }) => field[1]);
  if (parts.length === 0) return [name];
  if (parts.includes(undefined)) return [];
  if (typeof value !== 'object') return [name];
  return Object.keys(value!).flatMap((part) => (parts.includes(part) ? [] : `${name}.${part}`));
}

function isInert(name: string, value: unknown): boolean {
  return WITHOUT_EFFECT.has(name) || isEmpty(value) || INERT_VALUES.get(name)?.includes(value) === true;
}

export function isEmpty(value: unknown): boolean {
  return (value ?? '') === '' || (typeof value === 'object' && Object.values(value!).every(isEmpty));
}
