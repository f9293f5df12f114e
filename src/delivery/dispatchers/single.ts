import { byName } from '../../support/collections/compare.ts';
import { NONE } from '../../support/collections/offset-set.ts';
import { partitionPoint } from '../../support/collections/search.ts';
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
  /** The consumers whose state may differ from what they were last told. */
  readonly #unannounced = new Set<Consumer>();
  /** With a slot: the consumers by priority, and among equals by name. */
  readonly #sorted: Consumer[] = [];

  constructor(head: QueueHead, singleActive: SingleActiveRules) {
    this.#head = head;
    this.#singleActive = singleActive;
  }

  join(consumer: Consumer): void {
    consumer.isActive = undefined;
    this.#waiting.add(consumer, this.#singleActive.byPriority);
    this.#unannounced.add(consumer);
    if (this.#singleActive.slot !== undefined) this.#sorted.splice(this.#placeAfter(consumer), 0, consumer);
    this.#chooseSuccessor();
  }

  leave(consumer: Consumer): void {
    if (this.#waiting.remove(consumer) && this.#singleActive.slot !== undefined)
      this.#sorted.splice(this.#sorted.lastIndexOf(consumer, this.#placeAfter(consumer) - 1), 1);
    if (consumer === this.#active && !this.#singleActive.awaitsCancelled) this.#active = undefined;
    this.#chooseSuccessor();
  }

  wake(): void {}

  prepare(): boolean {
    const active = this.#active;
    if (active !== this.#successor && this.#mayHandOver()) {
      if (active !== undefined) this.#waiting.moveBehindEquals(active);
      this.#active = this.#successor;
      for (const consumer of [active, this.#active]) if (consumer) this.#unannounced.add(consumer);
    }
    if (this.#unannounced.size > 0) this.#announce();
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
    const consumers = [...this.#unannounced];
    this.#unannounced.clear();
    for (const consumer of consumers) {
      if (consumer.waitsIn !== this.#waiting) continue;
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
    if (this.#active !== undefined) this.#unannounced.add(this.#active);
    this.#successor = first;
    if (slot === undefined || first === undefined) return;
    const sorted = this.#sorted;
    const countWhile = (holds: (priority: number) => boolean): number =>
      partitionPoint(0, sorted.length, (index) => holds(sorted[index].priority));
    const from = countWhile((priority) => priority > first.priority);
    this.#successor = sorted[from + (slot % (countWhile((priority) => priority >= first.priority) - from))];
  }

  /** The place in `#sorted` that is after every consumer of the same priority and name. */
  #placeAfter(consumer: Consumer): number {
    const sorted = this.#sorted;
    return partitionPoint(
      0,
      sorted.length,
      (index) => (consumer.priority - sorted[index].priority || byName(sorted[index], consumer)) <= 0,
    );
  }
}
