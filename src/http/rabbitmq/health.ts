import { TLSSocket } from 'node:tls';
import type { Context } from 'hono';
import { wallTime } from '../../support/clock.ts';
import { MOST_CONNECTIONS } from '../../wire/listener.ts';
import type { Api } from './api.ts';
import { NODE } from './identity.ts';
import { listenersOf } from './nodes.ts';

/** One node that answers at all passes these. */
const ALWAYS_PASSED = ['virtual-hosts', 'node-is-quorum-critical', 'is-in-service', 'ready-to-serve-clients'];

const DAYS_IN: Record<string, number> = { days: 1, weeks: 7, months: 30, years: 365 };

const PROTOCOL_ALIASES: Partial<Record<string, string>> = { amqp091: 'amqp', amqps: 'amqp/ssl' };

export function addHealthRoutes({ routes, broker, context, managed }: Api): void {
  const checkAlarms = (c: Context): Response => {
    const { reason } = broker.alarms;
    if (reason === undefined) return passed(c);
    const resource = reason === 'low on disk' ? 'disk' : 'memory';
    return failed(c, `publishers are blocked: the node is ${reason}`, { alarms: [{ node: NODE, resource }] });
  };
  routes
    .on('GET', ['/health/checks/alarms', '/health/checks/local-alarms', '/healthchecks/node'], checkAlarms)
    .on(
      'GET',
      ALWAYS_PASSED.map((check) => `/health/checks/${check}`),
      (c) => passed(c),
    )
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
        wallTime(broker.clock) + Number(c.req.param('count')) * DAYS_IN[c.req.param('unit')] * 86_400_000;
      if (expiry === undefined || Date.parse(expiry) > horizon) return passed(c);
      return failed(c, 'Certificates expiring', {
        expired: [{ node: NODE, certificate_expires_on: new Date(expiry) }],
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
