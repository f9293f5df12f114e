import type { Message } from '../../message/message.ts';
import { NONE, OffsetSet } from '../../support/collections/offset-set.ts';
import type { Priorities } from '../rules.ts';
import type { Index } from './indexer.ts';

export interface DeliveryOrder extends Index {
  /** The next offset to leave, or `NONE`. */
  peek(): number;
  /** The priority of the message that `peek` last gave, in an order that has priorities. */
  readonly priority?: number;
  dropBelow(offset: number): void;
  dropAll(offsets: OffsetSet): void;
  /** About `count` of the next offsets to leave. Only an order that jumps about the log needs this, for reading ahead. */
  upcoming?(count: number): number[];
}

export class FifoOrder implements DeliveryOrder {
  #offsets = new OffsetSet();

  peek(): number {
    return this.#offsets.first();
  }

  add(offset: number): void {
    this.#offsets.add(offset);
  }

  remove(offset: number): void {
    this.#offsets.delete(offset);
  }

  dropBelow(offset: number): void {
    this.#offsets.deleteRange(0, offset);
  }

  dropAll(offsets: OffsetSet): void {
    this.#offsets.deleteAll(offsets);
  }

  clear(): void {
    this.#offsets = new OffsetSet();
  }
}

/** Highest priority first, with a separate order for each priority. */
export class PriorityOrder implements DeliveryOrder {
  readonly #priorities: Priorities;
  readonly #createLevel: () => DeliveryOrder;
  #levels: (DeliveryOrder | undefined)[] = [];
  /** No level above `#top` has a message. */
  #top = -1;

  constructor(priorities: Priorities, createLevel: () => DeliveryOrder) {
    this.#priorities = priorities;
    this.#createLevel = createLevel;
  }

  get priority(): number {
    return this.#top;
  }

  peek(): number {
    for (; this.#top >= 0; this.#top--) {
      const offset = this.#levels[this.#top]?.peek() ?? NONE;
      if (offset !== NONE) return offset;
    }
    return NONE;
  }

  upcoming(count: number): number[] {
    return this.#levels[this.#top]?.upcoming?.(count) ?? [];
  }

  add(offset: number, message: Message): void {
    const level = this.#levelOf(message);
    (this.#levels[level] ??= this.#createLevel()).add(offset, message);
    if (level > this.#top) this.#top = level;
  }

  remove(offset: number, message: Message): void {
    this.#levels[this.#levelOf(message)]?.remove(offset, message);
  }

  dropBelow(offset: number): void {
    for (const level of this.#levels) level?.dropBelow(offset);
  }

  dropAll(offsets: OffsetSet): void {
    for (const level of this.#levels) level?.dropAll(offsets);
  }

  clear(): void {
    this.#levels = [];
    this.#top = -1;
  }

  #levelOf(message: Message): number {
    return Math.min(message.priority ?? this.#priorities.usual, this.#priorities.highest);
  }
}
