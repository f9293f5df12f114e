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

type Parts = Pick<NodeParts, 'id' | 'name' | 'registry' | 'topology' | 'rpc' | 'waiters' | 'fail'>;
type QueueHost = Pick<VirtualHost, 'queues' | 'hasRoomFor' | 'restoreQueue' | 'removeQueue'>;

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
  /** Whether the other nodes may refuse the queue. A node that joins is told of queues that they have taken already. */
  readonly isClaim?: true;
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

  async claim(vhost: string, { address, definition }: Queue): Promise<boolean> {
    const { registry } = this.#parts;
    const entry = {
      vhost,
      address,
      definition: { ...definition, arguments: encodeTable(definition.arguments) },
    };
    const asked = registry.runningIds;
    this.#own.set(address.id, entry);
    const answers = await this.#announce({ added: [entry], isClaim: true });
    // A node that joined meanwhile may have been told of a rival's claim first.
    return [...answers.values()].every(Boolean) && registry.runningIds.every((id) => asked.includes(id));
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

  #announce(announcement: Omit<Announcement, 'run'>): Promise<Map<string, boolean>> {
    return this.#parts.rpc.askAll('announce', { run: this.#parts.id, ...announcement });
  }

  /** Returns whether every added queue was taken. */
  #take({ run, added = [], isClaim, removed }: Announcement): boolean {
    if (removed !== undefined) this.#remove(removed);
    let isTaken = true;
    for (const { vhost, address, definition } of added) {
      const host = this.#hosts().vhosts.get(vhost);
      const isFree = host?.queues.get(definition.name) === undefined;
      if (host === undefined || !isFree || (isClaim && !host.hasRoomFor(definition))) {
        isTaken = false;
        continue;
      }
      this.#journals.set(run, address.journal);
      host.restoreQueue(
        { ...definition, arguments: decodeTable(definition.arguments) },
        address,
      ).isUnrecorded = true;
    }
    return isTaken;
  }

  #remove(address: LogAddress): void {
    const { vhost, inbox } = this.#hosts().logDirectory.at(address) ?? {};
    if ((inbox as Queue | undefined)?.isUnrecorded) vhost!.removeQueue(inbox as Queue);
  }
}
