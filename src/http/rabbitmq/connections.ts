import type { Context } from 'hono';
import { hasRole, type User } from '../../broker/access/users.ts';
import type { Broker } from '../../broker/broker.ts';
import { type Connection, nameOf } from '../../broker/connections.ts';
import { checkRole } from '../authentication.ts';
import type { Env } from '../context.ts';
import { outsideEdit } from '../edits.ts';
import { found } from '../errors.ts';
import { type Api, deleted, show } from './api.ts';
import { NODE } from './identity.ts';
import type { Row } from './listing.ts';

const PROTOCOLS = { amqp: 'AMQP 0-9-1', pulsar: 'Pulsar', http: 'HTTP' };

/** A monitor sees them all, and anyone else their own. */
export function visibleConnections({ connections }: Broker, user: User): Connection[] {
  const isMonitor = hasRole(user, 'monitoring');
  return [...connections.all].filter((connection) => isMonitor || connection.user === user.name);
}

/** Those that the user may see, in the virtual host that the path names if it names one. */
export function connectionsIn({ broker, watched }: Api, c: Context<Env>): Connection[] {
  const all = visibleConnections(broker, c.var.user);
  if (c.req.param('vhost') === undefined) return all;
  const vhost = watched.vhost(c);
  return all.filter(({ sessions }) => [...sessions].some((session) => session.vhost === vhost));
}

export function connectionNamed({ connections }: Broker, c: Context<Env>, name: string): Connection {
  const connection = found([...connections.all].find((each) => nameOf(each) === name));
  if (connection.user !== c.var.user.name) checkRole(c, 'monitoring');
  return connection;
}

/** A Pulsar client may use several, or none yet. */
export function vhostOf({ sessions: [first] }: Connection): string {
  return first?.vhost.name ?? '';
}

export function addConnectionRoutes(api: Api): void {
  const { routes, broker } = api;
  const ofUser = (c: Context<Env>): Connection[] => {
    const user = c.req.param('user');
    if (user !== c.var.user.name) checkRole(c, 'monitoring');
    return [...broker.connections.all].filter((connection) => connection.user === user);
  };
  const close = (c: Context<Env>, connections: readonly Connection[]): Response => {
    if (connections.some(({ user }) => user !== c.var.user.name)) checkRole(c, 'administrator');
    // Node gives a header's bytes as Latin-1, and clients send UTF-8.
    const reason = Buffer.from(
      c.req.header('x-reason') ?? 'Closed via management plugin',
      'latin1',
    ).toString();
    for (const connection of connections) connection.close(reason);
    return deleted(c);
  };
  routes
    .on('GET', ['/connections', '/vhosts/:vhost/connections'], (c) =>
      api.pages(c, connectionsIn(api, c).map(rowOf)),
    )
    .get('/connections/username/:user', (c) => api.list(c, ofUser(c).map(rowOf)))
    .delete('/connections/username/:user', outsideEdit, (c) => close(c, ofUser(c)))
    .get('/connections/:name', (c) =>
      show(c, describeConnection(connectionNamed(broker, c, c.req.param('name')))),
    )
    .delete('/connections/:name', outsideEdit, (c) =>
      close(c, [connectionNamed(broker, c, c.req.param('name'))]),
    );
}

function rowOf(connection: Connection): Row {
  return { group: vhostOf(connection), name: nameOf(connection), view: () => describeConnection(connection) };
}

function describeConnection(connection: Connection): object {
  const { transport } = connection;
  const details = connection.describe();
  return {
    name: nameOf(connection),
    node: NODE,
    type: 'network',
    protocol: PROTOCOLS[connection.protocol],
    user: connection.user,
    vhost: vhostOf(connection),
    state: details.state,
    connected_at: Math.floor(connection.connectedAt),
    auth_mechanism: details.mechanism,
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
    recv_oct: transport.bytesReceived,
    send_oct: transport.bytesSent,
  };
}
