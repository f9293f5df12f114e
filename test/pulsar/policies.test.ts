// The policies of namespaces and topics. test/differential/pulsar/Policies.java compares them with Pulsar's.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { POLICY_TABLE } from '../../src/protocols/pulsar/admin/policy-table.ts';
import { consume, publish, range, until } from '../support/amqp.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { batchOf, entryOf } from '../support/raw-pulsar.ts';
import { Code, publishFrame, RawStream, simpleEntry } from '../support/raw-stream.ts';
import { Site } from '../support/site.ts';

const NS = 'namespaces/public/default';
const T = 'persistent/public/default/t';
const KILOBYTE = 'x'.repeat(1000);
const rateOf = (messages) => ({ dispatchThrottlingRateInMsg: messages, ratePeriodInSecond: 2 });
const bodiesOf = (entries) => entries.flatMap(({ bodies }) => bodies);

async function open(t, options) {
  const clock = new ManualClock();
  const site = await Site.open(t, { clock, ...options });
  const call = async (method, path, body) => {
    const answer = await site.admin(method, path, { body });
    assert.ok(answer.status < 300, JSON.stringify(answer));
    return answer.body;
  };
  const client = await site.pulsar();
  const producer = await client.producer('t');
  const queue = () => site.vhost.queues.get('t');
  return {
    clock,
    site,
    call,
    client,
    producer,
    queue,
    send: async (bodies, metadata) => {
      for (const body of bodies)
        assert.equal((await producer.send(entryOf(String(body), metadata))).command, 'sendReceipt');
    },
    backlog: (name = 'sub') => queue().stream.find(name).unacked.size(queue().log.end),
    /** How many entries have reached the consumer, once all that is due has been sent. */
    arrived: async (consumer) => {
      await clock.settle();
      await consumer.backlog();
      return consumer.waiting().length;
    },
  };
}

test('every policy is set, inherited, restarted with, exported and removed', async (t) => {
  const { site, call } = await open(t);
  const quota = { limit: 9, limitSize: 9, limitTime: 8, policy: 'producer_exception' };
  const rate = { ...rateOf(5), dispatchThrottlingRateInByte: 6, relativeToPublishRate: false };
  const samples = {
    retention: { retentionTimeInMinutes: 1, retentionSizeInMB: 2 },
    sizeQuota: quota,
    ageQuota: quota,
    deduplication: true,
    compatibility: 'BACKWARD',
    requiresSchema: true,
    autoUpdatesSchema: false,
    autoCreatesTopics: { allowAutoTopicCreation: true, topicType: 'partitioned', defaultNumPartitions: 2 },
    autoCreatesSubscriptions: { allowAutoSubscriptionCreation: false },
    publishRate: { publishThrottlingRateInMsg: 3, publishThrottlingRateInByte: -1 },
    dispatchRate: rate,
    subscriptionDispatchRate: rate,
  };
  const at = (base, route, { quotaType }) => {
    const [path, method = 'POST'] = route.split(' ').reverse();
    const url = `${base}/${path}?${quotaType ? `backlogQuotaType=${quotaType}` : ''}`;
    const get = async (query = '') =>
      quotaType
        ? (await call('GET', `${base}/${path}Map${query}`))[quotaType]
        : call('GET', `${base}/${path}${query}`);
    return { path, method, url, get };
  };
  for (const row of POLICY_TABLE) {
    const value = samples[row.key] ?? 7;
    const namespace = at(NS, row.namespace, row);
    await call(namespace.method, namespace.url, value);
    assert.deepEqual(await namespace.get(), value, row.key);
    if (row.topic === undefined) continue;
    const topic = at(T, row.topic, row);
    assert.deepEqual(await topic.get('?applied=true'), value, row.key);
    await call(topic.method, ...(row.isInQuery ? [`${topic.url}${topic.path}=7`] : [topic.url, value]));
    assert.deepEqual(await topic.get(), value, row.key);
    await call('DELETE', topic.url);
    assert.ok(!(await topic.get()), row.key);
  }
  const document = await call('GET', NS);
  await site.crash();
  await call('PUT', 'namespaces/a/copy', document);
  const other = await Site.open(t);
  await other.admin('POST', '/api/definitions', {
    user: 'guest',
    body: (await site.admin('GET', '/api/definitions', { user: 'guest' })).body,
  });
  for (const each of [site, other])
    for (const path of [NS, 'namespaces/a/copy'])
      assert.deepEqual((await each.admin('GET', path)).body, document);
});

