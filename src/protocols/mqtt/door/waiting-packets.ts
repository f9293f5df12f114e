import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import type { Outbox } from '../../shared/outbox.ts';
import type { PacketSink } from './publish-writer.ts';

/** No further message is taken from the queues while this much waits. */
const MOST_WAITING_BYTES = 1 << 20;
const PACKET_OVERHEAD = 256;

/** A PUBLISH that is written, and may not be sent yet. */
export class WaitingPacket implements PacketSink {
  position = 0;
  awaitsStorage = false;
  readonly #writer = new ByteWriter();

  get bytes(): Buffer {
    return this.#writer.buffer.subarray(0, this.position);
  }

  reserve(size: number): Buffer {
    return this.#writer.reserve(size);
  }

  writeRange(bytes: Buffer, start: number, end: number): void {
    this.#writer.length = this.position;
    this.position = this.#writer.bytes(bytes, start, end).length;
  }
}

/** The packets whose ids are being stored, and the later packets, which must not overtake them. */
export class WaitingPackets {
  readonly #outbox: Outbox;
  readonly #packets: WaitingPacket[] = [];
  #bytes = 0;

  constructor(outbox: Outbox) {
    this.#outbox = outbox;
  }

  get isEmpty(): boolean {
    return this.#packets.length === 0;
  }

  get isFull(): boolean {
    return this.#bytes >= MOST_WAITING_BYTES;
  }

  add(packet: WaitingPacket): void {
    this.#packets.push(packet);
    this.#bytes += packet.position + PACKET_OVERHEAD;
    this.sendReady();
  }

  sendReady(): void {
    while (this.#packets.at(0)?.awaitsStorage === false) {
      const { bytes } = this.#packets.shift()!;
      this.#bytes -= bytes.length + PACKET_OVERHEAD;
      this.#outbox.needsLease = true;
      this.#outbox.write(bytes);
    }
  }
}
