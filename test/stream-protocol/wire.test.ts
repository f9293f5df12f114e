// What the official clients cannot be made to send, or do not show.
import assert from 'node:assert/strict';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { gzipSync } from 'node:zlib';
import rhea from 'rhea';
import { startBroker } from '../../src/index.ts';
import { RESPONSE } from '../../src/protocols/stream/codec/frames.ts';
import { Deferred } from '../../src/support/async/deferred.ts';
import { ByteWriter } from '../../src/support/bytes/byte-writer.ts';
import { bodies, connect, consume, openChannel, range, uniqueName, until } from '../support/amqp.ts';
import { Client, data, described, queueAt } from '../support/amqp10.ts';
import {
  batchEntry,
  Code,
  COMPRESSORS,
  frame,
  Key,
  publishFrame,
  RawStream,
  simpleEntry,
  writeOffset,
} from '../support/raw-stream.ts';
import { passwordOf, Site } from '../support/site.ts';
import { api, rawStream } from './scene.ts';

const broker = await startBroker({ streamPort: 0, maxMessageSize: 100_000 });
after(() => broker.close());
const url = broker.streamUrl;

async function amqpReader(t, stream, more) {
  const channel = await openChannel(await connect(t, broker.amqpUrl));
  await channel.prefetch(1000);
  return {
    channel,
    consumer: await consume(channel, stream, { arguments: { 'x-stream-offset': 'first', ...more } }),
  };
}

test('a login or a virtual host that is refused gets its code, and the connection closes', async (t) => {
  const attempts = [
    [Code.authenticationFailure, (client) => client.logIn({ password: 'wrong' })],
    [Code.saslError, (client) => client.logIn({ response: 'guest' })],
    [Code.saslMechanismNotSupported, (client) => client.logIn({ mechanism: 'CRAM-MD5' })],
    [Code.authenticationFailure, (client) => client.logIn({ mechanism: 'EXTERNAL' })],
    [Code.virtualHostAccessFailure, async (client) => (await client.logIn()) && client.enter('missing')],
  ];
  for (const [code, attempt] of attempts) {
    const client = await RawStream.dial(t, url);
    assert.equal(await attempt(client), code);
    await until(() => client.isClosed);
  }
  const client = await RawStream.open(t, url, { mechanism: 'ANONYMOUS' });
  assert.deepEqual(client.advertised, { advertised_host: '127.0.0.1', advertised_port: new URL(url).port });
  assert.equal(await client.logIn(), Code.ok);
});

test('malformed input closes only its own connection, with a code', async (t) => {
  const { publish, stream } = await rawStream(t, url);
  const cases = [
    [Code.frameTooLarge, Buffer.of(0, 16, 0, 1)],
    [Code.unknownFrame, Buffer.alloc(4)],
    [Code.unknownFrame, frame(0x77)],
    [Code.unknownFrame, frame(Key.credit, (to) => to.u8(0).u16(1), 9)],
    [Code.unknownFrame, frame(Key.metadata, (to) => to.u32(1).u32(0xffffffff))],
    [Code.unknownFrame, frame(Key.publish, (to) => to.u8(0).u32(0xffffffff))],
    [Code.unknownFrame, frame(Key.publish, (to) => to.u8(0).u32(1).u64(0).u32(500))],
  ];
  for (const [code, bytes] of cases) {
    const client = await RawStream.open(t, url);
    await client.declare(0, stream);
    client.socket.write(bytes);
    const close = await client.take(Key.close);
    assert.deepEqual([close.u32(), close.u16()], [1, code]);
    client.socket.end();
    await until(() => client.isClosed);
  }
  const stranger = await RawStream.dial(t, url);
  stranger.send(Key.open, (to) => to.u32(1).string('/'));
  await stranger.take(Key.close);
  assert.deepEqual(await publish('fine'), [0]);
});

