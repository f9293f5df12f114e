// AMQP 0-9-1, through amqplib.
import { randomUUID } from 'node:crypto';
import { connectAmqp } from '../connect-amqp.js';
import {
  ALL_READERS,
  AMQP_QUEUES,
  COMPACTED,
  newKey,
  quorum,
  STEADY_COUNT,
  STEADY_REST_MS,
  stream,
  STREAM,
} from '../topology.js';

/** amqplib encodes the methods of transactions, but has no calls for them. An answer's id is the next number. */
const [TX_SELECT, TX_COMMIT, TX_ROLLBACK] = [10, 20, 30].map((method) => (90 << 16) | method);
const KINDS = [
  { options: { exclusive: true, durable: false } },
  { options: { autoDelete: true } },
  { options: quorum({ 'x-expires': 20_000 }) },
  { options: {}, isDeleted: true },
  { options: quorum({ 'x-dispatch': 'key-shared' }), isDeleted: true },
  { options: stream(), isDeleted: true },
];

/** One delivery in 20 from a queue is given back. */
export async function read(scope) {
  const channel = await (await connectAmqp(scope)).createChannel();
  await channel.prefetch(100);
  for (const queue of [...AMQP_QUEUES, STREAM]) {
    const onMessage = (message) => {
      if (message === null) return scope.fail(new Error(`the consumer of ${queue} was cancelled`));
      if (scope.signal.aborted) return;
      if (queue !== STREAM && Math.random() < 0.05) return channel.nack(message);
      scope.ledger.receive(queue, message.content);
      channel.ack(message);
    };
    await channel.consume(queue, onMessage, {
      arguments: queue === STREAM ? { 'x-stream-offset': 'first' } : {},
    });
  }
}

export async function publish(scope) {
  const connection = await connectAmqp(scope);
  const channel = await connection.createConfirmChannel();
  const send = (exchange, key, body, more) =>
    channel.publish(exchange, key, body, { persistent: true, ...more });
  await scope.repeat(STEADY_REST_MS, async (count) => {
    await scope.ledger.send(ALL_READERS, STEADY_COUNT, (bodies) => {
      for (const [priority, body] of bodies.entries()) send('amq.topic', newKey(), body, { priority });
      return channel.waitForConfirms();
    });
    await scope.ledger.send(['plain'], 1, ([body]) => {
      send('delayed', '', body, { headers: { 'x-delay': 1500 } });
      // Each key is written twice and then deleted.
      const headers = { item: randomUUID() };
      for (const value of [body, body, Buffer.alloc(0)]) send('', COMPACTED, value, { headers });
      // This message reaches no queue, so it is held.
      send('amq.direct', newKey(), body);
      return channel.waitForConfirms();
    });
    if (count % 2 === 0) await useChannel(connection);
  });
}

/** Channels and consumers come and go on a connection that stays. What the consumer is given goes back. */
async function useChannel(connection) {
  const channel = await connection.createChannel();
  await channel.prefetch(5);
  await channel.consume('plain', () => {});
  await channel.close();
}

export async function visit(scope) {
  const { name, ledger } = scope;
  const { options, isDeleted } = scope.pick(KINDS);
  const connection = await connectAmqp(scope);
  const channel = await connection.createConfirmChannel();
  await channel.prefetch(10);
  await channel.assertExchange(name, 'topic', { autoDelete: true });
  await channel.assertQueue(name, options);
  await channel.bindQueue(name, name, `${name}.*`);
  await channel.bindQueue(name, 'amq.topic', `steady.${name}`);
  await channel.consume(name, (message) => message && ledger.receive(name, message.content));
  // What the visitor is given here it never acks, so that goes back when it leaves.
  await channel.consume(scope.pick(['plain', 'keyed', 'fair', 'ranked', STREAM]), () => {});
  await ledger.roundTrip(name, 3, (bodies) => {
    for (const body of bodies) channel.publish(name, `${name}.${randomUUID()}`, body, { persistent: true });
    return channel.waitForConfirms();
  });
  await transact(scope, connection);
  if (isDeleted) await channel.deleteQueue(name);
  if (!scope.vanishes) await connection.close();
}

/** Commits to two queues, rolls back, and leaves a transaction open. */
async function transact({ name, ledger }, connection) {
  const channel = await connection.createChannel();
  const call = (id) => channel.rpc(id, {}, id + 1);
  const send = (body) => channel.sendToQueue(name, body, { persistent: true, CC: ['dead'] });
  await call(TX_SELECT);
  send(ledger.uncommittedBody());
  await call(TX_ROLLBACK);
  const { arrived } = await ledger.send(
    [name, 'dead'],
    2,
    (bodies) => (bodies.forEach(send), call(TX_COMMIT)),
  );
  send(ledger.uncommittedBody());
  await arrived;
}
