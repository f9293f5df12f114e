import { borrowBuffer, giveBack } from '../../support/bytes/buffer-pool.ts';
import { copyBytes, NO_BYTES } from '../../support/bytes/bytes.ts';
import { type Sharing, sharingOf, SMALLEST_SHARED_BYTES } from '../../support/bytes/shared-bytes.ts';
import type { SocketLike } from './socket-like.ts';

const SLAB_SIZE = 64 << 10;
/** A confirm or a few small deliveries do not need a slab. */
const SMALL_SIZE = 2 << 10;
/** With this much unsent, a connection takes no more deliveries, which bounds what a slow reader costs. */
const HIGH_WATER_BYTES = 256 << 10;
/** With this much unsent, beyond one delivery of the largest size, the broker stops reading the client's requests. */
const MOST_UNSENT_BYTES = 8 << 20;

/** A reaction to this promise is a microtask, without the async resource that `queueMicrotask` makes. */
const RESOLVED = Promise.resolve();

/** Bytes that wait their turn at the socket, and what to let go of once they are sent. */
interface Piece {
  /** The parts are taken one at a time, as the socket has room. */
  readonly parts: Iterator<Buffer>;
  /** How many bytes the remaining parts have. */
  size: number;
  readonly finished?: Buffer | undefined;
  readonly sharing?: Sharing;
}

/** Shared by the outboxes that have never had a piece, and so always empty. */
const NO_PIECES = new Set<Piece>();

/** Gathers a turn's output for a socket, so that each slab of output takes one write. */
export class Outbox {
  /** The outboxes that have been written to in this turn. One microtask flushes them all. */
  static #touched: Outbox[] = [];

