import { nameOf } from '../../../broker/connections.ts';
import type { Queue } from '../../../broker/queues/queue.ts';
import type { Session } from '../../../broker/session.ts';
import { sessionQueueName } from './queues.ts';
import { isSameConnection, type SessionRecord, type Will } from './records.ts';
import type { TopicSubscription } from './subscriptions.ts';

export type EvictionCause = 'taken over' | 'deleted';

/** A session's connection. */
export interface SessionHolder {
  /** Ends the connection, which must close the session in the same call. */
  evict(cause: EvictionCause): void;
}

const NONE: readonly TopicSubscription[] = [];

/** An MQTT session while a connection to this node has it. */
export class LiveSession {
  readonly clientId: string;
  /** The connection's use of its virtual host. */
  readonly access: Session;
  readonly holder: SessionHolder;
  expirySeconds: number;
  will: Will | undefined;
  isDurable = false;
  /** Whether the topology has a record for this connection. */
  isRecorded = false;
  /** Shared subscriptions included. The array is replaced at each change. */
  subscriptions = NONE;
  /** While `opening`, the session may still lose to a later connection to another node. */
  state: 'opening' | 'open' | 'closed' = 'opening';
  /** Set on closing. Resolves once another connection may have the client id. */
  released: Promise<void> | undefined;

  constructor(
    clientId: string,
    access: Session,
    holder: SessionHolder,
    expirySeconds: number,
    will: Will | undefined,
  ) {
    this.clientId = clientId;
    this.access = access;
    this.holder = holder;
    this.expirySeconds = expirySeconds;
    this.will = will;
  }

  get queueName(): string {
    return sessionQueueName(this.clientId);
  }

  /** A session that is not durable has no queue until it subscribes. */
  get queue(): Queue | undefined {
    const queue = this.access.vhost.queues.get(this.queueName);
    return this.isDurable || queue?.owner === this.access ? queue : undefined;
  }

  get userId(): string {
    return this.access.rights.principal.id;
  }

  get connectedAt(): number {
    return this.access.connection!.connectedAt;
  }

  find(filter: string): TopicSubscription | undefined {
    return this.subscriptions.find((each) => each.filter === filter);
  }

  /** Whether the record is about this session's connection. */
  isIn(record: SessionRecord, node: string): boolean {
    const { access, connectedAt } = this;
    return isSameConnection(record, { node, connectedAt, connection: nameOf(access.connection!) });
  }

  recordOn(node: string): SessionRecord {
    const { isDurable, expirySeconds, will, connectedAt } = this;
    const { user, method } = this.access.rights.principal;
    const shares = this.subscriptions.filter(({ isShared }) => isShared).map(({ options }) => options);
    const connection = nameOf(this.access.connection!);
    return { owner: { user, method }, isDurable, expirySeconds, will, shares, node, connection, connectedAt };
  }
}