test('a TTL expires each backlog, counts the loss, frees keys and leaves readers their messages', async (t) => {
  const { clock, site, call, client, send, backlog, queue } = await open(t);
  await call('PUT', `${T}/subscription/idle`);
  await call('POST', `${NS}/messageTTL`, 10);
  const hung = await client.consumer('t', { type: 'Key_Shared', permits: 1 });
  await send(['old', 'old'], { key: 'k' });
  await hung.take(1);
  await clock.pass(6000);
  await send(['new'], { key: 'k' });
  await clock.pass(3900);
  assert.deepEqual([backlog(), backlog('idle')], [3, 3]);
  await clock.pass(400);
  assert.deepEqual([backlog(), backlog('idle'), queue().counts.dropped.expired], [1, 1, 4]);
  assert.deepEqual(queue().subscriptions[0].stalestKeys, []);
  const reader = await client.consumer('t', { subscription: 'reader', isDurable: false });
  assert.deepEqual(bodiesOf(await reader.take(3)), ['old', 'old', 'new']);

  await site.restart();
  await clock.pass(6000);
  assert.equal((await call('GET', `${T}/stats`)).subscriptions.idle.totalMsgExpired, 3);
});

test("a topic's 0 lifts the namespace's TTL, and a stream that AMQP declared does not inherit it", async (t) => {
  const { clock, site, call, send, backlog } = await open(t);
  const channel = await site.channel();
  await channel.assertQueue('s', { arguments: { 'x-queue-type': 'stream' } });
  const stream = 'persistent/public/default/s';
  for (const path of [T, stream]) await call('PUT', `${path}/subscription/sub`);
  await call('POST', `${NS}/messageTTL`, 1);
  await call('POST', `${T}/messageTTL?messageTTL=0`);
  await send(['m']);
  await publish(channel, '', 's', ['m']);
  await clock.pass(5000);
  assert.deepEqual([backlog(), (await call('GET', `${stream}/stats`)).subscriptions.sub.msgBacklog], [1, 1]);
  assert.equal(await call('GET', `${stream}/messageTTL?applied=true`), 0);

  const stricter = { vhost: '/', name: '', settings: { messageTtlSeconds: 5 } };
  await call('DELETE', `${NS}/messageTTL`);
  await call('DELETE', `${T}/messageTTL`);
  const preview = await site.admin('POST', '/api/keyway/definitions?dry-run=true', {
    user: 'guest',
    body: { keyway_topics: [stricter] },
  });
  assert.match(JSON.stringify(preview.body), /"queue":"t","cause":"message-ttl"/);
  assert.doesNotMatch(JSON.stringify(preview.body), /"queue":"s"/);
});

