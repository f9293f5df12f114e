import { randomInt } from 'node:crypto';
import { Duplex } from 'node:stream';
import type { UserReference } from '../../broker/access/principal.ts';
import { IN_PROCESS } from '../../support/in-process.ts';

/** Tells this process's connections from the in-process connections of a cluster's other nodes. */
const PORT = randomInt(1, 2 ** 16);
let serials = 0;

/** One end of a connection within this process. A pipe has the members of a socket that `ClientSocket` uses. */
export class Pipe extends Duplex {
  readonly remoteAddress = IN_PROCESS;
  readonly localAddress = IN_PROCESS;
  /** Gives each connection its own name in the API's list. */
  readonly remotePort = ++serials;
  readonly localPort = PORT;
  /** On the door's end, whom the client acts for. Only code in this process can set that, so it needs no credentials. */
  user: UserReference | undefined;
  #other!: Pipe;
  /** Completes the other end's write, once this end wants more. */
  #onWanted: (() => void) | undefined;

  static pair(): [Pipe, Pipe] {
    const [one, other] = [new Pipe({ allowHalfOpen: false }), new Pipe({ allowHalfOpen: false })];
    one.#other = other;
    other.#other = one;
    return [one, other];
  }

  // As on a socket, the bytes are copied and arrive in a later turn, so that other clients are served meanwhile.
  override _writev(chunks: { chunk: Buffer }[], done: () => void): void {
    const bytes = Buffer.concat(chunks.map(({ chunk }) => chunk));
    const other = this.#other;
    setImmediate(() => {
      other.#onWanted = done;
      if (other.destroyed || other.push(bytes)) other._read();
    });
  }

  override _read(): void {
    const done = this.#onWanted;
    this.#onWanted = undefined;
    done?.();
  }

  override _final(done: () => void): void {
    this.#other.push(null);
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    // The other end's write may be waiting for this end to read.
    this._read();
    setImmediate(() => this.#other.destroy());
    done(error);
  }
}
