// The only file that uses the NATS client's private fields, to leave a dead server promptly: no option does that.
// test/cluster/nats-failover.test.ts fails when those fields change.
import type { Socket } from 'node:net';
import { connect, type NatsConnection, type NodeConnectionOptions } from '@nats-io/transport-node';

interface Internals {
  readonly protocol: {
    readonly transport: { readonly socket?: Socket };
    readonly options: NodeConnectionOptions;
    readonly servers: { clear(): void; addServer(address: string): void };
  };
}

const internalsOf = (connection: NatsConnection): Internals['protocol'] =>
  (connection as unknown as Internals).protocol;

/**
 * Puts the server in use last in the client's pool. The client would otherwise try a lost server first, and never try a
 * server that was down at the start. Each of `servers` is a host and a port.
 */
export function rotateServers(connection: NatsConnection, servers: readonly string[]): void {
  const next = servers.indexOf(connection.getServer()) + 1;
  setPool(connection, [...servers.slice(next), ...servers.slice(0, next)]);
}

/** Should the first server fail to answer, the client goes on to the others as usual. */
export function moveToFirstServer(connection: NatsConnection): void {
  setPool(connection, serversOf(connection));
  connection.reconnect().catch(() => {});
}

function setPool(connection: NatsConnection, servers: readonly string[]): void {
  const pool = internalsOf(connection).servers;
  pool.clear();
  for (const server of servers) pool.addServer(server);
}

/** The hosts and ports that the connection was given. */
export function serversOf(connection: NatsConnection): string[] {
  return [internalsOf(connection).options.servers ?? []].flat();
}

/** A second connection with the same credentials, which stays with one server. */
export function connectToServer(connection: NatsConnection, server: string): Promise<NatsConnection> {
  return connect({ ...internalsOf(connection).options, port: undefined, servers: server, reconnect: false });
}

/** Drops unsent output, which the client would wait to send before it left a server, even a frozen server. */
export function abandonWrites(connection: NatsConnection): void {
  const { socket } = internalsOf(connection).transport;
  if (socket !== undefined && socket.writableLength > 0) socket.destroy();
}
