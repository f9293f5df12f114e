import assert from 'node:assert/strict';
import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { publish } from '../support/amqp.ts';
import { keyway, refusal, temporaryDirectory } from '../support/serve.ts';
import { payloads, startRig } from './rig.ts';

const QUEUE = 'orders\u001b[2J';

async function filled(t) {
  const dataDir = join(temporaryDirectory(), 'data');
  const rig = await startRig(t, { dataDir });
  const channel = await rig.channel();
  await channel.assertQueue(QUEUE);
  for (const body of ['first', 'second', 'third']) await publish(channel, '', QUEUE, [body]);
  return { dataDir, rig };
}

async function check(t, exitCode, ...parameters) {
  const run = keyway(t, ['check', ...parameters]);
  assert.equal(await run.ended, exitCode, run.stdout + run.stderr);
  return run.stdout + run.stderr;
}

function spoil(path, text) {
  const bytes = readFileSync(path);
  bytes[bytes.indexOf(text)] ^= 1;
  writeFileSync(path, bytes);
}

const stateOf = (directory) =>
  ['', ...readdirSync(directory, { recursive: true })].map((name) => [
    name,
    statSync(join(directory, name)).ctimeMs,
  ]);

test('it refuses a directory that is in use, and passes a sound one', async (t) => {
  const { dataDir, rig } = await filled(t);
  assert.match(await check(t, 1, dataDir), new RegExp(`is locked: it is in use by process ${process.pid}`));
  await rig.stop();
  assert.equal(await check(t, 0, '--data-dir', dataDir), `${dataDir} is sound, and holds 3 messages.\n`);
});

test('it names what is lost, saves the rest, and leaves the original alone', async (t) => {
  const { dataDir, rig } = await filled(t);
  await rig.stop();
  spoil(join(dataDir, 'messages', '0000000000000000.segment'), 'second');
  const before = stateOf(dataDir);
  const said = await check(t, 1, dataDir);
  assert.match(said, /^damage: .*0000\.segment is damaged from byte \d+ to byte \d+$/m);
  assert.ok(said.includes("lost: queue 'orders\\u001b[2J' in vhost '/': 1 message, at offset 1\n"), said);
  const { lost, salvagedTo } = JSON.parse(await check(t, 0, dataDir, '--salvage', '--json'));
  assert.deepEqual([lost[0].name, lost[0].offsets, salvagedTo], [QUEUE, [[1, 1]], `${dataDir}-salvaged`]);
  assert.deepEqual(stateOf(dataDir), before);
  const salvaged = await startRig(t, { dataDir: salvagedTo });
  assert.deepEqual(payloads(await salvaged.browse(encodeURIComponent(QUEUE))), ['first', 'third']);
});

test('a broker that will not start says how to check its directory', async (t) => {
  const { dataDir, rig } = await filled(t);
  await rig.stop();
  spoil(join(dataDir, 'topology', '0000000000000000.segment'), 'orders');
  assert.ok((await refusal(t, 1, ['--data-dir', dataDir])).includes(`keyway check ${dataDir}`));
});

test('it refuses a wrong source or destination', async (t) => {
  const { dataDir, rig } = await filled(t);
  await rig.stop();
  const other = temporaryDirectory();
  symlinkSync(dataDir, join(other, 'link'));
  mkdirSync(join(other, 'empty'));
  assert.match(
    await check(t, 2, dataDir, '--salvage', join(other, 'link', 'new')),
    /within the data directory/,
  );
  assert.match(await check(t, 1, dataDir, '--salvage', other), /is not empty/);
  assert.match(await check(t, 1, join(other, 'empty'), '--salvage'), /is not a Keyway data directory/);
  assert.match(await check(t, 1, join(other, 'none')), /there is no directory/);
  assert.ok(!existsSync(join(other, 'empty-salvaged')));
});
