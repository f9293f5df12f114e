import type { Context } from 'hono';
import { z } from 'zod';
import { hasRole } from '../../broker/access/users.ts';
import { CLUSTER_NAME, clusterNameOf } from '../../broker/cluster/cluster-name.ts';
import { ClusterQuery } from '../../broker/cluster/cluster-query.ts';
import { addInto, type Counters } from '../../broker/statistics.ts';
import type { Json } from '../../message/field-table.ts';
import { VERSION } from '../../support/version.ts';
import { readBody } from '../body.ts';
import type { Env } from '../context.ts';
import { badRequest } from '../errors.ts';
import { shortTextShape } from '../fields.ts';
import { watched } from '../vhost-scope.ts';
import { administrator, type ManagementApi, saved, show } from './api.ts';
import { matchingConnections } from './connections.ts';
import { RABBITMQ_VERSION, SOFTWARE } from './identity.ts';
import { CLIENT_CHURN, depthFields, MESSAGE_COUNTERS, QUEUE_CHURN, withRates } from './lists/statistics.ts';
import { contextsOf, listenersOf } from './nodes.ts';

/** RabbitMQ's flags for features that clients ask about and that Keyway always has. */
const FEATURE_FLAGS = {
  quorum_queue: 'Queues of type quorum',
  stream_queue: 'Queues of type stream',
  user_limits: "Limits on a user's connections and channels",
  virtual_host_metadata: "A virtual host's description and tags",
};

export function addOverviewRoutes(api: ManagementApi): void {
  const { broker, routes } = api;
  const askClients = new ClusterQuery('clients', (_, user: string | undefined) =>
    countClients(api, user),
  ).answerOn(broker);
  routes
    .get('/overview', async (c) => show(c, await describeOverview(api, c, askClients)))
    .get('/version', (c) => c.json(RABBITMQ_VERSION))
    .get('/extensions', (c) => c.json([]))
    .get('/whoami', (c) => {
      const { name, tags, user } = c.var.principal;
      return show(c, { name, tags, is_internal_user: typeof user === 'string' });
    })
    .get('/cluster-name', (c) => show(c, { name: clusterNameOf(broker) }))
    .put('/cluster-name', administrator, async (c) => {
      const { name } = await readBody(c, z.object({ name: shortTextShape.min(1) }));
      broker.globalParameters.set(CLUSTER_NAME, name);
      return saved(c, false);
    })
    .get('/feature-flags', (c) => show(c, Object.entries(FEATURE_FLAGS).map(describeFlag)))
    .put('/feature-flags/:name/enable', administrator, (c) => {
      if (!Object.hasOwn(FEATURE_FLAGS, c.req.param('name'))) throw badRequest('unsupported');
      return saved(c, false);
    })
    .on('GET', ['/deprecated-features', '/deprecated-features/used'], administrator, (c) => c.json([]));
}

function describeFlag([name, desc]: [string, string]) {
  return {
    name,
    desc,
    doc_url: '',
    state: 'enabled',
    stability: 'required',
    require_level: 'hard',
    experiment_level: 'supported',
    callbacks: [],
    provided_by: 'keyway',
  };
}

/** RabbitMQ exports the tags of a cluster that has none as an empty list. */
function tagsOf(value: Json | undefined): object {
  return typeof value === 'object' && value !== null && !Array.isArray(value) ? value : {};
}

function sumOf(all: readonly Counters[]): Counters {
  const sum = {};
  for (const counters of all) addInto(sum, counters);
  return sum;
}

/** This node's part. With a user named, only that user's connections count. */
function countClients(api: ManagementApi, user: string | undefined) {
  const { broker } = api;
  const { connections } = broker;
  const { churn } = connections;
  const channels =
    user === undefined ? churn.channel_created - churn.channel_closed : connections.channelsOf(user);
  return {
    totals: { connections: matchingConnections(broker, { user }).length, channels },
    churn,
    rates: api.rates.of(broker),
    listeners: listenersOf(api),
  };
}

export type OverviewJson = Awaited<ReturnType<typeof describeOverview>>;

async function describeOverview(
  api: ManagementApi,
  c: Context<Env>,
  askClients: (user: string | undefined) => Promise<ReturnType<typeof countClients>[]>,
) {
  const { broker } = api;
  const vhosts = watched.vhosts(c);
  const isMonitor = hasRole(c.var.principal, 'monitoring');
  const [[{ depth, counters, rates, consumers, queuesDown }], nodes] = await Promise.all([
    api.survey([watched.names(c)]),
    askClients(isMonitor ? undefined : c.var.principal.id),
  ]);
  const totals = { queues: 0, exchanges: 0, consumers, connections: 0, channels: 0 };
  for (const { queues, exchanges } of vhosts)
    addInto(totals, { queues: queues.size, exchanges: exchanges.size });
  for (const node of nodes) addInto(totals, node.totals);
  const listeners = isMonitor
    ? nodes.flatMap((node) => node.listeners).sort((a, b) => a.node.localeCompare(b.node))
    : [];
  return {
    product_name: 'Keyway',
    product_version: VERSION,
    ...SOFTWARE,
    management_version: RABBITMQ_VERSION,
    cluster_name: clusterNameOf(broker),
    cluster_tags: tagsOf(broker.globalParameters.get('cluster_tags')),
    node: broker.cluster.node,
    node_tags: {},
    statistics_db_event_queue: 0,
    default_queue_type: broker.defaultQueueType ?? 'classic',
    disable_stats: false,
    enable_queue_totals: false,
    is_op_policy_updating_enabled: true,
    require_definition_json_extension: false,
    message_stats: withRates(MESSAGE_COUNTERS, counters, rates),
    churn_rates: withRates(
      [...(isMonitor ? CLIENT_CHURN : []), ...QUEUE_CHURN],
      { ...counters, ...(isMonitor && sumOf(nodes.map(({ churn }) => churn))) },
      isMonitor ? sumOf(nodes.map((node) => node.rates)) : rates,
    ),
    queue_totals: { ...depthFields(depth, rates), queues_down: queuesDown },
    object_totals: totals,
    listeners,
    contexts: contextsOf(listeners),
    replicated_by: broker.cluster.replication && 'nats',
  };
}
