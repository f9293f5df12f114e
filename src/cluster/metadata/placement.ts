import { FeatureLevel } from '../../broker/cluster/feature-level.ts';
import type { LogAddress } from '../../broker/cluster/journals.ts';
import type { JournalChoices } from '../../broker/cluster/nodes.ts';
import type { Placement, PlacementRequest } from '../../broker/cluster/placement.ts';
import { logOf, type TopologyEntry } from '../../broker/topology/stored-topology.ts';
import type { LogStore } from '../../storage/log/log-store.ts';
import { OWN_LOG } from '../../storage/log/log.ts';
import { type ForwarderParts, JournalForwarder } from '../forwarding/journal-forwarder.ts';
import type { NodeParts } from '../parts.ts';
import type { AnnouncedQueues } from './announced-queues.ts';
import { chooseByName } from './balance.ts';
import { DedicatedJournals } from './dedicated-journals.ts';
import { HELD_JOURNAL, homeJournalOf, kindOfJournal } from './registry.ts';

type Parts = ForwarderParts & Pick<NodeParts, 'name'> & { readonly announcer: AnnouncedQueues };

/**
 * Puts replicated logs in the shards, and other logs on their home nodes' disks. Streams have shards of their own, so
 * that neither their bulk nor the sealing of it delays the queues.
 */
export class ClusterPlacement implements Placement {
  readonly heldJournal = HELD_JOURNAL;
  readonly homeJournal: string;
  readonly announcer: AnnouncedQueues;
  readonly #parts: Parts;
  readonly #forwarders = new Map<string, JournalForwarder>();
  readonly #dedicated: DedicatedJournals;

  constructor(parts: Parts) {
    this.homeJournal = homeJournalOf(parts.name);
    this.announcer = parts.announcer;
    this.#parts = parts;
    this.#dedicated = new DedicatedJournals(parts);
    parts.topology.onLastEdit = () => this.#dedicated.settle();
  }

  async open(entries: readonly TopologyEntry[]): Promise<void> {
    const { name, storage } = this.#parts;
    for (const { address, durability } of entries.flatMap((entry) => logOf(entry) ?? [])) {
      if (address.journal === homeJournalOf(name) && durability !== 'none')
        await storage.resumeLog(address.id, durability);
    }
    await storage.resumeLog(OWN_LOG, 'all');
    await storage.begin();
  }

  journal(name: string): LogStore | JournalForwarder {
    return this.#parts.journals.storeOf(name) ?? this.forwarder(name);
  }

  forwarder(journal: string): JournalForwarder {
    if (!this.#forwarders.has(journal))
      this.#forwarders.set(journal, new JournalForwarder(journal, this.#parts));
    return this.#forwarders.get(journal)!;
  }

  /** Call this when a journal has been opened here, closed here or deleted. */
  review(journal: string): void {
    if (this.#parts.registry.ownershipOf(journal) === undefined) this.#forwarders.delete(journal);
    else this.#forwarders.get(journal)?.arrive();
  }

  consumersHaveFollowed(journal: string): Promise<void> | undefined {
    return this.#forwarders.get(journal)?.consumersHaveFollowed();
  }

  /** Resolves when all that has been forwarded so far has been answered. */
  flushed(): Promise<unknown> {
    return Promise.all(Array.from(this.#forwarders.values(), (forwarder) => forwarder.synced()));
  }

  prepareStreams(count: number): Promise<void> | undefined {
    return this.#hasStreamShards || this.#dedicated.spareCount >= count
      ? undefined
      : this.#dedicated.addSpare();
  }

  createLog(request: PlacementRequest): LogAddress {
    const { id, name, registry } = this.#parts;
    const { kind, staysHere } = request;
    if (kind === 'unreplicated')
      return this.#createIn(
        (staysHere ? [name] : registry.eligible.map((member) => member.name)).map(homeJournalOf),
      );
    if (kind === 'queue') return this.#createIn(this.#shards('queue-shard', staysHere ? id : undefined));
    const owner = this.#ownerForStream(request);
    return this.#hasStreamShards
      ? this.#createIn(this.#shards('stream-shard', owner))
      : this.#dedicated.takeSpare(owner);
  }

  reserveLogIds(highestId: number): JournalChoices {
    const { registry } = this.#parts;
    const lastLogId = Math.max(registry.cluster!.lastLogId, highestId);
    registry.set({ ...registry.cluster!, lastLogId, lastRestoredLogId: lastLogId });
    return {
      queues: this.#shards('queue-shard', undefined),
      streams: this.#shards('stream-shard', undefined),
      homes: Object.fromEntries(registry.eligible.map(({ name }) => [name, homeJournalOf(name)])),
    };
  }

  dropLog({ journal, id }: LogAddress): void {
    const store = this.#parts.journals.storeOf(journal);
    store?.dropLog(store.log(id));
    if (kindOfJournal(journal) === 'dedicated') this.#dedicated.release(journal);
  }

  get #hasStreamShards(): boolean {
    return this.#parts.registry.level >= FeatureLevel.sealedSegments;
  }

  /** By name, so that a topic's partitions are on the nodes in turn, however many streams each node has. */
  #ownerForStream({ name, staysHere }: PlacementRequest): string {
    const { id, registry } = this.#parts;
    const owners = registry.eligible.map(({ run }) => run.owner);
    return staysHere && owners.includes(id) ? id : (chooseByName(name, owners) ?? id);
  }

  /** The shards that `owner` has or, if it has none, all of them. */
  #shards(kind: 'queue-shard' | 'stream-shard', owner: string | undefined): string[] {
    const all = this.#parts.registry.assignmentsOf(kind);
    const own = all.filter((assignment) => assignment.owner === owner);
    return (own.length > 0 ? own : all).map(({ journal }) => journal);
  }

  /** In whichever of the journals has the fewest logs. */
  #createIn(journals: string[]): LogAddress {
    const { logDirectory } = this.#parts.context();
    const [journal] = journals.sort((a, b) => logDirectory.countIn(a) - logDirectory.countIn(b));
    return { journal, id: this.#parts.registry.takeLogIds() };
  }
}
