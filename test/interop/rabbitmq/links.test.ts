// Links between Keyway and a real RabbitMQ, run by either of them.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { clientOf } from '../../cli/fixture.ts';
import { assertHas, EVERYTHING, QUORUM, STREAM } from '../../http/management.ts';
import { depthOf, isRunning, numbers, openBroker, openCable, untilDepth } from '../../links/scene.ts';
import { bodies, connect, consume, drain, openChannel, publish, until } from '../../support/amqp.ts';
import { serve, temporaryDirectory } from '../../support/serve.ts';
import { KEY_PASSWORD } from './certificates.ts';
import { freePort, startRabbitmq } from './server.ts';

const rabbitmq = await startRabbitmq();
const channelTo = async (t, url) => openChannel(await connect(t, url));
const set = (component, name, value) =>
  rabbitmq.api('PUT', `/parameters/${component}/%2F/${name}`, { value });
const PATIENCE_MS = 90_000;

test('what RabbitMQ cannot route or refuses stays at the source until it can', async (t) => {
  const [keyway, far] = [await openBroker(t), await channelTo(t, rabbitmq.url)];
  await keyway.channel.assertQueue('a');
  await far.assertExchange('unbound', 'topic');
  await far.assertQueue('small', { maxLength: 600, overflow: 'reject-publish' });
  await publish(keyway.channel, '', 'a', numbers(1000), { headers: { z: 1, a: 'two' }, messageId: 'id' });
  await keyway.shovel({ 'src-queue': 'a', 'dest-uri': rabbitmq.url, 'dest-exchange': 'unbound' });
  await keyway.untilShovel(({ reason, pending }) => /no route for key 'a'/.test(reason) && pending === 1000);
  await far.bindQueue('small', 'unbound', '#');
  await keyway.untilShovel(({ reason, pending }) => /full queue/.test(reason) && pending === 400);
  const messages = await (await consume(far, 'small', { noAck: true })).take(1000);
  assert.deepEqual(new Set(bodies(messages)), new Set(numbers(1000)));
  assert.deepEqual(Object.entries(messages[0].properties.headers), [
    ['z', 1],
    ['a', 'two'],
  ]);
  await keyway.untilShovel((status) => isRunning(status) && status.backlog === 0);
});

test('a link logs in by its certificate, and says so when it lacks one', async (t) => {
  const [keyway, far] = [await openBroker(t), await channelTo(t, rabbitmq.url)];
  const { authority, client } = rabbitmq.certificates;
  const uri = `amqps://nobody:wrong@127.0.0.1:${rabbitmq.tlsPort}?cacertfile=${authority.cert}&auth_mechanism=external`;
  await keyway.channel.assertQueue('a');
  await publish(keyway.channel, '', 'a', numbers(10));
  const ends = { 'src-queue': 'a', 'dest-queue': 'certified' };
  await keyway.shovel({ ...ends, 'dest-uri': uri });
  await keyway.untilShovel(({ reason }) => /certificate.required/i.test(reason));
  const identity = `certfile=${client.cert}&keyfile=${client.key}&password=${KEY_PASSWORD}`;
  await keyway.shovel({ ...ends, 'dest-uri': `${uri}&${identity}` });
  await keyway.untilShovel(({ forwarded }) => forwarded === 10);
  assert.deepEqual(bodies(await drain(far, 'certified')), numbers(10));
});

test("RabbitMQ's stream is resumed from the saved offset", async (t) => {
  const far = await channelTo(t, rabbitmq.url);
  const dataDir = temporaryDirectory();
  await far.assertQueue('history', STREAM);
  await publish(far, '', 'history', numbers(1500));
  const first = await openBroker(t, { dataDir });
  const source = {
    'src-uri': rabbitmq.url,
    'src-queue': 'history',
    'src-consumer-args': { 'x-stream-offset': 'first' },
  };
  await first.shovel({ ...source, 'dest-queue': 'b' });
  await first.untilShovel(({ forwarded, backlog }) => forwarded === 1500 && backlog === 0);
  await first.server.close();
  await publish(far, '', 'history', numbers(500, 1500));
  const second = await openBroker(t, { dataDir });
  await second.untilShovel(({ forwarded }) => forwarded >= 500);
  assert.deepEqual(bodies(await drain(second.channel, 'b')), numbers(2000));
  await second.server.close();
});

