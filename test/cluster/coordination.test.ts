// What nodes must agree on, and what goes on without their agreement.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { JetStream } from '../../src/cluster/jetstream/jetstream.ts';
import { Deferred } from '../../src/support/async/deferred.ts';
import { bodies, connect, consume, drain, openChannel, publish, range, until } from '../support/amqp.ts';
import { RawPulsar } from '../support/raw-pulsar.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';
import { threeNodes } from './three-nodes.ts';

/** Makes every node's appends to a journal wait, until the result is called. */
function stallAppends(t, journal) {
  const appendAfter = Reflect.get(JetStream.prototype, 'appendAfter');
  const released = new Deferred();
  t.mock.method(JetStream.prototype, 'appendAfter', async function (name, ...rest) {
    if (name.endsWith(journal)) await released.promise;
    return appendAfter.call(this, name, ...rest);
  });
  return () => released.resolve();
}

const newChannel = async (t, { server }) => openChannel(await connect(t, server.amqpUrl));

/** `isDone` tells later whether the promise has resolved. */
function watched(promise) {
  const watch = promise.then(() => (watch.isDone = true));
  return Object.assign(watch, { isDone: false });
}

test('a stalled journal pauses its own publishers, here and on other nodes, and no others', async (t) => {
  const [a, b] = await threeNodes(t, SMALL_SIZES);
  await a.declare('stuck', 'quorum');
  await a.declare('free', 'quorum');
  await a.declare('brief', 'classic', {
    'x-message-ttl': 0,
    'x-dead-letter-exchange': '',
    'x-dead-letter-routing-key': 'free',
  });
  const { journal } = a.vhost.queues.get('stuck').address;
  const release = stallAppends(t, journal);
  const flood = range(200, (index) => String(index).padEnd(1000));
  const floods = [a, b].map(({ channel }) => publish(channel, '', 'stuck', flood));
  const isBlocked = ({ broker }) =>
    [...broker.vhosts.get('/').connections].some((each) => each.describe().state === 'blocked');
  try {
    await until(() => [a, b].every(isBlocked));
    for (const { server, broker } of [a, b]) {
      const channel = await openChannel(await connect(t, server.amqpUrl));
      await publish(channel, '', 'free', flood);
      await publish(channel, '', 'brief', ['expired']);
      assert.ok(broker.storage.context.unsyncedBytes < 3 * SMALL_SIZES.unsyncedLimitBytes);
    }
    await until(() => a.vhost.queues.get('free').account.ready === 402);
    assert.ok([a, b].every(isBlocked));
  } finally {
    release();
  }
  await Promise.all(floods);
  assert.equal((await b.channel.checkQueue('stuck')).messageCount, 400);
});

test('a stalled write to the topology pauses only those who rest on it', async (t) => {
  const [a, b] = await threeNodes(t);
  const queues = ['quorum', 'classic', 'stream', 'far', 'far-classic'];
  for (const type of queues.slice(0, 3)) await a.declare(type, type);
  await b.declare('far', 'quorum');
  await b.declare('far-classic', 'classic');
  await a.declare('doomed', 'quorum');
  for (const queue of ['quorum', 'classic']) await a.channel.bindQueue(queue, 'amq.fanout', '');
  await a.channel.bindQueue('quorum', 'amq.direct', 'key');
  const users = await Promise.all(range(6, () => newChannel(t, a)));
  const release = stallAppends(t, 'topology');
  const waiting = [
    users[0].assertQueue('new', { arguments: { 'x-queue-type': 'quorum' } }),
    users[1].unbindQueue('classic', 'amq.fanout', ''),
    users[2].deleteQueue('doomed'),
  ].map(watched);
  try {
    await until(() => a.vhost.queues.get('new') && !a.vhost.queues.get('doomed'));
    await until(() => a.vhost.queues.get('classic').incoming.size === 0);
    waiting.push(
      watched(users[3].checkQueue('new')),
      watched(publish(users[4], 'amq.fanout', '', ['fanned'])),
    );
    for (const queue of queues) {
      await publish(a.channel, '', queue, ['free']);
      await a.channel.checkQueue(queue);
    }
    await a.channel.bindQueue('quorum', 'amq.direct', 'key');
    await publish(a.channel, 'amq.direct', 'key', ['routed']);
    const { messages } = await consume(a.channel, 'far', { consumerTag: 'far' });
    await until(() => messages.length === 1);
    await a.channel.cancel('far');
    waiting.push(watched(publish(users[5], '', 'new', ['early'])));
    await until(() => a.broker.storage.context.unsyncedBytes > 0);
    await publish(a.channel, '', 'classic', ['still free']);
    assert.deepEqual(
      waiting.map(({ isDone }) => isDone),
      waiting.map(() => false),
    );
  } finally {
    release();
  }
  await Promise.all(waiting);
  assert.deepEqual(bodies(await drain(b.channel, 'new')), ['early']);
});

