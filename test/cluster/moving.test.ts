// Three nodes in this process. What a crash or a partition does is in faults.test.ts.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { rebind } from '../../src/broker/narrowing/rebind.ts';
import { gatherCensus } from '../../src/insight/cluster-census.ts';
import { Deferred } from '../../src/support/async/deferred.ts';
import { Pacer } from '../../src/support/async/pacer.ts';
import { EjectedError } from '../../src/support/errors.ts';
import { clientOf } from '../http/management.ts';
import {
  bodies,
  connect,
  consume,
  drain,
  openChannel,
  openTransactional,
  publish,
  range,
  until,
} from '../support/amqp.ts';
import { httpRequest } from '../support/http.ts';
import { RawPulsar } from '../support/raw-pulsar.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';
import { threeNodes } from './three-nodes.ts';

const numbers = (from, to) => range(to - from, (index) => String(from + index));
const ownerOf = ({ broker, vhost }, queue) => broker.cluster.ownerOf(vhost.queues.get(queue).address.journal);

/** Makes calls of a method wait until `release`. */
function stall(t, object, method) {
  const [reached, released, original] = [new Deferred(), new Deferred(), object[method].bind(object)];
  t.mock.method(object, method, async (...all) => {
    reached.resolve();
    await released.promise;
    return original(...all);
  });
  t.after(() => released.resolve());
  return { reached: reached.promise, release: () => released.resolve() };
}

/** An open transaction that has acked the next message of one queue, and published it to another. */
async function passOn({ connection }, from, to) {
  const channel = await openTransactional(connection);
  const message = await channel.get(from);
  channel.ack(message);
  channel.sendToQueue(to, message.content, { persistent: true });
  return channel;
}

test('nodes that declare the same things at once agree on them, and each routes by a binding at once', async (t) => {
  const nodes = await threeNodes(t);
  for (const type of ['classic', 'quorum', 'stream']) {
    await Promise.all(
      nodes.map(async ({ channel, name }, index) => {
        await channel.assertExchange('orders', 'topic');
        await channel.assertQueue(type, { arguments: { 'x-queue-type': type } });
        for (const key of numbers(0, 5).map((number) => `${type}.${name}.${number}`)) {
          await channel.bindQueue(type, 'orders', key);
          await publish(nodes[(index + 1) % 3].channel, 'orders', key, [key]);
        }
      }),
    );
    for (const { channel } of nodes) assert.equal((await channel.checkQueue(type)).messageCount, 15);
  }
});

test('ten thousand bindings arrive as one change, and followers outlast the trimming of the topology', async (t) => {
  const [a, b, c] = await threeNodes(t, SMALL_SIZES);
  await a.declare('work', 'quorum');
  await a.channel.bindQueue('work', 'amq.topic', '#');
  const seen = new Set();
  b.broker.storage.topology.onChange(() => queueMicrotask(() => seen.add(b.vhost.bindings.size)));
  const session = a.broker.openSession(a.broker.logins.resume({ user: 'guest', method: 'password' }), '/');
  for (const patterns of [range(10_000, (index) => `key.${index}`), ['key.1'], ['key.2'], ['key.1']]) {
    await rebind(
      a.broker,
      session,
      { queue: 'work', exchange: 'amq.topic', patterns, force: true },
      (exchange) => gatherCensus(a.broker, a.vhost, exchange, 'hour', 'day'),
      () => {},
    );
    assert.equal(c.vhost.bindings.size, patterns.length);
  }
  assert.deepEqual(seen, new Set([10_000, 1]));

  for (let round = 0; round < 80; round++) {
    await a.channel.assertQueue('churn', { arguments: { padding: 'x'.repeat(60_000) } });
    await c.channel.deleteQueue('churn');
  }
  await b.stop();
  await publish((await b.start()).channel, 'amq.topic', 'key.1', ['one']);
  assert.deepEqual(bodies(await drain(c.channel, 'work')), ['one']);
});

test('queues spread over the nodes, leave one that is drained or stopped, and come back', async (t) => {
  const [a, b, c] = await threeNodes(t);
  const names = ['quorum', 'stream'].flatMap((type) => range(6, (index) => `${type}-${index}`));
  for (const name of names)
    await a.channel.assertQueue(name, { arguments: { 'x-queue-type': name.slice(0, 6) } });
  const shares = () =>
    ['a', 'b', 'c'].map((node) => names.filter((name) => ownerOf(a, name) === node).length);
  assert.deepEqual(shares(), [4, 4, 4]);
  await a.broker.cluster.setDrained('b', true);
  assert.deepEqual(shares(), [6, 0, 6]);
  await c.stop();
  await until(() => String(shares()) === '12,0,0');
  await c.start();
  await b.broker.cluster.setDrained('b', false);
  assert.deepEqual(shares(), [4, 4, 4]);
});

