import type { Context } from 'hono';
import { z } from 'zod';
import { hasRole } from '../../broker/access/users.ts';
import { CLUSTER_NAME, clusterNameOf } from '../../broker/cluster/cluster-name.ts';
import { ClusterQuery } from '../../broker/cluster/cluster-query.ts';
import { addInto, type Counters } from '../../broker/statistics.ts';
import { DELAYED_TYPE } from '../../broker/topology/exchange.ts';
import { VERSION } from '../../support/version.ts';
import { readBody } from '../body.ts';
import type { Env } from '../context.ts';
import { badRequest } from '../errors.ts';
import { shortTextShape } from '../fields.ts';
import { watched } from '../vhost-scope.ts';
import { administrator, type ManagementApi, saved, show } from './api.ts';
import { matchingConnections } from './connections.ts';
import { RABBITMQ_VERSION } from './identity.ts';
import { depthFields, MESSAGE_COUNTERS, withRates } from './lists/statistics.ts';
import { listenersOf } from './nodes.ts';

const EXCHANGE_TYPES = ['direct', 'fanout', 'headers', 'topic', 'x-consistent-hash', DELAYED_TYPE];
const CLIENT_CHURN = ['connection_created', 'connection_closed', 'channel_created', 'channel_closed'];
const QUEUE_CHURN = ['queue_declared', 'queue_created', 'queue_deleted'];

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
    .get('/whoami', (c) => show(c, { name: c.var.principal.name, tags: c.var.principal.tags }))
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
  return { name, desc, doc_url: '', state: 'enabled', stability: 'required', provided_by: 'keyway' };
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
  return {
    product_name: 'Keyway',
    product_version: VERSION,
    rabbitmq_version: RABBITMQ_VERSION,
    management_version: RABBITMQ_VERSION,
    erlang_version: '',
    erlang_full_version: `Node.js ${process.versions.node}`,
    cluster_name: clusterNameOf(broker),
    node: broker.cluster.node,
    rates_mode: 'basic',
    statistics_db_event_queue: 0,
    exchange_types: EXCHANGE_TYPES.map((name) => ({
      name,
      description: `${name} exchange`,
      enabled: true,
    })),
    message_stats: withRates(MESSAGE_COUNTERS, counters, rates),
    churn_rates: withRates(
      [...(isMonitor ? CLIENT_CHURN : []), ...QUEUE_CHURN],
      { ...counters, ...(isMonitor && sumOf(nodes.map(({ churn }) => churn))) },
      isMonitor ? sumOf(nodes.map((node) => node.rates)) : rates,
    ),
    queue_totals: { ...depthFields(depth, rates), queues_down: queuesDown },
    object_totals: totals,
    listeners: isMonitor
      ? nodes.flatMap(({ listeners }) => listeners).sort((a, b) => a.node.localeCompare(b.node))
      : [],
    contexts: [],
    replicated_by: broker.cluster.replication && 'nats',
  };
}
