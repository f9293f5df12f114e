import type { Subscription } from '../../delivery/subscription.ts';
import { MessageViews } from '../../message/formats.ts';
import { Destination, type LogHandle } from '../../storage/log/destination.ts';
import type { LogStore } from '../../storage/log/log-store.ts';
import { type Log, OWN_LOG } from '../../storage/log/log.ts';
import { Semaphore } from '../../support/async/semaphore.ts';
import { OffsetSet } from '../../support/collections/offset-set.ts';
import { MovedError, preconditionFailed, RefusedError } from '../../support/errors.ts';
import type { HeldMessages } from '../held/held-messages.ts';
import type { Capacity } from '../limits.ts';
import { raiseSequence } from '../publishing/deduplication.ts';
import { Queue } from '../queues/queue.ts';
import { StreamQueue } from '../queues/stream-queue.ts';
import type { LogDirectory } from '../topology/log-directory.ts';
import {
  type Ack,
  encodeOperation,
  isSend,
  messageOf,
  type Operation,
  readOperations,
  type Send,
} from './operations.ts';
import { Part, type PublishListener, sizeOf } from './part.ts';
import type { TransactionContents } from './status.ts';

/** A transaction up to this size waits for a full disk as a publish does. */
export const SMALL_TRANSACTION_BYTES = 64 << 10;
const LAST_ENDED_NOTE = '\x01last-ended';

interface Host {
  readonly name: string;
  readonly held: HeldMessages;
}

export interface ParticipantContext {
  readonly capacity: Capacity;
  readonly logDirectory: LogDirectory<Host>;
  readonly vhosts: ReadonlyMap<string, Host>;
}

/** A whole part, from a door that has kept it until the commit. */
export interface PartRequest {
  readonly sends: Send[];
  readonly acks: (Omit<Ack, 'offsets'> & { readonly offsets: number[] })[];
}

/**
 * One journal's side of transactions. Sends and acks wait in the journal's own log, where no reader can see them. The
 * end of a part makes them, or not, in the turn that acks them there, so that no crash can repeat or divide a part.
 */
export class Participant {
  readonly store: LogStore;
  readonly journal: string;
  readonly #context: ParticipantContext;
  readonly isServed: () => boolean;
  readonly #parts = new Map<number, Part>();
  /** Commits are read one at a time, which keeps their order and bounds their memory. */
  readonly #committing = new Semaphore(1);
  readonly #log: Log;
  readonly #destination: Destination;
  /** Of all the parts. */
  #operations = 0;
  #bytes = 0;
  readonly #operationsByUser = new Map<string, number>();

  constructor(journal: string, store: LogStore, context: ParticipantContext, isServed: () => boolean) {
    this.store = store;
    this.journal = journal;
    this.#context = context;
    this.isServed = isServed;
    this.#log = store.logs.get(OWN_LOG) ?? store.resumeLog(OWN_LOG, 'all');
    this.#destination = new Destination([this.#log]);
  }

  /** Call this before the journal's queues are opened, so that they hold back what transactions have acked. */
  async recover(): Promise<void> {
    const log = this.#log;
    await readOperations(log, log.retained.unacked.below(log.end), (operation, offset, id) =>
      this.#note(this.partOf(id), operation, offset),
    );
  }

  get parts(): Iterable<Part> {
    return this.#parts.values();
  }

  find(id: number): Part | undefined {
    return this.#parts.get(id);
  }

