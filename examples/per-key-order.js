// Three workers share a queue. With `x-dispatch: key-shared`, each order's steps still finish in sequence.
// Run it with `node examples/per-key-order.js`. Set AMQP_URL to use a broker that is already running.
import { setTimeout as sleep } from 'node:timers/promises';
import amqp from 'amqplib';
import { startBroker } from 'keyway';

const ORDERS = ['order-1', 'order-2', 'order-3', 'order-4'];
const STEPS = ['placed', 'paid', 'shipped'];
const WORK_MS = { quick: 1, steady: 10, slow: 60 };

const broker = process.env.AMQP_URL ? undefined : await startBroker();
const connection = await amqp.connect(process.env.AMQP_URL ?? broker.amqpUrl);

for (const dispatch of ['shared', 'key-shared']) {
  const channel = await connection.createChannel();
  // The key is the routing key, unless `x-key-header` names a header that holds it.
  const { queue } = await channel.assertQueue('', {
    exclusive: true,
    arguments: { 'x-dispatch': dispatch, 'x-key-header': 'order' },
  });

  const finished = new Map(ORDERS.map((order) => [order, []]));
  let left = ORDERS.length * STEPS.length;
  let onAllDone;
  const allDone = new Promise((resolve) => (onAllDone = resolve));

  await channel.prefetch(1);
  for (const [worker, workMs] of Object.entries(WORK_MS)) {
    const work = async (message) => {
      await sleep(workMs);
      finished.get(message.properties.headers.order).push(`${message.content.toString()} (${worker})`);
      channel.ack(message);
      if (--left === 0) onAllDone();
    };
    // Which keys a worker gets follows from the consumer tags, so give each worker a stable one.
    await channel.consume(queue, (message) => void work(message), { consumerTag: worker });
  }

  for (const order of ORDERS) {
    for (const step of STEPS) channel.sendToQueue(queue, Buffer.from(step), { headers: { order } });
  }
  await allDone;

  console.log(`x-dispatch: ${dispatch}`);
  for (const [order, steps] of finished) console.log(`  ${order}: ${steps.join(', ')}`);
  await channel.close();
}

await connection.close();
await broker?.close();
