// What the API, the metrics and the doctor know of shovels and federation links, which run above the broker.

/** A `blocked` link is connected, but its destination refuses or holds back messages. */
type LinkState = 'starting' | 'running' | 'blocked' | 'terminated';

/** The queue or exchange at one end of a link. */
export interface LinkAddress {
  /** Only an end that speaks AMQP 1.0 has this, in place of the others. */
  readonly address?: string | undefined;
  readonly queue?: string | undefined;
  readonly exchange?: string | undefined;
  readonly key?: string | undefined;
}

export interface LinkStatus {
  /** The same on every node, and after a restart. */
  readonly id: string;
  readonly vhost: string;
  readonly kind: 'shovel' | 'federation';
  /** The shovel's name, or the upstream's. */
  readonly name: string;
  /** The user whose rights the link's local ends have. */
  readonly user: string | undefined;
  /** `uri` is the URI in use, without its secrets. */
  readonly source: LinkAddress & { readonly uri: string };
  readonly destination: LinkAddress & { readonly uri: string };
  readonly state: LinkState;
  /** When the link entered `state`. */
  readonly since: number;
  /** Why the link is blocked or terminated. */
  readonly reason: string | undefined;
  /** Kept after the link has recovered. */
  readonly lastError: { readonly text: string; readonly time: number } | undefined;
  /** Messages that the destination has confirmed since the link started on this node. `rate` counts the last second's. */
  readonly forwarded: number;
  readonly rate: number;
  /** Messages taken from the source and not yet confirmed by the destination. */
  readonly pending: number;
  /** `pending` plus the messages that wait at the source, if their number is known. */
  readonly backlog: number | undefined;
  /** The link takes nothing until its destination has a consumer. */
  readonly isPaused: boolean;
}

export interface LinkDirectory {
  list(): Promise<LinkStatus[]>;
  /** Makes the link reconnect at once. */
  restart(id: string): Promise<void>;
}

export const NO_LINKS: LinkDirectory = { list: async () => [], restart: async () => {} };
