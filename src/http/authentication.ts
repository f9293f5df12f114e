import type { Context, MiddlewareHandler } from 'hono';
import { ANONYMOUS, type Credentials } from '../broker/access/authenticator.ts';
import { hasRole, type Role } from '../broker/access/users.ts';
import type { Broker } from '../broker/broker.ts';
import { isDirect, isFromOtherSite } from '../protocols/shared/request-origin.ts';
import { DirectoryError, RefusedError } from '../support/errors.ts';
import type { Env } from './context.ts';
import { challengeFor, HttpError, notAuthorised, notFound } from './errors.ts';

const LACKING: Record<Role, string> = {
  management: 'Not management user',
  policymaker: 'Not policymaker user',
  monitoring: 'Not monitor user',
  administrator: 'Not administrator user',
  impersonator: 'Not impersonator user',
};

/** A browser sends its saved credentials, and reaches loopback, on behalf of any page that it shows. */
export const refuseOtherSites: MiddlewareHandler<Env> = async (c, next) => {
  if (isFromOtherSite((name) => c.req.header(name))) {
    throw new HttpError(403, 'forbidden', 'a page on another site may not use this API');
  }
  await next();
};

export const keepToSideDoor: MiddlewareHandler<Env> = async (c, next) => {
  if (c.env.relayedFor === undefined && c.env.peer.sideDoor?.paths.test(c.req.path) === false)
    throw notFound();
  await next();
};

/** Sets the request's `principal`. With `allowsAnonymous`, a request without credentials logs in as guest. */
export function authenticate(broker: Broker, allowsAnonymous: boolean): MiddlewareHandler<Env> {
  return async (c, next) => {
    // Credentials are checked on a side door too, or `authenticate_user` would pass any password there.
    const established =
      c.env.relayedFor ?? (c.req.header('authorization') ? undefined : c.env.peer.sideDoor?.login);
    if (established !== undefined) {
      const principal = broker.logins.resume(established);
      c.set('principal', principal.isDeleted ? refuseLogin() : principal);
      return next();
    }
    const { peerHost: address, isLoopback, certificate } = c.env.peer;
    const given = credentialsOf(c.req.header('authorization')) ?? (certificate && { certificate });
    if (given === undefined && !allowsAnonymous)
      return c.body(null, 401, { 'WWW-Authenticate': challengeFor(c) });
    const isLocal = isLoopback && isDirect((name) => c.req.header(name));
    const principal = await broker.logins
      .logIn(given ?? ANONYMOUS, { address, isLoopback: isLocal, door: 'http' })
      .catch((error: unknown) => {
        if (error instanceof DirectoryError) throw error;
        if (error instanceof RefusedError && error.refusal === 'unavailable')
          throw new HttpError(429, 'too_many_requests', error.message);
        return refuseLogin();
      });
    c.set('principal', principal);
    return next();
  };
}

export function requireRole(role: Role): MiddlewareHandler<Env> {
  return async (c, next) => {
    checkRole(c, role);
    await next();
  };
}

export function checkRole(c: Context<Env>, role: Role): void {
  if (!hasRole(c.var.principal, role)) throw notAuthorised(LACKING[role], { required_tag: role });
}

function refuseLogin(): never {
  throw new HttpError(401, 'not_authorized', 'Login failed');
}

function credentialsOf(header: string | undefined): Credentials | undefined {
  if (header === undefined) return undefined;
  const [scheme, value = ''] = header.trim().split(/\s+/);
  if (scheme.toLowerCase() === 'bearer') return { token: value };
  const [user, ...rest] = Buffer.from(value, 'base64').toString().split(':');
  return { user, password: rest.join(':') };
}
