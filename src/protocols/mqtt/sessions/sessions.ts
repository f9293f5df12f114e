import { idOfUser } from '../../../broker/access/principal.ts';
import type { Broker } from '../../../broker/broker.ts';
import { QueueOwners } from '../../../broker/queues/queue-owners.ts';
import type { Queue } from '../../../broker/queues/queue.ts';
import { RETAINED_STREAM } from '../../../broker/topology/built-in-exchanges.ts';
import type { VirtualHost } from '../../../broker/virtual-host.ts';
import { describeError, RefusedError } from '../../../support/errors.ts';
import type { EvictionCause, LiveSession } from './live-session.ts';
import { loadPacketIds, storePacketIds } from './packet-ids.ts';
import { addSessionQueue, sessionQueueName } from './queues.ts';
import { recordsOf, type SessionRecord, type SubscriptionOptions } from './records.ts';
import { copyRetained, flushRetained } from './retained.ts';
import { keyOf, StoredSessions } from './stored-sessions.ts';
import { subscriptionsOf, TopicSubscription } from './subscriptions.ts';

const EVICT = 'mqtt-evict';
const FLUSH_RETAINED = 'mqtt-flush-retained';
/** Longer than an election and a takeover together. */
const LONGEST_MOVE_WAIT_MS = 30_000;

/** Asks that a connection give up its client id. */
interface Eviction {
  readonly vhost: string;
  readonly clientId: string;
  /** Only this user's connection is ended. Absent for an administrator's request. */
  readonly userId: string | undefined;
  readonly cause: EvictionCause;
  /** The new connection, if it is to another node. */
  readonly claim?: { readonly connectedAt: number; readonly node: string };
}

/** `superseded`: a later connection is opening the same session. */
type EvictionOutcome = 'absent' | 'evicted' | 'other user' | 'superseded';

/** A session as a list shows it. */
export interface SessionState {
  readonly vhost: string;
  readonly clientId: string;
  readonly record: SessionRecord;
  readonly queue: Queue | undefined;
  readonly subscriptions: () => readonly SubscriptionOptions[];
}

type OwnerRequests = {
  loadPacketIds: typeof loadPacketIds;
  storePacketIds: typeof storePacketIds;
  copyRetained(stream: Queue, vhost: string, filter: string, queue: string): Promise<void>;
};

const requestsOn = (vhosts: ReadonlyMap<string, VirtualHost>): OwnerRequests => ({
  loadPacketIds,
  storePacketIds,
  copyRetained: (stream, vhost, filter, queue) => copyRetained(stream, vhosts.get(vhost)!, filter, queue),
});

/** Gives each client id to one connection in the whole cluster, and each session to one user. */
export class Sessions {
  readonly stored: StoredSessions;
  /** For what only the node of a session's queue, or of the retained messages, can do. */
  readonly owners: QueueOwners<OwnerRequests>;
  /** This node's sessions by `keyOf`, until each has been released. */
  readonly live = new Map<string, LiveSession>();
  readonly #broker: Broker;