test('each request that cannot be carried out has its code', async (t) => {
  const { client, stream } = await rawStream(t, url, { 'max-age': '1h' });
  assert.equal(await client.create(stream, { 'max-age': '3600s' }), Code.streamAlreadyExists);
  for (const [name, properties] of [
    [stream, {}],
    ['amq.s', {}],
    ['', {}],
    ['s', { 'max-length-bytes': 'much' }],
    ['s', { 'message-ttl': '1000' }],
  ])
    assert.equal(await client.create(name, properties), Code.preconditionFailed);
  await api(broker, 'PUT', '/api/queues/%2F/classic', { durable: true });
  const channel = await openChannel(await connect(t, broker.amqpUrl));
  await channel.assertQueue('exclusive', { exclusive: true });
  for (const name of ['missing', 'classic', 'exclusive']) {
    assert.deepEqual(await client.lookUp(name), { code: Code.streamDoesNotExist, url: undefined });
    assert.equal(await client.declare(1, name), Code.streamDoesNotExist);
    assert.equal(await client.subscribe(1, name), Code.streamDoesNotExist);
    assert.equal((await client.ask(Key.delete, name)).code, Code.streamDoesNotExist);
  }
  assert.equal(await client.declare(0, stream), Code.preconditionFailed);
  assert.equal(await client.declare(1, stream, 'name'), Code.ok);
  for (const reference of ['name', 'x'.repeat(257), '\x01subscribed'])
    assert.equal(await client.declare(2, stream, reference), Code.preconditionFailed);
  assert.equal(await client.subscribe(0, stream), Code.ok);
  assert.equal(await client.subscribe(0, stream), Code.subscriptionIdAlreadyExists);
  assert.equal(
    await client.subscribe(1, stream, 'first', { 'single-active-consumer': 'true' }),
    Code.preconditionFailed,
  );
  assert.equal(
    (await client.request(Key.unsubscribe, (to) => to.u8(9))).code,
    Code.subscriptionIdDoesNotExist,
  );
  assert.equal(
    (await client.request(Key.deletePublisher, (to) => to.u8(9))).code,
    Code.publisherDoesNotExist,
  );
  assert.deepEqual(await client.query(Key.queryOffset, 'nobody', stream), [Code.noOffset, 0n]);
  client.send(Key.credit, (to) => to.u8(9).u16(1));
  assert.equal((await client.take(Key.credit | RESPONSE)).u16(), Code.subscriptionIdDoesNotExist);
  client.socket.write(publishFrame(9, [[5, simpleEntry('lost')]]));
  assert.deepEqual(await client.takeErrors(), [[5, Code.publisherDoesNotExist]]);
});

test('an entry that cannot be stored is refused by its id, and its neighbours are kept', async (t) => {
  const { client, stream } = await rawStream(t, url);
  const miscounted = batchEntry(['x', 'y']);
  miscounted.writeUInt16BE(3, 1);
  const entries = [
    simpleEntry('a'),
    simpleEntry('x'.repeat(100_001)),
    miscounted,
    batchEntry(['x'], 7),
    batchEntry([]),
    batchEntry(['x'.repeat(100_001)], 1, gzipSync),
    simpleEntry('b'),
  ];
  assert.deepEqual(
    await client.publish(
      0,
      entries.map((entry, id) => [id, entry]),
    ),
    [0, 6],
  );
  assert.deepEqual(
    await client.takeErrors(),
    [1, 2, 3, 4, 5].map((id) => [id, Code.preconditionFailed]),
  );
  await client.subscribe(0, stream);
  assert.deepEqual(await client.read(2), ['0:a', '1:b']);
});

test('every kind of offset begins at exactly its message', async (t) => {
  const { client, stream, publish } = await rawStream(t, url);
  await publish('a', 'b', 'c');
  const before = Date.now() + 2;
  await until(() => Date.now() > before + 2);
  await client.publish(0, [[0, batchEntry(['d', 'e'], 1, gzipSync)]]);
  const starts = [
    ['first', 0],
    [1, 1],
    [4, 4],
    [new Date(0), 0],
    [new Date(before), 3],
    ['last', 4],
    ['next', 5],
    [99, 5],
    [-1, 5],
    [new Date(9e12), 5],
  ];
  const readers = [];
  for (const [from, offset] of starts) {
    const reader = await RawStream.open(t, url);
    await reader.subscribe(0, stream, from);
    readers.push([reader, offset]);
    const { fields } = await client.request(Key.resolveOffsetSpec, (to) =>
      writeOffset(to.string(stream), from),
    );
    assert.deepEqual([fields.u16(), fields.u64()], [4, offset]);
  }
  await publish('f');
  const all = 'abcdef'.split('').map((body, offset) => `${offset}:${body}`);
  for (const [reader, offset] of readers) assert.deepEqual(await reader.read(6 - offset), all.slice(offset));
});

