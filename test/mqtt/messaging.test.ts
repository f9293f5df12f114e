import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import fc from 'fast-check';
import mqtt from 'mqtt';
import { matches, patternOf, swapSeparators } from '../../src/protocols/mqtt/format/topics.ts';
import { TopicIndex } from '../../src/protocols/mqtt/sessions/topic-index.ts';
import { runUnpaced } from '../../src/support/async/pacer.ts';
import { consume, publish, range, until } from '../support/amqp.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { DURABLE, RawMqtt, textsOf } from '../support/raw-mqtt.ts';
import { mqttSite } from './scene.ts';

test('MQTT.js sends and receives at every QoS, in every version, over TCP and WebSocket', async (t) => {
  const { server } = await mqttSite(t, { inMemory: true });
  const webSocketUrl = `ws://${new URL(server.httpUrl).host}/ws`;
  for (const [url, protocolVersion] of [
    [server.mqttUrl, 3],
    [server.mqttUrl, 4],
    [server.mqttUrl, 5],
    [webSocketUrl, 4],
    [webSocketUrl, 5],
  ]) {
    const protocolId = protocolVersion === 3 ? 'MQIsdp' : 'MQTT';
    const client = await mqtt.connectAsync(url, { protocolVersion, protocolId, reconnectPeriod: 0 });
    await client.subscribeAsync('real/+', { qos: 2 });
    for (const qos of [0, 1, 2]) {
      const payload = Buffer.alloc(100_000 * qos + 1, 0xfe - qos);
      const [[topic, received, packet]] = await Promise.all([
        once(client, 'message'),
        client.publishAsync('real/x', payload, { qos }),
      ]);
      assert.deepEqual([topic, packet.qos, received.equals(payload)], ['real/x', qos, true]);
    }
    await client.endAsync();
  }
});

test('a filter and the index of retained topics match as the specification says', () => {
  const level = fc.constantFrom('a', 'b', '', 'a.b', '*', '$s', 'é');
  const topic = fc.array(level, { minLength: 1, maxLength: 4 }).filter((levels) => levels.join('/') !== '');
  const filter = fc
    .tuple(fc.array(fc.oneof(level, fc.constant('+')), { maxLength: 4 }), fc.boolean())
    .map(([levels, isOpen]) => (isOpen ? [...levels, '#'] : levels))
    .filter((levels) => levels.join('/') !== '');
  const expected = (wanted, levels) =>
    !(levels[0].startsWith('$') && ['+', '#'].includes(wanted[0])) &&
    (wanted.at(-1) === '#' ? levels.length >= wanted.length - 1 : levels.length === wanted.length) &&
    wanted.every((each, at) => ['+', '#', levels[at]].includes(each));
  const property = fc.property(
    fc.uniqueArray(topic, { selector: String, maxLength: 30 }),
    filter,
    (topics, wanted) => {
      const [index, found] = [new TopicIndex(), []];
      topics.forEach((levels, offset) => index.set(levels.join('/'), offset));
      topics.forEach((levels, offset) => offset % 3 === 0 && index.delete(levels.join('/')));
      runUnpaced(index.match(wanted.join('/'), (offset) => found.push(offset)));
      const kept = [...topics.keys()].filter(
        (offset) => offset % 3 !== 0 && expected(wanted, topics[offset]),
      );
      assert.deepEqual(
        found.sort((a, b) => a - b),
        kept,
      );
      for (const levels of topics) {
        const key = Buffer.from(swapSeparators(levels.join('/')));
        assert.equal(matches(patternOf(wanted.join('/')), key, 0, key.length), expected(wanted, levels));
      }
    },
  );
  fc.assert(property, { seed: 23, numRuns: 400 });
});

test('a full index of retained topics takes updates, and a new topic once another is deleted', () => {
  const index = new TopicIndex(500);
  assert.deepEqual([index.set('a/b', 1), index.set('c', 2), index.set('a/b', 3)], [true, false, true]);
  index.delete('a/b');
  assert.deepEqual([index.set('c', 4), index.get('c'), index.get('a/b')], [true, 4, undefined]);
});

