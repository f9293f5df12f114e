import assert from 'node:assert/strict';
import { test } from 'node:test';
import { gzipSync } from 'node:zlib';
import { bodies, consume, until } from '../support/amqp.ts';
import { batchEntry, Code, Key, RawStream, simpleEntry } from '../support/raw-stream.ts';
import { threeNodes } from './three-nodes.ts';

test('stream clients find the owner, and follow a move with their sequences and offsets', async (t) => {
  const [a, b, c] = await threeNodes(t, undefined, { streamPort: 0 });
  const [owner, other] = await Promise.all([a, b].map((node) => RawStream.open(t, node.server.streamUrl)));
  const findOwner = () => until(async () => (await other.lookUp('s')).url, 30_000);
  assert.equal(await owner.create('s', { 'queue-leader-locator': 'client-local' }), Code.ok);
  const { advertised_host: host, advertised_port: port } = owner.advertised;
  assert.equal(await findOwner(), `rabbitmq-stream://${host}:${port}`);
  assert.equal(await other.declare(0, 's'), Code.streamNotAvailable);
  assert.equal(await other.subscribe(0, 's'), Code.streamNotAvailable);

  const batch = [2, batchEntry(['b', 'c'], 1, gzipSync)];
  await owner.declare(0, 's', 'producer');
  await owner.publish(0, [[1, simpleEntry('a')], batch]);
  other.storeOffset('reader', 's', 1);
  assert.deepEqual(await other.query(Key.queryOffset, 'reader', 's'), [Code.ok, 1n]);
  await c.channel.prefetch(10);
  const remote = await consume(c.channel, 's', { arguments: { 'x-stream-offset': 'first' } });
  assert.deepEqual(bodies(await remote.take(3)), ['a', 'b', 'c']);

  await b.broker.cluster.control.setDrained('a', true);
  const update = await owner.take(Key.metadataUpdate);
  assert.deepEqual([update.u16(), update.string()], [Code.streamNotAvailable, 's']);
  assert.deepEqual(await owner.query(Key.queryPublisherSequence, 'producer', 's'), [Code.ok, 2n]);
  assert.deepEqual(await owner.query(Key.queryOffset, 'reader', 's'), [Code.ok, 1n]);
  const url = await findOwner();
  assert.notEqual(new URL(url).port, port);
  const moved = await RawStream.open(t, url);
  assert.equal(await moved.declare(0, 's', 'producer'), Code.ok);
  assert.deepEqual(await moved.publish(0, [batch, [3, simpleEntry('d')]]), [2, 3]);
  await moved.subscribe(0, 's', 2);
  assert.deepEqual(await moved.read(2), ['2:c', '3:d']);
  assert.deepEqual(bodies(await remote.take(1)), ['d']);
});
