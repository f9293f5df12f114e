import { pipeline } from 'node:stream/promises';
import { z } from '@hono/zod-openapi';
import type { Context } from 'hono';
import type { Pack } from 'tar-stream';
import { type Backup, ClusterBackups } from '../../broker/backup/cluster-backup.ts';
import type { Broker } from '../../broker/broker.ts';
import { fileOf } from '../../storage/backup/journal-files.ts';
import { SEALED_SUFFIX } from '../../storage/journal/file/sealed-files.ts';
import type { SnapshotFile } from '../../storage/journal/journal.ts';
import type { Storage } from '../../storage/storage.ts';
import { BACKUP_HEADERS } from '../../support/backup-headers.ts';
import type { Clock } from '../../support/clock.ts';
import { describeError } from '../../support/errors.ts';
import { checkRole } from '../authentication.ts';
import type { Env, HttpContext } from '../context.ts';
import { outsideEdit } from '../edits.ts';
import { badRequest } from '../errors.ts';
import { bodyFrom } from '../stream-text.ts';
import { defineRoute, type KeywayApi } from './api.ts';

const LISTED_FILE = /^[\w@.-]+\/\w+\.sealed \d+$/;
const BYTES = { schema: { type: 'integer' } } as const;

const TAR = {
  headers: {
    [BACKUP_HEADERS.sent]: { description: 'The size of its files in all', ...BYTES },
    [BACKUP_HEADERS.reused]: { description: 'The size of the files that are left out', ...BYTES },
    [BACKUP_HEADERS.archived]: { description: 'The size of what is only in the archive', ...BYTES },
    [BACKUP_HEADERS.missingNodes]: {
      description: 'The nodes whose classic queues are empty in it, between commas',
      schema: { type: 'string' },
    },
  },
  content: { 'application/x-tar': { schema: { type: 'string', format: 'binary' } } },
} as const;

const query = z.object({
  partial: z
    .enum(['true', 'false'])
    .optional()
    .describe('Leave out the messages of the classic queues whose node is down'),
});

const WHOLE = defineRoute({
  method: 'get',
  path: '/backup',
  summary: 'Copy the broker, or the whole cluster, as one data directory',
  request: { query },
  responses: {
    200: { description: 'A tar archive that `keyway serve --data-dir` opens once it is unpacked', ...TAR },
  },
});

const INCREMENTAL = defineRoute({
  method: 'post',
  path: '/backup',
  summary: 'Copy the data directory, without the sealed segments that an earlier backup has',
  middleware: [outsideEdit],
  request: {
    query,
    body: {
      description: 'A line for each sealed segment that the earlier backup has: `messages/NAME.sealed SIZE`',
      content: { 'text/plain': { schema: { type: 'string' } } },
    },
  },
  responses: {
    200: { description: 'A tar archive with a hard link in place of each file that is left out', ...TAR },
  },
});

export function addBackupRoutes(api: KeywayApi, { broker }: HttpContext): void {
  const { clock, cluster, storage, transactions } = broker;
  const { requests } = cluster;
  const backups =
    requests && new ClusterBackups({ clock, cluster, requests, transactions, topology: storage.topology });
  api.openapi(WHOLE, (c) => answer(c, ''));
  api.openapi(INCREMENTAL, async (c) => answer(c, await c.req.text()));

  async function answer(c: Context<Env>, listed: string): Promise<Response> {
    checkRole(c, 'administrator');
    const have = readList(listed);
    const { outgoing } = c.env;
    const { pack } = await import('tar-stream');
    const backup = await (backups?.take(c.req.query('partial') === 'true') ?? backUpAlone(broker));
    const files = [...backup.files, ...clockFileOf(clock)];
    const reused = new Set(files.filter(({ name, size }) => have.has(`${name} ${size}`)));
    // A file can fail before the answer has begun, when nothing listens to the archive yet. `fill` reports that failure.
    const archive = pack().on('error', () => {});
    const finish = (): void => {
      archive.destroy();
      void backup.release();
    };
    const fail = (error: unknown): void => {
      if (!outgoing.destroyed) broker.logger.error({ cause: describeError(error) }, 'a backup failed');
      // The broken connection tells the client that its archive is not whole.
      outgoing.destroy();
    };
    async function* send(): AsyncGenerator<Buffer> {
      try {
        yield* archive as AsyncIterable<Buffer>;
      } catch (error) {
        fail(error);
      }
    }
    fill(archive, files, reused).catch(fail);
    if (outgoing.destroyed) finish();
    else outgoing.once('close', finish);
    return c.body(bodyFrom(send()), 200, {
      'content-type': 'application/x-tar',
      'content-disposition': 'attachment; filename="keyway-backup.tar"',
      [BACKUP_HEADERS.sent]: String(totalOf(files) - totalOf(reused)),
      [BACKUP_HEADERS.reused]: String(totalOf(reused)),
      [BACKUP_HEADERS.archived]: String(backup.archivedBytes),
      ...(backup.missingNodes.length > 0 && { [BACKUP_HEADERS.missingNodes]: backup.missingNodes.join(',') }),
    });
  }
}

async function backUpAlone({ storage, transactions }: Broker): Promise<Backup> {
  // Within one journal a commit is one turn, which no snapshot can divide.
  const snapshot = await (storage.storeCount > 1
    ? transactions.betweenCommits(() => storage.snapshot())
    : storage.snapshot());
  return { ...snapshot, archivedBytes: bytesOnlyInArchive(storage, snapshot.files), missingNodes: [] };
}

function readList(text: string): Set<string> {
  const lines = text.split(/\r?\n/);
  const wrong = lines.findIndex((line) => line !== '' && !LISTED_FILE.test(line));
  if (wrong >= 0) throw badRequest(`line ${wrong + 1} is not a sealed segment's name, a space and its size`);
  return new Set(lines);
}

function totalOf(files: Iterable<{ readonly size: number }>): number {
  return Array.from(files).reduce((sum, { size }) => sum + size, 0);
}

function bytesOnlyInArchive({ stores }: Storage, files: readonly SnapshotFile[]): number {
  const names = new Set(files.map(({ name }) => name));
  return totalOf(
    Array.from(stores).flatMap((store) =>
      [...store.manifest.segments].filter(
        ({ name, isLocal, parts }) =>
          !isLocal && parts.length > 0 && !names.has(`${store.name}/${name}${SEALED_SUFFIX}`),
      ),
    ),
  );
}

/** While the broker's time lags the machine's, a restore without this file would age every message by the lag. */
function clockFileOf(clock: Clock): SnapshotFile[] {
  const time = clock.now();
  const bytes = Buffer.from(JSON.stringify({ time, wall: time + clock.skewMs }));
  return clock.skewMs > 0 ? [fileOf('clock', bytes)] : [];
}

async function fill(
  archive: Pack,
  files: readonly SnapshotFile[],
  reused: ReadonlySet<SnapshotFile>,
): Promise<void> {
  for (const file of files) {
    const { name, size } = file;
    if (!reused.has(file)) await pipeline(file.read(), archive.entry({ name, size, mode: 0o600 }));
    else
      await new Promise((done) =>
        archive.entry({ name, type: 'link', linkname: name }, done).on('error', done),
      );
  }
  archive.finalize();
}
