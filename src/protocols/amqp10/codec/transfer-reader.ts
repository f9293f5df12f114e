import { borrowBuffer, giveBack } from '../../../support/bytes/buffer-pool.ts';
import { NO_BYTES } from '../../../support/bytes/bytes.ts';
import { MalformedError } from '../../../support/errors.ts';
import type { FrameReader } from './frames.ts';
import { TransferField } from './performatives.ts';

/** Growing in few steps saves copies. */
const GROWTH = 4;
const NO_ID = -1;

/** Is shown each message where it lies, for the length of the call. It refuses a message by throwing. */
export interface MessageHandler {
  /** The message that is arriving has this many bytes so far. */
  checkSize(size: number): void;
  /** An unfinished message is about to grow by this many bytes or, with a negative number, is no longer held. */
  onBuffered?(change: number): void;
  onMessage(id: number, isSettled: boolean, bytes: Buffer, start: number, end: number): void;
}

/** Puts one link's messages together from their transfers. It copies only a message that comes in several frames. */
export class TransferReader {
  /** The deliveries that have begun, whether or not they were finished. */
  count = 0;
  readonly #handler: MessageHandler;
  #id = NO_ID;
  #isSettled = false;
  #parts = NO_BYTES;
  #size = 0;

  constructor(handler: MessageHandler) {
    this.#handler = handler;
  }

  get isWithinMessage(): boolean {
    return this.#id !== NO_ID;
  }

  take({ fields, bytes, payloadStart: start, end }: FrameReader): void {
    const id = fields.uint(TransferField.deliveryId, this.#id);
    const isSettled = fields.boolean(TransferField.settled);
    const hasMore = fields.boolean(TransferField.more);
    const isFirst = this.#id === NO_ID;
    if (isFirst) {
      if (id === NO_ID) throw new MalformedError('the first transfer of a delivery has no delivery-id');
      if (fields.uint(TransferField.messageFormat, 0) !== 0)
        throw new MalformedError('unknown message-format');
      this.count++;
    } else if (id !== this.#id)
      throw new MalformedError(`delivery ${id} began before delivery ${this.#id} had ended`);
    if (fields.boolean(TransferField.aborted)) return this.dropParts();
    this.#handler.checkSize(this.#size + end - start);
    if (isFirst && !hasMore) return this.#handler.onMessage(id, isSettled, bytes, start, end);
    this.#id = id;
    this.#isSettled ||= isSettled;
    this.#addPart(bytes, start, end);
    if (hasMore) return;
    try {
      this.#handler.onMessage(id, this.#isSettled, this.#parts, 0, this.#size);
    } finally {
      this.dropParts();
    }
  }

  /** Forgets an unfinished message. */
  dropParts(): void {
    this.#handler.onBuffered?.(-this.#size);
    giveBack(this.#parts);
    this.#parts = NO_BYTES;
    this.#size = 0;
    this.#id = NO_ID;
    this.#isSettled = false;
  }

  #addPart(bytes: Buffer, start: number, end: number): void {
    const size = this.#size + end - start;
    this.#handler.onBuffered?.(end - start);
    if (size > this.#parts.length) {
      const grown = borrowBuffer(Math.min(GROWTH * size, size + (64 << 20)));
      this.#parts.copy(grown, 0, 0, this.#size);
      giveBack(this.#parts);
      this.#parts = grown;
    }
    this.#size += bytes.copy(this.#parts, this.#size, start, end);
  }
}
