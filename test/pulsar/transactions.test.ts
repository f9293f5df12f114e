import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Backlog } from '../../src/delivery/backlog.ts';
import { ackSetOf } from '../../src/protocols/pulsar/format/ack-sets.ts';
import { OffsetSet } from '../../src/support/collections/offset-set.ts';
import { bodies, consume, openTransactional, range, until } from '../support/amqp.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { batchOf, entryOf } from '../support/raw-pulsar.ts';
import { Site } from '../support/site.ts';

const [INVALID_STATUS, NOT_ALLOWED, CONFLICT, NOT_FOUND] = [21, 22, 23, 24];
const bodiesIn = (entries) => entries.flatMap((entry) => entry.bodies);
const keyed = (...all) => batchOf(all.map((body) => [body, body]));
const listOn = async (site, user = 'guest') =>
  (await site.admin('GET', '/api/keyway/transactions', { user })).body;

/** One message of a batch, as the Java client names it in a transaction. */
function member({ messageId, metadata: { batchSize } }, index, isCumulative = false) {
  const unacked = range(batchSize).filter((each) => (isCumulative ? each > index : each !== index));
  return { messageId: { ...messageId, ackSet: ackSetOf(unacked, batchSize) } };
}

async function scene(t, { inputs = [], settings, clientVersion = 'test', ...options } = {}) {
  const site = await Site.open(t, settings);
  const client = await site.pulsar({ clientVersion });
  const [source, sink] = [await client.producer('in'), await client.producer('out')];
  const consumer = await client.consumer('in', { type: 'Shared', ...options });
  for (const input of inputs) await source.send(typeof input === 'string' ? entryOf(input) : input);
  return { site, client, source, sink, consumer, taken: await consumer.take(inputs.length) };
}

/** All that a topic has, as a new reader gets it. */
async function contentsOf(client, topic) {
  const reader = await client.consumer(topic, { subscription: `${Math.random()}`, isDurable: false });
  const entries = [];
  for (const count = await reader.backlog(); bodiesIn(entries).length < count;)
    entries.push(...(await reader.take(1)));
  return bodiesIn(entries);
}

test('readers of each protocol get sends at the commit, in order, and never those of an abort', async (t) => {
  const { site, client, source, sink } = await scene(t);
  const channel = await site.channel();
  await channel.prefetch(10);
  const amqp = await consume(channel, 'out', { arguments: { 'x-stream-offset': 'first' } });
  const [kept, dropped] = [await client.transaction(), await client.transaction()];
  await kept.send(sink, entryOf('a'));
  await dropped.send(sink, entryOf('dropped'));
  await kept.send(sink, keyed('b', 'c'));
  await kept.send(source, entryOf('d'));
  await sink.send(entryOf('plain'));
  assert.deepEqual(await contentsOf(client, 'out'), ['plain']);
  assert.deepEqual(await contentsOf(client, 'in'), []);
  await dropped.abort();
  await kept.commit();
  assert.deepEqual(await contentsOf(client, 'out'), ['plain', 'a', 'b', 'c']);
  assert.deepEqual(await contentsOf(client, 'in'), ['d']);
  assert.deepEqual(bodies(await amqp.take(4)), ['plain', 'a', 'b', 'c']);
  assert.equal((await site.admin('GET', 'persistent/public/default/out/stats')).body.msgInCounter, 4);
});

test('an acked message goes to no consumer until an abort, which counts as a redelivery', async (t) => {
  const { site, client, consumer, taken } = await scene(t, { inputs: ['a', 'b', 'c'] });
  const [kept, dropped] = [await client.transaction(), await client.transaction()];
  await kept.ack(consumer, [taken[0]]);
  await dropped.ack(consumer, [taken[1]]);
  await consumer.close();
  const next = await client.consumer('in', { type: 'Shared' });
  assert.deepEqual(bodiesIn(await next.take(1)), ['c']);
  assert.equal(site.vhost.queues.get('in').account.unacked, 3);
  await kept.commit();
  await dropped.abort();
  const [again] = await next.take(1);
  assert.deepEqual([again.bodies, again.redeliveries, await next.backlog()], [['b'], 1, 2]);
});

