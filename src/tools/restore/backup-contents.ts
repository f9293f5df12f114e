import { lastingEntries, type StoredEntry } from '../../broker/backup/backup-topology.ts';
import { BATCH_FORMATS } from '../../message/formats.ts';
import { type BackupReader, diskOf } from '../../server/backup-reader.ts';
import { registerFormats } from '../../server/protocols.ts';
import { openReadOnly } from '../../storage/backup/read-only-store.ts';
import { StorageContext } from '../../storage/context.ts';
import { DurableMap } from '../../storage/durable-map.ts';
import { FileVolume } from '../../storage/journal/file/file-volume.ts';
import type { Journal } from '../../storage/journal/journal.ts';
import type { LogStore } from '../../storage/log/log-store.ts';
import { AUDIT_JOURNAL, NODE_JOURNAL, SHARED_JOURNAL, TOPOLOGY_JOURNAL } from '../../storage/storage.ts';
import { runUnpaced } from '../../support/async/pacer.ts';
import type { Clock } from '../../support/clock.ts';
import { asDamage, DamageError } from '../../support/errors.ts';
import { SILENT } from '../../support/logger.ts';

/** A backup of any format, or the data directory of a broker that has stopped, read without being changed. */
export class BackupContents {
  /** Set by `open`. */
  entries!: StoredEntry[];
  readonly #backup: BackupReader;
  readonly #volume: FileVolume;
  readonly #context: StorageContext;

  private constructor(backup: BackupReader, clock: Clock) {
    this.#backup = backup;
    this.#volume = new FileVolume(diskOf(backup), backup.place, SILENT);
    this.#context = new StorageContext(clock, SILENT, () => {});
    this.#context.batches = BATCH_FORMATS;
  }

  static async open(backup: BackupReader, clock: Clock): Promise<BackupContents> {
    const contents = new BackupContents(backup, clock);
    if (contents.#has(NODE_JOURNAL))
      throw new Error(
        `${backup.place} is the data directory of a node, which has only a part of its cluster's data`,
      );
    if (!contents.#has(TOPOLOGY_JOURNAL) || !contents.#has(SHARED_JOURNAL))
      throw new Error(`${backup.place} is not a Keyway backup`);
    await registerFormats();
    const topology = await DurableMap.open(
      contents.#context,
      await contents.#openJournal(TOPOLOGY_JOURNAL),
    ).catch((error: unknown) => {
      throw asDamage(error, `journal '${TOPOLOGY_JOURNAL}'`);
    });
    contents.entries = runUnpaced(lastingEntries(topology.entries()));
    return contents;
  }

  get hasAuditTrail(): boolean {
    return this.#has(AUDIT_JOURNAL);
  }

  async openStore(name: string): Promise<LogStore> {
    return openReadOnly(name, await this.#openJournal(name), this.#context);
  }

  #has(journal: string): boolean {
    return [...this.#backup.sizes.keys()].some((name) => name.startsWith(`${journal}/`));
  }

  #openJournal(name: string): Promise<Journal> {
    if (!this.#has(name))
      throw new DamageError(`${this.#backup.place} is damaged: its journal '${name}' is missing`);
    return this.#volume.open(name, true);
  }
}
