import assert from 'node:assert/strict';
import { once } from 'node:events';
import { resolve } from 'node:path';
import { after, test } from 'node:test';
import { assertHas, clientOf, EVERYTHING, names, STREAM } from '../http/management.ts';
import { bodies, consume, drain, publish, range, until } from '../support/amqp.ts';
import { OpenIdProvider } from '../support/openid-provider.ts';
import { entryOf, RawPulsar } from '../support/raw-pulsar.ts';
import { openNodes, throughEach } from './api-scene.ts';

const provider = await OpenIdProvider.start({ after });
const { oauthIssuer, oauthCa } = provider.settings;
const nodes = await openNodes(
  { after },
  { flags: [`--oauth-issuer=${oauthIssuer}`, `--oauth-ca=${resolve(oauthCa)}`] },
);
const [a, b, c] = nodes;
const texts = (count) => range(count, String);

/** A virtual host of the test's own, with a topic exchange and a channel on each node. */
async function openVhost(t, name) {
  await a.api.put(`/vhosts/${name}`, {});
  await a.api.put(`/exchanges/${name}/events`, { type: 'topic' });
  const named = (node) => ({ clientProperties: { connection_name: `on-${node.name}` } });
  return throughEach(nodes, (node) => node.channel(t, name, named(node)));
}

test('what is changed through one node is there on the others when it is answered', async () => {
  await a.api.put('/vhosts/shop', {});
  await b.api.put('/users/ann', { password: 'secret', tags: 'management' });
  await c.api.put('/permissions/shop/ann', EVERYTHING);
  await a.as('ann:secret').put('/exchanges/shop/events', { type: 'topic' });
  await b.api.put('/queues/shop/orders', { durable: true });
  await c.api.post('/bindings/shop/e/events/q/orders', { routing_key: 'order.*' }, 201);
  await throughEach(nodes, ({ api, name }) =>
    api.put(`/policies/shop/${name}`, { pattern: '.', definition: { 'max-length': 5 } }),
  );
  assert.equal((await a.api.get('/bindings/shop/e/events/q/orders')).length, 1);
  assert.deepEqual(names(await b.api.get('/policies/shop')), ['a', 'b', 'c']);
  await c.api.delete('/policies/shop/a');
  await a.api.delete('/vhosts/shop');
  await b.api.get('/vhosts/shop', 404);
});

test('queues are listed, sorted, filtered and paged as one list, and counted once', async (t) => {
  const [channel] = await openVhost(t, 'lists');
  for (const index of range(9)) {
    await nodes[index % 3].own('lists', `q${index}`);
    await publish(channel, '', `q${index}`, texts(9 - index));
  }
  await b.api.put('/queues/lists/classic', { durable: true });
  await c.api.put('/queues/lists/stream', STREAM);
  await throughEach(nodes, async ({ api }) => {
    const all = await api.get('/queues/lists');
    assert.deepEqual(names(all), ['classic', ...range(9, (index) => `q${index}`), 'stream']);
    assert.ok(all.every(({ state }) => state === 'running'));
    assertHas(all[0], { node: 'b', leader: undefined });
    const members = ['a', 'b', 'c'];
    assertHas(all[3], { node: 'c', leader: 'c', members, online: members, messages: 7 });
    const query = 'name=q&sort=messages&sort_reverse=true&page=2&page_size=4&columns=name';
    assert.deepEqual(await api.get(`/queues/lists?${query}`), {
      filtered_count: 9,
      item_count: 4,
      page: 2,
      page_count: 3,
      page_size: 4,
      total_count: 11,
      items: [4, 5, 6, 7].map((index) => ({ name: `q${index}` })),
    });
    await api.get('/queues/lists?page=2', 400);
    await api.get('/queues/lists?page=1&use_regex=true&name=(', 400);
    assertHas(await api.get('/vhosts/lists'), { messages: 45 });
    const lags = await api.get('/keyway/lag/lists');
    assert.deepEqual(
      lags.map(({ lag }) => lag),
      [0, 9, 8, 7, 6, 5, 4, 3, 2, 1],
    );
    const { exchanges: _, ...totals } = (await api.get('/overview')).object_totals;
    assert.deepEqual(totals, { queues: 11, consumers: 0, connections: 3, channels: 3 });
  });
  const listed = await a.cli.ok('list_queues name type members leader -p lists -q');
  assert.match(listed, /^q1\tquorum\t\[a, b, c]\tb$/m);

  const scrapes = await throughEach(nodes, async (node) =>
    (await node.request('/metrics/per-object')).text(),
  );
  const series = /^rabbitmq_queue_messages\{vhost="lists",queue="q4"} 5$/m;
  assert.deepEqual(
    scrapes.map((text) => series.test(text)),
    [false, true, false],
  );
  assert.equal(
    scrapes.reduce((sum, text) => sum + Number(/^rabbitmq_queues (\d+)/m.exec(text)[1]), 0),
    11,
  );
  for (const text of scrapes)
    assert.match(text, /^keyway_nodes_running 3\n[^]*^keyway_journals_owned [1-9]/m);
});

