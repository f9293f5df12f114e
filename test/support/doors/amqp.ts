import { connect, openChannel, openTransactional } from '../amqp.ts';
import { DEFAULT_EXCHANGE, Door } from './door.ts';

export class AmqpDoor extends Door {
  static verdicts = ['ack', 'fail', 'return', 'reject'];
  isClosed = false;
  #inbox = [];

  static async open(t, { amqpUrl }) {
    const connection = await connect(t, `${amqpUrl}?heartbeat=0`);
    const door = Object.assign(new AmqpDoor(), { connection, channel: await openChannel(connection) });
    connection.on('close', () => (door.isClosed = true));
    return door;
  }

  send({ exchange = DEFAULT_EXCHANGE }, messages) {
    const publish = ({ body, key, ...properties }, onConfirm) =>
      this.channel.publish(exchange, key, Buffer.from(body), { persistent: true, ...properties }, onConfirm);
    if (this.channel.commit) return messages.forEach((message) => publish(message));
    const confirm = (message) =>
      new Promise((resolve, reject) =>
        publish(message, (error) =>
          !error || error.message === 'message nacked' ? resolve(!error) : reject(error),
        ),
      );
    return Promise.all(messages.map(confirm));
  }

  async consume(queue, count, all = {}) {
    await this.channel.prefetch(count);
    this.consumer = await this.channel.consume(queue, (each) => this.#inbox.push(each), { arguments: all });
  }

  arrivals() {
    const { channel } = this;
    return this.#inbox.splice(0).map((delivery) => ({
      ...delivery.properties,
      body: delivery.content,
      key: delivery.fields.routingKey,
      answer(verdict) {
        if (verdict === 'ack') channel.ack(delivery);
        else if (verdict === 'return') channel.nack(delivery, false, true);
        else channel.reject(delivery, verdict === 'fail');
      },
    }));
  }

  pause() {
    return this.channel.cancel(this.consumer.consumerTag);
  }

  sync() {
    return this.channel.checkExchange(DEFAULT_EXCHANGE);
  }

  async begin() {
    if (!this.channel.commit) this.channel = await openTransactional(this.connection);
  }

  commit() {
    return this.channel.commit().then(
      () => true,
      (error) => (error.code === 406 ? false : Promise.reject(error)),
    );
  }

  abort() {
    return this.channel.rollback();
  }

  close() {
    return this.connection.close();
  }
}
