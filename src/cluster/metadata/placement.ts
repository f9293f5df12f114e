import type { LogAddress } from '../../broker/cluster/journals.ts';
import type { Placement, PlacementRequest } from '../../broker/cluster/placement.ts';
import { logOf, type TopologyEntry } from '../../broker/topology/stored-topology.ts';
import type { LogStore } from '../../storage/log/log-store.ts';
import { ownJournalOf } from '../../storage/storage.ts';
import { RefusedError } from '../../support/errors.ts';
import { type ForwarderParts, JournalForwarder } from '../forwarding/journal-forwarder.ts';
import type { NodeParts } from '../parts.ts';
import { chooseByName } from './balance.ts';
import {
  DEDUPLICATION_LOG,
  HELD_JOURNAL,
  homeJournalOf,
  isLongLivedJournal,
  shardJournalOf,
} from './registry.ts';

/**
 * Longer than an election. Other nodes cannot edit the topology meanwhile, so after a failure creation is refused for
 * as long again.
 */
const CREATION_TIMEOUT_MS = 15_000;

type Parts = ForwarderParts & Pick<NodeParts, 'name'>;

/** Puts replicated logs in the shards or in journals of their own, and other logs on their home nodes' disks. */
export class ClusterPlacement implements Placement {
  readonly heldJournal = HELD_JOURNAL;
  readonly #parts: Parts;
  readonly #forwarders = new Map<string, JournalForwarder>();
  /** The long-lived journals that were made in the edits under way, and the names by which they are to be spread. */
  readonly #toSpread = new Map<string, string>();
  #restUntil = 0;

  constructor(parts: Parts) {
    this.#parts = parts;
    parts.topology.onLastEdit = () => this.#spread();
  }

  async open(entries: readonly TopologyEntry[]): Promise<void> {
    const { name, storage } = this.#parts;
    for (const { address, durability } of entries.flatMap((entry) => logOf(entry) ?? [])) {
      if (address.journal === homeJournalOf(name) && durability !== 'none')
        await storage.resumeLog(address.id, durability);
    }
    await storage.resumeLog(DEDUPLICATION_LOG, 'all');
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

  createLog({ isReplicated, staysHere }: PlacementRequest): LogAddress {
    const { id, name, registry } = this.#parts;
    const { logDirectory } = this.#parts.context();
    const all = isReplicated
      ? Array.from({ length: registry.cluster!.shards }, (_, index) => shardJournalOf(index))
      : (staysHere ? [name] : registry.eligible.map((member) => member.name)).map(homeJournalOf);
    const own = staysHere ? all.filter((journal) => registry.ownershipOf(journal)?.owner === id) : [];
    const [journal] = (own.length > 0 ? own : all).sort(
      (a, b) => logDirectory.countIn(a) - logDirectory.countIn(b),
    );
    return { journal, id: this.#nextLogId() };
  }

  async createLongLivedLog(): Promise<LogAddress> {
    const { id: owner, registry, waiters, journals, clock } = this.#parts;
    const refusal = new RefusedError('unavailable', 'JetStream cannot make a stream with three replicas now');
    if (clock.now() < this.#restUntil) throw refusal;
    const id = this.#nextLogId();
    const address = { journal: ownJournalOf(id), id };
    const deadline = clock.now() + CREATION_TIMEOUT_MS;
    const isOpen = (): boolean => journals.storeOf(address.journal) !== undefined;
    journals.creating.add(address.journal);
    registry.assign(address.journal, owner);
    await waiters.until(() => isOpen() || clock.now() > deadline);
    if (isOpen()) return address;
    this.dropLog(address);
    this.#restUntil = clock.now() + CREATION_TIMEOUT_MS;
    throw refusal;
  }

  placeLongLivedLog({ journal }: LogAddress, { name, staysHere }: PlacementRequest): void {
    const { registry, journals, name: node } = this.#parts;
    journals.creating.delete(journal);
    if (!staysHere || !registry.eligible.some((member) => member.name === node))
      this.#toSpread.set(journal, name);
  }

  dropLog({ journal, id }: LogAddress): void {
    const { journals, waiters } = this.#parts;
    const store = journals.storeOf(journal);
    store?.dropLog(store.log(id));
    if (!isLongLivedJournal(journal)) return;
    journals.creating.delete(journal);
    this.#toSpread.delete(journal);
    queueMicrotask(() => waiters.notify());
  }

  #nextLogId(): number {
    const { registry } = this.#parts;
    const lastLogId = registry.cluster!.lastLogId + 1;
    registry.set({ ...registry.cluster!, lastLogId });
    return lastLogId;
  }

  #spread(): void {
    const { registry } = this.#parts;
    for (const [journal, name] of this.#toSpread) {
      const owner = chooseByName(name, registry.eligible)?.run.owner;
      if (owner !== undefined && owner !== registry.ownershipOf(journal)?.owner)
        registry.assign(journal, owner);
    }
    this.#toSpread.clear();
  }
}
