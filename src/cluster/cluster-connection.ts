// Brings a node as far as a broker can be opened on it: connected, following the topology, with its own disk open.
import { randomBytes } from 'node:crypto';
import { FeatureLevel } from '../broker/cluster/feature-level.ts';
import { loadFormats } from '../message/formats.ts';
import type { StorageContext } from '../storage/context.ts';
import type { Volume } from '../storage/journal/journal.ts';
import { Storage } from '../storage/storage.ts';
import type { Clock } from '../support/clock.ts';
import { EjectedError, UsageError } from '../support/errors.ts';
import { JetStream } from './jetstream/jetstream.ts';
import { LeaseRecords, LEASES } from './jetstream/lease-records.ts';
import { SEGMENTS, SegmentStream } from './jetstream/segment-stream.ts';
import { probeServers } from './jetstream/server-probe.ts';
import { StreamJournal } from './jetstream/stream-journal.ts';
import { adoptClusterTime } from './joining/cluster-time.ts';
import { readIdentity, writeIdentity } from './joining/identity.ts';
import { checkNamesake } from './joining/namesake.ts';
import { MembershipDriver } from './membership-driver.ts';
import { ClusterRegistry } from './metadata/registry.ts';
import { SharedTopology } from './metadata/shared-topology.ts';
import { ClusterNode } from './node.ts';
import { RpcEndpoint } from './rpc/rpc-endpoint.ts';
import { heartbeatSubjectOf, type Transport } from './transport.ts';
import { Waiters } from './waiters.ts';

export interface ClusterSettings {
  readonly cluster: string;
  readonly node: string;
  /** The `lockIdOf` the data directory. */
  readonly lockId: string | undefined;
  /** Waits for as long as no server answers. */
  readonly connect: (waiters: Waiters) => Promise<Transport>;
}

const newId = (): string => randomBytes(8).toString('hex');

/** One run of a node's connection to its cluster. */
export class ClusterConnection {
  readonly #waiters: Waiters;
  #disconnect: (() => Promise<void>) | undefined;

  constructor(clock: Clock) {
    this.#waiters = new Waiters(clock);
  }

  /** Waits for as long as NATS is not ready. */
  async open(
    settings: ClusterSettings,
    volume: Volume,
    context: StorageContext,
  ): Promise<{ cluster: ClusterNode; storage: Storage }> {
    const { cluster, node: name, lockId, connect } = settings;
    const { logger, clock } = context;
    const [id, waiters] = [newId(), this.#waiters];
    const fail = (error: unknown): void => {
      if (!waiters.signal.aborted) context.onFailure(error);
    };
    // Forwarded messages are stored in the turn that they arrive, which leaves no time to load a format.
    await loadFormats();
    const identity = await readIdentity(volume, name);
    const transport = await connect(waiters);
    const driver = new MembershipDriver(
      { id, transport, clock, waiters, logger, fail },
      heartbeatSubjectOf(cluster),
    );
    const { detector, lease, revocations } = driver.membership;
    this.#disconnect = () => {
      driver.stop();
      return transport.close();
    };
    if (waiters.signal.aborted) await this.close();

    const probe = probeServers(transport, `${cluster}.probe.${id}`, waiters, logger);
    const natsWatch = await transport.watchServers(cluster, context.replicaSpace);
    const jetStream = new JetStream(transport, natsWatch, waiters, logger);
    const streamOf = (journal: string): string => `${cluster}_${registry.cluster!.clusterId}_${journal}`;
    const topologyStream = `${cluster}_topology`;
    // Making the stream anew for a node that has been in the cluster would hide the loss of all that NATS had.
    if (identity === undefined) await jetStream.create(topologyStream);
    const journal = await StreamJournal.share(jetStream, topologyStream);
    const topology = await SharedTopology.open({ id, context, fail, journal, detector, driver, waiters });
    const registry = new ClusterRegistry(topology.map);
    // The topology's own records take a new level at once, and all other records once the topology has stored it.
    journal.level = () => registry.level;
    jetStream.noteLevel(registry.level);
    registry.onLevel = (level) =>
      topology.whenDurable(() => {
        jetStream.noteLevel(level);
        logger.info({ featureLevel: level }, "the cluster's feature level has risen");
      });
    natsWatch.streams = () => {
      const journals = registry.cluster ? [LEASES, ...registry.assignments.keys()] : [];
      if (registry.level >= FeatureLevel.sealedSegments) journals.push(SEGMENTS);
      return new Map([
        ['topology', topologyStream],
        ...journals.map((each) => [each, streamOf(each)] as const),
      ]);
    };
    topology.audience = () => registry.runningIds;
    driver.onUpdate = () => topology.review();
    const base = {
      id,
      name,
      lockId,
      clock,
      logger,
      fail,
      waiters,
      jetStream,
      natsWatch,
      detector,
      topology,
      registry,
    };
    await checkNamesake(base);

    // Taking the topology lock proves that this node has read the topology to its end.
    const clusterId = await topology.edit(() => {
      if (registry.cluster === undefined && identity === undefined)
        registry.set({ kind: 'charter', clusterId: newId(), lastLogId: 0, shards: 0 });
      return registry.cluster?.clusterId;
    });
    await topology.map.commit.synced();
    if (clusterId === undefined || clusterId !== (identity?.clusterId ?? clusterId)) {
      throw new UsageError(
        `the data directory is that of a node of another cluster than the '${cluster}' on these NATS servers`,
      );
    }
    await adoptClusterTime(base, clock);
    context.archiveOwner = clusterId;
    const storage = await Storage.openUnder(
      topology.map,
      volume,
      context,
      identity !== undefined,
      topology.unsynced,
    );
    const directoryId = identity?.directoryId ?? newId();
    if (identity === undefined) await writeIdentity(volume, { clusterId, node: name, directoryId });
    const rpc = new RpcEndpoint(transport, clock, `${cluster}.pipe`, id, jetStream.recordBytes);
    driver.leaseRecords = new LeaseRecords(transport.streams, streamOf(LEASES));
    probe.stalledMs = () => lease.overdueMs;
    const segmentStream = new SegmentStream(jetStream, streamOf(SEGMENTS));
    const parts = {
      ...base,
      driver,
      lease,
      revocations,
      directoryId,
      rpc,
      storage,
      segmentStream,
      streamOf,
    };
    waiters.signal.addEventListener('abort', () => rpc.setRunning([]));
    return { cluster: new ClusterNode(parts), storage };
  }

  /** Disconnects, and fails everything that still waits for the cluster. */
  async close(): Promise<void> {
    const disconnect = this.#disconnect;
    this.#disconnect = undefined;
    if (!this.#waiters.signal.aborted) this.#waiters.end(new EjectedError('the node has left the cluster'));
    await disconnect?.();
  }
}
