// A dry run says what its action then does, and changes nothing.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { bodies, consume, drain, publish, range, until } from '../support/amqp.ts';
import { assertHas, EVERYTHING, openApi, QUORUM, STREAM } from './management.ts';

/** Each effect as `kind count names`. */
const linesOf = ({ effects }) => effects.map(({ kind, count, names }) => [kind, count, ...names].join(' '));

async function open(t) {
  const site = await openApi(t);
  const dryRun = (target, status) => site.api.get(`/keyway/dry-runs/${target}`, status);
  return {
    ...site,
    dryRun,
    effects: async (target) => linesOf(await dryRun(target)),
    channelOf: site.channel,
    channel: await site.channel(),
  };
}

test('deletions name what goes with their subject', async (t) => {
  const { api, addUser, channel, effects } = await open(t);
  await channel.assertExchange('x', 'topic');
  await channel.assertExchange('feeder', 'topic', { autoDelete: true });
  await channel.assertExchange('main', 'topic', { alternateExchange: 'x' });
  await channel.assertQueue('q', { deadLetterExchange: 'x' });
  await channel.bindExchange('feeder', 'amq.topic', 'a');
  await channel.bindExchange('x', 'feeder', 'a');
  await channel.bindQueue('q', 'x', 'a');
  for (const key of ['a', 'lost']) await publish(channel, 'x', key, range(2, String));
  await channel.get('q');
  assert.deepEqual(await effects('queue.delete/%2F/q'), ['messages 2', 'unacked 1', 'bindings-from 1 x']);
  assert.ok(
    (await effects('binding.remove/%2F/feeder/exchange/x')).includes('auto-delete-exchanges 1 feeder'),
  );
  assert.deepEqual(await effects('exchange.delete/%2F/x'), [
    'stranded-messages 2',
    'bindings-to 1 q',
    'bindings-from 2 amq.topic feeder',
    'auto-delete-exchanges 1 feeder',
    'alternate-for 1 main',
    'dead-letters-for 1 q',
  ]);
  const reader = addUser('reader', ['management'], { '/': { ...EVERYTHING, configure: '' } });
  await reader.get('/keyway/dry-runs/exchange.delete/%2F/x', 401);
  for (const name of ['amq.topic', 'amq.default']) {
    const refusal = await api.delete(`/exchanges/%2F/${name}`, 401);
    assert.deepEqual(await api.get(`/keyway/dry-runs/exchange.delete/%2F/${name}`, 401), refusal);
  }
  await api.get('/exchanges/%2F/feeder');
  await api.delete('/exchanges/%2F/x');
  await api.get('/exchanges/%2F/feeder', 404);
  assertHas((await api.get('/keyway/held/%2F'))[0], { messages: 2 });

  await api.put('/stream/super-streams/%2F/s', { partitions: 2 }, 204);
  assert.ok((await effects('queue.delete/%2F/s-0')).includes('partitioned-streams 1 s'));
  assert.deepEqual(await effects('super-stream.delete/%2F/s'), ['queues 2 s-0 s-1', 'bindings-to 2 s-0 s-1']);
});

test("a user's links and exclusive queues go with the user", async (t) => {
  const { api, addUser, channelOf, effects } = await open(t);
  const ann = addUser('ann', ['policymaker']);
  const value = { 'src-uri': 'amqp://', 'src-queue': 'a', 'dest-uri': 'amqp://', 'dest-queue': 'b' };
  await ann.put('/parameters/shovel/%2F/hers', { value });
  await api.put('/parameters/shovel/%2F/other', { value });
  await until(async () => (await api.get('/shovels')).every(({ state }) => state === 'running'));
  const channel = await channelOf('ann');
  await channel.assertQueue('own', { exclusive: true });
  await publish(channel, '', 'own', ['a']);
  for (const target of ['user.delete/ann', 'permission.clear/%2F/ann']) {
    const lines = await effects(target);
    for (const line of ['links 1 hers', 'exclusive-queues 1 own', 'messages 1'])
      assert.ok(lines.includes(line), line);
  }
  const closing = async (user) => {
    const { name } = (await api.get('/connections')).find((each) => each.user === user);
    return `/keyway/dry-runs/connection.close/${encodeURIComponent(name)}`;
  };
  await ann.get(await closing('ann'));
  await ann.get(await closing('guest'), 401);
  await ann.get('/keyway/dry-runs/connection.close/gone', 404);
  await api.delete('/users/ann');
  await until(async () => (await api.get('/shovels/vhost/%2F/hers')).state !== 'running');
  assertHas(await api.get('/shovels/vhost/%2F/other'), { state: 'running' });
});

