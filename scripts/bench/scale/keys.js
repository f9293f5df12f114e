// Compaction by key, with many more keys than its table holds.
import { MILLION } from './load.js';
import { probeDuring } from './pauses.js';

const KEYS = 10 * MILLION;

/** The policy comes after the messages, so that no compaction has begun by itself. */
export async function keys(load) {
  const harness = await load.harness(KEYS);
  const { queue, exchange } = await harness.topology.queueForAnyKey({ 'x-queue-type': 'stream' });
  for (let pass = 0; pass < 2; pass++) await harness.publish({ exchange, keys: ['key.'], uniqueKeys: true });
  await load.request('GET', '/api/overview');
  const [peakBefore, diskBefore] = [load.peakMb, load.diskMb];
  let seconds;
  const figures = await probeDuring(load, 'compacting 10 million keys, each written twice', async () => {
    const began = performance.now();
    await load.request('PUT', '/api/policies/%2F/keys', {
      pattern: `^${queue}$`,
      definition: { compact: true },
    });
    const { messages } = JSON.parse(await load.request('POST', `/api/keyway/queues/%2F/${queue}/compact`));
    if (messages !== KEYS) throw new Error(`the stream keeps ${messages} messages, not ${KEYS}`);
    seconds = (performance.now() - began) / 1000;
  });
  return [
    { title: 'time to compact, and to free the space', value: seconds, unit: 's' },
    ...figures,
    { title: 'peak memory before', value: peakBefore, unit: 'MB' },
    { title: 'disk before', value: diskBefore, unit: 'MB' },
    { title: 'disk after', value: load.diskMb, unit: 'MB' },
  ];
}
