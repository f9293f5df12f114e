import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { VERSION } from '../../src/support/version.ts';
import { bodies, connect, consume, drain, openChannel, publish, range, until } from '../support/amqp.ts';
import { keyway, refusal, runNode, serve, temporaryDirectory } from '../support/serve.ts';

const QUORUM = { arguments: { 'x-queue-type': 'quorum' } };

async function start(t, directory) {
  const broker = await serve(t, ['--data-dir', directory]);
  const connection = await connect(t, broker.url);
  return { broker, connection, channel: await openChannel(connection) };
}

test('after kill -9 under load, all that was confirmed is there in order, and what was delivered is flagged', async (t) => {
  const directory = temporaryDirectory();
  const queues = { classic: {}, quorum: QUORUM };
  const body = (number) => String(number).padEnd(200, '.');
  let { broker, channel } = await start(t, directory);
  for (const [name, options] of Object.entries(queues)) {
    await channel.assertQueue(name, options);
    await channel.bindQueue(name, 'amq.fanout', '');
  }
  let sent = 0;
  for (let kills = 0; kills < 2; kills++) {
    let confirmed = sent;
    const send = () =>
      channel.publish('amq.fanout', '', Buffer.from(body(sent++)), { persistent: true }, (error) => {
        if (error) return;
        confirmed++;
        send();
      });
    const holder = await consume(channel, 'classic');
    const enough = sent + 1500;
    range(200, send);
    await until(() => confirmed >= enough && holder.messages.length > 0);
    await Promise.all([broker.stop('SIGKILL'), new Promise((resolve) => channel.once('close', resolve))]);

    ({ broker, channel } = await start(t, directory));
    const { messageCount } = await channel.checkQueue('classic');
    assert.ok(
      messageCount >= confirmed && messageCount <= sent,
      `${messageCount} of ${confirmed} to ${sent}`,
    );
    for (const name of Object.keys(queues)) {
      assert.equal((await channel.checkQueue(name)).messageCount, messageCount);
      const reader = await openChannel(await connect(t, broker.url));
      const messages = await (await consume(reader, name)).take(messageCount);
      assert.deepEqual(bodies(messages), range(messageCount, body));
      const delivered = name === 'classic' ? messages.slice(0, holder.messages.length) : [];
      assert.ok(delivered.every((message) => message.fields.redelivered));
      await reader.close();
    }
    sent = messageCount;
  }
});

test('SIGTERM tells clients, exits with 0, and keeps exactly what is durable', async (t) => {
  const directory = temporaryDirectory();
  const first = await start(t, directory);
  let { channel } = first;
  await channel.assertExchange('events', 'topic');
  await channel.assertExchange('passing', 'topic', { durable: false });
  await channel.assertQueue('orders', { maxLength: 100 });
  await channel.assertQueue('scratch', { durable: false });
  await channel.assertQueue('unused', { autoDelete: true });
  await channel.bindQueue('orders', 'events', 'order.*');
  await consume(channel, 'unused');
  await publish(channel, 'events', 'order.new', ['acked', 'delivered']);
  await publish(channel, 'events', 'order.new', ['transient'], { persistent: false });
  await publish(channel, 'events', 'order.new', ['waiting']);
  channel.ack(await channel.get('orders'));
  await channel.get('orders');

  const closed = once(first.connection, 'close');
  assert.equal(await first.broker.stop('SIGTERM'), 0);
  assert.equal((await closed)[0].code, 320);

  const second = await start(t, directory);
  ({ channel } = second);
  await channel.assertQueue('orders', { maxLength: 100 });
  await channel.checkQueue('unused');
  await publish(channel, 'events', 'order.new', ['later']);
  const messages = await drain(channel, 'orders');
  assert.deepEqual(bodies(messages), ['delivered', 'waiting', 'later']);
  assert.deepEqual(
    messages.map((message) => message.fields.redelivered),
    [true, false, false],
  );
  await assert.rejects(channel.checkQueue('scratch'), { code: 404 });
  await assert.rejects((await openChannel(second.connection)).checkExchange('passing'), { code: 404 });
});

test('a hang-up is a clean stop too', async (t) => {
  const { broker, connection } = await start(t, temporaryDirectory());
  const closed = once(connection, 'close');
  assert.equal(await broker.stop('SIGHUP'), 0);
  assert.equal((await closed)[0].code, 320);
});

test('a crash that follows a clean stop does not pass for one', async (t) => {
  const directory = temporaryDirectory();
  let { broker, channel } = await start(t, directory);
  await channel.assertQueue('orders');
  await publish(channel, '', 'orders', ['one']);
  assert.equal(await broker.stop('SIGINT'), 0);
  ({ broker, channel } = await start(t, directory));
  assert.equal((await channel.get('orders')).fields.redelivered, false);
  await broker.stop('SIGKILL');
  ({ channel } = await start(t, directory));
  assert.equal((await channel.get('orders')).fields.redelivered, true);
});

test('a second broker on a directory is refused, and the first goes on', async (t) => {
  const directory = temporaryDirectory();
  const { broker, channel } = await start(t, directory);
  assert.match(
    await refusal(t, 1, ['--data-dir', directory]),
    new RegExp(`in use by process ${broker.pid} `),
  );
  assert.equal((await channel.assertQueue('orders')).queue, 'orders');
});

test('a port in use is refused', async (t) => {
  const { url } = await serve(t, ['--data-dir', temporaryDirectory()]);
  const { port } = new URL(url);
  assert.match(
    await refusal(t, 1, ['--data-dir', temporaryDirectory(), '--amqp-port', port]),
    new RegExp(port),
  );
});

for (const place of ['in memory', 'on disk']) {
  test(`startBroker() ${place} leaves nothing running after close()`, async (t) => {
    const options = place === 'on disk' ? { dataDir: temporaryDirectory() } : {};
    const script = `
      import amqp from 'amqplib';
      import { startBroker } from '${new URL('../../src/index.js', import.meta.url).href}';
      const broker = await startBroker(${JSON.stringify(options)});
      const connection = await amqp.connect(broker.amqpUrl + '?heartbeat=30');
      connection.on('error', () => {});
      const channel = await connection.createConfirmChannel();
      await channel.assertQueue('expiring', { messageTtl: 600000, expires: 600000 });
      await channel.assertQueue('held', { arguments: { 'x-queue-type': 'quorum' } });
      await channel.assertQueue('stream', { arguments: { 'x-queue-type': 'stream', 'x-max-age': '1h' } });
      for (const queue of ['expiring', 'held', 'stream']) channel.sendToQueue(queue, Buffer.from('x'));
      await channel.waitForConfirms();
      await channel.get('held');
      await broker.close();
      console.log('closed');`;
    const run = runNode(t, ['--input-type=module', '--eval', script], { cwd: process.cwd() });
    await until(() => run.hasEnded, 20_000);
    assert.deepEqual([await run.ended, run.stdout, run.stderr], [0, 'closed\n', '']);
  });
}

test('the version is that of the package', async (t) => {
  assert.equal(VERSION, JSON.parse(readFileSync('package.json', 'utf8')).version);
  const run = keyway(t, ['--version']);
  assert.deepEqual([await run.ended, run.stdout], [0, `${VERSION}\n`]);
});
