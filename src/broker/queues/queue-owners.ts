import { pause, within } from '../../support/async/within.ts';
import type { Clock } from '../../support/clock.ts';
import { MovedError, RefusedError, unlessMoved } from '../../support/errors.ts';
import type { Availability } from '../cluster/availability.ts';
import type { JournalOwners } from '../cluster/journals.ts';
import { NodeMethods } from '../cluster/node-methods.ts';
import type { NodeRequests } from '../cluster/node-requests.ts';
import type { Queue } from './queue.ts';

const RETRY_MS = 100;

type Request = (queue: never, ...rest: never[]) => unknown;
type ArgumentsOf<Each extends Request> = Parameters<Each> extends [unknown, ...infer Rest] ? Rest : never;
type Methods = { run(vhost: string, queue: string, name: string, rest: unknown[]): unknown };

export interface AskingNode {
  readonly clock: Clock;
  readonly cluster: JournalOwners &
    Pick<Availability, 'leaseRenewal'> & { readonly node: string; readonly requests?: NodeRequests };
  readonly vhosts: ReadonlyMap<string, { readonly queues: { get(name: string): Queue | undefined } }>;
}

/** Runs requests on whichever node has a queue's log. A request is run again if the queue moves meanwhile. */
export class QueueOwners<Requests extends Record<string, Request>> {
  readonly #node: AskingNode;
  readonly #requests: Requests;
  readonly #longestWaitMs: number;
  readonly #nodes: NodeMethods<Methods> | undefined;

  /** Every node must make one of the same `kind`. `longestWaitMs` is how long a request waits for a queue that is moving. */
  constructor(node: AskingNode, kind: string, requests: Requests, longestWaitMs: number) {
    const { cluster } = node;
    this.#node = node;
    this.#requests = requests;
    this.#longestWaitMs = longestWaitMs;
    this.#nodes =
      cluster.requests && new NodeMethods<Methods>(cluster.node, cluster.requests, kind, { run: this.#run });
  }

  /** If the queue is on this node, the request begins within this call. The caller has checked the user's rights. */
  async ask<Name extends keyof Requests & string>(
    vhost: string,
    queue: string,
    name: Name,
    ...rest: ArgumentsOf<Requests[Name]>
  ): Promise<Awaited<ReturnType<Requests[Name]>>> {
    const { clock, cluster } = this.#node;
    const deadline = clock.now() + this.#longestWaitMs;
    for (;;) {
      try {
        const { isHere, address, description } = this.find(
          this.#node.vhosts.get(vhost)?.queues.get(queue),
          vhost,
          queue,
        );
        if (isHere) return (await this.#run(vhost, queue, name, rest)) as never;
        const owner = await within(clock, deadline - clock.now(), cluster.reach(address.journal));
        if (owner === undefined) throw new MovedError(description);
        return (await this.#nodes!.call(owner, 'run', vhost, queue, name, rest)) as never;
      } catch (error) {
        if (clock.now() >= deadline) throw error;
        unlessMoved(error);
      }
      await pause(clock, RETRY_MS);
    }
  }

  /** Throws unless there is a queue that the requests can take. */
  protected find(queue: Queue | undefined, vhost: string, name: string): Queue {
    if (queue !== undefined) return queue;
    throw new RefusedError('not-found', `no queue '${name}' in vhost '${vhost}'`);
  }

  readonly #run: Methods['run'] = async (vhost, queueName, name, rest) => {
    const queue = this.find(this.#node.vhosts.get(vhost)?.queues.get(queueName), vhost, queueName);
    if (!queue.isHere) throw new MovedError(queue.description);
    const answer: unknown = await Reflect.apply(this.#requests[name], undefined, [queue, ...rest]);
    // Another node may have the queue by now. A client that went on from a stale answer could have new messages dropped.
    await this.#node.cluster.leaseRenewal;
    return answer;
  };
}
