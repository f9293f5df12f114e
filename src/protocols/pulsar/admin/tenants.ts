import { type Context, Hono } from 'hono';
import { z } from 'zod';
import { hasRole } from '../../../broker/access/users.ts';
import type { Env } from '../../../http/context.ts';
import { RefusedError } from '../../../support/errors.ts';
import { namespaceOfVhost, vhostOfNamespace } from '../../../support/pulsar-names.ts';
import { jsonBodyOf, done } from './bodies.ts';
import { CLUSTER } from './cluster.ts';
import type { Scope } from './scope.ts';

const names = z.array(z.string().max(255)).max(100).nullish();

/** A tenant's settings are kept only for tools that read them back. A role named here gains nothing: rights come from tags and permissions. */
const TENANT = z.object({ adminRoles: names, allowedClusters: names }).nullish();

/** A tenant exists if these routes made it, or if a virtual host is named TENANT/NAMESPACE. */
export function tenantRoutes(scope: Scope): Hono<Env> {
  const { broker } = scope;
  const made = broker.catalogs.open<z.output<typeof TENANT>>('tenants');
  const seesAll = (c: Context<Env>): boolean => hasRole(c.var.principal, 'monitoring');
  const namespaces = (c: Context<Env>): string[] =>
    [...broker.vhosts.values()]
      .filter((vhost) => seesAll(c) || c.var.principal.mayEnter(vhost))
      .flatMap(({ name }) => namespaceOfVhost(name) ?? [])
      .sort();
  const tenants = (c: Context<Env>): Set<string> => {
    scope.checkRole(c, 'management');
    return new Set([
      ...(seesAll(c) ? made.items.keys() : []),
      ...namespaces(c).map((name) => name.split('/')[0]),
    ]);
  };
  const existing = (c: Context<Env>): string => {
    const tenant = c.req.param('tenant')!;
    if (!tenants(c).has(tenant)) throw new RefusedError('not-found', `Tenant does not exist: ${tenant}`);
    return tenant;
  };
  const namespacesOf = (c: Context<Env>): string[] => {
    const prefix = `${existing(c)}/`;
    return namespaces(c).filter((name) => name.startsWith(prefix));
  };
  return new Hono<Env>()
    .get('/tenants', (c) => c.json([...tenants(c)].sort()))
    .get('/tenants/:tenant', (c) => {
      const { adminRoles, allowedClusters } = made.get(existing(c)) ?? {};
      return c.json({ adminRoles: adminRoles ?? [], allowedClusters: allowedClusters ?? [CLUSTER] });
    })
    .put('/tenants/:tenant', async (c) => {
      scope.checkRole(c, 'administrator');
      const tenant = c.req.param('tenant');
      vhostOfNamespace(`${tenant}/default`);
      const body = await jsonBodyOf(c, TENANT);
      if (tenants(c).has(tenant)) throw new RefusedError('in-use', `Tenant already exists: ${tenant}`);
      made.set(tenant, body ?? {});
      return done(c);
    })
    .post('/tenants/:tenant', async (c) => {
      scope.checkRole(c, 'administrator');
      const body = await jsonBodyOf(c, TENANT);
      made.set(existing(c), body ?? {});
      return done(c);
    })
    .delete('/tenants/:tenant', (c) => {
      scope.checkRole(c, 'administrator');
      if (namespacesOf(c).length > 0) throw new RefusedError('in-use', 'the tenant still has namespaces');
      made.delete(existing(c));
      return done(c);
    })
    .get('/namespaces/:tenant', (c) => c.json(namespacesOf(c)));
}
