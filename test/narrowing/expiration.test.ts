// A message's expiration goes on counting while the message is held.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { until } from '../support/amqp.ts';
import { temporaryDirectory } from '../support/serve.ts';
import { MINUTE, openScene } from './scene.ts';

/** Each way holds what `send` publishes, and gives the action that brings the messages back to `q`. */
const WAYS = {
  async unroutable(scene, send) {
    await send();
    await scene.service('q');
    return () => scene.replay();
  },
  async missed(scene, send) {
    for (const name of ['q', 'audit']) await scene.service(name);
    await scene.rebind('q', ['other'], { force: true });
    await send();
    return () => scene.undo('q');
  },
  async swept(scene, send) {
    await scene.service('q');
    await send();
    await scene.rebind('q', ['other'], { force: true, sweep: true });
    return () => scene.undo('q');
  },
  async poison(scene, send) {
    await scene.service('q', ['#'], { 'x-queue-type': 'quorum' });
    await send();
    const { consumerTag } = await scene.channel.consume('q', (message) =>
      scene.channel.reject(message, true),
    );
    await until(() => scene.vhost.held.size === 3);
    await scene.channel.cancel(consumerTag);
    return () => scene.replay();
  },
};

for (const [reason, hold] of Object.entries(WAYS)) {
  test(`a message held as ${reason} expires when it would have, whether still held or back in its queue`, async (t) => {
    const scene = await openScene(t, { dataDir: temporaryDirectory() });
    const giveBack = await hold(scene, async () => {
      await scene.send('k', ['short'], { expiration: 5 * MINUTE });
      await scene.send('k', ['long'], { expiration: 10 * MINUTE });
      await scene.send('k', ['lasting']);
      await scene.pass(4 * MINUTE);
    });
    await scene.restart();
    await scene.pass(2 * MINUTE);
    const { replayed, expired, evicted = 0 } = await giveBack();
    assert.deepEqual([replayed, expired, evicted, scene.vhost.held.expired[reason]], [2, 1, 0, 1]);
    await scene.pass(3 * MINUTE);
    assert.equal(await scene.depth('q'), 2);
    await scene.pass(2 * MINUTE);
    assert.deepEqual([await scene.remaining('q'), await scene.held()], [['lasting'], []]);
  });
}

test('an undo counts as gone what an earlier replay found expired', async (t) => {
  const scene = await openScene(t);
  await scene.service('q');
  await scene.channel.unbindQueue('q', 'events', '#');
  await scene.send('k', ['m'], { expiration: 0 });
  assert.equal((await scene.replay()).expired, 1);
  const { expired, evicted } = await scene.undo('q');
  assert.deepEqual([expired, evicted], [0, 1]);
});

test("a quorum queue's expired message is held if its dead letter has no route, and is never an event", async (t) => {
  const scene = await openScene(t);
  const events = 'amq.rabbitmq.event';
  await scene.service('q', ['#'], { 'x-queue-type': 'quorum' });
  await scene.service('audit');
  await scene.channel.assertQueue('listener');
  await scene.channel.bindQueue('listener', events, 'user.deleted');
  const definition = { 'dead-letter-exchange': events };
  await scene.vhost.policies.set(
    { name: 'p', pattern: '^q$', applyTo: 'all', priority: 0, definition },
    false,
  );
  await scene.channel.unbindQueue('q', 'events', '#');
  await scene.send('user.deleted', ['m'], { expiration: 0, persistent: false });
  await scene.undo('q');
  assert.deepEqual([await scene.depth('listener'), await scene.held()], [0, ['unroutable user.deleted 1']]);
});
