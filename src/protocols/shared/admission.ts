import type { Socket } from 'node:net';
import { readDescriptorLimit } from '../../support/descriptor-limit.ts';

/** For storage, which has up to 160 files open, and for Node itself and the sockets to NATS. */
const RESERVED_DESCRIPTORS = 224;
/** Descriptors that only the HTTP port may use, so that an operator can see why clients are being refused. */
const HTTP_DESCRIPTORS = 32;

export type SocketUse = 'messaging' | 'http';

/** Threads that hold sockets for the main thread. */
export interface SocketHolder {
  /** The descriptors that the threads need for themselves. */
  readonly descriptors: number;
  /** Returns once the threads have closed the sockets that they were told to close. */
  finishClosing(): void;
}

/**
 * Decides which sockets may stay open, so that connections run out before descriptors do. A socket is expendable while
 * the broker waits for its client to log in, or to send a request. The oldest expendable socket makes room for a
 * newcomer, so idle sockets cannot keep a client out.
 */
export class Admission {
  readonly holders = new Set<SocketHolder>();
  /** Sockets closed for want of room since the start: on arrival, and later to make room for a newcomer. */
  readonly counts = { refused: 0, displaced: 0 };
  readonly #descriptorLimit: number;
  readonly #open = new Set<object>();
  /** Each expendable socket with the function that closes it, oldest first. */
  readonly #expendable = new Map<object, () => void>();

  constructor(descriptorLimit: number) {
    this.#descriptorLimit = descriptorLimit;
  }

  /** The most connections of all messaging protocols and links together. */
  get limit(): number {
    let left = this.#descriptorLimit - RESERVED_DESCRIPTORS - HTTP_DESCRIPTORS;
    for (const { descriptors } of this.holders) left -= descriptors;
    return Math.max(left, Math.floor(this.#descriptorLimit / 8));
  }

  /** The sockets that no newcomer can displace. */
  get established(): number {
    return this.#open.size - this.#expendable.size;
  }

  /** Counts the socket until it closes. Returns false if there is no room, and the caller must then close the socket. */
  admit(socket: Socket, use: SocketUse, mostExpendable = Infinity): boolean {
    const limit = this.limit + (use === 'http' ? HTTP_DESCRIPTORS : 0);
    if (this.established >= limit) {
      this.counts.refused++;
      return false;
    }
    const isFull = this.#open.size >= limit;
    for (const [oldest, close] of this.#expendable) {
      if (this.#open.size < limit && this.#expendable.size < mostExpendable) break;
      this.#forget(oldest);
      this.counts.displaced++;
      close();
    }
    // Otherwise a flood of sockets could be accepted faster than the displaced sockets close, and use up the reserve.
    if (isFull) for (const holder of this.holders) holder.finishClosing();
    this.#open.add(socket.on('close', () => this.#forget(socket)));
    return true;
  }

  /** Like `admit`, for an admitted socket whose use changes. */
  readmit(socket: Socket, use: SocketUse): boolean {
    this.#forget(socket);
    return this.admit(socket, use);
  }

  /** Makes an admitted socket the newest expendable socket. `close` is called if it is displaced. */
  markExpendable(socket: object, close: () => void): void {
    this.#expendable.delete(socket);
    if (this.#open.has(socket)) this.#expendable.set(socket, close);
  }

  markEstablished(socket: object): void {
    this.#expendable.delete(socket);
  }

  #forget(socket: object): void {
    this.#open.delete(socket);
    this.#expendable.delete(socket);
  }
}

/** Descriptors belong to the process, so all of its ports and brokers share one `Admission`. */
export const admission = new Admission(readDescriptorLimit());
