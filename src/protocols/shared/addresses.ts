import { BlockList, isIP, isIPv6, type Socket } from 'node:net';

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

/** Each entry is an address, or a network such as `10.0.0.0/8`. Gives `undefined` if an entry is neither. */
export function parseNetworks(entries: readonly string[]): BlockList | undefined {
  const networks = new BlockList();
  for (const entry of entries) {
    const [, address = '', prefix] = /^([^/]+)(?:\/(\d+))?$/.exec(entry) ?? [];
    const [family, bits] = isIPv6(address) ? (['ipv6', 128] as const) : (['ipv4', 32] as const);
    if (isIP(address) === 0 || Number(prefix) > bits) return undefined;
    networks.addSubnet(address, Number(prefix ?? bits), family);
  }
  return networks;
}
