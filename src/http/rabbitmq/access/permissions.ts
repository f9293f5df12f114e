import type { Context } from 'hono';
import { z } from 'zod';
import { checkPatternsAreReadable } from '../../../broker/cluster/feature-level.ts';
import { permissionShape, topicPermissionShape } from '../../../broker/definitions/shapes.ts';
import type { VirtualHost } from '../../../broker/virtual-host.ts';
import { readBody } from '../../body.ts';
import type { Env } from '../../context.ts';
import { badRequest, found, notFound } from '../../errors.ts';
import { managed } from '../../vhost-scope.ts';
import { administrator, deleted, listItems, type ManagementApi, saved, show } from '../api.ts';

type Grants = (vhost: VirtualHost) => { user: string; vhost: string; exchange?: string }[];

const onResources = ({ name, permissions }: VirtualHost) =>
  Array.from(permissions.all, ([user, patterns]) => ({ user, vhost: name, ...patterns }));

const onTopics = ({ name, permissions }: VirtualHost) =>
  permissions.allOnTopics.map((each) => ({ ...each, vhost: name }));

export type PermissionJson = ReturnType<typeof onResources>[number];
export type TopicPermissionJson = ReturnType<typeof onTopics>[number];

export function addPermissionRoutes({ routes, broker }: ManagementApi): void {
  const grantsOf = (c: Context<Env>, grants: Grants): ReturnType<Grants> => {
    const all = managed.vhosts(c).flatMap(grants);
    const user = c.req.param('user');
    if (user === undefined) return all;
    found(broker.users.get(user));
    return all.filter((each) => each.user === user);
  };
  const grantee = (c: Context): [VirtualHost, string] => {
    const [vhost, user] = [broker.vhosts.get(c.req.param('vhost')!), broker.users.get(c.req.param('user')!)];
    if (vhost === undefined || user === undefined)
      throw badRequest('vhost_or_user_not_found', { missing: vhost === undefined ? 'vhost' : 'user' });
    return [vhost, user.name];
  };

  for (const [kind, grants] of Object.entries({ permissions: onResources, 'topic-permissions': onTopics })) {
    routes.on('GET', [`/${kind}`, `/vhosts/:vhost/${kind}`, `/users/:user/${kind}`], administrator, (c) =>
      listItems(c, grantsOf(c, grants)),
    );
  }
  routes
    .get('/permissions/:vhost/:user', administrator, (c) => show(c, found(grantsOf(c, onResources).at(0))))
    .put('/permissions/:vhost/:user', administrator, async (c) => {
      const permission = await readBody(c, permissionShape);
      const [vhost, user] = grantee(c);
      checkPatternsAreReadable(c.env.broker.cluster, ...Object.values(permission));
      return saved(c, vhost.permissions.set(user, permission));
    })
    .delete('/permissions/:vhost/:user', administrator, (c) =>
      deleted(c, managed.vhost(c).permissions.clear(c.req.param('user'))),
    )
    .get('/topic-permissions/:vhost/:user/:exchange?', administrator, (c) => {
      const wanted = c.req.param('exchange');
      const own = grantsOf(c, onTopics).filter(({ exchange }) => exchange === (wanted ?? exchange));
      if (own.length === 0) throw notFound();
      return show(c, own);
    })
    .put('/topic-permissions/:vhost/:user/:exchange?', administrator, async (c) => {
      const named = c.req.param('exchange');
      // An exchange in the path takes the place of the body's.
      const shape = z.preprocess(
        (body) => (named === undefined ? body : { ...(body as object), exchange: named }),
        topicPermissionShape,
      );
      const { exchange, ...patterns } = await readBody(c, shape);
      const [vhost, user] = grantee(c);
      checkPatternsAreReadable(c.env.broker.cluster, ...Object.values(patterns));
      return saved(c, vhost.permissions.setOnTopic(user, exchange, patterns));
    })
    .delete('/topic-permissions/:vhost/:user/:exchange?', administrator, (c) => {
      // Only the query can hold the default exchange's empty name.
      const exchange = c.req.param('exchange') ?? c.req.query('exchange');
      return deleted(c, managed.vhost(c).permissions.clearOnTopic(c.req.param('user'), exchange));
    });
}
