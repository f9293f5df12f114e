export interface NodeAddresses {
  readonly host: string;
  /** The port of each protocol, and of `http`. */
  readonly [door: string]: string | number;
}

export interface NodeStatus {
  readonly name: string;
  readonly isRunning: boolean;
  /** A drained node is given no replicated journal that another node can take. */
  readonly isDrained: boolean;
  /** The highest feature level that the node read when it last ran. Absent on a standalone broker. */
  readonly featureLevel?: number;
  /** Where clients reach the node. Absent for this node, and for a node that is not ready for clients. */
  readonly addresses?: NodeAddresses;
}

export interface NodeList {
  /** This node's name. */
  readonly node: string;
  /** Sorted by name. Includes this node, and the nodes that are down. */
  readonly nodes: readonly NodeStatus[];
  /** The feature level that the cluster writes at. Absent on a standalone broker. */
  readonly featureLevel?: number;
  /** Whether other nodes read the topology, which must then hold transient queues and exchanges too. */
  readonly isShared: boolean;
  /** Spreads names over the running nodes. Every node gives the same answer. */
  chooseNode(name: string): string;
  /** Calls back when a node has come, gone or been drained, a journal has moved, or `blockedReason` may have changed. */
  onChange(listener: () => void): void;
}

/** The journals in which new logs may be. */
export interface JournalChoices {
  readonly queues: string[];
  readonly streams: string[];
  /** For classic queues, by the name of the node. */
  readonly homes: Record<string, string>;
}

/** What the server and operators do to the nodes of a cluster. */
export interface NodeControl {
  /** Tells the other nodes where clients reach this node. */
  advertise(addresses: NodeAddresses): void;
  /** Hands over every journal that another node can take. */
  leave(): Promise<void>;
  /** Resolves once the node's journals have moved. */
  setDrained(node: string, isDrained: boolean): Promise<void>;
  /** Deletes a node that is down, with its classic queues. */
  forget(node: string): Promise<void>;
  /** Resolves with the replicated journals, once those of the streams that have been deleted are gone. */
  replicatedJournals(): Promise<string[]>;
  /** For logs that come with their own ids: no log that is made from now on has an id up to `highestId`. Call this within an edit. */
  reserveLogIds(highestId: number): JournalChoices;
}
