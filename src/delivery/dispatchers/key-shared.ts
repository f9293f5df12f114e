import { type Message, NO_KEY } from '../../message/message.ts';
import { NONE, OffsetSet } from '../../support/offset-set.ts';
import type { Backlog } from '../backlog.ts';
import type { Consumer } from '../consumer.ts';
import type { Index, Indexer } from '../indexes/indexer.ts';
import { FifoLineup, type Lineup } from '../indexes/lineup.ts';
import type { Dispatcher } from './dispatcher.ts';
import { HashRing } from './hash-ring.ts';
import { Rotation } from './rotation.ts';

/** Turns share out only the keyless. A long one keeps to one stretch of the log and one socket. */
const KEYED_PER_TURN = 256;

/** A key with messages that have been delivered and not settled. */
interface HeldKey {
  readonly hash: number;
  readonly holder: Consumer;
  messages: number;
  /** How many of those wait for a retry. Later ones wait behind them. */
  suspended: number;
  /** Messages whose turn came while they could not go. They are in no lineup. */
  parked: OffsetSet | undefined;
}

/**
 * Each key has one owner, and is never unacked on two consumers. Every consumer has a lineup of its own, so a
 * stuck one delays no other. When a key moves, only its own messages wait, until the old holder has settled it.
 */
export class KeySharedDispatcher implements Dispatcher, Index {
  readonly #backlog: Backlog;
  readonly #indexer: Indexer;
  readonly #rotation = new Rotation((consumer) => consumer.hasRoom() && this.#frontOf(consumer) !== NONE);
  readonly #lineups = new Map<Consumer, Lineup>();
  #keyless: Lineup = new FifoLineup();
  /** Unset from a change of consumers until the next round, so that many changes cost one rebuild. */
  #ring: HashRing<Consumer> | undefined;
  #isPrioritized = false;
  #claims = 0;

  readonly #heldByHash = new Map<number, HeldKey>();
  readonly #heldByOffset = new Map<number, HeldKey>();
  readonly #suspended = new OffsetSet();

  constructor(backlog: Backlog) {
    this.#backlog = backlog;
    this.#indexer = backlog.addIndex(this);
  }

  join(consumer: Consumer): void {
    this.#lineups.set(consumer, new FifoLineup());
    this.#rotation.join(consumer);
    this.#ring = undefined;
  }

  leave(consumer: Consumer): void {
    this.#lineups.delete(consumer);
    this.#rotation.leave(consumer);
    this.#ring = undefined;
  }

  wake(consumer: Consumer): void {
    this.#rotation.wake(consumer);
  }

  prepare(): boolean {
    if (this.#ring === undefined || this.#isPrioritized !== this.#backlog.isPrioritized) {
      this.#ring = new HashRing(this.#lineups.keys());
      this.#isPrioritized = this.#backlog.isPrioritized;
      this.#indexer.rebuild();
    }
    return this.#lineups.size === 0 || this.#indexer.advance(this.#backlog.end);
  }

  nextConsumer(): Consumer | undefined {
    const consumer = this.#rotation.next();
    if (consumer === undefined) return undefined;
    // What has not been read yet may have to go first: a returned message of the same key, or a higher priority.
    const mustBeRead = this.#isPrioritized ? this.#backlog.end : this.#frontOf(consumer);
    return this.#indexer.frontier >= mustBeRead ? consumer : undefined;
  }

  offsetFor(consumer: Consumer): number {
    return this.#frontOf(consumer);
  }

  claim(consumer: Consumer, offset: number, message: Message): boolean {
    const hash = message.keyHash(this.#backlog.rules.keyHeader);
    if (hash !== NO_KEY) {
      let held = this.#heldByHash.get(hash);
      if (held === undefined) {
        this.#heldByHash.set(
          hash,
          (held = { hash, holder: consumer, messages: 0, suspended: 0, parked: undefined }),
        );
      } else if (held.holder !== consumer || held.suspended > 0) {
        this.#lineups.get(consumer)!.remove(offset, message);
        (held.parked ??= new OffsetSet()).add(offset);
        return false;
      }
      held.messages++;
      this.#heldByOffset.set(offset, held);
    }
    if (hash === NO_KEY || ++this.#claims % KEYED_PER_TURN === 0) this.#rotation.endTurn(consumer);
    return true;
  }

  suspend(offset: number): void {
    const held = this.#heldByOffset.get(offset);
    if (held === undefined) return;
    held.suspended++;
    this.#suspended.add(offset);
  }

  release(offset: number): void {
    const held = this.#heldByOffset.get(offset);
    if (held === undefined) return;
    this.#heldByOffset.delete(offset);
    const endsSuspension = this.#suspended.delete(offset) && --held.suspended === 0;
    if (--held.messages === 0) this.#heldByHash.delete(held.hash);
    if (held.parked === undefined || (held.messages > 0 && !endsSuspension)) return;
    for (const parked of held.parked) if (this.#backlog.has(parked)) this.#indexer.offer(parked);
    held.parked = undefined;
  }

  // As an index, it sorts the ready messages into their owners' lineups.

  add(offset: number, message: Message): void {
    const owner = this.#ownerOf(message);
    if (owner !== undefined) {
      this.#lineups.get(owner)!.add(offset, message);
      this.#rotation.wake(owner);
    } else {
      if (this.#keyless.peek() === NONE)
        for (const consumer of this.#lineups.keys()) this.#rotation.wake(consumer);
      this.#keyless.add(offset, message);
    }
  }

  remove(offset: number, message: Message): void {
    // Without a ring the lineups are about to be rebuilt.
    if (this.#ring === undefined) return;
    const owner = this.#heldByOffset.get(offset)?.holder ?? this.#ownerOf(message);
    (owner === undefined ? this.#keyless : this.#lineups.get(owner)!).remove(offset, message);
  }

  dropBelow(offset: number): void {
    for (const lineup of [this.#keyless, ...this.#lineups.values()]) lineup.dropBelow(offset);
    for (const { parked } of this.#heldByHash.values()) parked?.deleteRange(0, offset);
  }

  clear(): void {
    const createLineup = (): Lineup => this.#backlog.createLineup(() => new FifoLineup());
    this.#keyless = createLineup();
    for (const consumer of this.#lineups.keys()) this.#lineups.set(consumer, createLineup());
    for (const held of this.#heldByHash.values()) held.parked = undefined;
  }

  #ownerOf(message: Message): Consumer | undefined {
    const hash = message.keyHash(this.#backlog.rules.keyHeader);
    return hash === NO_KEY ? undefined : this.#ring!.ownerOf(hash);
  }

  #frontOf(consumer: Consumer): number {
    const own = this.#lineups.get(consumer)!;
    const keyed = own.peek();
    const keyless = this.#keyless.peek();
    const lead = (own.priority ?? 0) - (this.#keyless.priority ?? 0);
    if (lead === 0) return Math.min(keyed, keyless);
    return lead > 0 ? keyed : keyless;
  }
}