test('a publisher and consumers go on through moves, with nothing lost, stored twice or out of order', async (t) => {
  const [a, b, c] = await threeNodes(t, SMALL_SIZES);
  await c.declare('work', 'quorum');
  await c.declare('events', 'stream');
  for (const queue of ['work', 'events']) await a.channel.bindQueue(queue, 'amq.fanout', '');
  await b.channel.prefetch(50);
  const seen = { work: [], events: [] };
  for (const queue of ['work', 'events']) {
    await b.channel.consume(queue, (message) => {
      seen[queue].push(String(message.content));
      b.channel.ack(message);
    });
  }
  let [sent, isDone] = [0, false];
  const publishing = (async () => {
    while (!isDone) await publish(a.channel, 'amq.fanout', '', numbers(sent, (sent += 20)));
  })();
  const { cluster } = a.broker;
  for (const kept of ['a', 'b', 'c', 'a']) {
    await cluster.setDrained(kept, false);
    for (const node of ['a', 'b', 'c']) if (node !== kept) await cluster.setDrained(node, true);
    const before = sent;
    await until(() => sent > before + 100);
    assert.equal(ownerOf(a, 'work'), kept);
  }
  isDone = true;
  await publishing;
  await until(() => Object.values(seen).every((all) => all.at(-1) === String(sent - 1)));
  assert.deepEqual(seen.events, numbers(0, sent));
  assert.deepEqual([...new Set(seen.work)], numbers(0, sent));
  assert.equal((await c.channel.checkQueue('events')).messageCount, sent);
});

test('what a consumer held when its queue moved comes again, and its late ack does nothing', async (t) => {
  const [a, b] = await threeNodes(t);
  await b.declare('work', 'quorum');
  await publish(a.channel, '', 'work', ['one']);
  const consumer = await consume(a.channel, 'work');
  const [first] = await consumer.take(1);
  await b.stop();
  const [again] = await consumer.take(1);
  assert.deepEqual(
    [String(again.content), again.fields.redelivered, consumer.cancelled],
    ['one', true, false],
  );
  a.channel.ack(first);
  await a.channel.close();
  assert.deepEqual(bodies(await drain(await openChannel(a.connection), 'work')), ['one']);
});

for (const dispatch of ['key-shared', 'failover']) {
  test(`with ${dispatch} dispatch, a key that a client is working on stays with it when the queue moves`, async (t) => {
    const [a, b, c] = await threeNodes(t);
    await c.declare('work', 'quorum', { 'x-dispatch': dispatch });
    await a.channel.bindQueue('work', 'amq.fanout', '');
    const send = (body) =>
      Promise.all(numbers(0, 20).map((key) => publish(a.channel, 'amq.fanout', key, [body])));
    const slow = await consume(b.channel, 'work');
    await send('first');
    await slow.take(20);
    // It is on the next owner, so it comes back first, and by its name alone it would get some of the keys.
    const eager = await consume(a.channel, 'work', { noAck: true });
    await send('second');
    for (const node of ['b', 'c']) await a.broker.cluster.setDrained(node, true);

    const repeats = () => slow.messages.slice(20).filter(({ content }) => String(content) === 'first');
    await until(() => repeats().length === 20);
    assert.deepEqual(eager.messages, []);
    b.channel.ackAll();
    const seconds = () =>
      [...slow.messages, ...eager.messages].filter(({ content }) => String(content) === 'second');
    await until(() => new Set(seconds().map(({ fields }) => fields.routingKey)).size === 20);
    assert.ok(!bodies(eager.messages).includes('first'));
  });
}

test('a conditional delete is checked where the queue is', async (t) => {
  const [a, b] = await threeNodes(t);
  await b.declare('work', 'quorum');
  await publish(a.channel, '', 'work', ['one']);
  await assert.rejects((await openChannel(a.connection)).deleteQueue('work', { ifEmpty: true }), /not empty/);
  assert.equal((await a.channel.deleteQueue('work')).messageCount, 1);
  assert.equal(a.vhost.queues.size, 0);
});

