import { NONE } from '../../support/collections/offset-set.ts';
import type { Backlog } from '../backlog.ts';
import { FifoOrder, type DeliveryOrder } from '../indexes/delivery-order.ts';
import { FairOrder } from '../indexes/fair-order.ts';
import type { Indexer } from '../indexes/indexer.ts';

/** Fair turns begin among this many offsets while the rest of a longer backlog is still being indexed. */
const FAIR_LOOKAHEAD = 1 << 17;

/** The front of a backlog that has one order for all its consumers. First in, first out needs no index. */
export class QueueHead {
  readonly #backlog: Backlog;
  #order: DeliveryOrder | undefined;
  #indexer: Indexer | undefined;
  #isPrioritized = false;
  #indexedFrom = 0;

  constructor(backlog: Backlog) {
    this.#backlog = backlog;
    if (backlog.rules.dispatch === 'fair') this.#buildOrder();
  }

  /** False while the backlog is being indexed, since the next message could be anywhere in the backlog. */
  get isKnown(): boolean {
    if (this.#indexer === undefined) return true;
    const { frontier } = this.#indexer;
    if (frontier >= this.#backlog.end) return true;
    // Unlike priorities, turns need not wait for every message. A requeued message sets the frontier back.
    return (
      !this.#isPrioritized && frontier >= this.#indexedFrom + FAIR_LOOKAHEAD && this.#order!.peek() < frontier
    );
  }

  /** Returns false if it yielded with work left. */
  prepare(): boolean {
    if (this.#backlog.isPrioritized !== this.#isPrioritized) this.#buildOrder();
    return this.#indexer?.advance(this.#backlog.end) ?? true;
  }

  peek(): number {
    if (this.#order === undefined) return this.#backlog.oldest();
    return this.isKnown ? this.#order.peek() : NONE;
  }

  upcoming(count: number): number[] {
    return this.#order?.upcoming?.(count) ?? [];
  }

  #buildOrder(): void {
    const backlog = this.#backlog;
    const { dispatch, keyHeader } = backlog.rules;
    backlog.removeIndex(this.#indexer);
    this.#isPrioritized = backlog.isPrioritized;
    this.#order = backlog.createOrder(() =>
      dispatch === 'fair' ? new FairOrder(keyHeader) : new FifoOrder(),
    );
    this.#indexer = backlog.addIndex(this.#order);
    this.#indexedFrom = this.#indexer.frontier;
  }
}