test("a token's scopes go with a relayed request, and a stored namesake's rights do not", async () => {
  await a.api.put('/vhosts/scoped', {});
  for (const queue of ['mine', 'theirs']) await b.own('scoped', queue);
  const token = await provider.sign({ sub: 'guest', scope: 'keyway.tag:management keyway.read:scoped/mine' });
  await throughEach(nodes, async ({ httpUrl }) => {
    const api = clientOf({ url: new URL(httpUrl).origin }, undefined, { authorization: `Bearer ${token}` });
    await api.delete('/queues/scoped/mine/contents');
    await api.delete('/queues/scoped/theirs/contents', 401);
  });
  await a.api.delete('/vhosts/scoped');
});

test("a request about a queue is carried out on the queue's node, as the same user", async (t) => {
  const [channel] = await openVhost(t, 'one');
  await b.own('one', 'q');
  const large = 'x'.repeat(600_000);
  await publish(channel, '', 'q', ['first', 'second', large, large, large]);
  const get = (ackmode, count) => ({ ackmode, count, encoding: 'auto' });
  const peeked = await a.api.post('/queues/one/q/get', get('ack_requeue_true', 9));
  assert.deepEqual(
    peeked.map(({ payload }) => payload),
    ['first', 'second', large, large, large],
  );
  await c.api.post('/queues/one/q/get', get('ack_requeue_false', 1));
  assertHas(await a.api.get('/queues/one/q'), { messages: 4, node: 'b' });
  assert.equal((await c.api.get('/keyway/queues/one/q/backlog')).messages, 4);
  await a.api.post('/queues/one/q/get', { count: 'many' }, 400);
  await a.api.get('/queues/one/missing', 404);

  await a.api.put('/users/bob', { password: 'secret', tags: 'management' });
  await a.api.put('/permissions/one/bob', { ...EVERYTHING, read: '^$' });
  await c.as('bob:secret').delete('/queues/one/q/contents', 401);
  await c.api.delete('/queues/one/q/contents');
  const watching = a.api.get('/keyway/queues/one/q/messages?from=5&wait=60');
  await publish(channel, '', 'q', ['later']);
  assert.equal((await watching).messages[0].payload, 'later');

  await channel.assertQueue('s', STREAM);
  await publish(channel, '', 's', texts(5));
  await channel.prefetch(1);
  await channel.cancel((await consume(channel, 's', { arguments: { 'x-subscription': 'sub' } })).tag);
  for (const [offset, { api }] of nodes.entries()) {
    await api.post('/keyway/queues/one/s/subscriptions/sub/seek', { position: offset });
    assertHas((await api.get('/keyway/lag/one/s'))[0], { subscription: 'sub', lag: 5 - offset });
    assertHas((await api.get('/keyway/queues/one/s/subscriptions'))[0], { subscription: 'sub', offset });
    assert.equal((await api.get('/keyway/queues/one/s/timeline')).marks.at(-1).offset, 5);
  }
});

