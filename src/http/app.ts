import { getRequestListener } from '@hono/node-server';
import { Hono } from 'hono';
import { methodNotAllowed } from 'hono/method-not-allowed';
import { HOLD_ROOM } from '../broker/narrowing/rebind.ts';
import { CENSUS_QUERY } from '../insight/cluster-census.ts';
import { DOCTORS_QUERIES } from '../insight/doctor/doctor.ts';
import { auditRequests, namingActions } from './audit/middleware.ts';
import { ROUTE_ACTIONS } from './audit/route-actions.ts';
import { authenticate, keepToSideDoor, refuseOtherSites } from './authentication.ts';
import { limitBody, limitJson } from './body-limit.ts';
import { browserLoginRoutes } from './browser-login.ts';
import { consoleRoutes } from './console.ts';
import type { Env, HttpContext, Peer, Serve, ServeHttp } from './context.ts';
import { definitionsRoutes } from './definitions.ts';
import { withinEdit } from './edits.ts';
import { answerError, notFound } from './errors.ts';
import { keywayRoutes } from './keyway/routes.ts';
import { metricsRoutes } from './metrics/routes.ts';
import { rabbitmqRoutes } from './rabbitmq/routes.ts';
import { answerRelayed } from './relay.ts';
import { refuseStrayDryRun } from './safeguards.ts';

/** The limit for a file of definitions. It is raised if publishing a message of the largest size needs more. */
const LARGEST_BODY = 64 << 20;

export async function createRequestListener(context: HttpContext): Promise<ServeHttp> {
  const { broker } = context;
  const maxSize = Math.max(LARGEST_BODY, 2 * context.maxMessageSize);
  const admins = context.protocols.flatMap(({ admin }) => admin ?? []);
  const adminPaths = admins.flatMap(({ paths }) => paths);
  const app = new Hono<Env>({ strict: false });
  app
    .onError((error, c) => answerError(error, c, broker.logger))
    .notFound((c) => answerError(notFound(), c, broker.logger))
    .use(keepToSideDoor)
    // The console comes before `refuseOtherSites`, since a link to it in an alert or a chat is a cross-site request.
    .route('/', consoleRoutes(broker.logins.browserLogin))
    .use(refuseOtherSites)
    .route('/', browserLoginRoutes(broker.logins.browserLogin))
    .get('/healthz', (c) => c.json({ status: 'ok' }))
    .use('/api/*', authenticate(broker, false))
    .on('ALL', ['/metrics/*', ...adminPaths], authenticate(broker, true))
    .on('ALL', ['/api/*', '/metrics/*', ...adminPaths], auditRequests(context))
    .use(limitBody(maxSize))
    .on('ALL', ['/api/*', ...adminPaths], limitJson(broker.clock))
    .use(
      '/api/*',
      methodNotAllowed({
        app,
        onMethodNotAllowed: (c, methods) => c.body(null, 405, { Allow: methods.join(', ') }),
      }),
    )
    .route('/', namingActions(ROUTE_ACTIONS))
    .use('/api/*', refuseStrayDryRun)
    .on('ALL', ['/api/*', ...adminPaths], withinEdit(broker))
    .route('/api/keyway', keywayRoutes(context))
    .route('/api', definitionsRoutes(context))
    .route('/api', rabbitmqRoutes(context))
    .route('/metrics', metricsRoutes(context));
  for (const { loadRoutes } of admins) app.route('/', (await loadRoutes())(context));
  const serve: Serve = (request, login) => app.fetch(request, { broker, serve, relayedFor: login });
  answerRelayed(broker.cluster.requests, serve);
  for (const query of [CENSUS_QUERY, HOLD_ROOM, ...DOCTORS_QUERIES]) query.answerOn(broker);
  const peers = new WeakMap<object, Peer>();
  const handle = getRequestListener(
    (request, env) =>
      app.fetch(standardRequest(request), { ...env, broker, serve, peer: peers.get(env.incoming) }),
    {
      overrideGlobalObjects: false,
    },
  );
  return (request, response, peer) => {
    peers.set(request, peer);
    void handle(request, response);
  };
}

/** The Node adapter's request only imitates `Request`, and `bodyLimit` cannot copy it if the body has no stated length. */
function standardRequest({ url, method, headers, body, signal }: Request): Request {
  return new Request(url, { method, headers, body, signal, duplex: 'half' });
}
