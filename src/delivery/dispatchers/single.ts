import { byName } from '../../support/collections/compare.ts';
import { NONE } from '../../support/collections/offset-set.ts';
import type { Consumer } from '../consumer.ts';
import type { SingleActiveRules } from '../rules.ts';
import { ConsumerQueue } from './consumer-queue.ts';
import type { Dispatcher } from './dispatcher.ts';
import type { QueueHead } from './queue-head.ts';

/** One consumer is active and gets every message. The others stand by. */
export class SingleDispatcher implements Dispatcher {
  readonly #head: QueueHead;
  readonly #singleActive: SingleActiveRules;
  readonly #waiting = new ConsumerQueue();
  #active: Consumer | undefined;
  /** The consumer that should be active, and will be once the active consumer has settled its messages. */
  #successor: Consumer | undefined;
  #mustAnnounce = false;

  constructor(head: QueueHead, singleActive: SingleActiveRules) {
    this.#head = head;
    this.#singleActive = singleActive;
  }

  join(consumer: Consumer): void {
    consumer.isActive = undefined;
    this.#waiting.add(consumer, this.#singleActive.byPriority);
    this.#chooseSuccessor();
  }

  leave(consumer: Consumer): void {
    this.#waiting.remove(consumer);
    if (consumer === this.#active && !this.#singleActive.awaitsCancelled) this.#active = undefined;
    this.#chooseSuccessor();
  }

  wake(): void {}

  prepare(): boolean {
    const active = this.#active;
    if (active !== this.#successor && this.#mayHandOver()) {
      if (active !== undefined) this.#waiting.moveBehindEquals(active);
      this.#active = this.#successor;
      this.#mustAnnounce = true;
    }
    if (this.#mustAnnounce) this.#announce();
    return this.#head.prepare();
  }

  nextConsumer(): Consumer | undefined {
    const active = this.#active;
    return active === this.#successor && this.#head.peek() !== NONE && active?.hasRoom() ? active : undefined;
  }

  offsetFor(): number {
    return this.#head.peek();
  }

  claim(): boolean {
    return true;
  }

  #announce(): void {
    this.#mustAnnounce = false;
    for (const consumer of Array.from(this.#waiting)) {
      const isActive = consumer === this.#active;
      if (isActive !== consumer.isActive) consumer.recipient.activated?.(isActive);
      consumer.isActive = isActive;
      consumer.recipient.superseded?.(isActive && consumer !== this.#successor);
    }
  }

  /** Standby consumers may hold messages from earlier rules. A message that has been removed is not waited for. */
  #mayHandOver(): boolean {
    const successor = this.#successor;
    if (successor !== undefined && this.#singleActive.awaitsCancelled) {
      const { subscription } = successor;
      return successor.unacked === subscription.unacked || subscription.account.unacked === 0;
    }
    return this.#active === undefined || this.#active.unacked === 0;
  }

  #chooseSuccessor(): void {
    const { first } = this.#waiting;
    const { slot } = this.#singleActive;
    this.#mustAnnounce = true;
    this.#successor = first;
    if (slot === undefined || first === undefined) return;
    const best = [...this.#waiting].filter(({ priority }) => priority === first.priority).sort(byName);
    this.#successor = best[slot % best.length];
  }
}
