import { type StoreFiles, StoreSnapshot } from '../../storage/backup/store-snapshot.ts';
import type { SnapshotFile } from '../../storage/journal/journal.ts';
import { LogStore } from '../../storage/log/log-store.ts';
import { MovedError } from '../../support/errors.ts';
import type { Journals } from '../cluster/journals.ts';
import { labelOf } from '../held/held-log.ts';

/** What one call reads, unless its file ends first. Forwarded messages queue behind a piece. */
const PIECE_BYTES = 512 << 10;

export type ListedFile = Pick<SnapshotFile, 'name' | 'size'>;

export interface ListedFiles extends Pick<StoreFiles, 'archivedBytes'> {
  readonly journal: readonly ListedFile[];
  readonly sealed: readonly ListedFile[];
}

interface Backup {
  /** By journal. */
  readonly snapshots: Map<string, StoreSnapshot>;
  /** By name. A file is begun by its first `read`. */
  readonly files: Map<string, Iterator<Buffer> | AsyncIterator<Buffer>>;
}

/** A node's part in the backups under way: snapshots of the journals that it owns. Each backup has a random id. */
export class NodeSnapshots {
  readonly #journals: Journals;
  readonly #backups = new Map<string, Backup>();

  constructor(journals: Journals) {
    this.#journals = journals;
  }

  open(id: string): void {
    this.#backups.set(id, { snapshots: new Map(), files: new Map() });
  }

  async cutAcks(id: string, journal: string): Promise<void> {
    const store = this.#journals.journal(journal);
    if (!(store instanceof LogStore)) throw new MovedError(`journal '${journal}'`);
    const { snapshots } = this.#backup(id);
    snapshots.set(journal, new StoreSnapshot(store));
    await snapshots.get(journal)!.cutAcks();
  }

  cutMessages(id: string, journal: string): Promise<void> {
    return this.#backup(id).snapshots.get(journal)!.cutMessages();
  }

  /** The files have the logs with these ids, and any logs of held messages. */
  async list(id: string, journal: string, folder: string, logIds: ReadonlySet<number>): Promise<ListedFiles> {
    const { snapshots, files } = this.#backup(id);
    const found = await snapshots
      .get(journal)!
      .files(
        folder,
        (log) => logIds.has(log.id) || (journal === this.#journals.heldJournal && labelOf(log) !== undefined),
      );
    const list = ({ name, size, read }: SnapshotFile): ListedFile => {
      files.set(
        name,
        (async function* () {
          yield* read();
        })(),
      );
      return { name, size };
    };
    return { ...found, journal: found.journal.map(list), sealed: found.sealed.map(list) };
  }

  /** The file's next bytes. */
  async read(id: string, name: string): Promise<Buffer> {
    const file = this.#backup(id).files.get(name)!;
    const pieces: Buffer[] = [];
    for (
      let size = 0, next;
      size < PIECE_BYTES && !(next = await file.next()).done;
      size += next.value.length
    )
      pieces.push(next.value);
    return Buffer.concat(pieces);
  }

  close(id: string): void {
    for (const snapshot of this.#backups.get(id)?.snapshots.values() ?? []) snapshot.release();
    this.#backups.delete(id);
  }

  #backup(id: string): Backup {
    const backup = this.#backups.get(id);
    if (backup === undefined) throw new MovedError('the backup');
    return backup;
  }
}
