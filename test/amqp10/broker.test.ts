// AMQP 1.0 with the rest of the broker: dispatch, rights, alarms, restarts, other protocols and what operators see.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { MOST_RETURN_HEADER_BYTES_IN_ALL, mergeReturnHeaders } from '../../src/delivery/return-headers.ts';
import { readEntries, tableOf } from '../../src/message/field-table.ts';
import { Cursor } from '../../src/storage/log/cursor.ts';
import { Deferred } from '../../src/support/async/deferred.ts';
import { OpenEndedSet } from '../../src/support/collections/open-ended-set.ts';
import { consume, publish, range, until } from '../support/amqp.ts';
import { Client, data, described, errorOf, texts } from '../support/amqp10.ts';
import { httpRequest } from '../support/http.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { batchOf } from '../support/raw-pulsar.ts';
import { passwordOf, Site } from '../support/site.ts';

const clientOf = (site, username = 'guest', password = passwordOf(username)) =>
  Client.open(site.t, site.server.amqpUrl, { username, password });
const get = async (site, path) =>
  (await httpRequest('GET', site.server.httpUrl + path, { login: 'guest:guest' })).text;
const FIRST = { offset: described('rabbitmq:stream-offset-spec', 'first') };

test('a named subscription shares keys among its consumers, and keeps its place over a restart', async (t) => {
  const site = await Site.open(t);
  const client = await clientOf(site);
  const address = await client.queue('stream', {}, 'orders');
  await client.manage('POST', '/bindings', {
    source: 'amq.topic',
    destination_queue: 'orders',
    binding_key: '#',
  });
  const join = (member) =>
    member.receiver(
      { address, filter: FIRST },
      { properties: { 'x-subscription': 'billing', 'x-dispatch': 'key-shared' } },
    );
  const members = [await join(client), await join(client)];
  const sender = await client.sender({});
  const send = (index) =>
    sender.publish({ to: `/exchanges/amq.topic/key${index % 20}`, durable: true, body: index });
  await Promise.all(range(40, send));
  await until(() => members[0].inbox.length + members[1].inbox.length === 40);
  const keys = members.map(({ inbox }) => new Set(inbox.map(({ message }) => message.body % 20)));
  assert.ok(keys[0].size > 0 && keys[1].size > 0 && keys[0].size + keys[1].size === 20);
  for (const { message, delivery } of members.flatMap(({ inbox }) => inbox))
    if (message.body !== 7) delivery.accept();
  await until(() => site.vhost.queues.get('orders').account.unacked === 1);
  await site.restart();
  assert.deepEqual(texts(await (await join(await clientOf(site))).rest()), ['7']);
});

test("a consumer's annotations outlive a crash, and reach consumers of 0-9-1", async (t) => {
  const site = await Site.open(t);
  const client = await clientOf(site);
  const address = await client.queue('quorum', {}, 'orders');
  await client.fill(address, ['order']);
  const [{ delivery }] = await (await client.receiver(address, { credit: 1 })).take(1);
  delivery.modified({ delivery_failed: true, message_annotations: { 'x-error': 'timeout' } });
  await until(() => site.vhost.queues.get('orders').messageCount === 1);
  await client.fill(address, ['its sync covers the outcome']);
  await site.crash();
  await site.restart();
  const { headers } = (await (await site.channel()).get('orders')).properties;
  assert.deepEqual([headers['x-error'], headers['x-delivery-count']], ['timeout', 1]);
});

test("a subscription's annotations are bounded in all, and an ack makes room", () => {
  const cursor = new Cursor('', new OpenEndedSet(0));
  const added = tableOf({ 'x-trace': 'x'.repeat(16_000) });
  const giveBack = (offset) => {
    const headers = mergeReturnHeaders(cursor, offset, added);
    cursor.noteReturn(offset, { returns: 1, failures: 0, retryAt: 0, headers });
    return [...readEntries(headers).keys()].join();
  };
  giveBack(0);
  const fitting = Math.floor(MOST_RETURN_HEADER_BYTES_IN_ALL / cursor.headerBytes);
  assert.deepEqual(new Set(range(fitting, giveBack)), new Set(['x-trace']));
  assert.equal(giveBack(fitting), 'x-omitted-annotations');
  cursor.ack(0);
  assert.equal(giveBack(fitting + 1), 'x-trace');
  cursor.ackRange(0, fitting + 2);
  assert.equal(cursor.headerBytes, 0);
});

test('a receiver that settles second is answered only once its ack is safe', async (t) => {
  const site = await Site.open(t);
  const client = await clientOf(site);
  const address = await client.queue('quorum', {}, 'orders');
  await client.fill(address, ['paid', 'open']);
  const [{ delivery }] = await (await client.receiver(address, { rcv_settle_mode: 1 })).take(2);
  const stalled = new Deferred();
  site.disk.beforeOperation = (_name, path) => (path.includes('messages') ? stalled.promise : undefined);
  delivery.accept();
  await until(() => site.vhost.queues.get('orders').account.unacked === 1);
  // The answer to this attach would follow a settlement that had been sent.
  await client.sender(address);
  const wasSettled = delivery.remote_settled;
  stalled.resolve();
  assert.equal(wasSettled, false);
  await until(() => delivery.remote_settled);
  await site.crash();
  assert.deepEqual(texts(await (await (await clientOf(site)).receiver(address)).take(1)), ['open']);
});

