import type { Message } from '../../message/message.ts';
import type { Clock } from '../../support/clock.ts';
import type { Consumer } from '../consumer.ts';
import type { DispatchRules } from '../rules.ts';
import { RateLimit } from './rate-limit.ts';

/** Holds a subscription's deliveries to its rates, and to its limit of unacked messages. */
export class DispatchLimit {
  readonly #maxUnacked: number;
  readonly #ownRate: RateLimit | undefined;
  readonly #rates: readonly RateLimit[];

  constructor({ rate, sharedRate, maxUnacked }: DispatchRules, clock: Clock) {
    this.#maxUnacked = maxUnacked;
    this.#ownRate = rate && new RateLimit(rate, clock);
    this.#rates = [this.#ownRate, sharedRate].filter((each) => each !== undefined);
  }

  /** After a refusal, an ack or a new period runs the subscription again. */
  admits({ subscription }: Consumer, now: number): boolean {
    // The account leaves out expired messages, which a hung consumer may never settle.
    if (subscription.unacked >= this.#maxUnacked && subscription.account.unacked >= this.#maxUnacked)
      return false;
    for (const rate of this.#rates) {
      if (rate.hasRoom(now)) continue;
      rate.wait(subscription);
      return false;
    }
    return true;
  }

  spend({ bodySize }: Message): void {
    for (const rate of this.#rates) rate.spend(1, bodySize);
  }

  close(): void {
    this.#ownRate?.close();
  }
}
