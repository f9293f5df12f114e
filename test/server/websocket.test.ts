// The WebSocket endpoint of the door kit, with the line protocol behind it.
import assert from 'node:assert/strict';
import { on, once } from 'node:events';
import { get } from 'node:http';
import { createConnection } from 'node:net';
import { test } from 'node:test';
import fc from 'fast-check';
import { Sender, WebSocket } from 'ws';
import { FrameReader } from '../../src/protocols/shared/websocket/frames.ts';
import { PROTOCOLS } from '../../src/server/protocols.ts';
import { connect, openChannel, publish } from '../support/amqp.ts';
import { newAuthority, tlsSettings } from '../support/authority.ts';
import { LINE } from './line-protocol.ts';

PROTOCOLS.push(LINE);
const { startBroker } = await import('../../src/index.ts');

async function start(t, settings) {
  const broker = await startBroker({ linePort: 0, ...settings });
  t.after(() => broker.close());
  return broker;
}

async function open(url, options = {}, subprotocols = ['lines']) {
  const socket = new WebSocket(`${url.replace('http', 'ws')}/ws`, subprotocols, options);
  const messages = on(socket, 'message');
  await once(socket, 'open');
  let text = '';
  const next = async () => {
    while (!text.includes('\n')) text += (await messages.next()).value[0];
    const line = text.slice(0, text.indexOf('\n'));
    text = text.slice(line.length + 1);
    return line;
  };
  const ask = (line) => (socket.send(`${line}\n`), next());
  return { socket, next, ask };
}

const api = async (broker, path, method = 'GET', body) => {
  const headers = { authorization: `Basic ${btoa('guest:guest')}`, 'content-type': 'application/json' };
  const answer = await fetch(`${broker.httpUrl}/api${path}`, { method, headers, body: JSON.stringify(body) });
  return method === 'GET' ? answer.json() : assert.ok(answer.ok);
};

test('frames may span and share messages, and the connection is listed', async (t) => {
  const broker = await start(t);
  await (await openChannel(await connect(t, broker.amqpUrl))).assertQueue('orders');
  const { socket, next, ask } = await open(broker.httpUrl, {}, ['other', 'lines', 'lines.v2']);
  assert.equal(socket.protocol, 'lines.v2');
  socket.send('LOGIN gu');
  socket.send(Buffer.from('est gu'), { fin: false });
  socket.ping('still there?');
  assert.equal(String((await once(socket, 'pong'))[0]), 'still there?');
  const large = 'x'.repeat(300_000);
  socket.send(Buffer.from(`est\nPUB orders ${large}\n`));
  assert.deepEqual([await next(), await next()], ['WELCOME', 'STORED 1']);
  assert.equal(await ask('SUB orders'), `MSG 1 ${large} line 0`);
  assert.equal(
    (await api(broker, '/connections')).find(({ protocol }) => protocol === 'Lines').user,
    'guest',
  );
  const closed = once(socket, 'close');
  await broker.close();
  assert.deepEqual([await next(), (await closed)[0]], ['ERROR the broker is stopping', 1000]);
});

test("a client's goodbye gives back its messages", async (t) => {
  const broker = await start(t);
  const channel = await openChannel(await connect(t, broker.amqpUrl));
  await channel.assertQueue('orders');
  await publish(channel, '', 'orders', ['one']);
  for (const leave of ['close', 'terminate', 'close']) {
    const { socket, ask } = await open(broker.httpUrl);
    await ask('LOGIN guest guest');
    assert.equal(await ask('SUB orders'), 'MSG 1 one amqp 0');
    socket[leave]();
  }
});

