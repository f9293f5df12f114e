import { BlockList, isIPv6, Socket, type SocketConstructorOpts } from 'node:net';
import { Input } from './input.ts';
import { Outbox } from './outbox.ts';

/** Input kept while its reader waits. Past it the socket is left unread, and TCP holds the peer back. */
const MOST_UNREAD_BYTES = 256 << 10;
const GOODBYE_TIMEOUT_MS = 2000;

/** Every socket reads into this, one after the other. It is also the most that one reads in a turn of the loop. */
const READ_BUFFER = Buffer.allocUnsafeSlow(256 << 10);

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet('127.0.0.0', 8);
LOOPBACK.addAddress('::1', 'ipv6');

export function authorityOf(host: string, port: number): string {
  return `${isIPv6(host) ? `[${host}]` : host}:${port}`;
}

/** The protocol at the broker's end of a line. */
export interface Peer {
  /** There is more in the line's input. Whatever is read from it is valid only during this call. */
  onInput(): void;
  /** The outbox, which was full, has room. */
  onRoom(): void;
  onClose(): void;
  /** Says goodbye, and sees that the line closes soon. */
  shutDown(): void;
}

/** An accepted socket, with buffering and back-pressure in both directions. */
export class Line {
  readonly input = new Input();
  readonly outbox: Outbox;
  readonly socket: Socket;
  readonly peer: Peer;
  #isWaiting = false;
  #isYielding = false;
  #isEnded = false;
  #deadline: NodeJS.Timeout | undefined;

  /** The socket must have been accepted paused. */
  constructor(accepted: Socket, createPeer: (line: Line) => Peer) {
    this.socket = withSharedBuffer(accepted, (length) => this.#takeRead(length));
    this.outbox = new Outbox(this.socket, () => this.peer.onRoom());
    this.peer = createPeer(this);
    // An error is followed by a close, which is all that a peer needs to hear.
    this.socket.on('error', () => {});
    this.socket.on('close', () => {
      this.clearDeadline();
      this.peer.onClose();
    });
  }

  get isFromLoopback(): boolean {
    const { remoteAddress = '', remoteFamily } = this.socket;
    return LOOPBACK.check(remoteAddress, remoteFamily === 'IPv6' ? 'ipv6' : 'ipv4');
  }

  /** The host and port at which the peer reached the broker, with another host in its place if one is given. */
  localAuthority(host = this.socket.localAddress ?? ''): string {
    return authorityOf(host, this.socket.localPort ?? 0);
  }

  get remote(): string {
    return `${this.socket.remoteAddress}:${this.socket.remotePort}`;
  }

  /** False while the socket is left unread, when the peer's silence means nothing. */
  get isListening(): boolean {
    return !this.#isWaiting || this.input.size <= MOST_UNREAD_BYTES;
  }

  /** Says whether the peer has stopped reading the input for now, rather than run out of it. */
  setWaiting(isWaiting: boolean): void {
    this.#isWaiting = isWaiting;
    this.input.keep();
    this.#updateFlow();
  }

  /** Drops the socket after so long, unless the deadline is cleared first. */
  setDeadline(delayMs = GOODBYE_TIMEOUT_MS): void {
    this.clearDeadline();
    if (!this.socket.destroyed) this.#deadline = setTimeout(() => this.socket.destroy(), delayMs);
  }

  clearDeadline(): void {
    clearTimeout(this.#deadline);
  }

  /** Sends what is left, and hangs up. Further input is thrown away, since closing with it unread would reset. */
  end(): void {
    this.#isEnded = true;
    this.outbox.flush();
    this.socket.end();
    this.setWaiting(false);
    this.setDeadline();
  }

  #takeRead(length: number): void {
    if (this.#isEnded) return;
    this.input.push(READ_BUFFER, length);
    this.peer.onInput();
    this.input.keep();
    if (length === READ_BUFFER.length) {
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
    if (shouldPause === this.socket.isPaused()) return;
    if (shouldPause) this.socket.pause();
    else this.socket.resume();
  }
}

/**
 * Node allocates a buffer for each read, which at full speed keeps the garbage collector running all the time.
 * It offers `onread` against that only when a socket is made, so the handle moves to one that is made here.
 */
function withSharedBuffer(accepted: Socket, onRead: (length: number) => void): Socket {
  const donor = accepted as Socket & { _handle: unknown };
  const options = { handle: donor._handle, onread: { buffer: READ_BUFFER, callback: onRead } };
  donor._handle = null;
  return new Socket(options as SocketConstructorOpts).on('close', () => donor.destroy());
}
