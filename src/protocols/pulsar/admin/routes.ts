import { Hono } from 'hono';
import type { ContentfulStatusCode } from 'hono/utils/http-status';
import { namingActions } from '../../../http/audit/middleware.ts';
import type { Env, HttpContext } from '../../../http/context.ts';
import { answerError } from '../../../http/errors.ts';
import { type Refusal, RefusedError } from '../../../support/errors.ts';
import { ANNOUNCEMENTS } from '../topics/announcements.ts';
import { backlogRoutes, namespaceBacklogRoutes } from './backlogs.ts';
import { browsingRoutes } from './browsing.ts';
import { clusterRoutes } from './cluster.ts';
import { compactionRoutes } from './compaction.ts';
import { grantRoutes } from './grants.ts';
import { internalStatsRoutes } from './internal-stats.ts';
import { lifecycleRoutes, namespaceLifecycleRoutes } from './lifecycle.ts';
import { domainRoutes, namespaceRoutes } from './namespaces.ts';
import { checkParameters } from './parameters.ts';
import { policyRoutes, subscriptionRateRoutes } from './policy-routes.ts';
import { ROUTE_ACTIONS } from './route-actions.ts';
import { schemaRoutes } from './schemas.ts';
import { DOMAIN_PATH, NAMESPACE_PATH, Scope, StatusError, TOPIC_PATH } from './scope.ts';
import { subscriptionRoutes } from './subscriptions.ts';
import { tenantRoutes } from './tenants.ts';
import { topicRoutes } from './topics.ts';
import { transactionRoutes } from './transactions.ts';

const STATUSES: Partial<Record<Refusal, ContentfulStatusCode>> = {
  'access-refused': 403,
  'not-found': 404,
  'in-use': 409,
  'incompatible-schema': 409,
  unavailable: 503,
};

/** Pulsar's admin routes, and the lookup of clients that are given an `http://` URL. */
export function pulsarRoutes(context: HttpContext): Hono<Env> {
  const scope = new Scope(context.broker);
  // The door asks this query, but a node must answer even if no Pulsar client has made it load the door.
  ANNOUNCEMENTS.answerOn(context.broker);
  return new Hono<Env>()
    .onError((error, c) =>
      error instanceof RefusedError
        ? c.json(
            { reason: error.message },
            error instanceof StatusError ? error.status : (STATUSES[error.refusal] ?? 412),
          )
        : answerError(error, c, context.broker.logger),
    )
    .route('/', namingActions(ROUTE_ACTIONS))
    .use('/admin/*', checkParameters)
    .route('/', clusterRoutes(scope, context))
    .route('/admin', transactionRoutes(scope))
    .route('/admin/v2', tenantRoutes(scope))
    .route(`/admin/v2/namespaces/${NAMESPACE_PATH}`, namespaceRoutes(scope))
    .route(`/admin/v2/namespaces/${NAMESPACE_PATH}`, policyRoutes(scope, 'namespace'))
    .route(`/admin/v2/namespaces/${NAMESPACE_PATH}`, grantRoutes(scope))
    .route(`/admin/v2/schemas/${NAMESPACE_PATH}/:topic`, schemaRoutes(scope))
    .route(`/admin/v2/${DOMAIN_PATH}`, domainRoutes(scope))
    .route(`/admin/v2/${TOPIC_PATH}`, topicRoutes(scope, context))
    .route(`/admin/v2/${TOPIC_PATH}`, compactionRoutes(scope))
    .route(`/admin/v2/${TOPIC_PATH}`, policyRoutes(scope, 'topic'))
    .route(`/admin/v2/${TOPIC_PATH}`, grantRoutes(scope))
    .route(`/admin/v2/${TOPIC_PATH}`, subscriptionRoutes(scope))
    .route(`/admin/v2/${TOPIC_PATH}`, backlogRoutes(scope))
    .route(`/admin/v2/${TOPIC_PATH}`, browsingRoutes(scope))
    .route(`/admin/v2/${TOPIC_PATH}`, internalStatsRoutes(scope))
    .route(`/admin/v2/${TOPIC_PATH}`, lifecycleRoutes(scope))
    .route(`/admin/v2/namespaces/${NAMESPACE_PATH}`, namespaceBacklogRoutes(scope))
    .route(`/admin/v2/namespaces/${NAMESPACE_PATH}`, namespaceLifecycleRoutes(scope))
    .route(`/admin/v2/${TOPIC_PATH}`, subscriptionRateRoutes(scope))
    .all('/admin/*', (c) => c.json({ reason: `Keyway does not support ${c.req.method} ${c.req.path}` }, 501));
}
