// What becomes of dead letters, delayed messages and replays that a full queue on another node turns away.
import assert from 'node:assert/strict';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { replayHeld } from '../../src/broker/held/requests.ts';
import { Server } from '../../src/server/server.ts';
import { embeddedDefaults } from '../../src/server/settings.ts';
import { assertHas, clientOf } from '../http/management.ts';
import { deadLettersTo, openScene } from '../queues/scene.ts';
import { bodies, connect, openChannel, publish, range, until } from '../support/amqp.ts';
import { startNats } from '../support/cluster.ts';

const HERE = { 'x-queue-leader-locator': 'client-local' };
const ONE_ONLY = { ...HERE, 'x-max-length': 1, 'x-overflow': 'reject-publish-dlx' };

// `temporaryDirectory` would be removed before the nodes have stopped.
const root = mkdtempSync(join(tmpdir(), 'keyway-refusals-'));
let servers = [];
after(async () => {
  await Promise.all(servers.map((server) => server.close()));
  rmSync(root, { recursive: true });
});
const { natsUrls: nats, monitorUrls: natsMonitor } = await startNats({ after });
const start = (node) =>
  Server.start({
    ...embeddedDefaults(),
    nats,
    natsMonitor,
    cluster: 'refusals',
    node,
    dataDir: join(root, node),
  });
servers = await Promise.all(['a', 'b', 'c'].map(start));

const vhostOf = ({ broker }) => broker.vhosts.get('/');
const retained = await until(() => servers.find((server) => vhostOf(server).held.isHere));
const otherThan = (server) => servers.find((each) => each !== server);
const heldFor = (queue) =>
  vhostOf(retained)
    .held.logsOf(queue)
    .reduce((count, { size }) => count + size, 0);
const replay = (filter) =>
  replayHeld(
    retained.broker.openSession(retained.broker.logins.resume({ user: 'guest', method: 'password' }), '/'),
    filter,
    () => {},
  );

/** A full queue on the server, which dead-letters what it refuses to `overflow` if `hasOverflow`. */
async function fullQueue(t, server, hasOverflow) {
  const scene = await openScene(t, server.amqpUrl);
  const overflow = await scene.queue('classic', HERE);
  const full = await scene.queue('classic', { ...ONE_ONLY, ...(hasOverflow && deadLettersTo(overflow)) });
  await scene.send(full, ['first']);
  return { scene, full, overflow };
}

async function deadLetter(t, server, target, strategy) {
  const scene = await openScene(t, server.amqpUrl);
  const args = { ...HERE, ...deadLettersTo(target), 'x-dead-letter-strategy': strategy };
  const source = await scene.queue('quorum', args);
  await scene.send(source, ['letter']);
  scene.channel.reject(await scene.next(source), false);
}

for (const [strategy, hasOverflow] of [
  ['at-least-once', true],
  ['at-most-once', false],
]) {
  test(`an ${strategy} dead letter waits for a full queue ${hasOverflow ? 'with' : 'without'} a dead-letter exchange`, async (t) => {
    const { scene, full, overflow } = await fullQueue(t, otherThan(retained), hasOverflow);
    await deadLetter(t, retained, full, strategy);
    await until(() => heldFor(full) === 1);
    assert.deepEqual(bodies(await scene.take(full, 2)), ['first', 'letter']);
    assert.deepEqual(await scene.remaining(overflow), []);
  });
}

test('an at-most-once dead letter is passed on by a full queue that has a dead-letter exchange', async (t) => {
  const { scene, full, overflow } = await fullQueue(t, otherThan(retained), true);
  await deadLetter(t, retained, full, 'at-most-once');
  assert.deepEqual(bodies(await scene.take(overflow, 1)), ['letter']);
  assert.equal(heldFor(full), 0);
});

test('a delayed message waits for a full queue', async (t) => {
  const near = await openScene(t, retained.amqpUrl);
  const exchange = await near.exchange('x-delayed-message', { 'x-delayed-type': 'fanout' });
  const { journal } = vhostOf(retained).exchanges.get(exchange).delayed.address;
  const far = servers.find(({ broker: { cluster } }) => cluster.ownerOf(journal) !== cluster.node);
  const { scene, full, overflow } = await fullQueue(t, far, true);
  await scene.channel.bindQueue(full, exchange, '');
  await publish(near.channel, exchange, '', ['delayed'], { headers: { 'x-delay': 1 } });
  await until(() => heldFor(full) === 1);
  assert.deepEqual(await scene.remaining(overflow), []);
});

test('a replay into a full queue is not dead-lettered', async (t) => {
  const { scene, full, overflow } = await fullQueue(t, otherThan(retained), true);
  const exchange = await scene.exchange('fanout');
  await publish(scene.channel, exchange, '', ['held']);
  await scene.channel.bindQueue(full, exchange, '');
  assert.deepEqual(await replay({ exchange }), { replayed: 0, kept: 0, expired: 0, full: [full] });
  assert.deepEqual(await scene.remaining(overflow), []);
});

for (const [where, size] of Object.entries({ 'the same batch': 200, 'a later batch': 200_000 })) {
  test(`a replay stops at a refused message, though one in ${where} would fit`, async (t) => {
    const scene = await openScene(t, otherThan(retained).amqpUrl);
    const exchange = await scene.exchange('fanout');
    await publish(scene.channel, exchange, '', ['large'.padEnd(size), 'small']);
    const limit = { 'x-max-length-bytes': size + 5, 'x-overflow': 'reject-publish' };
    const queue = await scene.queue('classic', { ...HERE, ...limit });
    await scene.send(queue, ['in the way']);
    await scene.channel.bindQueue(queue, exchange, '');
    assert.deepEqual(await replay({ exchange }), { replayed: 0, kept: 0, expired: 0, full: [queue] });
    assert.deepEqual(await scene.remaining(queue), ['in the way']);
    assert.deepEqual(await replay({ exchange }), { replayed: 2, kept: 0, expired: 0, full: [] });
    assert.deepEqual(
      (await scene.remaining(queue)).map((body) => body.trim()),
      ['large', 'small'],
    );
  });
}

