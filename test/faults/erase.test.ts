// Erasing, judged by a search of every byte of the data directory and the archive.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { measureQueueLag } from '../../src/insight/queue-lag.ts';
import { bodies, drain, publish, range, until } from '../support/amqp.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { bodiesOf, bodyAt, Site } from './archived.ts';
import { DATA, payloads, QUORUM } from './rig.ts';

const erase = ({ rig }) => rig.http('POST', 'keyway/erase');
const hasFile = ({ disk }, suffix) => [...disk.files(DATA).keys()].some((path) => path.endsWith(suffix));

test('no acked, purged, expired, trimmed or deleted body is left, and every live body is', async (t) => {
  const site = await new Site(t).start();
  const { rig, channel } = site;
  const names = ['live', 'acked', 'purged', 'expired', 'deleted', 'half'];
  for (const name of names) await channel.assertQueue(name, name === 'acked' ? QUORUM : {});
  await site.declare('trimmed');
  await site.declare('gone');
  // Dealt side by side, they share the journal's blocks and then sealed segments.
  for (const index of range(100)) {
    for (const name of [...names, 'trimmed', 'gone'])
      channel.sendToQueue(name, Buffer.from(bodyAt(name, index)), { persistent: index % 3 > 0 });
  }
  await publish(channel, 'amq.topic', 'nowhere', ['<held>']);
  for (const name of ['trimmed', 'gone']) await site.archived(name);
  // A watcher keeps acked messages from being reclaimed, but not from being erased.
  await rig.http('GET', 'keyway/queues/%2F/half/messages?from=next&wait=1');

  await drain(channel, 'acked');
  await channel.purgeQueue('purged');
  for (const name of ['deleted', 'gone']) await channel.deleteQueue(name);
  const policy = (name, definition) =>
    rig.http('PUT', `policies/%2F/${name}`, { pattern: `^${name}$`, definition });
  await policy('expired', { 'message-ttl': 0 });
  await policy('trimmed', {
    'max-length-bytes': Math.floor(0.9 * (await site.queue('trimmed')).message_bytes),
  });
  const taker = await rig.channel();
  for (const index of range(100)) {
    const message = await taker.get('half');
    if (index % 2 === 0) taker.ack(message);
  }
  await taker.close();
  await until(async () => (await site.queue('expired')).messages === 0);
  await until(async () => (await site.queue('trimmed')).messages === 90);
  const dead = [
    ...['acked', 'purged', 'expired', 'deleted', 'gone'].map((name) => `<${name} `),
    ...range(50, (index) => `<half ${2 * index}>`),
    ...range(10, (index) => `<trimmed ${index}>`),
  ];
  assert.ok(site.placesOf('<trimmed 9>').some((place) => site.keys.includes(place)));

  await channel.assertQueue('traffic');
  let [isBusy, passed] = [true, 0];
  const traffic = (async () => {
    for (; isBusy; passed += 5) {
      await site.publish('traffic', 5, passed);
      assert.deepEqual(bodies(await drain(channel, 'traffic')), bodiesOf('traffic', 5, passed));
    }
  })();
  const { heldMessages, erasedFrom, notCovered } = await erase(site);
  site.disk.cutPower();
  assert.deepEqual(
    dead.filter((text) => site.placesOf(text).length > 0),
    [],
  );
  isBusy = false;
  await Promise.all([rig.kill(), traffic.catch(() => {})]);
  assert.equal(heldMessages, 1);
  assert.match(erasedFrom.join(), /data directory.*s3:\/\/memory\/test/);
  assert.match(notCovered.join(), /1 held message.*backups.*file system.*versions.*another owner/);

  await site.start();
  const persistent = (all) => all.filter((body) => /\d+/.exec(body) % 3 > 0);
  const odd = bodiesOf('half', 100).filter((_, index) => index % 2 === 1);
  assert.deepEqual(payloads(await site.rig.browse('live')), persistent(bodiesOf('live', 100)));
  assert.deepEqual(payloads(await site.rig.browse('half')), persistent(odd));
  assert.deepEqual(payloads(await site.rig.browse('trimmed')), bodiesOf('trimmed', 90, 10));
  assert.notDeepEqual(site.placesOf('<held>'), []);
});

