// The archive in a real SeaweedFS, through the real command with its default sizes.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { jetstreamManager } from '@nats-io/jetstream';
import { connect } from '@nats-io/transport-node';
import { Seaweed } from '../../scripts/seaweed.js';
import { openS3 } from '../../src/storage/archive/s3.ts';
import { clientOf as cliOf } from '../cli/fixture.ts';
import { Clients } from '../faults/rig.ts';
import { consume, publish, range, until } from '../support/amqp.ts';
import { startCluster } from '../support/cluster.ts';
import { keyway, serve, temporaryDirectory } from '../support/serve.ts';

const MIB = 1 << 20;
/** Each message has 64 KiB. */
const IN_A_MIB = 16;
const PATIENCE_MS = 60_000;

const seaweed = await Seaweed.start();
after(() => seaweed.stop());

const bodyAt = (index) => Buffer.alloc(MIB / IN_A_MIB, `<secret ${index}>`);

class Stream {
  count = 0;

  async use(clients) {
    this.clients = clients;
    this.channel = await clients.channel();
    const limits = { 'x-queue-type': 'stream', 'x-local-max-bytes': 2 * MIB };
    await this.channel.assertQueue('log', { arguments: limits });
    return this;
  }

  grow(mebibytes) {
    return publish(
      this.channel,
      '',
      'log',
      range(mebibytes * IN_A_MIB, () => bodyAt(this.count++)),
    );
  }

  describe() {
    return this.clients.http('GET', 'queues/%2F/log');
  }

  archived() {
    return until(async () => (await this.describe()).local_bytes <= 2 * MIB, PATIENCE_MS);
  }

  async verify(first = 0) {
    const channel = await this.clients.channel();
    await channel.prefetch(this.count);
    const { messages } = await consume(channel, 'log', { arguments: { 'x-stream-offset': 'first' } });
    await until(() => messages.length >= this.count - first, PATIENCE_MS);
    assert.ok(messages.every(({ content }, index) => content.equals(bodyAt(first + index))));
    await channel.close();
  }

  async archiveFinding(pattern) {
    const find = async () =>
      (await this.clients.http('GET', 'keyway/doctor/%2F')).find(({ detail }) => pattern.test(detail));
    assert.equal((await until(find, PATIENCE_MS)).kind, 'archive');
  }
}

async function start(t, directory, env) {
  const run = await serve(t, ['--data-dir', directory], { env });
  const { amqp, pulsar, http } = run.ready;
  return Object.assign(run, { clients: new Clients(t, { amqpUrl: amqp, pulsarUrl: pulsar, httpUrl: http }) });
}

function filesIn(directory) {
  const entries = readdirSync(directory, { recursive: true, withFileTypes: true });
  return entries.filter((each) => each.isFile()).map(({ parentPath, name }) => join(parentPath, name));
}

const isEmpty = (prefix) => until(async () => (await seaweed.list(prefix)).length === 0, PATIENCE_MS);

test('an upload whose body fails ends with that failure, and leaves no object', async (t) => {
  const store = await openS3(seaweed.environmentFor('broken').KEYWAY_ARCHIVE, seaweed.endpoint);
  t.after(() => store.close());
  const { signal } = new AbortController();
  async function* body(pieces) {
    yield* range(pieces, () => Buffer.alloc(MIB));
    throw new Error('the disk failed');
  }
  for (const pieces of [0, 2])
    await assert.rejects(store.put('key', 4 * MIB, body(pieces), signal), /the disk failed/);
  await assert.rejects(store.get('key', 0, 1, signal), /the object is missing/);
  await store.remove('key', signal);
});

// SeaweedFS takes no large object in its first 15 seconds, which the start of a cluster partly fills.
test('a cluster trims NATS, erases, serves history after losing the owner, and deletes the objects', async (t) => {
  const { KEYWAY_ARCHIVE } = seaweed.environmentFor('cluster');
  const flags = [`--archive=${KEYWAY_ARCHIVE}`, `--archive-endpoint=${seaweed.endpoint}`];
  const { machines, natsUrls } = await startCluster(t, { flags });
  const clientsOf = ({ amqpUrl, httpUrl }) => new Clients(t, { amqpUrl, httpUrl: new URL(httpUrl).origin });
  const nats = await connect({ servers: natsUrls });
  t.after(() => nats.close());
  const { streams } = await jetstreamManager(nats);
  const listStreams = () => streams.list().next();

  const stream = await new Stream().use(clientsOf(machines[0]));
  const { channel, clients } = stream;
  await stream.grow(16);
  await stream.archived();
  const natsBytes = async () => (await listStreams()).reduce((sum, { state }) => sum + state.bytes, 0);
  await until(async () => (await natsBytes()) < 8 * MIB, PATIENCE_MS);

  for (const type of ['classic', 'quorum', 'stream']) {
    await channel.assertQueue(type, { arguments: { 'x-queue-type': type } });
    await publish(channel, '', type, ['<erase me>']);
    await (type === 'stream' ? channel.deleteQueue(type) : channel.purgeQueue(type));
  }
  const { erasedFrom } = await clientsOf(machines[1]).http('POST', 'keyway/erase');
  assert.match(erasedFrom.join(), /node 'a'.*node 'b'.*node 'c'.*NATS.*s3:/);
  const stored = machines.flatMap(({ dataDir }) => filesIn(dataDir)).map((path) => readFileSync(path));
  for (const { config, state } of await listStreams()) {
    for (let seq = state.first_seq; seq <= state.last_seq && state.messages > 0; seq++)
      stored.push(Buffer.from((await streams.getMessage(config.name, { seq }))?.data ?? []));
  }
  assert.ok(!stored.some((bytes) => bytes.includes('<erase me>')));

  for (const queue of ['classic', 'quorum']) await channel.deleteQueue(queue);
  const [backup, folder] = ['s3://keyway/backups/monday', join(temporaryDirectory(), 'monday')];
  const [cli, env] = [cliOf(t, machines[2].httpUrl), seaweed.environmentFor('cluster')];
  assert.match((await cli.exits(0, ['backup', backup], { env })).stderr, /only refers to/);
  assert.match(await cli.fails(1, ['backup', backup], { env }), /is not empty. Name a new prefix/);
  assert.match(
    await cli.fails(1, ['restore', backup], { env }),
    /the cluster is not empty: it has queue 'log'/,
  );
  await cli.ok(['restore', backup, '--to', folder], { env });
  assert.equal(JSON.parse(await cli.ok(['check', folder, '--json'], { env })).kept, stream.count);

  const { node } = await clients.http('GET', 'queues/%2F/log');
  await machines.find(({ name }) => name === node).node.kill();
  const survivor = clientsOf(machines.find(({ name }) => name !== node));
  await stream.use(survivor);
  await until(async () => ![node, undefined].includes((await stream.describe()).node), PATIENCE_MS);
  await stream.verify();
  await assert.rejects(survivor.http('POST', 'keyway/erase'), new RegExp(`503.*node '${node}' is down`));
  await stream.channel.deleteQueue('log');
  await isEmpty('cluster');

  await cliOf(t, machines.find(({ name }) => name !== node).httpUrl).ok(['restore', backup], { env });
  assert.equal((await stream.describe()).messages, stream.count);
});

