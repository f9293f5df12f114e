import { FeatureLevel, OWN_FEATURE_LEVEL } from '../../broker/cluster/feature-level.ts';
import { Queue } from '../../broker/queues/queue.ts';
import type { LogDirectory } from '../../broker/topology/log-directory.ts';
import { AUDIT_JOURNAL } from '../../storage/storage.ts';
import { counted } from '../../support/counted.ts';
import { EjectedError, RefusedError, UsageError } from '../../support/errors.ts';
import { LEASES } from '../jetstream/lease-records.ts';
import { findSkews } from '../joining/cluster-time.ts';
import { namesakeWithLease, outwaitNamesake } from '../joining/namesake.ts';
import type { Expulsions } from '../membership/expulsions.ts';
import { LISTEN_MS } from '../membership/timing.ts';
import type { NodeParts } from '../parts.ts';
import { evenOut } from './balance.ts';
import {
  HELD_JOURNAL,
  homeJournalOf,
  JOURNAL_KINDS,
  type ClusterMember,
  levelOf,
  shardJournals,
} from './registry.ts';

/**
 * Six shards divide evenly among one, two or three nodes. More would cost writes: a fanned-out message is written to
 * each shard.
 */
const FEWEST_SHARDS = 6;
const SHARDS_PER_NODE = 2;
const MOST_NODES = 64;

type Parts = Pick<
  NodeParts,
  | 'id'
  | 'name'
  | 'directoryId'
  | 'lockId'
  | 'registry'
  | 'topology'
  | 'detector'
  | 'lease'
  | 'revocations'
  | 'jetStream'
  | 'segmentStream'
  | 'streamOf'
  | 'waiters'
  | 'clock'
  | 'logger'
>;

type QueueHost = { removeQueue(queue: Queue): void };

/** The topology edits by which nodes come and go. Each edit ends with the journals spread evenly again. */
export class MemberEdits {
  readonly #parts: Parts;
  readonly #logDirectory: LogDirectory<QueueHost>;
  readonly #unmovable: ReadonlySet<string>;

  /** `unmovable` has the journals that must stay with their owners for now. */
  constructor(parts: Parts, logDirectory: LogDirectory<QueueHost>, unmovable: ReadonlySet<string>) {
    this.#parts = parts;
    this.#logDirectory = logDirectory;
    this.#unmovable = unmovable;
  }

