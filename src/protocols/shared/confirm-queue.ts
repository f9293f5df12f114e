import type { Receipt } from '../../storage/log/destination.ts';
import type { Outbox } from './outbox.ts';

interface Batch {
  readonly send: () => void;
  isDurable: boolean;
}

/** Sends a publisher's confirms in order: each batch once its messages are durable, and while the node has its lease. */
export class ConfirmQueue {
  readonly #outbox: Outbox;
  readonly #onFailure: (error: unknown) => void;
  #batches: Batch[] = [];

  /** After a failure nothing more is sent. */
  constructor(outbox: Outbox, onFailure: (error: unknown) => void) {
    this.#outbox = outbox;
    this.#onFailure = onFailure;
  }

  /** `send` writes the confirms of the messages that the receipt has covered since its last batch. */
  add(receipt: Pick<Receipt, 'take'>, send: () => void): void {
    const synced = receipt.take();
    const batch = { send, isDurable: synced === undefined };
    this.#batches.push(batch);
    this.#sendDurable();
    synced?.then(() => {
      batch.isDurable = true;
      this.#sendDurable();
    }, this.#onFailure);
  }

  /** Drops the confirms that have not been sent. */
  clear(): void {
    this.#batches = [];
  }

  readonly #sendDurable = (): void => {
    while (this.#batches.at(0)?.isDurable) {
      // In the outbox, a confirm that waited for the lease would hold up heartbeats and the notice of the alarm.
      const renewal = this.#outbox.lease?.leaseRenewal;
      if (renewal !== undefined) return void renewal.then(this.#sendDurable);
      this.#outbox.needsLease = true;
      this.#batches.shift()!.send();
    }
  };
}
