// The owner's side of another node's requests about a queue.
import { type ArgumentOptions, readConsumerArguments } from '../../broker/arguments/consumer-arguments.ts';
import type { Answerer, Call } from '../../broker/cluster/node-requests.ts';
import type { ConsumeRequest } from '../../broker/consuming/consume-request.ts';
import type { DeleteConditions, Depth, Queue } from '../../broker/queues/queue.ts';
import type { LogDirectory } from '../../broker/topology/log-directory.ts';
import type { ConsumerHandle, Delivery, Recipient } from '../../delivery/consumer.ts';
import { decodeTable, type FieldTable } from '../../message/field-table.ts';
import { writeRecord } from '../../message/formats.ts';
import { Deferred } from '../../support/async/deferred.ts';
import { ByteReader } from '../../support/bytes/byte-reader.ts';
import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import { OffsetSet } from '../../support/collections/offset-set.ts';
import { MovedError, RefusedError } from '../../support/errors.ts';
import type { OwnedJournals } from '../metadata/owned-journals.ts';
import type { JournalEpoch } from '../metadata/registry.ts';
import type { NodeParts } from '../parts.ts';
import { readableByAll } from './readable.ts';

/** The most bytes of deliveries that the consumer's node holds, which bounds what a slow client costs there. */
export const WINDOW_BYTES = 1 << 20;

export const Settlement = { ack: 0, requeue: 1, fail: 2, reject: 3 } as const;
/** Added to a `Settlement` whose offset is followed by headers. */
export const WITH_HEADERS = 4;
export const DeliveryFlag = { redelivered: 1, hasAttempts: 2 } as const;

type Parts = Pick<NodeParts, 'registry' | 'topology'>;

export interface QueueRequest {
  readonly id: number;
  readonly description: string;
}

/** A `get` has no `request`. */
export interface RelayRequest extends QueueRequest {
  readonly autoAck: boolean;
  readonly room: ConsumerUpdate['room'];
  readonly request?: Omit<ConsumeRequest, keyof ArgumentOptions> & { readonly arguments: Buffer };
}

/** Sent by the owner. The accompanying bytes are deliveries: each an offset, flags, any attempts, and the message. */
export type OwnerUpdate = Pick<
  ConsumerHandle,
  'isActive' | 'isCancelled' | 'takesTurns' | 'firstOffset' | 'madeSubscription' | 'ready'
> & {
  /** The latest of the consumer's `drains` that has been answered. */
  readonly drained?: number;
};

/** Sent by the consumer's node. The accompanying bytes are settlements: each a `Settlement` and an offset. */
export interface ConsumerUpdate {
  /** Since the last update: the deliveries passed on to the client, and the bytes returned to the window. */
  readonly passed: number;
  readonly credit: number;
  /** How many more deliveries the client may take, by a limit that only the consumer's node knows. */
  readonly room: number;
  readonly isCancelled: boolean;
  /** How many times the consumer has asked to be drained. */
  readonly drains?: number;
}

export function queueAnswerers(
  logDirectory: LogDirectory<unknown>,
  journals: OwnedJournals,
  parts: Parts,
): Record<string, Answerer> {
  const queueFor = (request: QueueRequest & JournalEpoch): Queue => {
    journals.storeFor(request);
    const queue = logDirectory.at(request)?.inbox as Queue | undefined;
    if (queue === undefined) throw new RefusedError('not-found', `no ${request.description}`);
    return queue;
  };
  return {
    refresh: async (request: QueueRequest & JournalEpoch): Promise<Depth> => {
      const { messageCount, consumerCount } = await queueFor(request).refresh();
      return { messageCount, consumerCount };
    },
    purge: (request: QueueRequest & JournalEpoch) => queueFor(request).purge(),
    delete: async (request: QueueRequest & JournalEpoch & DeleteConditions) => {
      const count = await queueFor(request).delete(request);
      await parts.topology.synced();
      return count;
    },
    sync: (claim: JournalEpoch) => journals.storeFor(claim).synced(),
    take: (request: RelayRequest & JournalEpoch, call) => {
      const relay = new Relay(call as Call<OwnerUpdate | ConsumerUpdate>, parts);
      const queue = queueFor(request);
      const release = journals.whenOver(request, () => relay.fail(new MovedError(request.description)));
      return relay.run(queue, request).finally(release);
    },
  };
}

/** Stands in for a consumer on another node, and requeues the consumer's unacked messages if that node is lost. */
class Relay implements Recipient {
  readonly #parts: Parts;
  readonly isRelay = true;
  readonly #call: Call<OwnerUpdate | ConsumerUpdate>;
  readonly #failed = new Deferred();
  readonly #held = new OffsetSet();
  /** The offsets that the consumer's node has not yet reported as passed on to its client, in order. */
  readonly #unseen: number[] = [];
  readonly #writer = new ByteWriter();
  #consumer: ConsumerHandle | undefined;
  #roomBytes = WINDOW_BYTES;
  #room = 0;
  #drains = 0;
  #drained = 0;
  #hasBegun = false;
  #isFlushDue = false;