test('history goes to the store, outlives kill -9 during uploads, and is erased and deleted there', async (t) => {
  const [directory, env] = [temporaryDirectory(), seaweed.environmentFor('main/path')];
  const stream = new Stream();
  let run = await start(t, directory, env);
  await (await stream.use(run.clients)).grow(10);
  await stream.archived();

  // The frozen store keeps the uploads in flight, and takes in what it was sent once the broker is dead.
  seaweed.daemon.freeze();
  await stream.grow(4);
  const isUploading = async () =>
    /^keyway_archive_waiting_bytes [1-9]/m.test(await (await fetch(`${run.ready.http}/metrics`)).text());
  await until(isUploading, PATIENCE_MS).finally(async () => {
    await run.stop('SIGKILL');
    seaweed.daemon.thaw();
  });
  run = await start(t, directory, env);
  await (await stream.use(run.clients)).archived();
  await stream.verify();

  const definition = { 'max-length-bytes': 9 * MIB };
  await run.clients.http('PUT', 'policies/%2F/trim', { pattern: 'log', definition });
  const first = 5 * IN_A_MIB;
  await until(async () => (await stream.describe()).messages === stream.count - first);
  const erase = keyway(t, ['erase'], { env: { KEYWAY_URL: run.ready.http } });
  assert.equal(await erase.ended, 0, erase.stderr);
  assert.match(erase.stdout, /owns in s3:\/\/keyway\/main\/path\nThis does not cover:/);
  await stream.archived();
  assert.equal(await run.stop('SIGTERM'), 0);
  assert.equal(run.stderr, '');
  const objects = await Promise.all((await seaweed.list('main/path')).map(({ Key }) => seaweed.read(Key)));
  const found = new Set();
  for (const bytes of [...objects, ...filesIn(directory).map((path) => readFileSync(path))])
    for (const [, index] of bytes.latin1Slice().matchAll(/<secret (\d+)>(?!<secret \1>)/g))
      found.add(Number(index));
  assert.deepEqual([Math.min(...found), found.size], [first, stream.count - first]);

  run = await start(t, directory, env);
  await (await stream.use(run.clients)).verify(first);
  await stream.channel.deleteQueue('log');
  await isEmpty('main/path');
});

test('wrong credentials, a missing bucket and a store that stops are named, and lose nothing', async (t) => {
  const [directory, env] = [temporaryDirectory(), seaweed.environmentFor('faults')];
  const stream = new Stream();
  let run = await start(t, directory, { ...env, AWS_SECRET_ACCESS_KEY: 'a-wrong-secret' });
  await (await stream.use(run.clients)).grow(6);
  await stream.archiveFinding(/Uploads fail[^:]*: it refuses the credentials/);
  assert.equal(await run.stop('SIGTERM'), 0);
  assert.doesNotMatch(run.stdout + run.stderr, /a-wrong-secret|test-only-key/);

  run = await start(t, temporaryDirectory(), { ...env, KEYWAY_ARCHIVE: 's3://no-such-bucket' });
  await (await new Stream().use(run.clients)).archiveFinding(/there is no such bucket/);
  await run.stop('SIGKILL');

  run = await start(t, directory, env);
  await (await stream.use(run.clients)).archived();
  await seaweed.daemon.kill();
  const reader = await run.clients.channel();
  const failure = once(reader, 'error');
  await reader.prefetch(1);
  await consume(reader, 'log', { arguments: { 'x-stream-offset': 'first' } });
  assert.match((await failure)[0].message, /cannot read from the archive: the connection was refused/);
  await stream.grow(4);
  await stream.archiveFinding(/Uploads fail[^:]*: the connection was refused/);
  await seaweed.resume();
  await stream.archived();
  await stream.verify();
});
