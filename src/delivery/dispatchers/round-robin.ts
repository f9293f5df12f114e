import type { Consumer } from '../consumer.ts';
import { ConsumerQueue } from './consumer-queue.ts';

/** Consumers taking turns. A consumer that cannot use its turn is blocked until woken, so busy consumers cost nothing. */
export class RoundRobin {
  readonly #waiting = new ConsumerQueue();
  readonly #canServe: (consumer: Consumer) => boolean;

  constructor(canServe: (consumer: Consumer) => boolean) {
    this.#canServe = canServe;
  }

  join(consumer: Consumer): void {
    consumer.isBlocked = false;
    consumer.isActive = true;
    this.#waiting.add(consumer);
  }

  leave(consumer: Consumer): void {
    consumer.isBlocked = false;
    this.#waiting.remove(consumer);
  }

  wake(consumer: Consumer): void {
    if (consumer.isBlocked) this.join(consumer);
  }

  next(): Consumer | undefined {
    for (let consumer = this.#waiting.first; consumer !== undefined; consumer = this.#waiting.first) {
      if (this.#canServe(consumer)) return consumer;
      this.#waiting.remove(consumer);
      consumer.isBlocked = true;
    }
    return undefined;
  }

  endTurn(consumer: Consumer): void {
    this.#waiting.moveBehindEquals(consumer);
  }
}
