import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { LinkMessageReader, LinkMessage } from '../../src/links/link-message.ts';
import { Field, tableOf } from '../../src/message/field-table.ts';
import { AmqpClient } from '../../src/protocols/amqp091/client/client.ts';
import { encodeAddress, writePublish } from '../../src/protocols/amqp091/codec/content-writer.ts';
import { Property } from '../../src/protocols/amqp091/format/properties.ts';
import { assertHas, QUORUM, STREAM } from '../http/management.ts';
import { bodies, consume, drain, publish, until } from '../support/amqp.ts';
import { temporaryDirectory } from '../support/serve.ts';
import { Site } from '../support/site.ts';
import { depthOf, isRunning, numbers, openBroker, openCable, untilDepth } from './scene.ts';

const A_TO_B = { 'src-queue': 'a', 'dest-queue': 'b' };

async function fill(channel, count, options) {
  await channel.assertQueue('a', options);
  await channel.assertQueue('b');
  await publish(channel, '', 'a', numbers(count));
}

for (const mode of ['on-confirm', 'on-publish', 'no-ack']) {
  test(`with ${mode}, a queue moves in order between two other brokers`, async (t) => {
    const [from, middle, to] = [await openBroker(t), await openBroker(t), await openBroker(t)];
    await fill(from.channel, 3000, QUORUM);
    await middle.shovel({ ...A_TO_B, 'src-uri': from.url, 'dest-uri': to.url, 'ack-mode': mode });
    const status = await middle.untilShovel(({ forwarded, backlog }) => forwarded === 3000 && backlog === 0);
    assertHas(status, { name: 's', state: 'running', src_queue: 'a', pending: 0, last_error: null });
    assert.deepEqual(
      bodies(await (await consume(to.channel, 'b', { noAck: true })).take(3000)),
      numbers(3000),
    );
    await until(() => from.vhost.queues.get('a').account.unacked === 0);
  });
}

test("a healthy shovel leaves no failure in its source's audit trail", async (t) => {
  const { api, channel, shovel } = await openBroker(t);
  await fill(channel, 1);
  await shovel(A_TO_B);
  await untilDepth(channel, 'b', 1);
  // A later failure shows that the trail has been written up to here.
  await api.put('/queues/%2F/a', { durable: false }, 400);
  const failures = async () => (await api.get('/keyway/audit?outcome=failed')).entries;
  await until(async () => (await failures()).some(({ door }) => door === 'http'));
  assert.equal((await failures()).length, 1);
});

test('properties, headers and bodies arrive byte for byte, from a queue and from a stream', async (t) => {
  const { url, channel, shovel } = await openBroker(t);
  await channel.assertQueue('queue');
  await channel.assertQueue('stream', STREAM);
  await channel.assertQueue('b');
  const client = await AmqpClient.connect(url, { onError: () => {} });
  const raw = await client.openChannel();
  const received = [];
  const reader = new LinkMessageReader((message) => received.push(message));
  raw.listener = { onFrame: (frame) => reader.take(frame), onReadEnd: () => {} };
  await raw.call('basic.consume', { queue: 'b', noAck: true });
  const odd = tableOf({
    beyondDoubles: new Field('l', Buffer.from('0020000000000001', 'hex')),
    narrow: new Field('u', Buffer.of(0, 1)),
    notText: Field.text(Buffer.of(0xff, 0xfe)),
  });
  for (const source of ['queue', 'stream']) {
    const sent = [0, 1, 131_064, 131_065, 3 << 20].map((size, index) => {
      const message = Object.assign(new LinkMessage(), {
        address: encodeAddress('', source),
        properties: Buffer.alloc(2),
        body: randomBytes(size),
      });
      message.edit({ [Property.messageId]: Buffer.of(0xc3, index) }, index % 2 ? odd : undefined);
      writePublish(client.outbox, raw.id, client.frameMax, message);
      return message;
    });
    const start = source === 'stream' ? { 'x-stream-offset': 'first' } : {};
    await shovel({ 'src-queue': source, 'src-consumer-args': start, 'dest-queue': 'b' }, source);
    await until(() => received.length === sent.length);
    for (const [index, { properties, body }] of received.splice(0).entries()) {
      assert.deepEqual(properties, sent[index].properties);
      assert.ok(body.equals(sent[index].body));
    }
  }
});

