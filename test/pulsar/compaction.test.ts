import assert from 'node:assert/strict';
import { test } from 'node:test';
import { isUnacked } from '../../src/protocols/pulsar/format/ack-sets.ts';
import { BatchLayout } from '../../src/protocols/pulsar/format/batch.ts';
import { compress, COMPRESSIONS, decompress } from '../../src/protocols/pulsar/format/compression.ts';
import { isChecksumRight, readEntry } from '../../src/protocols/pulsar/format/entry.ts';
import { until } from '../support/amqp.ts';
import { httpRequest } from '../support/http.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { batchOf, batchPayload, entryOf } from '../support/raw-pulsar.ts';
import { Site } from '../support/site.ts';

const TOPIC = 'persistent/public/default/t';
const COMPACTED = { readsCompacted: true };
const pairsOf = (text) => text.split(' ').map((pair) => pair.split('='));
const single = (pair, metadata) =>
  entryOf(pair.split('=')[1], { key: pair.split('=')[0] || undefined, ...metadata });
let readers = 0;

/** Every body in an entry, with those that its ack set hides. */
function bodiesIn({ entry }) {
  assert.ok(isChecksumRight(entry, 0, entry.length));
  const { metadata, payloadStart } = readEntry(entry, 0, entry.length);
  const { compression = 0, uncompressedSize, batchSize, encryptionKeys } = metadata;
  const payload = decompress(compression, entry.subarray(payloadStart), uncompressedSize);
  if (batchSize === undefined || encryptionKeys.length > 0) return [String(payload)];
  const layout = new BatchLayout(payload, batchSize);
  return Array.from({ length: batchSize }, (_, index) => String(layout.bodyOf(payload, index)));
}

/** What an application sees of some entries, as `offset:body`. */
const shown = (entries) =>
  entries
    .flatMap((each) =>
      bodiesIn(each).flatMap((body, index) =>
        each.ackSet.length === 0 || isUnacked(each.ackSet, index)
          ? `${each.messageId.entry.toNumber() + index}:${body}`
          : [],
      ),
    )
    .join(' ');

async function openScene(t, options) {
  const clock = new ManualClock();
  const site = await Site.open(t, { clock, ...options });
  const scene = { site, clock };
  scene.connect = async () => {
    scene.client = await site.pulsar();
    scene.producer = await scene.client.producer('t');
  };
  scene.send = async (...entries) => {
    for (const entry of entries) await scene.producer.send(entry);
  };
  scene.api = async (method, path, body) => {
    const { status, text } = await httpRequest(method, `${site.server.httpUrl}/api/${path}`, {
      login: 'guest:guest',
      body,
    });
    assert.ok(status < 300, text);
    return text && JSON.parse(text);
  };
  scene.reader = (more) =>
    scene.client.consumer('t', { subscription: `r${++readers}`, isDurable: false, ...more });
  /** Reads until the last id has come, as a client does that asks whether a message is available. */
  scene.readAll = async (consumer) => {
    const { lastId } = await scene.client.request('lastId', { consumerId: consumer.id });
    const entries = [];
    while (lastId.entry.greaterThan(entries.at(-1)?.messageId.entry ?? -1))
      entries.push(...(await consumer.take(1)));
    const last = lastId.entry.toNumber() + Math.max(0, lastId.batchIndex ?? 0);
    if (entries.length > 0) assert.equal(Number(shown(entries).split(' ').at(-1).split(':')[0]), last);
    return entries;
  };
  scene.read = async (more) => {
    const reader = await scene.reader(more);
    const entries = await scene.readAll(reader);
    await reader.close();
    return shown(entries);
  };
  scene.status = async (topic = TOPIC) => (await site.admin('GET', `${topic}/compaction`)).body.status;
  scene.compactView = async (topic = TOPIC) => {
    assert.equal((await site.admin('PUT', `${topic}/compaction`)).status, 204);
    await until(async () => (await scene.status(topic)) === 'SUCCESS');
  };
  scene.compact = async () => {
    await scene.api('PUT', 'policies/%2F/latest', { pattern: '^t$', definition: { compact: true } });
    return scene.api('POST', 'keyway/queues/%2F/t/compact');
  };
  await scene.connect();
  return scene;
}

