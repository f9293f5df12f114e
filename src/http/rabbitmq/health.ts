import type { Context } from 'hono';
import { CUT_OFF } from '../../broker/cluster/availability.ts';
import { ClusterQuery } from '../../broker/cluster/cluster-query.ts';
import type { Cluster } from '../../broker/cluster/cluster.ts';
import { countJournals, isLow, lacksMajority, spareReplicas } from '../../broker/cluster/replication.ts';
import { within } from '../../support/async/within.ts';
import { wallTime } from '../../support/clock.ts';
import { counted } from '../../support/counted.ts';
import { onNamedNode } from '../owners.ts';
import { managed, watched } from '../vhost-scope.ts';
import type { ManagementApi } from './api.ts';
import { listenersOf, nearestConnectionLimit } from './nodes.ts';

/** The verdict is known before the other nodes answer, so a dead node must not hold it up. */
const ALARMS_TIMEOUT_MS = 1000;
const METADATA = '/health/checks/metadata-store/initialized';
const IN_MINORITY = 'most replicas of some streams are offline';
const DAYS_IN: Record<string, number> = { days: 1, weeks: 7, months: 30, years: 365 };

const PROTOCOL_ALIASES: Partial<Record<string, string>> = { amqp091: 'amqp', amqps: 'amqp/ssl' };

/** What a failed check of the alarms has beside its `reason`. */
export interface AlarmJson {
  /** Worded to follow "the node is". */
  readonly condition: string;
  /** Whether freeing memory, disk or space in NATS would end the alarm. */
  readonly needs_room: boolean;
  readonly alarms: readonly object[];
}

