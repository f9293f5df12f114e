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
  const [peakBefore, diskBefore, cpuBefore] = [load.peakMb, load.diskMb, load.cpuSeconds];
  let seconds;
  const figures = await probeDuring(load, 'compacting 10 million keys, each written twice', async () => {
    const began = performance.now();
    await load.request('PUT', '/api/policies/%2F/keys', {
      pattern: `^${queue}$`,
      definition: { compact: true },
    });
    // Lines of progress keep the request from timing out.
    const lines = await load.request(
      'POST',
      `/api/keyway/queues/%2F/${queue}/compact`,
      undefined,
      'application/x-ndjson',
    );
    const last = lines.trimEnd().split('\n').at(-1);
    if (JSON.parse(last).result?.messages !== KEYS) throw new Error(`compaction ended with ${last}`);
    seconds = (performance.now() - began) / 1000;
  });
  return [
    { title: 'time to compact, and to free the space', value: seconds, unit: 's' },
    { title: 'processor time for that', value: load.cpuSeconds - cpuBefore, unit: 's' },
    ...figures,
    { title: 'peak memory before', value: peakBefore, unit: 'MB' },
    { title: 'disk before', value: diskBefore, unit: 'MB' },
    { title: 'disk after', value: load.diskMb, unit: 'MB' },
  ];
}