  constructor(broker: Broker) {
    const { cluster, vhosts } = broker;
    this.#broker = broker;
    this.stored = new StoredSessions(
      broker,
      (vhost, clientId, record) => this.live.get(keyOf(vhost, clientId))?.isIn(record, cluster.node) === true,
    );
    this.owners = new QueueOwners(broker, 'mqtt', requestsOn(vhosts), LONGEST_MOVE_WAIT_MS);
    cluster.requests?.answer(EVICT, (eviction: Eviction) => this.#evict(eviction));
    cluster.requests?.answer(FLUSH_RETAINED, (vhost: string) => flushRetained(vhosts.get(vhost)));
  }

  /** Ends any other connection with the client id. Resolves with whether an earlier session was resumed. */
  async open(session: LiveSession, cleanStart: boolean): Promise<boolean> {
    const { clientId, access, userId, connectedAt } = session;
    const [{ cluster }, { vhost }] = [this.#broker, access];
    const key = keyOf(vhost.name, clientId);
    const eviction = { vhost: vhost.name, clientId, userId, cause: 'taken over' } as const;
    this.#checkOwner(session, this.stored.get(vhost, clientId));
    while (this.live.has(key)) checkEvicted(session, await this.#evict(eviction));
    checkStillOpening(session);
    this.live.set(key, session);
    const claim = { connectedAt, node: cluster.node };
    const outcomes = await cluster.requests?.askOthers<EvictionOutcome>(EVICT, { ...eviction, claim });
    for (const outcome of outcomes?.values() ?? []) checkEvicted(session, outcome);
    const hasEarlier =
      (this.stored.get(vhost, clientId) ?? vhost.queues.get(session.queueName)) !== undefined;
    const needsEdit = hasEarlier || session.expirySeconds > 0 || session.will !== undefined;
    const isResumed = needsEdit && (await access.edit(() => this.#begin(session, cleanStart)));
    if (needsEdit) await vhost.synced();
    checkStillOpening(session);
    session.state = 'open';
    return isResumed;
  }

  /** Brings the session's record up to date. Call this within an edit. */
  save(session: LiveSession): void {
    session.isRecorded = true;
    this.stored.set(session.access.vhost, session.clientId, session.recordOn(this.#broker.cluster.node));
  }

  /** The session's connection has ended. `settled` resolves when what the connection did has reached the session's queue. */
  release(session: LiveSession, settled: Promise<unknown> | undefined): void {
    const key = keyOf(session.access.vhost.name, session.clientId);
    session.state = 'closed';
    if (this.live.get(key) !== session) return;
    session.released = this.#finish(session, session.queue !== undefined, settled)
      .catch((error: unknown) => {
        const fields = { clientId: session.clientId, cause: describeError(error) };
        if (session.access.vhost.isServing) this.#broker.logger.warn(fields, 'cannot close an MQTT session');
      })
      .finally(() => this.live.delete(key));
  }

  /** Ends a session and its connection. With `userId`, only if it is that user's. Resolves with whether there was one. */
  async delete(vhost: VirtualHost, clientId: string, userId: string | undefined): Promise<boolean> {
    const { cluster } = this.#broker;
    const eviction = { vhost: vhost.name, clientId, userId, cause: 'deleted' } as const;
    const others = await cluster.requests?.askOthers<EvictionOutcome>(EVICT, eviction);
    const wasConnected = [await this.#evict(eviction), ...(others?.values() ?? [])].includes('evicted');
    return cluster.edit(() => {
      const record = this.stored.get(vhost, clientId);
      if (record === undefined || (userId !== undefined && idOfUser(record.owner.user) !== userId))
        return wasConnected;
      // A client that has connected again by now has a new session, since the eviction ended the old one.
      if (this.stored.isConnected(vhost.name, clientId, record)) return wasConnected;
      this.stored.end(vhost, clientId, record);
      return true;
    });
  }

  /** Resolves when the retained messages that any node has routed by now are in their stream. */
  async flushRetained(vhost: VirtualHost): Promise<void> {
    if (vhost.queues.get(RETAINED_STREAM) === undefined) return;
    await Promise.all([
      flushRetained(vhost),
      this.#broker.cluster.requests?.askOthers(FLUSH_RETAINED, vhost.name),
    ]);
  }

  /** The whole cluster's durable sessions, and this node's other sessions. */
  *all(): Generator<SessionState> {
    const { cluster, vhosts } = this.#broker;
    for (const session of this.live.values()) {
      if (session.state !== 'open' || session.isDurable) continue;
      const { access, clientId, queue, subscriptions } = session;
      const record = session.recordOn(cluster.node);
      yield { vhost: access.vhost.name, clientId, record, queue, subscriptions: () => subscriptions };
    }
    for (const { name: vhost, queues } of vhosts.values()) {
      for (const [clientId, record] of recordsOf(this.#broker, vhost).items) {
        const queue = record.isDurable ? queues.get(sessionQueueName(clientId)) : undefined;
        if (queue !== undefined)
          yield {
            vhost,
            clientId,
            record,
            queue,
            subscriptions: () => [...subscriptionsOf(queue), ...record.shares],
          };
      }
    }
  }

  close(): void {
    this.stored.close();
  }

  async #evict({ vhost, clientId, userId, cause, claim }: Eviction): Promise<EvictionOutcome> {
    const session = this.live.get(keyOf(vhost, clientId));
    if (session === undefined) return 'absent';
    if (session.state !== 'closed') {
      if (userId !== undefined && session.userId !== userId) return 'other user';
      // Two nodes that are each opening the session must agree on which connection stays.
      const lead =
        claim &&
        (session.connectedAt - claim.connectedAt || (this.#broker.cluster.node > claim.node ? 1 : -1));
      if (session.state === 'opening' && lead !== undefined && lead > 0) return 'superseded';
      if (cause === 'deleted') session.expirySeconds = 0;
      session.holder.evict(cause);
    }
    await session.released;
    return 'evicted';
  }

  /** Resumes or replaces what there is under the client id. Returns whether it was resumed. */
  #begin(session: LiveSession, cleanStart: boolean): boolean {
    const { clientId, access, queueName } = session;
    const { vhost, rights } = access;
    checkStillOpening(session);
    let record = this.stored.get(vhost, clientId);
    this.#checkOwner(session, record);
    // The record's node may have been lost, so its will or its expiry may be overdue.
    if (record !== undefined) this.stored.settle(vhost, clientId, record);
    record = this.stored.get(vhost, clientId);
    const isResumable = record?.isDurable && idOfUser(record.owner.user) === session.userId;
    if (record !== undefined && (cleanStart || !isResumable || vhost.queues.get(queueName) === undefined)) {
      this.stored.end(vhost, clientId, record);
      record = undefined;
    }
    let queue = vhost.queues.get(queueName);
    // A queue without a record, as an import makes, is the session of whoever may configure that queue.
    if (queue !== undefined && record === undefined) {
      rights.check('configure', 'queue', queueName);
      if (cleanStart || !queue.isStored || queue.type === 'stream')
        vhost.removeQueueNow(queue, access.events.actor);
      queue = vhost.queues.get(queueName);
    }
    if (queue !== undefined)
      session.subscriptions = [
        ...subscriptionsOf(queue),
        ...(record?.shares ?? []).map((each) => new TopicSubscription(each)),
      ];
    else if (session.expirySeconds > 0) addSessionQueue(access, queueName);
    session.isDurable = queue !== undefined || session.expirySeconds > 0;
    if (session.isDurable || session.will !== undefined) this.save(session);
    return queue !== undefined;
  }

  /** A broker that is stopping leaves the record as a crash would, for its next run or another node to settle. */
  async #finish(
    session: LiveSession,
    hadQueue: boolean,
    settled: Promise<unknown> | undefined,
  ): Promise<void> {
    const [{ cluster }, { vhost }] = [this.#broker, session.access];
    const { clientId } = session;
    // The will follows the client's last messages, and is not published from within whatever ended the connection.
    await Promise.allSettled([settled]);
    if (session.isRecorded && vhost.isServing)
      await this.stored.noteEnded(vhost, clientId, session.recordOn(cluster.node));
    // The next connection may be to a node that has yet to hear of the record's change, or of the queue's deletion.
    if (cluster.isShared && vhost.isServing && (session.isRecorded || hadQueue)) await vhost.synced();
  }

  /** The session of a stored user who has been deleted is anyone's to replace. */
  #checkOwner(session: LiveSession, record: SessionRecord | undefined): void {
    if (record === undefined || idOfUser(record.owner.user) === session.userId) return;
    if (!this.#broker.logins.resume(record.owner).isDeleted) checkEvicted(session, 'other user');
  }
}

function checkEvicted({ clientId }: LiveSession, outcome: EvictionOutcome): void {
  if (outcome === 'other user')
    throw new RefusedError(
      'access-refused',
      `the session of client id '${clientId}' belongs to another user`,
    );
  if (outcome === 'superseded')
    throw new RefusedError('unavailable', `a later connection has the client id '${clientId}'`);
}

function checkStillOpening({ state }: LiveSession): void {
  if (state === 'closed') throw new RefusedError('unavailable', 'the connection has ended');
}
