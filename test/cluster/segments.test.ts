// Sealed segments in NATS, and the feature level that allows them.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { jetstreamManager } from '@nats-io/jetstream';
import { connect as connectToNats } from '@nats-io/transport-node';
import { subjectOf } from '../../src/cluster/jetstream/jetstream.ts';
import { JournalSegments } from '../../src/cluster/jetstream/journal-segments.ts';
import { decodeRecord } from '../../src/cluster/jetstream/record.ts';
import { SegmentStream } from '../../src/cluster/jetstream/segment-stream.ts';
import { Server } from '../../src/server/server.ts';
import { embeddedDefaults } from '../../src/server/settings.ts';
import { LogStore } from '../../src/storage/log/log-store.ts';
import { MovedError, StorageError } from '../../src/support/errors.ts';
import { clientOf as cliOf } from '../cli/fixture.ts';
import { assertHas, clientOf } from '../http/management.ts';
import { bodies, connect, consume, drain, openChannel, publish, range, until } from '../support/amqp.ts';
import { startNats } from '../support/cluster.ts';
import { jetStreamOn } from '../support/jetstream.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';

/**
 * The records that three nodes of version 0.1.0 left in NATS, by stream, with '' for a record that was trimmed.
 * The quorum queue `orders` and the stream
 * `events` are bound to `shop`, and were sent 0 to 5. The queue and the subscription `billing` acked 0, 1 and 3.
 */
const SAMPLE = JSON.parse(readFileSync('test/cluster/level-1.json', 'utf8'));
const SAMPLE_TOPOLOGY = 'sample_topology';
const ELECTION_MS = 40_000;

// `temporaryDirectory` would be removed before the nodes have stopped.
const root = mkdtempSync(join(tmpdir(), 'keyway-segments-'));
const servers = new Set();
after(async () => {
  await Promise.allSettled(Array.from(servers, (server) => server.close()));
  rmSync(root, { recursive: true });
});
const { natsUrls: nats, monitorUrls: natsMonitor, machines } = await startNats({ after });
const connection = await connectToNats({ servers: nats[0] });
after(() => connection.close());
const { streams } = await jetstreamManager(connection, { checkAPI: false, timeout: 1000 });
const jetStream = await jetStreamOn(connection);

async function start(cluster, node) {
  const settings = {
    ...embeddedDefaults(),
    nats,
    natsMonitor,
    cluster,
    node,
    dataDir: join(root, cluster, node),
  };
  const server = await Server.start(settings, { sizes: SMALL_SIZES });
  servers.add(server);
  return server;
}

const channelTo = async (t, server) => openChannel(await connect(t, server.amqpUrl));
const contents = (count) => range(count, (index) => String(index).padEnd(500));
const streamOf = ({ broker }, journal) => `sample_${broker.storage.context.archiveOwner}_${journal}`;
const journalOf = ({ broker }, queue) => broker.vhosts.get('/').queues.get(queue).address.journal;
const ownerOf = (nodes, journal) => until(() => nodes.find(({ broker }) => broker.storage.store(journal)));
const stateOf = async (stream) => (await streams.info(stream)).state;

function segmentSubjects(server, journal) {
  const stream = streamOf(server, 'segments');
  return jetStream.subjects(stream, `${subjectOf(stream)}.${journal}.>`);
}

async function levelsIn(stream) {
  const { first_seq: first, last_seq: last } = await stateOf(stream);
  const stored = await Promise.all(
    range(last + 1 - first, (index) => streams.getMessage(stream, { seq: first + index })),
  );
  return [...new Set(stored.flatMap((each) => (each ? decodeRecord(Buffer.from(each.data)).level : [])))];
}

async function readStream(t, server, name, count, args = { 'x-stream-offset': 'first' }) {
  const channel = await channelTo(t, server);
  await channel.prefetch(count);
  const consumer = await consume(channel, name, { arguments: args });
  await until(() => consumer.messages.length >= count, ELECTION_MS);
  await channel.close();
  return bodies(consumer.messages);
}

/** Ends the node's run with no handover and no checkpoint. */
async function crash(server) {
  server.broker.storage.context.onFailure(new StorageError('planted'));
  await assert.rejects(server.stopped, /planted/);
}

