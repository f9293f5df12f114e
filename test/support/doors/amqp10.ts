import { setImmediate as nextTurn } from 'node:timers/promises';
import { Client, data, described, queueAt } from '../amqp10.ts';
import { DEFAULT_EXCHANGE, Door } from './door.ts';

const OFFSET_FILTER = 'rabbitmq:stream-offset-spec';
const EMPTY_FRAME = Buffer.of(0, 0, 0, 8, 2, 0, 0, 0);
const HEARTBEAT_MS = 250;

const ANSWERS = {
  ack: (delivery) => delivery.accept(),
  fail: (delivery) => delivery.modified({ delivery_failed: true }),
  return: (delivery) => delivery.release(),
  reject: (delivery) => delivery.reject(),
};

export const toAmqp10 = (message) => ({
  durable: true,
  body: data(message.body),
  application_properties: message.headers,
  ttl: message.expiration,
  priority: message.priority,
  content_type: message.contentType,
  correlation_id: message.correlationId,
  message_id: message.messageId,
});

export const fromAmqp10 = (message) => ({
  body: message.body.content,
  key: message.message_annotations?.['x-routing-key'],
  headers: message.application_properties,
  contentType: message.content_type,
  correlationId: message.correlation_id,
  messageId: message.message_id,
});

export class Amqp10Door extends Door {
  static verdicts = Object.keys(ANSWERS);
  isClosed = false;
  /** What rejects each call that is waiting for the broker. */
  #failures = new Set();
  #heartbeats;

  static async open(t, { amqpUrl }) {
    const door = Object.assign(new Amqp10Door(), { client: await Client.open(t, amqpUrl) });
    for (const event of ['disconnected', 'connection_close'])
      door.client.connection.on(event, () => door.#end());
    // rhea's heartbeats go by real time, and a test's broker may have a clock that runs fast.
    door.#heartbeats = setInterval(
      () => door.client.connection.socket.write(EMPTY_FRAME),
      HEARTBEAT_MS,
    ).unref();
    return door;
  }

  async send({ exchange = DEFAULT_EXCHANGE }, messages) {
    this.sender ??= await this.#unlessClosed(this.client.sender({}));
    const publish = (message) => {
      const delivery = this.sender.send({
        ...toAmqp10(message),
        to: `/exchanges/${exchange}/${message.key}`,
      });
      return new Promise((resolve) => (delivery.resolve = resolve));
    };
    const outcomes = await this.#unlessClosed(Promise.all(messages.map(publish)));
    return outcomes.map((outcome) => outcome === 'accepted');
  }

  async consume(queue, credit, { 'x-stream-offset': offset, ...properties } = {}) {
    const filter = offset && { [OFFSET_FILTER]: described(OFFSET_FILTER, offset) };
    const attaching = this.client.receiver({ address: queueAt(queue), filter }, { credit, properties });
    this.receiver = await this.#unlessClosed(attaching);
    await this.sync();
  }

  arrivals() {
    return this.receiver.inbox.splice(0).map(({ message, delivery }) => ({
      ...fromAmqp10(message),
      async answer(verdict) {
        if (verdict === 'ack') return ANSWERS.ack(delivery);
        // rhea gives neighbouring deliveries one outcome if they are settled in one turn.
        await nextTurn();
        ANSWERS[verdict](delivery);
        await nextTurn();
      },
    }));
  }

  async pause() {
    const { receiver } = this;
    if (receiver.credit === 0) return;
    receiver.drain_credit();
    await this.#unlessClosed(new Promise((resolve) => receiver.once('receiver_drained', resolve)));
  }

  async sync() {
    await nextTurn();
    const session = this.client.session();
    session.once('session_open', () => session.close());
    await this.#unlessClosed(new Promise((resolve) => session.once('session_close', resolve)));
  }

  close() {
    const { connection } = this.client;
    clearInterval(this.#heartbeats);
    connection.close();
    return new Promise((resolve) => connection.once('connection_close', resolve));
  }

  #end() {
    this.isClosed = true;
    clearInterval(this.#heartbeats);
    for (const fail of this.#failures) fail(new Error('the connection has closed'));
  }

  /** rhea leaves its callers waiting when a connection ends. */
  #unlessClosed(promise) {
    return new Promise((resolve, reject) => {
      this.#failures.add(reject);
      void promise.then(resolve, reject).finally(() => this.#failures.delete(reject));
      if (this.isClosed) this.#end();
    });
  }
}
