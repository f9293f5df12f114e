import type { Intake } from '../../../broker/statistics.ts';
import type { ConsumerHandle } from '../../../delivery/consumer.ts';
import { Receipt } from '../../../storage/log/destination.ts';
import { Deferred } from '../../../support/async/deferred.ts';
import { unlessMoved } from '../../../support/errors.ts';
import { ConfirmQueue } from '../../shared/confirm-queue.ts';
import type { FrameWriter } from '../codec/frame-writer.ts';
import { StompError } from './errors.ts';

/** Past this many, journals with answers are synced unasked, so that a long connection does not collect them. */
const MOST_ANSWERED_JOURNALS = 64;

interface Owed {
  readonly id: string;
  /** The mark of the messages since the previous receipt. If a queue has refused any, the receipt becomes an ERROR. */
  readonly mark: number;
  readonly isForSend: boolean;
}

/** Sends a connection's receipts in the order of their frames, each once the earlier frames' work is durable. */
export class Receipts {
  /** Gathers the journals that the frames of this batch have written to. */
  readonly writes = new Receipt(true);
  /** How many SENDs await their receipts. */
  unconfirmed = 0;
  readonly #writer: FrameWriter;
  readonly #intake: Intake;
  readonly #batches: ConfirmQueue;
  readonly #onFailure: (error: unknown) => void;
  /** An ACK is journalled within a moment anyway, so only a receipt is worth a sync of these. */
  readonly #answeredIn = new Set<ConsumerHandle['store']>();
  #owed: Owed[] = [];
  #hasWrites = false;
  #hasFailed = false;
  #finished: Deferred | undefined;

  /** After `onFailure` nothing more is sent. */
  constructor(writer: FrameWriter, intake: Intake, onFailure: (error: unknown) => void) {
    this.#writer = writer;
    this.#intake = intake;
    this.#onFailure = onFailure;
    this.#batches = new ConfirmQueue(writer.outbox, (error) => this.#fail(error));
  }

  /** Call this after routing a SEND's message with `writes`. */
  oweForSend(id: string | undefined): void {
    this.#hasWrites = true;
    if (id === undefined) return;
    this.#owed.push({ id, mark: this.writes.mark++, isForSend: true });
    this.unconfirmed++;
    this.#intake.publish_confirm++;
  }

  noteAnswer(journal: ConsumerHandle['store']): void {
    if (this.#answeredIn.add(journal).size > MOST_ANSWERED_JOURNALS) this.#syncAnswers();
  }

  owe(id: string | undefined): void {
    if (id === undefined) return;
    this.#syncAnswers();
    this.#owed.push({ id, mark: this.writes.mark++, isForSend: false });
  }

  endBatch(): void {
    if (this.#hasWrites || this.#owed.length > 0) this.#addBatch();
  }

  /** Resolves once all receipts have been sent, or have failed. `id` is that of a DISCONNECT. */
  finish(id?: string): Promise<void> {
    this.owe(id);
    const finished = (this.#finished ??= new Deferred());
    if (this.#hasFailed) finished.resolve();
    this.#addBatch(() => finished.resolve());
    return finished.promise;
  }

  #addBatch(onSent?: () => void): void {
    if (this.#hasFailed) return;
    const owed = this.#owed;
    this.#owed = [];
    this.#hasWrites = false;
    this.#batches.add(this.writes, () => {
      for (const { id, mark, isForSend } of owed) {
        if (this.writes.wasRefused(mark)) return this.#fail(queueFull(id));
        this.#writer.frame('RECEIPT', [['receipt-id', id]]);
        if (!isForSend) continue;
        this.unconfirmed--;
        this.#intake.confirm++;
      }
      onSent?.();
    });
  }

  /** Answers to deliveries from before a queue moved do nothing, so their closed journal is no failure. */
  #syncAnswers(): void {
    for (const journal of this.#answeredIn)
      this.writes.add({ synced: () => journal.synced().catch(unlessMoved) });
    this.#hasWrites ||= this.#answeredIn.size > 0;
    this.#answeredIn.clear();
  }

  #fail(error: unknown): void {
    if (this.#hasFailed) return;
    this.#hasFailed = true;
    this.#batches.clear();
    this.#onFailure(error);
    this.#finished?.resolve();
  }
}

function queueFull(receiptId: string): StompError {
  return new StompError('Message refused', 'a queue is full, and has refused a message', {
    headers: { 'receipt-id': receiptId },
  });
}
