// A spike of one kind of message lands ahead of an order. With `x-dispatch: fair`, routing keys take turns.
// Run it with `node examples/spike.js`. Set AMQP_URL to use a broker that is already running.
import amqp from 'amqplib';
import { startBroker } from 'keyway';

const SPIKE = 10_000;

const broker = process.env.AMQP_URL ? undefined : await startBroker();
const connection = await amqp.connect(process.env.AMQP_URL ?? broker.amqpUrl);

for (const dispatch of ['shared', 'fair']) {
  const channel = await connection.createConfirmChannel();
  const { queue } = await channel.assertQueue('', { exclusive: true, arguments: { 'x-dispatch': dispatch } });
  const { exchange } = await channel.assertExchange(`example.spike.${process.pid}`, 'topic');
  await channel.bindQueue(queue, exchange, '#');

  for (let i = 0; i < SPIKE; i++) channel.publish(exchange, 'catalog.reindexed', Buffer.from(`item ${i}`));
  channel.publish(exchange, 'order.placed', Buffer.from('order 1'));
  await channel.waitForConfirms();

  await channel.prefetch(100);
  const waitedBehind = await new Promise((resolve, reject) => {
    let handled = 0;
    const onMessage = (message) => {
      if (message.fields.routingKey === 'order.placed') resolve(handled);
      handled++;
      channel.ack(message);
    };
    channel.consume(queue, onMessage, { consumerTag: 'worker' }).catch(reject);
  });
  console.log(`x-dispatch: ${dispatch}: the order waited behind ${waitedBehind} of ${SPIKE} messages`);

  await channel.cancel('worker');
  await channel.deleteExchange(exchange);
  await channel.close();
}

await connection.close();
await broker?.close();
