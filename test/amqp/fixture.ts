// What each test in this folder starts from: a client, and names that are deleted when it ends.
import assert from 'node:assert/strict';
import { describe } from 'node:test';
import amqp from 'amqplib';
import { bodies, connect, drain, openChannel, publish, uniqueName, until } from '../support/amqp.ts';
import { brokerUrl } from '../support/broker.ts';
import { RawConnection } from '../support/raw-amqp.ts';

export const url = await brokerUrl();

/** A queue and an exchange as reply texts name them. */
export const Q = (name) => `queue '${name}' in vhost '/'`;
export const X = (name) => `exchange '${name}' in vhost '/'`;

export const ofType = (type) => ({ durable: true, arguments: { 'x-queue-type': type } });

export function forEachQueueType(defineTests) {
  for (const type of ['classic', 'quorum']) describe(`on a ${type} queue`, () => defineTests(type));
}

export const rawConnection = (t, options) => new RawConnection(t, url).open(options);

export const rawChannel = async (t, options) => (await rawConnection(t, options)).openChannel();

/** Queues are of `queueType` unless a test says otherwise. */
export async function setUp(t, queueType = 'classic') {
  const names = { queues: [], exchanges: [] };
  const connection = await connect(t, url);
  const channel = await openChannel(connection);
  t.after(() => deleteAll(names));

  const queueName = (name = uniqueName('queue')) => (names.queues.push(name), name);
  const exchangeName = (name = uniqueName('exchange')) => (names.exchanges.push(name), name);
  const fill = (queue, contents, options) => publish(channel, '', queue, contents, options);

  async function newQueue(contents = [], options = {}) {
    const { queue } = await channel.assertQueue(queueName(), { ...ofType(queueType), ...options });
    await fill(queue, contents);
    return queue;
  }

  return {
    connection,
    channel,
    queueName,
    exchangeName,
    fill,
    newQueue,
    newExchange: async (type, options) =>
      (await channel.assertExchange(exchangeName(), type, options)).exchange,

    boundQueue: async (exchange, key = '', bindingArguments) => {
      const queue = await newQueue();
      await channel.bindQueue(queue, exchange, key, bindingArguments);
      return queue;
    },

    /** Empties a queue, and gives the bodies that it held. */
    contents: async (queue) => bodies(await drain(channel, queue)),

    untilReady: (queue, count) => until(async () => (await channel.checkQueue(queue)).messageCount === count),

    /** `kind` is `Queue` or `Exchange`. */
    exists: async (kind, name) => {
      const probe = await openChannel(connection);
      return probe[`check${kind}`](name).then(
        () => probe.close().then(() => true),
        (error) => error.code !== 404,
      );
    },
  };
}

/** Does `harm` on a new raw channel, and shows that another connection and its queue are untouched. */
export async function besideBystander(t, harm) {
  const channel = await openChannel(await connect(t, url));
  const { queue } = await channel.assertQueue('', { exclusive: true });
  await publish(channel, '', queue, ['before']);
  await harm(await rawChannel(t), queue);
  await publish(channel, '', queue, ['after']);
  assert.deepEqual(bodies(await drain(channel, queue)), ['before', 'after']);
}

async function deleteAll({ queues, exchanges }) {
  if (queues.length + exchanges.length === 0) return;
  const connection = await amqp.connect(url, { noDelay: true });
  const channel = await connection.createChannel();
  for (const queue of queues) await channel.deleteQueue(queue);
  for (const exchange of exchanges) await channel.deleteExchange(exchange);
  await connection.close();
}