test('it adds the headers and properties that it is told to, and keeps the key', async (t) => {
  const { channel, shovel, untilShovel, api, vhost } = await openBroker(t);
  await channel.assertQueue('b');
  await channel.bindQueue('b', 'amq.direct', 'order.paid');
  const settings = {
    'src-exchange': 'amq.topic',
    'dest-exchange': 'amq.direct',
    'dest-add-forward-headers': true,
    'dest-add-timestamp-header': true,
    'dest-publish-properties': { app_id: 'mover', priority: 3, timestamp: 77 },
  };
  await shovel({ ...settings, 'src-exchange-key': 'other.#' });
  await untilShovel(isRunning);
  await shovel({ ...settings, 'src-exchange-key': 'order.#' });
  await untilShovel((status) => isRunning(status) && status.src_exchange_key === 'order.#');
  await publish(channel, 'amq.topic', 'other.thing', ['no longer wanted']);
  await publish(channel, 'amq.topic', 'order.paid', ['one'], { headers: { own: 1 } });
  const [{ fields, properties }] = await (await consume(channel, 'b')).take(1);
  assertHas(fields, { exchange: 'amq.direct', routingKey: 'order.paid' });
  assertHas(properties, { appId: 'mover', priority: 3, timestamp: 77 });
  assert.deepEqual(Object.keys(properties.headers), ['own', 'x-shovelled', 'x-shovelled-timestamp']);
  assertHas(properties.headers['x-shovelled'][0], { 'shovel-name': 's', 'src-exchange': 'amq.topic' });
  await untilShovel(({ forwarded, pending }) => forwarded === 1 && pending === 0);
  await api.delete('/shovels/vhost/%2F/s');
  await until(() => vhost.queues.size === 1);
});

test('what has no route stays at the source, holds up nothing else, and moves once there is one', async (t) => {
  const [from, to] = [await openBroker(t), await openBroker(t)];
  await from.channel.assertQueue('a');
  await from.channel.bindQueue('a', 'amq.fanout', '');
  await to.channel.assertQueue('b');
  await to.channel.bindQueue('b', 'amq.topic', 'bound');
  await publish(from.channel, 'amq.fanout', 'unbound', [...numbers(499), '0']);
  await publish(from.channel, 'amq.fanout', 'bound', numbers(2000));
  await from.shovel({ 'src-queue': 'a', 'dest-uri': to.url, 'dest-exchange': 'amq.topic' });
  const status = await from.untilShovel(({ forwarded, backlog }) => forwarded === 2000 && backlog === 500);
  assert.equal(status.state, 'blocked');
  assert.match(status.reason, /no route for key 'unbound' on exchange 'amq.topic'/);
  await until(() => from.vhost.queues.get('a').account.unacked === 500);
  assertHas((await from.findings())[0], { subject: 's', fix: 'keyway restart_shovel s' });
  assert.equal((await to.channel.purgeQueue('b')).messageCount, 2000);

  await to.channel.bindQueue('b', 'amq.topic', 'unbound');
  await from.untilShovel((each) => isRunning(each) && each.backlog === 0);
  assert.deepEqual(bodies(await drain(to.channel, 'b')), [...numbers(499), '0']);
  assert.deepEqual(await from.findings(), []);
});

test('a full queue holds it back, and gets every message once and in order', async (t) => {
  const { channel, shovel, untilShovel } = await openBroker(t);
  await channel.assertQueue('a');
  await channel.assertQueue('b', { maxLength: 50, overflow: 'reject-publish' });
  await publish(channel, '', 'a', numbers(600));
  await shovel({ ...A_TO_B, 'src-prefetch-count': 100 });
  await untilShovel(({ state, pending }) => state === 'blocked' && pending === 100);
  await untilDepth(channel, 'a', 450);
  assert.deepEqual(bodies(await (await consume(channel, 'b', { noAck: true })).take(600)), numbers(600));
});

test('without acks, a destination that takes nothing leaves the backlog at the source', async (t) => {
  const [from, to] = [await openBroker(t), await openBroker(t)];
  await from.channel.assertQueue('a');
  await to.channel.assertQueue('b', { maxLength: 0, overflow: 'reject-publish' });
  await publish(from.channel, '', 'a', Array(60).fill(Buffer.alloc(1 << 20)));
  await from.shovel({ ...A_TO_B, 'dest-uri': to.url, 'ack-mode': 'no-ack' });
  const { pending } = await from.untilShovel(({ state, pending }) => state === 'blocked' && pending >= 16);
  assert.ok(pending < 20 && (await depthOf(from.channel, 'a')) > 30);
  await to.channel.deleteQueue('b');
  await from.untilShovel(({ forwarded }) => forwarded === 60);
});

