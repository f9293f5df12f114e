import { randomUUID } from 'node:crypto';
import type { DurableMap } from '../../storage/durable-map.ts';
import { AUDIT_JOURNAL } from '../../storage/storage.ts';
import { Pacer } from '../../support/async/pacer.ts';
import { within } from '../../support/async/within.ts';
import type { Clock } from '../../support/clock.ts';
import { counted } from '../../support/counted.ts';
import { describeError, MovedError, preconditionFailed, RefusedError } from '../../support/errors.ts';
import type { Logger } from '../../support/logger.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { checkUpgraded } from '../cluster/feature-level.ts';
import { NodeMethods } from '../cluster/node-methods.ts';
import type { JournalChoices } from '../cluster/nodes.ts';
import type { Catalog, Catalogs } from '../topology/catalog.ts';
import { logOf, readTopology } from '../topology/stored-topology.ts';
import type { VirtualHost } from '../virtual-host.ts';
import { lastingEntries, RESTORE_CATALOG } from './backup-topology.ts';
import { checkIsEmpty, checkIsWhole, inLoadingOrder } from './restored-topology.ts';
import { StagedLogs } from './staged-logs.ts';

/** A restore that has sent nothing for this long is abandoned. */
const LONGEST_IDLE_MS = 5 * 60_000;
/** The topology lock is held meanwhile, and a lost node cannot be given up without the lock. */
const CONFIRM_TIMEOUT_MS = 5000;

/** The latest restore. The record is the only judge of whether staged logs are kept or discarded. */
interface RestoreRecord {
  readonly id: string;
  readonly isCommitted: boolean;
}

export interface RestorePlan extends JournalChoices {
  readonly id: string;
  readonly held: string;
}

interface Parts {
  readonly catalogs: Catalogs;
  readonly clock: Clock;
  readonly cluster: Cluster;
  readonly importIntent: { onReview(): void };
  readonly logger: Logger;
  readonly storage: { readonly topology: DurableMap };
  readonly vhosts: ReadonlyMap<string, Pick<VirtualHost, 'name' | 'held' | 'queues'>>;
  rehome(journal: string): void;
}

/** What the owner of a journal does for the node that a client is talking to. */
interface OwnerMethods {
  checkHoldsNothing(): void;
  write(id: string, journal: string, name: string, at: number, piece: Buffer): Promise<void>;
  add(id: string, journal: string, exported: Buffer): void;
  install(id: string, journal: string): Promise<number[]>;
  isIdle(): boolean;
}

/**
 * Loads a backup into an empty cluster. The client sends each journal's owner its logs, through any nodes. Then one change
 * to the topology defines everything, so clients see all of the backup or none of it.
 */
export class Restores {
  readonly #parts: Parts;
  readonly #records: Catalog<RestoreRecord>;
  readonly #owners: NodeMethods<OwnerMethods>;
  /** What this node has staged, by journal, and for which restore. */
  #staged: { readonly id: string; readonly journals: Map<string, StagedLogs> } | undefined;
  #activeAt = 0;

