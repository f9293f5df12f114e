// STOMP beside Keyway's storage, rights, alarms and API, and where Keyway differs from RabbitMQ's plug-in.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { Client } from '@stomp/stompjs';
import { WebSocket } from 'ws';
import { bodies, drain, publish, range, until } from '../support/amqp.ts';
import { newAuthority, tlsSettings } from '../support/authority.ts';
import { httpRequest } from '../support/http.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { frame, RawStomp, texts } from '../support/raw-stomp.ts';
import { passwordOf, Site } from '../support/site.ts';

async function open(t, settings) {
  const site = await Site.open(t, { stompPort: 0, ...settings });
  const another = (headers) => RawStomp.open(t, site.server.stompUrl, headers);
  const as = (login) => another({ login, passcode: passwordOf(login) });
  const get = async (path) =>
    (await httpRequest('GET', site.server.httpUrl + path, { login: 'guest:guest' })).text;
  return { site, another, as, get, client: await another(), channel: await site.channel() };
}

const answersTo = ({ inbox }) =>
  inbox.map(({ command, headers }) => [command, headers['receipt-id']].join(' '));

test('what has its receipt survives a power cut: messages, acks, commits and durable subscriptions', async (t) => {
  const { site, client, another } = await open(t);
  const durable = { id: 'd', durable: true, 'auto-delete': false, ack: 'client' };
  await client.subscribe('/topic/news', durable);
  for (const body of ['acked', 'acked in a transaction', 'kept']) await client.send('/topic/news', body);
  const messages = await client.take(3);
  await client.answer('ACK', messages[0]);
  await site.crash();

  const second = await another();
  await second.subscribe('/topic/news', durable);
  const again = await second.take(2);
  assert.deepEqual(texts(again), ['acked in a transaction', 'kept']);
  await second.request('BEGIN', { transaction: 't' });
  second.write('SEND', { destination: '/topic/news', transaction: 't', persistent: true }, 'committed');
  await second.answer('ACK', again[0], { transaction: 't' });
  await second.request('COMMIT', { transaction: 't' });
  await site.crash();

  const third = await another();
  third.write('SEND', { destination: '/topic/news', persistent: true }, 'before DISCONNECT');
  await third.request('DISCONNECT');
  await site.crash();
  const last = await another();
  await last.subscribe('/topic/news', durable);
  assert.deepEqual(texts(await last.take(3)), ['kept', 'committed', 'before DISCONNECT']);
});

test('receipts wait for the sync, keep their order, and go before a later ERROR', async (t) => {
  const { site, client } = await open(t);
  await client.send('/queue/q', 'first');
  let release;
  const held = new Promise((resolve) => (release = resolve));
  site.disk.beforeOperation = (name) => (/sync/i.test(name) ? held : undefined);
  client.write('SEND', { destination: '/queue/q', persistent: true, receipt: 'send' });
  client.write('BEGIN', { transaction: 't', receipt: 'begin' });
  client.write('SEND', { destination: '/nowhere/q', receipt: 'bad' });
  await until(() => site.vhost.queues.get('q').log.end === 2);
  await sleep(50);
  assert.deepEqual(client.inbox, []);
  release();
  await client.closed();
  assert.deepEqual(answersTo(client), ['RECEIPT send', 'RECEIPT begin', 'ERROR bad']);
});

test('a full disk holds up SENDs and their receipts, and loses nothing', async (t) => {
  const { site, client, channel, get } = await open(t);
  await client.send('/queue/q', 'before');
  site.disk.capacity = 0;
  client.write('SEND', { destination: '/queue/q', persistent: true, receipt: 1 }, 'first');
  await until(() => site.broker.alarms.reason);
  client.write('SEND', { destination: '/queue/q', persistent: true, receipt: 2 }, 'second');
  await until(async () => (await get('/api/connections')).includes('"state":"blocked"'));
  assert.deepEqual([site.vhost.queues.get('q').log.end, answersTo(client)], [2, []]);
  site.disk.capacity = Infinity;
  await until(() => client.inbox.length === 2);
  assert.deepEqual(bodies(await drain(channel, 'q')), ['before', 'first', 'second']);
});

