// An MQTT client that sends only what it is told to, on the codec of MQTT.js.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { generate, parser } from 'mqtt-packet';
import { until } from './amqp.ts';
import { passwordOf } from './site.ts';

export const DURABLE = { clean: false, properties: { sessionExpiryInterval: 3600 } };
/** For a broker whose clock runs fast. */
export const LASTING = { clean: false, properties: { sessionExpiryInterval: 86_400 } };

export const textsOf = (packets) => packets.map(({ topic, payload }) => `${topic} ${payload}`);

export class RawMqtt {
  inbox = [];
  isClosed = false;
  #lastId = 0;

  static async dial(t, url, { version = 5, tls } = {}) {
    const { hostname: host, port } = new URL(url);
    const socket = (tls ? connectTls({ host, port, ...tls }) : connect(port, host)).setNoDelay();
    const client = Object.assign(new RawMqtt(), { socket, version });
    const reader = parser({ protocolVersion: version }).on('packet', (packet) => client.inbox.push(packet));
    socket.on('data', (bytes) => reader.parse(bytes)).on('close', () => (client.isClosed = true));
    t.after(() => socket.destroy());
    await once(socket, tls ? 'secureConnect' : 'connect');
    socket.on('error', () => {});
    return client;
  }

  /** `user` logs in with the password that a `Site` gives. The client has its `connack`, which may be a refusal. */
  static async try(t, url, clientId, { version = 5, tls, user, ...fields } = {}) {
    const client = await RawMqtt.dial(t, url, { version, tls });
    const login = user && { username: user, password: passwordOf(user) };
    const protocolId = version === 3 ? 'MQIsdp' : 'MQTT';
    client.send('connect', { protocolId, protocolVersion: version, clientId, ...login, ...fields });
    client.connack = await client.next('connack');
    client.code = client.connack.reasonCode ?? client.connack.returnCode;
    return client;
  }

  static async open(...parameters) {
    const client = await RawMqtt.try(...parameters);
    assert.equal(client.code, 0, client.connack.properties?.reasonString);
    return client;
  }

  encode(cmd, fields) {
    return generate({ cmd, ...fields }, { protocolVersion: this.version });
  }

  send(cmd, fields) {
    this.socket.write(this.encode(cmd, fields));
  }

  async next(cmd) {
    const find = () => this.inbox.findIndex((packet) => packet.cmd === cmd);
    await until(() => find() >= 0 || this.isClosed, 30_000);
    assert.ok(find() >= 0, `closed before ${cmd}: ${JSON.stringify(this.inbox)}`);
    return this.inbox.splice(find(), 1)[0];
  }

  /** Resolves with the reason code of each filter. */
  async subscribe(filters, { properties, ...options } = {}) {
    const subscriptions = [filters].flat().map((topic) => ({ topic, qos: 1, ...options }));
    this.send('subscribe', { messageId: this.nextId(), subscriptions, properties });
    return (await this.next('suback')).granted;
  }

  async unsubscribe(...unsubscriptions) {
    this.send('unsubscribe', { messageId: this.nextId(), unsubscriptions });
    return (await this.next('unsuback')).granted;
  }

  /** Goes through the whole exchange, and resolves with the reason code. */
  async publish(topic, payload, { qos = 1, ...fields } = {}) {
    const messageId = this.nextId();
    this.send('publish', { topic, payload, qos, messageId, ...fields });
    if (qos === 0) return this.ping();
    const { reasonCode = 0 } = await this.next(qos === 1 ? 'puback' : 'pubrec');
    if (qos === 2 && reasonCode < 0x80) {
      this.send('pubrel', { messageId });
      await this.next('pubcomp');
    }
    return reasonCode;
  }

  /** The next deliveries, which are left unacknowledged. */
  async peek(count) {
    const packets = [];
    while (packets.length < count) packets.push(await this.next('publish'));
    return packets;
  }

  /** The next deliveries, which are acknowledged. */
  async take(count) {
    const packets = [];
    while (packets.length < count) {
      const { qos, messageId } = packets[packets.push(await this.next('publish')) - 1];
      if (qos > 0) this.send(qos === 1 ? 'puback' : 'pubrec', { messageId });
      if (qos === 2) this.send('pubcomp', { messageId: (await this.next('pubrel')).messageId });
    }
    return packets;
  }

  async ping() {
    this.send('pingreq');
    await this.next('pingresp');
  }

  /** Resolves with the reason code of the broker's DISCONNECT, if it sent one. */
  async closed() {
    await until(() => this.isClosed);
    return this.inbox.find(({ cmd }) => cmd === 'disconnect')?.reasonCode;
  }

  async disconnect(fields) {
    this.send('disconnect', fields);
    await this.closed();
  }

  /** Goes without a DISCONNECT, and waits until the broker has noticed. */
  async drop() {
    this.socket.end();
    await this.closed();
  }

  nextId() {
    return (this.#lastId = (this.#lastId % 0xffff) + 1);
  }
}
