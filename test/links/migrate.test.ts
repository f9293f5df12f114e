// With a Keyway as the origin, which has RabbitMQ's API. test/interop/rabbitmq does it with the real one.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { clientOf } from '../cli/fixture.ts';
import { EVERYTHING, names, STREAM } from '../http/management.ts';
import { bodies, connect, drain, openChannel, publish, until } from '../support/amqp.ts';
import { depthOf, isRunning, numbers, openBroker, untilDepth } from './scene.ts';

test('it asks first, moves everything once, can be run again, and clears up after itself', async (t) => {
  const [old, now] = [await openBroker(t), await openBroker(t)];
  const cli = clientOf(t, now.server.httpUrl);
  const migrate = `migrate --from ${old.server.httpUrl}`;
  old.addUser('app', []);
  const app = await old.openChannel('app');
  await app.assertQueue('jobs');
  await app.assertQueue('ledger', STREAM);
  await app.assertQueue('clash');
  for (const queue of ['jobs', 'ledger']) await app.bindQueue(queue, 'amq.topic', 'order.*');
  await publish(app, 'amq.topic', 'order.paid', numbers(2500), { userId: 'app' });
  await old.api.put('/vhosts/a%2Fb');
  await old.api.put('/queues/a%2Fb/far', {});
  await publish(await openChannel(await connect(t, `${old.url}/a%2Fb`)), '', 'far', ['away']);
  await old.shovel({ 'src-queue': 'from', 'dest-queue': 'to' }, 'own');
  await old.untilShovel(isRunning);
  await now.channel.assertQueue('clash', { maxLength: 1 });

  const before = await now.api.get('/definitions');
  const refused = await cli.exits(1, migrate, { input: 'no\n' });
  assert.match(refused.stdout, /move: about 5001 messages in 5 queues/);
  assert.match(refused.stdout, /unsupported, and left behind: queue 'clash' in vhost '\/'.*x-max-length/);
  assert.deepEqual(await now.api.get('/definitions'), before);

  const interrupted = cli.start(migrate, { input: 'yes\n' });
  await until(() => now.vhost.parameters.items.size > 0, 30_000);
  await interrupted.stop('SIGKILL');
  assert.match(await cli.ok(`${migrate} --yes`), /Clients can switch to Keyway now, except/);
  await publish(app, 'amq.topic', 'order.late', ['late']);
  await untilDepth(now.channel, 'jobs', 2501);
  assert.match(await cli.fails(1, `${migrate} --yes --finish`), /still has \d clients/);
  assert.match(await cli.ok(`${migrate} --yes --finish --force`), /has finished/);

  const jobs = await drain(await now.openChannel('app'), 'jobs');
  assert.deepEqual(bodies(jobs), [...numbers(2500), 'late']);
  assert.deepEqual([jobs[0].fields.routingKey, jobs[0].properties.userId], ['order.paid', 'app']);
  assert.equal(await depthOf(now.channel, 'ledger'), 2501);
  assert.equal((await now.api.get('/queues/a%2Fb/far')).messages, 1);
  assert.deepEqual(names(await now.api.get('/shovels')), ['own']);
  assert.doesNotMatch(JSON.stringify(await now.api.get('/definitions')), /keyway-migration/);
  assert.match(await cli.ok(`${migrate} --yes`), /has finished. To begin another/);
});

test('it says what keeps it from starting or going on', async (t) => {
  const [old, now] = [await openBroker(t), await openBroker(t)];
  const cli = clientOf(t, now.server.httpUrl);
  await old.channel.assertQueue('jobs');
  old.addUser('watcher', ['monitoring'], { '/': EVERYTHING });
  const from = (login) => `migrate --yes --from ${old.server.httpUrl.replace('//', `//${login}@`)}`;
  for (const [code, command, complaint] of [
    [2, 'migrate', /--from must name/],
    [1, `migrate --from ${now.server.httpUrl}`, /the same broker/],
    [1, from('watcher:watcher'), /--from needs an administrator/],
    [
      1,
      `${from('guest:guest')} --amqp amqp://127.0.0.1:1 -t 6`,
      /queue 'jobs' in vhost '\/': source: .*ECONNREFUSED/,
    ],
  ])
    assert.match(await cli.fails(code, command), complaint);
});
