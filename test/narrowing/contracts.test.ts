import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import { publish } from '../support/amqp.ts';
import { HOUR, openScene } from './scene.ts';

async function openWithContract(t, args = {}) {
  const scene = await openScene(t);
  await scene.channel.deleteExchange('events');
  await scene.channel.assertExchange('events', 'topic', {
    arguments: { 'x-contract': ['order.*.paid', 'user.#'], ...args },
  });
  await scene.service('q');
  return scene;
}

test('breaches are delivered, counted by producer, and reported for an hour', async (t) => {
  const scene = await openWithContract(t);
  await publish(await scene.connect('shop'), 'events', 'order.7.payed', ['a', 'b']);
  await scene.send('user.new', ['c']);
  await scene.send('user.new', ['d'], { CC: ['usr'], appId: 'till' });
  const { breaches } = scene.vhost.exchanges.get('events').contract;
  assert.deepEqual(
    breaches.map(({ producer, messages, key }) => `${producer} ${messages} ${key}`),
    ['till 1 usr', 'shop 2 order.7.payed'],
  );
  assert.deepEqual(await scene.doctor(), ['contract events']);
  assert.deepEqual(await scene.remaining('q'), ['a', 'b', 'c', 'd']);
  await scene.pass(HOUR);
  assert.deepEqual(await scene.doctor(), []);
});

test('an enforced contract refuses with the key and the nearest legal pattern', async (t) => {
  const scene = await openWithContract(t, { 'x-contract-mode': 'enforce' });
  const channel = await scene.connect();
  await publish(channel, 'events', 'order.7.paid', ['legal']);
  channel.publish('events', 'order.7.payed', Buffer.from('illegal'), { persistent: true });
  const [error] = await once(channel, 'error');
  assert.match(error.message, /406.*'order\.7\.payed'.*'order\.\*\.paid'/);
  assert.deepEqual([await scene.remaining('q'), await scene.held()], [['legal'], []]);
});

test('the bindings of a queue that no legal key can match are one finding, whose fix drops them all', async (t) => {
  const scene = await openWithContract(t);
  await scene.service('typos', ['*.*.paid', 'order.*', 'users.#']);
  const [{ kind, subject, detail, fix }, ...others] = await scene.findings();
  assert.deepEqual(
    [kind, subject, fix, others],
    ['unused-binding', 'typos', "keyway rebind typos events '*.*.paid'", []],
  );
  assert.match(detail, /'order\.\*'.*'users\.#'/);
  await scene.rebind('typos', ['*.*.paid']);
  assert.deepEqual(await scene.doctor(), []);
});

test('a contract must be a list of patterns', async (t) => {
  const scene = await openScene(t);
  for (const args of [
    { 'x-contract': 'a' },
    { 'x-contract': [] },
    { 'x-contract': [1] },
    { 'x-contract-mode': 'x' },
  ])
    await assert.rejects((await scene.connect()).assertExchange('bad', 'topic', { arguments: args }), /406/);
});
