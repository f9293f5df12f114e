import type { Consumer } from '../consumer.ts';

/**
 * Consumers sorted by priority, and among equals by arrival. They are linked through their own fields, so a turn or a
 * departure costs the same however many there are.
 */
export class ConsumerQueue {
  first: Consumer | undefined;
  #last: Consumer | undefined;

  *[Symbol.iterator](): Generator<Consumer> {
    for (let consumer = this.first; consumer !== undefined; consumer = consumer.behind) yield consumer;
  }

  /** The consumer must not be in this queue, nor in another that is still in use. */
  add(consumer: Consumer, byPriority = true): void {
    const ahead = byPriority ? this.#lastWithAtLeast(consumer.priority) : this.#last;
    const behind = ahead === undefined ? this.first : ahead.behind;
    consumer.waitsIn = this;
    this.#link(ahead, consumer);
    this.#link(consumer, behind);
  }

  remove(consumer: Consumer): boolean {
    if (consumer.waitsIn !== this) return false;
    this.#link(consumer.ahead, consumer.behind);
    consumer.waitsIn = consumer.ahead = consumer.behind = undefined;
    return true;
  }

  moveBehindEquals(consumer: Consumer): void {
    if (consumer !== this.#last && this.remove(consumer)) this.add(consumer);
  }

  /** Searches from both ends, so that a few consumers of high priority do not step past many that stand by. */
  #lastWithAtLeast(priority: number): Consumer | undefined {
    let front = this.first;
    let back = this.#last;
    for (; back !== undefined && back.priority < priority; back = back.ahead) {
      if (front!.priority < priority) return front!.ahead;
      front = front!.behind;
    }
    return back;
  }

  #link(ahead: Consumer | undefined, behind: Consumer | undefined): void {
    if (ahead === undefined) this.first = behind;
    else ahead.behind = behind;
    if (behind === undefined) this.#last = ahead;
    else behind.ahead = ahead;
  }
}