for (const { type, limit, fill } of [
  {
    type: 'destination_storage',
    limit: { limit: '2500' },
    fill: ({ send }) => send(range(3, () => KILOBYTE)),
  },
  {
    type: 'message_age',
    limit: { limitTime: 5 },
    fill: ({ send, clock }) => send(range(3)).then(() => clock.pass(5300)),
  },
]) {
  const fillUnder = async (t, policy) => {
    const scene = await open(t, { streamPort: 0 });
    const consumer = await scene.client.consumer('t', { type: 'Shared' });
    await scene.call('POST', `${T}/backlogQuota?backlogQuotaType=${type}`, { ...limit, policy });
    await fill(scene);
    return { ...scene, consumer, entries: await consumer.take(3) };
  };

  test(`a quota of ${type} holds a producer until the backlog falls`, async (t) => {
    const { client, producer, consumer, entries, backlog } = await fillUnder(t, 'producer_request_hold');
    assert.equal((await producer.send(entryOf('held'))).command, 'closeProducer');
    await assert.rejects(client.producer('t'), { code: 7 });
    const again = await client.request('producer', { topic: 't', producerId: producer.id });
    assert.deepEqual([again.isReady, backlog()], [false, 3]);
    await consumer.ack(entries);
    assert.equal((await client.take(({ command }) => command === 'producerSuccess')).isReady, true);
    assert.equal((await producer.send(entryOf('held'))).command, 'sendReceipt');
  });

  test(`a quota of ${type} refuses the publishers of each protocol until the backlog falls`, async (t) => {
    const { site, client, producer, consumer, entries, queue, call } = await fillUnder(
      t,
      'producer_exception',
    );
    const [channel, stream] = [await site.channel(), await RawStream.open(t, site.server.streamUrl)];
    await stream.declare(0, 't');
    assert.equal((await producer.send(entryOf('refused'))).command, 'closeProducer');
    await assert.rejects(client.request('producer', { topic: 't', producerId: producer.id }), { code: 8 });
    await assert.rejects(publish(channel, '', 't', ['refused']), /nack/);
    stream.socket.write(publishFrame(0, [[1n, simpleEntry('refused')]]));
    assert.deepEqual(await stream.takeErrors(), [[1, Code.preconditionFailed]]);
    assert.equal(queue().log.end, 3);
    await consumer.ack(entries);
    await publish(channel, '', 't', ['taken']);
    await client.producer('t');
    await call('POST', `${T}/subscription/sub/resetcursor/0`);
    await assert.rejects(client.producer('t'), { code: 8 });
  });
}

test('a stream that is over its quota confirms the resend of a message that it has stored', async (t) => {
  const { site, client, call, send, queue } = await open(t, { streamPort: 0 });
  await client.consumer('t');
  await call('POST', `${T}/backlogQuota`, { limit: 2500, policy: 'producer_exception' });
  const stream = await RawStream.open(t, site.server.streamUrl);
  await stream.declare(0, 't', 'named');
  const confirmed = await stream.publish(0, [[1n, simpleEntry('stored')]]);
  await send(range(3, () => KILOBYTE));
  const resent = [
    [1n, simpleEntry('stored')],
    [2n, simpleEntry('new')],
  ];
  stream.socket.write(publishFrame(0, resent));
  assert.deepEqual(await stream.takeErrors(), [[2, Code.preconditionFailed]]);
  assert.deepEqual(await stream.publish(0, resent.slice(0, 1)), confirmed);
  assert.equal(queue().log.end, 4);
});

test("a partition inherits its topic's policies, and a topic that is only named like a partition does not", async (t) => {
  const { call, client } = await open(t);
  await call('PUT', `${T}-partition-0`);
  await call('PUT', `${T}p/partitions`, 1);
  for (const path of [T, `${T}p`]) await call('POST', `${path}/maxConsumers`, 1);
  await call('POST', `${T}p/partitions`, 2);
  for (const topic of ['t-partition-0', 'tp-partition-1']) await client.consumer(topic, { type: 'Shared' });
  await client.consumer('t-partition-0', { type: 'Shared' });
  await assert.rejects(client.consumer('tp-partition-1', { type: 'Shared' }), { code: 5 });
});

test('a quota holds a publisher of the stream protocol after its publish', async (t) => {
  const { site, call, client, queue } = await open(t, { streamPort: 0 });
  const consumer = await client.consumer('t');
  await call('POST', `${T}/backlogQuota`, { limitSize: 500, policy: 'producer_request_hold' });
  const stream = await RawStream.open(t, site.server.streamUrl);
  await stream.declare(0, 't');
  const [first, second] = [1n, 2n].map((id) => stream.publish.bind(stream, 0, [[id, simpleEntry(KILOBYTE)]]));
  assert.deepEqual(await first(), [1]);
  const held = second();
  const entries = await consumer.take(1);
  assert.deepEqual([await consumer.backlog(), queue().log.end], [1, 1]);
  await consumer.ack(entries);
  assert.deepEqual(await held, [2]);
});