async function newStore(name) {
  const stream = new SegmentStream(jetStream, name);
  await stream.create();
  return new JournalSegments(stream, 'shard-0');
}

async function write(store, name, bytes) {
  const writer = await store.create(name);
  const reused = Buffer.alloc(700_001);
  for (let at = 0; at < bytes.length; at += reused.length)
    await writer.write(reused.subarray(0, bytes.copy(reused, 0, at)));
  return writer;
}

const readerOf = (store, name, bytes) => async (from, to, isSequential) => {
  const read = await store.read(name, { from, to, segmentSize: bytes.length, isSequential });
  assert.ok(read.equals(bytes.subarray(from, to)), `bytes ${from} to ${to}`);
};

test('a segment is read back in any range, listed even if unfinished, and removed', async () => {
  const store = await newStore('ranges');
  const bytes = randomBytes(3_000_000);
  await (await write(store, 'whole', bytes)).finish();
  const unfinished = await write(store, 'unfinished', bytes);
  const check = readerOf(store, 'whole', bytes);
  for (const isSequential of [false, true]) {
    for (const [from, to] of [
      [0, 1],
      [262_143, 262_145],
      [262_144, 524_288],
      [1, 2_999_999],
      [2_900_000, 3_000_000],
    ])
      await check(from, to, isSequential);
  }
  assert.deepEqual((await store.list()).sort(), ['unfinished', 'whole']);
  await Promise.all([unfinished.abort(), store.remove('whole'), store.remove('missing')]);
  assert.equal((await stateOf('ranges')).messages, 0);
  await assert.rejects(check(0, 1, false), /shard-0.whole has been removed/);
});

test('a slice that NATS has lost is reported, and closing fails the requests that still wait', async () => {
  const store = await newStore('losses');
  const bytes = randomBytes(600_000);
  await (await write(store, 'holed', bytes)).finish();
  await streams.deleteMessage('losses', 2);
  await assert.rejects(
    readerOf(store, 'holed', bytes)(0, bytes.length),
    /record 2 .* cannot be read from any replica/,
  );
  await streams.delete('losses');
  const listing = store.list();
  store.close();
  await assert.rejects(listing, MovedError);
});

test('a node refuses a higher feature level, and an entry of an unknown kind', async () => {
  const refusals = {
    later: [
      (map) => map.set('["charter"]', { ...map.get('["charter"]'), level: 3 }),
      /at feature level 3, .* up to level 2/,
    ],
    unknown: [(map) => map.set('["mirror"]', { kind: 'mirror', vhost: '/' }), /unknown kind 'mirror'/],
  };
  const refuse = async ([cluster, [change, message]]) => {
    const [writer, follower] = await Promise.all(['a', 'b'].map((node) => start(cluster, node)));
    assert.equal(writer.broker.cluster.featureLevel, 2);
    const { topology } = writer.broker.storage;
    await writer.broker.cluster.edit(() => change(topology));
    await topology.commit.synced();
    await crash(writer);
    await assert.rejects(follower.stopped, message);
    await assert.rejects(start(cluster, 'a'), message);
  };
  await Promise.all(Object.entries(refusals).map(refuse));
});

