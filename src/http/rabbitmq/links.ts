// The status of shovels and of federation, in RabbitMQ's shapes and with Keyway's figures added.
import type { Context } from 'hono';
import { ClusterQuery } from '../../broker/cluster/cluster-query.ts';
import { withoutCredentials } from '../../broker/definitions/links.ts';
import type { LinkStatus } from '../../broker/link-status.ts';
import { parameterKey } from '../../broker/policies/federation.ts';
import type { Env } from '../context.ts';
import { outsideEdit } from '../edits.ts';
import { found } from '../errors.ts';
import { managed } from '../vhost-scope.ts';
import { deleted, listItems, type ManagementApi, monitoring, policymaker, show } from './api.ts';

type LinkOnNode = LinkStatus & { readonly node: string };

export function addLinkRoutes({ routes, broker }: ManagementApi): void {
  const askLinks = new ClusterQuery<void, LinkOnNode[]>('links', async () =>
    (await broker.links.list()).map((link) => ({ ...link, node: broker.cluster.node })),
  ).answerOn(broker);
  const restartAnywhere = new ClusterQuery('restart-link', (_, id: string) =>
    broker.links.restart(id),
  ).answerOn(broker);
  const linksOf = async (c: Context<Env>, kind: LinkStatus['kind']): Promise<LinkOnNode[]> => {
    const vhosts = new Set(managed.names(c));
    return (await askLinks()).flat().filter((link) => link.kind === kind && vhosts.has(link.vhost));
  };
  const shovelOf = async (c: Context<Env>): Promise<LinkOnNode> =>
    found((await linksOf(c, 'shovel')).find(({ name }) => name === c.req.param('name')));
  const restart = async (c: Context<Env>, { id }: LinkStatus): Promise<Response> => {
    await restartAnywhere(id);
    return deleted(c);
  };
  routes
    .get('/shovels/:vhost?', monitoring, async (c) =>
      listItems(c, (await linksOf(c, 'shovel')).map(describeShovel)),
    )
    .get('/shovels/vhost/:vhost/:name', monitoring, async (c) => {
      const shovel = describeShovel(await shovelOf(c));
      const { value } = found(managed.vhost(c).parameters.get(parameterKey('shovel', shovel.name)));
      return show(c, { ...shovel, component: 'shovel', value: withoutCredentials(value) });
    })
    .delete('/shovels/vhost/:vhost/:name', policymaker, (c) =>
      deleted(c, managed.vhost(c).parameters.delete(parameterKey('shovel', c.req.param('name')))),
    )
    .delete('/shovels/vhost/:vhost/:name/restart', policymaker, outsideEdit, async (c) =>
      restart(c, await shovelOf(c)),
    )
    .get('/federation-links/:vhost?', monitoring, async (c) =>
      listItems(c, (await linksOf(c, 'federation')).map(describeFederation)),
    )
    .on(
      'GET',
      ['/federation-links/state/down', '/federation-links/:vhost/state/down'],
      monitoring,
      async (c) => {
        const down = (await linksOf(c, 'federation')).filter(({ state }) => state !== 'running');
        return listItems(c, down.map(describeFederation));
      },
    )
    .delete('/federation-links/vhost/:vhost/:id/:node/restart', policymaker, outsideEdit, async (c) =>
      restart(c, found((await linksOf(c, 'federation')).find(({ id }) => id === c.req.param('id')))),
    );
}

export type ShovelJson = ReturnType<typeof describeShovel>;

function describeShovel(link: LinkOnNode) {
  const { name, state, reason, source, destination } = link;
  return {
    name,
    type: 'dynamic',
    blocked_status: state === 'blocked' ? state : 'running',
    reason,
    paused: link.isPaused,
    src_uri: source.uri,
    src_protocol: source.address === undefined ? 'amqp091' : 'amqp10',
    src_address: source.address,
    src_queue: source.queue,
    src_exchange: source.exchange,
    src_exchange_key: source.key,
    dest_uri: destination.uri,
    dest_protocol: destination.address === undefined ? 'amqp091' : 'amqp10',
    dest_address: destination.address,
    dest_queue: destination.queue,
    dest_exchange: destination.exchange,
    dest_exchange_key: destination.key,
    ...describeLink(link),
  };
}

export type FederationJson = ReturnType<typeof describeFederation>;

function describeFederation(link: LinkOnNode) {
  const { name, state, reason, source, destination } = link;
  const isQueue = destination.queue !== undefined;
  return {
    type: isQueue ? 'queue' : 'exchange',
    queue: destination.queue,
    upstream_queue: isQueue ? source.queue : undefined,
    exchange: isQueue ? undefined : destination.exchange,
    upstream_exchange: isQueue ? undefined : source.exchange,
    upstream: name,
    status: reason === undefined ? state : 'error',
    error: reason,
    uri: source.uri,
    ...describeLink(link),
  };
}

export type LinkJson = ReturnType<typeof describeLink>;

function describeLink(link: LinkOnNode) {
  const { id, vhost, node, state, lastError, forwarded, rate, pending } = link;
  return {
    id,
    vhost,
    node,
    state,
    timestamp: new Date(link.since).toISOString().slice(0, 19).replace('T', ' '),
    user: link.user ?? null,
    last_error: lastError?.text ?? null,
    last_error_at: lastError ? new Date(lastError.time).toISOString() : null,
    forwarded,
    rate,
    pending,
    backlog: link.backlog ?? null,
  };
}