test('a message that a full queue refuses gets an ERROR in place of its receipt', async (t) => {
  const { client, channel, another } = await open(t);
  await channel.assertQueue('q', { maxLength: 1, overflow: 'reject-publish' });
  client.socket.write(
    Buffer.concat(range(3, (receipt) => frame('SEND', { destination: '/queue/q', receipt }))),
  );
  await client.closed();
  assert.deepEqual(answersTo(client), ['RECEIPT 0', 'ERROR 1']);
  const careless = await another();
  careless.write('SEND', { destination: '/queue/q' });
  await assert.rejects(careless.request('DISCONNECT'), /a queue is full/);
  const batcher = await another();
  batcher.write('SEND', { destination: '/queue/q' });
  await assert.rejects(batcher.request('SEND', { destination: '/queue/roomy' }), /a queue is full/);
  const committer = await another();
  await committer.request('BEGIN', { transaction: 't' });
  committer.write('SEND', { destination: '/queue/q', transaction: 't' });
  await assert.rejects(committer.request('COMMIT', { transaction: 't' }), /precondition_failed/);
});

test('a cumulative ACK covers only its own subscription, and an ACK from another connection nothing', async (t) => {
  const { site, client, another } = await open(t);
  for (const id of 'ab') {
    await client.subscribe(`/queue/${id}`, { id, ack: 'client' });
    for (const body of '12') await client.send(`/queue/${id}`, body);
  }
  const messages = await client.take(4);
  await client.answer('ACK', messages[3]);
  await client.answer('ACK', messages[2]);
  const other = await another();
  await other.subscribe('/queue/a', { ack: 'client' });
  await assert.rejects(other.answer('ACK', messages[0]), /names no message of this connection/);
  await assert.rejects(client.answer('NACK', messages[2]), /Message not found/);
  assert.deepEqual(
    ['a', 'b'].map((name) => site.vhost.queues.get(name).account.total),
    [2, 0],
  );
});

test('a message can be answered after UNSUBSCRIBE', async (t) => {
  const { client, channel } = await open(t);
  for (const body of ['acked', 'returned']) await client.send('/queue/q', body);
  await client.subscribe('/queue/q', { ack: 'client-individual' });
  const [acked, returned] = await client.take(2);
  await client.request('UNSUBSCRIBE', { id: 's' });
  await client.answer('ACK', acked);
  await client.answer('NACK', returned);
  assert.deepEqual(bodies(await drain(channel, 'q')), ['returned']);
});

test('/queue takes a queue of any type that exists, and a stream has named subscriptions', async (t) => {
  const { client, channel, another } = await open(t);
  await channel.assertQueue('s', { arguments: { 'x-queue-type': 'stream' } });
  for (const body of ['one', 'two']) await client.send('/queue/s', body);
  const named = { ack: 'client', 'prefetch-count': 5, 'x-subscription': '7', 'x-dispatch': 'key-shared' };
  await client.subscribe('/queue/s', { ...named, 'x-stream-offset': 'first' });
  await client.answer('ACK', (await client.take(2))[0]);
  await client.request('DISCONNECT');
  const back = await another();
  await back.subscribe('/queue/s', named);
  assert.deepEqual(texts(await back.take(1)), ['two']);
  await assert.rejects(back.subscribe('/queue/s', { ...named, id: 2, 'x-message-ttl': 1 }), /x-message-ttl/);
});

test("a message's headers cannot forge those of its frame, in any version", async (t) => {
  const { channel, another } = await open(t);
  await channel.assertQueue('q');
  for (const version of ['1.0', '1.1', '1.2']) {
    const forged = { subscription: 'x', ack: 'x', 'content-length': '0', nul: 'a\0b', '': 'x', list: [1] };
    await publish(channel, '', 'q', ['body'], { headers: { ...forged, count: 3, note: 'a:b\nack:x' } });
    const client = await another({ 'accept-version': version });
    await client.subscribe('/queue/q');
    const [{ headers }] = await client.take(1);
    assert.deepEqual(headers, {
      subscription: 's',
      destination: '/queue/q',
      'message-id': headers['message-id'],
      redelivered: 'false',
      persistent: 'true',
      count: '3',
      note: version === '1.0' ? 'a:b\\nack:x' : 'a\\cb\\nack\\cx',
      'content-length': '4',
    });
    await client.request('DISCONNECT');
  }
});