test('a message can be acked once, whether in one transaction, in two or outside any', async (t) => {
  const { client, consumer, taken } = await scene(t, { inputs: ['a', 'b', keyed('c', 'd')] });
  const [first, second] = [await client.transaction(), await client.transaction()];
  await consumer.ack([taken[1]]);
  await first.ack(consumer, [taken[0], member(taken[2], 0)]);
  await second.ack(consumer, [member(taken[2], 1)]);
  for (const transaction of [first, second])
    for (const entry of [taken[0], taken[1], member(taken[2], 0)])
      await assert.rejects(transaction.ack(consumer, [entry]), { code: CONFLICT });
  await first.abort();
  await assert.rejects(second.ack(consumer, [taken[0], taken[0]]), { code: CONFLICT });
  await second.ack(consumer, [taken[0], member(taken[2], 0)]);
  await second.commit();
  assert.equal(await consumer.backlog(), 0);
  await assert.rejects((await client.transaction()).ack(consumer, [taken[0]]), {
    code: CONFLICT,
    message: /of topic persistent:\/\/public\/default\/in has been acked/,
  });
});

test('an ack of an id far past the end is refused, and gives back the other messages that it names', async (t) => {
  const options = { inputs: ['a', 'b'], clientVersion: 'Pulsar-Java-v4.0.0' };
  const { client, consumer, taken } = await scene(t, options);
  const beyond = { messageId: { ...taken[0].messageId, entry: 2 ** 60 } };
  const transaction = await client.transaction();
  await assert.rejects(transaction.ack(consumer, [beyond]), { code: CONFLICT });
  await assert.rejects(transaction.ack(consumer, [taken[0], beyond, taken[1]]), { code: CONFLICT });
  assert.deepEqual(bodiesIn(await consumer.take(2)), ['a', 'b']);
});

test('an ack that names a large batch again and again is refused at the second time', async (t) => {
  const inputs = [keyed(...range(10_000).map(String))];
  const { client, consumer, taken } = await scene(t, { inputs, type: 'Exclusive', permits: 10_000 });
  const transaction = await client.transaction();
  await assert.rejects(transaction.ack(consumer, Array(20_000).fill(taken[0])), {
    code: CONFLICT,
    message: /acked twice/,
  });
  assert.equal(await consumer.backlog(), 10_000);
});

for (const clientVersion of ['Pulsar-Java-v4.0.0', 'Pulsar-Java-v4.2.4']) {
  test(`${clientVersion} can settle each message of a batch of which an abort has brought some back`, async (t) => {
    const inputs = [keyed('a', 'b', 'c', 'd')];
    const { site, client, consumer, taken } = await scene(t, { inputs, clientVersion });
    const transaction = await client.transaction();
    await transaction.ack(consumer, [member(taken[0], 0), member(taken[0], 1)]);
    await transaction.abort();
    const again = await consumer.take(2);
    assert.deepEqual(bodiesIn(again), ['a', 'b']);
    const backlogs = [];
    for (const entry of [member(taken[0], 2), again[0], taken[0], again[1]]) {
      await consumer.ack([entry]);
      backlogs.push(await consumer.backlog());
    }
    assert.deepEqual([backlogs, site.vhost.queues.get('in').account.unacked], [[3, 2, 1, 0], 0]);
  });
}

test('on Shared, a late ack of the rest of a batch does not settle a message that an abort has freed', async (t) => {
  const options = { inputs: [keyed('a', 'b', 'c')], clientVersion: 'Pulsar-Java-v4.2.4' };
  const { site, client, consumer, taken } = await scene(t, options);
  const transaction = await client.transaction();
  await transaction.ack(consumer, [member(taken[0], 0)]);
  await consumer.close();
  const next = await client.consumer('in', { type: 'Shared' });
  const rest = await next.take(1);
  await next.close();
  await transaction.abort();
  const again = await client.consumer('in', { type: 'Shared', consumerId: next.id });
  await until(() => bodiesIn(again.waiting()).includes('a'));
  await again.ack(rest);
  assert.ok(site.vhost.queues.get('in').stream.find('sub').unacked.has(0));
});

