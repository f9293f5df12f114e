// Shovels and federation, as the server sees them. The rest of this folder loads with the first link.
import type { Duplex } from 'node:stream';
import type { Broker } from '../broker/broker.ts';
import type { LinkDirectory, LinkStatus } from '../broker/link-status.ts';
import { describeError } from '../support/errors.ts';
import type { Supervisor } from './supervisor.ts';

/** Changes come in bursts, and one look covers them all. */
const SETTLE_MS = 10;
/** The topology tells nothing of transient exchanges and queues, nor of when a policy has reached them all. */
const LOOK_EVERY_MS = 1000;
/** The catalog of what links have declared at their sources. */
export const LEFTOVERS = 'link-leftovers';

export interface LinkParts {
  readonly broker: Broker;
  /** A connection to this node's own AMQP door, on which a user needs no password. */
  readonly dialLocal: () => Duplex;
}

export class Links implements LinkDirectory {
  readonly #parts: LinkParts;
  #supervisor: Promise<Supervisor> | undefined;
  #soon: NodeJS.Timeout | undefined;
  #regularly: NodeJS.Timeout | undefined;
  #isClosed = false;

  constructor(parts: LinkParts) {
    this.#parts = parts;
    parts.broker.storage.topology.onChange(this.#noteChange);
    parts.broker.cluster.onChange(this.#noteChange);
    this.#noteChange();
  }

  /** Those that run on this node. */
  async list(): Promise<LinkStatus[]> {
    // Whoever has just made a link finds it here.
    if (this.#soon !== undefined) await this.#reconcile();
    return (await this.#supervisor)?.list() ?? [];
  }

  async restart(id: string): Promise<void> {
    (await this.#supervisor)?.restart(id);
  }

  /** Each link has a moment to settle what it has sent, so that nothing is repeated at the next start. */
  async close(): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#soon);
    clearInterval(this.#regularly);
    await (await this.#supervisor)?.close();
  }

  readonly #noteChange = (): void => {
    if (this.#isClosed) return;
    this.#soon ??= setTimeout(() => {
      this.#reconcile().catch((error: unknown) =>
        this.#parts.broker.logger.error({ cause: describeError(error) }, 'cannot start links'),
      );
    }, SETTLE_MS);
  };

  async #reconcile(): Promise<void> {
    clearTimeout(this.#soon);
    this.#soon = undefined;
    if (this.#isClosed) return;
    if (this.#supervisor === undefined) {
      const { vhosts, catalogs } = this.#parts.broker;
      const lists = [
        catalogs.open(LEFTOVERS),
        ...Array.from(vhosts.values(), ({ parameters }) => parameters),
      ];
      if (lists.every(({ items }) => items.size === 0)) return;
      this.#supervisor = import('./supervisor.ts').then(({ Supervisor }) => new Supervisor(this.#parts));
      this.#regularly = setInterval(this.#noteChange, LOOK_EVERY_MS);
    }
    const supervisor = await this.#supervisor;
    if (!this.#isClosed) supervisor.reconcile();
  }
}