test('nothing is acked before its confirm, and a lost destination costs the source no redelivery', async (t) => {
  const [from, to] = [await openBroker(t), await openBroker(t)];
  const cable = await openCable(t, to.url);
  await from.channel.assertQueue('a', { arguments: { ...QUORUM.arguments, 'x-delivery-limit': 0 } });
  await from.shovel({ ...A_TO_B, 'dest-uri': ['amqp://127.0.0.1:1', cable.url], 'src-prefetch-count': 10 });
  await from.untilShovel(isRunning);
  cable.isSilent = true;
  await publish(from.channel, '', 'a', numbers(25));
  await untilDepth(to.channel, 'b', 10);
  assert.equal(from.vhost.queues.get('a').account.unacked, 10);
  cable.isSilent = false;
  cable.cut();
  const { last_error } = await from.untilShovel(({ forwarded }) => forwarded === 25);
  assert.match(last_error, /^destination: /);
  assert.deepEqual(bodies(await drain(to.channel, 'b')), [...numbers(10), ...numbers(25)]);
});

for (const [after, moved] of [
  [0, 0],
  [7, 7],
  [1500, 1500],
  ['queue-length', 2000],
]) {
  test(`src-delete-after ${after} moves ${moved} messages, and deletes the shovel`, async (t) => {
    const { channel, shovel, api } = await openBroker(t);
    await fill(channel, 2000);
    await shovel({ ...A_TO_B, 'src-delete-after': after });
    await until(async () => (await api.get('/parameters')).length === 0);
    assert.deepEqual([await depthOf(channel, 'a'), await depthOf(channel, 'b')], [2000 - moved, moved]);
    assert.deepEqual(await api.get('/shovels'), []);
  });
}

test('src-delete-after-duration deletes a busy shovel in time, and loses and repeats nothing', async (t) => {
  const { channel, shovel, api } = await openBroker(t);
  await fill(channel, 100);
  await shovel({ ...A_TO_B, 'src-delete-after-duration': 1, 'ack-mode': 'no-ack' });
  let sent = 100;
  await until(async () => {
    await publish(channel, '', 'a', numbers(10, sent));
    sent += 10;
    return (await api.get('/parameters')).length === 0;
  });
  const moved = await depthOf(channel, 'b');
  assert.ok(moved > 100);
  assert.equal(moved + (await depthOf(channel, 'a')), sent);
});

test('a stream is resumed after a cut and a restart, and a new shovel of the same name starts again', async (t) => {
  const from = await openBroker(t);
  const cable = await openCable(t, from.url);
  const dataDir = temporaryDirectory();
  const first = await openBroker(t, { dataDir });
  const settings = { ...A_TO_B, 'src-uri': cable.url, 'src-consumer-args': { 'x-stream-offset': 'first' } };
  await fill(from.channel, 1500, STREAM);
  await first.shovel(settings);
  await first.untilShovel(({ forwarded, backlog }) => forwarded === 1500 && backlog === 0);
  cable.cut();
  await publish(from.channel, '', 'a', numbers(500, 1500));
  await first.untilShovel(({ forwarded }) => forwarded === 2000);
  await first.server.close();

  await publish(from.channel, '', 'a', numbers(500, 2000));
  const second = await openBroker(t, { dataDir });
  const reader = await consume(second.channel, 'b', { noAck: true });
  assert.deepEqual(bodies(await reader.take(2500)), numbers(2500));
  await second.api.delete('/parameters/shovel/%2F/s');
  assert.deepEqual(await second.api.get('/shovels'), []);
  await second.shovel(settings);
  assert.deepEqual(bodies(await reader.take(2500)), numbers(2500));
  await second.server.close();
});

test("a stream's offset outlives a new address for its broker, and is not used on another", async (t) => {
  const [from, other, to] = [await openBroker(t), await openBroker(t), await openBroker(t)];
  const settings = { ...A_TO_B, 'src-consumer-args': { 'x-stream-offset': 'first' } };
  await fill(from.channel, 5, STREAM);
  await fill(other.channel, 8, STREAM);
  await to.channel.assertQueue('b');
  const reader = await consume(to.channel, 'b', { noAck: true });
  await to.shovel({ ...settings, 'src-uri': from.url });
  assert.deepEqual(bodies(await reader.take(5)), numbers(5));
  await to.shovel({ ...settings, 'src-uri': (await openCable(t, from.url)).url, 'src-delete-after': 99 });
  await publish(from.channel, '', 'a', ['next']);
  assert.deepEqual(bodies(await reader.take(1)), ['next']);
  await to.shovel({ ...settings, 'src-uri': other.url });
  assert.deepEqual(bodies(await reader.take(8)), numbers(8));
});

