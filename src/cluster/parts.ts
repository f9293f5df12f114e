import type { Storage } from '../storage/storage.ts';
import type { Clock } from '../support/clock.ts';
import type { Logger } from '../support/logger.ts';
import type { JetStream } from './jetstream/jetstream.ts';
import type { SegmentStream } from './jetstream/segment-stream.ts';
import type { MembershipDriver } from './membership-driver.ts';
import type { FailureDetector } from './membership/failure-detector.ts';
import type { Lease } from './membership/lease.ts';
import type { Revocations } from './membership/revocations.ts';
import type { ClusterRegistry } from './metadata/registry.ts';
import type { SharedTopology } from './metadata/shared-topology.ts';
import type { RpcEndpoint } from './rpc/rpc-endpoint.ts';
import type { ServerWatch } from './transport.ts';
import type { Waiters } from './waiters.ts';

/** What a node is built on for one run, from one joining to the next. Each user picks the parts that it needs. */
export interface NodeParts {
  readonly name: string;
  /** The run's id. */
  readonly id: string;
  readonly directoryId: string;
  readonly lockId: string | undefined;
  readonly clock: Clock;
  readonly logger: Logger;
  /** Ends the run. Failures that follow its end are ignored. */
  readonly fail: (error: unknown) => void;
  readonly waiters: Waiters;
  readonly jetStream: JetStream;
  readonly segmentStream: SegmentStream;
  readonly natsWatch: ServerWatch;
  readonly driver: MembershipDriver;
  /** These three are parts of the driver's `membership`. */
  readonly detector: FailureDetector;
  readonly lease: Lease;
  readonly revocations: Revocations;
  readonly rpc: RpcEndpoint;
  readonly topology: SharedTopology;
  readonly registry: ClusterRegistry;
  readonly storage: Storage;
  /** The name in JetStream of a replicated journal. */
  readonly streamOf: (journal: string) => string;
}
