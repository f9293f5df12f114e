import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Server } from '../../src/server/server.ts';
import { embeddedDefaults } from '../../src/server/settings.ts';
import { bodies, connect, consume, openChannel, range, until } from '../support/amqp.ts';
import { httpRequest } from '../support/http.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { MemoryObjects } from '../support/memory-objects.ts';
import { SimulatedDisk } from '../support/simulated-disk.ts';
import { SMALL_SIZES, smallVolume } from '../support/small-storage.ts';
import { openServer } from './server.ts';

const FIRST = { 'x-stream-offset': 'first' };
const placed = (messages) =>
  messages.map(({ properties, content }) => `${properties.headers['x-stream-offset']} ${content}`);

async function openScene(t, args) {
  const scene = await openServer(t, { onDisk: true });
  await scene.declare('prices', 'stream', { 'x-key-header': 'item', ...args });
  scene.api = async (method, path, body) => {
    const url = new URL(path, `${scene.httpUrl}/api/`);
    const { status, text } = await httpRequest(method, url, { login: 'guest:guest', body });
    return { status, text, json: () => JSON.parse(text) };
  };
  /** Sends each `key=value` with that key, and anything else with no key. */
  scene.set = (...pairs) => {
    for (const pair of pairs) {
      const [item, value] = pair.split('=');
      const headers = value === undefined ? {} : { item };
      scene.channel.sendToQueue('prices', Buffer.from(value ?? item), { headers });
    }
    return scene.channel.waitForConfirms();
  };
  scene.compact = () => scene.api('POST', 'keyway/queues/%2F/prices/compact');
  return scene;
}

test('the name of the stream, as a routing key of the default exchange, supersedes nothing', async (t) => {
  const scene = await openScene(t, {});
  await scene.declare('rates', 'stream', { 'x-compact': true });
  await scene.channel.bindQueue('rates', 'amq.topic', '#');
  for (const body of ['a', 'b']) scene.channel.sendToQueue('rates', Buffer.from(body));
  for (const body of ['c', 'd']) scene.channel.publish('amq.topic', 'rates', Buffer.from(body));
  await scene.channel.waitForConfirms();
  assert.equal((await scene.api('POST', 'keyway/queues/%2F/rates/compact')).json().messages, 3);
  assert.deepEqual(bodies(await (await scene.read('rates', FIRST)).take(3)), ['a', 'b', 'd']);
});

test('x-compact keeps the last message of each key at its offset, for every reader and after a restart', async (t) => {
  const scene = await openScene(t, { 'x-compact': true });
  const billing = { ...FIRST, 'x-subscription': 'billing', 'x-dispatch': 'key-shared' };
  const worker = await scene.read('prices', billing, { prefetch: 2 });
  await scene.set('a=1', 'b=1', 'plain', 'a=2', 'c=1', 'b=', 'plain', 'a=3');
  const held = await worker.take(2);
  assert.equal((await scene.compact()).json().messages, 5);
  const kept = ['2 plain', '4 1', '5 ', '6 plain', '7 3'];
  assert.equal((await scene.api('GET', 'queues/%2F/prices')).json().messages_compacted, 3);
  const page = (await scene.api('GET', 'keyway/queues/%2F/prices/messages')).json();
  assert.deepEqual([page.messages.map(({ offset }) => offset), page.missed], [[2, 4, 5, 6, 7], 0]);
  assert.equal((await scene.api('GET', 'keyway/queues/%2F/prices/timeline')).json().marks[0].offset, 2);

  // A superseded message that a consumer gives back does not come again.
  worker.channel.nack(held[0]);
  worker.channel.ack(held[1]);
  const next = await worker.take(2);
  assert.deepEqual(placed(next), kept.slice(0, 2));
  worker.channel.ack(next[1]);
  await scene.sync(worker.channel);
  await scene.restart();
  const [{ lag, missed }] = await scene.lag('prices');
  assert.deepEqual({ lag, missed }, { lag: 4, missed: 0 });
  assert.deepEqual(placed(await (await scene.read('prices', billing)).take(4)), kept.toSpliced(1, 1));
  assert.deepEqual(placed(await (await scene.read('prices', FIRST)).take(5)), kept);
  assert.deepEqual(
    placed(await (await scene.read('prices', { 'x-stream-offset': 3 })).take(4)),
    kept.slice(1),
  );

  await scene.set(...range(3000, (index) => `c=${index}`));
  await scene.compact();
  assert.deepEqual(bodies(await (await scene.read('prices', FIRST)).take(5)), [
    'plain',
    '',
    'plain',
    '3',
    '2999',
  ]);
});

test('a stream keeps its history until it is given x-compact, and a dry run warns of that policy', async (t) => {
  const scene = await openScene(t);
  await scene.set('a=1', 'a=2');
  const refusal = await scene.compact();
  assert.equal(refusal.status, 400);
  assert.match(refusal.text, /needs the argument x-compact/);
  const policy = { pattern: '^prices$', definition: { compact: true, 'tombstone-age': '1h' } };
  const { losses } = (await scene.api('PUT', 'keyway/policies/%2F/latest/dry-run', policy)).json();
  assert.deepEqual(
    losses.map(({ queue, cause }) => [queue, cause]),
    [['prices', 'compact']],
  );
  assert.equal((await scene.channel.checkQueue('prices')).messageCount, 2);
  await scene.api('PUT', 'policies/%2F/latest', policy);
  assert.equal((await scene.compact()).json().messages, 1);
  await assert.rejects(scene.declare('work', 'quorum', { 'x-compact': true }), /invalid arg 'x-compact'/);
});

test('compaction reaches archived messages by itself, and their objects go', async (t) => {
  const [objectStore, clock] = [new MemoryObjects(), new ManualClock()];
  const parts = { objectStore, clock, sizes: SMALL_SIZES, volume: smallVolume(new SimulatedDisk()) };
  const server = await Server.start(embeddedDefaults(), parts);
  t.after(() => server.close());
  const channel = await openChannel(await connect(t, server.amqpUrl));
  const settings = {
    'x-queue-type': 'stream',
    'x-compact': true,
    'x-key-header': 'key',
    'x-local-max-bytes': 0,
  };
  await channel.assertQueue('prices', { arguments: settings });
  const send = (keys, word, size) => {
    for (const key of keys)
      channel.sendToQueue('prices', Buffer.from(`${word} ${key}`.padEnd(size)), {
        headers: { key: `key-${key}` },
      });
    return channel.waitForConfirms();
  };
  const passUntil = (condition) => until(() => clock.pass(2000).then(condition));
  const isArchived = (text) => [...objectStore.objects.values()].some((bytes) => bytes.includes(text));
  await send(range(200), 'old', 200);
  await passUntil(() => isArchived('old 101 '));
  await send(
    range(200).filter((key) => key % 10 > 0),
    'new',
    0,
  );
  await passUntil(() => !isArchived('old 101 ') && isArchived('old 100 '));
  await channel.prefetch(200);
  const read = bodies(await (await consume(channel, 'prices', { arguments: FIRST })).take(200));
  assert.deepEqual(
    read.slice(0, 21).map((body) => body.trim()),
    [...range(20, (index) => `old ${10 * index}`), 'new 1'],
  );
});