test('a page from another site needs a user of its own', async (t) => {
  const broker = await start(t);
  await api(broker, '/users/ann', 'PUT', { password: 'secret', tags: '' });
  await api(broker, '/permissions/%2F/ann', 'PUT', { configure: '', read: '', write: '' });
  const logIn = async (headers, login) => (await open(broker.httpUrl, { headers })).ask(`LOGIN ${login}`);
  assert.equal(await logIn({ origin: broker.httpUrl }, 'guest guest'), 'WELCOME');
  for (const headers of [
    { origin: 'https://shop.example' },
    { origin: 'null' },
    { origin: 'http://shop.example', host: 'shop.example' },
    { 'x-forwarded-for': '203.0.113.9' },
  ]) {
    assert.equal(await logIn(headers, 'guest guest'), 'ERROR the login was refused');
    assert.equal(await logIn(headers, 'ann secret'), 'WELCOME');
  }
});

test('the HTTPS port serves it, also behind a PROXY header', async (t) => {
  const authority = newAuthority();
  const secure = await start(t, { ...tlsSettings(t, authority), httpsPort: 0 });
  const { ask } = await open(secure.httpsUrl, { ca: authority.cert });
  assert.equal(await ask('LOGIN guest guest'), 'WELCOME');
  assert.equal((await api(secure, '/connections'))[0].ssl, true);

  const proxied = await start(t, { proxyProtocol: ['127.0.0.1'] });
  const throughProxy = ({ host, port }) => {
    const socket = createConnection(port, host);
    socket.write('PROXY TCP4 127.0.0.9 127.0.0.1 1234 80\r\n');
    return socket;
  };
  const client = await open(proxied.httpUrl, { createConnection: throughProxy });
  assert.equal(await client.ask('LOGIN guest guest'), 'WELCOME');
});

test('other subprotocols, paths and upgrades get an ordinary answer', async (t) => {
  const broker = await start(t);
  await assert.rejects(open(broker.httpUrl, {}, ['chat']), /400/);
  await assert.rejects(open(broker.httpUrl, {}, []), /400/);
  await assert.rejects(open(`${broker.httpUrl}/api`), /401/);
  await assert.rejects(open((await start(t, { linePort: 'off' })).httpUrl), /404/);
  const headers = { connection: 'Upgrade', upgrade: 'h2c' };
  const [answer] = await once(get(`${broker.httpUrl}/healthz`, { headers }), 'response');
  assert.equal(answer.resume().statusCode, 200);
});

test('a malformed frame closes the connection with its cause', async (t) => {
  const { socket } = await open((await start(t)).httpUrl);
  socket.send('LOGIN', { mask: false });
  assert.deepEqual((await once(socket, 'close')).map(String), ['1002', 'a frame has no mask']);
});

test('the reader gives the same bytes however the frames are cut into reads', () => {
  const sizes = fc.oneof(fc.nat(130), fc.constantFrom(65_535, 65_536));
  const cuts = fc.array(fc.integer({ min: 1, max: 20 }), { maxLength: 60, size: 'max' });
  const property = fc.property(fc.array(sizes), cuts, (payloadSizes, readSizes) => {
    const payloads = payloadSizes.map((size, index) => Buffer.alloc(size, `payload ${index}`));
    const frame = (payload, opcode, fin) => Sender.frame(Buffer.from(payload), { opcode, fin, mask: true });
    let rest = Buffer.concat(
      payloads.flatMap((payload, index) => [
        ...frame(payload, index % 2 === 0 ? 2 : 0, index % 2 === 1),
        ...frame(`ping ${index}`, 9, true),
      ]),
    );
    const [data, pings] = [[], []];
    const reader = new FrameReader({
      onData: (bytes) => data.push(Buffer.from(bytes)),
      onPing: (payload) => pings.push(String(payload)),
    });
    for (const size of [...readSizes, Infinity]) {
      reader.push(rest.subarray(0, size));
      rest = rest.subarray(size);
    }
    assert.ok(Buffer.concat(data).equals(Buffer.concat(payloads)));
    assert.deepEqual(
      pings,
      payloads.map((_, index) => `ping ${index}`),
    );
  });
  fc.assert(property, { seed: 1, numRuns: 30 });
});