test('a cluster of version 0.1.0', async (t) => {
  const replay = async ([name, records]) => {
    await jetStream.create(name);
    for (const [last, record] of records.entries())
      await jetStream.appendAfter(name, last, Buffer.from(record, 'base64'));
    await jetStream.purge(name, 1 + records.findIndex(Boolean));
  };
  await Promise.all(Object.entries(SAMPLE).map(replay));
  const nodes = [await start('sample', 'a')];
  const [a] = nodes;
  const api = clientOf({ url: a.httpUrl }, 'guest:guest');
  const cli = cliOf(t, a.httpUrl.replace('//', '//guest:guest@'));
  const oldNodes = async () =>
    (await api.get('/keyway/doctor/%2F')).flatMap(({ kind, subject }) =>
      kind === 'feature-level' ? subject : [],
    );
  const [shard, events] = ['orders', 'events'].map((queue) => journalOf(a, queue));
  const history = [...range(6, String), ...contents(200)];
  const channel = await channelTo(t, a);

  await t.test('opens whole', async () => {
    assert.deepEqual(await readStream(t, a, 'events', 6), range(6, String));
    assert.deepEqual(await readStream(t, a, 'events', 3, { 'x-subscription': 'billing' }), ['2', '4', '5']);
    assert.deepEqual(bodies(await drain(channel, 'orders')), ['2', '4', '5']);
  });

  await t.test('is written at level 1 while an old node is a member, even one that is down', async () => {
    await publish(channel, 'shop', 'order.paid', contents(200));
    assert.deepEqual(await oldNodes(), ['b', 'c']);
    nodes.push(await start('sample', 'b'));
    assertHas(await cli.json('cluster_status'), { feature_level: 1, nodes_to_upgrade: ['c'] });
    assert.match((await api.get('/keyway/backup', 503)).reason, /cannot be backed up until .* not: 'c'/);
    assert.match((await api.post('/keyway/restore', { highestLogId: 1 }, 503)).reason, /cannot be restored/);
    for (const stream of [SAMPLE_TOPOLOGY, streamOf(a, shard), streamOf(a, events)])
      assert.deepEqual(await levelsIn(stream), [1]);
    assert.equal((await stateOf(streamOf(a, 'segments'))).last_seq, 0);
  });

  await t.test('gives a new stream a journal of its own at level 1, which goes with the stream', async () => {
    const declare = (name) => channel.assertQueue(name, { arguments: { 'x-queue-type': 'stream' } });
    const names = ['early-0', 'early-1'];
    for (const name of names) await declare(name);
    for (const name of names) await publish(channel, '', name, ['one']);
    const journals = names.map((name) => journalOf(a, name));
    assert.match(String(journals), /^log-\d+,log-\d+$/);
    assert.deepEqual(
      new Set(journals.map((journal) => a.broker.cluster.ownerOf(journal))),
      new Set(['a', 'b']),
    );
    await channel.deleteQueue('early-0');
    await until(() => a.broker.cluster.ownerOf(journals[0]) === undefined);
    await assert.rejects(stateOf(streamOf(a, journals[0])), /stream not found/);
  });

  await t.test(
    "keeps audit entries on their own nodes' disks at level 1, and reads them from there",
    async () => {
      await clientOf({ url: nodes[1].httpUrl }, 'guest:guest').put('/vhosts/early');
      const { entries, missing } = await api.get('/keyway/audit?action=vhost');
      assert.deepEqual(
        entries.map(({ subject, node }) => [subject, node]),
        [["vhost 'early'", 'b']],
      );
      assert.deepEqual(missing, ["node 'c' records nothing until it is upgraded"]);
      assert.ok((await stateOf(streamOf(a, 'audit'))).bytes < 1000);
    },
  );

  await t.test('rises to level 2 with the last old node gone, in a record that 0.1.0 refuses', async () => {
    const before = (await stateOf(SAMPLE_TOPOLOGY)).last_seq;
    await a.broker.cluster.control.forget('c');
    const records = jetStream.read(SAMPLE_TOPOLOGY, before + 1, (await stateOf(SAMPLE_TOPOLOGY)).last_seq);
    const levels = [];
    for await (const { level, pieces } of records)
      if (String(pieces[0]?.bytes).includes('charter')) levels.push(level);
    assert.equal(levels[0], 2);
    assertHas(await api.get('/nodes/b'), { feature_level: 2, cluster_feature_level: 2 });
    assert.deepEqual(await oldNodes(), []);
    nodes.push(await start('sample', 'c'));
  });

  await t.test('then replicates the audit entries that waited', async () => {
    const reader = await channelTo(t, a);
    await reader.prefetch(1000);
    const { messages } = await consume(reader, 'amq.keyway.audit', {
      arguments: { 'x-stream-offset': 'first' },
    });
    await until(() => bodies(messages).some((body) => body.includes("vhost 'early'")), ELECTION_MS);
  });

  await t.test('is then backed up, with the journals that version 0.1.0 wrote', async () => {
    const dataDir = join(root, 'backup');
    await cli.ok(['backup', dataDir]);
    const alone = await Server.start({ ...embeddedDefaults(), dataDir });
    servers.add(alone);
    assert.deepEqual(await readStream(t, alone, 'events', history.length), history);
    assert.deepEqual(bodies(await drain(await channelTo(t, alone), 'orders')), contents(200));
  });

  await t.test('then seals what waits, and trims it out of the journals', async () => {
    const ends = await Promise.all(
      [shard, events].map(async (each) => (await stateOf(streamOf(a, each))).last_seq),
    );
    await publish(channel, 'shop', 'order.paid', contents(200));
    history.push(...contents(200));
    for (const [index, journal] of [shard, events].entries()) {
      await until(async () => (await stateOf(streamOf(a, journal))).first_seq > ends[index], ELECTION_MS);
      assert.notDeepEqual(await segmentSubjects(a, journal), []);
    }
    await until(() => a.broker.cluster.replication.journals.get('segments')?.online.length === 3);
  });

  await t.test(
    "keeps its segments through the loss of their owner and of their stream's leader",
    async () => {
      const owner = await ownerOf(nodes, events);
      nodes.splice(nodes.indexOf(owner), 1);
      await crash(owner);
      const stream = streamOf(owner, 'segments');
      const store = await newStore('elections');
      // This test's own connection is to the first server.
      for (const name of [stream, 'elections']) {
        const request = JSON.stringify({ placement: { preferred: 'c' } });
        await until(async () => {
          if ((await streams.info(name).catch(() => {}))?.cluster.leader === 'c') return true;
          await connection.request(`$JS.API.STREAM.LEADER.STEPDOWN.${name}`, request).catch(() => {});
        });
      }
      const bytes = randomBytes(8 << 20);
      const writer = await write(store, 'interrupted', bytes.subarray(0, 4 << 20));
      await machines[2].nats.kill();
      const finishing = writer.write(bytes.subarray(4 << 20)).then(() => writer.finish());
      assert.deepEqual(await readStream(t, nodes[0], 'events', history.length), history);
      assert.deepEqual(await readStream(t, nodes[0], 'orders', 400, {}), history.slice(6));
      await finishing;
      await readerOf(store, 'interrupted', bytes)(0, bytes.length);
      await machines[2].nats.start();
    },
  );

  await t.test('puts a new stream in a shard, and deletes its segments there after a move', async () => {
    const [survivor] = nodes;
    const channel = await channelTo(t, survivor);
    assert.deepEqual(await readStream(t, survivor, 'early-1', 1), ['one']);
    await channel.assertQueue('late', { arguments: { 'x-queue-type': 'stream' } });
    const journal = journalOf(survivor, 'late');
    assert.match(journal, /^streams-/);
    await publish(channel, '', 'late', contents(400));
    await until(async () => (await segmentSubjects(a, journal)).length > 0, ELECTION_MS);
    const { cluster } = survivor.broker;
    const owner = cluster.ownerOf(journal);
    // The owner writes no checkpoint without the stream, so its successor must find that the stream is gone.
    t.mock.method(LogStore.prototype, 'dropLog', () => {}, { times: 1 });
    await channel.deleteQueue('late');
    await cluster.setDrained(owner, true);
    await until(async () => (await segmentSubjects(a, journal)).length === 0, ELECTION_MS);
    await cluster.setDrained(owner, false);
  });

  await t.test("deletes a queue's segments with the queue", async () => {
    await (await channelTo(t, nodes[0])).deleteQueue('orders');
    await until(async () => (await segmentSubjects(a, shard)).length === 0, ELECTION_MS);
  });

  await t.test(
    "discards a deleted stream's segments, even if its owner is lost before it has done so",
    async () => {
      const owner = await ownerOf(nodes, events);
      const other = nodes.find((each) => each !== owner);
      const { mock } = t.mock.method(LogStore.prototype, 'discard');
      // As while the archive is down.
      mock.mockImplementationOnce(() => new Promise(() => {}));
      await (await channelTo(t, other)).deleteQueue('events');
      await until(() => mock.callCount() === 1);
      assert.notDeepEqual(await segmentSubjects(a, events), []);
      await owner.close();
      await until(() => other.broker.cluster.ownerOf(events) === undefined, ELECTION_MS);
      assert.equal(mock.callCount(), 2);
      assert.deepEqual(await segmentSubjects(a, events), []);
      await assert.rejects(stateOf(streamOf(a, events)), /stream not found/);
    },
  );
});