test('a replay of many batches brings each message once, in order', async (t) => {
  const scene = await openScene(t, otherThan(retained).amqpUrl);
  const exchange = await scene.exchange('fanout');
  const contents = range(100, (index) => String(index).padEnd(10_000));
  await publish(scene.channel, exchange, '', contents);
  const queue = await scene.queue('classic', HERE);
  await scene.channel.bindQueue(queue, exchange, '');
  assert.deepEqual(await replay({ exchange }), { replayed: 100, kept: 0, expired: 0, full: [] });
  assert.deepEqual(await scene.remaining(queue), contents);
});

for (const type of ['classic', 'quorum']) {
  test(`a replay stops at a full drop-head ${type} queue`, async (t) => {
    const scene = await openScene(t, otherThan(retained).amqpUrl);
    const exchange = await scene.exchange('fanout');
    await publish(scene.channel, exchange, '', range(6, String));
    const queue = await scene.queue(type, { ...HERE, 'x-max-length': 4 });
    await scene.send(queue, ['own']);
    await scene.channel.bindQueue(queue, exchange, '');
    assert.deepEqual(await replay({ exchange }), { replayed: 3, kept: 0, expired: 0, full: [queue] });
    assert.deepEqual(await scene.remaining(queue), ['own', '0', '1', '2']);
    assert.deepEqual(await replay({ exchange }), { replayed: 3, kept: 0, expired: 0, full: [] });
    assert.deepEqual(await scene.remaining(queue), ['3', '4', '5']);
  });
}

test('a replay names only the full queue, and repeats nothing in the others', async (t) => {
  const scene = await openScene(t, otherThan(retained).amqpUrl);
  const exchange = await scene.exchange('fanout');
  await publish(scene.channel, exchange, '', range(4, String));
  const [small, large] = [
    await scene.queue('classic', { ...HERE, 'x-max-length': 2 }),
    await scene.queue('classic', HERE),
  ];
  for (const queue of [small, large]) await scene.channel.bindQueue(queue, exchange, '');
  assert.deepEqual((await replay({ exchange })).full, [small]);
  assert.equal(heldFor(small), 2);
  assert.deepEqual(await scene.remaining(small), ['0', '1']);
  assert.deepEqual(bodies(await scene.take(small, 2)), ['2', '3']);
  assert.equal((await replay({ exchange, reason: 'unroutable' })).replayed, 0);
  assert.deepEqual(await scene.remaining(large), range(4, String));
});

test('an undo on one node gives back listed keys to a queue on another, and stops when that is full', async (t) => {
  const far = otherThan(retained);
  const scene = await openScene(t, far.amqpUrl);
  const exchange = await scene.exchange('topic');
  const [queue, audit] = [
    await scene.queue('quorum', { ...HERE, 'x-max-length': 3 }),
    await scene.queue('classic', HERE),
  ];
  for (const each of [queue, audit]) await scene.channel.bindQueue(each, exchange, '#');
  for (const key of ['order.paid', 'refund.made']) await publish(scene.channel, exchange, key, ['before']);
  const api = clientOf({ url: far.httpUrl }, 'guest:guest');
  const path = `/keyway/queues/%2F/${queue}/rebind`;
  assertHas(await api.post(path, { exchange, patterns: ['order.*'] }), { applied: true });
  await publish(scene.channel, exchange, 'refund.made', range(3, String));
  assertHas(await api.post(`${path}/undo`, { exchange }), { replayed: 1, evicted: 0, full: [queue] });
  assert.deepEqual(await scene.remaining(queue), ['before', 'before', '0']);
  assertHas(await api.post(`${path}/undo`, { exchange }), { replayed: 2, evicted: 0, full: [] });
  assert.deepEqual(await scene.remaining(queue), ['1', '2']);
});

test('what was held while a node was down is dead-lettered if it has expired, and may push out older messages', async (t) => {
  const far = otherThan(retained);
  const near = await openScene(t, retained.amqpUrl);
  const channel = await openChannel(await connect(t, far.amqpUrl));
  const work = await near.queue('classic', HERE);
  await channel.assertQueue('wait', { arguments: { ...HERE, ...deadLettersTo(work) } });
  await channel.assertQueue('latest', { arguments: { ...HERE, 'x-max-length': 2 } });
  await publish(channel, '', 'latest', ['old0', 'old1']);
  await far.close();
  const unconfirmed = await (await connect(t, retained.amqpUrl)).createChannel();
  for (const body of range(3, String)) {
    unconfirmed.sendToQueue('wait', Buffer.from(body), { persistent: true, expiration: 1 });
    unconfirmed.sendToQueue('latest', Buffer.from(body), { persistent: true });
  }
  await until(() => heldFor('wait') + heldFor('latest') === 6);
  servers[servers.indexOf(far)] = await start(far.broker.cluster.node);
  assert.deepEqual(bodies(await near.take(work, 3)), range(3, String));
  await until(() => heldFor('latest') === 0);
  assert.deepEqual(await near.remaining('latest'), ['1', '2']);
});
