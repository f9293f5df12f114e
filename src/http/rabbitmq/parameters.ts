import type { Context } from 'hono';
import { z } from 'zod';
import { idOfUser, type Principal } from '../../broker/access/principal.ts';
import { hasRole } from '../../broker/access/users.ts';
import type { FeatureLevels } from '../../broker/cluster/feature-level.ts';
import {
  checkReadableBy,
  findPrivilege,
  LINK_SHAPES,
  withoutCredentials,
} from '../../broker/definitions/links.ts';
import { jsonShape } from '../../broker/definitions/shapes.ts';
import { checkName, checkRoom } from '../../broker/limits.ts';
import { parameterKey } from '../../broker/policies/federation.ts';
import type { Parameter, VirtualHost } from '../../broker/virtual-host.ts';
import { invalid, readBody, VALIDATION_FAILED } from '../body.ts';
import { badRequest, found } from '../errors.ts';
import { managed } from '../vhost-scope.ts';
import { deleted, listItems, type ManagementApi, policymaker, saved, show } from './api.ts';

const Body = z.object({ value: jsonShape });

function parametersOf(
  vhosts: readonly VirtualHost[],
  component: string | undefined,
  reader: Principal,
): ParameterJson[] {
  return vhosts.flatMap((vhost) =>
    [...vhost.parameters.items.values()]
      .filter((parameter) => parameter.component === (component ?? parameter.component))
      .map((parameter) => describe(vhost, parameter, reader)),
  );
}

export type ParameterJson = ReturnType<typeof describe>;

function describe(vhost: VirtualHost, { component, name, value, user }: Parameter, reader: Principal) {
  const isTrusted = (user !== undefined && idOfUser(user) === reader.id) || hasRole(reader, 'administrator');
  return { component, name, value: isTrusted ? value : withoutCredentials(value), vhost: vhost.name };
}

export function addParameterRoutes({ routes, broker }: ManagementApi): void {
  const keyOf = (c: Context): string => parameterKey(c.req.param('component')!, c.req.param('name')!);
  routes
    .on('GET', ['/parameters', '/parameters/:component/:vhost?'], policymaker, (c) =>
      listItems(c, parametersOf(managed.vhosts(c), c.req.param('component'), c.var.principal)),
    )
    .get('/parameters/:component/:vhost/:name', policymaker, (c) => {
      const vhost = managed.vhost(c);
      return show(c, describe(vhost, found(vhost.parameters.get(keyOf(c))), c.var.principal));
    })
    .put('/parameters/:component/:vhost/:name', policymaker, async (c) => {
      const { component, name } = c.req.param();
      const parameter = {
        component,
        name,
        value: (await readBody(c, Body)).value,
        user: c.var.principal.user,
      };
      const { parameters } = managed.vhost(c);
      checkParameter(parameter, c.var.principal, broker.cluster);
      if (parameters.get(keyOf(c)) === undefined) checkRoom('parameters', parameters.items.size, 'the vhost');
      return saved(c, parameters.set(keyOf(c), parameter));
    })
    .delete('/parameters/:component/:vhost/:name', policymaker, (c) =>
      deleted(c, managed.vhost(c).parameters.delete(keyOf(c))),
    );
}

function checkParameter(
  { component, name, value }: Parameter,
  user: Principal,
  cluster: FeatureLevels,
): void {
  checkName('parameter', name);
  const result = LINK_SHAPES.get(component)?.safeParse(value);
  if (result === undefined) throw badRequest(`${VALIDATION_FAILED}component ${component} not found`);
  if (!result.success) throw invalid(result.error, VALIDATION_FAILED);
  checkReadableBy(cluster, result.data);
  const privilege = hasRole(user, 'administrator') ? undefined : findPrivilege(result.data);
  if (privilege !== undefined) throw badRequest(VALIDATION_FAILED + privilege);
}

export function addGlobalParameterRoutes({ routes, broker }: ManagementApi): void {
  const parameters = broker.globalParameters;
  routes
    .get('/global-parameters', policymaker, (c) =>
      listItems(
        c,
        Array.from(parameters.items, ([name, value]) => ({ name, value })),
      ),
    )
    .get('/global-parameters/:name', policymaker, (c) => {
      const name = c.req.param('name');
      return show(c, { name, value: found(parameters.get(name)) });
    })
    .put('/global-parameters/:name', policymaker, async (c) => {
      const name = c.req.param('name');
      const { value } = await readBody(c, Body);
      checkName('parameter', name);
      if (parameters.get(name) === undefined) checkRoom('parameters', parameters.items.size, 'the broker');
      return saved(c, parameters.set(name, value));
    })
    .delete('/global-parameters/:name', policymaker, (c) =>
      deleted(c, parameters.delete(c.req.param('name'))),
    );
}
