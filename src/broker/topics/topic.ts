import type { Consumer } from '../../delivery/consumer.ts';
import type { Cursor } from '../../storage/log/cursor.ts';
import { Destination, type Receipt } from '../../storage/log/destination.ts';
import type { Payload } from '../../storage/log/records.ts';
import { RefusedError } from '../../support/errors.ts';
import type { StreamQueue } from '../queues/stream-queue.ts';
import { RateMeter, Outflow } from './meter.ts';
import { type EpochStore, type Producer, Producers } from './producers.ts';
import type { TopicName } from './topic-name.ts';

export interface ClientDetails {
  readonly address: string;
  readonly clientVersion: string;
  readonly connectedSince: string;
  /** The properties that the application gave its producer or consumer. */
  readonly metadata: Readonly<Record<string, string>>;
}

interface ProducerClient {
  readonly id: number;
  readonly details: ClientDetails;
  readonly inflow: RateMeter;
}

export interface ConsumerClient {
  readonly details: ClientDetails;
  readonly outflow: Outflow;
  readonly permits: number;
  /** When the client last gave permits. */
  readonly flowedAt: number | undefined;
  /** The topic is terminated, and the client's subscription has acked every message. */
  reachedEnd(): void;
}

/** A stream as Pulsar's clients see it. */
export class Topic {
  readonly name: TopicName;
  readonly queue: StreamQueue;
  readonly producers: Producers;
  /** The client behind each of the producers and consumers that came by Pulsar's protocol. */
  readonly producerClients = new WeakMap<Producer, ProducerClient>();
  readonly consumerClients = new WeakMap<Consumer, ConsumerClient>();
  /** The traffic by Pulsar's protocol since this node opened the topic. */
  readonly inflow = new RateMeter();
  readonly outflow = new Outflow();
  /** The entry id that a seek moved a cursor to. Consumers that subscribe again do not send this id. */
  readonly soughtEntries = new WeakMap<Cursor, number>();
  /** The partition's number, if the topic is a partition. */
  readonly partition: number | undefined;
  /** Call this when a producer or a consumer has left. */
  readonly release: () => void;
  isDeduplicated = false;
  readonly #destination: Destination;
  readonly #outflows = new WeakMap<Cursor, Outflow>();

  constructor(name: TopicName, queue: StreamQueue, epoch: EpochStore, release: (topic: Topic) => void) {
    this.partition = name.partition;
    this.release = () => release(this);
    this.name = name;
    this.queue = queue;
    this.producers = new Producers(epoch);
    this.#destination = new Destination([queue.log]);
  }

  get isUsed(): boolean {
    return this.producers.active.length + this.producers.waitingCount + this.queue.consumerCount > 0;
  }

  /** A subscription's outflow since its cursor was placed. */
  outflowOf(cursor: Cursor): Outflow {
    let outflow = this.#outflows.get(cursor);
    if (outflow === undefined) this.#outflows.set(cursor, (outflow = new Outflow(this.outflow)));
    return outflow;
  }

  /** Makes the topic's Pulsar clients attach again. */
  dismissClients(): void {
    this.producers.oustAll(new RefusedError('unavailable', 'the topic was unloaded'));
    const consumers = this.queue.subscriptions.flatMap((subscription) => [...subscription.consumers]);
    for (const consumer of consumers)
      if (this.consumerClients.has(consumer)) consumer.recipient.cancelled(consumer);
  }

  /** The producers are closed, and learn why when they attach again. */
  async terminate(): Promise<void> {
    const durable = this.queue.terminate();
    this.producers.oustAll(new RefusedError('unavailable', 'the topic is being terminated'));
    await durable;
    this.announceEnd();
  }

  /** Call this when a subscription may have come to the end of a terminated topic. */
  announceEnd(): void {
    const { queue } = this;
    if (!queue.isTerminated) return;
    for (const { cursor, consumers } of queue.subscriptions) {
      if (cursor.unacked.first() < queue.log.end) continue;
      for (const consumer of consumers) this.consumerClients.get(consumer)?.reachedEnd();
    }
  }

  /** Returns the offset of the entry's first message. */
  append(entry: Payload, receipt: Receipt): number {
    const offset = this.queue.log.end;
    this.#destination.append(entry, receipt);
    return offset;
  }
}