test('each federates an exchange and a queue from the other, and nothing comes back', async (t) => {
  const [keyway, far] = [await openBroker(t), await channelTo(t, rabbitmq.url)];
  const near = keyway.channel;
  for (const channel of [near, far]) {
    await channel.assertExchange('mesh', 'topic');
    await channel.assertQueue('mesh');
    await channel.assertQueue('heard');
    await channel.bindQueue('heard', 'mesh', 'shared.*');
  }
  const definition = { 'federation-upstream': 'other' };
  await keyway.upstream('other', { uri: rabbitmq.url, 'max-hops': 5 });
  await keyway.policy('^mesh$', definition);
  await set('federation-upstream', 'other', { uri: keyway.url, 'max-hops': 5 });
  await rabbitmq.api('PUT', '/policies/%2F/mesh', { pattern: '^mesh$', definition });
  await keyway.untilLink((link) => link.type === 'exchange' && isRunning(link));
  await until(() => [...keyway.vhost.exchanges.get('mesh').outgoing].length === 2, PATIENCE_MS);

  await publish(near, 'mesh', 'shared.near', numbers(300));
  await publish(far, 'mesh', 'shared.far', numbers(300, 300));
  await publish(far, 'mesh', 'private', ['stays']);
  for (const channel of [near, far]) await untilDepth(channel, 'heard', 600);
  await keyway.untilLink(({ type, backlog }) => type === 'exchange' && backlog === 0);
  for (const channel of [near, far]) {
    const heard = await drain(channel, 'heard');
    assert.deepEqual(
      bodies(heard).sort((a, b) => a - b),
      numbers(600),
    );
    assert.equal(
      heard.filter(({ properties }) => properties.headers['x-received-from']?.length === 1).length,
      300,
    );
  }

  for (const [from, to] of [
    [far, near],
    [near, far],
  ]) {
    await publish(from, '', 'mesh', numbers(100));
    assert.equal(await depthOf(to, 'mesh'), 0);
    const consumer = await consume(to, 'mesh', { noAck: true });
    assert.deepEqual(new Set(bodies(await consumer.take(100))), new Set(numbers(100)));
    await to.cancel(consumer.tag);
    await until(async () => (await from.checkQueue('mesh')).consumerCount === 0);
  }
  await rabbitmq.api('DELETE', '/policies/%2F/mesh');
  await rabbitmq.api('DELETE', '/parameters/federation-upstream/%2F/other');
  await keyway.api.delete('/parameters/federation-upstream/%2F/other');
  await until(async () => (await far.checkQueue('mesh')).consumerCount === 0);
});

test('under load, cuts and kills of either broker lose nothing, in either direction', async (t) => {
  const [COUNT, PREFETCH] = [10_000, 20];
  const flags = [`--data-dir=${temporaryDirectory()}`, `--amqp-port=${await freePort()}`];
  let keyway = await serve(t, flags);
  const cable = await openCable(t, rabbitmq.url);
  const reopen = async () => ({
    near: await channelTo(t, keyway.url),
    far: await channelTo(t, rabbitmq.url),
  });
  let sides = await reopen();
  for (const channel of Object.values(sides))
    for (const queue of ['out', 'in', 'federated']) await channel.assertQueue(queue, QUORUM);
  await sides.near.bindQueue('federated', 'amq.fanout', '');
  const cli = clientOf(t, keyway.ready.http);
  const common = {
    'src-queue': 'out',
    'dest-queue': 'in',
    'src-prefetch-count': PREFETCH,
    'reconnect-delay': 1,
  };
  const load = async (parameters, policies) =>
    cli.ok('import_definitions -p /', { input: JSON.stringify({ parameters, policies }) });
  const upstream = {
    uri: cable.url,
    'prefetch-count': PREFETCH,
    'reconnect-delay': 1,
    'queue-type': 'quorum',
  };
  const policy = { name: 'p', pattern: '^amq.fanout$', definition: { 'federation-upstream': 'u' } };
  await load([{ component: 'federation-upstream', name: 'u', value: upstream }], [policy]);
  await until(async () => (await cli.json('federation_status'))[0].status === 'running', PATIENCE_MS);
  await cli.ok('clear_policy p');
  // So that the load outlasts the faults on any machine.
  cable.delayMs = 10;
  await publish(sides.far, 'amq.fanout', '', numbers(COUNT));
  for (const channel of Object.values(sides)) await publish(channel, '', 'out', numbers(COUNT));
  await load(
    [
      {
        component: 'shovel',
        name: 'push',
        value: { ...common, 'src-uri': 'amqp://', 'dest-uri': cable.url },
      },
      {
        component: 'shovel',
        name: 'pull',
        value: { ...common, 'src-uri': cable.url, 'dest-uri': 'amqp://' },
      },
    ],
    [policy],
  );

  const routes = { push: ['far', 'in'], pull: ['near', 'in'], federation: ['near', 'federated'] };
  const depths = () => Promise.all(Object.values(routes).map(([side, queue]) => depthOf(sides[side], queue)));
  const faults = {
    cut: () => cable.cut(),
    async killKeyway() {
      await keyway.stop('SIGKILL');
      keyway = await serve(t, flags);
    },
    async killRabbitmq() {
      await rabbitmq.kill();
      await rabbitmq.start();
    },
  };
  for (const [name, strike] of Object.entries(faults)) {
    const before = await depths();
    const now = await until(async () => {
      const all = await depths();
      return all.every((depth, index) => depth > before[index] + 5 * PREFETCH) && all;
    }, PATIENCE_MS);
    assert.ok(Math.max(...now) < COUNT, `the load had ended before ${name}`);
    await strike();
    sides = await until(() => reopen().catch(() => {}));
  }

  cable.delayMs = 0;
  for (const [name, [side, queue]] of Object.entries(routes)) {
    const { messages } = await consume(
      await openChannel(await connect(t, side === 'far' ? rabbitmq.url : keyway.url)),
      queue,
      { noAck: true },
    );
    await until(() => messages.length >= COUNT && new Set(bodies(messages)).size === COUNT, PATIENCE_MS);
    const repeats = messages.length - COUNT;
    t.diagnostic(`${name}: ${repeats} repeats`);
    // A prefetch for each fault, and one more for the acks that a killed source had not written.
    assert.ok(repeats <= 4 * PREFETCH, `${name} repeated ${repeats} messages`);
  }
});