test('a cumulative ack covers what is before it, and conflicts with any other transaction there', async (t) => {
  const { client, consumer, taken } = await scene(t, {
    type: 'Exclusive',
    inputs: ['a', 'b', keyed('c', 'd', 'e')],
  });
  const [first, second] = [await client.transaction(), await client.transaction()];
  const isCumulative = true;
  await first.ack(consumer, [taken[1]], { isCumulative });
  await first.ack(consumer, [member(taken[2], 1, isCumulative)], { isCumulative });
  await assert.rejects(first.ack(consumer, [taken[0]], { isCumulative }), { code: CONFLICT });
  await assert.rejects(second.ack(consumer, [taken[2]], { isCumulative }), { code: CONFLICT });
  assert.equal(await consumer.backlog(), 5);
  await first.commit();
  assert.equal(await consumer.backlog(), 1);
});

test("a key stays with its transaction, so an abort keeps the key's order", async (t) => {
  const inputs = ['1', '2'].map((body) => entryOf(body, { key: 'k' }));
  const { client, consumer, taken } = await scene(t, { type: 'Key_Shared', inputs });
  const transaction = await client.transaction();
  await transaction.ack(consumer, [taken[0]]);
  await consumer.close();
  const next = await client.consumer('in', { type: 'Key_Shared' });
  await next.backlog();
  await transaction.abort();
  assert.deepEqual(bodiesIn(await next.take(2)), ['1', '2']);
});

test('a transaction that times out is aborted, and each end can be asked for again', async (t) => {
  const { site, client, sink, consumer, taken } = await scene(t, { inputs: ['a'] });
  const [late, done] = [await client.transaction(400), await client.transaction()];
  await Promise.all([late.ack(consumer, taken), late.send(sink, entryOf('late'))]);
  assert.deepEqual(bodiesIn(await consumer.take(1)), ['a']);
  assert.equal((await late.send(sink, entryOf('later'))).command, 'sendReceipt');
  await done.commit();
  await until(async () => (await listOn(site)).length === 0);
  await site.restart();
  const next = await site.pulsar();
  await assert.rejects(next.resume(late.id).commit(), { code: NOT_FOUND, message: /timed out/ });
  await next.resume(late.id).abort();
  await next.resume(done.id).commit();
  await assert.rejects(next.resume(done.id).abort(), { code: INVALID_STATUS });
  assert.equal(
    (await next.resume(done.id).send(await next.producer('out'), entryOf('m'))).error,
    NOT_ALLOWED,
  );
  assert.deepEqual(await contentsOf(next, 'out'), []);
});

for (const stop of ['restart', 'crash']) {
  test(`an open transaction outlives a ${stop}, and takes a resent message once`, async (t) => {
    const { site, client, sink, consumer, taken } = await scene(t, { inputs: ['a', 'b'] });
    const [begun, entry] = [await client.transaction(), entryOf('A')];
    await begun.ack(consumer, [taken[0]]);
    const producer = await client.producer('out', { name: 'till' });
    await begun.send(producer, entry, 7);
    await sink.send(entryOf('plain'));
    await site[stop]();
    const next = await site.pulsar();
    const [transaction, again] = [next.resume(begun.id), await next.consumer('in', { type: 'Shared' })];
    assert.deepEqual(bodiesIn(await again.take(1)), ['b']);
    await transaction.send(await next.producer('out', { name: 'till' }), entry, 7);
    await transaction.commit();
    await site[stop]();
    const last = await site.pulsar();
    assert.deepEqual(await contentsOf(last, 'out'), ['plain', 'A']);
    assert.equal(await (await last.consumer('in', { type: 'Shared' })).backlog(), 1);
  });
}

