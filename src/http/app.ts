import type { RequestListener } from 'node:http';
import { getRequestListener } from '@hono/node-server';
import { Hono } from 'hono';
import type { Env, HttpContext } from './context.ts';
import { pulsarRoutes } from './pulsar/routes.ts';

export function createRequestListener(context: HttpContext): RequestListener {
  const app = new Hono<Env>({ strict: false }).route('/', pulsarRoutes(context));
  const handle = getRequestListener(app.fetch, { overrideGlobalObjects: false });
  return (request, response) => void handle(request, response);
}
