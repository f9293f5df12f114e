// Ten services are bound with `#`, so one spike delays them all. Narrowing them before the producers tag their
// messages is caught and undone; narrowing them afterwards ends the wait. docs/guides/routing.md walks through it.
// Run it with `node examples/narrowing.js [SPIKE]`. It starts a broker of its own. The spike is a million by default.
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import amqp from 'amqplib';
import { startBroker } from 'keyway';

const SPIKE = Number(process.argv[2] ?? 1_000_000);
const ORDERS = 1000;
/** Each service's queue, and the first word of the only keys that it needs. */
const SERVICES = {
  billing: 'order',
  search: 'catalog',
  accounts: 'user',
  shipping: 'parcel',
  warehouse: 'stock',
  ledger: 'payment',
  returns: 'refund',
  support: 'ticket',
  ratings: 'review',
  marketing: 'campaign',
};
const CLI = fileURLToPath(new URL('cli/main.js', import.meta.resolve('keyway')));

const broker = await startBroker();
const connections = [];
const admin = await connect('admin');
const catalog = await connect('catalog');
const checkout = await connect('checkout');
const backOffice = await connect('back-office');

await admin.assertExchange('events', 'topic');
for (const queue of Object.keys(SERVICES)) {
  await admin.assertQueue(queue);
  await admin.bindQueue(queue, 'events', '#');
}

console.log('1. Every service gets everything, and checkout sends its orders with no routing key.');
await orderBehindSpike('');
await show(['traffic', 'events']);
await show(['doctor'], -5);

console.log('\n2. The wrong order: narrow first.');
await show(['rebind', 'billing', 'events', 'order.*']);
console.log('\nA new release of billing does it anyway, with queue.bind and queue.unbind.');
await admin.bindQueue('billing', 'events', 'order.*');
await admin.unbindQueue('billing', 'events', '#');
await publish(checkout, '', 'order', ORDERS);
console.log(`Billing has ${await depthOf('billing')} of ${ORDERS} confirmed orders.`);
await show(['doctor'], 3);
await show(['held', 'list']);
await show(['rebind', 'billing', 'events', '--undo']);
console.log(`Billing has ${await depthOf('billing')} of ${ORDERS} confirmed orders.`);
await bill(ORDERS);

console.log('\n3. The right order: tag first.');
for (const subject of Object.values(SERVICES).slice(2))
  await publish(backOffice, `${subject}.changed`, subject, 100);
await publish(checkout, 'order.placed', 'order', ORDERS);
await bill(ORDERS);
// The broker takes a moment to be sure that checkout has stopped sending untagged messages.
while (await wouldBeRefused('billing', 'events', 'order.*')) await sleep(1000);
await show(['rebind', 'billing', 'events', 'order.*']);
// The consumers of the other nine are left out, so the first spike is still in their queues.
await show(['rebind', 'accounts', 'events', 'user.*', '--sweep'], -3);
await show(['held', 'drop', '--reason', 'swept']);
const others = Object.entries(SERVICES).filter(([queue]) => !['billing', 'accounts'].includes(queue));
for (const [queue, subject] of others) {
  const { code, output } = await keyway(['rebind', queue, 'events', `${subject}.*`]);
  if (code !== 0) throw new Error(output);
  await admin.purgeQueue(queue); // In place of its consumer.
}
console.log(`\nThe other ${others.length} are narrowed too.`);
const contract = Object.values(SERVICES).map((subject) => `${subject}.*`);
await show(['set_policy', 'keys', '^events$', JSON.stringify({ contract }), '--apply-to', 'exchanges']);
await show(['doctor']);

console.log('\n4. The same spike again.');
await orderBehindSpike('order.placed');

for (const connection of connections) await connection.close();
await broker.close();

/** The census knows a producer by its connection's name. */
async function connect(name) {
  const connection = await amqp.connect(broker.amqpUrl, { clientProperties: { connection_name: name } });
  connections.push(connection);
  return connection.createConfirmChannel();
}

async function publish(channel, key, text, count) {
  const body = Buffer.from(text);
  for (let sent = 0; sent < count; sent++) {
    if (!channel.publish('events', key, body, { persistent: true })) await once(channel, 'drain');
  }
  await channel.waitForConfirms();
}

async function depthOf(queue) {
  return (await admin.checkQueue(queue)).messageCount;
}

/** Runs billing until it has had `orders` orders. Resolves with how many other messages came first. */
async function bill(orders) {
  const channel = await connections[0].createChannel();
  await channel.prefetch(1000);
  let wasted = 0;
  await new Promise((resolve, reject) => {
    const onMessage = (message) => {
      if (orders === 0) return;
      channel.ack(message);
      if (message.content.toString() !== 'order') wasted++;
      else if (--orders === 0) resolve();
    };
    channel.consume('billing', onMessage).catch(reject);
  });
  await channel.close();
  return wasted;
}

/** Billing starts once the spike has landed, and does no work on a message, so a real service would wait longer. */
async function orderBehindSpike(orderKey) {
  await publish(catalog, 'catalog.reindexed', 'item', SPIKE);
  const start = performance.now();
  await publish(checkout, orderKey, 'order', 1);
  const behind = await bill(1);
  const waitMs = Math.round(performance.now() - start);
  console.log(`The order waited ${waitMs} ms, behind ${behind} of a spike of ${SPIKE} messages.`);
}

function keyway(args) {
  return new Promise((resolve) => {
    execFile(process.execPath, [CLI, '--url', broker.httpUrl, ...args], (error, stdout, stderr) =>
      resolve({ code: error?.code ?? 0, stdout, output: stdout + stderr }),
    );
  });
}

async function wouldBeRefused(...operands) {
  const { stdout } = await keyway(['rebind', ...operands, '--dry-run', '--json']);
  return JSON.parse(stdout).refusals.length > 0;
}

/** Runs a command and prints it with its output: all of it, the first `most` lines or, if negative, the last. */
async function show(args, most = Infinity) {
  const { code, output } = await keyway(args);
  const lines = output.split('\n').slice(0, -1);
  console.log(`\n$ keyway ${args.map((arg) => (/^[\w-]+$/.test(arg) ? arg : `'${arg}'`)).join(' ')}`);
  if (lines.length <= Math.abs(most)) for (const line of lines) console.log(line);
  else console.log((most > 0 ? [...lines.slice(0, most), '...'] : ['...', ...lines.slice(most)]).join('\n'));
  if (code !== 0) console.log(`(exit code ${code})`);
}