test('with deduplication, only a commit uses up a sequence id', async (t) => {
  const site = await Site.open(t);
  await site.admin('POST', 'namespaces/public/default/deduplication', { body: true });
  const client = await site.pulsar();
  const producer = await client.producer('t', { name: 'till' });
  const [aborted, committed, repeated] = await Promise.all(range(3, () => client.transaction()));
  await aborted.send(producer, entryOf('aborted'), 5);
  await client.request('closeProducer', { producerId: producer.id });
  const next = await client.producer('t', { name: 'till' });
  assert.equal(Number(next.success.lastSequenceId), 5);
  await aborted.abort();
  await committed.send(next, entryOf('kept'), 5);
  await committed.send(next, entryOf('twice'), 5);
  await committed.commit();
  await repeated.send(next, entryOf('thrice'), 5);
  await repeated.commit();
  await next.send(entryOf('plain'), 5);
  assert.deepEqual(await contentsOf(client, 't'), ['kept']);
});

test('compaction and erase see only what is committed', async (t) => {
  const { site, client, sink } = await scene(t);
  const [open, aborted] = [await client.transaction(), await client.transaction()];
  await sink.send(entryOf('old', { key: 'k' }));
  await open.send(sink, entryOf('new', { key: 'k' }));
  await aborted.send(sink, entryOf('a-secret-body', { key: 'k' }));
  await aborted.abort();
  const compaction = 'persistent/public/default/out/compaction';
  await site.admin('PUT', compaction);
  await until(async () => (await site.admin('GET', compaction)).body.status === 'SUCCESS');
  await site.broker.storage.erase();
  assert.ok([...site.disk.files('/').values()].every((bytes) => !bytes.includes('a-secret-body')));
  const reader = await client.consumer('out', { readsCompacted: true });
  await open.commit();
  assert.deepEqual(bodiesIn(await reader.take(2)), ['old', 'new']);
});

test("a transaction is its user's, and takes the rights of its sends and acks", async (t) => {
  const { site, client, sink, consumer, taken } = await scene(t, { inputs: ['a'] });
  const own = await (
    await site.pulsar(site.addUser('clerk', { tags: ['management'], write: '^in$' }))
  ).transaction();
  const clerk = await site.pulsar('clerk');
  await assert.rejects(clerk.request('addPartition', { ...own.id, topics: ['out'] }), { code: 4 });
  await clerk.request('addPartition', { ...own.id, topics: ['in'] });
  await own.send(await clerk.producer('in'), entryOf('own'));
  const stolen = client.resume(own.id);
  assert.equal((await stolen.send(sink, entryOf('m'))).error, NOT_ALLOWED);
  for (const attempt of [() => stolen.ack(consumer, taken), stolen.commit, stolen.abort])
    await assert.rejects(attempt(), { code: NOT_FOUND });
  await client.transaction();
  assert.deepEqual(
    (await listOn(site, 'clerk')).map(({ user }) => user),
    ['clerk'],
  );
  assert.equal(
    (await site.admin('DELETE', `/api/keyway/transactions/${own.id.leastBits}`, { user: 'clerk' })).status,
    401,
  );
  await own.commit();
});

