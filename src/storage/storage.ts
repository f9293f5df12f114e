import { within } from '../support/async/within.ts';
import {
  asDamage,
  DamageError,
  describeError,
  MovedError,
  RefusedError,
  type StorageError,
  UsageError,
} from '../support/errors.ts';
import type { StorageContext } from './context.ts';
import { LOW_DISK_FACTOR } from './disk-space.ts';
import { DurableMap } from './durable-map.ts';
import type { Journal, Snapshot, Volume } from './journal/journal.ts';
import { Caches } from './log/caches.ts';
import { LogStore } from './log/log-store.ts';
import { type Durability, type Log, OWN_LOG } from './log/log.ts';
import { topologyFirst, type TopologyOrder } from './topology-order.ts';

const REMOVAL_PATIENCE_MS = 30_000;

export const TOPOLOGY_JOURNAL = 'topology';
/** A node of a cluster has this journal in place of a topology. The journal says which node of which cluster it is. */
export const NODE_JOURNAL = 'node';
export const SHARED_JOURNAL = 'messages';
/** The audit trail: on each broker's disk and, in a cluster, in NATS too. */
export const AUDIT_JOURNAL = 'audit';
export const AUDIT_LOG = { journal: AUDIT_JOURNAL, id: 1 };
/** The journal of one stream: in a cluster, or on a broker that made the stream in format 1. */
export const OWN_JOURNAL = /^log-(\d+)$/;
export const ownJournalOf = (logId: number): string => `log-${logId}`;
/** A cluster's backup has a folder for each journal that was on a node's disk, and for each that was in NATS. */
export const BACKED_UP_JOURNAL = { ofNode: 'node@', ofNats: 'nats@' } as const;

/** Whether a folder is a journal of logs, other than the shared journal. Such a journal goes with its last log. */
export function isExtraJournal(name: string): boolean {
  return OWN_JOURNAL.test(name) || Object.values(BACKED_UP_JOURNAL).some((prefix) => name.startsWith(prefix));
}

/** All that a broker stores: its topology, and its logs in their journals. */
export class Storage {
  readonly context: StorageContext;
  readonly topology: DurableMap;
  readonly #order: TopologyOrder;
  readonly #volume: Volume;
  readonly #caches: Caches;
  readonly #stores = new Map<string, LogStore>();
  readonly #apart = new Map<string, LogStore>();
  readonly #resumed = new Set<Log>();
  /** The stores of deleted streams, until their journals are gone. */
  readonly #removals = new Map<LogStore, Promise<void>>();
  readonly #inProgress = new Set<Promise<unknown>>();
  #found: ReadonlySet<string> = new Set();
  #highestLogId = 0;
  #begun = false;
  #isClosing = false;

  private constructor(volume: Volume, context: StorageContext, topology: DurableMap, order: TopologyOrder) {
    this.#order = order;
    this.#volume = volume;
    this.context = context;
    this.topology = topology;
    this.#caches = new Caches(context.sizes);
  }

  /** After this, `resumeLog` each log that the topology names, and then `begin`. */
  static async open(volume: Volume, context: StorageContext): Promise<Storage> {
    const found = new Set(await volume.list());
    if (found.has(NODE_JOURNAL))
      throw new UsageError(
        'the data directory is that of a node of a cluster: start it with --nats and --node',
      );
    if (found.has(SHARED_JOURNAL) && !found.has(TOPOLOGY_JOURNAL)) throw missing(TOPOLOGY_JOURNAL);
    if (context.archive !== undefined) context.archiveOwner = await volume.identity();
    const journal = await volume.open(TOPOLOGY_JOURNAL, found.has(SHARED_JOURNAL));
    const topology = await DurableMap.open(context, journal).catch(async (error: unknown) => {
      await journal.close();
      throw asDamage(error, `journal '${TOPOLOGY_JOURNAL}'`);
    });
    if (topology.size > 0 && !found.has(SHARED_JOURNAL)) {
      await topology.close();
      throw missing(SHARED_JOURNAL);
    }
    return Storage.openUnder(topology, volume, context, topology.size > 0);
  }

