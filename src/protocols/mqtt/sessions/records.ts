// What the topology keeps of a session. A session has a record only if something of it outlives its connection.
import type { Login } from '../../../broker/access/principal.ts';
import type { Catalog, Catalogs } from '../../../broker/topology/catalog.ts';

export const RECORDS = 'mqtt-sessions';
export const PENDING_WILLS = 'mqtt-wills';

export interface SubscriptionOptions {
  /** As the client gave it, with the prefix of a shared subscription. */
  readonly filter: string;
  readonly qos: number;
  readonly noLocal: boolean;
  readonly retainAsPublished: boolean;
  /** The subscription identifier, or 0. */
  readonly id: number;
}

export interface Will {
  /** The message as it is stored, in base64. */
  readonly message: string;
  readonly delaySeconds: number;
}

export interface SessionRecord {
  readonly owner: Pick<Login, 'user' | 'method'>;
  /** Whether the session has a durable queue, and so can be resumed. */
  readonly isDurable: boolean;
  readonly expirySeconds: number;
  readonly will?: Will | undefined;
  /** The session's other subscriptions are its queue's bindings. */
  readonly shares: readonly SubscriptionOptions[];
  /** These three identify the session's latest connection. */
  readonly node: string;
  readonly connection: string;
  readonly connectedAt: number;
  /** Also absent after the loss of the connection's node, until a node has noticed that loss. */
  readonly disconnectedAt?: number | undefined;
}

type ConnectionKey = Pick<SessionRecord, 'node' | 'connection' | 'connectedAt'>;

export const isSameConnection = (a: ConnectionKey, b: ConnectionKey | undefined): boolean =>
  a.node === b?.node && a.connectedAt === b.connectedAt && a.connection === b.connection;

/** A virtual host's records, by client id. */
export function recordsOf(
  { catalogs }: { readonly catalogs: Catalogs },
  vhost: string,
): Catalog<SessionRecord> {
  return catalogs.open(RECORDS, vhost);
}

/** A will that has left its session's record, and is not yet known to be durable in its queues. */
export interface PendingWill extends Pick<SessionRecord, 'owner' | 'connectedAt'> {
  readonly clientId: string;
  readonly will: Will;
  /** The node that is publishing the will. */
  readonly node: string;
}

export function pendingWillsOf(
  { catalogs }: { readonly catalogs: Catalogs },
  vhost: string,
): Catalog<PendingWill> {
  return catalogs.open(PENDING_WILLS, vhost);
}
