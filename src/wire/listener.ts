import { once } from 'node:events';
import { type AddressInfo, BlockList, createServer, type Server, type Socket } from 'node:net';
import { describeError } from '../support/errors.ts';
import type { Logger } from '../support/logger.ts';

const MOST_CONNECTIONS = 65_536;
const KEEP_ALIVE_MS = 60_000;

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet('127.0.0.0', 8);
LOOPBACK.addAddress('::1', 'ipv6');

export function isFromLoopback({ remoteAddress = '', remoteFamily }: Socket): boolean {
  return LOOPBACK.check(remoteAddress, remoteFamily === 'IPv6' ? 'ipv6' : 'ipv4');
}

/** One accepted socket, in the hands of its protocol. */
export interface Peer {
  /** Says goodbye, and sees that the socket closes soon. */
  shutDown(): void;
}

/** A TCP port that gives each connection to a protocol. */
export class Listener {
  readonly #server: Server;
  readonly #peers = new Set<Peer>();

  private constructor(accept: (socket: Socket) => Peer) {
    this.#server = createServer(
      { noDelay: true, keepAlive: true, keepAliveInitialDelay: KEEP_ALIVE_MS },
      (socket) => {
        const peer = accept(socket);
        this.#peers.add(peer);
        // An error is followed by a close, which is all that a peer needs to hear.
        socket.on('error', () => {}).on('close', () => this.#peers.delete(peer));
      },
    );
    this.#server.maxConnections = MOST_CONNECTIONS;
  }

  static async open(
    host: string,
    port: number,
    logger: Logger,
    accept: (socket: Socket) => Peer,
  ): Promise<Listener> {
    const listener = new Listener(accept);
    const server = listener.#server;
    await once(server.listen({ host, port, backlog: 4096 }), 'listening').catch((error: unknown) => {
      throw new Error(`cannot listen on ${host} port ${port}: ${describeError(error)}`, { cause: error });
    });
    server.on('error', (error) => logger.error({ port, cause: error.message }, 'cannot accept a connection'));
    server.on('drop', () =>
      logger.warn({ port, limit: MOST_CONNECTIONS }, 'refused a connection over the limit'),
    );
    return listener;
  }

  get address(): AddressInfo {
    return this.#server.address() as AddressInfo;
  }

  /** Its peers stop using the broker at once. Resolves when their sockets have closed. */
  close(): Promise<unknown> {
    const closed = once(this.#server.close(), 'close');
    for (const peer of this.#peers) peer.shutDown();
    return closed;
  }
}
