import assert from 'node:assert/strict';
import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { consume, publish, until } from '../support/amqp.ts';
import { temporaryDirectory } from '../support/serve.ts';
import { DAY, MINUTE, numbered, openScene } from './scene.ts';

async function onlyFinding(scene, kind) {
  const findings = (await scene.findings()).filter((finding) => finding.kind === kind);
  assert.equal(findings.length, 1, JSON.stringify(await scene.findings()));
  return findings[0];
}

/** `audit` takes everything, and is meant to. */
async function openWithAudit(t) {
  const scene = await openScene(t);
  await scene.service('audit', ['#'], { 'x-catch-all': 'intended' });
  await scene.service('q');
  return scene;
}

test('it is quiet on a healthy broker, where transient messages go astray', async (t) => {
  const scene = await openScene(t);
  assert.deepEqual(await scene.doctor(), []);
  await scene.service('orders', ['order.*']);
  await scene.service('users', ['user.*']);
  await scene.send('order.paid', numbered('m', 100));
  await scene.send('broadcast', ['m'], { persistent: false });
  await scene.pass(10 * MINUTE);
  assert.deepEqual(await scene.doctor(), []);
});

test("unheard broadcasts and late replies, as Celery's, are no finding, also after a restart", async (t) => {
  const scene = await openScene(t, { dataDir: temporaryDirectory() });
  const { channel } = scene;
  await channel.assertExchange('celery.pidbox', 'fanout', { durable: false });
  await channel.assertExchange('reply.celery.pidbox', 'direct', { durable: false });
  await channel.assertQueue('caller', { exclusive: true });
  await channel.bindQueue('caller', 'reply.celery.pidbox', 'caller');
  await publish(channel, 'celery.pidbox', '', ['shutdown']);
  await publish(channel, 'reply.celery.pidbox', 'gone', ['pong']);
  assert.deepEqual(await scene.doctor(), []);
  await scene.restart();
  assert.deepEqual([await scene.doctor(), await scene.held()], [[], ['unroutable  1', 'unroutable gone 1']]);
});

test('an exchange that is not durable has a finding if a durable queue is bound to it, or if it asks to hold', async (t) => {
  const scene = await openScene(t);
  const { channel } = scene;
  await channel.assertExchange('asks', 'fanout', {
    durable: false,
    arguments: { 'x-hold-unroutable': true },
  });
  await channel.assertExchange('jobs', 'direct', { durable: false });
  await channel.assertQueue('q');
  await channel.bindQueue('q', 'jobs', 'resize');
  for (const exchange of ['asks', 'jobs']) await publish(channel, exchange, 'rezise', ['m']);
  assert.deepEqual(await scene.doctor(), ['unroutable asks', 'unroutable jobs']);
});

test('unroutable: the finding gives the age, and ends when the messages expire', async (t) => {
  const scene = await openScene(t);
  await scene.send('k', ['m'], { expiration: 15 * MINUTE });
  await scene.pass(10 * MINUTE);
  assert.match((await onlyFinding(scene, 'unroutable')).detail, /oldest has been held for 10 minutes/);
  await scene.pass(10 * MINUTE);
  assert.deepEqual(await scene.doctor(), []);
});

test('catch-all takes traffic and a shared exchange', async (t) => {
  const scene = await openScene(t);
  await scene.service('first');
  await scene.send('order.paid', ['m']);
  assert.deepEqual(await scene.doctor(), []);
  await scene.service('second');
  assert.equal((await onlyFinding(scene, 'catch-all')).subject, 'first');
});

test('catch-all never suggests narrowing to the spike', async (t) => {
  const scene = await openWithAudit(t);
  await scene.send('spike', numbered('m', 10));
  await scene.send('', ['m']);
  const { detail, fix } = await onlyFinding(scene, 'catch-all');
  assert.match(detail, /Have producers tag/);
  assert.equal(fix, 'keyway rebind q events PATTERN --dry-run');
  await scene.send('order.paid', ['m']);
  assert.equal((await onlyFinding(scene, 'catch-all')).fix, 'keyway rebind q events order.paid --dry-run');
});

test('it is quiet after a right narrowing, even when the waste is left with no queue', async (t) => {
  const scene = await openScene(t);
  const sendAll = async () => {
    for (const key of ['waste', 'order.paid', 'user.new']) await scene.send(key, numbered('m', 10));
  };
  for (const name of ['order', 'user']) await scene.service(name);
  await scene.send('', numbered('u', 10));
  await sendAll();
  for (const name of ['order', 'user'])
    assert.equal((await scene.rebind(name, [`${name}.*`], { sweep: true })).applied, true);
  assert.deepEqual(await scene.doctor(), []);
  await sendAll();
  assert.deepEqual(await scene.doctor(), []);
  assert.deepEqual(await scene.held({ reason: 'unroutable' }), ['unroutable waste 10']);
  await scene.send('surprise', ['m']);
  const { detail, fix } = await onlyFinding(scene, 'unroutable');
  assert.match(detail, /holds 1 message that/);
  assert.equal(fix, 'keyway held show --exchange events --reason unroutable');
});

test('missed: a narrowed queue lacks untagged messages', async (t) => {
  const scene = await openWithAudit(t);
  await scene.rebind('q', ['order.*'], { force: true });
  for (const key of ['waste', 'order.paid']) await scene.send(key, ['m']);
  assert.deepEqual(await scene.doctor(), []);
  await scene.send('', ['m']);
  assert.equal((await onlyFinding(scene, 'missed')).fix, 'keyway rebind q events --undo --dry-run');
  await scene.undo('q');
  assert.deepEqual(await scene.doctor(), []);
});

