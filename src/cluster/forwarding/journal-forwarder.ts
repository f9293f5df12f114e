import type { Call } from '../../broker/cluster/node-requests.ts';
import type { RemoteJournal } from '../../broker/cluster/placement.ts';
import type { Queue, QueueParts } from '../../broker/queues/queue.ts';
import { UnsyncedBytes } from '../../storage/back-pressure.ts';
import type { LogHandle, Sink, Writable } from '../../storage/log/destination.ts';
import { nextTurn } from '../../support/async/within.ts';
import { giveBack } from '../../support/bytes/buffer-pool.ts';
import { describeError, EjectedError, MovedError, unlessMoved } from '../../support/errors.ts';
import type { OwnedJournals } from '../metadata/owned-journals.ts';
import { homeOf, type JournalEpoch, type Ownership } from '../metadata/registry.ts';
import type { NodeParts } from '../parts.ts';
import { ForwardBatch } from './batch.ts';
import {
  type ForwardingContext,
  type ForwardRequest,
  type Refusals,
  storeForwarded,
  type ForwardTarget,
} from './forwarded.ts';
import { readableByAll } from './readable.ts';
import type { QueueRequest } from './relay.ts';
import { RemoteQueue } from './remote-queue.ts';

const BATCH_BYTES = 192 << 10;

/** Shared by all forwarders, so that a forwarder that is made anew never repeats a sequence number. */
let sequences = 0;

export type ForwarderParts = Pick<
  NodeParts,
  'id' | 'registry' | 'topology' | 'rpc' | 'driver' | 'clock' | 'waiters' | 'storage' | 'fail'
> & { readonly journals: OwnedJournals; readonly context: () => ForwardingContext };

interface RemoteLog extends LogHandle {
  readonly target: ForwardTarget;
}

/**
 * Writes to one journal from this node, wherever the journal is open. Messages go in numbered batches, which are sent
 * again to each new owner until an owner answers. A request follows the messages that were written before it.
 */
export class JournalForwarder implements RemoteJournal, Writable {
  readonly journal: string;
  readonly home: string | undefined;
  readonly #parts: ForwarderParts;
  readonly #unsynced: UnsyncedBytes;
  /** The batches that are not done, in order. The last may still be open. */
  readonly #batches: ForwardBatch[] = [];
  /** The calls that have not ended, and the consumers that the owner has yet to accept. */
  readonly #calls = new Map<Call, Ownership>();
  readonly #attaching = new Set<Promise<unknown>>();
  #open: ForwardBatch | undefined;
  #lastBatchBytes = 0;
  #isSending = false;
  /** The latest ownership whose owner has opened the journal, and the latest ownership that is known to be over. */
  #ready: Ownership | undefined;
  #over: Ownership | undefined;

  constructor(journal: string, parts: ForwarderParts) {
    this.journal = journal;
    this.home = homeOf(journal);
    this.#parts = parts;
    this.#unsynced = new UnsyncedBytes(parts.storage.context);
  }

  get leaseRenewal(): Promise<unknown> | undefined {
    return this.#parts.driver.leaseRenewal;
  }

  handleFor(target: ForwardTarget): RemoteLog {
    return { store: this, target };
  }

  queueFor(parts: Omit<QueueParts, 'handle'>): Queue {
    return new RemoteQueue({ ...parts, handle: this.handleFor(parts.address.id) }, this);
  }

  sinkFor(logs: readonly RemoteLog[]): Sink {
    const targets = logs.map(({ target }) => target);
    let [sequence, set] = [0, 0];
    return {
      append: (payload, receipt) => {
        const batch = this.#open ?? this.#openBatch();
        if (batch.sequence !== sequence) [sequence, set] = [batch.sequence, batch.sets.push(targets) - 1];
        // Unanswered bytes count as unsynced, which holds publishers back when the owner cannot keep up.
        this.#unsynced.add(batch.add(set, readableByAll(this.#parts, payload), receipt));
        receipt?.add(this);
        if (batch.writer.length >= BATCH_BYTES) this.#closeBatch();
      },
    };
  }

