import { pause } from '../../support/async/within.ts';
import { type Clock, Wakeup } from '../../support/clock.ts';
import { RefusedError } from '../../support/errors.ts';
import type { UserReference } from '../access/principal.ts';
import type { NodeList } from '../cluster/nodes.ts';
import type { TopologyLock } from '../cluster/topology-lock.ts';
import type { Catalog, Catalogs } from '../topology/catalog.ts';
import type { DefinitionsDocument } from './document.ts';

const POLL_EVERY_MS = 100;
const RETRY_AFTER_MS = 5000;
const SLOW_EDIT_MS = 25;
const LONGEST_REST_MS = 500;

export type Slice = Partial<DefinitionsDocument>;

interface Scope {
  readonly vhost?: string | undefined;
  readonly user?: UserReference | undefined;
}

interface Header extends Scope {
  /** The node that is recording or applying the slices. */
  readonly node: string;
  /** Set once every slice is recorded. Until then, an interrupted import is discarded. */
  readonly isCommitted: boolean;
}

/** Applies a slice, and calls `onApplied` in the turn that changes the topology. */
type ApplySlice = (slice: Slice, scope: Scope, onApplied: () => void) => Promise<void>;

/**
 * The write-ahead record of the one large import that may be under way. Slices are recorded, then committed, and then
 * each is deleted in the turn that applies it. So whoever finds the record after a crash knows exactly what is left.
 */
export class ImportIntent {
  /** Called when the intent may have been abandoned. */
  onReview: () => void = () => {};
  readonly #headers: Catalog<Header>;
  readonly #slices: Catalog<Slice>;
  readonly #cluster: TopologyLock & NodeList;
  readonly #clock: Clock;
  readonly #review: Wakeup;
  #isWorking = false;
  #isStopped = false;

  constructor(catalogs: Catalogs, cluster: TopologyLock & NodeList, clock: Clock) {
    this.#headers = catalogs.open('import');
    this.#slices = catalogs.open('import-slices');
    this.#cluster = cluster;
    this.#clock = clock;
    this.#review = new Wakeup(clock, () => this.onReview());
    cluster.onChange(() => this.#review.soon());
  }

  /** Whether there is an import that no running node is working on. */
  get isAbandoned(): boolean {
    const owner = this.#header?.node;
    if (owner === undefined || this.#isWorking) return false;
    const { node, nodes } = this.#cluster;
    return owner === node || !nodes.some(({ name, isRunning }) => name === owner && isRunning);
  }

  /** Whether no large import is under way. */
  get isVacant(): boolean {
    return this.#header === undefined && !this.#isWorking;
  }

  async vacancy(): Promise<void> {
    while (!this.isVacant) {
      this.#checkRunning();
      await pause(this.#clock, POLL_EVERY_MS);
    }
  }

  /** Records, commits and applies the slices. Resolves with false, and does nothing, if another import is under way. */
  async run(slices: readonly Slice[], { vhost, user }: Scope, apply: ApplySlice): Promise<boolean> {
    const header = { vhost, user, node: this.#cluster.node, isCommitted: false };
    return this.#work(
      () => (this.isVacant ? header : undefined),
      async () => {
        // A salvaged topology may have slices that have lost their header. They must not be committed with these.
        for (const key of this.#slices.items.keys()) await this.#edit(() => this.#slices.delete(key));
        for (const [index, slice] of slices.entries())
          await this.#edit(() => this.#slices.set(`${index}`, slice));
        await this.#edit(() => this.#headers.set('', { ...header, isCommitted: true }));
        await this.#drain(apply);
      },
    );
  }

  /** Takes over an abandoned import, and applies or discards the rest. Resolves with whether there was such an import. */
  resume(apply: ApplySlice): Promise<boolean> {
    return this.#work(
      () => (this.isAbandoned ? { ...this.#header!, node: this.#cluster.node } : undefined),
      () => this.#drain(apply),
    );
  }

  /** Makes the work fail before its next edit. What is recorded stays for the next run, or for another node. */
  stop(): void {
    this.#isStopped = true;
    this.#review.stop();
  }

  get #header(): Header | undefined {
    return this.#headers.get('');
  }

  /** Runs `job` if `claim`, which is called within an edit, gives a header. */
  async #work(claim: () => Header | undefined, job: () => Promise<void>): Promise<boolean> {
    const isClaimed = await this.#cluster.edit(() => {
      this.#checkRunning();
      const header = claim();
      if (header === undefined) return false;
      this.#headers.set('', header);
      return (this.#isWorking = true);
    });
    if (!isClaimed) return false;
    try {
      await job();
      return true;
    } finally {
      this.#isWorking = false;
      if (this.isAbandoned) this.#review.within(RETRY_AFTER_MS);
    }
  }

  async #drain(apply: ApplySlice): Promise<void> {
    for (const [key, slice] of this.#slices.items) {
      const remove = (): void => void this.#slices.delete(key);
      await this.#edit((header) => (header.isCommitted ? apply(slice, header, remove) : remove()));
    }
    await this.#edit(() => this.#headers.delete(''));
  }

  /** Makes one change and waits for its sync, which leaves clients the several turns that a request takes. */
  async #edit(change: (header: Header) => unknown): Promise<void> {
    const began = this.#clock.now();
    await this.#cluster.edit(() => {
      this.#checkRunning();
      const header = this.#header;
      if (header?.node === this.#cluster.node) return change(header);
      throw new RefusedError('unavailable', 'another node has taken over the import');
    });
    const tookMs = this.#clock.now() - began;
    await this.#cluster.synced();
    // After a slow edit the next is likely to be slow too, and no client should wait for both.
    if (tookMs > SLOW_EDIT_MS) await pause(this.#clock, Math.min(tookMs, LONGEST_REST_MS));
  }

  #checkRunning(): void {
    if (this.#isStopped) throw new RefusedError('unavailable', 'the broker is stopping');
  }
}