test('connections, channels and consumers are seen and closed from any node', async (t) => {
  const channels = await openVhost(t, 'clients');
  await a.own('clients', 'q');
  for (const [index, channel] of channels.entries())
    await consume(channel, 'q', { consumerTag: nodes[index].name });
  const nodesOf = (items) => items.map((item) => (item.channel_details ?? item).node).sort();
  const all = await c.api.get('/vhosts/clients/connections');
  const { name } = all.find(({ node }) => node === 'b');
  const path = `/connections/${encodeURIComponent(name)}`;
  await throughEach(nodes, async ({ api }) => {
    for (const list of ['/vhosts/clients/connections', '/vhosts/clients/channels', '/consumers/clients'])
      assert.deepEqual(nodesOf(await api.get(list)), ['a', 'b', 'c']);
    assert.deepEqual(nodesOf((await api.get('/queues/clients/q')).consumer_details), ['a', 'b', 'c']);
    assertHas(await api.get(path), { user_provided_name: 'on-b' });
    const [channel] = await api.get(`${path}/channels`);
    const { consumer_details } = await api.get(`/channels/${encodeURIComponent(channel.name)}`);
    assert.equal(consumer_details[0].consumer_tag, 'b');
  });
  await a.api.put('/users/eve', { password: 'secret', tags: 'management' });
  assert.deepEqual(await a.as('eve:secret').get('/connections'), []);
  await a.as('eve:secret').delete(path, 401);
  const closed = once(channels[1], 'close');
  await a.api.delete(path);
  await closed;
  await b.api.delete('/connections/username/guest');
  await until(async () => (await c.api.get('/connections')).length === 0);
});

test('the census is of every node: an untagged producer on any refuses a rebind', async (t) => {
  const channels = await openVhost(t, 'census');
  await a.api.put('/policies/census/p', { pattern: '^events$', definition: { contract: ['order.*'] } });
  for (const queue of ['billing', 'audit']) {
    await b.own('census', queue);
    await channels[0].bindQueue(queue, 'events', '#');
  }
  await publish(channels[0], 'events', 'order.paid', texts(3));
  await publish(channels[2], 'events', 'order.paid', texts(2));
  await publish(channels[0], 'events', 'order.sent', texts(4));
  await publish(channels[2], 'events', '', texts(1));
  const rebind = (node, more) =>
    node.api.post('/keyway/queues/census/billing/rebind', {
      exchange: 'events',
      patterns: ['order.paid'],
      ...more,
    });
  await throughEach(nodes, async (node) => {
    const { keys, contract } = await node.api.get('/keyway/exchanges/census/events/traffic');
    assertHas(keys[0], { key: 'order.paid', messages: 5, percent: 50, producers: ['on-a', 'on-c'] });
    assertHas(contract.breaches[0], { producer: 'on-c', messages: 1 });
    assert.equal((await node.api.get('/exchanges/census/events')).message_stats.publish_in, 10);
    assertHas(await rebind(node), {
      applied: false,
      refusals: ['untagged messages still arrive, from on-c'],
    });
    assert.deepEqual(await node.findings('census'), [
      'contract events',
      'catch-all audit',
      'catch-all billing',
    ]);
  });
  await a.cli.ok('rebind billing events order.paid --force --sweep -p census');
  await publish(channels[1], 'events', '', ['missed']);
  await throughEach(nodes, async (node) => {
    const held = await node.api.get('/keyway/held/census');
    assert.deepEqual(held.map(({ reason, messages }) => `${reason} ${messages}`).sort(), [
      'missed 1',
      'swept 1',
      'swept 4',
    ]);
    assert.equal((await node.findings('census'))[0], 'missed billing');
  });
  for (const { api } of nodes)
    assert.equal((await api.get('/keyway/queues/census/billing/rebind/undo'))[0].held, 6);
  const undone = await c.api.post('/keyway/queues/census/billing/rebind/undo', { exchange: 'events' });
  assertHas(undone, { restored: ['#'], replayed: 6 });
  assert.equal((await a.api.get('/queues/census/billing')).messages, 11);
});