test('readCompacted gets the view and then the tail, and other readers keep the whole history', async (t) => {
  const scene = await openScene(t);
  await scene.send(single('a=1'), single('=none'), batchOf(pairsOf('b=1 a=2 c=1 b=2 d=1')), single('d='));
  const history = '0:1 1:none 2:1 3:2 4:1 5:2 6:1 7:';
  assert.equal(await scene.status(), 'NOT_RUN');
  assert.equal(await scene.read(COMPACTED), history);
  const attached = await scene.reader({ ...COMPACTED, permits: 1 });
  await attached.take(1);
  await scene.compactView();
  // This reader may have read a value, so it must be told of the deletion.
  scene.client.send('flow', { consumerId: attached.id, permits: 100 });
  assert.equal(shown(await attached.take(3)), '1:none 3:2 4:1 5:2 7:');
  assert.equal(await scene.read(COMPACTED), '3:2 4:1 5:2');
  assert.equal(await scene.read(), history);
  await scene.send(single('a=3', { orderingKey: Buffer.from('c') }), single('a=4'));
  await scene.site.crash();
  await scene.connect();
  assert.equal(await scene.read(COMPACTED), '3:2 4:1 5:2 8:3 9:4');
  await scene.compactView();
  assert.equal(await scene.read(COMPACTED), '4:1 5:2 9:4');
  await scene.send(batchOf(pairsOf('a= b= c=')));
  await scene.compactView();
  assert.equal(await scene.read(COMPACTED), '');
  await assert.rejects(
    scene.reader({ ...COMPACTED, type: 'Shared' }),
    /only allowed on failover or exclusive/,
  );
  await assert.rejects(
    scene.client.consumer('non-persistent://public/default/n', COMPACTED),
    /persistent topics/,
  );
  await assert.rejects(scene.client.consumer('t', { subscription: '\x01view' }), /U\+0001/);
});

test('a subscription that reads the view keeps its history until it acks, and then has no backlog', async (t) => {
  const scene = await openScene(t, { inMemory: true });
  await scene.send(batchOf(pairsOf('a=1 b=1 a=2 c=1')), single('c='));
  await scene.compactView();
  const failover = { type: 'Failover' };
  let consumer = await scene.client.consumer('t', { ...COMPACTED, ...failover });
  assert.equal(shown(await scene.readAll(consumer)), '1:1 2:2');
  await assert.rejects(scene.client.consumer('t', failover), /readCompacted/);
  await consumer.close();
  consumer = await scene.client.consumer('t');
  assert.equal(shown(await scene.readAll(consumer)), '0:1 1:1 2:2 3:1 4:');
  await consumer.close();
  consumer = await scene.client.consumer('t', COMPACTED);
  const entries = await scene.readAll(consumer);
  // A client that does not ack by batch index would never ack a batch that came with an ack set.
  assert.equal(entries.length, 2);
  await consumer.ack(entries);
  assert.equal(await consumer.backlog(), 0);
});

test('only its admin route takes a view away, and then its readers come back for the history', async (t) => {
  const scene = await openScene(t, { inMemory: true });
  await scene.send(single('a=1'), single('a=2'));
  await scene.compactView();
  const channel = await scene.site.channel();
  channel.on('error', () => {});
  await channel.prefetch(1);
  await assert.rejects(
    channel.consume('t', () => {}, { arguments: { 'x-subscription': '\x01view' } }),
    /must not begin with U\+0001/,
  );
  const failover = { type: 'Failover' };
  assert.equal(
    shown(await scene.readAll(await scene.client.consumer('t', { ...COMPACTED, ...failover }))),
    '1:2',
  );
  assert.equal((await scene.site.admin('DELETE', `${TOPIC}/subscription/__compaction`)).status, 204);
  assert.equal(shown(await scene.readAll(await scene.client.consumer('t', failover))), '0:1 1:2');
});

test('a threshold keeps messages from retention until they are compacted, and a seek finds them', async (t) => {
  const scene = await openScene(t, { inMemory: true });
  const { site, clock } = scene;
  const threshold = async (query = '') =>
    (await site.admin('GET', `${TOPIC}/compactionThreshold${query}`)).body;
  await site.admin('PUT', 'namespaces/public/default/compactionThreshold', { body: 1_000_000 });
  await site.admin('POST', `${TOPIC}/retention`, {
    body: { retentionTimeInMinutes: 0, retentionSizeInMB: 0 },
  });
  assert.deepEqual([await threshold(), await threshold('?applied=true')], ['', 1_000_000]);
  assert.equal((await site.admin('POST', `${TOPIC}/compactionThreshold`, { body: -1 })).status, 412);
  const began = clock.now();
  await scene.send(single('a=1'), single('b=1'), single('a=2'));
  await clock.pass(60_000);
  assert.deepEqual([await scene.read(), await scene.read(COMPACTED)], ['', '0:1 1:1 2:2']);
  const waiting = await scene.client.consumer('t', { ...COMPACTED, permits: 0 });
  await site.admin('POST', `${TOPIC}/compactionThreshold`, { body: 10 });
  await clock.pass(20_000);
  assert.deepEqual([await scene.status(), await scene.read(COMPACTED)], ['SUCCESS', '1:1 2:2']);
  assert.equal(await waiting.backlog(), 2);
  await waiting.close();

  for (const target of [{ messageId: { ledger: -1, entry: -1 } }, { publishTime: began }]) {
    const options = { ...COMPACTED, subscription: `r${++readers}`, startsAtEarliest: false };
    await scene.client.request('seek', { consumerId: (await scene.reader(options)).id, ...target });
    assert.equal(await scene.read(options), '1:1 2:2');
  }

  const { keyway_topics: topics } = await scene.api('GET', 'definitions');
  assert.deepEqual(topics.map(({ settings }) => settings.compactionThreshold).sort(), [10, 1_000_000]);
  await scene.api('POST', 'definitions', { keyway_topics: topics });
  assert.equal((await site.admin('DELETE', `${TOPIC}/subscription/__compaction`)).status, 204);
  assert.equal(await scene.read(COMPACTED), '');
});

