// What a node knows of the NATS servers that hold its cluster's replicated journals.

/** How many servers hold each journal. */
export const REPLICAS = 3;

export interface ReplicaServer {
  readonly name: string;
  readonly isRunning: boolean;
  /** Why a running server cannot be trusted with a write, worded to follow its name. */
  readonly fault?: string;
  /** The remaining fields are absent while the server's monitoring port does not answer. */
  readonly version?: string;
  /** Whether the server has caught up on all its streams. */
  readonly isCurrent?: boolean;
  readonly usedBytes?: number;
  readonly limitBytes?: number;
}

/** The servers that hold one journal. */
export interface ReplicaSet {
  readonly members: readonly string[];
  /** The members that can acknowledge a write now. */
  readonly online: readonly string[];
}

/** The room under one of NATS's limits, in bytes of one replica. */
export interface ReplicaSpace {
  /** The server whose `max_file_store` is the limit. Absent when the limit is the account's. */
  readonly server?: string;
  readonly freeBytes: number;
  /** Publishers are blocked when fewer bytes are free, so that acks and compaction can still be written. */
  readonly reserveBytes: number;
  readonly limitBytes: number;
}

export interface Replication {
  readonly servers: readonly ReplicaServer[];
  /** By the journal's name. A journal that has only just been made is absent. */
  readonly journals: ReadonlyMap<string, ReplicaSet>;
  /** The room under whichever limit is nearest. */
  readonly space: ReplicaSpace | undefined;
  /** Whether NATS cannot take the writes that every node depends on, such as the topology's. */
  readonly isHalted: boolean;
  /** Why publishers must wait for NATS, worded to follow "the node is". */
  readonly blockedReason: string | undefined;
}

/** How many more replicas a journal can lose and still be written. Negative if the journal has no majority. */
export function spareReplicas({ members, online }: ReplicaSet): number {
  return online.length - (Math.floor(members.length / 2) + 1);
}

export function countJournals(
  replication: Replication | undefined,
  isCounted: (replicas: ReplicaSet) => boolean,
): number {
  return [...(replication?.journals.values() ?? [])].filter(isCounted).length;
}

export const lacksMajority = (replicas: ReplicaSet): boolean => spareReplicas(replicas) < 0;

/** A journal has too few members when a server has been removed and there is no other to take its place. */
export const lacksReplica = ({ members, online }: ReplicaSet): boolean =>
  online.length < Math.max(REPLICAS, members.length);

export const isLow = ({ freeBytes, reserveBytes }: ReplicaSpace): boolean => freeBytes < reserveBytes;
