import assert from 'node:assert/strict';
import { test } from 'node:test';
import { LogSet } from '../../src/storage/log/log-set.ts';
import { MovedError } from '../../src/support/errors.ts';
import { openScene } from './scene.ts';

/** Only in a cluster are held messages in another journal than a queue's. */
const closedJournal = { synced: () => Promise.reject(new MovedError('its journal')) };

test('a replay whose copies cannot be stored fails, and they stay held', async (t) => {
  const scene = await openScene(t);
  await scene.send('early', ['a', 'b']);
  await scene.service('log', ['early'], { 'x-queue-type': 'stream' });
  const failing = t.mock.method(LogSet.prototype, 'append', (_message, receipt) =>
    receipt.add(closedJournal),
  );
  await assert.rejects(scene.replay(), MovedError);
  assert.deepEqual(await scene.held(), ['unroutable early 2']);

  failing.mock.restore();
  assert.equal((await scene.replay()).replayed, 2);
  assert.deepEqual(await scene.held(), []);
});

test('a sweep whose copies cannot be stored fails, and consumers get them in their old places', async (t) => {
  const scene = await openScene(t);
  await scene.service('audit', ['#'], { 'x-catch-all': 'intended' });
  await scene.service('q');
  for (const key of ['waste', 'order', 'junk']) await scene.send(key, [key]);
  t.mock.method(scene.vhost.held, 'hold', (_label, _message, receipt) => receipt.add(closedJournal));
  await assert.rejects(scene.rebind('q', ['order'], { sweep: true }), MovedError);
  assert.deepEqual(await scene.remaining('q'), ['waste', 'order', 'junk']);
});
