import { randomUUID } from 'node:crypto';
import type { Broker } from '../../../broker/broker.ts';
import type { VirtualHost } from '../../../broker/virtual-host.ts';
import { describeError } from '../../../support/errors.ts';
import { PENDING_WILLS, type PendingWill, pendingWillsOf, recordsOf, type SessionRecord } from './records.ts';
import { publishWill } from './wills.ts';

const RETRY_MS = 1000;

export type StoringNode = Pick<
  Broker,
  'catalogs' | 'cluster' | 'clock' | 'vhosts' | 'openSession' | 'logins' | 'logger'
>;

/**
 * Publishes each will at least once. The topology and the queues have different journals, so a will stays in a catalog
 * until its message is durable. No connection waits for that, since a full disk must not keep a subscriber away.
 */
export class PendingWills {
  readonly #broker: StoringNode;
  readonly #actsFor: (node: string) => boolean;
  /** By key, the wills that this node is publishing or is about to, each with the way to cancel any timer. */
  readonly #taken = new Map<string, (() => void) | undefined>();
  #isClosed = false;

  /** `actsFor` tells whether this node looks after what the named node has stored. */
  constructor(broker: StoringNode, actsFor: (node: string) => boolean) {
    this.#broker = broker;
    this.#actsFor = actsFor;
    broker.catalogs.watch(PENDING_WILLS, (vhost, key) => this.#schedule(vhost, key, 0));
  }

  /** Call this within the edit that takes the will out of the record. */
  publish(vhost: VirtualHost, clientId: string, { owner, connectedAt, will }: SessionRecord): void {
    const { node } = this.#broker.cluster;
    if (will !== undefined) this.#publish(vhost, randomUUID(), { clientId, owner, connectedAt, will, node });
  }

  /** Takes up the wills that a lost node, or this node's last run, has left. */
  review(vhost: string): void {
    for (const key of pendingWillsOf(this.#broker, vhost).items.keys()) this.#schedule(vhost, key, 0);
  }

  close(): void {
    this.#isClosed = true;
    for (const cancel of this.#taken.values()) cancel?.();
  }

  #publish(vhost: VirtualHost, key: string, pending: PendingWill): void {
    const { cluster, logger } = this.#broker;
    const wills = pendingWillsOf(this.#broker, vhost.name);
    const durable = publishWill(this.#broker, vhost, pending);
    if (durable === undefined) return this.#forget(vhost, key);
    wills.set(key, pending);
    this.#taken.set(key, undefined);
    durable
      .then(() => (vhost.isServing ? cluster.edit(() => this.#forget(vhost, key)) : this.#forget(vhost, key)))
      .catch((error: unknown) => {
        this.#taken.delete(key);
        if (!vhost.isServing) return;
        const fields = { clientId: pending.clientId, cause: describeError(error) };
        logger.warn(fields, 'cannot store the will of an MQTT client yet');
        this.#schedule(vhost.name, key, RETRY_MS);
      });
  }

  #forget(vhost: VirtualHost, key: string): void {
    this.#taken.delete(key);
    const wills = vhost.isServing ? pendingWillsOf(this.#broker, vhost.name) : undefined;
    if (wills?.items.has(key)) wills.delete(key);
  }

  #toPublish(vhost: string, key: string): PendingWill | undefined {
    const pending = pendingWillsOf(this.#broker, vhost).get(key);
    return pending !== undefined && !this.#isClosed && this.#actsFor(pending.node) ? pending : undefined;
  }

  #schedule(vhost: string, key: string, delayMs: number): void {
    const { clock, cluster } = this.#broker;
    if (this.#taken.has(key) || this.#toPublish(vhost, key) === undefined) return;
    const run = (): void => cluster.editSoon(() => this.#publishAgain(vhost, key));
    this.#taken.set(key, clock.after(delayMs, run));
  }

  #publishAgain(vhostName: string, key: string): void {
    const { cluster, vhosts } = this.#broker;
    const vhost = vhosts.get(vhostName);
    this.#taken.delete(key);
    if (!vhost?.isServing) return;
    const pending = this.#toPublish(vhostName, key);
    if (pending === undefined) return;
    // A client that has come back may have said so, and a retained will would replace that for good.
    const latest = recordsOf(this.#broker, vhostName).get(pending.clientId);
    if (latest !== undefined && latest.connectedAt > pending.connectedAt) this.#forget(vhost, key);
    else this.#publish(vhost, key, { ...pending, node: cluster.node });
  }
}
