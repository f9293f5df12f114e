import { TLSSocket } from 'node:tls';
import type { Context } from 'hono';
import { CUT_OFF } from '../../broker/cluster.ts';
import { Question } from '../../broker/question.ts';
import { wallTime } from '../../support/clock.ts';
import { within } from '../../support/within.ts';
import { MOST_CONNECTIONS } from '../../wire/listener.ts';
import type { Api } from './api.ts';
import { listenersOf, NODES_TIMEOUT_MS } from './nodes.ts';

const DAYS_IN: Record<string, number> = { days: 1, weeks: 7, months: 30, years: 365 };

const PROTOCOL_ALIASES: Partial<Record<string, string>> = { amqp091: 'amqp', amqps: 'amqp/ssl' };

export function addHealthRoutes({ routes, broker, context, managed }: Api): void {
  const { cluster, alarms, clock } = broker;
  const ownAlarms = (): object[] =>
    alarms.ownReason === undefined
      ? []
      : [{ node: cluster.node, resource: alarms.ownReason === 'low on disk' ? 'disk' : 'memory' }];
  const askAlarms = new Question<void, object[]>('alarms', ownAlarms).answerOn(broker);
  const blocked = (c: Context, reason: string, all: object[]): Response =>
    failed(c, `publishers are blocked: the node is ${reason}`, { alarms: all });
  // Any node's alarm blocks the publishers of all, so the others need be asked only which ones have one.
  const checkAlarms = async (c: Context): Promise<Response> => {
    const { reason } = alarms;
    if (reason === undefined) return passed(c);
    const all = cluster.obstacle === CUT_OFF ? undefined : await within(clock, NODES_TIMEOUT_MS, askAlarms());
    return blocked(c, reason, all?.flat() ?? ownAlarms());
  };
  routes
    .get('/health/checks/alarms', checkAlarms)
    .on('GET', ['/health/checks/local-alarms', '/healthchecks/node'], (c) =>
      alarms.ownReason === undefined ? passed(c) : blocked(c, alarms.ownReason, ownAlarms()),
    )
    .get('/health/checks/virtual-hosts', (c) => passed(c))
    .on('GET', ['/health/checks/is-in-service', '/health/checks/ready-to-serve-clients'], (c) => {
      if (cluster.obstacle === CUT_OFF) return failed(c, `the node is ${CUT_OFF}`, {});
      const { isDrained } = cluster.nodes.find(({ name }) => name === cluster.node)!;
      return isDrained ? failed(c, 'the node is drained', {}) : passed(c);
    })
    .get('/health/checks/node-is-quorum-critical', (c) => {
      const { nodes } = cluster;
      const others = nodes.filter(({ name, isRunning }) => isRunning && name !== cluster.node);
      return nodes.length === 1 || 2 * others.length > nodes.length
        ? passed(c)
        : failed(c, `without this node, only ${others.length} of ${nodes.length} would be running`, {});
    })
    .get('/health/checks/below-node-connection-limit', (c) => {
      const counts = new Map<string, number>();
      for (const { protocol } of broker.connections.all)
        counts.set(protocol, (counts.get(protocol) ?? 0) + 1);
      const details = { limit: MOST_CONNECTIONS, connections: Math.max(0, ...counts.values()) };
      return details.connections < details.limit
        ? passed(c, details)
        : failed(c, 'node connection limit is reached', details);
    })
    .get('/health/checks/port-listener/:port{\\d+}', (c) => {
      const port = Number(c.req.param('port'));
      const ports = listenersOf(context).map((listener) => listener.port);
      return ports.includes(port)
        ? passed(c, { port })
        : failed(c, 'No active listener', { missing: port, ports });
    })
    .get('/health/checks/protocol-listener/:protocols', (c) => {
      const wanted = c.req.param('protocols').toLowerCase().split(',');
      const protocols = listenersOf(context).map((listener) => listener.protocol);
      const missing = wanted.filter(
        (name) => !protocols.includes(name) && !protocols.includes(PROTOCOL_ALIASES[name]!),
      );
      return missing.length === 0
        ? passed(c, { protocols: wanted })
        : failed(c, 'No active listener', { missing, protocols });
    })
    .get('/health/checks/certificate-expiration/:count{\\d+}/:unit{(?:days|weeks|months|years)}', (c) => {
      // Every port has the certificate that this one has.
      const { socket } = c.env.incoming;
      const expiry = socket instanceof TLSSocket ? socket.getX509Certificate()?.validTo : undefined;
      const horizon =
        wallTime(clock) + Number(c.req.param('count')) * DAYS_IN[c.req.param('unit')] * 86_400_000;
      if (expiry === undefined || Date.parse(expiry) > horizon) return passed(c);
      return failed(c, 'Certificates expiring', {
        expired: [{ node: cluster.node, certificate_expires_on: new Date(expiry) }],
      });
    })
    .get('/aliveness-test/:vhost', (c) => {
      managed.vhost(c);
      return checkAlarms(c);
    });
}

function passed(c: Context, details?: object): Response {
  return c.json({ status: 'ok', ...details });
}

function failed(c: Context, reason: string, details: object): Response {
  return c.json({ status: 'failed', reason, ...details }, 503);
}
