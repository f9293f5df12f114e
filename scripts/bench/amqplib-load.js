// The `flow` workload through amqplib, as `meterProgram` runs it. Arguments: URL, queue type, count.
import { randomUUID } from 'node:crypto';
import { createInterface } from 'node:readline';
import amqplib from 'amqplib';

const [BODY_SIZE, WINDOW, PREFETCH] = [200, 5000, 1000];
const [url, type, countText] = process.argv.slice(2);
const count = Number(countText);
const queue = `bench.${randomUUID()}`;
const cues = createInterface(process.stdin)[Symbol.asyncIterator]();

const connections = await Promise.all([0, 1].map(() => amqplib.connect(url, { noDelay: true })));
const publishing = await connections[0].createConfirmChannel();
const consuming = await connections[1].createChannel();
await publishing.assertQueue(queue, { arguments: { 'x-queue-type': type } });
await consuming.prefetch(PREFETCH);

let [sent, confirmed, received] = [0, 0, 0];
let finish;
const finished = new Promise((resolve) => (finish = resolve));
const noteProgress = () => confirmed === count && received === count && finish();

function publish() {
  while (sent < Math.min(count, confirmed + WINDOW)) {
    const body = Buffer.allocUnsafe(BODY_SIZE).fill('x');
    body.writeUInt32BE(sent++);
    publishing.sendToQueue(queue, body, { persistent: true }, onConfirm);
  }
}

function onConfirm(error) {
  if (error) throw error;
  confirmed++;
  publish();
  noteProgress();
}

function onDelivery(message) {
  if (message === null) return; // The queue has been deleted.
  if (message.content.length !== BODY_SIZE || message.content.readUInt32BE() !== received++)
    throw new Error(`message ${received - 1} was lost, reordered or damaged`);
  consuming.ack(message);
  noteProgress();
}

await consuming.consume(queue, onDelivery, {
  arguments: type === 'stream' ? { 'x-stream-offset': 'first' } : {},
});
console.log('ready');
await cues.next();
const before = process.cpuUsage();
publish();
await finished;
const { user, system } = process.cpuUsage(before);
console.log(user + system);
await cues.next();
await consuming.deleteQueue(queue);
await Promise.all(connections.map((connection) => connection.close()));
