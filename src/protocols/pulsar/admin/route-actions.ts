// What each admin route does, in the audit trail's terms. A test fails if a changing route is not here.
import type { Action, Fields } from '../../../broker/events/actions.ts';
import { TopicName } from '../../../broker/topics/topic-name.ts';
import type { RequestParts, RouteAction, RouteActions } from '../../../http/audit/middleware.ts';
import { vhostOfNamespace } from '../../../support/pulsar-names.ts';
import { subscriptionIn } from './parameters.ts';
import { type Level, routesAt } from './policy-table.ts';
import { NAMESPACE_PATH, TOPIC_PATH } from './scope.ts';

const NAMESPACE = `/admin/v2/namespaces/${NAMESPACE_PATH}`;
const TOPIC = `/admin/v2/${TOPIC_PATH}`;
const SCHEMA = `/admin/v2/schemas/${NAMESPACE_PATH}/:topic/schema`;
const SUBSCRIPTION = `${TOPIC}/subscription/:subscription`;

function namesIn({ params }: RequestParts): Fields {
  const { domain = 'persistent', tenant, namespace, topic }: Partial<typeof params> = params;
  const subscription = subscriptionIn(params);
  if (topic === undefined) return { vhost: vhostOfNamespace(`${tenant}/${namespace}`), subscription };
  const { vhost, stream } = TopicName.parse(`${domain}://${tenant}/${namespace}/${topic}`);
  return { vhost, name: stream, subscription };
}

const plain = (action: Action, more?: (request: RequestParts) => Fields): RouteAction => ({
  action,
  operations: (request) => [{ ...namesIn(request), ...more?.(request) }],
});

const set = (action: Action, setting: string): RouteAction => ({
  ...plain(action, ({ body }) => ({ setting, value: body })),
  readsBody: true,
});

function policyActions(level: Level, base: string): RouteActions {
  const action = `${level}.set` as const;
  const grants = (name: Action): RouteAction => ({
    ...plain(name, ({ params }) => ({ user: params.role })),
    isRecordedBelow: true,
  });
  const policies = routesAt(level).flatMap(({ method, path }): [string, RouteAction][] => {
    const settingIn = ({ query }: RequestParts): string => [path, query.backlogQuotaType].join(' ').trim();
    const setting = plain(action, (request) => ({
      setting: settingIn(request),
      value: request.query[path] ?? request.body,
    }));
    return [
      [`${method} ${base}/${path}`, { ...setting, readsBody: true }],
      [`DELETE ${base}/${path}`, plain(action, (request) => ({ setting: settingIn(request), value: null }))],
    ];
  });
  return {
    ...Object.fromEntries(policies),
    [`POST ${base}/permissions/:role`]: grants('permission.set'),
    [`DELETE ${base}/permissions/:role`]: grants('permission.clear'),
  };
}

// prettier-ignore
export const ROUTE_ACTIONS: RouteActions = {
  'PUT /admin/v2/clusters/:cluster': null,
  'POST /admin/v3/transactions/abortTransaction/:coordinator/:id': { action: 'transaction.abort' },
  'PUT /admin/v2/tenants/:tenant': { action: 'tenant.set' },
  'POST /admin/v2/tenants/:tenant': { action: 'tenant.set' },
  'DELETE /admin/v2/tenants/:tenant': { action: 'tenant.delete' },

  [`PUT ${NAMESPACE}`]: plain('namespace.set', () => ({ setting: 'policies' })),
  [`DELETE ${NAMESPACE}`]: plain('vhost.delete', (request) => ({ name: namesIn(request).vhost, vhost: undefined })),
  // A later entry overrides these two where its path matches too.
  [`POST ${TOPIC}/:subscription/dispatchRate`]: { ...plain('topic.set', ({ params, body }) => ({ setting: `dispatchRate of ${params.subscription}`, value: body })), readsBody: true },
  [`DELETE ${TOPIC}/:subscription/dispatchRate`]: plain('topic.set', ({ params }) => ({ setting: `dispatchRate of ${params.subscription}`, value: null })),
  ...policyActions('namespace', NAMESPACE),
  ...policyActions('topic', TOPIC),

  [`PUT ${TOPIC}`]: plain('topic.create'),
  [`DELETE ${TOPIC}`]: plain('topic.delete'),
  [`PUT ${TOPIC}/partitions`]: set('topic.create', 'partitions'),
  [`POST ${TOPIC}/partitions`]: set('topic.set', 'partitions'),
  [`DELETE ${TOPIC}/partitions`]: plain('topic.delete'),
  [`POST ${TOPIC}/lastSequenceIds`]: plain('topic.set', () => ({ setting: 'lastSequenceIds' })),
  [`PUT ${TOPIC}/unload`]: plain('topic.unload'),
  [`PUT ${TOPIC}/compaction`]: plain('stream.compact'),
  [`POST ${SCHEMA}`]: plain('schema.add'),
  [`DELETE ${SCHEMA}`]: plain('schema.delete'),

  [`PUT ${SUBSCRIPTION}`]: plain('subscription.create'),
  [`DELETE ${SUBSCRIPTION}`]: plain('subscription.delete'),
  [`DELETE ${TOPIC}/subscription/__compaction`]: plain('subscription.delete', () => ({ subscription: '__compaction' })),
  [`PUT ${SUBSCRIPTION}/properties`]: plain('subscription.set', () => ({ setting: 'properties' })),
  [`POST ${SUBSCRIPTION}/skip_all`]: plain('subscription.seek', () => ({ position: 'next' })),
  [`POST ${SUBSCRIPTION}/skip/:count`]: plain('subscription.seek', ({ params }) => ({ position: { skip: Number(params.count) } })),
  [`POST ${SUBSCRIPTION}/expireMessages/:seconds`]: plain('subscription.expire', ({ params }) => ({ seconds: Number(params.seconds) })),
  [`POST ${SUBSCRIPTION}/expireMessages`]: { ...plain('subscription.expire', ({ body }) => ({ position: body })), readsBody: true },
  [`POST ${SUBSCRIPTION}/analyzeBacklog`]: null,
  [`POST ${TOPIC}/all_subscription/expireMessages/:seconds`]: plain('topic.expire', ({ params }) => ({ seconds: Number(params.seconds) })),
  [`POST ${TOPIC}/terminate`]: plain('topic.terminate'),
  [`POST ${TOPIC}/terminate/partitions`]: plain('topic.terminate'),
  [`DELETE ${TOPIC}/truncate`]: plain('topic.truncate'),
  [`PUT ${TOPIC}/offload`]: plain('topic.offload'),
  [`PUT ${NAMESPACE}/unload`]: plain('namespace.unload'),
  [`POST ${NAMESPACE}/clearBacklog`]: plain('namespace.clear'),
  [`POST ${NAMESPACE}/clearBacklog/:subscription`]: plain('namespace.clear'),
  [`POST ${NAMESPACE}/unsubscribe/:subscription`]: plain('namespace.unsubscribe'),
  [`POST /admin/v2/schemas/${NAMESPACE_PATH}/:topic/compatibility`]: null,
  [`POST /admin/v2/schemas/${NAMESPACE_PATH}/:topic/version`]: null,
  [`POST ${SUBSCRIPTION}/resetcursor/:time{\\d+}`]: plain('subscription.seek', ({ params }) => ({ position: { time: Number(params.time) } })),
  [`POST ${SUBSCRIPTION}/resetcursor`]: { ...plain('subscription.seek', ({ body }) => ({ position: body })), readsBody: true },
};
