import assert from 'node:assert/strict';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { entriesOf, lineOf } from '../audit/scene.ts';
import { assertHas, openApi } from '../http/management.ts';
import { consume, publish, until } from '../support/amqp.ts';
import { temporaryDirectory } from '../support/serve.ts';
import { openNodes } from './api-scene.ts';

const FAILOVER_MS = 60_000;
const nodes = await openNodes({ after });
const [a, b, c] = nodes;

test('events and traced messages reach a queue from every node', async (t) => {
  const channel = await a.channel(t);
  await channel.assertQueue('watch');
  await channel.bindQueue('watch', 'amq.rabbitmq.event', 'exchange.*');
  await channel.bindQueue('watch', 'amq.rabbitmq.trace', 'publish.#');
  const consumer = await consume(channel, 'watch', { noAck: true });
  await b.api.put('/vhosts/%2F', { tracing: true }, 204);
  await b.api.put('/exchanges/%2F/shop', { type: 'topic', durable: true });
  await publish(await c.channel(t), 'shop', 'key', ['traced']);
  const heard = (await consumer.take(2)).map(
    ({ fields, properties }) => `${fields.routingKey} ${properties.headers.node}`,
  );
  assert.deepEqual(heard.sort(), [`exchange.created ${b.name}`, `publish.shop ${c.name}`]);
  await c.api.put('/vhosts/%2F', { tracing: false }, 204);
});

test('a relayed request is recorded once, with its client', async () => {
  await b.own('%2F', 'orders');
  await a.api.delete('/queues/%2F/orders/contents');
  for (const { api } of nodes) {
    const entries = await entriesOf(api, 'action=queue.purge');
    assert.deepEqual(entries.map(lineOf), ["guest queue.purge queue 'orders' ok: messages=0"]);
    assertHas(entries[0], { address: '127.0.0.1', node: b.name });
  }
});

test('a subscription that is made through another node is recorded once', async (t) => {
  await b.own('%2F', 'history', { 'x-queue-type': 'stream' });
  for (const node of [a, c]) {
    const channel = await node.channel(t);
    await channel.prefetch(1);
    await consume(channel, 'history', { arguments: { 'x-subscription': 'sub' } });
  }
  const entries = await entriesOf(b.api, 'action=subscription');
  assert.deepEqual(
    entries.map(({ subject, node }) => [subject, node]),
    [["subscription 'sub' of stream 'history' in vhost '/'", a.name]],
  );
});

test("a backup has the cluster's trail", async (t) => {
  const dataDir = join(temporaryDirectory(), 'backup');
  const entries = await entriesOf(c.api, 'category=administration');
  await c.cli.ok(['backup', dataDir]);
  const { server, api } = await openApi(t, { dataDir });
  assert.deepEqual(await entriesOf(api, 'category=administration'), entries);
  await server.close();
});

test("a node's entries outlive the node, and a consumer of the trail goes on", async (t) => {
  const channel = await c.channel(t);
  await channel.prefetch(1000);
  const consumer = await consume(channel, 'amq.keyway.audit', { arguments: { 'x-stream-offset': 'first' } });
  const streamed = () => consumer.messages.map(({ content }) => JSON.parse(content));
  // Draining the others leaves the trail's journal with the node that is then lost.
  for (const { name } of [b, c]) await a.api.post(`/keyway/nodes/${name}/drain`, undefined, 204);
  await a.api.put('/users/last-act', { tags: '' });
  await a.node.kill();
  await until(async () => (await b.api.get('/nodes')).some(({ running }) => !running), FAILOVER_MS);
  await b.api.delete('/users/last-act');
  const { entries, missing } = await c.api.get('/keyway/audit?limit=10000');
  assert.deepEqual(
    entries.slice(-4).map(({ action, node }) => `${action} ${node}`),
    [`node.drain ${a.name}`, `node.drain ${a.name}`, `user.set ${a.name}`, `user.delete ${b.name}`],
  );
  assert.deepEqual(missing, [
    `any entries that node '${a.name}' has not passed on cannot be read: the node is down`,
  ]);
  await until(() => streamed().some(({ action }) => action === 'user.delete'), FAILOVER_MS);
  const ids = (list) => list.map(({ id }) => id).sort();
  await until(() => streamed().length >= entries.length);
  assert.deepEqual(ids(streamed()), ids(entries));
});
