import type { Context, Hono } from 'hono';
import type { Role } from '../../broker/access/users.ts';
import { Pacer } from '../../support/async/pacer.ts';
import { requireRole } from '../authentication.ts';
import type { Env, HttpContext } from '../context.ts';
import { notFound } from '../errors.ts';
import { columnsOf } from './lists/columns.ts';
import { Listing, type Row } from './lists/listing.ts';
import type { surveyOn } from './lists/survey.ts';

export const administrator = requireRole('administrator');
export const monitoring = requireRole('monitoring');
export const policymaker = requireRole('policymaker');

/** All of a connection's fields, of which the routes read these. */
export interface FoundConnection {
  readonly name: string;
  readonly container_id: string | undefined;
}

/** The router of the management API, and what the routes of its resources share. */
export interface ManagementApi extends HttpContext {
  readonly routes: Hono<Env>;
  /** Finds a connection on any node. Another user's connection takes `role`, by default `monitoring`. */
  readonly connectionNamed: (c: Context<Env>, name: string, role?: Role) => Promise<FoundConnection>;
  readonly survey: ReturnType<typeof surveyOn>;
}

export function list(c: Context<Env>, rows: Iterable<Row>, { isPageable = false } = {}): Promise<Response> {
  return new Listing(c.req.query(), isPageable, new Pacer(c.env.broker.clock)).answerFrom(c, rows);
}

/** Like `list`, but paged if the request has `page`. */
export function pages(c: Context<Env>, rows: Iterable<Row>): Promise<Response> {
  return list(c, rows, { isPageable: true });
}

/** Like `list`, for items that already have their fields. */
export function listItems(
  c: Context<Env>,
  items: readonly { name?: string; vhost?: string; user?: string | null }[],
): Promise<Response> {
  const rows = items.map((item) => ({
    group: item.vhost,
    name: item.name ?? item.user ?? '',
    view: () => item,
  }));
  return list(c, rows);
}

export function show(c: Context, value: object): Response {
  return c.json(columnsOf(c.req.query('columns'))(value) as object);
}

export function saved(c: Context, isNew: boolean): Response {
  return c.body(null, isNew ? 201 : 204);
}

export function deleted(c: Context, existed = true): Response {
  if (!existed) throw notFound();
  return c.body(null, 204);
}
