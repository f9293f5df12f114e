import { join } from 'node:path';
import { CLOCK_FILE } from '../../server/clock-file.ts';
import { registerFormats } from '../../server/protocols.ts';
import type { ObjectStore } from '../../storage/archive/object-store.ts';
import type { StorageSizes } from '../../storage/context.ts';
import type { Disk } from '../../storage/journal/file/disk.ts';
import { FileVolume, IDENTITY } from '../../storage/journal/file/file-volume.ts';
import { type Durability, type Log, OWN_LOG } from '../../storage/log/log.ts';
import {
  AUDIT_JOURNAL,
  isExtraJournal,
  NODE_JOURNAL,
  ownJournalOf,
  SHARED_JOURNAL,
  TOPOLOGY_JOURNAL,
} from '../../storage/storage.ts';
import { StorageError } from '../../support/errors.ts';
import { SILENT } from '../../support/logger.ts';
import { JournalScan } from './journal-scan.ts';
import { type LogFindings, RecoveredLogs } from './logs.ts';
import { describeLog, type LogOwner, ownerOfHeldLog } from './owner.ts';
import type { CheckReport } from './report.ts';
import { SalvageDirectory } from './salvage-directory.ts';
import { SealedCopies } from './sealed-copies.ts';
import { readWhatIsReadable } from './segment-file.ts';
import { RecoveredTopology } from './topology.ts';

export interface CheckOptions {
  /** An empty directory, to be filled with all that can be saved. */
  readonly salvageTo?: string | undefined;
  /** Without the archive, its objects are not checked. */
  readonly objects?: ObjectStore | undefined;
  /** The broker's `diskFreeLimit`, which bounds the size of the segments that a salvage writes. */
  readonly reserveBytes?: number;
  readonly sizes?: StorageSizes;
}

/** Verifies every byte of a data directory that no broker is using. Changes nothing there, nor in the archive. */
export async function checkDirectory(
  disk: Disk,
  directory: string,
  options: CheckOptions = {},
): Promise<CheckReport> {
  await registerFormats();
  const names = await disk.list(directory);
  const ownJournals = names.filter(isExtraJournal);
  if (![TOPOLOGY_JOURNAL, NODE_JOURNAL, SHARED_JOURNAL, ...ownJournals].some((name) => names.includes(name)))
    throw new StorageError(`${directory} is not a Keyway data directory: it has no journal`);
  // Asking a directory that has no identity would give it one.
  const owner = names.includes(IDENTITY)
    ? await new FileVolume(disk, directory, SILENT).identity()
    : undefined;
  const check = new Check(disk, directory, options, owner);
  try {
    if (names.includes(NODE_JOURNAL)) await check.checkIdentity();
    else await check.readTopology(names.includes(SHARED_JOURNAL));
    await check.checkLogs(ownJournals);
    if (names.includes(AUDIT_JOURNAL)) await check.checkAuditTrail();
    await check.finishTopology();
    // Without this file, every message would age at once by as much as the broker's time lags the machine's.
    if (names.includes(CLOCK_FILE))
      await check.salvage?.addFile(CLOCK_FILE, await readWhatIsReadable(disk, join(directory, CLOCK_FILE)));
  } finally {
    await check.salvage?.close();
  }
  return check.report;
}

class Check {
  readonly report: CheckReport;
  readonly salvage: SalvageDirectory | undefined;
  readonly #disk: Disk;
  readonly #options: CheckOptions;
  /** Set if the directory has been used with an archive. */
  readonly #archiveOwner: string | undefined;
  #ownJournals: ReadonlySet<string> = new Set();
  /** Unset for a node of a cluster, whose queues are reported by the ids of their logs. */
  #topology: RecoveredTopology | undefined;
  #isTopologyDamaged = false;

  constructor(disk: Disk, directory: string, options: CheckOptions, archiveOwner: string | undefined) {
    const salvagedTo = options.salvageTo;
    this.#disk = disk;
    this.#options = options;
    this.#archiveOwner = archiveOwner;
    this.report = {
      directory,
      damage: [],
      kept: 0,
      lost: [],
      unplaced: 0,
      uncheckedBytes: 0,
      notes: [],
      salvagedTo,
    };
    this.salvage = salvagedTo === undefined ? undefined : new SalvageDirectory(disk, salvagedTo);
  }

