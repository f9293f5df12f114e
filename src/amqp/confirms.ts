import { Receipt } from '../storage/destination.ts';
import { InOrder } from '../support/in-order.ts';
import type { Link } from './link.ts';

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
  readonly #batches = new InOrder((error) => this.#link.fail(error, 0));

  constructor(link: Link, channel: number) {
    this.#link = link;
    this.#channel = channel;
  }

  get unconfirmed(): number {
    return this.#published - this.#answered;
  }

  count(isRefused: boolean): void {
    this.#published++;
    if (isRefused) this.#refused.push(this.#published);
  }

  endBatch(): void {
    if (this.#batched === this.#published) return;
    const { intake } = this.#link.session.publisher;
    const count = this.#published - this.#batched;
    intake.publish_confirm += count;
    const upTo = (this.#batched = this.#published);
    const refused = this.#refused;
    this.#refused = [];
    this.#batches.add(this.receipt.take(), () => {
      for (const tag of refused) {
        this.#answer('basic.ack', tag - 1);
        this.#answer('basic.nack', tag);
      }
      this.#answer('basic.ack', upTo);
      intake.confirm += count;
    });
  }

  /** Sends no more. */
  close(): void {
    this.#batches.clear();
    this.#batched = this.#published;
  }

  #answer(name: 'basic.ack' | 'basic.nack', upTo: number): void {
    if (upTo === this.#answered) return;
    this.#link.sender.method(this.#channel, name, { deliveryTag: upTo, multiple: upTo > this.#answered + 1 });
    this.#answered = upTo;
  }
}
