import assert from 'node:assert/strict';
import { test } from 'node:test';
import { consume, bodies, publish, range, until } from '../support/amqp.ts';
import { MINUTE, numbered, openScene } from './scene.ts';

const shares = (rows) => rows.map(({ key, percent }) => `${key} ${percent}`);

async function openWithTraffic(t, settings) {
  const scene = await openScene(t, settings);
  await scene.service('q');
  await scene.send('waste', numbered('w', 90));
  await scene.send('order.paid', numbered('o', 10));
  return scene;
}

test('a dry run gives the keys kept and dropped, and changes nothing', async (t) => {
  const scene = await openWithTraffic(t);
  const report = await scene.rebind('q', ['order.*'], { dryRun: true, sweep: true });
  assert.deepEqual([shares(report.kept), shares(report.dropped)], [['order.paid 10'], ['waste 90']]);
  assert.deepEqual([report.applied, report.refusals, report.toSweep.messages], [false, [], 90]);
  assert.deepEqual([scene.keysOf('q'), await scene.depth('q')], [['#'], 100]);
});

test('a pattern that matches no traffic is refused unless forced', async (t) => {
  const scene = await openWithTraffic(t);
  const { applied, refusals } = await scene.rebind('q', ['order.*', 'odrer.*']);
  assert.deepEqual(
    [applied, refusals],
    [false, ["the pattern 'odrer.*' matches no traffic that has been seen"]],
  );
  assert.equal((await scene.rebind('q', ['odrer.*'], { force: true })).applied, true);
  assert.deepEqual(scene.keysOf('q'), ['odrer.*']);
});

test('it refuses while untagged messages arrive, names who sends them, and goes ahead once they tag', async (t) => {
  const scene = await openWithTraffic(t);
  const legacy = await scene.connect('legacy');
  await publish(legacy, 'events', '', numbered('u', 50));
  assert.deepEqual((await scene.rebind('q', ['order.*'])).refusals, [
    'untagged messages still arrive, from legacy',
  ]);
  await publish(legacy, 'events', 'order.paid', numbered('o', 50));
  assert.equal((await scene.rebind('q', ['order.*'])).applied, true);
});

test('a producer that tags cannot vouch for a namesake until that has gone', async (t) => {
  const scene = await openWithTraffic(t);
  const old = await scene.connect();
  const behind = async () => (await scene.rebind('q', ['order.*'], { dryRun: true })).producersBehind;
  await publish(old, 'events', '', numbered('u', 50));
  await scene.send('order.paid', numbered('o', 50));
  assert.deepEqual(await behind(), ['guest@127.0.0.1']);
  await old.hangUp();
  await until(() => scene.vhost.connections.size === 1);
  await scene.send('order.paid', numbered('o', 50));
  assert.deepEqual(await behind(), []);
});

test('untagged messages that the new bindings keep are no reason to wait', async (t) => {
  const scene = await openWithTraffic(t);
  await scene.send('', ['u']);
  assert.equal((await scene.rebind('q', ['order.*', ''])).applied, true);
  await scene.pass(2 * MINUTE);
  assert.equal((await scene.rebind('q', ['order.*'])).applied, true);
});

test('rebinding and undoing under live publishing loses and doubles nothing', async (t) => {
  const scene = await openScene(t);
  for (const name of ['audit', 'q']) await scene.service(name);
  const consumer = await consume(await scene.connect(), 'q', { noAck: true });
  const sent = { 'a.x': [], 'b.x': [] };
  const state = { isDone: false };
  const publishing = Object.entries(sent).map(async ([key, all]) => {
    const channel = await scene.connect();
    while (!state.isDone) {
      const batch = numbered(`${key} ${all.length}+`, 20);
      all.push(...batch);
      await publish(channel, 'events', key, batch);
    }
  });
  for (let round = 0; round < 20; round++) {
    await scene.rebind('q', round % 2 ? ['a.*', '*.y'] : ['a.#', 'a.x'], {
      force: true,
      sweep: round % 3 === 0,
    });
    const { length } = sent['b.x'];
    await until(() => sent['b.x'].length > length + 20);
    await scene.undo('q');
  }
  state.isDone = true;
  await Promise.all(publishing);
  const all = Object.values(sent).flat();
  const received = bodies(await consumer.take(all.length));
  assert.deepEqual(
    received.filter((body) => body.startsWith('a')),
    sent['a.x'],
  );
  assert.deepEqual(new Set(received), new Set(all));
  assert.deepEqual(
    [await scene.depth('q'), consumer.messages.length, await scene.held()],
    [0, all.length, []],
  );
});

