import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { assertHas } from '../http/management.ts';
import { bodies, consume, publish, range, until } from '../support/amqp.ts';
import { openNodes } from './api-scene.ts';

const nodes = await openNodes({ after });
const [a, b, c] = nodes;
const PATIENCE_MS = 60_000;

test('a drained node has no replicated queue until it is revived, and a watcher follows the queue', async (t) => {
  await b.own('%2F', 'moving');
  const channel = await a.channel(t);
  await publish(channel, '', 'moving', ['before']);
  const watching = c.api.get('/keyway/queues/%2F/moving/messages?from=1&wait=60');
  const draining = a.cli.ok('drain b');
  let isDrained = false;
  void draining.finally(() => (isDrained = true));
  // However the answers of the nodes fall around the move.
  await until(async () => {
    assert.deepEqual(await c.api.get('/queues?columns=name,messages'), [{ name: 'moving', messages: 1 }]);
    return isDrained;
  }, PATIENCE_MS);
  await draining;
  assert.notEqual((await b.api.get('/queues/%2F/moving')).leader, 'b');
  await publish(channel, '', 'moving', ['after']);
  assert.equal((await watching).messages[0].payload, 'after');
  assertHas(await c.cli.json('cluster_status'), { running_nodes: ['a', 'b', 'c'], drained_nodes: ['b'] });
  await b.api.get('/health/checks/is-in-service', 503);
  await a.api.get('/health/checks/is-in-service');
  await b.cli.ok('revive b');
  await b.api.get('/health/checks/is-in-service');
  assert.match(await a.cli.fails(1, 'drain z'), /no node 'z'/);
  assert.match(await a.cli.fails(1, 'forget_cluster_node b'), /is running/);
  await a.api.delete('/queues/%2F/moving');
});

test('commands for an incident reach the node that they name, through any node', async (t) => {
  const channels = await Promise.all(nodes.map((node) => node.channel(t)));
  await a.cli.ok('set_vm_memory_high_watermark 0 --node b');
  const alarms = (await c.api.get('/nodes')).map(({ mem_alarm }) => mem_alarm);
  assert.deepEqual(alarms, [false, true, false]);
  await c.api.get('/healthchecks/node/b', 503);
  await c.api.get('/healthchecks/node/a');
  await c.api.put(
    '/keyway/nodes/b/settings',
    { memory_limit: { relative: 1 }, listeners_suspended: true },
    200,
  );
  await assert.rejects(b.channel(t), /ECONNREFUSED/);
  assert.deepEqual(await a.findings('%2F'), ['suspended b']);
  assert.deepEqual(await a.cli.json('close_all_connections --global --node b away'), { closed: 1 });
  await a.api.put('/keyway/nodes/b/settings', { listeners_suspended: false }, 200);
  await b.channel(t);
  await channels[0].checkExchange('amq.direct');
  assert.deepEqual(await b.api.post('/keyway/close-connections', { reason: '', limit: 2 }), { closed: 2 });
  await until(async () => (await a.api.get('/connections')).length === 1);
  await until(async () => (await a.api.get('/keyway/audit?action=node.set')).entries.length === 3);
  assert.ok((await a.api.get('/nodes/c/memory')).memory.total.rss > 0);
});

test('x-local-random keeps a message on its node, and follows a queue that moves', async (t) => {
  const [onA, onB] = await Promise.all([a.channel(t), b.channel(t)]);
  await onA.assertExchange('near', 'x-local-random');
  for (const [node, queue] of [
    [a, 'near-a'],
    [b, 'near-b'],
  ]) {
    await node.own('%2F', queue);
    await onA.bindQueue(queue, 'near', '');
  }
  await publish(onA, 'near', '', range(20, String));
  await publish(onB, 'near', '', range(10, String));
  assert.deepEqual(
    (await c.api.get('/queues')).map(({ messages }) => messages),
    [20, 10],
  );
  const states = async () =>
    (await c.api.get('/queues/quorum/%2F/near-b/status')).map((member) => member['Raft State']);
  await until(async () => (await states()).join() === 'follower,leader,follower');
  await c.api.get('/health/checks/quorum-queues-without-elected-leaders/all-vhosts');
  await a.api.post('/keyway/nodes/b/drain', {}, 204);
  assert.deepEqual(await b.api.publish('near', '', 'far'), { routed: false });
  await a.api.post('/keyway/nodes/b/revive', {}, 204);
  for (const queue of ['near-a', 'near-b']) await onA.deleteQueue(queue);
});

