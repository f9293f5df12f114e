// Shovels, federated exchanges and federated queues all run as a `Link`. A `LinkSpec` holds what differs among them.
import { createHash } from 'node:crypto';
import type { LinkAddress, LinkStatus } from '../broker/link-status.ts';
import type { FieldTable } from '../message/field-table.ts';
import type { AmqpClient } from '../protocols/amqp091/client/client.ts';
import type { AmqpUri } from '../support/amqp-uri.ts';
import type { LinkConnection, LinkIdentity } from './dialer.ts';
import type { LinkMessage } from './link-message.ts';

export type AckMode = 'on-confirm' | 'on-publish' | 'no-ack';

export const DEFAULT_PREFETCH = 1000;
export const DEFAULT_RECONNECT_SECONDS = 5;

/** The virtual host that a link is defined in. */
export interface LinkHome {
  readonly vhost: string;
  readonly clusterName: string;
  readonly isClustered: boolean;
}

export interface LinkEnd extends LinkAddress {
  /** These all lead to the same broker, and are tried in turn. */
  readonly uris: readonly AmqpUri[];
  /** The queue that `address` names is never declared. */
  readonly isPredeclared?: boolean | undefined;
}

/** How to consume from a source that has been made ready. */
export interface ConsumeSpec {
  readonly queue: string;
  readonly consumerTag: string;
  readonly arguments: FieldTable;
  /** Gives a message its new address and headers. If it returns false, the message is acked and not forwarded. */
  readonly rewrite: (message: LinkMessage) => boolean;
  readonly mayBeStream?: boolean;
  /** The link is paused while this returns false. */
  readonly isWanted?: () => boolean;
  /** Whether a queue's message must not be forwarded yet. After a true, `isWanted` must return false for a while. */
  readonly declines?: (message: LinkMessage) => boolean;
  /** The queue may be auto-delete, so the link pauses by leaving messages unacked and never by a cancel. */
  readonly mustStayAttached?: boolean;
}

/** When a shovel is done, which is at the first of its limits, and how to delete its parameter. */
interface Completion {
  /** How many messages to move. */
  readonly after: number | 'queue-length' | undefined;
  /** How long to run, from when the link first consumes. */
  readonly seconds: number | undefined;
  readonly remove: () => void;
}

export interface LinkSpec extends LinkIdentity, Pick<LinkStatus, 'id' | 'vhost'> {
  /** What the spec was made from. The link restarts when any of these values changes. */
  readonly inputs: readonly unknown[];
  readonly source: LinkEnd;
  readonly destination: LinkEnd;
  readonly ackMode: AckMode;
  /** 0 is no limit. */
  readonly prefetch: number;
  /** The longest wait between tries. With 0 there is no second try. */
  readonly reconnectSeconds: number;
  /** The destination holds messages that it cannot route, so the link publishes without `mandatory`. */
  readonly holdsUnroutable?: boolean;
  readonly completion?: Completion | undefined;
  /** A bookmark that was saved under another source identity is ignored. */
  readonly sourceIdentity?: string;
  /** The queue that the link declares at its source, if that queue is to be removed when the link has gone. */
  readonly internalQueueAt?: ((uri: AmqpUri) => { readonly queue: string }) | undefined;
  /** These two are for an end that speaks AMQP 0-9-1. */
  openSource(connection: LinkConnection): Promise<ConsumeSpec>;
  prepareDestination?(client: AmqpClient): Promise<void>;
  /** For a source that speaks AMQP 1.0. */
  rewriterFor?(source: AmqpUri): ConsumeSpec['rewrite'];
}

export function idOf(...names: string[]): string {
  return createHash('sha256').update(JSON.stringify(names)).digest('hex').slice(0, 16);
}

/** Shortens a name that, with a two-byte suffix, would be too long for AMQP. The short name ends in a hash. */
export function fitName(name: string): string {
  const bytes = Buffer.from(name);
  return bytes.length <= 253 ? name : `${bytes.toString('utf8', 0, 230)} ${idOf(name)}`;
}
