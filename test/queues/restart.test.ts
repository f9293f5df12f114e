// Timers, priorities and limits are indexes that are never stored, so each must come back from the log.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { openServer } from '../streams/server.ts';
import { bodies, drain, publish, range, until } from '../support/amqp.ts';
import { IS_ON_CLUSTER } from '../support/broker.ts';
import { newTime } from '../support/time.ts';
import { deadLettersTo, deaths, header, QUEUE_TYPES } from './scene.ts';

const HOUR_MS = 3_600_000;
const time = newTime();
const open = (t) => openServer(t, { onDisk: true, clock: time.clock });
const next = (server, queue) => until(() => server.channel.get(queue));
const hasReady = async (server, queue, count) =>
  (await server.channel.checkQueue(queue)).messageCount === count;

for (const type of QUEUE_TYPES) {
  test(`${type}: a message keeps its deadline, and one that passed meanwhile expires at the start`, async (t) => {
    const server = await open(t);
    await server.declare('dead', 'quorum');
    await server.declare('work', type, deadLettersTo('dead'));
    const since = time.now();
    for (const [body, expiration] of Object.entries({ kept: HOUR_MS, later: 700, meanwhile: 200 }))
      await server.send('work', [body], { expiration });
    await server.restart(() => time.pass(201));
    await time.whenDue(since + 700, () => hasReady(server, 'dead', 2));
    const letters = await (await server.read('dead')).take(2);
    assert.deepEqual(bodies(letters), ['meanwhile', 'later']);
    assert.deepEqual(deaths(letters[0]), [['work', 'expired', 1]]);
    assert.deepEqual(await server.remaining('work'), ['kept']);
  });

  test(`${type}: a restart does not renew the queue's time to live`, async (t) => {
    const server = await open(t);
    await server.declare('work', type, { 'x-message-ttl': 200 });
    await server.send('work', ['stale']);
    await server.restart(() => time.pass(201));
    assert.deepEqual(await server.remaining('work'), []);
  });

  test(`${type}: priorities hold, with no new message to bring them to mind`, async (t) => {
    const server = await open(t);
    await server.declare('work', type, type === 'classic' ? { 'x-max-priority': 9 } : {});
    for (const priority of [1, 9, 5])
      await server.send('work', [`${priority}a`, `${priority}b`], { priority });
    await server.restart();
    assert.deepEqual(await server.remaining('work'), ['9a', '9b', '5a', '5b', '1a', '1b']);
  });

  test(`${type}: a message that was unacked at the stop is flagged as redelivered, and no other`, async (t) => {
    const server = await open(t);
    await server.declare('work', type);
    await server.send('work', ['sent', 'unsent']);
    await next(server, 'work');
    await server.restart();
    const flags = (await drain(server.channel, 'work')).map(({ fields }) => fields.redelivered);
    // A journal that is handed to a node which is itself stopping may be closed as if by a crash, which flags every message.
    assert.deepEqual(flags, [true, IS_ON_CLUSTER && type === 'quorum' ? flags[1] : false]);
  });

  for (const limit of [{ 'x-max-length': 2 }, { 'x-max-length-bytes': 6 }]) {
    test(`${type}: ${Object.keys(limit)[0]} counts the messages from before`, async (t) => {
      const server = await open(t);
      await server.declare('dropping', type, limit);
      await server.declare('refusing', type, { ...limit, 'x-overflow': 'reject-publish' });
      await server.send('dropping', ['nil', 'one', 'two']);
      await server.send('refusing', ['one', 'two']);
      await server.restart();
      await assert.rejects(server.send('refusing', ['new']), /nacked/);
      await server.send('dropping', ['new']);
      assert.deepEqual(await server.remaining('dropping'), ['two', 'new']);
    });
  }
}

test('failed deliveries count toward the limit across restarts', async (t) => {
  const server = await open(t);
  await server.declare('dead', 'classic');
  await server.declare('work', 'quorum', { ...deadLettersTo('dead'), 'x-delivery-limit': 2 });
  await server.send('work', ['poison']);
  for (const count of [undefined, 1, 2]) {
    const message = await next(server, 'work');
    assert.deepEqual(header([message], 'x-delivery-count'), [count]);
    server.channel.reject(message, true);
    await server.restart();
  }
  assert.deepEqual(deaths(await next(server, 'dead')), [['work', 'delivery_limit', 1]]);
  assert.deepEqual(await server.remaining('work'), []);
});

test("the broker's own stop does not count as a failed delivery", async (t) => {
  const server = await open(t);
  await server.declare('work', 'quorum', { 'x-delivery-limit': 0 });
  await server.send('work', ['innocent']);
  await (await server.read('work')).take(1);
  await server.restart();
  assert.deepEqual(await server.remaining('work'), ['innocent']);
});

test('a retry waits out its delay', async (t) => {
  const server = await open(t);
  await server.declare('work', 'quorum', { 'x-delayed-retry-type': 'all', 'x-delayed-retry-min': 600 });
  await server.send('work', ['failing', 'other']);
  const since = time.now();
  server.channel.reject(await next(server, 'work'), true);
  await server.restart();
  await time.whenDue(since + 600, () => hasReady(server, 'work', 2));
  assert.deepEqual(bodies(await (await server.read('work')).take(2)).sort(), ['failing', 'other']);
});

test('a delayed exchange releases each message once, at its time', async (t) => {
  const server = await open(t);
  await server.channel.assertExchange('later', 'x-delayed-message', {
    arguments: { 'x-delayed-type': 'fanout' },
  });
  await server.declare('work', 'quorum');
  await server.channel.bindQueue('work', 'later', '');
  const since = time.now();
  for (const [body, delay] of Object.entries({ never: HOUR_MS, after: 700, meanwhile: 200, before: 1 }))
    await publish(server.channel, 'later', '', [body], { headers: { 'x-delay': delay } });
  await server.restart(() => time.pass(201));
  await time.whenDue(since + 700, () => hasReady(server, 'work', 3));
  await server.restart();
  assert.deepEqual(await server.remaining('work'), ['before', 'meanwhile', 'after']);
  const sizes = server.vhosts.map(({ exchanges }) => exchanges.get('later').delayed.size);
  assert.deepEqual(
    sizes.filter((size) => size !== undefined),
    [1],
  );
});

test('a consistent-hash exchange moves no key', async (t) => {
  const server = await open(t);
  const queues = ['d', 'a', 'c', 'b'];
  await server.channel.assertExchange('spread', 'x-consistent-hash');
  for (const [place, queue] of queues.entries()) {
    await server.declare(queue, 'classic');
    await server.channel.bindQueue(queue, 'spread', String(place + 1));
  }
  // Bound twice, a queue has the weight of its first binding.
  await server.channel.bindQueue('b', 'spread', '100');
  const spread = async () => {
    for (const key of range(200, String)) server.channel.publish('spread', key, Buffer.from(key));
    await server.channel.waitForConfirms();
    const shares = [];
    for (const queue of queues) shares.push(await server.remaining(queue));
    return shares;
  };
  const before = await spread();
  assert.ok(before.every((share) => share.length > 0));
  await server.restart();
  assert.deepEqual(await spread(), before);
});
