import assert from 'node:assert/strict';
import { test } from 'node:test';
import { bodies, consume, drain } from '../support/amqp.ts';
import { brokerUrl } from '../support/broker.ts';
import { openScene } from './scene.ts';

const url = await brokerUrl();

/** Sends messages whose bodies, such as `a7`, end in their priority. A bare letter has none. */
async function sendRanked(scene, queue, contents) {
  for (const body of contents.split(' ')) {
    await scene.send(queue, [body], body.length > 1 ? { priority: Number(body.slice(1)) } : {});
  }
}

const FIVE_LEVELS = { 'x-max-priority': 5 };

for (const [rule, type, args, sent, expected] of [
  ['highest first, in order within a level', 'classic', FIVE_LEVELS, 'a1 b5 c1 d3 e5', 'b5 e5 d3 a1 c1'],
  ['none means 0', 'classic', FIVE_LEVELS, 'a0 b c0 d1', 'd1 a0 b c0'],
  ['above the maximum means the maximum', 'classic', FIVE_LEVELS, 'a4 b5 c200 d5', 'b5 c200 d5 a4'],
  ['there may be 256 levels', 'classic', { 'x-max-priority': 255 }, 'a0 b254 c255', 'c255 b254 a0'],
  ['ignored without x-max-priority', 'classic', {}, 'a1 b9 c', 'a1 b9 c'],
  ['highest first, with no argument', 'quorum', {}, 'a1 b20 c1 d9 e20', 'b20 e20 d9 a1 c1'],
  ['none means 4', 'quorum', {}, 'a3 b4 c d4 e5', 'e5 b4 c d4 a3'],
  ['above 31 means 31', 'quorum', {}, 'a30 b31 c200 d31', 'b31 c200 d31 a30'],
] as const) {
  test(`${type} priorities: ${rule}`, async (t) => {
    const scene = await openScene(t, url);
    const queue = await scene.queue(type, args);
    await sendRanked(scene, queue, sent);
    const messages = await drain(scene.channel, queue);
    assert.equal(bodies(messages).join(' '), expected);
    assert.deepEqual(
      messages.map(({ properties }) => String(properties.priority ?? '')),
      bodies(messages).map((body) => body.slice(1)),
    );
  });
}

for (const [type, args] of [
  ['classic', FIVE_LEVELS],
  ['quorum', {}],
] as const) {
  test(`${type}: an urgent message overtakes the backlog of a busy consumer`, async (t) => {
    const scene = await openScene(t, url);
    const queue = await scene.queue(type, args);
    const worker = await scene.newChannel(1);
    const consumer = await consume(worker, queue);
    await sendRanked(scene, queue, 'a1 b1 c1 d5');
    for (let turn = 0; turn < 4; turn++) worker.ack((await consumer.take(1))[0]);
    assert.deepEqual(bodies(consumer.messages), ['a1', 'd5', 'b1', 'c1']);
  });

  test(`${type}: counts and purge cover every level`, async (t) => {
    const scene = await openScene(t, url);
    const queue = await scene.queue(type, args);
    await sendRanked(scene, queue, 'a1 b5 c');
    assert.equal(await scene.depth(queue), 3);
    assert.deepEqual(await scene.channel.purgeQueue(queue), { messageCount: 3 });
    assert.deepEqual(await scene.remaining(queue), []);
  });
}

test('a requeued message returns to the head of its own level', async (t) => {
  const scene = await openScene(t, url);
  const queue = await scene.queue('classic', FIVE_LEVELS);
  await sendRanked(scene, queue, 'a2 b2');
  const held = await scene.next(queue);
  await sendRanked(scene, queue, 'c1 d3');
  scene.channel.nack(held);
  assert.deepEqual(await scene.remaining(queue), ['d3', 'a2', 'b2', 'c1']);
});
