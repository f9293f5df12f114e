// Pulsar's grants are a view of the users' permissions in the virtual host, and have no store of their own.
import { type Context, Hono } from 'hono';
import { z } from 'zod';
import { listsName, namesListedIn, withName } from '../../../broker/access/name-patterns.ts';
import { NO_PASSWORD } from '../../../broker/access/passwords.ts';
import { EVERYTHING, type Permission } from '../../../broker/access/permissions.ts';
import { hasRole } from '../../../broker/access/users.ts';
import type { Broker } from '../../../broker/broker.ts';
import { checkName } from '../../../broker/limits.ts';
import { TopicName } from '../../../broker/topics/topic-name.ts';
import type { VirtualHost } from '../../../broker/virtual-host.ts';
import type { Env } from '../../../http/context.ts';
import { preconditionFailed, RefusedError } from '../../../support/errors.ts';
import { Pattern } from '../../../support/pattern.ts';
import { done, jsonBodyOf } from './bodies.ts';
import type { Scope } from './scope.ts';

const RIGHTS = { consume: 'read', produce: 'write' } as const;
export const NO_PERMISSION: Permission = { configure: '', write: '', read: '' };

/** The actions besides these two are for Functions and their kin, which Keyway lacks, so they grant nothing. */
export const ACTIONS = z.array(z.enum(['produce', 'consume', 'functions', 'sources', 'sinks', 'packages']));

/** The actions of each role. */
export type Grants = Record<string, z.infer<typeof ACTIONS>>;

/** The routes under a namespace's path or a topic's. */
export function grantRoutes(scope: Scope): Hono<Env> {
  const subject = (c: Context<Env>): [VirtualHost, TopicName | undefined] => {
    const name = c.req.param('topic') === undefined ? undefined : scope.name(c);
    if (name === undefined && c.req.method === 'POST') scope.makeOnFirstUse(c);
    const vhost = scope.broker.vhosts.get(scope.vhostName(c)) ?? scope.session(c).vhost;
    if (name !== undefined) scope.streams(c, vhost.topics);
    if (name !== undefined && vhost.topics.superStreamOf(name))
      throw new RefusedError(
        'not-allowed',
        `${name.toString()} is a super stream: grant each of its streams`,
      );
    return [vhost, name];
  };
  return new Hono<Env>()
    .get('/permissions', (c) => {
      scope.checkRole(c, 'administrator');
      const [vhost, name] = subject(c);
      return c.json(grantsOn(scope.broker, vhost, [undefined, name?.whole.stream, name?.stream]));
    })
    .post('/permissions/:role', async (c) => {
      scope.checkRole(c, 'administrator');
      const actions = await jsonBodyOf(c, ACTIONS);
      const [vhost, name] = subject(c);
      grant(c, vhost, name?.stream, c.req.param('role'), actions);
      return done(c);
    })
    .delete('/permissions/:role', (c) => {
      scope.checkRole(c, 'administrator');
      const [vhost, name] = subject(c);
      grant(c, vhost, name?.stream, c.req.param('role'), undefined);
      return done(c);
    });
}

/** The `auth_policies` of a namespace's policies. */
export function describeGrants(broker: Broker, vhost: VirtualHost): object {
  const listed = [...vhost.permissions.all.values()].flatMap(({ read, write }) =>
    [read, write].flatMap(namesListedIn),
  );
  const topics = [...new Set(listed)]
    .map((stream) => new TopicName(vhost.name, stream))
    .filter(
      (name) => vhost.queues.get(name.stream)?.type === 'stream' || vhost.topics.partitionsOf(name) > 0,
    );
  return {
    namespace_auth: grantsOn(broker, vhost, [undefined]),
    destination_auth: Object.fromEntries(
      topics.map((name) => [name.toString(), grantsOn(broker, vhost, [name.stream])]),
    ),
    subscription_auth_roles: {},
  };
}

/**
 * Sets a role's actions on a stream or, with no stream, on the namespace. `undefined` revokes them. A role that is no
 * user yet becomes a user with no password, who logs in by token or certificate.
 */
export function grant(
  c: Context<Env>,
  { name: vhost, permissions }: VirtualHost,
  stream: string | undefined,
  role: string,
  actions: Grants[string] | undefined,
): void {
  const { users, events } = c.env.broker;
  const permission = permissionAfter(permissions.all.get(role) ?? NO_PERMISSION, stream, role, actions);
  const { actor } = c.var.audit;
  if (Object.values(permission).every((pattern) => pattern === '')) {
    if (permissions.clear(role))
      events.record(actor, { action: 'permission.clear', fields: { vhost, user: role } });
    return;
  }
  if (users.get(role) === undefined) {
    users.set({ name: role, password: NO_PASSWORD, tags: [], limits: {} });
    events.record(actor, { action: 'user.set', fields: { name: role, new: true, tags: [] } });
  }
  permissions.set(role, permission);
  events.record(actor, { action: 'permission.set', fields: { vhost, user: role, ...permission } });
}

/** Throws for a grant that cannot be made, and changes nothing. */
export function permissionAfter(
  before: Permission,
  stream: string | undefined,
  role: string,
  actions: Grants[string] | undefined,
): Permission {
  checkName('user', role);
  const after = { ...before };
  if (actions === undefined) after.configure = withName(before.configure, stream, false);
  for (const action of ['consume', 'produce'] as const) {
    const isGranted = actions?.includes(action) === true;
    const pattern = (after[RIGHTS[action]] = Pattern.check(
      withName(before[RIGHTS[action]], stream, isGranted),
    ));
    // As in Pulsar, a grant on the namespace outlasts a topic's. Any other pattern that matches would go unseen.
    const rest = withName(pattern, undefined, false);
    if (!isGranted && stream !== undefined && rest !== '' && new Pattern(rest).test(stream))
      throw preconditionFailed(
        `user '${role}' may ${action} by the permission '${rest}': change that with set_permissions`,
      );
  }
  return after;
}

/** Like Pulsar's superusers, administrators who have every permission are not listed. */
function grantsOn(
  { users }: Broker,
  { permissions }: VirtualHost,
  streams: readonly (string | undefined)[],
): Grants {
  const entries = Array.from(permissions.all, ([role, permission]): [string, Grants[string]] => {
    const isSuperuser =
      hasRole(users.get(role), 'administrator') && permission.configure === EVERYTHING.configure;
    const isGranted = (action: keyof typeof RIGHTS): boolean =>
      !isSuperuser && streams.some((stream) => listsName(permission[RIGHTS[action]], stream));
    return [role, (['consume', 'produce'] as const).filter(isGranted)];
  });
  return Object.fromEntries(entries.filter(([, actions]) => actions.length > 0));
}
