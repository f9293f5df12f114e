import type { ClientCertificate } from '../../broker/access/client-certificate.ts';
import type { TlsSession } from '../../broker/listeners.ts';

/** The members of a socket that a connection uses. A pipe has them too, and so has a socket on an I/O thread. */
export interface SocketLike {
  readonly destroyed: boolean;
  readonly writable: boolean;
  readonly writableLength: number;
  /** Set before the first input, if the client has shown a certificate. */
  readonly certificate?: ClientCertificate | undefined;
  /** Set before the first input, on a socket that speaks TLS. */
  readonly tlsSession?: TlsSession | undefined;
  /** Sends as much of `bytes[start, end)` as can go at once, and returns where it stopped. The bytes are not kept. */
  tryWrite?(bytes: Buffer, start: number, end: number): number;
  /** `done` is called later, in the order of the writes, when the bytes may be reused. */
  write(bytes: Buffer, done: (error?: Error | null) => void): unknown;
  /**
   * Only a WebSocket has this. Makes one message of the next `size` bytes that the door writes to its outbox, for clients
   * that expect a frame in each message. A door that calls it must announce all of its output.
   */
  announceMessage?(size: number, isText: boolean): void;
  cork(): void;
  uncork(): void;
  end(): unknown;
  destroy(): unknown;
  pause(): unknown;
  resume(): unknown;
  on(event: 'close' | 'error', listener: () => void): unknown;
  once(event: 'close', listener: () => void): unknown;
}

export type TlsOutcome = Pick<SocketLike, 'certificate' | 'tlsSession'>;

/** The stream that an HTTP connection has turned into. It stays on the main thread. */
export interface UpgradedStream extends SocketLike {
  readonly isSecure: boolean;
  /** The bytes are valid only during a call of `takeInput`. */
  start(takeInput: (bytes: Buffer) => void): this;
}
