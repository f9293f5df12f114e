import { join } from 'node:path';
import type { Disk } from '../storage/file/disk.ts';
import { StorageError } from '../support/errors.ts';
import { Copy } from './copy.ts';
import { type LogFindings, RecoveredLogs } from './logs.ts';
import { describeLog, type Report } from './report.ts';
import { Survey } from './survey.ts';
import { RecoveredTopology } from './topology.ts';

const TOPOLOGY = 'topology';
const SHARED = 'messages';
const OWN_JOURNAL = /^log-\d+$/;

export interface CheckOptions {
  /** An empty directory, to be filled with all that can be saved. */
  readonly salvageTo?: string;
  /**
   * Files that, in a directory with no topology, show that its topology is kept elsewhere, as a cluster's is. They
   * are copied as they are, and logs then go by their ids.
   */
  readonly identityFiles?: readonly string[];
}

/** Verifies every byte of a data directory that no broker is using, and changes none. */
export async function checkDirectory(
  disk: Disk,
  directory: string,
  options: CheckOptions = {},
): Promise<Report> {
  const names = await disk.list(directory);
  const ownJournals = names.filter((name) => OWN_JOURNAL.test(name));
  if (!names.includes(TOPOLOGY) && !names.includes(SHARED) && ownJournals.length === 0)
    throw new StorageError(`${directory} is not a Keyway data directory: it has no journal`);
  const identity = names.filter((name) => options.identityFiles?.includes(name));
  const check = new Check(disk, directory, options.salvageTo);
  try {
    if (names.includes(TOPOLOGY) || identity.length === 0) await check.readTopology(names.includes(SHARED));
    await check.checkLogs(ownJournals);
    await check.finishTopology();
    for (const name of identity) await check.copy?.addFile(name, await disk.readFile(join(directory, name)));
  } finally {
    await check.copy?.close();
  }
  return check.report;
}

class Check {
  readonly report: Report;
  readonly copy: Copy | undefined;
  readonly #disk: Disk;
  #topology: RecoveredTopology | undefined;
  #isTopologyDamaged = false;

  constructor(disk: Disk, directory: string, salvagedTo: string | undefined) {
    this.#disk = disk;
    this.report = { directory, damage: [], kept: 0, lost: [], unplaced: 0, notes: [], salvagedTo };
    this.copy = salvagedTo === undefined ? undefined : new Copy(disk, salvagedTo);
  }

  readTopology(mustExist: boolean): Promise<void> {
    return this.#survey(TOPOLOGY, mustExist, async (survey) => {
      this.#topology = await RecoveredTopology.open(survey);
      this.#isTopologyDamaged = survey.faults.length > 0;
    });
  }

  async checkLogs(ownJournals: readonly string[]): Promise<void> {
    const owners = [...(this.#topology?.owners ?? [])];
    const streams = new Map(
      owners.filter(([, { kind }]) => kind === 'stream').map(([id]) => [`log-${id}`, id]),
    );
    const queues = owners.filter(([, { kind }]) => kind !== 'stream').map(([id]) => id);
    await this.#checkJournal(SHARED, queues, this.#topology?.isEmpty !== true);
    for (const [name, id] of streams) await this.#checkJournal(name, [id], true);
    // Beside a sound topology, any other belongs to a stream that was deleted just before a crash.
    if (this.#topology !== undefined && !this.#isTopologyDamaged) return;
    for (const name of ownJournals) if (!streams.has(name)) await this.#checkJournal(name, [], false);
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
    if (this.copy === undefined) return;
    const journal = await this.copy.createJournal(TOPOLOGY, 0);
    await journal.append([topology.encode()]).finally(() => journal.close());
  }

  /** `expected` are the logs that the topology says are in it. */
  #checkJournal(name: string, expected: readonly number[], mustExist: boolean): Promise<void> {
    const { report, copy } = this;
    return this.#survey(name, mustExist, async (survey) => {
      const logs = await RecoveredLogs.open(
        survey,
        (id) => this.#topology?.owners.get(id)?.durability ?? 'all',
      );
      const findings = new Map(logs.findings.map((each) => [each.id, each]));
      for (const id of logs.hasBlindSpot ? expected : [])
        if (!findings.has(id)) findings.set(id, { id, kept: 0, lost: [], mayLackFrom: 0 });
      for (const each of findings.values()) this.#addFindings(each, name === SHARED ? 'quorum' : 'stream');
      if (logs.hasLostAcks) {
        report.notes.push(
          `no checkpoint describes the damage in ${survey.directory}. Subscriptions made there are lost, and messages acked since will come again`,
        );
      }
      for await (const { record, span, logIds } of logs.unplaced()) {
        report.unplaced += span;
        await copy?.addUnplaced(
          record!,
          logIds.map((log) => describeLog({ log, ...this.#topology?.owners.get(log) })),
        );
      }
      if (copy !== undefined) await logs.copyTo(await copy.createJournal(name, survey.end));
    });
  }

  #addFindings({ id, kept, lost, mayLackFrom }: LogFindings, type: 'quorum' | 'stream'): void {
    const { report } = this;
    let owner = this.#topology?.owners.get(id);
    if (owner === undefined && this.#isTopologyDamaged && kept > 0) {
      owner = this.#topology!.adopt(id, type);
      report.notes.push(
        `nothing names log ${id}, so a salvage makes it the ${describeLog({ log: id, ...owner })}`,
      );
    }
    if (owner !== undefined || this.#topology === undefined) report.kept += kept;
    if (lost.length === 0 && mayLackFrom === undefined) return;
    const messages = lost.reduce((count, [first, last]) => count + last - first + 1, 0);
    const { vhost, kind, name } = owner ?? {};
    report.lost.push({ log: id, vhost, kind, name, messages, offsets: lost, mayLackFrom });
  }

  async #survey(name: string, mustExist: boolean, use: (survey: Survey) => Promise<void>): Promise<void> {
    const { directory, damage, notes } = this.report;
    const survey = await Survey.take(this.#disk, join(directory, name), mustExist);
    await use(survey).finally(() => survey.close());
    for (const fault of survey.faults) damage.push(fault);
    if (survey.unfinishedBytes > 0)
      notes.push(
        `${survey.directory} ends with an unfinished write, which was never confirmed and is left out`,
      );
  }
}
