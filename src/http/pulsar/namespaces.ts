import { Hono } from 'hono';
import { isCompatibility } from '../../broker/topics/schemas.ts';
import { RefusedError } from '../../support/errors.ts';
import type { Env } from '../context.ts';
import type { Scope } from './scope.ts';

export function namespaceRoutes(scope: Scope): Hono<Env> {
  return new Hono<Env>()
    .put('/', (c) => {
      scope.vhost(c);
      return scope.done(c);
    })
    .get('/topics', (c) => {
      const mode = c.req.query('mode') ?? 'PERSISTENT';
      const names = scope.existingVhost(c).topics.list();
      const wanted = names.filter((name) => mode !== (name.isPersistent ? 'NON_PERSISTENT' : 'PERSISTENT'));
      return c.json(wanted.map(String));
    })
    .post('/deduplication', async (c) => {
      const deduplication = (await c.req.json()) === true;
      scope.topics(c).configure(undefined, { deduplication });
      return scope.done(c);
    })
    .put('/schemaCompatibilityStrategy', async (c) => {
      const compatibility: unknown = await c.req.json();
      if (!isCompatibility(compatibility))
        throw new RefusedError('precondition-failed', `${JSON.stringify(compatibility)} is not a strategy`);
      scope.topics(c).configure(undefined, { compatibility });
      return scope.done(c);
    });
}