test('a credit pays for one chunk, and a chunk keeps within the frame size', async (t) => {
  const { stream, publish } = await rawStream(t, url);
  const texts = range(6, (index) => `${index}`.repeat(3000));
  for (const text of texts) await publish(text);
  const reader = await RawStream.dial(t, url);
  await reader.logIn();
  await reader.enter('/', 4096);
  await reader.subscribe(0, stream, 'first', { credit: 0 });
  for (const [credit, from] of [
    [0, 0],
    [1, 0],
    [2, 1],
    [3, 3],
  ]) {
    reader.send(Key.credit, (to) => to.u8(0).u16(credit));
    for (const text of texts.slice(from, from + credit))
      assert.deepEqual(
        (await reader.takeChunk()).messages.map(({ body }) => body),
        [text],
      );
    await reader.settle();
    assert.equal(reader.has(Key.deliver), false);
  }
});

test('a client that gets a close command has time to hang up', async (t) => {
  const client = await RawStream.open(t, url);
  const start = performance.now();
  client.send(0x77);
  await until(() => client.isClosed);
  assert.ok(client.has(Key.close) && performance.now() - start > 1000);
});

test('a batch of identical messages is taken, though many of them fit in a byte', async (t) => {
  const { client, stream } = await rawStream(t, url);
  const entry = batchEntry(Array(2000).fill('same'), 4, COMPRESSORS[3]);
  assert.ok(entry.length < 2000 / 24);
  assert.equal((await client.publish(0, [[0, entry]])).length, 1);
  await client.subscribe(0, stream);
  assert.equal((await client.takeChunk()).messages.length, 2000);
});

test('a batch in any compression goes to a stream reader as it came, and to others message by message', async (t) => {
  const { client, stream } = await rawStream(t, url);
  // The batches are larger than a block of LZ4.
  const texts = (codec) => range(3, (index) => `${codec}${index}`.repeat(15_000));
  await client.publish(
    0,
    COMPRESSORS.map((compress, index) => [index, batchEntry(texts(index), index + 1, compress)]),
  );
  await client.subscribe(0, stream);
  for (const index of range(4)) {
    const { compressions, messages } = await client.takeChunk();
    assert.deepEqual([compressions, messages[0].offset], [[index + 1], 3 * index]);
  }
  assert.deepEqual(bodies(await (await amqpReader(t, stream)).consumer.take(12)), range(4, texts).flat());
});

test('bytes that are no message, and a batch that cannot be unpacked, stop no reader', async (t) => {
  const { client, stream } = await rawStream(t, url);
  const junk = new ByteWriter().longBytes(Buffer.from('junk')).view();
  const entries = [junk, batchEntry(['x', 'y'], 1, () => Buffer.from('not gzip')), simpleEntry('fine')];
  await client.publish(
    0,
    entries.map((entry, id) => [id, entry]),
  );
  const messages = await (await amqpReader(t, stream)).consumer.take(4);
  assert.deepEqual(bodies(messages), ['junk', 'not gzip', '', 'fine']);
  assert.match(messages[1].properties.headers['x-stream-unreadable'], /cannot decompress gzip/);
  await client.subscribe(0, stream, 2);
  assert.deepEqual(await client.read(2), ['2:', '3:fine']);
});

