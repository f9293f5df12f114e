import assert from 'node:assert/strict';
import { test } from 'node:test';
import { connect, consume, openChannel } from '../support/amqp.ts';
import { openBroker } from '../support/broker.ts';
import { entryOf, RawPulsar } from '../support/raw-pulsar.ts';
import { Site } from '../support/site.ts';

const ZSTD = 3;

test('an AMQP reader gets each chunk as a message, which says how to put them together', async (t) => {
  const { amqpUrl, pulsarUrl } = await openBroker(t);
  const producer = await (await RawPulsar.openFor(t, pulsarUrl, 't')).producer('t');
  const chunk = { chunkGroup: 'p-0', chunkCount: 2 };
  await producer.send(entryOf('plain', { ...chunk, chunkIndex: 0 }));
  await producer.send(
    entryOf('packed', {
      ...chunk,
      chunkGroup: 'p-1',
      chunkIndex: 1,
      compression: ZSTD,
      uncompressedSize: 900,
    }),
  );
  const channel = await openChannel(await connect(t, amqpUrl));
  await channel.prefetch(10);
  const reader = await consume(channel, 't', { arguments: { 'x-stream-offset': 'first' } });
  assert.deepEqual(
    (await reader.take(2)).map(({ content, properties: { headers } }) => [
      String(content),
      headers['x-pulsar-chunk'],
      headers['x-pulsar-unreadable'],
    ]),
    [
      ['plain', '0 of 2 in p-0', undefined],
      ['packed', '1 of 2 in p-1', 'it is part of 900 bytes compressed with ZSTD'],
    ],
  );
});

test('with deduplication, no chunk of a message that is wholly stored is stored again', async (t) => {
  const site = await Site.open(t, { inMemory: true });
  site.vhost.topics.configure(undefined, { deduplication: true });
  const producer = await (await site.pulsar()).producer('t');
  const entries = [];
  for (const chunkIndex of [0, 1, 0, 1]) {
    const { messageId } = await producer.send(
      entryOf('c', { chunkGroup: 'p-0', chunkCount: 2, chunkIndex }),
      0,
    );
    entries.push(Number(messageId.entry));
  }
  assert.deepEqual(entries, [0, 1, -1, -1]);
});
