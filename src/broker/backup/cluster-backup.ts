import { randomUUID } from 'node:crypto';
import { chunkOf, journalFiles } from '../../storage/backup/journal-files.ts';
import type { StoreFiles } from '../../storage/backup/store-snapshot.ts';
import type { DurableMap } from '../../storage/durable-map.ts';
import type { Snapshot, SnapshotFile } from '../../storage/journal/journal.ts';
import {
  AUDIT_JOURNAL,
  AUDIT_LOG,
  BACKED_UP_JOURNAL,
  SHARED_JOURNAL,
  TOPOLOGY_JOURNAL,
} from '../../storage/storage.ts';
import { Pacer } from '../../support/async/pacer.ts';
import { Semaphore } from '../../support/async/semaphore.ts';
import { pause, within } from '../../support/async/within.ts';
import type { Clock } from '../../support/clock.ts';
import { counted } from '../../support/counted.ts';
import { MovedError, RefusedError, StorageError } from '../../support/errors.ts';
import { checkUpgraded } from '../cluster/feature-level.ts';
import type { JournalOwners, Journals } from '../cluster/journals.ts';
import { NodeMethods } from '../cluster/node-methods.ts';
import type { Call, NodeRequests } from '../cluster/node-requests.ts';
import type { NodeList } from '../cluster/nodes.ts';
import type { TopologyLock } from '../cluster/topology-lock.ts';
import { logOf } from '../topology/stored-topology.ts';
import type { Transactions } from '../transactions/transactions.ts';
import { encodeEntries, lastingEntries, schemasGained, type StoredEntry } from './backup-topology.ts';
import { type ListedFile, NodeSnapshots } from './node-snapshots.ts';

/** A call that lasts as long as a backup, so that a node lets go of its snapshots if the asking node is lost. */
const SESSION = 'backup-session';
/** Longer than the loss of a machine stalls a journal. */
const CUT_TIMEOUT_MS = 30_000;
const MOST_TRIES = 5;
const BETWEEN_TRIES_MS = 500;

export interface Backup extends Snapshot {
  /** The size of the segments that are only in the archive, to which the files refer. */
  readonly archivedBytes: number;
  /** The nodes that are down, whose classic queues are empty in the backup. */
  readonly missingNodes: readonly string[];
}

interface Parts {
  readonly clock: Clock;
  readonly topology: DurableMap;
  readonly cluster: NodeList & JournalOwners & TopologyLock & { readonly placement: Journals };
  readonly requests: NodeRequests;
  readonly transactions: Pick<Transactions, 'betweenCommits'>;
}

/** Backs up a running cluster as one data directory. Every node must have this, to answer the other nodes. */
export class ClusterBackups {
  readonly #parts: Parts;
  readonly #own: NodeSnapshots;
  readonly #nodes: NodeMethods<NodeSnapshots>;

