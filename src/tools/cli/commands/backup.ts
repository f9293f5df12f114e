import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import type { Readable } from 'node:stream';
import { type BackupWriter, fillOrUndo, FolderWriter, isWithin } from '../../../server/backup-folder.ts';
import type { EarlierBackup } from '../../../server/earlier-backup.ts';
import { BACKUP_HEADERS } from '../../../support/backup-headers.ts';
import { counted } from '../../../support/counted.ts';
import { describeError, hasErrorCode, UsageError } from '../../../support/errors.ts';
import type { ClientCommand, Context } from '../client/command.ts';
import { withProgress } from '../client/progress.ts';
import { stopSignal } from '../stop-signal.ts';
import { ENDPOINT_OPTION, isInObjectStore, type PlaceOptions, withObjectBackup } from './backup-place.ts';

type BackupContext = Context<PlaceOptions & { from?: string; partial?: boolean }>;

interface Downloaded {
  readonly copiedBytes: number;
  readonly reusedBytes: number;
  readonly archivedBytes: number;
  /** Present only in a partial backup. */
  readonly missingNodes: string[] | undefined;
}

export const BACKUP_COMMAND: ClientCommand = {
  usage: 'backup <directory>',
  summary:
    "copy the running broker or cluster into a new or empty folder that 'serve --data-dir' opens, or to s3://BUCKET/PREFIX",
  options: {
    '--from <directory>': 'an earlier backup, whose sealed segments are linked and not downloaded',
    '--partial': 'leave out the messages of the classic queues whose node is down',
    ...ENDPOINT_OPTION,
  },
  async run(context: BackupContext, [place]) {
    const { options, out } = context;
    const { from } = options;
    const signal = stopSignal('fatal');
    const isInStore = isInObjectStore(place, options);
    const downloaded = await (isInStore ? toObjectStore : toFolder)(context, place, signal).catch(
      (error: unknown) => {
        throw signal.aborted ? new Error('the backup was interrupted, and nothing was kept') : error;
      },
    );
    const { copiedBytes, reusedBytes, archivedBytes, missingNodes = [] } = downloaded;
    const bytes = copiedBytes + reusedBytes;
    const shares =
      from === undefined ? '' : `: ${copiedBytes} copied, and ${reusedBytes} reused from ${from}`;
    out.report(
      { directory: isInStore ? place : resolve(place), bytes, ...downloaded },
      `Backed up ${counted(bytes, 'byte')} to ${place}${shares}.`,
    );
    if (archivedBytes > 0) {
      out.warn(
        `the backup only refers to ${counted(archivedBytes, 'byte')} in the archive, which the broker's retention will delete`,
      );
    }
    for (const node of missingNodes)
      out.warn(`node '${node}' is down, so its classic queues are empty in the backup`);
  },
};

async function toObjectStore(context: BackupContext, url: string, signal: AbortSignal): Promise<Downloaded> {
  if (context.options.from !== undefined) throw new UsageError('--from links files, so it needs two folders');
  return withObjectBackup(url, context.options, (objects) =>
    objects.fillOrUndo(() => download(context, objects, signal)),
  );
}

function toFolder(context: BackupContext, directory: string, signal: AbortSignal): Promise<Downloaded> {
  const { from } = context.options;
  const root = resolve(directory);
  const folder = new FolderWriter(root);
  const backUp = (earlier?: EarlierBackup): Promise<Downloaded> =>
    fillOrUndo(root, async () => {
      const downloaded = await download(context, folder, signal, earlier && { earlier, folder });
      await folder.sync();
      return downloaded;
    });
  if (from === undefined) return backUp();
  return withEarlier(from, root, async (earlier) => {
    const { SealedScan } = await import('../../check/sealed-scan.ts');
    const isSound = (segment: string, bytes: Buffer): boolean =>
      new SealedScan(segment, bytes).gaps.length === 0;
    for (const name of await earlier.dropDamaged(isSound, signal))
      context.out.warn(`${name} is damaged in ${from}, and is not reused. Run 'keyway check' on that backup`);
    return backUp(earlier);
  });
}

/** Keeps brokers out of the earlier backup meanwhile, since a broker deletes files. */
async function withEarlier<Result>(
  from: string,
  root: string,
  use: (earlier: EarlierBackup) => Promise<Result>,
): Promise<Result> {
  if (from === '') throw new UsageError('--from needs the folder of an earlier backup');
  if (isInObjectStore(from, {})) throw new UsageError('--from links files, so it needs two folders');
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
  { api, out, options }: BackupContext,
  writer: BackupWriter,
  signal: AbortSignal,
  sharing?: { readonly earlier: EarlierBackup; readonly folder: FolderWriter },
): Promise<Downloaded> {
  const list = sharing && { body: sharing.earlier.list(), headers: { 'content-type': 'text/plain' } };
  const archive = await api.open(
    list ? 'POST' : 'GET',
    `/keyway/backup${options.partial ? '?partial=true' : ''}`,
    {
      ...list,
      signal,
    },
  );
  const [copiedBytes, reusedBytes, archivedBytes] = (['sent', 'reused', 'archived'] as const).map((header) =>
    Number(archive.headers[BACKUP_HEADERS[header]] ?? 0),
  );
  const missingNodes = archive.headers[BACKUP_HEADERS.missingNodes]?.toString().split(',');
  const total = copiedBytes + reusedBytes;
  try {
    if (!(copiedBytes > 0)) throw new Error('the server did not send a backup');
    await withProgress(out, { label: 'Copying', total }, async (setDone) => {
      let bytes = 0;
      const count = (more: number): void => setDone((bytes += more));
      // Copying from another file system is slow, so it waits until the broker has let go of its files.
      for (const name of await unpack(archive, writer, sharing?.earlier, count)) {
        signal.throwIfAborted();
        count(await sharing!.earlier.share(name, await sharing!.folder.prepare(name)));
      }
      if (bytes !== total) throw new Error(`${bytes} bytes came, of ${total}`);
    });
    return { copiedBytes, reusedBytes, archivedBytes, missingNodes };
  } catch (error) {
    const reason = hasErrorCode(error, 'ECONNRESET')
      ? 'the broker broke off; see its log'
      : describeError(error);
    throw new Error(`the backup failed, and nothing was kept: ${reason}`, { cause: error });
  } finally {
    archive.destroy();
  }
}

/** Resolves with the names of the files to take from the earlier backup. */
async function unpack(
  archive: Readable,
  writer: BackupWriter,
  earlier: EarlierBackup | undefined,
  count: (bytes: number) => void,
): Promise<string[]> {
  const entries = (await import('tar-stream')).extract();
  const links: string[] = [];
  async function* counting(pieces: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const piece of pieces) {
      count(piece.length);
      yield piece;
    }
  }
  if (archive.errored) throw archive.errored;
  archive.on('error', (error) => entries.destroy(error)).pipe(entries);
  for await (const entry of entries) {
    const { name, type, size } = entry.header;
    if (type === 'file') await writer.write(name, size!, counting(entry as AsyncIterable<Buffer>));
    else if (type === 'link' && earlier?.sizes.has(name)) links.push(name);
    else if (type !== 'directory')
      throw new Error(`the archive's entry '${name}' is not a file or folder inside the backup`);
    entry.resume();
  }
  return links;
}