test('requests that span journals, or that a move overtakes, lose nothing', async (t) => {
  const [a, b, c] = await threeNodes(t);
  const moveAllTo = async (kept) => {
    await a.broker.cluster.setDrained(kept.name, false);
    for (const node of [a, b, c]) if (node !== kept) await a.broker.cluster.setDrained(node.name, true);
  };
  await a.declare('in', 'classic');
  await a.declare('out', 'quorum');

  for (const client of [a, b]) {
    await t.test(`a commit on node ${client.name} acks only once its publishes are durable`, async (t) => {
      await publish(a.channel, '', 'in', ['one']);
      const transaction = await passOn(client, 'in', 'out');
      const sync = stall(t, a.vhost.queues.get('out').log.store, 'synced');
      const committed = transaction.commit();
      await sync.reached;
      await client.channel.checkQueue('in');
      assert.equal(a.vhost.queues.get('in').account.unacked, 1);
      sync.release();
      await committed;
      assert.equal(a.vhost.queues.get('in').account.unacked, 0);
      assert.deepEqual(bodies(await drain(a.channel, 'in')), []);
      assert.deepEqual(bodies(await drain(a.channel, 'out')), ['one']);
    });
  }

  await t.test('a commit whose publish is refused, here or on another node, acks nothing', async () => {
    for (const [full, home] of Object.entries({ near: a, far: b })) {
      await home.declare(`full-${full}`, 'classic', { 'x-max-length': 0, 'x-overflow': 'reject-publish' });
      await publish(a.channel, '', 'in', ['one']);
      const refusal = home === a ? /partial tx completion/ : /rolled back: .* is full/;
      await assert.rejects((await passOn(a, 'in', `full-${full}`)).commit(), refusal);
      await until(async () => (await a.channel.checkQueue('in')).messageCount === 1);
      assert.deepEqual(bodies(await drain(a.channel, 'in')), ['one']);
    }
  });

  await t.test('a commit may ack a delivery from a journal that has since closed', async (t) => {
    await b.declare('dead', 'classic');
    await a.declare('old', 'quorum', { 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': 'dead' });
    await publish(a.channel, '', 'old', ['rejected', 'held']);
    // The dead letter is acked at its source only after the move.
    const sync = stall(t, b.vhost.queues.get('dead').log.store, 'synced');
    a.channel.reject(await a.channel.get('old'), false);
    await sync.reached;
    const transaction = await passOn(a, 'old', 'in');
    await moveAllTo(c);
    sync.release();
    await a.broker.cluster.placement.flushed();
    await transaction.commit();
    assert.deepEqual(bodies(await drain(a.channel, 'in')), ['held']);
  });

  await t.test('a delete if unused counts the consumers that have yet to follow a move', async (t) => {
    await c.declare('used', 'quorum');
    await consume(b.channel, 'used');
    const lane = b.broker.cluster.placement.forwarder(b.vhost.queues.get('used').address.journal);
    const following = stall(t, lane, 'call');
    await moveAllTo(a);
    const deleted = (await openChannel(a.connection)).deleteQueue('used', { ifUnused: true });
    void sleep(100).then(following.release);
    await assert.rejects(deleted, /in use/);
  });

  const api = clientOf({ url: a.server.httpUrl }, 'guest:guest');
  for (const [count, next] of [
    [100, b],
    [101, a],
  ] as const) {
    await t.test(
      `a get of ${count} over HTTP takes nothing if the queue moves before its acks`,
      async (t) => {
        await publish(a.channel, '', 'out', numbers(0, count));
        t.mock.method(Pacer.prototype, 'pause', () => moveAllTo(next), { times: 1 });
        await api.take('out', 'ack_requeue_false', { count }, 503);
        assert.equal((await a.channel.purgeQueue('out')).messageCount, count);
      },
    );
  }

  await t.test('a get over HTTP gives the messages if the queue moves after its acks', async (t) => {
    await publish(a.channel, '', 'out', ['one']);
    const queue = a.vhost.queues.get('out');
    const refresh = queue.refresh.bind(queue);
    t.mock.method(queue, 'refresh').mock.mockImplementationOnce(() => moveAllTo(b).then(refresh), 1);
    assert.equal((await api.take('out', 'ack_requeue_false'))[0].payload, 'one');
    assert.deepEqual(await drain(a.channel, 'out'), []);
  });
});

test("while a classic queue's node is down, a publish is nacked or else held until it is back", async (t) => {
  const [a, b] = await threeNodes(t);
  await b.declare('home', 'classic');
  await b.channel.assertQueue('own', { exclusive: true });
  await publish(a.channel, '', 'home', ['before']);
  const consumer = await consume(a.channel, 'home');
  await consumer.take(1);
  await assert.rejects((await openChannel(a.connection)).checkQueue('own'), /RESOURCE_LOCKED/);

  await b.stop();
  await until(() => consumer.cancelled);
  await assert.rejects(publish(a.channel, '', 'home', ['nacked']), /nacked/);
  (await a.connection.createChannel()).sendToQueue('home', Buffer.from('unconfirmed'), { persistent: true });
  await assert.rejects((await openChannel(a.connection)).checkQueue('home'), /home node 'b' .* is down/);
  await a.channel.assertQueue('own', { exclusive: true });

  await b.start();
  await until(async () => (await a.channel.checkQueue('home')).messageCount === 2);
  assert.deepEqual(bodies(await drain(a.channel, 'home')), ['before', 'unconfirmed']);
});

test('a full queue on another node nacks just what it turned away, and gets a dead letter once it has room', async (t) => {
  const [a, b] = await threeNodes(t);
  await b.declare('small', 'classic', { 'x-max-length': 2, 'x-overflow': 'reject-publish' });
  const answers = numbers(0, 4).map(
    (body) =>
      new Promise((resolve) =>
        a.channel.sendToQueue('small', Buffer.from(body), { persistent: true }, resolve),
      ),
  );
  assert.deepEqual((await Promise.all(answers)).map(Boolean), [false, false, true, true]);

  await a.declare('source', 'quorum', { 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': 'small' });
  await publish(a.channel, '', 'source', ['dead']);
  a.channel.reject(await a.channel.get('source'), false);
  await until(() => b.vhost.queues.get('small').counts.refused > 2);
  const consumer = await consume(a.channel, 'small', { noAck: true });
  assert.deepEqual(bodies(await consumer.take(3)), ['0', '1', 'dead']);
});

test('held and delayed messages outlive the node that took them', async (t) => {
  const nodes = await threeNodes(t);
  const [a] = nodes;
  await a.channel.assertExchange('later', 'x-delayed-message', { arguments: { 'x-delayed-type': 'fanout' } });
  await a.declare('due', 'quorum');
  await a.channel.bindQueue('due', 'later', '');
  await publish(a.channel, 'later', '', ['delayed'], { headers: { 'x-delay': 1000 } });
  for (const node of nodes) {
    await publish(node.channel, 'amq.topic', 'nowhere', [node.name]);
    await node.stop();
    await node.start();
  }
  await until(() => nodes.reduce((count, { vhost }) => count + vhost.held.size, 0) === 3);
  assert.deepEqual(bodies(await (await consume(a.channel, 'due')).take(1)), ['delayed']);
});

test("a Pulsar lookup names the topic's node, and its clients are sent on when it moves", async (t) => {
  const nodes = await threeNodes(t);
  const topic = 'persistent://public/default/orders';
  const lookUp = async ({ server }) =>
    (await (await RawPulsar.open(t, server.pulsarUrl)).request('lookup', { topic })).url;
  const [url, ...others] = await Promise.all(nodes.map(lookUp));
  assert.deepEqual(others, [url, url]);
  const client = await RawPulsar.open(t, url);
  await client.producer(topic);
  await client.consumer(topic);
  const owner = nodes.find(({ server }) => server.pulsarUrl === url);
  const other = nodes.find((node) => node !== owner);
  await assert.rejects(
    (await RawPulsar.open(t, other.server.pulsarUrl)).producer(topic),
    /moved to another node/,
  );
  await publish(other.channel, '', 'orders', ['one']);

  await other.broker.cluster.setDrained(owner.name, true);
  for (const notice of ['closeProducer', 'closeConsumer'])
    await client.take(({ command }) => command === notice);
  const consumer = await (await RawPulsar.open(t, await lookUp(owner))).consumer(topic);
  assert.equal((await consumer.take(1)).length, 1);
});

test("a topic's partitions share journals on every node, and begin with the topic's subscriptions", async (t) => {
  const nodes = await threeNodes(t);
  const [a, b] = nodes;
  const ask = async (method, path, body) => {
    const { status, text } = await httpRequest(method, b.server.httpUrl + path, {
      login: 'guest:guest',
      body,
    });
    assert.ok(status < 300, text);
    return text && JSON.parse(text);
  };
  const topic = '/admin/v2/persistent/public/default/orders';
  const partitions = range(12, (index) => `orders-partition-${index}`);
  await a.declare('work', 'quorum');
  await ask('PUT', `${topic}/partitions`, 1);
  await ask('PUT', `${topic}/subscription/billing`);
  await ask('POST', `${topic}/partitions`, 9);
  const queues = partitions
    .slice(9)
    .map((name) => ({ name, vhost: '/', durable: true, arguments: { 'x-queue-type': 'stream' } }));
  const keyway_topics = [{ vhost: '/', name: 'orders', settings: { partitions: 12 } }];
  await ask('POST', '/api/definitions', { queues, keyway_topics });

  const journalOf = (name) => a.vhost.queues.get(name).address.journal;
  assert.equal(new Set(partitions.slice(0, 3).map((name) => ownerOf(a, name))).size, 3);
  assert.equal(new Set(partitions.map(journalOf)).size, 6);
  assert.ok(!partitions.map(journalOf).includes(journalOf('work')));

  for (const name of partitions) await publish(a.channel, '', name, ['one']);
  await ask('DELETE', `${topic}-partition-1/subscription/billing`);
  for (const node of ['b', 'c']) await a.broker.cluster.setDrained(node, true);
  assert.deepEqual(
    partitions.map((name) => a.vhost.queues.get(name).log.namedCursors.map(({ unacked }) => unacked.first())),
    partitions.map((_, index) => (index === 1 ? [] : [0])),
  );
});

test('a compacted stream keeps its holes and its view when it moves, and is compacted from any node', async (t) => {
  const [a, b] = await threeNodes(t, SMALL_SIZES);
  await a.declare('latest', 'stream', { 'x-compact': true, 'x-key-header': 'key' });
  const send = async (key, contents) => publish(b.channel, '', 'latest', contents, { headers: { key } });
  const ask = async (method, path) => {
    const { status, text } = await httpRequest(method, b.server.httpUrl + path, { login: 'guest:guest' });
    assert.ok(status < 300, text);
    return text && JSON.parse(text);
  };
  const compact = () => ask('POST', '/api/keyway/queues/%2F/latest/compact');
  const view = '/admin/v2/persistent/public/default/latest/compaction';
  for (const key of ['x', 'y']) await send(key, numbers(0, 100));
  await send('z', ['0', '']);
  assert.equal((await compact()).messages, 3);
  await ask('PUT', view);
  await until(async () => (await ask('GET', view)).status === 'SUCCESS');
  await a.stop();
  await send('x', ['again']);
  assert.equal((await compact()).messages, 3);
  await b.channel.prefetch(10);
  const reader = await consume(b.channel, 'latest', { arguments: { 'x-stream-offset': 'first' } });
  assert.deepEqual(bodies(await reader.take(3)), ['99', '', 'again']);
  const client = await RawPulsar.openFor(t, b.server.pulsarUrl, 'latest');
  const entries = await (await client.consumer('latest', { readsCompacted: true })).take(2);
  assert.deepEqual(
    entries.flatMap((entry) => entry.bodies),
    ['99', 'again'],
  );
});

test('a node that stops while it takes a journal over leaves no waiting message flagged', async (t) => {
  const [a, b, c] = await threeNodes(t);
  await a.declare('waiting', 'quorum');
  await publish(a.channel, '', 'waiting', numbers(0, 3));
  const { journal } = a.vhost.queues.get('waiting').address;
  await c.broker.cluster.control.setDrained('c', true);
  const { storage, cluster } = b.broker;
  const [adopt, left] = [storage.adopt.bind(storage), new Deferred()];
  t.mock.method(storage, 'adopt', async (name, ...rest) => {
    const store = await adopt(name, ...rest);
    if (name === journal) left.resolve(cluster.control.leave());
    return store;
  });
  await Promise.all([a.stop(), left.promise]);
  const flags = (await drain(c.channel, 'waiting')).map(({ fields }) => fields.redelivered);
  assert.deepEqual(flags, [false, false, false]);
});

test('a node whose listeners are suspended joins afresh without opening them', async (t) => {
  const [a, b] = await threeNodes(t);
  const suspend = (isSuspended) =>
    clientOf({ url: b.server.httpUrl }, 'guest:guest').put(
      '/keyway/nodes/a/settings',
      { listeners_suspended: isSuspended },
      200,
    );
  await suspend(true);
  // The node could not join if it tried to listen on this port.
  const squatter = createServer().listen(Number(new URL(a.server.amqpUrl).port), '127.0.0.1');
  await once(squatter, 'listening');
  const { broker } = a;
  broker.storage.context.onFailure(new EjectedError('a test has ejected the node'));
  await Promise.race([a.server.stopped, until(() => a.broker !== broker, 60_000)]).finally(() =>
    squatter.close(),
  );
  await suspend(false);
  await openChannel(await connect(t, a.server.amqpUrl));
});
