// Every request that has logged in passes here, so a route that nobody has named is still recorded, by its method and path.
import { Hono, type MiddlewareHandler } from 'hono';
import { hasRole } from '../../broker/access/users.ts';
import type { Broker } from '../../broker/broker.ts';
import type { Action, Fields } from '../../broker/events/actions.ts';
import { RefusedError } from '../../support/errors.ts';
import type { Env, HttpContext } from '../context.ts';
import { CLIENT_ADDRESS, MISDIRECTED } from '../relay.ts';
import { isJobAnswer } from '../stream-text.ts';
import { RequestAudit } from './request-audit.ts';

/** On a relayed answer: the node that ran the request has recorded it. A node of feature level 1 has not. */
const RECORDED = 'x-keyway-recorded';

export interface RequestParts {
  readonly params: Readonly<Record<string, string>>;
  readonly query: Fields;
  /** Undefined unless the route `readsBody`, and the body is JSON. */
  readonly body: unknown;
  readonly broker: Broker;
}

export interface RouteAction {
  readonly action: Action;
  readonly readsBody?: boolean;
  /**
   * The fields of each operation, worked out before the route runs and before it has checked anything. By default there is
   * one operation, whose fields are the path's parameters. A request with no operation changes nothing.
   */
  readonly operations?: (request: RequestParts) => readonly Fields[];
  /** The broker records the route's successes, as it does for any other door. */
  readonly isRecordedBelow?: boolean;
}

/** By method and path, as the router has them. `null` is for a route that changes nothing that the trail covers. */
export type RouteActions = Readonly<Record<string, RouteAction | null>>;

export function auditRequests({ broker, audit: trail }: HttpContext): MiddlewareHandler<Env> {
  const parts = { events: broker.events, settled: () => trail.settled() };
  return async (c, next) => {
    const { principal } = c.var;
    const isRelayed = c.env.relayedFor !== undefined;
    const actor = {
      user: principal.name,
      login: principal.method,
      address: isRelayed ? (c.req.header(CLIENT_ADDRESS) ?? '') : c.env.peer.peerHost,
      door: 'http',
      isAdministering: hasRole(principal, 'administrator'),
    };
    const audit = new RequestAudit(parts, actor, c.req.method, c.req.path);
    c.set('audit', audit);
    await next();
    const { status, headers } = c.res;
    if (headers.has(RECORDED)) return headers.delete(RECORDED);
    if (status === MISDIRECTED) return;
    audit.noteResult({ new: status === 201 });
    await (isJobAnswer(c.res) ? audit.start() : audit.end(status, c.error));
    if (isRelayed) headers.set(RECORDED, 'true');
  };
}

/** Middleware that tells `auditRequests` what each route does. Add it ahead of the routes. */
export function namingActions(actions: RouteActions): Hono<Env> {
  const routes = new Hono<Env>();
  for (const [route, named] of Object.entries(actions)) {
    const [method, path] = route.split(' ');
    routes.on(method, path, async (c, next) => {
      const { audit } = c.var;
      const body = named?.readsBody ? parse(await c.req.text()) : undefined;
      const request = { params: c.req.param(), query: c.req.query(), body, broker: c.env.broker };
      const operations = named
        ? fieldsOf(named, request).map((fields) => ({ action: named.action, fields }))
        : [];
      audit.isChange = operations.length > 0;
      audit.attempt = operations.at(0) ?? audit.attempt;
      audit.operations = named?.isRecordedBelow ? [] : operations;
      await next();
    });
  }
  return routes;
}

/** The route itself answers a request with an invalid name, after it has checked the user's rights. */
function fieldsOf({ operations }: RouteAction, request: RequestParts): readonly Fields[] {
  try {
    return operations?.(request) ?? [request.params];
  } catch (error) {
    if (!(error instanceof RefusedError)) throw error;
    return [request.params];
  }
}

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