test('a malformed frame gets an ERROR, and closes only its own connection', async (t) => {
  const { site, client, another } = await open(t);
  for (const [bytes, cause] of [
    ['SEND\ndestination:/queue/a\\t\n\n\0', /unknown escape/],
    ['SEND\nno colon\n\n\0', /no name and colon/],
    ['SEND\ncontent-length:-1\n\n\0', /not a number/],
    ['SEND\ncontent-length:1\n\nab\0', /does not end where/],
    ['SEND\nname:\xff\n\n\0', /UTF-8/],
  ]) {
    const bad = await another();
    bad.socket.write(bytes, 'latin1');
    await assert.rejects(bad.next('RECEIPT'), cause);
    await bad.closed();
  }
  await assert.rejects((await another()).subscribe('/topic/a', { id: '/temp-queue/a' }), /may not begin/);
  const early = await RawStomp.dial(t, site.server.stompUrl);
  await assert.rejects(early.send('/queue/a', ''), /Illegal command/);
  await client.send('/queue/a', 'unharmed');
});

test('permissions apply, a refused subscription leaves no queue, and a lost right ends the connection', async (t) => {
  const { site, as } = await open(t);
  const own = '^(own|stomp-subscription-)';
  site.addUser('ann', { configure: own, write: own, read: own });
  const durable = { durable: true, 'auto-delete': false };
  await assert.rejects((await as('ann')).subscribe('/topic/a', durable), /access_refused.*'amq.topic'/);
  await assert.rejects((await as('ann')).subscribe('/queue/other'), /access_refused.*'other'/);
  await assert.rejects((await as('ann')).send('/topic/a', ''), /access_refused.*'amq.topic'/);
  await assert.rejects((await as('ann')).send('/queue/own', ''), /access_refused.*'amq.default'/);
  for (const destination of ['/queue/q', '/topic/a']) {
    for (const headers of [
      { ack: 'never' },
      { ack: 'client', 'prefetch-count': 'many' },
      { 'x-priority': 'high' },
      { 'x-queue-type': 'stream' },
    ])
      await assert.rejects((await as('guest')).subscribe(destination, { ...durable, ...headers }));
  }
  assert.equal(site.vhost.queues.size, 0);
  await (await as('guest')).subscribe('/queue/kept', { id: 'first' });
  await assert.rejects((await as('guest')).subscribe('/queue/kept', { ack: 'never' }));
  assert.equal(site.vhost.queues.size, 1);
  const ann = await as('ann');
  await ann.subscribe('/queue/own');
  site.permit('ann', { read: '' });
  await assert.rejects(ann.take(1), /access_refused/);
});

test('a client logs in by certificate or by a password with any characters, and host names the virtual host', async (t) => {
  const authority = newAuthority();
  const { site, another } = await open(t, { ...tlsSettings(t, authority), stompsPort: 0, amqpsPort: 0 });
  const tls = { ca: authority.cert, ...authority.issue(site.addUser('shop')) };
  await RawStomp.open(t, site.server.stompsUrl, { tls });
  site.permit(site.addUser('a:b\\c'), {}, site.broker.addVirtualHost('other'));
  await another({ login: 'a:b\\c', passcode: passwordOf('a:b\\c'), host: 'other' });
  const escaping = await RawStomp.dial(t, site.server.stompUrl);
  escaping.write('STOMP', {
    'accept-version': '1.2',
    login: 'a\\cb\\\\c',
    passcode: passwordOf('a\\cb\\\\c'),
    host: 'localhost',
  });
  await escaping.next('CONNECTED');
  const logins = [...site.broker.connections.all].map(
    ({ principal, sessions: [session] }) => `${principal.name} ${session.vhost.name}`,
  );
  assert.deepEqual(logins.slice(2), ['shop /', 'a:b\\c other', 'a:b\\c /']);
});

test('deleting the queue, passing the consumer timeout and stopping the broker each end with an ERROR', async (t) => {
  const clock = new ManualClock();
  const { site, client, channel, another } = await open(t, { clock });
  await client.subscribe('/queue/gone');
  await channel.deleteQueue('gone');
  await assert.rejects(client.take(1), { message: /Server cancelled subscription/ });
  const slow = await another();
  await slow.subscribe('/queue/q', { ack: 'client', 'x-queue-type': 'quorum', 'x-consumer-timeout': 1000 });
  await slow.send('/queue/q', 'slow');
  await slow.take(1);
  await clock.pass(1000);
  await assert.rejects(slow.take(1), /not acknowledged within 1000 ms/);
  assert.deepEqual(bodies(await drain(channel, 'q')), ['slow']);
  const last = await another();
  await site.server.close();
  await assert.rejects(last.take(1), /the broker is stopping/);
});

