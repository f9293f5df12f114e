import { NO_KEY } from '../../message/message.ts';
import type { StoredMessage } from '../../message/stored-message.ts';
import { NONE } from '../../support/offset-set.ts';
import type { Backlog } from '../backlog.ts';
import type { Consumer } from '../consumer.ts';
import type { Index, Indexer } from '../indexes/indexer.ts';
import { FifoLineup, type Lineup } from '../indexes/lineup.ts';
import type { Dispatcher, StaleKey } from './dispatcher.ts';
import { HashRanges } from './hash-ranges.ts';
import { HashRing } from './hash-ring.ts';
import { HeldKeys } from './held-keys.ts';
import type { Inheritance } from './inheritance.ts';
import { Rotation } from './rotation.ts';

/** Turns share out only the keyless. A long one keeps to one stretch of the log and one socket. */
const KEYED_PER_TURN = 256;

/**
 * Each key has one owner. Every consumer has a lineup of its own, so a stuck one delays no other. When a key
 * moves, only its own messages wait, until the old holder has settled it.
 */
export class KeySharedDispatcher implements Dispatcher, Index {
  readonly #backlog: Backlog;
  readonly #indexer: Indexer;
  readonly #held: HeldKeys;
  readonly #inheritance: Inheritance;
  readonly #rotation = new Rotation((consumer) => consumer.hasRoom() && this.#frontOf(consumer) !== NONE);
  readonly #lineups = new Map<Consumer, Lineup>();
  #keyless: Lineup = new FifoLineup();
  /** Unset from a change of consumers until the next round, so that many changes cost one rebuild. */
  #owners: HashRing<Consumer> | HashRanges<Consumer> | undefined;
  #isPrioritized = false;
  #claims = 0;

  constructor(backlog: Backlog, inheritance: Inheritance) {
    this.#backlog = backlog;
    this.#inheritance = inheritance;
    this.#indexer = backlog.addIndex(this);
    this.#held = new HeldKeys(backlog, (offset) => this.#indexer.offer(offset));
  }

  join(consumer: Consumer): void {
    const members = [...this.#lineups.keys(), consumer];
    if (members.some(isSticky)) HashRanges.check(members);
    this.#lineups.set(consumer, new FifoLineup());
    this.#rotation.join(consumer);
    this.#owners = undefined;
  }

  leave(consumer: Consumer): void {
    this.#lineups.delete(consumer);
    this.#rotation.leave(consumer);
    this.#owners = undefined;
  }

  wake(consumer: Consumer): void {
    this.#rotation.wake(consumer);
  }

  prepare(): boolean {
    if (this.#owners === undefined || this.#isPrioritized !== this.#backlog.isPrioritized) {
      const members = [...this.#lineups.keys()];
      this.#owners = members.some(isSticky) ? new HashRanges(members) : new HashRing(members);
      this.#isPrioritized = this.#backlog.isPrioritized;
      this.#indexer.rebuild();
    }
    if (!this.#inheritance.isKnown) {
      // The lineups stay empty meanwhile, so nothing is delivered.
      const isWaiting = this.#inheritance.advance((offset, message) => this.#inherit(offset, message));
      if (!this.#inheritance.isKnown) return isWaiting;
    }
    this.#held.unparkMore();
    return this.#lineups.size === 0 || this.#indexer.advance(this.#backlog.end);
  }

  needsAnotherRound(): boolean {
    return this.#held.hasMore;
  }

  nextConsumer(): Consumer | undefined {
    const consumer = this.#rotation.next();
    return consumer !== undefined && this.offsetFor(consumer) !== NONE ? consumer : undefined;
  }

  offsetFor(consumer: Consumer): number {
    const front = this.#frontOf(consumer);
    // What has not been read yet may have to go first: a returned message of the same key, or a higher priority.
    return this.#indexer.frontier >= (this.#isPrioritized ? this.#backlog.end : front) ? front : NONE;
  }

  claim(consumer: Consumer, offset: number, message: StoredMessage): boolean {
    const hash = message.keyHash(this.#backlog.rules.keyHeader);
    if (hash !== NO_KEY && !this.#held.claim(consumer, offset, hash)) {
      this.#lineups.get(consumer)!.remove(offset, message);
      return false;
    }
    if (hash === NO_KEY || ++this.#claims % KEYED_PER_TURN === 0) this.#rotation.endTurn(consumer);
    return true;
  }

  suspend(offset: number): void {
    this.#held.suspend(offset);
  }

  release(offset: number): void {
    this.#held.release(offset);
  }

  stalestKeys(): StaleKey[] {
    return this.#held.stalest();
  }

  ownerOf(hash: number): Consumer | undefined {
    return this.#owners?.ownerOf(hash);
  }

  // As an index, it sorts the ready messages into their owners' lineups. One whose key has no owner waits in none.

  add(offset: number, message: StoredMessage): void {
    const hash = message.keyHash(this.#backlog.rules.keyHeader);
    if (hash === NO_KEY) {
      if (this.#keyless.peek() === NONE)
        for (const consumer of this.#lineups.keys()) this.#rotation.wake(consumer);
      return this.#keyless.add(offset, message);
    }
    const owner = this.#owners!.ownerOf(hash);
    if (owner === undefined) return;
    this.#lineups.get(owner)!.add(offset, message);
    this.#rotation.wake(owner);
  }

  remove(offset: number, message: StoredMessage): void {
    // Without owners the lineups are about to be rebuilt.
    if (this.#owners === undefined) return;
    let owner = this.#held.holderOf(offset);
    if (owner === undefined) {
      const hash = message.keyHash(this.#backlog.rules.keyHeader);
      if (hash === NO_KEY) return this.#keyless.remove(offset, message);
      owner = this.#owners.ownerOf(hash);
    }
    if (owner !== undefined) this.#lineups.get(owner)!.remove(offset, message);
  }

  dropBelow(offset: number): void {
    for (const lineup of [this.#keyless, ...this.#lineups.values()]) lineup.dropBelow(offset);
    this.#held.dropBelow(offset);
  }

  clear(): void {
    const createLineup = (): Lineup => this.#backlog.createLineup(() => new FifoLineup());
    this.#keyless = createLineup();
    for (const consumer of this.#lineups.keys()) this.#lineups.set(consumer, createLineup());
    this.#held.forgetParked();
  }

  #inherit(offset: number, message: StoredMessage): void {
    const hash = message.keyHash(this.#backlog.rules.keyHeader);
    if (hash !== NO_KEY) this.#held.inherit(offset, hash);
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

function isSticky(consumer: Consumer): boolean {
  return consumer.hashRanges !== undefined;
}
