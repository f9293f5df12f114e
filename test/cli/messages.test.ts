import assert from 'node:assert/strict';
import { test } from 'node:test';
import { consume, drain, publish, range, until } from '../support/amqp.ts';
import { scene, STREAM } from './fixture.ts';

const bodiesIn = (output) =>
  output
    .split('\n')
    .slice(0, -1)
    .map((line) => line.split('\t')[4]);

test('publish sends its argument, or standard input byte for byte', async (t) => {
  const { cli, channel } = await scene(t);
  await channel.assertQueue('jobs');
  const bytes = Buffer.from([0, 255, 10, 13, 10]);
  await cli.ok(['publish', '', 'jobs', 'héllo', '-H', 'a=b=c', '-H', 'd=', '--content-type', 'text/plain']);
  await cli.ok('publish amq.default jobs --transient', { input: bytes });
  const [first, second] = await drain(channel, 'jobs');
  const { headers, contentType, deliveryMode } = first.properties;
  assert.deepEqual(
    [String(first.content), headers, contentType, deliveryMode],
    ['héllo', { a: 'b=c', d: '' }, 'text/plain', 2],
  );
  assert.deepEqual([second.content, second.properties.deliveryMode], [bytes, 1]);
  assert.match(await cli.fails(0, 'publish amq.topic nowhere x'), /reached no queue, and is held/);
  assert.match(
    await cli.fails(0, 'publish amq.topic nowhere x --transient'),
    /reached no queue, and was dropped/,
  );
  assert.match(await cli.fails(1, 'publish amq.topic nowhere x --mandatory'), /reached no queue/);
  assert.match(await cli.fails(1, 'publish missing key x'), /there is no exchange 'missing'/);
});

test('tail shows what waits, one line each, and changes nothing', async (t) => {
  const { cli, channel } = await scene(t);
  await channel.assertQueue('jobs');
  await publish(channel, '', 'jobs', ['one\n\u001b[0m', [255], ...range(1050, String)]);
  assert.deepEqual(bodiesIn(await cli.ok('tail jobs --no-follow')), [
    'one\\n\\u001b[0m',
    'base64:/w==',
    ...range(1050, String),
  ]);
  assert.equal((await cli.json('tail jobs --from 4 -n 1')).payload, '2');
  const messages = await drain(channel, 'jobs');
  assert.equal(messages.filter((message) => !message.fields.redelivered).length, 1052);
});

test('tail sees messages that a consumer takes at once', async (t) => {
  const { cli, channel } = await scene(t);
  await channel.assertQueue('jobs');
  await consume(channel, 'jobs', { noAck: true });
  const run = cli.start('tail jobs --count 250');
  await until(() => run.stderr.includes('Watching'));
  for (const body of range(250, String)) await publish(channel, '', 'jobs', [body]);
  await until(() => run.hasEnded);
  assert.deepEqual(bodiesIn(run.stdout), range(250, String));
});

test('seek moves a cursor, lag shows it, and unsubscribe deletes it', async (t) => {
  const { cli, channel } = await scene(t);
  await channel.assertQueue('events', STREAM);
  await channel.prefetch(10);
  const { tag } = await consume(channel, 'events', { arguments: { 'x-subscription': 'audit' } });
  await channel.cancel(tag);
  await publish(channel, '', 'events', range(5, String));
  assert.deepEqual(await cli.json('seek events audit 3'), { offset: 3 });
  assert.match(await cli.ok('lag events'), /^queue\tsubscription\t.*\nevents\taudit\t0\t3\t2\t[\d.]+\t0\n$/);
  await cli.ok('seek events audit 2001-02-03T04:05+01:00');
  assert.equal((await cli.json('lag'))[0].lag, 5);
  for (const position of ['2026-03-01T09:30', '2026-02-30T09:30Z', '01/02/2026', 'frist'])
    assert.match(await cli.fails(2, `seek events audit ${position}`), /with its zone/);
  await cli.ok('unsubscribe events audit');
  assert.match(await cli.fails(1, 'seek events audit first'), /audit/);
});

test('compact removes superseded messages, and refuses a stream that keeps its history', async (t) => {
  const { cli, channel } = await scene(t);
  await channel.assertQueue('latest', STREAM);
  await channel.bindQueue('latest', 'amq.direct', 'price');
  await publish(channel, 'amq.direct', 'price', range(5, String));
  assert.match(await cli.fails(1, 'compact latest'), /needs the argument x-compact/);
  await cli.ok('set_policy latest ^latest$ {"compact":true}');
  // On a slow machine, the compaction that runs by itself can come first.
  assert.match(await cli.ok('compact latest'), /^Removed [04] messages from 'latest', which keeps 1 message/);
});

test('purge_queue empties a queue, and delete_queue keeps to its conditions', async (t) => {
  const { cli, channel } = await scene(t);
  await channel.assertQueue('a/b%?');
  await publish(channel, '', 'a/b%?', ['x']);
  assert.match(await cli.fails(1, 'delete_queue a/b%? --if-empty'), /not empty/);
  await cli.ok('purge_queue a/b%?');
  await cli.ok('delete_queue a/b%? --if-empty --if-unused');
  assert.match(await cli.fails(1, 'delete_queue a/b%?'), /there is no queue 'a\/b%\?' in vhost '\/'/);
});
