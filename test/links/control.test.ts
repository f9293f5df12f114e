// Who may make which link, where it runs, and what is shown of it.
import assert from 'node:assert/strict';
import { connect } from 'node:net';
import { test } from 'node:test';
import { Links } from '../../src/links/links.ts';
import { clientOf } from '../cli/fixture.ts';
import { assertHas, EVERYTHING } from '../http/management.ts';
import { publish, until } from '../support/amqp.ts';
import { Site } from '../support/site.ts';
import { depthOf, isRunning, openBroker, untilDepth } from './scene.ts';

const LOCAL = { 'src-uri': 'amqp://', 'src-queue': 'a', 'dest-uri': 'amqp://', 'dest-queue': 'b' };
const SHOVEL = '/parameters/shovel/%2F/s';

test("a local end has its maker's rights, as they are at each moment", async (t) => {
  const { channel, addUser, api, untilShovel, vhost } = await openBroker(t);
  await api.put('/vhosts/other');
  for (const queue of ['a', 'b']) await channel.assertQueue(queue);
  await publish(channel, '', 'a', ['one']);
  const maker = addUser('maker', ['policymaker'], { '/': { ...EVERYTHING, read: '^b$' } });
  await maker.put(SHOVEL, { value: { ...LOCAL, 'src-uri': 'amqp://guest:guest@/other' } });
  await untilShovel(({ reason }) => /vhost 'other' refused for user 'maker'/.test(reason));
  await maker.put(SHOVEL, { value: LOCAL }, 204);
  await untilShovel(({ reason }) => /queue 'a'.*refused for user 'maker'/.test(reason));
  assert.equal(await depthOf(channel, 'a'), 1);

  vhost.permissions.set('maker', EVERYTHING);
  await untilDepth(channel, 'b', 1);
  await api.delete('/users/maker');
  await untilShovel(({ reason }) => /'maker', who made this link, is deleted/.test(reason));
  assert.doesNotMatch(JSON.stringify([await api.get('/parameters'), await api.get('/definitions')]), /maker/);
});

