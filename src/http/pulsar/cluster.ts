import { type Context, Hono } from 'hono';
import { RefusedError } from '../../support/errors.ts';
import { authorityOf } from '../../wire/addresses.ts';
import type { Env, HttpContext } from '../context.ts';
import { type Scope, TOPIC_PATH } from './scope.ts';

/** What Pulsar calls a cluster of one broker, and what set-up scripts expect. */
export const CLUSTER = 'standalone';

/** Where the broker is, and whether it is well. */
export function clusterRoutes(scope: Scope, { advertisedHost, isSecure, ports }: HttpContext): Hono<Env> {
  const authority = (c: Context<Env>, door: 'pulsar' | 'http'): string =>
    authorityOf(advertisedHost ?? new URL(c.req.url).hostname.replaceAll(/[[\]]/g, ''), ports()[door]);
  // Clients choose a field by whether they use TLS, and some insist that both are there.
  const urls = (
    c: Context<Env>,
  ): Record<'brokerUrl' | 'brokerUrlTls' | 'httpUrl' | 'httpUrlTls', string> => ({
    brokerUrl: `${isSecure ? 'pulsar+ssl' : 'pulsar'}://${authority(c, 'pulsar')}`,
    brokerUrlTls: `pulsar+ssl://${authority(c, 'pulsar')}`,
    httpUrl: `${isSecure ? 'https' : 'http'}://${authority(c, 'http')}`,
    httpUrlTls: `https://${authority(c, 'http')}`,
  });
  const checkCluster = (c: Context<Env>): void => {
    if ((c.req.param('cluster') ?? CLUSTER) !== CLUSTER)
      throw new RefusedError('not-found', `the only cluster is '${CLUSTER}'`);
  };
  return new Hono<Env>()
    .get(`/lookup/v2/topic/${TOPIC_PATH}`, (c) => {
      if (!scope.isYetToBeMade(c)) scope.discover(c);
      return c.json(urls(c));
    })
    .on('GET', ['/admin/v2/brokers/health', '/admin/v2/brokers/ready'], (c) => {
      const { reason } = scope.broker.alarms;
      if (reason !== undefined) throw new RefusedError('unavailable', `the broker is ${reason}`);
      return c.text('ok');
    })
    .on('GET', ['/admin/v2/brokers', '/admin/v2/brokers/:cluster'], (c) => {
      checkCluster(c);
      return c.json([authority(c, 'http')]);
    })
    .get('/admin/v2/clusters', (c) => c.json([CLUSTER]))
    .get('/admin/v2/clusters/:cluster', (c) => {
      checkCluster(c);
      const { brokerUrl, httpUrl } = urls(c);
      return c.json({
        serviceUrl: httpUrl,
        brokerServiceUrl: brokerUrl,
        ...(isSecure && { serviceUrlTls: httpUrl, brokerServiceUrlTls: brokerUrl }),
      });
    })
    .put('/admin/v2/clusters/:cluster', (c) => {
      scope.checkRole(c, 'administrator');
      checkCluster(c);
      return c.body(null, 204);
    });
}
