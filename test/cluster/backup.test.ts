// Backing up a running cluster, and restoring into an empty cluster.
import assert from 'node:assert/strict';
import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { NodeSnapshots } from '../../src/broker/backup/node-snapshots.ts';
import { StagedLogs } from '../../src/broker/backup/staged-logs.ts';
import { Participant } from '../../src/broker/transactions/participant.ts';
import { Server } from '../../src/server/server.ts';
import { embeddedDefaults } from '../../src/server/settings.ts';
import { DEFAULT_SIZES } from '../../src/storage/context.ts';
import { Deferred } from '../../src/support/async/deferred.ts';
import { checkOffline } from '../../src/tools/check/index.ts';
import { clientOf as cliOf } from '../cli/fixture.ts';
import { Clients, OwnClock, payloads, QUORUM, startRig, STREAM } from '../faults/rig.ts';
import { Sample, SAMPLE_DATE } from '../faults/sample.ts';
import { openTransactional, publish, range, until } from '../support/amqp.ts';
import { startNats } from '../support/cluster.ts';
import { MemoryObjects } from '../support/memory-objects.ts';
import { entryOf, RawPulsar } from '../support/raw-pulsar.ts';

const PARTS = ['compacted', 'checkpointed', 'replayed'];
const PATIENCE_MS = 40_000;
/** Small blocks, but few rewrites: each costs several writes to NATS. */
const sizes = {
  ...DEFAULT_SIZES,
  blockBytes: 1024,
  checkpointEveryBytes: 32 << 10,
  smallestTrimBytes: 16 << 10,
};

// `temporaryDirectory` would be removed before the nodes have stopped.
const root = mkdtempSync(join(tmpdir(), 'keyway-backup-'));
const servers = new Set();
after(async () => {
  await Promise.allSettled(Array.from(servers, (server) => server.close()));
  rmSync(root, { recursive: true });
});
const { natsUrls: nats, monitorUrls: natsMonitor } = await startNats({ after });

const clock = new OwnClock(1, SAMPLE_DATE + 20 * 60_000);
const objectStore = new MemoryObjects();
for (const [key, text] of JSON.parse(readFileSync('test/faults/format-2/archive.objects', 'utf8')))
  objectStore.objects.set(key, Buffer.from(text, 'base64'));
const originalObjects = [...objectStore.objects.keys()];

async function startNode(t, cluster, node) {
  const settings = {
    ...embeddedDefaults(),
    nats,
    natsMonitor,
    cluster,
    node,
    dataDir: join(root, cluster, node),
  };
  const server = await Server.start(settings, { sizes, clock, objectStore });
  servers.add(server);
  const cli = cliOf(t, server.httpUrl.replace('//', '//guest:guest@'));
  return Object.assign(new Clients(t, server), { server, broker: server.broker, cli });
}

const startNodes = (t, cluster, names) => Promise.all(names.map((name) => startNode(t, cluster, name)));

const beginRestore = (rig) => rig.http('POST', 'keyway/restore', { highestLogId: 0 });

const storesOf = (nodes) => nodes.flatMap(({ broker }) => [...broker.storage.stores]);

/** Seals a queue's journal, trims it, and removes the segments that it no longer needs. */
function rewrite(nodes, queue) {
  const { log } = nodes
    .map(({ broker }) => broker.vhosts.get('/').queues.get(queue))
    .find(({ isHere }) => isHere);
  return log.store.erase();
}

async function backUp({ cli }, name, ...flags) {
  const report = JSON.parse(await cli.ok(['backup', join(root, name), '--json', ...flags]));
  assert.deepEqual((await checkOffline(report.directory, { objects: objectStore })).damage, []);
  return report;
}

/** Serves a copy, so that the backup stays as it is. */
async function serve(t, { directory }) {
  const dataDir = mkdtempSync(join(root, 'served-'));
  cpSync(directory, dataDir, { recursive: true });
  return Object.assign(await startRig(t, { dataDir, clock, objectStore }), { dataDir });
}