test('held messages are listed, replayed and dropped through any node', async (t) => {
  const channels = await openVhost(t, 'held');
  await a.own('held', 'q');
  for (const [index, node] of nodes.entries()) {
    await publish(channels[(index + 1) % 3], 'events', node.name, ['kept']);
    await publish(channels[(index + 2) % 3], 'events', 'junk', ['dropped']);
    assert.deepEqual(await node.findings('held'), ['unroutable events']);
    assert.equal((await node.api.get('/keyway/held/held/messages')).messages.length, 2);
    await channels[0].bindQueue('q', 'events', node.name);
    assertHas(await node.api.post('/keyway/held/held/replay'), { replayed: 1, kept: 1 });
    assert.deepEqual(await node.api.delete('/keyway/held/held', 200), { dropped: 1 });
  }
  assert.deepEqual(bodies(await drain(channels[1], 'q')), ['kept', 'kept', 'kept']);
});

test("Pulsar's admin routes treat partitions on several nodes as one topic", async (t) => {
  const topic = 'persistent/public/default/t';
  assert.equal(await a.admin('PUT', `${topic}/partitions`, 4), 204);
  assert.equal(await b.admin('PUT', `${topic}/subscription/sub`), 204);
  assert.equal(await c.admin('PUT', `${topic}/subscription/sub`), 409);
  for (const [index, node] of nodes.entries())
    assert.equal(await node.admin('POST', `${topic}/partitions`, 5 + index), 204);
  const owners = new Set();
  for (const partition of range(7, (index) => `t-partition-${index}`)) {
    const found = await throughEach(nodes, async (node) =>
      (await node.request(`/lookup/v2/topic/persistent/public/default/${partition}`)).json(),
    );
    const { node } = await a.api.get(`/queues/%2F/${partition}`);
    const { pulsarUrl } = nodes.find(({ name }) => name === node);
    assert.deepEqual(
      found.map(({ brokerUrl }) => brokerUrl),
      [pulsarUrl, pulsarUrl, pulsarUrl],
    );
    await (await (await RawPulsar.open(t, pulsarUrl)).producer(partition)).send(entryOf('m'));
    owners.add(node);
  }
  assert.ok(owners.size > 1);
  const backlog = async (node) =>
    (await node.admin('GET', `${topic}/partitioned-stats`)).subscriptions.sub.msgBacklog;
  for (const node of nodes) {
    assert.equal((await node.admin('GET', 'brokers')).length, 3);
    assert.deepEqual(await node.admin('GET', `${topic}/subscriptions`), ['sub']);
    assert.equal((await node.admin('GET', `${topic}-partition-1/stats`)).msgInCounter, 1);
    assert.equal((await node.admin('GET', `${topic}-partition-1/lastMessageId`)).entryId, 0);
    assert.equal(await backlog(node), 7);
    await node.admin('POST', `${topic}/subscription/sub/skip_all`);
    assert.equal(await backlog(node), 0);
    await node.admin('POST', `${topic}/subscription/sub/resetcursor/0`);
    assert.equal(await node.admin('DELETE', `${topic}/partitions`), 412);
  }
  assert.equal(await b.admin('PUT', `${topic}/unload`), 204);
  assert.deepEqual((await c.admin('GET', `${topic}/partitioned-stats`)).publishers, []);
  assert.equal(await c.admin('DELETE', `${topic}/subscription/sub`), 204);
  assert.equal(await a.admin('DELETE', `${topic}/partitions`), 204);
  assert.equal(await b.admin('GET', `${topic}/partitioned-stats`), 404);
});
