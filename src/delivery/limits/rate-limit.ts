import { Deferred } from '../../support/async/deferred.ts';
import { type Clock, Wakeup } from '../../support/clock.ts';

/** What may pass in each period. Either amount may be `Infinity`. */
export interface Rate {
  readonly messages: number;
  readonly bytes: number;
  readonly periodMs: number;
}

interface Waiter {
  run(): void;
}

/**
 * Holds a flow of messages to a rate. A batch or a large message may overdraw a period, and the next periods pay the
 * debt. Those who wait are served in turn, so that no subscription of a topic starves.
 */
export class RateLimit {
  readonly #rate: Rate;
  readonly #waiters = new Set<Waiter>();
  readonly #wakeup: Wakeup;
  #room: Deferred | undefined;
  #messagesLeft = 0;
  #bytesLeft = 0;
  #periodEnd = 0;

  constructor(rate: Rate, clock: Clock) {
    this.#rate = rate;
    this.#wakeup = new Wakeup(clock, () => this.#serveWaiters(clock.now()));
  }

  hasRoom(now: number): boolean {
    if (this.#waiters.size === 0) this.#refill(now);
    return this.#isInCredit();
  }

  /** Call `hasRoom` first, which begins a new period if one is due. */
  spend(messages: number, bytes: number): void {
    this.#messagesLeft -= messages;
    this.#bytesLeft -= bytes;
  }

  /** Runs the waiter once, when there is room. */
  wait(waiter: Waiter): void {
    this.#waiters.add(waiter);
    this.#wakeup.at(this.#periodEnd);
  }

  /** Spends on messages that have passed already. Their sender must wait for any promise that this returns. */
  charge(messages: number, bytes: number, now: number): Promise<void> | undefined {
    if (this.#waiters.size === 0) this.#refill(now);
    this.spend(messages, bytes);
    if (this.#isInCredit()) return undefined;
    this.wait(this.#senders);
    return (this.#room ??= new Deferred()).promise;
  }

  /** Lets the senders go on. No other waiter is run. */
  close(): void {
    this.#wakeup.stop();
    this.#senders.run();
  }

  readonly #senders: Waiter = {
    run: () => {
      this.#room?.resolve();
      this.#room = undefined;
    },
  };

  #isInCredit(): boolean {
    return this.#messagesLeft > 0 && this.#bytesLeft > 0;
  }

  #refill(now: number): void {
    if (now < this.#periodEnd) return;
    const { messages, bytes, periodMs } = this.#rate;
    const periods = 1 + Math.floor((now - this.#periodEnd) / periodMs);
    this.#messagesLeft = Math.min(messages, this.#messagesLeft + periods * messages);
    this.#bytesLeft = Math.min(bytes, this.#bytesLeft + periods * bytes);
    this.#periodEnd = (periods === 1 ? this.#periodEnd : now) + periodMs;
  }

  #serveWaiters(now: number): void {
    this.#refill(now);
    for (const waiter of Array.from(this.#waiters)) {
      if (!this.#isInCredit()) break;
      this.#waiters.delete(waiter);
      waiter.run();
    }
    if (this.#waiters.size > 0) this.#wakeup.at(this.#periodEnd);
  }
}
