import { NONE } from '../../support/offset-set.ts';
import type { Consumer } from '../consumer.ts';
import type { Succession } from '../rules.ts';
import type { Dispatcher } from './dispatcher.ts';
import type { Head } from './head.ts';
import { ConsumerLine } from './rotation.ts';

/** One consumer is active and gets everything; the others wait in line. */
export class SingleDispatcher implements Dispatcher {
  readonly #head: Head;
  readonly #succession: Succession;
  readonly #line = new ConsumerLine();
  #active: Consumer | undefined;

  constructor(head: Head, succession: Succession) {
    this.#head = head;
    this.#succession = succession;
  }

  join(consumer: Consumer): void {
    this.#line.add(consumer, this.#succession.byPriority);
  }

  leave(consumer: Consumer): void {
    this.#line.remove(consumer);
    if (consumer === this.#active && !this.#succession.awaitsCancelled) this.#active = undefined;
  }

  wake(): void {}

  prepare(): boolean {
    const active = this.#active;
    if (active !== this.#line.first && (active === undefined || active.unacked === 0)) {
      if (active !== undefined) this.#line.moveBehindEquals(active);
      this.#active = this.#line.first;
    }
    return this.#head.prepare();
  }

  nextConsumer(): Consumer | undefined {
    const active = this.#active;
    return active === this.#line.first && this.#head.peek() !== NONE && active?.hasRoom()
      ? active
      : undefined;
  }

  offsetFor(): number {
    return this.#head.peek();
  }

  claim(): boolean {
    return true;
  }
}
