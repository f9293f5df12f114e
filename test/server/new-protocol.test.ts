// A new protocol is one folder and one line.
import assert from 'node:assert/strict';
import { createConnection } from 'node:net';
import { createInterface } from 'node:readline';
import { test } from 'node:test';
import { PROTOCOLS } from '../../src/server/protocols.ts';
import { bodies, connect, consume, openChannel, publish } from '../support/amqp.ts';
import { LINE } from './line-protocol.ts';

PROTOCOLS.push(LINE);
const { startBroker } = await import('../../src/index.ts');
const { SERVE_DEFAULTS, SETTINGS } = await import('../../src/server/settings.ts');

async function open(t, login = 'guest guest') {
  const broker = await startBroker({ linePort: 0 });
  t.after(() => broker.close());
  const { hostname, port } = new URL(broker.lineUrl);
  const socket = createConnection(Number(port), hostname);
  const lines = createInterface(socket)[Symbol.asyncIterator]();
  const send = (...all) => socket.write(`${all.join('\n')}\n`);
  const next = async () => (await lines.next()).value;
  send(`LOGIN ${login}`);
  const greeting = await next();
  return { broker, send, next, greeting, channel: await openChannel(await connect(t, broker.amqpUrl)) };
}

test('its messages reach an AMQP consumer', async (t) => {
  const { send, next, channel } = await open(t);
  await channel.assertQueue('orders');
  send('PUB orders one', 'PUB orders two');
  assert.equal(await next(), 'STORED 2');
  const messages = await (await consume(channel, 'orders')).take(2);
  assert.deepEqual(bodies(messages), ['one', 'two']);
  assert.equal(messages[0].fields.routingKey, 'orders');
});

test("its consumer gets AMQP's messages as far as its credit goes, and gives back what it has not acked", async (t) => {
  const { send, next, channel } = await open(t);
  await channel.assertQueue('orders');
  await publish(channel, '', 'orders', ['one', 'two', 'three']);
  send('SUB orders');
  assert.deepEqual([await next(), await next()], ['MSG 1 one amqp 0', 'MSG 2 two amqp 0']);
  assert.equal((await channel.checkQueue('orders')).messageCount, 1);
  send('ACK 1');
  assert.equal(await next(), 'MSG 3 three amqp 0');
  send('ACK 1');
  assert.deepEqual([await next(), await next()], ['ERROR unknown delivery tag 1', undefined]);
  assert.deepEqual(bodies(await (await consume(channel, 'orders')).take(2)), ['two', 'three']);
});

test('its message keeps its format as a dead letter', async (t) => {
  const { send, next, channel } = await open(t);
  await channel.assertQueue('orders', { deadLetterExchange: '', deadLetterRoutingKey: 'dead' });
  await channel.assertQueue('dead');
  send('PUB orders one');
  await next();
  send('SUB orders', 'SUB dead');
  assert.equal(await next(), 'MSG 1 one line 0');
  send('REJECT 1');
  assert.equal(await next(), 'MSG 2 one line 1');
});

test('a wrong password ends its connection', async (t) => {
  const { greeting, next } = await open(t, 'guest wrong');
  assert.deepEqual([greeting, await next()], ['ERROR the login was refused', undefined]);
});

test('it has a setting, a listener, a place in lists and metrics, and its admin routes', async (t) => {
  const { broker, send, next, channel } = await open(t);
  await channel.assertQueue('orders');
  send('PUB orders one');
  await next();
  const get = (path) =>
    fetch(broker.httpUrl + path, { headers: { authorization: `Basic ${btoa('guest:guest')}` } });
  const json = async (path) => (await get(path)).json();
  const port = Number(new URL(broker.lineUrl).port);
  assert.match(SETTINGS.linePort.help, /Lines/);
  assert.match(SETTINGS.linesPort.help, /Lines, with TLS/);
  assert.equal(SERVE_DEFAULTS.linePort, 'off');
  const { listeners, message_stats: stats } = await json('/api/overview');
  assert.equal(listeners.find(({ protocol }) => protocol === 'line').port, port);
  assert.equal(stats.publish, 1);
  assert.equal((await json('/api/connections')).find(({ protocol }) => protocol === 'Lines').user, 'guest');
  assert.match(
    await (await get('/metrics')).text(),
    /^rabbitmq_global_messages_received_total\{protocol="lines"\} 1$/m,
  );
  assert.deepEqual(await json('/line/port'), { port, user: 'guest' });
});
