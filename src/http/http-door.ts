import {
  createServer,
  type IncomingMessage,
  type RequestListener,
  type Server,
  type ServerResponse,
} from 'node:http';
import type { Socket } from 'node:net';
import { admission } from '../protocols/shared/admission.ts';
import type { Arrival, Door, WebSocketDoor } from '../protocols/shared/listener.ts';
import { LARGEST_LOGIN_BYTES, LOGIN_TIMEOUT_MS } from '../protocols/shared/login-limits.ts';
import { adoptSocket, enforceTimeouts, upgradingOnly } from '../protocols/shared/node-internals.ts';
import { lazy } from '../support/async/lazy.ts';
import { describeError } from '../support/errors.ts';
import type { HttpContext, Peer, ServeHttp } from './context.ts';
import type { SideDoor } from './side-doors.ts';

/** A client that stops reading would otherwise keep its answer in memory, or a backup's files on the disk, for good. */
const STALL_TIMEOUT_MS = 5 * 60_000;

const LIMITS = {
  // The first request's time includes the TLS handshake.
  headersTimeout: LOGIN_TIMEOUT_MS,
  maxHeaderSize: LARGEST_LOGIN_BYTES,
  // Node looks for requests that are overdue only this often.
  connectionsCheckingInterval: 1000,
};

interface Client {
  /** Has the socket as `admission` knows it. */
  readonly arrival: Arrival;
  readonly peer: Peer;
  /** How many of the client's requests are being answered. */
  requests: number;
}

/** The HTTP API. Unless preloaded, its routes load at the first request: they would double the time to start. */
export class HttpDoor implements Door {
  readonly use = 'http';
  /** Has no port of its own, and is given the listeners' sockets. */
  readonly #server: Server;
  readonly #clients = new Map<Socket, Client>();
  readonly #context: HttpContext;
  readonly #webSocketDoors: readonly WebSocketDoor[];

  constructor(context: HttpContext, webSocketDoors: readonly WebSocketDoor[]) {
    this.#context = context;
    this.#webSocketDoors = webSocketDoors;
    const options = { ...LIMITS, IncomingMessage: upgradingOnly(asksForWebSocket) };
    this.#server = enforceTimeouts(createServer(options, this.#answer));
    if (webSocketDoors.length > 0)
      this.#server.on('upgrade', (request, _, head) => this.#upgrade(request, head));
  }

  /** A cluster's node calls this at start-up, even with no HTTP port, since the routes also answer the other nodes. */
  readonly load = lazy(async (): Promise<ServeHttp> =>
    (await import('./app.ts')).createRequestListener(this.#context),
  );

  /** A door with this door's routes, whose connections close with this door's. */
  sideDoor(side: SideDoor): Door {
    return { use: this.use, serve: (arrival) => this.serve(arrival, side), close: () => {} };
  }

  serve(arrival: Arrival, sideDoor?: SideDoor): void {
    const { socket: accepted, ends, tls } = arrival;
    const socket = adoptSocket(accepted, { tls: tls?.current, allowHalfOpen: true });
    const peer = {
      ...ends,
      sideDoor,
      get certificate() {
        return socket.certificate;
      },
    };
    this.#clients.set(socket, { arrival, peer, requests: 0 });
    socket.on('close', () => this.#clients.delete(socket));
    admission.markExpendable(accepted, () => socket.destroy());
    this.#server.emit('connection', socket);
  }

  close(): void {
    this.#server.close();
    for (const socket of this.#clients.keys()) socket.destroy();
  }

  readonly #answer: RequestListener = (request, response) => {
    const client = this.#clients.get(request.socket)!;
    response.setTimeout(STALL_TIMEOUT_MS, () => response.writableLength > 0 && response.destroy());
    keepOpenFor(client, request.socket, response);
    this.load()
      .then((handle) => handle(request, response, client.peer))
      .catch((error: unknown) => {
        this.#context.broker.logger.error({ cause: describeError(error) }, 'cannot serve an HTTP request');
        response.destroy();
      });
  };

  /** `head` is what came after the request. */
  #upgrade(request: IncomingMessage, head: Buffer): void {
    const { socket } = request;
    const { arrival, peer, requests } = this.#clients.get(socket)!;
    socket.on('error', () => {});
    // The answer to an earlier request would be written among the frames.
    if (requests > 0) return void socket.destroy();
    socket.unshift(head);
    import('../protocols/shared/websocket/handshake.ts')
      .then(({ acceptWebSocket, refuse }) => {
        if (this.#context.broker.areListenersSuspended)
          return refuse(socket, 503, "this node's listeners are suspended");
        this.#clients.delete(socket);
        acceptWebSocket(request, arrival, peer.sideDoor?.webSocketDoors ?? this.#webSocketDoors);
      })
      .catch((error: unknown) => {
        this.#context.broker.logger.error({ cause: describeError(error) }, 'cannot serve a WebSocket');
        socket.destroy();
      });
  }
}

function asksForWebSocket({ url = '', headers }: IncomingMessage): boolean {
  return /^\/ws\/?(\?|$)/.test(url) && headers.upgrade?.toLowerCase() === 'websocket';
}

/** A socket may be closed to make room for another, but only between requests. */
function keepOpenFor(client: Client, socket: Socket, response: ServerResponse): void {
  client.requests++;
  admission.markEstablished(client.arrival.socket);
  response.once('close', () => {
    if (--client.requests === 0) admission.markExpendable(client.arrival.socket, () => socket.destroy());
  });
}
