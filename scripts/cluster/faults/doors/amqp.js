// AMQP 0-9-1, by amqplib. The channels of a link share one connection.
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import amqplib from 'amqplib';
import { RETRY_MS } from '../beat.js';
import { urlOf } from '../login.js';

const PRECONDITION_FAILED = 406;
/** amqplib has no methods for transactions, so these are sent by their ids. */
const TX = { select: 10, commit: 20, rollback: 30 };

export function amqp({ machine, vhost, closed, drop }) {
  let connection;
  closed.addEventListener('abort', () => void connection?.close().catch(() => {}));
  void (async () => {
    for (; !closed.aborted; await sleep(RETRY_MS)) {
      connection = await amqplib.connect(urlOf(machine, vhost), { noDelay: true }).catch(() => {});
      if (connection === undefined) continue;
      const error = await new Promise((resolve) => connection.on('error', () => {}).on('close', resolve));
      connection = undefined;
      drop(`connection: ${error?.message}`);
    }
  })();

  return async ({ isTransactional }, events) => {
    if (connection === undefined) throw new Error('not connected');
    const channel = await (isTransactional ? connection.createChannel() : connection.createConfirmChannel());
    channel.on('close', events.end);
    channel.on('error', ({ code, message }) => {
      if (!isTransactional || code !== PRECONDITION_FAILED) events.drop(message);
    });
    channel.on('cancel', () => {
      events.drop('the consumer was cancelled');
      channel.close().catch(() => {});
    });
    const call = (id) => channel.rpc((90 << 16) + id, {}, (90 << 16) + id + 1);
    if (isTransactional) await call(TX.select);
    const publish = promisify(channel.publish.bind(channel));
    const deliveryOf = (message) => ({
      body: message.content,
      offset: message.properties.headers?.['x-stream-offset'],
      redelivered: message.fields.redelivered,
      ack: () => channel.ack(message),
      reject: () => channel.reject(message, false),
    });
    return {
      send: ({ exchange, routingKey, key, body }) =>
        publish(exchange, routingKey, body, { persistent: true, headers: { key } }),
      async consume({ queue }, { prefetch, arguments: args }, receive) {
        await channel.prefetch(prefetch);
        const options = { consumerTag: machine.name, arguments: args };
        await channel.consume(queue, (message) => message && receive(deliveryOf(message)), options);
      },
      transact({ acks, sends, commits }) {
        for (const { queue, body } of sends) channel.sendToQueue(queue, body, { persistent: true });
        for (const delivery of acks) delivery.ack();
        return call(commits ? TX.commit : TX.rollback);
      },
      async declare(queue, exchange) {
        await channel.assertQueue(queue, { arguments: { 'x-queue-type': 'quorum' } });
        await channel.bindQueue(queue, exchange, queue);
      },
    };
  };
}
