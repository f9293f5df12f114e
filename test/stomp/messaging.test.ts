// What STOMP's clients see on any broker. With TEST_STOMP_URL and TEST_AMQP_URL, this file runs against RabbitMQ's plug-in.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { bodies, connect, consume, drain, openChannel, publish, uniqueName, until } from '../support/amqp.ts';
import { openBroker } from '../support/broker.ts';
import { frame, RawStomp, texts } from '../support/raw-stomp.ts';

const { TEST_STOMP_URL, TEST_AMQP_URL } = process.env;
const { stompUrl, amqpUrl } = TEST_STOMP_URL
  ? { stompUrl: TEST_STOMP_URL, amqpUrl: TEST_AMQP_URL }
  : await openBroker(undefined, { stompPort: 0 });

async function open(t, headers) {
  const name = uniqueName();
  const channel = await openChannel(await connect(t, amqpUrl));
  const another = (more) => RawStomp.open(t, stompUrl, more);
  const readyIs = (count, queue = name) =>
    until(async () => (await channel.checkQueue(queue)).messageCount === count);
  return { name, queue: `/queue/${name}`, channel, another, readyIs, client: await another(headers) };
}

async function fill(client, destination, contents, headers) {
  for (const body of contents) await client.send(destination, body, headers);
}

test('each version is agreed, and acks by its own header', async (t) => {
  for (const [accepted, version] of [
    [undefined, '1.0'],
    ['1.0,1.1', '1.1'],
    ['1.1,1.2,2.0', '1.2'],
  ]) {
    const { client, queue, readyIs } = await open(t, { 'accept-version': accepted });
    assert.equal(client.connected.version, version);
    await fill(client, queue, ['one', 'two']);
    await client.subscribe(queue, { ack: 'client', id: accepted && 's' });
    const [{ headers }] = await client.take(2);
    assert.equal(headers.subscription, accepted && 's');
    await client.request(
      'ACK',
      version === '1.2' ? { id: headers.ack } : { 'message-id': headers['message-id'] },
    );
    await client.request('DISCONNECT');
    await client.closed();
    await readyIs(1);
  }
  await assert.rejects(RawStomp.open(t, stompUrl, { 'accept-version': '2.0' }), /Version mismatch/);
});

test('/queue declares a durable queue with the arguments in the headers, and /amq/queue declares none', async (t) => {
  const { client, channel, name, queue } = await open(t);
  await client.send(`/amq${queue}`, 'before the queue');
  await fill(client, queue, ['one', 'two', 'three'], { 'x-max-length': 2, 'x-dead-letter-exchange': '7' });
  await channel.assertQueue(name, { durable: true, maxLength: 2, deadLetterExchange: '7' });
  await client.subscribe(`/amq${queue}`);
  const messages = await client.take(2);
  assert.deepEqual([...texts(messages), messages[0].headers.destination], ['two', 'three', queue]);
  await assert.rejects(client.subscribe('/amq/queue/missing', { id: 2 }), /not_found.*no queue 'missing'/);
});

test('/topic and /exchange give each subscription its own queue', async (t) => {
  const { client, channel, name, another } = await open(t);
  await channel.assertExchange(`${name}/x`, 'direct');
  const other = await another();
  await client.subscribe(`/topic/${name}.*`);
  await other.subscribe(`/topic/${name}.#`);
  await other.subscribe(`/exchange/${name}%2Fx/a%2Fb`, { id: 'x' });
  await client.send(`/topic/${name}.a.b`, 'deep');
  await publish(channel, 'amq.topic', `${name}.a`, ['shallow']);
  assert.deepEqual(texts(await client.take(1)), ['shallow']);
  assert.deepEqual(texts(await other.take(2)), ['deep', 'shallow']);
  await other.request('UNSUBSCRIBE', { id: 's' });
  await client.send(`/topic/${name}.a.b`, 'unheard');
  await client.send(`/exchange/${name}%2Fx/a%2Fb`, 'direct');
  const [{ headers }] = await other.take(1);
  assert.deepEqual([headers.subscription, headers.destination], ['x', `/exchange/${name}%2Fx/a%2Fb`]);
});