test('an alarm stops publishers, while the consumers and the management of their connection go on', async (t) => {
  const site = await Site.open(t);
  const client = await clientOf(site);
  const address = await client.queue('classic', {}, 'orders');
  await client.fill(address, ['before']);
  const sender = await client.sender(address);
  await until(() => sender.sendable());
  const { cluster, alarms, connections } = site.broker;
  // The message is on its way when the alarm begins.
  const outcome = new Promise((resolve) => (sender.send({ body: 'during' }).resolve = resolve));
  cluster.blockedReason = 'a test';
  alarms.review();
  await until(() => sender.credit <= 0);
  assert.equal([...connections.all][0].describe().state, 'blocked');
  const receiver = await client.receiver(address, { credit: 0 });
  assert.deepEqual(texts(await receiver.rest()), ['before']);
  assert.equal((await client.manage('GET', address)).body.message_count, 0);
  cluster.blockedReason = undefined;
  alarms.review();
  assert.deepEqual(await Promise.all([outcome, sender.publish('after')]), ['accepted', 'accepted']);
  assert.deepEqual(texts(await receiver.rest()), ['during', 'after']);
});

test("a consumer's small credit makes no room in a full queue", async (t) => {
  const client = await clientOf(await Site.open(t, { inMemory: true }));
  const address = await client.queue('classic', { 'x-max-length': 2, 'x-overflow': 'reject-publish' });
  await client.receiver(address, { credit: 1 });
  const sender = await client.sender(address);
  const outcomes = await Promise.all(range(10, (index) => sender.publish(String(index))));
  assert.equal(outcomes.filter((outcome) => outcome === 'accepted').length, 3);
});

test('a message is accepted only once it is safe', async (t) => {
  const site = await Site.open(t);
  const client = await clientOf(site);
  const sender = await client.sender(await client.queue('quorum', {}, 'orders'));
  site.disk.capacity = 0;
  let outcome;
  void sender.publish('payment').then((name) => (outcome = name));
  await until(() => site.broker.alarms.reason === 'low on disk' && sender.credit <= 0);
  assert.equal(outcome, undefined);
  site.disk.capacity = Infinity;
  await until(() => outcome === 'accepted');
  await site.crash();
  assert.deepEqual(texts(await (await (await clientOf(site)).receiver('/queues/orders')).take(1)), [
    'payment',
  ]);
});

test('rights hold at the attach and afterwards, and refusals are audited', async (t) => {
  const site = await Site.open(t);
  const address = await (await clientOf(site)).queue('classic', {}, 'orders');
  const client = await clientOf(
    site,
    site.addUser('worker', { configure: '^$', limits: { 'max-channels': 6 } }),
  );
  const [receiver, sender] = [await client.receiver(address), await client.sender(address)];
  await assert.rejects(client.manage('DELETE', address), /unauthorized-access configure access/);
  await assert.rejects(
    client.receiver({ dynamic: true, capabilities: ['temporary-queue'] }),
    /unauthorized-access/,
  );
  site.permit('worker', { read: '^$', write: '^$' });
  assert.match((await errorOf(receiver)).message, /unauthorized-access read access/);
  assert.match(await sender.publish('order'), /^rejected amqp:unauthorized-access/);
  await assert.rejects(client.sender(address), /unauthorized-access write access/);
  range(3, () => client.session());
  assert.match((await errorOf(client.connection)).message, /not-allowed .*user limit/);
  await until(async () =>
    JSON.stringify(JSON.parse(await get(site, '/api/keyway/audit'))).match(
      /queue\.delete.*?refused|refused.*?queue\.delete/,
    ),
  );
});

test('a token is renewed through management, and a connection ends with its token', async (t) => {
  const clock = new ManualClock();
  const site = await Site.open(t, { clock, inMemory: true });
  const token = (seconds) => site.broker.tokens.issue(site.broker.users.get('worker'), seconds);
  site.addUser('worker');
  const [renewer, idler, forger] = await Promise.all(
    range(3, async () => clientOf(site, 'worker', await token(60))),
  );
  const renew = (client, secret) => client.manage('PUT', '/auth/tokens', Buffer.from(secret));
  assert.equal((await renew(renewer, await token(600))).status, 204);
  await assert.rejects(renew(forger, 'nonsense'), /unauthorized-access/);
  await clock.pass(61_000);
  assert.match(
    (await errorOf(idler.connection)).message,
    /connection:forced Connection forced: the token has expired/,
  );
  assert.equal((await renewer.manage('GET', '/queues/absent')).status, 404);
});

