import { type Context, Hono } from 'hono';
import { listenersIn } from '../../../broker/cluster/nodes.ts';
import { findListener, type ListenerInfo } from '../../../broker/listeners.ts';
import type { Env, HttpContext } from '../../../http/context.ts';
import { RefusedError } from '../../../support/errors.ts';
import { hostOf } from '../../../support/url-host.ts';
import { VERSION } from '../../../support/version.ts';
import { authorityOf } from '../../shared/addresses.ts';
import { ownListeners } from '../../shared/discovery.ts';
import { findOtherNode, isCoordinator, pulsarListener, urlOf } from '../topics/lookup.ts';
import { type Scope, TOPIC_PATH } from './scope.ts';

/** What Pulsar calls a cluster of one broker, and what set-up scripts expect. */
export const CLUSTER = 'standalone';
/** Pulsar's routes that have the form of `brokers/CLUSTER`, and that Keyway lacks. */
const NOT_CLUSTERS = new Set([
  'leaderBroker',
  'configuration',
  'internal-configuration',
  'backlog-quota-check',
]);

/** Where the nodes are, and whether this node is healthy. */
export function clusterRoutes(scope: Scope, { advertisedHost }: HttpContext): Hono<Env> {
  const { broker } = scope;
  const own = (c: Context<Env>): ListenerInfo[] =>
    ownListeners(broker, advertisedHost, hostOf(new URL(c.req.url)), 'http');
  const checkCluster = (c: Context<Env>): void => {
    if ((c.req.param('cluster') ?? CLUSTER) !== CLUSTER)
      throw new RefusedError('not-found', `the only cluster is '${CLUSTER}'`);
  };
  return new Hono<Env>()
    .get(`/lookup/v2/topic/${TOPIC_PATH}`, async (c) => {
      if (!scope.isYetToBeMade(c) && !isCoordinator(scope.name(c))) scope.discover(c);
      const listeners = (await findOtherNode(broker, scope.name(c))) ?? own(c);
      const [http, https] = [false, true].map((isSecure) => findListener(listeners, 'http', isSecure));
      // Clients choose a field by whether they use TLS, and some insist on both fields.
      return c.json({
        brokerUrl: trueUrlOf(pulsarListener(listeners, false)),
        brokerUrlTls: urlOf('pulsar+ssl', pulsarListener(listeners, true)),
        httpUrl: trueUrlOf(http),
        httpUrlTls: https && urlOf('https', https),
      });
    })
    .on('GET', ['/admin/v2/brokers/health', '/admin/v2/brokers/ready'], (c) => {
      const { reason } = broker.alarms;
      if (reason !== undefined) throw new RefusedError('unavailable', `the broker is ${reason}`);
      return c.text('ok');
    })
    .get('/admin/v2/brokers/version', (c) => c.text(VERSION))
    .on('GET', ['/admin/v2/brokers', '/admin/v2/brokers/:cluster'], async (c, next) => {
      if (NOT_CLUSTERS.has(c.req.param('cluster') ?? CLUSTER)) return next();
      checkCluster(c);
      const { node, nodes } = broker.cluster;
      const all = nodes.flatMap(({ name, addresses }) => {
        const listeners = name === node ? own(c) : addresses && listenersIn(addresses, broker.listeners);
        return findListener(listeners ?? [], 'http', false) ?? [];
      });
      return c.json(all.map(({ host, port }) => authorityOf(host, port)));
    })
    .get('/admin/v2/clusters', (c) => c.json([CLUSTER]))
    .get('/admin/v2/clusters/:cluster', (c) => {
      checkCluster(c);
      const listeners = own(c);
      const secure = listeners.filter(({ isSecure }) => isSecure);
      return c.json({
        serviceUrl: trueUrlOf(findListener(listeners, 'http', false)),
        brokerServiceUrl: trueUrlOf(findListener(listeners, 'pulsar', false)),
        serviceUrlTls: trueUrlOf(findListener(secure, 'http', true)),
        brokerServiceUrlTls: trueUrlOf(findListener(secure, 'pulsar', true)),
      });
    })
    .put('/admin/v2/clusters/:cluster', (c) => {
      scope.checkRole(c, 'administrator');
      checkCluster(c);
      return c.body(null, 204);
    });
}

/** The URL with the scheme that the listener speaks. */
function trueUrlOf(listener: ListenerInfo | undefined): string | undefined {
  if (listener === undefined) return undefined;
  const [plain, secure] = listener.door === 'http' ? ['http', 'https'] : ['pulsar', 'pulsar+ssl'];
  return urlOf(listener.isSecure ? secure : plain, listener);
}