async function verifySample(rig, format) {
  await Promise.all(PARTS.map((name) => new Sample(rig, name).verify()));
  await new Sample(rig, 'compacted').verifyShovel();
  if (format > 1) await new Sample(rig, 'compacted').verifyHistory();
}

/** Makes a method wait at its first call, and gives the promise of that call and a way to go on. */
function holdUp(t, prototype, method, isChosen = () => true) {
  const [reached, gate, original] = [new Deferred(), new Deferred(), prototype[method]];
  t.mock.method(prototype, method, async function (...parameters) {
    if (isChosen(...parameters)) {
      reached.resolve();
      await gate.promise;
    }
    return original.apply(this, parameters);
  });
  t.after(() => gate.resolve());
  return { reached: reached.promise, goOn: gate.resolve };
}

test('a cluster', async (t) => {
  const nodes = await startNodes(t, 'first', ['a', 'b', 'c']);
  const [a, b, c] = nodes;
  const channel = await a.channel();

  await t.test("takes a single broker's backup, and gives a backup that one broker serves", async () => {
    const restored = await b.cli.json(`restore ${join(process.cwd(), 'test/faults/format-2')}`);
    assert.deepEqual([restored.heldMessages, restored.archivedBytes > 0], [12, true]);
    const homes = (await a.http('GET', 'queues')).flatMap(({ type, node }) =>
      type === 'classic' ? node : [],
    );
    assert.deepEqual(new Set(homes), new Set(['a', 'b', 'c']));
    const backup = await backUp(c, 'sample');
    assert.equal(backup.archivedBytes, restored.archivedBytes);
    const alone = await serve(t, backup);
    await verifySample(alone, 2);
    // The sample's Pulsar client does not look its topics up.
    for (const node of ['b', 'c']) await a.http('POST', `keyway/nodes/${node}/drain`, {});
    await verifySample(a, 2);

    for (const rig of [alone, a]) {
      for (const name of PARTS) await rig.http('DELETE', `vhosts/sample%2F${name}`);
    }
    const manifests = [...storesOf(nodes), ...alone.storage.stores].map(({ manifest }) => manifest);
    await until(() => manifests.every(({ segments }) => segments.size === 0), PATIENCE_MS);
    assert.deepEqual(
      [...alone.storage.stores].map(({ name }) => name),
      ['messages'],
    );
    assert.ok(originalObjects.every((key) => objectStore.objects.has(key)));
    await alone.stop();
    for (const node of ['b', 'c']) await a.http('POST', `keyway/nodes/${node}/revive`, {});
  });

  await t.test('misses no message that goes round between its journals', async (t) => {
    const ring = range(6, (index) => `ring-${index}`);
    const messages = range(12, String);
    const rejecters = await Promise.all(nodes.map((node) => node.channel()));
    let moves = 0;
    for (const [index, queue] of ring.entries()) {
      const rejecter = rejecters[index % 3];
      const next = { deadLetterExchange: '', deadLetterRoutingKey: ring[(index + 1) % ring.length] };
      await rejecter.assertQueue(queue, { ...next, ...(index % 2 === 1 && QUORUM) });
      await rejecter.consume(queue, (message) => {
        moves++;
        rejecter.reject(message, false);
      });
    }
    await channel.assertQueue('passing', { exclusive: true });
    await channel.bindQueue('passing', 'amq.fanout', '');
    await publish(channel, '', ring[0], messages);
    // The journals are cut far apart, and in the order of the ring backwards, which would lose every message that moved.
    const journals = ring
      .map((queue) => a.broker.vhosts.get('/').queues.get(queue).address.journal)
      .reverse();
    for (const method of ['cutAcks', 'cutMessages']) {
      const original = NodeSnapshots.prototype[method];
      t.mock.method(NodeSnapshots.prototype, method, async function (id, journal) {
        const due = moves + (1 + journals.indexOf(journal)) * messages.length;
        await until(() => moves >= due, PATIENCE_MS);
        return original.call(this, id, journal);
      });
    }
    const backup = await backUp(b, 'ring');
    for (const rejecter of rejecters) await rejecter.close();
    for (const queue of ring) await channel.purgeQueue(queue);
    for (const queue of ring) await channel.deleteQueue(queue);
    const alone = await serve(t, backup);
    const found = await Promise.all(ring.map(async (queue) => payloads(await alone.browse(queue))));
    assert.deepEqual(new Set(found.flat()), new Set(messages));
    assert.equal(await alone.browse('passing'), undefined);
    await alone.stop();
  });

  await t.test('misses no held message that is replayed while its label goes to a new log', async (t) => {
    await channel.assertQueue('late', QUORUM);
    await a.http('DELETE', 'keyway/held/%2F');
    await publish(channel, 'amq.direct', 'late', ['replayed']);
    const { journal } = a.broker.vhosts.get('/').queues.get('late').address;
    const cutMessages = Reflect.get(NodeSnapshots.prototype, 'cutMessages');
    const lateCut = new Deferred();
    const replay = async () => {
      await lateCut.promise;
      await channel.bindQueue('late', 'amq.direct', 'late');
      await a.http('POST', 'keyway/held/%2F/replay');
      for (const { broker } of nodes) broker.vhosts.get('/').held.removeEmpty();
      await publish(channel, 'amq.direct', 'nowhere', ['held later']);
    };
    t.mock.method(NodeSnapshots.prototype, 'cutMessages', async function (id, each) {
      if (each === 'held') await replay();
      await cutMessages.call(this, id, each);
      if (each === journal) lateCut.resolve();
    });
    const alone = await serve(t, await backUp(a, 'held'));
    assert.deepEqual(
      [await alone.browse('late'), payloads(await alone.held(''))],
      [[], ['replayed', 'held later']],
    );
    await alone.stop();
  });

  await t.test('has the schemas that its topics gain while their messages are cut', async (t) => {
    const schemaOf = (topic) => `/admin/v2/schemas/public/default/${topic}/schema`;
    await a.http('PUT', '/admin/v2/persistent/public/default/whole');
    await a.http('PUT', '/admin/v2/persistent/public/default/parted/partitions', 2);
    const { reached, goOn } = holdUp(t, NodeSnapshots.prototype, 'cutMessages');
    const backingUp = backUp(b, 'schemas');
    await reached;
    await a.http('PUT', '/admin/v2/persistent/public/default/later');
    for (const topic of ['whole', 'parted', 'later'])
      await a.http('POST', schemaOf(topic), { type: 'STRING', schema: '' });
    goOn();
    const alone = await serve(t, await backingUp);
    assert.deepEqual(alone.server.broker.vhosts.get('/').topics.schemas.topics, ['whole', 'parted']);
    await alone.stop();
    for (const path of ['whole', 'later', 'parted/partitions'])
      await a.http('DELETE', `/admin/v2/persistent/public/default/${path}`);
  });

  await t.test('reads a large topology over many turns, so that its heartbeats go on', async (t) => {
    const { topology } = a.broker.storage;
    const items = range(10_000, (index) => {
      const [key, entry] = a.broker.globalParameters.entryFor(String(index), index);
      return [key, JSON.stringify(entry)];
    });
    const stored = topology.entries();
    let [inTurn, most] = [0, 0];
    t.mock.method(
      topology,
      'entries',
      function* () {
        for (const each of [...stored, ...items]) {
          if (inTurn++ === 0) setImmediate(() => (inTurn = 0));
          most = Math.max(most, inTurn);
          yield each;
        }
      },
      { times: 2 },
    );
    await (
      await fetch(`${a.httpUrl}/api/keyway/backup`, {
        headers: { authorization: `Basic ${btoa('guest:guest')}` },
      })
    ).bytes();
    assert.ok(most > 0 && most < items.length / 2, `${most} entries in one turn`);
  });

  const contents = range(150, (index) => String(index).padEnd(300));
  const kept = { classic: {}, quorum: QUORUM, stream: STREAM };

  await t.test(
    'frees nothing that a backup has yet to read, and sends a sealed segment only once',
    async (t) => {
      const onC = await c.channel();
      for (const [queue, options] of Object.entries({ ...kept, purged: QUORUM })) {
        await onC.assertQueue(queue, options);
        await onC.bindQueue(queue, 'amq.topic', 'all');
      }
      await publish(channel, 'amq.topic', 'all', contents.slice(0, 100));
      const rewriteAll = () =>
        Promise.all([...Object.keys(kept), 'purged'].map((queue) => rewrite(nodes, queue)));
      await rewriteAll();
      await publish(channel, 'amq.topic', 'all', contents.slice(100));
      const { reached, goOn } = holdUp(t, NodeSnapshots.prototype, 'read');
      const backingUp = backUp(a, 'monday');
      await reached;
      await channel.purgeQueue('purged');
      for (const queue of ['purged', 'classic'])
        await assert.rejects(rewrite(nodes, queue), /a backup is still reading/);
      goOn();
      const alone = await serve(t, await backingUp);
      for (const queue of [...Object.keys(kept), 'purged'])
        assert.deepEqual(payloads(await alone.browse(queue)), contents);
      await alone.stop();

      await until(() => storesOf(nodes).every(({ pins }) => pins.isEmpty));
      await rewriteAll();
      const { bytes, reusedBytes } = await backUp(c, 'tuesday', '--from', join(root, 'monday'));
      const trail = join(root, 'tuesday', 'audit');
      const rest = readdirSync(trail).reduce((left, name) => left - statSync(join(trail, name)).size, bytes);
      assert.ok(reusedBytes > 3 * 100 * 300 && rest < 4 * 150 * 300, `${reusedBytes} of ${rest} reused`);
    },
  );

  await t.test(
    'begins a backup again if a journal moves during the cut, and fails it if a journal moves later',
    async (t) => {
      const owner = async () => (await a.http('GET', 'queues/%2F/quorum')).node;
      const drainDuring = async (method, work) => {
        const { reached, goOn } = holdUp(t, NodeSnapshots.prototype, method);
        const working = work();
        await reached;
        const node = await owner();
        for (const step of ['drain', 'revive']) await a.http('POST', `keyway/nodes/${node}/${step}`, {});
        goOn();
        return working;
      };
      await drainDuring('cutMessages', () => backUp(a, 'moved'));
      const said = await drainDuring('read', () => a.cli.fails(1, ['backup', join(root, 'failed')]));
      assert.match(said, /nothing was kept/);
      assert.ok(!readdirSync(root).includes('failed'));
      await until(() => storesOf(nodes).every(({ pins }) => pins.isEmpty));
    },
  );

  await t.test(
    'refuses a backup without the classic queues of a node that is down, unless it is asked for',
    async (t) => {
      await c.server.close();
      await assert.rejects(a.http('GET', 'keyway/backup'), /node 'c' is down, and has 1 classic queue/);
      const backup = await backUp(a, 'partial', '--partial');
      assert.deepEqual(backup.missingNodes, ['c']);
      const alone = await serve(t, backup);
      assert.deepEqual(
        [await alone.browse('classic'), payloads(await alone.browse('quorum'))],
        [[], contents],
      );
      await assert.rejects(beginRestore(alone), /not in a cluster/);
      await alone.stop();
    },
  );
  await Promise.all(nodes.map(({ server }) => server.close()));

  await t.test("is restored from another cluster's backup", async (t) => {
    const nodes = await startNodes(t, 'second', ['c', 'd']);
    const [c, d] = nodes;
    const backup = join(root, 'monday');
    const channel = await d.channel();
    const refusal = (directory = backup) => d.cli.fails(1, ['restore', directory]);

    await channel.assertQueue('mine', QUORUM);
    await publish(channel, '', 'mine', ['mine']);
    await assert.rejects(beginRestore(d), /not empty: it has queue 'mine' in vhost '\/'/);
    await channel.deleteQueue('mine');
    await publish(channel, 'amq.direct', 'nowhere', ['held']);
    await assert.rejects(beginRestore(d), /not empty: it has 1 held message/);
    await d.http('DELETE', 'keyway/held/%2F');

    const damaged = join(root, 'damaged');
    cpSync(backup, damaged, { recursive: true });
    for (const name of readdirSync(join(damaged, 'node@c')).filter((each) => each.endsWith('.sealed')))
      writeFileSync(
        join(damaged, 'node@c', name),
        readFileSync(join(damaged, 'node@c', name)).fill(0, 100, 200),
      );
    assert.match(await refusal(damaged), /nothing was restored: .* is damaged.*keyway check/);

    // A client declares a queue when all logs have been stored, and another restore is killed halfway.
    const installing = holdUp(t, StagedLogs.prototype, 'install');
    const overtaken = refusal();
    await installing.reached;
    await channel.assertExchange('sudden', 'topic');
    installing.goOn();
    assert.match(await overtaken, /nothing was restored: .* exchange 'sudden'/);
    await channel.deleteExchange('sudden');
    const writing = holdUp(t, StagedLogs.prototype, 'write', (_name, at) => at > 0);
    const killed = d.cli.start(['restore', backup]);
    await writing.reached;
    await killed.stop('SIGKILL');
    writing.goOn();
    assert.deepEqual([await d.http('GET', 'queues'), await d.held('')], [[], []]);

    const { id } = await beginRestore(d);
    await assert.rejects(
      d.broker.restores.add(id, 'audit', Buffer.alloc(0)),
      /cannot write to the audit trail/,
    );
    const { stdout, stderr } = await d.cli.exits(0, ['restore', backup]);
    assert.match(stdout, /^Restored 5 queues with 601 messages, and 1 held message/);
    assert.match(stderr, /audit trail is not restored/);
    assert.equal((await d.http('GET', 'queues/%2F/classic')).node, 'c');
    await publish(channel, 'amq.topic', 'all', ['new']);
    await rewrite(nodes, 'stream');
    await c.server.close();
    await startNode(t, 'second', 'c');
    for (const queue of Object.keys(kept)) {
      const messages = await d.browse(queue);
      assert.deepEqual(
        [payloads(messages), messages.map(({ offset }) => offset)],
        [[...contents, 'new'], range(151)],
      );
    }
    assert.deepEqual(payloads(await d.held('')), ['held later']);
    await Promise.all(Array.from(servers, (server) => server.close()));
  });
});

