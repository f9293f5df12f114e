import { heldLogsIn } from '../../broker/held/held-log.ts';
import type { LogDirectory } from '../../broker/topology/log-directory.ts';
import type { LogStore } from '../../storage/log/log-store.ts';
import { OWN_LOG } from '../../storage/log/log.ts';
import { SHARED_JOURNAL } from '../../storage/storage.ts';
import { Backoff } from '../../support/async/backoff.ts';
import { describeError, EjectedError, MovedError, StorageError } from '../../support/errors.ts';
import { JournalSegments } from '../jetstream/journal-segments.ts';
import { StreamJournal } from '../jetstream/stream-journal.ts';
import type { NodeParts } from '../parts.ts';
import { type JournalEpoch, homeJournalOf, kindOfJournal, type Ownership } from './registry.ts';

const REOPEN_MS = { first: 500, longest: 2000 };
const STILL_WRITING = 'still-writing';
const ASK_AGAIN_MS = 50;

type Parts = Pick<
  NodeParts,
  | 'id'
  | 'name'
  | 'registry'
  | 'topology'
  | 'driver'
  | 'rpc'
  | 'jetStream'
  | 'segmentStream'
  | 'streamOf'
  | 'storage'
  | 'waiters'
  | 'logger'
  | 'fail'
>;

/** The queues and other users of the journals' logs. */
interface LogUsers {
  readonly logDirectory: LogDirectory<unknown>;
  readonly transactions: { recover(store: LogStore): Promise<void> };
  /** Points a journal's queues at its store or its forwarder, whichever is now right. */
  rehome(journal: string): void;
}

interface Serving {
  readonly store: LogStore;
  readonly epoch: number;
  readonly onOver: Set<() => void>;
}

/** What `OwnedJournals` needs from the rest of the node. */
export interface OwnershipListener {
  /** Called in the turn in which a journal has been opened or closed here. */
  onMoved(journal: string): void;
  /** Resolves when every node's consumers have attached to a journal that has just been opened here. */
  consumersHaveFollowed(journal: string): Promise<unknown>;
}

/** Opens the journals that the topology assigns to this node, and closes the journals that the topology takes away. */
export class OwnedJournals {
  /** The dedicated journals that this node is making, which no queue names yet. */
  readonly creating = new Set<string>();
  readonly #listener: OwnershipListener;
  readonly #parts: Parts;
  readonly #serving = new Map<string, Serving>();
  /** The journals that this node may write to, each from its fence to its last write. */
  readonly #writing = new Set<string>();
  readonly #begun = new WeakSet<Ownership>();
  #users: LogUsers | undefined;
  #isLeaving = false;

  constructor(parts: Parts, listener: OwnershipListener) {
    this.#listener = listener;
    this.#parts = parts;
    const { rpc, waiters } = parts;
    rpc.answer('opened', (claim: JournalEpoch) => this.opened(claim));
    rpc.answer('let-go', async ({ journal, epoch }: JournalEpoch) => {
      await waiters.until(
        () => !this.#writing.has(journal) || parts.registry.ownershipOf(journal)?.epoch !== epoch,
      );
      return this.#writing.has(journal) ? STILL_WRITING : undefined;
    });
  }

  /** The store of a journal that is open here. */
  storeOf(journal: string): LogStore | undefined {
    const { name, storage } = this.#parts;
    return journal === homeJournalOf(name)
      ? storage.store(SHARED_JOURNAL)
      : this.#serving.get(journal)?.store;
  }

  /** The store for another node's request. Throws `MovedError` if the request is meant for another epoch. */
  storeFor({ journal, epoch }: JournalEpoch): LogStore {
    const serving = this.#serving.get(journal);
    if (serving?.epoch !== epoch) throw new MovedError(`journal ${journal}`);
    return serving.store;
  }

  /** Calls `listener` when a journal that is open here closes. Returns a function that removes the listener. */
  whenOver({ journal }: JournalEpoch, listener: () => void): () => void {
    const { onOver } = this.#serving.get(journal)!;
    onOver.add(listener);
    return () => onOver.delete(listener);
  }

  async opened(claim: JournalEpoch): Promise<void> {
    const { registry, waiters } = this.#parts;
    const { journal, epoch } = claim;
    await waiters.until(
      () => this.#serving.get(journal)?.epoch === epoch || registry.ownershipOf(journal)?.epoch !== epoch,
    );
    this.storeFor(claim);
  }

