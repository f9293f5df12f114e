import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { fillOrUndo, FolderWriter } from '../../../server/backup-folder.ts';
import type { BackupReader } from '../../../server/backup-reader.ts';
import { counted } from '../../../support/counted.ts';
import { DamageError, describeError, MalformedError, UsageError } from '../../../support/errors.ts';
import { SILENT } from '../../../support/logger.ts';
import { ApiError } from '../client/api.ts';
import type { ClientCommand, Context } from '../client/command.ts';
import { withProgress } from '../client/progress.ts';
import { stopSignal } from '../stop-signal.ts';
import { ENDPOINT_OPTION, isInObjectStore, type PlaceOptions, withObjectBackup } from './backup-place.ts';

const DOWNLOAD_STEP_BYTES = 8 << 20;

export const RESTORE_COMMAND: ClientCommand = {
  usage: 'restore <directory>',
  summary: 'load a backup, from a folder or from s3://BUCKET/PREFIX, into an empty cluster',
  options: {
    '--to <directory>': "only copy a backup from s3:// into a new folder, which 'serve --data-dir' opens",
    ...ENDPOINT_OPTION,
  },
  async run(context: Context<PlaceOptions & { to?: string }>, [place]) {
    const { options } = context;
    const { to } = options;
    const signal = stopSignal('fatal');
    if (isInObjectStore(place, options)) {
      return withObjectBackup(place, options, async (objects) => {
        const backup = await objects.open();
        return to === undefined
          ? load(context, backup, signal)
          : download(context, backup, resolve(to), signal);
      });
    }
    if (to !== undefined)
      throw new UsageError(
        "--to is for a backup at s3://. 'keyway serve --data-dir' opens a folder as it is",
      );
    const root = resolve(place);
    if (!existsSync(root)) throw new Error(`there is no directory ${root}`);
    const [{ lockForReading }, { readBackupFolder }] = await Promise.all([
      import('../../../server/data-directory.ts'),
      import('../../../server/backup-reader.ts'),
    ]);
    const unlock = lockForReading(root);
    return readBackupFolder(root)
      .then((backup) => load(context, backup, signal))
      .finally(unlock);
  },
};

async function load({ api, out }: Context, backup: BackupReader, signal: AbortSignal): Promise<void> {
  const [{ BackupContents }, { checkCommitsAreFinished }, { Upload }, { SystemClock }] = await Promise.all([
    import('../../restore/backup-contents.ts'),
    import('../../restore/unfinished-commits.ts'),
    import('../../restore/upload.ts'),
    import('../../../server/system-clock.ts'),
  ]);
  const contents = await BackupContents.open(backup, new SystemClock(SILENT));
  await checkCommitsAreFinished(contents, backup.place);
  const upload = await Upload.begin(api, contents, signal);
  let isCommitting = false;
  try {
    await withProgress(out, { label: 'Restoring', total: totalOf(backup) }, (setDone) =>
      upload.sendLogs(setDone),
    );
    isCommitting = true;
    await upload.commit();
  } catch (error) {
    // The cluster discards the logs by itself if this fails too.
    await upload.abandon().catch(() => {});
    const cause = signal.aborted ? 'it was interrupted' : describeError(error);
    const isInDoubt = isCommitting && !(error instanceof ApiError && error.status < 500);
    const outcome = isInDoubt ? 'the cluster has all of the backup or none of it' : 'nothing was restored';
    throw new Error(`the restore failed, and ${outcome}: ${cause}. ${adviceFor(error)}`, { cause: error });
  }
  const { queues, messages, heldMessages, archivedBytes } = upload.restored;
  out.report(
    { directory: backup.place, ...upload.restored },
    `Restored ${counted(queues, 'queue')} with ${counted(messages, 'message')}, and ${counted(heldMessages, 'held message')}, from ${backup.place}.`,
  );
  // A request that could add entries to a cluster's trail could also forge them, and push true entries out.
  if (contents.hasAuditTrail)
    out.warn(
      "the backup's audit trail is not restored: keep the backup, and serve a copy of it to read that trail",
    );
  if (archivedBytes > 0)
    out.warn(
      `${counted(archivedBytes, 'byte')} of streams are only in the archive, so the nodes need the original's --archive`,
    );
}

function adviceFor(error: unknown): string {
  if (error instanceof DamageError || error instanceof MalformedError)
    return "Run 'keyway check --salvage' on the backup, and restore the salvage";
  return error instanceof ApiError && error.status === 413
    ? 'Restore through a node with a higher --max-message-size, since a request may have twice that size'
    : 'It is safe to run it again';
}

async function download(
  { out }: Context,
  backup: BackupReader,
  root: string,
  signal: AbortSignal,
): Promise<void> {
  const total = totalOf(backup);
  if (![...backup.sizes.keys()].some((name) => name.startsWith('topology/')))
    throw new Error(`${backup.place} is not a Keyway backup`);
  await fillOrUndo(root, () =>
    withProgress(out, { label: 'Copying', total }, async (setDone) => {
      const folder = new FolderWriter(root);
      let bytes = 0;
      async function* read(name: string, size: number): AsyncGenerator<Buffer> {
        for (let from = 0; from < size; from += DOWNLOAD_STEP_BYTES) {
          signal.throwIfAborted();
          const piece = await backup.read(name, from, Math.min(size, from + DOWNLOAD_STEP_BYTES));
          setDone((bytes += piece.length));
          yield piece;
        }
      }
      for (const [name, size] of backup.sizes) await folder.write(name, size, read(name, size));
      if (bytes !== total) throw new Error(`${bytes} bytes came, of ${total}`);
      await folder.sync();
    }),
  );
  out.report({ directory: root, bytes: total }, `Copied ${counted(total, 'byte')} to ${root}.`);
}

function totalOf({ sizes }: BackupReader): number {
  return [...sizes.values()].reduce((sum, size) => sum + size, 0);
}
