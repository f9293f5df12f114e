// What each route of the API does, in the audit trail's terms. A test fails if a changing route is not here.
import { userShape, vhostShape } from '../../broker/definitions/shapes.ts';
import { ACTIONS, type Action, type Fields, passwordChangeOf } from '../../broker/events/actions.ts';
import type { RequestParts, RouteAction, RouteActions } from './middleware.ts';

const objectIn = (body: unknown): Fields =>
  typeof body === 'object' && body !== null ? (body as Fields) : {};

/** Only the action's own facts come from the request, or the request could give its entry another subject. */
function factsIn(action: Action, given: unknown): Fields {
  const fields = objectIn(given);
  return Object.fromEntries(
    ACTIONS[action].facts.flatMap((name) => (name in fields ? [[name, fields[name]]] : [])),
  );
}

const plain = (action: Action, more: (request: RequestParts) => Fields = () => ({})): RouteAction => ({
  action,
  operations: (request) => [{ ...request.params, ...more(request) }],
});

/** `given` are the fields that the route takes from its body, where those are not all of the action's facts. */
const withBody = (action: Action, given?: string, isChange?: (body: Fields) => boolean): RouteAction => ({
  action,
  readsBody: true,
  operations: ({ params, body }) => {
    const facts = Object.entries(factsIn(action, body)).filter(
      ([name]) => given?.split(' ').includes(name) ?? true,
    );
    return isChange?.(objectIn(body)) === false ? [] : [{ ...Object.fromEntries(facts), ...params }];
  },
});

const held = (action: Action): RouteAction =>
  plain(action, ({ query: { exchange, key, reason, queue } }) => ({ exchange, key, reason, queue }));

const below = (route: RouteAction): RouteAction => ({ ...route, isRecordedBelow: true });

const binding = (action: Action): RouteAction =>
  below(
    plain(action, ({ params: { source, kind, destination } }) => ({
      source_name: source,
      destination_kind: kind === 'q' ? 'queue' : 'exchange',
      destination_name: destination,
    })),
  );

/** For a path whose `vhost` or `user` is the subject itself. */
const about = (parameter: string, route: RouteAction): RouteAction => ({
  ...route,
  operations: (request) =>
    route.operations!(request).map((fields) => ({
      ...fields,
      name: request.params[parameter],
      vhost: undefined,
    })),
});

const parameterOf = (action: Action, fields: Fields): RouteAction => plain(action, () => fields);

const SET_USER: RouteAction = {
  action: 'user.set',
  readsBody: true,
  operations: ({ params, body }) => {
    const user = userShape.safeParse(body).data ?? {};
    return [{ ...params, tags: user.tags, ...passwordChangeOf(user) }];
  },
};

const DELETE_USERS: RouteAction = {
  action: 'user.delete',
  readsBody: true,
  operations: ({ body, broker }) => {
    const { users } = objectIn(body);
    const names = new Set(Array.isArray(users) ? users.filter((name) => typeof name === 'string') : []);
    return [...names].flatMap((name) => (broker.users.get(name) ? { name } : []));
  },
};

const SET_VHOST: RouteAction = {
  action: 'vhost.set',
  readsBody: true,
  operations: ({ params, body }) => [
    { ...vhostShape.safeParse(body).data, tracing: objectIn(body).tracing ?? undefined, name: params.vhost },
  ],
};

const protection = (isProtected: boolean): RouteAction =>
  about(
    'vhost',
    plain('vhost.set', () => ({ protected_from_deletion: isProtected })),
  );

const CLOSE_CONNECTIONS: RouteAction = {
  action: 'connection.close_many',
  readsBody: true,
  operations: ({ body }) => {
    const { vhost, node, limit } = objectIn(body);
    return [{ vhost: typeof vhost === 'string' ? vhost : undefined, node, limit }];
  },
};

const IMPORT = below(plain('definitions.import'));
const BACKUP = plain('backup.take', ({ query }) => ({ partial: query.partial === 'true' || undefined }));
const BINDING = '/api/bindings/:vhost/e/:source/:kind{[qe]}/:destination';
const QUEUE = '/api/keyway/queues/:vhost/:name';

