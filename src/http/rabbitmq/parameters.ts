import type { Context } from 'hono';
import { z } from 'zod';
import { LINK_SHAPES, parameterKey } from '../../broker/definitions/links.ts';
import { jsonShape } from '../../broker/definitions/shapes.ts';
import { checkName, checkRoom } from '../../broker/limits.ts';
import type { Parameter, VirtualHost } from '../../broker/virtual-host.ts';
import { invalid, readBody, VALIDATION_FAILED } from '../body.ts';
import { badRequest, found } from '../errors.ts';
import { type Api, deleted, policymaker, saved, show } from './api.ts';
import { rowsOf } from './listing.ts';

const Body = z.object({ value: jsonShape });

export function parametersOf(
  vhosts: readonly VirtualHost[],
  component?: string,
): (Parameter & { vhost: string })[] {
  return vhosts.flatMap(({ name, parameters }) =>
    [...parameters.items.values()]
      .filter((parameter) => parameter.component === (component ?? parameter.component))
      .map((parameter) => ({ ...parameter, vhost: name })),
  );
}

export function addParameterRoutes(api: Api): void {
  const { routes, managed } = api;
  const keyOf = (c: Context): string => parameterKey(c.req.param('component')!, c.req.param('name')!);
  routes
    .on('GET', ['/parameters', '/parameters/:component/:vhost?'], policymaker, (c) =>
      api.list(c, rowsOf(parametersOf(managed.vhosts(c), c.req.param('component')))),
    )
    .get('/parameters/:component/:vhost/:name', policymaker, (c) => {
      const vhost = managed.vhost(c);
      return show(c, { ...found(vhost.parameters.get(keyOf(c))), vhost: vhost.name });
    })
    .put('/parameters/:component/:vhost/:name', policymaker, async (c) => {
      const { component, name } = c.req.param();
      const parameter = { component, name, value: (await readBody(c, Body)).value };
      const { parameters } = managed.vhost(c);
      checkParameter(parameter);
      if (parameters.get(keyOf(c)) === undefined) checkRoom('parameters', parameters.items.size, 'the vhost');
      return saved(c, parameters.set(keyOf(c), parameter));
    })
    .delete('/parameters/:component/:vhost/:name', policymaker, (c) =>
      deleted(c, managed.vhost(c).parameters.delete(keyOf(c))),
    );
}

function checkParameter({ component, name, value }: Parameter): void {
  checkName('parameter', name);
  const result = LINK_SHAPES.get(component)?.safeParse(value);
  if (result === undefined) throw badRequest(`${VALIDATION_FAILED}component ${component} not found`);
  if (!result.success) throw invalid(result.error, VALIDATION_FAILED);
}

export function addGlobalParameterRoutes(api: Api): void {
  const parameters = api.broker.globalParameters;
  api.routes
    .get('/global-parameters', policymaker, (c) =>
      api.list(c, rowsOf(Array.from(parameters.items, ([name, value]) => ({ name, value })))),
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