test('only an administrator can have a link log in as guest, or read files', async (t) => {
  const { addUser, url } = await openBroker(t);
  const maker = addUser('maker', ['policymaker']);
  const asGuest = [url, url.replace('guest:guest@', ''), `${url.replace('guest:guest@', 'u:p@')}?sasl=Anon`];
  for (const uri of [...asGuest, 'amqps://u:p@127.0.0.1:1?keyfile=key.pem']) {
    const answers = [
      await maker.put(SHOVEL, { value: { ...LOCAL, 'src-uri': uri } }, 400),
      await maker.put('/parameters/federation-upstream-set/%2F/s', { value: [{ upstream: 'u', uri }] }, 400),
    ];
    for (const { reason } of answers) assert.match(reason, /uri: only an administrator's link/);
  }
});

test("a set does not inherit the standing of an administrator's upstream", async (t) => {
  const [up, down] = [await openBroker(t), await openBroker(t)];
  await down.channel.assertQueue('q');
  await down.upstream('u', { uri: up.url });
  const value = [{ upstream: 'u', queue: 'other' }];
  await down.addUser('maker', ['policymaker']).put('/parameters/federation-upstream-set/%2F/s', { value });
  await down.policy('^q$', { 'federation-upstream-set': 's' });
  await down.untilLink(({ error }) => /only an administrator's link may log in as guest/.test(error));
  assert.equal(up.vhost.queues.get('other'), undefined);
});

test("a parameter's credentials are shown only to its maker and to administrators", async (t) => {
  const { api, addUser } = await openBroker(t);
  const [maker, other] = ['maker', 'other'].map((name) => addUser(name, ['policymaker']));
  const uri = 'amqp://u:hunter2@127.0.0.1:1/v?password=hunter2';
  const value = { ...LOCAL, 'src-uri': [uri], 'dest-uri': uri };
  await maker.put(SHOVEL, { value });
  await maker.put('/parameters/federation-upstream-set/%2F/s', { value: [{ upstream: 'u', uri }] });
  for (const reader of [api, maker]) assert.deepEqual((await reader.get(SHOVEL)).value, value);
  const shown = 'amqp://127.0.0.1:1/v';
  assert.deepEqual((await other.get(SHOVEL)).value, { ...value, 'src-uri': [shown], 'dest-uri': shown });
  assert.doesNotMatch(JSON.stringify(await other.get('/parameters')), /hunter2/);
});

test('a bad parameter or policy is refused by name, with no password repeated', async (t) => {
  const { api } = await openBroker(t);
  for (const [key, wrong] of [
    ['src-uri', 'http://u:hunter2@127.0.0.1:1'],
    ['src-uri', 'amqp://u:hunter2/x@127.0.0.1:1'],
    ['src-uri', 'amqp://u:hunter2%@127.0.0.1:1'],
    ['dest-uri', ['amqp://', 'amqp://u:hunter2@127.0.0.1:1?hearbeat=5']],
    ['src-uri', 'amqp://guest%00guest:hunter2@127.0.0.1:1'],
    ['dest-uri', []],
    ['src-protocol', 'amqp10'],
    ['dest-protocol', 'stomp'],
    ['dest-address', 'b'],
    ['src-prefetch-count', 65_536],
    ['src-delete-after', 'soon'],
    ['dest-queue', 'q'.repeat(256)],
    ['dest-publish-properties', { delivery_mode: 3 }],
    ['ack-mode', 'never'],
  ]) {
    const { reason } = await api.put(SHOVEL, { value: { ...LOCAL, [key]: wrong } }, 400);
    assert.ok(reason.includes(key) && !reason.includes('hunter2'), reason);
  }
  for (const definition of [
    { 'federation-upstream': 1 },
    { 'federation-upstream-pattern': '(' },
    { 'federation-upstream': 'u', 'federation-upstream-set': 'all' },
  ])
    assert.match(
      (await api.put('/policies/%2F/p', { pattern: '', definition }, 400)).reason,
      /federation-upstream/,
    );
});

test('imported definitions start their links, in a new virtual host too', async (t) => {
  const { api, untilShovel } = await openBroker(t);
  const definitions = {
    users: [{ name: 'ops', password_hash: '', tags: ['administrator'] }],
    vhosts: [{ name: 'v' }],
    permissions: [{ user: 'ops', vhost: 'v', ...EVERYTHING }],
    parameters: [
      {
        vhost: 'v',
        component: 'shovel',
        name: 's',
        value: { ...LOCAL, 'src-uri': 'amqp:///v', 'dest-uri': 'amqp:///v' },
      },
    ],
    queues: [{ vhost: 'v', name: 'b', arguments: { 'x-max-length': 5 } }],
  };
  await api.post('/definitions', definitions, 204);
  await untilShovel(isRunning);
  assert.deepEqual((await api.get('/queues/v/b')).arguments, { 'x-max-length': 5 });
});

test('the commands, the metrics, doctor and the log tell of failures, and show no password', async (t) => {
  const { server, log } = await Site.open(t, { inMemory: true });
  const cli = clientOf(t, server.httpUrl);
  const uri = 'amqp://u:hun@ter2@127.0.0.1:1/v?password=ter2';
  await cli.ok(['set_parameter', 'shovel', 's', JSON.stringify({ ...LOCAL, 'src-uri': uri })]);
  await cli.ok(['set_parameter', 'federation-upstream', 'u', JSON.stringify({ uri })]);
  await cli.ok('set_policy p ^amq.topic$ {"federation-upstream":"u"}');
  await cli.ok('set_policy typo ^amq.direct$ {"federation-upstream":"you"}');
  const [[shovel], [link]] = [await cli.json('shovel_status'), await cli.json('federation_status')];
  const last_error = 'source: cannot connect to 127.0.0.1:1: ECONNREFUSED';
  assertHas(shovel, { name: 's', state: 'terminated', src_uri: 'amqp://127.0.0.1:1/v', rate: 0, last_error });
  assertHas(link, { upstream: 'u', exchange: 'amq.topic', status: 'error', last_error });
  const findings = JSON.parse((await cli.exits(1, 'doctor --json')).stdout);
  assert.deepEqual(
    findings.map(({ kind, subject }) => `${kind} ${subject}`),
    ['link s', 'link u', 'link you'],
  );
  const metrics = await (await fetch(`${server.httpUrl}/metrics`)).text();
  assert.match(metrics, /^keyway_link_up\{vhost="\/",kind="shovel",name="s",destination="b",id="\w+"} 0$/m);
  assert.doesNotMatch(JSON.stringify([shovel, link, findings, metrics, log]), /ter2/);
  for (const { fix } of findings.slice(0, 2)) await cli.ok(fix.replace('keyway ', ''));
  await cli.ok('delete_shovel s');
  assert.deepEqual(await cli.json('shovel_status'), []);
});

test('a link runs only where it is placed, and moves with its bookmark', async (t) => {
  const { server, channel, shovel } = await openBroker(t);
  const { broker } = server;
  await broker.links.close();
  let owner = 0;
  const listeners = [];
  const clusterAs = (node) => ({
    node,
    chooseNode: () => owner,
    onChange: (listener) => listeners.push(listener),
    edit: async (change) => change(),
  });
  const nodes = [0, 1].map(
    (node) =>
      new Links({
        broker: Object.create(broker, { cluster: { value: clusterAs(node) } }),
        dialLocal: () => connect(1, '127.0.0.1'),
      }),
  );
  t.after(() => Promise.all(nodes.map((links) => links.close())));
  const counts = async () =>
    (await Promise.all(nodes.map((links) => links.list()))).map(({ length }) => length);
  const place = (node) => ((owner = node), listeners.forEach((listener) => listener()));
  await channel.assertQueue('a', { arguments: { 'x-queue-type': 'stream' } });
  await channel.assertQueue('b');
  await publish(channel, '', 'a', ['one']);
  const ends = { 'src-uri': server.amqpUrl, 'dest-uri': server.amqpUrl };
  await shovel({ ...LOCAL, ...ends, 'src-consumer-args': { 'x-stream-offset': 'first' } });
  assert.deepEqual(await counts(), [1, 0]);
  await until(() => [...broker.catalogs.open('link-bookmarks').items.values()][0]?.bookmark.offset === 1);
  place(1);
  assert.deepEqual(await counts(), [0, 1]);
  await until(async () => isRunning((await nodes[1].list())[0]));
  await publish(channel, '', 'a', ['two']);
  await until(async () => (await nodes[1].list())[0].forwarded === 1);
  assert.equal(await depthOf(channel, 'b'), 2);
});
