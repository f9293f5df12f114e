import assert from 'node:assert/strict';
import { appendFileSync, cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { crc32 } from '@node-rs/crc32';
import { startBroker } from '../../src/index.ts';
import { Server } from '../../src/server/server.ts';
import { embeddedDefaults } from '../../src/server/settings.ts';
import { Destination } from '../../src/storage/log/destination.ts';
import { bodies, connect, drain, openChannel, publish } from '../support/amqp.ts';
import { refusal, serve, temporaryDirectory } from '../support/serve.ts';

const FIRST_SEGMENT = '0000000000000000.segment';
/** Each fills a segment. */
const BIG = ['a', 'b'].map((letter) => letter.repeat(4 << 20));
const SMALL = ['first', 'second', 'third'];

let original;

/** A copy of a data directory as a crash leaves it, with three segments of messages and a stream. */
async function crashedDirectory(t) {
  original ??= fill(t);
  const directory = temporaryDirectory();
  cpSync(await original, directory, { recursive: true });
  const journal = join(directory, 'messages');
  const names = readdirSync(journal).filter((name) => name.endsWith('.segment'));
  assert.equal(names.length, 3);
  return { directory, segments: names.sort().map((name) => join(journal, name)) };
}

async function fill(t) {
  const directory = temporaryDirectory();
  const broker = await serve(t, ['--data-dir', directory]);
  const channel = await openChannel(await connect(t, broker.url));
  await channel.assertQueue('stream', { arguments: { 'x-queue-type': 'stream' } });
  await channel.assertQueue('big');
  await channel.assertQueue('small');
  for (const body of BIG) await publish(channel, '', 'big', [body]);
  for (const body of SMALL) await publish(channel, '', 'small', [body]);
  await broker.stop('SIGKILL');
  return directory;
}

function edit(path, change) {
  const bytes = readFileSync(path);
  change(bytes);
  writeFileSync(path, bytes);
}

async function assertRefused(t, directory, ...phrases) {
  const said = await refusal(t, 1, ['--data-dir', directory]);
  for (const phrase of phrases) assert.ok(said.includes(phrase), `no '${phrase}' in: ${said}`);
}

test('bytes after the last append are cut, and the journal goes on from there', async (t) => {
  const { directory, segments } = await crashedDirectory(t);
  appendFileSync(segments[2], Buffer.alloc(700, 0x5a));
  let broker = await serve(t, ['--data-dir', directory]);
  assert.match(broker.stdout, /"msg":"cut off bytes that hold no chunk"/);
  await publish(await openChannel(await connect(t, broker.url)), '', 'small', ['fourth']);
  await broker.stop('SIGKILL');
  broker = await serve(t, ['--data-dir', directory]);
  const channel = await openChannel(await connect(t, broker.url));
  assert.deepEqual(bodies(await drain(channel, 'small')), [...SMALL, 'fourth']);
});

test('an unknown format version is refused', async (t) => {
  const { directory } = await crashedDirectory(t);
  const path = join(directory, 'topology', FIRST_SEGMENT);
  edit(path, (bytes) => {
    bytes.writeUInt32BE(99, 8);
    bytes.writeUInt32BE(crc32(bytes.subarray(0, 36)), 36);
  });
  await assertRefused(t, directory, path, 'format version 99');
});

for (const [index, text] of [
  [0, 'aaaa'],
  [2, 'second'],
]) {
  test(`damage in the middle of segment ${index} is reported, and the file left as it is`, async (t) => {
    const { directory, segments } = await crashedDirectory(t);
    edit(segments[index], (bytes) => (bytes[bytes.indexOf(text)] ^= 1));
    const damaged = readFileSync(segments[index]);
    await assertRefused(t, directory, `${segments[index]} is damaged`);
    assert.ok(readFileSync(segments[index]).equals(damaged));
  });
}

test('damage behind a checkpoint is reported to its reader, and other queues go on', async (t) => {
  const { directory, segments } = await crashedDirectory(t);
  await (await startBroker({ dataDir: directory })).close();
  edit(segments[0], (bytes) => (bytes[bytes.indexOf('aaaa')] ^= 1));
  const broker = await serve(t, ['--data-dir', directory]);
  await assert.rejects((await openChannel(await connect(t, broker.url))).get('big'));
  assert.deepEqual(bodies(await drain(await openChannel(await connect(t, broker.url)), 'small')), SMALL);
  assert.ok(broker.stdout.includes(`${segments[0]} is damaged`));
});

for (const index of [0, 1, 2]) {
  test(`missing segment ${index} of 3 is reported`, async (t) => {
    const { directory, segments } = await crashedDirectory(t);
    rmSync(segments[index]);
    await assertRefused(t, directory, `${join(directory, 'messages')} is damaged: no segment file holds`);
  });
}

/** Only version 0.1.0 gave a stream a journal of its own. */
async function directoryWith(t, prefix) {
  if (prefix !== 'log-') return (await crashedDirectory(t)).directory;
  const directory = temporaryDirectory();
  cpSync('test/faults/format-1', directory, { recursive: true });
  return directory;
}

for (const prefix of ['topology', 'messages', 'log-']) {
  test(`a missing ${prefix} journal is reported`, async (t) => {
    const directory = await directoryWith(t, prefix);
    const name = readdirSync(directory).find((each) => each.startsWith(prefix));
    rmSync(join(directory, name), { recursive: true });
    await assertRefused(t, directory, `'${name}' is missing`);
  });

  test(`a ${prefix} journal that has lost all its files is reported`, async (t) => {
    const directory = await directoryWith(t, prefix);
    const name = readdirSync(directory).find((each) => each.startsWith(prefix));
    for (const file of readdirSync(join(directory, name))) rmSync(join(directory, name, file));
    await assertRefused(t, directory, name, 'is damaged');
  });
}

test('a topology entry of an unknown kind is refused, and the logs that only it names are kept', async (t) => {
  const directory = temporaryDirectory();
  const server = await Server.start({ ...embeddedDefaults(), dataDir: directory });
  const channel = await openChannel(await connect(t, server.amqpUrl));
  await channel.assertQueue('small');
  await publish(channel, '', 'small', SMALL);
  const { topology } = server.broker.storage;
  const key = JSON.stringify(['queue', '/', 'small']);
  topology.set(key, { ...topology.get(key), kind: 'mirror' });
  await server.close();
  const readJournal = () => readFileSync(join(directory, 'messages', FIRST_SEGMENT));
  const before = readJournal();
  await assert.rejects(startBroker({ dataDir: directory }), /an entry of the unknown kind 'mirror'/);
  assert.deepEqual(readJournal(), before);
});

test('a message of an unknown format fails its reader, and stays in its queue', async (t) => {
  const server = await Server.start(embeddedDefaults());
  t.after(() => server.close());
  const connection = await connect(t, server.amqpUrl);
  await (await openChannel(connection)).assertQueue('later');
  const { log } = server.broker.vhosts.get('/').queues.get('later');
  const payload = {
    flags: 0,
    span: 1,
    arrivedAt: Date.now(),
    storedSize: 1,
    writeTo: (bytes, at) => (bytes[at] = 77),
  };
  new Destination([log]).append(payload);
  const refused = new Promise((resolve) => connection.on('close', resolve));
  (await openChannel(connection)).get('later').catch(() => {});
  assert.match((await refused).message, /unknown format 77/);
  assert.equal(
    (await (await openChannel(await connect(t, server.amqpUrl))).checkQueue('later')).messageCount,
    1,
  );
});
