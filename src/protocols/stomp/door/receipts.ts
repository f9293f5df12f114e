import type { Intake } from '../../../broker/statistics.ts';
import { Receipt } from '../../../storage/log/destination.ts';
import { ConfirmQueue } from '../../shared/confirm-queue.ts';
import type { FrameWriter } from '../codec/frame-writer.ts';
import { StompError } from './errors.ts';

/** The mark of the messages whose SEND asked for no receipt. */
const UNRECEIPTED = 0;

interface Owed {
  readonly id: string;
  /** Present for a SEND. */
  readonly mark?: number;
}

/** Sends a connection's receipts in the order of their frames, each once all that came before it is durable. */
export class Receipts {
  /** Gathers the journals that the frames of this batch have written to. */
  readonly writes = new Receipt(true);
  /** How many SENDs await their receipts. */
  unconfirmed = 0;
  readonly #writer: FrameWriter;
  readonly #intake: Intake;
  readonly #batches: ConfirmQueue;
  readonly #onFailure: (error: unknown) => void;
  #owed: Owed[] = [];
  #lastMark = UNRECEIPTED;
  #hasFailed = false;

  /** After `onFailure` nothing more is sent or called. */
  constructor(writer: FrameWriter, intake: Intake, onFailure: (error: unknown) => void) {
    this.#writer = writer;
    this.#intake = intake;
    this.#onFailure = onFailure;
    this.#batches = new ConfirmQueue(writer.outbox, (error) => this.#fail(error));
  }

  /** Call this before routing a SEND's message with `writes`, and `oweForSend` afterwards. */
  beginSend(id: string | undefined): void {
    this.writes.mark = id === undefined ? UNRECEIPTED : ++this.#lastMark;
  }

  oweForSend(id: string | undefined): void {
    if (id === undefined) return;
    this.#owed.push({ id, mark: this.#lastMark });
    this.unconfirmed++;
    this.#intake.publish_confirm++;
  }

  owe(id: string | undefined): void {
    if (id !== undefined) this.#owed.push({ id });
  }

  /** Whether a full queue has refused any message whose SEND asked for no receipt. */
  get hasUntoldRefusal(): boolean {
    return this.writes.wasRefused(UNRECEIPTED);
  }

  /** `onSent` is called once every receipt so far has been sent. */
  endBatch(onSent?: () => void): void {
    if (this.#hasFailed) return;
    const owed = this.#owed;
    this.#owed = [];
    this.#batches.add(this.writes, () => {
      for (const { id, mark } of owed) {
        if (mark !== undefined && this.writes.wasRefused(mark)) return this.#fail(queueFull(id));
        this.#writer.frame('RECEIPT', [['receipt-id', id]]);
        if (mark === undefined) continue;
        this.unconfirmed--;
        this.#intake.confirm++;
      }
      onSent?.();
    });
  }

  #fail(error: unknown): void {
    if (this.#hasFailed) return;
    this.#hasFailed = true;
    this.#batches.clear();
    this.#onFailure(error);
  }
}

export function queueFull(receiptId: string): StompError {
  return new StompError('Message refused', 'a queue is full, and has refused a message', {
    headers: { 'receipt-id': receiptId },
  });
}
