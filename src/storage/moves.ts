import { Deferred } from '../support/deferred.ts';
import { Receipt } from './destination.ts';
import type { Log } from './log.ts';

/** Moves messages out of a log. Each is acked there only when its copy, if it has one, cannot be lost. */
export class Moves<Detail = void> {
  /** Write a message's copy with this, and then call `finish`. */
  readonly receipt: Receipt;
  readonly #source: Log;
  readonly #ack: (offset: number, detail: Detail) => void;
  #pending = 0;
  #drained: Deferred | undefined;

  constructor(source: Log, ack: (offset: number, detail: Detail) => void, receipt = new Receipt()) {
    this.receipt = receipt;
    this.#source = source;
    this.#ack = ack;
  }

  /** Returns whether the message was acked at once, rather than left until its copy is durable. */
  finish(offset: number, detail: Detail): boolean {
    // A copy in the same journal is appended together with the ack, so a crash keeps both or neither.
    const copied = this.receipt.take(this.#source);
    if (copied === undefined) this.#ack(offset, detail);
    else this.#ackAfter(copied, offset, detail);
    return copied === undefined;
  }

  /** Resolves when no move is under way, and the acks are durable. */
  async synced(): Promise<void> {
    if (this.#pending > 0) await (this.#drained ??= new Deferred()).promise;
    await this.#source.store.commit.synced();
  }

  #ackAfter(copied: Promise<unknown>, offset: number, detail: Detail): void {
    this.#pending++;
    copied.then(
      () => {
        this.#noteEnded();
        this.#ack(offset, detail);
      },
      // If the copy's journal has failed, the broker is stopping, and the message stays where it was.
      () => this.#noteEnded(),
    );
  }

  #noteEnded(): void {
    if (--this.#pending > 0) return;
    this.#drained?.resolve();
    this.#drained = undefined;
  }
}
