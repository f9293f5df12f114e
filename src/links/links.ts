// Shovels and federation, as the server sees them. The rest of this folder loads with the first link.
import type { Duplex } from 'node:stream';
import type { UserReference } from '../broker/access/principal.ts';
import type { Broker } from '../broker/broker.ts';
import type { LinkDirectory, LinkStatus } from '../broker/link-status.ts';
import { describeError } from '../support/errors.ts';
import type { InternalQueueRecord } from './internal-queue-cleaner.ts';
import type { Supervisor } from './supervisor.ts';

/** Changes come in bursts, which one reconciliation covers. */
const DEBOUNCE_MS = 10;
/** No event tells of transient exchanges and queues, or of when a policy has been applied to all that it matches. */
const POLL_EVERY_MS = 1000;

interface LinkParts {
  readonly broker: Broker;
  /** A connection to this node's own AMQP door, on which `user` needs no credentials. */
  readonly dialLocal: (user: UserReference) => Duplex;
}

export class Links implements LinkDirectory {
  readonly #parts: LinkParts;
  #supervisor: Promise<Supervisor> | undefined;
  #reconciling: Promise<void> | undefined;
  #debounce: NodeJS.Timeout | undefined;
  #polling: NodeJS.Timeout | undefined;
  #isClosed = false;

  constructor(parts: LinkParts) {
    this.#parts = parts;
    parts.broker.storage.topology.onChange(this.#noteChange);
    parts.broker.cluster.onChange(this.#noteChange);
    this.#noteChange();
  }

  /** The links that run on this node. */
  async list(): Promise<LinkStatus[]> {
    // A link that was made a moment ago must be in the list.
    if (this.#debounce !== undefined) this.#startReconciling();
    await this.#reconciling;
    return (await this.#supervisor)?.list() ?? [];
  }

  async restart(id: string): Promise<void> {
    (await this.#supervisor)?.restart(id);
  }

  /** Each link has a moment to settle what it has sent, so that nothing is repeated at the next start. */
  async close(): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#debounce);
    clearInterval(this.#polling);
    await (await this.#supervisor)?.close();
  }

  readonly #noteChange = (): void => {
    if (this.#isClosed) return;
    this.#debounce ??= setTimeout(() => this.#startReconciling(), DEBOUNCE_MS);
  };

  #startReconciling(): void {
    this.#reconciling = this.#reconcile();
    this.#reconciling.catch((error: unknown) =>
      this.#parts.broker.logger.error({ cause: describeError(error) }, 'cannot start links'),
    );
  }

  async #reconcile(): Promise<void> {
    clearTimeout(this.#debounce);
    this.#debounce = undefined;
    if (this.#isClosed) return;
    if (this.#supervisor === undefined) {
      const { broker, dialLocal } = this.#parts;
      const internalQueues = broker.catalogs.open<InternalQueueRecord>('link-leftovers');
      const lists = [internalQueues, ...Array.from(broker.vhosts.values(), ({ parameters }) => parameters)];
      if (lists.every(({ items }) => items.size === 0)) return;
      this.#supervisor = import('./supervisor.ts').then(
        ({ Supervisor }) => new Supervisor(broker, dialLocal, internalQueues),
      );
      this.#polling ??= setInterval(this.#noteChange, POLL_EVERY_MS);
    }
    const supervisor = await this.#supervisor.catch((error: unknown) => {
      // The next poll loads the code again.
      this.#supervisor = undefined;
      throw error;
    });
    if (!this.#isClosed) supervisor.reconcile();
  }
}