test('a durable subscription keeps its messages, under the name that RabbitMQ gives it, until it is deleted', async (t) => {
  const { client, channel, another } = await open(t);
  const durable = { id: 'sub1', durable: true, 'auto-delete': false };
  await client.subscribe('/topic/news', durable);
  await client.request('DISCONNECT');
  await publish(channel, 'amq.topic', 'news', ['while away']);
  const back = await another();
  await back.subscribe('/topic/news', durable);
  assert.deepEqual(texts(await back.take(1)), ['while away']);
  await back.request('UNSUBSCRIBE', { id: 'sub1' });
  await channel.checkQueue('stomp-subscription-3s4irqJthQ3H4dD5yQR4Qw');
  await back.subscribe('/topic/news', durable);
  await back.request('UNSUBSCRIBE', durable);
  await assert.rejects(channel.checkQueue('stomp-subscription-3s4irqJthQ3H4dD5yQR4Qw'), /404/);
});

test('subscribers that name one queue share its messages', async (t) => {
  const { client, name, another } = await open(t);
  const workers = [client, await another()];
  const shared = {
    'x-queue-name': name,
    durable: true,
    'auto-delete': false,
    ack: 'client',
    'prefetch-count': 1,
  };
  for (const worker of workers) await worker.subscribe(`/topic/${name}`, shared);
  await fill(client, `/topic/${name}`, ['one', 'two']);
  assert.deepEqual(texts([...(await workers[0].take(1)), ...(await workers[1].take(1))]).sort(), [
    'one',
    'two',
  ]);
});

test('ack:client is cumulative, client-individual is not, and prefetch-count caps both', async (t) => {
  for (const [ack, left] of [
    ['client', ['c', 'd', 'e', 'f']],
    ['client-individual', ['a', 'c', 'd', 'e', 'f']],
  ]) {
    const { client, channel, name, queue, readyIs } = await open(t);
    await fill(client, queue, 'abcdef');
    await client.subscribe(queue, { ack, 'prefetch-count': 3 });
    const messages = await client.take(3);
    await readyIs(3);
    await client.answer('ACK', messages[1]);
    await readyIs(left.length - 3);
    client.socket.destroy();
    await readyIs(left.length);
    assert.deepEqual(bodies(await drain(channel, name)), left);
  }
});

test('NACK requeues, or with requeue:false dead-letters', async (t) => {
  const { client, name, queue } = await open(t);
  const settings = { 'x-queue-type': 'quorum', 'x-dead-letter-exchange': 'amq.topic' };
  await client.subscribe(`/topic/${name}`, { id: 'dead' });
  await client.subscribe(queue, { ack: 'client', ...settings });
  await client.send(`/amq${queue}`, 'poison');
  const [first] = await client.take(1);
  await client.answer('NACK', first);
  const [again] = await client.take(1);
  const { redelivered, 'x-acquired-count': count } = again.headers;
  assert.deepEqual([first.headers.redelivered, redelivered, count], ['false', 'true', '1']);
  await client.answer('NACK', again, { requeue: false });
  const [{ headers }] = await client.take(1);
  assert.deepEqual([headers.subscription, headers['x-first-death-reason']], ['dead', 'rejected']);
});