test('a quota evicts the oldest of the slowest backlog, and counts them', async (t) => {
  const { clock, call, client, send, backlog, queue } = await open(t);
  await call('PUT', `${T}/subscription/slow`);
  const fast = await client.consumer('t');
  await call('POST', `${NS}/backlogQuota`, { limitSize: 10_000, policy: 'consumer_backlog_eviction' });
  await send(range(20, () => KILOBYTE));
  await fast.ack((await fast.take(20)).slice(0, 18));
  await clock.pass(300);
  assert.deepEqual(
    [backlog('slow'), backlog(), queue().counts.dropped.maxlen, queue().messageCount],
    [9, 2, 11, 20],
  );
});

test('a publish rate slows a producer down, and loses nothing', async (t) => {
  const { clock, call, client, producer, queue } = await open(t);
  await call('POST', `${T}/publishRate`, { publishThrottlingRateInMsg: 2 });
  client.send('send', { producerId: producer.id, sequenceId: 0 }, batchOf(range(5, () => ['', 'm'])));
  for (const sequenceId of range(6))
    client.send('send', { producerId: producer.id, sequenceId }, entryOf('m'));
  await until(() => queue().log.end === 5);
  await clock.pass(1999);
  assert.equal(queue().log.end, 5);
  await clock.pass(1001);
  await until(() => queue().log.end === 8);
  await call('DELETE', `${T}/publishRate`);
  await until(() => queue().log.end === 11);
});

test('a client that goes while a publish rate holds it up leaves the topic at once', async (t) => {
  const { call, client, producer, site } = await open(t);
  await call('POST', `${T}/publishRate`, { publishThrottlingRateInByte: 1 });
  await producer.send(entryOf(KILOBYTE));
  client.socket.destroy();
  await until(() => site.broker.connections.all.size === 0);
  assert.deepEqual((await call('GET', `${T}/stats`)).publishers, []);
});

test("subscriptions take turns at a topic's dispatch rate, and each has its own rate", async (t) => {
  const { clock, call, client, send, arrived } = await open(t);
  await send(range(20));
  await call('POST', `${T}/dispatchRate`, rateOf(3));
  const [one, other] = [await client.consumer('t'), await client.consumer('t', { subscription: 'other' })];
  const counts = async () => [await arrived(one), await arrived(other)];
  await counts();
  await clock.pass(8000);
  assert.deepEqual(await counts(), [9, 6]);
  await call('POST', `${T}/subscriptionDispatchRate`, { ...rateOf(-1), dispatchThrottlingRateInByte: 1 });
  await call('DELETE', `${T}/dispatchRate`);
  // Each of the two changes begins a new period.
  assert.deepEqual(await counts(), [11, 8]);
  await call('POST', `${T}/other/dispatchRate`, rateOf(5));
  assert.deepEqual(await counts(), [12, 13]);
  await call('DELETE', `${T}/other/dispatchRate`);
  await call('DELETE', `${T}/subscriptionDispatchRate`);
  assert.deepEqual(await counts(), [20, 20]);
});

test('chunks count toward a dispatch rate', async (t) => {
  const { call, client, arrived } = await open(t);
  const producer = await client.producer('t');
  for (const chunkIndex of range(5))
    await producer.send(entryOf('c', { chunkGroup: 'g', chunkCount: 5, chunkIndex }));
  await call('POST', `${T}/dispatchRate`, rateOf(3));
  assert.equal(await arrived(await client.consumer('t')), 3);
});

