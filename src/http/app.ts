import type { RequestListener } from 'node:http';
import { getRequestListener } from '@hono/node-server';
import { Hono } from 'hono';
import { bodyLimit } from 'hono/body-limit';
import { methodNotAllowed } from 'hono/method-not-allowed';
import { authenticate, refuseOtherSites } from './authentication.ts';
import type { Env, HttpContext } from './context.ts';
import { answerError, HttpError, notFound } from './errors.ts';
import { keywayRoutes } from './keyway/routes.ts';
import { metricsRoutes } from './metrics/routes.ts';
import { pulsarRoutes } from './pulsar/routes.ts';
import { rabbitmqRoutes } from './rabbitmq/routes.ts';

/** What a file of definitions may take. A request may be larger only to publish a message of the largest size. */
const LARGEST_BODY = 64 << 20;

export function createRequestListener(context: HttpContext): RequestListener {
  const { broker } = context;
  const maxSize = Math.max(LARGEST_BODY, 2 * context.maxMessageSize);
  const refuseBody = (): never => {
    throw new HttpError(413, 'bad_request', `a request's body may have at most ${maxSize} bytes`);
  };
  const app = new Hono<Env>({ strict: false });
  app
    .onError((error, c) => answerError(error, c, broker.logger))
    .notFound((c) => answerError(notFound(), c, broker.logger))
    .use(refuseOtherSites)
    .get('/healthz', (c) => c.json({ status: 'ok' }))
    .use('/api/*', authenticate(broker, false))
    .use('/admin/*', authenticate(broker, true))
    .use('/lookup/*', authenticate(broker, true))
    .use('/metrics/*', authenticate(broker, true))
    .use(bodyLimit({ maxSize, onError: refuseBody }))
    .use(
      '/api/*',
      methodNotAllowed({
        app,
        onMethodNotAllowed: (c, methods) => c.body(null, 405, { Allow: methods.join(', ') }),
      }),
    )
    // A change is answered only once it is durable.
    .use('/api/*', (c, next) => next().then(() => (c.req.method === 'GET' ? undefined : broker.synced())))
    .route('/api/keyway', keywayRoutes(context))
    .route('/api', rabbitmqRoutes(context))
    .route('/metrics', metricsRoutes(context))
    .route('/', pulsarRoutes(context));
  const handle = getRequestListener(app.fetch, { overrideGlobalObjects: false });
  return (request, response) => void handle(request, response);
}