  begin(users: LogUsers): void {
    const { name, registry, waiters } = this.#parts;
    const home = homeJournalOf(name);
    const store = this.storeOf(home)!;
    this.#users = users;
    this.#gateDeliveries(store, 1);
    this.#serving.set(home, { store, epoch: registry.ownershipOf(home)!.epoch, onOver: new Set() });
    for (const journal of registry.assignments.keys()) this.review(journal);
    waiters.notify();
  }

  /** Call this when a journal's assignment has changed, or its log has been dropped. */
  review(journal: string): void {
    const { id, registry, fail } = this.#parts;
    const ownership = registry.assignments.get(journal);
    if (this.#users === undefined || ownership?.owner !== id || this.#begun.has(ownership)) return;
    this.#begun.add(ownership);
    this.#hold(journal, ownership).catch(fail);
  }

  /** Closes every replicated journal, and takes no more requests for the journal on this node's disk. */
  async end(): Promise<void> {
    const { name, waiters } = this.#parts;
    this.#isLeaving = true;
    this.#stopServing(homeJournalOf(name));
    waiters.notify();
    await Promise.all([
      this.storeOf(homeJournalOf(name))!.synced(),
      waiters.until(() => this.#writing.size === 0),
    ]);
  }

  /** Whether a journal was made for a stream that has been deleted, or whose declaration failed. */
  isGarbage(journal: string): boolean {
    return (
      kindOfJournal(journal) === 'dedicated' &&
      !this.creating.has(journal) &&
      this.#users?.logDirectory.countIn(journal) === 0
    );
  }

  async #hold(journal: string, ownership: Ownership): Promise<void> {
    const { registry, topology, jetStream, segmentStream, waiters, streamOf, logger } = this.#parts;
    const isOwn = (): boolean => registry.ownershipOf(journal) === ownership && !this.#isLeaving;
    const isWanted = (): boolean => isOwn() && !this.isGarbage(journal);
    // The epoch counts only once it is durable.
    await topology.knownTo(ownership.epoch === 1 ? () => [] : topology.audience);
    if (ownership.epoch > 1) await this.#untilLetGo({ journal, epoch: ownership.epoch }, isOwn);
    if (this.creating.has(journal)) await jetStream.create(streamOf(journal), { isWanted });
    await waiters.until(() => !this.#writing.has(journal) || !isOwn());
    const backoff = new Backoff(REOPEN_MS.first, REOPEN_MS.longest);
    // Garbage is opened too, since only its checkpoint knows what it has in the archive. A journal that has never been
    // opened has nothing there.
    let isDiscarded = ownership.epoch === 1 && !isWanted();
    while (isOwn() && !isDiscarded) {
      this.#writing.add(journal);
      isDiscarded = await this.#use(journal, ownership, isOwn);
      this.#writing.delete(journal);
      waiters.notify();
      if (isOwn() && !isDiscarded) await waiters.pause(backoff.next());
    }
    if (!isOwn()) return;
    await topology.map.commit.synced();
    await jetStream.delete(streamOf(journal));
    await segmentStream.removeAllOf(journal).catch((error: unknown) => {
      if (error instanceof EjectedError) throw error;
      logger.warn(
        { journal, cause: describeError(error) },
        "cannot remove a deleted stream's sealed segments",
      );
    });
    await topology.edit(() => isOwn() && registry.delete(registry.assignments.get(journal)!));
  }

  /**
   * A fence would eject an earlier owner that is still finishing its writes. That owner answers early if it knows of a
   * later epoch, which this node is then about to read.
   */
  async #untilLetGo(claim: JournalEpoch, isOwn: () => boolean): Promise<void> {
    const { rpc, waiters } = this.#parts;
    while ([...(await rpc.askAll('let-go', claim)).values()].includes(STILL_WRITING) && isOwn())
      await waiters.pause(ASK_AGAIN_MS);
  }

  /** Opens, serves and closes a journal. Resolves with whether the journal is garbage that may now be deleted. */
  async #use(journal: string, { epoch }: Ownership, isOwn: () => boolean): Promise<boolean> {
    const { storage, segmentStream } = this.#parts;
    const isWanted = (): boolean => isOwn() && !this.isGarbage(journal);
    const segments = new JournalSegments(segmentStream, journal);
    let store: LogStore;
    try {
      store = await this.#open(journal, epoch, segments);
    } catch (error) {
      segments.close();
      return isOwn() && this.#reportUnopened(journal, error);
    }
    const wasServed = await this.#serve(store, epoch, isWanted);
    const isDiscarded = isOwn() && this.isGarbage(journal) && (await this.#discard(store, isOwn));
    segments.close();
    // After a crash, only its queue puts a log right. Any other store is closed cleanly even if it was never served, or
    // the next owner would flag all its waiting messages as redelivered.
    const isSettled = wasServed || !store.foundAfterCrash;
    await storage.release(store, isSettled && !this.isGarbage(journal));
    return isDiscarded;
  }

  async #open(journal: string, epoch: number, segments: JournalSegments): Promise<LogStore> {
    const { jetStream, storage, streamOf } = this.#parts;
    const fenced = await StreamJournal.takeOver(jetStream, streamOf(journal), epoch, segments);
    const store = await storage.adopt(journal, fenced, storage.context.replicaSpace);
    store.resumeLog(OWN_LOG, 'all');
    await this.#users!.transactions.recover(store);
    await store.begin();
    return store;
  }

