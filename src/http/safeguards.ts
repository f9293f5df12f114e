// Query parameters by which a caller holds a change back. Ignoring such a parameter would make the change.
import type { Context, MiddlewareHandler } from 'hono';
import { badRequest } from './errors.ts';

const DRY_RUN = /^dry[-_]?run$/i;
/** The only path that takes `dry-run` in its query. */
const IMPORT_PATH = /^\/api\/keyway\/definitions(\/|$)/;

export const refuseStrayDryRun: MiddlewareHandler = (c, next) => {
  if (c.req.method === 'GET' || c.req.method === 'HEAD') return next();
  const stray = Object.keys(c.req.query()).find(
    (name) => DRY_RUN.test(name) && !(name === 'dry-run' && IMPORT_PATH.test(c.req.path)),
  );
  if (stray === undefined) return next();
  throw badRequest(
    `this route takes no ${stray} in its query, so nothing was changed. The dry runs are under /api/keyway`,
  );
};

/** Letter case is ignored, since Python writes `True`. */
export function hasCondition(c: Context, name: 'if-empty' | 'if-unused'): boolean {
  const value = c.req.query(name)?.toLowerCase() ?? 'false';
  if (value !== 'true' && value !== 'false')
    throw badRequest(`${name} must be true or false, so nothing was deleted`);
  return value === 'true';
}
