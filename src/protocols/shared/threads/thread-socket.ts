import { EventEmitter } from 'node:events';
import type { ClientCertificate } from '../../../broker/access/client-certificate.ts';
import type { TlsSession } from '../../../broker/listeners.ts';
import type { ReadTarget } from '../node-internals.ts';
import type { SocketLike, TlsOutcome } from '../socket-like.ts';
import { copyShared } from './ring.ts';
import type { SharedStream, StreamHandler, WriteCallback } from './shared-stream.ts';

/** The main thread's stand-in for a socket on an I/O thread. Node's stream classes would cost more than the ring does. */
export class ThreadSocket extends EventEmitter implements SocketLike, StreamHandler {
  destroyed = false;
  tlsOutcome: TlsOutcome | undefined;
  readonly #stream: SharedStream;
  readonly #onread: ReadTarget;
  readonly #takeNotes: () => void;
  readonly #onReleased: () => void;
  #hasInputEnded = false;

  /** The buffer of `onread` must hold a window. `onReleased` is called once the I/O thread has closed the descriptor. */
  constructor(stream: SharedStream, onread: ReadTarget, takeNotes: () => void, onReleased: () => void) {
    super();
    this.#stream = stream;
    this.#onread = onread;
    this.#takeNotes = takeNotes;
    this.#onReleased = onReleased;
    stream.handler = this;
    stream.resume();
  }

  /** The I/O thread sends its note of the handshake before the first input, but by a route that may be read later. */
  get certificate(): ClientCertificate | undefined {
    this.#takeNotes();
    return this.tlsOutcome?.certificate;
  }

  get tlsSession(): TlsSession | undefined {
    this.#takeNotes();
    return this.tlsOutcome?.tlsSession;
  }

  get writable(): boolean {
    return this.#stream.isWritable;
  }

  get writableLength(): number {
    return this.#stream.unsentBytes;
  }

  tryWrite(bytes: Buffer, start: number, end: number): number {
    return this.#stream.tryWrite(bytes, start, end);
  }

  write(bytes: Buffer, done: WriteCallback): void {
    this.#stream.write(bytes, done);
  }

  /** There is nothing to cork, since a write makes no system call on this thread. */
  cork(): void {}
  uncork(): void {}

  end(): void {
    this.#stream.end();
  }

  destroy(): void {
    if (this.destroyed) return;
    this.destroyed = true;
    this.#stream.close();
    process.nextTick(() => this.emit('close'));
  }

  pause(): void {
    this.#stream.pause();
  }

  resume(): void {
    this.#stream.resume();
    if (this.#hasInputEnded) this.onEnd();
  }

  onData(bytes: Buffer, start: number, end: number): void {
    copyShared(bytes, start, end, this.#onread.buffer, 0);
    this.#onread.callback(end - start);
  }

  /** As on a socket, the end of input ends the output too, but not while paused, and only after this turn's replies. */
  onEnd(): void {
    this.#hasInputEnded = true;
    if (!this.#stream.isPaused) setImmediate(() => this.end());
  }

  onClose(): void {
    this.destroy();
    this.#onReleased();
  }
}
