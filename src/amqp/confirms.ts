import { Receipt } from '../storage/destination.ts';
import type { Link } from './link.ts';

/** The publishes of one socket read. */
interface Batch {
  readonly upTo: number;
  readonly refused: readonly number[];
  isDurable: boolean;
}

/** A channel's publisher confirms. They go out in order, one frame and one promise for each batch. */
export class Confirms {
  /** Pass it with each publish. */
  readonly receipt = new Receipt();
  readonly #link: Link;
  readonly #channel: number;
  #published = 0;
  #batched = 0;
  #answered = 0;
  #refused: number[] = [];
  #batches: Batch[] = [];

  constructor(link: Link, channel: number) {
    this.#link = link;
    this.#channel = channel;
  }

  count(isRefused: boolean): void {
    this.#published++;
    if (isRefused) this.#refused.push(this.#published);
  }

  endBatch(): void {
    if (this.#batched === this.#published) return;
    const durable = this.receipt.take();
    const batch = { upTo: this.#published, refused: this.#refused, isDurable: durable === undefined };
    this.#batches.push(batch);
    this.#batched = this.#published;
    this.#refused = [];
    this.#sendDue();
    durable?.then(
      () => {
        batch.isDurable = true;
        this.#sendDue();
      },
      (error: unknown) => this.#link.fail(error, 0),
    );
  }

  /** Sends no more. */
  close(): void {
    this.#batches = [];
    this.#batched = this.#published;
  }

  #sendDue(): void {
    while (this.#batches.at(0)?.isDurable) {
      const { upTo, refused } = this.#batches.shift()!;
      for (const tag of refused) {
        this.#answer('basic.ack', tag - 1);
        this.#answer('basic.nack', tag);
      }
      this.#answer('basic.ack', upTo);
    }
  }

  #answer(name: 'basic.ack' | 'basic.nack', upTo: number): void {
    if (upTo === this.#answered) return;
    this.#link.sender.method(this.#channel, name, { deliveryTag: upTo, multiple: upTo > this.#answered + 1 });
    this.#answered = upTo;
  }
}
