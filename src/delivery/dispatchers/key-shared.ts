import { type Message, NO_KEY } from '../../message/message.ts';
import { NONE } from '../../support/collections/offset-set.ts';
import type { Backlog } from '../backlog.ts';
import type { Consumer } from '../consumer.ts';
import type { Dispatcher, StaleKey } from './dispatcher.ts';
import { HashRanges } from './hash-ranges.ts';
import type { InFlightScan } from './in-flight-scan.ts';
import { KeyAssignment, type AssignmentHost, isSticky } from './key-assignment.ts';
import { KeyLocks } from './key-locks.ts';
import { RoundRobin } from './round-robin.ts';

/** Turns matter only for sharing keyless messages. A long turn keeps to one stretch of the log and one socket. */
const KEYED_PER_TURN = 256;

/**
 * Each key has one owner. Every consumer has its own delivery order, so a stuck consumer delays no other. When a key
 * moves, only that key's messages wait, until the old holder has settled the key.
 *
 * After a join or a leave, the backlog must be read again to share it out. The old assignment stays in force while the
 * new assignment is built, so only the newcomer and the leaver's keys wait for the reading.
 */
export class KeySharedDispatcher implements Dispatcher, AssignmentHost {
  readonly #backlog: Backlog;
  readonly #locks: KeyLocks;
  readonly #inFlight: InFlightScan;
  readonly #roundRobin = new RoundRobin(
    (consumer) => consumer.hasRoom() && this.#current.frontOf(consumer) !== NONE,
  );
  readonly #consumers = new Set<Consumer>();
  #current: KeyAssignment;
  /** The assignment being built. Further changes do not restart it, or steady churn would starve every newcomer. */
  #next: KeyAssignment | undefined;
  /** Whether consumers have come or gone since the newest assignment was begun. */
  #hasChanged = false;
  #claims = 0;

  constructor(backlog: Backlog, inFlight: InFlightScan) {
    this.#backlog = backlog;
    this.#inFlight = inFlight;
    this.#current = new KeyAssignment(backlog, [], this);
    this.#locks = new KeyLocks(backlog, (offset) => {
      this.#current.indexer.offer(offset);
      this.#next?.indexer.offer(offset);
    });
  }

  join(consumer: Consumer): void {
    const [other = consumer] = this.#consumers;
    if (isSticky(consumer) || isSticky(other)) HashRanges.check([...this.#consumers, consumer]);
    this.#consumers.add(consumer);
    this.#roundRobin.join(consumer);
    this.#hasChanged = true;
  }

  leave(consumer: Consumer): void {
    this.#consumers.delete(consumer);
    this.#current.leave(consumer);
    this.#next?.leave(consumer);
    this.#roundRobin.leave(consumer);
    this.#hasChanged = true;
  }

  wake(consumer: Consumer): void {
    this.#roundRobin.wake(consumer);
  }

  prepare(): boolean {
    if (!this.#inFlight.isKnown) {
      // The delivery orders stay empty during the scan, so nothing is delivered.
      const isWaiting = this.#inFlight.advance((offset, message) => {
        const hash = message.keyHash(this.#backlog.rules.keyHeader);
        if (hash !== NO_KEY && this.#takesLock(message)) this.#locks.lockInFlight(offset, hash);
      });
      if (!this.#inFlight.isKnown) return isWaiting;
    }
    // An assignment made before the first message with a priority has its messages in the wrong order.
    if (this.#current.isPrioritized !== this.#backlog.isPrioritized) this.#adopt(this.#beginNext());
    const isAssigned = this.#advanceNext();
    this.#locks.unparkMore();
    return this.#current.advance() && isAssigned;
  }

  needsAnotherRound(): boolean {
    return this.#locks.hasMore;
  }

  nextConsumer(): Consumer | undefined {
    const consumer = this.#roundRobin.next();
    return consumer !== undefined && this.offsetFor(consumer) !== NONE ? consumer : undefined;
  }

  offsetFor(consumer: Consumer): number {
    const current = this.#current;
    const front = current.frontOf(consumer);
    // A message that is not indexed yet may have to go first: a requeued message of the same key, or a higher priority.
    return current.indexer.frontier >= (current.isPrioritized ? this.#backlog.end : front) ? front : NONE;
  }

  claim(consumer: Consumer, offset: number, message: Message): boolean {
    const hash = message.keyHash(this.#backlog.rules.keyHeader);
    if (hash !== NO_KEY && this.#takesLock(message) && !this.#locks.claim(consumer, offset, hash)) {
      this.#current.indexer.withdraw(offset, message);
      this.#next?.indexer.withdraw(offset, message);
      return false;
    }
    if (hash === NO_KEY || ++this.#claims % KEYED_PER_TURN === 0) this.#roundRobin.endTurn(consumer);
    return true;
  }

  suspend(offset: number): void {
    this.#locks.suspend(offset);
  }

  release(offset: number): void {
    this.#locks.release(offset);
  }

  stalestKeys(): StaleKey[] {
    return this.#locks.stalest();
  }

  ownerOf(hash: number): Consumer | undefined {
    return this.#current.owners.ownerOf(hash);
  }

  /** The next assignment parks messages that no consumer can have, or a key's new owner would step through them all. */
  setsAside(assignment: KeyAssignment, offset: number, hash: number, message: Message): boolean {
    if (this.#locks.isParked(offset)) return true;
    if (assignment !== this.#next || !this.#locks.parkIfUnavailable(offset, hash)) return false;
    this.#current.indexer.withdraw(offset, message);
    return true;
  }

  /** A message's chunks must reach one consumer, whatever the subscription allows. */
  #takesLock(message: Message): boolean {
    return this.#backlog.rules.allowsOutOfOrder !== true || message.chunk !== undefined;
  }

  /** Returns false if it yielded with work left. */
  #advanceNext(): boolean {
    while (this.#next !== undefined || this.#hasChanged) {
      const next = this.#next ?? this.#beginNext();
      const isDone = next.advance();
      if (!next.canReplace(this.#current)) return isDone;
      this.#adopt(next);
    }
    return true;
  }

  #beginNext(): KeyAssignment {
    this.#backlog.removeIndex(this.#next?.indexer);
    this.#hasChanged = false;
    return (this.#next = new KeyAssignment(this.#backlog, [...this.#consumers], this, this.#current));
  }

  #adopt(next: KeyAssignment): void {
    this.#backlog.removeIndex(this.#current.indexer);
    this.#current = next;
    this.#next = undefined;
    this.#locks.unparkReturned((hash) => next.owners.ownerOf(hash));
    for (const consumer of this.#consumers) this.#roundRobin.wake(consumer);
  }
}
