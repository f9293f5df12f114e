// What lasts for the whole soak. Publishers of four protocols share amq.topic, whose messages reach readers of all six.
// The stream protocol and Pulsar publish straight to the stream.
import { randomUUID } from 'node:crypto';
import { connectAmqp } from './connect-amqp.js';

export const STREAM = 'history';
export const COMPACTED = 'latest';
export const STEADY_REST_MS = 1500;
export const STEADY_COUNT = 4;

export const quorum = (more) => ({ arguments: { 'x-queue-type': 'quorum', ...more } });
export const stream = (more) => ({ arguments: { 'x-queue-type': 'stream', ...more } });
const TO_DEAD = { 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': 'dead' };

/** The queues that are bound to the steady traffic. */
const BOUND = {
  plain: quorum(),
  keyed: quorum({ 'x-dispatch': 'key-shared' }),
  fair: quorum({ 'x-dispatch': 'fair' }),
  ranked: { maxPriority: 4 },
  amqp10: quorum(),
  stomp: quorum(),
  expiring: quorum({
    'x-message-ttl': 2000,
    'x-dead-letter-strategy': 'at-least-once',
    'x-overflow': 'reject-publish',
    ...TO_DEAD,
  }),
  capped: { maxLength: 200 },
  aged: stream({ 'x-max-age': '30s' }),
  [STREAM]: stream({ 'x-max-length-bytes': 20_000_000 }),
};

/** The queues that AMQP 0-9-1 reads. A reader has its queue's name. */
export const AMQP_QUEUES = ['plain', 'keyed', 'fair', 'ranked', 'dead'];
export const STREAM_READERS = [STREAM, 'stream', 'pulsar'];
export const ALL_READERS = [...AMQP_QUEUES, 'amqp10', 'stomp', 'mqtt', ...STREAM_READERS];

/** A routing key of the steady traffic that never repeats. */
export const newKey = (separator = '.') => ['steady', randomUUID()].join(separator);

export async function declareTopology(scope) {
  const channel = await (await connectAmqp(scope)).createConfirmChannel();
  for (const [queue, options] of Object.entries(BOUND)) {
    await channel.assertQueue(queue, options);
    await channel.bindQueue(queue, 'amq.topic', 'steady.#');
  }
  await channel.assertQueue('dead', quorum());
  await channel.assertQueue(
    COMPACTED,
    stream({ 'x-compact': true, 'x-key-header': 'item', 'x-tombstone-age': '10s' }),
  );
  await channel.assertExchange('delayed', 'x-delayed-message', { arguments: { 'x-delayed-type': 'fanout' } });
  await channel.bindQueue('plain', 'delayed', '');
  // This message is never taken, so it holds the journal's front until a rewrite moves it.
  await channel.assertQueue('forgotten', quorum());
  channel.sendToQueue('forgotten', Buffer.from('forgotten'), { persistent: true });
  await channel.waitForConfirms();
}
