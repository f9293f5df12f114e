import type { ListenerInfo } from '../listeners.ts';

/** Where clients reach a node. Write it with `advertisementOf`, and read it with `listenersIn`. */
export interface NodeAddresses {
  /** Absent from a node at feature level 1, which knows only `host` and one port under the name of each door. */
  readonly listeners?: readonly ListenerInfo[];
  readonly host: string;
  readonly [door: string]: unknown;
}

export function advertisementOf(usualHost: string, listeners: readonly ListenerInfo[]): NodeAddresses {
  const ports = Object.fromEntries(listeners.toReversed().map(({ door, port }) => [door, port]));
  // A node at feature level 1 uses the host mainly for Pulsar's lookups.
  const host = listeners.find(({ door }) => door === 'pulsar')?.host ?? usualHost;
  return { host, ...ports, listeners };
}

/** A node at feature level 1 does not say whether it has TLS, and is taken to be like the asking node's `own` listeners. */
export function listenersIn(
  { listeners, host, ...ports }: NodeAddresses,
  own: readonly ListenerInfo[],
): readonly ListenerInfo[] {
  const isSecure = (door: string): boolean => own.find((each) => each.door === door)?.isSecure === true;
  return (
    listeners ??
    Object.entries(ports).map(([door, port]) => ({
      door,
      isSecure: isSecure(door),
      host,
      port: Number(port),
    }))
  );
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
