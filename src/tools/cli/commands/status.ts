import { setTimeout as sleep } from 'node:timers/promises';
import type { NatsJson, NodeJson, OverviewJson } from '../../../http/answers.ts';
import { type ApiClient, ApiError, ConnectionError, type Item } from '../client/api.ts';
import type { ClientCommand } from '../client/command.ts';
import { withProgress } from '../client/progress.ts';

const RETRY_MS = 200;
const UNAVAILABLE_STATUSES = [502, 503, 504];

export const STATUS_COMMANDS: ClientCommand[] = [
  {
    usage: 'status',
    summary: "the node's version, listeners, resources, alarms and totals",
    async run({ api, out }) {
      const overview = await api.get<OverviewJson>('/overview');
      const node = (await api.get<NodeJson[]>('/nodes')).find(({ name }) => name === overview.node)!;
      await out.record({
        node: node.name,
        product_name: overview.product_name,
        product_version: overview.product_version,
        pid: Number(node.os_pid),
        uptime_seconds: Math.floor(node.uptime! / 1000),
        listeners: overview.listeners
          .filter((each) => each.node === node.name)
          .map(({ protocol, port }) => `${protocol}:${port}`),
        listeners_suspended: node.listeners_suspended,
        log_level: node.log_level,
        alarms: alarmsOf(node),
        memory_used_bytes: node.mem_used,
        memory_limit_bytes: node.mem_limit,
        disk_free_bytes: node.disk_free,
        disk_free_limit_bytes: node.disk_free_limit,
        ...overview.object_totals,
        messages: overview.queue_totals.messages,
      });
    },
  },
  {
    usage: 'cluster_status',
    summary: "the cluster's name, nodes, NATS servers and alarms",
    async run({ api, out }) {
      const { name: cluster_name } = await api.get('/cluster-name');
      const nats = await api.find<NatsJson>('/keyway/nats');
      const nodes = await api.get<NodeJson[]>('/nodes').catch(async (error: unknown) => {
        // A node that is cut off cannot list the nodes, but its view of NATS may show why.
        if (nats) await out.record({ cluster_name, ...describeNats(nats) });
        throw error;
      });
      await out.record({
        cluster_name,
        disk_nodes: nodes.map(({ name }) => name),
        running_nodes: nodes.filter(({ running }) => running).map(({ name }) => name),
        drained_nodes: nodes.filter(({ being_drained }) => being_drained).map(({ name }) => name),
        ...describeLevel(nodes),
        alarms: [
          ...nodes.flatMap((node) => alarmsOf(node).map((alarm) => `${alarm} on ${node.name}`)),
          ...(nats?.blockedReason ? [nats.blockedReason] : []),
        ],
        ...(nats && describeNats(nats)),
      });
    },
  },
  {
    usage: 'ping',
    summary: 'succeed if the broker answers and accepts the login',
    async run({ api }) {
      await api.get('/whoami');
      return 'Ping succeeded';
    },
  },
  {
    usage: 'await_startup',
    summary: 'wait until the broker answers, for at most --timeout',
    async run({ api, out }) {
      await withProgress(out, { label: 'Waiting for the broker' }, () => insistOn(api, '/whoami'));
      return 'The broker is running.';
    },
  },
  {
    usage: 'await_online_quorum_plus_one',
    summary: "wait until the cluster can spare this node's machine, for at most --timeout",
    async run({ api, out }) {
      const check = '/health/checks/node-is-quorum-critical';
      await withProgress(out, { label: 'Waiting for nodes and replicas' }, () => insistOn(api, check));
      return 'The node and its NATS server can be stopped.';
    },
  },
];

/** A broker on its own has no feature level. */
function describeLevel(nodes: readonly NodeJson[]): Item {
  const level = nodes.at(0)?.cluster_feature_level;
  if (level === undefined) return {};
  const highest = Math.max(...nodes.map(({ feature_level }) => feature_level!));
  const behind = nodes.filter(({ feature_level }) => feature_level! < highest);
  return { feature_level: level, nodes_to_upgrade: behind.map(({ name }) => name) };
}

function describeNats({ servers, journals, space }: NatsJson): Item {
  return {
    nats_servers: servers.map(({ name }) => name),
    running_nats_servers: servers.filter(({ isRunning }) => isRunning).map(({ name }) => name),
    unverified_nats_servers: servers.filter(({ fault }) => fault).map(({ name }) => name),
    lagging_nats_servers: servers.filter(({ isCurrent }) => isCurrent === false).map(({ name }) => name),
    journals_lacking_replica: journals.lackingReplica,
    journals_lacking_majority: journals.lackingMajority,
    nats_free_bytes: space?.freeBytes,
    nats_free_limit_bytes: space?.reserveBytes,
  };
}

function alarmsOf(node: NodeJson): string[] {
  return [...(node.mem_alarm ? ['memory'] : []), ...(node.disk_free_alarm ? ['disk'] : [])];
}

/** Asks again while the broker is unavailable, and fails with the last answer once the timeout has passed. */
async function insistOn(api: ApiClient, path: string): Promise<unknown> {
  const deadline = performance.now() + api.endpoint.timeoutSeconds * 1000;
  for (; ; await sleep(RETRY_MS)) {
    try {
      return await api.get(path);
    } catch (error) {
      if (!isUnavailable(error) || performance.now() > deadline) throw error;
    }
  }
}

function isUnavailable(error: unknown): boolean {
  return error instanceof ApiError
    ? UNAVAILABLE_STATUSES.includes(error.status)
    : error instanceof ConnectionError;
}