test('both APIs list open transactions, and abort them', async (t) => {
  const { site, client, sink, consumer, taken } = await scene(t, { inputs: ['a'] });
  const [first, second] = [await client.transaction(), await client.transaction()];
  await first.send(sink, keyed('x', 'y'));
  await first.ack(consumer, taken);
  const [{ openedAt, expiresAt, ...row }, other] = await listOn(site);
  assert.equal(Date.parse(expiresAt) - Date.parse(openedAt), 60_000);
  assert.deepEqual(row, {
    id: String(first.id.leastBits),
    user: 'guest',
    protocol: 'pulsar',
    state: 'open',
    sends: [{ vhost: '/', queue: 'out', messages: 2 }],
    acks: [{ vhost: '/', queue: 'in', subscription: 'sub', messages: 1 }],
  });
  const get = async (path) => (await site.admin('GET', `/admin/v3/transactions/${path}`)).body;
  assert.deepEqual(await get('coordinatorStats'), { 0: { state: 'Ready', ongoingTxnSize: 2 } });
  assert.equal((await get('transactionBufferStats/public/default/out')).ongoingTxnSize, 1);
  assert.equal((await get('pendingAckStats/public/default/in/sub')).ongoingTxnSize, 1);
  assert.deepEqual(Object.keys(await get('slowTransactions/0')), [`(0,${row.id})`, `(0,${other.id})`]);
  assert.deepEqual((await get(`transactionMetadata/0/${row.id}`)).ackedPartitions, {
    'persistent://public/default/in': { sub: {} },
  });
  assert.equal(
    (await site.admin('DELETE', `/api/keyway/transactions/${row.id}`, { user: 'guest' })).status,
    204,
  );
  assert.equal(
    (await site.admin('POST', `/admin/v3/transactions/abortTransaction/0/${other.id}`)).status,
    204,
  );
  assert.deepEqual(await listOn(site), []);
  for (const { commit } of [first, second]) await assert.rejects(commit(), /user 'guest' ended it/);
});

test('a deleted topic leaves the rest to commit, and a terminated topic aborts its transactions', async (t) => {
  const { site, client, source, sink } = await scene(t);
  const [partial, aborted] = [await client.transaction(), await client.transaction()];
  await partial.send(await client.producer('gone'), entryOf('a'));
  await partial.send(source, entryOf('b'));
  await aborted.send(sink, entryOf('c'));
  assert.equal((await site.admin('DELETE', 'persistent/public/default/gone?force=true')).status, 204);
  await client.producer('gone');
  assert.equal((await site.admin('POST', 'persistent/public/default/out/terminate')).status, 200);
  await partial.commit();
  await assert.rejects(aborted.commit(), /terminated/);
  for (const [topic, expected] of Object.entries({ gone: [], in: ['b'], out: [] }))
    assert.deepEqual(await contentsOf(client, topic), expected);
});

test('what a transaction cannot hold is refused by name, and a refused send aborts it', async (t) => {
  const { client, source } = await scene(t);
  await assert.rejects(client.transaction(2 ** 40), { code: NOT_ALLOWED, message: /timeout/ });
  const transaction = await client.transaction();
  const reader = await client.consumer('in', { subscription: 'reader', isDurable: false });
  const encrypted = await client.consumer('in', { subscription: 'encrypted' });
  await source.send(
    batchOf(
      [
        ['k', 'a'],
        ['k', 'b'],
      ],
      { encryptionKeys: [Buffer.alloc(0)] },
    ),
  );
  await assert.rejects(transaction.ack(reader, await reader.take(1)), /not durable/);
  await assert.rejects(
    transaction.ack(encrypted, [member((await encrypted.take(1))[0], 0)]),
    /encrypted batch/,
  );
  const ticks = await client.producer('non-persistent://public/default/ticks');
  assert.match((await transaction.send(ticks, entryOf('m'))).message, /non-persistent/);
  await assert.rejects(transaction.commit(), { code: NOT_FOUND, message: /non-persistent/ });
});

test('a send that is refused for its own form aborts its transaction too', async (t) => {
  const { client, sink } = await scene(t);
  const transaction = await client.transaction();
  await transaction.send(sink, entryOf('a'));
  assert.equal((await transaction.send(sink, entryOf('b', { batchSize: 1e6 }))).error, NOT_ALLOWED);
  await assert.rejects(transaction.commit(), { code: NOT_FOUND, message: /a batch of 1000000/ });
  assert.deepEqual(await contentsOf(client, 'out'), []);
});

test("a publish rate holds for each transaction's first send", async (t) => {
  const clock = new ManualClock();
  const { site, client, sink } = await scene(t, { settings: { clock } });
  const body = { publishThrottlingRateInMsg: 1 };
  await site.admin('POST', 'persistent/public/default/out/publishRate', { body });
  const [first, second] = [await client.transaction(), await client.transaction()];
  await first.send(sink, keyed('a', 'b', 'c'));
  const sent = second.send(sink, entryOf('d'));
  const counts = async () => (await listOn(site)).map(({ sends }) => sends.length);
  await clock.pass(1000);
  assert.deepEqual(await counts(), [1, 0]);
  await clock.pass(3000);
  await sent;
  assert.deepEqual(await counts(), [1, 1]);
});