test('topics keep their dots, stars and length, and overlapping subscriptions deliver once', async (t) => {
  const site = await mqttSite(t, { inMemory: true });
  const [reader, writer] = [await site.mqtt('reader'), await site.mqtt('writer')];
  const long = `long/${'x'.repeat(60_000)}`;
  await reader.subscribe(['a.b', 'star/*', '+/x', 'long/#']);
  await reader.subscribe('both/#', { qos: 0, properties: { subscriptionIdentifier: 7 } });
  await reader.subscribe('both/+', { qos: 2, properties: { subscriptionIdentifier: 268_435_455 } });
  for (const topic of ['a/b', 'a.b', 'star/y', 'star/*', '$y/x', long, 'both/1', 'y/x'])
    await writer.publish(topic, '');
  const received = await reader.take(5);
  assert.deepEqual(
    received.map(({ topic }) => topic),
    ['a.b', 'star/*', long, 'both/1', 'y/x'],
  );
  assert.deepEqual([received[3].qos, received[3].properties.subscriptionIdentifier], [1, [7, 268_435_455]]);
  assert.deepEqual(
    await reader.subscribe(['a/#/b', 'a+', '$share/g', '$share/+/a', 'ok']),
    [0x8f, 0x8f, 0x8f, 0x8f, 1],
  );
  assert.deepEqual(await reader.unsubscribe('a.b', 'a/b'), [0, 0x11]);
  assert.equal(await writer.publish('a.b', ''), 0x10);
});

test("version 5's properties, aliases and options", async (t) => {
  const site = await mqttSite(t, { inMemory: true });
  const limits = { topicAliasMaximum: 1, maximumPacketSize: 200, receiveMaximum: 2 };
  const [reader, writer] = [await site.mqtt('reader', { properties: limits }), await site.mqtt('')];
  assert.match(writer.connack.properties.assignedClientIdentifier, /^keyway-/);
  await reader.subscribe('v5/#', { nl: true, rap: true });
  const properties = {
    payloadFormatIndicator: true,
    messageExpiryInterval: 60,
    contentType: 'text/plain',
    responseTopic: 'replies/a.b',
    correlationData: Buffer.of(0xff, 0),
    userProperties: { tag: ['one', 'two'] },
  };
  await reader.publish('v5/own', 'not for its publisher');
  await writer.publish('v5/large', Buffer.alloc(200));
  await writer.publish('v5/a', '1', { retain: true, properties: { ...properties, topicAlias: 3 } });
  await writer.publish('', '2', { properties: { topicAlias: 3 } });
  await writer.publish('v5/b', '3');
  const [first, second] = await reader.peek(2);
  assert.deepEqual(
    JSON.parse(JSON.stringify(first.properties)),
    JSON.parse(JSON.stringify({ ...properties, topicAlias: 1 })),
  );
  assert.deepEqual(
    [...textsOf([first, second]), first.retain, second.properties],
    ['v5/a 1', ' 2', true, { topicAlias: 1 }],
  );
  await reader.ping();
  assert.deepEqual(reader.inbox, [], 'the receive maximum is reached');
  reader.send('puback', { messageId: second.messageId });
  assert.deepEqual(textsOf(await reader.take(1)), ['v5/b 3']);
});

test('a delivery waits while its packet id is in use', async (t) => {
  const site = await mqttSite(t, { inMemory: true });
  const [reader, writer] = [await site.mqtt('reader'), await site.mqtt('writer')];
  await reader.subscribe('#');
  await writer.publish('first', '');
  writer.socket.write(
    Buffer.concat(Array(0x7ffe).fill(writer.encode('publish', { topic: 'q0', payload: '' }))),
  );
  await writer.publish('last', Buffer.alloc(10_000, 1));
  await until(() => reader.inbox.length === 0x7fff);
  await reader.ping();
  const [first] = reader.inbox.splice(0);
  reader.send('puback', { messageId: first.messageId });
  const [last] = await reader.take(1);
  assert.deepEqual(
    [last.topic, last.messageId, last.payload],
    ['last', first.messageId, Buffer.alloc(10_000, 1)],
  );
});

