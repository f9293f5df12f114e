import { type Context, Hono } from 'hono';
import { hasRole } from '../../../broker/access/users.ts';
import type { TopicName } from '../../../broker/topics/topic-name.ts';
import type { VirtualHost } from '../../../broker/virtual-host.ts';
import type { Env } from '../../../http/context.ts';
import { preconditionFailed, RefusedError } from '../../../support/errors.ts';
import { done, jsonBodyOf } from './bodies.ts';
import { describeGrants, grant } from './grants.ts';
import { flagOf } from './parameters.ts';
import { describePolicies, POLICIES, readPolicies } from './policies.ts';
import { checkEveryNodeFollows } from './policy-routes.ts';
import type { Scope } from './scope.ts';

const LIST_MODES = ['PERSISTENT', 'NON_PERSISTENT', 'ALL'];

export function namespaceRoutes(scope: Scope): Hono<Env> {
  const { broker } = scope;
  return new Hono<Env>()
    .put('/', async (c) => {
      scope.checkRole(c, 'administrator');
      const { settings, grants } = readPolicies(await jsonBodyOf(c, POLICIES), scope.vhostName(c));
      if (!scope.isYetToBeMade(c)) throw new RefusedError('in-use', 'Namespace already exists');
      checkEveryNodeFollows(scope, settings);
      const vhost = broker.addVirtualHost(scope.vhostName(c), c.var.principal.user);
      if (Object.keys(settings).length > 0) vhost.topics.configure(undefined, settings);
      for (const { stream, role, actions } of grants) grant(c, vhost, stream, role, actions);
      return done(c);
    })
    .delete('/', async (c) => {
      scope.checkRole(c, 'administrator');
      const find = (): VirtualHost => broker.vhosts.get(scope.vhostName(c)) ?? scope.session(c).vhost;
      await broker.cluster.excusePause(find().queues.size + find().bindings.size);
      const vhost = find();
      if (vhost.queues.size > 0 && !flagOf(c, 'force'))
        throw new RefusedError('in-use', 'Cannot delete non empty namespace: it has topics or queues');
      broker.deleteVirtualHost(vhost);
      return done(c);
    })
    .get('/', (c) => {
      const policies = describePolicies(scope.observe(c).settingsOf(undefined));
      const vhost = broker.vhosts.get(scope.vhostName(c))!;
      const seesGrants = hasRole(c.var.principal, 'administrator');
      return c.json({ ...policies, auth_policies: seesGrants ? describeGrants(broker, vhost) : undefined });
    })
    .get('/topics', (c) => {
      const mode = c.req.query('mode') ?? 'PERSISTENT';
      if (!LIST_MODES.includes(mode))
        throw preconditionFailed(`the parameter 'mode' must be one of ${LIST_MODES.join(', ')}`);
      const names = scope.session(c).vhost.topics.list();
      const wanted = names.filter((name) => mode !== (name.isPersistent ? 'NON_PERSISTENT' : 'PERSISTENT'));
      return c.json(wanted.map(String));
    });
}

/** A namespace's persistent topics, or its non-persistent topics. */
export function domainRoutes(scope: Scope): Hono<Env> {
  const answer = (c: Context<Env>, names: TopicName[]): Response =>
    c.json(
      names.filter((name) => name.isPersistent === (c.req.param('domain') === 'persistent')).map(String),
    );
  return new Hono<Env>()
    .get('/', (c) => answer(c, scope.observe(c).list()))
    .get('/partitioned', (c) => answer(c, scope.observe(c).listPartitioned()));
}