test("RabbitMQ's own shovels read from Keyway and write to it", async (t) => {
  const [keyway, far] = [await openBroker(t), await channelTo(t, rabbitmq.url)];
  await far.assertQueue('first');
  await publish(far, '', 'first', numbers(1000));
  await set('shovel', 'there', {
    'src-uri': 'amqp://',
    'src-queue': 'first',
    'dest-uri': keyway.url,
    'dest-queue': 'middle',
  });
  await set('shovel', 'back', {
    'src-uri': keyway.url,
    'src-queue': 'middle',
    'dest-uri': 'amqp://',
    'dest-queue': 'last',
  });
  await far.assertQueue('last');
  assert.deepEqual(bodies(await (await consume(far, 'last', { noAck: true })).take(1000)), numbers(1000));
  for (const name of ['there', 'back']) await rabbitmq.api('DELETE', `/parameters/shovel/%2F/${name}`);
});

test('migrate moves a RabbitMQ that is being published to', async (t) => {
  await rabbitmq.api('DELETE', '/vhosts/%2F');
  await rabbitmq.api('PUT', '/vhosts/shop');
  await rabbitmq.api('PUT', '/users/app', { password: 'app', tags: '' });
  for (const user of ['app', 'guest']) await rabbitmq.api('PUT', `/permissions/shop/${user}`, EVERYTHING);
  const asApp = (url) => `${url.replaceAll('guest', 'app')}/shop`;
  const connection = await connect(t, asApp(rabbitmq.url));
  const far = await openChannel(connection);
  const queues = { classic: {}, quorum: QUORUM, stream: STREAM };
  await far.assertExchange('dice', 'x-random');
  for (const [name, options] of Object.entries(queues)) {
    await far.assertQueue(name, options);
    await far.bindQueue(name, 'amq.topic', 'order.*');
  }
  await far.bindQueue('classic', 'dice', '');
  await publish(far, 'amq.topic', 'order.paid', numbers(3000), { userId: 'app' });

  const keyway = await openBroker(t);
  const cli = clientOf(t, keyway.server.httpUrl);
  const migrate = `migrate --yes --from ${rabbitmq.httpUrl}`;
  const run = cli.start(migrate);
  let count = 3000;
  while (!run.hasEnded) await publish(far, 'amq.topic', 'order.paid', [String(count++)]);
  assert.equal(await run.ended, 0, run.stderr);
  assert.match(
    run.stdout,
    /left behind: exchange 'dice' in vhost 'shop'.*unknown exchange type[^]*Clients can switch/,
  );
  await connection.close();
  await until(async () => (await cli.start(`${migrate} --finish`).ended) === 0, PATIENCE_MS);

  const near = await channelTo(t, asApp(keyway.url));
  await near.prefetch(60_000);
  for (const name of Object.keys(queues)) {
    assert.equal(await depthOf(near, name), count);
    const options = name === 'stream' ? { arguments: { 'x-stream-offset': 'first' } } : {};
    const messages = await (await consume(near, name, options)).take(count);
    assert.deepEqual(bodies(messages), numbers(count));
    assertHas(
      { ...messages[0].fields, ...messages[0].properties },
      { routingKey: 'order.paid', userId: 'app' },
    );
  }
  assert.deepEqual(await keyway.api.get('/shovels'), []);
});