test('connections, consumers and counts show in the API and the metrics', async (t) => {
  const { client, get } = await open(t);
  await client.subscribe('/queue/q', { ack: 'client', 'prefetch-count': 4 });
  await client.send('/queue/q', 'one');
  const connection = JSON.parse(await get('/api/connections')).find(
    ({ protocol }) => protocol === 'STOMP 1.2',
  );
  assert.equal(connection.user, 'guest');
  const [{ consumer_tag: tag, prefetch_count: prefetch, queue }] = JSON.parse(await get('/api/consumers'));
  assert.deepEqual([tag, prefetch, queue.name], ['s', 4, 'q']);
  assert.ok(JSON.parse(await get('/api/overview')).listeners.some(({ protocol }) => protocol === 'stomp'));
  const metrics = await get('/metrics');
  for (const name of ['messages_received_total', 'messages_confirmed_total', 'consumers', 'publishers'])
    assert.match(metrics, new RegExp(`^rabbitmq_global_${name}\\{protocol="stomp"\\} 1$`, 'm'));
});

test('over WebSocket each frame is one message, binary only if its body is, and a slow reader is sent no more', async (t) => {
  const { site, channel } = await open(t, { inMemory: true });
  const url = `${site.server.httpUrl.replace('http', 'ws')}/ws`;
  const socket = new WebSocket(url);
  const messages = [];
  socket.on('message', (bytes, isBinary) => messages.push({ bytes, isBinary }));
  await once(socket, 'open');
  await channel.assertQueue('q');
  const contents = ['text', Buffer.of(255, 0), 'é'.repeat(200_000), ''];
  await publish(channel, '', 'q', contents);
  socket.send(Buffer.concat([frame('CONNECT'), frame('SUBSCRIBE', { destination: '/queue/q' })]));
  await until(() => messages.length === 5);
  assert.deepEqual(
    messages.slice(1).map(({ bytes, isBinary }) => [bytes.subarray(bytes.indexOf('\n\n') + 2, -2), isBinary]),
    contents.map((content) => [Buffer.from(content), Buffer.isBuffer(content)]),
  );
  socket.pause();
  await publish(
    channel,
    '',
    'q',
    range(100, () => Buffer.alloc(256 << 10)),
  );
  assert.ok((await channel.checkQueue('q')).messageCount > 0);
  socket.resume();
  await until(() => messages.length === 105);
});

test('a WebSocket is held to the limit before login, and a page from another site gets no client certificate', async (t) => {
  const authority = newAuthority();
  const { site } = await open(t, { ...tlsSettings(t, authority), stompsPort: 0, amqpsPort: 0, httpsPort: 0 });
  const tls = { ca: authority.cert, ...authority.issue(site.addUser('shop')) };
  const answerTo = async (bytes, origin, fin = true) => {
    const socket = new WebSocket(`${site.server.httpsUrl.replace('http', 'ws')}/ws`, { ...tls, origin });
    await once(socket, 'open');
    socket.send(bytes, { fin });
    return String((await once(socket, 'message'))[0]);
  };
  assert.match(await answerTo(frame('CONNECT'), site.server.httpsUrl), /^CONNECTED/);
  assert.equal([...site.broker.connections.all].at(-1).principal.name, 'shop');
  assert.match(await answerTo(frame('CONNECT'), 'https://shop.example'), /^ERROR\nmessage:Bad CONNECT/);
  assert.match(await answerTo('x'.repeat(20_000), undefined, false), /larger than 16384 bytes/);
});

test('stomp.js sends and receives over WebSocket', async (t) => {
  const { site, get } = await open(t);
  const url = `${site.server.httpUrl.replace('http', 'ws')}/ws`;
  const client = new Client({
    webSocketFactory: () => new WebSocket(url, client.stompVersions.protocolVersions()),
  });
  t.after(() => client.deactivate());
  await new Promise((onConnect) => Object.assign(client, { onConnect }).activate());
  const message = await new Promise((resolve) => {
    client.subscribe('/topic/a', resolve);
    client.publish({ destination: '/topic/a', binaryBody: Uint8Array.of(0, 200), headers: { note: 'a:b' } });
  });
  assert.deepEqual([[...message.binaryBody], message.headers.note], [[0, 200], 'a:b']);
  assert.match(await get('/api/connections'), /"Web STOMP 1\.2"/);
});