test('a transaction holds its SENDs, their receipts and its ACKs until COMMIT, and ABORT drops them', async (t) => {
  const { client, channel, name, queue, readyIs } = await open(t);
  const out = `${name}.out`;
  await channel.assertQueue(out);
  await client.send(queue, 'order');
  await client.subscribe(queue, { ack: 'client-individual' });
  const [order] = await client.take(1);
  for (const transaction of ['dropped', 'kept']) await client.request('BEGIN', { transaction });
  const work = async (transaction) => {
    const headers = { destination: `/amq/queue/${out}`, transaction, receipt: transaction, persistent: true };
    client.write('SEND', headers, transaction);
    await client.answer('ACK', order, { transaction });
    await readyIs(0, out);
  };
  await work('dropped');
  await client.request('ABORT', { transaction: 'dropped' });
  await work('kept');
  client.write('COMMIT', { transaction: 'kept' });
  assert.equal((await client.next('RECEIPT')).headers['receipt-id'], 'kept');
  await assert.rejects(client.request('COMMIT', { transaction: 'kept' }), /Bad transaction/);
  client.socket.destroy();
  await until(async () => (await channel.checkQueue(name)).consumerCount === 0);
  assert.deepEqual([bodies(await drain(channel, name)), bodies(await drain(channel, out))], [[], ['kept']]);
});

test('a connection that ends in a transaction gives back what the transaction acked', async (t) => {
  const { client, queue, readyIs } = await open(t);
  await client.send(queue, 'order');
  await client.subscribe(queue, { ack: 'client' });
  await client.request('BEGIN', { transaction: 't' });
  await client.answer('ACK', (await client.take(1))[0], { transaction: 't' });
  await client.request('UNSUBSCRIBE', { id: 's' });
  client.socket.destroy();
  await readyIs(1);
});

test('a temporary queue takes replies from STOMP and from AMQP, and goes with its connection', async (t) => {
  const { client, channel, name, queue, another } = await open(t);
  const server = await another();
  await fill(client, queue, ['one', 'two'], { 'reply-to': '/temp-queue/answers' });
  const { replyTo } = (await channel.get(name, { noAck: true })).properties;
  await publish(channel, '', replyTo, ['from AMQP']);
  await server.subscribe(queue);
  const [request] = await server.take(1);
  assert.equal(request.headers['reply-to'], `/reply-queue/${replyTo}`);
  await server.send(request.headers['reply-to'], 'from STOMP');
  const replies = await client.take(2);
  assert.deepEqual(texts(replies), ['from AMQP', 'from STOMP']);
  assert.equal(replies[0].headers.subscription, '/temp-queue/answers');
  await client.request('DISCONNECT');
  await until(async () => {
    const probe = await openChannel(await connect(t, amqpUrl));
    return probe
      .checkQueue(replyTo)
      .catch(({ code }) => code)
      .then((code) => code === 404);
  });
});

test('a stream is read from an offset or a time, and by a filter', async (t) => {
  const { client, queue, another } = await open(t);
  for (const value of 'abc')
    await client.send(queue, value, { 'x-queue-type': 'stream', 'x-stream-filter-value': value });
  const read = async (offset, count, more) => {
    const reader = await another();
    await reader.subscribe(`/amq${queue}`, {
      ack: 'client',
      'prefetch-count': 9,
      'x-stream-offset': offset,
      ...more,
    });
    return (await reader.take(count)).map(({ headers, body }) => `${headers['x-stream-offset']}${body}`);
  };
  assert.deepEqual(await read('first', 3), ['0a', '1b', '2c']);
  assert.deepEqual(await read('offset=2', 1), ['2c']);
  assert.deepEqual(await read('timestamp=1', 1), ['0a']);
  assert.deepEqual(await read('first', 2, { 'x-stream-filter': 'b,c' }), ['1b', '2c']);
});