  constructor(parts: Parts) {
    const { cluster, requests } = parts;
    const own = (this.#own = new NodeSnapshots(cluster.placement));
    this.#parts = parts;
    requests.answer(SESSION, (id: string, call) => {
      own.open(id);
      return call.ended.finally(() => own.close(id));
    });
    this.#nodes = new NodeMethods(cluster.node, requests, 'backup', own);
  }

  /** Unless the backup `mayBePartial`, it is refused while a node that has classic queues is down. */
  async take(mayBePartial: boolean): Promise<Backup> {
    checkUpgraded(this.#parts.cluster, 'backed up');
    for (let tries = 1; ; tries++) {
      const cut = new Cut(this.#parts, this.#own, this.#nodes);
      try {
        return await cut.take(mayBePartial);
      } catch (error) {
        await cut.release();
        if (!(error instanceof MovedError) || tries === MOST_TRIES) throw error;
      }
      await pause(this.#parts.clock, BETWEEN_TRIES_MS);
    }
  }
}

/**
 * One try at a backup. Every journal's acks are cut, then the topology is read, and then every journal's messages are cut.
 * The topology is in the middle because it has both roles: it must have the queues that moved messages went to, while
 * its deletions and its shovels' bookmarks count as acks. No transaction commits meanwhile, and open ones are left out.
 */
class Cut {
  readonly #id = randomUUID();
  readonly #parts: Parts;
  readonly #own: NodeSnapshots;
  readonly #nodes: NodeMethods<NodeSnapshots>;
  /** By node. */
  readonly #sessions = new Map<string, Call>();
  /** The node that has each journal's snapshot. There is none for a journal whose home is down. */
  readonly #owners = new Map<string, string | undefined>();
  #isReleased = false;

  constructor(parts: Parts, own: NodeSnapshots, nodes: NodeMethods<NodeSnapshots>) {
    this.#parts = parts;
    this.#own = own;
    this.#nodes = nodes;
    own.open(this.#id);
  }

  async take(mayBePartial: boolean): Promise<Backup> {
    const { clock, cluster, transactions } = this.#parts;
    const entries = await within(
      clock,
      CUT_TIMEOUT_MS,
      transactions.betweenCommits((lagging) => this.#cut(lagging)),
    );
    if (entries === undefined)
      throw new RefusedError(
        'unavailable',
        `a journal or the topology has taken no write for ${CUT_TIMEOUT_MS / 1000} s`,
      );
    const logs = this.#logsByJournal(entries);
    const missing = [...logs.keys()].filter((journal) => this.#owners.get(journal) === undefined);
    if (missing.length > 0 && !mayBePartial) {
      const causes = missing.map(
        (journal) =>
          `node '${cluster.homeOf(journal)}' is down, and has ${counted(logs.get(journal)!.size, 'classic queue')}`,
      );
      throw new RefusedError(
        'unavailable',
        `${causes.join('; ')}. Start it, or add --partial to leave out those messages`,
      );
    }
    const stores = await this.#list(logs);
    const topology = await new Pacer(clock).run(
      encodeEntries(entries, ({ journal }) => this.#folderOf(journal)),
    );
    return {
      files: [
        ...stores.flatMap(({ journal }) => journal),
        ...missing.flatMap((journal) => journalFiles(this.#folderOf(journal), [])),
        ...journalFiles(TOPOLOGY_JOURNAL, [chunkOf(topology)]),
        ...stores.flatMap(({ sealed }) => sealed),
      ],
      archivedBytes: stores.reduce((sum, { archivedBytes }) => sum + archivedBytes, 0),
      missingNodes: missing.map((journal) => cluster.homeOf(journal)!),
      release: () => this.release(),
    };
  }

  async release(): Promise<void> {
    this.#isReleased = true;
    this.#own.close(this.#id);
    for (const session of this.#sessions.values()) session.hangUp();
  }

  /** The `lagging` journals have yet to carry out a commit, so the cut holds only if their nodes are still down. */
  async #cut(lagging: readonly string[]): Promise<StoredEntry[]> {
    const { clock, cluster, topology } = this.#parts;
    const pacer = new Pacer(clock);
    // Only the holder of the topology lock is sure to have seen every change.
    const readLatest = (): Promise<[string, string][]> => cluster.edit(() => topology.entries());
    let entries = await pacer.run(lastingEntries(topology.entries()));
    for (let uncut; (uncut = this.#uncutJournals(entries)).length > 0;) {
      await Promise.all(uncut.map((journal) => this.#cutAcks(journal)));
      entries = await pacer.run(lastingEntries(await readLatest()));
    }
    const reached = lagging.find((journal) => this.#owners.get(journal) !== undefined);
    if (reached !== undefined) throw new MovedError(`journal '${reached}'`);
    await topology.commit.synced();
    await Promise.all(
      [...this.#owners].map(
        async ([journal, node]) => node && this.#nodes.call(node, 'cutMessages', this.#id, journal),
      ),
    );
    // A message that came since the topology was read may name a new version of its topic's schema.
    return entries.concat(await pacer.run(schemasGained(entries, await readLatest())));
  }

  #uncutJournals(entries: readonly StoredEntry[]): string[] {
    return [...this.#logsByJournal(entries).keys()].filter((journal) => !this.#owners.has(journal));
  }

  async #cutAcks(journal: string): Promise<void> {
    const { cluster, requests } = this.#parts;
    const isDown = cluster.homeOf(journal) !== undefined && cluster.ownerOf(journal) === undefined;
    const node = isDown ? undefined : await cluster.reach(journal);
    this.#owners.set(journal, node);
    if (node === undefined || this.#isReleased) return;
    if (node !== cluster.node && !this.#sessions.has(node))
      this.#sessions.set(node, requests.call(node, SESSION, this.#id));
    await this.#nodes.call(node, 'cutAcks', this.#id, journal);
  }

  /** A node recovers one journal at a time, so that the reading does not crowd out its clients. */
  async #list(logs: ReadonlyMap<string, Set<number>>): Promise<StoreFiles[]> {
    const turns = new Map(Array.from(this.#owners.values(), (node) => [node, new Semaphore(1)]));
    const listOf = async (node: string, journal: string): Promise<StoreFiles> => {
      const listed = await this.#nodes.call(
        node,
        'list',
        this.#id,
        journal,
        this.#folderOf(journal),
        logs.get(journal)!,
      );
      const open = (file: ListedFile): SnapshotFile => ({ ...file, read: () => this.#read(node, file) });
      return { ...listed, journal: listed.journal.map(open), sealed: listed.sealed.map(open) };
    };
    return Promise.all(
      [...logs.keys()].flatMap((journal) => {
        const node = this.#owners.get(journal);
        return node === undefined ? [] : turns.get(node)!.run(() => listOf(node, journal));
      }),
    );
  }

  async *#read(node: string, { name, size }: ListedFile): AsyncGenerator<Buffer> {
    for (let left = size; left > 0;) {
      const piece = await this.#nodes.call(node, 'read', this.#id, name);
      if (piece.length === 0) throw new StorageError(`${name} ended early on node '${node}'`);
      left -= piece.length;
      yield piece;
    }
  }

  #logsByJournal(entries: readonly StoredEntry[]): Map<string, Set<number>> {
    const logs = new Map([[this.#parts.cluster.placement.heldJournal, new Set<number>()]]);
    logs.set(AUDIT_JOURNAL, new Set([AUDIT_LOG.id]));
    for (const { entry } of entries) {
      const log = logOf(entry)?.address;
      if (log !== undefined) logs.set(log.journal, (logs.get(log.journal) ?? new Set<number>()).add(log.id));
    }
    return logs;
  }

  /** A single broker looks for held messages in its shared journal, and for the audit trail under its own name. */
  #folderOf(journal: string): string {
    const { cluster } = this.#parts;
    if (journal === cluster.placement.heldJournal) return SHARED_JOURNAL;
    if (journal === AUDIT_JOURNAL) return journal;
    const home = cluster.homeOf(journal);
    return home === undefined ? BACKED_UP_JOURNAL.ofNats + journal : BACKED_UP_JOURNAL.ofNode + home;
  }
}