test('a delivery that is held past the consumer timeout goes back uncounted', async (t) => {
  const clock = new ManualClock();
  const site = await Site.open(t, { clock, inMemory: true });
  const client = await clientOf(site);
  const address = await client.queue('quorum');
  await client.fill(address, ['slow']);
  const slow = await client.receiver(address, { properties: { 'rabbitmq:consumer-timeout': 5000 } });
  await slow.take(1);
  await clock.pass(5100);
  assert.match((await errorOf(slow)).message, /consumer timeout of 5000 ms/);
  const [{ message }] = await (await client.receiver(address)).take(1);
  assert.equal(message.delivery_count, 0);
});

test('a message that is given back with a delivery time waits until then, also over a restart', async (t) => {
  const clock = new ManualClock();
  const site = await Site.open(t, { clock });
  const client = await clientOf(site);
  const address = await client.queue('quorum', {}, 'orders');
  await client.fill(address, ['early']);
  const receiver = await client.receiver(address);
  const [{ delivery }] = await receiver.take(1);
  delivery.modified({ message_annotations: { 'x-opt-delivery-time': new Date(clock.now() + 5500) } });
  await client.manage('GET', address);
  assert.deepEqual(await receiver.rest(), []);
  await site.restart();
  const later = await (await clientOf(site)).receiver(address, { credit: 0 });
  await clock.pass(5400);
  assert.deepEqual(await later.rest(), []);
  await clock.pass(200);
  assert.deepEqual(texts(await later.rest()), ['early']);
});

test('a presettled message with no route is held, and operators see the connection and its traffic', async (t) => {
  const site = await Site.open(t, { productName: 'RabbitMQ' });
  const client = await clientOf(site);
  assert.equal(client.connection.properties.product, 'RabbitMQ');
  const sender = await client.sender('/exchanges/amq.direct/eu.paid', { snd_settle_mode: 1 });
  await until(() => sender.sendable());
  sender.send({ durable: true, subject: 'kept', body: data('order') });
  await until(async () => (await get(site, '/api/keyway/held/%2F/messages')).includes('eu.paid'));
  const receiver = await client.receiver(await client.queue('classic', {}, 'late'));
  await client.manage('POST', '/bindings', {
    source: 'amq.direct',
    destination_queue: 'late',
    binding_key: 'eu.paid',
  });
  await httpRequest('POST', `${site.server.httpUrl}/api/keyway/held/%2F/replay`, {
    login: 'guest:guest',
    body: {},
  });
  assert.equal((await receiver.take(1))[0].message.subject, 'kept');

  const [{ protocol, channels, container_id }] = JSON.parse(await get(site, '/api/connections'));
  assert.deepEqual([protocol, channels], ['AMQP 1-0', 3]);
  assert.equal(container_id, client.connection.container.id);
  assert.equal(JSON.parse(await get(site, '/api/consumers'))[0].queue.name, 'late');
  assert.match(await get(site, '/api/keyway/exchanges/%2F/amq.direct/traffic'), /eu\.paid/);
  const metrics = await get(site, '/metrics');
  for (const name of ['messages_received_total', 'publishers', 'consumers'])
    assert.match(metrics, new RegExp(`^rabbitmq_global_${name}\\{protocol="amqp10"} 1$`, 'm'));
});

test('messages cross to and from Pulsar, and a selector serves 0-9-1 too', async (t) => {
  const site = await Site.open(t, { inMemory: true });
  const [client, pulsar, channel] = [await clientOf(site), await site.pulsar(), await site.channel()];
  const address = await client.queue('stream', {}, 'events');
  const consumer = await pulsar.consumer('events');
  await client.fill(address, [
    { message_id: 'm1', application_properties: { region: 'eu' }, body: data('from 1.0') },
  ]);
  const [{ metadata, bodies }] = await consumer.take(1);
  assert.deepEqual(bodies, ['from 1.0']);
  assert.deepEqual(
    metadata.properties.map(({ key, value }) => `${key}=${value}`),
    ['region=eu', 'amqp.message_id=m1'],
  );
  await (
    await pulsar.producer('events')
  ).send(
    batchOf([
      ['a', 'first of a batch'],
      ['b', 'second of a batch'],
    ]),
  );
  await publish(channel, '', 'events', ['from 0-9-1'], { headers: { region: 'eu' } });
  const all = await (await client.receiver({ address, filter: FIRST })).take(4);
  assert.deepEqual(texts(all), ['from 1.0', 'first of a batch', 'second of a batch', 'from 0-9-1']);
  assert.equal(all[2].message.message_annotations['x-routing-key'], 'b');

  await channel.prefetch(10);
  const selecting = { 'x-stream-offset': 'first', 'x-selector': "region = 'eu'" };
  const selected = await (await consume(channel, 'events', { arguments: selecting })).take(2);
  assert.deepEqual(
    selected.map(({ content }) => String(content)),
    ['from 1.0', 'from 0-9-1'],
  );
});
