import { LASTING, RawMqtt } from '../raw-mqtt.ts';
import { Door, extract, withoutUndefined } from './door.ts';

const CLIENT_ID = 'reader';
const FIRST_ERROR = 0x80;

/** The queue of the one session that the doors consume. */
export const SESSION_QUEUE = `mqtt-subscription-${CLIENT_ID}qos1`;

export class MqttDoor extends Door {
  static verdicts = ['ack', 'reject'];

  /** The first use connects, since a consumer's session and prefetch are part of CONNECT. */
  static open(t, { mqttUrl }) {
    return Object.assign(new MqttDoor(), { dial: (...rest) => RawMqtt.open(t, mqttUrl, ...rest) });
  }

  get isClosed() {
    return this.client?.isClosed === true;
  }

  async send(_target, messages) {
    const client = (this.client ??= await this.dial(''));
    for (const { key, body, headers, expiration, contentType, correlationId } of messages) {
      const properties = withoutUndefined({
        userProperties: headers,
        messageExpiryInterval: expiration && expiration / 1000,
        contentType,
        correlationData: correlationId && Buffer.from(correlationId),
      });
      const topic = key.replaceAll('.', '/');
      client.send('publish', { topic, payload: body, qos: 1, messageId: client.nextId(), properties });
    }
    const outcomes = [];
    while (outcomes.length < messages.length)
      outcomes.push(((await client.next('puback')).reasonCode ?? 0) < FIRST_ERROR);
    return outcomes;
  }

  async consume(_queue, receiveMaximum) {
    this.client = await this.dial(CLIENT_ID, {
      ...LASTING,
      properties: { ...LASTING.properties, receiveMaximum },
    });
  }

  /** Makes the session, whose queue then gets the messages with this key, connected or not. */
  async subscribe(key) {
    await this.consume(SESSION_QUEUE, 1);
    await this.client.subscribe(key.replaceAll('.', '/'));
    await this.close();
  }

  arrivals() {
    const { client } = this;
    return extract(client.inbox, ({ cmd }) => cmd === 'publish').map(
      ({ messageId, properties = {}, ...packet }) => ({
        body: packet.payload,
        key: packet.topic.replaceAll('/', '.'),
        headers: properties.userProperties,
        contentType: properties.contentType,
        correlationId: properties.correlationData?.toString(),
        answer: (verdict) =>
          client.send('puback', { messageId, reasonCode: verdict === 'ack' ? 0 : FIRST_ERROR }),
      }),
    );
  }

  sync() {
    return this.client?.ping();
  }

  close() {
    return this.client?.disconnect();
  }
}
