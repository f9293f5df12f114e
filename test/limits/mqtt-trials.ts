import assert from 'node:assert/strict';
import { range, until } from '../support/amqp.ts';
import { RawMqtt } from '../support/raw-mqtt.ts';
import { atEdge } from './capped-broker.ts';

const open = (broker, options) => RawMqtt.open(broker.t, broker.urls.mqtt, '', options);

/** Throws the reason code, in hexadecimal, if it is a failure. */
function check(reason = 0) {
  if (reason >= 0x80) throw new Error(`0x${reason.toString(16).toUpperCase()}`);
}

/** Sends the packets, and throws the reason of a DISCONNECT that follows. */
async function send(broker, cmd, ...packets) {
  const client = await open(broker);
  client.socket.write(Buffer.concat(packets.map((fields) => client.encode(cmd, fields))));
  await client.ping().catch(async () => check(await client.closed()));
}

const publish = (broker, ...packets) =>
  send(broker, 'publish', ...packets.map((fields) => ({ topic: 't', payload: '', ...fields })));

const subscribe = async (broker, filters) => check((await (await open(broker)).subscribe(filters)).at(-1));

export const MQTT_TRIALS = {
  'A client id': (broker, limit) =>
    atEdge(limit, async (size) =>
      check((await RawMqtt.try(broker.t, broker.urls.mqtt, 'c'.repeat(size))).code),
    ),

  "A message's payload": (broker, limit) =>
    atEdge(limit, (size) => publish(broker, { payload: Buffer.alloc(size) })),

  'The properties of a packet': (broker, limit) =>
    atEdge(limit, (size) => publish(broker, { properties: { contentType: 'x'.repeat(size - 3) } })),

  'Any packet but a PUBLISH': (broker, limit) =>
    atEdge(limit, (size) => {
      const unsubscriptions = range(8, (index) => 'x'.repeat(index < 7 ? 32_766 : size - 7 * 32_768 - 5));
      return send(broker, 'unsubscribe', { messageId: 1, unsubscriptions });
    }),

  'Levels of a topic or filter': async (broker, limit) => [
    await atEdge(limit, (levels) => publish(broker, { topic: '/'.repeat(levels - 1) })),
    await atEdge(limit, (levels) => subscribe(broker, '/'.repeat(levels - 1))),
  ],

  'A topic filter': (broker, limit) => atEdge(limit, (size) => subscribe(broker, 'f'.repeat(size))),

  'Subscriptions of a session': async (broker, limit, sharedLimit) => [
    await atEdge(limit, (count) =>
      subscribe(
        broker,
        range(count, (index) => `f/${index}`),
      ),
    ),
    await atEdge(sharedLimit, (count) =>
      subscribe(
        broker,
        range(count, (index) => `$share/g/${index}`),
      ),
    ),
  ],

  'Topic aliases': (broker, limit) =>
    atEdge(limit, (topicAlias) => publish(broker, { properties: { topicAlias } })),

  'Messages of QoS 2 that a client of version 5 has not released': (broker, limit) =>
    atEdge(limit, (count) => publish(broker, ...range(count, (index) => ({ qos: 2, messageId: index + 1 })))),

  async 'Deliveries that a client has not acknowledged'(broker, limit) {
    const client = await open(broker);
    await client.subscribe('t');
    await publish(broker, ...range(limit + 1, (index) => ({ qos: 1, messageId: index + 1 })));
    await until(() => client.inbox.length >= limit);
    await client.ping();
    assert.equal(client.inbox.length, limit);
  },
};
