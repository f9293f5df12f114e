import { availableParallelism } from 'node:os';
import type { Broker } from '../../broker/broker.ts';
import { CUT_OFF } from '../../broker/cluster/availability.ts';
import { ClusterQuery } from '../../broker/cluster/cluster-query.ts';
import type { NodeList, NodeStatus } from '../../broker/cluster/nodes.ts';
import { isSuspendable } from '../../broker/listeners.ts';
import { admission } from '../../protocols/shared/admission.ts';
import { within } from '../../support/async/within.ts';
import { RefusedError } from '../../support/errors.ts';
import { readRunQueue } from '../../support/run-queue.ts';
import type { HttpContext } from '../context.ts';
import { readDescriptors } from '../descriptors.ts';
import { outsideEdit } from '../edits.ts';
import { found } from '../errors.ts';
import { onNamedNode } from '../owners.ts';
import { administrator, type ManagementApi, monitoring, saved, show } from './api.ts';
import { SOFTWARE } from './identity.ts';
import { CLIENT_CHURN, QUEUE_CHURN, withRates } from './lists/statistics.ts';
import { describeMemory, describeShares } from './memory.ts';

/** Longer than the others take to give up a node that has gone silent. */
const NODES_TIMEOUT_MS = 10_000;

export interface ListenerJson {
  readonly node: string;
  readonly protocol: string;
  readonly ip_address: string;
  readonly port: number;
  readonly tls: boolean;
}

function protocolOf(door: string, isSecure: boolean): string {
  const overHttp = { http: '', metrics: '/prometheus', webMqtt: '/web-mqtt', webStomp: '/web-stomp' }[door];
  if (overHttp === undefined) return isSecure ? `${door}/ssl` : door;
  return (isSecure ? 'https' : 'http') + overHttp;
}

/** The ports that are open now. */
export function listenersOf({ broker }: HttpContext): ListenerJson[] {
  return broker.listeners
    .filter(({ door }) => !(broker.areListenersSuspended && isSuspendable(door)))
    .map(({ door, isSecure, host, port }) => ({
      node: broker.cluster.node,
      protocol: protocolOf(door, isSecure),
      ip_address: host,
      port,
      tls: isSecure,
    }));
}

/** RabbitMQ's name for what its HTTP ports serve. */
export function contextsOf(listeners: readonly ListenerJson[]): object[] {
  return listeners
    .filter(({ protocol }) => protocol.startsWith('http'))
    .map(({ node, protocol, ip_address: ip, port }) => ({
      node,
      description: 'Keyway',
      path: '/',
      protocol,
      ip,
      port: String(port),
    }));
}

/** Of the process's limit and the busiest port's limit, the one that would refuse a client first. */
export function nearestConnectionLimit(broker: Broker): { limit: number; connections: number } {
  const counts = new Map<string, number>();
  for (const { protocol, transport } of broker.connections.all) {
    const listener = `${protocol.title} ${transport.isSecure}`;
    counts.set(listener, (counts.get(listener) ?? 0) + 1);
  }
  const port = { limit: broker.capacity.connectionsPerPort, connections: Math.max(0, ...counts.values()) };
  const { limit, established: connections } = admission;
  return limit - connections < port.limit - port.connections ? { limit, connections } : port;
}

type NodeFigures = Awaited<ReturnType<typeof describeOwn>>;

/** A node that is not running has no figures. */
export type NodeJson = ReturnType<typeof describeMember> & Partial<NodeFigures>;

export function addNodeRoutes(api: ManagementApi): void {
  const { routes, broker } = api;
  const ask = new ClusterQuery<void, [string, NodeFigures]>('node', async () => [
    broker.cluster.node,
    await describeOwn(api),
  ]).answerOn(broker);
  const describeAll = async (): Promise<NodeJson[]> => {
    const answers = await within(broker.clock, NODES_TIMEOUT_MS, ask());
    if (answers === undefined)
      throw new RefusedError('unavailable', `this node is ${CUT_OFF}, or another does not answer`);
    const figures = new Map(answers);
    return broker.cluster.nodes.map((node) => ({
      ...describeMember(node, broker.cluster),
      ...figures.get(node.name),
    }));
  };
  routes
    .get('/nodes', monitoring, async (c) => show(c, await describeAll()))
    .get('/nodes/:name', monitoring, async (c) =>
      show(c, found((await describeAll()).find(({ name }) => name === c.req.param('name')))),
    )
    .get('/nodes/:node/memory', monitoring, onNamedNode, (c) => show(c, { memory: describeMemory() }))
    .get('/nodes/:node/memory/relative', monitoring, onNamedNode, (c) =>
      show(c, { memory: describeShares() }),
    )
    // Journals are spread evenly whenever the nodes change, so there is never anything left to move.
    .post('/rebalance/queues', administrator, outsideEdit, (c) => saved(c, false));
}

function describeMember({ name, isRunning, isDrained, featureLevel }: NodeStatus, cluster: NodeList) {
  return {
    name,
    type: 'disc',
    running: isRunning,
    being_drained: isDrained,
    feature_level: featureLevel,
    cluster_feature_level: cluster.featureLevel,
  };
}

async function describeOwn(context: HttpContext) {
  const { broker, rates, live } = context;
  const { alarms, clock, storage, capacity } = broker;
  const descriptors = await readDescriptors();
  const diskFree = await storage.freeBytes().catch(() => undefined);
  const memory = describeMemory();
  const mostConnections = Math.min(admission.limit, capacity.connectionsPerPort * broker.listeners.length);
  const nearest = nearestConnectionLimit(broker);
  return {
    ...SOFTWARE,
    partitions: [],
    uptime: Math.floor(clock.now() - broker.startedAt),
    os_pid: String(process.pid),
    processors: availableParallelism(),
    memory,
    mem_used: memory.total.rss,
    mem_calculation_strategy: memory.strategy,
    mem_limit: Math.floor(live.current.memoryLimit),
    mem_alarm: alarms.isMemoryLow,
    // An in-memory broker has no disk.
    disk_free: Number.isFinite(diskFree) ? diskFree : undefined,
    disk_free_limit: live.current.diskFreeLimit,
    disk_free_alarm: alarms.ownResources.includes('disk'),
    fd_used: descriptors?.open,
    fd_total: descriptors?.limit,
    sockets_used: admission.established,
    sockets_total: mostConnections,
    run_queue: readRunQueue(),
    // rabbitmqadmin 2 needs `proc_total`. Monitors alert on the ratio of the two, which is 1 when clients are refused.
    proc_used: nearest.connections,
    proc_total: nearest.limit,
    ...withRates([...CLIENT_CHURN, ...QUEUE_CHURN], broker.counters(), rates.of(broker)),
    listeners_suspended: broker.areListenersSuspended,
    db_dir: context.dataDir,
    log_files: ['<stdout>'],
    log_level: live.current.logLevel,
    contexts: contextsOf(listenersOf(context)),
    enabled_plugins: [],
  };
}
