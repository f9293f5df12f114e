import { pause, within } from '../../support/async/within.ts';
import type { Clock } from '../../support/clock.ts';
import { EjectedError, MovedError, RefusedError, unlessMoved } from '../../support/errors.ts';
import type { Availability } from './availability.ts';
import type { JournalOwners } from './journals.ts';
import { NodeMethods } from './node-methods.ts';
import type { NodeRequests } from './node-requests.ts';

/** Longer than the loss of a machine stalls a journal, and shorter than Pulsar's clients wait for an answer. */
const LONGEST_WAIT_MS = 25_000;
const RETRY_MS = 100;

type Methods<Target> = { [Name in keyof Target]: (...parameters: never[]) => unknown };

interface CallingNode {
  readonly clock: Clock;
  readonly cluster: JournalOwners &
    Pick<Availability, 'leaseRenewal'> & { readonly node: string; readonly requests?: NodeRequests };
}

/**
 * Calls the methods of an object that every node has, on whichever node has a journal open. A method throws `MovedError`
 * if the journal is not there, and must be safe to repeat.
 */
export class JournalMethods<Target extends Methods<Target>> {
  readonly #node: CallingNode;
  readonly #own: Target;
  readonly #nodes: NodeMethods<{ run(name: keyof Target, parameters: never[]): unknown }> | undefined;
  #isStopped = false;

  constructor(node: CallingNode, kind: string, own: Target) {
    const { cluster } = node;
    this.#node = node;
    this.#own = own;
    this.#nodes =
      cluster.requests && new NodeMethods(cluster.node, cluster.requests, kind, { run: this.#run });
  }

  /** Refused as `unavailable` if no owner has answered in time, in which case the method may have run. */
  async call<Name extends keyof Target>(
    journal: string,
    name: Name,
    ...parameters: Parameters<Target[Name]>
  ): Promise<Awaited<ReturnType<Target[Name]>>> {
    const { clock, cluster } = this.#node;
    if (this.#nodes === undefined) return (await this.#run(name, parameters)) as never;
    const deadline = clock.now() + LONGEST_WAIT_MS;
    while (!this.#isStopped) {
      try {
        const node = await within(clock, deadline - clock.now(), cluster.reach(journal));
        if (node !== undefined) return (await this.#nodes.call(node, 'run', name, parameters)) as never;
      } catch (error) {
        unlessMoved(error);
      }
      if (clock.now() >= deadline) break;
      await pause(clock, RETRY_MS);
    }
    throw new RefusedError('unavailable', `no node has journal '${journal}' open`);
  }

  stop(): void {
    this.#isStopped = true;
  }

  readonly #run = async (name: keyof Target, parameters: never[]): Promise<unknown> => {
    try {
      const answer = await this.#own[name](...parameters);
      // Without a lease, another node may have the journal by now, and know better.
      await this.#node.cluster.leaseRenewal;
      return answer;
    } catch (error) {
      throw error instanceof EjectedError ? new MovedError('a journal') : error;
    }
  };
}