test('missed: a narrowed queue has gone quiet, at once or later', async (t) => {
  const scene = await openWithAudit(t);
  await scene.rebind('q', ['order.*'], { force: true });
  await scene.send('orders.paid', ['m']);
  assert.deepEqual(await scene.doctor(), ['missed q']);
  await scene.send('order.paid', ['m']);
  assert.deepEqual(await scene.doctor(), []);
  await scene.pass(10 * MINUTE);
  await scene.send('orders.paid', ['m']);
  assert.deepEqual(await scene.doctor(), ['missed q']);
});

test('missed: the fix for a queue that was widened again is a look at its messages, not an undo of the widening', async (t) => {
  const scene = await openWithAudit(t);
  await scene.rebind('q', ['order.*'], { force: true });
  await scene.send('', ['m']);
  await scene.rebind('q', ['order.*', '']);
  assert.equal(
    (await onlyFinding(scene, 'missed')).fix,
    'keyway held show --exchange events --queue q --reason missed',
  );
  await scene.replay({ queue: 'q', reason: 'missed' });
  assert.deepEqual([await scene.doctor(), await scene.remaining('q')], [[], ['m']]);
});

test('missed: an undo that a full queue cut short is not forgotten', async (t) => {
  const scene = await openWithAudit(t);
  await scene.service('small', ['#'], { 'x-max-length': 1, 'x-overflow': 'reject-publish' });
  await scene.channel.unbindQueue('small', 'events', '#');
  await scene.send('k', numbered('m', 3));
  assert.deepEqual((await scene.undo('small')).full, ['small']);
  assert.match((await onlyFinding(scene, 'missed')).fix, /held show/);
});

test('unused-binding: one that has matched nothing for a day', async (t) => {
  const scene = await openScene(t);
  await scene.service('q', ['used', 'unused.*']);
  await scene.pass(DAY + MINUTE);
  await scene.send('used', ['m']);
  assert.equal((await onlyFinding(scene, 'unused-binding')).fix, 'keyway rebind q events used');
});

test('dominated-backlog: one key keeps the others waiting', async (t) => {
  const scene = await openScene(t);
  await scene.service('q');
  await scene.send('spike', numbered('m', 10_000));
  assert.deepEqual(await scene.doctor(), []);
  await scene.send('order', ['m']);
  assert.match(
    (await onlyFinding(scene, 'dominated-backlog')).fix,
    /^keyway set_policy q '\^q\$' '\{"dispatch":"fair"}'/,
  );
});

test('dominated-backlog: keys that a queue no longer gets are not waiting', async (t) => {
  const scene = await openScene(t);
  await scene.service('q');
  await scene.send('order', ['m']);
  await scene.channel.purgeQueue('q');
  await scene.send('spike', numbered('m', 10_000));
  assert.deepEqual(await scene.doctor(), ['dominated-backlog q']);
  await scene.rebind('q', ['spike']);
  assert.deepEqual(await scene.doctor(), []);
});

test('lagging and stuck-key: a consumer sits on a message', async (t) => {
  const scene = await openScene(t);
  await scene.service('q', ['#'], { 'x-dispatch': 'key-shared' });
  await scene.send('customer', numbered('m', 3));
  await scene.channel.prefetch(1);
  await (await consume(scene.channel, 'q')).take(1);
  assert.deepEqual(await scene.doctor(), []);
  await scene.pass(10 * MINUTE);
  assert.deepEqual(await scene.doctor(), ['stuck-key q', 'lagging q']);
  const { detail, fix } = await onlyFinding(scene, 'stuck-key');
  assert.match(`${detail} ${fix}`, /'customer' for 10 minutes.*keyway close_connection/);
});

test('unreadable: damaged messages are a finding, and hide no other finding', async (t) => {
  const dataDir = temporaryDirectory(t);
  const scene = await openScene(t, { dataDir });
  await scene.service('q', ['spike']);
  await scene.service('everything', [], { 'x-queue-type': 'stream' });
  // A start may cache the first and last held messages. The doctor reads them all if any can expire.
  for (const word of ['whole', 'doomed', 'whole'])
    await scene.send('astray', [word.repeat(1 << 19)], { expiration: String(DAY) });
  await scene.send('spike', numbered('doomed', 10_000));
  await scene.restart();
  for (const name of readdirSync(dataDir, { recursive: true })) {
    const path = join(dataDir, name);
    const text = statSync(path).isFile() ? readFileSync(path, 'latin1') : '';
    if (text.includes('doomed'))
      writeFileSync(path, text.replaceAll('doomed', 'broken'), { encoding: 'latin1', flag: 'r+' });
  }
  assert.deepEqual(await scene.doctor(), ['unreadable events', 'unreadable q', 'no-retention everything']);
});

test('no-retention: a stream keeps everything, and its name is safe in the fix', async (t) => {
  const scene = await openScene(t);
  await scene.service('limited', [], { 'x-queue-type': 'stream', 'x-max-age': '1D' });
  await scene.service("-it's", [], { 'x-queue-type': 'stream' });
  assert.match((await onlyFinding(scene, 'no-retention')).fix, / -- '-it'\\''s' /);
});

test('poison: a message exhausted the default delivery limit, and a replay gives it back', async (t) => {
  const scene = await openScene(t);
  await scene.service('q', ['#'], { 'x-queue-type': 'quorum' });
  await scene.send('k', ['m']);
  const { consumerTag } = await scene.channel.consume('q', (message) => scene.channel.reject(message, true));
  await until(async () => (await scene.doctor()).includes('poison q'));
  await scene.channel.cancel(consumerTag);
  assert.match((await onlyFinding(scene, 'poison')).fix, /^keyway held show /);
  await scene.replay({ reason: 'poison' });
  assert.deepEqual([await scene.remaining('q'), await scene.doctor()], [['m'], []]);
});
