import type { Exchange } from '../broker/exchange.ts';
import type { Message } from '../message/message.ts';
import type { Receipt } from '../storage/destination.ts';
import type { ConnectionContext } from './context.ts';
import type { Deliveries, Verdict } from './deliveries.ts';
import { holdBytes } from './incoming.ts';
import type { Taker } from './taker.ts';
import type { UnackedEntry } from './unacked.ts';

/** What keeping a message costs beyond its own bytes. */
const BYTES_PER_PUBLISH = 512;

export interface Publish {
  readonly exchange: Exchange;
  readonly message: Message;
  readonly isMandatory: boolean;
}

/** The publishes and answers of a transactional channel since its last commit. */
export class Transaction {
  readonly #context: ConnectionContext;
  readonly #deliveries: Deliveries;
  #publishes: Publish[] = [];
  #answers: (UnackedEntry<Taker> & { verdict: Verdict })[] = [];
  #heldBytes = 0;

  constructor(context: ConnectionContext, deliveries: Deliveries) {
    this.#context = context;
    this.#deliveries = deliveries;
  }

  get size(): number {
    return this.#publishes.length;
  }

  addPublish(exchange: Exchange, message: Message, isMandatory: boolean): void {
    const bytes = BYTES_PER_PUBLISH + message.storedSize;
    holdBytes(this.#context, bytes);
    this.#heldBytes += bytes;
    this.#publishes.push({ exchange, message: message.copy().ownBytes(), isMandatory });
  }

  addAnswer(tag: number, multiple: boolean, verdict: Verdict): void {
    this.#deliveries.unacked.take(tag, multiple, (holder, offset, ownTag, dueAt) => {
      this.#answers.push({ tag: ownTag, holder, offset, dueAt, verdict });
    });
  }

  /** Settles the answers, and returns the publishes for the caller to make in the same turn. */
  commit(receipt: Receipt): Publish[] {
    const publishes = this.#publishes;
    const { rights } = this.#context.session;
    // The user's rights may have changed since it published.
    for (const { exchange, message } of publishes) {
      if (rights.checkPublish(exchange)) rights.checkKeysOf(message, exchange);
    }
    for (const { holder, offset, verdict } of this.#answers) {
      this.#deliveries.settle(holder, offset, verdict);
      if (holder.consumer !== undefined) receipt.add(holder.consumer.store);
    }
    this.#reset();
    return publishes;
  }

  /** What was answered is unacked again, not requeued. */
  rollBack(): void {
    if (this.#answers.length > 0) this.#deliveries.restore(this.#answers);
    this.#reset();
  }

  #reset(): void {
    this.#context.uncommittedBytes -= this.#heldBytes;
    this.#heldBytes = 0;
    this.#publishes = [];
    this.#answers = [];
  }
}