test('what a policy trims, or a dead letter past a lost route, is not durable before that change', async (t) => {
  const [a] = await threeNodes(t);
  const { channel } = a;
  const trim = (queue) => {
    const policy = {
      name: queue,
      pattern: `^${queue}$`,
      applyTo: 'queues',
      priority: 0,
      definition: { 'max-length': 1 },
    };
    return a.vhost.policies.set(policy, false);
  };
  const reject = async (queue) => channel.reject(await channel.get(queue), false);
  const deleteExchange = (name) => a.vhost.removeExchange(a.vhost.exchanges.get(name));
  const cases = [
    ['quorum', trim],
    ['classic', trim],
    ['quorum', (name) => deleteExchange(`${name}-dead`), reject],
    ['classic', (name) => deleteExchange(`${name}-hop`), reject],
  ];
  for (const [index, [type, change, use]] of cases.entries()) {
    const name = `work${index}`;
    await a.declare(name, type, use && { 'x-dead-letter-exchange': `${name}-dead` });
    await channel.assertExchange(`${name}-dead`, 'fanout');
    await channel.assertExchange(`${name}-hop`, 'fanout', { durable: false });
    await channel.bindExchange(`${name}-hop`, `${name}-dead`, '');
    await publish(channel, '', name, ['one', 'two']);
    const queue = a.vhost.queues.get(name);
    const release = stallAppends(t, 'topology');
    try {
      await a.broker.cluster.edit(() => change(name));
      await use?.(name);
      await until(() => queue.account.total === 1 || queue.counts.held === 1);
      const flushed = watched(queue.log.store.commit.flush());
      await sleep(100);
      assert.equal(flushed.isDone, false, name);
    } finally {
      release();
    }
    await until(() => queue.account.total === 1);
    await a.broker.synced();
  }
});

test('exclusive queues come, serve every node and go while the topology takes no write', async (t) => {
  const nodes = await threeNodes(t);
  const release = stallAppends(t, 'topology');
  try {
    for (const [index, node] of nodes.entries()) {
      const other = nodes.at(index - 1);
      const connection = await connect(t, node.server.amqpUrl);
      const channel = await openChannel(connection);
      for (const name of ['', 'named']) {
        const { queue } = await channel.assertQueue(name, { exclusive: true });
        await publish(other.channel, '', queue, ['reply']);
        assert.deepEqual(bodies(await drain(channel, queue)), ['reply']);
        await assert.rejects(
          (await openChannel(other.connection)).assertQueue(queue),
          /RESOURCE_LOCKED|ACCESS/,
        );
      }
      await consume(channel, 'amq.rabbitmq.reply-to', { noAck: true });
      await connection.close();
      await until(() => nodes.every(({ vhost }) => vhost.queues.size === 0));
    }
  } finally {
    release();
  }
});

