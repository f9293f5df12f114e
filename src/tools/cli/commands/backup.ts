import { existsSync } from 'node:fs';
import * as fs from 'node:fs/promises';
import { dirname, isAbsolute, relative, resolve, sep } from 'node:path';
import type { Readable } from 'node:stream';
import { fillOrUndo, isWithin, PRIVATE_FOLDER, syncFolder } from '../../../server/backup-folder.ts';
import type { EarlierBackup } from '../../../server/earlier-backup.ts';
import { BACKUP_HEADERS } from '../../../support/backup-headers.ts';
import { counted } from '../../../support/counted.ts';
import { describeError, hasErrorCode, UsageError } from '../../../support/errors.ts';
import { ApiError } from '../client/api.ts';
import type { ClientCommand, Context } from '../client/command.ts';
import { withProgress } from '../client/progress.ts';
import { stopSignal } from '../stop-signal.ts';

interface BackupSizes {
  readonly copiedBytes: number;
  readonly reusedBytes: number;
  readonly archivedBytes: number;
}

/** What has been unpacked. The files are durable, but their folders are not yet. */
interface Unpacked {
  bytes: number;
  readonly folders: Set<string>;
  /** The files to take from the earlier backup. */
  readonly links: string[];
}

export const BACKUP_COMMAND: ClientCommand = {
  usage: 'backup <directory>',
  summary: "copy the running broker into a new or empty folder that 'serve --data-dir' opens",
  options: { '--from <directory>': 'an earlier backup, whose sealed segments are linked and not downloaded' },
  async run(context: Context<{ from?: string }>, [directory]) {
    const { from } = context.options;
    const root = resolve(directory);
    const signal = stopSignal('fatal');
    const backUp = (earlier?: EarlierBackup): Promise<BackupSizes> =>
      fillOrUndo(root, () => download(context, root, earlier, signal));
    const sizes = await (from === undefined ? backUp() : withEarlier(from, root, backUp)).catch(
      (error: unknown) => {
        throw signal.aborted ? new Error('the backup was interrupted, and nothing was kept') : error;
      },
    );
    const { copiedBytes, reusedBytes, archivedBytes } = sizes;
    const bytes = copiedBytes + reusedBytes;
    const shares =
      from === undefined ? '' : `: ${copiedBytes} copied, and ${reusedBytes} reused from ${from}`;
    context.out.report(
      { directory: root, bytes, ...sizes },
      `Backed up ${counted(bytes, 'byte')} to ${directory}${shares}.`,
    );
    if (archivedBytes > 0) {
      context.out.warn(
        `the backup only refers to ${counted(archivedBytes, 'byte')} in the archive, which the broker's retention will delete`,
      );
    }
  },
};

/** Keeps brokers out of the earlier backup meanwhile, since a broker deletes files. */
async function withEarlier<Result>(
  from: string,
  root: string,
  use: (earlier: EarlierBackup) => Promise<Result>,
): Promise<Result> {
  if (from === '') throw new UsageError('--from needs the folder of an earlier backup');
  const earlierRoot = resolve(from);
  if (!existsSync(earlierRoot)) throw new Error(`there is no directory ${earlierRoot}`);
  if (isWithin(root, earlierRoot))
    throw new UsageError(`${root} is within the earlier backup, which must not change`);
  const [{ lockForReading }, { EarlierBackup }] = await Promise.all([
    import('../../../server/data-directory.ts'),
    import('../../../server/earlier-backup.ts'),
  ]);
  const unlock = lockForReading(earlierRoot);
  return EarlierBackup.read(earlierRoot).then(use).finally(unlock);
}

async function download(
  { api, out }: Context,
  root: string,
  earlier: EarlierBackup | undefined,
  signal: AbortSignal,
): Promise<BackupSizes> {
  const list = earlier && { body: earlier.list(), headers: { 'content-type': 'text/plain' } };
  const archive = await api
    .open(list ? 'POST' : 'GET', '/keyway/backup', { ...list, signal })
    .catch((error: unknown) => {
      const isOld = list !== undefined && error instanceof ApiError && error.status === 405;
      throw isOld ? new Error('this broker is too old for --from; leave it out') : error;
    });
  const [copiedBytes, reusedBytes, archivedBytes] = (['sent', 'reused', 'archived'] as const).map((header) =>
    Number(archive.headers[BACKUP_HEADERS[header]] ?? 0),
  );
  const total = copiedBytes + reusedBytes;
  try {
    if (!(copiedBytes > 0)) throw new Error('the server did not send a backup');
    await withProgress(out, { label: 'Copying', total }, async (setDone) => {
      const unpacked = await unpack(archive, root, earlier, setDone);
      // Copying from another file system is slow, so it waits until the broker has let go of its files.
      for (const name of unpacked.links) {
        signal.throwIfAborted();
        setDone((unpacked.bytes += await earlier!.share(name, root)));
      }
      if (unpacked.bytes !== total) throw new Error(`${unpacked.bytes} bytes came, of ${total}`);
      for (const folder of unpacked.folders) await syncFolder(folder);
    });
    return { copiedBytes, reusedBytes, archivedBytes };
  } catch (error) {
    const reason = hasErrorCode(error, 'ECONNRESET')
      ? 'the broker broke off; see its log'
      : describeError(error);
    throw new Error(`the backup failed, and nothing was kept: ${reason}`, { cause: error });
  } finally {
    archive.destroy();
  }
}

async function unpack(
  archive: Readable,
  root: string,
  earlier: EarlierBackup | undefined,
  setDone: (bytes: number) => void,
): Promise<Unpacked> {
  const entries = (await import('tar-stream')).extract();
  const folders = new Set([root]);
  const links: string[] = [];
  let bytes = 0;
  if (archive.errored) throw archive.errored;
  archive.on('error', (error) => entries.destroy(error)).pipe(entries);
  for await (const entry of entries) {
    const { name, type } = entry.header;
    const path = resolve(root, name);
    const inside = relative(root, path);
    const isKnown = type === 'file' || type === 'directory' || (type === 'link' && earlier?.sizes.has(name));
    if (isAbsolute(inside) || inside.split(sep)[0] === '..' || !isKnown)
      throw new Error(`the archive's entry '${name}' is not a file or folder inside the backup`);
    const folder = type === 'directory' ? path : dirname(path);
    if (!folders.has(folder)) await fs.mkdir(folder, PRIVATE_FOLDER);
    for (let each = folder; each.length > root.length; each = dirname(each)) folders.add(each);
    if (type !== 'file') {
      if (type === 'link') links.push(name);
      entry.resume();
      continue;
    }
    const file = await fs.open(path, 'wx', 0o600);
    try {
      for await (const chunk of entry as AsyncIterable<Buffer>) {
        await file.appendFile(chunk);
        setDone((bytes += chunk.length));
      }
      await file.sync();
    } finally {
      await file.close();
    }
  }
  return { bytes, folders, links };
}
