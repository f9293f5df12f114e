import type { Socket } from 'node:net';
import type { UserReference } from '../../broker/access/principal.ts';
import { lazy } from '../../support/async/lazy.ts';
import { describeError } from '../../support/errors.ts';
import type { Logger } from '../../support/logger.ts';
import { endsOf } from './addresses.ts';
import { ClientSocket, type SocketHandler } from './client-socket.ts';
import type { Arrival, Door } from './listener.ts';
import { Pipe } from './pipe.ts';
import type { IoThreads } from './threads/io-threads.ts';

type HandlerFactory = (socket: ClientSocket) => SocketHandler;

/** Gives each connection to a protocol, whether it came by a listener or from within this process. */
export class ProtocolDoor implements Door {
  readonly use = 'messaging';
  readonly #load: () => Promise<HandlerFactory>;
  readonly #logger: Logger;
  readonly #threads: IoThreads | undefined;
  readonly #handlers = new Set<SocketHandler>();
  #isClosed = false;

  /** `load` is called at the first connection, so that a protocol's code can load then. Sockets move to the `threads`. */
  constructor(load: () => Promise<HandlerFactory>, logger: Logger, threads: IoThreads | undefined) {
    this.#load = lazy(load);
    this.#logger = logger;
    this.#threads = threads;
  }

  serve(arrival: Arrival<Socket | Pipe>): void {
    this.#load()
      .then((createHandler) => this.#open(arrival, createHandler))
      .catch((error: unknown) => {
        this.#logger.error({ cause: describeError(error) }, 'cannot serve a connection');
        arrival.socket.destroy();
      });
  }

  /** A connection from within this process. Whoever holds the pipe acts as the user, with no credentials. */
  dial(user: UserReference): Pipe {
    const [client, socket] = Pipe.pair();
    socket.user = user;
    this.serve({ socket: socket.on('error', () => {}), ends: endsOf(socket) });
    return client;
  }

  close(): void {
    this.#isClosed = true;
    for (const handler of this.#handlers) handler.close();
  }

  #open(arrival: Arrival<Socket | Pipe>, createHandler: HandlerFactory): void {
    if (this.#isClosed || (arrival.upgraded ?? arrival.socket).destroyed) {
      arrival.socket.destroy();
      return;
    }
    const { handler, stream } = new ClientSocket(arrival, this.#threads, createHandler);
    this.#handlers.add(handler);
    stream.on('close', () => this.#handlers.delete(handler));
  }
}
