import { RawStomp } from '../raw-stomp.ts';
import { DEFAULT_EXCHANGE, Door, extract } from './door.ts';

/** What a full queue answers to a SEND, and to a COMMIT. */
const REFUSALS = ['Message refused', 'precondition_failed'];

const refusal = (error) => (REFUSALS.includes(error.headers?.message) ? false : Promise.reject(error));

export class StompDoor extends Door {
  static verdicts = ['ack', 'fail', 'reject'];

  static async open(t, { stompUrl }) {
    return Object.assign(new StompDoor(), { client: await RawStomp.open(t, stompUrl) });
  }

  get isClosed() {
    return this.client.isClosed;
  }

  /** A refusal ends the connection, so the later messages are not sent. */
  async send({ exchange = DEFAULT_EXCHANGE }, messages) {
    const { client, transaction } = this;
    const outcomes = [];
    for (const message of messages) {
      const headers = {
        ...message.headers,
        destination: `/exchange/${exchange}/${message.key}`,
        persistent: true,
        transaction,
        expiration: message.expiration,
        priority: message.priority,
        'content-type': message.contentType,
        'correlation-id': message.correlationId,
        'amqp-message-id': message.messageId,
      };
      const frame = ['SEND', headers, Buffer.from(message.body)];
      if (transaction) client.write(...frame);
      else outcomes.push(!outcomes.includes(false) && (await this.#isTaken(...frame)));
    }
    return outcomes;
  }

  consume(queue, count, all) {
    const headers = { ack: 'client-individual', 'prefetch-count': count, ...all };
    return this.client.subscribe(`/amq/queue/${queue}`, headers);
  }

  arrivals() {
    return extract(this.client.inbox, ({ command }) => command === 'MESSAGE').map(({ headers, body }) => ({
      body,
      key: headers['x-routing-key'] ?? headers.destination.split('/').at(-1),
      headers,
      contentType: headers['content-type'],
      correlationId: headers['correlation-id'],
      messageId: headers['amqp-message-id'],
      answer: (verdict) =>
        this.client.write(verdict === 'ack' ? 'ACK' : 'NACK', {
          id: headers.ack,
          transaction: this.transaction,
          requeue: verdict === 'reject' ? 'false' : undefined,
        }),
    }));
  }

  pause() {
    return this.client.request('UNSUBSCRIBE', { id: 's' });
  }

  /** STOMP has no frame that does nothing. */
  sync() {
    this.client.write('BEGIN', { transaction: 'sync' });
    return this.client.request('ABORT', { transaction: 'sync' });
  }

  begin() {
    this.transaction = 'work';
    this.client.write('BEGIN', { transaction: this.transaction });
  }

  commit() {
    return this.#isTaken('COMMIT', { transaction: this.transaction });
  }

  abort() {
    return this.client.request('ABORT', { transaction: this.transaction });
  }

  async close() {
    if (!this.isClosed) await this.client.request('DISCONNECT');
    await this.client.closed();
  }

  async #isTaken(...frame) {
    const isTaken = await this.client.request(...frame).then(() => true, refusal);
    if (!isTaken) await this.client.closed();
    return isTaken;
  }
}