  partOf(id: number): Part {
    if (!this.#parts.has(id)) this.#parts.set(id, new Part(id));
    return this.#parts.get(id)!;
  }

  /** Counts the part's operations, those so far and those to come, against a user's limit. */
  charge(part: Part, owner: string): void {
    if (part.chargedTo !== undefined || this.#parts.get(part.id) !== part) return;
    part.chargedTo = owner;
    this.#count(part, part.operations.size);
  }

  /** Lets go of a part that was made for a transaction which turned out not to be open. */
  forgetIfUnused(part: Part): void {
    if (part.owner !== undefined || part.operations.size > 0 || part.ending !== undefined) return;
    part.ending = Promise.resolve();
    this.#parts.delete(part.id);
  }

  /** Returns the send's offset in the journal's own log. */
  send(part: Part, send: Send, onPublished?: PublishListener): number {
    this.#checkTakes(part, send);
    const offset = this.#append(part, send);
    if (onPublished !== undefined) part.listeners.set(offset, onPublished);
    return offset;
  }

  /**
   * Also acks whatever the cursor has left below the offset `below`. Refused as `in-use` if one of `offsets` is acked
   * already, in a transaction or not, or if another transaction has acked a message below.
   */
  ack(part: Part, ack: Ack, below = 0): void {
    this.#checkTakes(part, ack);
    const log = this.#checkIsFree(ack);
    const offsets = log.cursor(ack.cursor)!.unacked.below(Math.min(below, log.end));
    if (offsets.size > 0) offsets.deleteAll(part.ackedIn(ack.logId, ack.cursor));
    this.#checkIsFree({ ...ack, offsets });
    offsets.addAll(ack.offsets);
    this.#append(part, { ...ack, offsets });
  }

  /** Takes all of the request or none of it, and takes it once however often it comes. */
  prepare(part: Part, { sends, acks: listed }: PartRequest): void {
    if (part.operations.size > 0) return;
    // As outside a transaction, an ack for a queue or subscription that has been deleted does nothing.
    const acks = listed
      .filter(({ logId, cursor }) => this.#queueAt(logId)?.log.cursor(cursor) !== undefined)
      .map((ack) => ({ ...ack, offsets: addDistinct(new OffsetSet(), ack.offsets) }));
    const operations = [...sends, ...acks];
    this.#checkHasRoom(
      part,
      operations.reduce((bytes, operation) => bytes + sizeOf(operation), 0),
      operations.length,
    );
    for (const ack of acks) this.#checkIsFree(ack);
    const views = new MessageViews();
    for (const { targets, record } of sends) {
      const full = targets
        .map((target) => (typeof target === 'number' ? this.#queueAt(target) : undefined))
        .find((queue) => queue?.guard?.hasRoomFor(views.read(record, 0)) === false);
      if (full !== undefined) throw preconditionFailed(`${full.description} is full`);
    }
    for (const operation of operations) this.#append(part, operation);
  }

  /** Resolves once the outcome is durable here. May be called again, and for a transaction that has no part here. */
  async end(id: number, isCommitted: boolean): Promise<void> {
    const part = this.#parts.get(id);
    // Only an append proves that no other node has taken the journal over, and has a part that this node lacks.
    if (part === undefined || part.operations.size === 0) this.#log.setNoteLater(LAST_ENDED_NOTE, String(id));
    if (part !== undefined) {
      part.ending ??= isCommitted ? this.#commit(part) : Promise.resolve(this.#settle(part, false));
      await part.ending;
    }
    await this.store.synced();
  }

  /** Leaves out the queues that have been deleted. */
  contentsOf(id: number): TransactionContents {
    const part = this.#parts.get(id);
    const named = <Row>(logId: number, row: Row): (Row & { vhost: string; queue: string })[] => {
      const entry = this.#context.logDirectory.at({ journal: this.journal, id: logId });
      return entry === undefined ? [] : [{ vhost: entry.vhost.name, queue: entry.inbox.name, ...row }];
    };
    return {
      sends: [...(part?.sent ?? [])].flatMap(([logId, messages]) => named(logId, { messages })),
      acks: (part?.acks ?? []).flatMap(({ logId, cursor, offsets }) =>
        offsets.size === 0 ? [] : named(logId, { subscription: cursor, messages: offsets.size }),
      ),
    };
  }

  /** The queues of a journal that has moved, or of a broker that is stopping, take no more acks. */
  #checkIsHere(): void {
    if (!this.isServed()) throw new MovedError(`journal '${this.journal}'`);
  }

  #append(part: Part, operation: Operation): number {
    const offset = this.#log.end;
    this.#destination.append(encodeOperation(part.id, operation, this.store.context.clock.now()));
    this.#note(part, operation, offset);
    if (!isSend(operation)) this.#subscriptionOf(operation)?.removals.holdBack(operation.offsets);
    return offset;
  }

  #note(part: Part, operation: Operation, offset: number): void {
    part.add(operation, offset);
    this.#operations++;
    this.#count(part, 1);
    this.#bytes += sizeOf(operation);
    if (!isSend(operation))
      this.store.logs.get(operation.logId)?.addPendingAcks(operation.cursor, operation.offsets);
  }

  #count({ chargedTo }: Part, operations: number): void {
    if (chargedTo === undefined) return;
    const count = (this.#operationsByUser.get(chargedTo) ?? 0) + operations;
    if (count === 0) this.#operationsByUser.delete(chargedTo);
    else this.#operationsByUser.set(chargedTo, count);
  }

  /** After a failed read the part stays, closed, for the coordinator's next try. */
  #commit(part: Part): Promise<void> {
    const commit = async (): Promise<void> => {
      const sends = new Map<number, Send>();
      await readOperations(this.#log, part.operations, (operation, offset) => {
        if (isSend(operation)) sends.set(offset, operation);
      });
      this.#checkIsHere();
      this.#publish(sends, part.listeners);
      this.#settle(part, true);
      for (const onAcked of part.ackListeners.values()) onAcked();
    };
    return this.#committing.run(commit).catch((error: unknown) => {
      part.ending = part.owner = undefined;
      throw error;
    });
  }

  #publish(sends: ReadonlyMap<number, Send>, listeners: ReadonlyMap<number, PublishListener>): void {
    const destinations = new Map<string, Destination>();
    const now = this.store.context.clock.now();
    for (const [offset, send] of sends) {
      const key = JSON.stringify(send.targets);
      if (!destinations.has(key))
        destinations.set(
          key,
          new Destination(send.targets.flatMap((target) => this.#handleFor(target) ?? [])),
        );
      const message = messageOf(send, now);
      destinations.get(key)!.append(message);
      this.#recordSequence(send);
      listeners.get(offset)?.(message);
    }
  }

  /** Only a commit records a sequence id, so that a message which was aborted can be sent again under its id. */
  #recordSequence({ targets: [logId], sequence }: Send): void {
    const log = sequence && this.store.logs.get(logId as number);
    if (log !== undefined) raiseSequence(log, sequence!.producer, BigInt(sequence!.last));
  }

  #settle(part: Part, isCommitted: boolean): void {
    for (const ack of part.acks) {
      const log = this.store.logs.get(ack.logId);
      log?.deletePendingAcks(ack.cursor, ack.offsets);
      const subscription = this.#subscriptionOf(ack);
      if (subscription !== undefined) subscription.removals.endHoldingBack(ack.offsets, isCommitted);
      else if (isCommitted)
        for (const range of ack.offsets.ranges()) log?.cursor(ack.cursor)?.ackRange(...range);
    }
    for (const range of part.operations.ranges()) this.#log.retained.ackRange(...range);
    this.#operations -= part.operations.size;
    this.#count(part, -part.operations.size);
    this.#bytes -= part.bytes;
    this.#parts.delete(part.id);
  }

  /** A queue that has been deleted gets nothing, as if it had been deleted just after the commit. */
  #handleFor(target: Send['targets'][number]): LogHandle | undefined {
    const { logDirectory, vhosts } = this.#context;
    if (typeof target !== 'number')
      return vhosts.get(target.vhost)?.held.handleFor({ ...target.label, variant: target.variant });
    // The deletion may not be durable yet, and the end of the part must not be durable before it.
    this.store.mention(target);
    return logDirectory.at({ journal: this.journal, id: target })?.inbox.handle;
  }

  #queueAt(id: number): Queue | undefined {
    const inbox = this.#context.logDirectory.at({ journal: this.journal, id })?.inbox;
    return inbox instanceof Queue ? inbox : undefined;
  }

  #subscriptionOf({ logId, cursor: name }: Ack): Subscription | undefined {
    const queue = this.#queueAt(logId);
    if (!(queue instanceof StreamQueue)) return queue?.subscriptions[0];
    const cursor = queue.log.cursor(name);
    return cursor && queue.stream.subscriptions.get(cursor);
  }

  #checkTakes(part: Part, operation: Operation): void {
    this.#checkIsHere();
    if (part.ending !== undefined) throw preconditionFailed(`transaction ${part.id} has ended`);
    const bytes = sizeOf(operation);
    const { transactionBytes } = this.#context.capacity;
    if (part.bytes + bytes > transactionBytes)
      throw preconditionFailed(`a transaction may have ${transactionBytes} bytes in one journal`);
    this.#checkHasRoom(part, bytes, 1);
  }

  /** A commit writes its part again, no alarm stops a commit, and all the parts may commit at once. */
  #checkHasRoom(part: Part, bytes: number, operations: number): void {
    if (part.bytes + bytes > SMALL_TRANSACTION_BYTES && this.#bytes + bytes > this.store.space.roomBytes / 2)
      throw preconditionFailed('the node is too low on disk for this transaction');
    const { transactionOperations, transactionOperationsOfUser } = this.#context.capacity;
    if ((this.#operationsByUser.get(part.chargedTo!) ?? 0) + operations > transactionOperationsOfUser)
      throw preconditionFailed(
        `a user's open transactions may have ${transactionOperationsOfUser} sends and acks in one journal`,
      );
    if (this.#operations + operations > transactionOperations)
      throw preconditionFailed(
        `open transactions may have ${transactionOperations} sends and acks in one journal`,
      );
  }

  /** Returns the ack's log. */
  #checkIsFree(ack: Ack): Log {
    const { logId, cursor: name, offsets } = ack;
    const queue = this.#queueAt(logId);
    const cursor = queue?.log.cursor(name);
    if (queue === undefined || cursor === undefined)
      throw new RefusedError('in-use', 'the queue or subscription of an acked message has been deleted');
    const { log, description } = queue;
    const [pending, end] = [log.pendingAcks(name), log.end];
    const removals = this.#subscriptionOf(ack)?.removals;
    for (const [from, to] of offsets.ranges()) {
      const isPending = (pending?.countRange(from, to) ?? 0) > 0;
      const isThere = to <= end && cursor.unacked.countRange(from, to) === to - from;
      if (!isPending && isThere && removals?.isAnyLeaving(from, to) !== true) continue;
      const state = isPending ? 'is acked in a transaction that has not ended' : 'has been acked or removed';
      const place = name === '' ? description : `subscription '${name}' of ${description}`;
      throw new RefusedError('in-use', `a message of ${place} ${state}`);
    }
    return log;
  }
}

/** A client that has been delivered a message twice may ack both deliveries in one transaction. */
export function addDistinct(set: OffsetSet, offsets: readonly number[]): OffsetSet {
  const expected = set.size + offsets.length;
  for (const offset of offsets) set.add(offset);
  if (set.size === expected) return set;
  throw new RefusedError('in-use', 'a message is acked twice in the transaction');
}