  constructor(call: Call<OwnerUpdate | ConsumerUpdate>, parts: Parts) {
    this.#parts = parts;
    this.#call = call;
    call.onPart = (part, bytes) => this.#take(part as ConsumerUpdate, bytes);
  }

  /** Lasts as long as the call. A `get` that finds no message returns at once. */
  async run(queue: Queue, { autoAck, room, request }: RelayRequest): Promise<void> {
    this.#room = room;
    if (request === undefined) await queue.get(autoAck, this);
    else {
      const options = readConsumerArguments(queue, decodeTable(request.arguments));
      this.#consumer = await queue.consume({ ...request, ...options }, this);
    }
    const consumer = this.#consumer;
    if (consumer === undefined) return;
    try {
      // The reader would otherwise come back to an offset that a crash has given to another message.
      if (queue.type === 'stream') await consumer.store.synced();
      this.#hasBegun = true;
      this.#flush();
      await Promise.race([this.#call.ended, this.#failed.promise]);
    } finally {
      consumer.cancel();
      for (let offset; (offset = this.#held.first()) < Infinity && this.#held.delete(offset);)
        consumer.requeue(offset, false);
    }
  }

  hasRoom(): boolean {
    return this.#roomBytes > 0 && this.#unseen.length < this.#room;
  }

  sharedRoom(): number {
    return this.#room - this.#unseen.length;
  }

  deliver(consumer: ConsumerHandle, { offset, message, redelivered, attempts }: Delivery): void {
    const writer = this.#writer;
    const { length } = writer;
    writer
      .varint(offset)
      .u8((redelivered ? DeliveryFlag.redelivered : 0) | (attempts ? DeliveryFlag.hasAttempts : 0));
    if (attempts !== undefined) writer.varint(attempts.returns).varint(attempts.failures);
    writeRecord(writer, readableByAll(this.#parts, message));
    this.#roomBytes -= writer.length - length;
    this.#consumer = consumer;
    this.#held.add(offset);
    this.#unseen.push(offset);
    this.#flushSoon();
  }

  activated(): void {
    this.#flushSoon();
  }

  /** A drain uses up the client's credit, so nothing more is sent until the consumer's node has told its room again. */
  drained(): void {
    this.#drained = this.#drains;
    this.#room = this.#unseen.length;
    this.#flushSoon();
  }

  cancelled(_consumer: ConsumerHandle, error?: unknown): void {
    if (error === undefined) this.#flushSoon();
    else this.fail(error);
  }

  fail(error: unknown): void {
    this.#failed.reject(error);
  }

  #flushSoon(): void {
    if (this.#isFlushDue || !this.#hasBegun) return;
    this.#isFlushDue = true;
    queueMicrotask(() => this.#flush());
  }

  #flush(): void {
    const { isActive, isCancelled, takesTurns, firstOffset, madeSubscription, ready } = this.#consumer!;
    this.#call.send(
      { isActive, isCancelled, takesTurns, firstOffset, madeSubscription, ready, drained: this.#drained },
      this.#writer.view(),
    );
    this.#writer.clear();
    this.#isFlushDue = false;
  }

  #take({ passed, credit, room, isCancelled, drains = 0 }: ConsumerUpdate, answers: Buffer): void {
    const consumer = this.#consumer!;
    this.#unseen.splice(0, passed);
    this.#roomBytes += credit;
    this.#room = room;
    if (isCancelled) consumer.cancel();
    for (const reader = new ByteReader(answers); !reader.done;) {
      const settlement = reader.u8();
      const offset = reader.varint();
      this.#settle(
        settlement & ~WITH_HEADERS,
        offset,
        settlement & WITH_HEADERS ? decodeTable(reader.longBytes()) : undefined,
      );
    }
    // Deliveries that the client never saw are requeued in the same turn as its own, so that no later message gets
    // between.
    if (isCancelled) for (const offset of this.#unseen.splice(0)) this.#settle(Settlement.requeue, offset);
    else if (drains > this.#drains) consumer.drain();
    else consumer.wake();
    this.#drains = drains;
  }

  #settle(settlement: number, offset: number, headers?: FieldTable): void {
    const consumer = this.#consumer!;
    if (!this.#held.delete(offset)) return;
    if (settlement === Settlement.ack) consumer.ack(offset);
    else if (settlement === Settlement.reject) consumer.reject(offset, headers);
    else consumer.requeue(offset, settlement === Settlement.fail, headers);
  }
}