test('retained messages reach wildcard filters, expire, and outlive a crash and a compaction', async (t) => {
  const clock = new ManualClock();
  const site = await mqttSite(t, { clock });
  const writer = await site.mqtt('writer');
  const retain = (topic, payload, more) => writer.publish(topic, payload, { retain: true, ...more });
  await retain('home/a', 'old');
  await retain('home/a', 'new', { qos: 2 });
  await retain('home/b.c', 'dot', { qos: 0 });
  await retain('home/b/c', 'slash', { properties: { messageExpiryInterval: 100 } });
  await retain('home/brief', 'brief', { properties: { messageExpiryInterval: 10 } });
  await retain('home/gone', 'gone');
  await retain('home/gone', '');
  await site.crash();
  await clock.pass(30_000);
  await site.vhost.queues.get('amq.mqtt.retained').compact(() => {});
  const reader = await site.mqtt('reader');
  await reader.subscribe('home/#', { qos: 2 });
  const received = await reader.take(3);
  assert.deepEqual(textsOf(received), ['home/a new', 'home/b.c dot', 'home/b/c slash']);
  assert.deepEqual(
    received.map(({ qos, retain }) => [qos, retain]),
    [
      [2, true],
      [0, true],
      [1, true],
    ],
  );
  assert.equal(received[2].properties.messageExpiryInterval, 70);
  await reader.subscribe('home/#', { rh: 1 });
  await reader.subscribe('home/+', { rh: 2 });
  await reader.subscribe('$share/g/home/b/c');
  await reader.subscribe('+/a', { rh: 1 });
  await reader.publish('home/live', 'live', { retain: true });
  assert.deepEqual(
    (await reader.take(2)).map(({ topic, retain }) => [topic, retain]),
    [
      ['home/a', true],
      ['home/live', false],
    ],
  );
  assert.deepEqual(
    (await site.api('GET', '/api/definitions')).queues.filter(({ name }) => name.startsWith('amq.')),
    [],
  );
});

test('a shared subscription keeps each topic with one member, in order, and ends with its last session', async (t) => {
  const site = await mqttSite(t, { inMemory: true });
  const [a, b, writer] = [await site.mqtt('a'), await site.mqtt('b', DURABLE), await site.mqtt('writer')];
  for (const member of [a, b]) assert.deepEqual(await member.subscribe('$share/g/jobs/+', { qos: 2 }), [1]);
  for (const index of range(60)) await writer.publish(`jobs/${index % 20}`, String(index));
  await until(() => a.inbox.length + b.inbox.length === 60);
  const topicsOf = ({ inbox }) => new Set(inbox.map(({ topic }) => topic));
  assert.ok(topicsOf(a).size > 0 && topicsOf(b).size > 0);
  assert.equal(topicsOf(a).size + topicsOf(b).size, 20);
  await a.drop();
  const all = await b.take(60);
  for (const key of range(20)) {
    const payloads = all.filter(({ topic }) => topic === `jobs/${key}`).map(({ payload }) => Number(payload));
    assert.deepEqual(payloads, [key, key + 20, key + 40]);
  }
  await b.disconnect();
  await writer.publish('jobs/1', 'while away');
  const back = await site.mqtt('b', DURABLE);
  assert.deepEqual(textsOf(await back.take(1)), ['jobs/1 while away']);
  await back.unsubscribe('$share/g/jobs/+');
  await back.ping();
  assert.deepEqual(site.queueNames(), ['mqtt-subscription-bqos1']);
});

test('messages cross to and from AMQP', async (t) => {
  const site = await mqttSite(t, { inMemory: true });
  const [client, channel] = [await site.mqtt('device'), await site.channel()];
  await channel.assertQueue('from-mqtt', {
    arguments: { 'x-dead-letter-exchange': 'amq.topic', 'x-dead-letter-routing-key': 'in.dead' },
  });
  await channel.bindQueue('from-mqtt', 'amq.topic', 'out.#');
  const consumer = await consume(channel, 'from-mqtt');
  await client.subscribe('in/#');
  const sent = {
    contentType: 'a/b',
    correlationData: Buffer.from('id'),
    responseTopic: 'r/1',
    userProperties: { x: ['1', '2'] },
  };
  await client.publish('out/v1.2', 'up', { properties: { ...sent, messageExpiryInterval: 60 } });
  const [message] = await consumer.take(1);
  const { contentType, correlationId, headers, deliveryMode, expiration } = message.properties;
  assert.deepEqual(
    [
      message.fields.exchange,
      message.fields.routingKey,
      contentType,
      correlationId,
      headers,
      deliveryMode,
      expiration,
    ],
    ['amq.topic', 'out.v1/2', 'a/b', 'id', { 'x-reply-to-topic': 'r.1', x: '1' }, 2, '60000'],
  );
  channel.reject(message, false);
  const [dead] = await client.take(1);
  assert.deepEqual([...textsOf([dead]), dead.properties.messageExpiryInterval], ['in/dead up', undefined]);

  const more = { count: 3, nested: { a: 1 }, 'x-reply-to-topic': 'r.2' };
  await publish(channel, 'amq.topic', 'in.a+b', ['down'], {
    persistent: true,
    correlationId: 'c',
    headers: more,
  });
  await publish(channel, 'amq.topic', 'in.transient', ['quick'], { persistent: false });
  const [down, quick] = await client.take(2);
  assert.deepEqual(
    [...textsOf([down, quick]), down.qos, quick.qos],
    ['in/a%2Bb down', 'in/transient quick', 1, 0],
  );
  const { responseTopic, correlationData, userProperties } = down.properties;
  assert.deepEqual(
    [responseTopic, String(correlationData), { ...userProperties }],
    ['r/2', 'c', { count: '3', 'x-omitted-properties': '1' }],
  );
});

