import assert from 'node:assert/strict';
import { test } from 'node:test';
import { publish, uniqueName } from '../support/amqp.ts';
import { brokerUrl } from '../support/broker.ts';
import { openScene } from './scene.ts';

const url = await brokerUrl();

const user = new URL(url).username || 'guest';

test('a user-id that names the publisher is delivered, and none is added', async (t) => {
  const scene = await openScene(t, url);
  const queue = await scene.queue();
  await scene.send(queue, ['signed'], { userId: user });
  await scene.send(queue, ['unsigned']);
  assert.deepEqual(
    (await scene.take(queue, 2)).map(({ properties }) => properties.userId),
    [user, undefined],
  );
});

test('any other user-id closes the channel, routable or not, and nothing is queued', async (t) => {
  const scene = await openScene(t, url);
  const queue = await scene.queue();
  const text = `user_id property set to 'other' but authenticated user was '${user}'`;
  for (const key of [queue, uniqueName()]) {
    await scene.assertRefused((channel) => publish(channel, '', key, ['a'], { userId: 'other' }), 406, text);
  }
  assert.equal(await scene.depth(queue), 0);
});
