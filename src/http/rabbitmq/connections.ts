import type { Context } from 'hono';
import type { ClientCertificate } from '../../broker/access/client-certificate.ts';
import { hasRole, type Role } from '../../broker/access/users.ts';
import type { Broker } from '../../broker/broker.ts';
import { ClusterQuery } from '../../broker/cluster/cluster-query.ts';
import { type Connection, nameOf } from '../../broker/connections.ts';
import type { SocketEnds } from '../../broker/listeners.ts';
import { checkRole } from '../authentication.ts';
import type { Env, HttpContext } from '../context.ts';
import { outsideEdit } from '../edits.ts';
import { badRequest, found } from '../errors.ts';
import { watched } from '../vhost-scope.ts';
import { type ManagementApi, deleted, show } from './api.ts';
import { ClusterListing } from './lists/cluster-listing.ts';
import type { Row } from './lists/listing.ts';
import { OCTET_COUNTERS, withRates } from './lists/statistics.ts';

/** Selects connections on any node. A field that is absent matches every connection. */
export interface ConnectionFilter {
  /** A principal's id. */
  readonly user?: string | undefined;
  /** Takes `user` as a name, which users of several sources may have. */
  readonly withNamesakes?: boolean;
  readonly vhost?: string | undefined;
  readonly name?: string;
}

/** The matching connections on this node. */
export function matchingConnections(
  { connections }: Broker,
  { user, withNamesakes, vhost, name }: ConnectionFilter,
): Connection[] {
  return [...connections.all].filter(
    (each) =>
      (user === undefined || each.principal[withNamesakes ? 'name' : 'id'] === user) &&
      (name === undefined || nameOf(each) === name) &&
      (vhost === undefined || [...each.sessions].some((session) => session.vhost.name === vhost)),
  );
}

/** The `user` of a filter that leaves a principal without `role` only its own connections. */
export function ownerFilter(c: Context<Env>, role: Role): string | undefined {
  return hasRole(c.var.principal, role) ? undefined : c.var.principal.id;
}

/** A monitoring user sees every connection, and other users only their own. A vhost in the path narrows that. */
export function visibleConnections(c: Context<Env>): ConnectionFilter {
  return {
    user: ownerFilter(c, 'monitoring'),
    vhost: c.req.param('vhost') === undefined ? undefined : watched.vhost(c).name,
  };
}

/** Every node answers, with the rates that it has sampled. */
export function connectionFinderOn(context: HttpContext): ManagementApi['connectionNamed'] {
  const ask = new ClusterQuery('connection', (broker, filter: ConnectionFilter) =>
    matchingConnections(broker, filter).map((connection) => describeConnection(context, connection)),
  ).answerOn(context.broker);
  return async (c, name, role = 'monitoring') => {
    const find = async (user?: string): Promise<ConnectionJson | undefined> =>
      (await ask({ name, user })).flat().at(0);
    const connection = await find(ownerFilter(c, role));
    if (connection === undefined && (await find()) !== undefined) checkRole(c, role);
    return found(connection);
  };
}

/** The first of a connection's virtual hosts. A Pulsar client may use several, or none yet. */
export function vhostOf({ sessions: [first] }: Connection): string {
  return first?.vhost.name ?? '';
}

/** How a channel or an exclusive queue names its connection. */
export function connectionDetailsOf(connection: { readonly transport: SocketEnds }) {
  const { peerHost, peerPort } = connection.transport;
  return { name: nameOf(connection), peer_host: peerHost, peer_port: peerPort };
}

