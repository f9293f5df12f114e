import { NONE } from '../../support/offset-set.ts';
import type { Consumer } from '../consumer.ts';
import type { Dispatcher } from './dispatcher.ts';
import type { Head } from './head.ts';
import { Rotation } from './rotation.ts';

/** Consumers take turns at the head. Those of lower priority get only what the others have no room for. */
export class SharedDispatcher extends Rotation implements Dispatcher {
  readonly #head: Head;

  constructor(head: Head) {
    super((consumer) => consumer.hasRoom());
    this.#head = head;
  }

  prepare(): boolean {
    return this.#head.prepare();
  }

  nextConsumer(): Consumer | undefined {
    return this.#head.peek() === NONE ? undefined : this.next();
  }

  offsetFor(): number {
    return this.#head.peek();
  }

  claim(consumer: Consumer): boolean {
    this.endTurn(consumer);
    return true;
  }
}
