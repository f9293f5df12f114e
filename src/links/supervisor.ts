import type { Duplex } from 'node:stream';
import type { UserReference } from '../broker/access/principal.ts';
import type { Broker } from '../broker/broker.ts';
import { clusterNameOf } from '../broker/cluster/cluster-name.ts';
import type { LinkStatus } from '../broker/link-status.ts';
import { parameterKey } from '../broker/policies/federation.ts';
import type { Catalog } from '../broker/topology/catalog.ts';
import { Bookmarks } from './bookmarks.ts';
import { claimOn, desiredLinks } from './desired-links.ts';
import { LinkDialer } from './dialer.ts';
import { type InternalQueueRecord, InternalQueueCleaner } from './internal-queue-cleaner.ts';
import type { LinkSpec } from './link-spec.ts';
import { Link, type LinkServices } from './link.ts';

/** Composes what links need, and starts and stops this node's links to match the desired links. */
export class Supervisor {
  readonly #broker: Broker;
  readonly #services: LinkServices;
  readonly #links = new Map<string, Link>();
  /** By id, the work that remains for a stopped link. A new link with the same id waits for that work. */
  readonly #stopping = new Map<string, Promise<unknown>>();
  readonly #overLimit = new Set<string>();

  constructor(
    broker: Broker,
    dialLocal: (user: UserReference) => Duplex,
    catalog: Catalog<InternalQueueRecord>,
  ) {
    const { vhosts, users, catalogs, cluster, clock, logger } = broker;
    const isPermitted = (user: string, vhost: string): boolean =>
      vhosts.get(vhost)?.permissions.all.has(user) === true;
    const dialer = new LinkDialer(users, isPermitted, dialLocal);
    const cleaner = new InternalQueueCleaner({
      catalog,
      cluster,
      dialer,
      clock,
      logger,
      claimOn: (record) => claimOn(vhosts.get(record.vhost), record),
    });
    const bookmarks = new Bookmarks(catalogs.open('link-bookmarks'), cluster, logger);
    this.#broker = broker;
    this.#services = { dialer, bookmarks, cleaner, lock: cluster, logger };
  }

  list(): LinkStatus[] {
    return Array.from(this.#links.values(), ({ status }) => status);
  }

  restart(id: string): void {
    const link = this.#links.get(id);
    if (link === undefined) return;
    this.#stop(link);
    this.#start(link.spec);
  }

  /** Idempotent, so it can be called at any time. */
  reconcile(): void {
    const { bookmarks, cleaner } = this.#services;
    const { vhosts, cluster } = this.#broker;
    const specs = desiredLinks(vhosts.values(), clusterNameOf(this.#broker), cluster.isShared);
    const desired = new Map(Array.from(specs, (spec) => [spec.id, spec]));
    for (const [id, link] of this.#links) {
      const spec = desired.get(id);
      const isSame = spec?.inputs.every((part, index) => part === link.spec.inputs[index]);
      const canStartNow = this.#overLimit.has(id) && this.#hasRoom;
      if (isSame && this.#runsHere(link.spec) && !canStartNow) continue;
      this.#stop(link);
    }
    cleaner.review(desired, (id) => this.#stopping.get(id));
    for (const [id, spec] of desired) if (!this.#links.has(id) && this.#runsHere(spec)) this.#start(spec);
    for (const id of bookmarks.ids) if (!desired.has(id) && !this.#stopping.has(id)) this.#dropBookmark(id);
  }

  async close(): Promise<void> {
    for (const link of this.#links.values()) this.#stop(link);
    await Promise.all([...this.#stopping.values(), this.#services.cleaner.close()]);
  }

  get #hasRoom(): boolean {
    return this.#links.size - this.#overLimit.size < this.#broker.capacity.links;
  }

  /** A federated queue's link reads the queue's consumers, so it runs on the queue's node. */
  #runsHere({ id, vhost, kind, destination: { queue } }: LinkSpec): boolean {
    const { cluster, vhosts } = this.#broker;
    if (kind === 'shovel' || queue === undefined) return cluster.chooseNode(id) === cluster.node;
    return vhosts.get(vhost)?.queues.get(queue)?.isHere === true;
  }

  #start(spec: LinkSpec): void {
    const { id } = spec;
    let ready = this.#stopping.get(id) ?? Promise.resolve();
    if (!this.#hasRoom) {
      this.#overLimit.add(id);
      ready = Promise.reject(
        new Error(`this node has reached its limit of ${this.#broker.capacity.links} links`),
      );
    }
    this.#links.set(id, new Link(spec, this.#services, ready));
  }

  #stop(link: Link): void {
    const { id, vhost, name } = link.spec;
    this.#links.delete(id);
    this.#overLimit.delete(id);
    const stopped = link.stop();
    this.#whileStopping(id, () => stopped);
    // Checked before the link has stopped, or a new shovel with the same name would inherit the bookmark.
    const isDeleted =
      this.#broker.vhosts.get(vhost)?.parameters.get(parameterKey('shovel', name)) === undefined;
    if (link.spec.kind === 'shovel' && isDeleted) this.#dropBookmark(id);
  }

  #dropBookmark(id: string): void {
    this.#whileStopping(id, () => this.#services.bookmarks.drop(id));
  }

  #whileStopping(id: string, step: () => Promise<unknown>): void {
    const left = (this.#stopping.get(id) ?? Promise.resolve()).then(step).finally(() => {
      if (this.#stopping.get(id) === left) this.#stopping.delete(id);
    });
    this.#stopping.set(id, left);
  }
}