test('a restore stops at the reserve, and then loads a backup of version 0.1.0, which stays as it is', async (t) => {
  const node = await startNode(t, 'third', 'a');
  const { storage } = node.broker;
  const { space } = storage.context;
  const measuring = holdUp(t, storage, 'freeBytes');
  const { id, homes } = await beginRestore(node);
  await measuring.reached;
  space.freeBytes = space.reserveBytes + 2.5 * 2 ** 20;
  const send = (piece) =>
    node.broker.restores.write(id, homes.a, '0123456789abcdef', piece << 20, Buffer.alloc(1 << 20));
  for (const piece of [0, 1]) await send(piece);
  await assert.rejects(send(2), /has no room for the backup/);
  measuring.goOn();

  const backup = join(root, 'format-1');
  cpSync('test/faults/format-1', backup, { recursive: true });
  const read = () =>
    readdirSync(backup, { recursive: true, withFileTypes: true }).map(
      (each) => each.isFile() && readFileSync(join(each.parentPath, each.name)),
    );
  const before = read();
  await node.cli.ok(['restore', backup]);
  await verifySample(node, 1);
  assert.deepEqual(read(), before);
});

test('a backup has each message once while transactions pass it round, and lacks what is not committed', async (t) => {
  const [a, b] = await startNodes(t, 'transacting', ['a', 'b']);
  const [ring, messages, channel] = [
    range(3, (index) => `ring-${index}`),
    range(6, String),
    await a.channel(),
  ];
  for (const queue of ring) await channel.assertQueue(queue, QUORUM);
  await publish(channel, '', ring[0], messages, { persistent: true });
  const pulsar = await RawPulsar.openFor(t, a.pulsarUrl, 'topic');
  await (await pulsar.transaction(600_000)).send(await pulsar.producer('topic'), entryOf('open'));
  const passRound = async (mover) => {
    for (const [index, queue] of ring.entries()) {
      const message = await mover.get(queue);
      if (message) await mover.passOn(message, ring[(index + 1) % ring.length]);
    }
  };
  const backingUp = backUp(b, 'transactions');
  const [mover, state] = [await openTransactional(await a.connection()), { isDone: false }];
  void backingUp.finally(() => (state.isDone = true)).catch(() => {});
  while (!state.isDone) await passRound(mover);

  // One broker serves each of the cluster's journals apart, so there too a commit spans journals.
  const alone = await serve(t, await backingUp);
  await passRound(await openTransactional(await alone.connection()));
  const found = (await Promise.all(ring.map((queue) => alone.browse(queue)))).flatMap(payloads);
  assert.deepEqual(
    found.sort((one, other) => one - other),
    messages,
  );
  assert.deepEqual([await alone.browse('topic'), await alone.http('GET', 'keyway/transactions')], [[], []]);

  await t.test(
    'a restore refuses a commit that a crash has divided, until a broker has finished it',
    async (t) => {
      const [crashed, sender] = [join(root, 'crashed'), await openTransactional(await alone.connection())];
      const { queues } = alone.server.broker.vhosts.get('/');
      await (await alone.channel()).assertQueue('shared', QUORUM);
      const [end, gate] = [Reflect.get(Participant.prototype, 'end'), new Deferred()];
      const lagging = queues.get(ring[0]).log.store;
      t.mock.method(Participant.prototype, 'end', async function (...all) {
        if (this.store === lagging) await gate.promise;
        return end.apply(this, all);
      });
      for (const queue of [ring[0], 'shared']) sender.sendToQueue(queue, Buffer.from('both'));
      const committed = sender.commit();
      await until(() => queues.get('shared').log.durableEnd === 1);
      cpSync(alone.dataDir, crashed, { recursive: true });
      rmSync(join(crashed, 'lock'));
      gate.resolve();
      await committed;
      assert.match(await b.cli.fails(1, ['restore', crashed]), /stopped during the commit of transaction/);
      const finisher = await serve(t, { directory: crashed });
      await until(async () => (await finisher.http('GET', 'keyway/transactions')).length === 0);
      assert.equal(payloads(await finisher.browse(ring[0])).at(-1), 'both');
      await finisher.stop();
      assert.match(await b.cli.fails(1, ['restore', finisher.dataDir]), /not empty/);
    },
  );
  for (const queue of [...ring, 'topic']) await alone.http('DELETE', `queues/%2F/${queue}`);
  assert.equal(alone.storage.storeCount, 1);
  await alone.stop();

  await t.test("a commit on the classic queues of its client's node waits for the cut too", async (t) => {
    for (const queue of ['from', 'to']) await channel.assertQueue(queue);
    await publish(channel, '', 'from', ['once'], { persistent: true });
    const message = await mover.get('from');
    const { reached, goOn } = holdUp(t, NodeSnapshots.prototype, 'cutMessages');
    const backingUp = backUp(b, 'classic');
    await reached;
    const committed = mover.passOn(message, 'to');
    await until(async () =>
      (await a.broker.transactions.list()).some(({ protocol }) => protocol !== 'pulsar'),
    );
    goOn();
    await committed;
    const served = await serve(t, await backingUp);
    assert.deepEqual([payloads(await served.browse('from')), await served.browse('to')], [['once'], []]);
    await served.stop();
  });
});