  static #flushTouched(this: void): void {
    const touched = Outbox.#touched;
    Outbox.#touched = [];
    for (const outbox of touched) outbox.#endTurn();
  }

  /** Where the next byte goes, in the buffer that `reserve` gave. The caller advances the position. */
  position = 0;
  /** Set at each write, for heartbeats to reset. */
  hasWritten = false;
  bytesSent = 0;

  /** The node's lease, for output that `needsLease`. */
  lease: { readonly leaseRenewal: Promise<unknown> | undefined } | undefined;
  /** Set this with a delivery or a confirm. While the lease has lapsed, that turn's output and all later output wait. */
  needsLease = false;

  readonly #socket: SocketLike;
  readonly #onRoom: () => void;
  #buffer = NO_BYTES;
  #sent = 0;
  #writesInFlight = 0;
  /** The socket's own backlog, as of the last write or its completion. */
  #queued = 0;
  /**
   * Shared bodies, output that waits for the lease, and all later output. The socket gets a little at a time,
   * since TLS copies all that is written. If the socket closes first, the rest is never sent.
   */
  #pieces = NO_PIECES;
  #pieceBytes = 0;
  #isWithheld = false;
  #isEnding = false;
  #isFlushScheduled = false;
  #wasFull = false;
  #highWater = HIGH_WATER_BYTES;

  /** `onRoom` is called when a `hasRoom` that was false would be true. */
  constructor(socket: SocketLike, onRoom: () => void) {
    this.#socket = socket;
    this.#onRoom = onRoom;
    // A door may outlive its socket for a moment, and must not be given a backlog to throw away.
    socket.on('close', () => {
      this.#highWater = 0;
      this.#feed();
    });
  }

  /** Bytes that the kernel has not taken yet. */
  get size(): number {
    return this.#queued + this.#pieceBytes + this.position - this.#sent;
  }

  hasRoom(): boolean {
    if (this.size < this.#highWater) return true;
    this.#wasFull = true;
    return false;
  }

  /** Whether the client's input should be left unread until `onRoom`. */
  isBackedUp(maxMessageSize: number): boolean {
    return this.size > MOST_UNSENT_BYTES + 2 * maxMessageSize && !this.hasRoom();
  }

  /** Returns a buffer with room for `size` bytes at `position`. */
  reserve(size: number): Buffer {
    if (!this.#isFlushScheduled) {
      this.#isFlushScheduled = true;
      if (Outbox.#touched.push(this) === 1) void RESOLVED.then(Outbox.#flushTouched);
    }
    if (this.position + size > this.#buffer.length) this.#replaceBuffer(size);
    return this.#buffer;
  }

  write(bytes: Buffer): void {
    this.reserve(bytes.length).set(bytes, this.position);
    this.position += bytes.length;
  }

  /** Sends a heartbeat, unless something has been sent since the last call. */
  writeIfIdle(heartbeat: Buffer): void {
    if (!this.hasWritten) {
      this.write(heartbeat);
      this.flush();
    }
    this.hasWritten = false;
  }

  /** Sends `bytes[start, end)` without a copy if the range is large and its owner allows sharing. */
  writeRange(bytes: Buffer, start: number, end: number): void {
    const sharing = end - start >= SMALLEST_SHARED_BYTES ? sharingOf(bytes) : undefined;
    if (sharing !== undefined) return this.share(slicesOf(bytes, start, end), end - start, sharing);
    const out = this.reserve(end - start);
    this.position = copyBytes(bytes, start, end, out, this.position);
  }

  /** Sends `bytes[start, end)`, and gives the buffer back to the pool. A range that fills a slab is not copied. */
  writeBorrowed(bytes: Buffer, start: number, end: number): void {
    if (end - start < SLAB_SIZE) {
      const out = this.reserve(end - start);
      this.position = copyBytes(bytes, start, end, out, this.position);
      return giveBack(bytes);
    }
    this.reserve(0);
    if (this.position > this.#sent) this.#addBytes(this.#takeUnsent());
    this.#addBytes(bytes.subarray(start, end), bytes);
  }

  /** Sends `size` bytes from where they lie, in memory that `sharing` keeps from reuse. */
  share(parts: Iterator<Buffer>, size: number, sharing: Sharing): void {
    this.reserve(0);
    if (this.position > this.#sent) this.#addBytes(this.#takeUnsent());
    sharing.hold();
    this.#addPiece({ parts, size, sharing });
  }

  flush(): void {
    this.#send(undefined);
    if (this.#pieces.size > 0) this.#feed();
  }

  /** Ends the socket's output once all waiting output has been written. */
  end(): void {
    this.#send(undefined);
    this.#isEnding = true;
    this.#feed();
  }

  #replaceBuffer(size: number): void {
    const old = this.#buffer;
    // The contents of a small buffer are not worth a write of their own.
    const isCarried = old.length < SLAB_SIZE;
    if (!isCarried) this.#send(old);
    const needed = this.position - this.#sent + size;
    this.#buffer = borrowBuffer(
      old === NO_BYTES && needed <= SMALL_SIZE ? SMALL_SIZE : Math.max(needed, SLAB_SIZE),
    );
    this.position = copyBytes(old, this.#sent, this.position, this.#buffer, 0);
    this.#sent = 0;
    if (this.#isIdle()) giveBack(old);
  }

  /** Whether the socket and the pieces have none of the outbox's bytes. */
  #isIdle(): boolean {
    return this.#writesInFlight === 0 && this.#pieces.size === 0;
  }

  /** `finished` is a buffer that can be used again once this write is done. */
  #send(finished: Buffer | undefined): void {
    const socket = this.#socket;
    if (!socket.writable || this.#isEnding) this.#sent = this.position;
    if (this.#sent === this.position) return;
    this.#withholdIfLapsed();
    if (this.#pieces.size > 0 || this.#isWithheld) return this.#addBytes(this.#takeUnsent(), finished);
    const stop = socket.tryWrite?.(this.#buffer, this.#sent, this.position) ?? this.#sent;
    this.hasWritten = true;
    this.bytesSent += stop - this.#sent;
    this.#sent = stop;
    if (stop < this.position) this.#write(this.#takeUnsent(), finished, undefined);
  }

  #takeUnsent(): Buffer {
    return this.#buffer.subarray(this.#sent, (this.#sent = this.position));
  }

  #addBytes(bytes: Buffer, finished?: Buffer): void {
    this.#addPiece({ parts: [bytes].values(), size: bytes.length, finished });
  }

  #addPiece(piece: Piece): void {
    if (this.#pieces === NO_PIECES) this.#pieces = new Set();
    this.#pieces.add(piece);
    this.#pieceBytes += piece.size;
  }

  /** Gives the socket the pieces that it has room for. Once the socket has closed, all pieces are released. */
  #feed(): void {
    const socket = this.#socket;
    this.#withholdIfLapsed();
    socket.cork();
    for (const piece of this.#pieces) {
      while (
        piece.size > 0 &&
        socket.writable &&
        !this.#isWithheld &&
        socket.writableLength < HIGH_WATER_BYTES
      ) {
        const part: Buffer = piece.parts.next().value;
        piece.size -= part.length;
        this.#pieceBytes -= part.length;
        piece.sharing?.hold();
        this.#write(part, piece.finished, piece.sharing);
      }
      if (piece.size > 0 && socket.writable) break;
      this.#pieces.delete(piece);
      this.#pieceBytes -= piece.size;
      piece.sharing?.release();
    }
    socket.uncork();
    this.#queued = socket.writableLength;
    if (this.#isEnding && this.#pieces.size === 0 && socket.writable) socket.end();
  }

  #write(bytes: Buffer, finished: Buffer | undefined, sharing: Sharing | undefined): void {
    this.#writesInFlight++;
    this.hasWritten = true;
    this.bytesSent += bytes.length;
    this.#socket.write(bytes, (error) => {
      sharing?.release();
      if (!error) this.#afterWrite(finished);
    });
    this.#queued = this.#socket.writableLength;
  }

  /** The lease is checked at the last moment, because a process can be frozen in the middle of a turn. */
  #withholdIfLapsed(): void {
    const renewal = this.needsLease && !this.#isWithheld ? this.lease?.leaseRenewal : undefined;
    if (renewal === undefined) return;
    this.#isWithheld = true;
    void renewal.then(() => {
      this.#isWithheld = false;
      this.#feed();
    });
  }

  #afterWrite(finished: Buffer | undefined): void {
    if (finished !== undefined) giveBack(finished);
    if (this.#pieces.size > 0) this.#feed();
    this.#queued = this.#socket.writableLength;
    this.#writesInFlight--;
    this.#noteProgress();
  }

  /** An outbox with nothing to send holds no memory. */
  #noteProgress(): void {
    if (this.#isIdle() && this.position === this.#sent) {
      giveBack(this.#buffer);
      this.#buffer = NO_BYTES;
      this.position = this.#sent = 0;
      this.needsLease = false;
    }
    if (this.#wasFull && this.size < this.#highWater) {
      this.#wasFull = false;
      this.#onRoom();
    }
  }

  #endTurn(): void {
    this.#isFlushScheduled = false;
    this.flush();
    // Pieces that wait their turn at the socket must be checked when it comes.
    if (this.#pieces.size === 0) this.needsLease = false;
    this.#noteProgress();
  }
}

function* slicesOf(bytes: Buffer, start: number, end: number): Generator<Buffer> {
  for (; start < end; start += HIGH_WATER_BYTES)
    yield bytes.subarray(start, Math.min(end, start + HIGH_WATER_BYTES));
}