// prettier-ignore
export const ROUTE_ACTIONS: RouteActions = {
  'PUT /api/users/:name': SET_USER,
  'DELETE /api/users/:name': plain('user.delete'),
  'POST /api/users/bulk-delete': DELETE_USERS,
  'PUT /api/user-limits/:user/:limit': about('user', withBody('user.limit.set')),
  'DELETE /api/user-limits/:user/:limit': about('user', plain('user.limit.clear')),
  'PUT /api/permissions/:vhost/:user': withBody('permission.set'),
  'DELETE /api/permissions/:vhost/:user': plain('permission.clear'),
  'PUT /api/topic-permissions/:vhost/:user/:exchange?': withBody('topic.permission.set'),
  'DELETE /api/topic-permissions/:vhost/:user/:exchange?': plain('topic.permission.clear', ({ params, query }) => ({ exchange: params.exchange ?? query.exchange })),
  'POST /api/keyway/users/:name/token': withBody('token.issue'),
  'POST /api/keyway/login': null,
  'DELETE /api/keyway/transactions/:id': plain('transaction.abort'),
  'DELETE /api/connections/:name': plain('connection.close'),
  'DELETE /api/connections/username/:user': plain('connection.close_all'),
  'DELETE /api/stream/connections/:vhost/:name': plain('connection.close'),
  'POST /api/keyway/close-connections': CLOSE_CONNECTIONS,
  'DELETE /api/mqtt/sessions/:vhost/:client_id': plain('mqtt.session.delete'),

  'PUT /api/vhosts/:vhost': SET_VHOST,
  'DELETE /api/vhosts/:vhost': about('vhost', plain('vhost.delete')),
  'POST /api/vhosts/:vhost/deletion/protection': protection(true),
  'DELETE /api/vhosts/:vhost/deletion/protection': protection(false),
  'POST /api/vhosts/:vhost/start/:node': null,
  'PUT /api/vhost-limits/:vhost/:limit': about('vhost', withBody('vhost.limit.set')),
  'DELETE /api/vhost-limits/:vhost/:limit': about('vhost', plain('vhost.limit.clear')),
  'PUT /api/policies/:vhost/:name': withBody('policy.set'),
  'DELETE /api/policies/:vhost/:name': plain('policy.clear'),
  'PUT /api/keyway/policies/:vhost/:name': withBody('policy.set'),
  'PUT /api/keyway/policies/:vhost/:name/dry-run': null,
  'DELETE /api/keyway/policies/:vhost/:name/dry-run': null,
  'PUT /api/operator-policies/:vhost/:name': withBody('operator_policy.set'),
  'DELETE /api/operator-policies/:vhost/:name': plain('operator_policy.clear'),
  'PUT /api/keyway/operator-policies/:vhost/:name': withBody('operator_policy.set'),
  'PUT /api/keyway/operator-policies/:vhost/:name/dry-run': null,
  'DELETE /api/keyway/operator-policies/:vhost/:name/dry-run': null,
  'PUT /api/parameters/:component/:vhost/:name': plain('parameter.set'),
  'DELETE /api/parameters/:component/:vhost/:name': plain('parameter.clear'),
  'PUT /api/global-parameters/:name': parameterOf('parameter.set', { component: 'global' }),
  'DELETE /api/global-parameters/:name': parameterOf('parameter.clear', { component: 'global' }),
  'PUT /api/cluster-name': parameterOf('parameter.set', { component: 'global', name: 'cluster_name' }),
  'PUT /api/feature-flags/:name/enable': null,
  'DELETE /api/shovels/vhost/:vhost/:name': parameterOf('parameter.clear', { component: 'shovel' }),
  'DELETE /api/shovels/vhost/:vhost/:name/restart': plain('link.restart'),
  'DELETE /api/federation-links/vhost/:vhost/:id/:node/restart': plain('link.restart', ({ params }) => ({ name: params.id })),

  'PUT /api/exchanges/:vhost/:name': below(plain('exchange.declare')),
  'DELETE /api/exchanges/:vhost/:name': below(plain('exchange.delete')),
  'PUT /api/queues/:vhost/:name': below(plain('queue.declare')),
  'DELETE /api/queues/:vhost/:name': below(plain('queue.delete')),
  'PUT /api/stream/super-streams/:vhost/:name': below(plain('exchange.declare')),
  'DELETE /api/stream/super-streams/:vhost/:name': below(plain('exchange.delete')),
  [`POST ${BINDING}`]: binding('binding.add'),
  [`DELETE ${BINDING}/:key`]: binding('binding.remove'),
  [`POST ${QUEUE}/rebind`]: withBody('queue.rebind', 'exchange patterns force sweep', ({ dryRun }) => dryRun !== true),
  [`POST ${QUEUE}/rebind/undo`]: withBody('queue.rebind.undo', 'exchange'),

  'POST /api/exchanges/:vhost/:name/publish': null,
  'POST /api/keyway/exchanges/:vhost/:name/route': null,
  // Not `below`: the request may be relayed to a node of feature level 1, which records nothing.
  'DELETE /api/queues/:vhost/:name/contents': plain('queue.purge'),
  'POST /api/queues/:vhost/:name/get': withBody('queue.get', 'ackmode', ({ ackmode }) => !(typeof ackmode === 'string' && ackmode.endsWith('requeue_true'))),
  [`DELETE ${QUEUE}/contents`]: plain('queue.purge'),
  [`POST ${QUEUE}/compact`]: plain('stream.compact'),
  [`POST ${QUEUE}/subscriptions/:subscription/seek`]: withBody('subscription.seek'),
  [`DELETE ${QUEUE}/subscriptions/:subscription`]: plain('subscription.delete'),
  'POST /api/keyway/held/:vhost/replay': held('held.replay'),
  'DELETE /api/keyway/held/:vhost': held('held.drop'),
  'POST /api/keyway/erase': plain('storage.erase'),

  'GET /api/definitions/:vhost?': plain('definitions.export'),
  'POST /api/definitions/:vhost?': IMPORT,
  'GET /api/all-configuration': plain('definitions.export'),
  'POST /api/all-configuration': IMPORT,
  'POST /api/keyway/definitions/:vhost?': IMPORT,
  'GET /api/keyway/backup': BACKUP,
  'POST /api/keyway/backup': BACKUP,
  'POST /api/keyway/restore': plain('restore.begin'),
  'PUT /api/keyway/restore/:id/:journal/segments/:name': null,
  'POST /api/keyway/restore/:id/:journal/logs': null,
  'PUT /api/keyway/restore/:id': plain('restore.commit'),
  'DELETE /api/keyway/restore/:id': plain('restore.abandon'),
  'POST /api/keyway/nodes/:name/drain': plain('node.drain'),
  'POST /api/keyway/nodes/:name/revive': plain('node.revive'),
  'PUT /api/keyway/nodes/:node/settings': about('node', withBody('node.set')),
  'POST /api/keyway/node/stop': {
    action: 'node.stop',
    operations: ({ broker }) => [{ name: broker.cluster.node }],
  },
  'POST /api/rebalance/queues': null,
  'DELETE /api/keyway/nodes/:name': plain('node.forget'),
};
