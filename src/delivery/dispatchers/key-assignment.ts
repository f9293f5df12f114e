import { type Message, NO_KEY } from '../../message/message.ts';
import { NONE, type OffsetSet } from '../../support/collections/offset-set.ts';
import type { Backlog } from '../backlog.ts';
import type { Consumer } from '../consumer.ts';
import { FifoOrder, type DeliveryOrder } from '../indexes/delivery-order.ts';
import type { Index, Indexer } from '../indexes/indexer.ts';
import { HashRanges } from './hash-ranges.ts';
import { HashRing } from './hash-ring.ts';

export interface AssignmentHost {
  /** Whether to leave a ready message out of the delivery orders, because the message waits for its key's lock. */
  setsAside(assignment: KeyAssignment, offset: number, hash: number, message: Message): boolean;
  /** The consumer has a message waiting. */
  wake(consumer: Consumer): void;
}

/**
 * Shares the keys out among one set of consumers, as an index that sorts ready messages into a delivery order for each
 * consumer. A message whose key has no owner, or whose owner has left, is in no order.
 */
export class KeyAssignment implements Index {
  readonly owners: HashRing<Consumer> | HashRanges<Consumer>;
  readonly indexer: Indexer;
  readonly isPrioritized: boolean;
  readonly #backlog: Backlog;
  readonly #host: AssignmentHost;
  readonly #orders = new Map<Consumer, DeliveryOrder>();
  readonly #keyless: DeliveryOrder;
  /** The order that `frontOf` last looked at. Its first message is most likely taken next, which saves hashing a key. */
  #latest: DeliveryOrder;
  /** The furthest offset that has been indexed. A requeued message does not set it back. */
  #readTo = 0;

  constructor(
    backlog: Backlog,
    consumers: readonly Consumer[],
    host: AssignmentHost,
    earlier?: KeyAssignment,
  ) {
    const ring = earlier?.owners instanceof HashRing ? earlier.owners : undefined;
    this.owners = consumers.some(isSticky) ? new HashRanges(consumers) : new HashRing(consumers, ring);
    this.isPrioritized = backlog.isPrioritized;
    this.#backlog = backlog;
    this.#host = host;
    this.#keyless = this.#latest = this.#createOrder();
    for (const consumer of consumers) this.#orders.set(consumer, this.#createOrder());
    this.indexer = backlog.addIndex(this);
  }

  leave(consumer: Consumer): void {
    this.#orders.delete(consumer);
  }

  /** Indexes more of the backlog. Returns false if it yielded with work left. */
  advance(): boolean {
    if (this.#orders.size === 0) return true;
    const { end } = this.#backlog;
    const isDone = this.indexer.advance(end);
    this.#readTo = Math.max(this.#readTo, Math.min(this.indexer.frontier, end));
    return isDone;
  }

  /** Whether enough is indexed to take over from `current` without stalling a consumer that is being served. */
  canReplace(current: KeyAssignment): boolean {
    if (this.#readTo >= current.#readTo) return true;
    for (const consumer of current.#orders.keys())
      if (this.isPrioritized || current.frontOf(consumer) >= this.#readTo) return false;
    return true;
  }

  /** The consumer's first indexed message, or `NONE`. */
  frontOf(consumer: Consumer): number {
    const keyless = this.#keyless.peek();
    const own = this.#orders.get(consumer);
    if (own === undefined) return keyless;
    const keyed = (this.#latest = own).peek();
    const lead = (own.priority ?? 0) - (this.#keyless.priority ?? 0);
    if (lead === 0) return Math.min(keyed, keyless);
    return lead > 0 ? keyed : keyless;
  }

  add(offset: number, message: Message): void {
    const hash = message.keyHash(this.#backlog.rules.keyHeader);
    if (hash === NO_KEY) {
      if (this.#keyless.peek() === NONE)
        for (const consumer of this.#orders.keys()) this.#host.wake(consumer);
      return this.#keyless.add(offset, message);
    }
    const owner = this.owners.ownerOf(hash);
    const order = owner && this.#orders.get(owner);
    if (order === undefined || this.#host.setsAside(this, offset, hash, message)) return;
    order.add(offset, message);
    this.#host.wake(owner!);
  }

  remove(offset: number, message: Message): void {
    if (this.#latest.peek() === offset) return this.#latest.remove(offset, message);
    const hash = message.keyHash(this.#backlog.rules.keyHeader);
    if (hash === NO_KEY) return this.#keyless.remove(offset, message);
    const owner = this.owners.ownerOf(hash);
    if (owner !== undefined) this.#orders.get(owner)?.remove(offset, message);
  }

  dropBelow(offset: number): void {
    for (const order of [this.#keyless, ...this.#orders.values()]) order.dropBelow(offset);
  }

  dropAll(offsets: OffsetSet): void {
    for (const order of [this.#keyless, ...this.#orders.values()]) order.dropAll(offsets);
  }

  clear(): void {
    for (const order of [this.#keyless, ...this.#orders.values()]) order.clear();
  }

  #createOrder(): DeliveryOrder {
    return this.#backlog.createOrder(() => new FifoOrder());
  }
}

export function isSticky(consumer: Consumer): boolean {
  return consumer.hashRanges !== undefined;
}
