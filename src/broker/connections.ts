import type { ConsumerHandle } from '../delivery/consumer.ts';
import type { FieldTable, Json } from '../message/field-table.ts';
import { RefusedError } from '../support/errors.ts';
import type { ClientCertificate } from './access/client-certificate.ts';
import type { GuardedHost, Principal } from './access/principal.ts';
import type { Rights } from './access/rights.ts';
import { type CountingCluster, SharedCounts, type Slot } from './cluster/shared-counts.ts';
import type { Actor } from './events/events.ts';
import type { SocketEnds, TlsSession } from './listeners.ts';
import type { Queue } from './queues/queue.ts';
import type { Counted } from './statistics.ts';

/** The two ends of a socket, and its traffic. */
interface Transport extends SocketEnds {
  readonly isSecure: boolean;
  readonly certificate: ClientCertificate | undefined;
  readonly tlsSession: TlsSession | undefined;
  readonly bytesReceived: number;
  readonly bytesSent: number;
}

export interface ConsumerInfo {
  readonly queue: Queue;
  readonly consumer: Pick<
    ConsumerHandle,
    'name' | 'unacked' | 'prefetch' | 'autoAck' | 'exclusive' | 'isActive' | 'takesTurns'
  >;
  readonly arguments: FieldTable;
  readonly timeoutMs: number;
}

export interface ChannelInfo {
  readonly number: number;
  readonly isConfirming: boolean;
  readonly isTransactional: boolean;
  /** 0 is no limit. */
  readonly prefetch: number;
  readonly sharedPrefetch: number;
  readonly unacked: number;
  readonly unconfirmed: number;
  readonly uncommitted: number;
  /** Only a protocol whose transactions hold acks has this. */
  readonly uncommittedAcks?: number;
  readonly hasPublished: boolean;
  readonly consumers: readonly ConsumerInfo[];
}

/** A publisher or a subscription of the stream protocol. */
export interface StreamUse {
  readonly stream: string;
  /** As RabbitMQ's API names them. */
  readonly fields: Readonly<Record<string, Json>>;
}

export interface ConnectionDetails {
  readonly state: 'running' | 'blocked';
  readonly mechanism: string;
  readonly heartbeatSeconds: number;
  readonly frameMax: number;
  readonly channelMax: number;
  /** What a client of AMQP 1.0 calls itself. */
  readonly containerId?: string;
  readonly clientProperties: Readonly<Record<string, Json>>;
  /** A protocol without channels reports a single channel, numbered 0. */
  readonly channels: readonly ChannelInfo[];
  /** A connection's sessions in AMQP 1.0, with their links, as RabbitMQ's API names them. */
  readonly describeSessions?: () => object[];
  readonly streamUses?: Readonly<Record<'publishers' | 'consumers', readonly StreamUse[]>>;
}

/** A connection's use of one virtual host. */
interface ConnectionSession {
  readonly vhost: GuardedHost;
  readonly rights: Rights;
  close(): void;
}

/** A door's connection, as the broker lists and ends it. */
export interface Connection extends Counted {
  readonly protocol: { readonly name: string; readonly title: string; readonly metricsLabel: string };
  readonly principal: Principal;
  readonly transport: Transport;
  /** What the application calls itself. */
  readonly ownName?: string | undefined;
  readonly connectedAt: number;
  /** An AMQP connection has one session. A Pulsar connection has a session for each namespace that it uses. */
  readonly sessions: Set<ConnectionSession>;
  describe(): ConnectionDetails;
  close(reason: string): void;
}

export function nameOf({ transport }: { readonly transport: SocketEnds }): string {
  return `${transport.peerHost}:${transport.peerPort} -> ${transport.host}:${transport.port}`;
}

export function actorOf({ principal, transport, protocol }: Connection): Actor {
  return { user: principal.name, login: principal.method, address: transport.peerHost, door: protocol.name };
}

/** Holds a connection to what its principal may do now. */
export function applyRights(connection: Connection): void {
  const { principal, sessions } = connection;
  const lost = [...sessions].find(({ vhost }) => !principal.mayEnter(vhost));
  if (principal.isDeleted) connection.close(`user '${principal.name}' is deleted`);
  else if (lost !== undefined)
    connection.close(`access to vhost '${lost.vhost.name}' refused for user '${principal.name}'`);
  else for (const session of sessions) session.rights.review(principal);
}

/** The open connections of every door, held to the limits of their users and virtual hosts. */
export class Connections {
  readonly all = new Set<Connection>();
  readonly churn = { connection_created: 0, connection_closed: 0, channel_created: 0, channel_closed: 0 };
  readonly #counts: SharedCounts;
  readonly #slots = new Map<Connection, Slot>();

  constructor(cluster: CountingCluster) {
    this.#counts = new SharedCounts(cluster);
  }

  /** Await the result, which rejects if the user has too many connections in the whole cluster. */
  add(connection: Connection): Promise<void> | undefined {
    const { id, name, limits } = connection.principal;
    const limit = limits['max-connections'] ?? -1;
    const slot = this.#take(
      `connections ${id}`,
      limit,
      `connection refused for user '${name}': user connection limit (${limit}) is reached`,
    );
    this.all.add(connection);
    this.#slots.set(connection, slot);
    this.churn.connection_created++;
    return slot.admitted;
  }

  /** Also closes the connection's sessions. */
  remove(connection: Connection): void {
    if (!this.all.delete(connection)) return;
    for (const session of connection.sessions) session.close();
    this.#slots.get(connection)!.release();
    this.#slots.delete(connection);
    this.churn.connection_closed++;
  }

  /** Counts a connection's session against the limit of its virtual host. */
  addSession(user: string, vhost: string, limit = -1): Slot {
    return this.#take(
      `sessions ${vhost}`,
      limit,
      `access to vhost '${vhost}' refused for user '${user}': connection limit (${limit}) is reached`,
    );
  }

  /** On this node. */
  channelsOf(user: string): number {
    return this.#counts.get(`channels ${user}`);
  }

  addChannel({ id, name, limits }: Principal): Slot {
    const limit = limits['max-channels'] ?? -1;
    const slot = this.#take(
      `channels ${id}`,
      limit,
      `number of channels opened for user '${name}' has reached the maximum allowed user limit of (${limit})`,
    );
    this.churn.channel_created++;
    return slot;
  }

  removeChannel(slot: Slot): void {
    slot.release();
    this.churn.channel_closed++;
  }

  /** Applies a change in a stored user, or in the user's permissions, to the open connections. */
  review(user: string): void {
    if (this.#counts.get(`connections ${user}`) === 0) return;
    for (const connection of this.all) if (connection.principal.id === user) applyRights(connection);
  }

  #take(key: string, limit: number, refusal: string): Slot {
    return this.#counts.take(key, limit, () => new RefusedError('not-allowed', refusal));
  }
}