test('limits on unacked messages hold for attached consumers of either protocol', async (t) => {
  const { clock, site, call, client, send, arrived } = await open(t);
  const consumer = await client.consumer('t', { type: 'Shared' });
  const exclusive = await client.consumer('t', { subscription: 'alone' });
  const channel = await site.channel();
  await channel.prefetch(100);
  const amqp = await consume(channel, 't', { arguments: { 'x-subscription': 'amqp' } });
  await call('POST', `${NS}/maxUnackedMessagesPerConsumer`, 3);
  await call('POST', `${NS}/maxUnackedMessagesPerSubscription`, 5);
  await send(range(10));
  const second = await client.consumer('t', { type: 'Shared' });
  await clock.settle();
  await channel.checkQueue('t');
  assert.deepEqual(
    [await arrived(consumer), await arrived(second), await arrived(exclusive), amqp.messages.length],
    [3, 2, 10, 3],
  );
  assert.equal((await call('GET', `${T}/stats`)).subscriptions.sub.blockedSubscriptionOnUnackedMsgs, true);
  await second.ack(await second.take(2));
  assert.equal(await arrived(second), 2);
  await call('POST', `${T}/maxUnackedMessagesOnConsumer`, 0);
  await amqp.take(5);
});

test('a subscription with no consumer expires, and the audit trail says what it held', async (t) => {
  const { clock, site, call, client, send, queue } = await open(t);
  const [left] = [await client.consumer('t'), await client.consumer('t', { subscription: 'used' })];
  await send(range(2));
  await call('POST', `${NS}/subscriptionExpirationTime`, 1);
  await clock.pass(10_000);
  await left.close();
  const names = () => queue().log.namedCursors.map(({ name }) => name);
  for (const _ of range(4)) {
    assert.deepEqual(names(), ['sub', 'used']);
    client.send('ping', {});
    await client.take(({ command }) => command === 'pong');
    await clock.pass(15_000);
  }
  assert.deepEqual([names(), queue().counts.dropped.expired], [['used'], 2]);
  const { body } = await site.admin('GET', '/api/keyway/audit', { user: 'guest' });
  assert.match(JSON.stringify(body), /subscription\.delete.*messages=2/);
});

test('grants are permissions, and a revoked grant ends its use', async (t) => {
  const { site, call } = await open(t);
  site.addUser('app', { configure: '', write: '', read: '^(a|b)$' });
  const permission = () => site.vhost.permissions.all.get('app');
  const app = await site.pulsar('app');
  await assert.rejects(app.producer('t'), { code: 4 });
  await call('POST', `${T}/permissions/app`, ['produce', 'consume']);
  await call('POST', `${NS}/permissions/app`, ['produce']);
  assert.deepEqual(permission(), { configure: '', write: '^t$|.*', read: '^(a|b)$|^t$' });
  await app.consumer('t');
  await assert.rejects(app.producer('new'), { code: 4 });
  await call('POST', `${NS}/autoTopicCreation`, {
    allowAutoTopicCreation: true,
    topicType: 'non-partitioned',
  });
  await app.producer('a');
  await call('DELETE', `${T}/permissions/app`);
  await app.take(({ command }) => command === 'closeConsumer');
  assert.deepEqual(await call('GET', `${T}/permissions`), { app: ['produce'] });

  const refusal = await site.admin('DELETE', 'persistent/public/default/a/permissions/app');
  assert.deepEqual([refusal.status, /\^\(a\|b\)\$/.test(refusal.body.reason)], [412, true]);
  site.addUser('maker', { tags: ['policymaker'] });
  assert.equal(
    (await site.admin('POST', `${NS}/permissions/maker`, { user: 'maker', body: [] })).status,
    403,
  );
  await call('PUT', 'persistent/public/default/a.b|c');
  await call('POST', 'persistent/public/default/a.b|c/permissions/role', ['consume']);
  assert.equal(site.broker.users.get('role').password.hash, '');
  assert.deepEqual((await call('GET', NS)).auth_policies.destination_auth, {
    'persistent://public/default/a.b|c': { role: ['consume'] },
  });
});
