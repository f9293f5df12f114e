import { type Context, Hono } from 'hono';
import { hasRole, type Role } from '../../../broker/access/users.ts';
import { requireRole } from '../../../http/authentication.ts';
import type { Env, HttpContext } from '../../../http/context.ts';
import { outsideEdit } from '../../../http/edits.ts';
import { notFound } from '../../../http/errors.ts';
import { ClusterListing } from '../../../http/rabbitmq/lists/cluster-listing.ts';
import { managed, watched } from '../../../http/vhost-scope.ts';
import { SESSIONS } from '../sessions/running.ts';
import { type SessionFilter, sessionRows } from './session-rows.ts';

/** As with connections, a user sees and ends only the user's own sessions, unless a tag allows more. */
export function mqttRoutes({ broker }: HttpContext): Hono<Env> {
  const all = new ClusterListing(broker, 'mqtt-sessions', (filter: SessionFilter) =>
    sessionRows(broker, filter),
  );
  const onlyUser = ({ var: { principal } }: Context<Env>, role: Role): string | undefined =>
    hasRole(principal, role) ? undefined : principal.id;
  return new Hono<Env>()
    .use('/api/mqtt/*', requireRole('management'))
    .get('/api/mqtt/sessions/:vhost?', (c) =>
      all.pages(c, { vhosts: watched.names(c), userId: onlyUser(c, 'monitoring') }),
    )
    .delete('/api/mqtt/sessions/:vhost/:client_id', outsideEdit, async (c) => {
      const [vhost, userId] = [managed.vhost(c), onlyUser(c, 'administrator')];
      if (!(await SESSIONS.get(broker)?.delete(vhost, c.req.param('client_id'), userId))) throw notFound();
      return c.body(null, 204);
    });
}
