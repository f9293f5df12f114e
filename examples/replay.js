// A stream keeps its messages, so a reader can start anywhere, and a named subscription carries on where it stopped.
// Run it with `node examples/replay.js`. Set AMQP_URL to use a broker that is already running.
import amqp from 'amqplib';
import { startBroker } from 'keyway';

const broker = process.env.AMQP_URL ? undefined : await startBroker();
const connection = await amqp.connect(process.env.AMQP_URL ?? broker.amqpUrl);
const channel = await connection.createConfirmChannel();

const stream = `example.replay.${process.pid}`;
await channel.assertQueue(stream, { arguments: { 'x-queue-type': 'stream', 'x-max-age': '7D' } });
for (const event of ['placed', 'paid', 'packed', 'shipped', 'delivered']) {
  channel.sendToQueue(stream, Buffer.from(event));
}
await channel.waitForConfirms();

/** Reads and acks `count` messages, and then leaves. */
async function read(count, consumerArguments) {
  const reader = await connection.createChannel();
  await reader.prefetch(100); // A stream's readers must set one.
  const events = [];
  await new Promise((resolve, reject) => {
    const onMessage = (message) => {
      if (events.length === count) return;
      events.push(message.content.toString());
      reader.ack(message);
      if (events.length === count) resolve();
    };
    reader.consume(stream, onMessage, { arguments: consumerArguments }).catch(reject);
  });
  await reader.close();
  return events.join(', ');
}

console.log('From the start:', await read(5, { 'x-stream-offset': 'first' }));
console.log('From offset 3:', await read(2, { 'x-stream-offset': 3 }));
console.log('The last hour:', await read(5, { 'x-stream-offset': '1h' }));

// The broker remembers what a named subscription has acked. The offset only places it when it is new.
const billing = { 'x-subscription': 'billing', 'x-stream-offset': 'first' };
console.log('Billing reads two and leaves:', await read(2, billing));
console.log('Billing comes back:', await read(3, billing));

await channel.deleteQueue(stream);
await connection.close();
await broker?.close();
