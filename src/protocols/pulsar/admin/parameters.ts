// A query parameter that would change the outcome of a request either works or is refused.
import type { Context, MiddlewareHandler } from 'hono';
import { z } from 'zod';
import { preconditionFailed } from '../../../support/errors.ts';
import { decodeName } from '../codec/names.ts';

/** The parameters that a change may have. Some only choose between clusters or brokers, so no route reads them. */
const TAKEN_BY_CHANGES = new Set([
  'force',
  'backlogQuotaType',
  'messageTTL',
  'subscriptionExpirationTime',
  'authoritative',
  'createLocalTopicOnly',
  'updateLocalTopicOnly',
  // Pulsar 4 deletes a topic's schemas whatever `deleteSchema` says.
  'deleteSchema',
]);
/** These flags ask for geo-replication, and are taken only when false. */
const REPLICATION_FLAGS = ['replicated', 'isGlobal'];
/** A list that ignored these filters would name topics that were not asked for. */
const LIST_FILTERS = ['bundle', 'properties'];

export const checkParameters: MiddlewareHandler = (c, next) => {
  for (const [name, value] of Object.entries(c.req.query())) {
    const isRefused = REPLICATION_FLAGS.includes(name)
      ? flagOf(c, name)
      : value !== '' && (c.req.method === 'GET' ? LIST_FILTERS.includes(name) : !TAKEN_BY_CHANGES.has(name));
    if (isRefused) throw preconditionFailed(`Keyway does not support the parameter '${name}'`);
  }
  return next();
};

export function flagOf(c: Context, name: string, ifAbsent = false): boolean {
  const value = c.req.query(name)?.toLowerCase() || String(ifAbsent);
  if (value === 'true' || value === 'false') return value === 'true';
  throw preconditionFailed(`the parameter '${name}' must be true or false`);
}

/** The subscription that a path names. Under a topic, admin clients encode the name twice. */
export function subscriptionIn({ topic, subscription }: Partial<Record<string, string>>): string | undefined {
  return topic === undefined || subscription === undefined ? subscription : decodeName(subscription);
}

export const WHOLE_NUMBER = z.string().regex(/^\d+$/, 'it must be a whole number').transform(Number);

/** A parameter of the path or, if the path has none by that name, of the query. */
export function parameterOf<Shape extends z.ZodType>(
  c: Context,
  name: string,
  shape: Shape,
): z.output<Shape> {
  const { success, data, error } = shape.safeParse(c.req.param(name) ?? c.req.query(name));
  if (success) return data;
  throw preconditionFailed(`the parameter '${name}': ${error.issues[0].message}`);
}
