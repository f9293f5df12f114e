import assert from 'node:assert/strict';
import { existsSync, readdirSync, readFileSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { test } from 'node:test';
import tar from 'tar-stream';
import { labelLog } from '../../src/broker/held/held-log.ts';
import { startRig, STREAM } from '../faults/rig.ts';
import { bodies, drain, publish, range, until } from '../support/amqp.ts';
import { MemoryObjects } from '../support/memory-objects.ts';
import { refusal, temporaryDirectory } from '../support/serve.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';
import { clientOf, scene, standIn } from './fixture.ts';

const SIZE = 2048;
const HEADERS = { 'x-keyway-backup-bytes': 2 * SIZE };

/** An archive of a sound file and one more entry. */
function archiveWith(header) {
  const pack = tar.pack();
  pack.entry({ name: 'journal/first' }, Buffer.alloc(SIZE));
  if (header) pack.entry(header, header.type ? undefined : Buffer.alloc(SIZE));
  pack.finalize();
  return buffer(pack);
}

test('a backup of a running broker opens with its messages and users', async (t) => {
  const { cli, channel } = await scene(t, { dataDir: temporaryDirectory() });
  await channel.assertQueue('jobs');
  await publish(channel, '', 'jobs', range(100, String));
  await cli.ok('add_user ops secret');
  const dataDir = join(temporaryDirectory(), 'nightly', 'monday');
  await cli.ok(['backup', dataDir]);
  assert.equal(statSync(dataDir).mode & 0o777, 0o700);
  const restored = await scene(t, { dataDir });
  assert.deepEqual(bodies(await drain(restored.channel, 'jobs')), range(100, String));
  await restored.cli.ok('authenticate_user ops secret');
});

test('a served backup delivers what a cluster held as undelivered', async (t) => {
  const rig = await startRig(t, { dataDir: temporaryDirectory() });
  const channel = await rig.channel();
  await channel.assertQueue('jobs');
  await channel.assertExchange('work', 'direct');
  await publish(channel, 'work', 'nowhere', range(3, String));
  const [{ log }] = rig.server.broker.vhosts.get('/').held.logs;
  labelLog(log, { vhost: '/', label: { reason: 'undelivered', exchange: 'work', queue: 'jobs' } });
  await log.store.commit.flush();
  const dataDir = temporaryDirectory();
  await clientOf(t, rig.httpUrl.replace('//', '//guest:guest@')).ok(['backup', dataDir]);
  const restored = await (await startRig(t, { dataDir })).channel();
  await until(async () => (await restored.checkQueue('jobs')).messageCount === 3);
  assert.deepEqual(bodies(await drain(restored, 'jobs')), range(3, String));
});

const EVENTS = range(150, (index) => String(index).padEnd(200, '.'));
const sealedIn = (root) => readdirSync(join(root, 'messages')).filter((name) => name.endsWith('.sealed'));

const contentsOf = (root) =>
  readdirSync(root, { recursive: true })
    .sort((a, b) => a.localeCompare(b))
    .map((name) => [name, statSync(join(root, name)).isFile() && readFileSync(join(root, name))]);

async function withSealedStream(t, settings, queueArguments) {
  const rig = await startRig(t, { dataDir: temporaryDirectory(), sizes: SMALL_SIZES, ...settings });
  const channel = await rig.channel();
  await channel.assertQueue('events', { arguments: { ...STREAM.arguments, ...queueArguments } });
  const add = async (events) => {
    await publish(channel, '', 'events', events);
    await rig.server.broker.storage.erase();
  };
  await add(EVENTS.slice(0, 100));
  return { rig, add, cli: clientOf(t, rig.httpUrl.replace('//', '//guest:guest@')) };
}

test('a backup --from an earlier one links the sound segments, and never harms the earlier one', async (t) => {
  const { add, cli } = await withSealedStream(t);
  const [monday, tuesday] = [temporaryDirectory(), temporaryDirectory()];
  await cli.ok(['backup', monday]);
  await add(EVENTS.slice(100));
  const [short, flipped, ...whole] = sealedIn(monday);
  const statIn = (root, name) => statSync(join(root, 'messages', name));
  truncateSync(join(monday, 'messages', short), 100);
  const bytes = readFileSync(join(monday, 'messages', flipped));
  bytes[bytes.length >> 1] ^= 1;
  writeFileSync(join(monday, 'messages', flipped), bytes);
  const before = contentsOf(monday);
  const { stdout, stderr } = await cli.exits(0, ['backup', tuesday, '--from', monday, '--json']);
  const { reusedBytes } = JSON.parse(stdout);
  assert.ok(stderr.includes(`${flipped} is damaged`));
  const linked = sealedIn(tuesday).filter((name) => statIn(tuesday, name).nlink === 2);
  assert.deepEqual([linked, whole.length > 0], [whole, true]);
  assert.equal(
    reusedBytes,
    whole.reduce((sum, name) => sum + statIn(monday, name).size, 0),
  );

  const restored = await startRig(t, { dataDir: tuesday });
  assert.deepEqual(
    (await restored.browse('events')).map(({ payload }) => payload),
    EVENTS,
  );
  assert.match(
    await cli.fails(1, ['backup', join(temporaryDirectory(), 'new'), '--from', tuesday]),
    /is locked/,
  );
  await (await restored.channel()).deleteQueue('events');
  await restored.server.broker.storage.erase();
  assert.match(await cli.fails(2, ['backup', join(monday, 'new'), '--from', monday]), /within the earlier/);
  assert.deepEqual([sealedIn(tuesday), contentsOf(monday)], [[], before]);
});

test('a backup says how much it leaves in the archive, and has no identity', async (t) => {
  const objectStore = new MemoryObjects();
  const { rig, cli } = await withSealedStream(t, { objectStore }, { 'x-local-max-bytes': 1 });
  const { manifest } = rig.server.broker.storage.store('messages');
  await until(() => [...manifest.segments].every(({ isLocal }) => !isLocal));
  await rig.server.broker.storage.erase();
  const dataDir = temporaryDirectory();
  const { stdout, stderr } = await cli.exits(0, ['backup', dataDir, '--json']);
  const { length } = Buffer.concat([...objectStore.objects.values()]);
  assert.deepEqual(
    [JSON.parse(stdout).archivedBytes, existsSync(join(dataDir, 'identity'))],
    [length, false],
  );
  assert.match(stderr, /only refers to [\d,]+ bytes in the archive/);
  assert.equal((await (await startRig(t, { dataDir, objectStore })).browse('events')).length, 100);
});

test('a folder that holds anything is left alone', async (t) => {
  const { cli } = await scene(t, { dataDir: temporaryDirectory() });
  const directory = temporaryDirectory();
  writeFileSync(join(directory, 'precious'), '');
  assert.match(await cli.fails(1, ['backup', directory]), /not empty/);
  assert.deepEqual(readdirSync(directory), ['precious']);
});

test('an archive that is short, or holds more than files of its own, leaves nothing', async (t) => {
  const whole = await archiveWith({ name: 'second' });
  for (const [archive, expected] of [
    [await archiveWith(), /2048 bytes came, of 4096/],
    [whole.subarray(0, SIZE), /backup failed/],
    [await archiveWith({ name: '../outside' }), /not a file or folder inside/],
    [await archiveWith({ name: 'link', type: 'symlink', linkname: '..' }), /not a file or folder inside/],
    [await archiveWith({ name: 'link', type: 'link', linkname: 'link' }), /not a file or folder inside/],
    [await archiveWith({ name: 'journal/first' }), /EEXIST/],
  ]) {
    const url = await standIn(t, (_, response) => response.writeHead(200, HEADERS).end(archive));
    const parent = temporaryDirectory();
    assert.match(await clientOf(t, url).fails(1, ['backup', join(parent, 'nightly', 'monday')]), expected);
    assert.deepEqual(readdirSync(parent), []);
  }
});

test('a backup that is cut off leaves nothing, and one that is killed does not open', async (t) => {
  const start = (await archiveWith()).subarray(0, SIZE);
  let answer;
  const url = await standIn(t, (_, response) => (answer = response).writeHead(200, HEADERS).write(start));
  const cutOff = async (cut) => {
    const directory = temporaryDirectory();
    const run = clientOf(t, url).start(['backup', directory]);
    await until(() => existsSync(join(directory, 'journal/first')));
    cut(run);
    return { directory, code: await run.ended, said: run.stderr };
  };
  for (const cut of [() => answer.destroy(), (run) => run.stop('SIGINT')]) {
    const { directory, code, said } = await cutOff(cut);
    assert.match(said, /nothing was kept/);
    assert.deepEqual([code, readdirSync(directory)], [1, []]);
  }
  const { directory } = await cutOff((run) => run.stop('SIGKILL'));
  assert.match(await refusal(t, 1, ['--data-dir', directory]), /backup that did not finish/);
});