test('a restart under load repeats nothing', async (t) => {
  const { channel, shovel, untilShovel, api } = await openBroker(t);
  await fill(channel, 5000);
  await shovel({ ...A_TO_B, 'src-prefetch-count': 5 });
  await untilShovel(({ forwarded }) => forwarded > 0);
  await api.delete('/shovels/vhost/%2F/s/restart');
  assert.deepEqual(bodies(await (await consume(channel, 'b', { noAck: true })).take(5000)), numbers(5000));
});

test('TLS checks the certificate, and a local end needs none', async (t) => {
  const files = { tlsCert: 'test/access/test-only-cert.pem', tlsKey: 'test/access/test-only-key.pem' };
  const [from, to] = [await openBroker(t, files), await openBroker(t, files)];
  const channel = await from.openChannel('guest', { ca: readFileSync(files.tlsCert) });
  await fill(channel, 2000);
  await from.shovel({ ...A_TO_B, 'dest-uri': to.url });
  assert.match((await from.untilShovel(({ reason }) => reason)).reason, /SELF_SIGNED/);
  await from.shovel({ ...A_TO_B, 'dest-uri': `${to.url}?cacertfile=${files.tlsCert}&verify=verify_peer` });
  await from.untilShovel(({ forwarded }) => forwarded === 2000);
  assert.equal(to.vhost.queues.get('b').messageCount, 2000);
});

test('a power cut at the source repeats at most twice the prefetch', async (t) => {
  const [from, to] = [await Site.open(t), await openBroker(t)];
  await fill(await from.channel(), 5000, QUORUM);
  const settings = { ...A_TO_B, 'src-prefetch-count': 10 };
  await to.shovel({ ...settings, 'src-uri': from.server.amqpUrl });
  await to.untilShovel(({ forwarded }) => forwarded > 500);
  await from.crash();
  await to.shovel({ ...settings, 'src-uri': from.server.amqpUrl });
  await until(
    () => from.vhost.queues.get('a').messageCount + from.vhost.queues.get('a').account.unacked === 0,
    60_000,
  );
  const count = await depthOf(to.channel, 'b');
  const messages = await (await consume(to.channel, 'b', { noAck: true })).take(count);
  assert.equal(new Set(bodies(messages)).size, 5000);
  assert.ok(count <= 5020, `${count - 5000} repeats`);
});

test('with on-publish, a destination that is away leaves all but a prefetch at the source', async (t) => {
  const [from, to] = [await openBroker(t), await openBroker(t)];
  await from.shovel({ ...A_TO_B, 'dest-uri': to.url, 'ack-mode': 'on-publish', 'src-prefetch-count': 10 });
  await from.untilShovel(isRunning);
  await to.server.close();
  await from.untilShovel(({ state }) => state === 'terminated');
  await publish(from.channel, '', 'a', numbers(100));
  await from.untilShovel(({ pending, backlog }) => pending === 10 && backlog === 100);
  await from.api.delete('/shovels/vhost/%2F/s');
  await untilDepth(from.channel, 'a', 100);
});

/** Passes on a broker's answers, but none of its deliveries. */
function withoutDeliveries() {
  let rest = Buffer.alloc(0);
  return (bytes) => {
    const kept = [];
    rest = Buffer.concat([rest, bytes]);
    while (rest.length >= 8 && rest.length >= 8 + rest.readUInt32BE(3)) {
      const frame = rest.subarray(0, 8 + rest.readUInt32BE(3));
      rest = rest.subarray(frame.length);
      const isDelivery = frame[0] === 1 ? frame.readUInt32BE(7) === 0x3c003c : frame[0] !== 8;
      if (!isDelivery) kept.push(frame);
    }
    return Buffer.concat(kept);
  };
}

for (const [how, stall] of Object.entries({
  'delivers nothing': (cable) => (cable.filter = withoutDeliveries()),
  'says nothing': (cable) => (cable.isSilent = true),
})) {
  test(`the backlog of a stream whose broker ${how} is unknown, and not empty`, async (t) => {
    const [from, to] = [await openBroker(t), await openBroker(t)];
    const cable = await openCable(t, from.url);
    await from.channel.assertQueue('a', STREAM);
    const uri = `${cable.url}?heartbeat=0`;
    await to.shovel({ ...A_TO_B, 'src-uri': uri, 'src-consumer-args': { 'x-stream-offset': 'first' } });
    await to.untilShovel((status) => isRunning(status) && status.backlog === 0);
    await publish(from.channel, '', 'a', numbers(10));
    await to.untilShovel(({ forwarded, backlog }) => forwarded === 10 && backlog === 0);
    stall(cable);
    await publish(from.channel, '', 'a', numbers(10));
    assertHas(await to.untilShovel(({ backlog }) => backlog === null), { state: 'running', forwarded: 10 });
  });
}
