// A message goes in by each protocol and out by each. What arrives must be what the docs of the two protocols say.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import rhea from 'rhea';
import { GUESTS, PROTOCOLS } from '../../src/server/protocols.ts';
import { ByteWriter } from '../../src/support/bytes/byte-writer.ts';
import { consume, publish } from '../support/amqp.ts';
import { Client, data, described, queueAt } from '../support/amqp10.ts';
import { RawMqtt } from '../support/raw-mqtt.ts';
import { entryOf, RawPulsar } from '../support/raw-pulsar.ts';
import { RawStomp } from '../support/raw-stomp.ts';
import { RawStream } from '../support/raw-stream.ts';
import { Site } from '../support/site.ts';

const site = await Site.open({ after }, { inMemory: true, streamPort: 0, mqttPort: 0, stompPort: 0 });
const { amqpUrl, pulsarUrl, streamUrl, mqttUrl, stompUrl } = site.server;

const BODY = Buffer.from([0, 1, 10, 13, 200, 255]);
const NOTE = 'é b';
const PROPERTIES = { contentType: 'image/png', correlationId: 'c-1', messageId: 'm-1' };
const ALL = Object.keys(PROPERTIES);

const AMQP10_MESSAGE = {
  durable: true,
  body: data(BODY),
  application_properties: { note: NOTE },
  content_type: PROPERTIES.contentType,
  correlation_id: PROPERTIES.correlationId,
  message_id: PROPERTIES.messageId,
};

const fromAmqp10 = (message) => ({
  body: message.body.content,
  key: message.message_annotations?.['x-routing-key'],
  note: message.application_properties?.note,
  contentType: message.content_type,
  correlationId: message.correlation_id,
  messageId: message.message_id,
});