  async synced(): Promise<void> {
    await this.#batches.at(-1)?.done.promise;
  }

  /** Resolves once the journal is open on some node, or with `undefined` if it is deleted or its home is down. */
  async reach(): Promise<Ownership | undefined> {
    const { id, registry, rpc, waiters, journals } = this.#parts;
    for (;;) {
      await waiters.until(
        () => registry.nameOf(id) !== undefined && (this.#ownership() ?? null) !== this.#over,
      );
      const ownership = this.#ownership();
      if (ownership === undefined || ownership === this.#ready) return ownership;
      const claim = this.#claim(ownership);
      try {
        await this.#untilOwnerKnowsLogs(ownership);
        await (ownership.owner === id
          ? journals.opened(claim)
          : rpc.call(ownership.owner, 'opened', claim).ended);
        if (ownership === this.#ownership()) this.#ready = ownership;
      } catch (error) {
        this.#noteOver(ownership, error);
      }
    }
  }

  /** Resolves with `undefined` if the journal has no owner. Throws `MovedError` if this node has become the owner. */
  async call<Part>(kind: string, request: Partial<QueueRequest>): Promise<Call<Part> | undefined> {
    const { id } = this.#parts;
    const written = this.#batches.at(-1);
    this.#closeBatch();
    const ownership = await this.reach();
    if (ownership === undefined) return undefined;
    await this.#untilOwnerKnowsLogs(ownership, request.id);
    if (ownership !== this.#ready || ownership === this.#over) return this.call(kind, request);
    if (ownership.owner === id) throw new MovedError(`journal ${this.journal}`);
    this.#transmit(ownership, written?.sequence ?? 0);
    return this.#callOn(ownership, kind, request);
  }

  track<Result>(attaching: Promise<Result>): Promise<Result> {
    this.#attaching.add(attaching);
    return attaching.finally(() => this.#attaching.delete(attaching));
  }

  /** Resolves when this node's consumers have left the journal's earlier owners and attached to its present owner. */
  async consumersHaveFollowed(): Promise<void> {
    const current = this.#ownership();
    await Promise.allSettled(
      [...this.#calls].flatMap(([call, ownership]) => (ownership === current ? [] : call.ended)),
    );
    await nextTurn(this.#parts.clock);
    await Promise.allSettled(this.#attaching);
    await nextTurn(this.#parts.clock);
  }

  /** Call this in the turn in which the journal opens here, so that waiting batches are stored ahead of direct writes. */
  arrive(): void {
    const ownership = this.#ownership();
    if (ownership === undefined || this.#parts.journals.storeOf(this.journal) === undefined) return;
    this.#closeBatch();
    this.#transmit(ownership, Infinity);
  }

  #ownership(): Ownership | undefined {
    return this.#parts.registry.ownershipOf(this.journal);
  }

  #openBatch(): ForwardBatch {
    const batch = (this.#open = new ForwardBatch(++sequences, this.#lastBatchBytes));
    this.#batches.push(batch);
    this.#sendSoon();
    return batch;
  }

  #closeBatch(): void {
    this.#lastBatchBytes = Math.min(this.#open?.writer.length ?? this.#lastBatchBytes, 2 * BATCH_BYTES);
    this.#open?.close();
    this.#open = undefined;
  }

  #sendSoon(): void {
    if (this.#isSending) return;
    this.#isSending = true;
    this.#send().catch((error: unknown) => this.#fail(error));
  }

  async #send(): Promise<void> {
    const isSent = ({ state, sentTo }: ForwardBatch): boolean =>
      state !== 'unanswered' || (sentTo !== undefined && sentTo !== this.#over && sentTo === this.#ready);
    do {
      // The publishers whose input is waiting now share a batch, as they share an append.
      await nextTurn(this.#parts.clock);
      const ownership = await this.reach();
      const last = this.#batches.at(-1)?.sequence ?? 0;
      this.#closeBatch();
      await this.#untilOwnerKnowsLogs(ownership);
      if (ownership === this.#ownership()) this.#transmit(ownership, last);
    } while (!this.#batches.every(isSent));
    this.#isSending = false;
  }

  /** The owner must know of every queue that the batches or a request name, or it would take the queue for deleted. */
  async #untilOwnerKnowsLogs(ownership: Ownership | undefined, requestedId?: number): Promise<void> {
    const { topology } = this.#parts;
    await topology.unsynced.awaitedBy(this.journal, this.#logIds(requestedId));
    await topology.appliedBy(() => (ownership === undefined ? [] : [ownership.owner]));
  }

  *#logIds(requestedId: number | undefined): Generator<number> {
    if (requestedId !== undefined) yield requestedId;
    for (const { sets } of this.#batches) yield* sets.flat().filter((target) => typeof target === 'number');
  }

  /** Sends the batches up to sequence number `last` that this owner has not been sent. */
  #transmit(ownership: Ownership | undefined, last: number): void {
    for (const batch of this.#batches) {
      if (batch.sequence > last) return;
      if (batch.state !== 'unanswered' || (ownership !== undefined && batch.sentTo === ownership)) continue;
      batch.sentTo = ownership;
      if (ownership === undefined) this.#noteAnswer(batch, 'down');
      else {
        this.#forward(batch, ownership).then(
          (refusals) => this.#noteAnswer(batch, refusals),
          (error: unknown) =>
            error instanceof MovedError ? this.#sendAgain(ownership, error) : this.#fail(error),
        );
      }
    }
  }

  async #forward(batch: ForwardBatch, ownership: Ownership): Promise<Refusals> {
    const { sequence, sets, mustArrive, replayed, stamps, writer } = batch;
    const { id, rpc, journals, context } = this.#parts;
    const oldestAwaited = this.#batches[0].sequence;
    const forward: ForwardRequest = {
      ...this.#claim(ownership),
      sender: id,
      sequence,
      oldestAwaited,
      sets,
      mustArrive,
      replayed,
      stamps,
    };
    if (ownership.owner === id)
      return storeForwarded(context(), journals.storeFor(forward), forward, writer.view());
    return (await rpc.call(ownership.owner, 'forward', forward, writer.view()).ended) as Refusals;
  }

  #sendAgain(ownership: Ownership, error: MovedError): void {
    this.#noteOver(ownership, error);
    this.#sendSoon();
  }

  #noteAnswer(batch: ForwardBatch, refusals: Refusals | 'down'): void {
    if (batch.state !== 'unanswered') return;
    batch.settle(this.#parts.context().logDirectory, this.journal, refusals).then(
      () => this.#finish(),
      (error: unknown) => this.#fail(error),
    );
  }

  #finish(): void {
    const { context } = this.#parts.storage;
    while (this.#batches.at(0)?.state === 'settled') {
      const { writer, done } = this.#batches.shift()!;
      this.#unsynced.noteSynced(writer.length);
      giveBack(writer.buffer);
      done.resolve();
    }
    context.onWriteOutcome(0);
  }

  #callOn<Part>(ownership: Ownership, kind: string, request: object): Call<Part> {
    try {
      const claimed = { ...request, ...this.#claim(ownership) };
      const call = this.#parts.rpc.call<Part>(ownership.owner, kind, claimed);
      this.#calls.set(call as Call, ownership);
      void call.ended
        .catch((error: unknown) => error instanceof MovedError && this.#noteOver(ownership, error))
        .finally(() => this.#calls.delete(call as Call));
      return call;
    } catch (error) {
      this.#noteOver(ownership, error);
      throw error;
    }
  }

  /** Nothing more is sent until the topology names the next owner. */
  #noteOver(ownership: Ownership, error: unknown): void {
    unlessMoved(error);
    if (ownership === this.#ownership()) this.#over = ownership;
  }

  #claim({ epoch }: Ownership): JournalEpoch {
    return { journal: this.journal, epoch };
  }

  #fail(error: unknown): void {
    this.#parts.fail(new EjectedError(describeError(error), { cause: error }));
    for (const { done } of this.#batches) done.reject(error);
  }
}