export function addHealthRoutes(api: ManagementApi): void {
  const { routes, broker } = api;
  const { cluster, alarms, clock, logDirectory } = broker;
  const ownAlarms = (): object[] => alarms.ownResources.map((resource) => ({ node: cluster.node, resource }));
  const askAlarms = new ClusterQuery<void, object[]>('alarms', ownAlarms).answerOn(broker);
  const blocked = (c: Context, alarm: AlarmJson): Response =>
    failed(c, `publishers are blocked: the node is ${alarm.condition}`, alarm);
  const needsRoom = (): boolean => {
    if (alarms.ownResources.length > 0) return true;
    const { space, blockedReason } = cluster.replication ?? {};
    return blockedReason === undefined ? findHalt() === undefined : space !== undefined && isLow(space);
  };
  // Any node's alarm blocks the publishers of all, so the other nodes are asked only to complete the list.
  const checkAlarms = async (c: Context): Promise<Response> => {
    alarms.review();
    if (alarms.reason === undefined) return passed(c);
    const alarm = { condition: alarms.reason, needs_room: needsRoom() };
    const all = findHalt() === undefined ? await within(clock, ALARMS_TIMEOUT_MS, askAlarms()) : undefined;
    return blocked(c, { ...alarm, alarms: all?.flat() ?? ownAlarms() });
  };
  const checkOwnAlarms = (c: Context): Response =>
    alarms.ownReason === undefined
      ? passed(c)
      : blocked(c, { condition: alarms.ownReason, needs_room: true, alarms: ownAlarms() });
  // A memory or disk alarm is not a halt: consumers must stay connected, since they are what clears it.
  const findHalt = (): string | undefined => {
    if (cluster.replication?.isHalted) return `the node is ${cluster.replication.blockedReason}`;
    return cluster.isCutOff ? `the node is ${cluster.replication?.blockedReason ?? CUT_OFF}` : undefined;
  };
  const findVhostsInMinority = (): Set<string> =>
    new Set(
      [...(cluster.replication?.journals ?? [])]
        .filter(([, replicas]) => lacksMajority(replicas))
        .flatMap(([journal]) => [...logDirectory.of(journal)].map(({ vhost }) => vhost.name)),
    );
  const findOutOfService = (): string | undefined =>
    findHalt() ??
    (cluster.nodes.some(({ name, isDrained }) => name === cluster.node && isDrained)
      ? 'the node is drained'
      : undefined);
  const findSuspension = (): string | undefined =>
    broker.areListenersSuspended ? "the node's listeners are suspended" : undefined;
  const findFull = (): string | undefined => {
    const { limit, connections } = nearestConnectionLimit(broker);
    return connections < limit ? undefined : 'node connection limit is reached';
  };
  routes
    .get('/health/checks/alarms', checkAlarms)
    .on('GET', ['/health/checks/local-alarms', '/healthchecks/node'], checkOwnAlarms)
    .get('/healthchecks/node/:node', onNamedNode, checkOwnAlarms)
    // A node opens its ports only once it has read the topology, and can keep the topology current unless it is halted.
    .on('GET', [METADATA, `${METADATA}/with-data`], (c) => verdict(c, findHalt()))
    .get('/health/checks/reached-target-cluster-size', (c) => {
      const [online, target] = [
        cluster.nodes.filter(({ isRunning }) => isRunning).length,
        cluster.nodes.length,
      ];
      const fault = `target cluster size not reached: ${online} of ${target} nodes are online`;
      return verdict(c, online < target ? fault : findHalt(), { online, target });
    })
    .get('/health/checks/virtual-hosts', (c) => {
      const halt = findHalt();
      const struck = findVhostsInMinority();
      if (halt === undefined && struck.size === 0) return passed(c);
      const names = watched.names(c).filter((name) => halt !== undefined || struck.has(name));
      return failed(c, halt ?? IN_MINORITY, { 'virtual-hosts': names });
    })
    .get('/health/checks/is-in-service', (c) => verdict(c, findOutOfService()))
    .get('/health/checks/ready-to-serve-clients', (c) =>
      verdict(c, findOutOfService() ?? findSuspension() ?? findFull()),
    )
    .get('/health/checks/node-is-quorum-critical', (c) => verdict(c, findHalt() ?? findCritical(cluster)))
    .get('/health/checks/below-node-connection-limit', (c) =>
      verdict(c, findFull(), nearestConnectionLimit(broker)),
    )
    .get('/health/checks/port-listener/:port{\\d+}', (c) => {
      const port = Number(c.req.param('port'));
      const ports = listenersOf(api).map((listener) => listener.port);
      return ports.includes(port)
        ? passed(c, { port })
        : failed(c, 'No active listener', { missing: port, ports });
    })
    .get('/health/checks/protocol-listener/:protocols', (c) => {
      const wanted = c.req.param('protocols').toLowerCase().split(',');
      const protocols = listenersOf(api).map((listener) => listener.protocol);
      const missing = wanted.filter(
        (name) => !protocols.includes(name) && !protocols.includes(PROTOCOL_ALIASES[name]!),
      );
      return missing.length === 0
        ? passed(c, { protocols: wanted })
        : failed(c, 'No active listener', { missing, protocols });
    })
    .get('/health/checks/certificate-expiration/:count{\\d+}/:unit{(?:days|weeks|months|years)}', (c) => {
      const horizon =
        wallTime(clock) + Number(c.req.param('count')) * DAYS_IN[c.req.param('unit')] * 86_400_000;
      const expired = broker.certificates
        .filter(({ expiresAt }) => expiresAt <= horizon)
        .map(({ setting, expiresAt }) => ({
          node: cluster.node,
          setting,
          certificate_expires_on: new Date(expiresAt),
        }));
      return expired.length === 0 ? passed(c) : failed(c, 'Certificates expiring', { expired });
    })
    // As in RabbitMQ 4, no message is sent. The check fails for whatever is known to stop the virtual host's publishers.
    .get('/aliveness-test/:vhost', (c) => {
      const { name } = managed.vhost(c);
      const fault = findHalt() ?? (findVhostsInMinority().has(name) ? IN_MINORITY : undefined);
      return fault === undefined || alarms.reason !== undefined ? checkAlarms(c) : failed(c, fault, {});
    });
}

/** A node is usually stopped together with the NATS server on its machine, so each journal needs a spare replica too. */
function findCritical({ node, nodes, replication }: Cluster): string | undefined {
  const others = nodes.filter(({ name, isRunning }) => isRunning && name !== node);
  if (nodes.length > 1 && 2 * others.length <= nodes.length)
    return `without this node, only ${others.length} of ${nodes.length} would be running`;
  const critical = countJournals(replication, (replicas) => spareReplicas(replicas) < 1);
  if (critical > 0)
    return `without one more NATS server, ${counted(critical, 'journal')} would have no majority`;
  const servers = replication?.servers ?? [];
  const behind = servers.find(({ isCurrent }) => isCurrent === false);
  if (behind !== undefined) return `NATS server '${behind.name}' has not caught up`;
  // JetStream itself needs most of all its servers, even those that hold no journal.
  const left = servers.filter(({ isRunning }) => isRunning).length - 1;
  return servers.length > 0 && 2 * left <= servers.length
    ? `without one more NATS server, only ${left} of ${servers.length} would be running`
    : undefined;
}

export function verdict(c: Context, fault: string | undefined, details: object = {}): Response {
  return fault === undefined ? passed(c, details) : failed(c, fault, details);
}

function passed(c: Context, details?: object): Response {
  return c.json({ status: 'ok', ...details });
}

function failed(c: Context, reason: string, details: object): Response {
  return c.json({ status: 'failed', reason, ...details }, 503);
}
