// Clients of the stream protocol ask any node about a stream's offsets and sequences. Only the stream's own node knows them.
import type { StreamPosition } from '../../delivery/stream.ts';
import { pause, within } from '../../support/async/within.ts';
import type { Clock } from '../../support/clock.ts';
import { MovedError, RefusedError, unlessMoved } from '../../support/errors.ts';
import type { Availability } from '../cluster/availability.ts';
import type { JournalOwners } from '../cluster/journals.ts';
import { NodeMethods } from '../cluster/node-methods.ts';
import type { NodeRequests } from '../cluster/node-requests.ts';
import { lastSequenceOf } from '../publishing/deduplication.ts';
import type { Queue } from './queue.ts';
import { StreamQueue } from './stream-queue.ts';

/** How long a request waits for a stream that is moving. Clients wait about twice as long for an answer. */
export const LONGEST_MOVE_WAIT_MS = 5000;
const RETRY_MS = 100;

/** An answer waits until what it tells of is durable. */
const REQUESTS = {
  storeOffset: (stream: StreamQueue, reader: string, offset: bigint) =>
    stream.storedOffsets.set(reader, offset),
  storedOffset: (stream: StreamQueue, reader: string) =>
    onceDurable(stream, stream.storedOffsets.all.get(reader)),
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

type Requests = typeof REQUESTS;
type ArgumentsOf<Name extends keyof Requests> =
  Parameters<Requests[Name]> extends [unknown, ...infer Rest] ? Rest : never;
type Methods = { run(vhost: string, stream: string, name: keyof Requests, rest: unknown[]): unknown };

interface TrackingNode {
  readonly clock: Clock;
  readonly cluster: JournalOwners &
    Pick<Availability, 'leaseRenewal'> & { readonly node: string; readonly requests?: NodeRequests };
  readonly vhosts: ReadonlyMap<string, { readonly queues: { get(name: string): Queue | undefined } }>;
}

export class StreamTracking {
  readonly #node: TrackingNode;
  readonly #nodes: NodeMethods<Methods> | undefined;

  constructor(node: TrackingNode) {
    const { requests, node: name } = node.cluster;
    this.#node = node;
    this.#nodes = requests && new NodeMethods<Methods>(name, requests, 'tracking', { run: this.#run });
  }

  /** The caller has checked the user's rights. */
  async ask<Name extends keyof Requests>(
    vhost: string,
    stream: string,
    name: Name,
    ...rest: ArgumentsOf<Name>
  ): Promise<Awaited<ReturnType<Requests[Name]>>> {
    const { clock, cluster } = this.#node;
    const deadline = clock.now() + LONGEST_MOVE_WAIT_MS;
    for (;;) {
      try {
        const { isHere, address, description } = this.#find(vhost, stream);
        if (isHere) return (await this.#run(vhost, stream, name, rest)) as never;
        const owner = await within(clock, deadline - clock.now(), cluster.reach(address.journal));
        if (owner === undefined) throw new MovedError(description);
        return (await this.#nodes!.call(owner, 'run', vhost, stream, name, rest)) as never;
      } catch (error) {
        if (clock.now() >= deadline) throw error;
        unlessMoved(error);
      }
      await pause(clock, RETRY_MS);
    }
  }

  readonly #run: Methods['run'] = async (vhost, stream, name, rest) => {
    const queue = this.#find(vhost, stream);
    if (!(queue instanceof StreamQueue)) throw new MovedError(queue.description);
    const answer: unknown = await Reflect.apply(REQUESTS[name], undefined, [queue, ...rest]);
    // Another node may have the stream by now. A publisher that went on from a stale sequence would have new messages dropped.
    await this.#node.cluster.leaseRenewal;
    return answer;
  };

  #find(vhost: string, name: string): Queue {
    const queue = this.#node.vhosts.get(vhost)?.queues.get(name);
    if (queue?.type === 'stream') return queue;
    throw new RefusedError('not-found', `no stream '${name}' in vhost '${vhost}'`);
  }
}

async function onceDurable<Value>({ log }: StreamQueue, value: Value): Promise<Value> {
  await log.store.synced();
  return value;
}
