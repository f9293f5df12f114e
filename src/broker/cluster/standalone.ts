import { hostname } from 'node:os';
import type { LogStore } from '../../storage/log/log-store.ts';
import { OWN_LOG } from '../../storage/log/log.ts';
import { SHARED_JOURNAL, type Storage } from '../../storage/storage.ts';
import { heldLogsIn } from '../held/held-log.ts';
import { logOf, type TopologyEntry } from '../topology/stored-topology.ts';
import type { Cluster } from './cluster.ts';
import type { LogAddress } from './journals.ts';
import type { NodeStatus } from './nodes.ts';
import type { Placement } from './placement.ts';

/** A broker with no other nodes: every journal is on its own volume, and nothing has to be agreed. */
export class Standalone implements Cluster, Placement {
  readonly node = `keyway@${hostname().split('.')[0]}`;
  readonly nodes: readonly NodeStatus[] = [{ name: this.node, isRunning: true, isDrained: false }];
  readonly placement = this;
  readonly isShared = false;
  readonly leaseRenewal = undefined;
  readonly heldJournal = SHARED_JOURNAL;
  readonly homeJournal = SHARED_JOURNAL;
  readonly #storage: Storage;

  constructor(storage: Storage) {
    this.#storage = storage;
  }

  async open(entries: readonly TopologyEntry[]): Promise<void> {
    const storage = this.#storage;
    for (const { address, durability } of entries.flatMap((entry) => logOf(entry) ?? []))
      await storage.resumeLog(address.id, durability, address.journal);
    // `HeldMessages.restore` gives each log its own durability, and counts the transient messages that are lost.
    for (const { log } of heldLogsIn(this.journal(SHARED_JOURNAL))) await storage.resumeLog(log.id, 'all');
    for (const { name, logs } of storage.stores)
      if (logs.has(OWN_LOG)) await storage.resumeLog(OWN_LOG, 'all', name);
    await storage.begin();
  }

  journal(name: string): LogStore {
    return this.#storage.store(name)!;
  }

  prepareStreams(): undefined {}

  createLog(): LogAddress {
    return { journal: SHARED_JOURNAL, id: this.#storage.createLog('none').id };
  }

  dropLog({ journal, id }: LogAddress): void {
    this.#storage.dropLog(this.journal(journal).log(id));
  }

  onChange(): void {}

  async edit<Result>(change: () => Result | Promise<Result>): Promise<Result> {
    return change();
  }

  editSoon(change: () => void): void {
    change();
  }

  synced(): Promise<void> {
    return this.#storage.topology.commit.synced();
  }

  syncedFor(): Promise<void> {
    return this.synced();
  }

  async excusePause(): Promise<void> {}

  ownerOf(): string {
    return this.node;
  }

  homeOf(): undefined {}

  async reach(): Promise<string> {
    return this.node;
  }

  chooseNode(): string {
    return this.node;
  }
}
