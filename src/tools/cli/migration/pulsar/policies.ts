// Reads the origin's policies as the requests that set them on Keyway, whose admin routes are the same.
import { isEmpty, isFollowed, OLDER_STRATEGIES } from '../../../../protocols/pulsar/admin/policies.ts';
import { type Level, routesAt } from '../../../../protocols/pulsar/admin/policy-table.ts';
import { ApiError, type Item } from '../../client/api.ts';
import { pathOf, type PulsarAdmin } from './admin.ts';
import type { BrokerDefaults } from './broker-defaults.ts';
import type { Brokers } from './ledger.ts';

interface PolicyChange {
  readonly description: string;
  readonly method: string;
  readonly path: string;
  readonly body: unknown;
}

export interface Policies {
  readonly changes: PolicyChange[];
  readonly leftBehind: string[];
}

type Roles = Record<string, string[]>;

interface NamespaceDocument extends Item {
  readonly replication_clusters: string[];
  readonly schema_auto_update_compatibility_strategy?: string;
  readonly auth_policies?: {
    readonly namespace_auth: Roles;
    readonly destination_auth: Record<string, Roles>;
    readonly subscription_auth_roles: object;
  };
}

/** The routes of the policies that a topic can have only on Pulsar. No document lists a topic's policies. */
const ONLY_ON_PULSAR = [
  'maxMessageSize',
  'delayedDelivery',
  'inactiveTopicPolicies',
  'subscriptionTypesEnabled',
  'replication',
  'entryFilters',
  'subscribeRate',
];

/** On Pulsar a granted role makes topics on first use. On Keyway that takes the `configure` right, or this policy. */
const ROLES_MAKE_TOPICS = { allowAutoTopicCreation: true, topicType: 'non-partitioned' };

/** `topics` are those that Keyway will have. */
export async function readNamespacePolicies(
  { origin, api }: Brokers,
  namespace: string,
  defaults: BrokerDefaults,
  topics: ReadonlySet<string>,
): Promise<Policies> {
  const path = `/namespaces/${namespace}`;
  const document = await origin.get<NamespaceDocument>(path);
  const {
    namespace_auth = {},
    destination_auth = {},
    subscription_auth_roles,
  } = document.auth_policies ?? {};
  const olderStrategy = OLDER_STRATEGIES[document.schema_auto_update_compatibility_strategy ?? ''];
  const { changes, leftBehind } = await readPolicies(origin, 'namespace', namespace, path, {
    ...defaults,
    compatibility: olderStrategy ?? defaults.compatibility,
    autoCreatesTopics:
      defaults.autoCreatesTopics ?? (isEmpty(namespace_auth) ? undefined : ROLES_MAKE_TOPICS),
  });
  const missing = Object.keys(document).filter((field) => !isFollowed(field, document[field]));
  if (document.replication_clusters.length > 1) missing.push('replication_clusters');
  if (!isEmpty(subscription_auth_roles)) missing.push('subscription_auth_roles');
  leftBehind.push(...missing.map((field) => `${field} of ${namespace}`));

  const onTopics = Object.entries(destination_auth).filter(([topic]) => topics.has(topic));
  for (const [subject, roles] of [[namespace, namespace_auth] as const, ...onTopics]) {
    for (const [role, actions] of Object.entries(roles)) {
      const description = `the grant of ${actions.join(' and ')} on ${subject} to '${role}'`;
      const route = `${subject === namespace ? path : pathOf(subject)}/permissions/${encodeURIComponent(role)}`;
      // A grant replaces rights, and the migration needs all of its user's.
      if (role === api.endpoint.user) leftBehind.push(`${description}, who runs this command`);
      else changes.push({ description, method: 'POST', path: route, body: actions });
    }
  }
  return { changes, leftBehind };
}

export async function readTopicPolicies(origin: PulsarAdmin, topic: string): Promise<Policies> {
  const policies = await readPolicies(origin, 'topic', topic, pathOf(topic), {});
  for (const route of ONLY_ON_PULSAR)
    if (!isEmpty(await readValue(origin, `${pathOf(topic)}/${route}`)))
      policies.leftBehind.push(`${route} of ${topic}`);
  return policies;
}

async function readPolicies(
  origin: PulsarAdmin,
  level: Level,
  subject: string,
  base: string,
  defaults: BrokerDefaults,
): Promise<Policies> {
  const found: Policies = { changes: [], leftBehind: [] };
  for (const { method, path: name, policies } of routesAt(level)) {
    const answer = await readValue(origin, `${base}/${name}${policies[0].quotaType ? 'Map' : ''}`);
    for (const { key, quotaType, unset, isInQuery, body: shape } of policies) {
      const own = quotaType ? (answer as Item | undefined)?.[quotaType] : answer;
      const value = own === undefined || own === unset ? defaults[key] : own;
      if (value === undefined) continue;
      const description = `${name} of ${subject}: ${JSON.stringify(value)}`;
      const fault = shape.safeParse(value).error?.issues[0].message;
      const query = quotaType
        ? `?backlogQuotaType=${quotaType}`
        : isInQuery && level === 'topic'
          ? `?${name}=${Number(value)}`
          : '';
      if (fault !== undefined) found.leftBehind.push(`${description}: ${fault}`);
      else found.changes.push({ description, method, path: `${base}/${name}${query}`, body: value });
    }
  }
  return found;
}

/** A Pulsar answers 404 for a policy that is newer than itself, and 405 while topics' policies are switched off. */
function readValue(origin: PulsarAdmin, path: string): Promise<unknown> {
  return origin.get(path).catch((error: unknown) => {
    if (error instanceof ApiError && [404, 405, 501].includes(error.status)) return undefined;
    throw error;
  });
}
