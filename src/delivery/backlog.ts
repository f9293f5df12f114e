import { type Message, MessageFlag } from '../message/message.ts';
import type { Cursor } from '../storage/log/cursor.ts';
import type { Log } from '../storage/log/log.ts';
import { NONE, OffsetSet } from '../support/collections/offset-set.ts';
import type { OpenEndedSet } from '../support/collections/open-ended-set.ts';
import { ChunkJoiner } from './chunk-joiner.ts';
import { type DeliveryOrder, PriorityOrder } from './indexes/delivery-order.ts';
import { type Index, Indexer } from './indexes/indexer.ts';
import { MessageReader, type ReadListener } from './reading/message-reader.ts';
import type { Rules } from './rules.ts';

/** A subscription's ready messages, which are neither acked nor with a consumer, and the indexes over them. */
export class Backlog {
  readonly log: Log;
  readonly cursor: Cursor;
  rules: Rules;
  /** Reads the messages that are being taken. Each index has a separate reader. */
  readonly reader: MessageReader;
  /** Only offsets below `end` may be delivered. Only `refresh` moves it. */
  end = 0;
  refreshedAt = 0;
  /** Set once a chunk has come up for a consumer that cannot join chunks. */
  joiner: ChunkJoiner | undefined;

  readonly #ready: OpenEndedSet;
  /** Unacked messages that are not to be delivered, because the subscription reads a view that lacks them. */
  #hidden: OffsetSet | undefined;
  readonly #listener: ReadListener;
  #indexers: Indexer[] = [];

  constructor(log: Log, cursor: Cursor, rules: Rules, listener: ReadListener) {
    this.log = log;
    this.cursor = cursor;
    this.rules = rules;
    this.reader = new MessageReader(log, listener);
    this.#ready = cursor.unacked.clone();
    this.#listener = listener;
  }

  /** Includes messages that cannot be delivered until they are synced. */
  get size(): number {
    return this.#ready.size(this.log.end);
  }

  /** No message from this offset on has ever been taken. */
  get horizon(): number {
    return this.#ready.horizon;
  }

  get isIndexed(): boolean {
    return this.#indexers.length > 0;
  }

  /** Whether delivery or an index waits for a message that is not in memory. */
  get isLoading(): boolean {
    return (
      this.reader.isLoading ||
      this.joiner?.isLoading === true ||
      this.#indexers.some(({ reader }) => reader.isLoading)
    );
  }

  /** Whether the rules have priorities and some message has set a priority. Until then no priority index is needed. */
  get isPrioritized(): boolean {
    return this.rules.priorities !== undefined && (this.log.flags & MessageFlag.hasPriority) !== 0;
  }

  /** A delivery order that honours the priorities, if there are any. */
  createOrder(createLevel: () => DeliveryOrder): DeliveryOrder {
    return this.isPrioritized ? new PriorityOrder(this.rules.priorities!, createLevel) : createLevel();
  }

  /** The offsets that open transactions have acked. */
  get pendingAcks(): OffsetSet | undefined {
    return this.cursor.isDurable ? this.log.pendingAcks(this.cursor.name) : undefined;
  }

  /** Whether a `refresh` would leave some ready message below `end`. */
  get hasDeliverable(): boolean {
    return this.#ready.first() < this.#deliverableEnd();
  }

