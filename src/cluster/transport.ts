// All that a node asks of the world outside its own disk. NATS supplies it, and so does the simulation's model of NATS.
import type { Replication } from '../broker/cluster/replication.ts';
import type { DiskSpace } from '../storage/disk-space.ts';

export const heartbeatSubjectOf = (cluster: string): string => `${cluster}.pulse`;

/** Messages between nodes, which may be lost or late. */
export interface Transport {
  /** The server in use, or '' while there is none, and all the servers in the order in which they were given. */
  readonly server: string;
  readonly servers: readonly string[];
  readonly maxPayloadBytes: number;
  readonly streams: StreamApi;
  publish(subject: string, bytes: Buffer): void;
  /** `subject` may end with `*`. */
  subscribe(subject: string, onMessage: (bytes: Buffer, subject: string) => void): void;
  /** Resolves when the server has answered a ping, or has been lost. */
  flush(): Promise<void>;
  /** Publishes over a connection of its own to `server`. Rejects if that server does not take the message. */
  publishThrough(server: string, subject: string, bytes: Buffer): Promise<void>;
  /** Moves to the next server. */
  changeServer(): void;
  /** Waits for as long as some server cannot be checked. Keeps `space` up to date with the room in NATS. */
  watchServers(cluster: string, space: DiskSpace): Promise<ServerWatch>;
  close(): Promise<void>;
}

export interface WriteGuard {
  /**
   * Resolves when the servers can be trusted with a record of this size. `idleStream` is the record's stream, if that
   * has no other append in flight, and so may change its leader meanwhile.
   */
  beforeAppend(bytes: number, idleStream?: string): Promise<void>;
  /** Resolves when the acknowledgement that has just come can be trusted. */
  afterAppend(): Promise<void>;
}

export interface ServerWatch extends WriteGuard {
  readonly replication: Replication;
  /** The name in JetStream of each replicated journal. */
  streams: () => ReadonlyMap<string, string>;
  /** Called when `replication` has been worked out anew. */
  onAssessed: () => void;
}

/** A sequence number, or a subject for the last record on that subject. */
export type RecordPlace = number | string;

export interface StoredRecord {
  readonly sequence: number;
  readonly bytes: Buffer;
}

export interface StreamInfo {
  readonly firstSequence: number;
  readonly lastSequence: number;
  /** Why the stream's settings could lose records, apart from `keepsLatestOnly`. */
  readonly fault: string | undefined;
  /** Whether a record replaces earlier records of its subject. */
  readonly keepsLatestOnly: boolean;
  /** The name of the server in use, if that server follows the stream's leader and every replica is in step. */
  readonly nearFollower?: string | undefined;
}

export interface AppendOptions {
  /** The append is refused unless the stream's last record, or the subject's, has this sequence number. */
  readonly expect?: { readonly lastSequence: number } | { readonly lastSubjectSequence: number };
  readonly timeoutMs: number;
}

/** JetStream's requests. Each method makes one attempt, and any error but a `StreamRefusal` leaves the outcome unknown. */
export interface StreamApi {
  add(stream: string, subject: string, keepsLatestOnly: boolean): Promise<void>;
  /** A leader that has been deposed may answer `info`, `subjects` and `askLeader` from an earlier state. */
  info(stream: string): Promise<StreamInfo>;
  subjects(stream: string, filter: string): Promise<string[]>;
  askLeader(stream: string, place: RecordPlace): Promise<StoredRecord | undefined>;
  /** Resolves with the record's sequence number, once a majority of the replicas have synced the record. */
  append(subject: string, bytes: Buffer, options: AppendOptions): Promise<number>;
  purge(stream: string, which: { readonly before: number } | { readonly filter: string }): Promise<void>;
  delete(stream: string): Promise<void>;
  /** The server named `successor` is asked to lead next, or else any other replica. */
  stepDown(stream: string, successor?: string): Promise<void>;
  /** Each reader has its own budget of bytes in flight. */
  newReader(recordBytes: number): RecordReader;
}

export interface RecordReader {
  /** Up to `count` records from `first` on, from any replica. A replica that is behind or silent gives fewer, or none. */
  read(stream: string, first: RecordPlace, count: number): Promise<Buffer[]>;
}

/** An answer of JetStream that has a meaning of its own. */
export class StreamRefusal extends Error {
  readonly reason: 'no-stream' | 'wrong-last' | 'not-clustered';

  constructor(reason: StreamRefusal['reason'], message: string) {
    super(message);
    this.reason = reason;
  }
}

export function isRefusal(error: unknown, reason: StreamRefusal['reason']): boolean {
  return error instanceof StreamRefusal && error.reason === reason;
}
