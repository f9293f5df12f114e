// No message leaves a queue unacked without being counted, and none is destroyed by a default.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { openServer } from '../streams/server.ts';
import { bodies, until } from '../support/amqp.ts';
import { deadLettersTo } from './scene.ts';

const NONE = { rejected: 0, expired: 0, maxlen: 0, delivery_limit: 0 };
const AT_LEAST_ONCE = { 'x-dead-letter-strategy': 'at-least-once', 'x-overflow': 'reject-publish' };
const DEFAULT_DELIVERY_LIMIT = 20;

async function rejectNext({ channel, sync }, queue, requeue) {
  channel.reject(await until(() => channel.get(queue)), requeue);
  await sync();
}

async function exhaust(server, queue, args) {
  const consumer = await server.read(queue, args);
  for (let i = 0; i <= DEFAULT_DELIVERY_LIMIT; i++)
    consumer.channel.reject((await consumer.take(1))[0], true);
}

for (const { fate, other, args } of [
  { fate: 'deadLettered', other: 'dropped', args: deadLettersTo('dead') },
  { fate: 'dropped', other: 'deadLettered', args: {} },
]) {
  test(`with ${JSON.stringify(args)}, messages are counted as ${fate}, by reason`, async (t) => {
    const server = await openServer(t);
    await server.declare('dead', 'classic');
    await server.declare('work', 'quorum', { ...args, 'x-max-length': 2, 'x-delivery-limit': 0 });
    const counts = server.counts('work');
    for (const body of ['a', 'b']) await server.send('work', [body], { expiration: 0 });
    await until(() => counts[fate].expired === 2);
    await server.send('work', ['c', 'd', 'e', 'f', 'g']);
    await rejectNext(server, 'work', false);
    await rejectNext(server, 'work', true);
    assert.deepEqual(await server.remaining('work'), []);
    assert.deepEqual(counts[fate], { rejected: 1, expired: 2, maxlen: 3, delivery_limit: 1 });
    assert.deepEqual([counts[other], counts.held, await server.held()], [NONE, 0, []]);
  });
}

test('a persistent dead letter with nowhere to go is held, and a transient one counted', async (t) => {
  const server = await openServer(t);
  await server.declare('work', 'classic', deadLettersTo('nowhere'));
  await server.send('work', ['persistent'], { expiration: 0 });
  await server.send('work', ['transient'], { expiration: 0, persistent: false });
  const counts = server.counts('work');
  await until(() => counts.held + counts.dropped.expired === 2);
  // In a cluster the copy may still be on its way to the node of the held messages.
  await until(async () => (await server.held()).length > 0);
  assert.deepEqual([counts.held, await server.held()], [1, ['persistent']]);
});

for (const [overflow, maxlen] of Object.entries({ 'reject-publish': 0, 'reject-publish-dlx': 1 })) {
  test(`${overflow} counts what it refuses`, async (t) => {
    const { declare, send, counts } = await openServer(t);
    await declare('dead', 'classic');
    await declare('work', 'classic', { ...deadLettersTo('dead'), 'x-max-length': 1, 'x-overflow': overflow });
    await assert.rejects(send('work', ['taken', 'refused']), /nacked/);
    assert.deepEqual([counts('work').refused, counts('work').deadLettered], [1, { ...NONE, maxlen }]);
  });
}

for (const { what, type, queueArguments, consumerArguments } of [
  { what: 'a quorum queue', type: 'quorum', queueArguments: {}, consumerArguments: {} },
  {
    what: 'a queue whose dead letters go nowhere',
    type: 'quorum',
    queueArguments: deadLettersTo('nowhere'),
    consumerArguments: {},
  },
  {
    what: 'a named subscription',
    type: 'stream',
    queueArguments: {},
    consumerArguments: { 'x-subscription': 'audit', 'x-stream-offset': 'first' },
  },
]) {
  test(`what exhausts the default delivery limit of ${what} is held, also after a restart`, async (t) => {
    const server = await openServer(t, { onDisk: true });
    await server.declare('work', type, queueArguments);
    await server.send('work', ['poison'], { persistent: false });
    await exhaust(server, 'work', consumerArguments);
    await until(async () => (await server.lag('work'))[0].lag === 0);
    assert.deepEqual([server.counts('work').held, server.counts('work').dropped], [1, NONE]);
    await server.channel.deleteQueue('work');
    await server.restart();
    assert.deepEqual(await server.held(), ['poison']);
  });
}

test('an at-least-once dead letter waits for its target to exist, also across a restart', async (t) => {
  const server = await openServer(t, { onDisk: true });
  await server.declare('work', 'quorum', { ...deadLettersTo('dead'), ...AT_LEAST_ONCE });
  await server.send('work', ['patient'], { expiration: 0 });
  await server.restart();
  assert.deepEqual(await server.remaining('work'), []);
  await server.declare('dead', 'quorum');
  assert.deepEqual(bodies(await (await server.read('dead')).take(1)), ['patient']);
  const { deadLettered, dropped } = server.counts('work');
  assert.deepEqual([deadLettered, dropped], [{ ...NONE, expired: 1 }, NONE]);
});

test('at-least-once dead letters wait for room, and meanwhile count toward their own queue', async (t) => {
  const server = await openServer(t);
  await server.declare('dead', 'quorum', { 'x-max-length': 1, 'x-overflow': 'reject-publish' });
  await server.declare('work', 'quorum', { ...deadLettersTo('dead'), ...AT_LEAST_ONCE, 'x-max-length': 1 });
  for (const body of ['first', 'second']) {
    await server.send('work', [body]);
    await rejectNext(server, 'work', false);
    assert.deepEqual(await server.remaining('work'), []);
  }
  await assert.rejects(server.send('work', ['third']), /nacked/);
  assert.deepEqual(bodies(await (await server.read('dead')).take(2)), ['first', 'second']);
  assert.deepEqual(server.counts('work').dropped, NONE);
});