test('what nobody subscribes to is counted, and is neither held nor a finding', async (t) => {
  const site = await mqttSite(t, { inMemory: true });
  const [client, away] = [await site.mqtt('device'), await site.mqtt('away', DURABLE)];
  await away.subscribe('telemetry/#');
  await away.unsubscribe('telemetry/#');
  assert.equal(await client.publish('telemetry/1', 'x'), 0x10);
  assert.deepEqual([site.vhost.held.logs, site.vhost.totals.intake.mqtt.drop_unroutable], [[], 1]);
  assert.deepEqual(await site.api('GET', '/api/keyway/doctor/%2F'), []);
  assert.match(await site.api('GET', '/metrics'), /protocol="mqtt"[^\n]* 1\n/);
});

test('a full queue refuses a message, and a QoS 2 message that was refused can be sent again', async (t) => {
  const site = await mqttSite(t, { inMemory: true });
  const [client, channel] = [await site.mqtt('device'), await site.channel()];
  await channel.assertQueue('small', { arguments: { 'x-max-length': 1, 'x-overflow': 'reject-publish' } });
  await channel.bindQueue('small', 'amq.topic', '#');
  assert.deepEqual([await client.publish('a', '1'), await client.publish('a', '2')], [0, 0x97]);
  assert.equal(await client.publish('a', '3', { qos: 2, messageId: 9 }), 0x97);
  await channel.purgeQueue('small');
  client.send('publish', { topic: 'a', payload: '3', qos: 2, messageId: 9 });
  assert.equal((await client.next('pubrec')).reasonCode, 0);
  assert.equal(String((await channel.get('small')).content), '3');
});

test('a repeated QoS 2 message has the answer of the first, and no queue keeps a refused one', async (t) => {
  const site = await mqttSite(t);
  const [client, channel] = [await site.mqtt('device', DURABLE), await site.channel()];
  await channel.assertQueue('small', { arguments: { 'x-max-length': 1, 'x-overflow': 'reject-publish' } });
  await channel.assertQueue('large');
  for (const queue of ['small', 'large']) await channel.bindQueue(queue, 'amq.topic', '#');
  const sendTwice = async (messageId) => {
    const packet = client.encode('publish', { topic: 'a', payload: '', qos: 2, messageId });
    client.socket.write(Buffer.concat([packet, packet]));
    return [(await client.next('pubrec')).reasonCode, (await client.next('pubrec')).reasonCode];
  };
  assert.deepEqual([...(await sendTwice(1)), ...(await sendTwice(2))], [0, 0, 0x97, 0x97]);
  await channel.purgeQueue('small');
  assert.deepEqual(await sendTwice(2), [0, 0]);
  assert.equal((await channel.checkQueue('large')).messageCount, 2);
});

test('retained messages that the index has no room for still reach new subscriptions', async (t) => {
  const client = await (await mqttSite(t, { inMemory: true })).mqtt('device');
  const retain = async (...texts) => {
    for (const [topic, payload] of texts.map((text) => text.split(' ')))
      await client.publish(topic, payload, { retain: true });
  };
  const expect = async (...texts) => {
    await client.subscribe('a/+');
    assert.deepEqual(textsOf(await client.take(texts.length)), texts);
    await client.unsubscribe('a/+');
    assert.deepEqual(client.inbox, []);
  };
  const full = t.mock.method(TopicIndex.prototype, 'set', () => false);
  await retain('a/1 old', 'a/2 old', 'a/3 old', 'a/4 old', 'b/1 other', 'a/1 new', 'a/2 ');
  await expect('a/3 old', 'a/4 old', 'a/1 new');
  full.mock.restore();
  await retain('a/3 indexed', 'a/4 indexed', 'a/4 ');
  await expect('a/1 new', 'a/3 indexed');
});

