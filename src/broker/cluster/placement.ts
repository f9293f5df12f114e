import type { LogStore } from '../../storage/log/log-store.ts';
import type { Queue, QueueParts } from '../queues/queue.ts';
import type { TopologyEntry } from '../topology/stored-topology.ts';
import type { Journals, LogAddress, RemoteLogs } from './journals.ts';

/** Where a new log should be. */
export interface PlacementRequest {
  readonly name: string;
  /** A `queue` or a `stream` must outlive the loss of any one machine. A stream's messages are kept by age or size. */
  readonly kind: 'unreplicated' | 'queue' | 'stream';
  /** The log is wanted on this node, rather than wherever evens out the load. */
  readonly staysHere: boolean;
}

export interface RemoteJournal extends RemoteLogs {
  /** A queue that passes each request to the journal's owner. */
  queueFor(parts: Omit<QueueParts, 'handle'>): Queue;
}

/** Tells the other nodes of this node's exclusive queues, so that declaring such a queue takes no edit. */
export interface QueueAnnouncer {
  /** For a new exclusive queue. Undefined if the queue must be declared within an edit after all. */
  newAddress(): LogAddress | undefined;
  /**
   * Resolves with whether every node has taken the queue. If not, remove the queue and await `beforeRetry`. `key` is that
   * of the queue's name in the topology.
   */
  claim(vhost: string, queue: Queue, key: string): Promise<boolean>;
  beforeRetry(): Promise<void>;
  /** Does nothing for a queue that this node has not claimed. */
  withdraw(queue: Queue): void;
}

/** Chooses the journal for each log. Only the logs of unrecorded queues are made and dropped outside an edit. */
export interface Placement extends Journals {
  /** The name by which logs' addresses know the shared journal on this node's own disk. */
  readonly homeJournal: string;
  /** Absent on a standalone broker. */
  readonly announcer?: QueueAnnouncer;
  /** Opens this node's own journals, and drops from them the logs that no entry names. */
  open(entries: readonly TopologyEntry[]): Promise<void>;
  journal(name: string): LogStore | RemoteJournal;
  /**
   * What to wait for before asking again, or `undefined` if the logs of so many durable streams can be made in this turn.
   * Only a cluster at feature level 1 has anything to prepare.
   */
  prepareStreams(count: number): Promise<void> | undefined;
  createLog(request: PlacementRequest): LogAddress;
  /** Remove whatever names the log from the topology first, or in the same turn. */
  dropLog(address: LogAddress): void;
}
