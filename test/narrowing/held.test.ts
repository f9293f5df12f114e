import assert from 'node:assert/strict';
import { test } from 'node:test';
import { HoldBudget } from '../../src/broker/held/budget.ts';
import { browseHeld } from '../../src/broker/held/requests.ts';
import { previewReplay } from '../../src/insight/dry-runs/messages.ts';
import { MemoryVolume } from '../../src/storage/journal/memory-journal.ts';
import { publish, range, until } from '../support/amqp.ts';
import { DAY, numbered, openScene } from './scene.ts';

const kilobytes = (count) => range(count, (index) => String(index).padEnd(1000));

test('a persistent message that reaches no queue is held, and a transient or returned one only counted', async (t) => {
  const scene = await openScene(t);
  await scene.send('lost', ['a', 'b']);
  await scene.send('late', ['c'], { persistent: false });
  await scene.send('returned', ['d'], { mandatory: true });
  assert.deepEqual(await scene.held(), ['unroutable lost 2']);
  assert.deepEqual(
    scene
      .rows()
      .map(({ key, unroutable }) => `${key} ${unroutable}`)
      .sort(),
    ['late 1', 'lost 2', 'returned 1'],
  );
});

test('x-hold-unroutable holds all or none', async (t) => {
  const scene = await openScene(t);
  for (const holds of [true, false]) {
    await scene.channel.assertExchange(`${holds}`, 'direct', { arguments: { 'x-hold-unroutable': holds } });
    for (const persistent of [true, false])
      await publish(scene.channel, `${holds}`, `${holds}`, ['m'], { persistent });
  }
  assert.deepEqual(await scene.held(), ['unroutable true 2']);
});

test('what an alternate exchange takes is not held', async (t) => {
  const scene = await openScene(t);
  await scene.channel.assertExchange('front', 'direct', { alternateExchange: 'events' });
  await scene.service('spare', ['kept']);
  for (const key of ['kept', 'lost']) await publish(scene.channel, 'front', key, [key]);
  assert.deepEqual(await scene.held({ exchange: 'front' }), ['unroutable lost 1']);
  assert.deepEqual(await scene.remaining('spare'), ['kept']);
});

test('a dead letter with nowhere to go is held until it has somewhere', async (t) => {
  const scene = await openScene(t);
  await scene.service('work', ['#'], { 'x-dead-letter-exchange': 'morgue' });
  await scene.send('job', ['a']);
  scene.channel.reject(await scene.channel.get('work'), false);
  await until(async () => (await scene.held({ exchange: 'morgue' })).length > 0);
  await scene.channel.assertExchange('morgue', 'fanout');
  await scene.service('dead', []);
  await scene.channel.bindQueue('dead', 'morgue', '');
  assert.equal((await scene.replay()).replayed, 1);
  assert.equal((await scene.channel.get('dead')).properties.headers['x-first-death-reason'], 'rejected');
});

test('replay routes in order and once, and keeps what still matches nothing', async (t) => {
  const scene = await openScene(t);
  for (let i = 0; i < 30; i++)
    await scene.send(['a.x', 'a.y', 'b'][i % 3], [`${i}`], { messageId: `id${i}` });
  await scene.service('q', ['a.*']);
  assert.deepEqual(await scene.replay(), { replayed: 20, kept: 10, expired: 0, full: [] });
  assert.deepEqual(await scene.replay(), { replayed: 0, kept: 10, expired: 0, full: [] });
  const { fields, properties } = await scene.channel.get('q', { noAck: true });
  assert.deepEqual([fields.exchange, fields.routingKey, properties.messageId], ['events', 'a.x', 'id0']);
  assert.deepEqual(
    await scene.remaining('q'),
    range(30)
      .filter((i) => i > 0 && i % 3 < 2)
      .map(String),
  );
  assert.deepEqual(await scene.held(), ['unroutable b 10']);
});

test('two replays at once deliver each message once, to a queue and to a stream', async (t) => {
  const scene = await openScene(t);
  await scene.send('k', numbered('m', 6000));
  await scene.service('q');
  await scene.service('s', ['#'], { 'x-queue-type': 'stream' });
  await Promise.allSettled([scene.replay(), scene.replay()]);
  assert.deepEqual([await scene.depth('q'), await scene.depth('s'), await scene.held()], [6000, 6000, []]);
});

test('a replay stops at a full queue, and goes on from there', async (t) => {
  const scene = await openScene(t);
  await scene.send('k', numbered('m', 5));
  await scene.service('q', ['#'], { 'x-max-length': 3, 'x-overflow': 'reject-publish' });
  assert.deepEqual(await scene.replay(), { replayed: 3, kept: 0, expired: 0, full: ['q'] });
  const first = await scene.remaining('q');
  await scene.replay();
  assert.deepEqual([...first, ...(await scene.remaining('q'))], numbered('m', 5));
});

