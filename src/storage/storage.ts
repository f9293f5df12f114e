import { asDamage, describeError, StorageError } from '../support/errors.ts';
import { BlockCache } from './block-cache.ts';
import type { StorageContext } from './context.ts';
import { DurableMap } from './durable-map.ts';
import type { Snapshot, Volume } from './journal.ts';
import type { Durability, Log } from './log.ts';
import { LogStore } from './log-store.ts';

const TOPOLOGY = 'topology';
const SHARED = 'messages';
const OWN_JOURNAL = /^log-(\d+)$/;
const ownJournalOf = (logId: number): string => `log-${logId}`;

export interface LogKind {
  readonly durability: Durability;
  /** Kept by age or size rather than until acked. Such a log gets a journal to itself, so that retention only trims. */
  readonly longLived: boolean;
}

/** All that a broker stores: its topology, and its logs in whichever journals suit them. */
export class Storage {
  readonly context: StorageContext;
  readonly topology: DurableMap;
  readonly #volume: Volume;
  readonly #cache: BlockCache;
  readonly #stores = new Map<string, LogStore>();
  readonly #resumed = new Set<Log>();
  readonly #found: ReadonlySet<string>;
  readonly #inProgress = new Set<Promise<unknown>>();
  #highestLogId = 0;
  #begun = false;

  private constructor(
    volume: Volume,
    context: StorageContext,
    topology: DurableMap,
    found: ReadonlySet<string>,
  ) {
    this.#volume = volume;
    this.context = context;
    this.topology = topology;
    this.#found = found;
    this.#cache = new BlockCache(context.sizes);
  }

  /** After this, `resumeLog` each log that the topology names, and then `begin`. */
  static async open(volume: Volume, context: StorageContext): Promise<Storage> {
    const found = new Set(await volume.list());
    if (found.has(SHARED) && !found.has(TOPOLOGY)) throw missing(TOPOLOGY);
    const journal = await volume.open(TOPOLOGY, found.has(SHARED));
    const topology = await DurableMap.open(context, journal).catch(async (error: unknown) => {
      await journal.close();
      throw asDamage(error, `journal '${TOPOLOGY}'`);
    });
    const storage = new Storage(volume, context, topology, found);
    try {
      if (topology.size > 0 && !found.has(SHARED)) throw missing(SHARED);
      storage.#highestLogId = (await storage.#openStore(SHARED, topology.size > 0)).highestLogId;
    } catch (error) {
      await storage.close();
      throw error;
    }
    return storage;
  }

  async resumeLog(id: number, { durability, longLived }: LogKind): Promise<Log> {
    const name = longLived ? ownJournalOf(id) : SHARED;
    if (longLived && !this.#found.has(name)) throw missing(name);
    const log = (this.#stores.get(name) ?? (await this.#openStore(name, true))).resumeLog(id, durability);
    this.#resumed.add(log);
    this.#highestLogId = Math.max(this.#highestLogId, id);
    return log;
  }

  /** Drops the logs that nobody resumed: those of transient queues, and of queues deleted just before a crash. */
  async begin(): Promise<void> {
    const shared = this.#shared;
    for (const log of shared.logs.values()) if (!this.#resumed.has(log)) shared.dropLog(log);
    this.#resumed.clear();
    for (const name of this.#found) {
      const id = OWN_JOURNAL.exec(name)?.[1];
      if (id === undefined || this.#stores.has(name)) continue;
      this.#highestLogId = Math.max(this.#highestLogId, Number(id));
      await this.#volume.remove(name);
    }
    this.#begun = true;
    await Promise.all(Array.from(this.#stores.values(), (store) => store.begin()));
  }

  /** A log whose messages are kept until they are acked. */
  createLog(durability: Durability): Log {
    return this.#shared.resumeLog(++this.#highestLogId, durability);
  }

  /** A durable log whose messages are kept by age or size. */
  async createLongLivedLog(): Promise<Log> {
    const id = ++this.#highestLogId;
    return (await this.#track(this.#openStore(ownJournalOf(id), false))).resumeLog(id, 'all');
  }

  /** Remove whatever names the log from the topology first, or in the same turn. */
  dropLog(log: Log): void {
    const { store } = log;
    store.dropLog(log);
    if (store === this.#shared) return;
    this.#stores.delete(store.name);
    this.#track(this.#removeStore(store)).catch((error: unknown) => {
      this.context.logger.warn(
        { journal: store.name, cause: describeError(error) },
        'could not remove a journal',
      );
    });
  }

  /** Has all that was written before this call. */
  async snapshot(): Promise<Snapshot> {
    await Promise.all([this.topology, ...this.#stores.values()].map(({ commit }) => commit.synced()));
    return this.#volume.snapshot();
  }

  freeBytes(): Promise<number> {
    return this.#volume.freeBytes();
  }

  /** On a low disk, compaction accepts more copying for each byte that it frees. */
  setDiskLow(isLow: boolean): void {
    if (isLow && !this.context.diskIsLow) for (const store of this.#stores.values()) store.tidySoon();
    this.context.diskIsLow = isLow;
  }

  /** Closes every journal, and then throws the first error that any of them gave. */
  async close(): Promise<void> {
    this.topology.commit.beginClosing();
    await Promise.allSettled(this.#inProgress);
    const results = await Promise.allSettled(
      Array.from(this.#stores.values(), (store) => store.close(this.#begun)),
    );
    await this.topology.close();
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }

  get #shared(): LogStore {
    return this.#stores.get(SHARED)!;
  }

  async #openStore(name: string, mustExist: boolean): Promise<LogStore> {
    const journal = await this.#volume.open(name, mustExist);
    const { context } = this;
    const store = await LogStore.open({
      name,
      journal,
      context,
      cache: this.#cache,
      topology: this.topology.commit,
    });
    this.#stores.set(name, store);
    return store;
  }

  async #removeStore(store: LogStore): Promise<void> {
    try {
      await this.topology.commit.synced();
      store.commit.abandon();
    } finally {
      await store.close(false);
    }
    await this.#volume.remove(store.name);
  }

  #track<T>(work: Promise<T>): Promise<T> {
    this.#inProgress.add(work);
    return work.finally(() => this.#inProgress.delete(work));
  }
}

function missing(name: string): StorageError {
  return new StorageError(`the data directory is damaged: its journal '${name}' is missing`);
}
