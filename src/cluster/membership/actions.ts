// What goes into the membership's state machine, and what comes out.
import type { NodeAddresses } from '../../broker/cluster/nodes.ts';

export interface Clocks {
  /** Never goes back, and counts the time for which the machine was suspended. */
  leaseTime(): number;
  /** Never runs ahead of real time, whatever is done to the machine's clock. */
  elapsedTime(): number;
  wallTime(): number;
  brokerTime(): number;
}

/** A run that the topology lists. */
export interface Member {
  readonly id: string;
  /** The run is to be given up as soon as its lease has lapsed. */
  readonly isExpelled: boolean;
}

/** What a node tells the other nodes, at each tick and at each change. The field names are part of the wire format. */
export interface NodeState {
  /** The sequence number of the last record of the topology that the node has applied. */
  applied: number;
  /** The sequence number of the last renewal of the node's lease in JetStream. */
  renewal?: number;
  /** The node is waiting for the topology lock. */
  wantsPen: boolean;
  alarm: string | undefined;
  addresses: NodeAddresses | undefined;
  /** The node is about to begin a long turn, in which it sends no heartbeat. */
  isBusy: boolean;
  hasStopped: boolean;
}

export interface Heartbeat extends NodeState {
  readonly id: string;
  /** By the sender's `leaseTime`. */
  readonly sentAt: number;
  /** The sender's machine time and broker time. Earlier releases leave them out. */
  readonly wallTime?: number;
  readonly brokerTime?: number;
  /** For each node that the sender hears, the `sentAt` of that node's latest heartbeat. */
  readonly echoes: Partial<Record<string, number>>;
}

export type LeaseState = 'renewed' | 'revoked';

export interface LeaseRecord {
  readonly sequence: number;
  readonly state: LeaseState;
}

/** `after` is the sequence number of the run's last record, or 0. A write is refused if the run has a later record. */
export type LeaseRequest =
  | { readonly kind: 'read-lease'; readonly run: string }
  | {
      readonly kind: 'write-lease';
      readonly run: string;
      readonly state: LeaseState;
      readonly after: number;
    };

/** Each request gets one answer. A write that `failed` may have been stored. */
export type LeaseAnswer =
  | { readonly kind: 'read'; readonly run: string; readonly record: LeaseRecord | undefined }
  | { readonly kind: 'written'; readonly run: string; readonly sequence: number }
  | { readonly kind: 'failed'; readonly run: string; readonly cause: string };

export type Action =
  | LeaseRequest
  | { readonly kind: 'delete-lease'; readonly run: string }
  /** Publish the detector's `heartbeat()`. */
  | { readonly kind: 'send-heartbeat' }
  | { readonly kind: 'change-server' }
  /** Take the topology lock, and carry out `Expulsions.decide`. */
  | { readonly kind: 'expel' }
  /** End this run. */
  | { readonly kind: 'leave'; readonly cause: string }
  | { readonly kind: 'warn'; readonly text: string; readonly cause: string };

export type Act = (action: Action) => void;