test('open transactions together may take only half of the free disk', async (t) => {
  const { site, client, sink } = await scene(t);
  t.mock.getter(Object.getPrototypeOf(site.broker.storage.context.space), 'roomBytes', () => 300_000);
  const [first, second, third] = await Promise.all(range(3, () => client.transaction()));
  const large = entryOf('x'.repeat(100_000));
  assert.equal((await first.send(sink, large)).command, 'sendReceipt');
  assert.match((await second.send(sink, large)).message, /too low on disk/);
  await first.commit();
  assert.equal((await third.send(sink, large)).command, 'sendReceipt');
});

test('a consumer hears of the end of a terminated topic when its last ack is committed', async (t) => {
  const { site, client, consumer, taken } = await scene(t, {
    inputs: ['a'],
    clientVersion: 'Pulsar-Java-v4.2.4',
  });
  const transaction = await client.transaction();
  await transaction.ack(consumer, taken);
  await site.admin('POST', 'persistent/public/default/in/terminate');
  await transaction.commit();
  await client.take(({ command }) => command === 'endOfTopic');
});

/** An AMQP consumer holds a message that a Pulsar consumer had before, and whose id that consumer can still ack. */
async function sharedWithAmqp(t, isTransactional = false) {
  const { site, client, consumer, taken } = await scene(t, { inputs: ['a'] });
  await consumer.close();
  const late = await client.consumer('in', { type: 'Shared', permits: 0 });
  const channel = await (isTransactional ? openTransactional(await site.amqp()) : site.channel());
  await channel.prefetch(10);
  const options = { 'x-subscription': 'sub', 'x-dispatch': 'shared' };
  const reader = await consume(channel, 'in', { arguments: options });
  const [message] = await reader.take(1);
  return { site, client, channel, reader, message, late, taken, transaction: await client.transaction() };
}

for (const state of ['open', 'committed']) {
  test(`an AMQP commit is rolled back if a transaction that is ${state} has acked its message`, async (t) => {
    const { client, channel, message, late, taken, transaction } = await sharedWithAmqp(t, true);
    await transaction.ack(late, taken);
    if (state === 'committed') await transaction.commit();
    await assert.rejects(channel.passOn(message, 'out'), /acked in another transaction/);
    assert.deepEqual(await contentsOf(client, 'out'), []);
  });
}

test('a reject does not discard a message that a transaction has acked', async (t) => {
  const { channel, reader, message, late, taken, transaction } = await sharedWithAmqp(t);
  await transaction.ack(late, taken);
  channel.reject(message, false);
  await channel.checkQueue('in');
  await transaction.abort();
  assert.deepEqual(bodies(await reader.take(1)), ['a']);
});

test('a transaction cannot ack a message that is being dead-lettered', async (t) => {
  const { site, channel, message, late, taken, transaction } = await sharedWithAmqp(t);
  // The discard waits for as long as its message cannot be read.
  t.mock.method(Backlog.prototype, 'readWhole', () => undefined);
  channel.reject(message, false);
  await until(() => site.vhost.queues.get('in').subscriptions[0].account.deadLettering === 1);
  await assert.rejects(transaction.ack(late, taken), { code: CONFLICT });
});

