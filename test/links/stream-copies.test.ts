// A shovel's offset is used only in a stream that has what the shovel moved.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { bodies, consume, publish, until } from '../support/amqp.ts';
import { numbers, openBroker } from './scene.ts';

for (const [kind, contents, expected] of [
  ['a true copy goes on', numbers(8), numbers(3, 5)],
  ['another stream is read whole', numbers(8, 100), numbers(8, 100)],
  ['a shorter stream is read whole', numbers(3, 100), numbers(3, 100)],
]) {
  test(`on a broker with the same cluster name, ${String(kind)}`, async (t) => {
    const to = await openBroker(t);
    await to.channel.assertQueue('b');
    const reader = await consume(to.channel, 'b', { noAck: true });
    for (const [stored, moved] of [
      [numbers(5), numbers(5)],
      [contents, expected],
    ]) {
      const { api, channel, url } = await openBroker(t);
      await api.put('/cluster-name', { name: 'twin' }, 204);
      await channel.assertQueue('a', { arguments: { 'x-queue-type': 'stream' } });
      await publish(channel, '', 'a', stored);
      await to.shovel({
        'src-uri': url,
        'src-queue': 'a',
        'src-consumer-args': { 'x-stream-offset': 'first' },
        'dest-queue': 'b',
        'dest-publish-properties': { app_id: 'shovel' },
      });
      await to.untilShovel(({ forwarded }) => forwarded === moved.length);
      assert.deepEqual(bodies(await reader.take(moved.length)), moved);
    }
  });
}

test('a shovel passes over what compaction removes, and still ends at the end of the stream', async (t) => {
  const { api, channel, shovel, untilShovel } = await openBroker(t);
  await channel.assertQueue('a', { arguments: { 'x-queue-type': 'stream' } });
  await channel.assertQueue('b', { arguments: { 'x-max-length': 2, 'x-overflow': 'reject-publish' } });
  await channel.bindQueue('a', 'amq.direct', 'price');
  await publish(channel, 'amq.direct', 'price', numbers(50));
  await shovel({
    'src-queue': 'a',
    'src-consumer-args': { 'x-stream-offset': 'first' },
    'src-prefetch-count': 1,
    'src-delete-after': 'queue-length',
    'dest-queue': 'b',
  });
  await untilShovel(({ forwarded }) => forwarded === 2);
  await api.put('/policies/%2F/latest', { pattern: '^a$', definition: { compact: true } });
  await api.post('/keyway/queues/%2F/a/compact', undefined, 200);
  const reader = await consume(channel, 'b', { noAck: true });
  assert.deepEqual(bodies(await reader.take(4)), ['0', '1', '2', '49']);
  await until(async () => (await api.get('/shovels')).length === 0);
});