  checkIdentity(): Promise<void> {
    return this.#withScan(NODE_JOURNAL, true, async (scan) => {
      const chunks: Buffer[] = [];
      for await (const { bytes, isSound } of scan.pieces({ from: 0, to: scan.end }))
        if (isSound) chunks.push(bytes!);
      if (chunks.length === 0) this.report.notes.push('which node of which cluster this was is lost');
      await this.salvage?.addJournal(NODE_JOURNAL, chunks);
    });
  }

  readTopology(mustExist: boolean): Promise<void> {
    return this.#withScan(TOPOLOGY_JOURNAL, mustExist, async (scan) => {
      this.#topology = await RecoveredTopology.open(scan);
      this.#isTopologyDamaged = scan.faults.length > 0;
    });
  }

  async checkLogs(ownJournals: readonly string[]): Promise<void> {
    const named = new Map(this.#topology?.logsByJournal);
    this.#ownJournals = new Set([...ownJournals, ...named.keys()]);
    await this.#checkJournal(
      SHARED_JOURNAL,
      named.get(SHARED_JOURNAL) ?? [],
      this.#topology?.isEmpty !== true,
    );
    for (const [name, ids] of named) if (name !== SHARED_JOURNAL) await this.#checkJournal(name, ids, true);
    // If the topology is sound, a journal that it does not name belongs to a stream deleted just before a crash.
    if (!this.#isTopologyDamaged) return;
    for (const name of ownJournals) if (!named.has(name)) await this.#checkJournal(name, [], false);
  }

  /** The trail's entries are no client's messages, so they are in none of the report's counts. */
  checkAuditTrail(): Promise<void> {
    return this.#withScan(AUDIT_JOURNAL, false, async (scan) => {
      const { sizes, reserveBytes = 0 } = this.#options;
      const copies = new SealedCopies(this.#disk, scan, undefined);
      const logs = await RecoveredLogs.open({ scan, copies, sizes, reserveBytes, durabilityOf: () => 'all' });
      const found = await logs.finish(await this.salvage?.createJournal(AUDIT_JOURNAL, scan.end));
      if (logs.hasBlindSpot || found.logs.some(({ lost }) => lost.length > 0))
        this.report.notes.push('the damage has taken entries of the audit trail, or may have');
    });
  }

  async finishTopology(): Promise<void> {
    const topology = this.#topology;
    if (topology === undefined) return;
    if (this.#isTopologyDamaged) {
      this.report.notes.push(
        'changes to users, permissions, policies, queues or bindings are lost, and one may have been a deletion: review them all',
        ...topology
          .dropDangling()
          .map((key) => `${key} names something that is lost, so a salvage leaves it out`),
      );
    }
    await this.salvage?.addJournal(TOPOLOGY_JOURNAL, [topology.encode()]);
  }

  /** `expected` are the logs that the topology places in the journal. */
  #checkJournal(journal: string, expected: readonly number[], mustExist: boolean): Promise<void> {
    const { report, salvage } = this;
    // The id of a log of held messages may be that of a queue's log in another journal.
    const owners = new Map(expected.map((id) => [id, this.#topology!.owners.get(id)!]));
    const durabilityOf = (log: Log): Durability => {
      const owner = owners.get(log.id) ?? (journal === SHARED_JOURNAL ? ownerOfHeldLog(log) : undefined);
      if (owner !== undefined) owners.set(log.id, owner);
      if (log.id === OWN_LOG) return 'all';
      // A node of a cluster keeps only classic queues on its disk.
      return owner?.durability ?? (this.#topology === undefined ? 'persistent' : 'all');
    };
    return this.#withScan(journal, mustExist, async (scan) => {
      const copies = this.#copiesOf(journal, scan);
      const { sizes, reserveBytes = 0 } = this.#options;
      const logs = await RecoveredLogs.open({ scan, copies, sizes, reserveBytes, durabilityOf });
      const found = await logs.finish(await salvage?.createJournal(journal, scan.end));
      const findings = new Map(found.logs.map((each) => [each.id, each]));
      report.uncheckedBytes += found.uncheckedBytes;
      for (const note of found.notes) report.notes.push(note);
      for (const id of logs.hasBlindSpot ? expected : [])
        if (!findings.has(id)) findings.set(id, { id, kept: 0, lost: [], mayLackFrom: 0, isStream: false });
      for (const each of findings.values()) {
        // A log with no owner belongs to a deleted or transient queue, unless damage took the owner's record.
        const isOrphan =
          !owners.has(each.id) &&
          each.id !== OWN_LOG &&
          each.kept > 0 &&
          (this.#isTopologyDamaged || logs.hasLostAcks);
        if (each.id === OWN_LOG && each.lost.length > 0)
          report.notes.push(
            `the damage in ${scan.directory} has taken sends or acks of open transactions: abort them all`,
          );
        this.#addFindings(each, isOrphan ? this.#adopt(journal, each) : owners.get(each.id));
      }
      if (logs.hasLostAcks) {
        report.notes.push(
          `no checkpoint describes the damage in ${scan.directory}. Subscriptions made there are lost, and messages acked since will come again`,
        );
      }
      if (logs.hasLostManifest && this.#archiveOwner !== undefined && !copies.hasArchive) {
        report.notes.push(
          `the list of what ${scan.directory} has in the archive is lost. Add --archive to find those messages, or a salvage leaves them out`,
        );
      }
      for await (const { record, span, logIds } of logs.unplaced()) {
        report.unplaced += span;
        const queues = logIds.map((id) => describeLog(id, owners.get(id)));
        await salvage?.addUnplaced(record!, queues);
      }
    });
  }

  #copiesOf(journal: string, scan: JournalScan): SealedCopies {
    const { objects } = this.#options;
    const named = Array.from(this.#topology?.logsByJournal ?? []);
    const journals = new Map(named.flatMap(([name, ids]) => ids.map((id) => [id, name] as const)));
    const hasLog = (id: number): boolean =>
      journal ===
      (journals.get(id) ?? (this.#ownJournals.has(ownJournalOf(id)) ? ownJournalOf(id) : SHARED_JOURNAL));
    return new SealedCopies(this.#disk, scan, objects && { objects, owner: this.#archiveOwner, hasLog });
  }

  #adopt(journal: string, { id, isStream }: LogFindings): LogOwner | undefined {
    const owner = this.#topology?.adopt({ journal, id }, isStream);
    if (owner !== undefined)
      this.report.notes.push(`nothing names log ${id}, so a salvage makes it the ${describeLog(id, owner)}`);
    return owner;
  }

  #addFindings({ id, kept, lost, mayLackFrom }: LogFindings, owner: LogOwner | undefined): void {
    const { report } = this;
    if (owner?.kind === 'held' && this.#isTopologyDamaged) this.#topology?.restoreVirtualHost(owner.vhost);
    if (owner !== undefined || this.#topology === undefined) report.kept += kept;
    if (lost.length === 0 && mayLackFrom === undefined) return;
    const messages = lost.reduce((count, [first, last]) => count + last - first + 1, 0);
    const { vhost, kind, name } = owner ?? {};
    report.lost.push({ log: id, vhost, kind, name, messages, offsets: lost, mayLackFrom });
  }

  async #withScan(
    name: string,
    mustExist: boolean,
    use: (scan: JournalScan) => Promise<void>,
  ): Promise<void> {
    const { directory, damage, notes } = this.report;
    const scan = await JournalScan.take(this.#disk, join(directory, name), mustExist);
    await use(scan).finally(() => scan.close());
    for (const fault of scan.faults) damage.push(fault);
    if (scan.unfinishedBytes > 0)
      notes.push(
        `${scan.directory} ends with padding or an unfinished write, which holds nothing confirmed and is left out`,
      );
  }
}