  constructor(parts: Parts) {
    const { catalogs, clock, cluster } = parts;
    this.#parts = parts;
    this.#records = catalogs.open(RESTORE_CATALOG);
    this.#records.onForeignChange = () => this.#review();
    this.#owners = new NodeMethods<OwnerMethods>(cluster.node, cluster.requests!, 'restore', {
      checkHoldsNothing: () => this.#checkHoldsNothing(),
      write: (id, journal, name, at, piece) => this.#stage(id, journal).write(name, at, piece),
      add: (id, journal, exported) => this.#stage(id, journal).add(exported),
      install: (id, journal) => this.#install(id, journal),
      isIdle: () => clock.now() - this.#activeAt >= LONGEST_IDLE_MS,
    });
  }

  /** Takes the place of any restore that is under way. The backup's logs keep their ids. */
  async begin(highestLogId: number): Promise<RestorePlan> {
    const { cluster } = this.#parts;
    const [id, held] = [randomUUID(), cluster.placement.heldJournal];
    checkUpgraded(cluster, 'restored into');
    const choices = await cluster.edit(() => {
      this.#checkIsEmpty();
      this.#setRecord({ id, isCommitted: false });
      return cluster.control!.reserveLogIds(highestLogId);
    });
    await cluster.synced();
    await this.#owners.call(await cluster.reach(held), 'checkHoldsNothing');
    return { id, held, ...choices };
  }

  async write(id: string, journal: string, name: string, at: number, piece: Buffer): Promise<void> {
    await this.#owners.call(await this.#reach(id, journal), 'write', id, journal, name, at, piece);
  }

  async add(id: string, journal: string, exported: Buffer): Promise<void> {
    await this.#owners.call(await this.#reach(id, journal), 'add', id, journal, exported);
  }

  async commit(id: string, stored: Iterable<readonly [key: string, value: string]>): Promise<void> {
    const { clock, cluster, storage } = this.#parts;
    const pacer = new Pacer(clock);
    const entries = await pacer.run(inLoadingOrder(await pacer.run(lastingEntries(stored))));
    const named = entries.flatMap(({ entry }) => logOf(entry)?.address.journal ?? []);
    const owners = new Map<string, string>();
    for (const journal of new Set([cluster.placement.heldJournal, ...named]))
      owners.set(journal, await this.#reach(id, journal));
    const install = (): Promise<(readonly [string, Set<number>])[]> =>
      Promise.all(
        Array.from(
          owners,
          async ([journal, node]) =>
            [journal, new Set(await this.#owners.call(node, 'install', id, journal))] as const,
        ),
      );
    const installed = new Map(await install());
    await pacer.run(checkIsWhole(entries, (log) => installed.get(log.journal)!.has(log.id)));
    await cluster.edit(async () => {
      // A journal's next owner drops the logs that no queue names, so no journal may have moved since its logs came.
      const confirmed = await within(clock, CONFIRM_TIMEOUT_MS, install());
      await cluster.excusePause(entries.length);
      if (confirmed === undefined || [...owners].some(([journal, node]) => cluster.ownerOf(journal) !== node))
        throw new MovedError('a journal');
      this.#checkIsUnderWay(id);
      this.#checkIsEmpty();
      // The record brings in the held messages, which need their virtual hosts, and which the narrowings need.
      const changes = entries.map(({ key, value }) => [key, value] as const);
      const vhosts = entries.filter(({ entry }) => entry.kind === 'vhost').length;
      storage.topology.load(
        changes.toSpliced(vhosts, 0, this.#records.entryFor('', { id, isCommitted: true })),
      );
    });
    await cluster.synced();
  }

  /** Does nothing to a restore that has been committed or replaced. */
  abandon(id: string): Promise<void> {
    return this.#parts.cluster.edit(() => {
      if (this.#isUnderWay(id)) this.#setRecord(undefined);
    });
  }

  /** Call this now and then. The client may be sending to other nodes, so they are asked too. Never rejects. */
  async abandonIfIdle(): Promise<void> {
    const { cluster, logger } = this.#parts;
    const id = this.#staged?.id;
    if (id === undefined) return;
    try {
      const running = cluster.nodes.filter(({ isRunning }) => isRunning);
      if ((await Promise.all(running.map(({ name }) => this.#owners.call(name, 'isIdle')))).every(Boolean))
        await this.abandon(id);
    } catch (error) {
      logger.warn({ cause: describeError(error) }, 'cannot abandon an idle restore yet');
    }
  }

  #reach(id: string, journal: string): Promise<string> {
    const { cluster } = this.#parts;
    this.#checkIsUnderWay(id);
    if (journal === AUDIT_JOURNAL) throw preconditionFailed('a restore cannot write to the audit trail');
    if (cluster.ownerOf(journal) !== undefined) return cluster.reach(journal);
    throw new RefusedError('unavailable', `no running node has journal '${journal}'`);
  }

  #stage(id: string, journal: string): StagedLogs {
    const { clock, cluster } = this.#parts;
    this.#checkIsUnderWay(id);
    this.#activeAt = clock.now();
    const { journals } = (this.#staged ??= { id, journals: new Map() });
    if (!journals.has(journal)) journals.set(journal, new StagedLogs(cluster.placement, journal));
    return journals.get(journal)!;
  }

  /** The client sends the held journal its logs even if there are none, so a journal with nothing staged has moved. */
  #install(id: string, journal: string): Promise<number[]> {
    this.#checkIsUnderWay(id);
    if (!this.#staged?.journals.has(journal)) throw new MovedError(`journal '${journal}'`);
    if (journal === this.#parts.cluster.placement.heldJournal) this.#checkHoldsNothing();
    return this.#stage(id, journal).install();
  }

  #checkHoldsNothing(): void {
    for (const { name, held } of this.#parts.vhosts.values()) {
      held.removeEmpty();
      if (held.size > 0)
        throw preconditionFailed(
          `the cluster is not empty: it has ${counted(held.size, 'held message')} in vhost '${name}'`,
        );
    }
  }

  #isUnderWay(id: string): boolean {
    const record = this.#records.get('');
    return record?.id === id && !record.isCommitted;
  }

  #checkIsEmpty(): void {
    const { storage, vhosts } = this.#parts;
    const unrecorded = [...vhosts.values()].flatMap(({ name: vhost, queues }) =>
      queues
        .values()
        .flatMap(({ isUnrecorded, definition, address: log }) =>
          isUnrecorded ? { kind: 'queue' as const, vhost, log, ...definition } : [],
        ),
    );
    checkIsEmpty([...readTopology(storage.topology), ...unrecorded]);
  }

  #checkIsUnderWay(id: string): void {
    if (!this.#isUnderWay(id))
      throw preconditionFailed('the restore has ended, or another restore has replaced it');
  }

  #setRecord(record: RestoreRecord | undefined): void {
    if (record === undefined) this.#records.delete('');
    else this.#records.set('', record);
    this.#review();
  }

  #review(): void {
    const { clock, cluster, importIntent } = this.#parts;
    const [record, staged] = [this.#records.get(''), this.#staged];
    // The backup may have been taken during a large import.
    if (record?.isCommitted) clock.defer(() => importIntent.onReview());
    if (staged === undefined || this.#isUnderWay(staged.id)) return;
    this.#staged = undefined;
    for (const [journal, logs] of staged.journals) {
      if (record?.id !== staged.id) void logs.discard();
      else {
        logs.keep();
        if (journal === cluster.placement.heldJournal) this.#parts.rehome(journal);
      }
    }
  }
}
