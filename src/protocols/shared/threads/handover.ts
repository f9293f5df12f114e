// Node cannot transfer a socket to a worker, and a descriptor that two threads own would be closed twice. So a socket
// travels over a Unix socket, as it does between the processes of `node:cluster`, and arrives as a new descriptor.
import { randomUUID } from 'node:crypto';
import { createServer, type Socket } from 'node:net';
import { type Handle, HandleSender, receiveHandles } from '../node-internals.ts';

const SECURITIES = ['plain', 'tls', 'mutual-tls'] as const;
export type Security = (typeof SECURITIES)[number];

/** A stream's id, and the socket's security. */
const LABEL_BYTES = 5;

export interface Rendezvous {
  /** In Linux's abstract namespace, which needs no writable directory. */
  readonly path: string;
  /** Any local process can connect to such a path, so the worker proves itself with this secret. */
  readonly secret: string;
}

/** The main thread's end of the Unix socket to one worker. */
export class Handover {
  readonly rendezvous: Rendezvous = { path: `\0keyway-${randomUUID()}`, secret: randomUUID() };
  readonly #server = createServer().unref();
  readonly #callers = new Set<Socket>();
  #sender: HandleSender | undefined;

  /** Resolves when the worker has connected. */
  open(): Promise<void> {
    return new Promise<Socket>((resolve, reject) => {
      this.#server.on('error', reject).on('connection', (caller) => {
        this.#callers.add(caller.on('error', () => {}));
        caller.once('data', (bytes) =>
          String(bytes) === this.rendezvous.secret ? resolve(caller) : caller.destroy(),
        );
      });
      this.#server.listen({ path: this.rendezvous.path, exclusive: true });
    }).then((worker) => {
      this.#sender = new HandleSender(worker);
      this.#stopListening();
    });
  }

  /** Takes the descriptor from the socket, which stays open in name until the caller destroys it. */
  send(id: number, security: Security, accepted: Socket, onFailure: () => void): void {
    const label = Buffer.alloc(LABEL_BYTES, SECURITIES.indexOf(security));
    label.writeInt32LE(id);
    this.#sender!.send(label, accepted, onFailure);
  }

  close(): void {
    this.#stopListening();
    this.#sender?.close();
  }

  #stopListening(): void {
    this.#server.close();
    for (const caller of this.#callers) caller.destroy();
  }
}

/** The worker's end. The open Unix socket also keeps the worker's event loop alive. */
export function receiveSockets(
  { path, secret }: Rendezvous,
  onSocket: (id: number, security: Security, handle: Handle | undefined) => void,
): void {
  const label = Buffer.alloc(LABEL_BYTES);
  receiveHandles(path, label, (handle) => onSocket(label.readInt32LE(), SECURITIES[label[4]], handle)).write(
    secret,
  );
}
