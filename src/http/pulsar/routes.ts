import { Hono } from 'hono';
import type { ContentfulStatusCode } from 'hono/utils/http-status';
import { describeError, type Refusal, RefusedError } from '../../support/errors.ts';
import { authorityOf } from '../../wire/addresses.ts';
import type { Env, HttpContext } from '../context.ts';
import { namespaceRoutes } from './namespaces.ts';
import { schemaRoutes } from './schemas.ts';
import { Scope, TOPIC_PATH } from './scope.ts';
import { topicRoutes } from './topics.ts';

const STATUSES: Partial<Record<Refusal, ContentfulStatusCode>> = {
  'access-refused': 403,
  'not-found': 404,
  'in-use': 409,
};

/** Pulsar's admin routes, and the lookup of clients that are given an `http://` URL. */
export function pulsarRoutes({ broker, advertisedHost, ports }: HttpContext): Hono<Env> {
  const scope = new Scope(broker);
  return new Hono<Env>()
    .onError((error, c) => {
      const status = error instanceof RefusedError ? STATUSES[error.refusal] : undefined;
      return c.json({ reason: describeError(error) }, status ?? 412);
    })
    .get(`/lookup/v2/topic/${TOPIC_PATH}`, (c) => {
      scope.name(c);
      const host = advertisedHost ?? new URL(c.req.url).hostname.replaceAll(/[[\]]/g, '');
      const { pulsar, http } = ports();
      return c.json({
        brokerUrl: `pulsar://${authorityOf(host, pulsar)}`,
        brokerUrlTls: `pulsar+ssl://${authorityOf(host, pulsar)}`,
        httpUrl: `http://${authorityOf(host, http)}`,
      });
    })
    .route('/admin/v2/namespaces/:tenant/:namespace', namespaceRoutes(scope))
    .route('/admin/v2/schemas/:tenant/:namespace/:topic/schema', schemaRoutes(scope))
    .route(`/admin/v2/${TOPIC_PATH}`, topicRoutes(scope))
    .all('/admin/*', (c) => c.json({ reason: `Keyway does not support ${c.req.method} ${c.req.path}` }, 501));
}