test('a partitioned topic is compacted as a whole', async (t) => {
  const scene = await openScene(t, { inMemory: true });
  await scene.site.admin('PUT', `${TOPIC}s/partitions`, { body: 2 });
  const producer = await scene.client.producer('ts-partition-1');
  await producer.send(batchOf(pairsOf('a=1 a=2')));
  await scene.compactView(`${TOPIC}s-partition-0`);
  assert.equal(await scene.status(`${TOPIC}s`), 'NOT_RUN');
  await scene.compactView(`${TOPIC}s`);
  assert.equal(shown(await scene.readAll(await scene.client.consumer('ts-partition-1', COMPACTED))), '1:2');
});

test('x-compact erases superseded bodies from stored batches, in every compression', async (t) => {
  const scene = await openScene(t);
  for (const [index] of COMPRESSIONS.entries()) {
    const plain = batchPayload(pairsOf(`a${index}=secret b${index}=kept a${index}=last c=secret`));
    const { payload, compression } = compress(plain, index);
    await scene.send(entryOf(payload, { batchSize: 4, compression, uncompressedSize: plain.length }));
  }
  await scene.send(single('c=last'));
  await scene.read();
  assert.deepEqual(await scene.compact(), { removed: 10, messages: 11 });
  const expected = '1:kept 2:last 5:kept 6:last 9:kept 10:last 13:kept 14:last 17:kept 18:last 20:last';
  for (const _ of [0, 1]) {
    const entries = await scene.readAll(await scene.reader());
    assert.equal(shown(entries), expected);
    assert.deepEqual(
      entries.slice(0, -1).map(bodiesIn),
      COMPRESSIONS.map(() => ['', 'kept', 'last', '']),
    );
    assert.deepEqual(
      entries.slice(0, -1).map(({ metadata }) => metadata.compression),
      [...COMPRESSIONS.keys()],
    );
    await scene.site.crash();
    await scene.connect();
  }
  const shared = await scene.client.consumer('t', { type: 'Key_Shared' });
  assert.deepEqual(
    (await shared.take(6)).flatMap(bodiesIn),
    expected.split(' ').map((each) => each.split(':')[1]),
  );

  // Go's client gives a permit back for each hidden message, so two batches use up five permits.
  const go = await scene.site.pulsar({ clientVersion: 'Pulsar-Go-v0.21.0' });
  const reader = await go.consumer('t', { subscription: 'go', isDurable: false, permits: 5 });
  await reader.take(2);
  await reader.backlog();
  assert.equal(reader.waiting().length, 0);
});

test('a chunked message goes whole or stays whole, and what cannot be read stays', async (t) => {
  const scene = await openScene(t, { inMemory: true });
  const chunk = (key, group, chunkIndex) =>
    entryOf(`${group}${chunkIndex}`, { key, chunkGroup: group, chunkIndex, chunkCount: 2 });
  const sealed = entryOf('sealed', { key: 'a', batchSize: 2, encryptionKeys: [Buffer.from('key')] });
  await scene.send(single('a=1'), chunk('a', 'x', 0), single('b=1'), chunk('b', 'y', 0), chunk('a', 'x', 1));
  // A producer that reconnects may send a last chunk again.
  await scene.send(chunk('a', 'x', 1), sealed);
  await scene.compact();
  const bodies = async (count) => (await (await scene.reader()).take(count)).flatMap(bodiesIn).join(' ');
  assert.equal(await bodies(6), 'x0 1 y0 x1 x1 sealed');
  await scene.send(chunk('b', 'y', 1), single('a=2'));
  assert.deepEqual(await scene.compact(), { removed: 3, messages: 5 });
  assert.equal(await bodies(5), 'y0 x1 sealed y1 2');
});