for (const loss of ['connection', 'broker']) {
  test(`after the loss of a ${loss}, a cumulative ack cannot commit what another consumer has done`, async (t) => {
    const first = { type: 'Failover', name: 'first', consumerId: 100 };
    const { site, consumer, taken } = await scene(t, { inputs: ['a', 'b'], ...first });
    await (loss === 'broker' ? site.crash() : consumer.close());
    const client = await site.pulsar();
    const commit = async (each, entry) => {
      const transaction = await client.transaction();
      await transaction.ack(each, [entry], { isCumulative: true });
      await transaction.commit();
    };
    const second = await client.consumer('in', { type: 'Failover', name: 'second' });
    await second.take(2);
    const back = await client.consumer('in', first);
    await second.ack([taken[0]]);
    await second.close();
    await back.take(1);
    await assert.rejects(commit(back, taken[1]), { code: CONFLICT, message: /earlier delivery/ });
    await commit(back, (await back.take(1))[0]);
    assert.equal(await back.backlog(), 0);
  });
}

test('a cumulative ack is refused if a transaction has acked one of its messages since the delivery', async (t) => {
  const { client, consumer, taken } = await scene(t, { inputs: ['a', 'b'], type: 'Failover' });
  const standby = await client.consumer('in', { type: 'Failover' });
  const [first, second] = [await client.transaction(), await client.transaction()];
  await first.ack(standby, [taken[0]]);
  await first.commit();
  await assert.rejects(second.ack(consumer, [taken[1]], { isCumulative: true }), { code: CONFLICT });
});

test("one user cannot take all of a journal's operations, even with a restart", async (t) => {
  const settings = { capacity: { transactionOperationsOfUser: 2 } };
  const { site, client, sink } = await scene(t, { settings });
  const kept = await client.transaction();
  for (const body of ['a', 'b']) await kept.send(sink, entryOf(body));
  const trySend = async (each) => (await each.transaction()).send(await each.producer('out'), entryOf('c'));
  assert.match((await trySend(client)).message, /a user's open transactions/);
  await site.restart();
  const [own, other] = [await site.pulsar(), await site.pulsar(site.addUser('other'))];
  await until(async () => (await trySend(own)).command === 'sendError');
  assert.equal((await trySend(other)).command, 'sendReceipt');
});

test('a part whose record the coordinator has lost is aborted at the next start', async (t) => {
  const { site, client, consumer, sink, taken } = await scene(t, { inputs: ['a'] });
  const transaction = await client.transaction();
  await transaction.send(sink, entryOf('A'));
  await transaction.ack(consumer, taken);
  const ownLog = site.vhost.queues.get('in').log.store.log(0);
  ownLog.setNoteLater(`\x01transaction ${transaction.id.leastBits}`, undefined);
  await site.restart();
  const next = await site.pulsar();
  assert.deepEqual(bodiesIn(await (await next.consumer('in', { type: 'Shared' })).take(1)), ['a']);
  assert.deepEqual(await contentsOf(next, 'out'), []);
});

for (const type of ['Exclusive', 'Shared', 'Key_Shared']) {
  test(`on ${type}, an ack that repeats a batch's id costs the batch's size once`, async (t) => {
    const inputs = [batchOf(range(5000, () => ['key', 'm']))];
    const options = { inputs, type, permits: 5000, clientVersion: 'Pulsar-Java-v4.2.4' };
    const { site, consumer, taken } = await scene(t, options);
    const { removals } = site.vhost.queues.get('in').subscriptions[0];
    const [skips, deletes] = [t.mock.method(removals, 'skip'), t.mock.method(OffsetSet.prototype, 'delete')];
    const allButFirst = { messageId: { ...taken[0].messageId, ackSet: ackSetOf([0], 1) } };
    await consumer.ack(Array(20).fill(allButFirst));
    assert.equal(await consumer.backlog(), 1);
    await consumer.ack(Array(500).fill(taken[0]));
    assert.equal(await consumer.backlog(), 0);
    assert.ok(skips.mock.callCount() + deletes.mock.callCount() < 25_000);
  });
}

test('a cumulative ack past the end of the topic acks nothing', async (t) => {
  const { consumer, taken } = await scene(t, { inputs: ['a', 'b'], type: 'Exclusive' });
  await consumer.ack([{ messageId: { ...taken[0].messageId, entry: 2 } }], { isCumulative: true });
  assert.equal(await consumer.backlog(), 2);
});
