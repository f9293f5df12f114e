// Clients of the stream protocol ask any node about a stream's offsets and sequences. Only the stream's own node knows them.
import type { StreamPosition } from '../../delivery/stream.ts';
import { RefusedError } from '../../support/errors.ts';
import { lastSequenceOf } from '../publishing/deduplication.ts';
import { type AskingNode, QueueOwners } from './queue-owners.ts';
import type { Queue } from './queue.ts';
import type { StreamQueue } from './stream-queue.ts';

/** How long a request waits for a stream that is moving. Clients wait about twice as long for an answer. */
export const LONGEST_MOVE_WAIT_MS = 5000;

/** An answer waits until what it tells of is durable. */
const REQUESTS = {
  storeOffset: (stream: StreamQueue, reader: string, offset: bigint) =>
    stream.storedOffsets.set(reader, offset),
  storedOffset: (stream: StreamQueue, reader: string) =>
    onceDurable(stream, stream.storedOffsets.get(reader)),
  lastSequence: (stream: StreamQueue, producer: string) =>
    onceDurable(stream, lastSequenceOf(stream.log, producer)),
  /** Where a reader would begin. */
  async locate({ stream, log }: StreamQueue, position: StreamPosition) {
    const offset = Math.max(0, await stream.locate(position));
    return Math.min(log.retained.unacked.next(offset), log.end);
  },
  /** The first and last offsets that can be read, which are -1 if there is none. */
  range: ({ log: { start, durableEnd, retained } }: StreamQueue) =>
    start < durableEnd
      ? { first: start, last: retained.unacked.previous(durableEnd) }
      : { first: -1, last: -1 },
};

export class StreamTracking extends QueueOwners<typeof REQUESTS> {
  constructor(node: AskingNode) {
    super(node, 'tracking', REQUESTS, LONGEST_MOVE_WAIT_MS);
  }

  protected override find(queue: Queue | undefined, vhost: string, name: string): Queue {
    if (queue?.type === 'stream') return queue;
    throw new RefusedError('not-found', `no stream '${name}' in vhost '${vhost}'`);
  }
}

async function onceDurable<Value>({ log }: StreamQueue, value: Value): Promise<Value> {
  await log.store.synced();
  return value;
}