  #deliverableEnd(): number {
    return this.rules.durableOnly ? this.log.durableEnd : this.log.end;
  }

  refresh(now: number): void {
    this.refreshedAt = now;
    this.end = this.#deliverableEnd();
  }

  has(offset: number): boolean {
    return this.#ready.has(offset);
  }

  /** The first ready offset at or after `from`, even if it is beyond `end`. */
  next(from: number): number {
    return this.#ready.next(from);
  }

  oldest(): number {
    const offset = this.#ready.first();
    return offset < this.end ? offset : NONE;
  }

  ensureJoiner(): ChunkJoiner {
    return (this.joiner ??= new ChunkJoiner(this, this.#listener));
  }

  /** Like `reader.read`, but a last chunk gives its whole message. */
  readWhole(offset: number): Message | undefined {
    const message = this.reader.read(offset);
    const chunk = message?.chunk;
    return chunk?.isLast && chunk.isJoinable ? this.ensureJoiner().join(offset, message!, chunk) : message;
  }

  take(offset: number, message: Message): void {
    this.#ready.delete(offset);
    const indexers = this.#indexers;
    for (let i = 0; i < indexers.length; i++) indexers[i].withdraw(offset, message);
  }

  /** Puts a message back in its old place. */
  restore(offset: number): void {
    this.#ready.add(offset);
    for (const indexer of this.#indexers) indexer.offer(offset);
  }

  /** Removes an offset without reading its message, which is possible only before any index is added. */
  exclude(offset: number): void {
    this.#ready.delete(offset);
  }

  /** Whether every one of the offsets is ready, unacked and may be delivered. */
  hasAll(from: number, to: number): boolean {
    const count = to - from;
    return (
      to <= this.end &&
      this.#ready.countRange(from, to) === count &&
      this.cursor.unacked.countRange(from, to) === count
    );
  }

  /** Like `exclude`. */
  excludeRange(from: number, to: number): void {
    this.#ready.deleteRange(from, to);
  }

  ranges(): Iterable<[from: number, to: number]> {
    return this.#ready.ranges(this.log.end);
  }

  isHidden(offset: number): boolean {
    return this.#hidden?.has(offset) === true;
  }

  /** Takes out those of the messages that are ready, and leaves them unacked until `ackHiddenBefore` passes them. */
  hide(offsets: OffsetSet): void {
    (this.#hidden ??= new OffsetSet()).addAll(this.takeAll(offsets));
  }

  /** Acks the hidden messages that lie before the first ready message after `offset`. */
  ackHiddenBefore(offset: number): void {
    const hidden = this.#hidden;
    if (hidden === undefined || hidden.size === 0) return;
    const end = this.#ready.next(offset + 1);
    for (const [from, to] of hidden.ranges()) {
      if (from >= end) break;
      this.cursor.ackRange(from, to);
    }
    hidden.deleteRange(0, end);
  }

  /** Removes ready and hidden messages without reading them. Returns those of the offsets that were neither. */
  dropAll(offsets: OffsetSet): OffsetSet {
    const others = offsets.clone();
    others.deleteAll(this.takeAll(offsets));
    if (this.#hidden === undefined) return others;
    others.deleteAll(this.#hidden);
    this.#hidden.deleteAll(offsets);
    return others;
  }

  dropBelow(offset: number): void {
    this.#hidden?.deleteRange(0, offset);
    if (this.#ready.deleteRange(0, offset) === 0) return;
    const isEmpty = this.size === 0;
    for (const indexer of this.#indexers) {
      if (isEmpty) indexer.rebuild();
      else indexer.dropBelow(offset);
    }
  }

  addIndex(index: Index): Indexer {
    const indexer = new Indexer(index, this.#ready, new MessageReader(this.log, this.#listener));
    this.#indexers.push(indexer);
    return indexer;
  }

  removeIndex(indexer: Indexer | undefined): void {
    this.#indexers = this.#indexers.filter((each) => each !== indexer);
  }

  removeIndexes(): void {
    this.#indexers = [];
  }

  releaseBlocks(): void {
    this.reader.release();
    for (const indexer of this.#indexers) indexer.reader.release();
  }

  /** Takes messages without reading them. Returns those of the offsets that were ready. */
  takeAll(offsets: OffsetSet): OffsetSet {
    const ready = this.#ready.among(offsets);
    if (ready.size === 0) return ready;
    this.#ready.deleteAll(ready);
    for (const indexer of this.#indexers) indexer.dropAll(ready);
    return ready;
  }
}