  async join(): Promise<void> {
    const { id, name, directoryId, lockId, registry, topology, jetStream, streamOf, lease, waiters } =
      this.#parts;
    const nodes = new Set([name, ...registry.members.keys()]).size;
    const shards = Math.max(FEWEST_SHARDS, SHARDS_PER_NODE * Math.min(nodes, MOST_NODES));
    const wanted = [HELD_JOURNAL, AUDIT_JOURNAL, ...shardJournals(shards)];
    const missing = (): string[] => wanted.filter((journal) => !registry.assignments.has(journal));
    await Promise.all([
      ...missing().map((journal) => jetStream.create(streamOf(journal))),
      // Made before the level can rise, and never afterwards, when that would hide the stream's loss.
      registry.level < FeatureLevel.sealedSegments && this.#parts.segmentStream.create(),
    ]);
    await outwaitNamesake(this.#parts);
    // A member without a lease would be given journals that it could deliver nothing from.
    await waiters.until(() => lease.isRenewed);
    await jetStream.inspect(streamOf(LEASES), { keepsLatestOnly: true });
    await topology.edit(() => {
      const known = registry.members.get(name);
      this.#checkMayJoin(known);
      if (findSkews(this.#parts).length > 0)
        throw new EjectedError('a node with another time has joined meanwhile');
      this.#deleteQueuesOn(name, (queue) => !queue.isStored);
      const run = { owner: id, epoch: 1 };
      const isDrained = known?.isDrained ?? false;
      registry.set({ kind: 'member', name, directoryId, lockId, level: OWN_FEATURE_LEVEL, run, isDrained });
      registry.set({ ...registry.cluster!, shards: Math.max(shards, registry.cluster!.shards) });
      for (const journal of missing()) registry.assign(journal, id);
      this.#raiseLevel();
      this.#balance();
    });
  }

  /** Close this node's journals first. */
  async leave(): Promise<void> {
    const { name, registry, topology } = this.#parts;
    await topology.edit(() => this.#takeDown([registry.members.get(name)!]));
    await topology.map.commit.synced();
  }

  /** Carries out an `expel` action. */
  expel(expulsions: Expulsions): void {
    const { registry, topology, waiters, clock, logger } = this.#parts;
    const began = clock.now();
    topology.editSoon(async () => {
      if (expulsions.isFirstToAccuse) {
        // This node may be the one that is cut off. A write proves that it is not; after a slow write it listens again
        // before judging.
        registry.set(registry.cluster!);
        await topology.map.commit.synced();
        if (clock.now() - began > LISTEN_MS) await waiters.pause(LISTEN_MS);
      }
      const { toMark, toTakeDown } = expulsions.decide();
      const [marked, gone] = [toMark, toTakeDown].map((ids) =>
        registry.running.filter(({ run }) => ids.includes(run.owner)),
      );
      for (const member of marked) registry.set({ ...member, isExpelled: true });
      for (const { name } of gone) logger.warn({ node: name }, 'giving up a node that has gone silent');
      if (gone.length > 0) this.#takeDown(gone);
    });
  }

  /** Call this within an edit, for nodes that can confirm and deliver nothing more. */
  #takeDown(members: readonly ClusterMember[]): void {
    for (const member of members) {
      this.#deleteQueuesOn(member.name, (queue) => !queue.isStored);
      this.#parts.registry.set({ ...member, run: undefined, isExpelled: undefined });
    }
    this.#balance();
  }

  setDrained(name: string, isDrained: boolean): Promise<void> {
    const { registry, topology } = this.#parts;
    return topology.edit(() => {
      const member = this.#memberNamed(name);
      if (isDrained && !registry.running.some((other) => other.name !== name && !other.isDrained))
        throw new RefusedError('precondition-failed', `no other node could take the queues of '${name}'`);
      registry.set({ ...member, isDrained });
      this.#balance();
    });
  }

  forget(name: string): Promise<void> {
    const { registry, topology } = this.#parts;
    return topology.edit(() => {
      const member = this.#memberNamed(name);
      if (member.run !== undefined)
        throw new RefusedError('in-use', `node '${name}' is running: stop it first`);
      this.#deleteQueuesOn(name, () => true);
      registry.delete(member);
      this.#raiseLevel();
    });
  }

  /**
   * Nodes that are down count too. No node of a lower level can join meanwhile: joining takes the topology lock, for
   * which a node must read the record of this edit, and that record already has the new level.
   */
  #raiseLevel(): void {
    const { registry } = this.#parts;
    const level = Math.min(OWN_FEATURE_LEVEL, ...Array.from(registry.members.values(), levelOf));
    if (level > registry.level) registry.set({ ...registry.cluster!, level });
  }

  #memberNamed(name: string): ClusterMember {
    const member = this.#parts.registry.members.get(name);
    if (member === undefined) throw new RefusedError('not-found', `the cluster has no node '${name}'`);
    return member;
  }

  #checkMayJoin(known: ClusterMember | undefined): void {
    const { name, directoryId, registry } = this.#parts;
    if (known === undefined && registry.members.size >= MOST_NODES)
      throw new UsageError(`the cluster has reached its limit of ${MOST_NODES} nodes`);
    if (namesakeWithLease(this.#parts) !== undefined)
      throw new EjectedError('another run of this node has joined meanwhile');
    const stored = this.#queuesOn(name).filter(({ queue }) => queue.isStored).length;
    if (known !== undefined && known.directoryId !== directoryId && stored > 0) {
      throw new UsageError(
        `node '${name}' keeps ${counted(stored, 'classic queue')} in a data directory that is not this one. Start it with that, ` +
          `or give up what it kept with 'keyway forget_cluster_node ${name}'`,
      );
    }
  }

  #queuesOn(node: string): { queue: Queue; vhost: QueueHost }[] {
    return this.#logDirectory
      .of(homeJournalOf(node))
      .flatMap(({ vhost, inbox }) => (inbox instanceof Queue ? { queue: inbox, vhost } : []));
  }

  #deleteQueuesOn(node: string, isChosen: (queue: Queue) => boolean): void {
    for (const { queue, vhost } of this.#queuesOn(node)) if (isChosen(queue)) vhost.removeQueue(queue);
  }

  /** Evens out each kind of journal separately: a shard may hold thousands of logs, and a dedicated journal has one. */
  #balance(): void {
    const { registry } = this.#parts;
    const nodes = registry.eligible.map(({ run }) => run.owner);
    for (const kind of JOURNAL_KINDS) {
      const owners = registry
        .assignmentsOf(kind)
        .filter(({ journal }) => !this.#unmovable.has(journal))
        .map(({ journal, owner }) => [journal, owner] as const);
      for (const [journal, owner] of evenOut(new Map(owners), nodes)) registry.assign(journal, owner);
    }
  }
}