test('spare files, reused files and the orphans of a crash are erased', async (t) => {
  const site = await new Site(t).start();
  await site.channel.assertQueue('q');
  site.disk.beforeOperation = (name, path) => {
    if (name === 'syncDirectory' && hasFile(site, '.sealed')) site.disk.killProcess();
    else if (name === 'remove' && path.endsWith('.sealed')) assert.fail('the orphan was removed');
  };
  await site.publish('q', 50);
  await until(() => hasFile(site, '.sealed') && site.rig.log.some(({ cause }) => /EIO/.test(cause)));
  await site.rig.kill();
  site.disk.beforeOperation = undefined;
  await site.start();
  await site.channel.purgeQueue('q');
  await erase(site);
  assert.deepEqual(site.placesOf('<q '), []);

  let reused = 0;
  site.disk.beforeOperation = (name, path) => void (reused += name === 'rename' && path.endsWith('.spare'));
  while (reused === 0 || !hasFile(site, '.spare')) {
    await site.publish('q', 10);
    await drain(site.channel, 'q');
  }
  await erase(site);
  assert.deepEqual(site.placesOf('<q '), []);
});

test('erasing claims nothing while a backup holds old files, or the archive is down', async (t) => {
  const site = await new Site(t).start();
  await site.fill('log');
  const backup = await site.rig.storage.snapshot();
  await site.channel.deleteQueue('log');
  const during = await site.request('POST', 'keyway/erase');
  assert.ok(during.status >= 400);
  assert.match(during.text, /a backup is still reading/);
  for (const file of backup.files) for await (const piece of file.read()) assert.ok(piece.length > 0);
  await backup.release();
  await erase(site);
  assert.deepEqual(site.placesOf('<log '), []);

  await site.fill('log');
  site.store.isDown = true;
  await site.channel.deleteQueue('log');
  const { status, text } = await site.request('POST', 'keyway/erase');
  assert.equal(status, 503);
  assert.match(text, /cannot delete from the archive: the connection was refused/);
  site.store.isDown = false;
  await erase(site);
  assert.deepEqual(site.placesOf('<log '), []);

  await site.rig.http('PUT', 'users/watcher', { password: 'secret', tags: ['monitoring', 'policymaker'] });
  assert.equal((await site.request('POST', 'keyway/erase', 'watcher:secret')).status, 401);
});

test("compaction waits neither for a backup nor for the deletion of another stream's objects", async (t) => {
  const site = await new Site(t).start();
  await site.fill('log');
  await site.declare('table', { 'x-compact': true, 'x-key-header': 'key' });
  await publish(site.channel, '', 'table', ['<old>', '<new>'], { headers: { key: 'a' } });
  const backup = await site.rig.storage.snapshot();
  site.store.isDown = true;
  await site.channel.deleteQueue('log');
  await site.rig.http('POST', 'keyway/queues/%2F/table/compact');
  assert.deepEqual(payloads(await site.rig.browse('table')), ['<new>']);
  await backup.release();
});

test('a rewrite that reads from a hung archive does not hold up the closing of its store', async (t) => {
  const site = await new Site(t).start();
  await site.fill('log');
  await site.rig.stop();
  // This clock never reaches a request's deadline.
  const clock = new ManualClock();
  clock.advance(site.clock.now() - clock.now());
  await site.start({ clock });
  const store = site.rig.storage.store('messages');
  const log = [...store.logs.values()].find(({ end }) => end === 300);
  log.truncate(1);
  const { archiveKey } = log.index.parts[0].segment;
  let isReading = false;
  site.store.before = (_, key) => key === archiveKey && new Promise(() => (isReading = true));
  const erasing = assert.rejects(store.erase(), /is closing/);
  await until(() => clock.pass(1).then(() => isReading));
  await site.rig.storage.release(store, true);
  await erasing;
});

test('a queue that is deleted and freed under a caller has no lag to read', async (t) => {
  const site = await new Site(t).start();
  await site.channel.assertQueue('orders');
  await site.publish('orders', 20);
  await erase(site);
  const queue = site.rig.server.broker.vhosts.get('/').queues.get('orders');
  await site.channel.deleteQueue('orders');
  await erase(site);
  assert.equal(measureQueueLag(queue, site.clock.now()).lag, 0);
});
