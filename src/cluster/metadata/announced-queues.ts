import type { QueueDefinition } from '../../broker/arguments/queue-arguments.ts';
import { FeatureLevel } from '../../broker/cluster/feature-level.ts';
import type { LogAddress } from '../../broker/cluster/journals.ts';
import type { QueueAnnouncer } from '../../broker/cluster/placement.ts';
import type { Queue } from '../../broker/queues/queue.ts';
import type { LogDirectory } from '../../broker/topology/log-directory.ts';
import type { VirtualHost } from '../../broker/virtual-host.ts';
import { decodeTable, encodeTable } from '../../message/field-table.ts';
import type { NodeParts } from '../parts.ts';
import { LogIdBlock } from './log-id-block.ts';
import { homeJournalOf } from './registry.ts';

const RETRY_WITHIN_MS = 50;

type Parts = Pick<
  NodeParts,
  'id' | 'name' | 'registry' | 'topology' | 'detector' | 'rpc' | 'waiters' | 'fail'
>;
type QueueHost = Pick<VirtualHost, 'queues' | 'hasRoomForQueue' | 'restoreQueue' | 'removeQueue'>;

interface Hosts {
  readonly vhosts: ReadonlyMap<string, QueueHost>;
  readonly logDirectory: LogDirectory<QueueHost>;
}

interface Entry {
  readonly vhost: string;
  readonly address: LogAddress;
  readonly definition: Omit<QueueDefinition, 'arguments'> & { readonly arguments: Buffer };
}

/** A run's announcements reach each other node in order. */
interface Announcement {
  readonly run: string;
  readonly added?: readonly Entry[];
  /** For a new queue, its name's key in the topology. A node that joins is told of queues that the others have already. */
  readonly claimedKey?: string;
  readonly removed?: LogAddress;
}

/**
 * The exclusive queues that are not in the topology. Each node tells the others of its own, which takes neither the
 * topology lock nor a write to JetStream. A name is a node's once every running node has taken the queue, so the holder
 * of the lock has too, and gives the name to no other queue.
 */
export class AnnouncedQueues implements QueueAnnouncer {
  readonly #parts: Parts;
  readonly #hosts: () => Hosts;
  readonly #logIds: LogIdBlock;
  readonly #own = new Map<number, Entry>();
  /** The other runs that have announced a queue, each with the journal of its node. */
  readonly #journals = new Map<string, string>();
  readonly #withdrawals = new Set<Promise<unknown>>();

  constructor(parts: Parts, hosts: () => Hosts) {
    this.#parts = parts;
    this.#hosts = hosts;
    this.#logIds = new LogIdBlock(parts);
  }

  /** Call this as soon as the node is in the topology. Resolves when it knows the other nodes' queues. */
  async join(): Promise<void> {
    const { id, rpc } = this.#parts;
    rpc.answer('announce', (announcement: Announcement) => this.#take(announcement));
    rpc.answer(
      'announce-all',
      (to: string) => rpc.call(to, 'announce', { run: id, added: [...this.#own.values()] }).ended,
    );
    this.#logIds.refill();
    if (this.#isInUse) await rpc.askAll('announce-all', id);
  }

  newAddress(): LogAddress | undefined {
    const id = this.#isInUse ? this.#logIds.take() : undefined;
    return id === undefined ? undefined : { journal: homeJournalOf(this.#parts.name), id };
  }

  /**
   * A queue of the same name in the topology, even a queue that has been deleted since, evicts this queue from each node
   * that follows its record later. So the claim goes only to nodes that have followed as far as this node, and ends
   * only when this node has followed as far as they had. An eviction anywhere is then an eviction here too.
   */
  async claim(vhost: string, { address, definition }: Queue, key: string): Promise<boolean> {
    const { registry, topology, detector, waiters } = this.#parts;
    const entry = {
      vhost,
      address,
      definition: { ...definition, arguments: encodeTable(definition.arguments) },
    };
    const asked = registry.runningIds;
    this.#own.set(address.id, entry);
    await topology.syncedFor(key);
    if (!this.#own.has(address.id)) return false;
    const answers = [...(await this.#announce({ added: [entry], claimedKey: key })).values()];
    if (!answers.every((answer) => answer !== false)) return false;
    await waiters.until(() => detector.applied >= Math.max(0, ...answers));
    // A node that joined meanwhile may have been told of a rival's claim first.
    return registry.runningIds.every((id) => asked.includes(id));
  }

  /** Two nodes that claim a name at once refuse each other, so each waits for a random time. */
  beforeRetry(): Promise<void> {
    return this.#parts.waiters.pause(Math.random() * RETRY_WITHIN_MS);
  }

  withdraw({ address, isUnrecorded }: Queue): void {
    const { topology, fail } = this.#parts;
    if (!this.#own.delete(address.id)) return;
    // The topology removes a recorded queue from every node but one that was joining, and heard of the queue late.
    const announce = (): Promise<unknown> => this.#announce({ removed: address });
    const withdrawal = (isUnrecorded ? announce() : topology.knownTo(topology.audience).then(announce))
      .catch(fail)
      .finally(() => this.#withdrawals.delete(withdrawal));
    this.#withdrawals.add(withdrawal);
  }

  /** Resolves when no node has a queue that was withdrawn before this call. */
  withdrawn(): Promise<unknown> {
    return Promise.all(this.#withdrawals);
  }

  /** Call this when the members have changed. */
  dropThoseOfLostNodes(): void {
    for (const [run, journal] of this.#journals) {
      if (this.#parts.registry.nameOf(run) !== undefined) continue;
      this.#journals.delete(run);
      for (const { inbox } of this.#hosts().logDirectory.of(journal)) this.#remove(inbox.address);
    }
  }

  /** A node of the first level would never answer. */
  get #isInUse(): boolean {
    return this.#parts.registry.level > FeatureLevel.first;
  }

  #announce(announcement: Omit<Announcement, 'run'>): Promise<Map<string, number | false>> {
    return this.#parts.rpc.askAll('announce', { run: this.#parts.id, ...announcement });
  }

  /** Returns how far this node has followed the topology, or false if it has not taken every added queue. */
  #take({ run, added = [], claimedKey, removed }: Announcement): number | false {
    const { topology, detector } = this.#parts;
    if (claimedKey !== undefined && topology.unsynced.has(claimedKey)) return false;
    if (removed !== undefined) this.#remove(removed);
    let isTaken = true;
    for (const { vhost, address, definition } of added) {
      const host = this.#hosts().vhosts.get(vhost);
      const isFree = host?.queues.get(definition.name) === undefined;
      if (host === undefined || !isFree || (claimedKey !== undefined && !host.hasRoomForQueue(definition))) {
        isTaken = false;
        continue;
      }
      this.#journals.set(run, address.journal);
      host.restoreQueue(
        { ...definition, arguments: decodeTable(definition.arguments) },
        address,
      ).isUnrecorded = true;
    }
    return isTaken && detector.applied;
  }

  #remove(address: LogAddress): void {
    const { vhost, inbox } = this.#hosts().logDirectory.at(address) ?? {};
    if ((inbox as Queue | undefined)?.isUnrecorded) vhost!.removeQueue(inbox as Queue);
  }
}
