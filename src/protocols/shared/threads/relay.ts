import type { Socket } from 'node:net';
import { borrowBuffer, giveBack } from '../../../support/bytes/buffer-pool.ts';
import { READ_TARGET } from '../input.ts';
import { type Handle, socketOn } from '../node-internals.ts';
import type { ServerTls } from '../server-tls.ts';
import type { SocketLike } from '../socket-like.ts';
import type { TlsOutcome } from '../socket-like.ts';
import { copyShared } from './ring.ts';
import type { SharedStream, StreamHandler } from './shared-stream.ts';

/**
 * On an I/O thread, passes bytes both ways between a client's socket and its stream to the main thread. The socket
 * comes by another route than the stream's records, so the stream may have ended or closed before the socket is here.
 */
export class Relay implements StreamHandler {
  readonly #stream: SharedStream;
  /** No bytes come from the stream before this is set, because the stream stays paused until then. */
  #socket: (Socket & SocketLike) | undefined;
  #hasEnded = false;
  #hasClosed = false;

  constructor(stream: SharedStream) {
    this.#stream = stream;
  }

  /** There is no handle if the process had no descriptor left to receive the socket with. */
  adopt(
    handle: Handle | undefined,
    tls: ServerTls | undefined,
    onSecure: (outcome: TlsOutcome) => void,
  ): void {
    const stream = this.#stream;
    if (handle === undefined) return stream.close();
    const onread = { buffer: READ_TARGET, callback: (length: number) => this.#takeRead(READ_TARGET, length) };
    // The main thread decides when the output ends, since replies to the last input may be on their way.
    const socket = (this.#socket = socketOn(handle, { allowHalfOpen: true, onread, tls }));
    socket.once('secure', () => onSecure({ certificate: socket.certificate, tlsSession: socket.tlsSession }));
    socket.on('drain', () => stream.resume());
    socket.on('end', () => stream.end());
    socket.on('error', () => socket.destroy());
    socket.on('close', () => stream.close());
    if (this.#hasClosed) socket.destroy();
    else if (this.#hasEnded) socket.end();
    stream.resume();
  }

  onData(bytes: Buffer, start: number, end: number): void {
    const socket = this.#socket!;
    if (!socket.writable) return;
    start = socket.tryWrite?.(bytes, start, end) ?? start;
    if (start < end && !writeCopy(socket, bytes, start, end)) this.#stream.pause();
  }

  onEnd(): void {
    this.#hasEnded = true;
    this.#socket?.end();
  }

  onClose(): void {
    this.#hasClosed = true;
    this.#socket?.destroy();
  }

  /** What the stream cannot take at once is kept, and the socket is left unread until that has gone. */
  #takeRead(bytes: Buffer, length: number): void {
    const stream = this.#stream;
    const sent = stream.tryWrite(bytes, 0, length);
    if (sent === length) return;
    const rest = borrowBuffer(length - sent);
    this.#socket!.pause();
    stream.write(rest.subarray(0, bytes.copy(rest, 0, sent, length)), () => {
      giveBack(rest);
      if (stream.unsentBytes === 0) this.#socket!.resume();
    });
  }
}

/** Returns false if the socket has a backlog, and will emit `drain`. */
function writeCopy(socket: Socket, bytes: Buffer, start: number, end: number): boolean {
  const size = end - start;
  const isSmall = size < Buffer.poolSize / 2;
  const copy = isSmall ? Buffer.allocUnsafe(size) : borrowBuffer(size);
  copyShared(bytes, start, end, copy, 0);
  return isSmall ? socket.write(copy) : socket.write(copy.subarray(0, size), () => giveBack(copy));
}