test("a batch's message is dead-lettered by itself, with its filter value", async (t) => {
  const { client, stream } = await rawStream(t, url);
  await client.publish(0, [[0, batchEntry(['a', 'b', 'c'], 1, gzipSync), 'red']]);
  const dead = uniqueName('dead');
  const routing = { 'x-subscription': 's', 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': dead };
  const { channel, consumer } = await amqpReader(t, stream, routing);
  await channel.assertQueue(dead);
  channel.reject((await consumer.take(3))[1], false);
  const letter = await until(() => channel.get(dead));
  assert.deepEqual([`${letter.content}`, letter.properties.headers['x-stream-filter-value']], ['b', 'red']);
});

test("a user-id that is not its publisher's reaches no consumer that would trust it", async (t) => {
  const { client, stream } = await rawStream(t, url);
  const from = (user) => {
    const message = { user_id: Buffer.from(user), message_id: 'id', body: data(user) };
    return new ByteWriter().longBytes(rhea.message.encode(message)).view();
  };
  const plain = Buffer.concat([from('admin'), from('guest')]);
  const compressed = new ByteWriter().u8(0x90).u16(2).u32(plain.length).longBytes(gzipSync(plain)).view();
  await client.publish(0, [
    [0, compressed],
    [1, from('admin')],
  ]);
  await api(broker, 'PUT', '/api/users/guest', { password: 'guest', tags: 'administrator,impersonator' });
  await client.publish(0, [[2, from('admin')]]);
  await api(broker, 'PUT', '/api/users/guest', { password: 'guest', tags: 'administrator' });
  const expected = [undefined, 'guest', undefined, 'admin'];

  const dead = uniqueName('dead');
  const routing = { 'x-subscription': 's', 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': dead };
  const { channel, consumer } = await amqpReader(t, stream, routing);
  await channel.assertQueue(dead);
  const messages = await consumer.take(4);
  assert.deepEqual(
    messages.map(({ properties }) => properties.userId),
    expected,
  );
  channel.reject(messages[0], false);
  for (const { content, properties } of [messages[0], await until(() => channel.get(dead))])
    assert.deepEqual(
      [
        `${content}`,
        properties.messageId,
        properties.userId,
        properties.headers['x-stream-unverified-user-id'],
      ],
      ['admin', 'id', undefined, 'admin'],
    );

  const filter = { offset: described('rabbitmq:stream-offset-spec', 'first') };
  const receiver = await (
    await Client.open(t, broker.amqpUrl)
  ).receiver({ address: queueAt(stream), filter });
  assert.deepEqual(
    (await receiver.take(4)).map(({ message }) => message.user_id?.toString()),
    expected,
  );
});

test('compaction thins a batch, and a reader gets the rest at their offsets', async (t) => {
  const { client, stream } = await rawStream(t, url, {
    compact: 'true',
    'key-header': 'x-stream-filter-value',
  });
  await client.publish(0, [
    [0, batchEntry(['a1', 'a2'], 1, gzipSync), 'a'],
    [1, simpleEntry('b1'), 'b'],
    [2, simpleEntry('b2'), 'b'],
    [3, simpleEntry('c1'), 'c'],
  ]);
  await api(broker, 'POST', `/api/keyway/queues/%2F/${stream}/compact`);
  await until(async () => (await api(broker, 'GET', `/api/queues/%2F/${stream}`)).json.messages === 3);
  await api(broker, 'POST', '/api/keyway/erase');
  await client.subscribe(0, stream);
  assert.deepEqual(await client.read(3), ['1:a2', '3:b2', '4:c1']);
});

test("a super stream's partition goes to another member only once the active member has answered", async (t) => {
  const name = uniqueName('super');
  await api(broker, 'PUT', `/api/stream/super-streams/%2F/${name}`, { partitions: 2 });
  const [first, second] = [await RawStream.open(t, url), await RawStream.open(t, url)];
  const join = (client) =>
    client.subscribe(0, `${name}-1`, 'first', {
      'single-active-consumer': 'true',
      name: 'g',
      'super-stream': name,
    });
  const takeUpdate = async (client, isActive) => {
    const fields = await client.take(Key.consumerUpdate);
    const id = fields.u32();
    assert.deepEqual([fields.u8(), fields.u8()], [0, Number(isActive)]);
    return (from) =>
      client.send(Key.consumerUpdate | RESPONSE, (to) => writeOffset(to.u32(id).u16(Code.ok), from));
  };
  await first.declare(0, `${name}-1`);
  await first.publish(0, [[0, simpleEntry('a')]]);
  await join(first);
  (await takeUpdate(first, true))('none');
  assert.deepEqual(await first.read(1), ['0:a']);
  await join(second);
  const answer = await takeUpdate(first, false);
  await first.publish(0, [[1, simpleEntry('b')]]);
  await second.settle();
  assert.deepEqual([first.has(Key.deliver), second.has(Key.consumerUpdate)], [false, false]);
  answer('none');
  (await takeUpdate(second, true))(1);
  assert.deepEqual(await second.read(1), ['1:b']);
  second.socket.destroy();
  await takeUpdate(first, true);
});

test('a client hears once that its stream is deleted, and its ids are free again', async (t) => {
  const { client, stream } = await rawStream(t, url);
  await client.subscribe(0, stream);
  await api(broker, 'DELETE', `/api/queues/%2F/${stream}`);
  const update = await client.take(Key.metadataUpdate);
  assert.deepEqual([update.u16(), update.string()], [Code.streamNotAvailable, stream]);
  await client.create(stream);
  client.socket.write(publishFrame(0, [[1, simpleEntry('late')]]));
  assert.deepEqual(await client.takeErrors(), [[1, Code.publisherDoesNotExist]]);
  assert.deepEqual([await client.declare(0, stream), await client.subscribe(0, stream)], [Code.ok, Code.ok]);
  assert.equal(client.has(Key.metadataUpdate), false);
});

test('each command takes its right, a lost right ends a use, and refusals are audited', async (t) => {
  const { stream } = await rawStream(t, url);
  const grant = (read) =>
    api(broker, 'PUT', '/api/permissions/%2F/reader', { configure: '', write: '', read });
  await api(broker, 'PUT', '/api/users/reader', { password: 'secret', tags: '' });
  await grant(`^${stream}$`);
  const client = await RawStream.open(t, url, { user: 'reader', password: 'secret' });
  assert.equal(await client.declare(0, stream), Code.accessRefused);
  assert.equal(await client.create('other'), Code.accessRefused);
  assert.equal((await client.lookUp('other')).code, Code.accessRefused);
  for (const key of [Key.delete, Key.deleteSuperStream])
    assert.equal((await client.ask(key, stream)).code, Code.accessRefused);
  assert.equal(await client.subscribe(0, stream), Code.ok);
  await grant('');
  await client.take(Key.metadataUpdate);
  assert.equal(await client.subscribe(0, stream), Code.accessRefused);
  client.storeOffset('reader', stream, 1);
  assert.deepEqual(await client.query(Key.queryOffset, 'reader', stream), [Code.accessRefused, 0n]);
  assert.deepEqual((await api(broker, 'GET', `/api/stream/%2F/${stream}/tracking`)).json.offsets, {});
  await until(async () =>
    JSON.stringify((await api(broker, 'GET', '/api/keyway/audit')).json).includes('declarePublisher'),
  );
});

test('sequences and stored offsets outlive a restart', async (t) => {
  const dataDir = await mkdtemp(join(tmpdir(), 'keyway-stream-'));
  let own = await startBroker({ dataDir, streamPort: 0 });
  t.after(() => own.close().then(() => rm(dataDir, { recursive: true })));
  const items = (...ids) => ids.map((id) => [id, simpleEntry(`m${id}`)]);
  let client = await RawStream.open(t, own.streamUrl);
  await client.create('s');
  await client.declare(0, 's', 'producer');
  assert.deepEqual(await client.publish(0, items(0, 1, 1, 5, 3)), [0, 1, 1, 5, 3]);
  client.storeOffset('reader', 's', 2n ** 64n - 1n);
  await client.query(Key.queryOffset, 'reader', 's');
  await own.close();

  own = await startBroker({ dataDir, streamPort: 0 });
  client = await RawStream.open(t, own.streamUrl);
  assert.deepEqual(await client.query(Key.queryPublisherSequence, 'producer', 's'), [Code.ok, 5n]);
  assert.deepEqual(await client.query(Key.queryOffset, 'reader', 's'), [Code.ok, 2n ** 64n - 1n]);
  await client.declare(0, 's', 'producer');
  assert.deepEqual(await client.publish(0, items(4, 5, 6)), [4, 5, 6]);
  await client.subscribe(0, 's');
  assert.deepEqual(await client.read(4), ['0:m0', '1:m1', '2:m5', '3:m6']);
});

test('an alarm holds a publish back while readers go on', async (t) => {
  const { client, stream, publish } = await rawStream(t, url);
  await publish('old');
  const rss = t.mock.method(process.memoryUsage, 'rss', () => 2 ** 50);
  await until(async () => (await api(broker, 'GET', '/api/health/checks/alarms')).status === 503);
  const held = publish('held');
  const states = async () =>
    (await api(broker, 'GET', '/api/stream/connections')).json.map(({ state }) => state);
  await until(async () => (await states()).includes('blocked'));
  const reader = await RawStream.open(t, url);
  await reader.subscribe(0, stream);
  assert.deepEqual(await reader.read(1), ['0:old']);
  assert.equal(client.has(Key.publishConfirm), false);
  rss.mock.restore();
  assert.deepEqual(await held, [0]);
  assert.deepEqual(await reader.read(1), ['1:held']);
});

test('a long stream comes whole to a reader that takes its time', async (t) => {
  const { client, stream } = await rawStream(t, url);
  const texts = range(8000, (index) => `${index}`.padEnd(1000));
  for (let from = 0; from < texts.length; from += 500)
    await client.publish(
      0,
      texts.slice(from, from + 500).map((text, id) => [id, simpleEntry(text)]),
    );
  const reader = await RawStream.open(t, url);
  await reader.subscribe(0, stream, 'first', { credit: 0 });
  reader.socket.pause();
  reader.send(Key.credit, (to) => to.u8(0).u16(1000));
  await until(async () =>
    (await api(broker, 'GET', '/api/stream/consumers')).json.some(({ consumed }) => consumed > 0),
  );
  reader.socket.resume();
  assert.deepEqual(
    await reader.read(texts.length),
    texts.map((text, offset) => `${offset}:${text}`),
  );
});

test('a node that has lost its lease tells no sequence or offset', async (t) => {
  const site = await Site.open(t, { streamPort: 0 });
  const { stream } = await rawStream(t, site.server.streamUrl);
  const [client, other] = await Promise.all(range(2, () => RawStream.open(t, site.server.streamUrl)));
  for (const key of [Key.queryPublisherSequence, Key.queryOffset]) {
    const renewal = new Deferred();
    await site.vhost.queues.get(stream).log.store.synced();
    site.broker.cluster.leaseRenewal = renewal.promise;
    client.send(key, (to) => to.u32(0).string('name').string(stream));
    await other.settle();
    assert.equal(client.has(key | RESPONSE), false);
    site.broker.cluster.leaseRenewal = undefined;
    renewal.resolve();
    await client.take(key | RESPONSE);
  }
});

test('an offset that is stored often takes one record, and a deleted offset leaves nothing', async (t) => {
  const site = await Site.open(t, { streamPort: 0 });
  const { client, stream } = await rawStream(t, site.server.streamUrl);
  const queue = site.vhost.queues.get(stream);
  client.storeOffset('gone', stream, 1);
  await client.query(Key.queryOffset, 'gone', stream);
  const write = t.mock.method(queue.log.store, 'write');
  for (const offset of range(100)) queue.storedOffsets.set('kept', BigInt(offset));
  await queue.log.store.synced();
  assert.equal(write.mock.callCount(), 1);
  await queue.unsubscribe('gone');
  await site.crash();
  assert.deepEqual([...site.vhost.queues.get(stream).log.notes], [['\x01offset kept', '99']]);
});

test("the messages that wait for a connection's credits are bounded, and all come in the end", async (t) => {
  const { client, stream, publish } = await rawStream(t, url);
  const [ids, large] = [range(120), 'x'.repeat(99_000)];
  await publish('small');
  await publish(large);
  const reader = await RawStream.dial(t, url);
  await reader.logIn();
  await reader.enter('/', 4096);
  for (const id of ids) await reader.subscribe(id, stream, 'first', { credit: 1 });
  assert.equal((await reader.read(ids.length)).length, ids.length);
  await client.settle();
  const { json: lags } = await api(broker, 'GET', `/api/keyway/lag/%2F/${stream}`);
  assert.equal(lags.filter(({ lag }) => lag === 0).length, Math.ceil(2 ** 23 / large.length));
  const { json: consumers } = await api(broker, 'GET', '/api/stream/consumers');
  const own = consumers.filter(({ queue }) => queue.name === stream);
  assert.deepEqual(new Set(own.map((each) => each.offset_lag)), new Set([1]));
  for (const id of ids) reader.send(Key.credit, (to) => to.u8(id).u16(1));
  assert.deepEqual(new Set(await reader.read(ids.length)), new Set([`1:${large}`]));
});

test("a page of a batch's messages is measured by those messages, and not by the batch", async (t) => {
  const { stream, publish } = await rawStream(t, url);
  await publish(...range(500, () => 'x'.repeat(100)));
  const { json } = await api(broker, 'GET', `/api/keyway/queues/%2F/${stream}/messages?from=0&count=500`);
  assert.equal(json.messages.length, 500);
});

test('a request for metadata logs one of its refusals', async (t) => {
  const site = await Site.open(t, { streamPort: 0 });
  const user = site.addUser('nobody', { configure: '', write: '', read: '' });
  const client = await RawStream.open(t, site.server.streamUrl, { user, password: passwordOf(user) });
  await client.request(Key.metadata, (to) => to.strings(range(50, String)));
  assert.equal(site.log.filter((line) => line.includes('refusing a request')).length, 1);
});

test('the statistics end at the last message that is left', async (t) => {
  const site = await Site.open(t, { streamPort: 0 });
  const { client, stream, publish } = await rawStream(t, site.server.streamUrl);
  await publish('kept', 'as if a tombstone');
  site.vhost.queues.get(stream).log.retained.ack(1);
  const { fields } = await client.ask(Key.streamStats, stream);
  assert.equal(new Map(fields.list(() => [fields.string(), fields.bigint()])).get('committed_offset'), 0n);
});