  /** Like `open`, for a topology that is already open, here or in NATS. The storage takes over closing the topology. */
  static async openUnder(
    topology: DurableMap,
    volume: Volume,
    context: StorageContext,
    hasBeenUsed: boolean,
    order = topologyFirst(topology.commit),
  ): Promise<Storage> {
    const storage = new Storage(volume, context, topology, order);
    try {
      storage.#found = new Set(await volume.list());
      if (hasBeenUsed && !storage.#found.has(SHARED_JOURNAL)) throw missing(SHARED_JOURNAL);
      await storage.#openStore(SHARED_JOURNAL, hasBeenUsed);
    } catch (error) {
      await storage.close();
      throw error;
    }
    return storage;
  }

  get storeCount(): number {
    return this.#stores.size;
  }

  get stores(): Iterable<LogStore> {
    return this.#stores.values();
  }

  store(name: string): LogStore | undefined {
    return this.#stores.get(name) ?? this.#apart.get(name);
  }

  get isClosing(): boolean {
    return this.#isClosing;
  }

  /** For a journal that has no clients' messages, and that the topology does not name. It is not among `stores`. */
  async openApart(name: string, context: StorageContext): Promise<LogStore> {
    const journal = await this.#volume.open(name, false);
    const [{ space }, caches] = [this.context, new Caches(context.sizes)];
    const store = await LogStore.open({ name, journal, context, space, caches });
    this.#apart.set(name, store);
    return store;
  }

  /** Opens the logs on a journal that is not on the volume. They stay open until `release`. */
  async adopt(name: string, journal: Journal, space = this.context.space): Promise<LogStore> {
    const [context, topology] = [this.context, this.#order];
    const store = await LogStore.open({ name, journal, context, space, caches: this.#caches, topology });
    this.#stores.set(name, store);
    return store;
  }

  release(store: LogStore, withCheckpoint: boolean): Promise<void> {
    this.#stores.delete(store.name);
    return this.#track(store.close(withCheckpoint));
  }

  async resumeLog(id: number, durability: Durability, name = SHARED_JOURNAL): Promise<Log> {
    if (!this.#stores.has(name) && !this.#found.has(name)) throw missing(name);
    const log = (this.#stores.get(name) ?? (await this.#openStore(name, true))).resumeLog(id, durability);
    this.#resumed.add(log);
    this.#highestLogId = Math.max(this.#highestLogId, id);
    return log;
  }

  /** Drops the logs that nobody resumed, which belong to transient queues or to queues deleted just before a crash. */
  async begin(): Promise<void> {
    for (const store of this.#stores.values())
      for (const log of store.logs.values()) if (!this.#resumed.has(log)) store.dropLog(log);
    this.#resumed.clear();
    for (const name of this.#found) {
      if (!isExtraJournal(name) || this.#stores.has(name)) continue;
      this.#highestLogId = Math.max(this.#highestLogId, Number(OWN_JOURNAL.exec(name)?.[1] ?? 0));
      await this.#removeLeftover(name);
    }
    await Promise.all(Array.from(this.#stores.values(), (store) => store.begin()));
    this.#begun = true;
  }

  createLog(durability: Durability): Log {
    return this.#shared.resumeLog(this.#nextLogId(), durability);
  }

  /** Remove whatever names the log from the topology first, or in the same turn. */
  dropLog(log: Log): void {
    // The store is writing its last checkpoint. The next start drops the log, since nothing names it.
    if (this.#isClosing) return;
    log.store.dropLog(log);
    const store = this.#stores.get(log.store.name);
    if (store === undefined || store === this.#shared) return;
    // What transactions have in a journal is for its queues, and so goes with the last of them.
    if (store.logs.size === 1 && store.logs.has(OWN_LOG)) store.dropLog(store.log(OWN_LOG));
    if (store.logs.size === 0) this.#remove(store);
  }

  /** Resolves once no file or object of this node's has the body of a message that was acked or deleted before the call. */
  async erase(): Promise<void> {
    for (const store of Array.from(this.#stores.values())) {
      await store.erase().catch((error: unknown) => {
        if (!this.#removals.has(store) && this.#stores.has(store.name)) throw error;
        // The journal of a deleted stream goes whole. A journal that has moved is not erased.
        if (store.logs.size > 0) throw new MovedError(`journal '${store.name}'`);
      });
    }
    const removed = await within(
      this.context.clock,
      REMOVAL_PATIENCE_MS,
      Promise.all(this.#removals.values()),
    );
    if (removed === undefined || this.#removals.size > 0)
      throw new RefusedError(
        'unavailable',
        "a deleted stream's files or objects are still there; the log says why",
      );
  }

  /** The snapshot includes everything written before this call. */
  async snapshot(): Promise<Snapshot> {
    await Promise.all([this.topology, ...this.#stores.values()].map(({ commit }) => commit.synced()));
    return this.#volume.snapshot();
  }

  /** Call this often, since it also decides whether the volume may keep spare files. */
  async freeBytes(): Promise<number> {
    const { space, clock } = this.context;
    const free = await this.#volume.freeBytes();
    await this.#volume.reviewSpares?.(free - LOW_DISK_FACTOR * space.reserveBytes, clock.now());
    return free;
  }

  setReserve(reserveBytes: number): void {
    this.context.space.reserveBytes = reserveBytes;
    this.#volume.fitReserve?.(reserveBytes);
  }

  /** Call when the disk has become fuller, since the stores then tolerate less waste. */
  reclaimSoon(): void {
    for (const store of [...this.#stores.values(), ...this.#apart.values()]) store.reclaimSoon();
  }

  /** Closes every journal, and then throws the first error that any of them gave. */
  async close(): Promise<void> {
    this.#isClosing = true;
    this.topology.commit.beginClosing();
    const closings = [
      ...Array.from(this.#removals.keys(), (store) => store.close(false)),
      ...Array.from(this.#apart.values(), (store) => store.close(this.#begun)),
    ];
    await Promise.allSettled([...this.#inProgress, ...closings, ...this.#removals.values()]);
    const results = await Promise.allSettled(
      Array.from(this.#stores.values(), (store) => store.close(this.#begun)),
    );
    await this.topology.close();
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }

  get #shared(): LogStore {
    return this.#stores.get(SHARED_JOURNAL)!;
  }

  async #openStore(name: string, mustExist: boolean): Promise<LogStore> {
    return this.adopt(name, await this.#volume.open(name, mustExist));
  }

  #nextLogId(): number {
    return (this.#highestLogId = 1 + Math.max(this.#highestLogId, this.#shared.highestLogId));
  }

  /** A crash may have cut the journal's removal short, which came after its objects were deleted. */
  async #removeLeftover(name: string): Promise<void> {
    const store = await this.#openStore(name, true).catch((error: unknown) => {
      if (!(error instanceof DamageError)) throw error;
    });
    if (store === undefined) await this.#volume.remove(name);
    else this.#remove(store);
  }

  /** Whatever a failure or a stop leaves is removed after the next start. */
  #remove(store: LogStore): void {
    const remove = async (): Promise<void> => {
      try {
        await this.topology.commit.synced();
        if ([...store.manifest.segments].some(({ archived }) => archived !== undefined))
          await store.discard();
        store.commit.abandon();
      } finally {
        await store.close(false);
      }
      await this.#volume.remove(store.name);
      this.#removals.delete(store);
    };
    const warn = (error: unknown): void => {
      if (!this.#isClosing)
        this.context.logger.warn(
          { journal: store.name, cause: describeError(error) },
          'could not remove a journal',
        );
    };
    this.#stores.delete(store.name);
    this.#removals.set(store, remove().catch(warn));
  }

  #track<T>(work: Promise<T>): Promise<T> {
    this.#inProgress.add(work);
    return work.finally(() => this.#inProgress.delete(work));
  }
}

function missing(name: string): StorageError {
  return new DamageError(`the data directory is damaged: its journal '${name}' is missing`);
}
