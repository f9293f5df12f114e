import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import { getU64, NO_BYTES, putU64 } from '../../support/bytes/bytes.ts';
import type { Clock } from '../../support/clock.ts';

/** The most bytes that are sent and not acknowledged. It is far below the backlog at which NATS drops a slow reader. */
const WINDOW_BYTES = 8 << 20;
const ACK_EVERY_BYTES = 1 << 20;
const ACK_WITHIN_MS = 50;
const RESEND_AFTER_TICKS = 2;

// A packet is its number (8 bytes; 0 for a bare acknowledgement), the last number that its sender has received (8),
// whether it ends a message (1), and bytes of the message.
const ACK_AT = 8;
const ENDS_MESSAGE_AT = 16;
const HEADER_SIZE = 17;

/** Carries messages to one other node, whole, once and in order, over a NATS subject that may drop packets. */
export class ReliableChannel {
  readonly #clock: Clock;
  readonly #publish: (packet: Buffer) => void;
  readonly #onMessage: (message: Buffer) => void;
  readonly #packetBytes: number;
  /** The packets that have not been acknowledged, the first `#sent` of which are on their way. */
  readonly #unacked: Buffer[] = [];
  #sent = 0;
  #sentBytes = 0;
  #acked = 0;
  #stalledTicks = 0;

  #taken = 0;
  #parts: Buffer[] = [];
  #bytesToAck = 0;
  #cancelAck: (() => void) | undefined;

  constructor(
    clock: Clock,
    packetBytes: number,
    publish: (packet: Buffer) => void,
    onMessage: (message: Buffer) => void,
  ) {
    this.#clock = clock;
    this.#packetBytes = packetBytes;
    this.#publish = publish;
    this.#onMessage = onMessage;
  }

  get isIdle(): boolean {
    return this.#unacked.length === 0;
  }

  /** The message is copied, so the caller may reuse its buffer. */
  send(message: Buffer): void {
    for (let from = 0; from < message.length; from += this.#packetBytes) {
      const to = Math.min(message.length, from + this.#packetBytes);
      this.#unacked.push(
        packetOf(this.#acked + this.#unacked.length + 1, to === message.length, message.subarray(from, to)),
      );
    }
    this.#transmit();
  }

  receive(packet: Buffer): void {
    const [number, acked] = [getU64(packet, 0), getU64(packet, ACK_AT)];
    if (acked > this.#acked) this.#noteAcked(acked);
    if (number === 0) return;
    this.#cancelAck ??= this.#clock.after(ACK_WITHIN_MS, () => this.#sendAck());
    if (number !== this.#taken + 1) return;
    this.#taken = number;
    if ((this.#bytesToAck += packet.length) >= ACK_EVERY_BYTES) this.#sendAck();
    this.#parts.push(packet.subarray(HEADER_SIZE));
    if (packet[ENDS_MESSAGE_AT] === 0) return;
    const parts = this.#parts.splice(0);
    this.#onMessage(parts.length === 1 ? parts[0] : Buffer.concat(parts));
  }

  /** Call this at each tick of the heartbeat. */
  tick(): void {
    if (this.#sent === 0 || ++this.#stalledTicks <= RESEND_AFTER_TICKS) return;
    this.#sent = this.#sentBytes = this.#stalledTicks = 0;
    // One packet shows whether the other node is there. Its acknowledgement lets the other packets follow.
    this.#transmit(1);
  }

  #noteAcked(acked: number): void {
    for (const packet of this.#unacked.splice(0, acked - this.#acked)) {
      if (this.#sent === 0) break;
      this.#sent--;
      this.#sentBytes -= packet.length;
    }
    this.#acked = acked;
    this.#stalledTicks = 0;
    this.#transmit();
  }

  #transmit(windowBytes = WINDOW_BYTES): void {
    while (this.#sent < this.#unacked.length && this.#sentBytes < windowBytes) {
      const packet = this.#unacked[this.#sent++];
      this.#sentBytes += packet.length;
      this.#put(packet);
    }
  }

  #sendAck(): void {
    this.#put(packetOf(0, false, NO_BYTES));
  }

  #put(packet: Buffer): void {
    putU64(packet, ACK_AT, this.#taken);
    this.#cancelAck?.();
    this.#cancelAck = undefined;
    this.#bytesToAck = 0;
    this.#publish(packet);
  }
}

function packetOf(number: number, endsMessage: boolean, bytes: Buffer): Buffer {
  const writer = new ByteWriter();
  writer.reserve(HEADER_SIZE + bytes.length);
  return writer.u64(number).u64(0).u8(Number(endsMessage)).bytes(bytes).view();
}
