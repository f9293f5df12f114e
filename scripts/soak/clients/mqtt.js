// MQTT 3.1.1 and 5, over TCP and WebSocket, through MQTT.js.
import mqtt from 'mqtt';
import { ALL_READERS, newKey, STEADY_COUNT, STEADY_REST_MS } from '../topology.js';

/** A session before version 5 would last a day, so those are clean. */
const SESSIONS = [
  { protocolVersion: 4 },
  { protocolVersion: 5 },
  { protocolVersion: 5, clean: false, properties: { sessionExpiryInterval: 5 } },
];

/** MQTT.js hands a message of QoS 2 on only at its PUBREL, so the reader's half of the session must outlive a connection. */
const READERS_STORE = new mqtt.Store({ clean: false });

async function connect(scope, reader, { overWebSocket, ...options }) {
  const url = overWebSocket ? `ws://${scope.urls.http.host}/ws` : scope.urls.mqtt.href;
  const client = mqtt.connect(url, {
    clientId: scope.name,
    protocolVersion: 5,
    reconnectPeriod: 0,
    ...options,
  });
  client.on('message', (_, payload) => scope.ledger.receive(reader, payload));
  client.on('error', scope.fail);
  client.on('close', () => client.disconnecting || scope.fail(new Error('the connection closed')));
  scope.defer(() => client.end(true));
  await new Promise((resolve) => client.once('connect', resolve));
  return client;
}

const sendAll = (client, topic, bodies) =>
  Promise.all(bodies.map((body, index) => client.publishAsync(topic, body, { qos: 1 + (index % 2) })));

export async function read(scope) {
  const session = { clientId: 'reader', clean: false, properties: { sessionExpiryInterval: 3600 } };
  await (
    await connect(scope, 'mqtt', { ...session, incomingStore: READERS_STORE })
  ).subscribeAsync('steady/#', { qos: 2 });
}

/** Subscriptions and retained messages come and go on a connection that stays. */
export async function publish(scope) {
  const client = await connect(scope, undefined, { overWebSocket: true });
  await scope.repeat(STEADY_REST_MS, async (count) => {
    await scope.ledger.send(ALL_READERS, STEADY_COUNT, (bodies) => sendAll(client, newKey('/'), bodies));
    if (count % 4 !== 0) return;
    const topic = `retained/${scope.name}/${count}`;
    await client.publishAsync(topic, 'state', { qos: 1, retain: true });
    await client.subscribeAsync(topic, { qos: 1 });
    await client.unsubscribeAsync(topic);
    // A retained message is deleted, or expires.
    const expiry = { properties: { messageExpiryInterval: 5 } };
    if (count % 8 === 0) await client.publishAsync(topic, '', { qos: 1, retain: true });
    else await client.publishAsync(topic, 'state', { qos: 1, retain: true, ...expiry });
  });
}

/** Has a will, which is published if the client vanishes. */
export async function visit(scope) {
  const { name, ledger, round } = scope;
  const will = { topic: `wills/${name}`, payload: 'gone', qos: 1 };
  const client = await connect(scope, name, {
    ...scope.pick(SESSIONS),
    will,
    overWebSocket: round % 2 === 0,
  });
  await client.subscribeAsync(round % 5 === 0 ? `$share/${name}/${name}/+` : `${name}/#`, { qos: 2 });
  await ledger.roundTrip(name, 3, (bodies) => sendAll(client, `${name}/${round}`, bodies));
  if (!scope.vanishes) await client.endAsync();
}
