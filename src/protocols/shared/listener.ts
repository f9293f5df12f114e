import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { type AddressInfo, type BlockList, createServer, isIPv6, type Server, type Socket } from 'node:net';
import type { Capacity } from '../../broker/limits.ts';
import { describeError } from '../../support/errors.ts';
import type { Logger } from '../../support/logger.ts';
import { type Ends, endsOf } from './addresses.ts';
import { admission, type SocketUse } from './admission.ts';
import { LOGIN_TIMEOUT_MS } from './login-limits.ts';
import { readPrefix } from './node-internals.ts';
import { endsBehindProxy, missingFromHeader } from './proxy-header.ts';
import type { TlsSource } from './server-tls.ts';
import type { UpgradedStream } from './socket-like.ts';

/** With TCP keep-alive, the kernel notices an idle peer whose machine has gone. */
export const KEEP_ALIVE = { keepAlive: true, keepAliveInitialDelay: 60_000 };

const WARN_EVERY_MS = 10_000;

/** A connection that has been admitted. Its socket is paused, and nothing but a PROXY header has been read. */
export interface Arrival<Accepted = Socket> {
  readonly socket: Accepted;
  readonly ends: Ends;
  /** Present if the client is to speak TLS. */
  readonly tls?: TlsSource | undefined;
  /** Present if the connection began as HTTP. This stream then has the input and output, and closes with the socket. */
  readonly upgraded?: UpgradedStream;
}

/** A protocol or the HTTP API. A door has any number of listeners. */
export interface Door {
  readonly use: SocketUse;
  serve(arrival: Arrival): void;
  /** The connections stop using the broker at once, and close soon. */
  close(): void;
}

/** How a client of the HTTP port asks for a protocol over WebSocket. */
export interface WebSocketNames {
  /** In order of preference. */
  readonly subprotocols: readonly string[];
  /** Whether the protocol also gets the clients that name no subprotocol. */
  readonly isDefault?: boolean;
}

export interface WebSocketDoor extends WebSocketNames {
  readonly door: Pick<Door, 'serve'>;
}

export interface ListenOptions {
  readonly host: string;
  readonly port: number;
  readonly logger: Logger;
  readonly capacity: Pick<Capacity, 'connectionsPerPort' | 'notLoggedIn'>;
  /** With this, the port speaks only TLS. */
  readonly tls?: TlsSource | undefined;
  /** A connection from these addresses must begin with a PROXY header, and no other connection may. */
  readonly proxies?: BlockList | undefined;
  /** The port, which cannot be 0, stays closed until `resume`. */
  readonly isSuspended?: boolean;
}

/** A TCP port, which admits connections, learns their true addresses, and gives them to a door. */
export class Listener {
  address!: Omit<AddressInfo, 'family'>;
  readonly #door: Door;
  readonly #options: ListenOptions;
  readonly #server: Server;
  readonly #awaitingHeader = new Set<Socket>();
  readonly #warnedAt = new Map<string, number>();

  private constructor(door: Door, options: ListenOptions) {
    this.#door = door;
    this.#options = options;
    this.#server = createServer({ pauseOnConnect: true, noDelay: true, ...KEEP_ALIVE }, (socket) =>
      this.#accept(socket),
    );
    this.#server.maxConnections = options.capacity.connectionsPerPort;
  }

  static async open(door: Door, options: ListenOptions): Promise<Listener> {
    const { host, port, logger, capacity } = options;
    const listener = new Listener(door, options);
    const server = listener.#server;
    if (options.isSuspended) listener.address = { address: (await lookup(host)).address, port };
    else await listener.#listen(host, port);
    server.on('error', (error) => logger.error({ port, cause: error.message }, 'cannot accept a connection'));
    server.on('drop', () =>
      listener.#warnOfLimit('refused a connection over the limit', capacity.connectionsPerPort),
    );
    return listener;
  }

  /** Closes the port, and leaves its connections open. */
  suspend(): void {
    if (this.#server.listening) this.#server.close();
  }

  async resume(): Promise<void> {
    if (!this.#server.listening) await this.#listen(this.address.address, this.address.port);
  }

  /** Resolves when all of the port's sockets have closed, so the door must be closed too. */
  close(): Promise<unknown> {
    const closed = once(this.#server.close(), 'close');
    for (const socket of this.#awaitingHeader) socket.destroy();
    return closed;
  }

  async #listen(host: string, port: number): Promise<void> {
    await once(this.#server.listen({ host, port, backlog: 4096 }), 'listening').catch((error: unknown) => {
      throw new Error(`cannot listen on ${host} port ${port}: ${describeError(error)}`, { cause: error });
    });
    this.address = this.#server.address() as AddressInfo;
  }

  #accept(socket: Socket): void {
    const { tls, proxies } = this.#options;
    socket.on('error', () => {});
    const ends = endsOf(socket);
    // A socket that was reset before it was accepted has no address.
    if (ends.peerHost === '' || !this.#admit(socket)) socket.destroy();
    else if (proxies?.check(ends.peerHost, isIPv6(ends.peerHost) ? 'ipv6' : 'ipv4'))
      void this.#acceptFromProxy(socket, ends);
    else this.#door.serve({ socket, ends, tls });
  }

  #admit(socket: Socket): boolean {
    const { displaced } = admission.counts;
    if (!admission.admit(socket, this.#door.use, this.#options.capacity.notLoggedIn)) {
      this.#warnOfLimit('refused a connection: the limit on open files allows no more', admission.limit);
      return false;
    }
    admission.markExpendable(socket, () => socket.destroy());
    if (admission.counts.displaced > displaced)
      this.#warnOfLimit('closed a socket that had not logged in, to make room for another', admission.limit);
    return true;
  }

  async #acceptFromProxy(socket: Socket, direct: Ends): Promise<void> {
    const refuse = (cause: string): void => {
      this.#warn('refused a connection from an address in proxy-protocol', { proxy: direct.peerHost, cause });
      socket.destroy();
    };
    const deadline = setTimeout(refuse, LOGIN_TIMEOUT_MS, 'no PROXY header came in time');
    this.#awaitingHeader.add(socket);
    try {
      const header = await readPrefix(socket, missingFromHeader);
      // A balancer's health check may connect and hang up, which is no fault.
      if (header === undefined || socket.destroyed) return;
      this.#door.serve({ socket, ends: endsBehindProxy(header, direct), tls: this.#options.tls });
    } catch (error) {
      refuse(describeError(error));
    } finally {
      clearTimeout(deadline);
      this.#awaitingHeader.delete(socket);
    }
  }

  #warnOfLimit(message: string, limit: number): void {
    this.#warn(message, { limit, ...admission.counts });
  }

  #warn(message: string, fields: object): void {
    const now = performance.now();
    if (!this.#server.listening || now < (this.#warnedAt.get(message) ?? -Infinity) + WARN_EVERY_MS) return;
    this.#warnedAt.set(message, now);
    this.#options.logger.warn({ port: this.address.port, ...fields }, message);
  }
}
