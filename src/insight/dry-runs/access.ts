// The dry runs of actions that end connections and links.
import { hasRole } from '../../broker/access/users.ts';
import type { Broker } from '../../broker/broker.ts';
import { ClusterQuery } from '../../broker/cluster/cluster-query.ts';
import { type Connection, nameOf } from '../../broker/connections.ts';
import type { LinkStatus } from '../../broker/link-status.ts';
import { EVERY_UPSTREAM, UPSTREAM, UPSTREAM_SET } from '../../broker/policies/federation.ts';
import { Session } from '../../broker/session.ts';
import type { Parameter, VirtualHost } from '../../broker/virtual-host.ts';
import { parseAmqpUri } from '../../support/amqp-uri.ts';
import { ProtectedError } from '../../support/errors.ts';
import { counting, type Effect, naming, sumOf } from './effect.ts';
import { previewDeletion } from './topology.ts';

/** A field that is absent matches every connection. */
interface ClientFilter {
  readonly name?: string;
  /** A principal's id. */
  readonly user?: string | undefined;
  readonly vhost?: string | undefined;
}

interface Client {
  readonly name: string;
  readonly consumers: number;
  readonly exclusiveQueues: readonly { readonly name: string; readonly messages: number }[];
}

export const CLIENTS = new ClusterQuery('dry-run-clients', ({ connections }, filter: ClientFilter) =>
  [...connections.all].filter((connection) => isMatch(connection, filter)).map(describeClient),
);

export const LINKS = new ClusterQuery<void, LinkStatus[]>('dry-run-links', ({ links }) => links.list());

function isMatch(connection: Connection, { name, user, vhost }: ClientFilter): boolean {
  return (
    (name === undefined || nameOf(connection) === name) &&
    (user === undefined || connection.principal.id === user) &&
    (vhost === undefined || [...connection.sessions].some((session) => session.vhost.name === vhost))
  );
}

function describeClient(connection: Connection): Client {
  const exclusiveQueues = [...connection.sessions]
    .flatMap((session) => (session instanceof Session ? [...session.exclusiveQueues] : []))
    .map(({ name, account }) => ({ name, messages: account.total }));
  return {
    name: connection.ownName || nameOf(connection),
    consumers: sumOf(connection.describe().channels, ({ consumers }) => consumers.length),
    exclusiveQueues,
  };
}

export async function previewClosing(broker: Broker, filter: ClientFilter): Promise<Effect[]> {
  const clients = (await CLIENTS.askAll(broker, filter)).flat();
  const queues = clients.flatMap(({ exclusiveQueues }) => exclusiveQueues);
  return [
    ...naming('connections', clients),
    ...counting(
      'consumers',
      sumOf(clients, ({ consumers }) => consumers),
    ),
    ...naming('exclusive-queues', queues),
    ...counting(
      'messages',
      sumOf(queues, ({ messages }) => messages),
    ),
  ];
}

/** For a user who is deleted or, with `vhost`, who loses the permissions in that virtual host. */
export async function previewLossOfAccess(broker: Broker, user: string, vhost?: string): Promise<Effect[]> {
  const [closing, links] = await Promise.all([previewClosing(broker, { user, vhost }), LINKS.askAll(broker)]);
  const stops = (link: LinkStatus): boolean =>
    localVhostsOf(link).some((local) => local === (vhost ?? local) && runsOnlyAs(broker, link, local, user));
  const permitted = [...broker.vhosts.values()].filter(({ permissions }) => permissions.all.has(user));
  return [
    ...naming('links', links.flat().filter(stops)),
    ...closing,
    ...naming('permissions', vhost === undefined ? permitted : []),
  ];
}

/** A link with no maker runs as any administrator who has permissions in the virtual host. */
function runsOnlyAs({ users, vhosts }: Broker, link: LinkStatus, vhost: string, user: string): boolean {
  if (link.user !== undefined) return link.user === user;
  const administrators = users.all.filter(
    (each) => hasRole(each, 'administrator') && vhosts.get(vhost)?.permissions.all.has(each.name),
  );
  return administrators.length === 1 && administrators[0].name === user;
}

/** The virtual hosts of the ends that are in this broker. */
function localVhostsOf({ kind, vhost, source, destination }: LinkStatus): string[] {
  return [source, destination]
    .map(({ uri }) => parseAmqpUri(uri, kind === 'federation' ? vhost : undefined))
    .flatMap((uri) => (uri.host === '' ? uri.vhost : []));
}

export async function previewVhostDeletion(broker: Broker, vhost: VirtualHost): Promise<Effect[]> {
  const { name, policies, permissions } = vhost;
  if (vhost.settings.isProtected) throw new ProtectedError(name);
  const [queues, exchanges] = [vhost.queues.values(), vhost.exchanges.values()];
  const [contents, clients, links] = await Promise.all([
    previewDeletion(broker, vhost, { queues, exchanges, isWholeVhost: true }),
    CLIENTS.askAll(broker, { vhost: name }),
    LINKS.askAll(broker),
  ]);
  const stops = (link: LinkStatus): boolean => link.vhost === name || localVhostsOf(link).includes(name);
  return [
    ...naming('queues', queues),
    ...contents,
    ...naming(
      'exchanges',
      exchanges.filter((each) => each.name !== '' && !each.name.startsWith('amq.')),
    ),
    ...naming('policies', [...policies.ordinary.all, ...policies.operator.all]),
    ...naming('links', links.flat().filter(stops)),
    ...naming('connections', clients.flat()),
    ...counting('permissions', permissions.all.size, permissions.all.keys()),
  ];
}

/** For a shovel, an upstream or a set of upstreams. A link that reads an exchange has a queue of its own at the source. */
export async function previewLinkDeletion(
  broker: Broker,
  vhost: VirtualHost,
  parameter: Parameter,
): Promise<Effect[]> {
  const links = (await LINKS.askAll(broker))
    .flat()
    .filter((link) => link.vhost === vhost.name && dependsOn(link, vhost, parameter));
  const backlogs = links.filter(({ source }) => source.exchange !== undefined).map(({ backlog }) => backlog);
  const isCounted = !backlogs.includes(undefined);
  return [
    ...naming('links', links),
    ...counting('link-backlog', isCounted ? sumOf(backlogs, (backlog) => backlog!) : undefined),
  ];
}

function dependsOn(link: LinkStatus, vhost: VirtualHost, { component, name }: Parameter): boolean {
  if (link.kind === 'shovel') return component === 'shovel' && link.name === name;
  if (component !== UPSTREAM_SET) return component === UPSTREAM && link.name === name;
  const { queue, exchange } = link.destination;
  const federated = queue === undefined ? vhost.exchanges.get(exchange!) : vhost.queues.get(queue);
  return name !== EVERY_UPSTREAM && federated?.effectivePolicy.policy?.definition[UPSTREAM_SET] === name;
}
