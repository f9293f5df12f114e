import { Destination, type Receipt } from '../../storage/destination.ts';
import type { Payload } from '../../storage/records.ts';
import type { StreamQueue } from '../queues/stream-queue.ts';
import { type EpochStore, Producers } from './producers.ts';
import type { TopicName } from './topic-name.ts';

/** A stream as Pulsar's producers see it. */
export class Topic {
  readonly name: TopicName;
  readonly queue: StreamQueue;
  readonly producers: Producers;
  /** Its number among its topic's partitions, if it is one. */
  readonly partition: number | undefined;
  /** Call this when a producer or a consumer has left. */
  readonly release: () => void;
  isDeduplicated = false;
  readonly #destination: Destination;

  constructor(name: TopicName, queue: StreamQueue, epoch: EpochStore, release: (topic: Topic) => void) {
    this.partition = name.partition;
    this.release = () => release(this);
    this.name = name;
    this.queue = queue;
    this.producers = new Producers(epoch);
    this.#destination = new Destination([queue.log]);
  }

  /** Returns the offset of its first message. */
  append(entry: Payload, receipt: Receipt): number {
    const offset = this.queue.log.end;
    this.#destination.append(entry, receipt);
    return offset;
  }

  /** The highest sequence id stored from a producer of that name while deduplication was on, or -1. */
  lastSequenceOf(producer: string): bigint {
    return BigInt((this.isDeduplicated ? this.queue.log.note(producer) : undefined) ?? -1);
  }

  /** Call this in the same turn as the `append`. */
  noteSequence(producer: string, sequence: bigint): void {
    this.queue.log.setNote(producer, String(sequence));
  }
}
