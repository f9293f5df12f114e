import type { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { copyPart, copyWords, wordsOf } from '../../../support/bytes/bytes.ts';
import { type Sharing, sharingOf } from '../../../support/bytes/shared-bytes.ts';
import type { Outbox } from '../../shared/outbox.ts';
import { Descriptor } from './descriptors.ts';
import { encodeFrame, FRAME_HEADER_SIZE, PLAIN_FRAME } from './frames.ts';
import type { Fields, ListName } from './performatives.ts';
import { leftOf } from './serial.ts';
import { Code } from './types.ts';

const TRANSFER_FIELDS_SIZE = 20;
/** A transfer frame without its payload. */
const TRANSFER_SIZE = FRAME_HEADER_SIZE + 5 + TRANSFER_FIELDS_SIZE;
const ACCEPTED_FIELDS_SIZE = 17;
const ACCEPTED_SIZE = FRAME_HEADER_SIZE + 5 + ACCEPTED_FIELDS_SIZE;
const listStart = (descriptor: number): number => (Code.smallUlong << 16) | (descriptor << 8) | Code.list8;

/** This end takes any number of frames: back-pressure reaches the peer through the socket. */
export const OPEN_WINDOW = 0x7fffffff;

/** A message whose frames wait for the peer's window, or for room in the outbox. */
interface Unfinished {
  readonly handle: number;
  readonly id: number;
  readonly isSettled: boolean;
  readonly parts: Buffer[];
  readonly sharing: Sharing | undefined;
}

/** Writes one session's frames, and keeps its transfers within the peer's window and frame size. */
export class TransferWriter {
  readonly outbox: Outbox;
  readonly channel: number;
  /** These two only rise. On the wire they are cut to 32 bits. */
  nextDeliveryId = 0;
  #nextTransferId = 0;
  /** The number of the next transfer that the peer will send. */
  nextIncomingId = 0;
  readonly #maxFrameSize: number;
  #window = 0;
  #unfinished: Unfinished | undefined;

  constructor(outbox: Outbox, channel: number, maxFrameSize: number) {
    this.outbox = outbox;
    this.channel = channel;
    this.#maxFrameSize = maxFrameSize;
  }

  /** The link whose message has been sent only in part. */
  get unfinishedHandle(): number | undefined {
    return this.#unfinished?.handle;
  }

  /** As RabbitMQ's API names them. */
  describe(): object {
    return {
      next_incoming_id: this.nextIncomingId >>> 0,
      incoming_window: OPEN_WINDOW,
      next_outgoing_id: this.#nextTransferId >>> 0,
      remote_incoming_window: this.#window,
    };
  }

  /** Whether a message can be begun. */
  hasRoom(): boolean {
    return this.#window > 0 && this.#unfinished === undefined && this.outbox.hasRoom();
  }

  /** Takes the window from the peer's `begin` or `flow`. Call `resume` afterwards. */
  setWindow(window: number, nextIncomingId: number): void {
    this.#window = leftOf(window, nextIncomingId, this.#nextTransferId);
  }

  frame<Name extends ListName>(name: Name, fields?: Fields<Name>): void {
    this.outbox.write(encodeFrame(this.channel, name, fields));
  }

  /** Adds the session's state to that of a link, if any. */
  flow(ofLink?: Fields<'flow'>): void {
    this.frame('flow', {
      nextIncomingId: this.nextIncomingId >>> 0,
      incomingWindow: OPEN_WINDOW,
      nextOutgoingId: this.#nextTransferId >>> 0,
      outgoingWindow: OPEN_WINDOW,
      ...ofLink,
    });
  }

  /** Settles the peer's deliveries from `first` to `last` as accepted. */
  accept(first: number, last: number): void {
    const { outbox } = this;
    const words = wordsOf(outbox.reserve(ACCEPTED_SIZE));
    const at = this.#beginList(words, ACCEPTED_SIZE, Descriptor.disposition);
    words.setInt32(at, (ACCEPTED_FIELDS_SIZE << 24) | (5 << 16) | (Code.true << 8) | Code.uint);
    words.setInt32(at + 4, first);
    words.setUint8(at + 8, Code.uint);
    words.setInt32(at + 9, last);
    words.setUint8(at + 13, Code.true);
    words.setInt32(at + 14, (Code.smallUlong << 16) | (Descriptor.accepted << 8) | Code.list0);
    outbox.position += ACCEPTED_SIZE;
  }

  /** Sends `head` and then `bytes[start, end)` as one message, and returns its id. The writer must have room. A head has no bytes, or four or more. */
  send(
    handle: number,
    isSettled: boolean,
    head: ByteWriter,
    bytes: Buffer,
    start: number,
    end: number,
  ): number {
    const id = this.nextDeliveryId++;
    const size = head.length + end - start;
    if (TRANSFER_SIZE + size <= this.#maxFrameSize) {
      const { outbox } = this;
      const out = this.#beginTransfer(handle, id, isSettled, false, size);
      const at =
        head.length === 0
          ? outbox.position
          : copyWords(head.words(), 0, head.length, wordsOf(out), outbox.position);
      outbox.position = copyPart(bytes, start, end, out, at);
    } else this.#sendInFrames(handle, id, isSettled, head.view(), bytes.subarray(start, end));
    return id;
  }

  /** Sends what it can of an unfinished message. */
  resume(): void {
    const { outbox } = this;
    for (let message; (message = this.#unfinished) !== undefined && this.#window > 0 && outbox.hasRoom();) {
      const { handle, id, isSettled, parts } = message;
      const left = parts[0].length + parts[1].length;
      let size = Math.min(left, this.#maxFrameSize - TRANSFER_SIZE);
      const isLast = size === left;
      const out = this.#beginTransfer(handle, id, isSettled, !isLast, size);
      for (const [index, part] of parts.entries()) {
        const copied = part.copy(out, outbox.position, 0, size);
        parts[index] = part.subarray(copied);
        outbox.position += copied;
        size -= copied;
      }
      if (isLast) this.dropUnfinished();
    }
  }

  /** For a link that is being detached. */
  dropUnfinished(): void {
    this.#unfinished?.sharing?.release();
    this.#unfinished = undefined;
  }

  #sendInFrames(handle: number, id: number, isSettled: boolean, head: Buffer, rest: Buffer): void {
    const sharing = sharingOf(rest);
    const message = (this.#unfinished = { handle, id, isSettled, parts: [head, rest], sharing });
    sharing?.hold();
    this.resume();
    if (this.#unfinished === undefined) return;
    message.parts[0] = Buffer.from(message.parts[0]);
    if (sharing === undefined) message.parts[1] = Buffer.from(message.parts[1]);
  }

  /** Leaves the outbox's position where the payload goes. The delivery's tag is its id. */
  #beginTransfer(
    handle: number,
    id: number,
    isSettled: boolean,
    hasMore: boolean,
    payloadSize: number,
  ): Buffer {
    const { outbox } = this;
    this.#window--;
    this.#nextTransferId++;
    outbox.needsLease = true;
    const out = outbox.reserve(TRANSFER_SIZE + payloadSize);
    const words = wordsOf(out);
    const at = this.#beginList(words, TRANSFER_SIZE + payloadSize, Descriptor.transfer);
    words.setInt32(at, (TRANSFER_FIELDS_SIZE << 24) | (6 << 16) | (Code.uint << 8));
    words.setInt32(at + 3, handle);
    words.setUint8(at + 7, Code.uint);
    words.setInt32(at + 8, id);
    words.setUint16(at + 12, (Code.binary8 << 8) | 4);
    words.setInt32(at + 14, id);
    words.setUint8(at + 18, Code.uint0);
    words.setUint16(
      at + 19,
      ((isSettled ? Code.true : Code.false) << 8) | (hasMore ? Code.true : Code.false),
    );
    outbox.position += TRANSFER_SIZE;
    return out;
  }

  /** Writes a frame's header and its performative's descriptor. Returns where the size of the list of fields goes. */
  #beginList(words: DataView, frameSize: number, descriptor: number): number {
    const at = this.outbox.position;
    words.setInt32(at, frameSize);
    words.setInt32(at + 4, (PLAIN_FRAME << 16) | this.channel);
    words.setInt32(at + 8, listStart(descriptor));
    return at + 12;
  }
}
