import assert from 'node:assert/strict';
import { test } from 'node:test';
import { bodies, consume, until } from '../support/amqp.ts';
import { brokerUrl } from '../support/broker.ts';
import { deaths, openScene, QUEUE_TYPES } from './scene.ts';

const url = await brokerUrl();

for (const type of QUEUE_TYPES) {
  test(`${type}: x-max-length drops the oldest, as dead letters`, async (t) => {
    const scene = await openScene(t, url);
    const [queue, dead] = await scene.queueWithDeadLetters(type, { 'x-max-length': 2 });
    await scene.send(queue, ['a', 'b', 'c', 'd']);
    const dropped = await scene.take(dead, 2);
    assert.deepEqual(bodies(dropped), ['a', 'b']);
    assert.deepEqual(deaths(dropped[0]), [[queue, 'maxlen', 1]]);
    assert.deepEqual(await scene.remaining(queue), ['c', 'd']);
  });

  test(`${type}: x-max-length-bytes drops as many as it must`, async (t) => {
    const scene = await openScene(t, url);
    const queue = await scene.queue(type, { 'x-max-length-bytes': 3500 });
    await scene.send(queue, ['a'.repeat(1000), 'b'.repeat(1000), 'c'.repeat(1000), 'd'.repeat(2000)]);
    assert.deepEqual(
      (await scene.remaining(queue)).map((body) => body[0]),
      ['c', 'd'],
    );
    await scene.send(queue, ['small', 'oversize'.repeat(500)]);
    assert.equal(await scene.depth(queue), 0);
  });

  test(`${type}: unacked messages do not count, until they are requeued`, async (t) => {
    const scene = await openScene(t, url);
    const [queue, dead] = await scene.queueWithDeadLetters(type, { 'x-max-length': 2 });
    await scene.send(queue, ['a']);
    const held = await scene.next(queue);
    await scene.send(queue, ['b', 'c']);
    assert.deepEqual([await scene.depth(queue), await scene.depth(dead)], [2, 0]);
    scene.channel.nack(held);
    assert.deepEqual(bodies(await scene.take(dead, 1)), ['a']);
    assert.deepEqual(await scene.remaining(queue), ['b', 'c']);
  });

  test(`${type}: a limit of 0 still serves a consumer that is waiting`, async (t) => {
    const scene = await openScene(t, url);
    const queue = await scene.queue(type, { 'x-max-length': 0 });
    await scene.send(queue, ['early']);
    const consumer = await consume(scene.channel, queue);
    await scene.send(queue, ['a', 'b']);
    assert.deepEqual(bodies(await consumer.take(2)), ['a', 'b']);
  });

  test(`${type}: reject-publish keeps the oldest, and accepts again once there is room`, async (t) => {
    const scene = await openScene(t, url);
    const args = { 'x-max-length': 2, 'x-overflow': 'reject-publish' };
    const [queue, dead] = await scene.queueWithDeadLetters(type, args);
    const offered = ['a', 'b', 'c', 'd', 'e', 'f'];
    const accepted = await scene.offer(queue, offered);
    assert.deepEqual([accepted[0], accepted[1], accepted.at(-1)], [true, true, false]);
    assert.deepEqual(
      await scene.remaining(queue),
      offered.filter((_, index) => accepted[index]),
    );
    await until(async () => (await scene.offer(queue, ['g']))[0]);
    assert.equal(await scene.depth(dead), 0);
  });
}

test('reject-publish-dlx refuses the newcomer and dead-letters it', async (t) => {
  const scene = await openScene(t, url);
  const args = { 'x-max-length': 1, 'x-overflow': 'reject-publish-dlx' };
  const [queue, dead] = await scene.queueWithDeadLetters('classic', args);
  assert.deepEqual(await scene.offer(queue, ['a', 'b']), [true, false]);
  const refused = await scene.next(dead);
  assert.deepEqual([bodies([refused]), deaths(refused)], [['b'], [[queue, 'maxlen', 1]]]);
  assert.deepEqual(await scene.remaining(queue), ['a']);
});

test('reject-publish by bytes takes whatever still fits', async (t) => {
  const scene = await openScene(t, url);
  const queue = await scene.queue('classic', { 'x-max-length-bytes': 5, 'x-overflow': 'reject-publish' });
  assert.deepEqual(await scene.offer(queue, ['aaa', 'bbb', 'cc', 'd', '']), [true, false, true, false, true]);
});

test('reject-publish lets a requeue exceed the limit', async (t) => {
  const scene = await openScene(t, url);
  const queue = await scene.queue('classic', { 'x-max-length': 1, 'x-overflow': 'reject-publish' });
  await scene.send(queue, ['a']);
  const held = await scene.next(queue);
  await scene.send(queue, ['b']);
  scene.channel.nack(held);
  assert.deepEqual(await scene.remaining(queue), ['a', 'b']);
});

test('when one queue refuses a message, it is nacked and the others keep it', async (t) => {
  const scene = await openScene(t, url);
  const full = await scene.queue('classic', { 'x-max-length': 0, 'x-overflow': 'reject-publish' });
  const roomy = await scene.queue();
  await assert.rejects(scene.send(full, ['a'], { CC: [roomy] }), /nacked/);
  assert.deepEqual([await scene.remaining(full), await scene.remaining(roomy)], [[], ['a']]);
});
