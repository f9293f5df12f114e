import type { Context } from 'hono';
import { z } from 'zod';
import { userLimitsShape, vhostLimitsShape } from '../../../broker/definitions/shapes.ts';
import { checkRole } from '../../authentication.ts';
import { readBody, VALIDATION_FAILED } from '../../body.ts';
import type { Env } from '../../context.ts';
import { badRequest, found } from '../../errors.ts';
import { integerShape } from '../../fields.ts';
import { managed, watched } from '../../vhost-scope.ts';
import { administrator, deleted, listItems, type ManagementApi, saved } from '../api.ts';

const NAMES = { vhost: Object.keys(vhostLimitsShape.shape), user: Object.keys(userLimitsShape.shape) };

export type LimitsJson = { readonly vhost?: string; readonly user?: string; readonly value: object };

const hasLimits = ({ value }: LimitsJson): boolean => Object.keys(value).length > 0;

export function addLimitRoutes({ routes, broker }: ManagementApi): void {
  const setOnVhost = (c: Context<Env>, value?: number): void => {
    const vhost = managed.vhost(c);
    vhost.configure({ limits: changed(c, 'vhost', vhost.settings.limits, value) });
  };
  const setOnUser = (c: Context<Env>, value?: number): void => {
    const user = found(broker.users.get(c.req.param('user')!));
    broker.users.set({ ...user, limits: changed(c, 'user', user.limits, value) });
  };

  routes
    .get('/vhost-limits/:vhost?', (c) => {
      const all = watched.vhosts(c).map(({ name, settings }) => ({ vhost: name, value: settings.limits }));
      return listItems(c, all.filter(hasLimits));
    })
    .get('/user-limits/:user?', (c) => {
      const wanted = c.req.param('user');
      if (wanted !== c.var.principal.user)
        checkRole(c, wanted === undefined ? 'administrator' : 'monitoring');
      const users = wanted === undefined ? broker.users.all : [found(broker.users.get(wanted))];
      return listItems(c, users.map(({ name, limits }) => ({ user: name, value: limits })).filter(hasLimits));
    });
  for (const [owner, set] of Object.entries({ vhost: setOnVhost, user: setOnUser })) {
    routes
      .put(`/${owner}-limits/:${owner}/:limit`, administrator, async (c) => {
        set(c, (await readBody(c, z.object({ value: integerShape }), VALIDATION_FAILED)).value);
        return saved(c, false);
      })
      .delete(`/${owner}-limits/:${owner}/:limit`, administrator, (c) => {
        set(c);
        return deleted(c);
      });
  }
}

/** Returns `limits` with the limit named in the path set to `value`, or removed if `value` is undefined. */
function changed(c: Context, owner: keyof typeof NAMES, limits: object, value: number | undefined): object {
  const name = c.req.param('limit')!;
  if (!NAMES[owner].includes(name))
    throw badRequest(`${VALIDATION_FAILED}the limits of a ${owner} are ${NAMES[owner].join(' and ')}`);
  return Object.fromEntries(
    Object.entries({ ...limits, [name]: value }).filter(([, each]) => each !== undefined),
  );
}
