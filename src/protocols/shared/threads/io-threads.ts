import type { Socket } from 'node:net';
import { MessageChannel, type MessagePort, receiveMessageOnPort, Worker } from 'node:worker_threads';
import { Deferred } from '../../../support/async/deferred.ts';
import { describeError, ThreadError } from '../../../support/errors.ts';
import { admission, type SocketHolder } from '../admission.ts';
import type { ReadTarget } from '../node-internals.ts';
import type { ServerTls, TlsOptions } from '../server-tls.ts';
import { Handover } from './handover.ts';
import { Multiplexer } from './multiplexer.ts';
import { Ring } from './ring.ts';
import { ThreadSocket } from './thread-socket.ts';
import type { TlsNote, WorkerData } from './worker.ts';

const RING_BYTES = 1 << 20;
/** A thread's event loop and its Unix socket take up to this many descriptors. */
export const DESCRIPTORS_PER_THREAD = 8;
/** An I/O thread makes little garbage, so a larger nursery would only stay resident. */
const NURSERY_MB = 3;
const MOST_CLOSING_WAIT_MS = 250;

/** The threads that read, write and encrypt for clients' sockets. Protocols and the broker stay on the main thread. */
export class IoThreads implements SocketHolder {
  readonly descriptors: number;
  readonly #threads: IoThread[] = [];

  private constructor(count: number) {
    this.descriptors = count * DESCRIPTORS_PER_THREAD;
  }

  /** `onFailure` is called if a thread ends unasked after the start. That thread's sockets are closed by then. */
  static async start(count: number, onFailure: (error: ThreadError) => void): Promise<IoThreads> {
    const threads = new IoThreads(count);
    const failed = new Deferred<never>();
    let report: typeof onFailure = failed.reject;
    try {
      while (threads.#threads.length < count) threads.#threads.push(new IoThread((error) => report(error)));
      await Promise.race([failed.promise, Promise.all(threads.#threads.map(({ opened }) => opened))]);
    } catch (error) {
      await threads.close();
      throw error;
    }
    report = onFailure;
    admission.holders.add(threads);
    return threads;
  }

  /** Moves a socket that was accepted paused to the thread with the fewest sockets. */
  adopt(accepted: Socket, tls: ServerTls | undefined, onread: ReadTarget): ThreadSocket {
    const thread = this.#threads.reduce((best, each) => (each.sockets < best.sockets ? each : best));
    return thread.adopt(accepted, tls, onread);
  }

  finishClosing(): void {
    for (const thread of this.#threads) thread.finishClosing();
  }

  /** Drops any socket that is still open. */
  async close(): Promise<void> {
    await Promise.all(this.#threads.map((thread) => thread.close()));
    admission.holders.delete(this);
  }
}

class IoThread {
  /** Resolves when the thread is ready for sockets. */
  readonly opened: Promise<void>;
  readonly #handover = new Handover();
  readonly #multiplexer: Multiplexer;
  readonly #worker: Worker;
  readonly #exited: Promise<void>;
  /** Carries TLS options to the thread, and the outcomes of handshakes back. */
  readonly #notes: MessagePort;
  /** What the thread was last told to use. */
  #tlsOptions: TlsOptions | undefined;
  #lastId = 0;
  #isClosing = false;
  #hasExited = false;

  constructor(onFailure: (error: ThreadError) => void) {
    const [fromMain, toMain] = [Ring.allocate(RING_BYTES), Ring.allocate(RING_BYTES)];
    const { port1, port2: notes } = new MessageChannel();
    this.#notes = port1.on('message', this.#takeNote);
    this.#notes.unref();
    this.#worker = new Worker(new URL('worker.js', import.meta.url), {
      workerData: { fromMain, toMain, notes, rendezvous: this.#handover.rendezvous } satisfies WorkerData,
      transferList: [notes],
      // The host's flags, such as --input-type or a loader, are for the host's own program.
      execArgv: [],
      resourceLimits: { maxYoungGenerationSizeMb: NURSERY_MB },
    });
    this.#multiplexer = new Multiplexer(toMain, fromMain);
    let cause: unknown;
    this.#worker.on('error', (error) => (cause = error));
    const exit = new Promise<ThreadError>((resolve) => {
      this.#worker.once('exit', (code) => {
        const reason = cause === undefined ? `exit code ${code}` : describeError(cause);
        resolve(new ThreadError(`an I/O thread has ended: ${reason}`, { cause }));
      });
    });
    this.opened = this.#handover.open();
    // Only the first of the threads' failures is awaited.
    this.opened.catch(() => {});
    this.#exited = exit.then((error) => {
      this.#hasExited = true;
      this.#handover.close();
      this.#multiplexer.close();
      if (!this.#isClosing) onFailure(error);
    });
  }

  get sockets(): number {
    return this.#multiplexer.streams.size;
  }

  adopt(accepted: Socket, tls: ServerTls | undefined, onread: ReadTarget): ThreadSocket {
    if (this.#hasExited) throw new ThreadError('the I/O thread has ended');
    if (tls !== undefined && tls.options !== this.#tlsOptions)
      this.#notes.postMessage((this.#tlsOptions = tls.options));
    do this.#lastId = (this.#lastId + 1) | 0;
    while (this.#multiplexer.streams.has(this.#lastId));
    const stream = this.#multiplexer.stream(this.#lastId);
    // The server and the admission count the accepted socket until the thread has closed the descriptor.
    const socket = new ThreadSocket(stream, onread, this.#takeWaitingNotes, () => accepted.destroy());
    const security = tls === undefined ? 'plain' : tls.requiresCertificate ? 'mutual-tls' : 'tls';
    this.#handover.send(stream.id, security, accepted, () => stream.abandon());
    return socket;
  }

  finishClosing(): void {
    if (!this.#hasExited) this.#multiplexer.waitUntilRead(MOST_CLOSING_WAIT_MS);
  }

  close(): Promise<void> {
    this.#isClosing = true;
    void this.#worker.terminate();
    return this.#exited;
  }

  readonly #takeNote = ({ id, outcome }: TlsNote): void => {
    const socket = this.#multiplexer.streams.get(id)?.handler;
    if (socket instanceof ThreadSocket) socket.tlsOutcome = outcome;
  };

  readonly #takeWaitingNotes = (): void => {
    for (let note; (note = receiveMessageOnPort(this.#notes));) this.#takeNote(note.message);
  };
}
