import { hashPublicPassword } from '../../../broker/access/passwords.ts';
import type { HttpContext } from '../../context.ts';
import { onNamedNode } from '../../owners.ts';
import { administrator, type ManagementApi, monitoring, show } from '../api.ts';

export function addAuthRoutes(api: ManagementApi): void {
  api.routes
    // A caller passes the answer as `password_hash` with no `hashing_algorithm`, which means RabbitMQ's SHA-256.
    .get('/auth/hash_password/:password', administrator, (c) =>
      c.json({ ok: hashPublicPassword(c.req.param('password')).hash }, 200, { 'Cache-Control': 'no-store' }),
    )
    .get('/auth/attempts/:node', monitoring, onNamedNode, (c) => show(c, describeAttempts(api)));
}

export function describeAttempts({ broker, protocols }: HttpContext) {
  return Array.from(broker.logins.attempts, ([door, { succeeded, failed }]) => ({
    protocol: protocols.find(({ name }) => name === door)?.metricsLabel ?? door,
    auth_attempts: succeeded + failed,
    auth_attempts_succeeded: succeeded,
    auth_attempts_failed: failed,
  }));
}
