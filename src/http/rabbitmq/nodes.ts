import { availableParallelism } from 'node:os';
import { CUT_OFF } from '../../broker/cluster/availability.ts';
import { ClusterQuery } from '../../broker/cluster/cluster-query.ts';
import type { NodeList, NodeStatus } from '../../broker/cluster/nodes.ts';
import { within } from '../../support/async/within.ts';
import { RefusedError } from '../../support/errors.ts';
import type { HttpContext } from '../context.ts';
import { readDescriptors } from '../descriptors.ts';
import { found } from '../errors.ts';
import { type ManagementApi, monitoring, show } from './api.ts';

/** Longer than the others take to give up a node that has gone silent. */
const NODES_TIMEOUT_MS = 10_000;

export interface ListenerJson {
  readonly node: string;
  readonly protocol: string;
  readonly ip_address: string;
  readonly port: number;
}

function protocolOf(door: string, isSecure: boolean): string {
  const overHttp = { http: '', metrics: '/prometheus', webMqtt: '/web-mqtt', webStomp: '/web-stomp' }[door];
  if (overHttp === undefined) return isSecure ? `${door}/ssl` : door;
  return (isSecure ? 'https' : 'http') + overHttp;
}

export function listenersOf({ broker }: HttpContext): ListenerJson[] {
  return broker.listeners.map(({ door, isSecure, host, port }) => ({
    node: broker.cluster.node,
    protocol: protocolOf(door, isSecure),
    ip_address: host,
    port,
  }));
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
    );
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

async function describeOwn({ broker, memoryLimit, diskFreeLimit }: HttpContext) {
  const { alarms, clock, storage } = broker;
  const descriptors = await readDescriptors();
  const diskFree = await storage.freeBytes().catch(() => undefined);
  return {
    partitions: [],
    uptime: Math.floor(clock.now() - broker.startedAt),
    os_pid: String(process.pid),
    processors: availableParallelism(),
    mem_used: process.memoryUsage.rss(),
    mem_limit: Math.floor(memoryLimit),
    mem_alarm: alarms.isMemoryLow,
    // An in-memory broker has no disk.
    disk_free: Number.isFinite(diskFree) ? diskFree : undefined,
    disk_free_limit: diskFreeLimit,
    disk_free_alarm: alarms.ownResources.includes('disk'),
    fd_used: descriptors?.open,
    fd_total: descriptors?.limit,
    rates_mode: 'basic',
    // These describe Erlang's runtime. rabbitmqadmin 2 cannot parse a node without them.
    run_queue: 0,
    proc_total: 0,
    enabled_plugins: [],
  };
}