export function addConnectionRoutes(api: ManagementApi): void {
  const { routes, broker, connectionNamed } = api;
  const all = new ClusterListing(broker, 'connections', (filter: ConnectionFilter) =>
    matchingConnections(broker, filter).map((connection) => rowOf(api, connection)),
  );
  const closeAll = new ClusterQuery(
    'close-connections',
    (_, [filter, reason]: [ConnectionFilter, string]) => {
      for (const connection of matchingConnections(broker, filter)) connection.close(reason);
    },
  ).answerOn(broker);
  const askSessions = new ClusterQuery('sessions', (_, filter: ConnectionFilter) =>
    matchingConnections(broker, filter).flatMap(
      (connection) => connection.describe().describeSessions?.() ?? [],
    ),
  ).answerOn(broker);
  const ofUser = (c: Context<Env>, role: Role): ConnectionFilter => {
    const { principal } = c.var;
    const user = c.req.param('user');
    if (user === principal.name && !hasRole(principal, role)) return { user: principal.id };
    checkRole(c, role);
    return { user, withNamesakes: true };
  };
  const close = async (c: Context<Env>, filter: ConnectionFilter): Promise<Response> => {
    // Node gives a header's bytes as Latin-1, and clients send UTF-8.
    const reason = Buffer.from(
      c.req.header('x-reason') ?? 'Closed via management plugin',
      'latin1',
    ).toString();
    await closeAll([filter, reason]);
    return deleted(c);
  };
  routes
    .on('GET', ['/connections', '/vhosts/:vhost/connections'], (c) => all.pages(c, visibleConnections(c)))
    .get('/connections/username/:user', (c) => all.list(c, ofUser(c, 'monitoring')))
    .delete('/connections/username/:user', outsideEdit, (c) => close(c, ofUser(c, 'administrator')))
    .get('/connections/:name', async (c) => show(c, await connectionNamed(c, c.req.param('name'))))
    .get('/connections/:name/sessions', async (c) => {
      const { name, container_id: container } = await connectionNamed(c, c.req.param('name'));
      if (container === undefined) throw badRequest('connection does not use AMQP 1.0');
      return show(c, (await askSessions({ name, user: ownerFilter(c, 'monitoring') })).flat());
    })
    .on('DELETE', ['/connections/:name', '/stream/connections/:vhost/:name'], outsideEdit, async (c) => {
      const { name } = await connectionNamed(c, c.req.param('name'), 'administrator');
      return close(c, { name, user: ownerFilter(c, 'administrator') });
    });
}

function rowOf(context: HttpContext, connection: Connection): Row {
  const view = (): object => describeConnection(context, connection);
  return { group: vhostOf(connection), name: nameOf(connection), view };
}

export type ConnectionJson = ReturnType<typeof describeConnection>;

export function describeConnection({ broker: { cluster }, rates }: HttpContext, connection: Connection) {
  const { transport } = connection;
  const details = connection.describe();
  return {
    name: nameOf(connection),
    node: cluster.node,
    type: 'network',
    protocol: connection.protocol.title,
    user: connection.principal.name,
    user_who_performed_action: connection.principal.name,
    vhost: vhostOf(connection),
    state: details.state,
    connected_at: Math.floor(connection.connectedAt),
    auth_mechanism: details.mechanism,
    container_id: details.containerId,
    client_properties: details.clientProperties,
    user_provided_name: details.clientProperties.connection_name,
    channels: details.channels.filter(({ number }) => number > 0).length,
    channel_max: details.channelMax,
    frame_max: details.frameMax,
    timeout: details.heartbeatSeconds,
    host: transport.host,
    port: transport.port,
    peer_host: transport.peerHost,
    peer_port: transport.peerPort,
    ssl: transport.isSecure,
    ssl_protocol: transport.tlsSession?.protocol?.toLowerCase() ?? null,
    ssl_cipher: transport.tlsSession?.cipher ?? null,
    ...describeCertificate(transport.certificate),
    ...withRates(OCTET_COUNTERS, connection.counters(), rates.of(connection)),
  };
}

function describeCertificate(certificate: ClientCertificate | undefined) {
  const validity = certificate && [certificate.validFrom, certificate.expiresAt];
  return {
    peer_cert_subject: certificate?.subject ?? null,
    peer_cert_issuer: certificate?.issuer ?? null,
    peer_cert_serial_number: certificate?.serialNumber ?? null,
    peer_cert_validity:
      validity?.map((time) => new Date(time).toISOString().replace('.000', '')).join(' - ') ?? null,
  };
}