test('of the declarations that race for a name, exclusive or not, the same one wins on every node', async (t) => {
  const nodes = await threeNodes(t);
  for (let round = 0; round < 30; round++) {
    const channels = await Promise.all(nodes.map(({ connection }) => openChannel(connection)));
    const name = `contested-${round}`;
    const outcomes = await Promise.allSettled(
      channels.map((channel, index) => channel.assertQueue(name, { exclusive: index !== round % 4 })),
    );
    const winners = nodes.filter((_, index) => outcomes[index].status === 'fulfilled');
    assert.equal(winners.length, 1);
    for (const { reason } of outcomes) if (reason) assert.match(reason.message, /RESOURCE_LOCKED/);
    for (const { vhost } of nodes)
      assert.equal(vhost.queues.get(name).address.journal, `node:${winners[0].name}`);
  }
});

test('a node that joins learns of exclusive queues, bound or not, and they go with their own node', async (t) => {
  const [a, b, c] = await threeNodes(t);
  await c.stop();
  for (const name of ['plain', 'bound']) await a.channel.assertQueue(name, { exclusive: true });
  await a.channel.bindQueue('bound', 'amq.fanout', '');
  const policy = {
    name: 'own',
    pattern: '',
    queue: 'plain',
    applyTo: 'queues',
    priority: 0,
    definition: { 'max-length': 9 },
  };
  await b.broker.cluster.edit(() => b.vhost.policies.set(policy, false));
  await c.start();
  await publish(c.channel, '', 'plain', ['direct']);
  await publish(c.channel, 'amq.fanout', '', ['fanned']);
  assert.deepEqual(bodies(await drain(a.channel, 'plain')), ['direct']);
  assert.deepEqual(bodies(await drain(a.channel, 'bound')), ['fanned']);
  // As in a crash, the node withdraws nothing.
  t.mock.method(a.broker.cluster.placement.announcer, 'withdraw', () => {});
  await a.stop();
  await until(() =>
    [b, c].every(({ vhost }) => vhost.queues.size + vhost.policies.ordinary.all.length === 0),
  );
});

test('limits hold for the whole cluster, even for clients that come to every node at once', async (t) => {
  const nodes = await threeNodes(t);
  const [a, b] = nodes;
  const change = (edit) => a.broker.cluster.edit(edit).then(() => a.broker.synced());
  const limitUser = (limits) => change(() => a.broker.users.set({ ...a.broker.users.get('guest'), limits }));
  /** Makes four attempts on each node, and resolves with the results of those that were let in. */
  const rush = async (attempt, refusal) => {
    const outcomes = await Promise.allSettled(nodes.flatMap((node) => range(4, () => attempt(node))));
    for (const { reason } of outcomes) if (reason) assert.match(reason.message, refusal);
    return outcomes.flatMap(({ value }) => value ?? []);
  };
  const dial = ({ server }) => connect(t, server.amqpUrl);
  const hangUp = async (connections) => {
    await Promise.all(connections.map((connection) => connection.close().catch(() => {})));
    await until(() => nodes.every(({ broker }) => broker.connections.all.size === 1));
  };

  // Each node has one connection with one channel already.
  await limitUser({ 'max-connections': 3 + 4 });
  const ofUser = await rush(dial, /ConnectionClose|NOT.ALLOWED/);
  assert.equal(ofUser.length, 4);
  await hangUp(ofUser);

  await limitUser({ 'max-channels': 3 + 5 });
  const withChannel = async (node) => {
    const connection = await dial(node);
    await connection.createChannel();
    return connection;
  };
  const ofChannels = await rush(withChannel, /Channel ended|maximum allowed/);
  assert.equal(ofChannels.length, 5);
  await hangUp(ofChannels);

  await limitUser({});
  await change(() => a.vhost.configure({ limits: { 'max-connections': 3 + 2, 'max-queues': 2 } }));
  const declare = async ({ connection }) =>
    (await openChannel(connection)).assertQueue('', { exclusive: true });
  const ofVhost = await rush(dial, /ConnectionClose|NOT.ALLOWED/);
  assert.equal(ofVhost.length, 2);
  for (const { server } of nodes)
    await assert.rejects(
      (await RawPulsar.open(t, server.pulsarUrl)).producer('topic'),
      /connection limit \(5\)/,
    );
  await ofVhost[0].close();
  await until(() => dial(b).catch(() => false));
  assert.equal((await rush(declare, /queue limit/)).length, 2);
});