test('each link runs on one node, and moves when that dies', async (t) => {
  await a.api.put('/vhosts/up', {});
  await a.api.put('/exchanges/up/news', { type: 'fanout' });
  await a.api.put('/exchanges/%2F/news', { type: 'fanout' });
  for (const queue of ['shovelled', 'federated']) await a.own('%2F', queue);
  await a.api.post('/bindings/%2F/e/news/q/federated', {}, 201);
  const ends = {
    'src-uri': 'amqp://',
    'src-exchange': 'amq.direct',
    'src-exchange-key': 'k',
    'dest-uri': 'amqp://',
    'dest-queue': 'shovelled',
  };
  await b.api.put('/parameters/shovel/%2F/s', { value: ends });
  await b.api.put('/parameters/federation-upstream/%2F/u', { value: { uri: 'amqp:///up' } });
  await c.api.put('/policies/%2F/p', { pattern: '^news$', definition: { 'federation-upstream': 'u' } });

  const links = [
    { path: '/shovels', vhost: '/', exchange: 'amq.direct', key: 'k', queue: 'shovelled' },
    { path: '/federation-links', vhost: 'up', exchange: 'news', key: '', queue: 'federated' },
  ];
  for (const { path, vhost, exchange, key, queue } of links) {
    const runner = async ({ api }) => {
      const isSettled = (all) => all.length === 1 && all[0].state === 'running' && all;
      const [{ node }] = await until(async () => isSettled(await api.get(path)), PATIENCE_MS);
      return nodes.find(({ name }) => name === node);
    };
    const first = await runner(a);
    const other = nodes.find((node) => node !== first);
    assert.equal(await runner(other), first);
    const [sender, receiver] = [await other.channel(t, vhost), await other.channel(t)];
    const consumer = await consume(receiver, queue);
    await publish(sender, exchange, key, range(10, String));
    assert.deepEqual(bodies(await consumer.take(10)), range(10, String));
    await until(async () => (await other.api.get(path))[0].forwarded === 10);
    await first.node.kill();
    assert.notEqual(await runner(other), first);
    await publish(sender, exchange, key, ['after']);
    await until(() => bodies(consumer.messages).includes('after'), PATIENCE_MS);
    await first.node.start();
  }
  const { id } = (await a.api.get('/shovels'))[0];
  for (const { api } of nodes) await api.delete('/shovels/vhost/%2F/s/restart');
  assert.equal((await c.api.get('/shovels/vhost/%2F/s')).id, id);
  await a.api.delete('/shovels/vhost/%2F/s');
  await a.api.delete('/policies/%2F/p');
});

test('another node finishes the large import of a node that dies', async () => {
  const count = 3000;
  const queueNames = range(count, (index) => `q${index}`);
  await a.api.put('/vhosts/imported', {});
  const importing = b.api.send('POST', '/keyway/definitions/imported', {
    queues: queueNames.map((name) => ({ name })),
    bindings: queueNames.map((destination) => ({
      source: 'amq.fanout',
      destination,
      destination_type: 'queue',
    })),
  });
  const isCutShort = importing.then(
    () => false,
    () => true,
  );
  await until(async () => (await a.api.send('GET', '/queues/imported/q0')).status === 200, PATIENCE_MS);
  await b.node.kill();
  assert.ok(await isCutShort);
  for (const { api } of [a, c])
    await until(async () => (await api.get('/definitions/imported')).bindings.length === count, PATIENCE_MS);
  assert.equal((await c.api.get('/definitions/imported')).queues.length, count);
  await a.api.delete('/vhosts/imported');
  await b.node.start();
});

test('a node that is down shows in the lists and to the doctor, until it is forgotten', async (t) => {
  await a.api.put('/vhosts/v', {});
  await c.api.put('/queues/v/classic', { durable: true });
  await c.own('v', 'quorum');
  const expiring = {
    'x-message-ttl': 0,
    'x-dead-letter-exchange': '',
    'x-dead-letter-routing-key': 'classic',
  };
  await a.own('v', 'expiring', expiring);
  const channel = await a.channel(t, 'v');
  await publish(channel, '', 'quorum', ['kept']);
  await a.api.get('/health/checks/node-is-quorum-critical');
  await c.node.kill();

  // These are asked before the others have noticed.
  const [quorum, listed] = await Promise.all([a.api.get('/queues/v/quorum'), b.api.get('/queues/v')]);
  assertHas(quorum, { messages: 1, members: ['a', 'b', 'c'], online: ['a', 'b'] });
  assert.deepEqual(
    listed.map(({ name }) => name),
    ['classic', 'expiring', 'quorum'],
  );
  assertHas(listed[0], { state: 'down', node: 'c' });
  assert.equal((await a.api.get('/overview')).queue_totals.queues_down, 1);
  assertHas(await a.api.get('/queues/v/classic'), { state: 'down', node: 'c' });
  assert.match((await a.api.get('/keyway/queues/v/classic/messages', 503)).reason, /node 'c' is down/);
  assertHas(await b.cli.json('cluster_status'), { disk_nodes: ['a', 'b', 'c'], running_nodes: ['a', 'b'] });
  assert.deepEqual((await a.api.get('/vhosts/v')).cluster_state, {
    a: 'running',
    b: 'running',
    c: 'nodedown',
  });
  await a.api.get('/health/checks/node-is-quorum-critical', 503);
  assert.match(await (await a.request('/metrics/per-object')).text(), /^keyway_nodes_running 2$/m);

  await publish(channel, '', 'expiring', ['dead']);
  await until(async () => (await a.findings('v')).length === 2);
  assert.deepEqual(await b.findings('v'), ['node-down c', 'undelivered classic']);
  await b.cli.ok('forget_cluster_node c');
  assertHas(await a.cli.json('cluster_status'), { disk_nodes: ['a', 'b'] });
  await a.api.get('/queues/v/classic', 404);
  assert.deepEqual(await a.findings('v'), []);
});
