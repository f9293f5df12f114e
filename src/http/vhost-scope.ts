// Which virtual hosts a request's user may see, by RabbitMQ's rules.
import type { Context } from 'hono';
import { hasRole, type Role } from '../broker/access/users.ts';
import type { Broker } from '../broker/broker.ts';
import type { Session } from '../broker/session.ts';
import type { VirtualHost } from '../broker/virtual-host.ts';
import { byName } from '../support/collections/compare.ts';
import type { Env } from './context.ts';
import { found, HttpError, notAuthorised } from './errors.ts';

/** A user with `globalRole` sees every virtual host. Any other user needs permissions in it, even empty ones. */
class VhostScope {
  readonly #globalRole: Role;

  constructor(globalRole: Role) {
    this.#globalRole = globalRole;
  }

  /** The virtual host named in the path, or else all that the user may see. */
  vhosts(c: Context<Env>): VirtualHost[] {
    if (c.req.param('vhost') !== undefined) return [this.vhost(c)];
    return [...c.env.broker.vhosts.values()].filter((vhost) => this.#maySee(c, vhost)).sort(byName);
  }

  /** The names of `vhosts`, for a query to the other nodes. */
  names(c: Context<Env>): string[] {
    return this.vhosts(c).map(({ name }) => name);
  }

  /** The virtual host named in the path. */
  vhost(c: Context<Env>): VirtualHost {
    const vhost = c.env.broker.vhosts.get(c.req.param('vhost')!);
    if (vhost === undefined && c.req.method === 'PUT')
      throw new HttpError(404, 'not_found', 'vhost_not_found');
    if (!this.#maySee(c, found(vhost))) throw notAuthorised('User not authorised to access virtual host');
    return vhost!;
  }

  /** For operations that a client could do over AMQP. They need permissions, whatever the user's tags. */
  session(c: Context<Env>): Session {
    const session = c.env.broker.openSession(c.var.principal, this.vhost(c).name);
    session.events.actor = c.var.audit.actor;
    return session;
  }

  #maySee({ var: { principal } }: Context<Env>, vhost: VirtualHost): boolean {
    return hasRole(principal, this.#globalRole) || principal.mayEnter(vhost);
  }
}

/** For totals, connections and consumers, which a monitoring user sees in every virtual host. */
export const watched = new VhostScope('monitoring');
/** For everything else, which only an administrator sees in every virtual host. */
export const managed = new VhostScope('administrator');

/** Skips the names of virtual hosts that have been deleted. */
export function vhostsNamed({ vhosts }: Broker, names: readonly string[]): VirtualHost[] {
  return names.flatMap((name) => vhosts.get(name) ?? []);
}