/** `send` puts the message into the stream, by `amq.topic` if the protocol `routes`. `receive` reads it from there. */
const DOORS = {
  amqp: {
    routes: true,
    properties: ALL,
    send: async (t, stream, key) =>
      publish(await site.channel(), 'amq.topic', key, [BODY], { ...PROPERTIES, headers: { note: NOTE } }),
    async receive(t, stream) {
      const { content, fields, properties } = (await readByAmqp(stream)).message;
      const { contentType, correlationId, messageId, headers } = properties;
      return {
        body: content,
        key: fields.routingKey,
        note: headers.note,
        contentType,
        correlationId,
        messageId,
      };
    },
  },
  amqp10: {
    routes: true,
    properties: ALL,
    send: async (t, stream, key) =>
      (await Client.open(t, amqpUrl)).fill(`/exchanges/amq.topic/${key}`, [AMQP10_MESSAGE]),
    async receive(t, stream) {
      const filter = { 'rabbitmq:stream-offset-spec': described('rabbitmq:stream-offset-spec', 'first') };
      const receiver = await (await Client.open(t, amqpUrl)).receiver({ address: queueAt(stream), filter });
      return fromAmqp10((await receiver.take(1))[0].message);
    },
  },
  stream: {
    properties: ALL,
    keyIsStream: true,
    async send(t, stream) {
      const client = await RawStream.open(t, streamUrl);
      await client.declare(0, stream);
      await client.publish(0, [[1, new ByteWriter().longBytes(rhea.message.encode(AMQP10_MESSAGE)).view()]]);
    },
    async receive(t, stream, sender) {
      const client = await RawStream.open(t, streamUrl);
      await client.subscribe(0, stream);
      const received = fromAmqp10(rhea.message.decode((await client.takeChunk()).messages[0].bytes));
      // A stream client's message comes back as the same bytes, which have no key.
      return sender === this ? { ...received, key: stream } : received;
    },
  },
  pulsar: {
    properties: ALL,
    sends: [],
    async send(t, stream, key) {
      const producer = await (await RawPulsar.open(t, pulsarUrl)).producer(stream);
      await producer.send(entryOf(BODY, { key, properties: [{ key: 'note', value: NOTE }] }));
    },
    async receive(t, stream) {
      const [{ entry, metadata }] = await (
        await (await RawPulsar.open(t, pulsarUrl)).consumer(stream)
      ).take(1);
      const named = (ending) => metadata.properties.find(({ key }) => key.endsWith(ending))?.value;
      return {
        body: entry.subarray(-BODY.length),
        key: metadata.key,
        note: named('note'),
        contentType: named('.content_type'),
        correlationId: named('.correlation_id'),
        messageId: named('.message_id'),
      };
    },
  },
  stomp: {
    routes: true,
    properties: ALL,
    send: async (t, stream, key) =>
      (await RawStomp.open(t, stompUrl)).send(`/topic/${key}`, BODY, {
        note: NOTE,
        'content-type': PROPERTIES.contentType,
        'correlation-id': PROPERTIES.correlationId,
        'amqp-message-id': PROPERTIES.messageId,
      }),
    async receive(t, stream) {
      const client = await RawStomp.open(t, stompUrl);
      await client.subscribe(`/queue/${stream}`, {
        ack: 'client',
        'prefetch-count': 1,
        'x-stream-offset': 'first',
      });
      const [{ headers, body }] = await client.take(1);
      return {
        body,
        key: headers['x-routing-key'] ?? headers.destination.split('/')[2],
        note: headers.note,
        contentType: headers['content-type'],
        correlationId: headers['correlation-id'],
        messageId: headers['amqp-message-id'],
      };
    },
  },
  mqtt: {
    routes: true,
    properties: ['contentType', 'correlationId'],
    send: async (t, stream, key) =>
      (await RawMqtt.open(t, mqttUrl, '')).publish(key.replace('.', '/'), BODY, {
        properties: {
          userProperties: { note: NOTE },
          contentType: PROPERTIES.contentType,
          correlationData: Buffer.from(PROPERTIES.correlationId),
        },
      }),
    /** MQTT reads only `amq.topic`, which the messages of the protocols that do not route reach as dead letters. */
    async receive(t, stream, sender, subscriber) {
      if (!sender.routes) {
        const { channel, message } = await readByAmqp(stream, {
          'x-subscription': 'to-mqtt',
          'x-dead-letter-exchange': 'amq.topic',
        });
        channel.reject(message, false);
      }
      const [{ topic, payload, properties }] = await subscriber.take(1);
      return {
        body: payload,
        key: topic.replace('/', '.'),
        note: properties.userProperties.note,
        contentType: properties.contentType,
        correlationId: properties.correlationData?.toString(),
        messageId: undefined,
      };
    },
  },
};

async function readByAmqp(stream, more) {
  const channel = await site.channel();
  await channel.prefetch(1);
  const consumer = await consume(channel, stream, { arguments: { 'x-stream-offset': 'first', ...more } });
  return { channel, message: (await consumer.take(1))[0] };
}

test('every protocol takes part', () => {
  assert.deepEqual(Object.keys(DOORS).sort(), [...PROTOCOLS, ...GUESTS].map(({ name }) => name).sort());
});

for (const [from, sender] of Object.entries(DOORS)) {
  test(`in by ${from}`, async (t) => {
    const stream = `from-${from}`;
    const key = sender.keyIsStream ? stream : `${from}.paid`;
    const channel = await site.channel();
    await channel.assertQueue(stream, { arguments: { 'x-queue-type': 'stream' } });
    if (sender.routes) await channel.bindQueue(stream, 'amq.topic', key);
    const subscriber = await RawMqtt.open(t, mqttUrl, '');
    await subscriber.subscribe(key.replace('.', '/'));
    await sender.send(t, stream, key);
    for (const [to, receiver] of Object.entries(DOORS)) {
      const crosses = (name) =>
        (sender.sends ?? sender.properties).includes(name) && receiver.properties.includes(name);
      const properties = Object.fromEntries(
        ALL.map((name) => [name, crosses(name) ? PROPERTIES[name] : undefined]),
      );
      await t.test(`out by ${to}`, async () =>
        assert.deepEqual(await receiver.receive(t, stream, sender, subscriber), {
          body: BODY,
          key,
          note: NOTE,
          ...properties,
        }),
      );
    }
  });
}
