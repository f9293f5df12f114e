// MQTT 5 at QoS 2, by MQTT.js. A channel is a persistent session, which never ends: the client connects again by
// itself, and sends again what had no answer.
import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import mqttjs from 'mqtt';
import { beatMs, RETRY_MS } from '../beat.js';
import { LOGIN } from '../login.js';

const STAY_BEATS = [5, 20];

export function mqtt({ machine, machines, closed }) {
  return async ({ name, roams }, events) => {
    const client = mqttjs.connect({
      servers: (roams ? machines : [machine]).map(({ host, ports }) => ({ host, port: ports.mqtt })),
      protocol: 'mqtt',
      protocolVersion: 5,
      clientId: `${machine.name}/${name}`,
      username: LOGIN.user,
      password: LOGIN.password,
      clean: false,
      properties: { sessionExpiryInterval: 86_400 },
      // The broker has to keep the subscriptions.
      resubscribe: false,
      reconnectPeriod: RETRY_MS,
      reconnectOnConnackError: true,
    });
    closed.addEventListener('abort', () => client.end(true));
    let cause;
    client.on('error', ({ message }) => cause && (cause = message));
    client.on(
      'disconnect',
      ({ reasonCode, properties }) => (cause = `${reasonCode} ${properties?.reasonString}`),
    );
    client.on(
      'packetreceive',
      ({ cmd, reasonCode }) => cmd === 'connack' && reasonCode === 0 && (cause = 'closed'),
    );
    client.on('close', () => {
      if (cause !== undefined && !roams) events.drop(cause);
      cause = undefined;
    });
    await new Promise((resolve) => client.once('connect', resolve));

    /** By the text of each unanswered message's body, what to call when the message is next written. */
    const onWrite = new Map();
    client.on('packetsend', ({ cmd, payload }) => cmd === 'publish' && onWrite.get(String(payload))?.());
    return {
      send({ routingKey, key, body, onResend }) {
        const text = String(body);
        onWrite.set(text, () => onWrite.set(text, onResend));
        const options = { qos: 2, properties: { userProperties: { key } } };
        return client
          .publishAsync(routingKey.replaceAll('.', '/'), body, options)
          .finally(() => onWrite.delete(text));
      },
      async consume({ filter }, _options, receive) {
        // The client acks by itself. At QoS 2 it is the broker's fault if the application gets a message twice.
        client.on('message', (_topic, body, { qos }) =>
          receive({ body, redelivered: qos === 2 ? false : undefined }),
        );
        await client.subscribeAsync(filter, { qos: 2 });
        if (roams) void roam(client, closed);
      },
    };
  };
}

/** Breaks the connection again and again. Each next connection is to the next node. */
async function roam(client, closed) {
  for (; !closed.aborted; await sleep(beatMs * randomInt(...STAY_BEATS)))
    if (client.connected) client.stream.destroy();
}
