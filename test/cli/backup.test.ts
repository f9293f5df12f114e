import assert from 'node:assert/strict';
import { existsSync, readdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { test } from 'node:test';
import tar from 'tar-stream';
import { bodies, drain, publish, range, until } from '../support/amqp.ts';
import { refusal, temporaryDirectory } from '../support/serve.ts';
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