test('headers are AMQP properties in both directions, and a body may be any bytes', async (t) => {
  const { client, channel, name } = await open(t);
  const body = Buffer.from([0, 255, 10, 10, 0, 13]);
  const headers = {
    'content-type': 'application/octet-stream',
    'content-encoding': 'raw',
    'correlation-id': 'c-1',
    'amqp-message-id': 'm-1',
    'reply-to': '/queue/replies',
    priority: '7',
    expiration: '60000',
    timestamp: '1700000000',
    type: 'paid',
    'user-id': 'guest',
    'app-id': 'shop',
    persistent: 'true',
    'odd\\cname': 'a\\cb\\nc\\\\ é ',
  };
  await channel.assertQueue(name);
  await client.send(`/amq/queue/${name}`, body, headers);
  const { content, properties } = await channel.get(name, { noAck: true });
  assert.deepEqual(content, body);
  assert.deepEqual(
    { ...properties, headers: properties.headers['odd:name'] },
    {
      contentType: 'application/octet-stream',
      contentEncoding: 'raw',
      correlationId: 'c-1',
      messageId: 'm-1',
      replyTo: '/queue/replies',
      priority: 7,
      expiration: '60000',
      timestamp: 1_700_000_000,
      type: 'paid',
      userId: 'guest',
      appId: 'shop',
      deliveryMode: 2,
      clusterId: undefined,
      headers: 'a:b\nc\\ é ',
    },
  );
  await publish(channel, '', name, [body], {
    ...properties,
    headers: { 'odd:name': 'a:b\nc\\ é ' },
  });
  await client.subscribe(`/amq/queue/${name}`);
  const [message] = await client.take(1);
  assert.deepEqual(message.body, body);
  assert.deepEqual(message.headers, { ...message.headers, ...headers });
});

test('frames may have CRLF, repeat a header, and arrive a byte at a time between heart-beats', async (t) => {
  const { client, channel, name, queue } = await open(t);
  const bytes = Buffer.concat([
    Buffer.from(`\r\n\nSEND\r\ndestination:${queue}\r\nn:first\r\nn:second\r\n\r\nbody\0\n\n`),
    frame('SEND', { destination: queue, receipt: 'r' }, Buffer.from('\0\0')),
  ]);
  for (const byte of bytes)
    await new Promise((resolve) => client.socket.write(Buffer.of(byte), () => setImmediate(resolve)));
  await client.next('RECEIPT');
  const messages = await (await consume(channel, name)).take(2);
  assert.deepEqual([...bodies(messages), messages[0].properties.headers.n], ['body', '\0\0', 'first']);
});

test('heart-beats flow, and a client that promised them and is silent is dropped', async (t) => {
  const { client, another } = await open(t, { 'heart-beat': '0,100' });
  const silent = await another({ 'heart-beat': '100,0' });
  assert.deepEqual([client.connected['heart-beat'], silent.connected['heart-beat']], ['1000,0', '0,1000']);
  await silent.closed();
  await until(() => client.heartbeats > 0);
  assert.deepEqual([client.isClosed, silent.heartbeats], [false, 0]);
});

test('a request that cannot be carried out gets an ERROR with its cause', async (t) => {
  const { another, queue } = await open(t);
  await (await another()).send(queue, 'makes the queue');
  for (const [command, headers, cause] of [
    ['SEND', {}, /Missing destination/],
    ['SEND', { destination: '/queue/a/b' }, /Invalid destination/],
    ['SEND', { destination: '/temp-queue/a' }, /Invalid destination/],
    ['SEND', { destination: '/exchange/missing/a' }, /not_found/],
    ['SEND', { destination: queue, 'message-id': 1 }, /Invalid header/],
    ['SEND', { destination: queue, 'user-id': 'other' }, /precondition_failed.*user_id/],
    ['SEND', { destination: queue, expiration: 'soon' }, /precondition_failed.*expiration/],
    ['SEND', { destination: queue, transaction: 't' }, /Bad transaction/],
    ['SUBSCRIBE', { destination: queue, id: 1, 'x-max-length': 1 }, /inequivalent arg 'x-max-length'/],
    ['SUBSCRIBE', { destination: '/exchange/missing/a', id: 1 }, /not_found/],
    ['SUBSCRIBE', { destination: '/topic/a', durable: true }, /Missing header.*'id'/i],
    ['UNSUBSCRIBE', { id: 'none' }, /No subscription found/],
    ['ACK', { id: 'none' }, /Invalid header/],
    ['PUBLISH', {}, /Bad command/],
  ])
    await assert.rejects((await another()).request(command, headers), cause);
  await assert.rejects(another({ login: 'guest', passcode: 'wrong' }), /Bad CONNECT/);
  await assert.rejects(another({ host: 'missing' }), /Bad CONNECT/);
});