test('a dry run is refused to a user who may only read', async (t) => {
  const { api, addUser, channel } = await open(t);
  await channel.assertQueue('q');
  await channel.bindQueue('q', 'amq.topic', 'a');
  await publish(channel, 'amq.topic', 'lost', ['a']);
  const reader = addUser('reader', ['management'], { '/': { configure: '', write: '', read: '.*' } });
  for (const target of [
    'queue.delete/%2F/q',
    'binding.remove/%2F/amq.topic/queue/q',
    'held.replay/%2F',
    'contract.set/%2F/amq.topic?patterns=a',
    'user.delete/guest',
    'permission.clear/%2F/guest',
    'vhost.delete/%2F',
  ]) {
    await reader.get(`/keyway/dry-runs/${target}`, 401);
    await api.get(`/keyway/dry-runs/${target}`);
  }
});

test('delayed messages are counted, and the links of a set of upstreams', async (t) => {
  const { api, channel, effects } = await open(t);
  await channel.assertExchange('later', 'x-delayed-message', { arguments: { 'x-delayed-type': 'direct' } });
  await publish(channel, 'later', 'k', ['a', 'b'], { headers: { 'x-delay': 600_000 } });
  assert.deepEqual(await effects('exchange.delete/%2F/later'), ['delayed-messages 2']);

  await api.put('/vhosts/far');
  await api.put('/parameters/federation-upstream/%2F/up', { value: { uri: 'amqp:///far' } });
  for (const set of ['used', 'idle'])
    await api.put(`/parameters/federation-upstream-set/%2F/${set}`, { value: [{ upstream: 'up' }] });
  await channel.assertQueue('q');
  await api.put('/policies/%2F/p', { pattern: '^q$', definition: { 'federation-upstream-set': 'used' } });
  await until(async () => (await api.get('/federation-links')).length === 1);
  assert.deepEqual(await effects('parameter.clear/federation-upstream-set/%2F/used'), ['links 1 up']);
  assert.deepEqual(await effects('parameter.clear/federation-upstream-set/%2F/idle'), []);
});

test('a bound keeps a purge, a replay and a seek to what was counted', async (t) => {
  const { api, channel, dryRun } = await open(t);
  await channel.assertQueue('q', { maxPriority: 5 });
  await publish(channel, '', 'q', ['a', 'b'], { priority: 1 });
  const purge = await dryRun('queue.purge/%2F/q');
  await publish(channel, '', 'q', ['c'], { priority: 5 });
  assert.deepEqual(linesOf(await dryRun(`queue.purge/%2F/q?before=${purge.bound}`)), ['messages 2']);
  assert.deepEqual(await api.delete(`/keyway/queues/%2F/q/contents?before=${purge.bound}`, 200), {
    messages: 2,
  });
  assert.deepEqual(bodies(await drain(channel, 'q')), ['c']);

  for (const key of ['k', 'stray']) await publish(channel, 'amq.direct', key, ['old']);
  await channel.bindQueue('q', 'amq.direct', 'k');
  const replay = await dryRun('held.replay/%2F');
  assert.deepEqual(linesOf(replay), ['replayed 1 q', 'still-held 1']);
  await until(() => Date.now() > replay.bound + 2);
  await publish(channel, 'amq.direct', 'later', ['new']);
  await channel.bindQueue('q', 'amq.direct', 'later');
  assertHas(await api.post(`/keyway/held/%2F/replay?until=${replay.bound}`), { replayed: 1, kept: 1 });

  await channel.assertQueue('s', STREAM);
  await channel.prefetch(1);
  await consume(channel, 's', { arguments: { 'x-subscription': 'sub' } });
  await publish(channel, '', 's', range(5, String));
  const seek = await dryRun('subscription.seek/%2F/s/sub?position=next');
  assert.deepEqual([linesOf(seek), seek.bound], [['skipped 5', 'consumers 1'], 5]);
  const target = '/keyway/queues/%2F/s/subscriptions/sub/seek';
  assert.match((await api.post(target, { position: '2999-01-01T00:00:00Z' }, 400)).reason, /future/);
  await api.post(target, { position: seek.bound });
  assert.deepEqual(linesOf(await dryRun('subscription.seek/%2F/s/sub?position=3')), ['repeated 2']);
});

