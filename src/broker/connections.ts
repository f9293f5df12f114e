import type { ConsumerHandle } from '../delivery/consumer.ts';
import type { FieldTable, Json } from '../message/field-table.ts';
import { RefusedError } from '../support/errors.ts';
import type { GuardedHost, Principal } from './access/principal.ts';
import type { Rights } from './access/rights.ts';
import type { Queue } from './queues/queue.ts';

/** The two ends of a socket, and its traffic. */
interface Transport {
  readonly peerHost: string;
  readonly peerPort: number;
  readonly host: string;
  readonly port: number;
  readonly isSecure: boolean;
  readonly bytesReceived: number;
  readonly bytesSent: number;
}

export interface ConsumerInfo {
  readonly queue: Queue;
  readonly consumer: ConsumerHandle;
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
  readonly hasPublished: boolean;
  readonly consumers: readonly ConsumerInfo[];
}

export interface ConnectionDetails {
  readonly state: 'running' | 'blocked';
  readonly mechanism: string;
  readonly heartbeatSeconds: number;
  readonly frameMax: number;
  readonly channelMax: number;
  readonly clientProperties: Readonly<Record<string, Json>>;
  /** A protocol without channels reports a single channel, numbered 0. */
  readonly channels: readonly ChannelInfo[];
}

/** A connection's use of one virtual host. */
interface ConnectionSession {
  readonly vhost: GuardedHost;
  readonly rights: Rights;
  close(): void;
}

/** A door's connection, as the broker lists and ends it. */
export interface Connection {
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

export function nameOf({ transport }: Connection): string {
  return `${transport.peerHost}:${transport.peerPort} -> ${transport.host}:${transport.port}`;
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

class Counter {
  readonly #counts = new Map<string, number>();

  get(name: string): number {
    return this.#counts.get(name) ?? 0;
  }

  add(name: string, change: number): void {
    const count = this.get(name) + change;
    if (count === 0) this.#counts.delete(name);
    else this.#counts.set(name, count);
  }
}

/** The open connections of every door, held to their users' limits. */
export class Connections {
  readonly all = new Set<Connection>();
  readonly churn = { connection_created: 0, connection_closed: 0, channel_created: 0, channel_closed: 0 };
  readonly #connectionsByUser = new Counter();
  readonly #channelsByUser = new Counter();

  add(connection: Connection): void {
    const { id: user, name, limits } = connection.principal;
    const limit = limits['max-connections'] ?? -1;
    if (limit >= 0 && this.#connectionsByUser.get(user) >= limit) {
      throw new RefusedError(
        'not-allowed',
        `connection refused for user '${name}': user connection limit (${limit}) is reached`,
      );
    }
    this.all.add(connection);
    this.#connectionsByUser.add(user, 1);
    this.churn.connection_created++;
  }

  /** Also closes the connection's sessions. */
  remove(connection: Connection): void {
    if (!this.all.delete(connection)) return;
    for (const session of connection.sessions) session.close();
    this.#connectionsByUser.add(connection.principal.id, -1);
    this.churn.connection_closed++;
  }

  channelsOf(user: string): number {
    return this.#channelsByUser.get(user);
  }

  addChannel({ id: user, name, limits }: Principal): void {
    const limit = limits['max-channels'] ?? -1;
    if (limit >= 0 && this.#channelsByUser.get(user) >= limit) {
      throw new RefusedError(
        'not-allowed',
        `number of channels opened for user '${name}' has reached the maximum allowed user limit of (${limit})`,
      );
    }
    this.#channelsByUser.add(user, 1);
    this.churn.channel_created++;
  }

  removeChannel({ id: user }: Principal): void {
    this.#channelsByUser.add(user, -1);
    this.churn.channel_closed++;
  }

  /** Applies a change in a stored user, or in the user's permissions, to the open connections. */
  review(user: string): void {
    if (this.#connectionsByUser.get(user) === 0) return;
    for (const connection of this.all) if (connection.principal.id === user) applyRights(connection);
  }
}
