import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Participant } from '../../src/broker/transactions/participant.ts';
import { Deferred } from '../../src/support/async/deferred.ts';
import { bodies, drain, openTransactional, publish, until } from '../support/amqp.ts';
import { httpRequest } from '../support/http.ts';
import { entryOf, RawPulsar } from '../support/raw-pulsar.ts';
import { threeNodes } from './three-nodes.ts';

/** Keeps one journal from carrying out decisions until it is released. */
function holdEnds(t, store) {
  const [reached, released] = [new Deferred(), new Deferred()];
  const end = Reflect.get(Participant.prototype, 'end');
  t.mock.method(Participant.prototype, 'end', async function (...all) {
    if (this.store !== store) return end.apply(this, all);
    reached.resolve();
    await released.promise;
    return end.apply(this, all);
  });
  t.after(() => released.resolve());
  return { reached: reached.promise, release: () => released.resolve() };
}

test('transactions across journals and nodes', async (t) => {
  const nodes = await threeNodes(t);
  const [a, b, c] = nodes;
  const moveAllTo = async (...kept) => {
    for (const { name } of kept) await a.broker.cluster.setDrained(name, false);
    for (const node of nodes) if (!kept.includes(node)) await a.broker.cluster.setDrained(node.name, true);
  };
  const contentsOf = async (queue) => bodies(await drain(a.channel, queue));
  const list = (node) => node.broker.transactions.list();
  await Promise.all([a.declare('in', 'quorum'), b.declare('out', 'quorum'), c.declare('classic', 'classic')]);

  await t.test('a commit that one queue refuses leaves every queue as it was', async () => {
    await b.declare('full', 'classic', { 'x-max-length': 0, 'x-overflow': 'reject-publish' });
    await publish(a.channel, '', 'in', ['one']);
    const channel = await openTransactional(c.connection);
    await assert.rejects(
      channel.passOn(await channel.get('in'), 'out', 'full', 'classic'),
      /rolled back: .* full/,
    );
    await until(async () => (await a.channel.checkQueue('in')).messageCount === 1);
    assert.deepEqual(await Promise.all(['in', 'out', 'classic'].map(contentsOf)), [['one'], [], []]);
  });

  await t.test(
    "a commit on the node's own queues is one write, unless it has a nack elsewhere",
    async (t) => {
      const begin = t.mock.method(c.broker.transactions, 'begin');
      await publish(a.channel, '', 'classic', ['one']);
      await publish(a.channel, '', 'in', ['other']);
      const channel = await openTransactional(c.connection);
      await channel.passOn(await channel.get('classic'), 'classic');
      assert.equal(begin.mock.callCount(), 0);
      channel.nack(await channel.get('in'));
      await channel.passOn(await channel.get('classic'), 'classic');
      assert.equal(begin.mock.callCount(), 1);
      assert.deepEqual(await Promise.all(['in', 'classic'].map(contentsOf)), [['other'], ['one']]);
    },
  );

  await t.test("a commit is refused if its messages' lists of queues are too large", async () => {
    const { capacity } = a.broker;
    const { transactionBytes } = capacity;
    await Promise.all([c.declare('wide', 'classic'), c.declare('wider', 'classic')]);
    for (const queue of ['wide', 'wider', 'out']) await a.channel.bindQueue(queue, 'amq.fanout', '');
    const channel = await openTransactional(a.connection);
    for (const body of ['one', 'two']) channel.publish('amq.fanout', '', Buffer.from(body));
    capacity.transactionBytes = 20;
    await assert.rejects(channel.commit(), /rolled back: .*lists of queues/).finally(() => {
      capacity.transactionBytes = transactionBytes;
    });
  });

  await t.test('an unroutable message is held with the commit', async () => {
    await publish(a.channel, '', 'in', ['one']);
    const channel = await openTransactional(b.connection);
    await channel.passOn(await channel.get('in'), 'nowhere', 'classic');
    assert.equal(
      nodes.reduce((sum, { vhost }) => sum + vhost.held.size, 0),
      1,
    );
    assert.deepEqual(await Promise.all(['in', 'classic'].map(contentsOf)), [[], ['one']]);
  });

  await t.test('a backup waits for the commit under way, and later commits wait for its cut', async (t) => {
    await publish(a.channel, '', 'in', ['one', 'two']);
    const [first, second] = [await openTransactional(a.connection), await openTransactional(a.connection)];
    const [one, two] = [await first.get('in'), await second.get('in')];
    const ends = holdEnds(t, b.vhost.queues.get('out').log.store);
    const committed = first.passOn(one, 'out');
    await ends.reached;
    const later = [];
    const cut = c.broker.transactions.betweenCommits(async () => {
      later.push(second.passOn(two, 'out'));
      await until(async () => (await list(c)).some(({ sends, acks }) => sends.length + acks.length === 2));
      return contentsOf('out');
    });
    await list(c);
    ends.release();
    assert.deepEqual(await cut, ['one']);
    await committed;
    await Promise.all(later);
    assert.deepEqual(await contentsOf('out'), ['two']);
  });

  await t.test('of two deliveries of a message around a move, only one can be committed', async () => {
    await publish(a.channel, '', 'in', ['one']);
    const [early, late] = [await openTransactional(b.connection), await openTransactional(b.connection)];
    const first = await early.get('in');
    await moveAllTo(c);
    const second = await late.get('in');
    await early.passOn(first, 'out');
    await assert.rejects(late.passOn(second, 'out'), /rolled back: .* has been acked/);
    assert.deepEqual(await Promise.all(['in', 'out'].map(contentsOf)), [[], ['one']]);
  });

  await t.test('nor can both of them be, in one transaction', async () => {
    await publish(a.channel, '', 'in', ['one']);
    const channel = await openTransactional(b.connection);
    const first = await channel.get('in');
    await moveAllTo(a);
    channel.ack(first);
    await assert.rejects(channel.passOn(await channel.get('in'), 'out'), /rolled back: .* acked twice/);
    await moveAllTo(c);
    assert.deepEqual(await Promise.all(['in', 'out'].map(contentsOf)), [['one'], []]);
  });

  await t.test('a decided commit is finished once by the next coordinator and owner', async (t) => {
    await publish(a.channel, '', 'in', ['one']);
    const channel = await openTransactional(b.connection);
    const ends = holdEnds(t, c.vhost.queues.get('out').log.store);
    const committed = channel.passOn(await channel.get('in'), 'out', 'classic');
    await ends.reached;
    await moveAllTo(a);
    ends.release();
    await committed;
    assert.deepEqual(await Promise.all(['in', 'out', 'classic'].map(contentsOf)), [[], ['one'], ['one']]);
  });

  await t.test("Pulsar's transaction goes on through any node after its topics have moved", async (t) => {
    await moveAllTo(a, b, c);
    const on = (topic) => RawPulsar.openFor(t, a.server.pulsarUrl, topic);
    await httpRequest(
      'PUT',
      new URL(`${a.server.httpUrl}/admin/v2/persistent/public/default/sink/partitions`),
      { body: 3 },
    );
    const partitions = [0, 1, 2].map((index) => `sink-partition-${index}`);
    const source = await on('source');
    const [consumer, producer] = [await source.consumer('source'), await source.producer('source')];
    for (const body of ['one', 'two']) await producer.send(entryOf(body));
    const { id, ack } = await source.transaction();
    await ack(consumer, await consumer.take(1));
    for (const topic of partitions)
      await (await (await on(topic)).producer(topic)).send(entryOf('ONE'), 0, id);
    await moveAllTo(b);
    const [{ sends, acks }] = await list(c);
    assert.deepEqual([sends.map(({ queue }) => queue).sort(), acks.length], [partitions, 1]);
    const next = await (await on('source')).consumer('source');
    assert.deepEqual((await next.take(1))[0].bodies, ['two']);
    assert.deepEqual(
      partitions.map((topic) => b.vhost.queues.get(topic).log.end),
      [0, 0, 0],
    );
    await (await RawPulsar.open(t, c.server.pulsarUrl)).resume(id).commit();
    assert.deepEqual(
      partitions.map((topic) => b.vhost.queues.get(topic).log.end),
      [1, 1, 1],
    );
    assert.equal(await next.backlog(), 1);
  });

  await t.test(
    'a commit outlasts the node of a classic queue, and a stale delivery from there is refused',
    async (t) => {
      await publish(a.channel, '', 'in', ['one']);
      await publish(a.channel, '', 'classic', ['old']);
      const [channel, stale] = [await openTransactional(a.connection), await openTransactional(a.connection)];
      const old = await stale.get('classic');
      const ends = holdEnds(t, c.vhost.queues.get('classic').log.store);
      const committed = channel.passOn(await channel.get('in'), 'out', 'classic');
      await ends.reached;
      await c.stop();
      await committed;
      const refused = await openTransactional(a.connection);
      for (const queue of ['out', 'classic']) refused.sendToQueue(queue, Buffer.from('refused'));
      await assert.rejects(refused.commit(), /rolled back: node '.*' is down/);
      assert.deepEqual(
        (await list(a)).map(({ state }) => state),
        ['committing'],
      );
      await c.start();
      await until(async () => (await list(a)).length === 0);
      await assert.rejects(stale.passOn(old, 'out'), /rolled back: the node .* has been lost/);
      assert.deepEqual(await Promise.all(['in', 'out', 'classic'].map(contentsOf)), [
        [],
        ['one'],
        ['old', 'one'],
      ]);
    },
  );
});