  /** Returns whether the journal is garbage that will never open: it is damaged, or an earlier owner has deleted it. */
  #reportUnopened(journal: string, error: unknown): boolean {
    const { waiters, logger } = this.#parts;
    if (waiters.signal.aborted) return false;
    const fields = { journal, cause: describeError(error) };
    const isGivenUp =
      this.isGarbage(journal) && error instanceof StorageError && !(error instanceof EjectedError);
    if (isGivenUp)
      logger.warn(
        fields,
        "cannot open a deleted stream's journal, so any objects that it still has in the archive stay",
      );
    else logger.error(fields, 'cannot open a journal');
    return isGivenUp;
  }

  /** Resolves once the journal is no longer wanted, with whether it was served at all. */
  async #serve(store: LogStore, epoch: number, isWanted: () => boolean): Promise<boolean> {
    const { waiters, driver, logger } = this.#parts;
    const users = this.#users!;
    const journal = store.name;
    const excusePause = (): Promise<void> => driver.excusePause(users.logDirectory.countIn(journal));
    await excusePause();
    if (!isWanted()) return false;
    this.#serving.set(journal, { store, epoch, onOver: new Set() });
    this.#gateDeliveries(store, epoch);
    users.rehome(journal);
    this.#dropOrphanLogs(store);
    this.#listener.onMoved(journal);
    logger.debug({ journal, epoch }, 'opened a journal');
    waiters.notify();
    await waiters.until(() => !isWanted());
    await excusePause();
    this.#stopServing(journal);
    users.rehome(journal);
    this.#listener.onMoved(journal);
    return true;
  }

  /** Resolves with whether that succeeded. The archive may be down for long, so a handover leaves the rest to the next owner. */
  async #discard(store: LogStore, isOwn: () => boolean): Promise<boolean> {
    const { topology, waiters, logger } = this.#parts;
    await topology.map.commit.synced();
    let isDiscarded: boolean | undefined;
    const discarding = store.discard().then(
      () => (isDiscarded = true),
      (error: unknown) => {
        isDiscarded = false;
        if (isOwn())
          logger.warn(
            { journal: store.name, cause: describeError(error) },
            "cannot discard a deleted stream's journal",
          );
      },
    );
    void discarding.then(() => waiters.notify());
    await waiters.until(() => isDiscarded !== undefined || !isOwn());
    return isDiscarded === true;
  }

  #stopServing(journal: string): void {
    const { onOver = [] } = this.#serving.get(journal) ?? {};
    this.#serving.delete(journal);
    for (const listener of onOver) listener();
  }

  /** Deliveries wait for the lease. Ordered deliveries also wait until it is known which keys each consumer had. */
  #gateDeliveries(store: LogStore, epoch: number): void {
    const [listener, { driver }] = [this.#listener, this.#parts];
    const open = (): void => (following = undefined);
    let following = epoch === 1 ? undefined : listener.consumersHaveFollowed(store.name).then(open, open);
    store.awaitedByDeliveries = (keepOrder) => driver.leaseRenewal ?? (keepOrder ? following : undefined);
  }

  /** Drops the logs of queues that were deleted while the journal had no owner, or just before its owner was lost. */
  #dropOrphanLogs(store: LogStore): void {
    const heldLogs = new Set(heldLogsIn(store).map(({ log }) => log));
    for (const log of store.logs.values()) {
      const isNamed = this.#users!.logDirectory.at({ journal: store.name, id: log.id }) !== undefined;
      if (!isNamed && !heldLogs.has(log) && log.id !== OWN_LOG) store.dropLog(log);
    }
  }
}
