import assert from 'node:assert/strict';
import { once } from 'node:events';
import { existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { get } from 'node:http';
import { dirname, join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { test } from 'node:test';
import { extract } from 'tar-stream';
import { hashPublicPassword } from '../../src/broker/access/passwords.ts';
import { REAL_DISK } from '../../src/storage/journal/file/disk.ts';
import { FileVolume } from '../../src/storage/journal/file/file-volume.ts';
import { Deferred } from '../../src/support/async/deferred.ts';
import { SILENT } from '../../src/support/logger.ts';
import { bodies, connect, consume, drain, openChannel, publish, range, until } from '../support/amqp.ts';
import { temporaryDirectory } from '../support/serve.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';
import { startServer } from './fixtures/server.ts';

const ROUTE = '/api/keyway/backup';
const STREAM = { arguments: { 'x-queue-type': 'stream' } };

async function start(t, settings, parts) {
  const scene = await startServer(t, settings, parts);
  const connection = await connect(t, scene.server.amqpUrl);
  return { ...scene, connection, channel: await openChannel(connection) };
}

/** Returns the directory. */
async function unpack(archive, expectedBytes) {
  const directory = temporaryDirectory();
  const entries = extract();
  entries.end(archive);
  let bytes = 0;
  for await (const entry of entries) {
    const path = join(directory, entry.header.name);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, await buffer(entry));
    bytes += entry.header.size;
  }
  assert.equal(bytes, Number(expectedBytes));
  return directory;
}

test('a backup under load, with sealing running, has all that was confirmed and not acked', async (t) => {
  const dataDir = temporaryDirectory();
  const segments = () => readdirSync(join(dataDir, 'messages')).filter((name) => name.endsWith('.segment'));
  // The copy of each snapshot begins only when sealing has given up files that it needs.
  const gate = new Deferred();
  const disk = {
    ...REAL_DISK,
    async open(path, flags) {
      if (flags === 'r') await gate.promise;
      return REAL_DISK.open(path, flags);
    },
  };
  const volume = new FileVolume(disk, dataDir, SILENT, 2048);
  const { channel, connection, request } = await start(t, {}, { volume, sizes: SMALL_SIZES });
  await channel.assertQueue('kept');
  await channel.assertQueue('churn');
  await channel.assertQueue('events', STREAM);
  await channel.assertQueue('doomed', STREAM);
  await publish(channel, '', 'doomed', ['last words']);
  await (await openChannel(connection)).consume('churn', () => {}, { noAck: true });

  let confirmed = 0;
  let isLoading = true;
  const load = (async () => {
    for (; isLoading; confirmed++) {
      for (const queue of ['kept', 'events'])
        channel.sendToQueue(queue, Buffer.from(String(confirmed)), { persistent: true });
      await publish(
        channel,
        '',
        'churn',
        range(8, () => 'x'.repeat(500)),
      );
    }
  })();
  t.after(() => (isLoading = false));
  await until(() => confirmed >= 20);

  const oldestSegment = async () => {
    const { files, release } = await volume.snapshot();
    await release();
    return files.find(({ name }) => /^messages.*segment$/.test(name)).name;
  };
  const snapshots = t.mock.method(volume, 'snapshot');
  const confirmedBefore = confirmed;
  const responding = request(ROUTE);
  await until(() => snapshots.mock.callCount() > 0);
  const { files } = await snapshots.mock.calls[0].result;
  const pinned = files.map(({ name }) => name).filter((name) => /^messages.*segment$/.test(name));
  await (await openChannel(connection)).deleteQueue('doomed');
  await until(async () => (await oldestSegment()) > pinned.at(-1));
  assert.ok(existsSync(join(dataDir, pinned[0])));
  gate.resolve();
  const response = await responding;
  const copy = await unpack(await buffer(response.body), response.headers.get('x-keyway-backup-bytes'));
  isLoading = false;
  await load;
  await until(() => segments().every((name) => !pinned.includes(`messages/${name}`)));

  const restored = await start(t, { dataDir: copy });
  const kept = bodies(await drain(restored.channel, 'kept'));
  assert.ok(kept.length >= confirmedBefore && kept.length < confirmed);
  assert.deepEqual(kept, range(kept.length, String));
  await restored.channel.prefetch(10_000);
  const read = async (queue, count) =>
    bodies(
      await (
        await consume(restored.channel, queue, { arguments: { 'x-stream-offset': 'first' } })
      ).take(count),
    );
  assert.deepEqual(await read('events', confirmedBefore), range(confirmedBefore, String));
  assert.deepEqual(await read('doomed', 1), ['last words']);
});

/** A backup that is too large for the socket's buffers, and whose client has yet to read. */
async function stalledBackup(t) {
  const dataDir = temporaryDirectory();
  const files = { open: 0, bytesRead: 0 };
  const disk = {
    ...REAL_DISK,
    async open(path, flags) {
      const file = await REAL_DISK.open(path, flags);
      if (flags !== 'r') return file;
      files.open++;
      return {
        read: (...parameters) => ((files.bytesRead += parameters[2]), file.read(...parameters)),
        close: () => (files.open--, file.close()),
      };
    },
  };
  const { server, broker, channel } = await start(t, {}, { volume: new FileVolume(disk, dataDir, SILENT) });
  await channel.assertQueue('large', STREAM);
  for (const _ of range(8)) await publish(channel, '', 'large', [Buffer.alloc(4 << 20)]);
  const [response] = await once(get(server.httpUrl + ROUTE, { auth: 'guest:guest' }), 'response');
  t.after(() => response.destroy());
  const journal = join(dataDir, 'messages');
  const segments = readdirSync(journal)
    .filter((name) => name.endsWith('.segment'))
    .sort()
    .map((name) => join(journal, name));
  await until(() => files.bytesRead > 1 << 20);
  return { broker, channel, response, segments, files };
}

test('a client that does not read holds the copy back, and one that goes away releases everything', async (t) => {
  const { broker, channel, response, segments, files } = await stalledBackup(t);
  await channel.deleteQueue('large');
  await assert.rejects(broker.storage.erase(), /a backup is still reading/);
  assert.ok(segments.every(existsSync));
  assert.ok(files.bytesRead < 24 << 20, `read ${files.bytesRead} bytes`);
  response.destroy();
  await until(() => !segments.some(existsSync) && files.open === 0);
});

test('a backup that cannot be read to its end breaks the connection', async (t) => {
  const { response, segments, files } = await stalledBackup(t);
  rmSync(segments.at(-1));
  await assert.rejects(buffer(response), /aborted/);
  await until(() => files.open === 0);
});

test('the list of what a client has may be long, and a line that is wrong is named', async (t) => {
  const { request } = await start(t, { dataDir: temporaryDirectory() });
  const lines = range(200_000, (index) => `messages/${String(index).padStart(16, '0')}.sealed 67108864\n`);
  const response = await request(ROUTE, { method: 'POST', body: lines.join('') });
  await unpack(await buffer(response.body), response.headers.get('x-keyway-backup-bytes'));
  const refusal = await request(ROUTE, { method: 'POST', body: `${lines[0]}topology/journal.bookmark 40` });
  assert.deepEqual([refusal.status, (await refusal.json()).reason.slice(0, 6)], [400, 'line 2']);
});

test('a broker in memory refuses, and so does any broker for a user who is no administrator', async (t) => {
  const { broker, request } = await start(t);
  const response = await request(ROUTE);
  assert.equal(response.status, 400);
  assert.match((await response.json()).reason, /runs in memory/);
  broker.users.set({ name: 'watcher', password: hashPublicPassword('pw'), tags: ['monitoring'], limits: {} });
  for (const method of ['GET', 'POST'])
    assert.equal((await request(ROUTE, { method, as: 'watcher:pw' })).status, 401);
});
