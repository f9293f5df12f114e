import type { Socket } from 'node:net';
import type { ClientCertificate } from '../../broker/access/client-certificate.ts';
import type { TlsSession } from '../../broker/listeners.ts';
import { authorityOf, type Ends } from './addresses.ts';
import { admission } from './admission.ts';
import { Input, READ_BYTES, READ_TARGET } from './input.ts';
import type { Arrival } from './listener.ts';
import { adoptSocket } from './node-internals.ts';
import { Outbox } from './outbox.ts';
import { Pipe } from './pipe.ts';
import type { SocketLike } from './socket-like.ts';
import type { IoThreads } from './threads/io-threads.ts';

/** Input kept while the handler waits. Past this much the socket is left unread, and TCP holds the client back. */
const MOST_UNREAD_BYTES = 256 << 10;
const GOODBYE_TIMEOUT_MS = 2000;

export interface SocketHandler {
  /** More input has come. Views of its bytes are valid only during this call. */
  onInput(): void;
  /** The outbox, which was full, has room. */
  onRoom(): void;
  onClose(): void;
  /** The broker is stopping. The handler says goodbye, and makes sure that the socket closes soon. */
  close(): void;
}

/** An accepted socket, with buffering and back-pressure in both directions. */
export class ClientSocket implements Ends {
  readonly input = new Input();
  readonly outbox: Outbox;
  readonly stream: SocketLike;
  readonly handler: SocketHandler;
  readonly peerHost: string;
  readonly peerPort: number;
  readonly host: string;
  readonly port: number;
  readonly isLoopback: boolean;
  readonly isSecure: boolean;
  bytesReceived = 0;
  readonly #accepted: Socket | Pipe;
  #isWaiting = false;
  #isYielding = false;
  #isPaused = false;
  #isEnded = false;
  #deadline: NodeJS.Timeout | undefined;

  /** With `threads`, an I/O thread does the socket's reads, writes and TLS. */
  constructor(
    { socket: accepted, ends, tls: tlsSource, upgraded }: Arrival<Socket | Pipe>,
    threads: IoThreads | undefined,
    createHandler: (socket: ClientSocket) => SocketHandler,
  ) {
    this.#accepted = accepted;
    this.peerHost = ends.peerHost;
    this.peerPort = ends.peerPort;
    this.host = ends.host;
    this.port = ends.port;
    this.isLoopback = ends.isLoopback;
    const tls = tlsSource?.current;
    this.isSecure = upgraded?.isSecure ?? tls !== undefined;
    const onread = { buffer: READ_TARGET, callback: (length: number) => this.#takeRead(READ_TARGET, length) };
    if (upgraded !== undefined) this.stream = upgraded.start((bytes) => this.#takeRead(bytes, bytes.length));
    else if (accepted instanceof Pipe)
      this.stream = accepted.on('data', (bytes: Buffer) => this.#takeRead(bytes, bytes.length));
    else this.stream = threads?.adopt(accepted, tls, onread) ?? adoptSocket(accepted, { onread, tls });
    this.outbox = new Outbox(this.stream, () => this.handler.onRoom());
    this.handler = createHandler(this);
    // An error is followed by a close, which is all that the handler needs to hear.
    this.stream.on('error', destroyOnError);
    this.stream.on('close', () => {
      this.clearDeadline();
      this.handler.onClose();
    });
  }

  get bytesSent(): number {
    return this.outbox.bytesSent;
  }

  /** Known once there is input. */
  get certificate(): ClientCertificate | undefined {
    return this.stream.certificate;
  }

  get tlsSession(): TlsSession | undefined {
    return this.stream.tlsSession;
  }

  get remote(): string {
    return authorityOf(this.peerHost, this.peerPort);
  }

  /** False while the socket is left unread, when the client's silence means nothing. */
  get isListening(): boolean {
    return !this.#isWaiting || this.input.size <= MOST_UNREAD_BYTES;
  }

  /** Says whether the handler is leaving input unread, which may then pause the socket. */
  setWaiting(isWaiting: boolean): void {
    this.#isWaiting = isWaiting;
    this.input.keep();
    this.#updateFlow();
  }

  /** Drops the socket after the delay, or sooner if a newcomer needs its place, unless the deadline is cleared first. */
  setDeadline(delayMs = GOODBYE_TIMEOUT_MS): void {
    this.clearDeadline();
    if (this.stream.destroyed) return;
    const drop = (): void => void this.stream.destroy();
    this.#deadline = setTimeout(drop, delayMs);
    admission.markExpendable(this.#accepted, drop);
  }

  clearDeadline(): void {
    clearTimeout(this.#deadline);
    this.#deadline = undefined;
    admission.markEstablished(this.#accepted);
  }

  /** Sends what is left, and closes soon. Further input is discarded, since closing with unread input sends a reset. */
  end(whoHangsUp: 'broker' | 'client' = 'broker'): void {
    this.#isEnded = true;
    if (whoHangsUp === 'broker') this.outbox.end();
    else this.outbox.flush();
    this.setWaiting(false);
    this.setDeadline();
  }

  #takeRead(bytes: Buffer, length: number): void {
    if (this.#isEnded) return;
    this.bytesReceived += length;
    this.input.push(bytes, length);
    this.handler.onInput();
    this.input.keep();
    if (length === READ_BYTES) {
      // Otherwise a fast publisher is read for many milliseconds, while acks, syncs and other clients wait.
      this.#isYielding = true;
      setImmediate(() => {
        this.#isYielding = false;
        this.#updateFlow();
      });
    }
    this.#updateFlow();
  }

  #updateFlow(): void {
    const shouldPause = this.#isYielding || !this.isListening;
    if (shouldPause === this.#isPaused) return;
    this.#isPaused = shouldPause;
    if (shouldPause) this.stream.pause();
    else this.stream.resume();
  }
}

/** One function serves every socket, where a closure would cost each its own. */
function destroyOnError(this: SocketLike): void {
  this.destroy();
}