test('show and drop choose by exchange and key pattern', async (t) => {
  const scene = await openScene(t);
  for (const key of ['a.1', 'b.1', 'a.2']) await scene.send(key, [key]);
  await publish(scene.channel, 'amq.topic', 'a.3', ['a.3']);
  const filter = { exchange: 'events', key: 'a.*' };
  const shown = [];
  await browseHeld(scene.session, filter, ({ body }) => shown.push(String(body)) > 0);
  assert.deepEqual(shown, ['a.1', 'a.2']);
  assert.equal(await scene.drop(filter), 2);
  assert.deepEqual(await scene.held(), ['unroutable a.3 1', 'unroutable b.1 1']);
});

test('held messages go after three days, and are counted', async (t) => {
  const scene = await openScene(t);
  await scene.send('old', ['a', 'b']);
  await scene.pass(2 * DAY);
  await scene.send('new', ['c']);
  await scene.pass(DAY + 1000);
  assert.deepEqual(await scene.held(), ['unroutable new 1']);
  assert.equal(scene.vhost.held.evicted.unroutable, 2);
});

test('the budget takes the oldest of the exchange that holds most, and no more than it must', async (t) => {
  const scene = await openScene(t, { holdLimit: 100_000 });
  await publish(scene.channel, 'amq.topic', 'few', kilobytes(10));
  await scene.send('many', kilobytes(200));
  await scene.pass(1000);
  assert.deepEqual(await scene.held({ key: 'few' }), ['unroutable few 10']);
  await scene.service('q');
  await scene.replay();
  const left = await scene.remaining('q');
  assert.ok(left.length >= 80 && left.length <= 90, `${left.length} are left`);
  assert.deepEqual(left, kilobytes(200).slice(-left.length));
  assert.equal(scene.vhost.held.evicted.unroutable, 200 - left.length);
});

test('missed messages are evicted before unroutable ones, and an undo says so', async (t) => {
  const scene = await openScene(t, { holdLimit: 100_000 });
  await scene.send('nobody', kilobytes(80));
  for (const name of ['q', 'other']) await scene.service(name);
  await scene.channel.unbindQueue('q', 'events', '#');
  await scene.send('k', kilobytes(50));
  await scene.pass(1000);
  assert.deepEqual(await scene.held({ reason: 'unroutable' }), ['unroutable nobody 80']);
  const { replayed, evicted } = await scene.undo('q');
  assert.ok(evicted >= 30);
  assert.equal(replayed + evicted, 50);
});

test('held messages give way before a disk alarm', async (t) => {
  const volume = new MemoryVolume();
  const scene = await openScene(t, { diskFreeLimit: 1_000_000 }, { volume });
  await scene.send('k', kilobytes(100));
  volume.freeBytes = async () => 2_000_000;
  await scene.pass(1000);
  assert.deepEqual([await scene.held(), scene.broker.alarms.reason], [[], undefined]);
  assert.equal(scene.vhost.held.evicted.unroutable, 100);
});

test('only those who may read the exchange see held messages, and a replay takes the right to write', async (t) => {
  const scene = await openScene(t);
  for (const key of ['public', 'secret']) await scene.send(key, ['m']);
  const outsider = scene.user('outsider', { read: '^other$', write: '.*' });
  assert.deepEqual([await scene.held({}, outsider), await scene.drop({}, outsider)], [[], 0]);
  assert.deepEqual(await scene.doctor(outsider), []);
  await assert.rejects(scene.held({ exchange: 'events' }, outsider), /read access/);

  const reader = scene.user('reader', { read: '^events$' });
  scene.vhost.permissions.setOnTopic('reader', 'events', { read: '^public$', write: '' });
  assert.deepEqual(await scene.held({}, reader), ['unroutable public 1']);
  await assert.rejects(scene.replay({}, reader), /write access/);
});

test("a replay's dry run names the compacted streams whose newer values it may replace", async (t) => {
  const scene = await openScene(t);
  await scene.send('price', ['old']);
  await scene.service('all');
  await scene.service('latest', ['#'], { 'x-queue-type': 'stream', 'x-compact': true });
  assert.deepEqual((await previewReplay(scene.session, {}, scene.clock.now())).effects, [
    { kind: 'replayed', count: 1, names: ['all', 'latest'] },
    { kind: 'superseding', count: 1, names: ['latest'] },
  ]);
});

test("with no limit of its own, the budget is a tenth of NATS's storage", () => {
  const budget = new HoldBudget({ maxAgeMs: 1, maxBytes: undefined }, { now: () => 0 }, {}, () => []);
  budget.enforce(Infinity, 5000);
  assert.equal(budget.room, 500);
});