test('malformed input closes only its own connection, with a reason', async (t) => {
  const site = await mqttSite(t, { inMemory: true, maxMessageSize: 1000 });
  const bystander = await site.mqtt('bystander');
  const publishing = (fields) => bystander.encode('publish', { topic: 'a', payload: '', ...fields });
  const cases = [
    [0x81, Buffer.of(0x36, 6, 0, 1, 97, 0, 1, 0)],
    [0x81, Buffer.of(0x30, 4, 0, 1, 0xff, 0)],
    [0x81, Buffer.of(0x30, 0x80, 0x80, 0x80, 0x80, 1)],
    [0x81, Buffer.of(0x80, 7, 0, 1, 0, 0, 1, 97, 0)],
    [0x81, Buffer.of(0x60, 2, 0, 1)],
    [0x82, Buffer.of(0x30, 8, 0, 1, 97, 4, 1, 1, 1, 1)],
    [0x82, publishing({ topic: '', properties: { topicAlias: 2 } })],
    [0x82, bystander.encode('connect', { protocolVersion: 5, clientId: 'again' })],
    [0x82, bystander.encode('disconnect', { properties: { sessionExpiryInterval: 5 } })],
    [0x90, publishing({ topic: 'a/+' })],
    [0x90, publishing({ topic: '/'.repeat(256) })],
    [0x94, publishing({ properties: { topicAlias: 17 } })],
    [0x95, publishing({ payload: Buffer.alloc(1001) })],
    [0x95, Buffer.of(0x30, 0xff, 0xff, 0xff, 0x7f)],
    [0x93, Buffer.concat(range(1025, (index) => publishing({ qos: 2, messageId: index + 1 })))],
  ];
  for (const [reason, bytes] of cases) {
    const client = await site.mqtt('bad');
    client.socket.write(bytes);
    assert.equal(await client.closed(), reason, bytes.toString('hex', 0, 20));
  }
  const stranger = await RawMqtt.dial(t, site.server.mqttUrl);
  stranger.socket.write('GET / HTTP/1.1\r\n\r\n');
  await stranger.closed();
  assert.equal((await site.tryMqtt('x'.repeat(234))).code, 0x85);
  await bystander.ping();
});

test('packets may be split anywhere', async (t) => {
  const site = await mqttSite(t, { inMemory: true });
  const client = await site.mqtt('slow');
  await client.subscribe('a/b');
  const packet = client.encode('publish', {
    topic: 'a/b',
    payload: 'x'.repeat(130),
    qos: 1,
    messageId: 1,
    retain: true,
  });
  for (const cut of [1, 2, 3, 6, packet.length - 1]) {
    client.socket.write(packet.subarray(0, cut));
    await until(() => site.broker.connections.all.values().next().value.transport.input.size === cut);
    client.socket.write(packet.subarray(cut));
    assert.deepEqual(textsOf(await client.take(1)), [`a/b ${'x'.repeat(130)}`]);
  }
});

test('an expired retained message leaves its stream, and the older value does not come back', async (t) => {
  const clock = new ManualClock();
  const site = await mqttSite(t, { clock });
  const client = await site.mqtt('client');
  const retain = (topic, payload, more) => client.publish(topic, payload, { retain: true, ...more });
  const brief = { properties: { messageExpiryInterval: 10 } };
  await retain('jobs/0', 'older');
  await retain('jobs/lasting', 'lasting', { properties: { messageExpiryInterval: 1000 } });
  await Promise.all(range(300, (index) => retain(`jobs/${index}`, 'brief', brief)));
  await client.subscribe('others/#');
  const stream = site.vhost.queues.get('amq.mqtt.retained');
  await clock.pass(11_000);
  await retain('jobs/last', 'last');
  await stream.compact(() => {});
  assert.equal(stream.log.retained.unacked.size(stream.log.end), 2);
  await client.subscribe('jobs/#', { qos: 1 });
  assert.deepEqual(textsOf(await client.take(2)), ['jobs/lasting lasting', 'jobs/last last']);
});
