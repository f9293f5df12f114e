// Small conveniences around amqplib.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import amqp from 'amqplib';

export const uniqueName = (prefix = 'test') => `${prefix}.${randomUUID().slice(0, 13)}`;

export const range = (count, make = (index) => index) =>
  Array.from({ length: count }, (_, index) => make(index));

export const bodies = (messages) => messages.map((message) => message.content.toString());

/** A connection that ends with the test. Its errors reach the test through the calls that they fail. */
export async function connect(t, url, options = {}) {
  const connection = await amqp.connect(url, { noDelay: true, ...options });
  connection.on('error', () => {});
  t.after(() => connection.close().catch(() => {}));
  return connection;
}

/** A channel in confirm mode. */
export async function openChannel(connection) {
  const channel = await connection.createConfirmChannel();
  channel.on('error', () => {});
  return channel;
}

/** Polls until `condition` gives something truthy, and returns that. */
export async function until(condition, timeoutMs = 10_000) {
  for (const deadline = Date.now() + timeoutMs; ; await sleep(5)) {
    const result = await condition();
    if (result) return result;
    assert.ok(Date.now() < deadline, `timed out waiting for ${condition}`);
  }
}

/** Publishes each body as a persistent message, and waits for the confirms. */
export async function publish(channel, exchange, routingKey, contents, options = {}) {
  for (const content of contents) {
    channel.publish(exchange, routingKey, Buffer.from(content), { persistent: true, ...options });
  }
  await channel.waitForConfirms();
}

/** Takes all that a queue holds now. */
export async function drain(channel, queue) {
  const messages = [];
  for (let message; (message = await channel.get(queue, { noAck: true }));) messages.push(message);
  return messages;
}

/** Starts a consumer that gathers what it is sent. `take(n)` waits for the next n messages. */
export async function consume(channel, queue, options = {}) {
  const consumer = { tag: '', messages: [], cancelled: false, taken: 0 };
  const gather = (message) => (message ? consumer.messages.push(message) : (consumer.cancelled = true));
  consumer.tag = (await channel.consume(queue, gather, options)).consumerTag;
  consumer.take = async (count) => {
    await until(() => consumer.messages.length >= consumer.taken + count);
    return consumer.messages.slice(consumer.taken, (consumer.taken += count));
  };
  return consumer;
}

/** A channel in transactional mode. amqplib has no methods for transactions, so these are sent by their ids. */
export async function openTransactional(connection) {
  const channel = (await connection.createChannel()).on('error', () => {});
  const call = (id) => channel.rpc((90 << 16) + id, {}, (90 << 16) + id + 1);
  await call(10);
  const commit = () => call(20);
  /** Commits the ack of a message with its copies. */
  const passOn = (message, ...queues) => {
    channel.ack(message);
    for (const queue of queues) channel.sendToQueue(queue, message.content, { persistent: true });
    return commit();
  };
  return Object.assign(channel, { commit, passOn, rollback: () => call(30) });
}
