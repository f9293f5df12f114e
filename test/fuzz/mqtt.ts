import assert from 'node:assert/strict';
import { generate, parser } from 'mqtt-packet';
import { toAmqp } from '../../src/protocols/amqp091/format/convert.ts';
import { MqttError, PacketReader } from '../../src/protocols/mqtt/codec/packets.ts';
import { readConnect, readVersion } from '../../src/protocols/mqtt/codec/requests.ts';
import { Envelope, PublishWriter } from '../../src/protocols/mqtt/door/publish-writer.ts';
import { toMqtt } from '../../src/protocols/mqtt/format/convert.ts';
import { MqttMessage } from '../../src/protocols/mqtt/format/mqtt-message.ts';
import { willOf } from '../../src/protocols/mqtt/sessions/wills.ts';
import { MalformedError } from '../../src/support/errors.ts';
import { consume, until } from '../support/amqp.ts';
import { DURABLE, RawMqtt } from '../support/raw-mqtt.ts';
import { Site } from '../support/site.ts';
import { addBystanders, checkRestarts } from './bystander.ts';
import { mutate, mutateOneIn, noise, oddText, parseAndUse, some } from './mutate.ts';

const text = (random) =>
  random.oneIn(12) ? oddText(random).slice(0, 300) : random.pick(['a', 'b.c', '*', '$x', 'é']);
const topic = (random) => ['t', ...some(random, 2, () => text(random))].join('/');
const filter = (random) =>
  random.pick(['', '', '$share/g/']) + random.pick(['#', 't/#', '+/+', topic(random)]);
const someOf = (random, fields) => Object.fromEntries(Object.entries(fields).filter(() => random.oneIn(3)));

const messageProperties = (random) =>
  someOf(random, {
    payloadFormatIndicator: true,
    messageExpiryInterval: random.pick([0, 60, 0xffff_ffff]),
    contentType: text(random),
    responseTopic: topic(random),
    correlationData: noise(random),
    userProperties: { [text(random)]: [text(random), text(random)] },
  });

const connectFields = (random) => ({
  clean: random.oneIn(2),
  will: {
    topic: topic(random),
    payload: noise(random),
    qos: random.below(3),
    retain: random.oneIn(2),
    properties: messageProperties(random),
  },
  properties: someOf(random, {
    ...DURABLE.properties,
    receiveMaximum: 2,
    maximumPacketSize: 100,
    topicAliasMaximum: 2,
  }),
});

/** A will is a whole message, so whatever is taken must leave by either protocol, and come back from AMQP. */
export function connects(random) {
  const packet = generate({
    cmd: 'connect',
    protocolVersion: random.pick([4, 5]),
    clientId: 'c',
    ...connectFields(random),
  });
  const reader = new PacketReader(mutateOneIn(random, 2, packet.subarray(packet.indexOf('MQTT') - 2)));
  const parse = () => {
    try {
      const { will } = readConnect(reader, readVersion(reader));
      return will && willOf(will);
    } catch (error) {
      throw error instanceof MqttError ? new MalformedError(error.message) : error;
    }
  };
  return parseAndUse(parse, (will) => {
    if (will === undefined) return;
    const message = MqttMessage.fromStored(Buffer.from(will.message, 'base64'));
    const converted = toAmqp(message);
    converted.properties.check();
    for (const each of [message, toMqtt(converted)]) assert.deepEqual(sent(each).payload, message.body);
  });
}

/** The message as another codec reads it. */
function sent(message) {
  const out = Buffer.alloc(8192);
  const sink = { position: 0, reserve: () => out };
  new PublishWriter({ version: 5, maximumPacketSize: out.length }).write(sink, message, new Envelope(), 0);
  let read;
  parser({ protocolVersion: 5 })
    .on('packet', (packet) => (read = packet))
    .parse(out.subarray(0, sink.position));
  return read;
}

function step(random, client) {
  const messageId = 1 + random.below(4);
  const publish = () => {
    const properties = { ...messageProperties(random), ...someOf(random, { topicAlias: messageId }) };
    const fields = {
      topic: topic(random),
      payload: noise(random),
      qos: random.below(3),
      retain: random.oneIn(3),
    };
    return client.encode('publish', { ...fields, messageId, properties });
  };
  const subscribe = () => {
    const subscriptions = [
      { topic: filter(random), qos: random.below(3), rap: random.oneIn(2), rh: random.below(3) },
    ];
    return client.encode('subscribe', {
      messageId,
      subscriptions,
      properties: someOf(random, { subscriptionIdentifier: 9 }),
    });
  };
  const unsubscribe = () => client.encode('unsubscribe', { messageId, unsubscriptions: [filter(random)] });
  const acknowledge = () =>
    client.encode(random.pick(['puback', 'pubrec', 'pubrel', 'pubcomp']), { messageId });
  return random.pick([publish, publish, publish, subscribe, subscribe, unsubscribe, acknowledge])();
}

/** Two sessions are resumed and taken over, while an AMQP consumer reads all that their connections manage to publish. */
export async function conversations(random, t) {
  const site = await Site.open(t, { mqttPort: 0 });
  const checkBystanders = await addBystanders(site);
  const channel = await site.channel();
  await channel.assertQueue('all');
  await channel.bindQueue('all', 'amq.topic', '#');
  await consume(channel, 'all', { noAck: true });
  const answers = new Set();
  for (let connections = 0; connections < 5; connections++) {
    const options = { version: random.pick([4, 5, 5]), ...connectFields(random) };
    const client = await RawMqtt.try(t, site.server.mqttUrl, random.pick(['a', 'b']), options);
    for (let steps = 0; steps < 12 && !client.isClosed; steps++) {
      client.socket.write(step(random, client));
      await client.ping().catch(() => assert.ok(client.isClosed));
    }
    if (random.oneIn(4)) continue;
    client.socket.end(mutate(random, step(random, client)));
    await client.closed();
    for (const { cmd } of client.inbox) answers.add(cmd);
    await checkBystanders();
  }
  await until(() => site.vhost.queues.get('all').account.total === 0);
  await checkRestarts(site);
  return [...answers];
}