test('ten thousand patterns go in and out in one step each', async (t) => {
  const scene = await openScene(t);
  await scene.service('q');
  const word = (number) => number.toString(26).replaceAll(/\d/g, (digit) => 'qrstuvwxyz'[digit]);
  const patterns = range(10_000, (i) => `${word(i % 100)}.${word(Math.floor(i / 100))}.*`);
  for (const pattern of patterns.slice(0, 1500))
    scene.channel.publish('events', pattern.replace('*', 'x'), Buffer.from('m'));
  await scene.channel.waitForConfirms();
  const { unmatched, keptPercent } = await scene.rebind('q', patterns, { force: true });
  assert.deepEqual(
    [unmatched.length, Math.round(keptPercent), scene.keysOf('q').length],
    [8500, 100, 10_000],
  );
  assert.equal((await scene.rebind('q', [patterns[0]])).dropped.length, 1499);
  await scene.undo('q');
  await scene.undo('q');
  assert.deepEqual(scene.keysOf('q'), ['#']);
});

test('a direct exchange takes its keys literally', async (t) => {
  const scene = await openScene(t);
  await scene.service('q', []);
  for (const key of ['a.b', 'c']) {
    await scene.channel.bindQueue('q', 'amq.direct', key);
    await publish(scene.channel, 'amq.direct', key, [key]);
  }
  assert.deepEqual((await scene.rebind('q', ['a.*'], { exchange: 'amq.direct' })).unmatched, ['a.*']);
  assert.equal((await scene.rebind('q', ['c'], { exchange: 'amq.direct', sweep: true })).swept, 1);
  assert.deepEqual(await scene.remaining('q'), ['c']);
});

test('a sweep moves what no longer matches, with progress, and an undo brings it back first', async (t) => {
  const scene = await openWithTraffic(t);
  await scene.service('audit');
  await publish(scene.channel, '', 'q', ['direct']);
  const unacked = await scene.channel.get('q');
  const steps = [];
  const progress = (done, total) => steps.push([done, total]);
  assert.equal((await scene.rebind('q', ['order.*'], { sweep: true, progress })).swept, 89);
  assert.deepEqual([steps.at(-1), await scene.held()], [[101, 101], ['swept waste 89']]);
  scene.channel.ack(unacked);
  assert.deepEqual(await scene.remaining('q'), [...numbered('o', 10), 'direct']);
  await scene.send('new', ['missed']);
  await scene.undo('q');
  assert.deepEqual(await scene.remaining('q'), [...numbered('w', 90).slice(1), 'missed']);
});

test('a sweep that would not fit is refused even if forced, and one that just fits loses nothing', async (t) => {
  const scene = await openWithTraffic(t);
  const { bytes } = (await scene.rebind('q', ['order.*'], { dryRun: true, sweep: true })).toSweep;
  scene.broker.holdBudget.limits.maxBytes = bytes - 1;
  const { applied, refusals } = await scene.rebind('q', ['order.*'], { sweep: true, force: true });
  assert.match(refusals[0], /90 messages to sweep/);
  assert.deepEqual([applied, scene.keysOf('q')], [false, ['#']]);
  scene.broker.holdBudget.limits.maxBytes = bytes;
  await scene.rebind('q', ['order.*'], { sweep: true });
  await scene.pass(1000);
  assert.deepEqual(await scene.held(), ['swept waste 90']);
});

test('it takes the rights that binding does, and a sweep the right to consume', async (t) => {
  const scene = await openWithTraffic(t);
  const attempt = (permission, options) =>
    scene.rebind('q', ['order.*'], { session: scene.user('u', permission), ...options });
  await assert.rejects(attempt({ read: '.*' }), /write access to queue/);
  await assert.rejects(attempt({ write: '.*' }), /read access to exchange/);
  await assert.rejects(attempt({ write: 'q', read: 'events' }, { sweep: true }), /read access to queue/);
  assert.equal((await attempt({ write: 'q', read: 'events' })).applied, true);
  scene.vhost.permissions.setOnTopic('u', 'events', { read: '^order', write: '' });
  await assert.rejects(
    scene.undo(
      'q',
      scene.broker.openSession(scene.broker.logins.resume({ user: 'u', method: 'password' }), '/'),
    ),
    /topic '#'/,
  );
});

test('requests that make no sense are refused', async (t) => {
  const scene = await openWithTraffic(t);
  await scene.service('stream', ['#'], { 'x-queue-type': 'stream' });
  await assert.rejects(scene.rebind('q', []), /takes 1 to/);
  await assert.rejects(scene.rebind('q', ['x'.repeat(256)]), /255 bytes/);
  await assert.rejects(scene.rebind('none', ['a']), /no queue/);
  await assert.rejects(scene.rebind('q', ['a'], { exchange: 'amq.fanout' }), /topic or direct/);
  await assert.rejects(scene.rebind('stream', ['a'], { sweep: true }), /cannot be swept/);
});
