import { once } from 'node:events';
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net';
import { createSecureContext, type SecureContext, type SecureContextOptions } from 'node:tls';
import type { UserReference } from '../../broker/access/principal.ts';
import type { Capacity } from '../../broker/limits.ts';
import { describeError } from '../../support/errors.ts';
import type { Logger } from '../../support/logger.ts';
import { admission, type SocketUse } from './admission.ts';
import { ClientSocket, type SocketHandler } from './client-socket.ts';
import { Pipe } from './pipe.ts';
import type { IoThreads } from './threads/io-threads.ts';

/** With TCP keep-alive, the kernel notices an idle peer whose machine has gone. */
export const KEEP_ALIVE = { keepAlive: true, keepAliveInitialDelay: 60_000 };

const WARN_EVERY_MS = 10_000;

type HandlerFactory = (socket: ClientSocket) => SocketHandler;
/** Called at the first connection, so that a protocol's code can load then. */
type LoadFactory = () => Promise<HandlerFactory>;

export interface ListenOptions {
  readonly host: string;
  readonly port: number;
  readonly logger: Logger;
  readonly capacity: Pick<Capacity, 'connectionsPerPort' | 'notLoggedIn'>;
  /** With these options the port speaks only TLS. */
  readonly tls: SecureContextOptions | undefined;
  /** A `Listener` moves its sockets to these threads, which must have the same TLS options. */
  readonly threads?: IoThreads | undefined;
}

/** A socket that is not admitted is destroyed before the server's own listeners hear of it. */
export async function listen(
  server: Server,
  { host, port, logger, capacity }: ListenOptions,
  use: SocketUse,
): Promise<void> {
  const warnedAt = new Map<string, number>();
  const warn = (message: string, limit: number): void => {
    if (performance.now() < (warnedAt.get(message) ?? -Infinity) + WARN_EVERY_MS) return;
    warnedAt.set(message, performance.now());
    logger.warn({ port: (server.address() as AddressInfo).port, limit, ...admission.counts }, message);
  };
  server.maxConnections = capacity.connectionsPerPort;
  server.prependListener('connection', (socket: Socket) => {
    const { displaced } = admission.counts;
    if (!admission.admit(socket, use, capacity.notLoggedIn)) {
      socket.destroy();
      return warn('refused a connection: the limit on open files allows no more', admission.limit);
    }
    admission.markExpendable(socket, () => socket.destroy());
    if (admission.counts.displaced > displaced)
      warn('closed a socket that had not logged in, to make room for another', admission.limit);
  });
  await once(server.listen({ host, port, backlog: 4096 }), 'listening').catch((error: unknown) => {
    throw new Error(`cannot listen on ${host} port ${port}: ${describeError(error)}`, { cause: error });
  });
  server.on('error', (error) => logger.error({ port, cause: error.message }, 'cannot accept a connection'));
  server.on('drop', () => warn('refused a connection over the limit', capacity.connectionsPerPort));
}

/** A TCP port that gives each connection to a protocol. */
export class Listener {
  readonly #server: Server;
  readonly #tls: SecureContext | undefined;
  readonly #threads: IoThreads | undefined;
  readonly #handlers = new Set<SocketHandler>();
  readonly #accept: (accepted: Socket | Pipe) => void;

  private constructor(load: LoadFactory, { logger, tls, threads }: ListenOptions) {
    this.#threads = threads;
    this.#tls = tls && createSecureContext(tls);
    let loaded: Promise<HandlerFactory> | undefined;
    this.#accept = (accepted) => {
      accepted.on('error', () => {});
      (loaded ??= load())
        .then((createHandler) => this.#serve(accepted, createHandler))
        .catch((error: unknown) => {
          logger.error({ cause: describeError(error) }, 'cannot serve a connection');
          accepted.destroy();
        });
    };
    this.#server = createServer({ pauseOnConnect: true, noDelay: true, ...KEEP_ALIVE }, this.#accept);
  }

  static async open(options: ListenOptions, load: LoadFactory): Promise<Listener> {
    const listener = new Listener(load, options);
    await listen(listener.#server, options, 'messaging');
    return listener;
  }

  get address(): AddressInfo {
    return this.#server.address() as AddressInfo;
  }

  /** A connection from within this process. Whoever holds the pipe can log in as any user. */
  dial(user: UserReference): Pipe {
    const [client, accepted] = Pipe.pair();
    accepted.user = user;
    this.#accept(accepted);
    return client;
  }

  /** The connections stop using the broker at once. Resolves when their sockets have closed. */
  close(): Promise<unknown> {
    const closed = once(this.#server.close(), 'close');
    for (const handler of this.#handlers) handler.close();
    return closed;
  }

  #serve(accepted: Socket | Pipe, createHandler: HandlerFactory): void {
    if (!this.#server.listening || accepted.destroyed) {
      accepted.destroy();
      return;
    }
    const { handler, stream } = new ClientSocket(
      accepted,
      accepted instanceof Pipe ? undefined : this.#tls,
      this.#threads,
      createHandler,
    );
    this.#handlers.add(handler);
    stream.on('close', () => this.#handlers.delete(handler));
  }
}