test("a rebind's preview counts the keys that reach the queue by another route as kept", async (t) => {
  const { api, channel } = await open(t);
  await channel.assertExchange('spare', 'topic');
  await channel.assertExchange('x', 'topic', { alternateExchange: 'spare' });
  await channel.assertExchange('next', 'fanout');
  await channel.assertQueue('q', QUORUM);
  for (const [source, key] of [
    ['x', '#'],
    ['next', ''],
    ['spare', 'spared'],
    ['amq.match', ''],
  ])
    await channel.bindQueue('q', source, key, source === 'amq.match' ? { wanted: true } : {});
  await channel.bindExchange('next', 'x', 'chained');
  await channel.bindExchange('amq.match', 'x', 'maybe');
  for (const key of ['direct', 'chained', 'spared', 'maybe', 'gone']) await publish(channel, 'x', key, [key]);
  const request = { exchange: 'x', patterns: ['direct'], sweep: true };
  const report = await api.post('/keyway/queues/%2F/q/rebind', request);
  const keysOf = (rows) => rows.map(({ key, isEstimate }) => key + (isEstimate ? '?' : '')).sort();
  assert.deepEqual(
    [keysOf(report.kept), keysOf(report.dropped)],
    [
      ['chained', 'direct', 'spared'],
      ['gone', 'maybe?'],
    ],
  );
  assert.deepEqual([report.toSweep.messages, report.swept, report.isUndoable], [2, 2, true]);
  assertHas(await api.post('/keyway/queues/%2F/q/rebind', request), { isUndoable: false });
});

test("an import's dry run lists what it would replace, and nothing for the broker's own export", async (t) => {
  const { api, addUser } = await open(t);
  for (const name of ['same', 'other']) addUser(name, []);
  const policy = { vhost: '/', name: 'p', pattern: '.*', definition: { 'max-length': 1 } };
  await api.put('/policies/%2F/p', policy);
  await api.put('/vhost-limits/%2F/max-queues', { value: 9 }, 204);
  const replacedBy = async (document) =>
    (await api.post('/keyway/definitions?dry-run=true', document)).replaced;
  assert.deepEqual(await replacedBy(await api.get('/definitions')), []);
  const document = {
    users: ['same', 'other'].map((name) => ({ name, password: 'same' })),
    permissions: [{ vhost: '/', user: 'same', ...EVERYTHING, read: '' }],
    policies: [{ ...policy, priority: 1 }],
  };
  assert.deepEqual(await replacedBy(document), [
    { section: 'users', name: 'other', fields: ['password'] },
    { section: 'permissions', vhost: '/', name: 'same' },
    { section: 'policies', vhost: '/', name: 'p' },
  ]);
});

test('a publish keeps 64-bit integers, and refuses what is not base64', async (t) => {
  const { api, channel } = await open(t);
  await channel.assertQueue('q');
  const headers = '{"id": 9007199254740993, "in": [-9223372036854775808], "text": "\\"9007199254740993"}';
  const body = `{"properties": {"headers": ${headers}}, "routing_key": "q", "payload": "", "payload_encoding": "string"}`;
  await api.post('/exchanges/%2F/amq.default/publish', body);
  // The API shows an integer that a double cannot hold as text.
  assert.deepEqual((await api.take('q', 'ack_requeue_false'))[0].properties.headers, {
    id: '9007199254740993',
    in: ['-9223372036854775808'],
    text: '"9007199254740993',
  });
  const statuses = { 'aGk=': 200, 'aG\nk': 200, 'aGk=aGk=': 400, a: 400, 'hello world': 400 };
  for (const [payload, status] of Object.entries(statuses))
    await api.publish('amq.default', 'q', payload, { payload_encoding: 'base64' }, status);
});
