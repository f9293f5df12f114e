import type { VirtualHost } from '../../../broker/virtual-host.ts';
import { describeError } from '../../../support/errors.ts';
import { PendingWills, type StoringNode } from './pending-wills.ts';
import { sessionQueueName } from './queues.ts';
import { isSameConnection, RECORDS, recordsOf, type SessionRecord } from './records.ts';
import { leaveShare } from './subscriptions.ts';

const RETRY_MS = 1000;

export const keyOf = (vhost: string, clientId: string): string => `${vhost}\0${clientId}`;

/**
 * The sessions' records over time: a session whose connection has gone has its will published, and expires. One running
 * node looks after each record. Call the methods that change a record within an edit.
 */
export class StoredSessions {
  readonly #broker: StoringNode;
  readonly #isLive: (vhost: string, clientId: string, record: SessionRecord) => boolean;
  readonly #timers = new Map<string, () => void>();
  /** By `keyOf`: how a connection to this node has ended, until the topology says so. */
  readonly #endings = new Map<string, SessionRecord>();
  readonly #wills: PendingWills;
  #running: readonly string[] = [];
  #isClosed = false;

  /** `isLive` tells whether the record's connection is one that this node has now. */
  constructor(
    broker: StoringNode,
    isLive: (vhost: string, clientId: string, record: SessionRecord) => boolean,
  ) {
    this.#broker = broker;
    this.#isLive = isLive;
    this.#wills = new PendingWills(broker, (node) => this.#actsFor(node));
    broker.catalogs.watch(RECORDS, (vhost, clientId) => this.#schedule(vhost, clientId));
    broker.cluster.onChange(() => this.#noteNodes());
    this.#noteNodes();
  }

  get(vhost: VirtualHost, clientId: string): SessionRecord | undefined {
    const record = recordsOf(this.#broker, vhost.name).get(clientId);
    const ending = this.#endings.get(keyOf(vhost.name, clientId));
    return ending !== undefined && isSameConnection(ending, record) ? ending : record;
  }

  /** Settles the record of a connection that has ended, in an edit of its own. After a failure that is tried again. */
  async noteEnded(vhost: VirtualHost, clientId: string, record: SessionRecord): Promise<void> {
    this.#endings.set(keyOf(vhost.name, clientId), { ...record, disconnectedAt: this.#broker.clock.now() });
    await this.#settleIfDue(vhost.name, clientId);
  }

  set(vhost: VirtualHost, clientId: string, record: SessionRecord): void {
    recordsOf(this.#broker, vhost.name).set(clientId, record);
    this.#endings.delete(keyOf(vhost.name, clientId));
    this.#schedule(vhost.name, clientId);
  }

  /** Notes that the record's connection has gone, unless the record says so, and does whatever is due by now. */
  settle(vhost: VirtualHost, clientId: string, record: SessionRecord): void {
    const now = this.#broker.clock.now();
    const { disconnectedAt = now, expirySeconds, will } = record;
    const hasPassed = (seconds: number): boolean => disconnectedAt + 1000 * seconds <= now;
    if (hasPassed(expirySeconds)) return this.end(vhost, clientId, record);
    const isWillDue = will !== undefined && hasPassed(will.delaySeconds);
    if (isWillDue) this.#wills.publish(vhost, clientId, record);
    this.set(vhost, clientId, { ...record, disconnectedAt, will: isWillDue ? undefined : will });
  }

  /** Deletes a session that has no connection, and publishes any will that was still waiting. */
  end(vhost: VirtualHost, clientId: string, record: SessionRecord): void {
    const queue = record.isDurable ? vhost.queues.get(sessionQueueName(clientId)) : undefined;
    if (queue !== undefined) vhost.removeQueueNow(queue);
    for (const share of record.shares) leaveShare(vhost, clientId, share);
    this.#wills.publish(vhost, clientId, record);
    recordsOf(this.#broker, vhost.name).delete(clientId);
    this.#endings.delete(keyOf(vhost.name, clientId));
    this.#schedule(vhost.name, clientId);
  }

  /** Whether the record's connection is still there, as far as this node knows. */
  isConnected(vhost: string, clientId: string, record: SessionRecord): boolean {
    if (record.disconnectedAt !== undefined) return false;
    return record.node === this.#broker.cluster.node
      ? this.#isLive(vhost, clientId, record)
      : this.#running.includes(record.node);
  }

  close(): void {
    this.#isClosed = true;
    this.#wills.close();
    for (const cancel of this.#timers.values()) cancel();
  }

  #noteNodes(): void {
    const { cluster, vhosts } = this.#broker;
    const running = cluster.nodes.filter(({ isRunning }) => isRunning).map(({ name }) => name);
    if (String(running) === String(this.#running)) return;
    this.#running = running;
    for (const vhost of vhosts.keys()) {
      this.#wills.review(vhost);
      for (const clientId of recordsOf(this.#broker, vhost).items.keys()) this.#schedule(vhost, clientId);
    }
  }

  /** The first running node acts for every node that is not running. */
  #actsFor(node: string): boolean {
    return (this.#running.includes(node) ? node : this.#running[0]) === this.#broker.cluster.node;
  }

  /** When this node must next act on the record, which may be never. */
  #dueAt(vhost: string, clientId: string, record: SessionRecord | undefined): number {
    if (record === undefined || this.#isClosed || this.isConnected(vhost, clientId, record)) return Infinity;
    const { node, disconnectedAt, expirySeconds, will } = record;
    if (!this.#actsFor(node)) return Infinity;
    if (disconnectedAt === undefined) return 0;
    return disconnectedAt + 1000 * Math.min(expirySeconds, will?.delaySeconds ?? Infinity);
  }

  #schedule(vhost: string, clientId: string, notBefore = 0): void {
    const { clock } = this.#broker;
    const key = keyOf(vhost, clientId);
    const record = recordsOf(this.#broker, vhost).get(clientId);
    const dueAt = this.#endings.has(key) ? 0 : this.#dueAt(vhost, clientId, record);
    this.#timers.get(key)?.();
    this.#timers.delete(key);
    if (dueAt === Infinity || this.#isClosed) return;
    const run = (): void => {
      this.#timers.delete(key);
      void this.#settleIfDue(vhost, clientId);
    };
    this.#timers.set(key, clock.after(Math.max(0, Math.max(dueAt, notBefore) - clock.now()), run));
  }

  /** Never rejects. */
  async #settleIfDue(vhostName: string, clientId: string): Promise<void> {
    const { clock, cluster, logger, vhosts } = this.#broker;
    const key = keyOf(vhostName, clientId);
    try {
      await cluster.edit(() => {
        const vhost = vhosts.get(vhostName);
        if (!vhost?.isServing) return void this.#endings.delete(key);
        const record = this.get(vhost, clientId);
        const isDue =
          record === this.#endings.get(key) || this.#dueAt(vhostName, clientId, record) <= clock.now();
        if (record !== undefined && isDue) this.settle(vhost, clientId, record);
        this.#endings.delete(key);
        this.#schedule(vhostName, clientId);
      });
    } catch (error) {
      if (!vhosts.get(vhostName)?.isServing) return void this.#endings.delete(key);
      logger.warn({ clientId, cause: describeError(error) }, 'cannot close an MQTT session yet');
      this.#schedule(vhostName, clientId, clock.now() + RETRY_MS);
    }
  }
}
