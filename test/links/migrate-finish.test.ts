// What keeps a migration from leaving messages behind, or from letting them expire.
import assert from 'node:assert/strict';
import { buffer } from 'node:stream/consumers';
import { test } from 'node:test';
import { reviewPlugins } from '../../src/tools/cli/migration/rabbitmq/plugins.ts';
import { clientOf, standIn } from '../cli/fixture.ts';
import { bodies, consume, drain, publish, until } from '../support/amqp.ts';
import { depthOf, numbers, openBroker, untilDepth } from './scene.ts';

const disconnect = async ({ channel, vhost }) => {
  channel.connection.close(() => {});
  await until(() => vhost.connections.size === 0);
};

test('a count or a client that the origin does not show is not taken for none', async (t) => {
  const [old, now] = [await openBroker(t), await openBroker(t)];
  const cli = clientOf(t, now.server.httpUrl);
  // With its metrics collector off, RabbitMQ 4.3.6 lists no connection, and counts messages only when asked for totals.
  let givesTotals = false;
  const url = await standIn(t, async (request, response) => {
    await buffer(request);
    const path = request.url.slice('/api'.length);
    const answer = path.startsWith('/connections') ? [] : await old.api.get(path);
    const hasTotals = givesTotals && path.includes('disable_stats=true&enable_queue_totals=true');
    if (path.startsWith('/queues') && !hasTotals) for (const queue of answer) delete queue.messages;
    response.end(JSON.stringify(answer));
  });
  const finish = `migrate --yes --finish --from ${url.replace('//', '//guest:guest@')}`;
  await old.channel.assertQueue('jobs');
  await publish(old.channel, '', 'jobs', numbers(500));
  await old.channel.prefetch(100);
  await (await consume(old.channel, 'jobs')).take(100);
  const refused = await cli.exits(1, finish);
  assert.match(refused.stdout, /queue 'jobs' in vhost '\/', whose messages the origin does not count/);
  assert.match(refused.stderr, /1 that its API does not list/);

  await disconnect(old);
  assert.match(await cli.fails(1, `${finish} -t 3`), /'jobs'.*does not say how many messages it has/);
  givesTotals = true;
  assert.match(await cli.ok(finish), /has finished/);
  assert.equal(await depthOf(now.channel, 'jobs'), 500);
});

test('it does not finish while unsupported queues, held or delayed messages would stay behind', async (t) => {
  const [old, now] = [await openBroker(t), await openBroker(t)];
  const cli = clientOf(t, now.server.httpUrl);
  const finish = `migrate --yes --finish -t 3 --from ${old.server.httpUrl}`;
  await old.channel.assertQueue('clash');
  await now.channel.assertQueue('clash', { maxLength: 5 });
  await old.channel.assertExchange('later', 'x-delayed-message', {
    arguments: { 'x-delayed-type': 'fanout' },
  });
  await publish(old.channel, '', 'clash', numbers(2));
  await publish(old.channel, 'amq.direct', 'nowhere', numbers(3));
  await publish(old.channel, 'later', '', numbers(4), { headers: { 'x-delay': 3_600_000 } });
  await publish(now.channel, '', 'clash', numbers(5));
  await old.policy('^clash$', { 'max-length': 1, overflow: 'drop-head' }, { 'apply-to': 'classic_queues' });
  await disconnect(old);
  const { stdout, stderr } = await cli.exits(1, finish);
  assert.match(stdout, /on Keyway: queue 'clash' .* would lose 4 messages/);
  assert.match(stderr, /'clash' in vhost '\/', with 1 message: it is unsupported\n.*3 held messages/);

  await old.api.delete('/queues/%2F/clash');
  await old.api.delete('/keyway/held/%2F', 200);
  assert.match(
    await cli.fails(1, finish),
    /exchange 'later' in vhost '\/': 4 left at the origin, not yet due/,
  );
});

test('messages with an expiration stay at the origin, in order, until a consumer switches or it finishes', async (t) => {
  const [old, now] = [await openBroker(t), await openBroker(t)];
  const cli = clientOf(t, now.server.httpUrl);
  const migrate = `migrate --yes --from ${old.server.httpUrl}`;
  for (const queue of ['switching', 'unread']) {
    await old.channel.assertQueue(queue);
    await publish(old.channel, '', queue, numbers(2));
    await publish(old.channel, '', queue, numbers(3, 2), { expiration: '3600000' });
    await publish(old.channel, '', queue, numbers(4, 5));
  }
  assert.match(await cli.ok(migrate), /'switching' in vhost '\/' have an expiration[^]*Clients can switch/);
  await untilDepth(old.channel, 'switching', 7);
  assert.equal(await depthOf(now.channel, 'switching'), 2);

  const consumer = await consume(now.channel, 'switching', { noAck: true });
  assert.deepEqual(bodies(await consumer.take(9)), numbers(9));
  assert.equal(await depthOf(old.channel, 'unread'), 7);
  await cli.ok(`${migrate} --finish --force`);
  assert.deepEqual(bodies(await drain(now.channel, 'unread')), numbers(9));
});

test("other protocols' clients are unsupported only while their port is closed", () => {
  const listening = (...names) => ({ listeners: names.map((protocol) => ({ protocol })) });
  const clients = ['AMQP 1-0', 'Web MQTT 5-0', 'MQTT 3-1-1', 'STOMP 1-2'].map((protocol) => ({ protocol }));
  assert.deepEqual(reviewPlugins(listening('amqp', 'mqtt', 'stomp'), listening('stomp/ssl'), clients), {
    unsupported: ['2 clients of MQTT, until Keyway is started with --mqtt-port'],
    leftBehind: ["any of MQTT's retained messages and wills"],
  });
});
