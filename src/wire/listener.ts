import { once } from 'node:events';
import { type AddressInfo, createServer, type Server } from 'node:net';
import { describeError } from '../support/errors.ts';
import type { Logger } from '../support/logger.ts';
import { Line, type Peer } from './line.ts';

const MOST_CONNECTIONS = 65_536;
const KEEP_ALIVE_MS = 60_000;

/** A TCP port that gives each connection to a protocol. */
export class Listener {
  readonly #server: Server;
  readonly #peers = new Set<Peer>();

  private constructor(accept: (line: Line) => Peer) {
    const options = {
      pauseOnConnect: true,
      noDelay: true,
      keepAlive: true,
      keepAliveInitialDelay: KEEP_ALIVE_MS,
    };
    this.#server = createServer(options, (accepted) => {
      const { peer, socket } = new Line(accepted, accept);
      this.#peers.add(peer);
      socket.on('close', () => this.#peers.delete(peer));
    });
    this.#server.maxConnections = MOST_CONNECTIONS;
  }

  static async open(
    host: string,
    port: number,
    logger: Logger,
    accept: (line: Line) => Peer,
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
