import { isIPv6, type Socket } from 'node:net';

/** The two ends of a connection. Behind a proxy, they are the ends of the client's connection to the proxy. */
export interface Ends {
  readonly peerHost: string;
  readonly peerPort: number;
  readonly host: string;
  readonly port: number;
  /** Whether the client is known to be on this machine. */
  readonly isLoopback: boolean;
}

type Addressed = Pick<Socket, 'remoteAddress' | 'remotePort' | 'localAddress' | 'localPort'>;

export function endsOf({ remoteAddress, remotePort = 0, localAddress, localPort = 0 }: Addressed): Ends {
  const peerHost = plainAddress(remoteAddress);
  const isLoopback = peerHost === '::1' || peerHost.startsWith('127.');
  return { peerHost, peerPort: remotePort, host: plainAddress(localAddress), port: localPort, isLoopback };
}

/** Undoes the IPv6 form in which a dual-stack socket gives an IPv4 address. */
function plainAddress(address = ''): string {
  return address.replace(/^::ffff:(?=\d+\.)/, '');
}

export function authorityOf(host: string, port: number | string): string {
  return `${isIPv6(host) ? `[${host}]` : host}:${port}`;
}
